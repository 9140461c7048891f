"""A combiner and the decider that follows it, fitted together on dev."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nq.answers.combine import Aligned, Combiner, Summing, Table, WeightedMean
from nq.answers.decide import Decider, Thresholds, split_into_folds
from nq.answers.evidence import Answer, Evidence, LongEvidence, Mapped, Packed, ShortEvidence
from nq.answers.metrics import AnswerOutcomes, judge_answers, remembering
from nq.answers.rules import Choice, Labels
from nq.answers.window_scores import IMPOSSIBLE
from nq.config.parts import Part, configurable
from nq.data.example import Span, hull

_BLOCK = 256  # Questions. Their arrays fit in a processor's cache.
_ANYWHERE = Span(np.iinfo(np.int32).max, -1)  # YES or NO lies in every candidate.
_NONE = -1  # the column of no answer


Chooser = Callable[[tuple[float, ...]], list[Choice]]  # from weights to each question's Choice

Members = Sequence[Sequence[Evidence]]  # for each question, each member's evidence
_FACTORS = (0.25, 0.5, 2.0, 4.0)


def chooser(
    combiner: Summing, decider: Decider, questions: Sequence[Sequence[Evidence]]
) -> Chooser:
    """It serves any weights that are 0 for the same members as the combiner's own."""
    blocks = [
        _Block(combiner, decider, questions[start : start + _BLOCK])
        for start in range(0, len(questions), _BLOCK)
    ]
    return lambda weights: [choice for block in blocks for choice in block.choices(weights)]


class _Numbers(NamedTuple):
    """What is kept of an Aligned. The answers themselves would take most of the memory."""

    table: Table
    values: np.ndarray  # [sums, members, answers]
    origins: np.ndarray  # [2, answers]
    edges: np.ndarray  # [answers * 2]: the first word of each, and the end of its last

    @classmethod
    def of(cls, combiner: Summing, aligned: Aligned) -> "_Numbers":
        answers = aligned.opinions.answers
        if aligned.table.kind is LongEvidence:
            spans = [long.candidate.span for long in answers]
        else:
            spans = [
                one.spans[0] if len(one.spans) == 1 else hull(one.spans) if one.spans else _ANYWHERE
                for one in answers
            ]
        edges = np.fromiter(itertools.chain.from_iterable(spans), np.int32)
        return cls(aligned.table, combiner._values(aligned.opinions), aligned.origins, edges)


class _Columns:
    """The answers of one kind to a block of questions."""

    def __init__(self, questions: Sequence[_Numbers]) -> None:
        tables, values, origins, edges = zip(*questions, strict=True)
        self.table, self.values = Table.joined(tables), np.concatenate(values, axis=-1)
        self.origins = np.concatenate(origins, axis=-1, dtype=np.int32)
        self.starts, self.ends = np.concatenate([*edges, _ANYWHERE]).reshape(-1, 2).T.copy()
        sizes = np.array([table.entries.shape[1] for table in tables])[:, None]
        places, firsts = np.arange(sizes.max() + 1), sizes.cumsum(axis=0) - sizes
        # [questions, 1 + most answers]: no answer, then each question's columns, then no answer
        self.slots = np.where((places > 0) & (places <= sizes), firsts + places - 1, _NONE)
        self.met: dict[int, Any] = {_NONE: None}  # those chosen so far, as a member listed them


class _Scored:
    """The same under some weights."""

    def __init__(self, columns: _Columns, combiner: Summing, weights: Sequence[float]) -> None:
        self.columns, self.shares = columns, columns.table.shares(weights)
        self.scores = np.append(combiner._total(columns.values, self.shares), -np.inf)  # by column

    def best(self, is_allowed: np.ndarray | bool = True) -> np.ndarray:
        """[questions]: a column. Of equal ones the first wins, as in a stable sort."""
        slots = self.columns.slots
        places = np.where(is_allowed, self.scores[slots], -np.inf).argmax(axis=1)
        return slots[np.arange(len(slots)), places]


