"""How far a score can be trusted: its bootstrap interval, and the questions trained on."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from nq.answers.evidence import Evidence
from nq.answers.metrics import f1
from nq.system import console

RESAMPLES = 1000
_AT_ONCE = 100

# Among figures, only where they are not 0. The second is for the file that is compared with.
TRAINED_ON = "trained-on"
TRAINED_ON_KEYS = (TRAINED_ON, "compared-trained-on")


class _Scored(Protocol):
    """Such as AnswerOutcomes."""

    def f1_terms(self) -> dict[str, np.ndarray]: ...


class Sampled(NamedTuple):
    score: float
    samples: np.ndarray  # [RESAMPLES]


class Difference(NamedTuple):
    difference: float
    low: float
    high: float
    p_value: float  # two-sided


def intervals(scored: _Scored) -> dict[str, tuple[float, float]]:
    """The 95% interval of each F1."""
    return {name: interval_of(own.samples) for name, own in sampled(scored.f1_terms()).items()}


def compare(first: _Scored, second: _Scored) -> dict[str, Difference]:
    """`first` minus `second`. Both are scored on the same resampled questions."""
    ours, theirs = sampled(first.f1_terms()), sampled(second.f1_terms())
    return {name: estimate([ours[name]], [theirs[name]]) for name in ours}


def estimate(seeds: Sequence[Sampled], minus: Sequence[Sampled] = ()) -> Difference:
    """The mean of one score over seeds, perhaps minus that of other runs on the same questions."""
    value, samples, variances = 0.0, np.zeros(RESAMPLES), []
    for sign, runs in ((1, seeds), (-1, minus)):
        if runs:
            value += sign * float(np.mean([run.score for run in runs]))
            samples += sign * np.mean([run.samples for run in runs], axis=0)
        if len(runs) > 1 and (variance := np.var([run.score for run in runs], ddof=1)):
            variances.append((variance / len(runs), len(runs) - 1))
    if not variances:
        rarer_side = (min(np.sum(samples <= 0), np.sum(samples >= 0)) + 1) / (RESAMPLES + 1)
        return Difference(value, *interval_of(samples), min(1.0, 2 * float(rarer_side)))
    from scipy import special

    # Welch's interval. A few seeds are too few to resample, so their variance is added, and
    # Student's t allows for how little they tell of it.
    total = samples.var() + sum(variance for variance, _ in variances)
    freedom = total**2 / sum(variance**2 / degrees for variance, degrees in variances)
    reach = float(special.stdtrit(freedom, 0.975) * total**0.5)
    low, high = np.clip([value - reach, value + reach], -1 if minus else 0, 1).tolist()
    return Difference(value, low, high, float(2 * special.stdtr(freedom, -abs(value) / total**0.5)))


def interval_figures(scored: _Scored, other: _Scored | None) -> dict[str, float]:
    figures: dict[str, float] = {}
    for name, (low, high) in intervals(scored).items():
        figures |= {f"{name}-low": low, f"{name}-high": high}
    if not other:
        return figures
    suffixes = ("difference", "difference-low", "difference-high", "p-value")
    for name, gap in compare(scored, other).items():
        figures |= {f"{name}-{suffix}": value for suffix, value in zip(suffixes, gap, strict=True)}
    return figures


def sampled(terms: Mapping[str, np.ndarray]) -> dict[str, Sampled]:
    """Each score, from its `f1_terms`, with its values on resampled questions."""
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
        name: Sampled(f1(own), totals[:, 2 * index] / np.maximum(1, totals[:, 2 * index + 1]))
        for index, (name, own) in enumerate(terms.items())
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
