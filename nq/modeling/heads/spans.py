"""Ways to score short spans. Any head takes any of them."""

import abc
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from nq.answers.window_scores import IMPOSSIBLE, Outputs, SpanScores, log_sum_exp
from nq.config.parts import Count, Part, affects_prediction, affects_training, configurable
from nq.data.records.labels import Positions
from nq.data.windowing.windows import Role
from nq.modeling.heads.logits import (
    Features,
    Layers,
    Logits,
    MakeDense,
    has_role,
    log_likelihoods,
    masked,
)
from nq.modeling.lazy import Layer, Tensor, tf
from nq.system.errors import NqError


@configurable
class SpanScorer(Part, abc.ABC):
    max_pieces: Count = affects_prediction(30)
    gold_spans: Count = (
        1  # Above 1, the loss sums the likelihoods of that many of an answer's spans.
    )

    HAS_END_LOGITS: ClassVar[bool] = True
    PREDICTS_SEVERAL: ClassVar[bool] = False

    def targets(self, spans: Sequence[Positions]) -> dict[str, list[int]]:
        padded = [*spans, *[(0, 0)] * self.gold_spans][: self.gold_spans]
        return {"short_starts": [s for s, _ in padded], "short_ends": [e for _, e in padded]}

    def loss(self, logits: Logits, features: Features) -> Tensor:
        """[batch]: the negative log-likelihood of the gold spans, or of [CLS] if there are none."""
        is_gold = (features["short_starts"] > 0) | (tf.range(self.gold_spans) == 0)
        likelihoods = tf.where(is_gold, self.log_likelihoods(logits, features), IMPOSSIBLE)
        return -tf.reduce_logsumexp(likelihoods, axis=-1)

    def log_likelihoods(self, logits: Logits, features: Features) -> Tensor:
        """[batch, gold_spans]"""
        start = log_likelihoods(logits["start"], features["short_starts"])
        return start + log_likelihoods(logits["end"], features["short_ends"])

    @abc.abstractmethod
    def make_layers(self, dense: MakeDense, width: int) -> dict[str, Layer]: ...

    @abc.abstractmethod
    def call(self, layers: Layers, hidden: Tensor, features: Features) -> Logits: ...

    @abc.abstractmethod
    def read(self, outputs: Outputs, length: int) -> SpanScores: ...

    def _following(self, logits: np.ndarray) -> np.ndarray:
        """[length] to [length, width]: each position's logit and those after it."""
        width = min(self.max_pieces, len(logits))
        padded = np.concatenate([logits, np.full(width - 1, IMPOSSIBLE, logits.dtype)])
        return np.lib.stride_tricks.sliding_window_view(padded, width)


@configurable
class StartEnd(SpanScorer):
    """One softmax for the start, and one for the end."""

    hidden_units: Count | None = affects_training(None)  # a dense + ReLU layer before each

    def make_layers(self, dense: MakeDense, width: int) -> dict[str, Layer]:
        if not self.hidden_units:
            return {"qa_outputs": dense(2)}
        layers = {f"{edge}_hidden": dense(self.hidden_units, "relu") for edge in ("start", "end")}
        return layers | {f"{edge}_outputs": dense(1) for edge in ("start", "end")}

    def call(self, layers: Layers, hidden: Tensor, features: Features) -> Logits:
        if self.hidden_units:
            start = layers["start_outputs"](layers["start_hidden"](hidden))[..., 0]
            end = layers["end_outputs"](layers["end_hidden"](hidden))[..., 0]
        else:
            start, end = tf.unstack(layers["qa_outputs"](hidden), axis=-1)  # [batch, length]
        return {
            "start": masked(start, features, Role.REAL),
            "end": masked(end, features, Role.REAL),
        }

    def read(self, outputs: Outputs, length: int) -> SpanScores:
        start, end = outputs["start"][:length], outputs["end"][:length]
        total = log_sum_exp(start)
        logits = start[:, None] + self._following(end)
        return SpanScores(logits, start, start - total, total + log_sum_exp(end))


