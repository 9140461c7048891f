"""Tables as people lay them out, rewritten so that their tags say what a reader sees.

Afterwards each figure is one cell with its signs, no column is only a gap, a header row is all
<Th>, and a group row is one <Th> across the table. `Outline` finds every cell's headings by those
tags, as it does in NQ's pages, which never come here.
"""

import bisect
import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import regex

from nq.data.documents.outline import UNMARKED_HEADER_CELLS, Outline, Row
from nq.data.example import Span

Edits = dict[int, list[tuple[str, str]]]  # by word: the words that replace it, and how each shows

_OPENING_SIGN = regex.compile(r"\(?\p{Lu}{0,3}\p{Sc}\(?|\(")  # $, US$, (
_CLOSING_SIGN = regex.compile(r"\)? ?[%\p{Sc}]?\)?")
_SIGN = regex.compile(r"[\p{Sc}\p{Pd}\u2212+±<>≤≥()%‰°.]|--")  # a word
_AMOUNT = regex.compile(r"[^\p{L}]*[\d\p{Pd}][^\p{L}]*")
_FIGURE = regex.compile(
    r"[^\p{L}\d]{0,4}\d[\d.,:' ]*[^\p{L}\d]{0,4}(?:\p{Ll}{1,3}\.?)?(?: ?\(\w\))?"
)
_YEAR = regex.compile(r"(?:1[89]|20)\d\d\W*(?:\w\))?")  # It may head a column, as no figure does.
_NO_FIGURE = regex.compile(r"\p{Sc}? ?\p{Pd}+ ?%?|(?i:n/?a|n\.a\.|n/?m)")  # It stands in for one.
_UNIT = regex.compile(r"[^\p{L}%:]")  # What is left of a figure without these is its unit.
_UNNAMED = regex.compile(r"Unnamed: \d+(?:_level_\d+)?")  # how pandas writes a blank heading
_NEARLY_ALL, _SAMPLED_ROWS = 0.7, 100
_LONGEST_GROUP = 100  # characters
_LONGEST_TEXT = 60  # words, by which a cell is judged


@dataclasses.dataclass
class _Cell:
    opening: int  # its tags
    closing: int
    text: str
    is_heading: bool
    column: int
    end: int  # the column after its last

    @property
    def is_figure(self) -> bool:
        return bool(_FIGURE.fullmatch(self.text)) and not _YEAR.fullmatch(self.text)

    @property
    def is_value(self) -> bool:
        return self.is_figure or bool(_NO_FIGURE.fullmatch(self.text))

    def is_like(self, other: "_Cell") -> bool:
        """Whether both are years, or figures in one unit."""
        if self.is_figure and other.is_figure:
            return _UNIT.sub("", self.text) == _UNIT.sub("", other.text)
        return bool(_YEAR.fullmatch(self.text) and _YEAR.fullmatch(other.text))


_Cells = list[_Cell]


def table_edits(words: Sequence[str], shown: Sequence[str]) -> Edits:
    edits: Edits = {}
    if "<Table>" in words:
        # Inner tables come first, since an outer one may drop the cell that holds them.
        for table in reversed(Outline(words).tables.values()):
            if any(len(row.cells) > 1 for row in table.rows):
                edits |= _Grid(words, shown, table.rows).edits()
    return edits


def with_signs(words: Sequence[str], span: Span) -> Span:
    """All of a cell that holds only this number and its signs. Any other span stays as it is."""
    start, end = span
    while start and _SIGN.fullmatch(words[start - 1]):
        start -= 1
    while end < len(words) and _SIGN.fullmatch(words[end]):
        end += 1
    is_cell = start and end < len(words) and words[start - 1].startswith(("<Td", "<Th"))
    is_number = any(word[0].isdecimal() for word in words[span.start : span.end])
    return Span(start, end) if is_cell and is_number and words[end] in ("</Td>", "</Th>") else span


