"""A page's window outputs to its Evidence."""

import abc
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar, Literal

import numpy as np

from nq.answers import evidence
from nq.answers.evidence import Evidence, LongEvidence, ShortEvidence, index_ranges
from nq.answers.window_scores import (
    IMPOSSIBLE,
    Interpreter,
    Outputs,
    SpanSet,
    WindowScores,
    log_odds,
    long_log_odds,
    short_log_odds,
    sigmoid,
    softmax,
)
from nq.config.parts import Count, NonNegative, Part, configurable
from nq.data.example import Example, Span, shown_id
from nq.data.windowing.windows import TokenizedPage, Window
from nq.system.errors import NqError

MOST_GAP = 50.0  # between logits whose exponent is taken
_Ranked = tuple[float, ShortEvidence]


@dataclasses.dataclass(frozen=True)
class Ratings:
    """One window's answers, put on a scale that holds across windows. -inf rules one out."""

    scores: WindowScores
    long_ranks: np.ndarray  # [window.candidates]
    long_scores: np.ndarray
    long_probabilities: np.ndarray
    span_ranks: np.ndarray  # [positions, width]
    span_rank_to_score: float = 0.0  # added to a rank
    span_prior: float = 1.0  # multiplies a span's probability
    several_rank: float = -np.inf  # of the window's answer of several spans


@configurable
class Decoder(Part, abc.ABC):
    spans_inside_candidates: bool = True  # False allows titles, and spans across candidates.
    max_candidates: Count = 10  # How many the evidence lists,
    max_spans: Count = 10  # how many spans overall,
    spans_per_candidate: Count = 2  # and how many more inside each listed candidate.

    NEEDS_TYPES: ClassVar[bool] = False

    @abc.abstractmethod
    def rate(
        self, windows: Sequence[Window], outputs: Sequence[Outputs], head: Interpreter
    ) -> list[Ratings]: ...

    def decode(
        self,
        page: TokenizedPage,
        windows: Sequence[Window],
        outputs: Sequence[Outputs],
        head: Interpreter,
    ) -> Evidence:
        ratings = self._checked_ratings(windows, outputs, head)
        longs = self._longs(page.example, ratings)
        return Evidence(
            **evidence.question_fields(page.example),
            read=index_ranges(page.offered),
            longs=longs,
            shorts=self._shorts(page.example, ratings, [long.candidate.index for long in longs]),
        )

    def candidate_scores(
        self,
        page: TokenizedPage,
        windows: Sequence[Window],
        outputs: Sequence[Outputs],
        head: Interpreter,
    ) -> np.ndarray:
        """[candidates]: the best score of each, and -inf for one that was not read."""
        scores = np.full(len(page.example.candidates), -np.inf)
        for rating in self._checked_ratings(windows, outputs, head):
            np.maximum.at(scores, rating.scores.window.candidates, rating.long_scores)
        return scores

    def span_logits(self, scores: WindowScores) -> np.ndarray:
        """The window's span logits, with -inf where there is no span."""
        window, logits = scores.window, scores.spans.logits
        within = window.candidates if self.spans_inside_candidates else None
        is_possible = window.possible_spans(logits.shape[1], within, on_tags=False)
        return np.where(is_possible & (logits > IMPOSSIBLE / 2), logits, -np.inf)

    def _checked_ratings(
        self, windows: Sequence[Window], outputs: Sequence[Outputs], head: Interpreter
    ) -> list[Ratings]:
        if not windows:
            return []
        _refuse_nan(windows[0].page, outputs)
        return self.rate(windows, outputs, head)

    def _longs(self, example: Example, ratings: list[Ratings]) -> tuple[LongEvidence, ...]:
        best: dict[int, tuple[float, Ratings, int]] = {}
        for rating in ratings:
            candidates = rating.scores.window.candidates.tolist()
            for row, (index, rank) in enumerate(
                zip(candidates, rating.long_ranks.tolist(), strict=True)
            ):
                if rank > (best[index][0] if index in best else -np.inf):
                    best[index] = (rank, rating, row)
        longs = []
        for index in sorted(best, key=lambda index: (-best[index][0], index))[
            : self.max_candidates
        ]:
            _, rating, row = best[index]
            around = example.candidates.around(example.candidates.span(index))
            parents = around[: around.index(index)]
            longs.append(
                LongEvidence(
                    candidate=evidence.candidate_of(example, index),
                    parent=evidence.candidate_of(example, parents[-1]) if parents else None,
                    top_level=evidence.candidate_of(example, parents[0]) if parents[1:] else None,
                    score=evidence.round_score(rating.long_scores[row]),
                    logit=evidence.round_score(rating.scores.long.logits[row]),
                    probability=evidence.round_score(rating.long_probabilities[row]),
                    type_logits=evidence.type_logits(rating.scores),
                )
            )
        return tuple(longs)

    def _shorts(
        self, example: Example, ratings: list[Ratings], listed: list[int]
    ) -> tuple[ShortEvidence, ...]:
        groups = [(None, self.max_spans), *((index, self.spans_per_candidate) for index in listed)]
        chosen: dict[Span, tuple[float, Ratings, int, int]] = {}
        for candidate, count in groups:
            found = (hit for rating in ratings for hit in _best_spans(rating, candidate, count))
            group: dict[Span, tuple[float, Ratings, int, int]] = {}
            for hit in sorted(found, key=lambda hit: -hit[0]):
                group.setdefault(hit[1].scores.window.word_span(hit[2], hit[3]), hit)
                if len(group) == count:
                    break
            chosen |= {span: hit for span, hit in group.items() if span not in chosen}
        ranked = sorted(chosen.items(), key=lambda item: -item[1][0])
        shorts = [(hit[0], _short_evidence(example, span, *hit)) for span, hit in ranked]
        return self._with_sets(shorts, filter(None, map(self._set_evidence, ratings)))

    def _set_spans(self, window: Window, several: SpanSet) -> tuple[Span, ...]:
        return several.spans(window, self.spans_inside_candidates)

    def _set_logit(self, window: Window, several: SpanSet | None) -> float:
        return several.logit if several and self._set_spans(window, several) else -np.inf

    def _set_evidence(self, rating: Ratings) -> _Ranked | None:
        window, spans, rank = rating.scores.window, rating.scores.spans, rating.several_rank
        if not spans.several or rank == -np.inf:
            return None
        return rank, evidence.of_several_spans(
            window.page.example,
            self._set_spans(window, spans.several),
            evidence.type_logits(rating.scores),
            score=rank + rating.span_rank_to_score,
            probability=np.exp(spans.several.logit - spans.log_normalizer) * rating.span_prior,
            logit=spans.several.logit,
            null_start_logit=spans.start_logits[0],
            null_end_logit=spans.logits[0, 0] - spans.start_logits[0],
        )

    def _with_sets(self, singles: list[_Ranked], sets: Iterable[_Ranked]) -> tuple:
        """All in order of rank. Answers of several spans take no single span's place."""
        distinct: dict[frozenset[Span], _Ranked] = {}
        for ranked in sorted(sets, key=lambda ranked: -ranked[0]):
            distinct.setdefault(frozenset(ranked[1].spans), ranked)
        listed = singles + list(distinct.values())[: self.max_spans]
        return tuple(short for _, short in sorted(listed, key=lambda ranked: -ranked[0]))


