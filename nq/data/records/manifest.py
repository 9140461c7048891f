"""What a folder of training records holds. Its manifest is written last, when it is complete."""

import os

import msgspec

from nq.system import console, files, stored
from nq.system.errors import NqError

FORMAT_VERSION = 1
FILE_NAME = "manifest.json"


class Shard(msgspec.Struct):
    name: str
    windows: int
    bytes: int


class Epoch(msgspec.Struct):
    shards: list[Shard]
    labels: dict[str, int]  # windows by answer type

    @property
    def windows(self) -> int:
        return sum(shard.windows for shard in self.shards)


class Manifest(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    fingerprint: str
    examples: int  # distinct ones read, those held out included
    held_out: int
    held_out_file: str | None
    pieces_file: str  # each id's text, for the viewer
    pages: dict[str, int]  # training pages by answer type
    unreachable: dict[str, int]  # gold answers by reason
    tokenizer_fingerprint: str
    settings: dict[str, str]
    epochs: list[Epoch]

    def file_names(self) -> list[str]:
        shards = [shard.name for epoch in self.epochs for shard in epoch.shards]
        return [*shards, *filter(None, (self.pieces_file, self.held_out_file))]

    def summary(self) -> str:
        rows: list[list] = [["pages", *self.pages.values(), sum(self.pages.values()), None]]
        for number, epoch in enumerate(self.epochs, 1):
            share = epoch.labels["none"] / max(1, epoch.windows)
            rows.append([f"windows, epoch {number}", *epoch.labels.values(), epoch.windows, share])
        lines = [console.table(rows, ["", *self.pages, "total", "empty share"])]
        lines.append(f"Unreachable gold answers: {sum(self.unreachable.values()):,}")
        lines += [f"  {count:,} {reason}" for reason, count in self.unreachable.items()]
        return "\n".join(lines)


def has_manifest(folder: str) -> bool:
    return files.exists(os.path.join(folder, FILE_NAME))


def read_manifest(folder: str) -> Manifest:
    if not has_manifest(folder):
        raise NqError(f"{folder}: holds no finished records; make them with nq.create_tfrecords")
    return stored.read(os.path.join(folder, FILE_NAME), Manifest, FORMAT_VERSION)


def write_manifest(folder: str, manifest: Manifest) -> None:
    stored.write(os.path.join(folder, FILE_NAME), manifest)


def damaged_shard(folder: str, manifest: Manifest) -> str | None:
    """The path of a shard that is missing or has the wrong size."""
    for shard in (shard for epoch in manifest.epochs for shard in epoch.shards):
        path = os.path.join(folder, shard.name)
        if not files.exists(path) or files.size(path) != shard.bytes:
            return path
    return None