class _Grid:
    def __init__(self, words: Sequence[str], shown: Sequence[str], rows: list[Row]) -> None:
        self._words, self._shown, self._source = words, shown, rows
        self._rows = [list(self._cells(row)) for row in rows]
        self._edits: Edits = {}

    def edits(self) -> Edits:
        self._blank_placeholders()
        self._join_signs()
        self._drop_row_openers()
        width = self._drop_gaps()
        _mark_headings([cells for cells in self._rows if cells], width)
        for row, cells in zip(self._source, self._rows, strict=True):
            self._write(row, cells, width)
        return self._edits

    def _cells(self, row: Row) -> Iterator[_Cell]:
        for cell in row.cells:
            start, end = cell.text
            text = " ".join("".join(self._shown[start : min(end, start + _LONGEST_TEXT)]).split())
            if cell.is_filled and not text:  # It opens with many tags.
                text = "..."
            yield _Cell(start - 1, end, text, cell.is_heading, cell.column, cell.end)

    def _blank_placeholders(self) -> None:
        """A converted spreadsheet's first row is marked as the header, whatever it holds."""
        if not any(_UNNAMED.fullmatch(cell.text) for cell in self._rows[0]):
            return
        for cell in itertools.chain(*self._rows):
            cell.is_heading = False
            if cell.text in ("NaN", "nan", "NaT") or _UNNAMED.fullmatch(cell.text):
                cell.text = ""

    def _join_signs(self) -> None:
        """Not those in a column of its own, with a name such as Unit, or figures under a %."""
        cells = [cell for cells in self._rows for cell in cells if cell.end == cell.column + 1]
        # Where a row lacks the $, its figure may stand in the sign's place.
        of_currency = {cell.column for cell in cells if _OPENING_SIGN.fullmatch(cell.text)}
        out_of_line = {
            cell.opening
            for cell, following in itertools.pairwise(cells)
            if cell.column in of_currency and following.column == cell.end and not following.text
        }
        named = {
            cell.column
            for cell in cells
            if any(map(str.isalnum, cell.text))
            and not _OPENING_SIGN.fullmatch(cell.text)
            and not (cell.opening in out_of_line and cell.is_figure)
        }
        for filled in map(_filled, self._rows):
            signs_follow = bool(filled and _OPENING_SIGN.fullmatch(filled[-1].text))  # 12 | €
            for place, sign in enumerate(filled):
                if sign.column in named:
                    continue
                before, after = filled[max(0, place - 1)], filled[min(place + 1, len(filled) - 1)]
                opens = _OPENING_SIGN.fullmatch(sign.text) and not signs_follow
                if opens and _AMOUNT.fullmatch(after.text):
                    self._join(sign, after, after)
                elif _CLOSING_SIGN.fullmatch(sign.text) and _AMOUNT.fullmatch(before.text):
                    filled[place] = self._join(before, sign, before)

    def _join(self, left: _Cell, right: _Cell, figure: _Cell) -> _Cell:
        """The figure's cell takes the words of both, and the sign's is left blank."""
        between = range(left.closing, right.opening + 1)
        self._edits |= {index: [] for index in between}
        self._edits[between.stop] = [(self._words[between.stop], self._shown[between.stop].strip())]
        joined = left.opening, right.closing, left.text + right.text
        left.text = right.text = ""
        figure.opening, figure.closing, figure.text = joined
        return figure

    def _drop_row_openers(self) -> None:
        """A row may hold only the headings that span the rows below, where they stand again."""
        for cells, below in itertools.pairwise(self._rows):
            is_short = len(cells) < len(below) and all(cell.is_heading for cell in cells)
            if is_short and _texts(cells) == _texts(below[: len(cells)]):
                cells.clear()

    def _drop_gaps(self) -> int:
        """Keeps the fewest columns that leave one to every filled cell, and returns their count."""
        kept: list[int] = []
        for cell in sorted(_filled(list(itertools.chain(*self._rows))), key=lambda cell: cell.end):
            if not kept or kept[-1] < cell.column:
                kept.append(cell.end - 1)
        for cells in self._rows:
            for cell in cells:
                cell.column, cell.end = (
                    bisect.bisect_left(kept, n) for n in (cell.column, cell.end)
                )
            cells[:] = [cell for cell in cells if cell.column < cell.end] if _filled(cells) else []
        return len(kept)

    def _write(self, row: Row, cells: _Cells, width: int) -> None:
        """Only a filled cell keeps its words. The tags around those are written anew."""
        gap, tags = row.span.start, [("<Tr>", "\n")] if cells else []
        for cell in cells:
            name, columns = "Th" if cell.is_heading else "Td", cell.end - cell.column
            tags.append((f'<{name}_colspan="{columns}">' if columns > 1 else f"<{name}>", "\t"))
            if cell.text:
                self._replace(gap, cell.opening + 1, tags)
                gap, tags = cell.closing, []
            tags.append((f"</{name}>", " "))
        if cells and (missing := width - cells[-1].end):  # Rows of one width share their headings.
            tags += [(f'<Td_colspan="{missing}">' if missing > 1 else "<Td>", "\t"), ("</Td>", " ")]
        self._replace(gap, row.span.end, [*tags, ("</Tr>", " ")] if cells else [])

    def _replace(self, start: int, end: int, tags: list[tuple[str, str]]) -> None:
        if [tag for tag, _ in tags] != self._words[start:end]:
            self._edits |= {index: [] for index in range(start, end)} | {start: tags}


