"""Both forms of a block's arithmetic give the plain formulas' values and gradients."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from nq.modeling import operations, uncompiled

SEED = tf.constant([1, 2])
both_forms = pytest.mark.parametrize("ops", [operations, uncompiled], ids=["xla", "uncompiled"])


def normal(*shape, seed=0):
    return tf.constant(np.random.default_rng(seed).normal(size=shape), tf.float32)


def with_random_weights(layer, shape):
    layer.build(shape)
    layer.set_weights([normal(*weight.shape, seed=5 + n) for n, weight in enumerate(layer.weights)])
    return layer


def assert_alike(fast, plain, inputs, weights=()):
    def results(function):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            output = function(*inputs)
        return [output, *tape.gradient(output, [*inputs, *weights], normal(*output.shape, seed=9))]

    for given, wanted in zip(results(fast), results(plain), strict=True):
        np.testing.assert_allclose(given, wanted, atol=2e-5, rtol=1e-5)


@both_forms
@pytest.mark.parametrize("rate", [0.0, 0.3])
@pytest.mark.parametrize("bias_shape", [(2, 1, 1, 5), (1, 3, 5, 5), (2, 3, 5, 5), (5, 5)])
def test_attention_and_the_gradient_of_its_bias(ops, rate, bias_shape):
    factors = operations.dropout_factors([3, 5, 5], rate, SEED, 0, tf.float32)

    def plain(query, key, value, bias):
        weights = tf.nn.softmax(tf.einsum("bqhd,bkhd->bhqk", query, key) / 2 + bias)
        return tf.einsum("bhqk,bkhd->bqhd", weights * (1 if factors is None else factors), value)

    inputs = [normal(2, 5, 3, 4, seed=seed) for seed in range(3)]
    inputs.append(normal(*bias_shape, seed=3) + tf.constant([0, 0, 0, -1e4, -1e4]))
    assert_alike(lambda *inputs: ops.attend(*inputs, factors), plain, inputs)


@both_forms
@pytest.mark.parametrize("rate", [0.0, 0.3])
def test_add_and_normalize(ops, rate):
    norm = with_random_weights(tf_keras.layers.LayerNormalization(epsilon=1e-12), [2, 5, 16])
    factors = operations.dropout_factors([5, 16], rate, SEED, 0, tf.float32)
    assert_alike(
        lambda hidden, update: ops.add_and_normalize(hidden, update, factors, norm, True),
        lambda hidden, update: norm(hidden + update * (1 if factors is None else factors)),
        [3 * normal(2, 5, 16) + 1, normal(2, 5, 16, seed=1)],
        norm.weights,
    )


@both_forms
@pytest.mark.parametrize("activation", operations.ACTIVATIONS)
@pytest.mark.parametrize("training", [False, True])
def test_expand(ops, activation, training):
    layer = tf_keras.layers.EinsumDense("abc,cd->abd", [None, 12], bias_axes="d")
    dense = with_random_weights(layer, [2, 5, 6])
    assert_alike(
        lambda values: ops.expand(values, dense, activation, training),
        lambda values: operations.ACTIVATIONS[activation](dense(values)),
        [normal(2, 5, 6)],
        dense.weights,
    )


@pytest.mark.parametrize("activation", operations.ACTIVATIONS)
def test_the_activation_that_a_cpu_compiles(activation):
    assert_alike(
        uncompiled._recomputed(uncompiled._add_and_activate, activation),
        lambda product, bias: operations.ACTIVATIONS[activation](product + bias),
        [normal(10, 6), normal(6, seed=1)],
    )


@pytest.mark.parametrize(
    ("equation", "given", "made", "axes"),
    [("abc,cde->abde", [6], [3, 4], "de"), ("abcd,cde->abe", [3, 4], [6], "e")],
)
def test_projections_to_and_from_heads(equation, given, made, axes):
    layer = tf_keras.layers.EinsumDense(equation, [None, *made], bias_axes=axes)
    dense, values = with_random_weights(layer, [2, 5, *given]), normal(2, 5, *given)
    assert_alike(lambda values: uncompiled.project(values, dense), dense, [values], dense.weights)


def test_only_a_graph_for_xla_counts_as_compiled():
    for compiles in (False, True):
        call = tf.function(lambda: tf.constant(operations.is_compiled()), jit_compile=compiles)
        assert call() == compiles


def test_dropout_keeps_the_mean_and_differs_by_site():
    first, second = (
        operations.dropout_factors([200, 200], 0.25, SEED, site, tf.float32) for site in (0, 1)
    )
    assert np.mean(first) == pytest.approx(1, abs=0.01)
    assert np.mean(first == 0) == pytest.approx(0.25, abs=0.01)
    assert np.mean((first == 0) & (second == 0)) == pytest.approx(0.25**2, abs=0.01)
