"""What a page's tags say: its headings, its tables' rows and cells, and how its elements nest.

A model's markup, the printed passage and the report all read tags through `Outline`. The last two
shorten a big table or list with `Element.choose`.
"""

import bisect
import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from nq.data.example import Span
from nq.data.words import CANDIDATE_TAGS, TAG

COLSPAN = re.compile(r'colspan="?([0-9]{1,4})')
UNMARKED_HEADER_CELLS = 3  # A table of two columns with no <Th> is taken for names and values.
MOST_HEADINGS = 12  # rows above a cell. Some pages put all their data in <th>.
_LONGEST_SUBHEADING = 15  # words, with their tags
_DEEPEST = 30  # Deeper elements count as text, since the report walks them by recursion.

CELLS, ITEMS = ("Td", "Th"), ("Li", "Dd", "Dt")
UNITS = {"Table": "row", "Ul": "item", "Ol": "item", "Dl": "item"}  # what each is made of
_HEADINGS = {f"H{level}" for level in range(1, 7)}
# NQ has no other tags, so a word such as <b> is the page's text.
_NAMES = {*CANDIDATE_TAGS, *CELLS, *_HEADINGS}
_PARENTS = {"Tr": "Table", "Td": "Tr", "Th": "Tr"}  # Anywhere else, their tags are passed over.
# These hold only rows, cells or items. Anything else in them is wrapped in an element of this name.
_MEMBERS_AND_WRAPPER = {
    "Table": (("Tr",), "Caption"),
    "Tr": (CELLS, "Td"),
    **dict.fromkeys(("Ul", "Ol", "Dl"), (ITEMS, "Div")),
}


@dataclasses.dataclass
class Cell:
    text: Span  # without its tags
    is_heading: bool
    column: int
    width: int

    @property
    def is_filled(self) -> bool:
        return self.text.start < self.text.end

    @property
    def end(self) -> int:
        """The column after its last."""
        return self.column + self.width


@dataclasses.dataclass
class Row:
    span: Span
    words: Sequence[str] = dataclasses.field(repr=False, compare=False)  # the page's
    cells: list[Cell] = dataclasses.field(default_factory=list)
    is_header: bool = False
    header: tuple["Row", ...] = ()  # the header rows above it
    groups: tuple["Row", ...] = ()  # the last banners above it, but not the table's first row
    is_past_total: bool = False  # which ends its groups

    @property
    def width(self) -> int:
        return self.cells[-1].end if self.cells else 0

    @property
    def is_banner(self) -> bool:
        """One heading across the table: its subject, or that of a group of rows."""
        return len(self.cells) == 1 and self.cells[0].is_heading and self.cells[0].is_filled

    @property
    def is_subheading(self) -> bool:
        """One short cell across the table. Infoboxes head their sections with plain cells."""
        is_across = len(self.cells) == 1 and self.cells[0].width > 1 and self.cells[0].is_filled
        return is_across and self.span.end - self.span.start <= _LONGEST_SUBHEADING

    @property
    def is_heading(self) -> bool:
        return self.is_header or self.is_banner

    def column_headings(self, cell: Cell, lowest: int = MOST_HEADINGS) -> list[Span]:
        """Top first. NQ leaves out a cell that spans rows, so widths must agree."""
        rows = (row for row in self.header[-lowest:] if row.width == self.width)
        cells = (row.cell_at(cell.column) for row in rows)
        return [above.text for above in cells if above.is_filled]

    def row_headings(self, cell: Cell) -> list[Span]:
        """Its groups, then the headings that open its row.

        If none is marked, that is the first cell and, for a number, any names that follow it.
        """
        opening = self.cells[:MOST_HEADINGS]
        own = list(itertools.takewhile(lambda first: first.is_heading, opening))
        if not own and self._is_number(cell):
            own = list(itertools.takewhile(lambda first: not self._is_number(first), opening))
        cells = [*(group.cells[0] for group in self.open_groups), *(own or opening[:1])]
        return [left.text for left in cells if left.is_filled and left is not cell]

    @property
    def open_groups(self) -> tuple["Row", ...]:
        return () if self.is_past_total else self.groups

    def is_total_of(self, group: "Row") -> bool:
        own, named = (set(map(str.lower, row._words_of(row.cells[0]))) for row in (self, group))
        return "total" in own and (len(own) == 1 or any(map(str.isalpha, own & named)))

    def _is_number(self, cell: Cell) -> bool:
        words = [word for word in self._words_of(cell) if word[:1].isalnum()]
        return bool(words) and words[0][0].isdecimal()

    def _words_of(self, cell: Cell) -> list[str]:
        """Its first ones."""
        start, end = cell.text
        words = self.words[start : min(end, start + _LONGEST_SUBHEADING)]
        return [word for word in words if not _parse_tag(word)]

    def cell_at(self, column: int) -> Cell:
        return self.cells[bisect.bisect(self.cells, column, key=lambda cell: cell.column) - 1]


