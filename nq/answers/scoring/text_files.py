"""Files that hold answers as text, by id."""

import io
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from nq.data.documents import limits, opening
from nq.data.example import OwnId
from nq.data.readers import containers, spreadsheets
from nq.data.readers.questions import by_column, field_text, given_id, own_id
from nq.system import files
from nq.system.errors import NqError, located

_COLUMNS = ("id", "answer")
_ANSWER_FIELDS = ("short_answer", "prediction", "answer")  # nq.ask's, NQ-open's, and the plain one
_Value = str | int | float | bool | None
_BY_ID = msgspec.json.Decoder(dict[str, _Value])
_GOLD_BY_ID = msgspec.json.Decoder(dict[str, _Value | list[_Value]])
_OPENS_BY_ID = re.compile(
    r'\s*\{\s*"(?!(example_id|document_\w+|question_text|id)")[^"]*"\s*:\s*\[?\s*[^{\s]'
)


def read_text_answers(path: str, content: bytes) -> dict[int, str] | None:
    """A table, JSON Lines, or SQuAD's one object. None for a file of another kind."""
    if opening.rough_text(content).lstrip().startswith("{"):
        text = opening.decode_text(content, path)
        if not _answer_field(_fields(io.StringIO(text.lstrip(), newline=None).readline())):
            try:
                by_id = _BY_ID.decode(text)
            except (msgspec.DecodeError, RecursionError):
                return None
            return {OwnId(key): field_text(answer, key) for key, answer in by_id.items()}
        rows = _json_rows(path, text)
    elif tables := spreadsheets.find_tables(path, content, lambda names: {*_COLUMNS} <= {*names}):
        rows = _table_rows(tables)
    else:
        return None
    answers: dict[int, str] = {}
    for where, key, answer in rows:
        if answers.setdefault(key, answer) != answer:
            raise NqError.at(where, f"the id {key.text} occurs earlier with a different answer")
    return answers


def read_gold_by_id(path: str) -> dict[int, tuple[str, ...]]:
    """Of one object, which gives each id a text or a list of them. Empty for any other file."""
    with files.reading(path) as file:
        first = opening.rough_text(file.read(1000))
    if not _OPENS_BY_ID.match(first) or files.size(path) > limits.RECORD_BYTES:
        return {}
    try:
        by_id = _GOLD_BY_ID.decode(files.read_text(path))
    except (msgspec.DecodeError, RecursionError):
        return {}
    lists = {key: value if isinstance(value, list) else [value] for key, value in by_id.items()}
    return {
        OwnId(key): tuple(filter(str.strip, (field_text(text, key) for text in texts)))
        for key, texts in lists.items()
    }


def _fields(line: str) -> dict[str, Any]:
    try:
        return by_column(msgspec.json.decode(line, type=dict))
    except (msgspec.DecodeError, RecursionError):
        return {}


def _answer_field(fields: dict[str, Any]) -> str | None:
    is_named = {"id", "question"} & fields.keys()
    return next(filter(fields.__contains__, _ANSWER_FIELDS), None) if is_named else None


def _json_rows(path: str, text: str) -> Iterator[tuple[str, OwnId, str]]:
    """A question with no id is known by its text, as in a file of questions with no pages."""
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            with located(where := f"{path}:{number}"):
                if not (name := _answer_field(fields := _fields(line))):
                    raise NqError("needs an `id` or a `question`, and an `answer`, as JSON")
                key = own_id(given_id(fields), field_text(fields.get("question"), "question"), "")
                answer = field_text(fields[name], name)
            yield where, key, answer


def _table_rows(tables: list[spreadsheets.Table]) -> Iterator[tuple[str, OwnId, str]]:
    for table in tables:
        for line, row in table.rows(_COLUMNS, containers.refuse):
            if not (key := spreadsheets.unescape_formula(row["id"].strip())):
                raise NqError.at(f"{table.name}:{line}", "has no id")
            yield f"{table.name}:{line}", OwnId(key), spreadsheets.unescape_formula(row["answer"])
