"""Opens a file, compressed or not, tells a PDF or an office file, and decodes text."""

import codecs
import contextlib
import errno
import io
import itertools
import lzma
import re
import shlex
import sys
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, AnyStr, Literal, NamedTuple

from isal import isal_zlib
from xopen import xopen

from nq.data.documents import limits
from nq.system import files
from nq.system.errors import MachineError, NqError, located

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


class _Kind(NamedTuple):
    name: str
    read_as: Literal["pdf", "docx", "xlsx"]
    needs_converting: bool = True


ZIP, _OLD_OFFICE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_BY_OPENING = {
    rb"(?:\xef\xbb\xbf)?\s*%PDF": _Kind("a PDF", "pdf", False),
    rb"\{\\rtf": _Kind("an RTF document", "docx"),
}
_BY_STREAM = {  # of an old office file
    "WordDocument": _Kind("a Word document in the old format", "docx"),
    "PowerPoint Document": _Kind("a PowerPoint presentation", "pdf"),
    "Workbook": _Kind("an Excel workbook in the old format", "xlsx"),
}
_BY_MEMBER = {
    r"word/document\d*\.xml": _Kind("a Word document", "docx", False),
    r"xl/workbook\.xml": _Kind("an Excel workbook", "xlsx", False),
    r"xl/workbook\.bin": _Kind("a binary Excel workbook", "xlsx"),
    r"ppt/presentation\.xml": _Kind("a PowerPoint presentation", "pdf"),
}
_BY_OPEN_DOCUMENT_TYPE = {
    b"opendocument.text": _Kind("an OpenDocument text", "docx"),
    b"opendocument.spreadsheet": _Kind("an OpenDocument spreadsheet", "xlsx"),
}
_BINARY = re.compile(b"|".join([ZIP, _OLD_OFFICE, *_BY_OPENING]))


def read_whole(path: str, is_page: bool = False) -> bytes:
    """The content of one file, which may be compressed or alone in an archive."""
    limit = limits.DOCUMENT_BYTES if is_page else limits.RECORD_BYTES
    with files.reading(path) as file:
        try:
            contents = [
                _read(path, stream, limits.BINARY_BYTES if _is_binary(stream) else limit)
                for _, stream in itertools.islice(archive_members(path, file, is_page), 2)
            ]
        except DAMAGE_ERRORS as error:
            raise read_error(error, path, path) from None
    if len(contents) != 1:
        raise NqError.at(path, "is an archive that does not hold exactly one file", "unpack it")
    return contents[0]


def read_error(error: Exception, path: str, where: str) -> NqError:
    # Decompressors raise OSError too, but with no number. A bad offset in an archive gives EINVAL.
    if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
        return MachineError.at(path, f"cannot be read ({error.strerror})", "saved work is kept")
    return NqError.at(where, f"the file is cut off or damaged: {error}")


def archive_members(
    path: str, file: IO[bytes], is_page: bool = False
) -> Iterator[tuple[str, io.BufferedReader]]:
    """A PDF, DOCX or XLSX is one member. Only a workbook may be other than a page."""
    is_archive = _kind(file) is None and zipfile.is_zipfile(file)
    file.seek(0)
    if not is_archive:
        with _opened(path, file, is_page) as stream:
            yield path, stream
        return
    with zipfile.ZipFile(file) as archive:
        for name in sorted(archive.namelist()):
            if not name.endswith("/") and not re.search(r"(^|/)(__MACOSX/|\.[^./])", name):
                try:
                    member = archive.open(name)
                except RuntimeError as error:  # a password, or a method that Python lacks
                    raise NqError.at(path, error, "unpack it first") from None
                with member, _opened(f"{path}/{name}", member, is_page) as stream:
                    yield f"{path}/{name}", stream


def binary_format(content: bytes) -> Literal["pdf", "docx", "xlsx"] | None:
    """Tells it by the content, and refuses an office file that would unpack to too much."""
    kind = _kind(file := io.BytesIO(content))
    if kind is None or kind.needs_converting:
        return None
    if kind.read_as != "pdf":
        members = zipfile.ZipFile(file).infolist()
        text = [member for member in members if member.filename.endswith((".xml", ".rels"))]
        for parts, limit in ((text, limits.RECORD_BYTES), (members, 2 * limits.BINARY_BYTES)):
            if sum(part.file_size for part in parts) > limit:
                raise NqError(f"is over the limit of {limit >> 20} MiB when unpacked", "split it")
    return kind.read_as


@contextlib.contextmanager
def _opened(path: str, file: IO[bytes], is_page: bool) -> Iterator[io.BufferedReader]:
    with xopen(file, "rb", threads=0) as decompressed:
        stream: io.BufferedReader = io.BufferedReader(decompressed, BLOCK)  # type: ignore[arg-type]
        if _is_binary(stream):
            content = _read(path, stream, limits.BINARY_BYTES)
            _check_readable(path, content, is_page)
            stream = io.BufferedReader(io.BytesIO(content), BLOCK)
        yield stream


def _is_binary(stream: io.BufferedReader) -> bool:
    return bool(_BINARY.match(stream.peek(1)))


def _read(path: str, stream: io.BufferedReader, limit: int) -> bytes:
    if len(content := stream.read(limit + 1)) > limit:
        raise NqError.at(path, f"is over the limit of {limit >> 20} MiB")
    return content


def _kind(file: IO[bytes]) -> _Kind | None:
    opening = file.read(100)
    for pattern, kind in _BY_OPENING.items():
        if re.match(pattern, opening):
            return kind
    if opening.startswith(_OLD_OFFICE):  # It may hold a zip.
        content = file.read(limits.BINARY_BYTES)
        kinds = (kind for name, kind in _BY_STREAM.items() if name.encode("utf-16-le") in content)
        return next(kinds, _Kind("an old Microsoft Office file", "pdf"))
    if not (opening.startswith(ZIP) and zipfile.is_zipfile(file)):
        return None
    names = zipfile.ZipFile(file).namelist()
    if "META-INF/manifest.xml" in names:
        kinds = (kind for name, kind in _BY_OPEN_DOCUMENT_TYPE.items() if name in opening)
        return next(kinds, _Kind("an OpenDocument file", "pdf"))
    for member, kind in _BY_MEMBER.items():
        if any(re.fullmatch(member, name) for name in names):
            return kind
    return None


def _check_readable(path: str, content: bytes, is_page: bool) -> None:
    if content.startswith(_OLD_OFFICE) and "EncryptedPackage".encode("utf-16-le") in content:
        raise NqError.at(path, "is an office file with a password", "save a copy without one")
    if not (kind := _kind(io.BytesIO(content))):
        return
    is_wanted = is_page or kind.read_as == "xlsx"
    if is_wanted and not kind.needs_converting:
        with located(path):
            binary_format(content)
        return
    quoted = shlex.quote(f"./{path}" if path.startswith("-") else path)
    target = kind.read_as if is_wanted or kind.read_as == "pdf" else "'txt:Text (encoded):UTF8'"
    command = f"libreoffice --headless --convert-to {target} {quoted}"
    if kind.name == "a PDF":
        command = f"pdftotext {quoted}"
    problem = "nq does not read" if is_wanted else "is neither CSV nor JSON"
    raise NqError.at(path, f"is {kind.name}, which {problem}", f"convert it with: {command}")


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
