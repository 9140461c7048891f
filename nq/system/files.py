"""Paths, local or `scheme://`. Every write is atomic."""

import contextlib
import errno
import fcntl
import glob
import hashlib
import io
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from nq.system import retries, runtime
from nq.system.errors import NqError
from nq.system.retries import retried

PARTIAL = ".partial"
_BLOCK = 1 << 20
# As Colab mounts Google Drive: one's own, shared drives, and folders behind a shortcut.
_DRIVE_FOLDERS = {"MyDrive", "My Drive", "Shareddrives", ".shortcut-targets-by-id"}
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP)
_locked: set[str] = set()


class InMemory(str):
    """The name of a file that exists only as these bytes. It can be read like any other."""

    content: bytes

    def __new__(cls, name: str, content: bytes = b"") -> "InMemory":
        self = super().__new__(cls, name)
        self.content = content
        return self


def is_remote(path: str) -> bool:
    return "://" in path


def is_on_drive(path: str) -> bool:
    return not is_remote(path) and bool(_DRIVE_FOLDERS & set(Path(os.path.realpath(path)).parts))


def absolute(path: str) -> str:
    return path if is_remote(path) else os.path.abspath(path)


def with_home(path: str) -> str:
    """A shell leaves the ~ of --flag=~/path as it is. A folder that is named ~ is still found."""
    return path if os.path.exists(path) else os.path.expanduser(path)


def cache_folder(*names: str) -> str:
    return os.path.join(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "nq", *names
    )


def gfile() -> Any:
    runtime.prepare_tensorflow()
    import tensorflow as tf

    return tf.io.gfile


@retried("read")
def exists(path: str) -> bool:
    if is_remote(path):
        return gfile().exists(path)
    try:
        os.stat(path)
    except (OSError, ValueError) as error:
        # os.path.exists takes a failing disk, or a mount whose sign-in has lapsed, for "no".
        if isinstance(error, OSError) and error.errno not in _ABSENT:
            raise
        return False
    return True


def is_folder(path: str) -> bool:
    return gfile().isdir(path) if is_remote(path) else os.path.isdir(path)


@retried("read")
def size(path: str) -> int:
    if isinstance(path, InMemory):
        return len(path.content)
    return gfile().stat(path).length if is_remote(path) else os.path.getsize(path)


@retried("read")
def names_in(folder: str) -> list[str]:
    if not exists(folder):
        return []
    if is_remote(folder) and not is_folder(folder):  # gfile's isdir gives False when it fails.
        raise OSError(errno.EIO, "it is not listed as a folder")
    names = gfile().listdir(folder) if is_remote(folder) else os.listdir(folder)
    # Object stores mark folders with a slash, and some list everything below.
    return sorted({name.split("/")[0] for name in names})


@retried("written")
def make_folder(path: str) -> None:
    if is_remote(path):
        gfile().makedirs(path)
    else:
        os.makedirs(path or ".", exist_ok=True)


@retried("written")
def remove(path: str) -> None:
    """Removes a file or a whole folder, if it is there."""
    if is_on_drive(path) and not os.path.islink(path):
        # Drive counts a deleted file until its trash is emptied, so the file is emptied first.
        for file in (Path(path), *Path(path).rglob("*")):
            if file.is_file() and not file.is_symlink():
                os.truncate(file, 0)
    if not is_remote(path) and os.path.islink(path):
        os.remove(path)
    elif is_folder(path):
        (gfile().rmtree if is_remote(path) else shutil.rmtree)(path)
    elif exists(path):
        (gfile().remove if is_remote(path) else os.remove)(path)


def rename(source: str, target: str) -> None:
    make_folder(os.path.dirname(target))
    if is_remote(source) and is_folder(source):  # Not every file system can move a folder.
        for name in names_in(source):
            rename(os.path.join(source, name), os.path.join(target, name))
        remove(source)
    else:
        _move(source, target)


@retried("written")
def _move(source: str, target: str) -> None:
    try:
        if is_remote(source):
            gfile().rename(source, target, overwrite=True)
        else:
            os.replace(source, target)
    except Exception as error:
        # A store may do the move, and then fail to say so.
        if not retries.is_transient(error) or exists(source) or not exists(target):
            raise


def expand(patterns: Iterable[str]) -> list[str]:
    """The files named by paths, globs and folders. A pattern that names none is an error."""
    paths: list[str] = []
    for pattern in map(os.path.expanduser, patterns):
        if is_folder(pattern):
            names = [name for name in names_in(pattern) if not name.startswith(".")]
            found = [os.path.join(pattern, name) for name in names]
        elif exists(pattern):
            found = [pattern]
        else:
            found = sorted((gfile().glob if is_remote(pattern) else glob.glob)(pattern))
        found = [path for path in found if not is_folder(path)]
        if not found:
            cause = "matches no file" if glob.has_magic(pattern) else "no such file"
            raise NqError.at(pattern, "holds no file" if is_folder(pattern) else cause)
        paths += found
    return list(dict.fromkeys(paths))


