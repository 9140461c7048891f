"""A page's best candidates and spans, inside a graph. It mirrors nq.answers.decode."""

import math
from typing import NamedTuple

import tensorflow as tf

from nq.answers.decode import _MOST_GAP, BestWindow, Decoder, MeanOverWindows, Votes
from nq.answers.window_scores import IMPOSSIBLE
from nq.exporting import graph_heads, graph_sets
from nq.exporting.graph_heads import Scores
from nq.exporting.graph_sets import Sets
from nq.exporting.graph_windows import Windows
from nq.exporting.twins import twin_of
from nq.modeling.heads.base import Head
from nq.modeling.heads.logits import Logits


class Listed(NamedTuple):
    """Long answers or short ones, best first."""

    starts: tf.Tensor  # [listed], in words
    ends: tf.Tensor
    scores: tf.Tensor
    types: tf.Tensor  # [listed, 5]
    logits: tf.Tensor  # [listed, 4]: start and end at [CLS], then a span's own; else zeros
    # [listed, most spans, 2], as in Sets. Start and end are then those of the spans' hull.
    several: tf.Tensor = None


class _Ratings(NamedTuple):
    scores: Scores
    long_ranks: tf.Tensor  # [pairs]
    long_scores: tf.Tensor
    span_ranks: tf.Tensor  # [windows, length, width]
    span_scores: tf.Tensor
    sets: Sets
    set_ranks: tf.Tensor  # [windows]
    set_scores: tf.Tensor


def decode(
    decoder: Decoder, head: Head, windows: Windows, outputs: Logits
) -> tuple[Listed, Listed]:
    twins = {BestWindow.rate: _best_window, MeanOverWindows.rate: _mean, Votes.rate: _votes}
    ratings = twin_of(decoder, "rate", twins)(decoder, head, windows, outputs)  # type: ignore[arg-type]
    window, candidate = tf.unstack(windows.pairs, axis=1)
    by_candidate = tf.argsort(candidate, stable=True)  # so that ties go to the earlier one
    ranked = tf.gather(by_candidate, _ranked(tf.gather(ratings.long_ranks, by_candidate)))
    pairs = tf.gather(ranked, _firsts(tf.gather(candidate, ranked)))[: decoder.max_candidates]
    listed = tf.gather(candidate, pairs)
    longs = Listed(
        tf.gather(windows.page.starts, listed),
        tf.gather(windows.page.ends, listed),
        tf.gather(ratings.long_scores, pairs),
        tf.gather(ratings.scores.types, tf.gather(window, pairs)),
        tf.zeros([tf.size(pairs), 4]),
    )
    both = zip(_singles(decoder, windows, ratings, listed), _sets(decoder, ratings), strict=True)
    ranks, *shorts = (tf.concat(pair, 0) for pair in both)
    order = _ranked(ranks)
    return longs, Listed(*(tf.gather(field, order) for field in shorts))


def _sets(decoder: Decoder, ratings: _Ratings) -> tuple[tf.Tensor, ...]:
    """The ranks of the best distinct answers of several spans, and then the fields of Listed."""
    scores, sets, ranked = ratings.scores, ratings.sets, _ranked(ratings.set_ranks)
    edges = tf.sort(tf.gather(sets.spans, ranked), axis=1)
    keys = tf.strings.reduce_join(tf.strings.as_string(edges), axis=[1, 2], separator=" ")
    rows = tf.gather(ranked, _firsts(keys))[: decoder.max_spans]
    null = scores.starts[:, 0]
    logits = tf.stack([null, scores.spans[:, 0, 0] - null, *[sets.logits / 2] * 2], axis=1)
    fields = (ratings.set_ranks, *sets.hulls, ratings.set_scores, scores.types, logits, sets.spans)
    return tuple(tf.gather(field, rows) for field in fields)


