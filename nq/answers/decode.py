"""Decoders turn the outputs for a page's windows into its Evidence.

The head scores each window's candidates and spans. The decoder rates them on a scale that holds
across windows, and the best are listed. Each step is on arrays, for all the windows at once.
"""

import abc
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from nq.answers.cells import with_cells
from nq.answers.evidence import Evidence, LongEvidence, ShortEvidence, index_ranges, question_fields
from nq.answers.listing import Listing, LongRatings, PossibleSpans, SpanRatings
from nq.answers.whole_answers import with_whole_answers
from nq.answers.window_scores import (
    IMPOSSIBLE,
    Outputs,
    PageOutputs,
    PageScores,
    Scorer,
    log_odds_of,
    refuse_overrides,
    sigmoids,
)
from nq.config.parts import Count, NonNegative, Part, Phase, configurable, new_setting
from nq.data.example import AnswerType, shown_id
from nq.data.windowing.windows import EVERYWHERE, TokenizedPage, Window, WindowTable
from nq.system.errors import NqError

MAX_LOGIT_GAP = 50.0  # between logits whose exponent is taken


@configurable
class Decoder(Part, abc.ABC):
    spans_inside_candidates: bool = True  # False allows titles, and spans across candidates.
    max_candidates: Count = 10  # How many the evidence lists,
    max_spans: Count = 10  # how many spans overall,
    spans_per_candidate: Count = 2  # and how many more inside each listed candidate.
    # For a SQuAD reader: in a user's table of figures, a cell's headings count with its spans.
    matches_headings: bool = new_setting(False, Phase.PREDICTION)
    # In a collection, a passage loses this times how far it trails the best in retrieval.
    retrieval_weight: NonNegative = new_setting(0.0, Phase.PREDICTION)

    NEEDS_TYPES: ClassVar[bool] = False
    NEEDS_SPANS: ClassVar[bool] = False  # to rate long answers; otherwise mining computes none

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        replaced = {"rate": "rate_longs and rate_spans", "span_logits": "room_for_spans"}
        refuse_overrides(cls, replaced)

    def decode(
        self,
        page: TokenizedPage,
        windows: Sequence[Window],
        outputs: Sequence[Outputs],
        head: Scorer,
    ) -> Evidence:
        longs: tuple[LongEvidence, ...] = ()
        shorts: tuple[ShortEvidence, ...] = ()
        if windows:
            scores = self._scores(WindowTable(page, windows), outputs, head)
            room = self.room_for_spans(scores.table)
            possible = PossibleSpans(scores, room, self.spans_inside_candidates)
            listing = Listing(scores, possible, self.rate_spans(scores, possible))
            rated = self.rate_longs(scores)
            if self.retrieval_weight and (behind := page.example.retrieval_scores):
                change = self.retrieval_weight * np.take(behind, scores.table.pairs.candidates)
                rated = rated._replace(ranks=rated.ranks + change, scores=rated.scores + change)
            longs = listing.longs(rated, self.max_candidates)
            listed = [long.candidate.index for long in longs]
            shorts = listing.shorts(self.max_spans, listed, self.spans_per_candidate)
        read = index_ranges(page.offered)
        evidence = Evidence(**question_fields(page.example), read=read, longs=longs, shorts=shorts)
        if page.written or not page.example.is_own:  # A context is read as `transformers` reads it.
            return evidence
        if self.matches_headings:
            evidence = with_cells(evidence, page.example)
        return with_whole_answers(evidence, page.example)

    def candidate_scores(
        self,
        page: TokenizedPage,
        windows: Sequence[Window],
        outputs: Sequence[Outputs],
        head: Scorer,
    ) -> np.ndarray:
        """[candidates], for mining: the best score of each, and -inf for one that was not read."""
        best = np.full(len(page.example.candidates), -np.inf)
        if windows:
            table = WindowTable(page, windows)
            rated = self.rate_longs(self._scores(table, outputs, head))
            np.maximum.at(best, table.pairs.candidates, rated.scores.astype(float))
        return best

    @abc.abstractmethod
    def rate_longs(self, page: PageScores) -> LongRatings: ...

    @abc.abstractmethod
    def rate_spans(self, page: PageScores, possible: PossibleSpans) -> SpanRatings: ...

    def room_for_spans(self, table: WindowTable) -> np.ndarray:
        """[places]: how many pieces a span from there can have. Below 1, none starts there."""
        return table.room_for_spans(self.spans_inside_candidates, on_tags=False)

    def revise_outputs(self, table: WindowTable, outputs: PageOutputs) -> PageOutputs:
        """The outputs as the head is to read them."""
        return outputs

    def _scores(self, table: WindowTable, outputs: Sequence[Outputs], head: Scorer) -> PageScores:
        if not isinstance(outputs, PageOutputs):
            axes = head.outputs_read(with_spans=True)
            outputs = PageOutputs(outputs, table.lengths.tolist(), axes)
        if outputs.has_nan():
            example_id = shown_id(table.page.example.example_id)
            raise NqError(f"the model gave NaN for example {example_id}")
        revised = self.revise_outputs(table, outputs)
        return PageScores(table, head.keep_top_positions(table, outputs, revised), head)


