"""A combiner and the decider that follows it, fitted together on dev."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence

from nq.answers._ensembling.packed import Mapped, Packed
from nq.answers._ensembling.trials import Chooser, chooser
from nq.answers.combine import Combiner, WeightedMean, _Summing
from nq.answers.decide import Decider, split_into_folds
from nq.answers.evidence import Answer, Evidence
from nq.answers.rules import Choice, Labels
from nq.answers.scoring.metrics import AnswerOutcomes, _remembering, judge_answers
from nq.config.parts import Part, configurable

Members = Sequence[Sequence[Evidence]]  # for each question, each member's evidence
_FACTORS = (0.25, 0.5, 2.0, 4.0)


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
        questions, gold = self._prepare(questions), _remembering(gold)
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
        questions, gold = self._prepare(questions), _remembering(gold)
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
        is_summing = type(self.combiner).score is _Summing.score
        return self._combines_as_shipped and is_summing and type(self.decider) is Decider

    def _unpack(self, questions: Iterable[Sequence[Packed]]) -> Members:
        """If possible, a member's evidence is unpacked only while it is read."""
        lazy = [Mapped(Packed.unpack, members) for members in questions]
        return lazy if self._combines_as_shipped else [list(members) for members in lazy]

    def _combine_lazily(self, questions: Members) -> Sequence[Evidence]:
        """As `combine`. If possible, a question is combined only while it is read."""
        if not self._combines_as_shipped:
            return self.combine(questions)
        return Mapped(self.combiner.combine, questions)

    def _prepare(self, questions: Members) -> Members:
        counts = set(map(len, questions))
        if isinstance(questions, _Prepared) or not self._is_shipped or len(counts) != 1:
            return questions
        if self.decider._reads_all_evidence:  # The quick trials score only what they choose.
            return questions
        assert isinstance(self.combiner, _Summing)
        # One search's trials are kept, since that on the next fold repeats many of them.
        keep = functools.lru_cache(1 + len(_FACTORS) * counts.pop())
        choose = keep(chooser(self.combiner, self.decider, questions))
        return _Prepared(questions, range(len(questions)), choose)

    def _decide(self, questions: Members) -> list[Answer]:
        if isinstance(questions, _Prepared):
            return self.decider._answer(questions.choices(self.combiner))
        return self.decider.decide(self.combine(questions))

    def _judge(self, questions: Members, gold: Labels) -> AnswerOutcomes:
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
