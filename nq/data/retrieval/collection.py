"""Finds a question's passages among many pages."""

import functools
import math
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cachetools
import msgspec
import numpy as np
import tantivy

from nq.data.documents.bm25 import terms_in
from nq.data.documents.document import Document, spaced_question
from nq.data.retrieval.excerpts import Excerpt, Hit, Page
from nq.data.retrieval.index import Index, folder_for, schema
from nq.data.retrieval.indexing import StoredPage, short_hash
from nq.data.retrieval.page_files import PageFile, is_collection, page_files
from nq.system import console
from nq.system.errors import NqError, printable

CANDIDATES = 48  # in an excerpt
# Tantivy's scores count deleted passages too, so it only proposes. Scored again by exact counts,
# the best do not depend on the index's history, and stored answers keep their positions.
_PROPOSED, _WEIGHED = 600, 150
_K1, _B = 1.2, 0.75  # Tantivy's
# Of the passage's BM25, and its share of the question; of the page's BM25; and of the title and
# path's share of the question, and the question's of them. docs/results.md has their method.
WEIGHTS = np.array([7.0, 9.5, 7.0, 4.0, 3.0])
_CACHED_WORDS = 1_000_000


class Match(NamedTuple):
    page: str  # its key
    candidate: int
    features: np.ndarray  # as in WEIGHTS