def _singles(
    decoder: Decoder, windows: Windows, ratings: _Ratings, candidates: tf.Tensor
) -> tuple[tf.Tensor, ...]:
    """As `_sets`, for the best single spans."""
    places = tf.cast(tf.where(ratings.span_ranks > -math.inf), tf.int32)  # [spans, 3]
    places = tf.gather(places, _ranked(tf.gather_nd(ratings.span_ranks, places)))
    window, first, extra = tf.unstack(places, 3, axis=1)
    piece = first - tf.gather(windows.offset, window)
    starts, ends = (tf.gather(windows.pieces.words, one) for one in (piece, piece + extra))
    keys = tf.cast(starts, tf.int64) * 2**32 + tf.cast(ends, tf.int64)

    def best(is_allowed: tf.Tensor, count: int) -> tf.Tensor:
        allowed = tf.cast(tf.where(is_allowed)[:, 0], tf.int32)
        return tf.gather(allowed, _firsts(tf.gather(keys, allowed)))[:count]

    def best_inside(candidate: tf.Tensor) -> tf.Tensor:
        offers = tf.cast(windows.pairs[:, 1] == candidate, tf.int32)
        offers = tf.math.unsorted_segment_sum(offers, windows.pairs[:, 0], tf.size(windows.start))
        is_inside = (piece >= windows.opens[candidate]) & (
            piece + extra <= windows.closes[candidate]
        )
        return best(is_inside & (tf.gather(offers, window) > 0), decoder.spans_per_candidate)

    spec = tf.RaggedTensorSpec([None], tf.int32, ragged_rank=0)
    inside = tf.map_fn(best_inside, candidates, fn_output_signature=spec).flat_values
    rows = tf.concat([best(starts >= 0, decoder.max_spans), inside], 0)
    rows = tf.sort(tf.gather(rows, _firsts(tf.gather(keys, rows))))
    places, scores = tf.gather(places, rows), ratings.scores
    logits = []
    for place in (places * [1, 0, 0], places):
        start = tf.gather_nd(scores.starts, place[:, :2])
        logits += [start, tf.gather_nd(scores.spans, place) - start]
    return (
        tf.gather_nd(ratings.span_ranks, places),
        tf.gather(starts, rows),
        tf.gather(ends, rows) + 1,
        tf.gather_nd(ratings.span_scores, places),
        tf.gather(scores.types, places[:, 0]),
        tf.stack(logits, axis=1),
        tf.fill([tf.size(rows), ratings.sets.spans.shape[1], 2], -1),
    )


def _ranked(ranks: tf.Tensor) -> tf.Tensor:
    """The indices of those that are not ruled out, best first."""
    order = tf.argsort(ranks, direction="DESCENDING", stable=True)
    return order[tf.gather(ranks, order) > -math.inf]


def _firsts(keys: tf.Tensor) -> tf.Tensor:
    """The index at which each distinct key first occurs."""
    distinct, groups = tf.unique(keys)
    return tf.math.unsorted_segment_min(tf.range(tf.size(keys)), groups, tf.size(distinct))


def _possible(decoder: Decoder, head: Head, windows: Windows, scores: Scores) -> tuple:
    """The long and the span logits, with -inf for what cannot be an answer."""
    width = min(head.spans.max_pieces, windows.length)
    inside = decoder.spans_inside_candidates
    is_span = graph_heads.possible_spans(windows, width, inside, on_tags=False)
    return (
        tf.where(scores.longs > IMPOSSIBLE / 2, scores.longs, -math.inf),  # type: ignore[operator]
        tf.where(is_span & (scores.spans > IMPOSSIBLE / 2), scores.spans, -math.inf),
    )


