"""Ways to score short spans. Any head takes any of them."""

import abc
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from nq.answers.window_scores import IMPOSSIBLE, Axes, PageOutputs, PageSpans, refuse_overrides
from nq.config.parts import Count, Part, affects_prediction, affects_training, configurable
from nq.data.records.labels import Positions
from nq.data.windowing.windows import Role, WindowTable
from nq.data.words import following, is_within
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
    # Above 1, the loss sums the likelihoods of that many of an answer's spans.
    gold_spans: Count = 1

    OUTPUTS: ClassVar[Axes] = {}  # that `score_spans` reads
    HAS_END_LOGITS: ClassVar[bool] = True
    PREDICTS_SEVERAL: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        refuse_overrides(cls, {"read": "score_spans"})

    def targets(self, spans: Sequence[Positions]) -> dict[str, list[int]]:
        padded = [*spans, *[(0, 0)] * self.gold_spans][: self.gold_spans]
        return {
            "short_starts": [first for first, _ in padded],
            "short_ends": [last for _, last in padded],
        }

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
    def score_spans(self, table: WindowTable, outputs: PageOutputs, width: int) -> PageSpans:
        """Scores the spans of up to `width` pieces in all of a page's windows, in NumPy."""


@configurable
class StartEnd(SpanScorer):
    """One softmax for the start, and one for the end."""

    hidden_units: Count | None = affects_training(None)  # a dense + ReLU layer before each

    OUTPUTS: ClassVar[Axes] = {"start": 0, "end": 0}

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

    def score_spans(self, table: WindowTable, outputs: PageOutputs, width: int) -> PageSpans:
        start, end = outputs.joined("start"), outputs.joined("end")
        total = table.log_sum_exp(start)
        log_starts = table.subtract_per_window(start, total)
        return PageSpans(start, following(end, width), log_starts, total + table.log_sum_exp(end))


@configurable
class CrossSpans(StartEnd):
    """Start + end + a bilinear score of the pair, with one softmax over all possible pairs."""

    rank: Count = affects_training(64)

    OUTPUTS: ClassVar[Axes] = {"start": 0, "end": 0, "cross": 0}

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
        if starts.shape[1]:  # A static length must give a static width.
            width = min(self.max_pieces, length)
        else:
            width = tf.minimum(self.max_pieces, length)
        blocks = (length + width - 1) // width

        def two_blocks(values: Tensor) -> tuple[Tensor, Tensor]:
            """Each block and the next: a span that starts in the first ends in one of them."""
            padded = tf.pad(values, [[0, 0], [0, (blocks + 1) * width - length], [0, 0]])
            split = tf.reshape(padded, [batch, blocks + 1, width, values.shape[-1]])
            return split[:, :-1], split[:, 1:]

        near = tf.concat(two_blocks(lasts), axis=2)  # [batch, blocks, 2 x width, rank]
        cross = tf.matmul(two_blocks(firsts)[0], near, transpose_b=True) * self.rank**-0.5
        may_end = tf.concat(two_blocks(tf.cast(ends[..., None], tf.int32)), axis=2)  # for LiteRT
        may_end = tf.reshape(may_end, [batch, blocks, 1, 2 * width]) > 0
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

    def score_spans(self, table: WindowTable, outputs: PageOutputs, width: int) -> PageSpans:
        start, end = outputs.joined("start"), outputs.joined("end")
        room = table.by_place(table.cls_places + table.lengths) - np.arange(len(start))
        ends = np.where(is_within(room, width), following(end, width), IMPOSSIBLE)
        ends += outputs.joined("cross")[:, :width].T
        peaks = ends.max(axis=0)
        by_start = start + peaks + np.log(np.exp(ends - peaks).sum(axis=0))
        total = table.log_sum_exp(by_start)
        return PageSpans(start, ends, table.subtract_per_window(by_start, total), total)


@configurable
class ConditionalEnd(SpanScorer):
    """The start's vector is joined to every position before the end layer."""

    num_starts: Count = affects_prediction(5)  # how many of the best starts get an end

    OUTPUTS: ClassVar[Axes] = {"start": 0, "starts": None, "ends": 1}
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
        is_start = tf.one_hot(starts, tf.shape(hidden)[1])
        vectors = tf.matmul(is_start, hidden)  # [batch, starts, width]
        joined = layers["end_position"](hidden)[:, None] + layers["end_start"](vectors)[:, :, None]
        ends = layers["end_given_start"](tf.tanh(joined))[..., 0] + plain_end[:, None]
        ends = tf.where(has_role(features, Role.REAL)[:, None], ends, IMPOSSIBLE)
        if is_training:
            return {"start": start, "end": ends[:, 0]}
        return {"start": start, "starts": starts, "ends": ends}  # ends: [batch, starts, length]

    def score_spans(self, table: WindowTable, outputs: PageOutputs, width: int) -> PageSpans:
        start = outputs.joined("start")
        start = table.subtract_per_window(start, table.log_sum_exp(start))
        ends = np.full((width, len(start)), 2 * IMPOSSIBLE, np.float32)
        # Each window's first chosen start, then each one's second, and so on
        for firsts, end in zip(outputs.joined("starts").T, outputs.joined("ends").T, strict=True):
            places = (table.cls_places + firsts)[(firsts >= 0) & (firsts < table.lengths)]
            log_ends = table.subtract_per_window(end, table.log_sum_exp(end))
            ends[:, places] = following(log_ends, width)[:, places]
        return PageSpans(start, ends, start, np.zeros(len(table.lengths)))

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

    def score_spans(self, table: WindowTable, outputs: PageOutputs, width: int) -> PageSpans:
        impossible = np.full(table.lengths.sum(), IMPOSSIBLE, np.float32)
        ends = np.zeros_like(impossible[None])
        return PageSpans(impossible, ends, impossible, np.zeros(len(table.lengths)))
