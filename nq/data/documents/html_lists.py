"""A web page's lists: the numbers that a browser draws, and the lists that Word only imitates."""

import re

from selectolax.lexbor import LexborNode

from nq.data.documents.elements import attribute, child_elements, ids, integer, previous

_UNNUMBERED = """
    pre ol, .footnotes ol, ol.footnotes, ol.list-unstyled, ol.list-inline, ol.list-none
"""
_NO_MARKER = re.compile(r"list-style(-type)?\s*:\s*none", re.IGNORECASE)
_NUMBERING = re.compile(r"(lower|upper)-?(alpha|latin|roman)")  # in a style, or docutils' class
_ROMAN_DIGITS = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")
_TENS = str.maketrans("ivx", "xlc")
_WORD_LEVEL = re.compile(r"mso-list:\s*l\d+\s+level(\d)")


def item_numbers(body: LexborNode, left_out: set[int]) -> dict[int, str]:
    """What stands before each item of an <ol>, by `mem_id`."""
    numbers, unnumbered = {}, ids(body.css(_UNNUMBERED))
    for node in body.css("ol"):
        style = attribute(node, "style")
        if node.mem_id in left_out or node.mem_id in unnumbered or _NO_MARKER.search(style):
            continue
        kind = attribute(node, "type")
        if named := _NUMBERING.search(f"{style} {attribute(node, 'class')}"):
            kind = "i" if named[2] == "roman" else "a"
            kind = kind.upper() if named[1] == "upper" else kind
        items = [li for li in child_elements(node) if li.tag == "li" and li.mem_id not in left_out]
        step = -1 if "reversed" in node.attributes else 1
        number = integer(attribute(node, "start"), 1 if step > 0 else len(items))
        for item in items:
            number = integer(attribute(item, "value"), number)
            if not _NO_MARKER.search(attribute(item, "style")):
                numbers[item.mem_id] = _spelled(number, attribute(item, "type") or kind) + ". "
            number += step
    return numbers


def _spelled(number: int, kind: str) -> str:
    text = str(number)
    if kind in ("i", "I") and 0 < number < 100:
        text = roman(number)
    elif kind in ("a", "A") and 0 < number <= 26 * 27:
        text = "".join(chr(ord("a") + place) for place in divmod(number - 27, 26) if place >= 0)
    return text.upper() if kind.isupper() else text


def roman(number: int) -> str:
    """From 1 to 99, in lower case."""
    return _ROMAN_DIGITS[number // 10].translate(_TENS) + _ROMAN_DIGITS[number % 10]


def word_lists(body: LexborNode, left_out: set[int]) -> list[list[LexborNode]]:
    """Word writes each item as a paragraph. These are the runs of them."""
    runs: list[list[LexborNode]] = []
    for item in body.css('p:is([style*="mso-list:l"], [class^=MsoListParagraph])'):
        if item.mem_id in left_out:
            continue
        if not (runs and (before := previous(item)) and before.mem_id == runs[-1][-1].mem_id):
            runs.append([])
        runs[-1].append(item)
    return runs


def word_level(item: LexborNode) -> int:
    return int(level[1]) if (level := _WORD_LEVEL.search(attribute(item, "style"))) else 1
