"""All that a report shows, and the one HTML file that holds it."""

import base64
import collections
import dataclasses
import gzip
import hashlib
import string
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

import msgspec
import numpy as np

from nq.answers import metrics, output_files
from nq.answers.evidence import Answer, Evidence, EvidenceFile
from nq.answers.metrics import AnswerOutcomes, Gold, Outcomes
from nq.answers.scoring import intervals
from nq.answers.scoring.evaluation import text_scores
from nq.answers.scoring.predictions import check_overlap, read_gold
from nq.answers.scoring.stored_answers import as_in_evidence
from nq.answers.scoring.text_scores import TextScores, read_gold_texts
from nq.answers.window_scores import IMPOSSIBLE
from nq.data.example import Example, shown_id
from nq.data.readers.labelling import PageReader
from nq.data.readers.reading import Source, has_pages, own_questions_of, read_examples
from nq.reporting.questions import (
    LENGTHS,
    SUCCESSES,
    UNJUDGED,
    VERDICTS,
    Attempt,
    OwnWording,
    describe,
)
from nq.system import console, files
from nq.system.errors import NqError, printable

_CURVE_POINTS = 200
_BLANK = Answer(long_score=IMPOSSIBLE, short_score=IMPOSSIBLE)
_Scores = Sequence[AnswerOutcomes | TextScores]
_FACETS = {"kind": "Candidate kind", "type": "Answer type", "length": "Page length"}

# The page's scripts. Each uses those before it.
_SCRIPTS = ("elements", "search", "filters", "overview", "cards", "tables", "view")


@dataclasses.dataclass(frozen=True)
class _Run:
    path: str
    evidence: Mapping[int, Evidence]
    judged: AnswerOutcomes  # whatever the scores, in the gold's order
    given: AnswerOutcomes

    @classmethod
    def read(cls, path: str, gold: Gold) -> "_Run":
        evidence = EvidenceFile(path).by_id()
        check_overlap(path, evidence, gold, "count as blank")
        answers = dict.fromkeys(gold, _BLANK)
        for example_id in evidence.keys() & gold.keys():
            if not (answer := evidence[example_id].answer):
                raise NqError.at(path, f"the evidence for {shown_id(example_id)} holds no answer")
            answers[example_id] = answer
        judged = metrics.judge_answers(gold.values(), answers.values())
        known = gold.keys() | getattr(gold, "absent", set())
        evidence = {key: found for key, found in evidence.items() if key in known}
        return cls(path, evidence, judged, judged.at(0))

    def attempt(self, key: int) -> Attempt:
        found = self.evidence.get(key)
        return Attempt(found, found.answer if found and found.answer else _BLANK)


def report_contents(source: Source, evidence_paths: Sequence[str]) -> dict[str, Any]:
    source = as_in_evidence(source, evidence_paths)
    gold, texts = read_gold(source), read_gold_texts(source)
    runs = [_Run.read(path, gold) for path in evidence_paths]
    as_text = [text_scores(source, texts, _answers(run)) for run in runs if texts]
    not_in_page = [key for key in texts if key in getattr(gold, "absent", ())]
    asked = {int(own.id): own for own in own_questions_of(source)}
    pages = PageReader(source.read_as)

    def question(key: int, page: Example | None = None) -> dict[str, Any]:
        own = None
        if page and key in texts:
            read, answers = pages.read(asked[key].page), tuple(map(str, texts[key]))
            own = OwnWording(asked[key].text, answers, read.document.shown, read.excerpt)
        return describe(key, gold.get(key, ()), [run.attempt(key) for run in runs], page, own)

    described = {}
    if with_pages := has_pages(source):
        for example in read_examples(source.labelled(), "Reading pages"):
            if (key := example.example_id) in gold:
                described[key] = question(key, example)
    else:
        console.notice(f"{source} holds no pages, so the report has no passages and no page kinds")
    questions = [described.get(key) or question(key) for key in gold]
    for key in not_in_page:  # They come last, so that the others line up with the runs' outcomes.
        document = pages.read(asked[key].page).document
        questions.append(question(key, document.example(asked[key].text, key)))
    facets = _FACETS if with_pages else {"type": _FACETS["type"]}
    scored: list[_Scores] = [
        [run.given, *as_text[number : number + 1]] for number, run in enumerate(runs)
    ]
    return {
        "gold": printable(str(source)),
        "verdicts": VERDICTS,
        "successes": SUCCESSES,
        "unjudged": UNJUDGED,
        "runs": list(map(_summary, runs, scored)),
        "difference": _difference(*scored) if runs[1:] else None,
        "facets": [_facet(key, title, questions, runs) for key, title in facets.items()],
        "questions": questions,
    }


