"""A page from outside NQ: its words and candidates in NQ's style, and its own spelling."""

import bisect
import dataclasses
import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import regex

from nq.data.documents import limits
from nq.data.documents.grid import Edits, table_edits
from nq.data.documents.outline import CELLS, Outline, column_span
from nq.data.example import Candidates, Example, Span
from nq.data.words import CANDIDATE_TAGS, TAG, WORD
from nq.system.errors import NqError

# These scripts put no space between words, so each character can begin or end an answer.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_KATAKANA = r"[\p{Katakana}\u30fc\uff70\uff9e\uff9f]"  # A run of it is one borrowed word.
# Korean joins these to the noun that is the answer. A needless cut only adds a word's boundary.
_PARTICLE = (
    "(?:(?:에서|에게|에|으로서|으로|로서|로|부터|까지|보다|처럼|와|과|만)(?:부터|는|은|도|의)?|은|는|이|가"
    "|을|를|의|도|이?(?:다|며|고|라고|라는)|(?:이었|였)(?:다|고|으며)|입니다)"
)
# Vowel signs are marks, and Persian and Indian words hold joiners.
_LETTER = rf"[[\p{{L}}\p{{N}}\p{{M}}_\u200c\u200d]--{_UNSPACED}--{_KATAKANA}]"
ANY_WORD = regex.compile(
    rf"\d+(?:[.,]\d+)+|(?<={_LETTER})'s(?!{_LETTER})|{_LETTER}+|{_KATAKANA}+"
    r"|[^\s\x1c-\x1f]\p{M}*",
    regex.VERSION1,
)
_KOREAN_WORD = regex.compile(
    rf"{_PARTICLE}(?!{_LETTER})|{_LETTER}{{1,20}}?(?={_PARTICLE}(?!{_LETTER}))|{ANY_WORD.pattern}",
    regex.VERSION1,
)
_HANGUL = re.compile("[\uac00-\ud7a3]")
_WIDE = rf"[\p{{Han}}\p{{Hiragana}}{_KATAKANA}\u3001-\u303f\uff01-\uff60]"
_WRAP_IN_WORD = regex.compile(rf"(?<={_WIDE})[ \t]*\n[ \t]*(?={_WIDE})", regex.VERSION1)
_UNSPACED_WORD = regex.compile(rf"{_UNSPACED}\p{{M}}*|{_KATAKANA}+", regex.VERSION1)

_SURROGATE = re.compile("[\ud800-\udfff]")
_NQ_SPELLINGS = {"\u201c": "``", "\u201d": "''", "\u2013": "--", "\u2014": "--"}
# Page text is printed on terminals, which would obey these.
_CONTROLS = re.compile(
    "\x1b\\[[0-9;]*[A-Za-z]|[\x00-\x08\x0e-\x1f\x7f-\x9f\u00ad\u200b\u200e\u200f\u2060\ufeff]"
)
_OPENING_TAGS = frozenset(f"<{name}>" for name in CANDIDATE_TAGS)
_CLOSING_TAGS = frozenset(f"</{name}>" for name in CANDIDATE_TAGS)
_BEFORE, _AFTER = "\x01", "\x02"  # No document holds them.
CONTEXT_WORDS = 500  # A longer document is a whole page.
_MOST_COLUMNS = 100  # that the text of a row gives one cell

WordFinder = Callable[[str], Iterator[Any]]
TableEditor = Callable[[Sequence[str], Sequence[str]], Edits]


class _Block(NamedTuple):
    span: Span
    is_heading: bool


