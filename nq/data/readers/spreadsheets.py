"""CSV, TSV and Excel workbooks: a table's header and rows, and its questions as JSON."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from nq.data.documents import limits, sheets
from nq.data.documents.opening import (
    binary_format,
    decode_text,
    rough_text,
    without_byte_order_mark,
)
from nq.data.readers.questions import ANSWER_COLUMNS, COLUMNS, START_COLUMNS
from nq.system.errors import NqError, located

_NEEDS = "needs a header with the columns question and either document or context"
_MOST_TITLE_LINES = 50
_LONGEST_HEADER = 100_000  # characters
_FORMULA = re.compile(r"'*[=+\-@\t\r]")  # what a spreadsheet takes for a formula
_NUMBER = re.compile(r"[+-]?[\d,]*\.?\d+%?")

Reject = Callable[[str, NqError | str], None]  # is told a file and line, and what is wrong there
Fits = Callable[[Sequence[str]], bool]  # whether these names are the header that is sought


class Table(NamedTuple):
    name: str  # the file's, with a workbook's sheet in brackets
    line: int  # of the header
    names: list[str]  # in lower case
    cells: Iterable[tuple[int, list[str]]]  # each row's, after its first line; read when asked for
    separator: str = ""

    def rows(self, columns: Sequence[str], reject: Reject) -> Iterator[tuple[int, dict[str, str]]]:
        """Each row's first line, and its cells in those of `columns` that the table has."""
        names = self.names
        for column in columns:
            if names.count(column) > 1:
                raise NqError.at(
                    f"{self.name}:{self.line}", f"has two columns named {column}", "rename one"
                )
        places = {column: names.index(column) for column in columns if column in names}
        for line, cells in self.cells:
            if not any(map(str.strip, cells)) or _names(cells) == names:
                continue  # Files that were joined have several headers.
            if any(map(str.strip, cells[len(names) :])):
                reject(
                    f"{self.name}:{line}",
                    f"has {len(cells)} cells, but the header has {len(names)}; put a cell that"
                    f" holds {self.separator!r} in double quotes",
                )
                continue
            cells += [""] * (len(names) - len(cells))
            yield line, {column: cells[place] for column, place in places.items()}


def is_table(name: str, first_bytes: bytes) -> bool:
    """Whether it is a CSV of questions. A table with other columns is refused."""
    opening = rough_text(first_bytes)
    if any(_text_tables(name, opening, fits) for fits in (_names_questions, _names_no_page)):
        return True
    _refuse_other_columns(_text_tables(name, opening, _names_any_column))
    if has_table_suffix(name) and opening.lstrip()[:1] not in "<{[":
        raise NqError.at(f"{name}:1", _NEEDS)
    return False


def question_records(name: str, content: bytes, reject: Reject) -> Iterator[tuple[str, int, bytes]]:
    """Each row's table and line, and its cells as JSON."""
    if len(content) > limits.RECORD_BYTES:
        raise NqError.at(
            name,
            f"is over the limit of {limits.RECORD_BYTES >> 20} MiB for a table",
            "split it, or use JSON Lines",
        )
    tables = find_tables(name, content, _names_questions)
    if not (tables := tables or find_tables(name, content, _names_no_page)):
        if not binary_format(content):
            raise NqError.at(f"{name}:1", "mixes encodings", "save it as UTF-8")
        _refuse_other_columns(find_tables(name, content, _names_any_column))
        raise NqError.at(name, f"{_NEEDS}, in a sheet that is not hidden")
    for table in tables:
        answer = next(filter(table.names.__contains__, ANSWER_COLUMNS), "answer")
        for line, row in table.rows([*COLUMNS, answer, *START_COLUMNS], reject):
            cells = {"answer" if column == answer else column: cell for column, cell in row.items()}
            yield table.name, line, msgspec.json.encode(cells)


def has_table_suffix(name: str) -> bool:
    return bool(re.search(r"\.[ct]sv(\.\w+)?$", name.lower()))


def find_tables(name: str, content: bytes, fits: Fits) -> list[Table]:
    """That of a CSV, or one for each sheet that has the header. Any lines above it are a title."""
    if not binary_format(content):
        return _text_tables(name, decode_text(content, name), fits)
    with located(name):
        found = sheets.read_workbook(content)
    return [table for sheet in found for table in _sheet_tables(name, sheet, fits)]


def escape_formula(cell: str) -> str:
    """Escapes what a spreadsheet would run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell.lstrip(" ")) and not _NUMBER.fullmatch(cell) else cell


def unescape_formula(cell: str) -> str:
    """Undoes `escape_formula`."""
    return cell[1:] if cell[:1] == "'" and escape_formula(cell[1:]) == cell else cell


def _names_questions(names: Sequence[str]) -> bool:
    return "question" in names and ("document" in names or "context" in names)


def _names_no_page(names: Sequence[str]) -> bool:
    """Questions for a collection, or only the answers to score by."""
    has_answers = "id" in names and any(map(names.__contains__, ANSWER_COLUMNS))
    return "question" in names or (has_answers and not {"document", "context"} & {*names})


def _names_any_column(names: Sequence[str]) -> bool:
    return bool({*COLUMNS}.intersection(names) - {"id", "page"})


def _refuse_other_columns(tables: list[Table]) -> None:
    for table in tables:
        raise NqError.at(
            f"{table.name}:{table.line}", f"{_NEEDS}, but has {', '.join(table.names)}"
        )


def _names(cells: Iterable[str]) -> list[str]:
    return [without_byte_order_mark(cell.strip()).lower() for cell in cells]


def _text_tables(name: str, text: str, fits: Fits) -> list[Table]:
    """One or none. The separator is the one that gives the columns' names."""
    opening = io.StringIO(text[:_LONGEST_HEADER].replace("\0", ""), newline="")
    lines = list(itertools.islice(opening, 2 * _MOST_TITLE_LINES))  # A name may hold a line break.
    for number, separator in itertools.product(range(_MOST_TITLE_LINES + 1), sheets.SEPARATORS):
        reader = csv.reader(lines[number:], delimiter=separator, skipinitialspace=True)
        if fits(names := _names(next(reader, []))):
            end = number + reader.line_num
            cells = sheets.delimited_rows(text, separator, len(names), f"{name}:", end)
            return [Table(name, number + 1, names, cells, separator)]
    return []


def _sheet_tables(name: str, sheet: sheets.Sheet, fits: Fits) -> list[Table]:
    """One or none. A cell with no heading above it is a note."""
    rows = iter(sheet.rows.items())
    for number, header in itertools.islice(rows, _MOST_TITLE_LINES + 1):
        if fits(names := _names(header.values())):
            cells = ((line, [row.get(column, "") for column in header]) for line, row in rows)
            return [Table(f"{name}[{sheet.name}]", number, names, cells)]
    return []
