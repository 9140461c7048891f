"""How far a score can be trusted: its bootstrap interval, and the questions trained on."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from nq.answers.evidence import Evidence
from nq.system import console

RESAMPLES = 1000
_AT_ONCE = 100

# Among figures, only where they are not 0. The second is for the file that is compared with.
TRAINED_ON = "trained-on"
TRAINED_ON_KEYS = (TRAINED_ON, "compared-trained-on")


class _Scored(Protocol):
    """Such as AnswerOutcomes."""

    def f1_terms(self) -> dict[str, np.ndarray]: ...

    def f1_scores(self) -> dict[str, float]: ...


class Difference(NamedTuple):
    difference: float
    low: float
    high: float
    p_value: float  # two-sided


def mean_scores(runs: Sequence[_Scored]) -> dict[str, float]:
    return _mean([judged.f1_scores() for judged in runs])


def intervals(runs: Sequence[_Scored]) -> dict[str, tuple[float, float]]:
    """The 95% interval of each F1."""
    return {name: interval_of(samples) for name, samples in _mean([*map(resampled, runs)]).items()}


def compare(first: Sequence[_Scored], second: Sequence[_Scored]) -> dict[str, Difference]:
    """`first` minus `second`. Both are scored on the same resampled questions."""
    samples, other_samples = (_mean([*map(resampled, runs)]) for runs in (first, second))
    scores, other_scores = mean_scores(first), mean_scores(second)
    differences = {}
    for name in samples:
        gaps = samples[name] - other_samples[name]
        rarer_side = (min(np.sum(gaps <= 0), np.sum(gaps >= 0)) + 1) / (RESAMPLES + 1)
        gap = scores[name] - other_scores[name]
        differences[name] = Difference(gap, *interval_of(gaps), min(1.0, 2 * float(rarer_side)))
    return differences


def interval_figures(scored: _Scored, other: _Scored | None) -> dict[str, float]:
    figures: dict[str, float] = {}
    for name, (low, high) in intervals([scored]).items():
        figures |= {f"{name}-low": low, f"{name}-high": high}
    if not other:
        return figures
    suffixes = ("difference", "difference-low", "difference-high", "p-value")
    for name, gap in compare([scored], [other]).items():
        figures |= {f"{name}-{suffix}": value for suffix, value in zip(suffixes, gap, strict=True)}
    return figures


def _mean(runs: Sequence[dict]) -> dict:
    return {name: sum(run[name] for run in runs) / len(runs) for name in runs[0]}


def resampled(judged: _Scored) -> dict[str, np.ndarray]:
    """[RESAMPLES] for each F1."""
    terms = judged.f1_terms()
    columns = np.concatenate([*terms.values()], axis=1, dtype=np.float32)  # [questions, 2 a name]
    count = len(columns)
    rng = np.random.default_rng(0)  # The same draws for every file make comparisons paired.
    sums = []
    for _ in range(RESAMPLES // _AT_ONCE):
        draws = rng.integers(count, size=(_AT_ONCE, count)) + count * np.arange(_AT_ONCE)[:, None]
        times_drawn = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)
        sums.append(times_drawn.astype(np.float32) @ columns)
    totals = np.concatenate(sums).astype(np.float64)
    return {
        name: totals[:, 2 * index] / np.maximum(1, totals[:, 2 * index + 1])
        for index, name in enumerate(terms)
    }


def interval_of(samples: np.ndarray) -> tuple[float, float]:
    low, high = np.quantile(samples, [0.025, 0.975]).tolist()
    return low, high


def shown(figures: Mapping[str, float], name: str) -> str:
    """The interval of one of `interval_figures`, for a table."""
    return f"{figures[f'{name}-low']:.3f} to {figures[f'{name}-high']:.3f}"


def difference_table(figures: Mapping[str, float], titles: Mapping[str, str], column: str) -> str:
    """`titles` has a row's title for each figure's name."""
    rows = []
    for name, title in titles.items():
        gap = f"{name}-difference"
        rows.append([title, figures[gap], shown(figures, gap), figures[f"{name}-p-value"]])
    own, other = (figures.get(key, 0) for key in TRAINED_ON_KEYS)
    heading = "Minus the other file"
    if own or other:
        heading += f" ({own:,.0f} and {other:,.0f} trained on)"
    return console.table(rows, [heading, column, "95% interval", "p"])


def count_trained_on(evidence: Iterable[Evidence]) -> int:
    return sum(bool(question.is_trained_on) for question in evidence)


def trained_on_figure(questions: int) -> dict[str, float]:
    return {TRAINED_ON: questions} if questions else {}


def label_trained_on(title: str, questions: float) -> str:
    return f"{title} ({questions:,.0f} trained on)" if questions else title


def header(title: str, figures: Mapping[str, float]) -> str:
    return label_trained_on(title, figures.get(TRAINED_ON, 0))
