"""Members' answers to a question, lined up as arrays, in which the weights play no part."""

import dataclasses
import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import msgspec
import numpy as np

from nq.answers.evidence import Evidence, LongEvidence, ShortEvidence
from nq.answers.window_scores import IMPOSSIBLE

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


@dataclasses.dataclass(frozen=True)
class Opinions:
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
            one if has else None for one, has in zip(type_logits, has_types.tolist(), strict=True)
        ]
        make = _long if self.kind is LongEvidence else _short
        return list(map(make, answers, scores[columns].tolist(), means.tolist(), typed))


@dataclasses.dataclass(frozen=True)
class Aligned:
    """One question's answers of one kind, in the order in which the members first list them."""

    opinions: Opinions
    table: Table
    listed: list[Any]  # by entry
    origins: np.ndarray  # [2, answers]: the first member to list each, and where in its list


def align(
    kind: Kind, members: Sequence[Evidence], lists: Sequence[Sequence], weights: Sequence[float]
) -> Aligned:
    """Only the zeros among the weights matter: such a member's list is left out."""
    floors = [min([one.score for one in listed], default=IMPOSSIBLE) for listed in lists]
    lists = [listed if weight else () for listed, weight in zip(lists, weights, strict=True)]
    flat, sizes = list(itertools.chain(*lists)), np.array([len(listed) for listed in lists])
    key: Callable = operator.attrgetter("candidate.span") if kind is LongEvidence else _identity
    found: dict[Hashable, int] = {}
    columns = [found.setdefault(one, len(found)) for one in map(key, flat)]
    entries = np.zeros((len(members), len(found)), np.intp)
    entries[np.arange(len(members)).repeat(sizes), columns] = np.arange(1, len(flat) + 1)

    is_listed = entries > 0
    first = is_listed.argmax(axis=0)
    places = entries[first, np.arange(len(found))] - 1
    answers = [flat[place] for place in places.tolist()]
    scores = np.array([0.0, *[one.score for one in flat]])[entries]
    scores = np.where(is_listed, scores, np.array(floors)[:, None])
    figures = _figures(kind, flat)
    return Aligned(
        Opinions(kind, answers, members, is_listed, scores, figures[entries, 0]),
        Table(kind, figures, entries, is_listed | _have_read(kind, members, answers)),
        [None, *flat],
        np.array([first, places - (sizes.cumsum() - sizes)[first]]),
    )


def _identity(short: ShortEvidence) -> Hashable:
    """Members may differ on which of several spans is the likeliest."""
    return frozenset(short.spans) if len(short.spans) > 1 else short.spans, short.yes_no


def _long(long: LongEvidence, score: float, means: list, types: tuple | None) -> LongEvidence:
    probability, logit = means
    return msgspec.structs.replace(
        long, score=score, probability=probability, logit=logit, type_logits=types
    )


def _short(short: ShortEvidence, score: float, means: list, types: tuple | None) -> ShortEvidence:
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
    typed = [entry for entry, one in enumerate(listed, 1) if one.type_logits]
    logits = _matrix([one.type_logits for one in listed if one.type_logits], _TYPES)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    figures[typed, -_TYPES:] = odds / odds.sum(axis=1, keepdims=True)
    return figures


def _matrix(rows: Sequence[tuple], width: int) -> np.ndarray:
    values = itertools.chain.from_iterable(rows)
    return np.fromiter(values, np.float64, len(rows) * width).reshape(-1, width)


def _have_read(kind: Kind, members: Sequence[Evidence], answers: Sequence[Any]) -> np.ndarray:
    """[members, answers]. An answer that lies in no candidate counts as read."""
    places = [(one.candidate,) if kind is LongEvidence else one.within for one in answers]
    candidates = {one.index: one for around in places for one in around}
    by_read = {}
    for read, member in {member.read: member for member in members}.items():  # often just one
        unread = {index for index, one in candidates.items() if not member.has_read(one)}
        by_read[read] = [
            not (unread and around and all(one.index in unread for one in around))
            for around in places
        ]
    return np.array([by_read[member.read] for member in members], bool)
