"""All that a report shows, as one JSON document."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nq.answers.evidence import Answer, Evidence, EvidenceFile
from nq.answers.scoring import evaluation, intervals, metrics
from nq.answers.scoring._files import as_answered, text_scores
from nq.answers.scoring._text_scores import TextScores, read_gold_texts
from nq.answers.scoring.gold import read_gold
from nq.answers.scoring.metrics import AnswerOutcomes, Gold, Label, Outcomes
from nq.answers.scoring.predictions import check_overlap
from nq.answers.window_scores import IMPOSSIBLE
from nq.data._ids import shown_id
from nq.data._questions.pages import Pages
from nq.data._questions.question import OwnQuestion
from nq.data.example import Example, Span
from nq.data.readers.reading import Source, _own_questions_of, has_pages, read_examples
from nq.data.words import TAG
from nq.reporting import passages
from nq.reporting.verdicts import SUCCESSES, VERDICTS, verdict, was_gold_read, word_spans
from nq.system import console
from nq.system.errors import NqError, printable

_CURVE_POINTS = 200
_PAGE_LENGTHS = (2_000, 5_000, 10_000, 20_000)
_KINDS = {"P": "paragraph", "Table": "table", "Tr": "table row"}
_KINDS |= dict.fromkeys(("Ul", "Ol", "Dl"), "list") | dict.fromkeys(("Li", "Dd", "Dt"), "list item")
_BLANK = Answer(long_score=IMPOSSIBLE, short_score=IMPOSSIBLE)
_Scores = Sequence[AnswerOutcomes | TextScores]
_FACETS = {"kind": "Candidate kind", "type": "Answer type", "length": "Page length"}


class _Own(NamedTuple):
    """What a user's own question has beyond its Example."""

    question: str
    answers: Sequence[str]
    shown: Sequence[str]


@dataclasses.dataclass(frozen=True)
class _Run:
    path: str
    evidence: Mapping[int, Evidence]
    answers: Mapping[int, Answer]  # one for each gold id
    judged: AnswerOutcomes  # whatever the scores, in the gold's order
    given: AnswerOutcomes

    @classmethod
    def read(cls, path: str, gold: Gold) -> "_Run":
        evidence = EvidenceFile(path).by_id()
        check_overlap(path, evidence, gold, "count as blank")
        answers = dict.fromkeys(gold, _BLANK)
        for example_id in evidence.keys() & gold.keys():
            if not (answer := evidence[example_id].answer):
                raise NqError(f"{path}: the evidence for {shown_id(example_id)} holds no answer")
            answers[example_id] = answer
        judged = metrics.judge_answers(gold.values(), answers.values())
        return cls(path, evidence, answers, judged, judged.at(0))


def report_contents(source: Source, evidence_paths: Sequence[str]) -> dict[str, Any]:
    source = as_answered(source, evidence_paths)
    gold, texts = read_gold(source), read_gold_texts(source)
    runs = [_Run.read(path, gold) for path in evidence_paths]
    as_text = [text_scores(source, texts, _answers(run)) for run in runs if texts]
    rows = {example_id: row for row, example_id in enumerate(gold)}
    described = {}
    if with_pages := has_pages(source):
        asked = dict[int, OwnQuestion]((one.id, one) for one in _own_questions_of(source))
        pages = Pages(source._as_first_release)
        for example in read_examples(source.labelled(), "Reading pages"):
            if (key := example.example_id) in gold:
                own = None
                if key in texts:
                    shown = pages.read(asked[key].page).document.shown
                    own = _Own(asked[key].text, texts[key], shown)
                described[key] = _question(key, rows[key], gold[key], runs, example, own)
    else:
        console.notice(f"{source} holds no pages, so the report has no passages and no page kinds")
    questions = [described.get(key) or _question(key, rows[key], gold[key], runs) for key in gold]
    facets = _FACETS if with_pages else {"type": _FACETS["type"]}
    scored: list[_Scores] = [
        [run.given, *as_text[number : number + 1]] for number, run in enumerate(runs)
    ]
    return {
        "gold": printable(str(source)),
        "verdicts": VERDICTS,
        "successes": SUCCESSES,
        "runs": list(map(_summary, runs, scored)),
        "difference": _difference(*scored) if runs[1:] else None,
        "facets": [_facet(key, title, questions, runs) for key, title in facets.items()],
        "questions": questions,
    }


def _answers(run: _Run) -> dict[int, Answer]:
    """Also for the questions whose gold answer is not in the page."""
    return {key: one.answer for key, one in run.evidence.items() if one.answer}


def _difference(first: _Scores, second: _Scores) -> dict[str, intervals.Difference]:
    gaps = (intervals.compare([a], [b]) for a, b in zip(first, second, strict=True))
    return {name: gap for found in gaps for name, gap in found.items()}


