"""Rules that change a question's chosen answers or their scores, before the thresholds."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from nq.answers.evidence import Answer, LongEvidence, ShortEvidence, TypeLogits
from nq.answers.metrics import AnswerOutcomes, Label, judge_answers
from nq.answers.window_scores import IMPOSSIBLE, long_log_odds, short_log_odds
from nq.config.parts import Part, Phase, configurable, new_setting
from nq.data.example import AnswerType, Span, YesNo
from nq.data.words import TAG
from nq.system.errors import NqError

Labels = Sequence[Sequence[Label]]  # the annotators' labels for each choice
_NEVER = -IMPOSSIBLE  # a threshold that nothing passes
SURE = 1000.0  # a score that passes any other threshold


@dataclasses.dataclass(frozen=True, slots=True)
class Choice:
    """The best long and short answer to a question, and the evidence for them."""

    long: Span | None = None
    long_score: float = IMPOSSIBLE
    shorts: tuple[Span, ...] = ()
    yes_no: YesNo = "NONE"
    short_score: float = IMPOSSIBLE
    is_short_vetoed: bool = False  # It is never given, whatever its score.
    type_logits: TypeLogits | None = None
    long_evidence: LongEvidence | None = None
    short_evidence: ShortEvidence | None = None
    # The page's best answers, and the question. Filled only if a rule READS_ALL_EVIDENCE.
    listed_longs: tuple[LongEvidence, ...] = ()
    listed_shorts: tuple[ShortEvidence, ...] = ()
    question: str = ""
    probabilities: tuple[float | None, float | None] = (None, None)  # long and short
    is_retrieved: bool = False  # Its passages are from a collection.

    def answer(self, long_score: float, short_score: float) -> Answer:
        shorts, listed = self.shorts if self.yes_no == "NONE" else (), self.short_evidence
        return Answer(
            long=self.long,
            long_score=long_score,
            shorts=shorts,
            cut=listed.cut if listed and listed.spans == shorts else None,
            yes_no=self.yes_no,
            short_score=short_score,
            long_probability=self.probabilities[0],
            short_probability=self.probabilities[1],
        )

    def saying(self, answer_type: AnswerType) -> "Choice":
        """The same choice, with YES or NO as its short answer."""
        score = self.short_score if self.shorts else self.long_score
        yes_no: YesNo = "YES" if answer_type == AnswerType.YES else "NO"
        return dataclasses.replace(self, yes_no=yes_no, short_score=score)


def judge_choices(choices: Sequence[Choice], gold: Labels) -> AnswerOutcomes:
    return judge_answers(gold, (c.answer(c.long_score, c.short_score) for c in choices))


class Rule(Part, abc.ABC):
    """Changes a Choice. To write a rule, define `apply`, and `fit` if it learns from dev."""

    NEEDS_TYPES: ClassVar[bool] = False
    READS_ALL_EVIDENCE: ClassVar[bool] = False  # It needs a Choice's listed answers or question.

    @abc.abstractmethod
    def apply(self, choice: Choice) -> Choice: ...

    def fit(self, choices: Sequence[Choice], gold: Labels) -> "Rule":
        return self


@configurable
class TypeRule(Rule):
    """The likeliest of yes, no and short gives the kind of the short answer."""

    long_vetoes_short: bool = False  # "Long" also competes, and gives no short answer.

    NEEDS_TYPES = True

    def apply(self, choice: Choice) -> Choice:
        if not choice.type_logits:
            return choice
        kinds = [AnswerType.SHORT, AnswerType.YES, AnswerType.NO]
        if self.long_vetoes_short:
            kinds.append(AnswerType.LONG)
        kind = max(kinds, key=choice.type_logits.__getitem__)
        if kind == AnswerType.LONG:
            return dataclasses.replace(choice, is_short_vetoed=True)
        return choice if kind == AnswerType.SHORT else choice.saying(kind)


@configurable
class TypeScores(Rule):
    """Scores by the winning candidate's types: long is 1 - P(none), short P(short, yes or no)."""

    NEEDS_TYPES = True

    def apply(self, choice: Choice) -> Choice:
        logits = choice.long_evidence and choice.long_evidence.type_logits
        if not logits:
            return choice
        return dataclasses.replace(
            choice,
            long_score=long_log_odds(logits),
            short_score=short_log_odds(logits),
            type_logits=logits,
        )


