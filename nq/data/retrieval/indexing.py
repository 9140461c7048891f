"""Reads a collection's files in worker processes, as what its index stores."""

import collections
import contextlib
import hashlib
import itertools
import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from isal import isal_zlib

from nq.data.documents import saved_page
from nq.data.documents.document import Document
from nq.data.example import Candidates
from nq.data.retrieval.page_files import PageFile, Passage, holds_passages, read_passages
from nq.data.retrieval.passage_terms import PageTerms
from nq.system import checksums, console, workers
from nq.system.errors import MachineError, NqError, located, printable

_TASK_BYTES = 200_000
_WORTH_WORKERS = 10  # tasks


class StoredPage(msgspec.Struct, array_like=True):
    file: bytes  # its absolute path, which need not be UTF-8
    name: str
    about: str  # the terms of its title and path
    counts: dict[str, int]  # of each term
    content: bytes

    def document(self) -> Document:
        words, shown, *bounds, pages = msgspec.msgpack.decode(isal_zlib.decompress(self.content))
        starts, ends = np.array(bounds, np.int64)
        return Document(words, shown, Candidates.of(starts, ends), pages)


class IndexedPage(NamedTuple):
    key: str
    name: str
    stored: bytes  # a StoredPage
    passages: list[tuple[int, str]]  # each one's candidate and terms

    @classmethod
    def of(cls, file: str, name: str, document: Document, path: str = "") -> "IndexedPage":
        """It is also found by the words of `path`."""
        name, terms = printable(name), PageTerms(printable(path), document)
        bounds = (document.candidates.starts.tolist(), document.candidates.ends.tolist())
        content = (document.words, document.shown, *bounds, list(document.page_starts))
        packed = isal_zlib.compress(msgspec.msgpack.encode(content), 1)
        counts = collections.Counter(terms.text.split())
        stored = StoredPage(os.fsencode(file), name, terms.about, dict(counts), packed)
        encoded = msgspec.msgpack.encode(stored)
        return cls(short_hash(encoded), name, encoded, list(terms.passages()))


class Read(NamedTuple):
    """A part of a file. A file of passages has many."""

    file: str
    page: IndexedPage | None = None
    checksum: str = ""
    notices: Sequence[str] = ()
    problem: NqError | None = None


# What a worker is to read, after its file's absolute path; or what needs no more work
_Part = tuple[str, PageFile | Passage] | Read


def short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def read_files(wanted: Mapping[str, PageFile]) -> Generator[Read, None, None]:
    tasks = _tasks(wanted)
    first = list(itertools.islice(tasks, _WORTH_WORKERS))
    is_large = len(first) == _WORTH_WORKERS
    done = workers.map_in_processes(_read_all, itertools.chain(first, tasks), None, is_large)
    total = None if any(holds_passages(file.path) for file in wanted.values()) else len(wanted)
    with (
        contextlib.closing(done),
        console.progress_bar("Indexing", total=total, unit=" pages") as bar,
    ):
        for read in itertools.chain.from_iterable(done):
            yield read
            bar.update()


def _tasks(wanted: Mapping[str, PageFile]) -> Iterator[list[_Part]]:
    task: list[_Part] = []
    size = 0
    for key, file in wanted.items():
        for part, length in _parts(key, file):
            task.append(part)
            if (size := size + length) >= _TASK_BYTES:
                yield task
                task, size = [], 0
    if task:
        yield task


def _parts(key: str, file: PageFile) -> Iterator[tuple[_Part, int]]:
    """Each with about its size in bytes."""
    if not holds_passages(file.path):
        is_local = os.path.isfile(file.path)
        yield (key, file), os.path.getsize(file.path) if is_local else _TASK_BYTES // 10
        return
    yield Read(key, checksum=checksums.content_fingerprint([file.path])), 0
    for passage in read_passages(file.path):
        if isinstance(passage, NqError):
            yield Read(key, problem=passage), _TASK_BYTES
        else:
            yield (key, passage), len(passage.text) + 100


def _read_all(task: list[_Part]) -> list[Read]:
    return [part if isinstance(part, Read) else _read(*part) for part in task]


def _read(key: str, given: PageFile | Passage) -> Read:
    try:
        if isinstance(given, Passage):
            with located(f"{key}: passage {given.id}"):
                document = given.document()
            return Read(
                key, IndexedPage.of(key, given.id, document) if given.text.strip() else None
            )
        with console.holding_notices() as notices:
            read = saved_page.read_page if given.is_named else saved_page.read_document
            document = read(given.path)
        checksum = checksums.content_fingerprint([given.path])
    except MachineError:
        raise
    except NqError as error:
        return Read(key, problem=error)
    if not len(document.candidates):
        notices.append(f"{given.path}: holds no paragraph, table or list, and is left out")
        return Read(key, None, checksum, notices)
    return Read(key, IndexedPage.of(key, given.name, document, given.name), checksum, notices)
