"""Writes the files that a prediction leaves, with answers as text for people's own questions."""

import contextlib
import csv
import io
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, Any, NamedTuple

import msgspec

from nq.answers import output_files
from nq.answers.confidence import asks_yes_or_no
from nq.answers.decide import VETOED, Decider
from nq.answers.evidence import Answer, Evidence, encode, without_text
from nq.answers.output_files import AS_TEXT, EVIDENCE, FORMAT_VERSION, PREDICTIONS, SUBMISSION
from nq.data.documents.document import Document
from nq.data.documents.passages import nearest_sentence, passage
from nq.data.example import Span, answered_page, hull, own_text, page_checksum
from nq.data.readers import spreadsheets
from nq.data.readers.labelling import PageReader
from nq.data.readers.reading import Source, own_questions_of
from nq.data.retrieval.excerpts import Excerpt, Page
from nq.system import checksums, files, stored
from nq.system.errors import NqError, located, printable
from nq.system.overwriting import Results

FILE_NAMES = (SUBMISSION, PREDICTIONS, EVIDENCE)
CSV_HEADER = ("example_id", "PredictionString")
_BATCH = 16  # questions

TABLE, BY_ID = AS_TEXT
_LONGEST_CELL = 32_000  # Excel's is 32,767.


def write_outputs(
    folder: str, evidence: Iterable[Evidence], decider: Decider, source: Source | None = None
) -> dict[int, Answer]:
    """With a `source` of people's own questions, also the answers as text."""
    with results_in(folder, source).writing() as open_file:
        return _write(open_file, _answered(evidence, decider), decider, source)


def write_without_text(folder: str, evidence: Iterable[Evidence], decider: Decider) -> None:
    """For a model folder's dev/: no question, id or answer can be read from these."""
    with contextlib.ExitStack() as stack:
        _write(
            lambda name: stack.enter_context(files.writing(os.path.join(folder, name))),
            map(without_text, _answered(evidence, decider)),
            decider,
        )


def with_answers(evidence: Iterable[Evidence], decider: Decider) -> Iterator[Evidence]:
    """Goes through `evidence` twice, since quantile thresholds depend on all of it."""
    for question, answer in zip(evidence, decider.decide(evidence), strict=True):
        yield msgspec.structs.replace(question, answer=answer)


def results_in(folder: str, source: Source | None) -> Results:
    parent, name = os.path.split(folder.rstrip("/"))
    if name == "dev" and files.exists(os.path.join(parent, "model.json")):
        raise NqError.at(folder, "is part of a model folder", "choose another place for the output")
    return Results(folder, "predictions", file_names(source), output_files.is_ours, AS_TEXT)


def file_names(source: Source | None) -> tuple[str, ...]:
    return FILE_NAMES + (AS_TEXT if source and source.own_paths else ())


def _write(
    open_file: Callable[[str], IO[bytes]],
    evidence: Iterable[Evidence],
    decider: Decider,
    source: Source | None = None,
) -> dict[int, Answer]:
    answers: dict[int, Answer] = {}
    trained_on: set[int] = set()
    submission, predictions, evidence_file = map(open_file, FILE_NAMES)

    def written() -> Iterator[bytes]:
        for question in evidence:
            assert question.answer
            key = question.page_id
            answers[key] = question.answer
            if question.is_trained_on:
                trained_on.add(key)
            line = encode(question)
            evidence_file.write(line)
            yield line

    listed = {EVIDENCE: checksums.of_text(written())}
    submission.write(table := _submission_csv(answers))
    listed[SUBMISSION] = checksums.of_text([table])
    if source and source.own_paths:
        for name, content in _text_files(source, answers).items():
            open_file(name).write(content)
            listed[name] = checksums.of_text(content.splitlines(keepends=True))
    thresholds = decider.thresholds.by_name()
    predictions.write(_predictions_json(answers, trained_on, listed, thresholds))
    return answers


