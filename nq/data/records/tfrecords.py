"""The bytes of a tf.train.Example and of a TFRecord file.

TensorFlow's own classes would cost each worker the seconds of its import, and take Python lists.
"""

import functools
import operator
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import IO

import google_crc32c
import numpy as np

_ZERO = b"\x80" * 4  # stands for 0 while the padding is deleted. No other number has this run.


def example(arrays: Mapping[str, np.ndarray], lists: Mapping[str, Sequence[int]]) -> bytes:
    """Of int64 lists. Each array must hold some numbers, from 0 to under 2 ** 28."""
    entries = {name: _entry(name, _varints(values)) for name, values in arrays.items()}
    entries |= {name: _listed_entry(name, tuple(values)) for name, values in lists.items()}
    return _field(1, b"".join(map(entries.__getitem__, sorted(entries))))


def write(file: IO[bytes], records: Iterable[bytes]) -> None:
    for record in records:
        file.write(b"".join((_header(len(record)), record, _masked_crc(record))))


def _entry(name: str, packed: bytes) -> bytes:
    return _opening(name, len(packed)) + packed


@functools.lru_cache(maxsize=1 << 12)
def _listed_entry(name: str, values: tuple[int, ...]) -> bytes:
    return _entry(name, b"".join(_varint(operator.index(value) % 2**64) for value in values))


@functools.lru_cache(maxsize=1 << 14)
def _opening(name: str, size: int) -> bytes:
    """All of a feature's entry that comes before its `size` bytes of numbers."""
    feature = _field(3, _field(1, bytes(size)) if size else b"")
    entry = _field(1, _field(1, name.encode()) + _field(2, feature))
    return entry[: len(entry) - size]


def _field(number: int, content: bytes) -> bytes:
    return b"%c%b%b" % (number << 3 | 2, _varint(len(content)), content)


def _varint(value: int) -> bytes:
    return b"%c%b" % (value & 127 | 128, _varint(value >> 7)) if value > 127 else b"%c" % value


def _varints(values: np.ndarray) -> bytes:
    if (bits := values.item(values.argmax()).bit_length()) <= 7:
        return values.astype(np.uint8).tobytes()
    padded = _varint_table(bits).take(values).tobytes()
    return padded.translate(None, b"\0").replace(_ZERO, b"\0")


@functools.cache
def _varint_table(bits: int) -> np.ndarray:
    """Each number's bytes as a uint32, padded with zeros."""
    rests = np.arange(1 << bits)[:, None] >> np.array([0, 7, 14, 21])
    codes = (rests & 127 | (rests > 127) << 7).astype(np.uint8)
    codes[0] = list(_ZERO)
    return codes.view(np.uint32)[:, 0]


@functools.lru_cache(maxsize=1 << 14)
def _header(size: int) -> bytes:
    length = struct.pack("<Q", size)
    return length + _masked_crc(length)


def _masked_crc(content: bytes) -> bytes:
    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
