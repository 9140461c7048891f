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
from collections.abc import Iterator, Sequence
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
_EXCEL_ROUNDING = decimal.Context(prec=400, rounding=decimal.ROUND_HALF_UP)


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
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, keep_links=False)
            # A program that cannot calculate stores 0 for each formula, and sets this.
            settings = zipfile.ZipFile(io.BytesIO(content)).read("xl/workbook.xml")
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
    if isinstance(value, datetime.datetime | datetime.time):
        return str(value).partition(".")[0].removesuffix(" 00:00:00").removesuffix(":00")
    return str(value)


def _shown_number(value: float, number_format: str) -> str:
    """With its format's decimals, commas, leading zeros, currency and percent sign."""
    positive, _, negative = number_format.partition(";")
    plain = f"{value:.15g}" if isinstance(value, float) else str(value)  # Excel keeps 15 digits.
    if not (parts := _NUMBER_FORMAT.fullmatch(positive)):
        return plain
    before, after = (re.sub(_LITERAL, r"\1\2\3\4", parts[side]) for side in ("before", "after"))
    is_percent = "%" in re.sub(_LITERAL, r"\4", positive)
    decimals, comma = parts["decimals"] or "", "," if "," in parts["whole"] else ""
    with decimal.localcontext(_EXCEL_ROUNDING):
        number = abs(decimal.Decimal(plain)).scaleb(2 if is_percent else 0)
        whole, _, fraction = f"{number:{comma}.{len(decimals)}f}".partition(".")
    fraction = fraction.rstrip("0").ljust(decimals.count("0"), "0")
    digits = f"{whole.zfill(parts['whole'].count('0'))}.{fraction}".rstrip(".")
    shown = f"{before}{digits}{after}".strip()
    if value >= 0:
        return shown
    return f"({shown})" if "(" in re.sub(r"_.", "", negative) else f"-{shown}"


def _from_sheets(sheets: Sequence[Sheet]) -> Document:
    builder = DocumentBuilder()
    for sheet in sheets:
        if sheet.rows:
            _add(builder, "H2", sheet.name)
        for numbers in _blocks(sheet):
            if all(len(sheet.rows[number]) == 1 for number in numbers):
                for number in numbers:
                    _add(builder, "P", *sheet.rows[number].values())
            else:
                _add_block(builder, sheet, numbers)
    return builder.finish()


def _blocks(sheet: Sheet) -> Iterator[list[int]]:
    """The numbers of the rows between blank ones."""
    runs = itertools.groupby(enumerate(sorted(sheet.rows)), lambda pair: pair[1] - pair[0])
    for _, run in runs:
        yield [number for _, number in run]


def _add_block(builder: DocumentBuilder, sheet: Sheet, numbers: list[int]) -> None:
    columns = sorted({column for number in numbers for column in sheet.rows[number]})
    builder.open("Table")
    for number in numbers:
        builder.open("Tr")
        index = 0
        while index < len(columns):
            column = columns[index]
            end = bisect.bisect(columns, sheet.last_columns.get((number, column), column))
            attributes = f'_colspan="{end - index}"' if end - index > 1 else ""
            _add(builder, "Td", sheet.rows[number].get(column, ""), attributes)
            index = end
        builder.close()
    builder.close()


def _add(builder: DocumentBuilder, name: str, text: str, attributes: str = "") -> None:
    builder.open(name, attributes)
    builder.add_text(text)
    builder.close()


def _add_json(builder: DocumentBuilder, value: Any) -> None:
    """A table of keys and values, and then one for each list of records."""
    leaves = list(_leaves(value, "", keeps_records=True))
    builder.open("Table")
    for path, leaf in leaves:
        if isinstance(leaf, str):
            _add_row(builder, [("Th", path), ("Td", leaf)])
    builder.close()
    for path, leaf in leaves:
        if isinstance(leaf, list):
            records = [dict(_leaves(record, "", keeps_records=False)) for record in leaf]
            keys = dict.fromkeys(itertools.chain.from_iterable(records))
            _add(builder, "H2", path)
            builder.open("Table")
            _add_row(builder, [("Th", key) for key in keys])
            for record in records:
                _add_row(builder, [("Td", record.get(key, "")) for key in keys])
            builder.close()


def _add_row(builder: DocumentBuilder, cells: list[tuple[str, str]]) -> None:
    builder.open("Tr")
    for name, text in cells:
        _add(builder, name, text)
    builder.close()


def _leaves(value: Any, path: str, keeps_records: bool) -> Iterator[tuple[str, Any]]:
    """Each text with the keys that lead to it. A list of plain values is one text."""
    if not isinstance(value, dict | list):
        yield path, "" if value is None else value if isinstance(value, str) else json.dumps(value)
    elif isinstance(value, list) and all(isinstance(item, str) for item in value):
        yield path, ", ".join(value)
    elif keeps_records and isinstance(value, list) and all(isinstance(i, dict) for i in value):
        yield path, value
    else:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value, 1):
            yield from _leaves(item, f"{path} {key}".strip(), keeps_records)
