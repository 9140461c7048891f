"""A page's words as running text."""

import re
from collections.abc import Sequence

_SPELLINGS = {"``": "\u201c", "''": "\u201d", "--": "\u2013"}
_JOINS_THE_LAST = re.compile(r"[,.;:!?)\]%]|''|n't|'(?:s|re|ve|ll|d|m)")
_JOINS_THE_NEXT = ("(", "[", "``", "$")


def spelling(words: Sequence[str], spelled: Sequence[str] | None, index: int) -> tuple[str, str]:
    """The space before a word, and the word. Without a Document's `shown`, the space is a guess."""
    word = words[index]
    if spelled:
        return " " * spelled[index].startswith(" "), spelled[index].lstrip()
    is_joined = _JOINS_THE_LAST.fullmatch(word) or (index and words[index - 1] in _JOINS_THE_NEXT)
    return "" if is_joined else " ", _SPELLINGS.get(word, word)