def _summary(run: _Run, scored: _Scores) -> dict[str, Any]:
    scores = {
        name: (one.f1_scores()[name], *bounds)
        for one in scored
        for name, bounds in intervals.intervals([one]).items()
    }
    return {
        "path": printable(run.path),
        "scores": scores,
        "curves": list(map(_curve, run.judged, run.given)),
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
    lengths = [_page_length(words) for words in (0, *_PAGE_LENGTHS)]
    names = [name for name in lengths if name in counts] or [
        name for name, _ in counts.most_common()
    ]

    def f1(outcomes: Outcomes) -> float | None:
        return metrics.f1(outcomes.f1_terms("nq_eval")) if outcomes.has_gold.any() else None

    groups = [
        [name, counts[name], *(f1(one[values == name]) for run in runs for one in run.given)]
        for name in names
    ]
    return {"key": key, "title": title, "groups": groups}


def _question(
    key: int,
    row: int,
    labels: Sequence[Label],
    runs: Sequence[_Run],
    page: Example | None = None,
    own: _Own | None = None,
) -> dict[str, Any]:
    gold_longs = word_spans(label.long for label in labels) if metrics.has_long(labels) else []
    with_short = [one for one in labels if one.has_short] if metrics.has_short(labels) else []
    asked = (run.evidence[key].question for run in runs if key in run.evidence)
    answers, spelled = [run.answers[key] for run in runs], own.shown if own else None
    if own:  # Of the many places that a text may have, the likeliest and those that a run chose.
        chosen = (*gold_longs[:1], *(answer.long for answer in answers))
        gold_longs = [span for span in gold_longs if span in chosen]

    def text(spans: Sequence[Span], yes_no: str) -> str:
        if yes_no != "NONE":
            return yes_no
        return passages.plain(page.words, spans, spelled) if page else _positions(spans)

    def outcome(run: _Run, answer: Answer) -> dict[str, Any]:
        evidence = run.evidence.get(key)
        was_read = not (page and evidence) or was_gold_read(evidence, labels, page.candidates)  # type: ignore[arg-type,union-attr]
        long, short = (outcomes[row] for outcomes in run.given)
        return {
            "verdict": verdict(long, short, labels, answer, was_read),
            "long": _positions([answer.long] if answer.long else []),
            "short": text(sorted(answer.shorts), answer.yes_no),
            "scores": (round(answer.long_score, 2), round(answer.short_score, 2)),
            "given": (bool(long.answered), bool(short.answered)),
        }

    gold_shorts = [word_spans(label.shorts) for label in with_short]
    texts = (text(spans, one.yes_no) for spans, one in zip(gold_shorts, with_short, strict=True))
    marks = [[span for spans in gold_shorts for span in spans]]
    marks += [list(answer.shorts) * (answer.short_score >= 0) for answer in answers]
    return {
        "id": shown_id(key),  # JavaScript would round the number.
        "question": own.question if own else page.question if page else next(asked, ""),
        "type": evaluation.answer_type(labels),
        "kind": _kind(page, gold_longs),
        "length": _page_length(len(page.words)) if page else "unknown",
        "long": _positions(gold_longs),
        "shorts": list(dict.fromkeys(own.answers if own else texts)),
        "runs": list(map(outcome, runs, answers)),
        "passages": _passages(page, gold_longs, answers, marks, spelled) if page else [],
    }


def _passages(
    page: Example,
    gold: Sequence[Span],
    answers: Sequence[Answer],
    marks: Sequence[Sequence[Span]],
    spelled: Sequence[str] | None,
) -> list[tuple[int, list[passages.Stretch]]]:
    """Each has bits for whose it is, as marks do: 1 gold, 2 the first run, 4 the second."""
    owners = dict.fromkeys(gold, 1)
    for number, answer in enumerate(answers, 1):
        long = [answer.long] if answer.long and answer.long_score >= 0 else []
        strays = [short for short in marks[number] if not any(s.contains(short) for s in long)]
        for span in long + strays:
            if span.end > len(page.words):
                name = shown_id(page.example_id)
                raise NqError(f"the evidence for {name} was made for another page")
            owners[span] = owners.get(span, 0) | 1 << number
    return [
        (bits, passages.passage(page.words, span, marks, spelled)) for span, bits in owners.items()
    ]


def _kind(page: Example | None, gold_longs: Sequence[Span]) -> str:
    if not (page and gold_longs):
        return "no answer" if page else "unknown"
    tag = TAG.fullmatch(page.words[gold_longs[0].start])
    return _KINDS.get(tag[2] if tag else "", "other")


def _page_length(words: int) -> str:
    for limit in _PAGE_LENGTHS:
        if words < limit:
            return f"up to {limit:,} words"
    return "longer"


def _positions(spans: Sequence[Span]) -> str:
    return " ".join(f"{span.start}:{span.end}" for span in spans)