class Collection:
    """Folders, globs, files and Documents. Only named pages and Documents are not kept on disk."""

    def __init__(self, given: Sequence[str | Document], skips_bad_pages: bool = False) -> None:
        self._patterns = [source for source in given if isinstance(source, str)]
        self._documents = {
            f"<{number}>": source
            for number, source in enumerate(given, 1)
            if isinstance(source, Document) and len(source.candidates)
        }
        is_kept = not self._documents and any(map(is_collection, self._patterns))
        self._index = Index(folder_for(self._patterns) if is_kept else None, skips_bad_pages)
        self._files: dict[str, PageFile] = {}
        self._pages = cachetools.LRUCache[str, Page](
            _CACHED_WORDS, lambda page: len(page.document.words)
        )
        self._notice = functools.cache(console.notice)  # Each is given once.
        self._passages = self._terms = self.page_count = 0
        self.fingerprint = ""  # of the files' names and bytes, wherever the folder lies

    def refresh(self) -> "Collection":
        """Reads the files that are new or have changed."""
        self._files = page_files(self._patterns, self._notice)
        if self._index.follow(self._files, self._documents):
            entries = self._index.entries.values()
            self.page_count = sum(entry.pages for entry in entries)
            self._passages = sum(entry.passages for entry in entries)
            self._terms = sum(entry.terms for entry in entries)
            known = self._index.entries
            named = sorted((file.name, known[key].checksum) for key, file in self._files.items())
            self.fingerprint = short_hash(ascii(named).encode())
            for entry in entries:
                for message in entry.notices:
                    self._notice(message)
        if not self.page_count:
            raise NqError.at(next(iter(self._patterns), "<page>"), "holds no page with text")
        return self

    def pages(self) -> Iterator[Page]:
        """In the order of their files."""
        for key in (*self._files, *self._documents):
            of_file = _term("file", short_hash(os.fsencode(key)))
            has_key = tantivy.Query.regex_query(schema(), "page", ".+")
            query = tantivy.Query.boolean_query(
                [(tantivy.Occur.Must, q) for q in (of_file, has_key)]
            )
            for found in self._search(query, max(1, self._index.entries[key].pages)):
                yield self._as_page(_stored(found))

    def name_of(self, given: str) -> str:
        """A page's name here, from that name, a passage's id, or a path that ends like its own."""
        if self._count(_term("name", given)):
            return given
        ending = "/" + given.removeprefix("/")
        names = [file.name for key, file in self._files.items() if key.endswith(ending)]
        if len(names) != 1:
            problem = f"may be {names[0]} or {names[1]}" if names else "is not in the collection"
            raise NqError(f"its page {given} {problem}", "give its path within the collection")
        return names[0]

    def excerpt(self, question: str) -> Excerpt:
        matches = self.matches(question)
        scores = [round(float(match.features @ WEIGHTS), 6) for match in matches]
        ranked = sorted(zip(scores, matches, strict=True), key=lambda pair: -pair[0])
        if self._passages == self.page_count:  # With no pages to weigh, a ranker does best alone.
            ranked = [(0.0, match) for _, match in ranked]
        page = functools.cache(self._page)  # The same object, even if the cache drops it meanwhile.
        hits = (Hit(page(match.page), match.candidate, score) for score, match in ranked)
        return Excerpt.of(hits, CANDIDATES)

    def matches(self, question: str) -> list[Match]:
        """The passages that are best by BM25, with what their pages share with the question."""
        terms = list(dict.fromkeys(terms_in(spaced_question(question))))
        queries = [_term("terms", term) for term in terms]
        query = tantivy.Query.boolean_query([(tantivy.Occur.Should, own) for own in queries])
        if not (found := self._search(query, _PROPOSED)):
            return []
        rarity = np.array(
            [
                math.log(1 + (self._passages - n + 0.5) / (n + 0.5))
                for n in map(self._count, queries)
            ]
        )
        rarity /= rarity.sum()
        texts = [passage["terms"][0].split() for passage in found]
        counts = np.array([list(map(text.count, terms)) for text in texts])  # [passages, terms]
        lengths = np.array(list(map(len, texts))) * (self._passages + self.page_count) / self._terms
        bm25 = _saturated(counts, lengths[:, None]) @ rarity
        floor = np.sort(bm25)[-_WEIGHED:][0]
        stored: dict[str, StoredPage] = {}
        matches = []
        for number in np.flatnonzero(bm25 >= floor - 1e-9).tolist():
            key, candidate = found[number]["stored"][0].decode().split()
            if key not in stored:
                stored[key] = self._stored_page(key)
            page = stored[key]
            about = page.about.split()
            in_page = np.array([page.counts.get(term, 0) + (term in about) for term in terms])
            size = sum(page.counts.values()) * self.page_count / self._terms
            features = [
                bm25[number],
                (counts[number] > 0) @ rarity,
                _saturated(in_page, size) @ rarity,
                np.isin(terms, about) @ rarity,
                len(set(terms).intersection(about)) / max(1, len(about)),
            ]
            matches.append(Match(key, int(candidate), np.array(features)))
        return sorted(matches, key=lambda match: (stored[match.page].name, match.candidate))

    def _page(self, key: str) -> Page:
        if key not in self._pages:
            self._pages[key] = self._as_page(self._stored_page(key))
        return self._pages[key]

    def _stored_page(self, key: str) -> StoredPage:
        return _stored(self._search(_term("page", key), 1)[0])

    def _as_page(self, stored: StoredPage) -> Page:
        file = self._files.get(os.fsdecode(stored.file))
        is_whole_file = file and stored.name == printable(file.name)
        source = file and (file.path if is_whole_file else stored.name)
        return Page(source, stored.document(), stored.name if file else "")

    def _search(self, query: tantivy.Query, count: int) -> list[tantivy.Document]:
        searcher = self._index.searcher
        assert searcher
        return [searcher.doc(place) for _, place in searcher.search(query, count, False).hits]

    def _count(self, query: tantivy.Query) -> int:
        assert self._index.searcher
        return self._index.searcher.search(query, 1).count  # type: ignore[attr-defined]


def _term(field: str, text: str) -> tantivy.Query:
    return tantivy.Query.term_query(schema(), field, text, "freq")


def _stored(found: tantivy.Document) -> StoredPage:
    return msgspec.msgpack.decode(found["stored"][0], type=StoredPage)


def _saturated(counts: np.ndarray, length: np.ndarray | float) -> np.ndarray:
    """BM25's weight of a term, from 0 to 1. `length` is over the mean."""
    return counts / (counts + _K1 * (1 - _B + _B * length))
