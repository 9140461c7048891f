"""An OwnQuestion to an Example: its page is read, and its answers are found there.

`hash_questions` gives what stored work knows a file of such questions by.
"""

import bisect
import collections
import dataclasses
import functools
import hashlib
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import cachetools
import msgspec
import numpy as np

from nq import migrate
from nq.data.documents import limits
from nq.data.documents.document import ANY_WORD, Document, find_words
from nq.data.documents.grid import with_signs
from nq.data.example import Annotation, Candidates, Example, Span, Written
from nq.data.readers.finding import Finder, as_shown, true_start
from nq.data.readers.questions import (
    NO_PAGE,
    Context,
    GivenAnswer,
    GivenPage,
    OwnQuestion,
    PlainText,
    Retrieved,
    SavedFile,
    Searched,
)
from nq.data.retrieval.collection import Collection
from nq.data.retrieval.excerpts import Excerpt, Page
from nq.data.words import WORD
from nq.migrate import Release
from nq.system import checksums, files
from nq.system.errors import MachineError, NqError, located

_BLANK_LINE = re.compile(r"\n[^\S\n]*\n|\u2029")
_MARKED_BREAK = re.compile(r"\[(PAR|DOC)\]")
_MARKER = re.compile(r"\[(TLE|SEP)\]|</?(P|Table|T[rdh]|[UOD]l|Li|D[dt]|H\d)( colspan=\"\d+\")?>")
_CACHED_WORDS = 3_000_000

_GIVE_PAGES = "give one, or the pages to search as --collection"
_MOST_PLACES = 50  # of one answer, that count as right
_REPORTED = {
    "exact": "found exactly",
    "loose": "found loosely",
    "ambiguous": "ambiguous (found in several places, of which the question chose one)",
    "absent": "absent",
    "lost": "in no passage that was retrieved",
    "yes or no": "yes or no",
    "none": "blank",
}


@dataclasses.dataclass(frozen=True, eq=False)
class SearchablePage:
    document: Document
    written: list[str] | None = None  # as in Written, unless it is a whole page
    # Of a Context: where each of its words starts and ends, and its index in the document.
    starts: list[int] = dataclasses.field(default_factory=list)
    ends: list[int] = dataclasses.field(default_factory=list)
    indices: list[int] = dataclasses.field(default_factory=list)
    excerpt: Excerpt | None = None  # if the document is passages of a collection

    @functools.cached_property
    def finder(self) -> Finder:
        return Finder(self.document)

    def spans_at(self, start: int, end: int) -> list[Span]:
        """The words that touch these characters, with a span for each paragraph."""
        first, last = bisect.bisect_right(self.ends, start), bisect.bisect_left(self.starts, end)
        by_paragraph = collections.defaultdict(list)  # Its tags shift each one's indices further.
        for number in range(first, last):
            by_paragraph[self.indices[number] - number].append(self.indices[number])
        return [Span(words[0], words[-1] + 1) for words in by_paragraph.values()]

    def candidates_around(self, span: Span | None) -> list[Span]:
        """Innermost first."""
        candidates = self.document.candidates
        return [candidates.span(index) for index in candidates.around(span)][::-1] if span else []


