"""Four of `operations` again, for a graph that XLA does not compile: a CPU's, as a rule.

oneDNN fuses these forms into its matrix products, which it does not do for einsum. With
`operations` in their place, a CPU takes up to 27% longer (the `block` benchmark).
"""

import functools
import sys
from collections.abc import Callable
from types import ModuleType

import tensorflow as tf
import tf_keras

from nq.modeling import operations
from nq.modeling.operations import custom_gradient
from nq.system.runtime import on_this_host


@functools.cache
def can_compile() -> bool:
    """Whether XLA works on this machine's CPU. TensorFlow's TPU build has none for it."""
    try:
        with tf.init_scope(), on_this_host():
            tf.function(tf.square, jit_compile=True, autograph=False)(tf.constant(1.0))
    except (tf.errors.NotFoundError, tf.errors.UnimplementedError):
        return False
    return True


def fastest() -> ModuleType:
    """This module or `operations`, whichever suits the graph that is being traced."""
    return operations if operations.is_compiled() else sys.modules[__name__]


def project(values: tf.Tensor, dense: tf_keras.layers.Layer) -> tf.Tensor:
    """[batch, length, ...] to [batch, length, *the bias's shape]."""
    outputs = tf.nn.bias_add(_product(values, dense), _bias(dense, values.dtype))
    return _by_position(outputs, values, dense)


def expand(
    values: tf.Tensor, dense: tf_keras.layers.Layer, activation: str, training: bool
) -> tf.Tensor:
    product, bias = _product(values, dense), _bias(dense, values.dtype)
    if training:
        outputs = _recomputed(_add_and_activate, activation)(product, bias)
    else:
        outputs = operations.ACTIVATIONS[activation](tf.nn.bias_add(product, bias))
    return _by_position(outputs, values, dense)


def attend(
    query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, bias: tf.Tensor, factors: tf.Tensor | None
) -> tf.Tensor:
    """The gradient is written out, to fuse softmax's and to transpose only narrow operands.

    With TensorFlow's own, a training step takes about a tenth longer (`packed_training`).
    """
    scale = query.shape[-1] ** -0.5

    def dropped(values: tf.Tensor) -> tf.Tensor:
        return values if factors is None else values * factors

    @custom_gradient
    def attention(query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, bias: tf.Tensor) -> tuple:
        query, key, value = map(_swap_heads, (query, key, value))  # [batch, heads, length, depth]
        probabilities = tf.nn.softmax(tf.matmul(query, key, transpose_b=True) * scale + bias)
        weights = dropped(probabilities)
        attended = weights @ value

        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
            upstream = _swap_heads(upstream)
            by_weight = dropped(tf.matmul(upstream, value, transpose_b=True))
            by_score = _compiled(_softmax_gradient)(probabilities, by_weight, upstream, attended)
            # The narrow operand is the one to transpose: [batch, heads, depth, length].
            by_key = tf.matmul(query, by_score, transpose_a=True) * scale
            by_value = tf.matmul(upstream, weights, transpose_a=True)
            return (
                _swap_heads(by_score @ key) * scale,
                tf.transpose(by_key, [0, 3, 1, 2]),
                tf.transpose(by_value, [0, 3, 1, 2]),
                operations.summed_to(bias, by_score),  # It is pruned if the bias is only a mask.
            )

        return _swap_heads(attended), gradients

    return attention(query, key, value, tf.convert_to_tensor(bias))


def add_and_normalize(
    hidden: tf.Tensor,
    update: tf.Tensor,
    factors: tf.Tensor | None,
    norm: tf_keras.layers.LayerNormalization,
    training: bool,
) -> tf.Tensor:
    if not training:
        return operations.add_and_normalize(hidden, update, factors, norm, training)
    total = hidden + (update if factors is None else update * factors)
    gamma, beta = map(tf.convert_to_tensor, (norm.gamma, norm.beta))
    return _recomputed(operations.normalize, norm.epsilon)(total, gamma, beta)


def _softmax_gradient(
    probabilities: tf.Tensor, by_weight: tf.Tensor, upstream: tf.Tensor, attended: tf.Tensor
) -> tf.Tensor:
    probabilities, by_weight, upstream, exact = (
        tf.cast(values, tf.float32) for values in (probabilities, by_weight, upstream, attended)
    )
    sums = tf.reduce_sum(upstream * exact, -1, keepdims=True)  # See `operations.attend`.
    return tf.cast(probabilities * (by_weight - sums), attended.dtype)


def _swap_heads(values: tf.Tensor) -> tf.Tensor:
    return tf.transpose(values, [0, 2, 1, 3])


def _product(values: tf.Tensor, dense: tf_keras.layers.Layer) -> tf.Tensor:
    """[positions, units]"""
    if hasattr(dense, "on_input"):  # See litert.py.
        values = dense.on_input(values)
    kernel = tf.reshape(tf.cast(dense.kernel, values.dtype), [-1, dense.bias.shape.num_elements()])
    return tf.reshape(values, [-1, kernel.shape[0]]) @ kernel


def _bias(dense: tf_keras.layers.Layer, dtype: tf.DType) -> tf.Tensor:
    return tf.reshape(tf.cast(dense.bias, dtype), [-1])


def _by_position(outputs: tf.Tensor, values: tf.Tensor, dense: tf_keras.layers.Layer) -> tf.Tensor:
    # LiteRT's fast kernels take only a constant shape, which one row has.
    rows = [1, -1] if values.shape[0] == 1 else [tf.shape(values)[0], tf.shape(values)[1]]
    return tf.reshape(outputs, [*rows, *dense.bias.shape])


@functools.cache
def _compiled(function: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    return tf.function(function, jit_compile=can_compile(), autograph=False, reduce_retracing=True)


def _add_and_activate(product: tf.Tensor, bias: tf.Tensor, activation: str) -> tf.Tensor:
    exact = tf.cast(product, tf.float32) + tf.cast(bias, tf.float32)
    return tf.cast(operations.ACTIVATIONS[activation](exact), product.dtype)


@functools.cache
def _recomputed(function: Callable[..., tf.Tensor], setting: object) -> Callable[..., tf.Tensor]:
    """Compiles it and its gradient, which keeps only the inputs and no float32 steps between."""

    def forward(*inputs: tf.Tensor) -> tf.Tensor:
        return function(*inputs, setting)

    def backward(upstream: tf.Tensor, *inputs: tf.Tensor) -> list[tf.Tensor]:
        return tf.gradients(forward(*inputs), list(inputs), upstream)

    forward_call, backward_call = (
        tf.function(function, jit_compile=can_compile(), autograph=False)
        for function in (forward, backward)
    )

    @custom_gradient
    def call(*inputs: tf.Tensor) -> tuple:
        return forward_call(*inputs), lambda upstream: backward_call(upstream, *inputs)

    return call
