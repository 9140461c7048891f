"""Several models' evidence about a question, combined into one.

A member that did not read a candidate does not count for it, or for the spans in it. One that read
it but did not list an answer gives it a probability of 0, and its own lowest listed score.
"""

import abc
import dataclasses
import math
from collections.abc import Sequence
from typing import ClassVar, Generic, TypeVar

import msgspec
import numpy as np

from nq.answers._ensembling.aligned import Aligned, Opinions, align
from nq.answers.evidence import Candidate, Evidence, LongEvidence, ShortEvidence, index_ranges
from nq.answers.window_scores import _log_odds, _sigmoids
from nq.config.parts import NonNegative, Part, configurable
from nq.system.errors import NqError

Listed = TypeVar("Listed", LongEvidence, ShortEvidence)


@dataclasses.dataclass(frozen=True)
class Opinion(Generic[Listed]):
    """One member's view of one answer."""

    weight: float  # The weights of the members that count sum to 1.
    member: Evidence
    listed: Listed | None
    score: float

    @property
    def probability(self) -> float:
        return self.listed.probability if self.listed else 0.0


@configurable
class Combiner(Part, abc.ABC):
    weights: tuple[NonNegative, ...] | None = None  # one for each member; None: all equal

    # True also gives it what a cascade's proposer, if a member, says of the candidates it cut.
    _TAKES_ALL_PROPOSALS: ClassVar[bool] = False

    @abc.abstractmethod
    def score(self, answer: Listed, opinions: Sequence[Opinion]) -> float:
        """The combined score, where 0 is even odds."""

    def combine(self, members: Sequence[Evidence]) -> Evidence:
        members = list(members)  # They may be unpacked whenever they are read.
        if len({member.page_checksum for member in members} - {msgspec.UNSET}) > 1:
            raise NqError(f"the members read different pages for {members[0].id}; predict again")
        longs, shorts = map(self._merge, self._align(members))
        ranges = {indices for member in members for indices in member.read}
        read = [i for indices in ranges for i in range(*indices)]
        return Evidence(
            example_id=members[0].example_id,
            id=members[0].id,
            page_checksum=members[0].page_checksum,
            is_trained_on=any(member.is_trained_on for member in members) or msgspec.UNSET,
            question=members[0].question,
            read=index_ranges(read),
            longs=longs,
            shorts=shorts,
        )

    def check_members(self, count: int) -> None:
        if self.weights is not None and (len(self.weights) != count or not any(self.weights)):
            raise NqError(f"{type(self).__name__}.weights needs {count} numbers, not all 0")

    def _longs(self, member: Evidence) -> Sequence[LongEvidence]:
        return member.longs

    def _shorts(self, member: Evidence) -> Sequence[ShortEvidence]:
        return member.shorts

    def _weights(self, count: int) -> tuple[float, ...]:
        return self.weights or (1.0,) * count

    def _align(self, members: Sequence[Evidence]) -> tuple[Aligned, Aligned]:
        self.check_members(len(members))
        weights = self._weights(len(members))
        return (
            align(LongEvidence, members, [self._longs(one) for one in members], weights),
            align(ShortEvidence, members, [self._shorts(one) for one in members], weights),
        )

    def _merge(self, aligned: Aligned) -> tuple:
        shares = aligned.table.shares(self._weights(len(aligned.opinions.members)))
        scores = self._scores(aligned, shares)
        order = np.argsort(-scores, kind="stable")
        answers = [aligned.opinions.answers[column] for column in order.tolist()]
        return tuple(aligned.table.merged(answers, order, shares, scores))

    def _scores(self, aligned: Aligned, shares: np.ndarray) -> np.ndarray:
        """[answers]: `score` of each."""
        views, table, scores = aligned.opinions, aligned.table, []
        arrays = (one.T.tolist() for one in (shares, table.entries, views.scores, table.counts))
        for answer, *column in zip(views.answers, *arrays, strict=True):
            opinions = [
                Opinion(share, member, aligned.listed[entry], score)
                for member, share, entry, score, counts in zip(views.members, *column, strict=True)
                if counts
            ]
            scores.append(self.score(answer, opinions))
        return np.array(scores, np.float64)


class _Summing(Combiner):
    """Scores by weighted sums of values that do not depend on the weights, so many at once."""

    @abc.abstractmethod
    def _values(self, opinions: Opinions) -> np.ndarray:
        """[sums, members, answers]"""

    def _from_sums(self, sums: np.ndarray) -> np.ndarray:
        """[sums, answers] to [answers]."""
        return sums[0]

    def score(self, answer: Listed, opinions: Sequence[Opinion]) -> float:
        rows = [(one.weight, bool(one.listed), one.score, one.probability) for one in opinions]
        shares, is_listed, scores, probabilities = np.array(rows, float).reshape(-1, 4).T[..., None]
        kind = LongEvidence if isinstance(answer, LongEvidence) else ShortEvidence
        members = [one.member for one in opinions]
        column = Opinions(kind, [answer], members, is_listed > 0, scores, probabilities)
        return self._total(self._values(column), shares).item()

    def _total(self, values: np.ndarray, shares: np.ndarray) -> np.ndarray:
        return self._from_sums((shares * values).sum(axis=1))

    def _scores(self, aligned: Aligned, shares: np.ndarray) -> np.ndarray:
        if type(self).score is not _Summing.score:
            return super()._scores(aligned, shares)
        return self._total(self._values(aligned.opinions), shares)


