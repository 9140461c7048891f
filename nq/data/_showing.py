"""An answer as a person is shown it: its place in the page's text, its heading and its rows."""

import bisect
import functools
import itertools
import weakref
from collections.abc import Sequence

import numpy as np

from nq.data._outline import Outline
from nq.data.documents.document import Document
from nq.data.example import Candidates, Span
from nq.data.words import TAG

_MOST_ROWS = 6  # A table or list with more is cut.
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
        around = map(document.candidates.span, document.candidates.around((*focus, long)[0]))
        for whole in filter(long.contains, around):
            name, rows = _CONTAINERS.get(document.words[whole.start]), self._children(whole)
            if name and len(rows) > _MOST_ROWS:
                return self._cut(whole, rows, name, focus, marked)
        return document.text(long, marked)

    def _cut(
        self, whole: Span, rows: list[Span], name: str, focus: list[Span], marked: Sequence[Span]
    ) -> str:
        hits = [
            n for n, row in enumerate(rows) if any(row.start <= f.start < row.end for f in focus)
        ]
        kept = {rows[n] for hit in hits or [1] for n in range(max(0, hit - 1), len(rows))[:3]}
        table = self.outline.tables.get(whole.start)
        for row in table.rows if table else ():
            if row.span in kept or (row is table.rows[0] and row.is_heading):  # type: ignore[union-attr]
                kept |= {one.span for one in (row, *row.header, row.group) if one}
        lines = [self._document.text(Span(whole.start, rows[0].start), marked)]  # the caption
        for is_kept, group in itertools.groupby(rows, kept.__contains__):
            run = list(group)
            if is_kept or len(run) == 1:
                lines += [self._document.text(row, marked) for row in run]
            else:
                lines.append(f"[... {len(run):,} {name}s]")
        return "\n".join(filter(None, lines))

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
