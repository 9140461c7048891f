"""A spreadsheet of questions, as JSON records."""

import re
from collections.abc import Iterator, Sequence
from typing import IO

import msgspec

from nq.data import limits
from nq.data._questions.rows import COLUMNS
from nq.data.documents._decoding import decode_text, rough_text
from nq.data.readers import _tables
from nq.system.errors import NqError


def is_table(name: str, first_bytes: bytes) -> bool:
    """A table with other columns is refused."""
    opening = rough_text(first_bytes)
    if _tables.find_header(opening, _names_questions):
        return True
    needs = "needs a header with the columns question and either document or context"
    if header := _tables.find_header(opening, lambda names: bool({*COLUMNS[1:]} & {*names})):
        raise NqError(f"{name}:{header.line + 1}: {needs}, but has {', '.join(header.names)}")
    if re.search(r"\.[ct]sv(\.\w+)?$", name.lower()) and opening.lstrip()[:1] not in "<{[":
        raise NqError(f"{name}:1: {needs}")
    return False


def rows(name: str, stream: IO[bytes], reject: _tables.Refuse) -> Iterator[tuple[int, bytes]]:
    if len(content := stream.read(limits.RECORD_BYTES + 1)) > limits.RECORD_BYTES:
        raise NqError(
            f"{name}: is over the limit of {limits.RECORD_BYTES >> 20} MiB for a table;"
            " split it, or use JSON Lines"
        )
    text = decode_text(content, name)
    header = _tables.find_header(text, _names_questions)
    if not header:
        raise NqError(f"{name}:1: mixes encodings; save it as UTF-8")
    plural = () if "answer" in header.names else ("answers",)
    for line, row in _tables.rows(name, text, header, (*COLUMNS, *plural), reject):
        cells = {column.removesuffix("s"): cell for column, cell in row.items()}
        yield line, msgspec.json.encode(cells)


def _names_questions(names: Sequence[str]) -> bool:
    return "question" in names and ("document" in names or "context" in names)
