"""The span scorer that can answer with several spans."""

import dataclasses
from typing import NamedTuple

import numpy as np

from nq.answers.window_scores import IMPOSSIBLE, Outputs, SpanScores, SpanSet, log_sum_exp
from nq.config.parts import Count, NonNegative, affects_prediction, affects_training, configurable
from nq.data.windowing.windows import Role
from nq.modeling.heads.logits import (
    Features,
    Layers,
    Logits,
    MakeDense,
    cross_entropy,
    exists,
    has_role,
)
from nq.modeling.heads.spans import StartEnd
from nq.modeling.lazy import Layer, Tensor, tf
from nq.system.errors import NqError

OUTSIDE, BEGINS, INSIDE = range(3)
# New layers start near how rare spans are. Else the first steps' loss would swamp the encoder.
_TAG_PRIOR, _SEVERAL_PRIOR = (4.0, 0.0, 0.0), (2.5, 0.0)
_LEAST_LOG_ODDS = -3.0  # Below this a window has no set, so few windows need a search for one.


class _Several(NamedTuple):
    log_share_of_one: float  # the log-probability that the answer is a single span
    best: SpanSet


@configurable
class TaggedSpans(StartEnd):
    """[CLS] says whether the answer is several spans. If so, each word's tag says which.

    A word begins a span, is inside one, or is outside. One span is still found by its start and
    its end, which does better than tags.
    """

    gold_spans: Count = 16
    tag_weight: NonNegative = affects_training(1.0)  # of the tags' loss, for several spans
    one_span_weight: NonNegative = affects_training(0.2)  # and for one
    several_bias: float = affects_prediction(0.0)  # added to the log-odds of several spans
    tag_bias: float = affects_prediction(0.0)
    tag_power: float = affects_prediction(1.0)

    PREDICTS_SEVERAL = True

    def check(self) -> None:
        if self.gold_spans < 2:
            raise NqError("TaggedSpans.gold_spans must be 2 or more, to teach several spans")

    def make_layers(self, dense: MakeDense, width: int) -> dict[str, Layer]:
        own = {"tag_outputs": dense(3), "several_outputs": dense(2)}
        return super().make_layers(dense, width) | own

    def call(self, layers: Layers, hidden: Tensor, features: Features) -> Logits:
        tags = layers["tag_outputs"](hidden) + _TAG_PRIOR  # [batch, length, 3]
        tags = tf.where(_is_word(features)[..., None], tags, [0.0, IMPOSSIBLE, IMPOSSIBLE])
        own = {"tags": tags, "several": layers["several_outputs"](hidden[:, 0]) + _SEVERAL_PRIOR}
        return super().call(layers, hidden, features) | own

    def loss(self, logits: Logits, features: Features) -> Tensor:
        starts, ends = features["short_starts"], features["short_ends"]  # [batch, gold_spans]
        positions = tf.range(tf.shape(logits["tags"])[1])[:, None]
        begins = tf.reduce_any(positions == starts[:, None], -1)  # [batch, length]
        is_inside = tf.reduce_any((starts[:, None] < positions) & (positions <= ends[:, None]), -1)
        wanted = tf.where(begins, BEGINS, tf.where(is_inside, INSIDE, OUTSIDE))
        wanted = tf.one_hot(tf.where(_is_word(features), wanted, OUTSIDE), 3)
        tags = -tf.reduce_sum(wanted * tf.nn.log_softmax(logits["tags"]), axis=[1, 2])
        is_several = starts[:, 1:2] > 0
        tags *= tf.where(is_several[:, 0], self.tag_weight, self.one_span_weight)
        several = cross_entropy(logits["several"], tf.cast(is_several, tf.int32))
        return super().loss(logits, features) + (tags + several) * exists(starts)

    def read(self, outputs: Outputs, length: int) -> SpanScores:
        plain = super().read(outputs, length)
        if not self._may_be_several(outputs["several"]):
            return plain
        several = self._several(outputs, length)
        plain.logits[1:] += several.log_share_of_one
        return dataclasses.replace(plain, several=several.best)

    def _log_odds(self, several: np.ndarray) -> np.ndarray:
        return several[..., 1] - several[..., 0] + self.several_bias

    def _may_be_several(self, several: np.ndarray) -> np.ndarray:
        return self._log_odds(several) > _LEAST_LOG_ODDS

    def _several(self, outputs: Outputs, length: int) -> _Several:
        log_odds = float(self._log_odds(outputs["several"]))
        log_share_of_one = -float(np.logaddexp(0, log_odds))
        any_span = sum(log_sum_exp(outputs[edge][1:length]) for edge in ("start", "end"))
        total = any_span + log_odds + log_share_of_one

        words = np.flatnonzero(outputs["tags"][:length, BEGINS] > IMPOSSIBLE / 2)
        logits = outputs["tags"][words].astype(np.float64) - [self.tag_bias, 0, 0]
        tags = logits.argmax(axis=1)
        chosen = logits.max(axis=1) - np.logaddexp.reduce(logits, axis=1)
        # A span also begins where a word is tagged as inside one, but the last was outside.
        last = np.append(OUTSIDE, tags[:-1])
        numbers = np.cumsum((tags == BEGINS) | (last == OUTSIDE)) * (tags != OUTSIDE)
        spans = [numbers == number for number in np.unique(numbers[numbers > 0])]
        spans.sort(key=lambda is_own: -chosen[is_own].sum())
        best = SpanSet(
            [words[is_own] for is_own in spans], total + self.tag_power * chosen.sum(), total
        )
        return _Several(log_share_of_one, best)


def _is_word(features: Features) -> Tensor:
    """[batch, length]: where a word of the text starts. [CLS] has that role too."""
    return has_role(features, Role.WORD_START) & has_role(features, Role.SECOND_SEGMENT)