class PageReader:
    """Reads the questions' pages, for one pass in which no document is expected to change."""

    def __init__(self, read_as: Release | None = None) -> None:
        self._read_as = read_as
        self._fingerprints: dict[str, str] = {}
        self._collections: dict[tuple[str, ...], Collection | NqError] = {}

    def collection(self, page: Searched) -> Collection:
        if page.patterns not in self._collections:
            try:
                opened = _collection(os.getcwd(), page.patterns, page.skips_bad_pages).refresh()
            except NqError as error:
                self._collections[page.patterns] = error
            else:
                self._collections[page.patterns] = opened
        if isinstance(found := self._collections[page.patterns], NqError):
            raise found
        return found

    def answer_pages(self, question: OwnQuestion) -> set[str]:
        """By their names in its collection."""
        if isinstance(question.page, Searched):
            return set(map(self.collection(question.page).name_of, question.answer_pages))
        return set(question.answer_pages)

    def fingerprint(self, file: SavedFile) -> str:
        if file.path not in self._fingerprints:
            if not files.exists(file.path) or files.is_folder(file.path):
                raise NqError(
                    f"its document {file.path} is not a file or a folder",
                    "a path starts at the folder of the questions (for rows in memory, at the"
                    " working folder), and a text itself goes under `context`",
                )
            self._fingerprints[file.path] = checksums.content_fingerprint([file.path])
        return self._fingerprints[file.path]

    def read(self, page: GivenPage | None) -> SearchablePage:
        if not page:
            raise NqError(NO_PAGE, _GIVE_PAGES)
        if isinstance(page, Searched | Retrieved):
            if isinstance(page, Searched):
                excerpt = self.collection(page).excerpt(page.question)
            else:
                excerpt = Excerpt.of_passages(page.passages)
            return SearchablePage(excerpt.document, excerpt=excerpt)
        if isinstance(page, SavedFile):
            return _read_file(page.path, self.fingerprint(page), self._read_as)
        if isinstance(page, PlainText):
            return _read_plain_text(page.text, self._read_as)
        return _read_context(page, self._read_as)


class Labeller:
    def __init__(self, notice: Callable[[str], None], read_as: Release | None = None) -> None:
        self._notice, self._read_as = notice, read_as
        self._pages = PageReader(read_as)
        self._counts: collections.Counter[str] = collections.Counter()

    def example(self, question: OwnQuestion) -> Example:
        """Its annotations are () if none of its answers is in the page, and None if it has none."""
        if not question.page:
            raise NqError(NO_PAGE, _GIVE_PAGES) if question.text else NqError("has no question")
        with located(f"question {question.id.text}"):
            page = self._pages.read(question.page)
            annotations = None if question.answers is None else self._annotations(question, page)
        example = (page.excerpt or page.document).example(question.text, question.id)
        if question.answers and annotations == (Annotation(),):
            example = dataclasses.replace(example, is_answer_lost=True)
        if page.written:
            example = dataclasses.replace(example, written=Written(question.text, page.written))
        if self._read_as:
            example = migrate.with_earlier_question(example, question.text, self._read_as)
        return dataclasses.replace(example, annotations=annotations)

    def summary(self) -> Iterator[str]:
        counts = self._counts
        if any(counts[name] for name in _REPORTED if name != "none"):
            yield "answers: " + "; ".join(
                f"{counts[name]:,} {_REPORTED[name]}"
                for name in _REPORTED
                if counts[name] or name != "lost"
            )
        if counts["mended"]:
            yield f"{counts['mended']:,} answer offset(s) missed their text, and were mended"
        if counts["cut"]:
            yield f"{counts['cut']:,} answer(s) cross a blank line; the longest part is their label"

    def _annotations(self, question: OwnQuestion, page: SearchablePage) -> tuple[Annotation, ...]:
        """The first is trained on. All count as right."""
        if not question.answers:
            self._counts["none"] += 1
            return (Annotation(),)
        found: list[Annotation] = []
        absent = []
        excerpt = page.excerpt
        named = self._pages.answer_pages(question) if excerpt else set()

        def may_answer(span: Span) -> bool:
            return not (excerpt and named) or excerpt.page_at(span).name in named

        for answer in question.answers:
            if not answer.is_sought:
                continue
            if answer.start is not None and isinstance(question.page, Context):
                found.append(self._at_offset(question, page, answer))
            elif answer.yes_no:
                longs = page.candidates_around(page.finder.passage(question.text))
                if named:  # Any passage of the right page may be the one that decides it.
                    candidates = page.document.candidates
                    every = [*longs, *map(candidates.span, range(len(candidates)))]
                    longs = list(filter(may_answer, dict.fromkeys(every)))
                self._counts["yes or no"] += bool(longs)
                found += [Annotation(long, (), answer.yes_no) for long in longs]
            elif places := [
                place
                for place in page.finder.places(answer.text, question.text)
                if may_answer(place.span)
            ]:
                if answer.start is not None and isinstance(question.page, PlainText):
                    word = _word_at(question.page.text, true_start(question.page.text, answer))
                    places = [min(places, key=lambda place: abs(place.span.start - word))]
                kind = "ambiguous" if places[1:] else "exact" if places[0].is_exact else "loose"
                self._counts[kind] += 1
                spans = [place.span for place in places[:_MOST_PLACES]]
                if not self._read_as:  # A figure is answered with its signs.
                    spans += [with_signs(page.document.words, span) for span in spans]
                found += [
                    Annotation(long, (span,))
                    for span in dict.fromkeys(spans)
                    for long in page.candidates_around(span)
                ]
            else:
                absent.append(answer.text)
        if excerpt and found:
            return tuple(found)
        if excerpt and not _lack_all([own for own in excerpt.pages if own.name in named], absent):
            self._counts["lost"] += 1
            return (Annotation(),)
        for text in absent:
            self._counts["absent"] += 1
            fault = "only in a heading of" if page.finder.is_in_heading(text) else "absent from"
            fate = "another is used" if found else "it is scored as text, but not trained on"
            self._notice(
                f"{question.where}: question {question.id.text}: the answer {text!r} is {fault}"
                f" {question.source}; {fate}"
            )
        return tuple(found)

    def _at_offset(
        self, question: OwnQuestion, page: SearchablePage, answer: GivenAnswer
    ) -> Annotation:
        assert isinstance(question.page, Context)
        start = true_start(question.page.text, answer)
        if not (spans := page.spans_at(start, start + len(answer.text))):
            raise NqError(f"its answer {answer.text!r} holds no word of its paragraph")
        self._counts["mended"] += start != answer.start
        self._counts["cut"] += len(spans) > 1
        short = max(spans, key=lambda span: span.end - span.start)
        return Annotation(page.candidates_around(short)[0], (short,))


