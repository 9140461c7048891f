"""Checks an answer's offset against its text, and mends a near miss."""

import re

from nq.data._questions.question import GivenAnswer
from nq.system.errors import NqError

NEAR = 10  # characters


def true_start(context: str, answer: GivenAnswer) -> int:
    """Letter case aside, since MRQA's answers are often spelled otherwise than their spans."""
    text, start = answer.text, answer.start
    assert start is not None
    if start >= 0 and _alike(context[start : start + len(text)]) == _alike(text):
        return start
    lead, sought = len(text) - len(text.lstrip()), _alike(text.strip())
    # UTF-8 takes up to four bytes a character, and half of a text may be line ends.
    first = max(0, start // 4 - NEAR)
    window = _alike(context[first : max(0, 2 * start + len(text) + NEAR)])
    places = [first + match.start() for match in re.finditer(f"(?={re.escape(sought)})", window)]
    if sought.isascii():  # "no" is not in "know".
        places = [place for place in places if _cuts(context, place, sought) < 2]
    near = [place for place in places if abs(place - lead - start) <= NEAR]
    if near := near or [one for one in places[:100] if start + lead in _counts(context[:one])]:
        # A whole word goes before a nearer part of one.
        best = min(near, key=lambda at: (_cuts(context, at, sought), abs(at - lead - start)))
        return best - lead
    if not 0 <= start < len(context):
        raise NqError(f"its answer is outside its paragraph, at offset {start}")
    there = context[start : start + len(text)]
    fault = "is too far from" if sought in _alike(context) else "is not in its text, nor at"
    raise NqError(f"its answer {text!r} {fault} offset {start}, where the text has {there!r}")


def _alike(text: str) -> str:
    """It keeps its length."""
    lower = text.lower()
    return re.sub(r"\s", " ", lower if len(lower) == len(text) else text)


def _counts(before: str) -> tuple[int, ...]:
    """Its length to other tools: in JavaScript's units, in bytes, and with other line ends."""
    wide, crlf = len(before.encode("utf-16-le")) // 2, before.count("\r\n")
    with_crlf = len(before) + before.count("\n") - crlf
    return wide, len(before.encode()), len(before) - crlf, wide - crlf, with_crlf


def _cuts(context: str, start: int, text: str) -> int:
    """How many of its ends lie within a word."""
    edges = (start, start + len(text))
    return sum(0 < edge < len(context) and context[edge - 1 : edge + 1].isalnum() for edge in edges)