@configurable
class BestWindow(Decoder):
    """Each answer keeps its best score over the windows: its logit minus that of [CLS]."""

    rank_by: Literal["margin", "logit"] = "margin"  # "logit" ignores [CLS] until the threshold.
    # True counts an answer only in the window where its first piece has the most context.
    most_context_only: bool = False

    def rate(
        self, windows: Sequence[Window], outputs: Sequence[Outputs], head: Interpreter
    ) -> list[Ratings]:
        owners = _most_context(windows) if self.most_context_only else None
        ratings = []
        for number, (window, output) in enumerate(zip(windows, outputs, strict=True)):
            scores = head.read(window, output)
            long = np.where(scores.long.logits > IMPOSSIBLE / 2, scores.long.logits, -np.inf)
            spans, null_span = self.span_logits(scores), float(scores.spans.logits[0, 0])
            if owners is not None and window.candidate is None:
                long[owners[window.page.opens[window.candidates]] != number] = -np.inf
                spans[window.text][owners[window.start : window.end] != number] = -np.inf
            margins, probabilities = long - scores.long.null_logit, scores.long.probabilities
            by_margin = self.rank_by == "margin"
            shift = null_span * by_margin
            several = self._set_logit(window, scores.spans.several) - shift
            longs = (margins if by_margin else long, margins, probabilities)
            ratings.append(Ratings(scores, *longs, spans - shift, shift - null_span, 1.0, several))
        return ratings


@configurable
class MeanOverWindows(BestWindow):
    """As BestWindow, after each piece's logits are averaged over the windows that hold it."""

    BY_POSITION = ("start", "end", "long")

    def rate(
        self, windows: Sequence[Window], outputs: Sequence[Outputs], head: Interpreter
    ) -> list[Ratings]:
        averaged = [dict(output) for output in outputs]
        for name in outputs[0].keys() & self.BY_POSITION:
            sums, counts = np.zeros((2, len(windows[0].page.ids)))
            for window, output in zip(windows, outputs, strict=True):
                sums[window.start : window.end] += output[name][window.text]
                counts[window.start : window.end] += 1
            means = sums / np.maximum(counts, 1)
            for window, output in zip(windows, averaged, strict=True):
                output[name] = output[name].copy()
                output[name][window.text] = means[window.start : window.end]
        return super().rate(windows, averaged, head)


