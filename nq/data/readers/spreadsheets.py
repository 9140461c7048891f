"""CSV and TSV as spreadsheets save them: a table's header and rows, and its questions as JSON."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import IO, NamedTuple

import msgspec

from nq.data.documents import limits
from nq.data.documents.opening import decode_text, rough_text, without_byte_order_mark
from nq.data.readers.questions import COLUMNS
from nq.system.errors import NqError

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 50
_LONGEST_HEADER = 100_000  # characters
_FORMULA = re.compile(r"'*[=+\-@\t\r]")  # what a spreadsheet takes for a formula
_NUMBER = re.compile(r"[+-]?[\d,]*\.?\d+%?")

Reject = Callable[[str, NqError | str], None]  # is told a file and line, and what is wrong there


class Header(NamedTuple):
    line: int  # from 0
    end: int  # the line after it
    separator: str
    names: list[str]  # in lower case


def is_table(name: str, first_bytes: bytes) -> bool:
    """Whether it is a table of questions. A table with other columns is refused."""
    opening = rough_text(first_bytes)
    if find_header(opening, _names_questions):
        return True
    needs = "needs a header with the columns question and either document or context"
    if header := find_header(opening, lambda names: bool({*COLUMNS[1:]} & {*names})):
        raise NqError.at(f"{name}:{header.line + 1}", f"{needs}, but has {', '.join(header.names)}")
    if has_table_suffix(name) and opening.lstrip()[:1] not in "<{[":
        raise NqError.at(f"{name}:1", needs)
    return False


def question_records(name: str, stream: IO[bytes], reject: Reject) -> Iterator[tuple[int, bytes]]:
    if len(content := stream.read(limits.RECORD_BYTES + 1)) > limits.RECORD_BYTES:
        raise NqError.at(
            name,
            f"is over the limit of {limits.RECORD_BYTES >> 20} MiB for a table",
            "split it, or use JSON Lines",
        )
    text = decode_text(content, name)
    header = find_header(text, _names_questions)
    if not header:
        raise NqError.at(f"{name}:1", "mixes encodings", "save it as UTF-8")
    columns = COLUMNS if "answer" in header.names else (*COLUMNS, "answers")
    for line, row in table_rows(name, text, header, columns, reject):
        cells = {column.removesuffix("s"): cell for column, cell in row.items()}
        yield line, msgspec.json.encode(cells)


def has_table_suffix(name: str) -> bool:
    return bool(re.search(r"\.[ct]sv(\.\w+)?$", name.lower()))


def find_header(text: str, fits: Callable[[Sequence[str]], bool]) -> Header | None:
    """Any lines above it are a title. The separator is the one that gives the columns' names."""
    opening = io.StringIO(text[:_LONGEST_HEADER].replace("\0", ""), newline="")
    lines = list(itertools.islice(opening, 2 * _MOST_TITLE_LINES))  # A name may hold a line break.
    for number, separator in itertools.product(range(_MOST_TITLE_LINES + 1), _SEPARATORS):
        reader = csv.reader(lines[number:], delimiter=separator, skipinitialspace=True)
        if fits(names := _names(next(reader, []))):
            return Header(number, number + reader.line_num, separator, names)
    return None


def table_rows(
    name: str, text: str, header: Header, columns: Sequence[str], reject: Reject
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's first line, and its cells in those of `columns` that the table has."""
    for column in columns:
        if header.names.count(column) > 1:
            raise NqError.at(
                f"{name}:{header.line + 1}", f"has two columns named {column}", "rename one"
            )
    places = {column: header.names.index(column) for column in columns if column in header.names}
    for line, cells in _cells(name, text, header):
        if not any(map(str.strip, cells)) or _names(cells) == header.names:
            continue  # Files that were joined have several headers.
        if any(map(str.strip, cells[len(header.names) :])):
            reject(
                f"{name}:{line}",
                f"has {len(cells)} cells, but the header has {len(header.names)}; put a cell that"
                f" holds {header.separator!r} in double quotes",
            )
            continue
        cells += [""] * (len(header.names) - len(cells))
        yield line, {column: cells[place] for column, place in places.items()}


def escape_formula(cell: str) -> str:
    """Escapes what a spreadsheet would run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell.lstrip(" ")) and not _NUMBER.fullmatch(cell) else cell


def unescape_formula(cell: str) -> str:
    """Undoes `escape_formula`."""
    return cell[1:] if cell[:1] == "'" and escape_formula(cell[1:]) == cell else cell


def _names_questions(names: Sequence[str]) -> bool:
    return "question" in names and ("document" in names or "context" in names)


def _names(cells: Sequence[str]) -> list[str]:
    return [without_byte_order_mark(cell.strip()).lower() for cell in cells]


def _cells(name: str, text: str, header: Header) -> list[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.RECORD_BYTES))
    lines = io.StringIO(text, newline="").readlines()[header.end :]
    # Strict, or a quote that is never closed would swallow the rows after it.
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    first = line = header.end + 1
    found, problem = [], None
    try:
        for cells in reader:
            found.append((line, cells))
            line = first + reader.line_num
    except csv.Error as error:
        problem = error
    if header.separator == "\t" and len(found) < len(lines):
        # Many programs write TSV with no quoting at all. Then each line is a whole row.
        plain = [row.rstrip("\r\n").split("\t") for row in lines]
        if all(len(cells) == len(header.names) or not any(cells) for cells in plain):
            return list(enumerate(plain, first))
    if problem:
        raise NqError.at(
            f"{name}:{line}",
            f"a quote is not closed, or stands inside a quoted cell and is not doubled ({problem})",
        )
    return found