def _lack_all(pages: list[Page], answers: list[str]) -> bool:
    """Whether answers are in someone's own words, so that no passage of these pages has them."""
    finders = (Finder(page.document) for page in pages)
    return bool(pages) and not any(own.places(text, "") for own in finders for text in answers)


@functools.lru_cache(maxsize=4)
def _collection(
    working_folder: str, patterns: tuple[str, ...], skips_bad_pages: bool
) -> Collection:
    return Collection(patterns, skips_bad_pages)


@cachetools.cached(
    cachetools.LRUCache(_CACHED_WORDS, lambda page: len(page.document.words)),
    lock=threading.Lock(),
)
def _read_file(path: str, fingerprint: str, read_as: Release | None) -> SearchablePage:
    from nq.data.documents import released, saved_page

    document = (released if read_as else saved_page).read_page(path)
    distinct: dict[str, str] = {}  # Equal words share one string, to save memory.
    words = [distinct.setdefault(word, word) for word in document.words]
    shown = [distinct.setdefault(word, word) for word in document.shown]
    written = document.written_words() if document.is_context else None
    return SearchablePage(dataclasses.replace(document, words=words, shown=shown), written)


@functools.lru_cache(maxsize=4)
def _read_plain_text(text: str, read_as: Release | None = None) -> SearchablePage:
    from nq.data.documents import released, saved_page

    document = (released if read_as else saved_page).from_text(text)
    return SearchablePage(document, document.written_words())


def _word_at(text: str, offset: int) -> int:
    """The index of the word that begins there. Only its paragraph's end tag follows it."""
    return len(_read_plain_text(text[: offset + 1]).document.words) - 2


@functools.lru_cache(maxsize=4)
def _read_context(context: Context, read_as: Release | None) -> SearchablePage:
    limits.check(len(context.text) + len(context.title), limits.CHARACTERS, "characters")
    find: Any = {"0.1.0": WORD.finditer, "0.2.0": ANY_WORD.finditer, None: find_words}[read_as]
    text, title = context.text, context.title.replace("_", " ")
    if context.has_markers:  # Offsets must stay as they are.
        text = _MARKED_BREAK.sub(" \n\n  ", _MARKER.sub(lambda match: " " * len(match[0]), text))
    words, shown = ["<H1>"], ["\n"]
    for match in find(title):
        words.append(match[0])
        shown.append(as_shown(match, title))
    words += ["</H1>", "<P>"]
    shown += [" ", "\n"]
    starts, ends, indices, bounds = [], [], [], [len(words) - 1]  # type: ignore[var-annotated]
    for match in find(text):
        start, end = match.span()
        if ends and read_as != "0.1.0" and _BLANK_LINE.search(text, ends[-1], start):
            words += ["</P>", "<P>"]
            shown += [" ", "\n"]
            bounds.append(len(words) - 1)
        limits.check(len(words), limits.WORDS, "words or more")
        starts.append(start)
        ends.append(end)
        indices.append(len(words))
        words.append(match[0])
        shown.append(as_shown(match, text))
    candidates = Candidates.of(np.array(bounds), np.array([*bounds[1:], len(words) + 1]))
    document = Document([*words, "</P>"], [*shown, " "], candidates)
    written = [""] * len(document.words)
    for index, start, end in zip(indices, [0, *ends], ends, strict=False):
        written[index] = shown[index] if context.has_markers else text[start:end]
    return SearchablePage(document, written, starts, ends, indices)


