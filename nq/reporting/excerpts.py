"""A passage as the report draws it: cut between rows and items, with all its marks."""

import bisect
import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from nq.data.documents.outline import Outline, Row, column_span
from nq.data.example import Span
from nq.data.words import CANDIDATE_TAGS

_SPELLINGS = {"``": "\u201c", "''": "\u201d", "--": "\u2013"}
_JOINS_THE_LAST = re.compile(r"[,.;:!?)\]%]|''|n't|'(?:s|re|ve|ll|d|m)")
_JOINS_THE_NEXT = ("(", "[", "``", "$")

LISTS = ("Ul", "Ol", "Dl")
# NQ has no other tags, so a word such as <b> is the page's text.
TAG = re.compile(rf"<(/?)({'|'.join(CANDIDATE_TAGS)}|Td|Th|H[1-6])([_ ][^<>]*)?>")
# What each must stand in. The first is supplied if the page lacks it.
_PARENTS = {"Tr": ("Table",), "Td": ("Tr",), "Th": ("Tr",), "Li": ("Ul", "Ol")}

# These hold only rows, cells or items, so anything else in them is wrapped.
_WRAPPERS = {"Table": "Caption", "Tr": "Td"} | dict.fromkeys(LISTS, "Div")
_DEEPEST = 30  # Deeper tags are passed over, since the tree is walked by recursion.

# Text, or [an HTML tag, its attributes, *its nodes]. A "mark" has `bits`, one for each list of
# marks that covers it. The class "gap" says what was left out, and "context" is not the answer's.
Node = str | list[Any]

# A long answer can be a table of many thousand words, so only some are kept.
_OPENING_WORDS, _OPENING_WORDS_OF_A_PART, _WORDS_AROUND_A_MARK = 160, 50, 30
_WHOLE_PARTS, _WHOLE_NESTED_PARTS = 12, 6  # rows or items
_OPENING_PARTS, _OPENING_PARTS_BEFORE_A_MARK = 8, 3
_WORDS_A_PART = 50  # with tags; larger parts count as several
_SHORTEST_CUT, _LONGEST_SUBHEADING = 20, 15  # words
_UNITS = {"Table": "row"} | dict.fromkeys(LISTS, "item")
_NESTING = ("Td", "Th", "Li", "Dd", "Dt")
_PARTS = ("<Tr>", "<Li>", "<Dd>", "<Dt>")


def spelling(words: Sequence[str], spelled: Sequence[str] | None, index: int) -> tuple[str, str]:
    """The space before a word, and the word. Without a Document's `shown`, the space is a guess."""
    word = words[index]
    if spelled:
        return " " * spelled[index].startswith(" "), spelled[index].lstrip()
    is_joined = _JOINS_THE_LAST.fullmatch(word) or (index and words[index - 1] in _JOINS_THE_NEXT)
    return "" if is_joined else " ", _SPELLINGS.get(word, word)


_PARENTS |= {"Dd": ("Dl",), "Dt": ("Dl",)}


@dataclasses.dataclass(eq=False, slots=True)
class Element:
    name: str
    start: int
    end: int = 0
    columns: int = 1
    children: list["Element | Span"] = dataclasses.field(default_factory=list)  # Span: plain words

    def path_to(self, span: Span) -> Iterator["Element"]:
        """The elements in this one that contain a span, outermost first."""
        for child in self.children:
            if isinstance(child, Element) and child.start <= span.start and span.end <= child.end:
                yield child
                yield from child.path_to(span)
                return


def parse(words: Sequence[str]) -> Element:
    """As a browser would: tags that are missing are supplied, and stray ones are passed over."""
    stack, text_start, too_deep = [root := Element("Div", 0)], 0, 0
    for index, word in enumerate(words):
        if word[:1] != "<" or not (tag := TAG.fullmatch(word)):
            continue
        _add_text(stack, Span(text_start, index))
        text_start = index + 1
        closes, name, attributes = tag.groups("")
        if too_deep or (len(stack) > _DEEPEST and not closes):
            too_deep += -1 if closes else 1
        elif not closes:
            _open(stack, name, index).columns = column_span(attributes)
        elif depth := _innermost(stack, (name,)):
            _close_from(stack, depth, index + 1)
    _add_text(stack, Span(text_start, len(words)))
    _close_from(stack, 0, len(words))
    return root


def _add_text(stack: list[Element], text: Span) -> None:
    if text.start < text.end:
        _wrap(stack, text.start)
        stack[-1].children.append(text)


def _open(stack: list[Element], name: str, index: int) -> Element:
    if name not in _PARENTS:
        _wrap(stack, index)
    elif depth := _innermost(stack, _PARENTS[name]):
        _close_from(stack, depth + 1, index)
    else:
        _open(stack, _PARENTS[name][0], index)
    return _push(stack, name, index)


