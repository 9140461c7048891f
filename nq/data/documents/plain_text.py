"""Plain text to a Document."""

import itertools
import re

from nq.data.documents import limits
from nq.data.documents.document import Document, DocumentBuilder

_WRAPPED_LINE = 120  # No line of wrapped text is longer, but for an address that cannot be cut.
_UNCUT = re.compile(r"[!-~]{40,}")
_ITEM = re.compile(r"\s*([-*+\u2022]|\d{1,2}[.)])\s")
_ENDS_SENTENCE = re.compile(r"[.!?:][\"')\u201d\u2019]*\s*$")


def from_text(text: str) -> Document:
    """Blank lines separate paragraphs. So does a line break, where the text is not wrapped."""
    limits.check(len(text), limits.CHARACTERS, "characters")
    lines, builder = text.splitlines(), DocumentBuilder()
    is_mostly_long = 2 * sum(map(len, filter(_is_long, lines))) > len(text)
    for is_blank, group in itertools.groupby(lines, lambda line: not line.strip()):
        if is_blank:
            continue
        block = list(group)
        is_wrapped = not (is_mostly_long or any(map(_is_long, block)))
        for line, following in itertools.zip_longest(block, block[1:], fillvalue=""):
            builder.add_text(line + "\n")
            goes_on = following.lstrip()[:1].islower() and not _ENDS_SENTENCE.search(line[-20:])
            if not following or _ITEM.match(following) or not (is_wrapped or goes_on):
                builder.end_block()
    return builder.finish()


def _is_long(line: str) -> bool:
    return len(line) > _WRAPPED_LINE and len(_UNCUT.sub("", line).strip()) > _WRAPPED_LINE
