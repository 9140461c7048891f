"""How much disk records and training take. docs/tpu.md has the figures for all of NQ."""

import contextlib
import dataclasses
import itertools
import math

from nq.data.readers import formats
from nq.data.readers.containers import read_records
from nq.data.readers.reading import Source
from nq.data.records import writer
from nq.data.records.page_records import RecordMaker
from nq.recipes.recipe import Recipe
from nq.system import disk, files
from nq.system.disk import DiskNeed
from nq.system.errors import MachineError, NqError

_SAMPLE_BYTES = 16 << 20  # of the input as it is stored
_SAMPLE_PAGES = 200
_MOST_GROWTH = 100  # No input gives more than this many times its size in records.
_FRAMING = 16  # bytes around each record of a shard
_ROW = 70  # bytes beside each record in the shuffle file, its index included


def weights_bytes(recipe: Recipe) -> int:
    """In float32, to about 1%."""
    return 4 * sum(
        encoder.num_parameters + encoder.max_positions * encoder.hidden_size
        for encoder in recipe.encoders
    )


def for_training(recipe: Recipe, model_dir: str, has_dev: bool, saved: int = 0) -> DiskNeed:
    """Two checkpoints and the best weights. `saved` bytes of them are there already."""
    weights = weights_bytes(recipe)
    checkpoint = round(weights * (1 + recipe.training.state_per_weight))
    return DiskNeed(model_dir, weights - saved, 2 * checkpoint + weights * has_dev - weights)


def for_records(maker: RecordMaker, source: Source, folder: str) -> list[DiskNeed]:
    """Nothing, if the disks plainly have room."""
    free = min(map(disk.free_bytes, (folder, files.scratch_folder(folder))))
    has_room = _MOST_GROWTH * sum(map(files.size, source.paths)) < free
    return [] if has_room else sampled_for_records(maker, source, folder)


def sampled_for_records(maker: RecordMaker, source: Source, folder: str) -> list[DiskNeed]:
    """Scaled up from the first pages."""
    scratch, size = files.scratch_folder(folder), sum(map(files.size, source.paths))
    texts, share = _first_records(source.paths[0], size)
    count = min(len(texts) / share, source.max_examples or math.inf)
    sample, one_epoch = [], dataclasses.replace(maker, epochs=1)
    for text in texts[:: math.ceil(len(texts) / _SAMPLE_PAGES) or 1]:
        with contextlib.suppress(NqError):  # The real pass reports a bad record.
            sample.append(one_epoch(formats.parse_example(text)))
    records = [record for page in sample for record in page.records]
    answers = [record.serialized for record in records if record.label]
    empty = [record.serialized for record in records if not record.label]
    quota = maker.sampler.quota(len(answers))
    if quota and maker.sampler.can_boost(maker.boost):  # It draws again until it has enough.
        empty += ((empty or answers) * quota)[: max(0, quota - len(empty))]
    kept = answers + empty[:quota]
    held_out = [page.held_out for page in sample if page.held_out]
    shards = maker.epochs * sum(len(record) + _FRAMING for record in kept) + sum(map(len, held_out))
    shuffled = maker.epochs * sum(len(writer.compress(record)) + _ROW for record in answers + empty)
    shuffled += sum(len(writer.compress(page)) for page in held_out)
    scale = count / max(1, len(sample))
    begun = disk.used_bytes(files.partial_path(scratch, writer.SHUFFLE_FILE))
    return [DiskNeed(folder, scale * shards), DiskNeed(scratch, 0, scale * shuffled - begun)]


def _first_records(path: str, size: int) -> tuple[list[bytes], float]:
    """Some records, and their share of an input of `size` bytes."""
    positions, texts = [1], []
    try:
        for record in itertools.takewhile(
            lambda _: positions[-1] <= _SAMPLE_BYTES, read_records(path, positions.append)
        ):
            texts.append(record.text)
    except MachineError:
        raise
    except NqError:
        return [], 1.0
    return texts, min(positions[-1], _SAMPLE_BYTES) / max(1, size)