@configurable
class WeightedMean(_Summing):
    """The mean of the members' probabilities, after softmax."""

    by_word: bool = False  # Blends each word's start and end probabilities, then multiplies.

    def _values(self, opinions: Opinions) -> np.ndarray:
        if not (self.by_word and opinions.kind is ShortEvidence):
            return opinions.probabilities[None]
        columns = [column for column, one in enumerate(opinions.answers) if len(one.spans) == 1]
        values = np.zeros((3, *opinions.probabilities.shape))  # of whole answers, starts, ends
        values[0] = opinions.probabilities
        values[0, :, columns] = 0
        spans = [opinions.answers[column].spans[0] for column in columns]
        firsts, lasts = [one.start for one in spans], [one.end for one in spans]
        for number, member in enumerate(opinions.members):
            shorts = [short for short in member.shorts if len(short.spans) == 1]
            # Sorted, so that each word keeps its highest probability.
            starts = dict(sorted([(s.spans[0].start, s.start_probability) for s in shorts]))
            ends = dict(sorted([(s.spans[-1].end, s.end_probability) for s in shorts]))
            values[1, number, columns] = [starts.get(word, 0.0) for word in firsts]
            values[2, number, columns] = [ends.get(word, 0.0) for word in lasts]
        return values

    def _from_sums(self, sums: np.ndarray) -> np.ndarray:
        return _log_odds(sums[0] if len(sums) == 1 else sums[0] + sums[1] * sums[2])


@configurable
class LogitSum(_Summing):
    """The weighted sum of the members' scores, before any softmax, over the sum of the weights."""

    def _values(self, opinions: Opinions) -> np.ndarray:
        return opinions.scores[None]


@configurable
class RankedSpans(LogitSum):
    """As LogitSum, but a member that lists no spans gives each the score of its candidate."""

    def _values(self, opinions: Opinions) -> np.ndarray:
        scores = opinions.scores.copy()
        for own, member in zip(scores, opinions.members, strict=True):
            if opinions.kind is ShortEvidence and not member.shorts:
                for column, short in enumerate(opinions.answers):
                    around = [long.score for long in member.longs if short.lies_in(long.candidate)]
                    own[column] = max(around, default=own[column])
        return scores[None]


@configurable
class SigmoidSum(_Summing):
    """The weighted sum of the sigmoid of an answer's score in each member that lists it."""

    def _values(self, opinions: Opinions) -> np.ndarray:
        return (opinions.is_listed * _sigmoids(opinions.scores))[None]

    def _from_sums(self, sums: np.ndarray) -> np.ndarray:
        return _log_odds(sums[0])


@configurable
class MajorityVote(_Summing):
    """Each member votes for its own answer, under its own thresholds, or for a blank.

    An answer's score is its share of the votes minus the blanks'. Members' margins break ties.
    """

    def _values(self, opinions: Opinions) -> np.ndarray:
        votes = np.zeros_like(opinions.scores)
        for number, member in enumerate(opinions.members):
            own = member.answer
            assert own
            margin = own.long_score if opinions.kind is LongEvidence else own.short_score
            vote = (1 if margin >= 0 else -1) + 1e-3 * math.tanh(margin / 10)
            votes[number, opinions.is_listed[number] | (margin < 0)] = vote
        return votes[None]

    def _longs(self, member: Evidence) -> list[LongEvidence]:
        if not member.answer:
            raise NqError(
                f"the evidence for {member.id or member.example_id} holds no answer to vote for"
            )
        around = [candidate for short in member.shorts for candidate in short.within]
        around += [one for long in member.longs for one in (long.parent, long.top_level) if one]
        known: list[Candidate] = [*(long.candidate for long in member.longs), *around]
        chosen = [candidate for candidate in known if candidate.span == member.answer.long][:1]
        score = member.answer.long_score
        longs = (
            LongEvidence(candidate=one, score=score, logit=score, probability=float(score >= 0))
            for one in chosen
        )
        return list(map(member.placed, longs))

    def _shorts(self, member: Evidence) -> list[ShortEvidence]:
        answer = member.answer
        if not (answer and (answer.shorts or answer.yes_no != "NONE")):
            return []
        same = [short for short in member.shorts if short.spans == answer.shorts]
        return [
            ShortEvidence(
                spans=answer.shorts,
                yes_no=answer.yes_no,
                text=same[0].text if same else "",
                within=same[0].within if same else (),
                score=answer.short_score,
                probability=float(answer.short_score >= 0),
            )
        ]
