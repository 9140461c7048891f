"""An answer as a person is shown it: its place in the page's text, its heading and its rows."""

import bisect
import functools
import itertools
import weakref
from collections.abc import Callable, Sequence

import numpy as np
from wcwidth import wcswidth

from nq.data.documents.document import Document
from nq.data.documents.outline import Cell, Outline, Row
from nq.data.example import Candidates, Span
from nq.data.words import TAG

_MOST_ROWS = 6  # A table or list with more is cut.
_LONGEST_ROW = 200  # words. Of a longer one, a big list or table in it may be shown alone.
_BEFORE, _AFTER = "\x01", "\x02"  # No document holds them.
_CONTAINERS = {"<Table>": "row", "<Ul>": "item", "<Ol>": "item", "<Dl>": "item"}

_WIDEST = 100  # characters. A terminal would wrap a longer line, and lose the columns.
_BETWEEN = " | "


class PassageFormatter:
    def __init__(self, document: Document) -> None:
        # A twin, so that the table below does not keep the document alive.
        self._document = Document(document.words, document.shown, document.candidates)

    @staticmethod
    def of(document: Document) -> "PassageFormatter":
        if document not in _SHOWINGS:
            _SHOWINGS[document] = PassageFormatter(document)
        return _SHOWINGS[document]

    @functools.cached_property
    def outline(self) -> Outline:
        return Outline(self._document.words)

    def heading(self, word: int) -> str | None:
        """Of its section, or else the page's title."""
        heading = self.outline.section(word) or self.outline.title(word)
        return self._document.text(heading).replace("\n", " ") if heading else None

    def place(self, span: Span) -> tuple[int, int] | None:
        """Its first character in `str(document)`, and the one after its last."""
        own = [word for word in range(*span) if not TAG.fullmatch(self._document.words[word])]
        if not own:
            return None
        return self._offset(own[0], _BEFORE), self._offset(own[-1], _AFTER) - len(_BEFORE)

    def passage(self, long: Span, focus: Sequence[Span], marked: Sequence[Span] = ()) -> str:
        """Of a big table or list, only its header, and the rows in focus with their neighbours."""
        document, focus = self._document, list(filter(long.contains, focus))
        if long in self._rows:
            rows = sorted({long, *self._headings(long)})
            return "\n".join(filter(None, self._lines(rows, marked)))
        around = map(document.candidates.span, document.candidates.around((*focus, long)[0]))
        for whole in filter(long.contains, around):
            if whole in self._rows and whole.end - whole.start <= _LONGEST_ROW:
                break  # A list in one of its cells stays there.
            name, rows = _CONTAINERS.get(document.words[whole.start]), self._children(whole)
            if name and len(rows) > _MOST_ROWS:
                return self._drawn(whole, rows, self._kept(rows, focus), marked)
        if long.start in self.outline.tables and (rows := self._children(long)):
            return self._drawn(long, rows, set(rows), marked)
        return document.text(long, marked)

    def _kept(self, rows: list[Span], focus: list[Span]) -> set[Span]:
        hits = [
            n for n, row in enumerate(rows) if any(row.start <= f.start < row.end for f in focus)
        ]
        kept = {rows[n] for hit in hits or [1] for n in range(max(0, hit - 1), len(rows))[:3]}
        if (first := self._rows.get(rows[0])) and first.is_heading:
            kept.add(first.span)
        kept |= {one for row in kept & self._rows.keys() for one in self._headings(row)}
        runs = (list(group) for _, group in itertools.groupby(rows, kept.__contains__))
        return kept | {run[0] for run in runs if len(run) == 1}  # A line either way.

    def _drawn(self, whole: Span, rows: list[Span], kept: set[Span], marked: Sequence[Span]) -> str:
        name = _CONTAINERS[self._document.words[whole.start]]
        own = iter(self._lines([row for row in rows if row in kept], marked))
        lines = [self._document.text(Span(whole.start, rows[0].start), marked)]  # the caption
        for is_kept, group in itertools.groupby(rows, kept.__contains__):
            count = len(list(group))
            lines += itertools.islice(own, count) if is_kept else [f"[... {count:,} {name}s]"]
        lines.append(self._document.text(Span(rows[-1].end, whole.end), marked))
        return "\n".join(filter(None, lines))

    def _lines(self, spans: list[Span], marked: Sequence[Span]) -> list[str]:
        def text(cell: Cell) -> str:
            start, end = cell.text
            own = [Span(max(start, one.start), min(end, one.end)) for one in marked]
            with_tags = Span(start - 1, end + 1)
            return self._document.text(with_tags, [one for one in own if one.start < one.end])

        rows = [self._rows[span] for span in spans if span in self._rows]
        header = self._top_headers[rows[0].span] if rows else []
        if any(row.span.overlaps(mark) for row in header for mark in marked):
            header = []  # It must stand as a row, to show its mark.
        lines = _table_lines(rows, text, header)
        drawn = dict(zip((row.span for row in rows), lines, strict=True))
        return [drawn[one] if one in drawn else self._document.text(one, marked) for one in spans]

    def _headings(self, span: Span) -> list[Span]:
        row = self._rows[span]
        top = (one for one in self._top_headers[span] if one.span < span)
        return [one.span for one in (*top, *row.header, row.group) if one]

    @functools.cached_property
    def _top_headers(self) -> dict[Span, list[Row]]:
        """Of each row's table."""
        tables = ((table.rows, table.top_header) for table in self.outline.tables.values())
        return {row.span: header for rows, header in tables for row in rows}

    @functools.cached_property
    def _rows(self) -> dict[Span, Row]:
        return {row.span: row for row in self.outline.rows}

    def _children(self, span: Span) -> list[Span]:
        starts, ends = self._document.candidates.starts, self._document.candidates.ends
        inside = slice(*starts.searchsorted((span.start + 1, span.end)))
        own = Candidates.of(starts[inside], ends[inside])
        return list(map(own.span, np.flatnonzero(own.top_level).tolist()))

    @functools.cached_property
    def _blocks(self) -> tuple[list[tuple[Span, bool]], list[int]]:
        """Those of `str(document)`, and where each starts."""
        blocks = list(self._document._blocks())
        sizes = (len(self._document._block_text(*block)) for block in blocks)
        return blocks, [0, *itertools.accumulate(size and size + len("\n\n") for size in sizes)]

    def _offset(self, word: int, mark: str) -> int:
        blocks, offsets = self._blocks
        number = bisect.bisect(blocks, word, key=lambda block: block[0].end)
        text = self._document._block_text(*blocks[number], [Span(word, word + 1)], _BEFORE, _AFTER)
        return offsets[number] + text.index(mark)


