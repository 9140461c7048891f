"""Fits a no-training recipe's Calibration and thresholds on its evidence, and prints them as gin.

python tools/fit_calibration.py recipes/zero_shot_small.gin \\
    mixed-dev.jsonl.xz dev/evidence.jsonl train.csv own/evidence.jsonl squad.json sq/evidence.jsonl

The weights are fitted on dev, counted twice, and on every second question of the spreadsheet. The
short answer's also take every second one of SQuAD 2.0, where a passage may fit and yet hold no
answer. The thresholds have the best cross-validated F1 on dev.
"""

import dataclasses
import itertools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import logit

from nq.answers.decide import Decider, split_into_folds
from nq.answers.evidence import Evidence
from nq.answers.scoring.gold import read_gold
from nq.answers.scoring.metrics import judge_answers
from nq.data.readers.reading import Source
from nq.pipeline.tuning import with_gold
from nq.recipes.loading import load

_PROBABILITIES = np.arange(0.05, 0.96, 0.05)


def labelled(gold: str, path: str) -> list[tuple[Evidence, Sequence]]:
    questions, labels = with_gold([path], read_gold(Source.of(gold)))
    return [(members[0], one) for members, one in zip(questions, labels, strict=True)]


def main(recipe: str, *paths: str) -> None:
    decider = load(Decider, [recipe])
    dev, own, squad = map(labelled, paths[::2], paths[1::2])

    def calibration(questions: Sequence[tuple]) -> Any:
        return decider.fit(*zip(*questions, strict=True)).rules[-1]

    def fitted(rows: Sequence[int]) -> Decider:
        pages = own[::2] + 2 * [dev[row] for row in rows]
        short = calibration(pages + squad[::2]).short_weights
        rule = dataclasses.replace(calibration(pages), short_weights=short)
        return dataclasses.replace(decider, rules=(*decider.rules[:-1], rule))

    folds = [(held, fitted(rows)) for held, rows in split_into_folds(len(dev), 5)]
    labels = [dev[row][1] for held, _ in folds for row in held]

    def f1(pair: tuple[float, float]) -> float:
        thresholds = dataclasses.replace(decider.thresholds, long=pair[0], short=pair[1])
        answers = [
            answer
            for held, one in folds
            for answer in dataclasses.replace(one, thresholds=thresholds).decide(
                dev[row][0] for row in held
            )
        ]
        return judge_answers(labels, answers).at(0).headline("nq_eval")

    best = max(itertools.product(logit(_PROBABILITIES).round(2).tolist(), repeat=2), key=f1)
    for name, weights in fitted(range(len(dev))).rules[-1].settings():
        print(f"Calibration.{name} = {np.round(weights, 3).tolist()}")
    print(f"Thresholds.long = {best[0]}\nThresholds.short = {best[1]}  # mean F1 {f1(best):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
