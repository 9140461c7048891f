"""Which fingerprint an output folder uses for each large input. A note in the folder remembers it.

nq 0.1.0 knew a file over 256 MiB by samples, and stored work goes by that fingerprint. So a folder
gives it to the first content that it sees with those samples. Any other content with the same
samples goes by the hash of all its bytes. A file is hashed once, and again only if it was written.

A large remote input is known by its store's sizes and times, so that nothing is downloaded. But in
a folder that was begun on a local copy, or by nq 0.1.0, it is read once and treated as above.
"""

import dataclasses
import os
from collections.abc import Sequence
from typing import TypeVar

import msgspec

from nq.data.readers.reading import Source
from nq.system import checksums, console, files, stored

S = TypeVar("S", Source, Source | None)

_FORMAT_VERSION = 1
# Copying `folder/*` drops a hidden file, so a note that cannot be made again is not hidden.
_NOTE, _NEEDED_NOTE = ".inputs.json", "nq-inputs.json"
_NOT_WORK = (*(f".{name}{files.PARTIAL}" for name in (_NOTE, _NEEDED_NOTE)), "log.txt")


class _Note(msgspec.Struct, kw_only=True):
    format_version: int = _FORMAT_VERSION
    by_content: bool
    fingerprints: dict[str, str] = {}  # by a hash of an input's sizes and times
    contents: dict[str, str] = {}  # the hash of all bytes, by fingerprint
    has_edit: bool = False  # whether two contents had the same samples


def fingerprinted_for(source: S, *folders: str, may_write: bool = True) -> S:
    """The source, with the fingerprint that it has in the first of `folders` that is in use."""
    if source is None or source.known_fingerprint:
        return source
    listed = checksums.listed_fingerprint(source.paths)
    if not (listed or checksums.is_sampled(source.paths)):
        return source
    notes = [_read(folder) for folder in folders]
    note = next(filter(None, notes), _Note(by_content=not listed))
    stamp = (
        listed or checksums.local_stamp(source.paths) or checksums.content_fingerprint(source.paths)
    )
    if stamp not in note.fingerprints and (note.by_content or not listed):
        if listed:
            console.notice(f"{source} is read once, to recognise the work that was done with it")
        note = _with_input(note, stamp, source.paths)
    for folder, before in zip(folders, notes, strict=True):
        if may_write and before != note and (not before or before.by_content == note.by_content):
            is_needed = note.has_edit or not note.by_content
            is_needed |= files.exists(os.path.join(folder, _NEEDED_NOTE))
            stored.write(os.path.join(folder, _NEEDED_NOTE if is_needed else _NOTE), note)
    known = note.fingerprints.get(stamp, stamp)
    return dataclasses.replace(source, known_fingerprint=known, checksum=note.contents.get(known))


def _with_input(note: _Note, stamp: str, paths: Sequence[str]) -> _Note:
    whole = checksums.content_fingerprint(paths)
    sampled = checksums.sampled_fingerprint(paths) if checksums.is_sampled(paths) else whole
    known = sampled if note.contents.get(sampled, whole) == whole else whole
    return msgspec.structs.replace(
        note,
        fingerprints=note.fingerprints | {stamp: known},
        contents=note.contents | {known: whole},
        has_edit=note.has_edit or known != sampled,
    )


def _read(folder: str) -> _Note | None:
    """None for a folder that is new."""
    names = files.names_in(folder)
    for name in (_NEEDED_NOTE, _NOTE):
        if name in names:
            return stored.read(os.path.join(folder, name), _Note, _FORMAT_VERSION)
    return _Note(by_content=True) if set(names) - set(_NOT_WORK) else None
