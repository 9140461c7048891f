"""An answer as a person is shown it: its place in the page's text, its heading and its rows."""

import bisect
import functools
import itertools
import weakref
from collections.abc import Sequence

import numpy as np

from nq.data import _columns
from nq.data._outline import Cell, Outline, Row
from nq.data.documents.document import Document
from nq.data.example import Candidates, Span
from nq.data.words import TAG

_MOST_ROWS = 6  # A table or list with more is cut.
_LONGEST_ROW = 200  # words. Of a longer one, a big list or table in it may be shown alone.
_BEFORE, _AFTER = "\x01", "\x02"  # No document holds them.
_CONTAINERS = {"<Table>": "row", "<Ul>": "item", "<Ol>": "item", "<Dl>": "item"}


class Showing:
    def __init__(self, document: Document) -> None:
        # A twin, so that the table below does not keep the document alive.
        self._document = Document(document.words, document.shown, document.candidates)

    @staticmethod
    def of(document: Document) -> "Showing":
        if document not in _SHOWINGS:
            _SHOWINGS[document] = Showing(document)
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
        if any(row.span._overlaps(mark) for row in header for mark in marked):
            header = []  # It must stand as a row, to show its mark.
        lines = _columns.lines(rows, text, header)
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


_SHOWINGS: weakref.WeakKeyDictionary[Document, Showing] = weakref.WeakKeyDictionary()
