"""Keeps each question's outcome in the runs of docs/results.md, so that any two can be paired.

python tools/outcomes.py add best 0 mixed-test.jsonl.xz predictions.json
python tools/outcomes.py show 'v2_tags:mixed-test - best:mixed-test' [SUBSET]

`add` takes a run's name and seed. `show` takes a sum of runs, each the mean of its seeds, and gives
its long and short F1 as given. A subset is one of SUBSETS, or a count of the first questions.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from nq.answers.metrics import AnswerOutcomes, Outcomes, has_long
from nq.answers.scoring import evaluation, intervals
from nq.answers.scoring.predictions import read_gold, read_predictions
from nq.data.readers.reading import Source, read_examples

FILE = Path(__file__).resolve().parents[1] / "docs" / "outcomes.json"
SUBSETS = ("table-or-list", *evaluation.ANSWER_TYPES)
# One letter a question, by whether it has an answer, is given one, and its best answer is right.
_LETTERS = {
    "R": (True, True, True),
    "W": (True, True, False),
    "r": (True, False, True),
    "w": (True, False, False),
    "S": (False, True, False),  # spurious
    ".": (False, False, False),
}


def add(run: str, seed: str, pages: str, predictions: str) -> None:
    kept, source = json.loads(FILE.read_text()), Source.of(pages)
    name, gold = Path(pages).name.partition(".")[0], read_gold(source)
    read = read_predictions(predictions)
    judged = read.judge(gold)
    letters = list(map(_letters, judged, judged.at(read.threshold)))
    kept["runs"].setdefault(f"{run}:{name}", {})[seed] = letters
    subsets: dict[str, str] = dict.fromkeys(SUBSETS, "")
    for page in read_examples(source):
        labels = gold[page.example_id]
        longs = [annotation.long for annotation in page.annotations or () if annotation.long]
        own = {evaluation.answer_type(labels)}
        if has_long(labels) and page.words[longs[0].start] != "<P>":
            own.add("table-or-list")
        subsets = {subset: mask + str(int(subset in own)) for subset, mask in subsets.items()}
    kept["subsets"][name] = subsets
    FILE.write_text(json.dumps(kept, indent=1, sort_keys=True) + "\n")


def show(formula: str, subset: str = "") -> str:
    """Every term gets the same resampled questions, so the interval is paired."""
    kept, words = json.loads(FILE.read_text()), ["+", *formula.split()]
    values, samples = np.zeros(2), np.zeros((2, intervals.RESAMPLES))
    for sign, name in zip(words[::2], words[1::2], strict=True):
        rows: Any = slice(int(subset) if subset.isdigit() else None)
        if subset in SUBSETS:
            rows = np.array(list(kept["subsets"][name.partition(":")[2]][subset])) == "1"
        seeds = kept["runs"][name].values()
        for letters in seeds:
            given = AnswerOutcomes(*(_outcomes(kind)[rows] for kind in letters))
            weight = float(f"{sign}1") / len(seeds)
            scores = _long_and_short(intervals.sampled(given.f1_terms()))
            values += weight * np.array([own.score for own in scores])
            samples += weight * np.array([own.samples for own in scores])
    style = "+.3f" if len(words) > 2 else ".3f"
    bounds = ((f1, *intervals.interval_of(own)) for f1, own in zip(values, samples, strict=True))
    return " | ".join(f"{f1:{style}} ({low:{style}} to {high:{style}})" for f1, low, high in bounds)


def _letters(best: Outcomes, given: Outcomes) -> str:
    letter_of = {flags: letter for letter, flags in _LETTERS.items()}
    questions = zip(best.has_gold, given.answered, best.correct, strict=True)
    return "".join(letter_of[flags] for flags in questions)


def _outcomes(letters: str) -> Outcomes:
    has_gold, answered, is_right = np.array([_LETTERS[letter] for letter in letters]).T
    return Outcomes(has_gold, answered, answered & is_right, answered & is_right, 0.0 * has_gold)


def _long_and_short(figures: dict) -> list:
    return [figures["long-f1"], figures["short-f1"]]


if __name__ == "__main__":
    if sys.argv[1:2] == ["add"]:
        add(*sys.argv[2:])
    else:
        print(show(*sys.argv[2:]) if sys.argv[1:2] == ["show"] else __doc__)
