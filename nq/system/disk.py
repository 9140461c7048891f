"""Refuses work that the disk cannot hold, before any time is spent on it."""

import collections
import itertools
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from nq.system import files
from nq.system._retries import retried
from nq.system.errors import NqError

_OVERRIDE = "NQ_SKIP_DISK_CHECK"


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
            disks[_nearest(need.folder).stat().st_dev].append(need)
    for size, folder in map(peak, disks.values()):
        if size > (free := free_bytes(folder)):
            raise NqError(
                f"{folder}: the work needs about {readable(size)} on this disk, and"
                f" {readable(free)} is free; make room or choose another folder ({_OVERRIDE}=1"
                " skips this check)"
            )


def peak(needs: Sequence[DiskNeed]) -> tuple[float, str]:
    """The most that is on one disk at once, and the folder that is then being written."""
    kept = itertools.accumulate(need.kept for need in needs)
    sizes = ((size + need.working, need.folder) for size, need in zip(kept, needs, strict=True))
    return max(sizes, default=(0, ""))


def free_bytes(folder: str) -> float:
    if files.is_remote(folder):
        return float("inf")
    usage = shutil.disk_usage(_nearest(folder))
    return usage.free if usage.total else float("inf")  # Some mounts report no size.


@retried("read")
def used_bytes(path: str) -> int:
    """Of a local file or folder."""
    found = () if files.is_remote(path) else (Path(path), *Path(path).rglob("*"))
    return sum(one.stat().st_size for one in found if one.is_file())


def readable(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def _nearest(folder: str) -> Path:
    path = Path(folder).absolute()
    return next(one for one in (path, *path.parents) if one.exists())
