"""The tensor arithmetic that heads share."""

from collections.abc import Callable, Mapping

from nq.answers.window_scores import IMPOSSIBLE
from nq.modeling.lazy import Layer, Tensor, tf

Features = Mapping[str, Tensor]  # int32 [batch, size]: input_ids, roles and a head's targets
Logits = dict[str, Tensor]  # Each is a softmax over its last axis, unless it holds integers.
Layers = Mapping[str, Layer]
MakeDense = Callable[..., Layer]  # (units, activation=None, starts_at_zero=False)

DROPOUT_SEED = "dropout_seed"  # in the features, but only in training


def dropout(values: Tensor, rate: float, features: Features, site: int = 0) -> Tensor:
    """Only in training, and from the step's seed, so that a run resumes exactly.

    Give each use in a head a `site` of its own, from 0 up.
    """
    from nq.modeling.operations import dropout_factors

    rows, *shape = tf.unstack(tf.shape(values))
    factors = dropout_factors(shape, rate, features.get(DROPOUT_SEED), site, values.dtype, rows)
    return values if factors is None else values * factors


def has_role(features: Features, role: int) -> Tensor:
    """[batch, length]. LiteRT has no bitwise and, but xor is the sum unless a bit is shared."""
    return tf.bitwise.bitwise_xor(features["roles"], role) < features["roles"] + role


def masked(logits: Tensor, features: Features, role: int) -> Tensor:
    return tf.where(has_role(features, role), logits, IMPOSSIBLE)


def log_likelihoods(logits: Tensor, targets: Tensor) -> Tensor:
    """[batch, classes] and [batch, targets] to [batch, targets]. A TPU is slow to gather."""
    chosen = tf.one_hot(targets, tf.shape(logits)[-1])
    return tf.reduce_sum(chosen * tf.nn.log_softmax(logits)[:, None], axis=-1)


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    """[batch, classes] and [batch, 1] to [batch]."""
    return -log_likelihoods(logits, target)[:, 0]


def exists(positions: Tensor) -> Tensor:
    """[batch]: 1 where the first target is not [CLS], else 0."""
    return tf.cast(positions[:, 0] > 0, tf.float32)
