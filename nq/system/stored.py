"""Versioned JSON documents: manifests, model descriptions and the like."""

from typing import TypeVar

import msgspec

from nq.system import files
from nq.system.errors import NqError

T = TypeVar("T")


class _Versioned(msgspec.Struct):
    format_version: int


def decode(content: bytes, kind: type[T], newest_version: int, where: str) -> T:
    try:
        version = msgspec.json.decode(content, type=_Versioned).format_version
        if version > newest_version:
            raise NqError(
                f"{where}: has format version {version}, and this release reads up to"
                f" {newest_version}; upgrade nq"
            )
        return msgspec.json.decode(content, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise NqError(f"{where}: is damaged, or is another kind of file: {error}") from None


def read(path: str, kind: type[T], newest_version: int) -> T:
    return decode(files.read_bytes(path), kind, newest_version, path)


def write(path: str, document: object) -> None:
    files.write_bytes(path, msgspec.json.format(msgspec.json.encode(document)) + b"\n")
