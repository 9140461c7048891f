"""The metrics: Google's nq_eval, and Kaggle's micro F1."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from nq.answers.evidence import Answer, Cut
from nq.data.example import Span, YesNo, votes_needed

Metric = Literal["nq_eval", "kaggle", "exact_match"]
PRECISION_TARGETS = (0.5, 0.75, 0.9)


class AnswerSpan(NamedTuple):
    """A span, by words or bytes or both."""

    words: Span | None
    bytes: Span | None = None

    def matches(self, other: "AnswerSpan") -> bool:
        return bool(
            (self.words and self.words == other.words) or (self.bytes and self.bytes == other.bytes)
        )


class Label(NamedTuple):
    """One annotator's answers, or a system's."""

    long: AnswerSpan | None = None
    shorts: tuple[AnswerSpan, ...] = ()
    yes_no: YesNo = "NONE"

    @property
    def has_short(self) -> bool:
        return bool(self.shorts) or self.yes_no != "NONE"


# There is an answer, but in none of the retrieved passages, so that whatever is given is wrong.
LOST = Label(AnswerSpan(None), (AnswerSpan(None),))


class LikeliestFirst(tuple[AnswerSpan, ...]):
    """nq's own spans. Its submission holds the first, so Kaggle's rule judges that alone."""


class Prediction(NamedTuple):
    label: Label = Label()
    long_score: float = 0.0
    short_score: float = 0.0
    cut: Cut | None = None  # It counts only for answers as text.

    @classmethod
    def of(cls, answer: Answer) -> "Prediction":
        long = AnswerSpan(answer.long) if answer.long else None
        label = Label(long, LikeliestFirst(map(AnswerSpan, answer.shorts)), answer.yes_no)
        return cls(label, answer.long_score, answer.short_score)


Gold = Mapping[int, Sequence[Label]]


@dataclasses.dataclass(frozen=True)
class Outcomes:
    """The results of the long or of the short answers. Each array has one entry a question."""

    has_gold: np.ndarray
    answered: np.ndarray
    correct: np.ndarray
    kaggle_correct: np.ndarray  # One span of a several-span answer is enough.
    scores: np.ndarray

    def __getitem__(self, rows: np.ndarray | int) -> "Outcomes":
        return Outcomes(*(getattr(self, field.name)[rows] for field in dataclasses.fields(self)))

    @property
    def is_right(self) -> np.ndarray:
        """Correct, or rightly blank."""
        return self.correct | ~(self.answered | self.has_gold)

    def only(self, given: np.ndarray) -> "Outcomes":
        """The outcomes if all other answers are left blank."""
        kept = (self.answered & given, self.correct & given, self.kaggle_correct & given)
        return Outcomes(self.has_gold, *kept, self.scores)

    def f1_terms(self, metric: Metric) -> np.ndarray:
        """[questions, 2]: each one's part of the numerator and the denominator of F1."""
        answered, has_gold = self.answered.astype(int), self.has_gold.astype(int)
        if metric == "nq_eval":
            return np.stack([2 * self.correct, answered + has_gold], axis=-1)
        if metric == "exact_match":  # No F1, but the share that is right, or rightly blank.
            return np.stack([self.is_right, np.ones_like(answered)], axis=-1)
        # Kaggle counts a wrong answer as a false positive, but not as a miss too.
        correct = self.kaggle_correct
        return np.stack([2 * correct, answered + correct + has_gold * (1 - answered)], axis=-1)


class AnswerOutcomes(NamedTuple):
    long: Outcomes
    short: Outcomes

    def at(self, threshold: float) -> "AnswerOutcomes":
        return AnswerOutcomes(*(outcomes.only(outcomes.scores >= threshold) for outcomes in self))

    def f1_terms(self) -> dict[str, np.ndarray]:
        long, short = (outcomes.f1_terms("nq_eval") for outcomes in self)
        return {
            "long-f1": long,
            "short-f1": short,
            "pooled-nq-eval-f1": long + short,
            "kaggle-f1": self.long.f1_terms("kaggle") + self.short.f1_terms("kaggle"),
        }

    def f1_scores(self) -> dict[str, float]:
        return {name: f1(terms) for name, terms in self.f1_terms().items()}

    def headline(self, metric: Metric) -> float:
        """The one number by which weights, trials and ensembles are chosen."""
        if metric == "exact_match":
            return f1(self.short.f1_terms(metric))
        scores = self.f1_scores()
        return (
            scores["kaggle-f1"]
            if metric == "kaggle"
            else (scores["long-f1"] + scores["short-f1"]) / 2
        )


def f1(terms: np.ndarray) -> float:
    numerator, denominator = terms.sum(axis=0)
    return float(numerator / denominator) if denominator else 0.0


class _Remembering(tuple[Label, ...]):
    """A question's labels, with their verdicts so far. A search judges the same answers often."""

    def __init__(self, labels: Iterable[Label]) -> None:
        self.verdicts: dict[tuple, bytes] = {}


