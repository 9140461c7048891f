"""Several models' evidence about a question, lined up as arrays and combined into one."""

import abc
import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import msgspec
import numpy as np

from nq.answers.evidence import Candidate, Evidence, LongEvidence, ShortEvidence, index_ranges
from nq.answers.window_scores import IMPOSSIBLE, log_odds_of, sigmoids
from nq.config.parts import NonNegative, Part, configurable
from nq.data.example import Span
from nq.system.errors import NqError

Kind = type[LongEvidence] | type[ShortEvidence]
_LOGITS: dict[Kind, tuple[str, ...]] = {
    LongEvidence: ("logit",),
    ShortEvidence: ("start_logit", "end_logit", "null_start_logit", "null_end_logit"),
}
_PROBABILITIES: dict[Kind, tuple[str, ...]] = {
    LongEvidence: ("probability",),
    ShortEvidence: ("probability", "start_probability", "end_probability"),
}
_TYPES = 5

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
    """Makes one Evidence of several members'. To write a combiner, define `score`."""

    weights: tuple[NonNegative, ...] | None = None  # one for each member; None: all equal

    # True also gives it what a cascade's proposer, if a member, says of the candidates it cut.
    TAKES_ALL_PROPOSALS: ClassVar[bool] = False
    # Whether weighted sums can stand for `score`, and for all of `combine`. `Summing` sets both.
    SCORES_BY_SUMS: ClassVar[bool] = False
    COMBINES_BY_SUMS: ClassVar[bool] = False

    @abc.abstractmethod
    def score(self, answer: Listed, opinions: Sequence[Opinion]) -> float:
        """The combined score, where 0 is even odds."""

    def score_all(self, aligned: "Aligned", shares: np.ndarray) -> np.ndarray:
        """[answers]: the `score` of each. `shares` is [members, answers]."""
        members, table = aligned.opinions.members, aligned.table
        arrays = (shares, table.entries, aligned.opinions.scores, table.counts)
        by_answer = (array.T.tolist() for array in arrays)
        scores = []
        for answer, *column in zip(aligned.opinions.answers, *by_answer, strict=True):
            opinions = [
                Opinion(share, member, aligned.listed[entry], score)
                for member, share, entry, score, counts in zip(members, *column, strict=True)
                if counts
            ]
            scores.append(self.score(answer, opinions))
        return np.array(scores, np.float64)

    def combine(self, members: Sequence[Evidence]) -> Evidence:
        if len({member.page_checksum for member in members} - {msgspec.UNSET}) > 1:
            raise NqError(f"the members read different pages for {members[0].id}; predict again")
        longs, shorts = map(self._merge, self.align_members(members))
        return Evidence(
            example_id=members[0].example_id,
            id=members[0].id,
            page_checksum=members[0].page_checksum,
            is_trained_on=any(member.is_trained_on for member in members) or msgspec.UNSET,
            is_retrieved=members[0].is_retrieved,
            question=members[0].question,
            read=read_by_any(members),
            longs=longs,
            shorts=shorts,
        )

    def check_members(self, count: int) -> None:
        if self.weights is not None and (len(self.weights) != count or not any(self.weights)):
            raise NqError(f"{type(self).__name__}.weights needs {count} numbers, not all 0")

    def longs_of(self, member: Evidence) -> Sequence[LongEvidence]:
        """Those of a member's answers that take part."""
        return member.longs

    def shorts_of(self, member: Evidence) -> Sequence[ShortEvidence]:
        return member.shorts

    def weights_for(self, count: int) -> tuple[float, ...]:
        return self.weights or (1.0,) * count

    def align_members(self, members: Sequence[Evidence]) -> tuple["Aligned", "Aligned"]:
        self.check_members(len(members))
        weights = self.weights_for(len(members))
        return (
            _align(LongEvidence, members, list(map(self.longs_of, members)), weights),
            _align(ShortEvidence, members, list(map(self.shorts_of, members)), weights),
        )

    def _merge(self, aligned: "Aligned") -> tuple:
        shares = aligned.table.shares(self.weights_for(len(aligned.opinions.members)))
        scores = self.score_all(aligned, shares)
        order = np.argsort(-scores, kind="stable")
        answers = [aligned.opinions.answers[column] for column in order.tolist()]
        return tuple(aligned.table.merged(answers, order, shares, scores))


