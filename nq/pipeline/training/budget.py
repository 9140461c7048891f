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
        if recipe.hardware.packing:  # Counting would read every record.
            return Schedule(training.epochs, steps, None)
        taken = np.minimum(np.arange(steps + 1) * training.batch_size, total)
        return Schedule(training.epochs, steps, (taken * _row_positions(recipe)).tolist())

    spent = [0]
    for rows in _rows_of_batches(recipe, folder, manifest):
        after = spent[-1] + rows * _row_positions(recipe)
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
    """More than these records hold: enough, unless packing makes the windows cheaper."""
    training = recipe.training
    if not training.positions:
        return training.epochs
    wanted = training.steps_for(training.positions // _row_positions(recipe)) * training.batch_size
    per_epoch = np.mean([epoch.windows for epoch in manifest.epochs])
    return max(2 * len(manifest.epochs), math.ceil((wanted + training.batch_size) / per_epoch))


def _row_positions(recipe: Recipe) -> int:
    return recipe.max_length * len(recipe.encoders)


def _rows_of_batches(recipe: Recipe, folder: str, manifest: Manifest) -> Iterator[int]:
    """The encoder's rows that each whole batch fills."""
    size, length = recipe.training.batch_size, recipe.max_length
    if not recipe.hardware.packing:
        yield from [size] * (sum(epoch.windows for epoch in manifest.epochs) // size)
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
        with on_this_host():
            last = int(offsets(np.array(batch, np.int32)).numpy().max())
        yield last // length + 1