@configurable
class CrossSpans(StartEnd):
    """Start + end + a bilinear score of the pair, with one softmax over all possible pairs."""

    rank: Count = affects_training(64)

    def make_layers(self, dense: MakeDense, width: int) -> dict[str, Layer]:
        return super().make_layers(dense, width) | {"cross_outputs": dense(2 * self.rank)}

    def call(self, layers: Layers, hidden: Tensor, features: Features) -> Logits:
        logits = super().call(layers, hidden, features)
        edges = self._edges(layers, hidden, features)
        if "short_starts" not in features:
            return logits | {"cross": self._band(*edges)}
        pairs = self._pairs(logits, *edges)
        return logits | {"pairs": tf.reshape(pairs, [tf.shape(pairs)[0], -1])}

    def _edges(self, layers: Layers, hidden: Tensor, features: Features) -> tuple[Tensor, ...]:
        """Each position's vector as a first and as a last piece, and whether it may be either."""
        firsts, lasts = tf.split(layers["cross_outputs"](hidden), 2, axis=-1)
        return firsts, lasts, has_role(features, Role.WORD_START), has_role(features, Role.WORD_END)

    def _pairs(
        self, logits: Logits, firsts: Tensor, lasts: Tensor, starts: Tensor, ends: Tensor
    ) -> Tensor:
        cross = tf.matmul(firsts, lasts, transpose_b=True) * self.rank**-0.5  # [batch, first, last]
        length = tf.shape(cross)[1]
        first, last = tf.range(length)[:, None], tf.range(length)[None]
        is_pair = (first <= last) & ((first > 0) | (last == 0))  # [CLS] pairs only with itself.
        cross = tf.where(is_pair & starts[:, :, None] & ends[:, None], cross, IMPOSSIBLE)
        return cross + logits["start"][:, :, None] + logits["end"][:, None]

    def _band(self, firsts: Tensor, lasts: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
        """[batch, length, width], for the span from i to i + k. Prediction needs no longer one."""
        batch, length = tf.shape(starts)[0], starts.shape[1] or tf.shape(starts)[1]
        width = (min if starts.shape[1] else tf.minimum)(self.max_pieces, length)
        blocks = (length + width - 1) // width

        def two_blocks(values: Tensor) -> tuple[Tensor, Tensor]:
            """Each block and the next: a span that starts in the first ends in one of them."""
            padded = tf.pad(values, [[0, 0], [0, (blocks + 1) * width - length], [0, 0]])
            split = tf.reshape(padded, [batch, blocks + 1, width, values.shape[-1]])
            return split[:, :-1], split[:, 1:]

        near = tf.concat(two_blocks(lasts), axis=2)  # [batch, blocks, 2 x width, rank]
        cross = tf.matmul(two_blocks(firsts)[0], near, transpose_b=True) * self.rank**-0.5
        may_end = tf.concat(two_blocks(ends[..., None]), axis=2)[:, :, None, :, 0]
        cross = tf.reshape(tf.where(may_end, cross, IMPOSSIBLE), [batch, blocks, 2 * width * width])
        # Rows one longer than a block's follow its diagonal.
        cross = tf.pad(cross, [[0, 0], [0, 0], [0, width]])
        band = tf.reshape(cross, [batch, blocks * width, 2 * width + 1])[:, :length, :width]
        is_pair = (tf.range(length)[:, None] > 0) | (tf.range(width) == 0)
        return tf.where(is_pair & starts[:, :, None], band, IMPOSSIBLE)

    def log_likelihoods(self, logits: Logits, features: Features) -> Tensor:
        length = tf.shape(logits["start"])[1]
        pairs = tf.reshape(tf.nn.log_softmax(logits["pairs"]), [-1, length, length])
        rows = tf.matmul(tf.one_hot(features["short_starts"], length), pairs)
        return tf.reduce_sum(rows * tf.one_hot(features["short_ends"], length), axis=-1)

    def read(self, outputs: Outputs, length: int) -> SpanScores:
        plain = super().read(outputs, length)
        logits = plain.logits + outputs["cross"][:length, : plain.logits.shape[1]]
        peaks = logits.max(axis=1)
        by_start = peaks + np.log(np.exp(logits - peaks[:, None]).sum(axis=1))
        total = log_sum_exp(by_start)
        return SpanScores(logits, plain.start_logits, by_start - total, total)


@configurable
class ConditionalEnd(SpanScorer):
    """The start's vector is joined to every position before the end layer."""

    num_starts: Count = affects_prediction(5)  # how many of the best starts get an end

    HAS_END_LOGITS = False

    def check(self) -> None:
        if self.gold_spans != 1:
            raise NqError("ConditionalEnd.gold_spans must be 1: the end follows one gold start")

    def make_layers(self, dense: MakeDense, width: int) -> dict[str, Layer]:
        # A dense layer on [position, start] is the sum of one on each, and far cheaper.
        return {
            "qa_outputs": dense(2),
            "end_position": dense(width),
            "end_start": dense(width),
            "end_given_start": dense(1),
        }

    def call(self, layers: Layers, hidden: Tensor, features: Features) -> Logits:
        # The checkpoint's own end logit is kept as a first guess, which the start then corrects.
        start, plain_end = tf.unstack(layers["qa_outputs"](hidden), axis=-1)
        start = masked(start, features, Role.REAL)
        is_training = "short_starts" in features
        starts = features["short_starts"] if is_training else self._best_starts(start, features)
        vectors = tf.matmul(
            tf.one_hot(starts, tf.shape(hidden)[1]), hidden
        )  # [batch, starts, width]
        joined = layers["end_position"](hidden)[:, None] + layers["end_start"](vectors)[:, :, None]
        ends = layers["end_given_start"](tf.tanh(joined))[..., 0] + plain_end[:, None]
        ends = tf.where(has_role(features, Role.REAL)[:, None], ends, IMPOSSIBLE)
        if is_training:
            return {"start": start, "end": ends[:, 0]}
        return {"start": start, "starts": starts, "ends": ends}  # ends: [batch, starts, length]

    def read(self, outputs: Outputs, length: int) -> SpanScores:
        start = outputs["start"][:length] - log_sum_exp(outputs["start"][:length])
        logits = np.full((length, min(self.max_pieces, length)), 2 * IMPOSSIBLE, np.float32)
        for first, end in zip(outputs["starts"], outputs["ends"][:, :length], strict=True):
            if first < length:
                logits[first] = start[first] + self._following(end)[first] - log_sum_exp(end)
        return SpanScores(logits, start, start, 0.0)

    def _best_starts(self, start: Tensor, features: Features) -> Tensor:
        """[CLS], then the best starts of words."""
        words = masked(start, features, Role.WORD_START)[:, 1:]
        best = tf.math.top_k(words, tf.minimum(self.num_starts, tf.shape(words)[1])).indices + 1
        return tf.pad(best, [[0, 0], [1, 0]])


@configurable
class NoSpans(SpanScorer):
    """For a model that only ranks candidates."""

    HAS_END_LOGITS = False

    def make_layers(self, dense: MakeDense, width: int) -> dict[str, Layer]:
        return {}

    def call(self, layers: Layers, hidden: Tensor, features: Features) -> Logits:
        return {}

    def loss(self, logits: Logits, features: Features) -> Tensor:
        return 0.0

    def read(self, outputs: Outputs, length: int) -> SpanScores:
        impossible = np.full(length, IMPOSSIBLE, np.float32)
        return SpanScores(impossible[:, None], impossible, impossible, 0.0)
