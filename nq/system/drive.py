"""Keeps a file on Google Drive until what replaces it has been uploaded.

Colab writes to a cache on the runtime's disk. A disconnect loses what is still there, while
deletions have long reached Drive. Nothing tells when one file is through, so that is taken to be
so after a flush, or after the longest delay that users report.
"""

import contextlib
import hashlib
import os
import time
from collections.abc import Sequence

import msgspec

from nq.system import files, stored
from nq.system.errors import Damaged

UPLOAD_SECONDS = 30 * 60
_FORMAT_VERSION = 1


class _Removal(msgspec.Struct, kw_only=True):
    format_version: int = _FORMAT_VERSION
    paths: list[str]
    replacements: list[str]


def is_safe(path: str) -> bool:
    """Whether the file is there, and would outlast this machine."""
    if not files.exists(path):
        return False
    if not files.is_on_drive(path):
        return True
    flushed = os.path.getmtime(_local("flushed")) if files.exists(_local("flushed")) else 0
    return os.path.getmtime(path) <= max(flushed, time.time() - UPLOAD_SECONDS)


def remove_once_safe(paths: Sequence[str], replacements: Sequence[str]) -> bool:
    """Removes them now if all the replacements are safe, and says so. If not, `tidy` will."""
    if all(map(is_safe, replacements)) or not any(map(files.exists, paths)):
        for path in paths:
            files.remove(path)
        return True
    removal = _Removal(
        paths=list(map(files.absolute, paths)), replacements=list(map(files.absolute, replacements))
    )
    stored.write(_local("removals", hashlib.sha256(repr(removal).encode()).hexdigest()), removal)
    return False


def tidy() -> list[str]:
    """Does the removals whose time has come. Returns the paths that still wait for an upload."""
    waiting = []
    for name in files.names_in(_local("removals")):
        note = _local("removals", name)
        with contextlib.suppress(Damaged):  # Repeating the command that left it does the same.
            removal = stored.read(note, _Removal, _FORMAT_VERSION)
            is_replaced = all(map(files.exists, removal.replacements))
            if is_replaced and not remove_once_safe(removal.paths, removal.replacements):
                waiting += removal.paths
                continue
        files.remove(note)
    return waiting


def after_flush(when: float) -> None:
    """Everything that was written before `when` has been uploaded."""
    files.write_bytes(_local("flushed"), b"")
    os.utime(_local("flushed"), (when, when))
    tidy()


def _local(*names: str) -> str:
    """Like Drive's cache, these notes end with the runtime."""
    return files.cache_folder("drive", *names)