class Summing(Combiner):
    """Scores by weighted sums of terms that do not depend on the weights, so many at once."""

    def __init_subclass__(cls) -> None:
        """A subclass's own method takes effect, in place of the sums that stood for it."""
        super().__init_subclass__()
        hooks = ("score", "score_all", "combine")
        own = [name for name in hooks if getattr(cls, name) is not getattr(Summing, name)]
        cls.SCORES_BY_SUMS, cls.COMBINES_BY_SUMS = "score" not in own, not own

    @abc.abstractmethod
    def summands(self, opinions: "MemberScores") -> np.ndarray:
        """[sums, members, answers]"""

    def score_of_sums(self, sums: np.ndarray) -> np.ndarray:
        """[sums, answers] to [answers]."""
        return sums[0]

    def weighted_scores(self, summands: np.ndarray, shares: np.ndarray) -> np.ndarray:
        return self.score_of_sums((shares * summands).sum(axis=1))

    def score_all(self, aligned: "Aligned", shares: np.ndarray) -> np.ndarray:
        if not self.SCORES_BY_SUMS:
            return super().score_all(aligned, shares)
        return self.weighted_scores(self.summands(aligned.opinions), shares)

    def score(self, answer: Listed, opinions: Sequence[Opinion]) -> float:
        """The same sums for a single answer, so that a subclass can build on them."""
        rows = [
            (opinion.weight, bool(opinion.listed), opinion.score, opinion.probability)
            for opinion in opinions
        ]
        shares, is_listed, scores, probabilities = np.array(rows, float).reshape(-1, 4).T[..., None]
        kind = LongEvidence if isinstance(answer, LongEvidence) else ShortEvidence
        members = [opinion.member for opinion in opinions]
        column = MemberScores(kind, [answer], members, is_listed > 0, scores, probabilities)
        return self.weighted_scores(self.summands(column), shares).item()


@configurable
class WeightedMean(Summing):
    """The mean of the members' probabilities, after softmax."""

    by_word: bool = False  # Blends each word's start and end probabilities, then multiplies.

    def summands(self, opinions: "MemberScores") -> np.ndarray:
        if not (self.by_word and opinions.kind is ShortEvidence):
            return opinions.probabilities[None]
        columns = [column for column, short in enumerate(opinions.answers) if len(short.spans) == 1]
        values = np.zeros((3, *opinions.probabilities.shape))  # of whole answers, starts, ends
        values[0] = opinions.probabilities
        values[0, :, columns] = 0
        spans = [opinions.answers[column].spans[0] for column in columns]
        firsts, lasts = [span.start for span in spans], [span.end for span in spans]
        for number, member in enumerate(opinions.members):
            shorts = [short for short in member.shorts if len(short.spans) == 1]
            # Sorted, so that each word keeps its highest probability.
            starts = dict(sorted([(s.spans[0].start, s.start_probability) for s in shorts]))
            ends = dict(sorted([(s.spans[-1].end, s.end_probability) for s in shorts]))
            values[1, number, columns] = [starts.get(word, 0.0) for word in firsts]
            values[2, number, columns] = [ends.get(word, 0.0) for word in lasts]
        return values

    def score_of_sums(self, sums: np.ndarray) -> np.ndarray:
        return log_odds_of(sums[0] if len(sums) == 1 else sums[0] + sums[1] * sums[2])


@configurable
class LogitSum(Summing):
    """The weighted sum of the members' scores, before any softmax, over the sum of the weights."""

    def summands(self, opinions: "MemberScores") -> np.ndarray:
        return opinions.scores[None]


@configurable
class RankedSpans(LogitSum):
    """As LogitSum, but a member that lists no spans gives each the score of its candidate."""

    def summands(self, opinions: "MemberScores") -> np.ndarray:
        scores = opinions.scores.copy()
        for own, member in zip(scores, opinions.members, strict=True):
            if opinions.kind is ShortEvidence and not member.shorts:
                for column, short in enumerate(opinions.answers):
                    around = [long.score for long in member.longs if short.lies_in(long.candidate)]
                    own[column] = max(around, default=own[column])
        return scores[None]


@configurable
class SigmoidSum(Summing):
    """The weighted sum of the sigmoid of an answer's score in each member that lists it."""

    def summands(self, opinions: "MemberScores") -> np.ndarray:
        return (opinions.is_listed * sigmoids(opinions.scores))[None]

    def score_of_sums(self, sums: np.ndarray) -> np.ndarray:
        return log_odds_of(sums[0])


@configurable
class SummedTypes(SigmoidSum):
    """As SigmoidSum, but the type logits are the weighted sum of those at each member's best span.

    The weights are not scaled to sum to 1, so thresholds on these logits depend on them.
    """

    def combine(self, members: Sequence[Evidence]) -> Evidence:
        combined, weights = super().combine(members), self.weights_for(len(members))
        rows = [
            np.multiply(weight, member.shorts[0].type_logits)
            for weight, member in zip(weights, members, strict=True)
            if member.shorts and member.shorts[0].type_logits
        ]
        if not rows:
            return combined
        total = tuple(np.sum(rows, axis=0).tolist())
        typed = functools.partial(msgspec.structs.replace, type_logits=total)
        longs, shorts = (tuple(map(typed, own)) for own in (combined.longs, combined.shorts))
        return msgspec.structs.replace(combined, longs=longs, shorts=shorts)


