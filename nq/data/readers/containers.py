"""Splits a file into records, each as JSON: lines, an array's objects, or a table's rows."""

import codecs
import io
import os
import re
from collections.abc import Callable, Generator, Iterator
from typing import IO, NamedTuple

import msgspec
from isal import isal_zlib

from nq.data.documents import limits
from nq.data.documents.opening import (
    BLOCK,
    DAMAGE_ERRORS,
    ZIP,
    archive_members,
    binary_format,
    read_error,
    without_byte_order_mark,
)
from nq.data.readers import spreadsheets
from nq.data.readers.spreadsheets import Reject
from nq.system import files
from nq.system.errors import NqError

_NOT_DATA = {  # the problem and its cure, by how the file opens
    b"version https://git-lfs": ("is a Git LFS pointer, not the data", "run `git lfs pull`"),
    b"<": ("is an HTML or XML page, not the data", "did the download fail?"),
    ZIP: ("is a zip archive that is cut off", "download it again"),
    codecs.BOM_UTF16_LE: ("is UTF-16 text", "save it as UTF-8"),
    codecs.BOM_UTF16_BE: ("is UTF-16 text", "save it as UTF-8"),
}
_OPENING = 256  # bytes, which a file that is not compressed shares with its content
_PARQUET = b"PAR1"
_JSON = re.compile(rb'[\[\s]*\{\s*"')
# An array, or an object whose first line leaves it open.
_NOT_JSON_LINES = re.compile(rb"\[|\{(?:[^\n]{0,1000}[,{\[])?[ \t\r]*\n")
# Pyserini's retrieved passages: one object, with a record under each question's id
_KEYED = re.compile(rb'\s*\{(?=\s*"[^"\\]*"\s*:\s*\{\s*"(?:question|answers|contexts)")')
# A whole string, a brace, or the opening quote of a string that the block cuts off.
_JSON_LANDMARK = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|[{}"]')

# Most of a Hugging Face file, and of no use here.
_UNREAD = (
    "document.html",
    "document_html",
    *(f"document.tokens.{name}" for name in ("is_html", "start_byte", "end_byte")),
)


class RawRecord(NamedTuple):
    path: str
    line: int  # in Parquet or a workbook, the row
    text: bytes
    offset: int | None = None  # if `text` stands in a local file as it is

    @property
    def where(self) -> str:
        return f"{self.path}:{self.line}"


class RecordBatch:
    """Records for a worker. It reads those with an offset itself, to spare the main process."""

    def __init__(self, records: list[RawRecord]) -> None:
        self.records = records
        self._left_out: dict[int, tuple[int, int]] = {}  # each such text's size and CRC

    def __getstate__(self) -> dict:
        light, left_out = self.records.copy(), {}
        for index, (path, line, text, offset) in enumerate(self.records):
            if offset is not None:
                light[index] = RawRecord(path, line, b"", offset)
                left_out[index] = len(text), isal_zlib.crc32(text)
        return {"records": light, "_left_out": left_out}

    def read(self) -> list[RawRecord] | None:
        """None if the file has been moved or changed since the main process read it."""
        records = self.records.copy()
        for index, (size, crc) in self._left_out.items():
            path, line, _, offset = records[index]
            try:
                with open(path, "rb", buffering=0) as file:
                    text = os.pread(file.fileno(), size, offset or 0)
            except OSError:
                return None
            if isal_zlib.crc32(text) != crc:
                return None
            records[index] = RawRecord(path, line, text, offset)
        return records


def refuse(where: str, problem: NqError | str) -> None:
    raise NqError.at(where, problem) from None


def read_records(
    path: str,
    on_progress: Callable[[int], object] = lambda position: None,
    reject: Reject = refuse,
) -> Generator[RawRecord, None, None]:
    """Yields the objects of JSON Lines, a JSON array or pretty-printed JSON, or a table's rows."""
    with files.reading(path) as file:
        name, line, opening = path, 0, file.read(_OPENING)
        file.seek(0)
        is_local = not (isinstance(path, files.InMemory) or files.is_remote(path))
        try:
            # A plain name, or the records of a file in memory would each carry all its bytes.
            for name, stream in archive_members(str(path), file):
                line, is_plain = 0, is_local and stream.peek(1)[:_OPENING] == opening
                for part, line, text, *offset in _split(name, stream, reject):
                    on_progress(file.tell())
                    yield RawRecord(part, line, text, offset[0] if is_plain and offset else None)
        except DAMAGE_ERRORS as error:
            raise read_error(error, path, f"{name}:{line + 1}") from None


def check_is_data(name: str, opening: bytes) -> None:
    for prefix, (problem, cure) in _NOT_DATA.items():
        if opening.startswith(prefix):
            raise NqError.at(f"{name}:1", problem, cure)


def _split(name: str, stream: io.BufferedReader, reject: Reject) -> Iterator[tuple]:
    """Each record after its file or sheet, and its line. In JSON Lines, its offset follows."""
    records: Iterator[tuple]
    first_bytes = stream.peek(1)
    unmarked = without_byte_order_mark(first_bytes)
    opening = unmarked.lstrip()
    if opening.startswith(ZIP) and binary_format(content := stream.read(limits.RECORD_BYTES + 1)):
        return spreadsheets.question_records(name, content, reject)
    may_be_table = not (_JSON.match(opening) or opening.startswith((_PARQUET, ZIP)))
    if may_be_table and spreadsheets.is_table(name, first_bytes):
        return spreadsheets.question_records(name, stream.read(limits.RECORD_BYTES + 1), reject)
    check_is_data(name, opening)
    if opening.startswith(_PARQUET):
        records = _parquet_rows(name, stream)
    elif (keyed := _KEYED.match(unmarked)) and b'"contexts"' in unmarked:
        stream.read(len(first_bytes) - len(unmarked) + keyed.end())
        records = _split_objects(name, stream, is_keyed=True)
    elif _NOT_JSON_LINES.match(opening):
        stream.read(len(first_bytes) - len(unmarked))
        records = _split_objects(name, stream)
    else:
        records = _split_lines(name, stream, reject)
    return ((name, *record) for record in records)


def _split_lines(
    name: str, stream: io.BufferedReader, reject: Reject
) -> Iterator[tuple[int, bytes, int]]:
    end = 0
    for number, text in enumerate(iter(lambda: stream.readline(limits.RECORD_BYTES + 1), b""), 1):
        end += len(text)
        if len(text) > limits.RECORD_BYTES:
            reject(f"{name}:{number}", limits.TOO_LARGE)
            while text and not text.endswith(b"\n"):
                end += len(text := stream.readline(BLOCK))
        elif (record := without_byte_order_mark(text)) and not record.isspace():
            yield number, record, end - len(record)


def _split_objects(
    name: str, stream: io.BufferedReader, is_keyed: bool = False
) -> Iterator[tuple[int, bytes]]:
    """Finds the outermost objects by their braces, holding one at a time.

    If `is_keyed`, they are the values of an object that is open already, and each gets its key
    as its `id`.
    """
    buffer = bytearray()
    line, depth, scanned, is_in_string = 1, 0, 0, False
    open_arrays, key = int(is_keyed), b""
    # A cut-off string is scanned again, so reads grow with it, to keep the time linear.
    while block := stream.read(max(BLOCK, len(buffer) - scanned)):
        buffer += block
        if len(buffer) - scanned > limits.RECORD_BYTES:
            raise NqError.at(f"{name}:{line}", limits.TOO_LARGE)
        if is_in_string and b'"' not in block:
            continue
        while match := _JSON_LANDMARK.search(buffer, scanned):
            landmark = buffer[match.start()] if match.end() - match.start() == 1 else None
            if is_in_string := landmark == ord('"'):
                break
            scanned = match.end()
            if depth == 0:
                line += buffer.count(b"\n", 0, match.start())
                if is_keyed and landmark != ord("{"):
                    key, open_arrays = bytes(match[0]), int(landmark is None)
                    del match, buffer[:scanned]
                    scanned = 0
                    continue
                between = buffer[: match.start()].replace(b":", b"", is_keyed)
                if landmark != ord("{") or between.strip(b"[], \t\r\n"):
                    raise NqError.at(f"{name}:{line}", "broken JSON: expected an object")
                open_arrays += _opened(buffer[: match.start()])
                del buffer[: match.start()]
                scanned = 1
            depth += (landmark == ord("{")) - (landmark == ord("}"))
            if depth > 1000:
                raise NqError.at(f"{name}:{line}", limits.TOO_DEEP)
            if depth == 0:
                yield line, (b'{"id":%b,' % key if is_keyed else b"{") + buffer[1:scanned]
                line += buffer.count(b"\n", 0, scanned)
                del buffer[:scanned]
                scanned = 0
        if len(buffer) > limits.RECORD_BYTES:
            raise NqError.at(f"{name}:{line}", limits.TOO_LARGE)
    if buffer.strip(b"[], \t\r\n"):
        raise NqError.at(f"{name}:{line}", "broken JSON: the file ends inside a record")
    if open_arrays + _opened(buffer) > 0:
        raise NqError.at(f"{name}:{line}", "broken JSON: the file ends inside its array")


def _opened(between_records: bytearray) -> int:
    return between_records.count(b"[") - between_records.count(b"]")


def _parquet_rows(name: str, stream: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    import pyarrow.parquet  # Only here, since it takes 0.1 s and 40 MB in each process.

    number = 0
    try:
        file = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        leaves = (file.schema.column(index).path for index in range(len(file.schema)))
        columns = [leaf for leaf in leaves if not leaf.startswith(_UNREAD)]
        for batch in file.iter_batches(batch_size=8, columns=columns, use_threads=False):
            for row in batch.to_pylist():
                number += 1
                yield number, msgspec.json.encode(row, enc_hook=str)
    except (pyarrow.ArrowException, UnicodeDecodeError, OverflowError) as error:
        raise NqError.at(
            f"{name}:{number + 1}", f"the Parquet is cut off or damaged: {error}"
        ) from None
