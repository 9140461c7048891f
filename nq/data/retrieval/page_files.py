"""Which files a collection has, and the pages in each."""

import contextlib
import csv
import glob
import io
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from nq.data.documents import limits, opening
from nq.data.documents.document import Document, DocumentBuilder
from nq.data.documents.saved_page import PAGE_NAME
from nq.system import checksums, files
from nq.system.errors import NqError

_KINDS = "HTML, PDF, DOCX, XLSX, Markdown or text"
_PASSAGES_NAME = re.compile(r"\.(tsv|jsonl)(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)
_COLUMNS = {"id", "text", "title"}  # of DPR's TSV
_FIELDS = ({"_id", "text"}, {"id", "contents"}, _COLUMNS)  # BEIR's, Pyserini's and DPR's
_QUOTED = re.compile(r'"(.*)"')


class PageFile(NamedTuple):
    path: str
    name: str  # within the collection
    is_named: bool  # by the user, and not found in a folder

    @property
    def stamp(self) -> str:
        """Changes when the file does."""
        if not files.exists(self.path):
            return ""  # Reading it says so.
        return checksums.local_stamp([self.path]) or checksums.content_fingerprint([self.path])


class Passage(NamedTuple):
    """One of those that retrievers work with."""

    id: str
    title: str
    text: str

    def document(self) -> Document:
        builder = DocumentBuilder()
        for tag, text in (("H1", self.title), ("P", self.text)):
            builder.open(tag)
            builder.add_text(text)
            builder.close()
        return builder.finish()


class _PassageRecord(msgspec.Struct):
    id: str | int | None = None
    beir_id: str | int | None = msgspec.field(default=None, name="_id")
    docid: str | int | None = None
    title: str | None = None
    text: str | None = None
    contents: str | None = None


def passage_of(fields: object) -> Passage:
    try:
        record = msgspec.convert(fields, _PassageRecord)
    except msgspec.ValidationError as error:
        raise NqError(f"not a passage: {error}") from None
    title, text = record.title or "", record.contents if record.text is None else record.text
    if text is None:
        raise NqError("a passage has no `text`", "Pyserini writes it with --store-raw")
    first, _, rest = text.partition("\n")
    quoted = _QUOTED.fullmatch(first)
    if not title and rest.strip() and (record.docid is not None or (record.contents and quoted)):
        title, text = quoted[1] if quoted else first, rest  # as Pyserini joins them
    names = (name for name in (record.id, record.beir_id, record.docid) if name is not None)
    return Passage(str(next(names, title)), title, text)


def is_collection(pattern: str) -> bool:
    """Whether it is a folder, a glob or a file of passages, and not one page."""
    if files.is_folder(pattern):
        return True
    return holds_passages(pattern) if files.exists(pattern) else glob.has_magic(pattern)


def holds_passages(path: str) -> bool:
    if not (_PASSAGES_NAME.search(path) and files.exists(path)):
        return False
    first = ""
    with contextlib.suppress(NqError):  # Reading it as a page decodes it, or says what is wrong.
        first = next(filter(str.strip, _lines(path)), "")
    try:
        fields = msgspec.json.decode(first, type=dict).keys()
    except (msgspec.DecodeError, RecursionError):
        return _COLUMNS.issubset(_header(first))
    return any(wanted <= fields for wanted in _FIELDS)


def read_passages(path: str) -> Iterator[Passage | NqError]:
    """Streams DPR's TSV, or BEIR's or Pyserini's JSON Lines. A bad line gives its fault."""
    names: list[str] = []
    for number, line in enumerate(_lines(path), 1):
        try:
            if not line.strip() or (names and _header(line) == names):
                continue
            if names:
                cells = _cells(line)
                if len(cells) < len(names) or any(cells[len(names) :]):
                    raise NqError(f"has {len(cells)} cells, but the header has {len(names)}")
                yield passage_of(dict(zip(names, cells, strict=False)))
            elif _COLUMNS.issubset(_header(line)):
                names = _header(line)
            else:
                yield passage_of(msgspec.json.decode(line))
        except (NqError, msgspec.DecodeError, csv.Error, RecursionError) as error:
            yield NqError.at(f"{path}:{number}", error)


def _header(line: str) -> list[str]:
    return [name.strip('"\ufeff \r\n') for name in line[:300].rstrip().lower().split("\t")]


def _cells(line: str) -> list[str]:
    """DPR quotes a cell as CSV does. Others do not, and their text may open with a quote."""
    try:
        return next(csv.reader([line], delimiter="\t", strict=True))
    except csv.Error:
        return line.rstrip("\r\n").split("\t")


def _lines(path: str) -> Iterator[str]:
    number = 0
    with files.reading(path) as file:
        try:
            for _, stream in opening.archive_members(path, file):
                text = io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape")
                while line := text.readline(limits.CHARACTERS + 1):
                    number += 1
                    if len(line) > limits.CHARACTERS:
                        raise NqError.at(f"{path}:{number}", "is too long for a passage")
                    if not line.isascii() and re.search("[\udc80-\udcff]", line):
                        raise NqError.at(f"{path}:{number}", "is not UTF-8", "save it as UTF-8")
                    yield line
        except opening.DAMAGE_ERRORS as error:
            raise opening.read_error(error, path, f"{path}:{number + 1}") from None


def page_files(patterns: Sequence[str], notice: Callable[[str], None]) -> dict[str, PageFile]:
    """By their absolute paths, so that a file counts once, however it is spelled."""
    found: dict[str, PageFile] = {}
    roots = list(map(_root, patterns))
    folders = [os.path.join(files.absolute(root), "") for root in roots]
    shared = os.path.commonprefix(folders).rfind("/") + 1  # noqa: RUF071, since some are URLs
    for pattern, root, folder in zip(patterns, roots, folders, strict=True):
        for path in _paths(pattern, notice):
            name = folder[shared:] + path[len(root) :].lstrip("/")
            found.setdefault(files.absolute(path), PageFile(path, name, path == pattern))
    return found


def _root(pattern: str) -> str:
    """The folder that all its files are in."""
    root = pattern if files.is_folder(pattern) else os.path.dirname(pattern)
    return _root(root) if glob.has_magic(root) and not files.is_folder(root) else root


def _paths(pattern: str, notice: Callable[[str], None]) -> list[str]:
    """A folder, or a glob that names no kind of file, gives only what looks like a page."""
    if files.is_folder(pattern):
        found = list(_walk(pattern))
    elif files.exists(pattern) or not glob.has_magic(pattern):
        return [pattern]
    else:
        remote = files.is_remote(pattern)
        matches = files.gfile().glob(pattern) if remote else glob.glob(pattern, recursive=True)
        found = [path for path in sorted(matches) if not files.is_folder(path)]
        if found and not pattern.endswith("*"):
            return found
    pages = list(filter(PAGE_NAME.search, found))
    if not pages:
        verb = "holds" if files.is_folder(pattern) else "matches"
        kind = f"{_KINDS} file" if found else "file"
        raise NqError.at(pattern, f"{verb} no {kind}")
    if len(pages) < len(found):
        other = next(path for path in found if not PAGE_NAME.search(path))
        notice(
            f"{len(found) - len(pages):,} file(s) are not named as {_KINDS}, and are left out,"
            f" such as {other}"
        )
    return pages


def _walk(folder: str) -> Iterator[str]:
    """Not hidden files, links to folders, or the frames that a browser saves beside a page."""
    names = [name.rstrip("/") for name in files.names_in(folder)]
    for name in names:
        if name.startswith("."):
            continue
        path = os.path.join(folder, name)
        if not files.is_folder(path):
            yield path
        elif not (os.path.islink(path) or _is_beside_page(name, names)):
            yield from _walk(path)


def _is_beside_page(folder: str, names: Sequence[str]) -> bool:
    pages = filter(PAGE_NAME.search, names) if folder.endswith("_files") else ()
    return any(f"{PAGE_NAME.sub('', page)}_files" == folder for page in pages)
