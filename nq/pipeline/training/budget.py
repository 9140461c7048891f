"""How many steps a stage takes, and how many piece positions its encoders spend on them."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nq.data.records import viewer
from nq.data.records.manifest import Manifest
from nq.recipes.recipe import Recipe
from nq.system._placement import on_this_host
from nq.system.errors import NqError


class Schedule(NamedTuple):
    epochs: int  # those that it reaches
    steps: int
    spent: list[int] | None  # the positions after 0, 1, ... steps; None if they were not counted


def plan_schedule(recipe: Recipe, folder: str, manifest: Manifest) -> Schedule | None:
    """None if the records end before the stage does."""
    training = recipe.training
    windows = list(itertools.accumulate(epoch.windows for epoch in manifest.epochs))
    if not training.positions:
        if len(windows) < training.epochs:
            return None
        total = windows[training.epochs - 1]
        steps = training.steps_for(total)
        if not _is_padded(recipe):  # Counting would read every record.
            return Schedule(training.epochs, steps, None)
        taken = np.minimum(np.arange(steps + 1) * training.batch_size, total)
        return Schedule(training.epochs, steps, (taken * _row_positions(recipe)).tolist())

    spent = [0]
    for positions in _positions_of_batches(recipe, folder, manifest):
        after = spent[-1] + positions * len(recipe.encoders)
        if after <= training.positions:
            spent.append(after)
        if after >= training.positions or len(spent) - 1 == training.max_steps:
            break
    else:
        return None
    if len(spent) == 1:
        raise NqError(
            f"TRAIN_POSITIONS leaves a stage {training.positions:,} positions, too few for one step"
        )
    steps = len(spent) - 1
    return Schedule(int(np.searchsorted(windows, steps * training.batch_size)) + 1, steps, spent)


def epochs_to_make(recipe: Recipe, manifest: Manifest) -> int:
    """More than these records hold: enough, unless packing or buckets make the windows cheaper."""
    training = recipe.training
    if not training.positions:
        return training.epochs
    wanted = training.steps_for(training.positions // _row_positions(recipe)) * training.batch_size
    per_epoch = np.mean([epoch.windows for epoch in manifest.epochs])
    return max(2 * len(manifest.epochs), math.ceil((wanted + training.batch_size) / per_epoch))


def _row_positions(recipe: Recipe) -> int:
    return recipe.max_length * len(recipe.encoders)


def _is_padded(recipe: Recipe) -> bool:
    """Whether every window takes a whole row of MAX_LENGTH."""
    return not recipe.hardware.packing and len(recipe.hardware.lengths(recipe.max_length)) == 1


def _positions_of_batches(recipe: Recipe, folder: str, manifest: Manifest) -> Iterator[int]:
    """The positions of the rows that each whole batch fills in one encoder."""
    size, length = recipe.training.batch_size, recipe.max_length
    if _is_padded(recipe):
        yield from [size * length] * (sum(epoch.windows for epoch in manifest.epochs) // size)
        return
    import tensorflow as tf

    from nq.modeling.packing import arrange

    offsets = tf.function(lambda lengths: arrange(lengths, length, size, size, 1)[1])
    lengths = (
        len(window["roles"])
        for epoch in range(1, len(manifest.epochs) + 1)
        for window in viewer.read_windows(folder, manifest, epoch)
    )
    while len(batch := list(itertools.islice(lengths, size))) == size:
        if not recipe.hardware.packing:
            buckets = np.array(recipe.hardware.lengths(length))
            yield int(buckets[buckets.searchsorted(batch)].sum())
            continue
        with on_this_host():
            last = int(offsets(np.array(batch, np.int32)).numpy().max())
        yield (last // length + 1) * length