def _wrap(stack: list[Element], index: int) -> None:
    if wrapper := _WRAPPERS.get(stack[-1].name):
        _push(stack, wrapper, index)


def _push(stack: list[Element], name: str, index: int) -> Element:
    stack[-1].children.append(element := Element(name, index))
    stack.append(element)
    return element


def _innermost(stack: list[Element], names: Sequence[str]) -> int:
    """Its depth, or 0 if none is open. No tag in a table reaches out of it."""
    for depth in reversed(range(len(stack))):
        if stack[depth].name in names:
            return depth
        if stack[depth].name == "Table":
            break
    return 0


def _close_from(stack: list[Element], depth: int, end: int) -> None:
    while len(stack) > depth:
        stack.pop().end = end


_Part = Element | Span


def excerpt(
    words: Sequence[str],
    span: Span,
    marks: Sequence[Sequence[Span]],
    spelled: Sequence[str] | None = None,
    around: Span | None = None,
) -> list[Node]:
    """`around` is its top-level candidate. There a row finds its header, and an item its number."""
    is_part = words[span.start] in _PARTS
    start, end = around if around and is_part else span

    def moved(one: Span) -> Span:
        return Span(one.start - start, one.end - start)

    root, focus = parse(own := list(words[start:end])), None
    if is_part:
        for parent, child in itertools.pairwise(root.path_to(moved(span))):
            if (child.start, child.end) == moved(span) and parent.name in _UNITS:
                root, focus = Element("Div", 0, children=[parent]), child
        if around and not focus:  # The tags are broken.
            return excerpt(words, span, marks, spelled)
    bits_and_spans = [
        (1 << bit, moved(mark))
        for bit, spans in enumerate(marks)
        for mark in dict.fromkeys(filter(span.overlaps, spans))
    ]
    drawing = _Drawing(own, spelled and spelled[start:end], bits_and_spans, focus)
    return list(drawing.content(root, is_nested=False))


