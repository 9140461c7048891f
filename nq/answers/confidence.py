"""Scores as probabilities, and what the wording of an English question rules out."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Sequence

import msgspec
import numpy as np

from nq.answers.combine import MemberScores, RankedSpans, read_by_any
from nq.answers.decide import KINDS, Decider
from nq.answers.evidence import Evidence, ShortEvidence
from nq.answers.rules import Choice, Labels, Rule, judge_choices
from nq.answers.whole_answers import rank_together
from nq.answers.window_scores import sigmoid
from nq.config.parts import NonNegative, Phase, configurable, new_setting
from nq.data.documents.bm25 import terms_in
from nq.data.example import hull
from nq.system.errors import NqError

FEATURES = 8
PASSAGE_LEAD, SPAN_LEAD = 12.0, 5.0  # at most, and where there is no rival
MOST = 50.0  # of any score or logit, since a missing answer's is far below
_HIGHEST_THRESHOLD = 7.0  # log-odds, a probability of 0.999
_FEWEST = 3  # right answers, and wrong ones, that a fit needs
_RIDGE = 1.0  # on weights of features that are scaled to a deviation of 1

# A SavedModel reads these patterns too, so they keep to what RE2 knows.
_pattern = functools.partial(re.compile, flags=re.ASCII)
_ASKING = r"\b(?:who|whom|whose|what|which|when|where|why|how)\b"
_NOT = " ?n['\u2019]?t"
_VERB = (
    rf"(?:(?:is|are|was|were|do|does|did|has|have|had|could|would|should|must)(?:{_NOT})?"
    rf"|am|can|cannot|will|shall|may|might|(?:ca|wo){_NOT}) "
)
REQUEST = _pattern(  # "can you tell me when it opens" asks when.
    r"\w+ (?:you|u|i|we|anyone|someone) (?:please )?(?:tell|know|say|name|list|give|show|explain)\b"
)
REQUEST_IF = _pattern(rf"{REQUEST.pattern}(?: me| us)?,? (?:if|whether)\b")
YES_OR_NO = _pattern(
    rf"\W*(?:(?:and|but|so) )?{_VERB}|.*\b(?:true or false|yes or no)\b|.*, (?:right|correct)$"
)
LATER_VERB = _pattern(rf".*[,.:;] {_VERB}")  # "in winter, is it open"
FROM_ASKING = _pattern(f"{_ASKING}.*")
ASKS_IN_PLACE = _pattern(rf".*(?:{_ASKING}|\bhow (?:many|much|long)\b.*|\b(?:what|which) \w+)$")
NO_OPTION = _pattern("(?:not|no|false)(?: |$)")
_CELL_EDGE = re.compile(r"</T[dh]>")


@configurable
class Calibration(Rule):
    """Makes each score the log-odds that its answer is right, by logistic regression. Give it last.

    The features are the passage's score, its lead over the next, and whether a rule widened it;
    whether the short answer is no span; and the span's score, logit, lead, and log of its length.
    """

    long_weights: tuple[float, ...] | None = None  # one a feature, then the intercept
    short_weights: tuple[float, ...] | None = None
    # For passages from a collection, which are all near the question. None: as for a page.
    collection_long_weights: tuple[float, ...] | None = new_setting(None, Phase.PREDICTION)
    collection_short_weights: tuple[float, ...] | None = new_setting(None, Phase.PREDICTION)

    READS_ALL_EVIDENCE = True

    def check(self) -> None:
        for pair in (self._weights(is_retrieved=False), self._weights(is_retrieved=True)):
            if {weights and len(weights) for weights in pair} not in ({None}, {FEATURES + 1}):
                raise NqError(
                    f"Calibration needs no weights, or {FEATURES + 1} long and as many short"
                )

    def apply(self, choice: Choice) -> Choice:
        if not (self.long_weights and self.short_weights and choice.long):
            return choice
        features = np.append(_features(choice), 1)
        long, short = (float(features @ w) for w in self._weights(choice.is_retrieved))
        if not (choice.shorts or choice.yes_no != "NONE"):
            short = choice.short_score
        if _has_short(choice):
            long = max(long, short)  # A right span is in a right passage.
        probabilities: tuple[float | None, float | None] = (None, None)
        if not self._is_constant:
            of_short = float(sigmoid(short)) if _has_short(choice) else None
            probabilities = (float(sigmoid(long)), of_short)
        return dataclasses.replace(
            choice, long_score=long, short_score=short, probabilities=probabilities
        )

    def fit(self, choices: Sequence[Choice], gold: Labels) -> "Calibration":
        """Weights stay as they are if too few answers are right or wrong to tell them apart."""
        page, collection = (
            self._fitted(
                [choice for choice in choices if choice.is_retrieved == kind],
                [
                    own
                    for choice, own in zip(choices, gold, strict=True)
                    if choice.is_retrieved == kind
                ],
            )
            for kind in (False, True)
        )
        if not (page or self.long_weights):  # Any weights are better than scores on another scale.
            page = collection
        weights = dict(zip(("long_weights", "short_weights"), page, strict=False))
        weights |= zip(
            ("collection_long_weights", "collection_short_weights"), collection, strict=False
        )
        return dataclasses.replace(self, **weights) if weights else self

    def _weights(self, is_retrieved: bool) -> tuple:
        own = (self.collection_long_weights, self.collection_short_weights)
        return own if is_retrieved and any(own) else (self.long_weights, self.short_weights)

    @staticmethod
    def _fitted(choices: Sequence[Choice], gold: Labels) -> tuple[tuple[float, ...], ...]:
        """The long and the short weights, or neither."""
        if not choices:
            return ()
        features, judged = np.array(list(map(_features, choices))), judge_choices(choices, gold)
        given = (judged.long.answered, np.array(list(map(_has_short, choices))))
        kinds = [
            (features[rows], outcomes.correct[rows])
            for rows, outcomes in zip(given, judged, strict=True)
        ]
        counts = [min(is_right.sum(), np.sum(~is_right)) for _, is_right in kinds if len(is_right)]
        if min(counts, default=0) < _FEWEST:
            return ()
        return tuple(itertools.starmap(_regression, kinds))

    @property
    def gives_probabilities(self) -> bool:
        return bool(self.long_weights) and not self._is_constant

    @functools.cached_property
    def _is_constant(self) -> bool:
        """As in a stored model that was fitted on answers that were all right, or all wrong."""
        kinds = (
            weights
            for weights in (self.long_weights, self.short_weights)
            if weights and any(weights)
        )
        return any(max(map(abs, weights[:-1])) < 1e-6 for weights in kinds)


def check_reachable(decider: Decider) -> None:
    """For thresholds that the user sets. A fitted one lies between two scores that occurred."""
    last, thresholds = decider.rules[-1] if decider.rules else None, decider.thresholds
    if isinstance(last, Calibration) and last.gives_probabilities and not thresholds.quantiles:
        for kind in KINDS:
            if (value := getattr(thresholds, kind)) > _HIGHEST_THRESHOLD:
                raise NqError(
                    f"Thresholds.{kind} = {value:g} would withhold every answer: with Calibration"
                    " it is log-odds, so 0 is a probability of 0.5, and 2.2 one of 0.9"
                )


def _has_short(choice: Choice) -> bool:
    return bool(choice.shorts or choice.yes_no != "NONE") and not choice.is_short_vetoed


def _features(choice: Choice) -> np.ndarray:
    long, short = choice.long_evidence, choice.short_evidence
    if not (long and choice.long):
        return np.zeros(FEATURES)
    rivals = (
        other.score
        for other in choice.listed_longs
        if not (other.candidate.span.overlaps(choice.long) or rank_together(long, other))
    )
    of_span = [long.score, 0.0, 0.0, 0.0]
    if short and short.spans:
        others = (other.score for other in choice.listed_shorts if other.spans != short.spans)
        start, end = hull(short.spans)
        lead = min(SPAN_LEAD, short.score - max(others, default=-np.inf))
        of_span = [short.score, short.start_logit + short.end_logit, lead, np.log(end - start)]
    values = [
        long.score,
        min(PASSAGE_LEAD, long.score - max(rivals, default=-np.inf)),
        choice.long != long.candidate.span,
        choice.is_short_vetoed or choice.yes_no != "NONE",
        *of_span,
    ]
    return np.clip(values, -MOST, MOST)


def _regression(features: np.ndarray, is_right: np.ndarray) -> tuple[float, ...]:
    from scipy import optimize, special

    if not len(features):
        return (0.0,) * (FEATURES + 1)
    mean, scale = features.mean(axis=0), np.maximum(features.std(axis=0), 0.1)
    inputs = np.column_stack([(features - mean) / scale, np.ones(len(features))])
    # Platt's targets, so that a few answers that are all right do not promise certainty.
    right, wrong = is_right.sum(), np.sum(~is_right)
    targets = np.where(is_right, (right + 1) / (right + 2), 1 / (wrong + 2))
    ridge = np.append(np.full(FEATURES, _RIDGE), 0)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = inputs @ weights
        total = np.sum(np.logaddexp(0, logits) - targets * logits) + ridge @ weights**2 / 2
        return total, inputs.T @ (special.expit(logits) - targets) + ridge * weights

    *weights, intercept = optimize.minimize(loss, np.zeros(FEATURES + 1), jac=True).x
    unscaled = weights / scale
    return (*unscaled.tolist(), float(intercept - unscaled @ mean))


@configurable
class CheckedSpans(RankedSpans):
    """As RankedSpans, but no span leaves its cell, and one that repeats the question loses.

    Passages keep the ranker's own scores, even those that a cascade cut, so that a rule can see how
    far the answer's passage leads.
    """

    echo_penalty: NonNegative = 2.0  # times the share of its words that are in the question
    option_bonus: NonNegative = 2.0  # instead, for the A or the B of a question with "A or B"

    TAKES_ALL_PROPOSALS = True

    def combine(self, members: Sequence[Evidence]) -> Evidence:
        """Only what a reader saw counts as read."""
        combined = super().combine(members)
        read = read_by_any([member for member in members if member.shorts])
        return msgspec.structs.replace(combined, read=read) if read else combined

    def shorts_of(self, member: Evidence) -> Sequence[ShortEvidence]:
        return [short for short in member.shorts if not _CELL_EDGE.search(short.text)]

    def summands(self, opinions: MemberScores) -> np.ndarray:
        values = super().summands(opinions)
        if opinions.kind is not ShortEvidence:
            rankers = [not member.shorts for member in opinions.members]
            if not any(rankers):
                return values
            return values[:, [rankers.index(True)] * len(rankers)]  # as if all were the ranker
        question = opinions.members[0].question
        asked, options = set(terms_in(question)), _options(question)

        def change(terms: list[str]) -> float:
            if options.intersection(terms):
                return self.option_bonus
            return -self.echo_penalty * sum(term in asked for term in terms) / max(1, len(terms))

        return values + np.array([change(terms_in(short.text)) for short in opinions.answers])


@configurable
class YesNoQuestions(Rule):
    """A question that asks for a yes or a no gets its passage, and no span."""

    READS_ALL_EVIDENCE = True

    def apply(self, choice: Choice) -> Choice:
        if choice.yes_no != "NONE" or not asks_yes_or_no(choice.question):
            return choice
        span = terms_in(choice.short_evidence.text) if choice.short_evidence else ()
        is_option = bool(_options(choice.question).intersection(span))
        return choice if is_option else dataclasses.replace(choice, is_short_vetoed=True)


READ_TEXT = (CheckedSpans, YesNoQuestions)  # the only shipped parts that read evidence's text


def asks_yes_or_no(question: str) -> bool:
    plain = _plain(question)
    if REQUEST.match(plain):
        return bool(REQUEST_IF.match(plain))
    asks = YES_OR_NO.match(plain) or LATER_VERB.match(FROM_ASKING.sub("", plain))
    return bool(asks) and not ASKS_IN_PLACE.match(plain)


def _plain(question: str) -> str:
    return " ".join(question.lower().split()).rstrip("? ")


def _options(question: str) -> set[str]:
    """The term on each side of "or"."""
    before, word, after = _plain(question).rpartition(" or ")
    if not word or NO_OPTION.match(after):
        return set()
    return {*terms_in(before)[-1:], *terms_in(after)[:1]}
