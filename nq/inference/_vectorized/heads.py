"""Head.read for a whole page."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from nq.answers.window_scores import IMPOSSIBLE, SpanSet, _sigmoids, log_sum_exp
from nq.data._ranges import following, is_within, ranges
from nq.data.example import AnswerType
from nq.data.windowing._window_table import EVERYWHERE, Places, WindowTable
from nq.modeling.heads import answer_types
from nq.modeling.heads.base import Head
from nq.modeling.heads.boundary import BoundaryHead
from nq.modeling.heads.candidate import CandidateHead
from nq.modeling.heads.joint import JointHead
from nq.modeling.heads.opening_tag import OpeningTagHead
from nq.modeling.heads.spans import ConditionalEnd, CrossSpans, NoSpans, StartEnd
from nq.modeling.heads.tagged_spans import TaggedSpans

# The axis of a window's output that counts positions. Those are [places, ...] here, and all
# others [windows, ...].
POSITION_AXES = {"start": 0, "end": 0, "long": 0, "cross": 0, "tags": 0, "ends": 1}


class Spans(NamedTuple):
    """A span's logit is kept as two terms, since few of the sums are ever wanted."""

    start_logits: np.ndarray  # [places]
    end_logits: np.ndarray  # [width, places], for the span from i to i + k
    start_log_probabilities: np.ndarray  # [places]
    log_normalizers: np.ndarray  # [windows]
    several: Mapping[int, SpanSet] = {}  # for the few windows that have one

    def logits(self, firsts: Places) -> np.ndarray:
        """[width, firsts]. A span that leaves its window may have any."""
        return self.start_logits[firsts] + self.end_logits[:, firsts]


class Longs(NamedTuple):
    logits: np.ndarray  # [pairs]
    null_logits: np.ndarray  # [windows]
    probabilities: np.ndarray  # [pairs]


class PageScores:
    """Each is computed when it is first wanted, so mining seldom computes spans."""

    def __init__(self, table: WindowTable, outputs: Mapping[str, np.ndarray], head: Any) -> None:
        self.table, self.outputs, self.head = table, outputs, head

    @functools.cached_property
    def spans(self) -> Spans:
        width = min(self.head.spans.max_pieces, int(self.table.lengths.max()))
        return _FORMS[type(self.head.spans).read].compute(self, width)

    @functools.cached_property
    def long(self) -> Longs:
        return _FORMS[type(self.head).read_long].compute(self)

    @functools.cached_property
    def type_logits(self) -> np.ndarray:
        """[windows, 5]"""
        return _FORMS[type(self.head.types).read].compute(self.outputs)

    @functools.cached_property
    def long_log_odds(self) -> np.ndarray:
        """[windows]"""
        some = np.logaddexp.reduce(self.type_logits[:, AnswerType.YES :], 1, np.float64)
        return some - self.type_logits[:, AnswerType.NONE]

    def log_sum_exp(self, logits: np.ndarray) -> np.ndarray:
        """[places] to [windows]."""
        peaks = np.maximum.reduceat(logits, self.table.openings)
        shares = np.exp(logits - self.table.by_place(peaks))
        return peaks + np.log(np.add.reduceat(shares, self.table.openings, dtype=np.float64))

    def less(self, logits: np.ndarray, by_window: np.ndarray) -> np.ndarray:
        return logits - self.table.by_place(by_window.astype(logits.dtype))


def outputs_read(head: Head, with_spans: bool) -> frozenset[str] | None:
    """The names of the outputs that PageScores needs. None if it cannot read this head."""
    methods: list[Callable] = [type(head).read_long, type(head.spans).read]
    methods += [type(head.types).read] if head.types else []
    if type(head).read is not Head.read or not all(method in _FORMS for method in methods):
        return None
    if not (with_spans or _FORMS[methods[0]].needs_spans):
        del methods[1]
    return frozenset(name for method in methods for name in _FORMS[method].outputs)


def _start_end(page: PageScores, width: int) -> Spans:
    start, end = page.outputs["start"], page.outputs["end"]
    total = page.log_sum_exp(start)
    normalizers = total + page.log_sum_exp(end)
    return Spans(start, following(end, width), page.less(start, total), normalizers)


def _tagged_spans(page: PageScores, width: int) -> Spans:
    plain, table, scorer = _cross_spans(page, width), page.table, page.head.spans
    sets, shifts = {}, np.zeros_like(plain.start_logits)
    for window in np.flatnonzero(scorer._may_be_several(page.outputs["several"])).tolist():
        first, length = table.openings[window], table.lengths[window]
        own = {name: page.outputs[name][window] for name in ("several", "hull_log_share")}
        own["tags"], after_null = page.outputs["tags"][first:], slice(first + 1, first + length)
        any_span = log_sum_exp(plain.start_log_probabilities[after_null])
        any_span += plain.log_normalizers[window]
        shifts[after_null], sets[window] = scorer._several(own, length, any_span)
    return plain._replace(end_logits=plain.end_logits + shifts, several=sets) if sets else plain


