"""Reads a model folder's gin files as data, since the folder may be someone else's."""

import contextlib
import os
from collections.abc import Iterator, Mapping

from nq.config import resolve
from nq.inference import _folder_files
from nq.system import files
from nq.system.errors import NqError, Untrusted


def read(
    path: str, listed: Mapping[str, str], name: str, allow_imports: bool
) -> list[resolve.Binding]:
    own = _folder_files.current(path, listed, name)

    def check(file: str) -> None:
        if file != own or name not in listed:
            check_own(file, path)
        elif not _folder_files.is_own(file, path):  # With a checksum, it may lie anywhere.
            _folder_files.check(path, listed, name)

    if not files.exists(own):
        _folder_files.check(path, listed, name)
    try:
        bindings = resolve.read_stored(own, None if allow_imports else check)
    except Untrusted:
        raise
    except NqError:
        _folder_files.check(path, listed, name)  # Damage is the likelier cause.
        raise
    _folder_files.check(path, listed, name)
    return bindings


def check_own(file: str, folder: str) -> None:
    if not _folder_files.is_own(file, folder):
        raise Untrusted(f"{file}: lies outside the model folder")


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """Settings that do not work together have no one line."""
    try:
        yield
    except NqError as error:
        is_placed = str(error).startswith(os.path.dirname(path))
        raise error if is_placed else NqError(f"{path}: {error}") from None