@configurable
class Votes(Decoder):
    """Each window gives its type probabilities to its best long answer and its best span.

    An answer keeps its maximum over the windows. Other answers are lower by their logit gap.
    """

    # Above 0, the best span's share of all the window's spans, to this power, discounts P(short).
    span_confidence: NonNegative = 0.0

    NEEDS_TYPES = True

    def rate(
        self, windows: Sequence[Window], outputs: Sequence[Outputs], head: Interpreter
    ) -> list[Ratings]:
        return [self._vote(head.read(*pair)) for pair in zip(windows, outputs, strict=True)]

    def _vote(self, scores: WindowScores) -> Ratings:
        assert scores.type_logits is not None
        has_long, has_short = long_log_odds(scores.type_logits), short_log_odds(scores.type_logits)
        long = _below_best(
            np.where(scores.long.logits > IMPOSSIBLE / 2, scores.long.logits, -np.inf)
        )
        # Nested candidates that overrun the window at both ends cannot be told apart.
        tied = int(np.sum(long == 0))
        long = long + (has_long if tied < 2 else log_odds(sigmoid(has_long) / tied))
        spans, several = self.span_logits(scores).astype(np.float64), scores.spans.several
        set_logit = self._set_logit(scores.window, several)
        best, vote = spans.max(initial=max(2 * IMPOSSIBLE, set_logit)), has_short
        if self.span_confidence:
            _, yes, no, short, _ = softmax(scores.type_logits)
            of_sets = np.exp(min(several.total_logit - best, MOST_GAP)) if several else 0.0
            share = 1 / max(1.0, np.exp(spans - best).sum() + of_sets)
            vote = log_odds(yes + no + short * share**self.span_confidence)
        probabilities = np.exp(-np.logaddexp(0, -long))
        shorts = (spans - best + vote, 0.0, sigmoid(has_short), set_logit - best + vote)
        return Ratings(scores, long, long, probabilities, *shorts)


def _refuse_nan(page: TokenizedPage, outputs: Sequence[Outputs]) -> None:
    if any(np.isnan(values).any() for one in outputs for values in one.values()):
        raise NqError(f"the model gave NaN for example {shown_id(page.example.example_id)}")


def _below_best(logits: np.ndarray) -> np.ndarray:
    return logits.astype(np.float64) - logits.max(initial=2 * IMPOSSIBLE)


def _most_context(windows: Sequence[Window]) -> np.ndarray:
    """[pieces]: the window in which each is farthest from an edge."""
    best, owners = np.full((2, len(windows[0].page.ids)), -1.0)
    for number, window in enumerate(windows):
        pieces = np.arange(window.start, window.end)
        context = np.minimum(pieces - window.start, window.end - 1 - pieces) + 0.01 * len(pieces)
        wins = context > best[pieces]
        best[pieces[wins]], owners[pieces[wins]] = context[wins], number
    return owners


def _best_spans(
    rating: Ratings, candidate: int | None, count: int
) -> Iterator[tuple[float, Ratings, int, int]]:
    """Rank, rating, first and last position of a window's best spans, perhaps in one candidate."""
    window, width = rating.scores.window, rating.span_ranks.shape[1]
    if candidate is not None and candidate not in window.candidates:
        return
    inside = window.text if candidate is None else window.positions_in(candidate)
    ranks = rating.span_ranks[inside]
    if candidate is not None:
        ranks = np.where(
            np.arange(len(ranks))[:, None] + np.arange(width) < len(ranks), ranks, -np.inf
        )
    # The best spans all start in the rows with the best maxima.
    rows = np.argsort(-ranks.max(axis=1), kind="stable")[:count]
    flat = ranks[rows].ravel()
    for index in np.argsort(-flat, kind="stable")[:count].tolist():
        if flat[index] > -np.inf:
            first = inside.start + int(rows[index // width])
            yield float(flat[index]), rating, first, first + index % width


def _short_evidence(
    example: Example, span: Span, rank: float, rating: Ratings, first: int, last: int
) -> ShortEvidence:
    spans = rating.scores.spans
    logit = float(spans.logits[first, last - first])
    log_probability, log_start = logit - spans.log_normalizer, spans.start_log_probabilities[first]
    return ShortEvidence(
        spans=(span,),
        text=evidence.span_text(example, span),
        within=tuple(
            evidence.candidate_of(example, index) for index in example.candidates.around(span)
        ),
        score=evidence.round_score(rank + rating.span_rank_to_score),
        probability=evidence.round_score(np.exp(log_probability) * rating.span_prior),
        start_logit=evidence.round_score(spans.start_logits[first]),
        end_logit=evidence.round_score(logit - spans.start_logits[first]),
        start_probability=evidence.round_score(np.exp(log_start)),
        end_probability=evidence.round_score(np.exp(log_probability - log_start)),
        null_start_logit=evidence.round_score(spans.start_logits[0]),
        null_end_logit=evidence.round_score(spans.logits[0, 0] - spans.start_logits[0]),
        type_logits=evidence.type_logits(rating.scores),
    )
