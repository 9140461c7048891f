"""The arithmetic inside a transformer block. uncompiled.py has faster forms of four for a CPU."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tf_keras
from tensorflow.python.framework import ops

ACTIVATIONS = {
    "gelu": tf.nn.gelu,
    "gelu_new": functools.partial(tf.nn.gelu, approximate=True),
    "relu": tf.nn.relu,
}


def project(values: tf.Tensor, dense: tf_keras.layers.Layer) -> tf.Tensor:
    return dense(values)


def expand(
    values: tf.Tensor, dense: tf_keras.layers.Layer, activation: str, training: bool
) -> tf.Tensor:
    return tf.cast(ACTIVATIONS[activation](tf.cast(dense(values), tf.float32)), values.dtype)


def attend(
    query: tf.Tensor,  # [batch, length, heads, depth]
    key: tf.Tensor,
    value: tf.Tensor,
    bias: tf.Tensor,  # added to the scores; it broadcasts to [batch, heads, length, length]
    factors: tf.Tensor | None,  # dropout's
) -> tf.Tensor:
    def dropped(values: tf.Tensor) -> tf.Tensor:
        return values if factors is None else values * factors

    @custom_gradient
    def attention(query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, bias: tf.Tensor) -> tuple:
        probabilities = tf.nn.softmax(tf.einsum("bqhd,bkhd->bhqk", query, key) + bias)
        weights = dropped(probabilities)
        attended = tf.einsum("bhqk,bkhd->bqhd", weights, value)

        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
            # Softmax's gradient needs a sum over each row of [length, length]. It equals this
            # sum over [depth], which saves a pass through the largest tensor of the step.
            products = tf.cast(upstream, tf.float32) * tf.cast(attended, tf.float32)
            sums = tf.cast(tf.transpose(tf.reduce_sum(products, -1), [0, 2, 1]), upstream.dtype)
            by_weight = tf.einsum("bqhd,bkhd->bhqk", upstream, value)
            by_score = probabilities * (dropped(by_weight) - sums[..., None])
            return (
                tf.einsum("bhqk,bkhd->bqhd", by_score, key),
                tf.einsum("bhqk,bqhd->bkhd", by_score, query),
                tf.einsum("bhqk,bqhd->bkhd", weights, upstream),
                summed_to(bias, by_score),  # It is pruned if the bias is only a mask.
            )

        return attended, gradients

    return attention(query * query.shape[-1] ** -0.5, key, value, tf.convert_to_tensor(bias))


def add_and_normalize(
    hidden: tf.Tensor,
    update: tf.Tensor,
    factors: tf.Tensor | None,  # dropout's, for the update
    norm: tf_keras.layers.LayerNormalization,
    training: bool,
) -> tf.Tensor:
    update = update if factors is None else update * factors
    return normalize(hidden + update, norm.gamma, norm.beta, norm.epsilon)


def normalize(
    values: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor | float, epsilon: float
) -> tf.Tensor:
    """Layer norm, computed in float32 and returned in the type that it was given."""
    exact = tf.cast(values, tf.float32)
    # Both moments in one pass, which XLA folds into the matrix product before it.
    mean = tf.reduce_mean(exact, -1, keepdims=True)
    variance = tf.nn.relu(tf.reduce_mean(tf.square(exact), -1, keepdims=True) - tf.square(mean))
    scaled = (exact - mean) * tf.math.rsqrt(variance + epsilon)
    return tf.cast(scaled * gamma + beta, values.dtype)


def dropout_factors(
    shape: list,
    rate: float,
    seed: tf.Tensor | None,
    site: int,
    dtype: tf.DType,
    rows: int | tf.Tensor = 1,
) -> tf.Tensor | None:
    """[rows, *shape]: 0 or 1 / (1 - rate), from the seed alone. None if nothing is dropped.

    With one row, the windows of a pass share a mask. Each still gets ordinary dropout, so the
    expected gradient is the same, and only a fraction of the random numbers is drawn.
    """
    if seed is None or not rate:
        return None
    # "auto_select" lets a TPU use its hardware generator.
    draws = tf.random.stateless_uniform([rows, *shape], seed + [0, site], alg="auto_select")
    return tf.cast(tf.cast(draws >= rate, tf.float32) / (1 - rate), dtype)


def summed_to(like: tf.Tensor, gradient: tf.Tensor) -> tf.Tensor:
    """The gradient for a tensor that was broadcast."""
    if like.shape.is_fully_defined():  # Then no shape depends on a value, as a TPU needs.
        padded = [1] * (gradient.shape.rank - like.shape.rank) + like.shape.as_list()
        axes = [axis for axis, size in enumerate(padded) if size == 1]
    else:
        axes, _ = tf.raw_ops.BroadcastGradientArgs(s0=tf.shape(like), s1=tf.shape(gradient))
    total = tf.reduce_sum(tf.cast(gradient, tf.float32), axes)
    return tf.cast(tf.reshape(total, tf.shape(like)), like.dtype)


def is_compiled() -> bool:
    """Whether the graph being traced is for XLA, as a TPU's always is."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def custom_gradient(function: Callable[..., tuple]) -> Callable[..., tf.Tensor]:
    """`tf.custom_gradient`, without its leak."""
    return without_leak(tf.custom_gradient(function))


def without_leak(function: Callable) -> Callable:
    """Wraps any function that uses `tf.custom_gradient`, as a strategy's `all_reduce` does.

    TensorFlow registers each traced gradient for ever, and so holds the graph, the weights and the
    optimizer's state. Here the graph owns the gradient, and the registry refers to it weakly.
    """

    @tf.autograph.experimental.do_not_convert
    def call(*inputs: Any) -> Any:
        if tf.executing_eagerly():
            return function(*inputs)
        registry = ops.gradient_registry._registry
        before = set(registry)
        outputs = function(*inputs)
        for name in set(registry) - before:
            if name.startswith("CustomGradient-"):
                _hand_to_graph(registry, name, ops.get_default_graph())
        return outputs

    return call


def _hand_to_graph(registry: dict, name: str, graph: tf.Graph) -> None:
    gradient = registry[name]["type"]
    graph.nq_gradients = [*getattr(graph, "nq_gradients", ()), gradient]
    reference: Any = weakref.ref(gradient, lambda _: registry.pop(name, None))
    registry[name]["type"] = lambda *arguments: reference()(*arguments)
