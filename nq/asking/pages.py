"""The pages that are asked about, and their passages that BM25 finds nearest to a question."""

import dataclasses
import glob
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from nq.answers.evidence import Answer
from nq.data.documents import saved_page
from nq.data.documents.bm25 import LexicalIndex
from nq.data.documents.document import Document, find_words
from nq.data.documents.outline import UNITS, Row
from nq.data.documents.saved_page import PAGE_NAME
from nq.data.example import Candidates, Example, Span
from nq.data.windowing.markup import HeadedText
from nq.data.windowing.windowing import passages
from nq.system import checksums, console, files
from nq.system.errors import MachineError, NqError

_KINDS = "HTML, PDF, DOCX, XLSX, Markdown or text"
_CONTAINERS = {f"<{name}>" for name in UNITS}


class Page(NamedTuple):
    source: str | None  # None for a document that was given in memory
    document: Document


class DocumentCache:
    """Keeps the pages that were last asked about, for as long as their files stay the same."""

    def __init__(self, skips_bad_pages: bool = False) -> None:
        self._skips_bad_pages = skips_bad_pages
        self._known: dict[tuple[str, str | None], Document | None] = {}
        self._noticed: set[str] = set()

    def pages(self, given: Sequence[Page | Document | str | os.PathLike]) -> list[Page]:
        paths: dict[str, tuple[str, bool]] = {}  # A file counts once, however it is spelled.
        for source in given:
            if not isinstance(source, Page | Document):
                pattern = os.path.expanduser(source)
                for path in self._paths(pattern):
                    paths.setdefault(files.absolute(path), (path, path == pattern))
        known = {}
        with console.progress_bar("Reading pages", total=len(paths), unit=" pages") as bar:
            for path, is_named in paths.values():
                key = (path, _stamp(path))
                known[key] = self._known[key] if key in self._known else self._read(path, is_named)
                bar.update()
        if paths:
            self._known = known
        pages = [Page(path, document) for (path, _), document in known.items() if document]
        pages += [Page(None, source) for source in given if isinstance(source, Document)]
        pages += [source for source in given if isinstance(source, Page)]
        if not given:
            raise NqError("no page is given")
        if not pages:
            raise NqError.at(given[0], "holds no page with text")
        return pages

    def _paths(self, pattern: str) -> list[str]:
        """A folder, or a glob that names no kind of file, gives only what looks like a page."""
        if files.is_folder(pattern):
            found = list(_walk(pattern))
        elif files.exists(pattern) or not glob.has_magic(pattern):
            return [pattern]
        else:
            remote = files.is_remote(pattern)
            matches = files.gfile().glob(pattern) if remote else glob.glob(pattern, recursive=True)
            found = [path for path in sorted(matches) if not files.is_folder(path)]
            if found and not pattern.endswith("*"):
                return found
        pages = list(filter(PAGE_NAME.search, found))
        if not pages:
            verb = "holds" if files.is_folder(pattern) else "matches"
            kind = f"{_KINDS} file" if found else "file"
            raise NqError.at(pattern, f"{verb} no {kind}")
        if others := [path for path in found if not PAGE_NAME.search(path)]:
            self._notice(
                f"{len(others):,} file(s) are not named as {_KINDS}, and are left out,"
                f" such as {others[0]}"
            )
        return pages

    def _read(self, path: str, is_named: bool) -> Document | None:
        try:
            document = saved_page.read_page(path) if is_named else saved_page.read_document(path)
        except MachineError:
            raise
        except NqError as error:
            if not self._skips_bad_pages:
                raise error if is_named else _with_skip_hint(error) from None
            self._notice(f"skipped {error}")
            return None
        if not len(document.candidates):
            self._notice(f"{path}: holds no paragraph, table or list, and is left out")
            return None
        return document

    def _notice(self, message: str) -> None:
        if message not in self._noticed:
            self._noticed.add(message)
            console.notice(message)


def _with_skip_hint(error: NqError) -> NqError:
    hint = "(or --skip_bad_records)"
    if error.cure:
        return error.with_cure(f"{error.cure} {hint}")
    return NqError(f"{error.problem} {hint}", path=error.path)


def _walk(folder: str) -> Iterator[str]:
    """Not hidden files, links to folders, or the frames that a browser saves beside a page."""
    names = [name.rstrip("/") for name in files.names_in(folder)]
    beside_pages = {f"{PAGE_NAME.sub('', name)}_files" for name in names if PAGE_NAME.search(name)}
    for name in names:
        if name.startswith("."):
            continue
        path = os.path.join(folder, name)
        if not files.is_folder(path):
            yield path
        elif name not in beside_pages and not os.path.islink(path):
            yield from _walk(path)


def _stamp(path: str) -> str | None:
    if not files.exists(path):
        return None  # Reading it says so.
    return checksums.local_stamp([path]) or checksums.content_fingerprint([path])


