"""Text to words, in any script."""

from collections.abc import Iterator
from typing import Any

import regex

from nq.data.words import WORD

# These scripts put no space between words, so each character can begin or end an answer.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_KATAKANA = r"[\p{Katakana}\u30fc\uff70\uff9e\uff9f]"  # A run of it is one borrowed word.
# Vowel signs are marks, and Persian and Indian words hold joiners.
_LETTER = rf"[[\p{{L}}\p{{N}}\p{{M}}_\u200c\u200d]--{_UNSPACED}--{_KATAKANA}]"
_ANY_WORD = regex.compile(
    rf"\d+(?:[.,]\d+)+|(?<={_LETTER})'s(?!{_LETTER})|{_LETTER}+|{_KATAKANA}+"
    r"|[^\s\x1c-\x1f]\p{M}*",
    regex.VERSION1,
)
_WIDE = rf"[\p{{Han}}\p{{Hiragana}}{_KATAKANA}\u3001-\u303f\uff01-\uff60]"
_WRAP_IN_WORD = regex.compile(rf"(?<={_WIDE})[ \t]*\n[ \t]*(?={_WIDE})", regex.VERSION1)
_UNSPACED_WORD = regex.compile(rf"{_UNSPACED}\p{{M}}*|{_KATAKANA}+", regex.VERSION1)


def find_words(text: str) -> Iterator[Any]:
    """A match for each word. On ASCII the two patterns agree, and WORD is faster."""
    return WORD.finditer(text) if text.isascii() else _ANY_WORD.finditer(text)


def unwrapped(text: str) -> str:
    """Chinese and Japanese lines are wrapped anywhere, so a line's end is no space."""
    return text if text.isascii() else _WRAP_IN_WORD.sub("", text)


def spaced(question: str) -> str:
    """With the word boundaries that a page would get, where the script shows none."""
    return question if question.isascii() else _UNSPACED_WORD.sub(r" \g<0> ", question)
