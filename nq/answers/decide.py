"""Evidence to answers: choose the best long and short one, apply the rules, then the thresholds."""

import dataclasses
import operator
from collections.abc import Iterable, Sequence
from typing import ClassVar, Literal

import numpy as np

from nq.answers.evidence import Answer, Evidence, LongEvidence, ShortEvidence
from nq.answers.metrics import AnswerOutcomes, Metric, Outcomes, judge_answers
from nq.answers.rules import Choice, Labels, Rule, judge_choices
from nq.answers.window_scores import IMPOSSIBLE, long_log_odds, short_log_odds
from nq.config.parts import Part, Phase, configurable, is_user_defined, new_setting
from nq.system.errors import NqError

KINDS = ("long", "short")
VETOED = -1000.0  # added to the margin of an answer that a rule forbids
_GRID = 20

Link = Literal[
    "short_in_long", "long_around_short", "only_around_short", "short_if_likely", "independent"
]


@dataclasses.dataclass(frozen=True)
class _F1Curve:
    """The F1 of one kind of answer, as its thresholds move."""

    blank: np.ndarray  # [2]: F1's numerator and denominator if no answer passes
    gains: np.ndarray  # [questions, 2]: what giving each answer adds to them
    prefers_answers: bool = False  # between equal thresholds

    @classmethod
    def of(
        cls, outcomes: Outcomes, given: np.ndarray, metric: Metric, rest: np.ndarray
    ) -> "_F1Curve":
        """`given` answers pass at any threshold. `rest` is added to F1's two terms."""
        blank = outcomes.only(given).f1_terms(metric)
        gains = outcomes.f1_terms(metric) - blank
        # Exact match takes nothing off for a wrong answer, and on other questions some are right.
        return cls(blank.sum(axis=0) + rest, gains, metric == "exact_match")

    def f1(self, given: np.ndarray) -> float:
        numerator, denominator = self.blank + self.gains[given].sum(axis=0)
        return numerator / max(1, denominator)

    def best_threshold(self, scores: np.ndarray, allowed: np.ndarray) -> float | None:
        """Midway between two scores, to generalise better. None if no answer is right."""
        if not self.gains[allowed, 0].any():
            return None
        order = np.flatnonzero(allowed)[np.argsort(-scores[allowed], kind="stable")]
        ranked = scores[order]
        below = np.append(ranked[1:], ranked[-1] - 1)
        numerators, denominators = (self.blank + np.cumsum(self.gains[order], axis=0)).T
        f1s = np.where(ranked > below, numerators / np.maximum(1, denominators), -1)
        best = np.flatnonzero(f1s == f1s.max())[-1 if self.prefers_answers else 0]
        return float(ranked[best] + below[best]) / 2


