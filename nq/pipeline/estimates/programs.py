"""A recipe's real training and prediction steps, as programs for one TPU device."""

from collections.abc import Callable

import tensorflow as tf

from nq.devices.hardware import Hardware
from nq.modeling.model import QAModel
from nq.modeling.packing import OFFSET
from nq.recipes.recipe import Recipe
from nq.training.batch_plan import WINDOWS_PER_PACKED_ROW, BatchPlan
from nq.training.inputs import batch_spec
from nq.training.step import TrainStep


def training_program(
    recipe: Recipe, teacher: Recipe | None, hardware: Hardware, plan: BatchPlan
) -> str:
    teacher_model = _model(teacher, hardware, frozen=True) if teacher else None
    # The number of steps is only a constant in the schedule.
    step = TrainStep(
        _model(recipe, hardware), recipe.training, hardware, plan, 1000, 0, teacher_model
    )
    return _stablehlo(step, batch_spec(recipe.feature_sizes, plan))


def prediction_program(recipe: Recipe, hardware: Hardware) -> str:
    rows = hardware.predict_batch_size or 1
    slots = rows * (WINDOWS_PER_PACKED_ROW if hardware.packing else 1)
    length = recipe.prediction_length
    sizes = {"input_ids": length, "roles": length, OFFSET: 1}
    model = _model(recipe, hardware, frozen=True)
    return _stablehlo(
        lambda features: model(features, packed_rows=rows if hardware.packing else None),
        {name: tf.TensorSpec([slots, size], tf.int32) for name, size in sizes.items()},
    )


def _model(recipe: Recipe, hardware: Hardware, frozen: bool = False) -> QAModel:
    assert hardware.precision
    # As if no added token found an unused slot, so that no vocabulary has to be downloaded.
    size = recipe.encoder.vocab_size + len(recipe.added_tokens)
    return QAModel(
        recipe.encoder,
        recipe.head,
        size,
        recipe.partner,
        hardware.precision,
        frozen=frozen,
        ranker=recipe.ranker,
    )


def _stablehlo(function: Callable, spec: dict[str, tf.TensorSpec]) -> str:
    inputs = {name: tf.zeros(tensor.shape, tensor.dtype) for name, tensor in spec.items()}
    compiled = tf.function(lambda features: function(features), jit_compile=True)
    return compiled.experimental_get_compiler_ir(inputs)(stage="stablehlo")
