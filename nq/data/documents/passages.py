"""A long answer as plain text: tables in columns, and big ones cut to the rows that matter."""

import collections
import itertools
import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence

from wcwidth import wcswidth

from nq.data.documents.bm25 import terms_in
from nq.data.documents.document import Document
from nq.data.documents.outline import UNITS, Cell, Element, Room, Row, Table
from nq.data.example import Span, hull
from nq.data.words import TAG

_ROOM = Room(whole=6, opening=3, opening_before_a_mark=0)
_LONGEST_ROW = 200  # words. Of a longer one, a big list or table in it may be shown alone.
_WIDEST = 100  # characters. A terminal would wrap a longer line, and lose the columns.
_BETWEEN = " | "
_OPENS = re.compile(r" [^a-z]")  # the first word of a sentence, as it is shown
_READ = 0.5  # for a sentence that has the reader's span; a term gives 0.7 or more


def passage(
    document: Document, long: Span, focus: Sequence[Span], marked: Sequence[Span] = ()
) -> str:
    """Of a big table or list, only its header, and the rows in focus with their neighbours."""
    focus = list(filter(long.contains, focus))
    path = document.outline.page.path_to(focus[0] if focus else long)
    within = [pair for pair in itertools.pairwise(path) if long.contains(pair[1].span)]
    for parent, element in within:
        start, end = element.span
        if element.row and element.span == long:
            table = document.outline.tables[parent.span.start]
            rows = [*table.headings(element.row), element.row]
            return "\n".join(filter(None, _row_lines(document, table, rows, marked).values()))
        if element.row and end - start <= _LONGEST_ROW:
            break  # A list in one of its cells stays there.
        if element.name in UNITS and element.is_cut(_ROOM):
            return _cut_text(document, element, element.choose(focus, _ROOM), marked)
    for _, element in within:
        if element.name == "Table" and element.span == long:
            return _cut_text(document, element, set(element.parts), marked)
    return document.text(long, marked)


def nearest_sentence(
    document: Document, long: Span, question: str, read: Sequence[Span]
) -> list[Span]:
    """The sentence, item or row with most of a question's rarer terms. `read` breaks a tie."""
    words, sentences = document.words, list(_sentences(document, long))
    asked = set(terms_in(question))
    shared = [asked.intersection(terms_in(" ".join(words[start:end]))) for start, end in sentences]
    counts = collections.Counter(term for terms in shared for term in terms)

    def fit(number: int) -> float:
        rarities = (math.log(1 + len(sentences) / counts[term]) for term in shared[number])
        return math.fsum(rarities) + _READ * any(map(sentences[number].overlaps, read))

    best = max(range(len(sentences)), key=fit, default=None)
    return [] if best is None or not (fit(best) or len(sentences) == 1) else [sentences[best]]


def _sentences(document: Document, long: Span) -> Iterator[Span]:
    """Without the tags around them. A row is one, unless it heads others."""
    words, rows, own, place = document.words, document.outline.rows, [], long.start
    while place < long.end:
        row = rows.get(place)
        if row and row.span.end - place <= _LONGEST_ROW:
            filled = [cell.text for cell in row.cells if cell.is_filled]
            if filled and not row.is_heading:
                yield hull(filled)
            place = row.span.end
            continue
        if not (is_tag := TAG.fullmatch(words[place])):
            own.append(place)
        following = "".join(document.shown[place + 1 : place + 2])
        is_stop = words[place] in ".?!" and len(words[place - 1]) > 1 and _OPENS.match(following)
        if own and (is_tag or is_stop):
            yield Span(own[0], own[-1] + 1)
            own = []
        place += 1


def _cut_text(
    document: Document, whole: Element, kept: Collection[Element], marked: Sequence[Span]
) -> str:
    drawn: dict[Span, str] = {}
    if rows := [part.row for part in kept if part.row]:
        drawn = _row_lines(document, document.outline.tables[whole.span.start], rows, marked)
    lines = []
    for is_kept, group in itertools.groupby(whole.parts, kept.__contains__):
        if is_kept:
            lines += [
                drawn[part.span] if part.row else document.text(part.span, marked) for part in group
            ]
        else:
            lines.append(f"[... {len(list(group)):,} {UNITS[whole.name]}s]")
    return "\n".join(filter(None, lines))


def _row_lines(
    document: Document, table: Table, rows: Sequence[Row], marked: Sequence[Span]
) -> dict[Span, str]:
    """One for each distinct row, in page order."""

    def text(cell: Cell) -> str:
        start, end = cell.text
        clipped = [Span(max(start, mark.start), min(end, mark.end)) for mark in marked]
        with_tags = Span(start - 1, end + 1)
        return document.text(with_tags, [mark for mark in clipped if mark.start < mark.end])

    by_span = dict(sorted({row.span: row for row in rows}.items()))
    header = table.top_header
    if any(row.span.overlaps(mark) for row in header for mark in marked):
        header = []  # It must stand as a row, to show its mark.
    return dict(zip(by_span, _table_lines(list(by_span.values()), text, header), strict=True))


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
    for cells in rows:
        for cell, text in cells[:-1]:
            ending.setdefault(cell.end, []).append((cell.column, _width(text)))
    starts, last = {0: 0}, 0
    for column in sorted(ending):
        ends = (starts[first] + width for first, width in ending[column])
        last = starts[column] = max(last, *ends) + len(_BETWEEN)
    return starts


def _aligned(cells: list[tuple[Cell, str]], starts: dict[int, int]) -> str:
    padded = []
    for cell, text in cells[:-1]:
        room = starts[cell.end] - starts[cell.column]
        padded.append(text + " " * (room - _width(text + _BETWEEN)))
    return _BETWEEN.join(padded + [text for _, text in cells[-1:]])


def _headed(row: Row, cells: list[tuple[Cell, str]], text: Callable[[Cell], str]) -> str:
    def headed(cell: Cell, own: str) -> str:
        start, end = cell.column, cell.end
        names = (
            text(above)
            for header in row.header
            for above in header.cells
            if above.column <= start and end <= above.end
        )
        heading = ", ".join(dict.fromkeys(filter(None, names)))
        return f"{heading}: {own}" if heading else own

    return _BETWEEN.join(headed(cell, own) for cell, own in cells if own)


def _width(text: str) -> int:
    return max(0, wcswidth(text))