@configurable
class Thresholds(Part):
    """One threshold for the long answer's score, and one for the short answer's."""

    long: float = 0.0
    short: float = 0.0
    # True reads each threshold as the share of the predicted file's questions that fall below it.
    quantiles: bool = False
    # Either of these keeps a short answer from being given without a long one.
    short_needs_long: bool = False
    short_brings_long: bool = False
    # In a collection, the long answer's threshold is lower by this much.
    collection_allowance: float = new_setting(0.0, Phase.PREDICTION)

    NEEDS_TYPES: ClassVar[bool] = False

    def margins(self, choices: Sequence[Choice]) -> tuple[np.ndarray, np.ndarray]:
        """How far each long and each short answer is above its thresholds."""
        long, short = (self._margins(self._scores(choices, kind)) for kind in KINDS)
        if self.short_needs_long:
            short = np.minimum(short, long)
        vetoed = np.array([choice.is_short_vetoed for choice in choices], bool)
        short = np.where(vetoed, np.minimum(short, -VETOED / 2) + VETOED, short)
        return np.maximum(long, short) if self.short_brings_long else long, short

    def fit(self, choices: Sequence[Choice], gold: Labels, metric: Metric) -> "Thresholds":
        outcomes = judge_choices(choices, gold)._asdict()
        scores = {kind: self._scores(choices, kind) for kind in KINDS}
        not_vetoed = np.array([not choice.is_short_vetoed for choice in choices])
        fitted = self
        # The two kinds can depend on each other, so they are fitted in turn.
        for kind, other in (KINDS, KINDS[::-1]) * (3 if metric == "kaggle" else 2):
            given = dict(
                zip(KINDS, (margin >= 0 for margin in fitted.margins(choices)), strict=True)
            )
            allowed = outcomes[kind].answered
            brought, rest = np.zeros(len(choices), bool), np.zeros(2, int)
            if kind == "short":
                allowed = allowed & not_vetoed
                if self.short_needs_long:
                    allowed &= given["long"]
            elif self.short_brings_long:
                brought = given["short"]
            if metric == "kaggle":  # It pools the two kinds.
                rest = outcomes[other].only(given[other]).f1_terms(metric).sum(axis=0)
            curve = _F1Curve.of(outcomes[kind], brought, metric, rest)
            values = self._search(curve, scores[kind], allowed)
            if self.quantiles:
                values = {
                    name: float(np.mean(scores[kind][name] < v)) for name, v in values.items()
                }
            fitted = dataclasses.replace(fitted, **values)  # type: ignore[arg-type]
        return fitted

    def by_name(self) -> dict[str, float]:
        """The thresholds, for a prediction's files. Quantiles are named as such."""
        suffix = "_quantile" if self.quantiles else ""
        return {
            name + suffix: float(value)
            for name, value in self.settings()
            if name.startswith(KINDS) and isinstance(value, float | int) and type(value) is not bool
        }

    def _scores(self, choices: Sequence[Choice], kind: str) -> dict[str, np.ndarray]:
        """The scores that an answer must pass, by the name of each one's threshold."""
        scores = np.fromiter(map(operator.attrgetter(f"{kind}_score"), choices), float)
        if self.collection_allowance and kind == "long":
            scores += [self.collection_allowance * choice.is_retrieved for choice in choices]
        return {kind: scores}

    def _search(
        self, curve: _F1Curve, scores: dict[str, np.ndarray], allowed: np.ndarray
    ) -> dict[str, float]:
        ((name, values),) = scores.items()
        threshold = curve.best_threshold(values, allowed)
        return {} if threshold is None else {name: threshold}

    def _margins(self, scores: dict[str, np.ndarray]) -> np.ndarray:
        return np.min(
            [values - self._value(name, values) for name, values in scores.items()], axis=0
        )

    def _value(self, name: str, scores: np.ndarray) -> float:
        threshold = getattr(self, name)
        if not self.quantiles:
            return threshold
        if not 0 <= threshold <= 1:
            raise NqError(f"{type(self).__name__}.{name} is a quantile, so it lies between 0 and 1")
        edges = np.concatenate([[scores.min() - 1], np.sort(scores), [scores.max() + 1]])
        below = round(threshold * len(scores))
        return float(edges[below : below + 2].mean())


@configurable
class FourThresholds(Thresholds):
    """Each answer must pass two thresholds: on its own score, and on the log-odds of its type."""

    long_type: float = 0.0
    short_type: float = 0.0

    NEEDS_TYPES = True

    def _scores(self, choices: Sequence[Choice], kind: str) -> dict[str, np.ndarray]:
        log_odds = long_log_odds if kind == "long" else short_log_odds
        types = [log_odds(c.type_logits) if c.type_logits else IMPOSSIBLE for c in choices]
        return super()._scores(choices, kind) | {f"{kind}_type": np.array(types)}

    def _search(
        self, curve: _F1Curve, scores: dict[str, np.ndarray], allowed: np.ndarray
    ) -> dict[str, float]:
        from scipy import optimize

        own, types = scores.values()
        if not allowed.any():
            return {}

        def loss(pair: np.ndarray) -> float:
            return -curve.f1(allowed & (own >= pair[0]) & (types >= pair[1]))

        # A grid over the type threshold, with the exact best of the other at each point.
        gates = np.quantile(types[allowed], np.linspace(0, 1, _GRID, endpoint=False))
        gates[0] -= 1
        grid = [(curve.best_threshold(own, allowed & (types >= gate)), gate) for gate in gates]
        pairs = [np.array(pair) for pair in grid if pair[0] is not None]
        if not pairs:
            return {}
        best = min(pairs, key=loss)
        # F1 is a step function, so the search uses no gradient and starts with wide steps.
        simplex = [best, *(best + np.diag([own[allowed].std(), types[allowed].std()]) / 4)]
        found = optimize.minimize(
            loss, best, method="Nelder-Mead", options={"initial_simplex": simplex}
        )
        return dict(zip(scores, min((best, found.x), key=loss).tolist(), strict=True))


