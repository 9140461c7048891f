"""Fits a no-training recipe's Calibration on its evidence, and prints the weights as gin.

python tools/fit_calibration.py recipes/zero_shot_small.gin \\
    mixed-dev.jsonl.xz dev/evidence.jsonl train.csv own/evidence.jsonl squad.json sq/evidence.jsonl

The weights are fitted on dev, counted twice, and on every second question of the spreadsheet. The
short answer's also take every second one of SQuAD 2.0, where a passage may fit and yet hold no
answer.
"""

import sys

import numpy as np

from nq.answers.decide import Decider
from nq.answers.scoring.predictions import read_gold
from nq.data.readers.reading import Source
from nq.pipeline.tuning import with_gold
from nq.recipes.loading import load


def labelled(gold: str, path: str) -> list[tuple]:
    evidence, labels = with_gold(path, read_gold(Source.of(gold)))
    return list(zip(evidence, labels, strict=True))


def main(recipe: str, *paths: str) -> None:
    decider = load(Decider, [recipe])
    dev, own, squad = map(labelled, paths[::2], paths[1::2])
    pages = own[::2] + 2 * dev
    for name, questions in (("long_weights", pages), ("short_weights", pages + squad[::2])):
        calibration = decider.fit(*zip(*questions, strict=True)).rules[-1]
        print(f"Calibration.{name} = {np.round(getattr(calibration, name), 3).tolist()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
