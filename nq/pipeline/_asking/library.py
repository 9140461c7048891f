"""Many pages, as one short page for each question: the passages that BM25 finds nearest to it.

That excerpt keeps each passage's title, heading, and table header, so any model can read it, and
its cost does not grow with the pages.
"""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from nq.answers.evidence import Answer
from nq.data._lexical import LexicalIndex
from nq.data._showing import Showing
from nq.data.documents import _splitting
from nq.data.example import Candidates, Example, Span
from nq.data.windowing._page_text import passages
from nq.data.windowing.headings import HeadedText
from nq.pipeline._asking.pages import Page
from nq.system import console

_CONTAINERS = ("<Table>", "<Ul>", "<Ol>", "<Dl>")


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
            kept = np.unique([word for one in found[number] for word in _with_context(page, one)])
            if page.document.words[kept[0]] != "<H1>":
                title = ["<H1>", *_name(page), "</H1>"]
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
                parents = {one for one in shown[:-1][is_parent] if example.tag(one) in _CONTAINERS}
                own = np.setdiff1d(shown, list(parents)).astype(np.int64)
                self._places += [(number, candidate) for candidate in own.tolist()]
                title = example.title or _name(page)
                yield from (title + passage for passage in passages(marked, candidates, own))


def _with_context(page: Page, candidate: int) -> Iterator[int]:
    """The words of a candidate, the tags around it, and the headings that it stands under."""
    words, candidates = page.document.words, page.document.candidates
    outline, span = Showing.of(page.document).outline, candidates.span(candidate)
    around = list(map(candidates.span, candidates.around(span)))
    yield from range(*span)
    for heading in filter(None, (outline.title(around[0].start), outline.section(around[0].start))):
        yield from range(heading.start - 1, heading.end + 1)
    for outer in around:
        yield from (outer.start, outer.end - 1)
        table = outline.tables.get(outer.start)
        if table and table.rows:
            yield from range(outer.start, table.caption_end)
        for row in (one for one in (table.rows if table else ()) if one.span.contains(span)):
            yield from (
                w for above in (*row.header, row.group) if above for w in range(*above.span)
            )
            for cell in row.cells:
                yield from (cell.text.start - 1, cell.text.end)
                yield from range(*cell.text) if cell.is_heading else ()
    if words[span.start] == "<Dd>":
        earlier = map(candidates.span, range(candidate - 1, -1, -1))
        inside = (
            one for one in earlier if one.start < around[0].start or words[one.start] == "<Dt>"
        )
        term = next(inside, span)
        yield from range(*term) if around[0].contains(term) else ()


def _name(page: Page) -> list[str]:
    name = os.path.basename(page.source or "").partition(".")[0].replace("_", " ")
    return [match[0] for match in _splitting.find_words(name.encode(errors="ignore").decode())]