@dataclasses.dataclass
class Table:
    start: int  # its opening tag
    rows: list[Row] = dataclasses.field(default_factory=list)

    @functools.cached_property
    def top_header(self) -> list[Row]:
        """Its first header rows. A later row of headings may be a total, or a header again."""
        below = itertools.dropwhile(lambda row: not row.is_header, self.rows)
        return list(itertools.takewhile(lambda row: row.is_header, below))[:MOST_HEADINGS]

    @property
    def caption_end(self) -> int:
        """Its caption is any text before the rows, and a banner in the first."""
        if not self.rows:
            return self.start
        return self.rows[0].span.end if self.rows[0].is_banner else self.rows[0].span.start

    def headings(self, row: Row) -> list[Row]:
        """The rows that one stands under: the top header, its own header, and its groups."""
        top = [above for above in self.top_header if above.span < row.span]
        return [*top, *row.header, *row.open_groups]


class Tag(NamedTuple):
    name: str
    closes: bool
    columns: int


class Outline:
    """Tags that are not closed, or never opened, are passed over.

    Stored models read the rows and headings found here, so the rules for broken tags must stay.
    """

    def __init__(self, words: Sequence[str]) -> None:
        self.tags = {  # by word
            index: tag
            for index, word in enumerate(words)
            if word[:1] == "<" and (tag := _parse_tag(word))
        }
        # These three are by the word that opens each.
        self.ends: dict[int, int] = {}  # of the elements that are closed
        self.tables: dict[int, Table] = {}
        self.rows: dict[int, Row] = {}
        self._headings: list[Span] = []
        self._titles: list[Span] = []
        self._words = words
        self._match_tags()
        for table in self.tables.values():
            _relate(table.rows)

    @functools.cached_property
    def page(self) -> "Element":
        """The root of the elements. Each one's parts are found when they are first asked for."""
        return Element(self, "Div", Span(0, len(self._words)))

    def title(self, word: int) -> Span | None:
        """The last <H1> before a word."""
        return _last_before(self._titles, word)

    def section(self, word: int) -> Span | None:
        """The last heading before a word, unless that is the title."""
        heading = _last_before(self._headings, word)
        return None if heading == self.title(word) else heading

    def _match_tags(self) -> None:
        opened: dict[str, list[int]] = collections.defaultdict(list)  # by name, innermost last
        heading = None
        for index, tag in self.tags.items():
            name, closes, _ = tag
            if name in _PARENTS:
                if opened["Table"]:
                    self._add_to_table(self.tables[opened["Table"][-1]].rows, index, tag)
            elif name in _HEADINGS:
                if closes and heading is not None:  # Any heading's tag closes any other.
                    self.ends[heading] = index + 1
                    self._headings.append(Span(heading + 1, index))
                    if name == "H1":
                        self._titles.append(self._headings[-1])
                heading = None if closes else index
            elif not closes:
                opened[name].append(index)
                if name == "Table":
                    self.tables[index] = Table(index)
            elif opened[name]:
                self.ends[opened[name].pop()] = index + 1

    def _add_to_table(self, rows: list[Row], index: int, tag: Tag) -> None:
        """A cell joins the last row, and a closing tag ends the last row or cell, open or not."""
        if tag.name == "Tr" and not tag.closes:
            rows.append(Row(Span(index, index + 1), self._words))
            self.rows[index] = rows[-1]
            return
        if not rows:
            return
        row = rows[-1]
        if tag.name == "Tr":
            row.span = Span(row.span.start, index + 1)
            self.ends[row.span.start] = index + 1
        elif not tag.closes:
            empty = Span(index + 1, index + 1)
            row.cells.append(Cell(empty, tag.name == "Th", row.width, tag.columns))
        elif row.cells:
            start = row.cells[-1].text.start
            row.cells[-1].text = Span(start, index)
            self.ends[start - 1] = index + 1