@configurable
class YesNoThresholds(Rule):
    """YES or NO overrides the span when its type logit passes a threshold."""

    yes: float | None = None  # Until it is fitted, the logit must be the highest of the five.
    no: float | None = None
    is_fitted: bool = new_setting(True, Phase.PREDICTION)  # False keeps those two as they are set.
    # True gives a yes or no that passes whatever Thresholds.short is, and not by the span's score.
    always_given: bool = new_setting(False, Phase.PREDICTION)

    NEEDS_TYPES = True

    def apply(self, choice: Choice) -> Choice:
        if not (logits := choice.type_logits):
            return choice
        for kind in sorted((AnswerType.YES, AnswerType.NO), key=lambda kind: -logits[kind]):
            threshold = self.yes if kind == AnswerType.YES else self.no
            if logits[kind] >= (max(logits) if threshold is None else threshold):
                said = choice.saying(kind)
                return dataclasses.replace(said, short_score=SURE) if self.always_given else said
        return choice

    def fit(self, choices: Sequence[Choice], gold: Labels) -> "YesNoThresholds":
        if not self.is_fitted:
            return self
        yes, no = (self._fit(kind, choices, gold) for kind in (AnswerType.YES, AnswerType.NO))
        return dataclasses.replace(self, yes=yes, no=no)

    def _fit(self, kind: AnswerType, choices: Sequence[Choice], gold: Labels) -> float:
        """The threshold that makes the most short answers right."""
        logits = np.array([c.type_logits[kind] if c.type_logits else IMPOSSIBLE for c in choices])
        overridden = judge_choices([choice.saying(kind) for choice in choices], gold).short
        gains = overridden.correct.astype(float) - judge_choices(choices, gold).short.correct
        if self.always_given:  # A spurious answer costs F1 about half of what a right one gains.
            gains -= ~overridden.has_gold / 2
        # The other of the two wins where its logit is higher, so no gain can come from there.
        other = AnswerType.YES + AnswerType.NO - kind
        gains *= np.array(
            [bool(c.type_logits and c.type_logits[kind] >= c.type_logits[other]) for c in choices]
        )
        return _best_cut(logits, gains)


@configurable
class YesOrNo(Rule):
    """Says yes or no if the long answer's window finds the two together likelier than the rest.

    It is then as sure as of the long answer, since no span's score speaks for a yes or a no.
    """

    threshold: float = 0.0  # on the log-odds of yes or no, against a span or a long answer alone
    no_threshold: float = 0.0  # on the log-odds of no, against yes

    NEEDS_TYPES = True
    _FEWEST_TO_FIT: ClassVar[int] = 20  # With fewer such questions, both keep their values.

    def apply(self, choice: Choice) -> Choice:
        either, no = self._log_odds(choice)
        if either < self.threshold:
            return choice
        yes_no: YesNo = "NO" if no >= self.no_threshold else "YES"
        score = choice.long_score
        return dataclasses.replace(choice, yes_no=yes_no, short_score=score, is_short_vetoed=False)

    def fit(self, choices: Sequence[Choice], gold: Labels) -> "YesOrNo":
        def is_right(rule: YesOrNo) -> np.ndarray:
            return judge_choices(list(map(rule.apply, choices)), gold).short.correct.astype(int)

        yes, no = (is_right(YesOrNo(threshold=-_NEVER, no_threshold=t)) for t in (_NEVER, -_NEVER))
        if np.sum(yes | no) < self._FEWEST_TO_FIT:
            return self
        either, of_no = np.array(list(map(self._log_odds, choices))).T
        no_threshold = _best_cut(of_no, no - yes)
        gains = np.where(of_no >= no_threshold, no, yes) - is_right(YesOrNo(threshold=_NEVER))
        threshold = _best_cut(either, gains)
        return dataclasses.replace(self, threshold=threshold, no_threshold=no_threshold)

    @staticmethod
    def _log_odds(choice: Choice) -> tuple[float, float]:
        if not (logits := choice.long_evidence and choice.long_evidence.type_logits):
            return 2 * IMPOSSIBLE, 0.0
        _, yes, no, short, long = logits
        return float(np.logaddexp(yes, no) - np.logaddexp(short, long)), no - yes


@configurable
class ListItemRule(Rule):
    """A short answer inside a nested <Li> makes that item the long answer."""

    def apply(self, choice: Choice) -> Choice:
        short = choice.short_evidence
        if not short or choice.is_short_vetoed or choice.yes_no != "NONE":
            return choice
        items = [c for c in short.within[1:] if c.tag.startswith("<Li")]
        if not (items and choice.long and choice.long.contains(items[-1].span)):
            return choice
        return dataclasses.replace(choice, long=items[-1].span)


@configurable
class TopLevelRule(Rule):
    """Replaces a nested long answer by the table or list around it. 95% of gold ones are such."""

    def apply(self, choice: Choice) -> Choice:
        long, short = choice.long_evidence, choice.short_evidence
        if not (long and long.parent):
            return choice
        known = (long.top_level or long.parent, *(short.within if short else ()))
        around = [
            candidate.span for candidate in known if candidate.span.contains(long.candidate.span)
        ]
        widest = max(around, key=lambda span: span.end - span.start, default=choice.long)
        return dataclasses.replace(choice, long=widest)


