"""Fits a no-training recipe's Calibration on its evidence, and prints the weights as gin.

python tools/fit_calibration.py page recipes/zero_shot_small.gin \\
    mixed-dev.jsonl.xz dev/evidence.jsonl train.csv own/evidence.jsonl squad.json sq/evidence.jsonl
python tools/fit_calibration.py collection recipes/zero_shot_v2.gin GOLD EVIDENCE...

A page's weights are fitted on dev, counted twice, and on every second question of the spreadsheet.
The short answer's also take every second one of SQuAD 2.0, where a passage may fit and yet hold no
answer. A collection's are fitted on what make_collections.py writes.
"""

import sys
from pathlib import Path

import numpy as np

from nq.answers.decide import Decider
from nq.answers.scoring.predictions import read_gold
from nq.data.readers.reading import Source
from nq.pipeline.tuning import with_gold
from nq.recipes.loading import load


def labelled(gold: str, path: str) -> list[tuple]:
    corpus = Path(gold).with_suffix(".corpus.jsonl")
    source = Source.of(gold, collection=(str(corpus),) if corpus.exists() else ())
    return list(zip(*with_gold(path, read_gold(source)), strict=True))


def main(kind: str, recipe: str, *paths: str) -> None:
    decider, sets = load(Decider, [recipe]), list(map(labelled, paths[::2], paths[1::2]))
    if kind == "page":
        dev, own, squad = sets
        pages = own[::2] + 2 * dev
        by_name = {"long_weights": pages, "short_weights": pages + squad[::2]}
    else:
        pooled = [question for own in sets for question in own]
        by_name = dict.fromkeys(("collection_long_weights", "collection_short_weights"), pooled)
    for name, questions in by_name.items():
        calibration = decider.fit(*zip(*questions, strict=True)).rules[-1]
        print(f"Calibration.{name} = {np.round(getattr(calibration, name), 3).tolist()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