def remembering(gold: Iterable[Sequence[Label]]) -> list[Sequence[Label]]:
    return [labels if isinstance(labels, _Remembering) else _Remembering(labels) for labels in gold]


def judge(gold: Iterable[Sequence[Label]], predictions: Iterable[Prediction]) -> AnswerOutcomes:
    given = list(predictions)
    verdicts = [_verdict(labels, guess.label) for labels, guess in zip(gold, given, strict=True)]
    return _outcomes(verdicts, given)


def judge_answers(gold: Iterable[Sequence[Label]], answers: Iterable[Answer]) -> AnswerOutcomes:
    given, verdicts = list(answers), []
    for labels, answer in zip(gold, given, strict=True):
        known = labels.verdicts if isinstance(labels, _Remembering) else {}
        key = (answer.long, *answer.shorts, answer.yes_no)
        if not (verdict := known.get(key)):
            verdict = known[key] = _verdict(labels, Prediction.of(answer).label)
        verdicts.append(verdict)
    return _outcomes(verdicts, given)


def has_long(labels: Sequence[Label]) -> bool:
    return sum(label.long is not None for label in labels) >= votes_needed(len(labels))


def has_short(labels: Sequence[Label]) -> bool:
    return sum(label.has_short for label in labels) >= votes_needed(len(labels))


def curve(outcomes: Outcomes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Threshold, precision and recall at each distinct score, highest first."""
    ranked = outcomes[np.argsort(-outcomes.scores, kind="stable")]
    last_of_tie = np.append(ranked.scores[1:] != ranked.scores[:-1], True)
    correct, answered = (
        np.cumsum(ranked.correct)[last_of_tie],
        np.cumsum(ranked.answered)[last_of_tie],
    )
    recall = correct / max(1, outcomes.has_gold.sum())
    return ranked.scores[last_of_tie], correct / np.maximum(1, answered), recall


def nq_eval_figures(judged: AnswerOutcomes) -> dict[str, float]:
    """The figures of Google's scorer, under its names."""
    figures = {}
    for kind, outcomes in judged._asdict().items():
        thresholds, precision, recall = curve(outcomes)
        f1s = 2 * precision * recall / np.where(recall > 0, precision + recall, 1)
        best = int(np.argmax(f1s))  # Of equal ones, the highest threshold wins.
        columns = {"-f1": f1s, "-precision": precision, "-recall": recall, "": thresholds}
        for suffix, values in columns.items():
            figures[f"{kind}-best-threshold{suffix}"] = float(values[best]) if f1s[best] else 0.0
        for target in PRECISION_TARGETS:
            reached = np.where(precision >= target, recall, 0)
            best = int(np.argmax(reached))
            figures[f"{kind}-recall-at-precision>={target}"] = float(reached[best])
            at_best = float(precision[best]) if reached[best] else 0.0
            figures[f"{kind}-precision-at-precision>={target}"] = at_best
    return figures


def _verdict(labels: Sequence[Label], given: Label) -> bytes:
    """The four flags of Outcomes, for the long and then the short answer."""
    return bytes(_judge_long(labels, given) + _judge_short(labels, given))


def _outcomes(verdicts: list[bytes], given: Sequence[Prediction | Answer]) -> AnswerOutcomes:
    flags = np.frombuffer(b"".join(verdicts), bool).reshape(-1, 8).T.copy()
    long = np.array([answer.long_score for answer in given], np.float64)
    short = np.array([answer.short_score for answer in given], np.float64)
    return AnswerOutcomes(Outcomes(*flags[:4], long), Outcomes(*flags[4:], short))  # type: ignore[call-arg]


def _judge_long(labels: Sequence[Label], given: Label) -> tuple[bool, bool, bool, bool]:
    has_gold, place = has_long(labels), given.long
    correct = bool(
        has_gold and place and any(label.long and place.matches(label.long) for label in labels)
    )
    return has_gold, place is not None, correct, correct


def _judge_short(labels: Sequence[Label], given: Label) -> tuple[bool, bool, bool, bool]:
    has_gold = has_short(labels)
    if not (has_gold and given.has_short):
        return has_gold, given.has_short, False, False
    if given.yes_no != "NONE":
        correct = any(label.yes_no == given.yes_no for label in labels)
        return True, True, correct, correct
    covering = [label for label in labels if _covers(label.shorts, given.shorts)]
    submitted = given.shorts[:1] if isinstance(given.shorts, LikeliestFirst) else given.shorts
    by_kaggle = any(_covers(label.shorts, submitted) for label in labels)
    return True, True, any(_covers(given.shorts, label.shorts) for label in covering), by_kaggle


def _covers(places: Sequence[AnswerSpan], wanted: Sequence[AnswerSpan]) -> bool:
    return all(any(place.matches(other) for place in places) for other in wanted)