def _answered(evidence: Iterable[Evidence], decider: Decider) -> Iterator[Evidence]:
    """As `with_answers`, in one pass if it can. A file's damage may then show only at its end."""
    if not decider.decides_singly:
        yield from with_answers(evidence, decider)
        return
    stream = iter(evidence)
    while batch := list(itertools.islice(stream, _BATCH)):
        yield from with_answers(batch, decider)


def _submission_csv(answers: dict[int, Answer]) -> bytes:
    rows = []
    for example_id, answer in answers.items():
        long = _cell([answer.long]) if answer.long and answer.long_score >= 0 else ""
        # Kaggle takes one span.
        short = answer.yes_no if answer.yes_no != "NONE" else _cell(answer.shorts[:1])
        rows.append((row_name(example_id, "long"), long))
        rows.append((row_name(example_id, "short"), short if answer.short_score >= 0 else ""))
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([CSV_HEADER, *sorted(rows)])
    return text.getvalue().encode()


def row_name(example_id: int, kind: str) -> str:
    own = own_text(example_id)
    return spreadsheets.escape_formula(f"{own}_{kind}") if own else f"{example_id}_{kind}"


def _cell(spans: Iterable[Span]) -> str:
    return " ".join(f"{span.start}:{span.end}" for span in spans)


def _predictions_json(
    answers: dict[int, Answer],
    trained_on: set[int],
    listed: dict[str, str],
    thresholds: dict[str, float],
) -> bytes:
    def place(span: Span | None) -> dict[str, int]:
        start, end = span or (-1, -1)
        return {"start_token": start, "end_token": end, "start_byte": -1, "end_byte": -1}

    predictions = []
    for example_id, answer in answers.items():
        prediction: dict[str, Any] = {
            "example_id": own_text(example_id) or int(example_id),
            "long_answer": place(answer.long),
            "long_answer_score": answer.long_score,
            "short_answers": [place(span) for span in answer.shorts],
            "short_answers_score": answer.short_score,
            "yes_no_answer": answer.yes_no,
        }
        if answer.cut:
            prediction["short_answer_cut"] = answer.cut
        if page := answered_page(example_id):
            prediction["page_checksum"] = page
        if example_id in trained_on:
            prediction["is_trained_on"] = True
        predictions.append(prediction)
    document: dict[str, Any] = {"format_version": FORMAT_VERSION}
    if any(map(own_text, answers)):
        document["own_ids"] = True  # early, where `output_files.has_own_ids` looks
    document |= {"score_threshold": 0, "thresholds": thresholds, "predictions": predictions}
    if any(len(answer.shorts) > 1 for answer in answers.values()):
        document["likeliest_span_first"] = True
    return stored.encode(document | {"checksums": listed}) + b"\n"


class TextAnswer(NamedTuple):
    id: str
    question: str
    answer: str  # blank if the score is below 0
    passage: str
    source: str
    score: float
    probability: float | None = None  # of the best short answer, if the model is calibrated
    heading: str = ""
    page_number: int | None = None  # in a PDF


def text_answers(source: Source, answers: Mapping[int, Answer]) -> Iterator[TextAnswer]:
    """For those of the source's own questions that have an answer, in the source's order."""
    pages, left = PageReader(source.read_as), len(answers)
    page_checksums = {key: answered_page(key) for key in answers}
    for question in own_questions_of(source):
        if answer := answers.get(question.id):
            with located(f"{question.where}: question {question.id.text}"):
                page, name = pages.read(question.page), question.source
                if not _is_for(document := page.document, answer, page_checksums[question.id]):
                    what = "passages have" if page.excerpt else "page has"
                    raise NqError(f"its {what} changed since it was answered; predict again")
                if page.excerpt:
                    (_, document, name), answer = on_its_page(page.excerpt, answer)
                row = text_answer(question.id.text, question.text, name, document, answer)
                yield row._replace(source="") if page.excerpt and not row.passage else row
            left -= 1
            if not left:
                return


