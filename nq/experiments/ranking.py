"""Ranks runs by the score that suits their data, and says which leads are within the noise."""

import dataclasses
import functools
import itertools
import math
import statistics
from collections.abc import Container, Iterable, Mapping, Sequence

import numpy as np

from nq.answers.decide import Decider
from nq.answers.metrics import Gold
from nq.answers.scoring import evaluation, intervals, text_scores
from nq.answers.scoring.intervals import Difference, Sampled
from nq.answers.scoring.predictions import Predictions, read_gold
from nq.answers.scoring.stored_answers import as_answered
from nq.answers.scoring.text_scores import TextScores, read_gold_texts
from nq.config.parts import parts_within
from nq.data.readers.reading import Source
from nq.pipeline.run import Run

Terms = dict[str, np.ndarray]  # for each score, [questions, 2]: see Outcomes.f1_terms
Scores = Mapping[str, Sampled]  # of one run

MEAN_F1, RIGHT_SHORT = "mean-f1", "right-short"
AS_TEXT, BY_POSITION = tuple(text_scores.TITLES), ("long-f1", "short-f1")
TITLES = text_scores.TITLES | {
    "long-f1": "long F1",
    "short-f1": "short F1",
    "kaggle-f1": "Kaggle F1",
    MEAN_F1: "mean of long and short F1",
    RIGHT_SHORT: "share of right short answers",
}
_OF_METRIC = {"nq_eval": MEAN_F1, "kaggle": "kaggle-f1", "exact_match": RIGHT_SHORT}


@dataclasses.dataclass(frozen=True)
class Questions:
    """Labelled questions, whose gold is read once for all runs."""

    source: Source
    were_own: bool = False  # held out from own questions, and so left with only their pages

    @functools.cached_property
    def gold(self) -> Gold:
        return read_gold(self.source)

    def terms(self, predictions: Predictions) -> Terms:
        source = as_answered(self.source, [predictions.by_id])
        gold = self.gold if source is self.source else read_gold(source)
        given = predictions.judge(gold).at(predictions.threshold)
        terms = given.f1_terms() | {RIGHT_SHORT: given.short.f1_terms("exact_match")}
        answers = evaluation.answers_of(predictions)
        if self.were_own:
            gold_texts, (texts,) = evaluation.as_words(source, [answers])
            terms |= TextScores.of(gold_texts, texts).f1_terms()
        elif source.own_paths == source.paths:
            terms |= evaluation.text_scores(source, read_gold_texts(source), answers).f1_terms()
        return terms


def suited(scores: Container[str]) -> tuple[str, ...]:
    """The two scores to show of a run."""
    return AS_TEXT if AS_TEXT[0] in scores else BY_POSITION


def scores_of(terms: Terms, known: Mapping[str, float] | None = None) -> Scores:
    """A score that is `known` but has no terms gets no interval."""
    unknown = np.full(intervals.RESAMPLES, np.nan)
    scores = {name: Sampled(score, unknown) for name, score in (known or {}).items()}
    # Scores as text also count the questions whose answers are not in their pages.
    for _, group in itertools.groupby(terms.items(), lambda item: len(item[1])):
        scores |= intervals.sampled(dict(group))
    long, short = (scores[name] for name in BY_POSITION)
    mean = Sampled((long.score + short.score) / 2, (long.samples + short.samples) / 2)
    return scores | {MEAN_F1: mean}


@dataclasses.dataclass(frozen=True)
class Contender:
    """A recipe or a sweep's setting."""

    name: str
    seeds: Mapping[int, Scores | str]  # or in a word, why that run has no scores

    @property
    def finished(self) -> list[Scores]:
        return [run for run in self.seeds.values() if not isinstance(run, str)]

    def by_seed(self, score: str) -> list[float]:
        return [run[score].score for run in self.finished]

    def spread(self, score: str) -> float | None:
        """The standard deviation over seeds."""
        return statistics.stdev(self.by_seed(score)) if len(self.finished) > 1 else None

    def estimate(self, score: str, minus: "Contender | None" = None) -> Difference:
        others = minus.finished if minus else []
        return intervals.estimate(*([run[score] for run in own] for own in (self.finished, others)))


class Ranking:
    def __init__(self, contenders: Sequence[Contender], settings: Iterable[Run]) -> None:
        """`settings` are the runs', which say what their thresholds were fitted for."""
        runs = [run for contender in contenders for run in contender.finished]
        parts = parts_within(tuple(run.result for run in settings))
        self._metrics = {part.metric for part in parts if isinstance(part, Decider)}
        agreed = [_OF_METRIC[metric] for metric in self._metrics if len(self._metrics) == 1]
        choices = [AS_TEXT[0], *agreed, MEAN_F1]
        self.score = next(name for name in choices if all(name in run for run in runs))
        self.title = TITLES[self.score]
        self.shown = suited([self.score])
        self.finished = sorted(
            (contender for contender in contenders if contender.finished),
            key=lambda contender: -statistics.fmean(contender.by_seed(self.score)),
        )
        self.order = self.finished + [other for other in contenders if not other.finished]
        self.seeds = sorted({seed for contender in contenders for seed in contender.seeds})

    def behind(self, contender: Contender) -> Difference | None:
        best = self.finished[0]
        is_compared = contender.finished and contender is not best
        return contender.estimate(self.score, best) if is_compared else None

    def cells(self, contender: Contender) -> dict[str, str]:
        """Its row of a table, by the columns' titles."""
        own = contender.estimate(self.score) if contender.finished else None
        cells = {f"{self.title} (95% interval)": with_interval(own) if own else "-"}
        for seed in self.seeds:
            run = contender.seeds.get(seed, "-")
            cells[f"seed {seed}"] = run if isinstance(run, str) else f"{run[self.score].score:.3f}"
        if len(self.seeds) > 1:
            spread = contender.spread(self.score)
            cells["spread"] = "-" if spread is None else f"{spread:.3f}"
        gap = self.behind(contender)
        return cells | {"minus the best": with_verdict(gap) if gap else "-"}

    def conclusion(self) -> str:
        gaps, lines = list(filter(None, map(self.behind, self.finished))), []
        close = [str(rank) for rank, gap in enumerate(gaps, 2) if is_noise(gap)]
        if close:
            ranks = f"ranks {', '.join(close)}" if close[1:] else f"rank {close[0]}"
            lines.append(f"The gap from the best to {ranks} is within the noise.")
        if any(math.isnan(contender.estimate(self.score).low) for contender in self.finished):
            lines.append(
                "Some runs' answers are gone. They have no interval, and no exact match to rank by."
            )
        elif gaps and not close:
            lines.append("The best one leads all others beyond the noise.")
        if all(len(contender.finished) > 1 for contender in self.finished):
            lines.append("Intervals cover questions and seeds; the spread is a standard deviation.")
        else:
            lines.append(
                "Where there is one seed, an interval covers only the choice of questions."
            )
        if self.score in AS_TEXT and self._metrics - {"exact_match"}:
            lines.append("Thresholds were fitted for F1; Decider.metric='exact_match' suits this.")
        return "\n".join(lines)


def is_noise(gap: Difference) -> bool:
    return gap.low <= 0 <= gap.high


def with_interval(estimate: Difference, sign: str = "") -> str:
    value, low, high = (format(figure, f"{sign}.3f") for figure in estimate[:3])
    return value if math.isnan(estimate.low) else f"{value} ({low} to {high})"


def with_verdict(gap: Difference) -> str:
    return with_interval(gap, "+") + (", noise" if is_noise(gap) else "")
