"""Evidence to answers: choose the best long and short one, apply the rules, then the thresholds."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from nq.answers.evidence import Answer, Evidence, LongEvidence, ShortEvidence
from nq.answers.rules import Choice, Labels, Rule
from nq.answers.scoring.metrics import AnswerOutcomes, Metric, judge_answers
from nq.answers.thresholds import FourThresholds, Thresholds
from nq.answers.window_scores import IMPOSSIBLE
from nq.config.parts import Part, configurable
from nq.system.errors import NqError

Link = Literal["short_in_long", "long_around_short", "short_if_likely", "independent"]


@configurable
class Decider(Part):
    # "short_in_long" takes the best span inside the best candidate; "long_around_short" the best
    # candidate around the best span. "short_if_likely" does the latter only when the span beats
    # "no answer", so that a question with just a long answer is not decided by a stray span.
    link: Link = "short_in_long"
    rules: tuple[Rule, ...] = ()
    thresholds: Thresholds = Thresholds()
    fit_on_dev: bool = True
    metric: Metric = "nq_eval"  # what is fitted, and what chooses the best weights

    @property
    def needs_types(self) -> list[str]:
        """The names of its parts that read type logits."""
        parts: list[Rule | Thresholds] = [*self.rules, self.thresholds]
        return [type(part).__name__ for part in parts if part.NEEDS_TYPES]

    @property
    def _decides_singly(self) -> bool:
        """Whether a question's answer is known not to depend on the other questions."""
        is_shipped = type(self) is Decider and type(self.thresholds) in (Thresholds, FourThresholds)
        return is_shipped and not self.thresholds.quantiles

    @property
    def _reads_all_evidence(self) -> bool:
        return any(rule._READS_ALL_EVIDENCE for rule in self.rules)

    def decide(self, evidence: Iterable[Evidence]) -> list[Answer]:
        return self._answer([self._choose(one) for one in evidence])

    def fit(self, evidence: Sequence[Evidence], gold: Labels) -> "Decider":
        if not self.fit_on_dev:
            return self
        return self._fit([self._choose(one) for one in evidence], gold)[0]

    def judge(self, evidence: Sequence[Evidence], gold: Labels) -> AnswerOutcomes:
        """The outcomes of the answers as given."""
        return judge_answers(gold, self.decide(evidence)).at(0)

    def cross_validate(
        self, evidence: Sequence[Evidence], gold: Labels, folds: int
    ) -> AnswerOutcomes:
        """The outcomes when each fold is decided by a fit on the others."""
        return judge_answers(gold, self._answers_by_folds(evidence, gold, folds)).at(0)

    def _answers_by_folds(
        self, evidence: Sequence[Evidence], gold: Labels, folds: int
    ) -> list[Answer]:
        answers: dict[int, Answer] = {}
        for held, rest in split_into_folds(len(evidence), folds):
            fitted = self.fit([evidence[i] for i in rest], [gold[i] for i in rest])
            answers.update(zip(held, fitted.decide(evidence[i] for i in held), strict=True))
        return [answers[i] for i in range(len(evidence))]

    def _answer(self, choices: list[Choice]) -> list[Answer]:
        for rule in self.rules:
            choices = [rule.apply(choice) for choice in choices]
        return self._apply_thresholds(choices)

    def _apply_thresholds(self, choices: list[Choice]) -> list[Answer]:
        long, short = self.thresholds.margins(choices)
        return list(map(Choice.answer, choices, long.tolist(), short.tolist()))

    def _fit(self, choices: list[Choice], gold: Labels) -> tuple["Decider", list[Choice]]:
        """Also gives the choices as the fitted rules leave them."""
        rules = []
        for rule in self.rules:
            rules.append(rule.fit(choices, gold))
            choices = [rules[-1].apply(choice) for choice in choices]
        thresholds = self.thresholds.fit(choices, gold, self.metric)
        return dataclasses.replace(self, rules=tuple(rules), thresholds=thresholds), choices

    def _fit_and_answer(
        self, choices: list[Choice], gold: Labels
    ) -> tuple["Decider", list[Answer]]:
        if not self.fit_on_dev:
            return self, self._answer(choices)
        fitted, choices = self._fit(choices, gold)
        return fitted, fitted._apply_thresholds(choices)

    def _choose(self, evidence: Evidence) -> Choice:
        long, short = next(iter(evidence.longs), None), next(iter(evidence.shorts), None)
        is_likely = self.link == "short_if_likely" and short and short.score >= 0
        if long and short and (is_likely or self.link == "long_around_short"):
            long = _around(short, evidence.longs)
        if self.link != "independent" and long:
            short = next((one for one in evidence.shorts if one.lies_in(long.candidate)), None)
        if long and long.parent and not long.top_level:
            long = evidence.placed(long)
        choice = self._choice(long, short)
        if not self._reads_all_evidence:
            return choice
        return dataclasses.replace(
            choice,
            _listed=evidence.longs,
            _listed_shorts=evidence.shorts,
            _question=evidence.question,
        )

    def _choice(self, long: LongEvidence | None, short: ShortEvidence | None) -> Choice:
        long_types = long.type_logits if long else None
        choice = Choice(
            long=long.candidate.span if long else None,
            long_score=long.score if long else IMPOSSIBLE,
            shorts=short.spans if short else (),
            yes_no=short.yes_no if short else "NONE",
            short_score=short.score if short else IMPOSSIBLE,
            type_logits=(short.type_logits if short else None) or long_types,
            long_evidence=long,
            short_evidence=short,
        )
        if (long or short) and not choice.type_logits and self.needs_types:
            raise NqError(f"{self.needs_types[0]} needs answer types; this evidence has none")
        return choice


def _around(short: ShortEvidence, longs: Sequence[LongEvidence]) -> LongEvidence:
    """The best candidate around a span. One that is not listed scores as the worst that is."""
    listed = next((one for one in longs if short.lies_in(one.candidate)), None)
    if listed or not short.within:
        return listed or longs[0]
    return LongEvidence(
        candidate=short.within[0],
        score=min(one.score for one in longs),
        logit=min(one.logit for one in longs),
        probability=0.0,
        type_logits=short.type_logits,
    )


def split_into_folds(count: int, folds: int) -> list[tuple[list[int], list[int]]]:
    """Each fold's rows, with all the other rows."""
    if count < 2:
        raise NqError("cross-validation needs at least two questions")
    fold_of = np.random.default_rng(0).permutation(count) % folds
    return [
        (np.flatnonzero(fold_of == fold).tolist(), np.flatnonzero(fold_of != fold).tolist())
        for fold in range(min(folds, count))
    ]
