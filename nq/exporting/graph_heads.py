"""What the heads' outputs mean, inside a graph. It mirrors each head's `read`."""

from typing import NamedTuple

import tensorflow as tf

from nq.answers.window_scores import IMPOSSIBLE
from nq.exporting import graph_sets
from nq.exporting.graph_windows import Windows
from nq.exporting.twins import twin_of
from nq.modeling.heads.answer_types import BinaryType, FiveTypes, TwoTypes
from nq.modeling.heads.base import Head
from nq.modeling.heads.boundary import BoundaryHead
from nq.modeling.heads.candidate import CandidateHead
from nq.modeling.heads.joint import JointHead
from nq.modeling.heads.logits import Logits
from nq.modeling.heads.opening_tag import OpeningTagHead
from nq.modeling.heads.spans import ConditionalEnd, CrossSpans, NoSpans, StartEnd
from nq.modeling.heads.tagged_spans import TaggedSpans


class Scores(NamedTuple):
    spans: tf.Tensor  # [windows, length, width]; [:, 0, 0] is "no answer"
    starts: tf.Tensor  # [windows, length]
    types: tf.Tensor  # [windows, 5]; zeros if the head has none
    longs: tf.Tensor | None = None  # [pairs]
    null_longs: tf.Tensor | None = None  # [windows]


def read(head: Head, windows: Windows, outputs: Logits) -> Scores:
    width = min(head.spans.max_pieces, windows.length)
    spans, starts = twin_of(head.spans, "read", _SPANS)(outputs, windows, width)
    if isinstance(head.spans, TaggedSpans):
        is_span = tf.range(windows.length)[:, None] > 0
        spans += tf.where(
            is_span, graph_sets.log_share_of_one(head.spans, outputs)[:, None, None], 0
        )
    types = tf.zeros([tf.size(windows.start), 5])
    if head.types:
        types = twin_of(head.types, "read", _TYPES)(outputs)
    scores = Scores(spans, starts, types)
    longs, nulls = twin_of(head, "read_long", _LONGS)(head, windows, outputs, scores)
    return scores._replace(longs=longs, null_longs=nulls)


def following(values: tf.Tensor, width: int, fill: float | bool = IMPOSSIBLE) -> tf.Tensor:
    """[..., length] to [..., length, width]: each position's value and those after it."""
    padding = [[0, 0]] * (values.shape.rank - 1) + [[0, width - 1]]
    indices = tf.range(tf.shape(values)[-1])[:, None] + tf.range(width)
    return tf.gather(tf.pad(values, padding, constant_values=fill), indices, axis=-1)


def possible_spans(
    windows: Windows, width: int, inside_candidates: bool, on_tags: bool = True
) -> tf.Tensor:
    """[windows, length, width]"""
    limits = tf.where(windows.is_text, (windows.end + windows.offset)[:, None], 0)
    if inside_candidates:
        is_inside, stops = windows.insides
        limits = tf.math.unsorted_segment_max(
            tf.where(is_inside, stops, 0), windows.pairs[:, 0], tf.size(windows.start)
        )
    starts_word, ends_word = windows.word_edges
    if not on_tags:
        starts_word, ends_word = starts_word & ~windows.is_tag, ends_word & ~windows.is_tag
    lasts = tf.range(windows.length)[:, None] + tf.range(width)
    return starts_word[..., None] & following(ends_word, width, False) & (lasts < limits[..., None])


def long_log_odds(types: tf.Tensor) -> tf.Tensor:
    return tf.reduce_logsumexp(types[..., 1:], -1) - types[..., 0]


def short_log_odds(types: tf.Tensor) -> tf.Tensor:
    return tf.reduce_logsumexp(types[..., 1:4], -1) - tf.reduce_logsumexp(types[..., ::4], -1)


def _start_end(outputs: Logits, windows: Windows, width: int) -> tuple[tf.Tensor, tf.Tensor]:
    return outputs["start"][..., None] + following(outputs["end"], width), outputs["start"]


def _cross(outputs: Logits, windows: Windows, width: int) -> tuple[tf.Tensor, tf.Tensor]:
    spans, starts = _start_end(outputs, windows, width)
    return spans + outputs["cross"][..., :width], starts


