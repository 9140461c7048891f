"""The shipped heads and decoders, for all of a page's windows at once."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from nq.answers import decode
from nq.answers.evidence import (
    Evidence,
    LongEvidence,
    ShortEvidence,
    candidate_of,
    index_ranges,
    of_several_spans,
    question_fields,
    round_score,
    span_text,
)
from nq.answers.window_scores import IMPOSSIBLE, SpanSet, log_odds_of, log_sum_exp, sigmoids
from nq.data.example import AnswerType, Span
from nq.data.windowing.windows import EVERYWHERE, Places, WindowTable
from nq.data.words import following, is_within, ranges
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

_Hit = tuple[float, int, int]  # a span's rank, and its first place, and how many follow that
_POWERS_OF_TEN = np.array([float(10**places) for places in range(23)])
_LOWEST = float(np.finfo(np.float32).min)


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

    def subtract_per_window(self, logits: np.ndarray, by_window: np.ndarray) -> np.ndarray:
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
    return Spans(start, following(end, width), page.subtract_per_window(start, total), normalizers)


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
    return Spans(start, ends, page.subtract_per_window(by_start, total), total)


def _conditional_end(page: PageScores, width: int) -> Spans:
    table, start = page.table, page.outputs["start"]
    start = page.subtract_per_window(start, page.log_sum_exp(start))
    ends = np.full((width, len(start)), 2 * IMPOSSIBLE, np.float32)
    for firsts, end in zip(page.outputs["starts"].T, page.outputs["ends"].T, strict=True):
        places = (table.openings + firsts)[(firsts >= 0) & (firsts < table.lengths)]
        ends[:, places] = following(page.subtract_per_window(end, page.log_sum_exp(end)), width)[
            :, places
        ]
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
    return Longs(log_odds, np.zeros(len(log_odds)), sigmoids(log_odds))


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


class LongRatings(NamedTuple):
    """Each is [pairs]. -inf rules one out."""

    ranks: np.ndarray
    scores: np.ndarray
    probabilities: np.ndarray


class SpanRatings(NamedTuple):
    """Each is [windows]."""

    logit_to_rank: np.ndarray  # added to a logit
    rank_to_score: np.ndarray  # added to a rank
    priors: np.ndarray  # multiplies a span's probability


class PageRatings(abc.ABC):
    def __init__(
        self, decoder: Any, table: WindowTable, outputs: Mapping[str, np.ndarray], head: Head
    ) -> None:
        self.decoder, self.table, self.scores = decoder, table, PageScores(table, outputs, head)

    @abc.abstractmethod
    def longs(self) -> LongRatings: ...

    @abc.abstractmethod
    def spans(self) -> SpanRatings: ...

    @functools.cached_property
    def room(self) -> np.ndarray:
        """[places]: how many pieces a span from there can have."""
        return self.table.room_for_spans(self.decoder.spans_inside_candidates, on_tags=False)

    def span_logits(self, firsts: Places) -> np.ndarray:
        """[width, firsts], with -inf where there is no span."""
        logits = self.scores.spans.logits(firsts)
        possible = self.table.possible_spans(len(logits), self.room, firsts, on_tags=False)
        return np.where(possible & (logits > IMPOSSIBLE / 2), logits, -np.inf)

    @functools.cached_property
    def set_logits(self) -> np.ndarray:
        """[windows]: of each one's answer of several spans, or -inf."""
        logits = np.full(len(self.table.windows), -np.inf)
        for window, several in self.scores.spans.several.items():
            logits[window] = self.decoder._set_logit(self.table.windows[window], several)
        return logits

    def _long_logits(self) -> np.ndarray:
        logits = self.scores.long.logits
        return np.where(logits > IMPOSSIBLE / 2, logits, -np.inf)


class _BestWindow(PageRatings):
    def longs(self) -> LongRatings:
        logits, pairs = self._long_logits(), self.table.pairs
        if self._owners is not None:
            logits[self._owners[self.table.page.opens[pairs.candidates]] != pairs.windows] = -np.inf
        margins = logits - self.scores.long.null_logits[pairs.windows]
        ranks = margins if self.decoder.rank_by == "margin" else logits
        return LongRatings(ranks, margins, self.scores.long.probabilities)

    def spans(self) -> SpanRatings:
        margin = -self.scores.spans.logits(self.table.openings)[0]
        zeros, ones = np.zeros_like(margin), np.ones_like(margin)
        if self.decoder.rank_by == "margin":
            return SpanRatings(margin, zeros, ones)
        return SpanRatings(zeros, margin, ones)

    @functools.cached_property
    def room(self) -> np.ndarray:
        room, table = super().room, self.table
        if self._owners is not None:
            places, pieces = table.text
            room[places[self._owners[pieces] != table.window_at(places)]] = 0
        return room

    @functools.cached_property
    def _owners(self) -> np.ndarray | None:
        windows = self.table.windows
        applies = self.decoder.most_context_only and windows[0].candidate is None
        return decode._most_context(windows) if applies else None