@configurable
class MajorityVote(Summing):
    """Each member votes for its own answer, under its own thresholds, or for a blank.

    An answer's score is its share of the votes minus the blanks'. Members' margins break ties.
    """

    def summands(self, opinions: "MemberScores") -> np.ndarray:
        votes = np.zeros_like(opinions.scores)
        for number, member in enumerate(opinions.members):
            own = member.answer
            assert own
            margin = own.long_score if opinions.kind is LongEvidence else own.short_score
            vote = (1 if margin >= 0 else -1) + 1e-3 * math.tanh(margin / 10)
            votes[number, opinions.is_listed[number] | (margin < 0)] = vote
        return votes[None]

    def longs_of(self, member: Evidence) -> list[LongEvidence]:
        if not member.answer:
            raise NqError(
                f"the evidence for {member.id or member.example_id} holds no answer to vote for"
            )
        around = [candidate for short in member.shorts for candidate in short.within]
        for long in member.longs:
            around += filter(None, (long.parent, long.top_level))
        known: list[Candidate] = [*(long.candidate for long in member.longs), *around]
        chosen = next((place for place in known if place.span == member.answer.long), None)
        if not chosen:
            return []
        score = member.answer.long_score
        vote = LongEvidence(
            candidate=chosen, score=score, logit=score, probability=float(score >= 0)
        )
        return [member.placed(vote)]

    def shorts_of(self, member: Evidence) -> list[ShortEvidence]:
        answer = member.answer
        if not (answer and (answer.shorts or answer.yes_no != "NONE")):
            return []
        same = [short for short in member.shorts if short.spans == answer.shorts]
        return [
            ShortEvidence(
                spans=answer.shorts,
                cut=answer.cut,
                yes_no=answer.yes_no,
                text=same[0].text if same else "",
                within=same[0].within if same else (),
                score=answer.short_score,
                probability=float(answer.short_score >= 0),
            )
        ]


@dataclasses.dataclass(frozen=True)
class MemberScores:
    """Each member's view of some answers of one kind. The arrays are [members, answers]."""

    kind: Kind
    answers: Sequence[Any]
    members: Sequence[Evidence]
    is_listed: np.ndarray
    scores: np.ndarray
    probabilities: np.ndarray


@dataclasses.dataclass(frozen=True)
class Table:
    """All that weighted means need, for the answers of one kind to one or more questions."""

    kind: Kind
    # [entries, probabilities + logits + 5 type probabilities]. An entry is one member's listing of
    # one answer. The first is all 0, and stands for any answer that a member did not list.
    figures: np.ndarray
    entries: np.ndarray  # [members, answers]
    counts: np.ndarray  # [members, answers]: whether the member counts for the answer

    @classmethod
    def joined(cls, tables: Sequence["Table"]) -> "Table":
        offsets = itertools.accumulate((len(table.figures) for table in tables), initial=0)
        entries = [
            np.where(table.entries, table.entries + offset, 0)
            for table, offset in zip(tables, offsets, strict=False)
        ]
        return cls(
            tables[0].kind,
            np.concatenate([table.figures for table in tables]),
            np.concatenate(entries, axis=1, dtype=np.int32),
            np.concatenate([table.counts for table in tables], axis=1),
        )

    def shares(self, weights: Sequence[float]) -> np.ndarray:
        """[members, answers]: the weights of the members that count, scaled to sum to 1."""
        counted = np.array(weights)[:, None] * self.counts
        return counted / counted.sum(axis=0)

    def merged(
        self, answers: Sequence[Any], columns: np.ndarray, shares: np.ndarray, scores: np.ndarray
    ) -> list[Any]:
        """The answers in `columns`, with every figure averaged, so that any rule can follow."""
        entries, shares = self.entries[:, columns], shares[:, columns]
        sums = (shares[..., None] * self.figures[entries]).sum(axis=0)  # [answers, figures]
        listing = (shares * (entries > 0)).sum(axis=0)
        means, types = sums[:, :-_TYPES], sums[:, -_TYPES:]
        means[:, len(_PROBABILITIES[self.kind]) :] /= listing[:, None]
        has_types = types.any(axis=1)
        # Members that left the answer out count as sure that there is none.
        types[:, 0] += np.maximum(0, 1 - listing)
        type_logits = zip(*np.log(np.maximum(types, 1e-30)).T.tolist(), strict=True)
        typed = [
            logits if is_typed else None
            for logits, is_typed in zip(type_logits, has_types.tolist(), strict=True)
        ]
        make = _merged_long if self.kind is LongEvidence else _merged_short
        return list(map(make, answers, scores[columns].tolist(), means.tolist(), typed))