@dataclasses.dataclass(frozen=True, eq=False)
class Document:
    words: list[str]
    shown: list[str]  # each word as the page has it, with any space before it
    candidates: Candidates
    page_starts: Sequence[int] = ()  # of a PDF: the first word of each page

    def example(self, question: str, example_id: int = 0) -> Example:
        """NQ's questions have no capitals and no question mark. A cased model gets the capitals."""
        written = spaced_question(question)
        cased = written if written != (plain := written.lower()) else None
        words, candidates = self.words, self.candidates
        return Example(
            example_id, plain, words, candidates, written_question=cased, is_from_document=True
        )

    @property
    def is_context(self) -> bool:
        """Whether it is a few paragraphs and nothing else, as a SQuAD reader knows them."""
        words = (word for word in self.words if word[:1].isalnum())
        is_short = not any(itertools.islice(words, CONTEXT_WORDS, None))
        return is_short and set(filter(TAG.fullmatch, self.words)) <= {"<P>", "</P>"}

    def written_words(self) -> list[str]:
        """As in Written, for a document of paragraphs. A blank line separates them."""
        written, gap = [], ""
        for word, shown in zip(self.words, self.shown, strict=True):
            if word == "</P>":
                gap = "\n\n"
            if TAG.fullmatch(word):
                written.append("")
            else:
                written.append(shown if written and written[-1] else gap + shown.lstrip())
        return written

    def text(
        self, span: Span, marked: Sequence[Span] = (), brackets: tuple[str, str] = ("[[", "]]")
    ) -> str:
        """A line for each row or item, with the brackets around the marked spans."""
        before, after = brackets
        shown = self._in_rows(span)
        for mark in filter(span.contains, marked):
            first, last = mark.start - span.start, mark.end - span.start - 1
            shown[first] = re.sub(r"^\s*", rf"\g<0>{before}", shown[first])
            shown[last] += after
        # An empty cell stays, so that the next ones are still under their headings.
        lines = (
            line.rstrip().lstrip(" ").removeprefix("\t") for line in "".join(shown).split("\n")
        )
        cells = (" | ".join(line.split("\t")).split(" ") for line in lines if line)
        return "\n".join(" ".join(filter(None, words)) for words in cells)

    def __str__(self) -> str:
        """All that was read: headings after a #, and the top-level candidates."""
        return "\n\n".join(filter(None, map(self._block_text, self._blocks)))

    def offsets(self, span: Span) -> tuple[int, int] | None:
        """Its first character in `str(self)`, and the one after its last. None for bare tags."""
        own = [word for word in range(*span) if not TAG.fullmatch(self.words[word])]
        if not own:
            return None
        return self._word_offsets(own[0])[0], self._word_offsets(own[-1])[1]

    def heading(self, word: int) -> str | None:
        """That of a word's section, or else the page's title."""
        heading = self.outline.section(word) or self.outline.title(word)
        return self.text(heading).replace("\n", " ") if heading else None

    def page_number(self, word: int) -> int | None:
        """From 1, as a PDF viewer counts. None if the document has no pages."""
        return bisect.bisect(self.page_starts, word) or None

    @functools.cached_property
    def outline(self) -> Outline:
        return Outline(self.words)

    @functools.cached_property
    def _blocks(self) -> list[_Block]:
        """Each top-level candidate, and the headings between them."""
        blocks, end = [], 0
        for span in map(self.candidates.span, np.flatnonzero(self.candidates.top_level).tolist()):
            blocks += [_Block(Span(end, span.start), True), _Block(span, False)]
            end = span.end
        return [*blocks, _Block(Span(end, len(self.words)), True)]

    @functools.cached_property
    def _block_offsets(self) -> list[int]:
        sizes = (
            len(text) + len("\n\n") if text else 0 for text in map(self._block_text, self._blocks)
        )
        return [0, *itertools.accumulate(sizes)]

    def _block_text(self, block: _Block, marked: Sequence[Span] = ()) -> str:
        text = self.text(block.span, marked, (_BEFORE, _AFTER))
        return "\n\n".join(f"# {line}" for line in text.splitlines()) if block.is_heading else text

    def _word_offsets(self, word: int) -> tuple[int, int]:
        number = bisect.bisect(self._blocks, word, key=lambda block: block.span.end)
        text = self._block_text(self._blocks[number], [Span(word, word + 1)])
        offset = self._block_offsets[number]
        return offset + text.index(_BEFORE), offset + text.index(_AFTER) - len(_BEFORE)

    def _in_rows(self, span: Span) -> list[str]:
        """The shown words, but a paragraph, list or table in a cell does not break its row."""
        shown, depth, columns = self.shown[span.start : span.end], 0, 1
        for index, word in enumerate(self.words[span.start : span.end]):
            if word[0] == "<" and (tag := TAG.fullmatch(word)):
                if depth and tag[1]:
                    shown[index] = ""
                elif depth:
                    follows_item = self.words[span.start + index - 1] in ("</Li>", "</Tr>")
                    shown[index] = "; " if follows_item else " "
                elif tag[2] == "Tr":
                    columns = 1
                if tag[2] not in CELLS:
                    continue
                if not (depth or tag[1]):  # Empty cells fill the columns that the last one spans.
                    shown[index] = "\t" * (columns - 1) + shown[index]
                    columns = min(_MOST_COLUMNS, column_span(tag[3] or ""))
                depth = max(0, depth + (-1 if tag[1] else 1))
        return shown


def spaced_question(question: str) -> str:
    """With a page's word boundaries, and no question mark."""
    if _SURROGATE.search(question):  # as Python passes on the bytes of another encoding
        raise NqError(f"the question '{question}' is not UTF-8; set the terminal to UTF-8")
    spaced = _space_words(_CONTROLS.sub("", unicodedata.normalize("NFC", question)))
    return " ".join(spaced.split()).rstrip("?\uff1f ")


def find_words(text: str) -> Iterator[Any]:
    """A match for each word. Where an earlier pattern serves, all agree, and it is faster."""
    if text.isascii():
        return WORD.finditer(text)
    return (_KOREAN_WORD if _HANGUL.search(text) else ANY_WORD).finditer(text)


