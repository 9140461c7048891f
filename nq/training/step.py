"""One replica's part of a training step. The trainer runs it, and preflight compiles it."""

import functools
from collections.abc import Mapping

import tensorflow as tf

from nq.devices.hardware import Hardware
from nq.modeling.model import QAModel
from nq.modeling.operations import is_compiled, without_leak
from nq.training.batch_plan import BatchPlan
from nq.training.inputs import WEIGHT
from nq.training.optimizer import LearningRate, make_optimizer, rate_factors
from nq.training.settings import Training

Batch = Mapping[str, tf.Tensor]
_SEEDS_PER_PASS = 1 << 13  # more than a model has dropout sites


class TrainStep:
    def __init__(
        self,
        model: QAModel,
        training: Training,
        hardware: Hardware,
        plan: BatchPlan,
        total_steps: int,
        seed: int,
        teacher: QAModel | None = None,
    ) -> None:
        self.model, self.plan, self.precision = model, plan, hardware.precision
        self._training, self._seed, self._teacher = training, seed, teacher
        model.checkpoint_gradients(bool(hardware.gradient_checkpointing))
        heads = [weight.variable for weight in model.head_weights()]
        self._variables = model.trainable_variables if training.trainable == "all" else heads
        self.rate = LearningRate(training, total_steps)
        self.optimizer = make_optimizer(
            training, self.rate, self._variables, rate_factors(training, model), hardware.precision
        )
        self._scales_loss = hardware.precision == "float16"
        # The sum over GPUs cannot be compiled, so XLA gets all that comes before it.
        self._gradients = (
            tf.function(self._accumulate, jit_compile=True) if hardware.xla else self._accumulate
        )

    def __call__(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns this replica's share of the loss, and the norm of the whole gradient."""
        context = tf.distribute.get_replica_context()
        step = tf.cast((self.optimizer.iterations + self._seed * 1_000_003) % 2**31, tf.int32)
        first_pass = context.replica_id_in_sync_group * self.plan.passes
        scale = tf.constant(1.0)  # Each pass multiplies its loss by this, inside the compiled part.
        if self._scales_loss:
            scale = self.optimizer.get_scaled_loss(scale)
        loss, gradients = self._gradients(batch, step, tf.cast(first_pass, tf.int32), scale)
        gradients = without_leak(context.all_reduce)("SUM", gradients)
        if self._scales_loss:
            gradients = self.optimizer.get_unscaled_gradients(gradients)
        norm = tf.linalg.global_norm(gradients)
        if self._training.clip_norm:
            gradients, _ = tf.clip_by_global_norm(gradients, self._training.clip_norm, norm)
        pairs = zip(gradients, self._variables, strict=True)
        self.optimizer.apply_gradients(pairs, experimental_aggregate_gradients=False)
        if self._scales_loss:  # An overflow is no fault here: the step is skipped.
            norm = tf.where(tf.math.is_finite(norm), norm, 0.0)
        return loss, norm

    def _accumulate(
        self, batch: Batch, step: tf.Tensor, first_pass: tf.Tensor, scale: tf.Tensor
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        def one_pass(index: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
            seed = tf.stack([step, (first_pass + index) * _SEEDS_PER_PASS])
            features = {name: values[index] for name, values in batch.items()}
            return (self._short_pass if self.plan.lengths else self._pass)(features, seed, scale)

        if self.plan.passes == 1:
            return one_pass(tf.constant(0))
        # Passes fill in order, so those with no window come last.
        passes = tf.math.count_nonzero(batch[WEIGHT][:, 0], dtype=tf.int32)
        zeros = (tf.zeros([]), [tf.zeros(variable.shape) for variable in self._variables])
        return tf.while_loop(
            lambda index, sums: index < passes,
            lambda index, sums: (index + 1, tf.nest.map_structure(tf.add, sums, one_pass(index))),
            (tf.constant(0), zeros),
            parallel_iterations=1,  # Passes side by side would take the memory that this saves.
        )[1]

    @tf.autograph.experimental.do_not_convert
    def _short_pass(
        self, features: Batch, seed: tf.Tensor, scale: tf.Tensor
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """Leaves out the padding that all its windows have."""

        def cut_to(length: int | tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
            cut = {name: features[name][:, :length] for name in ("input_ids", "roles")}
            return self._pass({**features, **cut}, seed, scale)

        lengths = self.plan.lengths
        longest = tf.reduce_max(tf.math.count_nonzero(features["roles"], axis=1, dtype=tf.int32))
        if not is_compiled():  # One graph then serves any length, so the cut can be closer.
            unit = max(16, lengths[0] // 8)
            return cut_to((tf.maximum(longest, 1) + unit - 1) // unit * unit)
        bucket = tf.math.count_nonzero(longest > lengths, dtype=tf.int32)
        return tf.switch_case(bucket, [functools.partial(cut_to, length) for length in lengths])

    def _pass(
        self, features: Batch, seed: tf.Tensor, scale: tf.Tensor
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        rows = self.plan.packed_rows
        teacher = self._teacher(features, packed_rows=rows) if self._teacher else {}
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self._variables)
            logits = self.model(features, seed, rows)
            losses = self._training.objective.loss(self.model.head, logits, features, teacher)
            loss = tf.reduce_sum(losses * features[WEIGHT][:, 0])
            scaled = loss * scale
        gradient = functools.partial(tape.gradient, unconnected_gradients="zero")
        gradients = without_leak(gradient)(scaled, self._variables)  # Checkpointing would leak.
        return loss, [tf.convert_to_tensor(gradient) for gradient in gradients]  # none sparse