class _Block:
    def __init__(
        self, combiner: Summing, decider: Decider, questions: Sequence[Sequence[Evidence]]
    ) -> None:
        self._combiner, self._decider, self._questions = combiner, decider, questions
        # Plain thresholds read only a Choice's spans and scores, and the rest takes most time.
        self._is_plain = not decider.rules and type(decider.thresholds) is Thresholds
        # Those that a Decider would place otherwise than their member did, by row and span.
        self._placed: dict[tuple[int, Span], LongEvidence] = {}
        numbers = []
        for row, members in enumerate(questions):
            longs, shorts = combiner._align(list(members))
            numbers.append((_Numbers.of(combiner, longs), _Numbers.of(combiner, shorts)))
            if not self._is_plain:
                self._place(row, tuple(longs.opinions.answers), tuple(shorts.opinions.answers))
        self._longs, self._shorts = map(_Columns, zip(*numbers, strict=True))

    def choices(self, weights: Sequence[float]) -> list[Choice]:
        longs, shorts = (
            _Scored(one, self._combiner, weights) for one in (self._longs, self._shorts)
        )
        long, short, is_unlisted = self._link(longs, shorts)
        chosen = self._answers(longs, long), self._answers(shorts, short)
        if self._is_plain:
            scores = longs.scores[long].tolist(), shorts.scores[short].tolist()
            choices = list(map(_plain_choice, *chosen, *scores))
        else:
            choices = list(map(self._decider._choice, *chosen))
        combiner = dataclasses.replace(self._combiner, weights=tuple(weights))
        for row in np.flatnonzero(is_unlisted).tolist():  # rare, so done in the plain way
            choices[row] = self._decider._choose(combiner.combine(self._questions[row]))
        return choices

    def _link(self, longs: _Scored, shorts: _Scored) -> tuple[np.ndarray, ...]:
        """The two columns, and whether a span leads that no listed candidate holds."""
        link, long, short = self._decider.link, longs.best(), shorts.best()
        is_unlisted = np.zeros(len(long), bool)
        if link in ("long_around_short", "short_if_likely"):
            around = longs.best(self._contains(self._longs.slots, short[:, None]))
            leads = short != _NONE if link == "long_around_short" else shorts.scores[short] >= 0
            long = np.where(leads & (around != _NONE), around, long)
            is_unlisted = leads & (around == _NONE)
        if link != "independent":
            inside = shorts.best(self._contains(long[:, None], self._shorts.slots))
            short = np.where(long != _NONE, inside, short)
        return long, short, is_unlisted

    def _contains(self, long: np.ndarray, short: np.ndarray) -> np.ndarray:
        longs, shorts = self._longs, self._shorts
        return (longs.starts[long] <= shorts.starts[short]) & (
            shorts.ends[short] <= longs.ends[long]
        )

    def _answers(self, scored: _Scored, chosen: np.ndarray) -> list[Any]:
        columns, met = scored.columns, scored.columns.met
        for row, column in enumerate(chosen.tolist()):
            if column not in met:
                met[column] = self._look_up(columns, row, column)
        answers = [met[column] for column in chosen.tolist()]
        if self._is_plain:
            return answers
        found, chosen = list(filter(None, answers)), chosen[chosen != _NONE]
        merged = iter(columns.table.merged(found, chosen, scored.shares, scored.scores))
        return [one and next(merged) for one in answers]

    def _look_up(self, columns: _Columns, row: int, column: int) -> LongEvidence | ShortEvidence:
        members, (member, place) = self._questions[row], columns.origins[:, column].tolist()
        if columns is self._shorts:
            return self._combiner._shorts(members[member])[place]
        long = self._combiner._longs(members[member])[place]
        return self._placed.get((row, long.candidate.span), long)

    def _place(self, row: int, longs: tuple, shorts: tuple) -> None:
        whole = Evidence(example_id="", question="", read=(), longs=longs, shorts=shorts)
        for long in longs:
            if long.parent and not long.top_level and (placed := whole.placed(long)) != long:
                self._placed[row, long.candidate.span] = placed


def _plain_choice(
    long: LongEvidence | None, short: ShortEvidence | None, long_score: float, short_score: float
) -> Choice:
    return Choice(
        long.candidate.span if long else None,
        long_score if long else IMPOSSIBLE,
        short.spans if short else (),
        short.yes_no if short else "NONE",
        short_score if short else IMPOSSIBLE,
    )


class _Prepared(Mapped[Sequence[Evidence]]):
    """Some rows of the questions, on which weights are quick to try."""

    def __init__(self, questions: Members, rows: Sequence[int], choose: Chooser) -> None:
        super().__init__(questions.__getitem__, rows)
        self.questions, self.rows, self.choose = questions, rows, choose

    def choices(self, combiner: Combiner) -> list[Choice]:
        choices = self.choose(combiner._weights(len(self[0])))
        return [choices[row] for row in self.rows]


