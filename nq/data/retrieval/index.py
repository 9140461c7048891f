"""A collection's pages and passages in a Tantivy index, which follows its files."""

import contextlib
import fcntl
import functools
import itertools
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path

import msgspec
import tantivy
from isal import isal_zlib

from nq.data.documents.document import Document
from nq.data.retrieval.indexing import IndexedPage, Read, read_files, short_hash
from nq.data.retrieval.page_files import PageFile
from nq.system import console, files
from nq.system.errors import MachineError, NqError, printable

VARIABLE = "NQ_INDEX_DIR"
_FILES, _CHECKSUM, _LOCK = "files.msgpack", "checksum", "lock"
_UNUSED_DAYS = 30


class FileEntry(msgspec.Struct, array_like=True):
    """What the index holds of one file."""

    stamp: str = ""  # empty until all of it is there
    checksum: str = ""
    pages: int = 0
    passages: int = 0
    terms: int = 0
    notices: list[str] = []
    has_skipped: bool = False


def folder_for(patterns: Sequence[str]) -> str | None:
    """Where the index of these pages is kept. None if the user wants none on disk."""
    root = files.with_home(os.environ.get(VARIABLE) or files.cache_folder("indexes"))
    key = short_hash(ascii(sorted(map(files.absolute, patterns))).encode())
    return None if root == "off" else os.path.join(root, key)


class Index:
    """A `searcher` sees the index as it was then, whatever another process does to it later."""

    def __init__(self, folder: str | None, skips_bad_pages: bool) -> None:
        self._folder, self._skips_bad_pages = folder, skips_bad_pages
        self._index: tantivy.Index | None = None
        self.searcher: tantivy.Searcher | None = None
        self.entries: dict[str, FileEntry] = {}  # by absolute path

    def follow(self, listed: Mapping[str, PageFile], documents: Mapping[str, Document]) -> bool:
        """Reads the files that have changed, and says whether there is a new `searcher`."""
        stamps = {key: f"{file.stamp} {file.name!a}" for key, file in listed.items()}
        stamps |= dict.fromkeys(documents, "in memory")
        if self.searcher and not self._stale(stamps):
            return False
        self.searcher = None
        with self._opened() as index:
            if stale := self._stale(stamps):
                reads = read_files({key: listed[key] for key in stale if key in listed})
                given = (
                    Read(key, IndexedPage.of(key, key, documents[key]))
                    for key in stale
                    if key in documents
                )
                with self._writing(index) as writer, contextlib.closing(reads):
                    for key in filter(self.entries.__contains__, stale):
                        writer.delete_documents_by_term("file", short_hash(os.fsencode(key)))
                        del self.entries[key]
                    self._add(writer, itertools.chain(reads, given), stamps)
            index.reload()
            self.searcher = index.searcher()
        return True

    def _stale(self, stamps: Mapping[str, str]) -> list[str]:
        fresh = {
            key
            for key, entry in self.entries.items()
            if entry.stamp == stamps.get(key) and (self._skips_bad_pages or not entry.has_skipped)
        }
        return [key for key in {**self.entries, **stamps} if key not in fresh]

    def _add(
        self, writer: tantivy.IndexWriter, reads: Iterable[Read], stamps: Mapping[str, str]
    ) -> None:
        for key, parts in itertools.groupby(reads, lambda read: read.file):
            entry, file = self.entries.setdefault(key, FileEntry()), short_hash(os.fsencode(key))
            for _, page, checksum, notices, problem in parts:
                if problem and not self._skips_bad_pages:
                    raise _with_skip_hint(problem)
                if problem:
                    entry.has_skipped, notices = True, [f"skipped {problem}"]
                entry.checksum += checksum
                entry.notices += map(printable, notices)
                if not page:
                    continue
                writer.add_document(
                    tantivy.Document(file=file, page=page.key, name=page.name, stored=page.stored)
                )
                for candidate, terms in page.passages:
                    place = f"{page.key} {candidate}".encode()
                    writer.add_document(tantivy.Document(file=file, terms=terms, stored=place))
                    entry.terms += terms.count(" ") + 1
                entry.pages += 1
                entry.passages += len(page.passages)
            entry.stamp = stamps[key]

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tantivy.Index]:
        """With other processes kept out. An index that is damaged, or older than nq, is emptied."""
        with contextlib.ExitStack() as stack:
            try:
                if self._folder:
                    stack.enter_context(_locked(self._folder))
                    self._load(Path(self._folder))
            except (OSError, ValueError) as error:  # The second is Tantivy's.
                console.notice(
                    f"no index can be kept in {self._folder} ({error}), so the pages are"
                    f" read each time; {VARIABLE} can name another folder"
                )
                self._folder, self._index, self.entries = None, None, {}
            self._index = self._index or _tantivy_index(None)
            yield self._index

    def _load(self, folder: Path) -> None:
        noted = (folder / _CHECKSUM).read_bytes() if (folder / _CHECKSUM).exists() else b""
        self.entries = {}
        if noted == _checksum(folder):
            stored = msgspec.msgpack.decode((folder / _FILES).read_bytes())
            self.entries = {os.fsdecode(key): FileEntry(*entry) for key, entry in stored.items()}
        else:
            if noted.startswith(_code_version()):
                console.notice(f"the index in {folder} is damaged or unfinished, and is made again")
            for path in folder.iterdir():
                if path.name != _LOCK:
                    files.remove(str(path))
            (folder / _FILES).touch()
            _remove_unused(folder.parent)
        self._index = _tantivy_index(str(folder))

    @contextlib.contextmanager
    def _writing(self, index: tantivy.Index) -> Iterator[tantivy.IndexWriter]:
        """What was read before a bad page, or before Ctrl-C, is kept."""
        writer = index.writer(64_000_000, 1)  # One thread keeps the pages' order.
        try:
            yield writer
        finally:
            try:
                writer.commit()
                writer.wait_merging_threads()
            except ValueError as error:  # as Tantivy reports a full disk
                cure = f"{VARIABLE} can name another folder"
                raise MachineError.at(self._folder, f"cannot be written: {error}", cure) from None
            if self._folder:
                folder = Path(self._folder)
                by_bytes = {os.fsencode(key): entry for key, entry in self.entries.items()}
                (folder / _FILES).write_bytes(msgspec.msgpack.encode(by_bytes))
                (folder / _CHECKSUM).write_bytes(_checksum(folder))


