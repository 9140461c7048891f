"""Which input a folder's work was made from.

A `PageLog` lists the pages that a job has read, so that its work outlives an edit to the rest of
the input. `fingerprinted_for` keeps a note of an input's fingerprint, so that a large or remote
file need not be read through again to be recognised.
"""

import contextlib
import dataclasses
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeVar

import msgspec

from nq.data.readers.reading import Source, map_examples
from nq.system import checksums, console, files, overwriting, stored

S = TypeVar("S", Source, Source | None)

_KEY_BYTES = 8  # of each page's hash in a log
_FORMAT_VERSION = 1
# Copying `folder/*` drops a hidden file, so a note that cannot be made again is not hidden.
_NOTE, _NEEDED_NOTE = ".inputs.json", "nq-inputs.json"
_NOT_WORK = (*(f".{name}{files.PARTIAL}" for name in (_NOTE, _NEEDED_NOTE)), "log.txt")


@dataclasses.dataclass(frozen=True)
class PageLog:
    folder: str
    kind: str  # of work; it starts the file's name
    settings: str  # a fingerprint of all but the input
    job: str

    @property
    def path(self) -> str:
        return files.scratch_path(self.folder, f"{self.kind}-pages-{self.settings}-{self.job}")

    def take_over(
        self,
        source: Source,
        move: Callable[["PageLog", int, bool], bool],
        others: Sequence[str] = (),
    ) -> None:
        """`move(earlier, pages, is_all)` makes that much of its work this job's, and says if it
        could. Unless that is all of it, the earlier job must keep the rest.

        The earlier job is looked for in this folder, and then in `others`.
        """
        overwriting.unpark(self.path)
        if files.exists(self.path):
            return
        for earlier in self._earlier([self.folder, *others]):
            keys = files.read_bytes(earlier.path)
            pages = _pages_in_common(source, keys)
            # A trial on the first pages is no successor to a job on all of them.
            is_all = pages == len(keys) // _KEY_BYTES and not source.max_examples
            if pages and move(earlier, pages, is_all):
                files.write_bytes(self.path, keys[: pages * _KEY_BYTES])
                if is_all:
                    files.remove(earlier.path)
                    with contextlib.suppress(OSError):
                        os.rmdir(files.scratch_folder(earlier.folder))  # if that was all it held
                return
            if pages and not source.max_examples:
                console.notice(
                    f"{source}: the unfinished work in {earlier.folder} cannot be carried on, since"
                    f" only its first {pages:,} pages are known to be the same"
                )

    @contextlib.contextmanager
    def watching(self, source: Source) -> Iterator[Source]:
        """The source, with each page logged before its result is handed on."""
        with files.naming(self.path), open(self.path, "ab", buffering=0) as log:
            logged = log.tell() // _KEY_BYTES
            log.truncate(logged * _KEY_BYTES)

            def add(index: int, key: bytes) -> None:
                nonlocal logged
                if index == logged:
                    log.write(key[:_KEY_BYTES])
                    logged += 1

            try:
                yield dataclasses.replace(source, on_page=add)
            finally:
                if not logged:
                    files.remove(self.path)

    def _earlier(self, folders: Sequence[str]) -> Iterator["PageLog"]:
        pattern = rf"\.{self.kind}-pages-{self.settings}-(\w+){files.PARTIAL}"
        for folder in folders:
            for name in files.names_in(files.scratch_folder(folder)):
                if match := re.fullmatch(pattern, name):
                    yield dataclasses.replace(self, folder=folder, job=match[1])


def clear_logs(folder: str, kind: str, finished_jobs: Collection[str]) -> None:
    """Removes those of the finished jobs, and sets any others aside."""
    scratch = files.scratch_folder(folder)
    for name in files.names_in(scratch):
        if match := re.fullmatch(rf"\.{kind}-pages-\w+-(\w+){files.PARTIAL}", name):
            clear = files.remove if match[1] in finished_jobs else overwriting.park
            clear(os.path.join(scratch, name))


def _pages_in_common(source: Source, logged: bytes) -> int:
    most, keys = len(logged) // _KEY_BYTES, []
    if not most:
        return 0
    start = dataclasses.replace(
        source,
        max_examples=min(most, source.max_examples or most),
        on_page=lambda _, key: keys.append(key[:_KEY_BYTES]),
    )
    with contextlib.closing(map_examples(start, bool, "Comparing with the saved work")) as pages:
        for index, _ in enumerate(pages):
            if not logged.startswith(keys[index], index * _KEY_BYTES):
                return index
    return len(keys)


class _InputNote(msgspec.Struct, kw_only=True):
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
    notes = [_read_note(folder) for folder in folders]
    note = next(filter(None, notes), _InputNote(by_content=not listed))
    stamp = (
        listed or checksums.local_stamp(source.paths) or checksums.content_fingerprint(source.paths)
    )
    if stamp not in note.fingerprints and (note.by_content or not listed):
        if listed:
            console.notice(f"{source} is read once, to recognise the work that was done with it")
        note = _with_input(note, stamp, source.paths)
    for folder, before in zip(folders, notes, strict=True):
        if may_write and before != note and (not before or before.by_content == note.by_content):
            _write_note(folder, note)
    known = note.fingerprints.get(stamp, stamp)
    return dataclasses.replace(source, known_fingerprint=known, checksum=note.contents.get(known))


def _with_input(note: _InputNote, stamp: str, paths: Sequence[str]) -> _InputNote:
    whole = checksums.content_fingerprint(paths)
    sampled = checksums.sampled_fingerprint(paths) if checksums.is_sampled(paths) else whole
    known = sampled if note.contents.get(sampled, whole) == whole else whole
    return msgspec.structs.replace(
        note,
        fingerprints=note.fingerprints | {stamp: known},
        contents=note.contents | {known: whole},
        has_edit=note.has_edit or known != sampled,
    )


def _read_note(folder: str) -> _InputNote | None:
    """None for a folder that is new."""
    names = files.names_in(folder)
    for name in (_NEEDED_NOTE, _NOTE):
        if name in names:
            return stored.read(os.path.join(folder, name), _InputNote, _FORMAT_VERSION)
    return _InputNote(by_content=True) if set(names) - set(_NOT_WORK) else None


def _write_note(folder: str, note: _InputNote) -> None:
    is_needed = note.has_edit or not note.by_content
    is_needed |= files.exists(os.path.join(folder, _NEEDED_NOTE))
    stored.write(os.path.join(folder, _NEEDED_NOTE if is_needed else _NOTE), note)
