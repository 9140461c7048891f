"""What a page's tags say about its text: its tables' rows and cells, and its headings."""

import bisect
import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence

from nq.data.example import Span
from nq.data.words import TAG

COLSPAN = re.compile(r'colspan="?([0-9]{1,4})')
HEADER_ROWS = 2  # of a taller header, only the lowest rows name a cell
UNMARKED_HEADER_CELLS = 3  # A table of two columns with no <Th> is taken for names and values.
_MOST_TOP_ROWS = 3
_HEADINGS = {f"H{level}" for level in range(1, 7)}


@dataclasses.dataclass
class Cell:
    text: Span  # without its tags
    is_heading: bool
    column: int
    width: int

    @property
    def is_filled(self) -> bool:
        return self.text.start < self.text.end


@dataclasses.dataclass
class Row:
    span: Span
    cells: list[Cell] = dataclasses.field(default_factory=list)
    is_header: bool = False
    header: tuple["Row", ...] = ()  # the header rows above it
    group: "Row | None" = None  # the banner above it, unless that is the table's first row

    @property
    def width(self) -> int:
        return self.cells[-1].column + self.cells[-1].width if self.cells else 0

    @property
    def is_banner(self) -> bool:
        """One heading across the table: its subject, or that of a group of rows."""
        return len(self.cells) == 1 and self.cells[0].is_heading and self.cells[0].is_filled

    @property
    def is_heading(self) -> bool:
        return self.is_header or self.is_banner

    def column_headings(self, cell: Cell) -> list[Span]:
        """Top first. NQ leaves out a cell that spans rows, so widths must agree."""
        return [
            above.text
            for row in self.header
            if row.width == self.width
            for above in row.cells
            if above.column <= cell.column < above.column + above.width and above.is_filled
        ]


@dataclasses.dataclass
class Table:
    span: Span
    rows: list[Row] = dataclasses.field(default_factory=list)

    @property
    def top_header(self) -> list[Row]:
        """Its first header rows. A later row of headings may be a total, or a header again."""
        below = itertools.dropwhile(lambda row: not row.is_header, self.rows)
        return list(itertools.takewhile(lambda row: row.is_header, below))[:_MOST_TOP_ROWS]

    @property
    def caption_end(self) -> int:
        """Its caption is any text before the rows, and a banner in the first."""
        if not self.rows:
            return self.span.start
        return self.rows[0].span.end if self.rows[0].is_banner else self.rows[0].span.start


class Outline:
    """Tags that are not closed, or never opened, are passed over."""

    def __init__(self, words: Sequence[str]) -> None:
        self.tables: dict[int, Table] = {}  # by the word that opens each
        self._headings: list[Span] = []
        self._titles: list[Span] = []
        self._read(words)
        for table in self.tables.values():
            _relate(table.rows)

    @property
    def rows(self) -> Iterator[Row]:
        return (row for table in self.tables.values() for row in table.rows)

    def title(self, word: int) -> Span | None:
        """The last <H1> before a word."""
        return _last_before(self._titles, word)

    def section(self, word: int) -> Span | None:
        """The last heading before a word, unless that is the title."""
        heading = _last_before(self._headings, word)
        return None if heading == self.title(word) else heading

    def _read(self, words: Sequence[str]) -> None:
        open_tables: list[Table] = []
        heading = -1
        for index, word in enumerate(words):
            if word[:1] != "<" or not (tag := TAG.fullmatch(word)):
                continue
            closes, name, attributes = tag.groups()
            if name in _HEADINGS:
                if closes and heading >= 0:
                    self._headings.append(Span(heading, index))
                    self._titles += self._headings[-1:] * (name == "H1")
                heading = -1 if closes else index + 1
            elif name == "Table" and not closes:
                open_tables.append(self.tables.setdefault(index, Table(Span(index, index + 1))))
            elif name == "Table" and open_tables:
                table = open_tables.pop()
                table.span = Span(table.span.start, index + 1)
            elif open_tables:
                _add_tag(open_tables[-1].rows, index, name, bool(closes), attributes or "")


def column_span(attributes: str) -> int:
    return max(1, int(match[1])) if (match := COLSPAN.search(attributes)) else 1


def _add_tag(rows: list[Row], index: int, name: str, closes: bool, attributes: str) -> None:
    if name == "Tr" and not closes:
        rows.append(Row(Span(index, index + 1)))
    elif name == "Tr" and rows:
        rows[-1].span = Span(rows[-1].span.start, index + 1)
    elif name in ("Td", "Th") and rows:
        cells = rows[-1].cells
        if not closes:
            width = column_span(attributes)
            cells.append(Cell(Span(index + 1, index + 1), name == "Th", rows[-1].width, width))
        elif cells:
            cells[-1].text = Span(cells[-1].text.start, index)


def _relate(rows: list[Row]) -> None:
    """Finds the header rows, and gives each other row its header and its group."""
    is_marked = any(cell.is_heading for row in rows for cell in row.cells)
    header: tuple[Row, ...] = ()
    group = None
    for number, row in enumerate(rows):
        if is_marked:
            has_data = any(cell.is_filled and not cell.is_heading for cell in row.cells)
            row.is_header = sum(cell.is_heading for cell in row.cells) > 1 and not has_data
        else:
            row.is_header = number == 0 and len(row.cells) >= UNMARKED_HEADER_CELLS
        if row.is_header:
            follows_header = number and rows[number - 1].is_header
            header = (*(header if follows_header else ()), row)[-HEADER_ROWS:]
        elif row.is_banner:
            group = row if number else None
        else:
            row.header, row.group = header, group


def _last_before(spans: list[Span], word: int) -> Span | None:
    place = bisect.bisect(spans, word, key=lambda span: span.end)
    return spans[place - 1] if place else None