def _conditional(outputs: Logits, windows: Windows, width: int) -> tuple[tf.Tensor, tf.Tensor]:
    starts = tf.nn.log_softmax(outputs["start"])
    is_chosen = outputs["starts"][:, None] == tf.range(windows.length)[:, None]
    ends = following(tf.nn.log_softmax(outputs["ends"]), width)  # [windows, starts, length, width]
    ends = tf.where(tf.transpose(is_chosen, [0, 2, 1])[..., None], ends, 2 * IMPOSSIBLE)
    return starts[..., None] + tf.reduce_max(ends, axis=1), starts


def _no_spans(outputs: Logits, windows: Windows, width: int) -> tuple[tf.Tensor, tf.Tensor]:
    impossible = tf.fill(tf.shape(windows.piece), IMPOSSIBLE)
    return following(impossible, width), impossible


def _five(none: tf.Tensor, short: tf.Tensor, long: tf.Tensor | float = IMPOSSIBLE) -> tf.Tensor:
    zero = tf.zeros_like(none)
    return tf.stack([none, zero + IMPOSSIBLE, zero + IMPOSSIBLE, short, zero + long], axis=1)


def _two_types(outputs: Logits) -> tf.Tensor:
    none, some = tf.unstack(outputs["has_long"], 2, axis=1)
    long, short = tf.unstack(tf.nn.log_softmax(outputs["has_short"]), 2, axis=1)
    return _five(none, some + short, some + long)


def _at(values: tf.Tensor, windows: Windows, positions: tf.Tensor) -> tf.Tensor:
    return tf.gather_nd(values, tf.stack([windows.pairs[:, 0], positions], axis=1))


def _opening_tag(head: OpeningTagHead, windows: Windows, outputs: Logits, _: Scores) -> tuple:
    long, window = outputs["long"], windows.pairs[:, 0]
    if head.candidate_starts_only:
        firsts = windows.edges()[0]
        is_here = firsts >= tf.gather(windows.start + windows.offset, window)
        return tf.where(is_here, _at(long, windows, firsts), IMPOSSIBLE), long[:, 0]
    rows = tf.range(tf.size(window))[:, None]
    innermost = tf.math.unsorted_segment_max(
        tf.where(windows.insides[0], rows, -1), window, tf.size(windows.start)
    )
    own = tf.where(tf.gather(innermost, window) == rows, tf.gather(long, window), IMPOSSIBLE)
    return tf.reduce_max(own, axis=1), long[:, 0]


def _joint(head: Head, windows: Windows, outputs: Logits, scores: Scores) -> tuple:
    possible = possible_spans(windows, min(head.spans.max_pieces, windows.length), True)
    by_start = tf.reduce_max(tf.where(possible, scores.spans, 2 * IMPOSSIBLE), axis=2)
    inside = tf.where(windows.insides[0], tf.gather(by_start, windows.pairs[:, 0]), 2 * IMPOSSIBLE)
    return tf.reduce_max(inside, axis=1), scores.spans[:, 0, 0]


def _boundary(head: Head, windows: Windows, outputs: Logits, _: Scores) -> tuple:
    (firsts, lasts), start, end = windows.edges(), outputs["start"], outputs["end"]
    return _at(start, windows, firsts) + _at(end, windows, lasts), start[:, 0] + end[:, 0]


def _candidate(head: Head, windows: Windows, outputs: Logits, scores: Scores) -> tuple:
    log_odds = long_log_odds(scores.types)
    return log_odds, tf.zeros_like(log_odds)


_SPANS: dict = {
    StartEnd.read: _start_end,
    TaggedSpans.read: _cross,
    CrossSpans.read: _cross,
    ConditionalEnd.read: _conditional,
    NoSpans.read: _no_spans,
}
_TYPES: dict = {
    FiveTypes.read: lambda outputs: outputs["type"],
    TwoTypes.read: _two_types,
    BinaryType.read: lambda outputs: _five(*tf.unstack(outputs["type"], 2, axis=1)),
}
_LONGS: dict = {
    OpeningTagHead.read_long: _opening_tag,
    JointHead.read_long: _joint,
    BoundaryHead.read_long: _boundary,
    CandidateHead.read_long: _candidate,
}