@configurable
class BestWindow(Decoder):
    """Each answer keeps its best score over the windows: its logit minus that of [CLS]."""

    rank_by: Literal["margin", "logit"] = "margin"  # "logit" ignores [CLS] until the threshold.
    # True counts an answer only in the window where its first piece has the most context.
    most_context_only: bool = False
    # True compares every answer with the page's lowest [CLS], and not with its own window's.
    lowest_null: bool = new_setting(False, Phase.PREDICTION)

    def rate_longs(self, page: PageScores) -> LongRatings:
        logits, table, pairs = _possible_longs(page), page.table, page.table.pairs
        if self._compares_context(table):
            first_pieces = table.page.opens[pairs.candidates]
            logits[_has_more_context_elsewhere(table, first_pieces, pairs.windows)] = -np.inf
        margins = logits - self._nulls(page.longs.null_logits)[pairs.windows]
        ranks = margins if self.rank_by == "margin" else logits
        return LongRatings(ranks, margins, page.longs.probabilities)

    def rate_spans(self, page: PageScores, possible: PossibleSpans) -> SpanRatings:
        to_margin = -self._nulls(page.spans.logits(page.table.cls_places)[0])
        zeros, ones = np.zeros_like(to_margin), np.ones_like(to_margin)
        if self.rank_by == "margin":
            return SpanRatings(to_margin, zeros, ones)
        return SpanRatings(zeros, to_margin, ones)

    def room_for_spans(self, table: WindowTable) -> np.ndarray:
        room = super().room_for_spans(table)
        if self._compares_context(table):
            places, pieces = table.text
            room[places[_has_more_context_elsewhere(table, pieces, table.window_at(places))]] = 0
        return room

    def _nulls(self, by_window: np.ndarray) -> np.ndarray:
        return np.full_like(by_window, by_window.min()) if self.lowest_null else by_window

    def _compares_context(self, table: WindowTable) -> bool:
        return self.most_context_only and not table.is_about_one_candidate.all()


@configurable
class MeanOverWindows(BestWindow):
    """As BestWindow, after each piece's logits are averaged over the windows that hold it."""

    BY_POSITION = ("start", "end", "long")

    def revise_outputs(self, table: WindowTable, outputs: PageOutputs) -> PageOutputs:
        places, pieces = table.text
        counts = np.bincount(pieces)[pieces]

        def average(logits: np.ndarray) -> np.ndarray:
            averaged = logits.copy()
            averaged[places] = np.bincount(pieces, logits[places])[pieces] / counts
            return averaged

        return outputs.changed(self.BY_POSITION, average)


@configurable
class Votes(Decoder):
    """Each window gives its type probabilities to its best long answer and its best span.

    An answer keeps its maximum over the windows. Other answers are lower by their logit gap.
    """

    # Above 0, the best span's share of all the window's spans, to this power, discounts P(short).
    span_confidence: NonNegative = 0.0

    NEEDS_TYPES = True

    def rate_longs(self, page: PageScores) -> LongRatings:
        logits, windows = _possible_longs(page).astype(np.float64), page.table.pairs.windows
        has_long = page.long_log_odds
        best = np.full(len(has_long), 2 * IMPOSSIBLE)
        np.maximum.at(best, windows, logits)
        gaps = logits - best[windows]
        # Nested candidates that overrun the window at both ends tie, and share its vote.
        tied = np.bincount(windows[gaps == 0], minlength=len(best))
        votes = np.where(tied < 2, has_long, log_odds_of(sigmoids(has_long) / np.maximum(tied, 1)))
        scores = gaps + votes[windows]
        return LongRatings(scores, scores, sigmoids(scores))

    def rate_spans(self, page: PageScores, possible: PossibleSpans) -> SpanRatings:
        logits, table = possible.logits(EVERYWHERE), page.table
        types = page.type_logits.T.astype(np.float64)  # [5, windows]
        none, yes, no, short, long = types
        has_short = np.logaddexp.reduce([yes, no, short]) - np.logaddexp(none, long)
        best = np.maximum.reduceat(logits.max(axis=0, initial=2 * IMPOSSIBLE), table.cls_places)
        best = np.maximum(best, possible.set_logits.astype(best.dtype))
        votes = has_short
        if self.span_confidence:
            by_start = np.exp(logits - table.by_place(best)).sum(axis=0)
            totals = np.add.reduceat(by_start, table.cls_places, dtype=np.float64)
            for window, several in page.spans.several.items():
                totals[window] += np.exp(
                    min(several.total_logit - best.item(window), MAX_LOGIT_GAP)
                )
            share = 1 / np.maximum(1, totals)
            probabilities = np.exp(types - np.logaddexp.reduce(types))
            yes, no, short = probabilities[AnswerType.YES : AnswerType.LONG]
            votes = log_odds_of(yes + no + short * share**self.span_confidence)
        return SpanRatings(votes - best, np.zeros(len(votes)), sigmoids(has_short))


def _possible_longs(page: PageScores) -> np.ndarray:
    """[pairs]: the head's logits, with -inf for what it cannot predict."""
    return np.where(page.longs.logits > IMPOSSIBLE / 2, page.longs.logits, -np.inf)


def _has_more_context_elsewhere(
    table: WindowTable, pieces: np.ndarray, windows: np.ndarray
) -> np.ndarray:
    """For pairs of a piece and a window. A window that is about one candidate always counts."""
    return (table.most_context[pieces] != windows) & ~table.is_about_one_candidate[windows]
