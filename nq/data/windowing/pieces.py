"""Marked-up words to piece ids, splitting each distinct word once."""

import collections
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from nq.data.windowing.markup import Marker, Markup, Spelling
from nq.data.windowing.tokenizers import Vocabulary
from nq.data.words import TAG, Words, ranges

_MAX_CACHED_WORDS = 1_000_000  # about 140 MB; the cache is then emptied, and fills again
_SLOT_BITS = 18
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F], np.uint64)  # large and odd


class PieceCache:
    """Each distinct token has a row of piece ids, which NumPy gathers.

    A dictionary holds every token's row. In front of it is a hash table of recent words, which
    NumPy searches for a whole page at once, so that Python looks up only the rare ones. The table
    makes windowing 1.4 times as fast, and records 1.3 times (the `word_table` benchmark).
    """

    def __init__(self, vocabulary: Vocabulary, markup: Markup) -> None:
        self._vocabulary = vocabulary
        self._markup = markup
        self._clear()

    def encode(self, tokens: Sequence[str | Marker]) -> tuple[np.ndarray, np.ndarray]:
        """All piece ids in order, and how many each token gave."""
        ids, counts, _ = next(self.encode_pages([[tokens]]))
        return ids, counts

    def encode_pages(
        self, pages: Sequence[Sequence[Sequence[str | Marker]]]
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each page's texts, end to end: the ids, each token's count, and whether it is a tag.

        The tokenizer is called once for all pages, since a call costs as much as many words.
        """
        if len(self._rows) > _MAX_CACHED_WORDS:
            self._clear()
        page_rows = [np.concatenate([self._rows_of(tokens) for tokens in texts]) for texts in pages]
        if unknown := len(self._rows) - self._known:
            self._learn(list(itertools.islice(reversed(self._rows), unknown))[::-1])
        # Held here, since a call that is made between two pages may empty the cache.
        bounds, ids, is_tag = self._bounds, self._ids, self._is_tag
        for rows in page_rows:
            starts = bounds.take(rows)
            counts = bounds[1:].take(rows) - starts
            yield ids.take(ranges(starts, counts)), counts, is_tag.take(rows)

    def _rows_of(self, tokens: Sequence[str | Marker]) -> np.ndarray:
        if not isinstance(tokens, Words):
            return np.fromiter(map(self._rows.__getitem__, tokens), np.int64, len(tokens))
        keys, fits = tokens.keys()
        mixed = keys[:, 0] * _MIXERS[0] + keys[:, 1] * _MIXERS[1]
        slots = (mixed >> np.uint64(64 - _SLOT_BITS)).view(np.int64)
        found = self._recent.take(slots, 0)
        is_known = (found[:, 0] == keys[:, 0]) & (found[:, 1] == keys[:, 1]) & fits
        rows, others = found[:, 2].view(np.int64), np.flatnonzero(~is_known)
        if len(others):
            rows[others] = self._rows_of(tokens.at(others))
            kept = others[fits[others]]
            found[kept, :2] = keys[kept]
            self._recent[slots[kept]] = found[kept]
        return rows

    def _clear(self) -> None:
        self._recent = np.zeros((1 << _SLOT_BITS, 3), np.uint64)  # a word's key, and its row
        # A new token gets the next row by being looked up.
        self._rows: dict[str | Marker, int] = collections.defaultdict(itertools.count().__next__)
        self._known = 0
        self._bounds = np.zeros(1, np.int64)  # A row's ids lie from its bound to the next.
        self._ids = np.zeros(0, np.int32)
        self._is_tag = np.zeros(0, bool)  # by row

    def _learn(self, tokens: list[str | Marker]) -> None:
        """Splits new tokens, and appends their rows."""
        spelled = [
            token if isinstance(token, Marker) else self._markup.spell(token) for token in tokens
        ]
        pieces = _ids_of(spelled, self._vocabulary)
        used = int(self._bounds[self._known])
        self._ids = _written(self._ids, used, list(itertools.chain.from_iterable(pieces)))
        bounds = list(itertools.accumulate(map(len, pieces), initial=used))
        self._bounds = _written(self._bounds, self._known, bounds)
        words = (token.token if isinstance(token, Marker) else token for token in tokens)
        self._is_tag = _written(self._is_tag, self._known, [bool(TAG.fullmatch(w)) for w in words])
        self._known += len(tokens)


def _written(array: np.ndarray, start: int, values: Sequence[int]) -> np.ndarray:
    """The array with `values` from `start` on. It is doubled when it is full."""
    end = start + len(values)
    if end > len(array):
        array = np.pad(array, (0, 2 * end - len(array)))
    array[start:end] = values
    return array


def _ids_of(spelled: Sequence[Spelling], vocabulary: Vocabulary) -> list[list[int]]:
    """The pieces of each. All the text is split in one call, since a call is slow."""
    words = [own for own in spelled if isinstance(own, str)]
    lists = [own for own in spelled if isinstance(own, list)]
    parts = [part for own in lists for part in own if isinstance(part, str)]
    split = vocabulary.split(words + parts) if words or parts else []
    of_words, of_parts = iter(split), iter(split[len(words) :])

    def marked(own: Marker | list[str | Marker]) -> list[int]:
        ids = []
        for part in own if isinstance(own, list) else [own]:
            ids += next(of_parts) if isinstance(part, str) else [vocabulary.marker_id(part.token)]
        return ids

    return [next(of_words) if isinstance(own, str) else marked(own) for own in spelled]