_SHOWINGS: weakref.WeakKeyDictionary[Document, PassageFormatter] = weakref.WeakKeyDictionary()


def _table_lines(
    rows: Sequence[Row], text: Callable[[Cell], str], header: Sequence[Row]
) -> list[str]:
    """One for each row. In a wide table each cell follows its heading, and `header` is blank."""
    filled = [[(cell, text(cell)) for cell in row.cells] for row in rows]
    for cells in filled:
        while cells and not cells[-1][1]:
            cells.pop()
    starts = _column_starts(filled)
    aligned = [_aligned(cells, starts) for cells in filled]
    if max(map(_width, aligned), default=0) <= _WIDEST or not _surely_heads(header, rows):
        return aligned
    return [
        "" if row.is_header else _headed(row, cells, text)
        for row, cells in zip(rows, filled, strict=True)
    ]


def _surely_heads(header: Sequence[Row], rows: Sequence[Row]) -> bool:
    """Pages also put data in <th>, and alignment claims less than a name before a cell does."""
    body = [row for row in rows if row not in header and not row.is_banner]
    return (
        bool(header and body)
        and all(any(cell.is_heading for cell in row.cells) for row in header)
        and all(any(cell.width > 1 for cell in row.cells) for row in header[:-1])
        and all(list(row.header) == list(header) for row in body)
    )


def _column_starts(rows: list[list[tuple[Cell, str]]]) -> dict[int, int]:
    """In characters. A row's last cell may run on, so a banner widens no column."""
    ending: dict[int, list[tuple[int, int]]] = {}  # by the next column: each cell's own, and width
    for cell, text in (one for cells in rows for one in cells[:-1]):
        ending.setdefault(cell.column + cell.width, []).append((cell.column, _width(text)))
    starts, last = {0: 0}, 0
    for column in sorted(ending):
        ends = (starts[first] + width for first, width in ending[column])
        last = starts[column] = max(last, *ends) + len(_BETWEEN)
    return starts


def _aligned(cells: list[tuple[Cell, str]], starts: dict[int, int]) -> str:
    padded = [
        text
        + " " * (starts[cell.column + cell.width] - starts[cell.column] - _width(text + _BETWEEN))
        for cell, text in cells[:-1]
    ]
    return _BETWEEN.join(padded + [text for _, text in cells[-1:]])


def _headed(row: Row, cells: list[tuple[Cell, str]], text: Callable[[Cell], str]) -> str:
    def headed(cell: Cell, own: str) -> str:
        above = (one for header in row.header for one in header.cells)
        start, end = cell.column, cell.column + cell.width
        names = (
            text(one) for one in above if one.column <= start and end <= one.column + one.width
        )
        heading = ", ".join(dict.fromkeys(filter(None, names)))
        return f"{heading}: {own}" if heading else own

    return _BETWEEN.join(headed(cell, own) for cell, own in cells if own)


def _width(text: str) -> int:
    return max(0, wcswidth(text))
