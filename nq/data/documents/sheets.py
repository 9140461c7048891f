"""Excel workbooks, CSV and JSON: their cells as a person sees them, and a Document of tables."""

import bisect
import collections
import csv
import datetime
import decimal
import io
import itertools
import json
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from nq.data.documents import limits
from nq.data.documents.document import Document, DocumentBuilder
from nq.system.errors import NqError

SEPARATORS = ",;\t|"

# In a number's format: quoted or escaped text, a currency, a colour, padding, or a sign.
_LITERAL = r'"([^"]*)"|\\(.)|\[\$([^]-]*)(?:-[^]]*)?]|\[\w+]|[_*].|([^#0?"\\_*[,./E])'
_NUMBER_FORMAT = re.compile(
    rf"(?P<before>(?:{_LITERAL})*)(?P<whole>[#0?,]*[#0?])(\.(?P<decimals>[#0?]*))?"
    rf"(?P<after>(?:{_LITERAL})*)"
)
_MONTH_FORMAT = re.compile(r"(\[[^]]*])?(m+\W+y+|y+\W+m+)(;@)?", re.IGNORECASE)
_EXCEL_ROUNDING = decimal.Context(prec=400, rounding=decimal.ROUND_HALF_UP)
_FIGURE = re.compile(r"(?!(19|20)\d\d$)\W*\d[\d.,]*\W*")  # A year may be a column's heading.

_Cell = tuple[str, str, int]  # its tag, its text, and the columns that it spans


class Sheet(NamedTuple):
    name: str
    rows: dict[int, dict[int, str]]  # the cells that are not blank, by row and column from 1
    last_columns: dict[tuple[int, int], int]  # of the merged cells


def from_workbook(content: bytes) -> Document:
    return _from_sheets(read_workbook(content))


def from_delimited(text: str) -> Document:
    """The separator is the one that gives the most rows one width."""
    limits.check(len(text), limits.CHARACTERS, "characters")
    lines = list(itertools.islice(io.StringIO(text, newline=""), 200))

    def commonest_width(separator: str) -> tuple[int, int]:
        widths = collections.Counter(map(len, _reader(lines, separator, strict=False)))
        return max(((rows, width) for width, rows in widths.items() if width > 1), default=(0, 1))

    # Commas also stand inside cells, so they lose a tie.
    separator = max(reversed(SEPARATORS), key=lambda separator: commonest_width(separator)[0])
    skip = 1 if text.startswith("sep=") else 0  # Excel's hint
    found = delimited_rows(text, separator, commonest_width(separator)[1], "line ", skip)
    rows = {
        number: {column: cell for column, cell in enumerate(cells, 1) if cell.strip()}
        for number, (_, cells) in enumerate(found, 1)
    }
    return _from_sheets([Sheet("", {number: row for number, row in rows.items() if row}, {})])


def from_json(text: str) -> Document:
    """JSON or JSON Lines. Numbers keep their spelling."""
    limits.check(len(text), limits.CHARACTERS, "characters")
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)
    builder, values, end = DocumentBuilder(), [], 0
    try:
        while start := re.compile(r"\S").search(text, end):
            value, end = decoder.raw_decode(text, start.start())
            values.append(value)
        _add_json(builder, values[0] if len(values) == 1 else values)
    except json.JSONDecodeError as error:
        raise NqError.at(f"line {error.lineno}", f"broken JSON: {error.msg}") from None
    except RecursionError:
        raise NqError(limits.TOO_DEEP) from None
    return builder.finish()


def delimited_rows(
    text: str, separator: str, width: int, where: str, skip: int
) -> Iterator[tuple[int, list[str]]]:
    """Each row's first line and its cells, after `skip` lines. An error is at `where` + line."""
    lines, first = io.StringIO(text, newline="").readlines()[skip:], skip + 1
    # Strict, or a quote that is never closed would swallow the rows after it.
    reader = _reader(lines, separator, strict=True)
    line, found, problem = first, [], None
    try:
        for cells in reader:
            found.append((line, cells))
            line = first + reader.line_num
    except csv.Error as error:
        problem = error
    if separator == "\t" and len(found) < len(lines):
        # Many programs write TSV with no quoting at all. Then each line is a whole row.
        plain = [row.rstrip("\r\n").split("\t") for row in lines]
        if all(len(cells) == width or not any(cells) for cells in plain):
            found, problem = list(enumerate(plain, first)), None
    if problem:
        raise NqError.at(
            f"{where}{line}",
            f"a quote is not closed, or stands inside a quoted cell and is not doubled ({problem})",
        )
    yield from found


