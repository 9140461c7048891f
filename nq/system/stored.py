"""Versioned JSON documents, such as manifests, and stamps of what a folder's work was made from.

Each holds a checksum of its own values, which is checked if it is there.
"""

import contextlib
import dataclasses
import hashlib
import os
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from nq.system import checksums, files
from nq.system.errors import Damaged, NqError

T = TypeVar("T")

STAMP_FILE, _STAMP_VERSION = ".made-from.json", 1


class _Versioned(msgspec.Struct):
    format_version: int
    checksum: str | None = None


def decode(content: bytes, kind: type[T], newest_version: int, where: str) -> T:
    try:
        text = content.decode("utf-8-sig")
        found = msgspec.json.decode(text, type=_Versioned)
        if found.format_version > newest_version:
            raise NqError.at(
                where,
                f"has format version {found.format_version}, and this release reads up to"
                f" {newest_version}",
                "upgrade nq",
            )
        is_checked = found.checksum is not None and not checksums.are_skipped()
        if is_checked and found.checksum != _checksum(msgspec.json.decode(text)):
            raise Damaged.at(
                where,
                "does not match its own checksum",
                f"copy it again or, {checksums.IF_DELIBERATE}",
            )
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Damaged.at(
            where, f"is damaged, or is another kind of file: {error}", "copy or make it again"
        ) from None


def encode(document: object) -> bytes:
    values = msgspec.json.decode(msgspec.json.encode(document))
    is_object = isinstance(values, dict)
    return msgspec.json.encode(values | {"checksum": _checksum(values)} if is_object else values)


def read(path: str, kind: type[T], newest_version: int) -> T:
    return decode(files.read_bytes(path), kind, newest_version, path)


def write(path: str, document: object) -> None:
    files.write_bytes(path, msgspec.json.format(encode(document)) + b"\n")


def _checksum(values: dict[str, Any]) -> str:
    """Of the values and not the text, so that layout and line ends do not count."""
    others = {name: value for name, value in values.items() if name != "checksum"}
    return hashlib.sha256(msgspec.json.encode(others, order="sorted")).hexdigest()[:16]


class _Stamps(msgspec.Struct, kw_only=True):
    format_version: int = _STAMP_VERSION
    by_work: dict[str, dict[str, str]] = {}


@dataclasses.dataclass(frozen=True)
class Stamp:
    """Checksums of what no fingerprint covers, such as a user's code.

    Work that was stored without a stamp stays valid, and gets one when it is next used.
    """

    folder: str
    work: str  # A folder may hold several kinds.
    checksums: Mapping[str, str]  # by what a message calls each thing

    def changes(self) -> list[str]:
        before = self._read().get(self.work, {})
        changed = (name for name, now in self.checksums.items() if before.get(name, now) != now)
        return [f"{name} changed" for name in changed]

    def write(self) -> None:
        stamps = self._read()
        if stamps.get(self.work) != self.checksums:
            document = _Stamps(by_work=stamps | {self.work: dict(self.checksums)})
            write(os.path.join(self.folder, STAMP_FILE), document)

    def confirm(self) -> None:
        """For work that is found up to date."""
        if self.checksums:
            self.write()

    def _read(self) -> dict[str, dict[str, str]]:
        with contextlib.suppress(Damaged):
            if files.exists(path := os.path.join(self.folder, STAMP_FILE)):
                return read(path, _Stamps, _STAMP_VERSION).by_work
        return {}
