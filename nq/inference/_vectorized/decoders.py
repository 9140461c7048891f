"""Decoder.rate for a whole page."""

import abc
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from nq.answers import decode
from nq.answers.window_scores import IMPOSSIBLE, _log_odds, _sigmoids
from nq.data.example import AnswerType
from nq.data.windowing._window_table import EVERYWHERE, Places, WindowTable
from nq.inference._vectorized.heads import PageScores
from nq.modeling.heads.base import Head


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
        votes = np.where(tied < 2, has_long, _log_odds(_sigmoids(has_long) / np.maximum(tied, 1)))
        scores = gaps + votes[windows]
        return LongRatings(scores, scores, _sigmoids(scores))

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
                    min(several.total_logit - best.item(window), decode._MOST_GAP)
                )
            share = 1 / np.maximum(1, totals)
            yes, no, short = np.exp(types - np.logaddexp.reduce(types))[1 : AnswerType.LONG]
            votes = _log_odds(yes + no + short * share**self.decoder.span_confidence)
        return SpanRatings(votes - best, np.zeros(len(votes)), _sigmoids(has_short))


_FORMS: dict[Callable, type[PageRatings]] = {
    decode.BestWindow.rate: _BestWindow,
    decode.MeanOverWindows.rate: _MeanOverWindows,
    decode.Votes.rate: _Votes,
}


def form_of(decoder: decode.Decoder) -> type[PageRatings] | None:
    """None if it overrides a method that these stand in for."""
    names = ("decode", "candidate_scores", "span_logits")
    is_plain = all(getattr(type(decoder), name) is getattr(decode.Decoder, name) for name in names)
    return _FORMS.get(type(decoder).rate) if is_plain else None
