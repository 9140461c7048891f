"""Evidence that is kept compressed, or made only when it is read, to save memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec
from isal import isal_zlib

from nq.answers.evidence import Answer, Evidence

T = TypeVar("T")
_DECODER = msgspec.msgpack.Decoder(Evidence)


class Packed(NamedTuple):
    """Evidence from a file, compressed, with its answer at hand."""

    content: bytes | Evidence
    answer: Answer | None
    is_trained_on: bool

    @classmethod
    def of(cls, evidence: Evidence) -> "Packed":
        at_hand = (evidence.answer, bool(evidence.is_trained_on))
        try:
            content = msgspec.msgpack.encode(msgspec.structs.replace(evidence, answer=None))
        except OverflowError:  # JSON can hold an integer of over 64 bits.
            return cls(evidence, *at_hand)
        return cls(isal_zlib.compress(content, 0), *at_hand)

    def unpack(self) -> Evidence:
        if isinstance(self.content, Evidence):
            return self.content
        evidence = _DECODER.decode(isal_zlib.decompress(self.content))
        return msgspec.structs.replace(evidence, answer=self.answer)


class Mapped(Sequence[T]):
    """`make(item)` for each item, made again whenever it is read."""

    def __init__(self, make: Callable[[Any], T], items: Sequence) -> None:
        self._make, self._items = make, items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        found = self._items[index]
        return Mapped(self._make, found) if isinstance(index, slice) else self._make(found)

    def __iter__(self) -> Iterator[T]:
        return map(self._make, self._items)
