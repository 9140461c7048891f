"""The span scorer that can answer with several spans."""

from typing import ClassVar

import numpy as np

from nq.answers.window_scores import IMPOSSIBLE, Axes, PageOutputs, PageSpans, SpanSet, log_sum_exp
from nq.config.parts import Count, NonNegative, affects_prediction, configurable
from nq.data.windowing.windows import Role, WindowTable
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

    OUTPUTS: ClassVar[Axes] = {
        **CrossSpans.OUTPUTS,
        "tags": 0,
        "several": None,
        "hull_log_share": None,
    }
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

    def score_spans(self, table: WindowTable, outputs: PageOutputs, width: int) -> PageSpans:
        singles = super().score_spans(table, outputs, width)
        log_odds = self.log_odds_of_several(outputs.joined("several"))
        sets, shifts = {}, np.zeros_like(singles.start_logits)
        for window in np.flatnonzero(log_odds > LEAST_LOG_ODDS).tolist():
            places = table.places_of(window)
            after_null = slice(places.start + 1, places.stop)
            any_span = log_sum_exp(singles.start_log_probabilities[after_null])
            any_span += singles.log_normalizers[window]
            # Single spans and sets share the probability that the spans had.
            shifts[after_null] = log_share_of_one = -float(np.logaddexp(0, log_odds.item(window)))
            any_set = any_span + log_odds.item(window) + log_share_of_one
            words, log_probability = _best_tagging(outputs.joined("tags")[places])
            hull_logit = any_set + outputs.joined("hull_log_share").item(window, 0)
            sets[window] = SpanSet(words, hull_logit + self.tag_power * log_probability, any_set)
        if not sets:
            return singles
        return singles._replace(end_logits=singles.end_logits + shifts, several=sets)

    def log_odds_of_several(self, several: np.ndarray) -> np.ndarray:
        """[windows, 2] to [windows]. It takes tensors too."""
        return several[..., 1] - several[..., 0] + self.several_bias


def _best_tagging(tag_logits: np.ndarray) -> tuple[list[np.ndarray], float]:
    """From one window's [positions, 3]: SpanSet.words, and the log-probability of those tags."""
    words = np.flatnonzero(tag_logits[:, BEGINS] > IMPOSSIBLE / 2)
    logits = tag_logits[words].astype(np.float64)
    tags = logits.argmax(axis=1)
    chosen = logits.max(axis=1) - np.logaddexp.reduce(logits, axis=1)
    # A span also begins where a word is tagged as inside one, but the last was outside.
    before = np.append(OUTSIDE, tags[:-1])
    numbers = np.cumsum((tags == BEGINS) | (before == OUTSIDE)) * (tags != OUTSIDE)
    spans = [numbers == number for number in np.unique(numbers[numbers > 0])]
    spans.sort(key=lambda is_own: -chosen[is_own].sum())
    return [words[is_own] for is_own in spans], chosen.sum()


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