@configurable
class Blend(Part):
    combiner: Combiner = WeightedMean()
    decider: Decider = Decider()
    fit_weights: bool = False

    def combine(self, questions: Members) -> list[Evidence]:
        return [self.combiner.combine(members) for members in questions]

    def fit(self, questions: Members, gold: Labels) -> "Blend":
        """Fits the decider and, if asked, tries a few other weights for each member in turn."""
        count = len(questions[0])
        questions, gold = self.prepare(questions), remembering(gold)
        best, best_score = self._fit_decider(questions, gold)
        for member in range(count if count > 2 else 1) if self.fit_weights else ():
            start = best.combiner._weights(count)
            for factor in _FACTORS:
                weights = tuple(w * factor if i == member else w for i, w in enumerate(start))
                combiner = dataclasses.replace(self.combiner, weights=weights)
                trial = dataclasses.replace(self, combiner=combiner)
                fitted, score = trial._fit_decider(questions, gold)
                if score > best_score:
                    best, best_score = fitted, score
        return best

    def cross_validate(self, questions: Members, gold: Labels, folds: int) -> AnswerOutcomes:
        if not (self.fit_weights or self._is_shipped):
            return self.decider.cross_validate(self.combine(questions), gold, folds)
        questions, gold = self.prepare(questions), remembering(gold)
        answers: dict[int, Answer] = {}
        for held, rest in split_into_folds(len(questions), folds):
            fitted = self.fit(_some(questions, rest), [gold[i] for i in rest])
            answers.update(zip(held, fitted._decide(_some(questions, held)), strict=True))
        return judge_answers(gold, (answers[i] for i in range(len(questions)))).at(0)

    @property
    def _combines_as_shipped(self) -> bool:
        """If not, a subclass may expect every call, and real lists."""
        return type(self) is Blend and type(self.combiner).combine is Combiner.combine

    @property
    def _is_shipped(self) -> bool:
        is_summing = type(self.combiner).score is Summing.score
        return self._combines_as_shipped and is_summing and type(self.decider) is Decider

    def unpack(self, questions: Iterable[Sequence[Packed]]) -> Members:
        """If possible, a member's evidence is unpacked only while it is read."""
        lazy = [Mapped(Packed.unpack, members) for members in questions]
        return lazy if self._combines_as_shipped else [list(members) for members in lazy]

    def combine_lazily(self, questions: Members) -> Sequence[Evidence]:
        """As `combine`. If possible, a question is combined only while it is read."""
        if not self._combines_as_shipped:
            return self.combine(questions)
        return Mapped(self.combiner.combine, questions)

    def prepare(self, questions: Members) -> Members:
        counts = set(map(len, questions))
        if isinstance(questions, _Prepared) or not self._is_shipped or len(counts) != 1:
            return questions
        if self.decider._reads_all_evidence:  # The quick trials score only what they choose.
            return questions
        assert isinstance(self.combiner, Summing)
        # One search's trials are kept, since that on the next fold repeats many of them.
        keep = functools.lru_cache(1 + len(_FACTORS) * counts.pop())
        choose = keep(chooser(self.combiner, self.decider, questions))
        return _Prepared(questions, range(len(questions)), choose)

    def _decide(self, questions: Members) -> list[Answer]:
        if isinstance(questions, _Prepared):
            return self.decider._answer(questions.choices(self.combiner))
        return self.decider.decide(self.combine(questions))

    def judge(self, questions: Members, gold: Labels) -> AnswerOutcomes:
        if isinstance(questions, _Prepared):
            return judge_answers(gold, self._decide(questions)).at(0)
        return self.decider.judge(self.combine(questions), gold)

    def _fit_decider(self, questions: Members, gold: Labels) -> tuple["Blend", float]:
        if isinstance(questions, _Prepared):
            decider, answers = self.decider._fit_and_answer(questions.choices(self.combiner), gold)
            outcomes = judge_answers(gold, answers).at(0)
        else:
            evidence = self.combine(questions)
            decider = self.decider.fit(evidence, gold)
            outcomes = decider.judge(evidence, gold)
        return dataclasses.replace(self, decider=decider), outcomes.headline(decider.metric)


def _some(questions: Members, rows: list[int]) -> Members:
    if isinstance(questions, _Prepared):
        rows = [questions.rows[row] for row in rows]
        return _Prepared(questions.questions, rows, questions.choose)
    return [questions[row] for row in rows]
