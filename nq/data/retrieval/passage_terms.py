"""A page as the passages that are retrieved, and the terms that each is found by."""

import functools
import os
import re
from collections.abc import Iterator

from nq.data.documents.bm25 import terms_of
from nq.data.documents.document import Document
from nq.data.documents.outline import announces
from nq.data.words import TAG

WHOLE = 100  # words, with their tags. A passage that is no longer is not divided, unless a table.
_LEAD = 32  # words of a heading, a term or an announcement, by which what follows is also found
_TITLE_TAGS = {f"<H{level}>": level for level in range(1, 7)}
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z][a-z])")


class PageTerms:
    """Terms are joined by spaces. A table is found by its rows, and a long list by its items."""

    def __init__(self, name: str, document: Document) -> None:
        self._document, self._words = document, document.words
        self._terms = list(map(_word_terms, document.words))
        self._starts = document.candidates.starts.tolist()
        self._ends = document.candidates.ends.tolist()
        self.text = self._between(0, len(self._terms))
        self._path = _word_terms(_CAMEL.sub(" ", os.path.splitext(name)[0]))
        has_title = self._words[:1] == ["<H1>"]
        self._title = self._between(1, self._words.index("</H1>"))[:500] if has_title else ""
        self.about = " ".join(dict.fromkeys(f"{self._title} {self._path}".split()))

    def passages(self) -> Iterator[tuple[int, str]]:
        """Each one's candidate, and its terms after those of the page and of its headings."""
        headings: dict[int, str] = {}
        end, announcement = 0, ""
        for candidate in self._children(0, len(self._words)):
            for start in range(end, self._starts[candidate]):
                if level := _TITLE_TAGS.get(self._words[start]):
                    stop = min(self._words.index(f"</H{level}>", start), start + _LEAD)
                    headings = {upper: text for upper, text in headings.items() if upper < level}
                    headings[level], announcement = self._between(start, stop), ""
            lead = " ".join([self.about, *headings.values(), announcement])
            for passage, terms in self._divided(candidate, " ".join(dict.fromkeys(lead.split()))):
                yield passage, " ".join(terms.split())
            start, end = self._starts[candidate], self._ends[candidate]
            is_lead = announces(self._words, end)
            announcement = self._between(max(start, end - _LEAD), end) if is_lead else ""

    def _divided(self, candidate: int, lead: str) -> Iterator[tuple[int, str]]:
        start, end = self._starts[candidate], self._ends[candidate]
        is_table = self._words[start] == "<Table>"
        parts = list(self._children(candidate + 1, end)) if is_table or end - start > WHOLE else []
        if not parts:
            yield candidate, f"{lead} {self._between(start, end)}"
            return
        bounds = [edge for part in parts for edge in (self._starts[part], self._ends[part])]
        own = " ".join(map(self._between, [start, *bounds[1::2]], [*bounds[::2], end])).split()
        if own and not is_table:
            yield candidate, " ".join([lead, *own])
        lead, term = " ".join([lead, *own[:_LEAD]]), ""
        rows = self._document.outline.rows if is_table else {}
        has_body = any(
            not rows[self._starts[p]].is_heading for p in parts if self._starts[p] in rows
        )
        for part in parts:
            first, last = self._starts[part], self._ends[part]
            if row := rows.get(first):
                above = (self._between(*upper.span) for upper in (*row.header[-4:], *row.groups))
                term = " ".join(" ".join(above).split()[: 2 * _LEAD])
                if row.is_heading and has_body:
                    continue
            elif self._words[first] == "<Dt>":
                term = self._between(first, min(last, first + _LEAD))
                if self._words[last] == "<Dd>":  # It is shown with its definition.
                    continue
            yield from self._divided(part, f"{lead} {term}")

    def _children(self, first: int, end: int) -> Iterator[int]:
        """The outermost candidates from that one on, which start before a word."""
        reached = 0
        for candidate in range(first, len(self._starts)):
            if self._starts[candidate] >= end:
                return
            if self._starts[candidate] >= reached:
                reached = self._ends[candidate]
                yield candidate

    def _between(self, start: int, end: int) -> str:
        return " ".join(filter(None, self._terms[start:end]))


@functools.lru_cache(1 << 17)
def _word_terms(word: str) -> str:
    return "" if TAG.fullmatch(word) else " ".join(terms_of(word))