def read_workbook(content: bytes) -> list[Sheet]:
    """Its visible sheets."""
    import openpyxl

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of parts that openpyxl could not save again
            settings = zipfile.ZipFile(io.BytesIO(content)).read("xl/workbook.xml")
            if b"purl.oclc.org/ooxml/spreadsheetml" in settings:
                raise NqError("is a Strict Open XML workbook", "save it as an Excel Workbook")
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, keep_links=False)
            if len(book.sheetnames) < len(re.findall(rb"sheetId=[^>]*:id=", settings)):
                raise ValueError("a sheet is missing")  # openpyxl would go on without it.
            # A program that cannot calculate stores 0 for each formula, and sets this.
            uncalculated = (None, 0) if b'fullCalcOnLoad="1"' in settings else (None,)
            visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
            return [_read_sheet(sheet, uncalculated) for sheet in visible]
    except (NqError, MemoryError):
        raise
    except Exception as error:  # openpyxl has no error of its own.
        raise NqError(
            f"the workbook is damaged ({str(error.__cause__ or error)[:100]})",
            "open it in a spreadsheet program, and save it again",
        ) from None


def _reader(lines: Sequence[str], separator: str, strict: bool) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), limits.RECORD_BYTES))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _read_sheet(sheet: Any, uncalculated: tuple[int | None, ...]) -> Sheet:
    # The sheet's own `iter_rows` fills in every blank cell, and knows of no merged ones.
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.utils.escape import unescape
    from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

    class Parser(WorkSheetParser):
        def parse_cell(self, element: Any) -> ReadOnlyCell:
            cell = ReadOnlyCell(sheet, **super().parse_cell(element))
            is_formula = element.find(FORMULA_TAG) is not None
            if is_formula and cell.data_type == "n" and cell.value in uncalculated:
                cell = ReadOnlyCell(
                    sheet, cell.row, cell.column, f"={element.findtext(FORMULA_TAG)}"
                )
            return cell

    book, count = sheet.parent, 0
    formats = book._date_formats, book._timedelta_formats
    parser = Parser(sheet._get_source(), sheet._shared_strings, True, book.epoch, *formats)
    rows: dict[int, dict[int, str]] = {}
    for number, cells in parser.parse():
        for cell in cells:
            if cell.value is not None and (text := unescape(_shown(cell))).strip():
                rows.setdefault(number, {})[cell.column] = text
                limits.check(count := count + 1, limits.WORDS, "cells or more in a sheet")
    last_columns = {}
    for merged in parser.merged_cells.mergeCell if parser.merged_cells else ():
        left, top, right, bottom = merged.bounds
        if text := rows.get(top, {}).get(left, ""):
            limits.check(count := count + bottom - top, limits.WORDS, "cells or more in a sheet")
            for number in filter(rows.__contains__, range(top, bottom + 1)):
                rows[number][left], last_columns[number, left] = text, right
    return Sheet(sheet.title, rows, last_columns)


def _shown(cell: Any) -> str:
    """Dates are as ISO has them, since the order of day and month depends on who looks."""
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _shown_number(value, cell.number_format)
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        sign = "-" if value.days < 0 else ""
        return f"{sign}{minutes // 60}:{minutes % 60:02}:{seconds:02}".removesuffix(":00")
    if isinstance(value, datetime.date) and _MONTH_FORMAT.fullmatch(cell.number_format):
        return f"{value:%Y-%m}"
    if isinstance(value, datetime.datetime | datetime.time):
        return str(value).partition(".")[0].removesuffix(" 00:00:00").removesuffix(":00")
    return str(value)


def _shown_number(value: float, number_format: str) -> str:
    """With its format's decimals, commas, leading zeros, currency and percent sign."""
    positive, _, negative = number_format.partition(";")
    # Excel keeps 15 digits, and a subtraction leaves noise in the last: 0.0999999999999943.
    precision = 9 if abs(value) < 1e6 and f"{value:.9g}" == f"{value:.12g}" else 15
    number = decimal.Decimal(f"{value:.{precision}g}" if isinstance(value, float) else value)
    if not (parts := _NUMBER_FORMAT.fullmatch(positive)):
        return f"{number:f}" if abs(number.adjusted()) < 20 else str(number)
    before, after = (re.sub(_LITERAL, r"\1\2\3\4", parts[side]) for side in ("before", "after"))
    is_percent = "%" in re.sub(_LITERAL, r"\4", positive)
    decimals, comma = parts["decimals"] or "", "," if "," in parts["whole"] else ""
    with decimal.localcontext(_EXCEL_ROUNDING):
        number = abs(number).scaleb(2 if is_percent else 0)
        whole, _, fraction = f"{number:{comma}.{len(decimals)}f}".partition(".")
    fraction = fraction.rstrip("0").ljust(decimals.count("0"), "0")
    digits = f"{whole.zfill(parts['whole'].count('0'))}.{fraction}".rstrip(".")
    shown = f"{before}{digits}{after}".strip()
    if value >= 0:
        return shown
    return f"({shown})" if "(" in re.sub(r"_.", "", negative) else f"-{shown}"


