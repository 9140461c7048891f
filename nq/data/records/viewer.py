"""Training windows as text, with their labels marked."""

import os
from collections.abc import Iterator, Sequence

import msgspec

from nq.data.example import AnswerType
from nq.data.records.manifest import FILE_NAME, Manifest
from nq.system import checksums, files
from nq.system.errors import NqError
from nq.system.runtime import on_this_host

Features = dict[str, list[int]]
# Features that hold positions: a mark goes before an opener's, and after a closer's.
_OPENERS = {"long_start": "[[long: ", "short_starts": "[[short: "}
_CLOSERS = {"short_ends": " :short]]", "long_end": " :long]]"}
_NO_TARGETS = ("example_id", "input_ids", "roles", "answer_type")
_CURE = "repeat the command that made the records"


def read_windows(folder: str, manifest: Manifest, epoch: int) -> Iterator[Features]:
    """In the order of training. Epochs count from 1."""
    import tensorflow as tf

    if epoch > len(manifest.epochs):
        raise NqError.at(folder, f"holds only {len(manifest.epochs)} epoch(s)")
    for shard in manifest.epochs[epoch - 1].shards:
        path = os.path.join(folder, shard.name)
        if not files.exists(path) or files.size(path) != shard.bytes:
            raise NqError.at(path, "the shard is missing or cut off", _CURE)
        try:
            with on_this_host():
                records = tf.data.TFRecordDataset(path).as_numpy_iterator()
            for record in records:
                features = tf.train.Example.FromString(record).features.feature
                yield {name: list(features[name].int64_list.value) for name in sorted(features)}
        except tf.errors.DataLossError:
            raise NqError.at(path, "the shard is corrupt", f"delete it, and {_CURE}") from None


def read_pieces(folder: str, manifest: Manifest) -> list[str]:
    path = os.path.join(folder, manifest.pieces_file)
    if problem := checksums.mismatch(path, manifest.checksums.get(manifest.pieces_file), FILE_NAME):
        raise problem.with_cure(_CURE)
    try:
        return msgspec.json.decode(files.read_bytes(path), type=list[str])
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise NqError.at(path, f"is damaged: {error}") from None


def label_of(window: Features) -> str:
    return AnswerType(window["answer_type"][0]).name.lower()


def show(window: Features, pieces: Sequence[str]) -> str:
    text = [pieces[piece] for piece in window["input_ids"]]
    for name, mark in reversed(_OPENERS.items()):
        for position in filter(None, window.get(name, ())):  # 0 is [CLS], for no answer.
            text[position] = f" {mark}{text[position].lstrip()}"
    for name, mark in _CLOSERS.items():
        for position in filter(None, window.get(name, ())):
            text[position] += mark
    targets = (f"{name}={values}" for name, values in window.items() if name not in _NO_TARGETS)
    return (
        f"== {window['example_id'][0]}: {label_of(window)}, {len(text)} pieces,"
        f" {' '.join(targets)}\n{''.join(text).strip()}"
    )
