"""The Keras optimizer of a training, with each weight's learning rate at each step."""

import collections
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import tensorflow as tf
import tf_keras

from nq.modeling.model import QAModel
from nq.system.errors import NqError
from nq.training.settings import Training

_LAYER = re.compile(r"encoder\.layer\.(\d+)\.")


class LearningRate(tf_keras.optimizers.schedules.LearningRateSchedule):
    """Never zero on a step that is taken, so that even a one-step run learns."""

    def __init__(self, training: Training, total_steps: int) -> None:
        self._training, self._total = training, total_steps
        self._warmup = training.warmup_for(total_steps)
        self.factor = 1.0  # for the weights whose update is being traced

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        return self.at(step) if self.factor == 1 else self.at(step) * self.factor

    def at(self, step: tf.Tensor | int) -> tf.Tensor:
        step = tf.cast(step, tf.float32)
        rising = tf.minimum(1.0, (step + 1) / max(1, self._warmup))
        falling = self._training.schedule.share(step, self._warmup, self._total)
        return self._training.learning_rate * tf.minimum(rising, tf.maximum(0.0, falling))


def rate_factors(training: Training, model: QAModel) -> dict[int, float]:
    """What multiplies a weight's learning rate, by the id of its variable. Any other has 1."""
    outputs = (weight for weight in model.head_weights() if "_outputs." in weight.name)
    factors = {id(weight.variable): training.head_rate for weight in outputs}
    for encoder in filter(None, (model.encoder, model.second_encoder, model.ranker)):
        heights = {}  # The embeddings have 0, and the first layer 1.
        for weight in encoder.named_weights():
            if layer := _LAYER.match(weight.name):
                heights[id(weight.variable)] = int(layer[1]) + 1
            elif "embedding" in weight.name:
                heights[id(weight.variable)] = 0
        top = max(heights.values(), default=0) + 1
        factors |= {key: training.layer_decay ** (top - height) for key, height in heights.items()}
    return factors


def make_optimizer(
    training: Training,
    rate: LearningRate,
    variables: list[tf.Variable],
    factors: Mapping[int, float],
    precision: str | None,
) -> Any:
    optimizer, name = training.optimizer.make(rate, training), type(training.optimizer).__name__
    # Its state is made now, so that a checkpoint can be checked against it.
    if isinstance(optimizer, tf_keras.optimizers.legacy.Optimizer):
        optimizer._create_all_weights(variables)
        given = optimizer.learning_rate
    elif isinstance(optimizer, tf_keras.optimizers.Optimizer):
        optimizer.jit_compile = False  # On a GPU, it would compile each weight's update alone.
        optimizer.build(variables)
        given = optimizer._learning_rate
    else:
        raise NqError(f"{name}.make must return an optimizer of tf_keras, and not {optimizer!r}")
    if given is not rate:
        raise NqError(f"{name}.make must give `rate` to its optimizer as the learning rate")
    optimizer.apply_gradients = _by_factor(optimizer, rate, factors)
    if precision == "float16":
        return tf_keras.mixed_precision.LossScaleOptimizer(optimizer)
    return optimizer


def _by_factor(optimizer: Any, rate: LearningRate, factors: Mapping[int, float]) -> Callable:
    """Keras has one rate for all weights, so each group of them is updated by a call of its own."""
    apply_group = optimizer.apply_gradients

    def apply_gradients(pairs: Iterable[tuple[tf.Tensor, tf.Variable]], **options: Any) -> Any:
        groups = collections.defaultdict(list)
        for gradient, variable in pairs:
            groups[factors.get(id(variable), 1.0)].append((gradient, variable))
        for number, (rate.factor, group) in enumerate(groups.items()):
            if number:  # Each call counts a step.
                optimizer.iterations.assign_sub(1)
            # Or the decay is computed first, and held through all passes: a copy of the weights.
            with tf.control_dependencies([tf.group(*(gradient for gradient, _ in group))]):
                update = apply_group(group, **options)
        return update

    return apply_gradients
