"""Plain text to a Document."""

import collections
import itertools
import re
from collections.abc import Iterator, Sequence

from nq.data.documents import limits
from nq.data.documents.document import Document, DocumentBuilder
from nq.data.documents.lines import join_lines, vocabulary_of

_WRAPPED_LINE = 120  # No line of wrapped text is longer, but for an address that cannot be cut.
_UNCUT = re.compile(r"[!-~]{40,}")
_ITEM = re.compile(r"\s*([-*+\u2022]|\d{1,2}[.)])\s")
_ENDS_SENTENCE = re.compile(r"[.!?:][\"')\u201d\u2019]*\s*$")
_PAGE_NUMBER = re.compile(r"[-\s\[]*(?:page )?(\d{1,4})(?: ?(?:of|/) ?\d+)?[-\s\]]*", re.IGNORECASE)
_FULL_LINE = 40  # A shorter one is a heading, or its paragraph's last.


def from_text(text: str) -> Document:
    limits.check(len(text), limits.CHARACTERS, "characters")
    lines, builder = _without_page_breaks(text), DocumentBuilder()
    vocabulary = vocabulary_of("\n".join(lines))
    for paragraph in paragraphs(lines):
        builder.add_text(join_lines(paragraph, vocabulary))
        builder.end_block()
    return builder.finish()


def paragraphs(lines: Sequence[str]) -> Iterator[list[str]]:
    """Blank lines separate them. So does a line break, where the text is not wrapped."""
    is_mostly_long = 2 * sum(map(len, filter(_is_long, lines))) > len("\n".join(lines))
    for is_blank, group in itertools.groupby(lines, lambda line: not line.strip()):
        if is_blank:
            continue
        block, paragraph = list(group), []
        is_wrapped = not (is_mostly_long or any(map(_is_long, block)))
        for line, following in itertools.zip_longest(block, block[1:], fillvalue=""):
            paragraph.append(line)
            goes_on = following.lstrip()[:1].islower() and not _ENDS_SENTENCE.search(line[-20:])
            if not following or _ITEM.match(following) or not (is_wrapped or goes_on):
                yield paragraph
                paragraph = []


def _without_page_breaks(text: str) -> list[str]:
    """The lines. A sentence goes on over a form feed, and over the page's number and headers."""
    if "\f" not in text:
        return text.splitlines()
    pages = [page.strip().splitlines() for page in text.split("\f") if page.strip()]
    edges = [
        (page, index, _running_key(page[index], number))
        for number, page in enumerate(pages)
        for index, beside in ((-1, -2), (0, 1))
        if len(page) > 2 and not page[beside].strip()
    ]
    counts = collections.Counter(key for _, _, key in edges)
    for page, index, key in edges:
        enough = min(2, len(pages) - 1) if isinstance(key, int) else max(3, len(pages) / 3)
        if counts[key] >= max(1, enough):
            del page[index]
    lines: list[str] = []
    for page in pages:
        own = "\n".join(page).strip().splitlines()
        last, first = lines[-1] if lines else "", own[0] if own else ""
        is_full = len(last.strip()) > _FULL_LINE or first[:1].islower()
        if _ENDS_SENTENCE.search(last[-20:]) or not is_full:
            lines.append("")
        lines += own
    return lines


def _running_key(line: str, page: int) -> int | str:
    """What is the same on every page, if the line is a page's number or its running header."""
    if number := _PAGE_NUMBER.fullmatch(line):
        return int(number[1]) - page
    return " ".join(re.sub(r"\d+", "", line).split())


def _is_long(line: str) -> bool:
    return len(line) > _WRAPPED_LINE and len(_UNCUT.sub("", line).strip()) > _WRAPPED_LINE
