"""A passage as the report draws it: cut between rows and items, with all its marks."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from nq.data.documents.outline import (
    CELLS,
    ITEMS,
    MOST_HEADINGS,
    UNITS,
    Element,
    Outline,
    Room,
    Row,
)
from nq.data.example import Span

# Text, or [an HTML tag, its attributes, *its nodes]. A "mark" has `bits`, one for each list of
# marks that covers it. The class "gap" says what was left out, and "context" is not the answer's.
Node = str | list[Any]
_Mark = tuple[int, Span]  # with its bit

# A long answer can be a table of many thousand words, so only some are kept. What is nested, in a
# cell or an item, gets less room.
_ROOM = Room(whole=12, opening=8, opening_before_a_mark=3)
_NESTED_ROOM = Room(whole=6, opening=3, opening_before_a_mark=3)
_OPENING_WORDS, _NESTED_OPENING_WORDS, _WORDS_AROUND_A_MARK = 160, 50, 30
_SHORTEST_CUT = 20  # words
_CONTAINERS = {"<Tr>": "Table", "<Li>": "Ul", "<Dd>": "Dl", "<Dt>": "Dl"}

_SPELLINGS = {"``": "\u201c", "''": "\u201d", "--": "\u2013"}
_JOINS_THE_LAST = re.compile(r"[,.;:!?)\]%]|''|n't|'(?:s|re|ve|ll|d|m)")
_JOINS_THE_NEXT = ("(", "[", "``", "$")


def excerpt(
    words: Sequence[str],
    span: Span,
    marks: Sequence[Sequence[Span]],
    spelled: Sequence[str] | None = None,
    around: Span | None = None,
) -> list[Node]:
    """`around` is its top-level candidate. There a row finds its header, and an item its number."""
    container = _CONTAINERS.get(words[span.start])
    start, end = around if around and container else span
    own, own_spelled = list(words[start:end]), spelled[start:end] if spelled else None
    is_alone = (start, end) == span
    if container and is_alone:  # HTML has no row without a table.
        own, start = [f"<{container}>", *own, f"</{container}>"], start - 1
        own_spelled = ["", *own_spelled, ""] if own_spelled else None

    def moved(place: Span) -> Span:
        return Span(place.start - start, place.end - start)

    own_marks = [
        (1 << bit, moved(mark))
        for bit, spans in enumerate(marks)
        for mark in dict.fromkeys(filter(span.overlaps, spans))
    ]
    outline = Outline(own)
    if container:
        for parent, part in itertools.pairwise(outline.page.path_to(moved(span))):
            if part.span == moved(span) and parent.name in UNITS:
                return [_Drawing(outline, own, own_spelled, own_marks, part).node(parent, False)]
        if not is_alone:  # The tags are broken.
            return excerpt(words, span, marks, spelled)
    return list(_Drawing(outline, own, own_spelled, own_marks).content(outline.page, False))


def spelling(words: Sequence[str], spelled: Sequence[str] | None, index: int) -> tuple[str, str]:
    """The space before a word, and the word. Without a Document's `shown`, the space is a guess."""
    word = words[index]
    if spelled:
        return " " if spelled[index].startswith(" ") else "", spelled[index].lstrip()
    is_joined = _JOINS_THE_LAST.fullmatch(word) or (index and words[index - 1] in _JOINS_THE_NEXT)
    return "" if is_joined else " ", _SPELLINGS.get(word, word)


