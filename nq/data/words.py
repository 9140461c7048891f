"""What counts as a word and as a tag, and a page's words as one compact sequence."""

import re
from collections.abc import Iterator, Sequence
from typing import overload

import numpy as np

# As in NQ's pages: punctuation stands alone, but not inside numbers or before a clitic's letters.
WORD = re.compile(r"\d+(?:[.,]\d+)+|(?<=\w)'s\b|\w+|\S")
CANDIDATE_TAGS = ("P", "Table", "Tr", "Ul", "Ol", "Dl", "Li", "Dd", "Dt")
TAG = re.compile(r"<(/?)([A-Za-z][A-Za-z0-9]*)([_ ][^<>]*)?>")

_KEY_BYTES = 16
# Row n masks the first n bytes of a key.
_MASKS = (np.tri(_KEY_BYTES + 1, _KEY_BYTES, -1, np.uint8) * 0xFF).view(np.uint64)


class Words(Sequence[str]):
    """Reads like a list of strings, but is one text: making each string costs more than parsing."""

    def __init__(self, text: bytes, bounds: np.ndarray) -> None:
        self._text = text  # UTF-8, and then room for the last word's key
        self._bounds = bounds  # where each word starts, and where one more would

    @classmethod
    def of(cls, text: str) -> "Words":
        """Only U+0020 separates words: they may hold other spaces, or be empty."""
        spaced = (b" %b " if text else b" %b") % text.encode()
        bounds = np.flatnonzero(np.frombuffer(spaced, np.uint8) == ord(" ")) + 1
        return cls(spaced + bytes(_KEY_BYTES), bounds)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    @overload
    def __getitem__(self, index: int) -> str: ...

    @overload
    def __getitem__(self, index: slice) -> Sequence[str]: ...

    def __getitem__(self, index: int | slice) -> str | Sequence[str]:
        chosen = range(len(self))[index]
        if isinstance(chosen, int):
            return self.utf8(chosen, chosen + 1).decode()
        if chosen.step != 1:
            return self.at(np.array(chosen, np.int64))
        return Words(self._text, self._bounds[chosen.start : chosen.start + len(chosen) + 1])

    def __iter__(self) -> Iterator[str]:
        return iter(self.joined().decode().split(" ") if self else ())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Words | list) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))

    def joined(self) -> bytes:
        return self.utf8(0, len(self))

    def utf8(self, start: int, end: int) -> bytes:
        return self._text[self._bounds.item(start) : self._bounds.item(end) - 1]

    def at(self, indices: np.ndarray) -> list[str]:
        starts = self._bounds[indices]
        letters = ranges(starts, self._bounds[indices + 1] - starts)
        return np.frombuffer(self._text, np.uint8)[letters].tobytes().decode().split(" ")[:-1]

    def keys(self) -> tuple[np.ndarray, np.ndarray]:
        """uint64 [words, 2], each word's bytes and the space after them; [words], whether they fit.

        Two words that fit have equal keys only if they are equal, and no such key is zero.
        """
        starts = self._bounds[:-1]
        lengths = self._bounds[1:] - starts
        count = len(self._text) - _KEY_BYTES + 1
        from_each_byte = np.ndarray(count, f"V{_KEY_BYTES}", self._text, strides=1)
        keys = from_each_byte[starts].view(np.uint64).reshape(-1, 2)
        return keys & _MASKS.take(lengths, 0, mode="clip"), lengths <= _KEY_BYTES


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The numbers in each range, one range after another."""
    shifts = (starts + sizes - sizes.cumsum()).repeat(sizes)
    return np.add(shifts, np.arange(len(shifts)), out=shifts)


def following(values: np.ndarray, width: int) -> np.ndarray:
    """[places] to a view [width, places]: each value and those after it, then zeros."""
    padded = np.concatenate([values, np.zeros(width, values.dtype)])
    return np.ndarray((width, len(values)), values.dtype, padded, strides=padded.strides * 2)


def is_within(room: np.ndarray, width: int) -> np.ndarray:
    """[width, places]: whether k is below a place's room."""
    kind = np.min_scalar_type(width)  # Narrow numbers compare faster.
    return np.arange(width, dtype=kind)[:, None] < room.clip(0, width).astype(kind)