def report_page(contents: dict[str, Any]) -> bytes:
    def read(name: str) -> str:
        return (resources.files("nq.reporting.web") / name).read_text(encoding="utf-8")

    packed = gzip.compress(msgspec.json.encode(contents), 6, mtime=0)
    script = '"use strict";\n' + "\n".join(read(f"{name}.js") for name in _SCRIPTS)
    # In base64, no page text can end its element. The script sets text only, and the hash lets no
    # other script run.
    fields = {
        "data": base64.b64encode(packed).decode(),
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "styles": read("report.css"),
    }
    return string.Template(read("report.html")).substitute(fields).encode()


def is_report(path: str) -> bool:
    with files.reading(path) as file:
        return b"<title>nq report</title>" in file.read(1000)


def _answers(run: _Run) -> dict[int, Answer]:
    """Also for the questions whose gold answer is not in the page."""
    return {key: found.answer for key, found in run.evidence.items() if found.answer}


def _difference(first: _Scores, second: _Scores) -> dict[str, intervals.Difference]:
    gaps = (intervals.compare(a, b) for a, b in zip(first, second, strict=True))
    return {name: gap for found in gaps for name, gap in found.items()}


def _summary(run: _Run, scored: _Scores) -> dict[str, Any]:
    with_intervals = {
        name: (scores.f1_scores()[name], *bounds)
        for scores in scored
        for name, bounds in intervals.intervals(scores).items()
    }
    return {
        "path": printable(run.path),
        "scores": with_intervals,
        "trainedOn": intervals.count_trained_on(run.evidence.values()),
        "curves": list(map(_curve, run.judged, run.given)),
        "thresholds": output_files.thresholds(run.path),
    }


def _curve(outcomes: Outcomes, given: Outcomes) -> dict[str, Any]:
    _, precision, recall = metrics.curve(outcomes)
    points = np.stack([recall, precision], axis=1)[recall > 0]
    kept = np.unique(np.linspace(0, len(points) - 1, min(len(points), _CURVE_POINTS)).astype(int))
    correct = int(given.correct.sum())
    chosen = [correct / max(1, int(total.sum())) for total in (given.has_gold, given.answered)]
    return {"points": points[kept].round(4).tolist(), "chosen": chosen}


def _facet(key: str, title: str, questions: Sequence[dict], runs: Sequence[_Run]) -> dict[str, Any]:
    values = np.array([question[key] for question in questions])
    counts = collections.Counter(values.tolist())
    names = [name for name in LENGTHS if name in counts]
    if not names:  # Only lengths have an order of their own.
        names = [name for name, _ in counts.most_common()]

    def f1(outcomes: Outcomes) -> float | None:
        return metrics.f1(outcomes.f1_terms("nq_eval")) if outcomes.has_gold.any() else None

    scored = values[: len(runs[0].given.long.scores)]
    groups = [
        [
            name,
            counts[name],
            *(f1(outcomes[scored == name]) for run in runs for outcomes in run.given),
        ]
        for name in names
    ]
    return {"key": key, "title": title, "groups": groups}
