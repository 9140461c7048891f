"""Decoder.decode and Decoder.candidate_scores, from a whole page's ratings."""

import dataclasses
import functools

import numpy as np

from nq.answers import _entries
from nq.answers.evidence import Evidence, LongEvidence, ShortEvidence, index_ranges
from nq.answers.window_scores import IMPOSSIBLE
from nq.data._ranges import is_within
from nq.data.example import Span
from nq.inference._vectorized.decoders import PageRatings

_Hit = tuple[float, int, int]  # a span's rank, and its first place, and how many follow that
_POWERS_OF_TEN = np.array([float(10**places) for places in range(23)])
_LOWEST = float(np.finfo(np.float32).min)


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


def evidence(ratings: PageRatings) -> Evidence:
    page, listing = ratings.table.page, _Listing(ratings)
    longs = listing.longs()
    return Evidence(
        **_entries.identity(page.example),
        read=index_ranges(page.offered),
        longs=longs,
        shorts=listing.shorts([long.candidate.index for long in longs]),
    )


class _Listing:
    def __init__(self, ratings: PageRatings) -> None:
        self._ratings, self._table, self._spans = ratings, ratings.table, ratings.spans()
        self._example = ratings.table.page.example
        self._candidate = functools.cache(functools.partial(_entries.candidate, self._example))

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
        return rank, _entries.of_several_spans(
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
                text=_entries.text(self._example, span),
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
    rounded[~is_exact] = list(map(_entries.rounded, values[~is_exact].tolist()))
    return list(map(tuple, rounded.tolist()))
