"""Opens a file, compressed or not, and decodes its text. Office files are refused by name."""

import codecs
import contextlib
import errno
import io
import itertools
import lzma
import os
import re
import shlex
import sys
import zipfile
import zlib
from collections.abc import Collection, Iterator
from typing import IO, AnyStr

from isal import isal_zlib
from xopen import xopen

from nq.data.documents import limits
from nq.system import files
from nq.system.errors import MachineError, NqError

BLOCK = 1 << 20


DAMAGE_ERRORS: tuple = (
    EOFError,
    OSError,
    zlib.error,
    isal_zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    NotImplementedError,  # a zip's version
    UnicodeDecodeError,  # a name in a zip
    # xopen has imported whichever of these is installed.
    *(
        sys.modules[name].ZstdError
        for name in ("backports.zstd", "zstandard")
        if name in sys.modules
    ),
)

_OLD_OFFICE = b"\xd0\xcf\x11\xe0"
_BY_OPENING = {b"%PDF": "a PDF", b"{\\rtf": "an RTF document"}
_BY_SUFFIX = {".doc": "a Word document", ".xls": "an Excel workbook"}
_BY_MEMBER = {
    "word/document.xml": "a Word document",
    "xl/workbook.xml": "an Excel workbook",
    "xl/workbook.bin": "an Excel workbook",
    "ppt/presentation.xml": "a PowerPoint presentation",
    "META-INF/manifest.xml": "an OpenDocument file",
}


def read_whole(path: str, limit: int | None = None, convert_to: str = "csv") -> bytes:
    """The content of one file, which may be compressed or alone in an archive.

    `convert_to` is the format to recommend for an office file.
    """
    limit = limit or limits.RECORD_BYTES
    with files.reading(path) as file:
        try:
            members = itertools.islice(archive_members(path, file, convert_to), 2)
            contents = [stream.read(limit + 1) for _, stream in members]
        except DAMAGE_ERRORS as error:
            raise read_error(error, path, path) from None
    if len(contents) != 1:
        raise NqError.at(path, "is an archive that does not hold exactly one file", "unpack it")
    if len(contents[0]) > limit:
        raise NqError.at(path, f"is over the limit of {limit >> 20} MiB")
    return contents[0]


def read_error(error: Exception, path: str, where: str) -> NqError:
    # Decompressors raise OSError too, but with no number. A bad offset in an archive gives EINVAL.
    if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
        return MachineError.at(path, f"cannot be read ({error.strerror})", "saved work is kept")
    return NqError.at(where, f"the file is cut off or damaged: {error}")


def archive_members(
    path: str, file: IO[bytes], convert_to: str = "csv"
) -> Iterator[tuple[str, io.BufferedReader]]:
    _refuse_by_opening(path, file.read(8), convert_to)  # An old Word file may hold a zip.
    is_archive = zipfile.is_zipfile(file)
    file.seek(0)
    if not is_archive:
        with _decompressed(file) as stream:
            yield path, stream
        return
    with zipfile.ZipFile(file) as archive:
        _refuse_by_members(path, archive.namelist(), convert_to)
        for name in sorted(archive.namelist()):
            if not name.endswith("/") and not re.search(r"(^|/)(__MACOSX/|\.[^./])", name):
                try:
                    member = archive.open(name)
                except RuntimeError as error:  # a password, or a method that Python lacks
                    raise NqError.at(path, error, "unpack it first") from None
                with member, _decompressed(member) as stream:
                    yield f"{path}/{name}", stream


@contextlib.contextmanager
def _decompressed(file: IO[bytes]) -> Iterator[io.BufferedReader]:
    with xopen(file, "rb", threads=0) as stream:
        yield io.BufferedReader(stream, BLOCK)  # type: ignore[arg-type]


def _refuse_by_opening(path: str, opening: bytes, convert_to: str) -> None:
    if opening.startswith(_OLD_OFFICE):
        suffix = os.path.splitext(path)[1].lower()
        _refuse(path, _BY_SUFFIX.get(suffix, "a Word or Excel file"), convert_to)
    for prefix, kind in _BY_OPENING.items():
        if opening.startswith(prefix):
            _refuse(path, kind, convert_to)


def _refuse_by_members(path: str, names: Collection[str], convert_to: str) -> None:
    """Today's office files are zip archives."""
    for name, kind in _BY_MEMBER.items():
        if name in names:
            _refuse(path, kind, convert_to)


def _refuse(path: str, kind: str, convert_to: str) -> None:
    quoted = shlex.quote(f"./{path}" if path.startswith("-") else path)
    if kind == "a PDF":
        command = f"pdftotext {quoted}"
    else:
        # 44, 34 and 76 are LibreOffice's codes for commas, quotes and UTF-8.
        target = "'csv:Text - txt - csv (StarCalc):44,34,76'" if convert_to == "csv" else convert_to
        command = f"libreoffice --headless --convert-to {target} {quoted}"
    what = "neither HTML nor plain text" if convert_to == "html" else "neither CSV nor JSON"
    raise NqError.at(path, f"is {kind}, which is {what}", f"convert it with: {command}")


def decode_html(content: bytes, path: str, content_type: str | None = None) -> str:
    """By a browser's rules, but a file that names no encoding must be UTF-8 or Western."""
    from w3lib import encoding

    if (
        encoding.read_bom(content)[0]
        or encoding.http_content_type_encoding(content_type)
        or encoding.html_body_declared_encoding(content)
    ):
        return encoding.html_to_unicode(content_type, content)[1]
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        name, text = encoding.html_to_unicode(content_type, content)
        # UTF-8 with a stray byte is guessed to be anything, and Western text often Slavic.
        if name == "cp1252" and content.decode(errors="ignore").isascii():
            return text
        line = len((content[: error.start] + b".").splitlines())
        raise NqError.at(
            f"{path}:{line}",
            f"the byte 0x{content[error.start]:02X} is not UTF-8, and the file names no other"
            " encoding",
            "save it as UTF-8",
        ) from None


def decode_text(content: bytes, path: str) -> str:
    """Outside HTML, a <meta> tag is only quoted, so it is hidden from the decoder."""
    hidden = re.sub(rb"(?i)<(?=meta|\?xml)", b"<\x01", content)
    return decode_html(hidden, path).replace("<\x01", "<")


def rough_text(content: bytes) -> str:
    """Enough to tell a format by, from any bytes."""
    from w3lib import encoding

    return encoding.html_to_unicode("text/plain; charset=utf-8", content)[1]


def without_byte_order_mark(line: AnyStr) -> AnyStr:
    """For text that is read a line at a time. In files that were joined, each part has a mark."""
    return line.removeprefix(codecs.BOM_UTF8) if isinstance(line, bytes) else line.strip("\ufeff")
