"""Questions that do not come in a file with their pages.

Rows from Python, as dicts or a DataFrame, become a file in memory. Bare questions, for nq.ask, come
from a list, a table's column, JSON Lines or a text file.
"""

import numbers
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import msgspec

from nq.data.documents.opening import (
    binary_format,
    decode_text,
    read_whole,
    rough_text,
    without_byte_order_mark,
)
from nq.data.readers import containers, spreadsheets
from nq.data.readers.containers import RawRecord
from nq.data.readers.own_questions import kind_of
from nq.data.readers.questions import ANSWER_COLUMNS, COLUMNS, by_column, field_text
from nq.system import console, files
from nq.system.errors import NqError, located

_BLANK = re.compile(rb'null|" *"')  # as JSON
_MISSING_VALUES = ("NAType", "NaTType")  # of pandas, which need not be installed
_LINE_END = re.compile(r"\r\n?|\n")


class DataFrame(Protocol):
    def to_dict(self, orient: Any) -> Any: ...


Rows = Iterable[Mapping[str, Any]] | DataFrame
QuestionList = str | os.PathLike | Iterable[str] | Rows


class Question(NamedTuple):
    text: str
    id: str | None = None


class _QuestionRecord(msgspec.Struct):
    question: str
    id: Any = None
    qid: Any = None


def as_items(name: str, given: Any) -> list[Any]:
    """A frame's rows as dicts, or a list's items as they are."""
    if isinstance(given, Mapping):
        given = [given]
    elif hasattr(given, "columns") and hasattr(given, "index"):
        given = _frame_rows(name, given)
    if not isinstance(given, Iterable):
        raise NqError(f"{name} is {given!r}, but must be a path, a list of dicts or a DataFrame")
    return list(given)


def as_file(name: str, rows: list[Any]) -> str:
    """Messages call it `<name>`, and count its rows from 1."""
    return files.InMemory(f"<{name}>", b"".join(_json_lines(name, rows)))


def listed_questions(given: QuestionList) -> list[Question]:
    """From a file, a list of texts, or the `question` of each row."""
    if isinstance(given, str | os.PathLike):
        return read_questions(files.with_home(os.fspath(given)))
    questions = []
    for number, item in enumerate(as_items("questions", given), 1):
        name = None
        if isinstance(item, Question):
            item, name = item
        elif isinstance(item, Mapping):
            row = by_column(item)
            name = _plain_id(row.get("id"), row.get("qid")) or None
            item = row.get("question")
        if isinstance(item, list | tuple):
            raise NqError.at(
                f"<questions>:{number}", "is a list", "for several questions, call ask_all"
            )
        if not isinstance(item, str):
            raise NqError.at(f"<questions>:{number}", "needs a `question` as text")
        questions.append(Question(item, name))
    return questions


def read_questions(path: str) -> list[Question]:
    found = _file_questions(path, read_whole(path))
    if not (
        questions := [
            Question(" ".join(text.split()), name or None) for text, name in found if text.strip()
        ]
    ):
        raise NqError.at(path, "holds no question")
    return questions


def _file_questions(path: str, content: bytes) -> Iterator[tuple[str, str]]:
    """Each one's text and id."""
    is_workbook = binary_format(content)
    text = "" if is_workbook else _text(path, content)
    if text.lstrip()[:1] in ("{", "[") or re.search(r"\.(nd)?jsonl?(\.\w+)?$", path.lower()):
        for record in containers.read_records(path):
            try:
                asked = msgspec.json.decode(record.text, type=_QuestionRecord)
                yield asked.question, _plain_id(asked.id, asked.qid)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                raise NqError.at(record.where, f"needs a `question` as text: {error}") from None
    elif tables := spreadsheets.find_tables(path, content, lambda names: "question" in names):
        if any({"document", "context"} & {*table.names} for table in tables):
            console.notice(f"{path} names pages, but --page is asked; nq.predict would read those")
        for table in tables:
            for _, row in table.rows(["question", "id"], containers.refuse):
                yield row["question"], _plain_id(row.get("id"))
    elif is_workbook or spreadsheets.has_table_suffix(path):
        raise NqError.at(f"{path}:1", "needs a header with the column question")
    else:
        yield from ((without_byte_order_mark(line), "") for line in _LINE_END.split(text))


def _plain_id(*values: Any) -> str:
    """The first that is a text or a number. Asking needs none, so any other is passed over."""
    plain = (value for value in values if isinstance(value, str | numbers.Real) and value == value)
    return field_text(next(plain, None), "id").strip()


def _text(path: str, content: bytes) -> str:
    rough = rough_text(content)
    containers.check_is_data(path, rough.encode())
    if "\0" in rough:
        line = rough.count("\n", 0, rough.index("\0")) + 1
        raise NqError.at(
            f"{path}:{line}", "is not text", "save it as UTF-8, with one question to a line"
        )
    return decode_text(content, path)


def _frame_rows(name: str, frame: Any) -> list[dict]:
    if any(level and level not in frame.columns for level in frame.index.names):
        frame = frame.reset_index()  # as after set_index("id")
    if repeated := list(frame.columns[frame.columns.duplicated()]):
        raise NqError.at(f"<{name}>", f"has two columns named {repeated[0]}", "rename one")
    return frame.to_dict("records")


def _json_lines(name: str, rows: list[Any]) -> Iterator[bytes]:
    """As JSON Lines, so that rows are read as a file's are. NaN becomes a blank cell."""
    is_first = True
    for number, row in enumerate(rows, 1):
        with located(f"<{name}>:{number}"):
            if not isinstance(row, Mapping):
                raise NqError(f"is a {type(row).__name__}, but each row must be a dict")
            cells = {str(column): _json_cell(str(column), value) for column, value in row.items()}
        if all(_BLANK.fullmatch(cell) for cell in cells.values()):
            yield b"\n"  # It is skipped, and the later rows keep their numbers.
            continue
        record = RawRecord(f"<{name}>", number, msgspec.json.encode(cells) + b"\n")
        if is_first and not kind_of(record):
            raise NqError.at(
                record.where,
                "needs the columns question and either document or context, but has"
                f" {', '.join(cells)}",
            )
        is_first = False
        yield record.text


def _json_cell(column: str, value: Any) -> msgspec.Raw:
    try:
        return msgspec.Raw(msgspec.json.encode(value, enc_hook=_json_value))
    except (TypeError, ValueError, OverflowError) as error:
        if column.strip().lower() in (*COLUMNS, *ANSWER_COLUMNS):
            raise NqError(f"`{column}` cannot be read: {error}") from None
        return msgspec.Raw(b"null")  # A frame's other columns may hold anything.


def _json_value(value: Any) -> Any:
    if type(value).__name__ in _MISSING_VALUES:
        return None
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars
        return value.tolist()
    if hasattr(value, "isoformat"):  # a cell that pandas took for a date
        return value.isoformat()
    raise TypeError(f"its type is {type(value).__name__}, and not text, a number or a path")