def _from_sheets(sheets: Sequence[Sheet]) -> Document:
    builder = DocumentBuilder()
    for sheet in filter(lambda sheet: sheet.rows, sheets):
        _add(builder, "H2", sheet.name)
        for numbers in _blocks(sheet.rows):
            rows = [sheet.rows[number] for number in numbers]
            if max(map(len, rows)) == 1:
                for row in rows:
                    _add(builder, "P", "".join(row.values()))
            else:
                columns = sorted(set().union(*rows))
                _add_table(builder, (_cells(sheet, number, columns) for number in numbers))
    return builder.finish()


def _blocks(rows: dict[int, dict[int, str]]) -> list[list[int]]:
    """The rows of each table or note. A blank row ends one, unless it only spaces out a table."""
    blocks: list[list[int]] = []
    run: list[int] = []
    for _, pairs in itertools.groupby(enumerate(rows), lambda pair: pair[1] - pair[0]):
        above, run = run, [number for _, number in pairs]
        first = next((rows[number] for number in run if len(rows[number]) > 1), {})
        last = rows[above[-1]] if above else {}
        lacks_header = any(map(_FIGURE.fullmatch, list(first.values())[1:]))
        follows_lone_row = len(above) == 1 and 1 in (len(run), len(blocks[-1]))
        is_in_line = len(last) > 1 and max(last) == max(first, default=0)
        if is_in_line and (lacks_header or follows_lone_row):
            blocks[-1] += run
        else:
            blocks.append([*run])
    return blocks


def _cells(sheet: Sheet, number: int, columns: list[int]) -> Iterator[_Cell]:
    index = 0
    while index < len(columns):
        column = columns[index]
        end = bisect.bisect(columns, sheet.last_columns.get((number, column), column))
        yield "Td", sheet.rows[number].get(column, ""), end - index
        index = end


def _add_table(builder: DocumentBuilder, rows: Iterable[Iterable[_Cell]]) -> None:
    builder.open("Table")
    for row in rows:
        builder.open("Tr")
        for cell in row:
            _add(builder, *cell)
        builder.close()
    builder.close()


def _add(builder: DocumentBuilder, name: str, text: str, columns: int = 1) -> None:
    builder.open(name, f'_colspan="{columns}"' if columns > 1 else "")
    builder.add_text(text)
    builder.close()


def _add_json(builder: DocumentBuilder, value: Any) -> None:
    """A table of keys and values, and then one for each list of records or of rows."""
    leaves = list(_leaves(value, "", keeps_records=True))
    texts = ((path, leaf) for path, leaf in leaves if isinstance(leaf, str))
    _add_table(builder, ([("Th", path, 1), ("Td", text, 1)] for path, text in texts))
    for path, leaf in leaves:
        if isinstance(leaf, list):
            records = [dict(_leaves(_by_key(record), "", keeps_records=False)) for record in leaf]
            keys = dict.fromkeys(itertools.chain.from_iterable(records))
            header = [[("Th", key, 1) for key in keys]] if isinstance(leaf[0], dict) else []
            rows = ([("Td", record.get(key, ""), 1) for key in keys] for record in records)
            _add(builder, "H2", path)
            _add_table(builder, itertools.chain(header, rows))


def _by_key(value: dict | list) -> dict:
    return value if isinstance(value, dict) else dict(enumerate(value, 1))


def _leaves(value: Any, path: str, keeps_records: bool) -> Iterator[tuple[str, Any]]:
    """Each text with the keys that lead to it. A list of plain values is one text."""
    if not isinstance(value, dict | list):
        yield path, "" if value is None else value if isinstance(value, str) else json.dumps(value)
    elif isinstance(value, list) and set(map(type, value)) <= {str}:
        yield path, ", ".join(value)
    elif keeps_records and isinstance(value, list) and set(map(type, value)) in ({dict}, {list}):
        yield path, value
    else:
        for key, item in _by_key(value).items():
            yield from _leaves(item, f"{path} {key}".strip(), keeps_records)
