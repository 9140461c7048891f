"""A combiner and the decider that follows it, fitted together on dev."""

import dataclasses
from collections.abc import Sequence

from nq.answers.combine import Combiner, WeightedMean
from nq.answers.decide import Decider, split_into_folds
from nq.answers.evidence import Answer, Evidence
from nq.answers.rules import Labels
from nq.answers.scoring.metrics import AnswerOutcomes, judge_answers
from nq.config.parts import Part, configurable

Members = Sequence[Sequence[Evidence]]  # for each question, each member's evidence
_FACTORS = (0.25, 0.5, 2.0, 4.0)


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
        best, best_score = self._fit_decider(questions, gold)
        for member in range(count if count > 2 else 1) if self.fit_weights else ():
            start = best.combiner.weights or (1.0,) * count
            for factor in _FACTORS:
                weights = tuple(w * factor if i == member else w for i, w in enumerate(start))
                combiner = dataclasses.replace(self.combiner, weights=weights)
                trial = dataclasses.replace(self, combiner=combiner)
                fitted, score = trial._fit_decider(questions, gold)
                if score > best_score:
                    best, best_score = fitted, score
        return best

    def cross_validate(self, questions: Members, gold: Labels, folds: int) -> AnswerOutcomes:
        if not self.fit_weights:
            return self.decider.cross_validate(self.combine(questions), gold, folds)
        answers: dict[int, Answer] = {}
        for held, rest in split_into_folds(len(questions), folds):
            fitted = self.fit([questions[i] for i in rest], [gold[i] for i in rest])
            decided = fitted.decider.decide(fitted.combine([questions[i] for i in held]))
            answers.update(zip(held, decided, strict=True))
        return judge_answers(gold, (answers[i] for i in range(len(questions)))).at(0)

    def _fit_decider(self, questions: Members, gold: Labels) -> tuple["Blend", float]:
        evidence = self.combine(questions)
        decider = self.decider.fit(evidence, gold)
        score = decider.judge(evidence, gold).headline(decider.metric)
        return dataclasses.replace(self, decider=decider), score