class _Unnamed(io.RawIOBase):
    """A file as a standard stream with no name, so that only its content can tell its format."""

    def __init__(self, file: Any, path: str) -> None:
        self._file, self._path, self._length = file, path, size(path)
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        def read() -> int:
            self._file.seek(self._position)  # A failed read may have moved it.
            if hasattr(self._file, "readinto"):  # GFile has none.
                return self._file.readinto(buffer)
            data = self._file.read(len(buffer))
            buffer[: len(data)] = data
            return len(data)

        count = retries.retry(read, self._path, "read")
        self._position += count
        return count

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._length)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = position
        return position

    def tell(self) -> int:
        return self._position


@contextlib.contextmanager
def reading(path: str) -> Iterator[IO[bytes]]:
    if isinstance(path, InMemory):
        yield io.BufferedReader(_Unnamed(io.BytesIO(path.content), path), _BLOCK)
        return
    if not exists(path):
        raise NqError.at(path, "no such file")
    if not (is_remote(path) or stat.S_ISREG(os.stat(path).st_mode)):
        raise NqError.at(path, "is a folder or a pipe, but a file is needed")
    with gfile().GFile(path, "rb") if is_remote(path) else open(path, "rb", buffering=0) as file:
        yield io.BufferedReader(_Unnamed(file, path), _BLOCK)


@retried("read")
def read_bytes(path: str) -> bytes:
    with reading(path) as file:
        return file.read(size(path))


def read_text(path: str) -> str:
    """A UTF-8 file, without the byte-order mark and the line ends that Windows gives it."""
    return as_text(read_bytes(path), path)


def as_text(content: bytes, path: str) -> str:
    """As `read_text`, for a file's bytes."""
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise NqError.at(f"{path}:{line}", "is not UTF-8 text", "save it as UTF-8") from None


@contextlib.contextmanager
def staging(path: str) -> Iterator[str]:
    """Gives a local path to fill, which becomes `path` only if the block succeeds."""
    make_folder(os.path.dirname(path))
    beside = partial_path(*os.path.split(path))
    with tempfile.TemporaryDirectory() if is_remote(path) else contextlib.nullcontext() as scratch:
        local = os.path.join(scratch, "staged") if scratch else beside
        try:
            yield local
            if is_remote(path):
                retries.retry(lambda: gfile().copy(local, beside, overwrite=True), path, "written")
            rename(beside, path)
        finally:
            remove(beside)


@contextlib.contextmanager
def new_folder(path: str) -> Iterator[str]:
    """Gives a local folder to fill, which becomes `path` only if the block succeeds."""
    path = path.rstrip("/")
    if names_in(path):
        raise NqError.at(path, "is not empty", "delete it, or choose another folder")
    if is_remote(path):
        with tempfile.TemporaryDirectory() as local:
            yield local
            remove(path + PARTIAL)
            copy(local, path + PARTIAL)
            rename(path + PARTIAL, path)
    else:
        with exclusive(path), staging(os.path.abspath(path)) as local:
            remove(local)
            make_folder(local)
            yield local


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """Adds `path` to an OSError with no file name, such as that of a write to a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = path
        raise


@contextlib.contextmanager
def writing(path: str) -> Iterator[IO[bytes]]:
    with naming(path), staging(path) as local, open(local, "wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@retried("written")
def write_bytes(path: str, content: bytes) -> None:
    with writing(path) as file:
        file.write(content)


def copy(source: str, target: str) -> None:
    if is_folder(source):
        for name in names_in(source):
            copy(os.path.join(source, name), os.path.join(target, name))
    else:
        _copy_file(target, source)


@retried("written")
def _copy_file(target: str, source: str) -> None:
    with reading(source) as original, writing(target) as duplicate:
        shutil.copyfileobj(original, duplicate, _BLOCK)


def scratch_folder(folder: str) -> str:
    """Where unfinished work on `folder` is: there or, if it is remote, on the local disk."""
    if not is_remote(folder):
        return folder
    key = hashlib.sha256(folder.encode()).hexdigest()[:16]
    return os.path.join(tempfile.gettempdir(), f"nq-{os.getuid()}-{key}")


def scratch_path(folder: str, name: str) -> str:
    """A local file for unfinished work on `folder`, found again when a command is repeated."""
    make_folder(scratch_folder(folder))
    return partial_path(scratch_folder(folder), name)


def partial_path(folder: str, name: str) -> str:
    return os.path.join(folder, f".{name}{PARTIAL}")


def remove_leftovers(folder: str, pattern: str) -> None:
    """Removes the unfinished files whose final names would match, since a kill leaves them."""
    for name in names_in(folder):
        if re.fullmatch(rf"\.({pattern}){re.escape(PARTIAL)}", name):
            remove(os.path.join(folder, name))


def share_lock(folder: str) -> None:
    """Lets this process into a folder whose lock its parent holds."""
    _locked.add(os.path.realpath(folder))


@contextlib.contextmanager
def exclusive(folder: str) -> Iterator[None]:
    """Keeps other commands out of a local output folder, and leaves no empty one behind."""
    key = os.path.realpath(folder)
    if is_remote(folder) or key in _locked:
        yield
        return
    is_new = not exists(folder)
    if not is_new and not is_folder(folder):
        raise NqError.at(folder, "is a file, but a folder is needed for the output")
    make_folder(folder)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise NqError.at(folder, "another command is writing here", "wait for it to end") from None
    _locked.add(key)
    try:
        yield
    finally:
        _locked.remove(key)
        if is_new and exists(folder) and not names_in(folder):
            os.rmdir(folder)
        os.close(descriptor)