@configurable
class Decider(Part):
    """Makes answers of evidence, in three steps: `choose`, `apply_rules`, `apply_thresholds`."""

    # "short_in_long" takes the best span inside the best candidate; "long_around_short" the best
    # candidate around the best span. "short_if_likely" does the latter only when the span beats
    # "no answer", so that a question with just a long answer is not decided by a stray span.
    # "only_around_short" keeps the best span even if it is in no candidate, and then gives none.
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
    def decides_singly(self) -> bool:
        """Whether a question's answer is known not to depend on the other questions."""
        is_own = is_user_defined(self) or is_user_defined(self.thresholds)
        return not (is_own or self.thresholds.quantiles)

    @property
    def reads_all_evidence(self) -> bool:
        return any(rule.READS_ALL_EVIDENCE for rule in self.rules)

    def decide(self, evidence: Iterable[Evidence]) -> list[Answer]:
        return self.apply_thresholds(self.apply_rules(list(map(self.choose, evidence))))

    def choose(self, evidence: Evidence) -> Choice:
        """The best long and short answer, by `link`. blend.py repeats this on arrays."""
        long, short = next(iter(evidence.longs), None), next(iter(evidence.shorts), None)
        is_likely = self.link == "short_if_likely" and short and short.score >= 0
        if long and short and (is_likely or self.link == "long_around_short"):
            long = _around(short, evidence.longs)
        if self.link == "only_around_short" and short:
            long = _around(short, evidence.longs) if long and short.within else None
        elif self.link != "independent" and long:
            short = next((span for span in evidence.shorts if span.lies_in(long.candidate)), None)
        if long and long.parent and not long.top_level:
            long = evidence.placed(long)
        choice = self.choice_of(long, short)
        if self.link == "only_around_short" and not long:  # Google's files score the blank too.
            choice = dataclasses.replace(choice, long_score=choice.short_score)
        if evidence.is_retrieved:
            choice = dataclasses.replace(choice, is_retrieved=True)
        if not self.reads_all_evidence:
            return choice
        return dataclasses.replace(
            choice,
            listed_longs=evidence.longs,
            listed_shorts=evidence.shorts,
            question=evidence.question,
        )

    def choice_of(self, long: LongEvidence | None, short: ShortEvidence | None) -> Choice:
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

    def apply_rules(self, choices: list[Choice]) -> list[Choice]:
        for rule in self.rules:
            choices = list(map(rule.apply, choices))
        return choices

    def apply_thresholds(self, choices: list[Choice]) -> list[Answer]:
        long, short = self.thresholds.margins(choices)
        return list(map(Choice.answer, choices, long.tolist(), short.tolist()))

    def fit(self, evidence: Sequence[Evidence], gold: Labels) -> "Decider":
        if not self.fit_on_dev:
            return self
        return self.fit_choices(list(map(self.choose, evidence)), gold)[0]

    def fit_choices(self, choices: list[Choice], gold: Labels) -> tuple["Decider", list[Choice]]:
        """The fitted decider, and the choices as its rules leave them."""
        if not self.fit_on_dev:
            return self, self.apply_rules(choices)
        rules = []
        for rule in self.rules:
            rules.append(rule.fit(choices, gold))
            choices = list(map(rules[-1].apply, choices))
        thresholds = self.thresholds.fit(choices, gold, self.metric)
        return dataclasses.replace(self, rules=tuple(rules), thresholds=thresholds), choices

    def judge(self, evidence: Sequence[Evidence], gold: Labels) -> AnswerOutcomes:
        """The outcomes of the answers as given."""
        return judge_answers(gold, self.decide(evidence)).at(0)

    def cross_validate(
        self, evidence: Sequence[Evidence], gold: Labels, folds: int
    ) -> AnswerOutcomes:
        """The outcomes when each fold is decided by a fit on the others."""
        return judge_answers(gold, self.answers_by_folds(evidence, gold, folds)).at(0)

    def answers_by_folds(
        self, evidence: Sequence[Evidence], gold: Labels, folds: int
    ) -> list[Answer]:
        answers: dict[int, Answer] = {}
        for held, rest in split_into_folds(len(evidence), folds):
            fitted = self.fit([evidence[i] for i in rest], [gold[i] for i in rest])
            answers.update(zip(held, fitted.decide(evidence[i] for i in held), strict=True))
        return [answers[i] for i in range(len(evidence))]


def _around(short: ShortEvidence, longs: Sequence[LongEvidence]) -> LongEvidence:
    """The best candidate around a span. One that is not listed scores as the worst that is."""
    listed = next((long for long in longs if short.lies_in(long.candidate)), None)
    if listed or not short.within:
        return listed or longs[0]
    return LongEvidence(
        candidate=short.within[0],
        score=min(long.score for long in longs),
        logit=min(long.logit for long in longs),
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
