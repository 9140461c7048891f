"""How a model is trained. Importing this does not import TensorFlow."""

import abc
import math
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

import msgspec

from nq.config.parts import (
    BelowOne,
    Count,
    Natural,
    NonNegative,
    Part,
    Phase,
    Positive,
    Probability,
    affects_no_result,
    configurable,
    new_setting,
)
from nq.modeling.heads.base import Head
from nq.modeling.heads.logits import Features, Logits
from nq.modeling.lazy import Tensor, tf


class Objective(Part, abc.ABC):
    NEEDS_TEACHER: ClassVar[bool] = False

    @abc.abstractmethod
    def loss(self, head: Head, logits: Logits, features: Features, teacher: Logits) -> Tensor:
        """[batch]"""


@configurable
class Supervised(Objective):
    def loss(self, head: Head, logits: Logits, features: Features, teacher: Logits) -> Tensor:
        return head.loss(logits, features)


@configurable
class Distilled(Objective):
    """Mixes the head's own loss with the divergence from a teacher that has the same head."""

    temperature: Positive = 2.0
    soft_share: Probability = 0.5

    NEEDS_TEACHER = True

    def loss(self, head: Head, logits: Logits, features: Features, teacher: Logits) -> Tensor:
        divergences = []
        for name, student in logits.items():
            wanted = tf.nn.log_softmax(tf.stop_gradient(teacher[name]) / self.temperature)
            given = tf.nn.log_softmax(student / self.temperature)
            terms = tf.exp(wanted) * (wanted - given)  # Tags have a softmax for each position.
            divergences.append(tf.reduce_sum(terms, axis=list(range(1, len(terms.shape)))))
        # The square keeps the size of the gradient the same at any temperature.
        soft = self.temperature**2 * tf.add_n(divergences) / len(divergences)
        return (1 - self.soft_share) * head.loss(logits, features) + self.soft_share * soft


class Optimizer(Part, abc.ABC):
    # How many values it keeps for each weight. Batches, memory and disk are planned by this.
    STATE_PER_WEIGHT: ClassVar[float] = 2

    @abc.abstractmethod
    def make(self, rate: Any, training: "Training") -> Any:
        """An optimizer of tf_keras, new or legacy. It gets gradients that are clipped already."""


@configurable
class AdamW(Optimizer):
    """Model Garden's."""

    beta_1: BelowOne = 0.9
    beta_2: BelowOne = 0.999

    def make(self, rate: Any, training: "Training") -> Any:
        from official.modeling.optimization import legacy_adamw

        return legacy_adamw.AdamWeightDecay(
            rate,
            self.beta_1,
            self.beta_2,
            training.adam_epsilon,
            weight_decay_rate=training.weight_decay,
            exclude_from_weight_decay=training.not_decayed,
            gradient_clip_norm=0.0,  # It would clip each replica's; the step clips their sum.
        )


@configurable
class LAMB(Optimizer):
    """Model Garden's. It scales Adam's update of each matrix to the size of that matrix."""

    beta_1: BelowOne = 0.9
    beta_2: BelowOne = 0.999

    def make(self, rate: Any, training: "Training") -> Any:
        from official.modeling.optimization import lamb

        return lamb.LAMB(
            rate,
            self.beta_1,
            self.beta_2,
            training.adam_epsilon,
            weight_decay_rate=training.weight_decay,
            exclude_from_weight_decay=training.not_decayed,
            exclude_from_layer_adaptation=["layer_norm", "bias"],
        )


@configurable
class Adafactor(Optimizer):
    """Keras's. It has no momentum, and scales each update to the size of its weights."""

    decay_power: Positive = 0.8  # At step t, the old mean of squares counts 1 - t ** -decay_power.
    least_scale: Positive = 1e-3  # Weights that are smaller, as zeros are, count as this large.
    clip_update: Positive = 1.0  # the most that an update's root mean square may be

    STATE_PER_WEIGHT = 1  # Keras keeps the product of the two factors too.

    def make(self, rate: Any, training: "Training") -> Any:
        import tf_keras

        optimizer = tf_keras.optimizers.Adafactor(
            rate,
            beta_2_decay=-self.decay_power,
            epsilon_2=self.least_scale,
            clip_threshold=self.clip_update,
            weight_decay=training.weight_decay or None,
        )
        optimizer.exclude_from_weight_decay(var_names=training.not_decayed)
        return optimizer