@dataclasses.dataclass
class _Drawing:
    _words: list[str]
    _spelled: Sequence[str] | None
    _marks: list[tuple[int, Span]]  # each with its bit
    _focus: Element | None  # the answer, if it is a row or an item

    @functools.cached_property
    def _outline(self) -> Outline:
        return Outline(self._words)

    @functools.cached_property
    def _rows(self) -> dict[int, Row]:
        return {row.span.start: row for row in self._outline.rows}

    @functools.cached_property
    def _headers(self) -> dict[int, Sequence[Row]]:
        """The header rows above each row, also where it is one itself."""
        found: dict[int, Sequence[Row]] = {}
        for table in self._outline.tables.values():
            above: list[Row] = []
            for row in table.rows:
                found[row.span.start] = above if row.is_header else row.header
                above = [*above[-2:], row] if row.is_header else []
        return found

    def _element(self, element: Element, is_nested: bool) -> list[Any]:
        tag = "h4" if element.name[0] == "H" else element.name.lower()
        is_nested |= element.name in _NESTING and not self._is_answer(element)
        attributes = {"colspan": element.columns} if element.columns > 1 else {}
        if element.name == "Tr":
            cells = [self._element(one, is_nested) for one in _elements(element)]
            if not self._spelled and (row := self._rows.get(element.start)):
                cells = _completed(row, cells, self._headers[element.start])
            return [tag, attributes, *cells]
        return [tag, attributes, *self.content(element, is_nested)]

    def _is_answer(self, element: Element) -> bool:
        """It is the item in focus, or a cell of the row in focus."""
        focus = self._focus
        return bool(focus and (element is focus or element in focus.children))

    def content(self, element: Element, is_nested: bool) -> Iterator[Node]:
        kept = self._kept(element, is_nested)
        has_focus = self._focus in element.children
        number = 0  # of an item
        for is_kept, group in itertools.groupby(element.children, kept.__contains__):
            parts = list(group)
            if not is_kept:
                number += sum(_name(part) == "Li" for part in parts)
                yield _gap_in(element, parts, self._words)
                continue
            for part in parts:
                if isinstance(part, Span):
                    yield from self._text(part, is_nested)
                    continue
                node = self._element(part, is_nested)
                if part.name == "Caption" and part is not element.children[0]:
                    node = ["tr", {}, ["td", {"colspan": _width(element)}, *node[2:]]]
                if part.name == "Li" and element.name == "Ol":
                    node[1]["value"] = (number := number + 1)
                if has_focus and part is not self._focus:
                    node[1]["class"] = "context"
                yield node

    def _kept(self, element: Element, is_nested: bool) -> set[_Part]:
        parts, whole = element.children, _WHOLE_NESTED_PARTS if is_nested else _WHOLE_PARTS
        if has_focus := self._focus in parts:
            kept = {parts.index(self._focus)}  # type: ignore[arg-type]
        elif len(parts) <= 2 or sum(map(_weight, parts)) <= whole:
            return set(parts)
        else:
            hits = [n for n, part in enumerate(parts) if self._marks_in(part)]
            opening = _OPENING_PARTS_BEFORE_A_MARK if hits or is_nested else _OPENING_PARTS
            before = itertools.accumulate(map(_weight, parts[:-1]), initial=0)
            kept = {n for n, weight in enumerate(before) if n < 2 or weight < opening}
            kept |= {n + step for n in hits for step in (-1, 0, 1) if 0 <= n + step < len(parts)}
        kept |= self._headings(element, kept)
        if not has_focus:  # Saying that one small part is left out takes as much room as it does.
            alone = (n + 1 for n in kept if n + 2 in kept or n + 2 == len(parts))
            kept |= {n for n in alone if _weight(parts[n]) <= 2}
        return {parts[n] for n in kept}

    def _headings(self, element: Element, kept: set[int]) -> set[int]:
        """What the kept parts cannot be read without: a caption, header rows, or a term."""
        parts = element.children
        places = {part.start: n for n, part in enumerate(parts)}
        found = {0} if _name(parts[0]) == "Caption" else set()
        leads = [n for n, part in enumerate(parts) if _leads(part)]
        for n in kept:
            found.update(leads[: bisect.bisect(leads, n)][-1:])
            if _name(parts[n]) == "Tr" and (row := self._rows.get(parts[n].start)):
                above = filter(None, (*row.header, row.group))
                found.update(places.get(one.span.start, n) for one in above)
        if (first := self._rows.get(parts[0].start)) and first.is_banner:
            found.add(0)
        if table := self._outline.tables.get(element.start):
            top = (places.get(row.span.start, len(parts)) for row in table.top_header)
            found.update(n for n in top if n < max(kept))
        return found

    def _marks_in(self, part: _Part) -> list[tuple[int, Span]]:
        return [one for one in self._marks if one[1].start < part.end and part.start < one[1].end]

    def _text(self, text: Span, is_nested: bool) -> Iterator[Node]:
        marks = self._marks_in(text)
        opening = _OPENING_WORDS_OF_A_PART if is_nested else _OPENING_WORDS
        wanted = [(m.start - _WORDS_AROUND_A_MARK, m.end + _WORDS_AROUND_A_MARK) for _, m in marks]
        start, end = text.start, text.start + opening
        for next_start, next_end in [*sorted(wanted), (text.end, text.end)]:
            if next_start - end >= _SHORTEST_CUT:
                yield from self._stretches(Span(start, end), marks)
                yield ["span", {"class": "gap"}, _left_out(next_start - end, "word")]
                start = next_start
            end = max(end, next_end)
        yield from self._stretches(Span(start, text.end), marks)

    def _stretches(self, text: Span, marks: list[tuple[int, Span]]) -> Iterator[Node]:
        """The space between two spans is not marked, even where it is empty."""
        pieces, last = [], set[tuple[int, Span]]()
        for index in range(*text):
            space, word = spelling(self._words, self._spelled, index)
            own = {one for one in marks if one[1].start <= index < one[1].end}
            if index > text.start and (space or _bits(own & last) != _bits(own) & _bits(last)):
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
    if (missing := max((one.width for one in header), default=0) - row.width) <= 0:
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


def _leads(part: _Part) -> bool:
    """A term, or a short row across its table. Infoboxes head their sections with plain cells."""
    if isinstance(part, Span) or part.name != "Tr":
        return _name(part) == "Dt"
    cells = _elements(part)
    is_across = len(cells) == 1 and cells[0].columns > 1 and bool(cells[0].children)
    return is_across and part.end - part.start <= _LONGEST_SUBHEADING


def _gap_in(element: Element, parts: list[_Part], words: Sequence[str]) -> Node:
    if not (unit := _UNITS.get(element.name)):
        left = words[parts[0].start : parts[-1].end]
        count = sum(not TAG.fullmatch(word) for word in left)
        return ["div", {"class": "gap"}, _left_out(count, "word")]
    said = _left_out(len(parts), unit)
    if element.name == "Table":
        return ["tr", {"class": "gap"}, ["td", {"colspan": _width(element)}, said]]
    return ["dd" if element.name == "Dl" else "li", {"class": "gap"}, said]


def _left_out(count: int, unit: str) -> str:
    return f"{count:,} {unit}{'s' * (count != 1)} left out"


def _bits(marks: set[tuple[int, Span]]) -> int:
    return sum({bit for bit, _ in marks}) if marks else 0


def _name(part: _Part) -> str:
    return part.name if isinstance(part, Element) else ""


def _elements(element: Element) -> list[Element]:
    return [child for child in element.children if isinstance(child, Element)]


def _weight(part: _Part) -> float:
    return max(1, (part.end - part.start) / _WORDS_A_PART)


def _width(table: Element) -> int:
    return max(1, *(sum(cell.columns for cell in _elements(row)) for row in _elements(table)))
