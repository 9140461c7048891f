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
    r"[^\p{L}\d]{0,4}\d[\d.,' ]*[^\p{L}\d]{0,4}(?:\p{Ll}{1,3}\.?)?(?: ?\(\w\))?"
)
_YEAR = regex.compile(r"(?:1[89]|20)\d\d\W*(?:\w\))?")  # It may head a column, as no figure does.
_UNNAMED = regex.compile(r"Unnamed: \d+(?:_level_\d+)?")  # how pandas writes a blank heading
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


_Cells = list[_Cell]


def table_edits(words: Sequence[str], shown: Sequence[str]) -> Edits:
    edits: Edits = {}
    if "<Table>" in words:
        for table in Outline(words).tables.values():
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
        """Not those in a column with a name, such as Unit."""
        named = {
            cell.column
            for cell in itertools.chain(*self._rows)
            if cell.end == cell.column + 1
            and any(map(str.isalpha, cell.text))
            and not (_OPENING_SIGN.fullmatch(cell.text) or cell.is_figure)
        }
        for cells in self._rows:
            filled = _filled(cells)
            for place, sign in enumerate(filled):
                if sign.column in named:
                    continue
                before, after = filled[max(0, place - 1)], filled[min(place + 1, len(filled) - 1)]
                if _OPENING_SIGN.fullmatch(sign.text) and _AMOUNT.fullmatch(after.text):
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
    body = rows[titles:]
    header = body[: _count_header_rows(body)]
    _spread_over_blanks(header)
    known = set(map(_texts, header))
    for number, (cells, below) in enumerate(itertools.pairwise([*rows, []])):
        if below and _is_lone(cells) and (width > 2 or cells[0].text.endswith(":")):
            cells[:] = [dataclasses.replace(cells[0], is_heading=True, end=width)]
        elif _texts(cells) in known or (header and number > titles and _heads(cells, below)):
            for cell in cells:
                cell.is_heading = True
        elif number >= titles and all(cell.is_heading for cell in cells) and _has_figures(cells):
            for cell in cells[1:]:  # A total in bold heads no column.
                cell.is_heading = False
    is_marked = any(cell.is_heading for cell in itertools.chain(*rows))
    if not is_marked and width >= UNMARKED_HEADER_CELLS:  # Its first row is data too.
        for cells in rows:
            cells[0].is_heading = True


def _count_header_rows(rows: list[_Cells]) -> int:
    if len(rows) < 2:
        return len(rows)
    count = len(list(itertools.takewhile(_is_marked, rows[:-1]))) or int(_is_first_header(rows))
    while 0 < count < len(rows) - 1 and _goes_on(rows[count - 1], rows[count], rows[count + 1 :]):
        count += 1
    return count


def _is_first_header(rows: list[_Cells]) -> bool:
    first, *others = rows
    if len(first) < 2 or not first[0].text:
        return len(first) > 1
    if len(first) < UNMARKED_HEADER_CELLS and first[-1].end < UNMARKED_HEADER_CELLS:
        is_over_figures = len(others) > 1 and all(map(_has_figures, others))
        return is_over_figures and not (first[0].is_heading or _has_figures(first))
    if any(cell.is_heading for cell in itertools.chain(*rows)) and not _has_figures(others[0]):
        return False  # The page marks its headings, and this is not one.
    counts = _texts(first[1:3]) == ("1", "2")  # rounds, weeks
    return counts or 2 * sum(cell.is_figure for cell in first[1:]) < len(first)


def _goes_on(above: _Cells, cells: _Cells, later: list[_Cells]) -> bool:
    """Whether a row under a header row is one too."""
    if _has_figures(cells) or _is_lone(cells):
        return False
    if cells[0].text == above[0].text:
        return True
    is_divided = any(
        cell.text and (cell.end > cell.column + 1 or cell.text == before.text)
        for before, cell in itertools.pairwise(above)
    )
    is_partial = not (above[0].text or all(_texts(above[1:])))
    has_corner = not (cells[0].text and above[0].text)
    is_over_figures = any(map(_has_figures, later[:3]))
    return (is_over_figures and (is_divided or is_partial)) or (is_divided and has_corner)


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
    has_names = len(_filled(cells)) > 1 and all(any(map(str.isalnum, c.text)) for c in cells[1:])
    are_figures = len(below) > 1 and all(cell.is_figure for cell in below[1:])
    return not cells[0].text and has_names and are_figures and not _has_figures(cells)


def _is_lone(cells: _Cells) -> bool:
    return _filled(cells) == cells[:1] and len(cells[0].text) <= _LONGEST_GROUP


def _is_marked(cells: _Cells) -> bool:
    return len(cells) > 1 and all(cell.is_heading for cell in _filled(cells))


def _has_figures(cells: _Cells) -> bool:
    return any(cell.is_figure for cell in cells[1:])


def _filled(cells: _Cells) -> _Cells:
    return [cell for cell in cells if cell.text]


def _texts(cells: _Cells) -> tuple[str, ...]:
    return tuple(cell.text for cell in cells)
