"""Each window's answer of several spans, inside a graph. It mirrors TaggedSpans and SpanSet."""

import math
from typing import NamedTuple

import tensorflow as tf

from nq.exporting.graph_windows import Windows
from nq.modeling.heads.logits import Logits
from nq.modeling.heads.spans import SpanScorer
from nq.modeling.heads.tagged_spans import _LEAST_LOG_ODDS, BEGINS, OUTSIDE, TaggedSpans


class Sets(NamedTuple):
    spans: tf.Tensor  # [windows, most spans, 2], in words and likeliest first; then -1
    logits: tf.Tensor  # [windows]; -inf where there is no set
    total_logits: tf.Tensor

    @property
    def hulls(self) -> tuple[tf.Tensor, tf.Tensor]:
        starts, ends = tf.unstack(self.spans, 2, axis=2)
        return tf.reduce_min(tf.where(starts < 0, tf.int32.max, starts), 1), tf.reduce_max(ends, 1)


def log_share_of_one(scorer: TaggedSpans, outputs: Logits) -> tf.Tensor:
    """[windows]"""
    return -tf.nn.softplus(_log_odds(scorer, outputs))


def read(
    scorer: SpanScorer,
    windows: Windows,
    outputs: Logits,
    singles: tf.Tensor,
    inside_candidates: bool,
) -> Sets:
    """`singles` holds the logits of single spans, as Scores.spans does."""
    count = tf.size(windows.start)
    if not isinstance(scorer, TaggedSpans):
        return Sets(tf.fill([count, 1, 2], -1), *[tf.fill([count], -math.inf)] * 2)
    any_set = tf.reduce_logsumexp(singles[:, 1:], [1, 2]) + _log_odds(scorer, outputs)
    inputs = (outputs["tags"], windows.word_edges[0], windows.is_tag)
    spans, log_probabilities = tf.map_fn(
        lambda window: _tagged(*window),
        (*inputs, windows.along(windows.pieces.words)),
        fn_output_signature=(tf.TensorSpec([windows.length, 2], tf.int32), tf.float32),
    )
    log_shares = outputs["hull_log_share"][:, 0] + scorer.tag_power * log_probabilities
    sets = Sets(spans, any_set + log_shares, any_set)
    is_set = spans[:, 1, 0] >= 0
    if inside_candidates:
        holds = tf.gather_nd(windows.page.contains(*sets.hulls), windows.pairs)
        is_set &= (
            tf.math.unsorted_segment_sum(tf.cast(holds, tf.int32), windows.pairs[:, 0], count) > 0
        )
    return sets._replace(logits=tf.where(is_set, sets.logits, -math.inf))


def _log_odds(scorer: TaggedSpans, outputs: Logits) -> tf.Tensor:
    log_odds = scorer._log_odds(outputs["several"])
    return tf.where(log_odds > _LEAST_LOG_ODDS, log_odds, -math.inf)


def _tagged(
    logits: tf.Tensor, is_word: tf.Tensor, is_tag: tf.Tensor, words: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """One window's spans, [length, 2], and the log-probability of its tags."""
    length = tf.size(is_word)
    logits, is_tag, words = logits[is_word], is_tag[is_word], words[is_word]
    tags = tf.argmax(logits, axis=1, output_type=tf.int32)
    chosen = tf.reduce_max(tf.nn.log_softmax(logits), axis=1)
    begins = (tags == BEGINS) | (tf.concat([[OUTSIDE], tags], 0)[:-1] == OUTSIDE)
    # Segment -1 is dropped.
    numbers = tf.where(tags == OUTSIDE, -1, tf.cumsum(tf.cast(begins, tf.int32)) - 1)
    of_edges = tf.where(is_tag, -1, numbers)
    starts = tf.math.unsorted_segment_min(words, of_edges, length)
    lasts = tf.math.unsorted_segment_max(words, of_edges, length)
    sums = tf.where(lasts < 0, -math.inf, tf.math.unsorted_segment_sum(chosen, numbers, length))
    spans = tf.where(lasts[:, None] < 0, -1, tf.stack([starts, lasts + 1], axis=1))
    return tf.gather(spans, tf.argsort(-sums, stable=True)), tf.reduce_sum(chosen)