class Room(NamedTuple):
    """How many of an element's rows, items or other parts are shown."""

    whole: int  # One with no more than these is not cut.
    opening: int  # from its top, if nothing in it is marked
    opening_before_a_mark: int


@dataclasses.dataclass(eq=False)
class Element:
    """A pair of tags and all between them, a run of words, or a wrapper such as a caption."""

    outline: Outline
    name: str  # empty for a run of words
    span: Span
    tag: Tag | None = None  # the one that opens it
    depth: int = 0

    @property
    def columns(self) -> int:
        return self.tag.columns if self.tag else 1

    @property
    def row(self) -> Row | None:
        return self.outline.rows[self.span.start] if self.name == "Tr" else None

    @functools.cached_property
    def parts(self) -> list["Element"]:
        """What stands directly in it. A table's are its rows, and any text around them."""
        if not self.name:
            return []
        if self.name not in _MEMBERS_AND_WRAPPER:
            return list(self._joined(self._contents(), _NAMES, ""))
        return list(self._joined(self._contents(), *_MEMBERS_AND_WRAPPER[self.name]))

    def path_to(self, span: Span) -> list["Element"]:
        """This element, and then those in it that contain a span, outermost first."""
        path = [self]
        while True:
            parts, place = path[-1].parts, path[-1]._place(span.start)
            if place < 0 or not parts[place].span.contains(span):
                return path
            path.append(parts[place])

    def is_cut(self, room: Room) -> bool:
        return len(self.parts) - self._first_row > room.whole

    def choose(self, marks: Sequence[Span], room: Room) -> set["Element"]:
        """The parts to show: the opening, the marked ones, their neighbours and their headings."""
        parts, first = self.parts, self._first_row
        if not self.is_cut(room):
            return set(parts)
        hits = [n for n, part in enumerate(parts) if any(map(part.span.overlaps, marks))]
        kept = parts[: first + (room.opening_before_a_mark if hits else room.opening)]
        for hit in hits:
            start = max(first, hit - 1)
            kept += parts[start : start + 3]
        chosen = self.with_headings(kept)
        # Saying that one part is left out would take a line too.
        runs = [list(run) for _, run in itertools.groupby(parts, chosen.__contains__)]
        return chosen | {run[0] for run in runs if len(run) == 1}

    def with_headings(self, kept: Sequence["Element"]) -> set["Element"]:
        """Some parts, and what they cannot be read without: a caption, headings, or a term."""
        table = self.outline.tables.get(self.span.start) if self.name == "Table" else None
        starts = {part.span.start for part in kept}
        if table and table.caption_end > table.start + 1:  # its text, and its banner
            starts |= {self.parts[0].span.start, table.caption_end - 1}
        for part in kept:
            if place := bisect.bisect(self._leads, part.span.start):
                starts.add(self._leads[place - 1])
            if table and part.row:
                starts.update(row.span.start for row in table.headings(part.row))
        return {self.parts[max(0, self._place(start))] for start in starts}

    @property
    def _first_row(self) -> int:
        """The number of the part after any caption, which takes no row's room."""
        return 1 if self.parts and not self.parts[0].tag else 0

    @functools.cached_property
    def _leads(self) -> list[int]:
        """Where its terms and subheadings start. Each heads the parts after it."""
        return [
            part.span.start
            for part in self.parts
            if part.name == "Dt" or (part.row and part.row.is_subheading)
        ]

    def _place(self, word: int) -> int:
        """The number of the last part that starts at or before a word, or -1."""
        return bisect.bisect(self.parts, word, key=lambda part: part.span.start) - 1

    def _contents(self) -> Iterator["Element"]:
        """The outermost elements that are closed within it, and the runs of words between tags."""
        outline, depth = self.outline, self.depth + 1
        start, end = (self.span.start + 1, self.span.end - 1) if self.tag else self.span
        while start < end:
            if tag := outline.tags.get(start):
                stop = outline.ends.get(start, end + 1)
                is_in_place = _PARENTS.get(tag.name, self.name) == self.name
                if stop <= end and is_in_place and depth <= _DEEPEST:
                    yield Element(outline, tag.name, Span(start, stop), tag, depth)
                else:
                    stop = start + 1
            else:
                stop = next(filter(outline.tags.__contains__, range(start, end)), end)
                yield Element(outline, "", Span(start, stop))
            start = stop

    def _joined(
        self, contents: Iterable["Element"], members: Container[str], wrapper: str
    ) -> Iterator["Element"]:
        """The members as they are, and each run of other contents as one `wrapper`."""
        for is_member, group in itertools.groupby(contents, lambda part: part.name in members):
            run = list(group)
            if is_member:
                yield from run
            else:
                span = Span(run[0].span.start, run[-1].span.end)
                yield Element(self.outline, wrapper, span, depth=self.depth)


