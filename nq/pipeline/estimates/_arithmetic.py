"""A step's memory and time on a TPU, by arithmetic, for when the compiler is not there.

The constants were set by the compiler's figures for BERT-large on a v5e. docs/tpu.md gives those
figures, and the error on others. Other generations are scaled by their peak rate alone.
"""

from collections.abc import Sequence

from nq.devices.hardware import Hardware
from nq.devices.tpu import GENERATIONS
from nq.devices.tpu_compiler import Cost, TpuType
from nq.modeling.encoders import Encoder
from nq.recipes.recipe import Recipe
from nq.training.batch_plan import BatchPlan

MARGIN = 0.05  # An estimate this near the chip's memory, on either side, decides nothing.

# Bytes
_PER_TRAINED_WEIGHT = 15.4  # with Adam's two moments
_PER_SUMMED_GRADIENT = 10.0  # more, if a step has several passes
_PER_FIXED_WEIGHT = 6.0
_PER_ACTIVATION = 1.42  # in bfloat16; the compiler recomputes some
# Seconds
_UPDATE_PER_WEIGHT = 4.0e-11
_PER_DENSE_PRODUCT = 3.95e-14  # one weight at one position, forward and back
_PER_ATTENTION_SCORE = 2.85e-11
_UNPACKING_PER_VALUE = 1.9e-9  # the gradient of spreading a packed window out for the head
_FORWARD_SHARE = 0.46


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
    # Only what is trained keeps the activations of every layer.
    layers = [(one, one.num_layers) for one in trained] + [(one, 2) for one in fixed]
    memory += rows * _activations(layers, length, hardware)
    per_pass = rows * (_row_seconds(trained, length) + _FORWARD_SHARE * _row_seconds(fixed, length))
    if plan.packing:
        per_pass += (
            plan.windows_per_pass * _UNPACKING_PER_VALUE * length * recipe.encoder.hidden_size
        )
    update = _UPDATE_PER_WEIGHT * _weights(trained)
    seconds = (update, per_pass) if plan.passes > 1 else (update + per_pass, 0.0)
    return _cost(memory, *seconds, tpu)


def prediction_cost(recipe: Recipe, hardware: Hardware, tpu: TpuType) -> Cost:
    encoders, length, rows = recipe.encoders, recipe.max_length, hardware.predict_batch_size or 1
    memory = (4 if hardware.precision == "float32" else 2) * _weights(encoders)
    memory += rows * _activations([(one, 2) for one in encoders], length, hardware)
    per_row = _row_seconds(encoders, length)
    return _cost(memory, _FORWARD_SHARE * rows * per_row, 0.0, tpu)


def _weights(encoders: Sequence[Encoder]) -> int:
    return sum(encoder.num_parameters for encoder in encoders)


def _activations(layers: Sequence[tuple[Encoder, int]], length: int, hardware: Hardware) -> int:
    """The bytes of one row."""
    values = sum(count * one.activations_a_layer(length) for one, count in layers)
    return round(values * _PER_ACTIVATION * (2 if hardware.precision == "float32" else 1))


def _row_seconds(encoders: Sequence[Encoder], length: int) -> float:
    """Forward and back."""
    return sum(
        one.num_layers
        * length
        * (
            _PER_DENSE_PRODUCT * one.hidden_size * (4 * one.hidden_size + 2 * one.intermediate_size)
            + _PER_ATTENTION_SCORE * one.num_heads * length
        )
        for one in encoders
    )


def _cost(memory: float, once: float, per_pass: float, tpu: TpuType) -> Cost:
    generation = tpu.generation
    cycles_per_second = generation.clock * GENERATIONS["v5e"].flops / generation.flops
    fits = memory <= (1 + MARGIN) * generation.memory
    return Cost(
        round(memory), fits, round(once * cycles_per_second), round(per_pass * cycles_per_second)
    )
