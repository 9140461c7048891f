"""Scores as probabilities that the answers are right."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import numpy as np

from nq.answers.decide import Decider
from nq.answers.rules import Choice, Labels, Rule, judge_choices
from nq.answers.thresholds import KINDS
from nq.answers.window_scores import sigmoid
from nq.config.parts import configurable
from nq.data.example import hull
from nq.system.errors import NqError

FEATURES = 8
PASSAGE_LEAD, SPAN_LEAD = 12.0, 5.0  # at most, and where there is no rival
MOST = 50.0  # of any score or logit, since a missing answer's is far below
_HIGHEST_THRESHOLD = 7.0  # log-odds, a probability of 0.999
_FEWEST = 3  # right answers, and wrong ones, that a fit needs
_RIDGE = 1.0  # on weights of features that are scaled to a deviation of 1


@configurable
class Calibration(Rule):
    """Makes each score the log-odds that its answer is right, by logistic regression. Give it last.

    The features are the passage's score, its lead over the next, and whether a rule widened it;
    whether the short answer is no span; and the span's score, logit, lead, and log of its length.
    """

    long_weights: tuple[float, ...] | None = None  # one a feature, then the intercept
    short_weights: tuple[float, ...] | None = None

    _READS_ALL_EVIDENCE = True

    def check(self) -> None:
        sizes = {weights and len(weights) for weights in (self.long_weights, self.short_weights)}
        if sizes not in ({None}, {FEATURES + 1}):
            raise NqError(f"Calibration needs no weights, or {FEATURES + 1} long and as many short")

    def apply(self, choice: Choice) -> Choice:
        if not (self.long_weights and self.short_weights and choice.long):
            return choice
        features = np.append(_features(choice), 1)
        long, short = (float(features @ w) for w in (self.long_weights, self.short_weights))
        if not (choice.shorts or choice.yes_no != "NONE"):
            short = choice.short_score
        long = (
            max(long, short) if _has_short(choice) else long
        )  # A right span is in a right passage.
        probabilities: tuple[float | None, float | None] = (
            float(sigmoid(long)),
            float(sigmoid(short)) if _has_short(choice) else None,
        )
        if self._is_constant:
            probabilities = (None, None)
        return dataclasses.replace(
            choice, long_score=long, short_score=short, _probabilities=probabilities
        )

    def fit(self, choices: Sequence[Choice], gold: Labels) -> "Calibration":
        """If too few answers are right or wrong to tell them apart, it stays as it is."""
        features, judged = np.array(list(map(_features, choices))), judge_choices(choices, gold)
        given = (judged.long.answered, np.array(list(map(_has_short, choices))))
        kinds = [
            (features[rows], one.correct[rows]) for rows, one in zip(given, judged, strict=True)
        ]
        counts = [min(is_right.sum(), np.sum(~is_right)) for _, is_right in kinds if len(is_right)]
        if min(counts, default=0) < _FEWEST:
            return self
        long, short = itertools.starmap(_regression, kinds)
        return dataclasses.replace(self, long_weights=long, short_weights=short)

    @property
    def gives_probabilities(self) -> bool:
        return bool(self.long_weights) and not self._is_constant

    @functools.cached_property
    def _is_constant(self) -> bool:
        """As in a stored model that was fitted on answers that were all right, or all wrong."""
        kinds = (one for one in (self.long_weights, self.short_weights) if one and any(one))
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
    rivals = (one.score for one in choice._listed if not one.candidate.span._overlaps(choice.long))
    of_span = [long.score, 0.0, 0.0, 0.0]
    if short and short.spans:
        others = (one.score for one in choice._listed_shorts if one.spans != short.spans)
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
