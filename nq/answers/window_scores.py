"""A head's scores for one window, in the form that every decoder reads."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from nq.data.example import AnswerType, Span, hull
from nq.data.windowing.windows import Window

Outputs = Mapping[str, np.ndarray]  # a model's outputs for one window
IMPOSSIBLE = -1e4  # the logit of what a head cannot predict
_LIMIT = 1e-15


class SpanSet(NamedTuple):
    """A window's best answer of several spans. Its logits are on the scale of its single spans'."""

    words: list[np.ndarray]  # for each span, likeliest first, the position of each word's start
    logit: float
    total_logit: float  # of all answers of several spans together

    def spans(self, window: Window, inside_candidates: bool) -> tuple[Span, ...]:
        """Without tags at their edges. None, unless two or more are left that go together."""
        may_be_edge = np.zeros(len(window), bool)
        may_be_edge[window.text] = ~window.is_tag[window.text]
        texts = (words[may_be_edge[words]] for words in self.words)
        spans = tuple(window.word_span(words[0], words[-1]) for words in texts if len(words))
        if len(spans) < 2:
            return ()
        around = window.page.example.candidates.around(hull(spans))
        return spans if not inside_candidates or np.isin(around, window.candidates).any() else ()


@dataclasses.dataclass(frozen=True)
class SpanScores:
    logits: np.ndarray  # [positions, width], for the span from i to i + k; [0, 0] is "no answer"
    start_logits: np.ndarray  # [positions]
    start_log_probabilities: np.ndarray  # [positions]
    log_normalizer: float  # A span's probability is exp(its logit - this).
    several: SpanSet | None = None


@dataclasses.dataclass(frozen=True)
class LongScores:
    logits: np.ndarray  # [window.candidates]
    null_logit: float
    probabilities: np.ndarray  # [window.candidates]


@dataclasses.dataclass(frozen=True)
class WindowScores:
    window: Window
    spans: SpanScores
    long: LongScores
    type_logits: np.ndarray | None = None  # [5], in AnswerType's order


class Interpreter(Protocol):
    """What a decoder needs of a head."""

    def read(self, window: Window, outputs: Outputs) -> WindowScores: ...


def log_sum_exp(logits: np.ndarray) -> float:
    return float(np.logaddexp.reduce(np.ravel(logits), dtype=np.float64))


def softmax(logits: np.ndarray) -> np.ndarray:
    return np.exp(np.asarray(logits, np.float64) - log_sum_exp(logits))


def sigmoid(log_odds: float) -> float:
    return float(sigmoids(log_odds))


def sigmoids(log_odds: np.ndarray | float) -> np.ndarray:
    return np.exp(-np.logaddexp(0.0, -log_odds))


def log_odds(probability: float) -> float:
    return float(log_odds_of(probability))


def log_odds_of(probabilities: np.ndarray | float) -> np.ndarray:
    limited = np.minimum(np.maximum(probabilities, _LIMIT, dtype=np.float64), 1 - _LIMIT)
    return np.log(limited) - np.log1p(-limited)


def long_log_odds(type_logits: np.ndarray | tuple[float, ...]) -> float:
    """The log-odds of 1 - P(none)."""
    logits = np.asarray(type_logits)
    return log_sum_exp(logits[AnswerType.YES :]) - float(logits[AnswerType.NONE])


def short_log_odds(type_logits: np.ndarray | tuple[float, ...]) -> float:
    """The log-odds of P(short) + P(yes) + P(no)."""
    logits = np.asarray(type_logits)
    others = logits[[AnswerType.NONE, AnswerType.LONG]]
    return log_sum_exp(logits[AnswerType.YES : AnswerType.LONG]) - log_sum_exp(others)