class _MeanOverWindows(_BestWindow):
    def __init__(
        self, decoder: Any, table: WindowTable, outputs: Mapping[str, np.ndarray], head: Head
    ) -> None:
        (places, pieces), averaged = table.text, dict(outputs)
        counts = np.bincount(pieces)[pieces]
        for name in outputs.keys() & decoder.BY_POSITION:
            averaged[name] = outputs[name].copy()
            averaged[name][places] = np.bincount(pieces, outputs[name][places])[pieces] / counts
        super().__init__(decoder, table, averaged, head)


class _Votes(PageRatings):
    def longs(self) -> LongRatings:
        logits, windows = self._long_logits().astype(np.float64), self.table.pairs.windows
        has_long = self.scores.long_log_odds
        best = np.full(len(has_long), 2 * IMPOSSIBLE)
        np.maximum.at(best, windows, logits)
        gaps = logits - best[windows]
        tied = np.bincount(windows[gaps == 0], minlength=len(best))
        votes = np.where(tied < 2, has_long, log_odds_of(sigmoids(has_long) / np.maximum(tied, 1)))
        scores = gaps + votes[windows]
        return LongRatings(scores, scores, sigmoids(scores))

    def spans(self) -> SpanRatings:
        logits, table = self.span_logits(EVERYWHERE), self.table
        none, yes, no, short, long = types = self.scores.type_logits.T.astype(np.float64)
        has_short = np.logaddexp.reduce([yes, no, short]) - np.logaddexp(none, long)
        best = np.maximum.reduceat(logits.max(axis=0, initial=2 * IMPOSSIBLE), table.openings)
        best, votes = np.maximum(best, self.set_logits.astype(best.dtype)), has_short
        if self.decoder.span_confidence:
            by_start = np.exp(logits - table.by_place(best)).sum(axis=0)
            totals = np.add.reduceat(by_start, table.openings, dtype=np.float64)
            for window, several in self.scores.spans.several.items():
                totals[window] += np.exp(
                    min(several.total_logit - best.item(window), decode.MOST_GAP)
                )
            share = 1 / np.maximum(1, totals)
            yes, no, short = np.exp(types - np.logaddexp.reduce(types))[1 : AnswerType.LONG]
            votes = log_odds_of(yes + no + short * share**self.decoder.span_confidence)
        return SpanRatings(votes - best, np.zeros(len(votes)), sigmoids(has_short))


_DECODER_FORMS: dict[Callable, type[PageRatings]] = {
    decode.BestWindow.rate: _BestWindow,
    decode.MeanOverWindows.rate: _MeanOverWindows,
    decode.Votes.rate: _Votes,
}


def form_of(decoder: decode.Decoder) -> type[PageRatings] | None:
    """None if it overrides a method that these stand in for."""
    names = ("decode", "candidate_scores", "span_logits")
    is_plain = all(getattr(type(decoder), name) is getattr(decode.Decoder, name) for name in names)
    return _DECODER_FORMS.get(type(decoder).rate) if is_plain else None


@dataclasses.dataclass
class _Group:
    """The search for the best distinct spans of a page, or of one candidate."""

    insides: list[tuple[int, int]]  # ranges of places
    count: int
    bar: float = np.inf  # All its spans at or above this rank have been seen.
    found: dict[Span, _Hit] = dataclasses.field(default_factory=dict)


def candidate_scores(ratings: PageRatings) -> np.ndarray:
    scores = np.full(len(ratings.table.page.example.candidates), -np.inf)
    np.maximum.at(scores, ratings.table.pairs.candidates, ratings.longs().scores.astype(float))
    return scores


