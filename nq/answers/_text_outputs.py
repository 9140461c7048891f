"""Answers as text, for people's own questions: answers.csv, and SQuAD's {id: text} JSON."""

import csv
import io
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec

from nq.answers._output_checks import AS_TEXT
from nq.answers.evidence import Answer
from nq.data._ids import answered_page, page_checksum
from nq.data._questions.pages import Pages
from nq.data._showing import Showing
from nq.data.documents.document import Document
from nq.data.example import hull
from nq.data.readers import _tables
from nq.data.readers.reading import Source, _own_questions_of
from nq.system.errors import NqError, located, printable

TABLE, BY_ID = AS_TEXT
_LONGEST_CELL = 32_000  # Excel's is 32,767.


class TextAnswer(NamedTuple):
    id: str
    question: str
    answer: str  # blank if the score is below 0
    passage: str
    source: str
    score: float
    probability: float | None = None  # of the best short answer, if the model is calibrated
    heading: str = ""


def text_answers(source: Source, answers: Mapping[int, Answer]) -> Iterator[TextAnswer]:
    """For those of the source's own questions that have an answer, in the source's order."""
    pages, left = Pages(source._as_first_release), len(answers)
    checksums = {key: answered_page(key) for key in answers}
    for question in _own_questions_of(source):
        if answer := answers.get(question.id):
            with located(f"{question.where}: question {question.id.text}"):
                document = pages.read(question.page).document
                if not _is_for(document, answer, checksums[question.id]):
                    raise NqError("its page has changed since it was answered; predict again")
                yield text_answer(
                    question.id.text, question.text, question.source, document, answer
                )
            if not (left := left - 1):
                return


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
    return "; ".join(document.text(span).replace("\n", " ") for span in sorted(answer.shorts))


def contents(source: Source, answers: Mapping[int, Answer]) -> dict[str, bytes]:
    """By file name. Nothing for NQ's pages."""
    if not source._own_paths:
        return {}
    if not (rows := list(text_answers(source, answers))):
        raise NqError(f"{source}: holds none of the questions that were answered")
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(TextAnswer._fields)
    for row in rows:
        writer.writerow(
            _tables.as_text(printable(cell)[:_LONGEST_CELL]) if isinstance(cell, str) else cell
            for cell in row
        )
    by_id = msgspec.json.encode({row.id: row.answer for row in rows})
    # Without a byte-order mark, Excel takes UTF-8 for the system's old encoding.
    return {TABLE: table.getvalue().encode("utf-8-sig"), BY_ID: msgspec.json.format(by_id) + b"\n"}


def text_answer(
    id: str, question: str, source: str, document: Document, answer: Answer
) -> TextAnswer:
    text = short_text(document, answer)
    is_given = bool(text) and answer.short_score >= 0
    has_long = answer.long and (answer.long_score >= 0 or is_given)
    long, showing = answer.long if has_long else None, Showing.of(document)
    if is_given and answer.shorts and not (long and long.contains(hull(answer.shorts))):
        around = document.candidates.around(hull(answer.shorts))
        long = document.candidates.span(around[-1]) if around else long
    return TextAnswer(
        id,
        question,
        text if is_given else "",
        showing.passage(long, answer.shorts) if long else "",
        source,
        float(f"{answer.short_score:.4g}"),  # It keeps its sign, however small.
        answer.short_probability and round(answer.short_probability, 3),
        (long and showing.heading(long.start)) or "",
    )