def _best_window(decoder: BestWindow, head: Head, windows: Windows, outputs: Logits) -> _Ratings:
    scores = graph_heads.read(head, windows, outputs)
    longs, spans = _possible(decoder, head, windows, scores)
    window, candidate = tf.unstack(windows.pairs, axis=1)
    if decoder.most_context_only and not windows.one_candidate_each:
        owners = _most_context(windows)
        longs = tf.where(
            tf.gather(owners, tf.gather(windows.opens, candidate)) == window, longs, -math.inf
        )
        is_own = windows.along(owners) == tf.range(tf.size(windows.start))[:, None]
        spans = tf.where(is_own[..., None], spans, -math.inf)
    long_margins = longs - tf.gather(scores.null_longs, window)
    span_margins = spans - scores.spans[:, :1, :1]
    sets = graph_sets.read(
        head.spans, windows, outputs, scores.spans, decoder.spans_inside_candidates
    )
    set_ranks, set_margins = sets.logits, sets.logits - scores.spans[:, 0, 0]
    if decoder.rank_by == "margin":
        longs, spans, set_ranks = long_margins, span_margins, set_margins
    return _Ratings(scores, longs, long_margins, spans, span_margins, sets, set_ranks, set_margins)


def _most_context(windows: Windows) -> tf.Tensor:
    start, end, size = windows.start[:, None], windows.end[:, None], tf.size(windows.pieces.ids)
    context = 100 * tf.minimum(windows.piece - start, end - 1 - windows.piece) + end - start
    pieces = tf.where(windows.is_text, windows.piece, -1)  # Segment -1 is dropped.
    is_best = context == windows.along(tf.math.unsorted_segment_max(context, pieces, size))
    numbers = tf.where(is_best, tf.range(tf.size(start))[:, None], tf.int32.max)
    return tf.math.unsorted_segment_min(numbers, pieces, size)


def _mean(decoder: MeanOverWindows, head: Head, windows: Windows, outputs: Logits) -> _Ratings:
    pieces, averaged = tf.where(windows.is_text, windows.piece, -1), dict(outputs)
    for name in outputs.keys() & decoder.BY_POSITION:
        sums, counts = (
            tf.math.unsorted_segment_sum(values, pieces, tf.size(windows.pieces.ids))
            for values in (outputs[name], tf.ones_like(outputs[name]))
        )
        means = windows.along(sums / tf.maximum(counts, 1.0))
        averaged[name] = tf.where(windows.is_text, means, outputs[name])
    return _best_window(decoder, head, windows, averaged)


def _votes(decoder: Votes, head: Head, windows: Windows, outputs: Logits) -> _Ratings:
    scores, window = graph_heads.read(head, windows, outputs), windows.pairs[:, 0]
    longs, spans = _possible(decoder, head, windows, scores)
    best = tf.math.unsorted_segment_max(longs, window, tf.size(windows.start))
    longs -= tf.gather(tf.maximum(best, 2 * IMPOSSIBLE), window)
    tied = tf.math.unsorted_segment_sum(tf.cast(longs == 0, tf.float32), window, tf.size(best))
    has_long = graph_heads.long_log_odds(scores.types)
    shared = tf.sigmoid(has_long) / tf.maximum(tied, 2.0)
    has_long = tf.where(tied < 2, has_long, tf.math.log(shared) - tf.math.log1p(-shared))
    longs += tf.gather(has_long, window)
    sets = graph_sets.read(
        head.spans, windows, outputs, scores.spans, decoder.spans_inside_candidates
    )
    best = tf.maximum(tf.reduce_max(spans, axis=[1, 2]), tf.maximum(sets.logits, 2 * IMPOSSIBLE))
    spans -= best[:, None, None]
    best_span = graph_heads.short_log_odds(scores.types)
    if decoder.span_confidence:
        none, yes, no, short, long = tf.unstack(tf.nn.softmax(scores.types), 5, axis=1)
        of_sets = tf.exp(tf.minimum(sets.total_logits - best, _MOST_GAP))
        share = 1 / tf.maximum(1.0, tf.reduce_sum(tf.exp(spans), axis=[1, 2]) + of_sets)
        right = share**decoder.span_confidence
        best_span = tf.math.log((yes + no + short * right) / (none + long + short * (1 - right)))
    spans += best_span[:, None, None]
    set_ranks = sets.logits - best + best_span
    return _Ratings(scores, longs, longs, spans, spans, sets, set_ranks, set_ranks)
