"""Mined scores: a number for every candidate of every training page.

A folder holds `scores-NNNNN.npz` shards and, once it is complete, `manifest.json`. A shard has
`example_ids`, `counts` (candidates a page) and `scores`: float16 log-odds, page after page, with
-inf for a candidate that was not read.
"""

import functools
import io
import os
import re
from collections.abc import Sequence

import msgspec
import numpy as np

from nq.data.example import Example
from nq.system import files, stored
from nq.system.errors import Damaged, NqError

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
SHARD = re.compile(r"scores-([0-9a-f]{16})-\d+\.npz")
_CURE = "repeat the command that mined it"


class MinedManifest(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    fingerprint: str
    shards: int
    examples: int
    candidates: int
    seconds: float | None = None  # None if the work was resumed


class MinedScores:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        if not files.exists(os.path.join(folder, MANIFEST)):
            raise NqError.at(
                folder, f"has no {MANIFEST}, so no finished scores", "make them with nq.mine"
            )
        self.manifest = stored.read(os.path.join(folder, MANIFEST), MinedManifest, FORMAT_VERSION)

    def __reduce__(self) -> tuple:
        return MinedScores, (self.folder,)

    def check(self) -> None:
        """Reads every shard, so that a damaged one is not blamed on a page."""
        if len(self._pages) != self.manifest.examples:
            raise Damaged.at(f"{self.folder}/{MANIFEST}", "does not match its shards", _CURE)

    def of(self, example: Example) -> np.ndarray:
        scores = self._pages.get(example.example_id)
        if scores is None or len(scores) != len(example.candidates):
            raise NqError(f"{self.folder} has no scores for this page; mine the same files")
        return scores

    @functools.cached_property
    def _pages(self) -> dict[int, np.ndarray]:
        pages = {}
        for index in range(self.manifest.shards):
            pages.update(read_shard(shard_path(self.folder, self.manifest.fingerprint, index)))
        return pages


def sound_manifest(folder: str) -> MinedManifest | None:
    """None if it is missing or damaged. One with no scores beside it is not ours, and raises."""
    if not files.exists(os.path.join(folder, MANIFEST)):
        return None
    try:
        return MinedScores(folder).manifest
    except Damaged:
        if not any(map(SHARD.fullmatch, files.names_in(folder))):
            raise
        return None


def shard_path(folder: str, fingerprint: str, index: int) -> str:
    return os.path.join(folder, f"scores-{fingerprint}-{index:05d}.npz")


def write_shard(path: str, pages: Sequence[tuple[int, np.ndarray]]) -> None:
    with files.writing(path) as file:
        np.savez(
            file,
            example_ids=np.array([example_id for example_id, _ in pages], np.int64),
            counts=np.array([len(scores) for _, scores in pages], np.int32),
            scores=np.concatenate([scores for _, scores in pages]).astype(np.float16),
        )


def read_shard(path: str) -> dict[int, np.ndarray]:
    if not files.exists(path):
        raise Damaged.at(path, "is missing", _CURE)
    content = files.read_bytes(path)
    try:
        with np.load(io.BytesIO(content)) as shard:
            if shard.zip.testzip():
                raise ValueError("a checksum does not match")
            pages = np.split(shard["scores"], np.cumsum(shard["counts"])[:-1])
            return dict(zip(shard["example_ids"].tolist(), pages, strict=True))
    except MemoryError:
        raise
    except Exception as error:  # zipfile and NumPy have a dozen kinds for one wrong byte.
        raise Damaged.at(path, f"is damaged ({error})", _CURE) from None
