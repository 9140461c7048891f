"""Questions without their pages: a list, a column, JSON Lines, or a file with one to a line."""

import codecs
import os
import re
from collections.abc import Iterable, Iterator, Mapping

import msgspec

from nq.data import _rows
from nq.data.documents._decoding import decode_text, rough_text
from nq.data.readers import _tables, containers
from nq.system import console, files
from nq.system.errors import NqError

QuestionList = str | os.PathLike | Iterable[str] | _rows.Rows

_LINE_END = re.compile(r"\r\n?|\n")


class _Record(msgspec.Struct):
    question: str


def question_texts(given: QuestionList) -> list[str]:
    """From a file, a list of texts, or the `question` of each row."""
    if isinstance(given, str | os.PathLike):
        return read_questions(files._with_home(os.fspath(given)))
    texts = []
    for number, item in enumerate(_rows.items("questions", given), 1):
        if isinstance(item, Mapping):
            item = {str(key).strip().lower(): value for key, value in item.items()}.get("question")
        if isinstance(item, list | tuple):
            raise NqError(f"<questions>:{number}: is a list; for several questions, call ask_all")
        if not isinstance(item, str):
            raise NqError(f"<questions>:{number}: needs a `question` as text")
        texts.append(item)
    return texts


def read_questions(path: str) -> list[str]:
    content = containers.read_whole(path)
    if not content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        containers.check_is_data(path, content)
    if "\0" in (text := rough_text(content)):
        line = text.count("\n", 0, text.index("\0")) + 1
        raise NqError(f"{path}:{line}: is not text; save it as UTF-8, with one question to a line")
    text = decode_text(content, path)
    questions = [" ".join(one.split()) for one in _questions(path, text) if one.strip()]
    if not questions:
        raise NqError(f"{path}: holds no question")
    return questions


def _questions(path: str, text: str) -> Iterator[str]:
    if text.lstrip()[:1] in ("{", "[") or re.search(r"\.(nd)?jsonl?(\.\w+)?$", path.lower()):
        for record in containers.read_records(path):
            try:
                yield msgspec.json.decode(record.text, type=_Record).question
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                raise NqError(f"{record.where}: needs a `question` as text: {error}") from None
    elif header := _tables.find_header(text, lambda names: "question" in names):
        if "document" in header.names or "context" in header.names:
            console.notice(f"{path} names pages, but --page is asked; nq.predict would read those")
        rows = _tables.rows(path, text, header, ["question"], containers.refuse)
        yield from (row["question"] for _, row in rows)
    elif re.search(r"\.[ct]sv(\.\w+)?$", path.lower()):
        raise NqError(f"{path}:1: needs a header with the column question")
    else:
        yield from (line.lstrip("\ufeff") for line in _LINE_END.split(text))
