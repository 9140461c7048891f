"""A step's memory and time on a TPU, by arithmetic, for when the compiler is not there.

The constants were set by the compiler's figures for BERT-large on a v5e. test_estimates.py has
those figures, and the error on others. Other generations are scaled by their peak rate alone.
"""

from collections.abc import Sequence

import numpy as np

from nq.devices.hardware import Hardware
from nq.devices.tpu import GENERATIONS
from nq.devices.tpu_compiler import Cost, TpuType
from nq.modeling.encoders import Encoder
from nq.recipes.recipe import Recipe
from nq.training.batch_plan import BatchPlan
from nq.training.settings import AdamW

MARGIN = 0.05  # An estimate this near the chip's memory, on either side, decides nothing.

# Bytes
_PER_TRAINED_WEIGHT = 7.4  # without the optimizer's state
_PER_SUMMED_GRADIENT = 10.0  # more, if a step has several passes
_PER_FIXED_WEIGHT = 6.0
_PER_ACTIVATION = 1.42  # in bfloat16; the compiler recomputes some
# Seconds
_UPDATE_PER_WEIGHT = 4.0e-11
_PER_DENSE_PRODUCT = 3.95e-14  # one weight at one position, forward and back
_PER_ATTENTION_SCORE = 2.85e-11
_UNPACKING_PER_VALUE = 1.9e-9  # the gradient of spreading a packed window out for the head
_FORWARD_SHARE = 0.46
_LONGEST_TRIED = 512


def training_cost(
    recipe: Recipe, teacher: Recipe | None, hardware: Hardware, plan: BatchPlan, tpu: TpuType
) -> Cost:
    encoders, length = recipe.encoders, recipe.max_length
    teachers = teacher.encoders if teacher else ()
    trained = encoders if recipe.training.trainable == "all" else ()
    fixed = teachers if trained else encoders + teachers
    rows = plan.packed_rows or plan.micro_batch
    per_weight = _PER_TRAINED_WEIGHT + _PER_SUMMED_GRADIENT * (plan.passes > 1)
    memory = per_weight * _weights(trained) + _PER_FIXED_WEIGHT * _weights(fixed)
    memory += optimizer_state(recipe)
    # Only what is trained keeps the activations of every layer.
    is_checkpointed = bool(hardware.gradient_checkpointing)
    kept = sum(encoder.kept_activations(length, is_checkpointed) for encoder in trained)
    memory += rows * _bytes(kept + _passing_activations(fixed, length), hardware)
    forward_only = _row_seconds([*fixed, *trained] if is_checkpointed else fixed, length)
    per_pass = rows * (_row_seconds(trained, length) + _FORWARD_SHARE * forward_only)
    if plan.packing:
        per_pass += (
            plan.windows_per_pass * _UNPACKING_PER_VALUE * length * recipe.encoder.hidden_size
        )
    update = _UPDATE_PER_WEIGHT * _weights(trained)
    seconds = (update, per_pass) if plan.passes > 1 else (update + per_pass, 0.0)
    return _cost(memory, *seconds, tpu)


def optimizer_state(recipe: Recipe) -> float:
    """In bytes."""
    return 4 * recipe.training.state_per_weight * _weights(recipe.encoders)


def prediction_cost(recipe: Recipe, hardware: Hardware, tpu: TpuType) -> Cost:
    encoders, length, rows = (
        recipe.encoders,
        recipe.prediction_length,
        hardware.predict_batch_size or 1,
    )
    memory = (4 if hardware.precision == "float32" else 2) * _weights(encoders)
    memory += rows * _bytes(_passing_activations(encoders, length), hardware)
    per_row = _row_seconds(encoders, length)
    return _cost(memory, _FORWARD_SHARE * rows * per_row, 0.0, tpu)


def share_in_buckets(
    recipe: Recipe, lengths: np.ndarray, batch: int = 1, at_once: int = 1
) -> float:
    """The time of such windows in their buckets, as a share of their time at MAX_LENGTH.

    Each `batch` is sorted, and then `at_once` windows wait for the longest of them.
    """
    buckets = recipe.hardware.lengths(recipe.max_length)
    seconds = np.array([_row_seconds(recipe.encoders, length) for length in buckets])
    drawn = np.random.default_rng(0).choice(lengths, [1000, batch])
    longest = -np.sort(-drawn, axis=1)[:, ::at_once]
    return float(seconds[np.searchsorted(buckets, longest)].mean() / seconds[-1])


def is_extrapolated(recipe: Recipe) -> bool:
    """Whether it is unlike any step that the constants were set by or tried on."""
    is_other = any(
        encoder.model_family.scores_per_position(encoder, _LONGEST_TRIED) != _LONGEST_TRIED
        for encoder in recipe.encoders
    )
    is_other |= not isinstance(recipe.training.optimizer, AdamW)
    is_checkpointed = bool(recipe.hardware.gradient_checkpointing)
    return is_other or is_checkpointed or recipe.max_length > _LONGEST_TRIED


def _weights(encoders: Sequence[Encoder]) -> int:
    return sum(encoder.num_parameters for encoder in encoders)


def _passing_activations(encoders: Sequence[Encoder], length: int) -> float:
    """Those of one row, if it needs no gradient."""
    return sum(2 * encoder.activations_per_layer(length) for encoder in encoders)


def _bytes(values: float, hardware: Hardware) -> int:
    return round(values * _PER_ACTIVATION * (2 if hardware.precision == "float32" else 1))


def _row_seconds(encoders: Sequence[Encoder], length: int) -> float:
    """Forward and back."""
    return sum(
        encoder.depth
        * length
        * (
            _PER_DENSE_PRODUCT * encoder.model_family.weights_per_layer(encoder)
            + _PER_ATTENTION_SCORE
            * encoder.num_heads
            * encoder.model_family.scores_per_position(encoder, length)
        )
        for encoder in encoders
    )


def _cost(memory: float, once: float, per_pass: float, tpu: TpuType) -> Cost:
    generation = tpu.generation
    cycles_per_second = generation.clock * GENERATIONS["v5e"].flops / generation.flops
    fits = memory <= (1 + MARGIN) * generation.memory
    return Cost(
        round(memory), fits, round(once * cycles_per_second), round(per_pass * cycles_per_second)
    )