class DocumentBuilder:
    """Takes a page's tags and text in order."""

    def __init__(self, find: WordFinder = find_words, edit: TableEditor = table_edits) -> None:
        self._find_words, self._table_edits = find, edit
        self._words: list[str] = []
        self._shown: list[str] = []
        self._pending: list[str] = []  # text, which may end in the middle of a word
        self._open: list[tuple[str, int, int]] = []  # name, start, and the text words before it
        self._text_words = self._characters = self._tags = 0
        self._page_starts: list[int] = []

    @property
    def is_inside_tag(self) -> bool:
        return bool(self._open)

    def add_text(self, text: str) -> None:
        self._characters += len(text)
        limits.check(self._characters, limits.CHARACTERS, "characters or more")
        self._pending.append(text)

    def start_page(self) -> None:
        """Once before each page, between two words. An open paragraph or table goes on."""
        self.end_block()
        self._page_starts.append(len(self._words))

    def open(self, name: str, attributes: str = "") -> None:
        self.end_block()
        self._open.append((name, len(self._words), self._text_words))
        self._add_tag(f"<{name}{attributes}>")

    def close(self) -> None:
        self.end_block()
        name, start, text_words_before = self._open.pop()
        if self._text_words == text_words_before and name not in CELLS:
            del self._words[start:], self._shown[start:]
            return
        self._add_tag(f"</{name}>")

    def end_block(self) -> None:
        """Text outside any tag becomes a paragraph."""
        if not self._pending:
            return
        text = _CONTROLS.sub("", unicodedata.normalize("NFC", "".join(self._pending)))
        self._pending.clear()
        if not text.strip():
            return
        if self._open:
            self._add_words(text)
        else:
            self.open("P")
            self._add_words(text)
            self.close()

    def end_paragraph(self) -> None:
        """Within any other tag, the text goes on."""
        if not self._open:
            self.end_block()
        elif [name for name, _, _ in self._open[:2]] == ["P"]:
            self.close()
            self.open("P")

    def finish(self) -> Document:
        self.end_block()
        words, shown, page_starts = self._words, self._shown, self._page_starts
        limits.check(len(words), limits.WORDS, "words")
        if edits := self._table_edits(words, shown):
            pairs = enumerate(zip(words, shown, strict=True))
            edited = [edits.get(index, (pair,)) for index, pair in pairs]
            places = [0, *itertools.accumulate(map(len, edited))]
            page_starts = [places[min(start, len(words))] for start in page_starts]
            words, shown = ([pair[side] for own in edited for pair in own] for side in (0, 1))
            limits.check(len(words), limits.WORDS, "words")
        candidates = _candidates(words)
        limits.check_candidates(candidates)
        return Document(words, shown, candidates, page_starts)

    def _add_tag(self, tag: str) -> None:
        self._tags += 1  # Also those that turn out to be empty.
        limits.check(self._tags, 2 * limits.WORDS, "tags or more")
        self._words.append(tag)
        self._shown.append(shown_tag(tag) or "")

    def _add_words(self, text: str) -> None:
        words, shown, count = self._words, self._shown, len(self._words)
        text, last_end = _unwrapped(text), -1
        matches = self._find_words(text.replace("\u2019", "'"))
        # One word over the limit is enough for the error, and keeps memory bounded.
        for match in itertools.islice(matches, max(0, limits.WORDS - count) + 1):
            start, end = match.span()
            word, follows_space = match[0], start > last_end  # Only spaces are in no word.
            if word == '"':
                word = "``" if follows_space or text[start - 1] in "([" else "''"
            words.append(_NQ_SPELLINGS.get(word, word))
            shown.append(" " + text[start:end] if follows_space else text[start:end])
            last_end = end
        self._text_words += len(words) - count
        limits.check(len(words), limits.WORDS, "words or more")


def _candidates(words: Sequence[str]) -> Candidates:
    """A word of the text is never a tag, and every tag is closed."""
    spans, opened = [], []
    for index, word in enumerate(words):
        if word in _OPENING_TAGS:
            opened.append(index)
        elif word in _CLOSING_TAGS:
            spans.append((opened.pop(), index + 1))
    return Candidates.of(*np.array(sorted(spans), np.int64).reshape(-1, 2).T)


def _unwrapped(text: str) -> str:
    """Chinese and Japanese lines are wrapped anywhere, so a line's end is no space."""
    return text if text.isascii() else _WRAP_IN_WORD.sub("", text)


def _space_words(question: str) -> str:
    """With the word boundaries that a page would get, where the script shows none."""
    return question if question.isascii() else _UNSPACED_WORD.sub(r" \g<0> ", question)


@functools.lru_cache(maxsize=256)
def shown_tag(word: str) -> str | None:
    """A tab before a cell, and a new line for any other tag that opens. None if it is no tag."""
    if not (tag := TAG.fullmatch(word)):
        return None
    return " " if tag[1] else "\t" if tag[2] in CELLS else "\n"