@dataclasses.dataclass
class _Drawing:
    outline: Outline
    words: list[str]
    spelled: Sequence[str] | None
    marks: list[_Mark]
    focus: Element | None = None  # the answer, if it is a row or an item

    def node(self, element: Element, is_nested: bool) -> list[Any]:
        tag = "h4" if element.name[0] == "H" else element.name.lower()
        is_nested |= element.name in (*CELLS, *ITEMS) and not self._is_answer(element)
        attributes = {"colspan": element.columns} if element.columns > 1 else {}
        if element.row:
            cells = [self.node(cell, is_nested) for cell in element.parts]
            if not self.spelled:
                cells = _completed(element.row, cells, self._headers[element.span.start])
            return [tag, attributes, *cells]
        return [tag, attributes, *self.content(element, is_nested)]

    def content(self, element: Element, is_nested: bool) -> Iterator[Node]:
        focus = self.focus if self.focus in element.parts else None
        if focus:
            kept = element.with_headings([focus])
        else:
            spans = [mark for _, mark in self.marks]
            kept = element.choose(spans, _NESTED_ROOM if is_nested else _ROOM)
        number = 0  # of an item
        for is_kept, group in itertools.groupby(element.parts, kept.__contains__):
            parts = list(group)
            if not is_kept:
                number += sum(part.name == "Li" for part in parts)
                yield _gap_in(element, parts)
                continue
            for part in parts:
                if not part.name:
                    yield from self._text(part.span, is_nested)
                    continue
                node = self.node(part, is_nested)
                if part.name == "Caption" and part is not element.parts[0]:
                    node = ["tr", {}, ["td", {"colspan": _width(element)}, *node[2:]]]
                if part.name == "Li" and element.name == "Ol":
                    number += 1
                    node[1]["value"] = number
                if focus and part is not focus:
                    node[1]["class"] = "context"
                yield node

    def _is_answer(self, element: Element) -> bool:
        """Whether it is the item in focus, or a cell of the row in focus."""
        return bool(self.focus and (element is self.focus or element in self.focus.parts))

    @functools.cached_property
    def _headers(self) -> dict[int, Sequence[Row]]:
        """The header rows above each row, also where it is one itself."""
        found: dict[int, Sequence[Row]] = {}
        for table in self.outline.tables.values():
            above: list[Row] = []
            for row in table.rows:
                found[row.span.start] = above if row.is_header else row.header
                above = [*above[-MOST_HEADINGS:], row] if row.is_header else []
        return found

    def _text(self, text: Span, is_nested: bool) -> Iterator[Node]:
        marks = [(bit, mark) for bit, mark in self.marks if mark.overlaps(text)]
        opening = _NESTED_OPENING_WORDS if is_nested else _OPENING_WORDS
        wanted = [(m.start - _WORDS_AROUND_A_MARK, m.end + _WORDS_AROUND_A_MARK) for _, m in marks]
        start, end = text.start, text.start + opening
        for next_start, next_end in [*sorted(wanted), (text.end, text.end)]:
            if next_start - end >= _SHORTEST_CUT:
                yield from self._stretches(Span(start, end), marks)
                yield ["span", {"class": "gap"}, _left_out(next_start - end, "word")]
                start = next_start
            end = max(end, next_end)
        yield from self._stretches(Span(start, text.end), marks)

    def _stretches(self, text: Span, marks: list[_Mark]) -> Iterator[Node]:
        """The space between two spans is not marked, even where it is empty."""
        pieces: list[tuple[str, int]] = []  # each with its bits
        last: set[_Mark] = set()
        for index in range(*text):
            if index in self.outline.tags:  # one that was passed over
                continue
            space, word = spelling(self.words, self.spelled, index)
            own = {(bit, mark) for bit, mark in marks if mark.start <= index < mark.end}
            if pieces and (space or _bits(own & last) != _bits(own) & _bits(last)):
                pieces.append((space, _bits(own & last)))
            pieces.append((word, _bits(own)))
            last = own
        for bits, group in itertools.groupby(pieces, key=lambda piece: piece[1]):
            joined = "".join(piece for piece, _ in group)
            if not joined:
                yield ["span", {"class": "seam"}]
            else:
                yield ["mark", {"bits": bits}, joined] if bits else joined


def _completed(row: Row, cells: list[list[Any]], header: Sequence[Row]) -> list[list[Any]]:
    """NQ has a cell that spans rows only in the first, and does not say which cell it is."""
    if (missing := max((above.width for above in header), default=0) - row.width) <= 0:
        return cells
    if row.is_header and len(header) == 1 and len(cells) == row.width:
        # Subheadings stand under wide headings: surely if they fill all, and else likely the last.
        wide = [cell for cell in header[0].cells if cell.width > 1]
        for first in range(len(wide)):
            if sum(cell.width for cell in wide[first:]) == len(cells):
                own, placed = iter(cells), list[list[Any]]()
                for cell in header[0].cells:
                    blank = {"colspan": cell.width} | ({"class": "missing"} if first else {})
                    is_over = cell in wide[first:]
                    placed += itertools.islice(own, cell.width) if is_over else [["th", blank]]
                return placed
    return [*cells, ["td", {"class": "missing", "colspan": missing}]]


def _gap_in(element: Element, parts: list[Element]) -> Node:
    if not (unit := UNITS.get(element.name)):
        left = range(parts[0].span.start, parts[-1].span.end)
        count = sum(word not in element.outline.tags for word in left)
        return ["div", {"class": "gap"}, _left_out(count, "word")]
    said = _left_out(len(parts), unit)
    if element.name == "Table":
        return ["tr", {"class": "gap"}, ["td", {"colspan": _width(element)}, said]]
    return ["dd" if element.name == "Dl" else "li", {"class": "gap"}, said]


def _left_out(count: int, unit: str) -> str:
    return f"1 {unit} left out" if count == 1 else f"{count:,} {unit}s left out"


def _bits(marks: set[_Mark]) -> int:
    return sum({bit for bit, _ in marks}) if marks else 0


def _width(table: Element) -> int:
    return max([1, *(part.row.width for part in table.parts if part.row)])