class Schedule(Part, abc.ABC):
    @abc.abstractmethod
    def share(self, step: Tensor, warmup_steps: int, total_steps: int) -> Tensor:
        """Of the peak rate, at a float32 step from 0. Where warm-up's is lower, that holds."""


@configurable
class LinearDecay(Schedule):
    def share(self, step: Tensor, warmup_steps: int, total_steps: int) -> Tensor:
        return (total_steps - step) / max(1, total_steps - warmup_steps)


@configurable
class DecayFromStart(Schedule):
    """It falls during warm-up too, so the peak is never reached."""

    def share(self, step: Tensor, warmup_steps: int, total_steps: int) -> Tensor:
        return (total_steps - step) / max(1, total_steps)


@configurable
class CosineDecay(Schedule):
    floor: BelowOne = 0.0  # the share that it ends at

    def share(self, step: Tensor, warmup_steps: int, total_steps: int) -> Tensor:
        done = tf.maximum(0.0, step - warmup_steps) / max(1, total_steps - warmup_steps)
        return self.floor + (1 - self.floor) * tf.cos(math.pi / 2 * done) ** 2


@configurable
class ConstantRate(Schedule):
    def share(self, step: Tensor, warmup_steps: int, total_steps: int) -> Tensor:
        return 1.0


# Stored configs and fingerprints name these by a string.
_NAMED_SCHEDULES = {"linear": LinearDecay(), "from_start": DecayFromStart(), "none": ConstantRate()}


@configurable
class Training(Part):
    batch_size: Count = 64  # over all devices
    accumulation_steps: Count | None = affects_no_result(None)  # None: what the device needs
    learning_rate: Positive = 3e-5
    # Multiplies that rate for the head's layers named *_outputs. From random weights, they would
    # take much of a short run to grow.
    head_rate: Positive = new_setting(1.0, Phase.TRAINING)
    # Each layer's rate is this share of that of the layer above, from the head down.
    layer_decay: Annotated[float, msgspec.Meta(gt=0, le=1)] = new_setting(1.0, Phase.TRAINING)
    optimizer: Optimizer = new_setting(AdamW(), Phase.TRAINING)
    epochs: Count = 2
    max_steps: Count | None = None  # a cap; the schedule shrinks to it
    # The stage's part of TRAIN_POSITIONS. With it, the stage takes as many epochs as that needs.
    positions: Count | None = None
    warmup: Probability = 0.1  # a share of all steps
    warmup_steps: Natural | None = new_setting(None, Phase.TRAINING)  # in place of that share
    decay: Literal["linear", "from_start", "none"] | Schedule = "linear"
    weight_decay: NonNegative = 0.01  # never on the biases of dense layers
    decays_layer_norms: bool = new_setting(False, Phase.TRAINING)
    clip_norm: Positive | None = 1.0
    adam_epsilon: Positive = 1e-6  # LAMB's too
    objective: Objective = Supervised()
    trainable: Literal["all", "heads"] = "all"
    eval_every: Count | None = None  # steps between scores on dev; None: each epoch
    patience: Count | None = None  # Stop after this many scores on dev without a new best.
    checkpoint_every: Count = affects_no_result(1000)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, schedule in _NAMED_SCHEDULES.items():
            if self.decay == schedule:
                object.__setattr__(self, "decay", name)

    @property
    def schedule(self) -> Schedule:
        return _NAMED_SCHEDULES[self.decay] if isinstance(self.decay, str) else self.decay

    @property
    def not_decayed(self) -> list[str]:
        """Weight decay spares the variables with any of these in their names."""
        return ["bias"] if self.decays_layer_norms else ["layer_norm", "bias"]

    @property
    def state_per_weight(self) -> float:
        """The optimizer's, for each weight of the encoders."""
        return self.optimizer.STATE_PER_WEIGHT if self.trainable == "all" else 0

    def overruled(self) -> Iterator[tuple[str, str]]:
        """Each setting that another one leaves without effect, and why."""
        if self.warmup_steps is not None:
            yield "warmup", "Training.warmup_steps is set"
        if self.trainable == "heads":
            yield "layer_decay", "only the head is trained"
        if isinstance(self.optimizer, Adafactor):
            yield "adam_epsilon", "the optimizer is Adafactor"

    def warmup_for(self, total_steps: int) -> int:
        return round(self.warmup * total_steps) if self.warmup_steps is None else self.warmup_steps

    def steps_for(self, windows: int) -> int:
        steps = math.ceil(windows / self.batch_size)
        return min(steps, self.max_steps or steps)
