"""BM25 over passages, to choose the few that a model reads."""

import collections
import functools
import logging
import re
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

# A SavedModel repeats all this, so a term is made by patterns, and not by a stemmer. On
# spreadsheets of real questions, Snowball's stems find no more answers.
K1, B = 0.9, 0.4
BETWEEN_TERMS = r"[\s!-/:-@\[-`{-~]+"  # spaces and ASCII punctuation
ENDING = r"^([^0-9]{3,}?)(?:ing|ed|es|s|e)$"  # not of an id, where each letter counts
# Five digits, or a letter or a leading zero and three. Models mistake one such id for the next.
ID = r"[0-9]{5}|(?:[a-z]|\b0)[0-9]{3}"
# Rare in a table, these would count for more than the names in it.
_STOP_WORDS = """a an and are as at be but by did do does for had has have how if in into is it no
not of on or s such that the their then there these they this to was were what when where which who
whom whose why will with"""
STOP_WORDS = frozenset(_STOP_WORDS.split())
DECIMALS = 3  # Closer scores are ties, in float32 as in float64.
_ID, _DIGIT = re.compile(ID), re.compile("[0-9]")
_BETWEEN, _ENDING = re.compile(BETWEEN_TERMS, re.ASCII), re.compile(ENDING)


class LexicalIndex:
    def __init__(self, passages: Iterable[Iterable[str]]) -> None:
        """Each passage is its words, without tags."""
        terms = [[term for word in words for term in terms_of(word)] for words in passages]
        self._count, self._index = len(terms), None
        self._by_id: dict[str, set[int]] = collections.defaultdict(set)  # the passages with each
        self._by_shape: dict[str, set[int]] = collections.defaultdict(set)
        ids = set(filter(_ID.search, set().union(*terms)))
        if ids:
            for number, own in enumerate(terms):
                for term in ids.intersection(own):
                    self._by_id[term].add(number)
                    self._by_shape[_DIGIT.sub("0", term)].add(number)
        if any(terms):
            self._index = _bm25s().BM25(k1=K1, b=B, method="lucene")
            self._index.index(terms, show_progress=False)

    def nearest(self, question: str, count: int) -> np.ndarray:
        """The passages' numbers, best first. Of equal ones, the earlier comes first.

        If one has an id of the question's, those that have only others of its shape are left out.
        """
        terms = dict.fromkeys(terms_in(question))
        if not (self._index and terms):
            return np.arange(min(count, self._count))
        scores = self._index.get_scores(list(terms)).round(DECIMALS)
        asked = [term for term in terms if term in self._by_id]
        alike = set().union(*(self._by_shape[_DIGIT.sub("0", term)] for term in asked))
        scores[list(alike.difference(*(self._by_id[term] for term in asked)))] = -1
        place = max(0, self._count - count)
        best = np.flatnonzero(scores >= max(0, np.partition(scores, place)[place]))
        return best[np.argsort(-scores[best], kind="stable")[:count]]


@functools.lru_cache(1 << 17)
def terms_of(word: str) -> tuple[str, ...]:
    plain = (term for term in _BETWEEN.split(word.lower()) if term and term not in STOP_WORDS)
    return tuple(_ENDING.sub(r"\1", term) for term in plain)


def terms_in(text: str) -> list[str]:
    return [term for word in text.split() for term in terms_of(word)]


def has_id(question: str) -> bool:
    return bool(_ID.search(question.lower()))


@functools.cache
def _bm25s() -> Any:
    """Given the chance, it starts JAX as it is imported, and JAX takes the TPU or GPU."""
    found = sys.modules.get("jax.lax"), sys.modules.get("jax")
    sys.modules["jax.lax"] = sys.modules["jax"] = None  # type: ignore[assignment]
    try:
        import bm25s
    finally:
        for name, module in zip(("jax.lax", "jax"), found, strict=True):
            del sys.modules[name]
            if module:
                sys.modules[name] = module
    logging.getLogger("bm25s").setLevel(logging.WARNING)  # It would log every page.
    return bm25s
