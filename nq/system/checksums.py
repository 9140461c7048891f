"""Tells whether a file has changed: fingerprints of inputs, and checksums of what nq stores."""

import codecs
import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from nq.system import console, files
from nq.system.errors import Damaged
from nq.system.retries import retried

_OVERRIDE = "NQ_SKIP_CHECKSUMS"
IF_DELIBERATE = f"if the change is deliberate, set {_OVERRIDE}=1"
_BLOCK = 1 << 20
_SAMPLES = 256
_SMALL = 32 << 20  # Reading this much again costs less than remembering it.
_TEXT = (".csv", ".gin", ".json", ".jsonl", ".txt")
_by_stamp: dict[str, str] = {}


def content_fingerprint(paths: Iterable[str]) -> str:
    """Hashes every byte of some local or remote files."""
    paths = list(paths)
    sizes = list(map(files.size, paths))
    stamp = local_stamp(paths) if sum(sizes) > _SMALL else None
    if stamp in _by_stamp:
        return _by_stamp[stamp]
    digest = hashlib.sha256()
    with console.progress_bar("Checksum", total=sum(sizes), unit="B", unit_scale=True) as bar:
        for path, length in zip(paths, sizes, strict=True):
            digest.update(str(length).encode())
            with files.reading(path) as file:
                while block := file.read(_BLOCK):
                    digest.update(block)
                    bar.update(len(block))
    if stamp:
        _by_stamp[stamp] = digest.hexdigest()[:16]
    return digest.hexdigest()[:16]


def sampled_fingerprint(paths: Iterable[str]) -> str:
    """As `content_fingerprint`, but past 256 MiB of a file it hashes only 256 spaced blocks."""
    digest = hashlib.sha256()
    for path in paths:
        length = files.size(path)
        digest.update(str(length).encode())
        with files.reading(path) as file:
            for offset in range(0, length, max(_BLOCK, length // _SAMPLES)):
                file.seek(offset)
                digest.update(file.read(_BLOCK))
    return digest.hexdigest()[:16]


def is_sampled(paths: Iterable[str]) -> bool:
    """Whether `sampled_fingerprint` leaves any of their bytes out."""
    return any(files.size(path) // _SAMPLES > _BLOCK for path in paths)


def listed_fingerprint(paths: Iterable[str]) -> str | None:
    """From the sizes and times that a store lists. None where the content serves better.

    That is so for local files, for small ones, and in a store that keeps no times.
    """
    paths = list(paths)
    listed = {path: _listing(path) for path in paths if files.is_remote(path)}
    is_small = sum(length for length, _ in listed.values()) <= _SMALL
    if is_small or not all(time for _, time in listed.values()):
        return None
    return _hashed([listed.get(path) or content_fingerprint([path]) for path in paths])


def local_stamp(paths: Sequence[str]) -> str | None:
    """Changes with any write, even one that puts the file's time back. None if not on this disk."""
    if any(files.is_remote(path) or isinstance(path, files.InMemory) for path in paths):
        return None
    found = map(retried("read")(os.stat), paths)
    return _hashed(
        [(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in found]
    )


@retried("read")
def of_file(path: str) -> str:
    if not path.endswith(_TEXT):
        return content_fingerprint([path])
    with files.reading(path) as file:
        return of_text(file)


def of_text(lines: Iterable[bytes]) -> str:
    """It stays the same after Windows, or git there, has changed the line ends."""
    digest = hashlib.sha256()
    for line in lines:
        digest.update(line.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:16]


def are_skipped() -> bool:
    return os.environ.get(_OVERRIDE, "") not in ("", "0")


def mismatch(path: str, expected: str | None, listed_in: str) -> Damaged | None:
    """What is wrong with a stored file. With no checksum to expect, it only has to be there."""
    if not files.exists(path):
        return Damaged.at(path, "is missing")
    if expected is None or are_skipped() or of_file(path) == expected:
        return None
    return Damaged.at(path, f"does not match its checksum in {listed_in}")


def write_sha256sums(local_folder: str) -> None:
    """For a folder that is used without nq: `sha256sum --check SHA256SUMS` verifies it."""
    lines = []
    for path in sorted(filter(Path.is_file, Path(local_folder).rglob("*"))):
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while block := file.read(_BLOCK):
                digest.update(block)
        lines.append(f"{digest.hexdigest()}  {path.relative_to(local_folder)}\n")
    files.write_bytes(os.path.join(local_folder, "SHA256SUMS"), "".join(lines).encode())


@retried("read")
def _listing(path: str) -> tuple[int, int]:
    found = files.gfile().stat(path)
    return found.length, found.mtime_nsec


def _hashed(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
