"""A page from outside NQ: its words and candidates in NQ's style, and its own spelling."""

import dataclasses
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from nq.data import limits
from nq.data.example import Candidates, Example, Span
from nq.data.words import CANDIDATE_TAGS, TAG, WORD
from nq.system.errors import NqError

_SURROGATE = re.compile("[\ud800-\udfff]")
_NQ_SPELLINGS = {"\u201c": "``", "\u201d": "''", "\u2013": "--", "\u2014": "--"}
# Page text is printed on terminals, which would obey these.
_CONTROLS = re.compile("\x1b\\[[0-9;]*[A-Za-z]|[\x00-\x08\x0e-\x1f\x7f-\x9f\u00ad\u200b\ufeff]")


@dataclasses.dataclass(frozen=True, eq=False)
class Document:
    words: list[str]
    shown: list[str]  # each word as the page has it, with any space before it
    candidates: Candidates

    def example(self, question: str, example_id: int = 0) -> Example:
        """NQ's questions have no capitals and no question mark."""
        if _SURROGATE.search(question):  # as Python passes on the bytes of another encoding
            raise NqError(f"the question '{question}' is not UTF-8; set the terminal to UTF-8")
        plain = " ".join(question.lower().split()).rstrip("? ")
        return Example(example_id, plain, self.words, self.candidates)

    def text(self, span: Span, marked: Sequence[Span] = ()) -> str:
        """A line for each row or item, with [[ and ]] around the marked spans."""
        shown = self.shown[span.start : span.end]
        for mark in filter(span.contains, marked):
            first, last = mark.start - span.start, mark.end - span.start - 1
            shown[first] = re.sub(r"^\s*", r"\g<0>[[", shown[first])
            shown[last] += "]]"
        lines = (map(str.strip, line.split("\t")) for line in "".join(shown).split("\n"))
        return "\n".join(filter(None, (" | ".join(filter(None, cells)) for cells in lines)))


def shown_tag(word: str) -> str | None:
    """A tab before a cell, and a new line for any other tag that opens. None if it is no tag."""
    if not (tag := TAG.fullmatch(word)):
        return None
    return " " if tag[1] else "\t" if tag[2] in ("Td", "Th") else "\n"


class DocumentBuilder:
    """Takes a page's tags and text in order."""

    def __init__(self) -> None:
        self._words: list[str] = []
        self._shown: list[str] = []
        self._pending: list[str] = []  # text, which may end in the middle of a word
        self._open: list[tuple[str, int, int]] = []  # name, start, and the text words before it
        self._text_words = self._characters = 0
        self._candidates: list[Span] = []

    @property
    def is_inside_tag(self) -> bool:
        return bool(self._open)

    def add_text(self, text: str) -> None:
        self._characters += len(text)
        limits.check(self._characters, limits.CHARACTERS, "characters or more")
        self._pending.append(text)

    def open(self, name: str, attributes: str = "") -> None:
        self.end_block()
        self._open.append((name, len(self._words), self._text_words))
        self._add_tag(f"<{name}{attributes}>")

    def close(self) -> None:
        self.end_block()
        name, start, text_words_before = self._open.pop()
        if self._text_words == text_words_before and name not in ("Td", "Th"):
            del self._words[start:], self._shown[start:]
            return
        self._add_tag(f"</{name}>")
        if name in CANDIDATE_TAGS:
            self._candidates.append(Span(start, len(self._words)))

    def end_block(self) -> None:
        """Text outside any tag becomes a paragraph."""
        text = _CONTROLS.sub("", unicodedata.normalize("NFC", "".join(self._pending)))
        self._pending.clear()
        if text.strip() and not self._open:
            self.open("P")
            self._add_words(text)
            self.close()
        else:
            self._add_words(text)

    def finish(self) -> Document:
        self.end_block()
        starts, ends = np.array(sorted(self._candidates), np.int64).reshape(-1, 2).T
        candidates = Candidates.of(starts, ends)
        limits.check_candidates(candidates)
        return Document(self._words, self._shown, candidates)

    def _add_tag(self, tag: str) -> None:
        self._words.append(tag)
        self._shown.append(shown_tag(tag) or "")

    def _add_words(self, text: str) -> None:
        for match in WORD.finditer(text.replace("\u2019", "'")):
            start, end = match.span()
            before = text[start - 1] if start else " "
            word = _NQ_SPELLINGS.get(match[0], match[0])
            if word == '"':
                word = "``" if before.isspace() or before in "([" else "''"
            self._words.append(word)
            self._shown.append(" " * before.isspace() + text[start:end])
            self._text_words += 1
            limits.check(len(self._words), limits.WORDS, "words or more")