def _cross_spans(page: PageScores, width: int) -> Spans:
    table, start = page.table, page.outputs["start"]
    room = table.by_place(table.openings + table.lengths) - np.arange(len(start))
    ends = np.where(is_within(room, width), following(page.outputs["end"], width), IMPOSSIBLE)
    ends += page.outputs["cross"][:, :width].T
    peaks = ends.max(axis=0)
    by_start = start + peaks + np.log(np.exp(ends - peaks).sum(axis=0))
    total = page.log_sum_exp(by_start)
    return Spans(start, ends, page.less(by_start, total), total)


def _conditional_end(page: PageScores, width: int) -> Spans:
    table, start = page.table, page.outputs["start"]
    start = page.less(start, page.log_sum_exp(start))
    ends = np.full((width, len(start)), 2 * IMPOSSIBLE, np.float32)
    for firsts, end in zip(page.outputs["starts"].T, page.outputs["ends"].T, strict=True):
        places = (table.openings + firsts)[(firsts >= 0) & (firsts < table.lengths)]
        ends[:, places] = following(page.less(end, page.log_sum_exp(end)), width)[:, places]
    return Spans(start, ends, start, np.zeros(len(table.lengths)))


def _no_spans(page: PageScores, width: int) -> Spans:
    impossible = np.full(page.table.lengths.sum(), IMPOSSIBLE, np.float32)
    ends = np.zeros_like(impossible[None])
    return Spans(impossible, ends, impossible, np.zeros(len(page.table.lengths)))


def _opening_tag(page: PageScores) -> Longs:
    pairs, by_place = page.table.pairs, page.outputs["long"]
    if page.head.candidate_starts_only:
        logits = np.where(pairs.firsts == pairs.starts, by_place[pairs.firsts], IMPOSSIBLE)
    else:
        logits, sizes = np.full(len(pairs.starts), IMPOSSIBLE), pairs.stops - pairs.starts
        innermost = np.full(len(by_place), -1)  # Parents come first.
        np.maximum.at(innermost, ranges(pairs.starts, sizes), np.arange(len(sizes)).repeat(sizes))
        np.maximum.at(logits, innermost[innermost >= 0], by_place[innermost >= 0].astype(float))
    totals = page.log_sum_exp(by_place)[pairs.windows]
    return Longs(logits, by_place[page.table.openings], np.exp(logits - totals))


def _candidate(page: PageScores) -> Longs:
    log_odds = page.long_log_odds
    return Longs(log_odds, np.zeros(len(log_odds)), _sigmoids(log_odds))


def _joint(page: PageScores) -> Longs:
    table, spans = page.table, page.spans
    room = table.room_for_spans(inside_candidates=True, on_tags=True)
    possible = table.possible_spans(len(spans.end_logits), room, EVERYWHERE, on_tags=True)
    best_by_start = np.where(possible, spans.logits(EVERYWHERE), 2 * IMPOSSIBLE).max(axis=0)
    edges = np.stack([table.pairs.starts, table.pairs.stops], axis=1).ravel()
    logits = np.maximum.reduceat(best_by_start, edges)[::2]
    probabilities = np.add.reduceat(np.exp(spans.start_log_probabilities), edges)[::2]
    return Longs(logits, spans.logits(table.openings)[0], probabilities)


def _boundary(page: PageScores) -> Longs:
    table, start, end = page.table, page.outputs["start"], page.outputs["end"]
    logits = start[table.pairs.firsts] + end[table.pairs.lasts]
    totals = np.full(len(table.lengths), -np.inf)
    np.logaddexp.at(totals, table.pairs.windows, logits)
    nulls = start[table.openings] + end[table.openings]
    return Longs(logits, nulls, np.exp(logits - totals[table.pairs.windows]))


def _two_types(outputs: Mapping[str, np.ndarray]) -> np.ndarray:
    (none, some), kinds = outputs["has_long"].T, outputs["has_short"].T
    long, short = kinds - np.logaddexp(*kinds)
    return _five(none, IMPOSSIBLE, IMPOSSIBLE, some + short, some + long)


def _binary_type(outputs: Mapping[str, np.ndarray]) -> np.ndarray:
    none, some = outputs["type"].T
    return _five(none, IMPOSSIBLE, IMPOSSIBLE, some, IMPOSSIBLE)


def _five(*columns: np.ndarray | float) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*columns), axis=1)


class _Form(NamedTuple):
    compute: Callable
    outputs: tuple[str, ...] = ()
    needs_spans: bool = False


# By method, so that a subclass is served unless it overrides the method.
_FORMS: dict[Callable, _Form] = {
    StartEnd.read: _Form(_start_end, ("start", "end")),
    TaggedSpans.read: _Form(
        _tagged_spans, ("start", "end", "cross", "tags", "several", "hull_log_share")
    ),
    CrossSpans.read: _Form(_cross_spans, ("start", "end", "cross")),
    ConditionalEnd.read: _Form(_conditional_end, ("start", "starts", "ends")),
    NoSpans.read: _Form(_no_spans),
    OpeningTagHead.read_long: _Form(_opening_tag, ("long",)),
    CandidateHead.read_long: _Form(_candidate),
    JointHead.read_long: _Form(_joint, needs_spans=True),
    BoundaryHead.read_long: _Form(_boundary, ("start", "end")),
    answer_types.FiveTypes.read: _Form(lambda outputs: outputs["type"], ("type",)),
    answer_types.TwoTypes.read: _Form(_two_types, ("has_long", "has_short")),
    answer_types.BinaryType.read: _Form(_binary_type, ("type",)),
}
