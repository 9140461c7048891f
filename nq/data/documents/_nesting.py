"""Refuses HTML that is nested too deeply, before the parser spends quadratic time on it."""

import collections
import re

from nq.data import limits
from nq.data.documents._elements import BLOCKS

# Each alternative may run to the end of the page, so that none is scanned twice.
_TAG = re.compile(
    r"<!--.*?(?:-->|\Z)|<(script|style|textarea|title)[\s>].*?(?:</\1|\Z)"
    r"|<(/?)([a-z][^\s/>]*)[^>]*",
    re.IGNORECASE | re.DOTALL,
)
_NEVER_OPEN = re.compile(
    "area|base|basefont|body|br|col|embed|frame|head|hr|html|img|input|link|meta|param|source"
    "|track|wbr"
)
_REOPENED = re.compile("b|big|code|em|font|i|nobr|s|small|strike|strong|tt|u")
_CELLS = ("td", "th")
_HEADINGS = tuple(f"h{level}" for level in range(1, 7))
# A start tag ends these, if one is the innermost block.
_ENDS = dict.fromkeys(BLOCKS, ("p",)) | {
    "li": ("p", "li"),
    **dict.fromkeys(("dd", "dt"), ("p", "dd", "dt")),
    **dict.fromkeys(_CELLS, ("p", *_CELLS)),
    "tr": ("p", *_CELLS, "tr"),
    "tbody": ("p", *_CELLS, "tr", "tbody"),
    **dict.fromkeys(_HEADINGS, ("p", *_HEADINGS)),
}
_ENDS_ITS_LIKE = ("a", "option", "optgroup", "rp", "rt")
_MOST_ALIKE = 3  # of the formatting tags that the parser opens again in each later block


def check_size(html: str) -> None:
    limits.check(count := html.count("<"), limits.HTML_TAGS, "tags")
    if count <= limits.HTML_NESTING:
        return
    elements = _OpenElements()
    for match in _TAG.finditer(html):
        if not match[3] or _NEVER_OPEN.fullmatch(name := match[3].lower()):
            continue
        if match[2]:
            elements.end(name)
        else:
            elements.start(name, match[0])
            limits.check(elements.depth, limits.HTML_NESTING, "levels of nested tags or more")


class _OpenElements:
    """A rough copy of the parser's stack, which knows the end tags that pages leave out."""

    def __init__(self) -> None:
        self._stack: list[tuple[str, str]] = []  # name, start tag
        self._places: dict[str, list[int]] = collections.defaultdict(list)  # in the stack
        self._blocks: list[int] = []
        self._unclosed: dict[str, collections.Counter] = collections.defaultdict(
            collections.Counter
        )
        self.depth = 0

    def start(self, name: str, tag: str) -> None:
        if tag.endswith("/") and (name == "svg" or self._places["svg"] or self._places["math"]):
            return
        while self._blocks and self._stack[self._blocks[-1]][0] in _ENDS.get(name, ()):
            self._close_from(self._blocks[-1])
        if name in _ENDS_ITS_LIKE:
            self.end(name)
        if name in BLOCKS:
            self._blocks.append(len(self._stack))
        self._places[name].append(len(self._stack))
        self._stack.append((name, tag))
        self.depth += 1

    def end(self, name: str) -> None:
        places = self._places[name]
        # An inline element's end tag does not reach out of a block.
        if places and (name in BLOCKS or not self._blocks or places[-1] > self._blocks[-1]):
            self._close_from(places[-1])
        elif unclosed := self._unclosed[name]:
            self.depth -= unclosed.popitem()[1]

    def _close_from(self, place: int) -> None:
        forgets = self._stack[place][0] in (*_CELLS, "tr", "table")
        while len(self._stack) > place:
            name, tag = self._stack.pop()
            self._places[name].pop()
            if name in BLOCKS:
                self._blocks.pop()
            is_reopened = len(self._stack) > place and not forgets and _REOPENED.fullmatch(name)
            if is_reopened and self._unclosed[name][tag] < _MOST_ALIKE:
                self._unclosed[name][tag] += 1
            else:
                self.depth -= 1