def page_evidence(ratings: PageRatings) -> Evidence:
    page, listing = ratings.table.page, _Listing(ratings)
    longs = listing.longs()
    return Evidence(
        **question_fields(page.example),
        read=index_ranges(page.offered),
        longs=longs,
        shorts=listing.shorts([long.candidate.index for long in longs]),
    )


class _Listing:
    def __init__(self, ratings: PageRatings) -> None:
        self._ratings, self._table, self._spans = ratings, ratings.table, ratings.spans()
        self._example = ratings.table.page.example
        self._candidate = functools.cache(functools.partial(candidate_of, self._example))

    def longs(self) -> tuple[LongEvidence, ...]:
        rated, pairs = self._ratings.longs(), self._table.pairs
        order = np.lexsort((pairs.candidates, -rated.ranks))
        best: dict[int, int] = {}
        for candidate, pair in zip(pairs.candidates[order].tolist(), order.tolist(), strict=True):
            best.setdefault(candidate, pair)
            if len(best) == self._ratings.decoder.max_candidates:
                break
        listed = np.array(list(best.values()), np.intp)
        listed = listed[rated.ranks[listed] > -np.inf]
        candidates, indices = self._example.candidates, pairs.candidates[listed]
        logits = self._ratings.scores.long.logits
        rows = zip(
            indices.tolist(),
            self._around(candidates.starts[indices], candidates.ends[indices]),
            self._type_logits(pairs.windows[listed]),
            _rounded(rated.scores[listed], logits[listed], rated.probabilities[listed]),
            strict=True,
        )
        longs = []
        for index, around, type_logits, (score, logit, probability) in rows:
            parents = around[: around.index(index)]
            longs.append(
                LongEvidence(
                    candidate=self._candidate(index),
                    parent=self._candidate(parents[-1]) if parents else None,
                    top_level=self._candidate(parents[0]) if parents[1:] else None,
                    score=score,
                    logit=logit,
                    probability=probability,
                    type_logits=type_logits,
                )
            )
        return tuple(longs)

    def shorts(self, listed: list[int]) -> tuple[ShortEvidence, ...]:
        decoder, pairs, places = self._ratings.decoder, self._table.pairs, len(self._table.roles)
        groups = [_Group([(0, places)], decoder.max_spans)]
        for candidate in listed:
            own = pairs.candidates == candidate
            insides = zip(pairs.starts[own].tolist(), pairs.stops[own].tolist(), strict=True)
            groups.append(_Group(list(insides), decoder.spans_per_candidate))
        unfinished, effort = groups, 1
        while unfinished:
            effort *= 4
            unfinished = self._search(unfinished, effort)
        chosen: dict[Span, _Hit] = {}
        for group in groups:
            chosen |= {span: hit for span, hit in group.found.items() if span not in chosen}
        ranked = sorted(chosen.items(), key=lambda item: -item[1][0])
        singles = self._described(dict(ranked)) if ranked else ()
        if not self._ratings.scores.spans.several:
            return singles
        sets = map(self._set, np.flatnonzero(self._ratings.set_logits > -np.inf).tolist())
        ranks = [hit[0] for _, hit in ranked]
        return decoder._with_sets(list(zip(ranks, singles, strict=True)), sets)

    def _set(self, window: int) -> tuple[float, ShortEvidence]:
        spans, null = self._ratings.scores.spans, self._table.openings[window]
        several, prior = spans.several[window], self._spans.priors[window]
        rank = several.logit + self._spans.logit_to_rank[window]
        return rank, of_several_spans(
            self._example,
            self._ratings.decoder._set_spans(self._table.windows[window], several),
            self._type_logits(np.array([window]))[0],
            score=rank + self._spans.rank_to_score[window],
            probability=np.exp(several.logit - spans.log_normalizers[window]) * prior,
            logit=several.logit,
            null_start_logit=spans.start_logits[null],
            null_end_logit=spans.end_logits[0, null],
        )

    @functools.cached_property
    def _bounds(self) -> np.ndarray:
        """[places]: no span that starts there has a higher rank."""
        spans = self._ratings.scores.spans
        logits = spans.start_logits + spans.end_logits.max(axis=0)
        ranks = logits + self._table.by_place(self._spans.logit_to_rank)
        ranks[np.flatnonzero((self._ratings.room <= 0) | (logits <= IMPOSSIBLE / 2))] = -np.inf
        return ranks

    def _search(self, groups: list[_Group], effort: int) -> list[_Group]:
        """Tries `effort` starts for each span wanted. Returns the groups that need more."""
        tried, rows = [], []
        for number, group in enumerate(groups):
            bounds = [self._bounds[start:stop] for start, stop in group.insides]
            every, most = np.concatenate(bounds), effort * group.count
            every.partition(max(0, len(every) - most))
            # Every span at or above the bar starts where the bound is at or above it.
            group.bar = max(every.item(-most), _LOWEST) if most < len(every) else _LOWEST
            for own, (start, stop) in zip(bounds, group.insides, strict=True):
                tried.append((own >= group.bar).nonzero()[0])
                rows.append((number, start, stop))
        numbers, starts, stops = np.repeat(rows, list(map(len, tried)), axis=0).T
        firsts = starts + np.concatenate(tried)
        windows, bars = self._table.window_at(firsts), np.array([group.bar for group in groups])
        ranks = self._ratings.span_logits(firsts) + self._spans.logit_to_rank[windows]
        row, ahead = np.nonzero(
            ((ranks >= bars[numbers]) & is_within(stops - firsts, len(ranks))).T
        )
        order = np.argsort(-ranks[ahead, row], kind="stable")
        row, ahead, words = row[order], ahead[order], self._table.page.words
        pieces = (firsts - self._table.offsets[windows])[row]
        columns = [numbers[row], words[pieces], words[pieces + ahead] + 1]
        columns += [ranks[ahead, row], firsts[row], ahead]
        for hit in zip(*(one.tolist() for one in columns), strict=True):
            if len((group := groups[hit[0]]).found) < group.count:
                group.found.setdefault(Span(hit[1], hit[2]), hit[3:])
        return [one for one in groups if len(one.found) < one.count and one.bar > _LOWEST]

    def _described(self, hits: dict[Span, _Hit]) -> tuple[ShortEvidence, ...]:
        ranks, firsts, ahead = map(np.array, zip(*hits.values(), strict=True))
        spans, windows = self._ratings.scores.spans, self._table.window_at(firsts)
        starts, ends = spans.start_logits[firsts], spans.end_logits[ahead, firsts]
        log_probabilities = starts + ends - spans.log_normalizers[windows]
        log_starts, nulls = spans.start_log_probabilities[firsts], self._table.openings[windows]
        figures = {
            "score": ranks + self._spans.rank_to_score[windows],
            "probability": np.exp(log_probabilities) * self._spans.priors[windows],
            "start_logit": starts,
            "end_logit": ends,
            "start_probability": np.exp(log_starts),
            "end_probability": np.exp(log_probabilities - log_starts),
            "null_start_logit": spans.start_logits[nulls],
            "null_end_logit": spans.end_logits[0, nulls],
        }
        rows = zip(
            hits,
            self._around(*np.array(list(hits)).T),
            self._type_logits(windows),
            _rounded(*figures.values()),
            strict=True,
        )
        return tuple(
            ShortEvidence(
                spans=(span,),
                text=span_text(self._example, span),
                within=tuple(map(self._candidate, around)),
                type_logits=type_logits,
                **dict(zip(figures, values, strict=True)),  # type: ignore[arg-type]
            )
            for span, around, type_logits, values in rows
        )

    def _around(self, starts: np.ndarray, ends: np.ndarray) -> list[list[int]]:
        """Candidates.around for several spans."""
        candidates = self._example.candidates
        order = np.argsort(candidates.starts - candidates.ends, kind="stable")
        holds = candidates.starts[order] <= starts[:, None]
        holds &= ends[:, None] <= candidates.ends[order]
        return [order[row].tolist() for row in holds]

    def _type_logits(self, windows: np.ndarray) -> list:
        scores = self._ratings.scores
        if not scores.head.types:
            return [None] * len(windows)
        return _rounded(*scores.type_logits[windows].T)


def _rounded(*columns: np.ndarray) -> list[tuple[float, ...]]:
    """Row by row, to float32's seven digits."""
    values = np.array(columns, np.float64).T
    with np.errstate(divide="ignore"):
        places = 6 - np.floor(np.log10(np.abs(values)))
    is_exact = (places >= 0) & (places <= 22)  # A double holds these powers of ten exactly.
    scales = _POWERS_OF_TEN[np.where(is_exact, places, 0).astype(int)]
    rounded = np.rint(values * scales) / scales
    rounded[~is_exact] = list(map(round_score, values[~is_exact].tolist()))
    return list(map(tuple, rounded.tolist()))
