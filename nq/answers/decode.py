"""A page's window outputs to its Evidence."""

import abc
import dataclasses
from collections.abc import Iterator, Sequence
from typing import ClassVar, Literal

import numpy as np

from nq.answers.evidence import Candidate, Evidence, LongEvidence, ShortEvidence, index_ranges
from nq.answers.window_scores import (
    IMPOSSIBLE,
    Interpreter,
    Outputs,
    WindowScores,
    log_odds,
    long_log_odds,
    short_log_odds,
    sigmoid,
    softmax,
)
from nq.config.parts import Count, NonNegative, Part, configurable
from nq.data.example import Example, Span
from nq.data.windowing.windows import TokenizedPage, Window
from nq.data.words import Words
from nq.system.errors import NqError

_MAX_TEXT_WORDS = 40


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
            example_id=str(page.example.example_id),
            question=page.example.question,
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
        is_possible = window.possible_spans(logits.shape[1], within) & (logits > IMPOSSIBLE / 2)
        return np.where(is_possible, logits, -np.inf)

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
                    candidate=_candidate(example, index),
                    parent=_candidate(example, parents[-1]) if parents else None,
                    top_level=_candidate(example, parents[0]) if parents[1:] else None,
                    score=_short_float(rating.long_scores[row]),
                    logit=_short_float(rating.scores.long.logits[row]),
                    probability=_short_float(rating.long_probabilities[row]),
                    type_logits=_type_logits(rating.scores),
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
        return tuple(_short_evidence(example, span, *hit) for span, hit in ranked)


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
            if self.rank_by == "margin":
                ratings.append(Ratings(scores, margins, margins, probabilities, spans - null_span))
            else:
                ratings.append(Ratings(scores, long, margins, probabilities, spans, -null_span))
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
        spans, best_span = _below_best(self.span_logits(scores)), has_short
        if self.span_confidence:
            _, yes, no, short, _ = softmax(scores.type_logits)
            share = 1 / max(1.0, np.exp(spans).sum())
            best_span = log_odds(yes + no + short * share**self.span_confidence)
        probabilities = np.exp(-np.logaddexp(0, -long))
        return Ratings(
            scores, long, long, probabilities, spans + best_span, span_prior=sigmoid(has_short)
        )


def _refuse_nan(page: TokenizedPage, outputs: Sequence[Outputs]) -> None:
    if any(np.isnan(values).any() for one in outputs for values in one.values()):
        raise NqError(f"the model gave NaN for example {page.example.example_id}")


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
        text=_text(example, span),
        within=tuple(_candidate(example, index) for index in example.candidates.around(span)),
        score=_short_float(rank + rating.span_rank_to_score),
        probability=_short_float(np.exp(log_probability) * rating.span_prior),
        start_logit=_short_float(spans.start_logits[first]),
        end_logit=_short_float(logit - spans.start_logits[first]),
        start_probability=_short_float(np.exp(log_start)),
        end_probability=_short_float(np.exp(log_probability - log_start)),
        null_start_logit=_short_float(spans.start_logits[0]),
        null_end_logit=_short_float(spans.logits[0, 0] - spans.start_logits[0]),
        type_logits=_type_logits(rating.scores),
    )


def _text(example: Example, span: Span) -> str:
    end = min(span.end, span.start + _MAX_TEXT_WORDS)
    if isinstance(example.words, Words):
        return example.words._between(span.start, end).decode()
    return " ".join(example.words[span.start : end])


def _candidate(example: Example, index: int) -> Candidate:
    return Candidate(index, example.candidates.span(index), example.tag(index))


def _type_logits(scores: WindowScores) -> tuple | None:
    return None if scores.type_logits is None else tuple(map(_short_float, scores.type_logits))


def _short_float(value: float | np.floating) -> float:
    """Rounds to float32's seven digits, which halves the size of the evidence file."""
    return float(f"{value:.7g}")
