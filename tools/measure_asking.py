"""Measures nq.ask: its time on a spreadsheet's questions, and its calibration.

python tools/measure_asking.py time test.csv --every=8
python tools/measure_asking.py calibration dev.jsonl --evidence=runs/zero/evidence.jsonl
"""

import csv
import io
import os
import time
from collections.abc import Iterator

import numpy as np
from absl import app, flags, logging

import nq
from nq.answers.evidence import EvidenceFile
from nq.answers.metrics import judge_answers
from nq.answers.scoring.predictions import read_gold
from nq.data.readers.reading import Source
from nq.system import files

GIN_FILES = flags.DEFINE_multi_string("gin_file", [], "As for nq.ask.")
EVERY = flags.DEFINE_integer("every", 1, "Take every so many of the questions.")
COLLECTION = flags.DEFINE_multi_string("collection", [], "As for nq.predict.")
EVIDENCE = flags.DEFINE_string("evidence", None, "What nq.predict wrote.")
_BINS = 10


def seconds(path: str) -> Iterator[str]:
    """Each page is read anew, as when one question is asked."""
    answerer, rows = nq.Answerer(gin_files=GIN_FILES.value), _rows(path)
    answerer.ask(*rows[-1])
    started = time.perf_counter()
    for question, page in rows:
        answerer.ask(question, page)
    yield f"{(time.perf_counter() - started) / len(rows):.2f} s a question, over {len(rows)}"


def calibration(path: str) -> Iterator[str]:
    """The mean gap between probability and share right, in equal bins, weighted by their sizes."""
    gold, evidence = (
        read_gold(Source.of(path, collection=tuple(COLLECTION.value))),
        EvidenceFile(EVIDENCE.value).by_id(),
    )
    evidence = {key: found for key, found in evidence.items() if key in gold}
    answers = [question.answer for question in evidence.values() if question.answer]
    judged = judge_answers([gold[key] for key in evidence], answers)
    for kind, outcomes in judged._asdict().items():
        said = np.array([getattr(answer, f"{kind}_probability") for answer in answers], float)
        known = ~np.isnan(said)
        bins = np.minimum(said[known] * _BINS, _BINS - 1).astype(int)
        gaps = np.bincount(bins, (said - outcomes.correct)[known])
        yield f"{kind}: an error of {np.abs(gaps).sum() / known.sum():.3f}, over {known.sum()}"


def _rows(path: str) -> list[tuple[str, str]]:
    table = csv.DictReader(io.StringIO(files.read_text(path), newline=""))
    rows = list(table)
    root = os.path.dirname(path)
    return [(row["question"], os.path.join(root, row["document"])) for row in rows[:: EVERY.value]]


def main(arguments: list[str]) -> None:
    measures = {"time": seconds, "calibration": calibration}
    if len(arguments) != 3 or arguments[1] not in measures:
        raise app.UsageError(f"give one of {', '.join(measures)}, and a file of questions")
    logging.set_verbosity(logging.WARNING)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    for line in measures[arguments[1]](arguments[2]):
        print(line, flush=True)


if __name__ == "__main__":
    app.run(main)
