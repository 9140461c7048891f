"""Three of `operations` again, for a graph that XLA does not compile: a CPU's, as a rule.

oneDNN fuses these forms into its matrix products, which it does not do for einsum. With
`operations` in their place, a CPU takes up to 27% longer (the `block` benchmark).
"""

import functools
from collections.abc import Callable

import tensorflow as tf
import tf_keras

from nq.modeling import operations
from nq.modeling._custom_gradient import custom_gradient
from nq.system._placement import on_this_host


@functools.cache
def can_compile() -> bool:
    """Whether XLA works on this machine's CPU. TensorFlow's TPU build has none for it."""
    try:
        with tf.init_scope(), on_this_host():
            tf.function(tf.square, jit_compile=True, autograph=False)(tf.constant(1.0))
    except (tf.errors.NotFoundError, tf.errors.UnimplementedError):
        return False
    return True


def project(values: tf.Tensor, dense: tf_keras.layers.Layer) -> tf.Tensor:
    """[batch, length, ...] to [batch, length, *the bias's shape]."""
    outputs = tf.nn.bias_add(_product(values, dense), _bias(dense, values.dtype))
    return _by_position(outputs, values, dense)


def expand(
    values: tf.Tensor, dense: tf_keras.layers.Layer, activation: str, training: bool
) -> tf.Tensor:
    product, bias = _product(values, dense), _bias(dense, values.dtype)
    if training:
        outputs = _compiled_activation(activation)(product, bias)
    else:
        outputs = operations.ACTIVATIONS[activation](tf.nn.bias_add(product, bias))
    return _by_position(outputs, values, dense)


def attend(
    query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, bias: tf.Tensor, factors: tf.Tensor | None
) -> tf.Tensor:
    query, key, value = map(_swap_heads, (query, key, value))  # [batch, heads, length, depth]
    scores = tf.matmul(query, key, transpose_b=True) * query.shape[-1] ** -0.5 + bias
    weights = tf.nn.softmax(scores)
    return _swap_heads((weights if factors is None else weights * factors) @ value)


def _swap_heads(values: tf.Tensor) -> tf.Tensor:
    return tf.transpose(values, [0, 2, 1, 3])


def _product(values: tf.Tensor, dense: tf_keras.layers.Layer) -> tf.Tensor:
    """[positions, units]"""
    kernel = tf.reshape(tf.cast(dense.kernel, values.dtype), [-1, dense.bias.shape.num_elements()])
    return tf.reshape(values, [-1, kernel.shape[0]]) @ kernel


def _bias(dense: tf_keras.layers.Layer, dtype: tf.DType) -> tf.Tensor:
    return tf.reshape(tf.cast(dense.bias, dtype), [-1])


def _by_position(outputs: tf.Tensor, values: tf.Tensor, dense: tf_keras.layers.Layer) -> tf.Tensor:
    return tf.reshape(outputs, [tf.shape(values)[0], tf.shape(values)[1], *dense.bias.shape])


@functools.cache
def _compiled_activation(activation: str) -> Callable[..., tf.Tensor]:
    """Adds the bias and activates in float32, in one pass through memory. So does its gradient."""

    def forward(product: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        exact = tf.cast(product, tf.float32) + tf.cast(bias, tf.float32)
        return tf.cast(operations.ACTIVATIONS[activation](exact), product.dtype)

    def backward(upstream: tf.Tensor, product: tf.Tensor, bias: tf.Tensor) -> list[tf.Tensor]:
        return tf.gradients(forward(product, bias), [product, bias], upstream)

    forward_call, backward_call = (
        tf.function(one, jit_compile=can_compile(), autograph=False) for one in (forward, backward)
    )

    @custom_gradient
    def call(*inputs: tf.Tensor) -> tuple:
        return forward_call(*inputs), lambda upstream: backward_call(upstream, *inputs)

    return call
