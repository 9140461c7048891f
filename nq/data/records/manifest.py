"""What a folder of training records holds. Its manifest is written last, when it is complete."""

import os
import re

import msgspec

from nq.data.windowing.windowing import QuestionForm
from nq.system import checksums, console, files, stored
from nq.system.errors import Damaged, NqError

FORMAT_VERSION = 1
FILE_NAME = "manifest.json"
_JOB_FILE = re.compile(r"[0-9a-f]{8}-(epoch\d+-\d+\.tfrecord|pieces\.json|questions\.bin)")
HELD_OUT = "held-out.jsonl"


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
    checksums: dict[str, str] = {}  # by file name; nq 0.1.0 wrote none
    input_checksum: str | None = None  # of a large input, whose fingerprint may be of samples
    question_form: QuestionForm = "unrecorded"
    questions_file: str | None = None  # the key of each question that is trained on

    @property
    def other_files(self) -> tuple[str | None, ...]:
        return self.pieces_file, self.questions_file, self.held_out_file

    def is_of(self, fingerprint: str, input_checksum: str | None) -> bool:
        """A checksum that is not known contradicts nothing."""
        known = {self.input_checksum, input_checksum} - {None}
        return self.fingerprint == fingerprint and len(known) <= 1

    def file_names(self) -> list[str]:
        shards = [shard.name for epoch in self.epochs for shard in epoch.shards]
        return [*shards, *filter(None, self.other_files)]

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
        names = files.names_in(folder) if files.is_folder(folder) else ()
        below = (os.path.join(folder, name) for name in names)
        if found := [path for path in below if files.is_folder(path) and has_manifest(path)]:
            raise NqError.at(folder, "holds a run's records", f"give one of {', '.join(found)}")
        raise NqError.at(folder, f"has no {FILE_NAME}", "make the records with nq.create_tfrecords")
    path = os.path.join(folder, FILE_NAME)
    manifest = stored.read(path, Manifest, FORMAT_VERSION)
    if any(os.path.basename(name) != name for name in manifest.file_names()):
        raise Damaged.at(path, "must list files of its own folder")
    return manifest


def manifest_to_replace(folder: str) -> Manifest | None:
    """None if it is missing or damaged. One with no records beside it is not ours, and raises."""
    try:
        return read_manifest(folder) if has_manifest(folder) else None
    except Damaged:
        if not any(map(_JOB_FILE.fullmatch, files.names_in(folder))):
            raise
        return None


def write_manifest(folder: str, manifest: Manifest) -> None:
    stored.write(os.path.join(folder, FILE_NAME), manifest)


def damaged_shard(folder: str, manifest: Manifest) -> str | None:
    """The path of a shard that is missing or changed.

    A remote one goes by its size, to spare a download. Training checks each record's CRC.
    """
    for shard in (shard for epoch in manifest.epochs for shard in epoch.shards):
        path = os.path.join(folder, shard.name)
        expected = None if files.is_remote(folder) else manifest.checksums.get(shard.name)
        if checksums.mismatch(path, expected, FILE_NAME) or files.size(path) != shard.bytes:
            return path
    return None


def damaged_file(folder: str, manifest: Manifest) -> str | None:
    """As `damaged_shard`, for all of the folder's files."""
    for name in filter(None, manifest.other_files):
        path, expected = os.path.join(folder, name), manifest.checksums.get(name)
        if checksums.mismatch(path, expected, FILE_NAME):
            return path
        if name == manifest.held_out_file and not expected and _lines(path) != manifest.held_out:
            return path
    return damaged_shard(folder, manifest)


def remove_unlisted(folder: str, manifest: Manifest) -> None:
    """Removes the files of earlier records, and those that a kill left."""
    for name in set(files.names_in(folder)) - set(manifest.file_names()):
        if _JOB_FILE.fullmatch(name):
            files.remove(os.path.join(folder, name))
    files.remove_leftovers(folder, rf"{_JOB_FILE.pattern}|held-out\.jsonl|manifest\.json")


def _lines(path: str) -> int:
    with files.reading(path) as file:
        return sum(line.endswith(b"\n") for line in file)
