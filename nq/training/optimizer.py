"""AdamW with warm-up and decay."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
import tf_keras
from official.modeling.optimization import legacy_adamw

from nq.training.settings import Training


def make_optimizer(
    training: Training,
    total_steps: int,
    variables: list[tf.Variable],
    precision: str | None,
    outputs: Sequence[tf.Variable] = (),
) -> tf_keras.optimizers.legacy.Optimizer:
    """`outputs` are the variables that `Training.head_rate` is for."""
    optimizer = _AdamW(
        outputs,
        training.head_rate,
        learning_rate=WarmupThenDecay(training, total_steps),
        epsilon=training.adam_epsilon,
        weight_decay_rate=training.weight_decay,
        exclude_from_weight_decay=["bias"]
        if training.decays_layer_norms
        else ["layer_norm", "bias"],
        gradient_clip_norm=0.0,  # It would clip each replica's gradient; the step clips their sum.
    )
    # Made now, so that a checkpoint can be checked against them.
    optimizer._create_all_weights(variables)
    if precision == "float16":
        return tf_keras.mixed_precision.LossScaleOptimizer(optimizer)
    return optimizer


class WarmupThenDecay(tf_keras.optimizers.schedules.LearningRateSchedule):
    """Never zero on a step that is taken, so that even a one-step run learns."""

    def __init__(self, training: Training, total_steps: int) -> None:
        self._training = training
        self._total = total_steps
        self._warmup = round(training.warmup * total_steps)

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        step = tf.cast(step, tf.float32)
        factor = tf.minimum(1.0, (step + 1) / max(1, self._warmup))
        if self._training.decay != "none":
            first = self._warmup if self._training.decay == "linear" else 0
            factor = tf.minimum(factor, (self._total - step) / max(1, self._total - first))
        return self._training.learning_rate * factor


class _AdamW(legacy_adamw.AdamWeightDecay):
    """Some variables learn `factor` times as fast."""

    def __init__(self, faster: Sequence[tf.Variable], factor: float, **settings: Any) -> None:
        super().__init__(**settings)
        # By name, since an update gets one device's copy: "dense/bias/replica_1:0".
        self._faster = frozenset(variable.name.partition(":")[0] for variable in faster)
        self._factor = factor

    def _resource_apply_dense(self, grad: tf.Tensor, var: tf.Variable, apply_state: dict) -> Any:
        if self._factor != 1 and var.name.startswith(tuple(self._faster)):
            place = (var.device, var.dtype.base_dtype)
            usual = apply_state.get(place) or self._fallback_apply_state(*place)
            apply_state = {place: usual | {"lr_t": usual["lr_t"] * self._factor}}
        # Or the decay is computed first, and held through all passes: a copy of the weights.
        with tf.control_dependencies([grad]):
            return super()._resource_apply_dense(grad, var, apply_state)
