"""A head's scores for one window, in the form that every decoder reads."""

import dataclasses
from collections.abc import Mapping
from typing import Protocol

import numpy as np

from nq.data.example import AnswerType
from nq.data.windowing.windows import Window

Outputs = Mapping[str, np.ndarray]  # a model's outputs for one window
IMPOSSIBLE = -1e4  # the logit of what a head cannot predict
_LIMIT = 1e-15


@dataclasses.dataclass(frozen=True)
class SpanScores:
    logits: np.ndarray  # [positions, width], for the span from i to i + k; [0, 0] is "no answer"
    start_logits: np.ndarray  # [positions]
    start_log_probabilities: np.ndarray  # [positions]
    log_normalizer: float  # A span's probability is exp(its logit - this).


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
    return float(_sigmoids(log_odds))


def _sigmoids(log_odds: np.ndarray | float) -> np.ndarray:
    return np.exp(-np.logaddexp(0.0, -log_odds))


def log_odds(probability: float) -> float:
    return float(_log_odds(probability))


def _log_odds(probabilities: np.ndarray | float) -> np.ndarray:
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
