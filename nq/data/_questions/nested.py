"""SQuAD's and MRQA's records, which hold each context once, with its questions under it."""

from collections.abc import Iterator
from typing import Any

import msgspec

from nq.data._questions import fields
from nq.data._questions.question import Context, GivenAnswer, OwnQuestion
from nq.system.errors import NqError

LEVELS = ("data", "paragraphs", "qas")


class _Detected(msgspec.Struct):
    char_spans: list[tuple[int, int]]  # both ends included
    text: str = ""


class _Question(msgspec.Struct):
    question: str
    id: fields.Id = None
    qid: fields.Id = None
    answers: Any = None
    is_impossible: bool | None = None
    detected_answers: list[_Detected] | None = None


class _Paragraph(msgspec.Struct):
    context: str
    qas: list[Any]


def questions(record: Any, path: str, line: int) -> Iterator[OwnQuestion | dict | NqError]:
    """Each question, or what is wrong with it. A flat row, which `data` may hold, is passed on."""
    try:
        for number, (title, item) in enumerate(_leaves(record, "", LEVELS), 1):
            yield from _of_paragraph(item, number, title, path, line) if "qas" in item else [item]
    except msgspec.ValidationError as error:
        raise NqError(f"not a complete SQuAD file: {error}") from None


def _of_paragraph(
    item: dict, number: int, title: str, path: str, line: int
) -> Iterator[OwnQuestion | NqError]:
    try:
        paragraph = msgspec.convert(item, _Paragraph)
    except msgspec.ValidationError as error:
        yield NqError(f"paragraph {number}: {error}")
        return
    for entry in paragraph.qas:
        try:
            yield _question(entry, paragraph.context, title, path, line)
        except (NqError, msgspec.ValidationError) as error:
            name = isinstance(entry, dict) and (entry.get("id") or entry.get("qid"))
            yield NqError(f"question {name}: {error}" if name else f"paragraph {number}: {error}")


def _leaves(record: Any, title: str, levels: tuple[str, ...]) -> Iterator[tuple[str, dict]]:
    item = msgspec.convert(record, dict)
    title = title if item.get("title") is None else str(item["title"])
    for depth, level in enumerate(levels[:-1], 1):
        if level in item:
            for part in msgspec.convert(item[level], list):
                yield from _leaves(part, title, levels[depth:])
            return
    yield title, item


def _question(entry: Any, context: str, title: str, path: str, line: int) -> OwnQuestion:
    one = msgspec.convert(entry, _Question, strict=False)
    answers = None if one.answers is None else fields.answers(one.answers)
    if answers is None and one.is_impossible:
        answers = ()
    if one.detected_answers:
        answers = _with_detected(answers or (), one.detected_answers, context)
    page = Context(context, title, has_markers=one.qid is not None and one.id is None)
    name = fields.own_id(one.qid if one.id is None else one.id, one.question, context)
    return OwnQuestion(path, line, name, one.question, page, answers)


def _with_detected(
    listed: tuple[GivenAnswer, ...], detected: list[_Detected], context: str
) -> tuple[GivenAnswer, ...]:
    """MRQA's spans are trained on, and its listed answers are scored."""
    placed = [
        GivenAnswer(one.text or context[start : end + 1], start, is_scored=not listed)
        for one in detected
        for start, end in one.char_spans
    ]
    return (*placed, *(one._replace(is_sought=not placed) for one in listed))
