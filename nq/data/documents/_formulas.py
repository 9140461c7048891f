"""Exponents, indices and formulas as a line of text."""

import re
from collections.abc import Iterator

from selectolax.lexbor import LexborNode

from nq.data.documents._elements import attribute, child_elements, children

Steps = Iterator[LexborNode | str]  # nodes to read, and text to add
APART = "\0"  # a step that adds a space only between two digits; HTML's text never holds it

# Each of these holds one formula several times: for browsers, for screen readers, as a picture.
WRAPPERS = ".mwe-math-element, .katex, mjx-container"
_RAISED = str.maketrans("0123456789+-\u2212\u2013", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁻")
_LOWERED = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_NUMBER = re.compile("[-+\u2212\u2013]?[0-9]+[-+\u2212]?")
_ORDINAL = re.compile("st|nd|rd|th|e|er|re|ère|ème|nde|o|a|º|ª")
_ABBREVIATION = re.compile("TM|SM|me|lle")
_PICTURE_OF_TEXT = re.compile(r"math|\btex\b|latex|formula|equation|emoji|emoticon", re.IGNORECASE)
_STYLE = re.compile(r"\{\\(?:display|text)style (.*)\}", re.DOTALL)
_INVISIBLE = {0x2061: " ", 0x2062: "", 0x2063: ",", 0x2064: " "}
# The signs between an element's parts.
_JOINED = {
    "mfrac": "/",
    "msub": "_",
    "munder": "_",
    "msup": "^",
    "msubsup": "_^",
    "munderover": "_^",
}
_BETWEEN = {"mtable": "; ", "mtr": " ", "mlabeledtr": " ", "mmultiscripts": " ", "mfenced": ","}
_TOKENS = ("mi", "mn", "mo", "ms", "mtext")
_UNSEEN = ("annotation", "annotation-xml", "mphantom")
_LAYOUT = "math semantics mrow mstyle mpadded menclose mover mspace mtd"
MATHML = frozenset((*_JOINED, *_TOKENS, *_UNSEEN, *_BETWEEN, *_LAYOUT.split(), "msqrt", "mroot"))


def script(node: LexborNode, is_raised: bool, before: str, is_nested: bool) -> Steps:
    """An exponent or an index that follows the character `before`. It never runs into a number."""
    text = "()" if is_nested else node.text().strip()
    follows_number = before.isdecimal()
    is_spelling = _ABBREVIATION.fullmatch(text) or (follows_number and _ORDINAL.fullmatch(text))
    if is_raised and _NUMBER.fullmatch(text):
        yield node.text().translate(_RAISED)
    elif not is_raised and text.isdecimal():  # H2O, but 101₂ and a fraction's ₂
        yield node.text().translate(_LOWERED if follows_number or before in "/\u2044" else {})
    elif before.isspace() or is_spelling or not (is_nested or any(map(str.isalnum, text))):
        yield from children(node)
    else:
        yield "^" if is_raised else "_"
        yield from _in_brackets(children(node), not text.isalnum())
    yield APART


def picture(node: LexborNode) -> str:
    """The text of an <img> that stands for some."""
    classes = (attribute(one, "class") for one in (node, node.parent) if one)
    return tex(attribute(node, "alt")) if any(map(_PICTURE_OF_TEXT.search, classes)) else " "


def wrapped(node: LexborNode) -> Steps:
    if formula := node.css_first("math"):
        yield formula
    elif image := node.css_first("img[alt], [data-alt]"):
        yield tex(attribute(image, "alt") or attribute(image, "data-alt"))
    else:
        yield from children(node)


def tex(source: str) -> str:
    styled = _STYLE.fullmatch(source := source.strip())
    return (styled[1] if styled else source).strip("$") or " "


def mathml(node: LexborNode) -> Steps:
    name, parts = node.tag or "", child_elements(node)
    if name in _UNSEEN:
        return
    if not parts:
        text = node.text().translate(_INVISIBLE)
        text = text if name == "mtext" or text == " " else text.strip()
        is_apart = name == "mspace" or (len(text) > 1 and text.isalpha())  # sin x
        yield APART
        yield f" {text} " if is_apart else text or tex(attribute(node, "alttext")).strip()
    elif name in _TOKENS:
        yield from children(node)
    elif name == "msup" and len(parts) == 2 and (power := _number(parts[1])):
        yield from (parts[0], power.translate(_RAISED))
    elif name in _JOINED:
        signs = _JOINED[name].ljust(len(parts))
        for sign, part in zip(("", *signs), parts, strict=False):
            yield sign
            yield from _in_brackets(iter([part]), bool(sign or name == "mfrac") and _is_long(part))
    elif name in ("msqrt", "mroot"):
        for index in parts[1:] if name == "mroot" else ():
            yield from (APART, (_number(index) or "").translate(_RAISED) or index)
        yield "√"
        inner = parts[:1] if name == "mroot" else parts
        yield from _in_brackets(iter(inner), len(inner) > 1 or _is_long(inner[0]))
    else:
        between = _BETWEEN.get(name, "")
        steps = [step for part in parts for step in (between, part)][1:]
        apart = " " * (attribute(node, "display") == "block")
        yield apart
        yield from _in_brackets(iter(steps), name == "mfenced")
        yield apart


def _innermost(node: LexborNode) -> LexborNode:
    while node.tag in ("mrow", "mstyle") and len(parts := child_elements(node)) == 1:
        node = parts[0]
    return node


def _number(node: LexborNode) -> str | None:
    inner = _innermost(node)
    return text if inner.tag == "mn" and _NUMBER.fullmatch(text := inner.text().strip()) else None


def _is_long(node: LexborNode) -> bool:
    return _innermost(node).tag not in _TOKENS


def _in_brackets(steps: Steps, is_needed: bool) -> Steps:
    yield "(" * is_needed
    yield from steps
    yield ")" * is_needed
