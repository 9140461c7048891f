"""The span scorer that can answer with several spans."""

import dataclasses
from typing import NamedTuple

import numpy as np

from nq.answers.window_scores import IMPOSSIBLE, Outputs, SpanScores, SpanSet, log_sum_exp
from nq.config.parts import Count, NonNegative, affects_prediction, configurable
from nq.data.windowing.windows import Role
from nq.modeling.heads.logits import (
    Features,
    Layers,
    Logits,
    MakeDense,
    cross_entropy,
    has_role,
)
from nq.modeling.heads.spans import CrossSpans
from nq.modeling.lazy import Layer, Tensor, tf
from nq.system.errors import NqError

OUTSIDE, BEGINS, INSIDE = range(3)
_PRIOR = -4.0  # A new layer starts near how seldom a word splits an answer.
LEAST_LOG_ODDS = -3.0  # Below this a window has no set, so few windows need a search for one.


class _Several(NamedTuple):
    log_share_of_one: float  # the log-probability that the answer is a single span
    best: SpanSet


@configurable
class TaggedSpans(CrossSpans):
    """The best pair is the whole stretch of an answer, its hull. Tags may then split it.

    One logit says whether the hull is several spans. If so, each of its words begins a span, is
    inside one, or is outside. Tags over a whole window would need far more such answers to learn.
    """

    gold_spans: Count = 16
    several_bias: float = affects_prediction(0.0)  # added to the log-odds of several spans
    # Below 1, doubt about the tags counts less against a set.
    tag_power: NonNegative = affects_prediction(1.0)

    PREDICTS_SEVERAL = True

    def check(self) -> None:
        if self.gold_spans < 2:
            raise NqError("TaggedSpans.gold_spans must be 2 or more, to teach several spans")

    def make_layers(self, dense: MakeDense, width: int) -> dict[str, Layer]:
        own = {"tag_outputs": dense(3), "several_outputs": dense(1)}
        return super().make_layers(dense, width) | own

    def call(self, layers: Layers, hidden: Tensor, features: Features) -> Logits:
        logits = super().call(layers, hidden, features)
        if "short_starts" in features:
            first, last = _gold_hull(features)
        else:
            pairs = self._pairs(logits, *self._edges(layers, hidden, features))
            first, last, log_share = _best_hull(pairs, features)
            logits |= {"hull_log_share": log_share}
        positions = tf.range(tf.shape(hidden)[1])
        is_word = _is_word(features) & (first <= positions) & (positions <= last)  # [batch, length]
        is_later = is_word & (positions > first)
        is_last = positions == tf.reduce_max(tf.where(is_word, positions, 0), 1, keepdims=True)
        may_be = tf.stack([~is_word | (is_later & ~is_last), is_word, is_later], axis=-1)
        tags = tf.where(may_be, layers["tag_outputs"](hidden), IMPOSSIBLE)  # [batch, length, 3]
        # Any one word, such as an "and", can be the sign of several spans.
        signs = tf.where(is_later, layers["several_outputs"](hidden)[..., 0] + _PRIOR, IMPOSSIBLE)
        several = tf.pad(tf.reduce_logsumexp(signs, 1, keepdims=True), [[0, 0], [1, 0]])
        return logits | {"tags": tags, "several": several}  # against 0 for one span

    def loss(self, logits: Logits, features: Features) -> Tensor:
        starts, ends = features["short_starts"], features["short_ends"]  # [batch, gold_spans]
        first, last = _gold_hull(features)
        positions = tf.range(tf.shape(logits["tags"])[1])[:, None]
        begins = tf.reduce_any(positions == starts[:, None], -1)  # [batch, length]
        is_inside = tf.reduce_any((starts[:, None] < positions) & (positions <= ends[:, None]), -1)
        wanted = tf.where(begins, BEGINS, tf.where(is_inside, INSIDE, OUTSIDE))
        wanted = tf.one_hot(tf.where(_is_word(features), wanted, OUTSIDE), 3)
        tags = -tf.reduce_sum(wanted * tf.nn.log_softmax(logits["tags"]), axis=[1, 2])
        is_several = tf.reduce_any(starts > first, axis=1, keepdims=True)
        several = cross_entropy(logits["several"], tf.cast(is_several, tf.int32))
        hull = -self.log_likelihoods(logits, {"short_starts": first, "short_ends": last})[:, 0]
        return hull + several + tf.where(is_several[:, 0], tags, 0.0)

    def read(self, outputs: Outputs, length: int) -> SpanScores:
        plain = super().read(outputs, length)
        if not self._may_be_several(outputs["several"]):
            return plain
        several = self._several(outputs, length, log_sum_exp(plain.logits[1:]))
        plain.logits[1:] += several.log_share_of_one
        return dataclasses.replace(plain, several=several.best)

    def _log_odds(self, several: np.ndarray) -> np.ndarray:
        return several[..., 1] - several[..., 0] + self.several_bias

    def _may_be_several(self, several: np.ndarray) -> np.ndarray:
        return self._log_odds(several) > LEAST_LOG_ODDS

    def _several(self, outputs: Outputs, length: int, any_span: float) -> _Several:
        """`any_span` is the logit of all single spans together, which the sets get a share of."""
        log_odds = float(self._log_odds(outputs["several"]))
        log_share_of_one = -float(np.logaddexp(0, log_odds))
        any_set = any_span + log_odds + log_share_of_one

        words = np.flatnonzero(outputs["tags"][:length, BEGINS] > IMPOSSIBLE / 2)
        logits = outputs["tags"][words].astype(np.float64)
        tags = logits.argmax(axis=1)
        chosen = logits.max(axis=1) - np.logaddexp.reduce(logits, axis=1)
        # A span also begins where a word is tagged as inside one, but the last was outside.
        before = np.append(OUTSIDE, tags[:-1])
        numbers = np.cumsum((tags == BEGINS) | (before == OUTSIDE)) * (tags != OUTSIDE)
        spans = [numbers == number for number in np.unique(numbers[numbers > 0])]
        spans.sort(key=lambda is_own: -chosen[is_own].sum())
        logit = any_set + float(outputs["hull_log_share"][0]) + self.tag_power * chosen.sum()
        best = SpanSet([words[is_own] for is_own in spans], logit, any_set)
        return _Several(log_share_of_one, best)


def _gold_hull(features: Features) -> tuple[Tensor, Tensor]:
    """[batch, 1] twice. The spans are in page order, and both are 0 if there are none."""
    return features["short_starts"][:, :1], tf.reduce_max(features["short_ends"], 1, keepdims=True)


def _best_hull(pairs: Tensor, features: Features) -> tuple[Tensor, Tensor, Tensor]:
    """[batch, 1] each: its edges, and the log of its share of all hulls.

    It may be longer than `max_pieces`, as a list of names often is.
    """
    pairs = tf.where(_is_word(features)[:, :, None], pairs, 4 * IMPOSSIBLE)  # [batch, first, last]
    first = tf.argmax(tf.reduce_max(pairs, axis=2), 1, tf.int32)
    ends = tf.gather(pairs, first, batch_dims=1)
    log_share = tf.reduce_max(ends, axis=1) - tf.reduce_logsumexp(pairs, axis=[1, 2])
    return first[:, None], tf.argmax(ends, 1, tf.int32)[:, None], log_share[:, None]


def _is_word(features: Features) -> Tensor:
    """[batch, length]: where a word of the text starts. [CLS] has that role too."""
    return has_role(features, Role.WORD_START) & has_role(features, Role.SECOND_SEGMENT)
