"""Parts of a page as plain text, with answers marked."""

import itertools
from collections.abc import Iterator, Sequence

from nq.data.example import Span
from nq.reporting._excerpts import Node, excerpt
from nq.reporting._spelling import spelling
from nq.reporting._tree import TAG

Stretch = tuple[str, int]  # text, and a bit for each list of marks that covers it


def passage(
    words: Sequence[str],
    span: Span,
    marks: Sequence[Sequence[Span]],
    spelled: Sequence[str] | None = None,
) -> list[Stretch]:
    """A line for each row or item. `spelled` is a Document's `shown`."""
    pieces = _flat(excerpt(words, span, marks, spelled), "\n")
    groups = itertools.groupby(pieces, key=lambda stretch: stretch[1])
    return [("".join(text for text, _ in group), bits) for bits, group in groups]


def plain(words: Sequence[str], spans: Sequence[Span], spelled: Sequence[str] | None = None) -> str:
    return "; ".join(_plain(words, span, spelled) for span in spans)


def _plain(words: Sequence[str], span: Span, spelled: Sequence[str] | None) -> str:
    text, gap = "", ""
    for index in range(*span):
        if not (tag := TAG.fullmatch(words[index])):
            space, word = spelling(words, spelled, index)
            text += (gap or space) * bool(text) + word
            gap = ""
        elif gap != "\n":
            gap = (gap or " ") if tag[1] else " | " if tag[2] in ("Td", "Th") else "\n"
    return text


def _flat(nodes: Sequence[Node], separator: str) -> Iterator[Stretch]:
    """`separator` goes around each block. In a cell it is no new line, so that the row holds."""
    follows_block = False
    for number, node in enumerate(nodes):
        tag, attributes, *children = ("", {}, node) if isinstance(node, str) else node
        is_block = tag not in ("", "mark", "span")
        if number and (is_block or follows_block):
            yield " | " if tag in ("td", "th") else separator, 0
        follows_block = is_block
        if attributes.get("class") == "gap":
            yield "\u2026" if is_block else " \u2026" + " " * (number < len(nodes) - 1), 0
        elif not is_block:
            yield "".join(children), attributes.get("bits", 0)
        elif tag in ("td", "th"):
            yield from _flat(children, "; ")
            yield from [(" |", 0)] * (attributes.get("colspan", 1) - 1) * (number < len(nodes) - 1)
        else:
            yield from _flat(children, separator)