class QuestionFileHash(NamedTuple):
    questions: str | None = None  # a hash of the questions and their documents, if any is flat
    is_all_flat: bool = False  # Then the bytes do not count, however a spreadsheet saved them.
    has_wrong_offsets: bool = False  # nq 0.1.0 trained on the words that they pointed at.
    has_other_positions: bool = False  # than nq 0.1.0 gave the words of a SQuAD file

    @property
    def suffix(self) -> str:
        """Empty for NQ's files and for sound SQuAD files, whose stored work so stays valid."""
        suffix = ", offsets checked" if self.has_wrong_offsets else ""
        return f"{suffix}, {self.questions}" if self.questions else suffix


def hash_questions(questions: Iterable[OwnQuestion], are_all: bool) -> QuestionFileHash:
    """`are_all` says that the files hold nothing else. Reading them reports what is wrong."""
    digest, pages, last = hashlib.sha256(), PageReader(), None
    has_flat = has_contexts = has_wrong_offsets = has_other_positions = False
    try:
        for question in questions:
            page = question.page
            if question.was_misread:
                has_flat = True
                digest.update(msgspec.json.encode(question.answers))
            if isinstance(page, Context):
                has_contexts = True
                has_wrong_offsets = has_wrong_offsets or _has_wrong_offset(question, page)
                has_other_positions = has_other_positions or (
                    page != last and was_read_otherwise(page)
                )
                last = page
                continue
            has_flat = True
            answers = question.answers and [answer.text for answer in question.answers]
            content = [question.id.text, question.text, answers, _content(page, pages)]
            if question.is_open:
                content.append(_page_names(question, pages))
            digest.update(msgspec.json.encode(content))
    except MachineError:
        raise
    except NqError:
        are_all = False
    flat = digest.hexdigest()[:16] if has_flat else None
    is_all_flat = are_all and has_flat and not has_contexts
    return QuestionFileHash(flat, is_all_flat, has_wrong_offsets, has_other_positions)


def _content(page: GivenPage | None, pages: PageReader) -> Sequence[Any]:
    if isinstance(page, PlainText | Context):
        return [page.text]
    if page is None:
        return []
    if isinstance(page, Retrieved):
        return page.passages
    name = page.name if isinstance(page, SavedFile) else ""
    try:
        if isinstance(page, Searched):
            return [pages.collection(page).fingerprint]
        return [name, pages.fingerprint(page)]
    except MachineError:
        raise
    except NqError:
        return [name, "missing"]


def _page_names(question: OwnQuestion, pages: PageReader) -> list[str]:
    """Within the collection, so that moving it keeps stored work."""
    try:
        return sorted(pages.answer_pages(question))
    except MachineError:
        raise
    except NqError:
        return list(question.answer_pages)


def _has_wrong_offset(question: OwnQuestion, context: Context) -> bool:
    placed = (answer for answer in question.answers or () if answer.start is not None)
    try:
        return any(true_start(context.text, answer) != answer.start for answer in placed)
    except NqError:
        return True


def was_read_otherwise(context: Context) -> bool:
    """Whether nq 0.1.0, which made one paragraph of it, numbered its words in another way."""
    if (context.text + context.title).isascii() and not _BLANK_LINE.search(context.text):
        return False
    first, now = (_read_context(context, release).document for release in ("0.1.0", None))
    return first.words != now.words