@dataclasses.dataclass(frozen=True)
class Aligned:
    """One question's answers of one kind, in the order in which the members first list them."""

    opinions: MemberScores
    table: Table
    listed: list[Any]  # by entry
    origins: np.ndarray  # [2, answers]: the first member to list each, and where in its list


def _align(
    kind: Kind, members: Sequence[Evidence], lists: Sequence[Sequence], weights: Sequence[float]
) -> Aligned:
    """Only the zeros among the weights matter: such a member's list is left out."""
    floors = [min([answer.score for answer in listed], default=IMPOSSIBLE) for listed in lists]
    lists = [listed if weight else () for listed, weight in zip(lists, weights, strict=True)]
    flat, sizes = list(itertools.chain(*lists)), np.array([len(listed) for listed in lists])
    key: Callable = operator.attrgetter("candidate.span") if kind is LongEvidence else _identity
    found: dict[Hashable, int] = {}
    columns = [found.setdefault(identity, len(found)) for identity in map(key, flat)]
    entries = np.zeros((len(members), len(found)), np.intp)
    entries[np.arange(len(members)).repeat(sizes), columns] = np.arange(1, len(flat) + 1)

    is_listed = entries > 0
    first = is_listed.argmax(axis=0)
    places = entries[first, np.arange(len(found))] - 1
    answers = [flat[place] for place in places.tolist()]
    scores = np.array([0.0, *[answer.score for answer in flat]])[entries]
    scores = np.where(is_listed, scores, np.array(floors)[:, None])
    figures = _figures(kind, flat)
    return Aligned(
        MemberScores(kind, answers, members, is_listed, scores, figures[entries, 0]),
        Table(kind, figures, entries, is_listed | _have_read(kind, members, answers)),
        [None, *flat],
        np.array([first, places - (sizes.cumsum() - sizes)[first]]),
    )


def _identity(short: ShortEvidence) -> Hashable:
    """Members may differ on which of several spans is the likeliest."""
    return frozenset(short.spans) if len(short.spans) > 1 else short.spans, short.yes_no, short.cut


def _merged_long(
    long: LongEvidence, score: float, means: list, types: tuple | None
) -> LongEvidence:
    probability, logit = means
    return msgspec.structs.replace(
        long, score=score, probability=probability, logit=logit, type_logits=types
    )


def _merged_short(
    short: ShortEvidence, score: float, means: list, types: tuple | None
) -> ShortEvidence:
    return msgspec.structs.replace(
        short,
        score=score,
        probability=means[0],
        start_probability=means[1],
        end_probability=means[2],
        start_logit=means[3],
        end_logit=means[4],
        null_start_logit=means[5],
        null_end_logit=means[6],
        type_logits=types,
    )


def _figures(kind: Kind, listed: Sequence[Any]) -> np.ndarray:
    names = _PROBABILITIES[kind] + _LOGITS[kind]
    figures = np.zeros((1 + len(listed), len(names) + _TYPES))
    figures[1:, :-_TYPES] = _matrix(list(map(operator.attrgetter(*names), listed)), len(names))
    typed = [entry for entry, answer in enumerate(listed, 1) if answer.type_logits]
    logits = _matrix([answer.type_logits for answer in listed if answer.type_logits], _TYPES)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    figures[typed, -_TYPES:] = odds / odds.sum(axis=1, keepdims=True)
    return figures


def _matrix(rows: Sequence[tuple], width: int) -> np.ndarray:
    values = itertools.chain.from_iterable(rows)
    return np.fromiter(values, np.float64, len(rows) * width).reshape(-1, width)


def _have_read(kind: Kind, members: Sequence[Evidence], answers: Sequence[Any]) -> np.ndarray:
    """[members, answers]. An answer that lies in no candidate counts as read."""
    places = [(answer.candidate,) if kind is LongEvidence else answer.within for answer in answers]
    candidates = {candidate.index: candidate for around in places for candidate in around}
    by_read = {}
    distinct = {member.read: member for member in members}  # Often all have read the same.
    for read, member in distinct.items():
        unread = {
            index for index, candidate in candidates.items() if not member.has_read(candidate)
        }
        by_read[read] = [
            not (unread and around and all(candidate.index in unread for candidate in around))
            for around in places
        ]
    return np.array([by_read[member.read] for member in members], bool)


def read_by_any(members: Sequence[Evidence]) -> tuple[Span, ...]:
    """Ranges of the indices of the candidates that some member read."""
    ranges = {indices for member in members for indices in member.read}
    return index_ranges([index for indices in ranges for index in range(*indices)])
