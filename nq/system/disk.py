"""Refuses work that the disk cannot hold, and explains a disk that fills up all the same."""

import collections
import contextlib
import errno
import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nq.system import drive, files
from nq.system.errors import MachineError, NqError
from nq.system.retries import retried

_OVERRIDE = "NQ_SKIP_DISK_CHECK"
# TensorFlow and SQLite keep only the text of the system's error.
_FULL = re.compile("No space left on device|Disk quota exceeded|database or disk is full")


class DiskFull(MachineError, OSError):
    """An OSError too, as the failed write was."""


class DiskNeed(NamedTuple):
    folder: str
    kept: float  # bytes that stay when the work is done
    working: float = 0  # bytes more while it goes on


def check_space(needs: Iterable[DiskNeed]) -> None:
    """`needs` are in the order of the work. A remote store is taken to have room."""
    if os.environ.get(_OVERRIDE):
        return
    disks = collections.defaultdict(list)
    for need in needs:
        if not files.is_remote(need.folder):
            disks[_nearest_existing(need.folder).stat().st_dev].append(need)
    for size, folder in map(peak, disks.values()):
        # On Drive, new checkpoints begin only once a finished model's have gone.
        soon_free = sum(map(used_bytes, drive.tidy())) if files.is_on_drive(folder) else 0
        if size > (free := free_bytes(folder) + soon_free):
            raise NqError.at(
                folder,
                f"the work needs about {readable(size)} on this disk, and {readable(free)} is free"
                f" on {_mount(folder)}",
                f"make room or choose another folder ({_OVERRIDE}=1 skips this check)",
            )


@contextlib.contextmanager
def explaining_full(folder: str, need: Callable[[], str] = str) -> Iterator[None]:
    """Says which disk filled up while `folder` was written, and what `need()` says it takes."""
    try:
        yield
    except Exception as error:
        if isinstance(error, DiskFull) or not _FULL.search(str(error)):
            raise
        path = _failed_path(error, folder)
        usage, needed = shutil.disk_usage(_nearest_existing(path)), need()
        cause = "whose quota is used up" if "quota" in str(error) else "which filled up"
        cure = "make room, and run the same command again"
        if needed:
            cure = f"the work needs {needed}; {cure}"
        full = DiskFull.at(
            path,
            f"cannot be written to the disk at {_mount(path)}, {cause} ({readable(usage.free)} of"
            f" {readable(usage.total)} is free now)",
            cure,
        )
        full.errno = errno.ENOSPC
        raise full from None


def peak(needs: Sequence[DiskNeed]) -> tuple[float, str]:
    """The most that is on one disk at once, and the folder that is then being written."""
    kept = itertools.accumulate(need.kept for need in needs)
    sizes = ((size + need.working, need.folder) for size, need in zip(kept, needs, strict=True))
    return max(sizes, default=(0, ""))


def free_bytes(folder: str) -> float:
    if files.is_remote(folder):
        return float("inf")
    usage = shutil.disk_usage(_nearest_existing(folder))
    return usage.free if usage.total else float("inf")  # Some mounts report no size.


@retried("read")
def used_bytes(path: str) -> int:
    """Of a local file or folder."""
    if files.is_remote(path):
        return 0
    found = (Path(path), *Path(path).rglob("*"))
    return sum(file.stat().st_size for file in found if file.is_file())


def readable(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def _nearest_existing(folder: str) -> Path:
    path = Path(folder).absolute()
    return next(parent for parent in (path, *path.parents) if parent.exists())


def _failed_path(error: Exception, folder: str) -> str:
    if name := getattr(error, "filename", None):
        return str(name)
    if "database" in str(error):  # SQLite sorts in a temporary folder, which may be the full one.
        return min(files.scratch_folder(folder), tempfile.gettempdir(), key=free_bytes)
    return files.scratch_folder(folder)


def _mount(folder: str) -> Path:
    path = _nearest_existing(folder).resolve()
    return next(parent for parent in (path, *path.parents) if os.path.ismount(parent))
