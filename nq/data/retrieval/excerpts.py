"""The passages that were retrieved for a question, put together as one page for a model."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nq.data.documents.document import Document, find_words, shown_tag
from nq.data.documents.outline import UNITS, Row, announces
from nq.data.documents.saved_page import PAGE_NAME
from nq.data.example import Candidates, Example, Span
from nq.data.retrieval.page_files import Passage
from nq.data.retrieval.passage_terms import WHOLE

_CONTAINERS = {f"<{name}>" for name in UNITS}


class Page(NamedTuple):
    source: str | None  # its path or, of a passage, its id; None if it was given in memory
    document: Document
    name: str = ""  # within its collection


class Hit(NamedTuple):
    page: Page
    candidate: int
    score: float

    @property
    def text(self) -> str:
        document = self.page.document
        return document.text(document.candidates.span(self.candidate))


@dataclasses.dataclass(frozen=True, eq=False)
class Excerpt:
    document: Document
    hits: Sequence[Hit]  # best first
    pages: Sequence[Page]
    origins: np.ndarray  # [words, 2]: a page, and a word of it or -1 for one that was added
    scores: list[float]  # as in Example.retrieval_scores

    @classmethod
    def of_passages(cls, passages: Iterable[Passage]) -> "Excerpt":
        """Another retriever's. Its scores are on a scale of its own, so only their order counts."""
        pages = (Page(passage.id, passage.document(), passage.id) for passage in passages)
        return cls.of(Hit(page, 0, 0.0) for page in pages)

    @classmethod
    def of(cls, hits: Iterable[Hit], most_candidates: int | None = None) -> "Excerpt":
        """The tables and lists around the passages count as candidates too."""
        taken: list[Hit] = []
        chosen: dict[Page, dict[int, float]] = {}  # each candidate's score
        whole: dict[Page, list[int]] = {}  # those with all their words
        for hit in hits:
            page, candidates = hit.page, hit.page.document.candidates
            own = _with_announcement(page.document, hit.candidate) if len(candidates) else []
            around = [outer for inner in own for outer in candidates.around(candidates.span(inner))]
            more = dict.fromkeys(around, hit.score) | chosen.get(page, {})
            count = sum(map(len, (chosen | {page: more}).values()))
            if taken and most_candidates and count > most_candidates:
                break
            taken.append(hit)
            if own:
                chosen[page] = more
                whole.setdefault(page, []).extend(own)
        words: list[str] = []
        shown: list[str] = []
        origins: list[tuple[int, int]] = []
        bounds, scores = [], []
        for number, page in enumerate(chosen):
            document = page.document
            kept = sorted(
                {word for inner in whole[page] for word in _with_context(document, inner)}
            )
            places = {}
            if document.words[kept[0]] != "<H1>":
                title = ["<H1>", *_file_title(page), "</H1>"]
                words += title
                shown += [shown_tag(word) or f" {word}" for word in title]
                origins += [(number, -1)] * len(title)
            for before, word in zip([kept[0] - 1, *kept], kept, strict=False):
                if before + 1 < word and announces(document.words, before + 1):
                    # It must not seem to announce the passage that comes next here.
                    words, shown = [*words, "..."], [*shown, " ..."]
                    origins.append((number, -1))
                places[word] = len(words)
                words.append(document.words[word])
                shown.append(document.shown[word])
                origins.append((number, word))
            for candidate, score in sorted(chosen[page].items()):
                start, end = document.candidates.span(candidate)
                bounds.append((places[start], places[end - 1] + 1))
                scores.append(round(score - taken[0].score, 3))
        candidates = Candidates.of(*np.array(bounds, np.int64).reshape(-1, 2).T)
        origin_array = np.array(origins, np.int64).reshape(-1, 2)
        return cls(Document(words, shown, candidates), taken, list(chosen), origin_array, scores)

    def example(self, question: str, example_id: int) -> Example:
        example = self.document.example(question, example_id)
        return dataclasses.replace(example, retrieval_scores=self.scores)

    def page_at(self, span: Span) -> Page:
        return self.pages[self.origins.item(span.start, 0)]

    def on_page(self, span: Span) -> Span:
        """In its page's own positions."""
        return Span(self.origins.item(span.start, 1), self.origins.item(span.end - 1, 1) + 1)

    def is_unbroken(self, span: Span) -> bool:
        """Not across a gap, nor in a title that was made of a file's name."""
        pages, words = self.origins[span.start : span.end].T
        return bool((pages == pages[0]).all() and words[0] >= 0 and (np.diff(words) == 1).all())


def _with_announcement(document: Document, candidate: int) -> list[int]:
    """A list or table comes with the paragraph that announces it, and that with the list."""
    words, candidates = document.words, document.candidates
    start, end = span = candidates.span(candidate)
    outer = candidates.span(candidates.around(span)[0])
    if words[outer.start] in _CONTAINERS and announces(words, outer.start):
        return [*candidates.around(Span(outer.start - 1, outer.start))[-1:], candidate]
    if outer.start == start and announces(words, end) and set(words[end : end + 1]) & _CONTAINERS:
        is_long = candidates.ends[candidate + 1] - end > WHOLE
        return [candidate, min(candidate + 1 + int(is_long), len(candidates) - 1)]
    return [candidate]


def _with_context(document: Document, candidate: int) -> Iterator[int]:
    """The words of a candidate, the tags around it, and the headings that it stands under."""
    words, candidates, outline = document.words, document.candidates, document.outline
    indices = candidates.around(span := candidates.span(candidate))
    around = list(map(candidates.span, indices))
    yield from range(*span)
    for heading in filter(None, (outline.title(around[0].start), outline.section(around[0].start))):
        yield from range(heading.start - 1, heading.end + 1)
    for index, outer in zip(indices, around, strict=True):
        yield from (outer.start, outer.end - 1)
        if table := outline.tables.get(outer.start):
            yield from range(outer.start, table.caption_end)
            for row in table.rows:
                if row.span.contains(span):
                    yield from _row_context(row)
        if (
            words[outer.start] == "<Dd>"
        ):  # Its term is the last <Dt> before it, in the same passage.
            for earlier in map(candidates.span, range(index - 1, indices[0], -1)):
                if words[earlier.start] == "<Dt>":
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
    """Not a passage's id, which says nothing."""
    is_file = PAGE_NAME.search(page.name)
    name = os.path.basename(page.name).partition(".")[0].replace("_", " ") if is_file else ""
    return [match[0] for match in find_words(name)]
