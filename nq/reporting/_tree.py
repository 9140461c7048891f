"""A stretch of a page's words as a tree of its paragraphs, tables and lists."""

import dataclasses
import re
from collections.abc import Iterator, Sequence

from nq.data._outline import column_span
from nq.data.example import Span
from nq.data.words import CANDIDATE_TAGS

LISTS = ("Ul", "Ol", "Dl")
# NQ has no other tags, so a word such as <b> is the page's text.
TAG = re.compile(rf"<(/?)({'|'.join(CANDIDATE_TAGS)}|Td|Th|H[1-6])([_ ][^<>]*)?>")
# What each must stand in. The first is supplied if the page lacks it.
_PARENTS = {"Tr": ("Table",), "Td": ("Tr",), "Th": ("Tr",), "Li": ("Ul", "Ol")}
_PARENTS |= {"Dd": ("Dl",), "Dt": ("Dl",)}
# These hold only rows, cells or items, so anything else in them is wrapped.
_WRAPPERS = {"Table": "Caption", "Tr": "Td"} | dict.fromkeys(LISTS, "Div")
_DEEPEST = 30  # Deeper tags are passed over, since the tree is walked by recursion.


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