def _with_skip_hint(error: NqError) -> NqError:
    hint = "(or --skip_bad_records)"
    if error.cure:
        return error.with_cure(f"{error.cure} {hint}")
    return NqError(f"{error.problem} {hint}", path=error.path)


@functools.cache
def schema() -> tantivy.Schema:
    """A page has `page`, `name` and a StoredPage. A passage has `terms`, and its place."""
    builder = tantivy.SchemaBuilder()
    for name in ("file", "page", "name"):
        builder.add_text_field(name, tokenizer_name="raw", index_option="basic")
    builder.add_text_field("terms", stored=True, tokenizer_name="whitespace", index_option="freq")
    return builder.add_bytes_field("stored", stored=True).build()


def _tantivy_index(folder: str | None) -> tantivy.Index:
    index = tantivy.Index(schema(), folder)
    index.config_reader("manual")
    return index


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[None]:
    """The folder holds the user's text, so it is theirs alone."""
    os.makedirs(folder, 0o700, exist_ok=True)
    os.chmod(folder, 0o700)
    os.utime(folder)
    with open(os.path.join(folder, _LOCK), "wb") as lock:  # NFS locks only what is open to write.
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            console.notice("waiting for another process that is indexing these pages")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _remove_unused(root: Path) -> None:
    oldest = time.time() - _UNUSED_DAYS * 24 * 3600
    for listing in root.glob(f"*/{_FILES}"):
        with contextlib.suppress(OSError):
            folder = listing.parent
            if re.fullmatch("[0-9a-f]{16}", folder.name) and folder.stat().st_mtime < oldest:
                shutil.rmtree(folder)


def _checksum(folder: Path) -> bytes:
    """Tantivy checks nothing as it reads."""
    total = 0
    for path in sorted(folder.iterdir()):
        if path.name != _CHECKSUM and path.is_file():
            with path.open("rb") as file:
                while block := file.read(1 << 20):
                    total = isal_zlib.crc32(block, total)
    return b"%b %08x" % (_code_version(), total)


@functools.cache
def _code_version() -> bytes:
    """Other readers would give other words."""
    data = Path(__file__).parents[1]
    paths = [data / "words.py", *data.glob("documents/*.py"), *data.glob("retrieval/*.py")]
    code = [metadata.version("tantivy").encode(), *(path.read_bytes() for path in sorted(paths))]
    return short_hash(b"".join(code)).encode()
