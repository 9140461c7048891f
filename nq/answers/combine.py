"""Several models' evidence about a question, combined into one.

A member that did not read a candidate does not count for it, or for the spans in it. One that read
it but did not list an answer gives it a probability of 0, and its own lowest listed score.
"""

import abc
import collections
import dataclasses
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from nq.answers.evidence import Candidate, Evidence, LongEvidence, ShortEvidence, index_ranges
from nq.answers.window_scores import IMPOSSIBLE, log_odds, sigmoid, softmax
from nq.config.parts import NonNegative, Part, configurable
from nq.system.errors import NqError

Listed = TypeVar("Listed", LongEvidence, ShortEvidence)
_AVERAGED = ("logit", "start_logit", "end_logit", "null_start_logit", "null_end_logit")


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

    @abc.abstractmethod
    def score(self, answer: Listed, opinions: Sequence[Opinion]) -> float:
        """The combined score, where 0 is even odds."""

    def combine(self, members: Sequence[Evidence]) -> Evidence:
        self.check_members(len(members))
        read = [i for member in members for indices in member.read for i in range(*indices)]
        longs = self._merge(members, [self._longs(m) for m in members], lambda x: x.candidate.span)
        shorts = self._merge(
            members, [self._shorts(m) for m in members], lambda x: (x.spans, x.yes_no)
        )
        return Evidence(
            example_id=members[0].example_id,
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

    def _merge(
        self,
        members: Sequence[Evidence],
        lists: Sequence[Sequence[Listed]],
        key: Callable[[Listed], Hashable],
    ) -> tuple[Listed, ...]:
        weights = self.weights or (1.0,) * len(members)
        floors = [min((one.score for one in listed), default=IMPOSSIBLE) for listed in lists]
        found: dict[Hashable, dict[int, Listed]] = collections.defaultdict(dict)
        for number, listed in enumerate(lists):
            for one in listed if weights[number] else ():
                found[key(one)][number] = one
        merged = []
        for by_member in found.values():
            answer = next(iter(by_member.values()))
            places = (answer.candidate,) if isinstance(answer, LongEvidence) else answer.within
            voters = [
                number
                for number, member in enumerate(members)
                if number in by_member or not places or any(map(member.has_read, places))
            ]
            total = sum(weights[number] for number in voters)
            opinions = [
                Opinion(
                    weights[number] / total,
                    members[number],
                    by_member.get(number),
                    by_member[number].score if number in by_member else floors[number],
                )
                for number in voters
            ]
            fields = {**_means(answer, opinions), "score": self.score(answer, opinions)}
            merged.append(msgspec.structs.replace(answer, **fields))
        return tuple(sorted(merged, key=lambda one: -one.score))


@configurable
class WeightedMean(Combiner):
    """The mean of the members' probabilities, after softmax."""

    by_word: bool = False  # Blends each word's start and end probabilities, then multiplies.

    def score(self, answer: Listed, opinions: Sequence[Opinion]) -> float:
        if not (self.by_word and isinstance(answer, ShortEvidence) and answer.spans):
            return log_odds(sum(opinion.weight * opinion.probability for opinion in opinions))
        start = end = 0.0
        for opinion in opinions:
            shorts = [short for short in opinion.member.shorts if short.spans]
            starts = [
                s.start_probability for s in shorts if s.spans[0].start == answer.spans[0].start
            ]
            ends = [s.end_probability for s in shorts if s.spans[-1].end == answer.spans[-1].end]
            start += opinion.weight * max(starts, default=0.0)
            end += opinion.weight * max(ends, default=0.0)
        return log_odds(start * end)


@configurable
class LogitSum(Combiner):
    """The weighted sum of the members' scores, before any softmax, over the sum of the weights."""

    def score(self, answer: Listed, opinions: Sequence[Opinion]) -> float:
        return sum(opinion.weight * opinion.score for opinion in opinions)


@configurable
class RankedSpans(LogitSum):
    """As LogitSum, but a member that lists no spans gives each the score of its candidate."""

    def score(self, answer: Listed, opinions: Sequence[Opinion]) -> float:
        if isinstance(answer, ShortEvidence):
            opinions = [self._by_candidate(answer, opinion) for opinion in opinions]
        return super().score(answer, opinions)

    @staticmethod
    def _by_candidate(short: ShortEvidence, opinion: Opinion) -> Opinion:
        around = [long.score for long in opinion.member.longs if short.lies_in(long.candidate)]
        is_ranker = around and not opinion.member.shorts
        return dataclasses.replace(opinion, score=max(around)) if is_ranker else opinion


@configurable
class SigmoidSum(Combiner):
    """The weighted sum of the sigmoid of an answer's score in each member that lists it."""

    def score(self, answer: Listed, opinions: Sequence[Opinion]) -> float:
        return log_odds(sum(one.weight * sigmoid(one.score) for one in opinions if one.listed))


@configurable
class MajorityVote(Combiner):
    """Each member votes for its own answer, under its own thresholds, or for a blank.

    An answer's score is its share of the votes minus the blanks'. Members' margins break ties.
    """

    def score(self, answer: Listed, opinions: Sequence[Opinion]) -> float:
        total = 0.0
        for opinion in opinions:
            own = opinion.member.answer
            assert own
            margin = own.long_score if isinstance(answer, LongEvidence) else own.short_score
            if opinion.listed or margin < 0:
                total += opinion.weight * (
                    (1 if margin >= 0 else -1) + 1e-3 * math.tanh(margin / 10)
                )
        return total

    def _longs(self, member: Evidence) -> list[LongEvidence]:
        if not member.answer:
            raise NqError(f"the evidence for {member.example_id} holds no answer to vote for")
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


def _means(answer: Listed, opinions: Sequence[Opinion]) -> dict[str, Any]:
    """The other figures, so that any rule can follow any combiner."""
    listing = [(one.weight, one.listed) for one in opinions if one.listed]
    total = sum(weight for weight, _ in listing)
    means: dict[str, Any] = {}
    for name in answer.__struct_fields__:
        if name.endswith("probability") or name in _AVERAGED:
            mean = sum(weight * getattr(listed, name) for weight, listed in listing)
            means[name] = mean / total if name in _AVERAGED else mean
    typed = [(weight, listed.type_logits) for weight, listed in listing if listed.type_logits]
    if typed:
        # Members that left the answer out count as sure that there is none.
        probabilities = sum(weight * softmax(logits) for weight, logits in typed)
        probabilities = probabilities + np.array([max(0, 1 - total), 0, 0, 0, 0])
        means["type_logits"] = tuple(np.log(np.maximum(probabilities, 1e-30)).tolist())
    return means