def _mark_headings(rows: list[_Cells], width: int) -> None:
    titles = len(list(itertools.takewhile(_is_lone, rows[:-1]))) if width > 2 else 0
    header = rows[titles : titles + _count_header_rows(rows[titles:])]
    _spread_over_blanks(header)
    known, corners = set(map(_texts, header)), {cells[0].text for cells in header}
    # Elsewhere a row with one cell is more often a name whose values are unknown.
    has_groups = width > 2 and _are_values(rows[titles + len(header) :])
    colons_are_rare = 2 * sum(cells[0].text.endswith(":") for cells in rows) < len(rows)
    for number, (cells, below) in enumerate(itertools.pairwise([*rows, []])):
        first = cells[0]
        is_announced = (first.text.endswith(":") and colons_are_rare) or first.end == width > 2
        if below and _is_lone(cells) and (number < titles or has_groups or is_announced):
            cells[:] = [dataclasses.replace(first, is_heading=True, end=width)]
        elif _texts(cells) in known or (header and number > titles and _heads(cells, below)):
            for cell in cells:
                cell.is_heading = True
        elif _is_marked(cells) and _has_values(cells) and first.text not in corners:
            for cell in cells[1:]:  # A total in bold heads no column.
                cell.is_heading = False
    # With no header, or a blank above it, the first column holds the rows' names.
    if not any(corners) and width > 1:
        for cells in rows:
            cells[0].is_heading |= bool(cells[1:] and cells[0].text) and not cells[1].is_heading


def _count_header_rows(rows: list[_Cells]) -> int:
    if len(rows) < 2:
        return 0
    count = len(list(itertools.takewhile(_is_marked, rows[:-1]))) or int(_is_first_header(rows))
    while 0 < count < len(rows) - 1 and _goes_on(*rows[count - 1 : count + 4]):
        count += 1
    return count


def _is_first_header(rows: list[_Cells]) -> bool:
    first, *others = rows
    if len(first) < 2 or not first[0].text:
        return len(first) > 1
    if first[-1].end < UNMARKED_HEADER_CELLS:
        is_over_figures = len(others) > 1 and all(map(_has_values, others))
        return is_over_figures and not (first[0].is_heading or _has_values(first))
    if any(cell.is_heading for cell in first[1:]):
        return False  # names and values, side by side
    if any(cell.is_heading for cell in itertools.chain(*rows)) and not _has_values(others[0]):
        return False  # The page marks its headings, and this is not one.
    counts = ("1", "2") in itertools.pairwise(_texts(first))  # rounds, weeks
    return counts or not any(map(_Cell.is_like, first, others[0]))


def _goes_on(above: _Cells, cells: _Cells, *later: _Cells) -> bool:
    """Whether a row under a header row is one too."""
    if _has_values(cells) or _is_lone(cells):
        return False
    if cells[0].text == above[0].text:
        return True
    is_divided = any(
        cell.text and (cell.end > cell.column + 1 or cell.text == before.text)
        for before, cell in itertools.pairwise(above)
    )
    if is_divided and not (cells[0].text and above[0].text):
        return True
    is_partial = not (above[0].text or all(_texts(above[1:])))
    return (is_divided or is_partial) and _are_values(later) and not _is_marked(above)


def _spread_over_blanks(header: list[_Cells]) -> None:
    """Where the lowest names repeat, as Q1 under each year, a blank continues its neighbour."""
    names = _texts(_filled(header[-1])) if header else ()
    for cells in header[:-1] if len(set(names)) < len(names) else ():
        if all(cell.end == cell.column + 1 for cell in cells):
            for place in range(len(cells) - 1, 1, -1):
                if not cells[place].text:
                    cells[place - 1].end = cells.pop(place).end


def _heads(cells: _Cells, below: _Cells) -> bool:
    """Whether a row within a table begins a part with other headings."""
    names = _texts(cells[1:])
    has_names = len(set(names)) > 1 and all(names) and not _has_values(cells)
    return has_names and not cells[0].text and all(cell.is_figure for cell in below[1:] or cells)


def _is_lone(cells: _Cells) -> bool:
    return _filled(cells) == cells[:1] and len(cells[0].text) <= _LONGEST_GROUP


def _is_marked(cells: _Cells) -> bool:
    return len(cells) > 1 and all(cell.is_heading for cell in _filled(cells))


def _has_values(cells: _Cells) -> bool:
    return any(cell.is_value for cell in cells[1:])


def _are_values(rows: Sequence[_Cells]) -> bool:
    """Whether nearly all their cells are, beyond the first column. The first rows stand for all."""
    kinds = [cell.is_value for cells in rows[:_SAMPLED_ROWS] for cell in _filled(cells[1:])]
    return sum(kinds) > _NEARLY_ALL * len(kinds)


def _filled(cells: _Cells) -> _Cells:
    return [cell for cell in cells if cell.text]


def _texts(cells: _Cells) -> tuple[str, ...]:
    return tuple(cell.text for cell in cells)
