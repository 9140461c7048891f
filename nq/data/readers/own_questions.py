"""Tells records of people's own questions from NQ's, and reads the former as OwnQuestions."""

import contextlib
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

import msgspec

from nq.data.readers.containers import RawRecord, read_records
from nq.data.readers.formats import decoding_json
from nq.data.readers.questions import (
    LEVELS,
    PASSAGE_FIELDS,
    OwnQuestion,
    QuestionRows,
    nested_questions,
)
from nq.data.readers.spreadsheets import Reject
from nq.system.errors import MachineError, NqError, located

Kind = Literal["nq", "own"]

_FIRST_RECORDS = 100  # in which a file must show its format
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_NQ = {"annotations", "document_text", "document_tokens", "long_answer_candidates", "question_text"}
_TYDI = {"document_plaintext", "passage_answer_candidates", "passage_text"}
# "data" comes first, or after a few plain fields such as "version".
_SQUAD_OPENING = re.compile(rb'\s*\{(?:\s*"\w+"\s*:\s*[^{\[,]{1,200},)*\s*"data"\s*:\s*\[')


def read_entries(
    path: str,
    records: Iterable[RawRecord],
    reject: Reject,
    on_share: Callable[[float], object] = lambda share: None,
) -> Iterator[RawRecord | OwnQuestion]:
    """NQ's records as they are. In each file of an archive, the first readable record decides.

    QuestionRows are handed on only once all are read, so `on_share` is told how far that has come.
    """
    for _, group in itertools.groupby(records, lambda record: record.path):
        kind, rows = None, QuestionRows(os.path.dirname(path))
        for record in group:
            kind = kind or kind_of(record)
            if kind == "own" or _is_squad(record.text):
                yield from _questions(record, rows, reject)
            else:
                yield record
        for number, question in enumerate(questions := rows.questions(), 1):
            on_share(number / len(questions))
            yield question


def questions_in(paths: Iterable[str], reject: Reject) -> Iterator[OwnQuestion]:
    for path in paths:
        found = read_entries(path, read_records(path, reject=reject), reject)
        yield from (entry for entry in found if isinstance(entry, OwnQuestion))


def has_own_questions(path: str) -> bool:
    """By the file's first records."""
    try:
        with contextlib.closing(read_records(path, reject=lambda *_: None)) as records:
            kinds = map(kind_of, itertools.islice(records, _FIRST_RECORDS))
            return next(filter(None, kinds), None) == "own"
    except MachineError:
        raise
    except NqError:  # Reading it says what is wrong.
        return False


def kind_of(record: RawRecord) -> Kind | None:
    """None if the record does not show its kind. A kind that nq cannot use is refused by name."""
    if _is_squad(record.text):
        return "own"
    try:
        fields = _FIELDS.decode(record.text)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    # Each value's first character shows its type.
    types = {name.strip().lower(): bytes(memoryview(raw)[:1]) for name, raw in fields.items()}
    has_page = any(types.get(name, b"{") != b"{" for name in ("document", "context"))
    if _TYDI & types.keys() and not has_page:
        raise NqError.at(
            record.where,
            "is TyDi QA, whose answers are byte ranges of plain text",
            "nq reads only its gold-passage files in SQuAD's format",
        )
    if types.get("data") == b"{" and "annotations" in types:
        raise NqError.at(record.where, "is Label Studio's full export", "export it as JSON-MIN")
    if types.get("context") in (b"[", b"{") and {"_id", "supporting_facts"} & types.keys():
        raise NqError.at(
            record.where,
            "is HotpotQA, or like it: its `context` is a list of passages",
            "join them into one text, with a blank line between two",
        )
    if "question" in types and has_page and "long_answer_candidates" not in types:
        return "own"
    if _NQ & types.keys() or "example_id" in types:
        return "nq"
    if any(types.get(level) == b"[" for level in LEVELS) or _is_mrqa_header(types):
        return "own"
    if types.get("question") == b"{" and {"document", "context"} & types.keys():
        raise NqError.at(record.where, "holds columns, not rows", 'give pandas orient="records"')
    if types.get("question") == b'"':
        return "own"
    is_gold = "id" in types and {"answer", "answers"} & types.keys() and not has_page
    return "own" if is_gold else None


def _questions(record: RawRecord, rows: QuestionRows, reject: Reject) -> Iterator[OwnQuestion]:
    try:
        with decoding_json(record.text):
            fields = msgspec.json.decode(record.text, type=dict)
    except NqError as error:
        if _is_squad(record.text):  # It is the whole file.
            raise NqError.at(record.where, f"not a complete SQuAD file: {error}") from None
        reject(record.where, error)
        return
    if _is_mrqa_header(fields):
        return
    is_nested = "question" not in fields and any(level in fields for level in LEVELS)
    with located(record.where):
        found = list(nested_questions(fields, record.path, record.line)) if is_nested else [fields]
    for entry in found:
        if isinstance(entry, OwnQuestion):
            yield entry
        elif isinstance(entry, NqError):
            reject(record.where, entry)
        else:
            try:
                if any(isinstance(entry.get(name), list) for name in PASSAGE_FIELDS):
                    yield rows.alone(entry, record.path, record.line)
                else:
                    rows.add(entry, record.path, record.line)
            except NqError as error:
                reject(record.where, error)


def _is_mrqa_header(fields: dict[str, Any]) -> bool:
    return fields.keys() == {"header"}


def _is_squad(text: bytes) -> bool:
    return bool(_SQUAD_OPENING.match(text)) and b'"paragraphs"' in text