@configurable
class LevelRule(TopLevelRule):
    """As TopLevelRule, but only for the kinds of candidate that annotators seldom choose."""

    # Fitted: each tag for which the candidate around it is right more often.
    widened: tuple[str, ...] = ("P", "Tr")

    def apply(self, choice: Choice) -> Choice:
        return super().apply(choice) if self._nested_tag(choice) in self.widened else choice

    def fit(self, choices: Sequence[Choice], gold: Labels) -> "LevelRule":
        wide, own = (
            judge_choices(some, gold).long.correct.astype(int)
            for some in (list(map(super().apply, choices)), choices)
        )
        tags = np.array(list(map(self._nested_tag, choices)))
        gains = {tag: (wide - own)[tags == tag].sum() for tag in {*tags.tolist(), *self.widened}}
        # Where dev says nothing, a tag stays as it was set.
        widened = (
            tag for tag, gain in gains.items() if gain > 0 or (gain == 0 and tag in self.widened)
        )
        return dataclasses.replace(self, widened=tuple(sorted(widened)))

    @staticmethod
    def _nested_tag(choice: Choice) -> str:
        long = choice.long_evidence
        tag = TAG.fullmatch(long.candidate.tag) if long and long.parent else None
        return tag[2] if tag else ""


@configurable
class Rivals(Rule):
    """Lowers both scores where other passages score high too, as a softmax over the page would.

    A rival is a listed candidate that does not overlap the long answer, so give this after any rule
    that moves that answer. The short answer keeps its probability given the long one.
    """

    READS_ALL_EVIDENCE = True

    def apply(self, choice: Choice) -> Choice:
        if not (long := choice.long):
            return choice
        rivals = [
            other.score
            for other in choice.listed_longs
            if other.candidate.span.end <= long.start or long.end <= other.candidate.span.start
        ]
        scores = np.array([choice.long_score, choice.short_score])
        totals = np.logaddexp(0, scores)  # the log of 1 + each one's odds
        scores -= np.logaddexp(0, np.logaddexp.reduce(rivals) + totals - totals[0])
        return dataclasses.replace(choice, long_score=scores.item(0), short_score=scores.item(1))


@configurable
class Verifier(Rule):
    """Scores each answer by a linear regression of its being right on nine logits.

    They are the five types, start and end at [CLS], and the span's start and end.
    """

    long_weights: tuple[float, ...] | None = None  # nine, then the intercept
    short_weights: tuple[float, ...] | None = None

    NEEDS_TYPES = True

    def check(self) -> None:
        if any(
            weights and len(weights) != 10 for weights in (self.long_weights, self.short_weights)
        ):
            raise NqError("a Verifier's weights are ten numbers: nine, then the intercept")

    def apply(self, choice: Choice) -> Choice:
        if not (self.long_weights and self.short_weights):
            return choice
        features = self._features(choice)
        # Minus one half, so that 0 stays a sensible threshold.
        long, short = (float(features @ w) - 0.5 for w in (self.long_weights, self.short_weights))
        return dataclasses.replace(choice, long_score=long, short_score=short)

    def fit(self, choices: Sequence[Choice], gold: Labels) -> "Verifier":
        features = np.array([self._features(choice) for choice in choices])
        # A little ridge: the logits are collinear, and a small dev set must not blow them up.
        gram = features.T @ features + np.diag([1.0] * 9 + [1e-9])
        long, short = (
            tuple(np.linalg.solve(gram, features.T @ outcomes.correct).tolist())
            for outcomes in judge_choices(choices, gold)
        )
        return dataclasses.replace(self, long_weights=long, short_weights=short)

    @staticmethod
    def _features(choice: Choice) -> np.ndarray:
        short, logits = choice.short_evidence, [0.0] * 4
        if short:
            logits = [
                short.null_start_logit,
                short.null_end_logit,
                short.start_logit,
                short.end_logit,
            ]
        types = [
            logit if logit > IMPOSSIBLE / 2 else 0.0 for logit in choice.type_logits or [0.0] * 5
        ]
        return np.array([*types, *logits, 1.0])


def _best_cut(values: np.ndarray, gains: np.ndarray) -> float:
    """The threshold at or above which the gains add up to the most."""
    order = np.argsort(-values, kind="stable")
    totals = np.cumsum(gains[order])
    if totals.max() <= 0:
        return _NEVER
    best = int(np.argmax(totals))
    return float(values[order][best : best + 2].mean())