def on_its_page(excerpt: Excerpt, answer: Answer) -> tuple[Page, Answer]:
    """The answer's page, and the answer in that page's own positions."""
    if not (first := answer.long or next(iter(answer.shorts), None)):
        return Page(None, excerpt.document), answer
    page = excerpt.page_at(first)
    if answer.shorts and answer.short_score >= 0 and excerpt.page_at(answer.shorts[0]) != page:
        page = excerpt.page_at(answer.shorts[0])  # A model may choose the two apart.
        answer = msgspec.structs.replace(answer, long=None)
    kept = (span for span in answer.shorts if excerpt.page_at(span) == page)
    shorts = tuple(map(excerpt.on_page, filter(excerpt.is_unbroken, kept)))
    long = excerpt.on_page(answer.long) if answer.long else None
    return page, msgspec.structs.replace(answer, long=long, shorts=shorts)


def _is_for(document: Document, answer: Answer, checksum: str | None) -> bool:
    """A submission.csv that was moved has no checksums, but its long answers are candidates."""
    if checksum:
        return checksum == page_checksum(document.words)
    candidates = document.candidates
    return not answer.long or answer.long in map(candidates.span, candidates.around(answer.long))


def short_text(document: Document, answer: Answer) -> str:
    """Whatever its score."""
    if any(span.end > len(document.words) for span in filter(None, (answer.long, *answer.shorts))):
        raise NqError("its answer was made for another page; predict again")
    if answer.yes_no != "NONE":
        return answer.yes_no.lower()
    text = "; ".join(document.text(span) for span in sorted(answer.shorts))
    return answer.cut_from(text).replace("\n", " ")


def deciding_words(question: str, document: Document, answer: Answer) -> list[Span]:
    """For a yes/no question, the sentence or row of the long answer that it is about."""
    is_open = answer.short_score <= VETOED / 2 or not answer.shorts
    if answer.long and (answer.yes_no != "NONE" or (is_open and asks_yes_or_no(question))):
        return nearest_sentence(document, answer.long, question, answer.shorts)
    return []


def text_answer(
    id: str, question: str, source: str, document: Document, answer: Answer
) -> TextAnswer:
    text = short_text(document, answer)
    is_given = bool(text) and answer.short_score >= 0
    has_long = answer.long and (answer.long_score >= 0 or is_given)
    long = answer.long if has_long else None
    if is_given and answer.shorts and not (long and long.contains(hull(answer.shorts))):
        around = document.candidates.around(hull(answer.shorts))
        long = document.candidates.span(around[-1]) if around else long
    shown = hull(answer.shorts) if is_given and answer.shorts else long
    return TextAnswer(
        id,
        question,
        text if is_given else "",
        passage(document, long, deciding_words(question, document, answer) or answer.shorts)
        if long
        else "",
        source,
        float(f"{answer.short_score:.4g}"),  # A tiny score must keep its sign.
        answer.short_probability and round(answer.short_probability, 3),
        (long and document.heading(long.start)) or "",
        document.page_number(shown.start) if long and shown else None,
    )


def _text_files(source: Source, answers: Mapping[int, Answer]) -> dict[str, bytes]:
    """answers.csv and answers.json, by name."""
    if not (rows := list(text_answers(source, answers))):
        raise NqError.at(source, "holds none of the questions that were answered")
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(TextAnswer._fields)
    for row in rows:
        writer.writerow(
            spreadsheets.escape_formula(printable(cell)[:_LONGEST_CELL])
            if isinstance(cell, str)
            else cell
            for cell in row
        )
    by_id = msgspec.json.encode({row.id: row.answer for row in rows})
    # Without a byte-order mark, Excel takes UTF-8 for the system's old encoding.
    return {TABLE: table.getvalue().encode("utf-8-sig"), BY_ID: msgspec.json.format(by_id) + b"\n"}