class Excerpt(NamedTuple):
    example: Example
    pages: Sequence[Page]
    origins: np.ndarray | None = None  # [words, 2], a page and a word of it; None for a whole page

    def located(self, answer: Answer) -> tuple[Page, Answer]:
        """The answer's page, and the answer in that page's own positions."""
        origins, first = self.origins, answer.long or next(iter(answer.shorts), None)
        if origins is None or not first:
            return self.pages[0], answer
        page = origins.item(first.start, 0)

        def moved(span: Span) -> Span:
            return Span(origins.item(span.start, 1), origins.item(span.end - 1, 1) + 1)

        def is_unbroken(span: Span) -> bool:
            """Not across a gap, nor in a title that was made of a file's name."""
            pages, words = origins[span.start : span.end].T
            return bool((pages == page).all() and words[0] >= 0 and (np.diff(words) == 1).all())

        shorts = tuple(map(moved, filter(is_unbroken, answer.shorts)))
        long = moved(answer.long) if answer.long else None
        return self.pages[page], msgspec.structs.replace(answer, long=long, shorts=shorts)


class Library:
    def __init__(self, pages: Sequence[Page]) -> None:
        self.pages = pages
        self._places: list[tuple[int, int]] = []  # of each passage: its page and its candidate
        self._index = LexicalIndex(self._passages())

    def excerpt(self, asked: Example, most_candidates: int) -> Excerpt:
        """`asked` gives the question and its id."""
        chosen: dict[int, set[int]] = {}  # by page, with the tables and lists around them
        found: dict[int, list[int]] = {}
        for place in self._index.nearest(asked.question, most_candidates).tolist():
            number, candidate = self._places[place]
            candidates = self.pages[number].document.candidates
            more = {*chosen.get(number, ()), *candidates.around(candidates.span(candidate))}
            if chosen and sum(map(len, (chosen | {number: more}).values())) > most_candidates:
                break
            chosen[number] = more
            found.setdefault(number, []).append(candidate)
        words: list[str] = []
        origins: list[tuple[int, int]] = []
        bounds = []
        for number in sorted(chosen):
            page = self.pages[number]
            kept = np.unique(
                [word for candidate in found[number] for word in _with_context(page, candidate)]
            )
            if page.document.words[kept[0]] != "<H1>":
                title = ["<H1>", *_file_title(page), "</H1>"]
                words, origins = words + title, origins + [(number, -1)] * len(title)
            spans = map(page.document.candidates.span, sorted(chosen[number]))
            bounds += [len(words) + kept.searchsorted(span) for span in spans]
            words += [page.document.words[word] for word in kept.tolist()]
            origins += [(number, word) for word in kept.tolist()]
        candidates = Candidates.of(*np.array(bounds, np.int64).reshape(-1, 2).T)
        example = dataclasses.replace(asked, words=words, candidates=candidates)
        return Excerpt(example, self.pages, np.array(origins))

    def _passages(self) -> Iterator[list[str]]:
        """Each is also found by its page's title. A table or list is found by its rows."""
        with console.progress_bar("Indexing", iterable=self.pages, unit=" pages") as pages:
            for number, page in enumerate(pages):
                words, candidates = page.document.words, page.document.candidates
                marked = HeadedText().mark(example := Example(0, "", words, candidates), False)
                shown = np.flatnonzero(marked.shown)
                is_parent = candidates.starts[shown][1:] < candidates.ends[shown][:-1]
                parents = {
                    index for index in shown[:-1][is_parent] if example.tag(index) in _CONTAINERS
                }
                own = np.setdiff1d(shown, list(parents)).astype(np.int64)
                self._places += [(number, candidate) for candidate in own.tolist()]
                title = example.title or _file_title(page)
                yield from (title + passage for passage in passages(marked, candidates, own))


def _with_context(page: Page, candidate: int) -> Iterator[int]:
    """The words of a candidate, the tags around it, and the headings that it stands under."""
    words, candidates = page.document.words, page.document.candidates
    outline, span = page.document.outline, candidates.span(candidate)
    around = list(map(candidates.span, candidates.around(span)))
    yield from range(*span)
    for heading in filter(None, (outline.title(around[0].start), outline.section(around[0].start))):
        yield from range(heading.start - 1, heading.end + 1)
    for outer in around:
        yield from (outer.start, outer.end - 1)
        if table := outline.tables.get(outer.start):
            yield from range(outer.start, table.caption_end)
            for row in table.rows:
                if row.span.contains(span):
                    yield from _row_context(row)
    if words[span.start] == "<Dd>":  # Its term is the last <Dt> before it, in the same passage.
        for earlier in map(candidates.span, range(candidate - 1, -1, -1)):
            if earlier.start < around[0].start or words[earlier.start] == "<Dt>":
                if around[0].contains(earlier):
                    yield from range(*earlier)
                break


def _row_context(row: Row) -> Iterator[int]:
    """The rows of headings above a row, its cells' tags, and its own headings."""
    for above in (*row.header, *row.groups):
        yield from range(*above.span)
    for cell in row.cells:
        yield from (cell.text.start - 1, cell.text.end)
        if cell.is_heading:
            yield from range(*cell.text)


def _file_title(page: Page) -> list[str]:
    name = os.path.basename(page.source or "").partition(".")[0].replace("_", " ")
    return [match[0] for match in find_words(name.encode(errors="ignore").decode())]