def announces(words: Sequence[str], end: int) -> bool:
    """Whether the candidate that ends there is a paragraph such as "Each walker must bring:"."""
    return list(words[max(0, end - 2) : end]) == [":", "</P>"]


def column_span(attributes: str) -> int:
    return max(1, int(match[1])) if (match := COLSPAN.search(attributes)) else 1


@functools.lru_cache(maxsize=1024)
def _parse_tag(word: str) -> Tag | None:
    if not (match := TAG.fullmatch(word)) or match[2] not in _NAMES:
        return None
    return Tag(match[2], bool(match[1]), column_span(match[3] or ""))


def _relate(rows: list[Row]) -> None:
    """Finds the header rows, and gives each other row its header and its groups."""
    is_marked = any(cell.is_heading for row in rows for cell in row.cells)
    header: tuple[Row, ...] = ()
    groups: tuple[Row, ...] = ()
    for number, row in enumerate(rows):
        if is_marked:
            has_data = any(cell.is_filled and not cell.is_heading for cell in row.cells)
            row.is_header = sum(cell.is_heading for cell in row.cells) > 1 and not has_data
        else:
            row.is_header = number == 0 and len(row.cells) >= UNMARKED_HEADER_CELLS
        if row.is_header:
            follows_header = number and rows[number - 1].is_header
            header = (*(header if follows_header else ()), row)[-MOST_HEADINGS:]
        elif row.is_banner:
            outer = groups if number and rows[number - 1].is_banner else ()
            groups = (*outer, row)[-MOST_HEADINGS:] if number else ()
        else:
            row.header, row.groups = header, groups
            if groups and (last := rows[number - 1]).groups is groups and last.cells:
                row.is_past_total = last.is_past_total or last.is_total_of(groups[-1])


def _last_before(spans: list[Span], word: int) -> Span | None:
    place = bisect.bisect(spans, word, key=lambda span: span.end)
    return spans[place - 1] if place else None
