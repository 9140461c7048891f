"""Which fingerprint an output folder uses for each remote input.

A large remote input is known by its store's sizes and times, so that nothing is downloaded. But a
folder that was begun on a local copy, or by nq 0.1.0, knows its inputs by content. There the
content is read once, and the folder's note remembers the result.
"""

import dataclasses
import os
from typing import TypeVar

import msgspec

from nq.data.readers.reading import Source
from nq.system import console, files, stored

S = TypeVar("S", Source, Source | None)

_FORMAT_VERSION = 1
_NOTE = ".inputs.json"
_NOT_WORK = (_NOTE, f".{_NOTE}{files.PARTIAL}", "log.txt")


class _Note(msgspec.Struct, kw_only=True):
    format_version: int = _FORMAT_VERSION
    by_content: bool
    fingerprints: dict[str, str] = {}  # each input's content, by the store's fingerprint of it


def fingerprinted_for(source: S, *folders: str, may_write: bool = True) -> S:
    """The source, with the fingerprint that it has in the first of `folders` that is in use."""
    if (
        source is None
        or source.known_fingerprint
        or not (listed := files.listed_fingerprint(source.paths))
    ):
        return source
    notes = [_read(folder) for folder in folders]
    note = next(filter(None, notes), _Note(by_content=False))
    if note.by_content and listed not in note.fingerprints:
        console.notice(f"{source} is read once, to recognise the work that was done with it")
        fingerprints = note.fingerprints | {listed: files.content_fingerprint(source.paths)}
        note = _Note(by_content=True, fingerprints=fingerprints)
    for folder, before in zip(folders, notes, strict=True):
        if may_write and before != note and (not before or before.by_content == note.by_content):
            stored.write(os.path.join(folder, _NOTE), note)
    return dataclasses.replace(source, known_fingerprint=note.fingerprints.get(listed, listed))


def _read(folder: str) -> _Note | None:
    """None for a folder that is new."""
    names = files.names_in(folder)
    if _NOTE in names:
        return stored.read(os.path.join(folder, _NOTE), _Note, _FORMAT_VERSION)
    return _Note(by_content=True) if set(names) - set(_NOT_WORK) else None
