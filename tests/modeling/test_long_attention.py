"""Attention in tiles and in blocks, against one whole matrix of scores."""

import functools
import re

import numpy as np
import pytest
import tensorflow as tf

from nq.modeling import long_attention
from nq.modeling.long_attention import Dropout, attend_in_tiles, attend_nearby
from nq.modeling.model import QAModel
from tests.builders import recipe_of

NO_DROPOUT = Dropout(0.0, None, True)
FORMS = {None: attend_in_tiles, 4: functools.partial(attend_nearby, reach=4)}


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(long_attention, "_QUERIES_PER_TILE", 8)


def whole(query, key, value, owners, dropout, reach):
    places = np.arange(query.shape[1])
    is_seen = (owners[:, :, None] == owners[:, None]) & (abs(places - places[:, None]) <= reach)
    scores = tf.einsum("bqhd,bkhd->bhqk", query, key) / query.shape[-1] ** 0.5
    weights = tf.nn.softmax(tf.where(is_seen[:, None], scores, -np.inf))
    return tf.einsum("bhqk,bkhd->bqhd", weights, value)


def inputs(length):
    """Query, key, value and the upstream gradient; then one packed row and one padded."""
    arrays = np.random.default_rng(0).normal(size=[4, 2, length, 3, 4]).astype(np.float32)
    return *map(tf.constant, arrays), np.float32([np.arange(length) // 11, np.arange(length) < 14])


def with_gradients(attend, dropout, query, key, value, upstream, owners):
    with tf.GradientTape() as tape:
        tape.watch([query, key, value])
        attended = attend(query, key, value, owners, dropout)
    return attended, *tape.gradient(attended, [query, key, value], upstream)


@pytest.mark.long
@pytest.mark.parametrize("shapes", ["compiled", "dynamic"])
@pytest.mark.parametrize("reach", FORMS)
def test_values_and_gradients_equal_the_whole_matrix(reach, shapes):
    specs = [tf.TensorSpec([None, None, 3, 4])] * 4 + [tf.TensorSpec([None, None])]
    settings = {"jit_compile": True} if shapes == "compiled" else {"input_signature": specs}
    ours = tf.function(lambda *given: with_gradients(FORMS[reach], NO_DROPOUT, *given), **settings)
    for length in (29,) if shapes == "compiled" else (3, 16, 29):
        plain = functools.partial(whole, reach=reach or length)
        wanted = with_gradients(plain, NO_DROPOUT, *inputs(length))
        np.testing.assert_allclose(ours(*inputs(length)), wanted, atol=1e-5)


@pytest.mark.parametrize("is_shared", [True, False])
@pytest.mark.parametrize("reach", FORMS)
def test_the_gradient_meets_the_same_dropout(reach, is_shared):
    """The result is linear in `value`, so both sides are one sum, if they drop the same scores."""
    _, _, value, upstream, _ = given = inputs(29)
    dropout = Dropout(0.5, tf.constant([1, 2]), is_shared)
    attended, _, _, by_value = with_gradients(FORMS[reach], dropout, *given)
    assert np.sum(attended * upstream) == pytest.approx(np.sum(by_value * value), abs=1e-3)
    assert np.abs(attended - with_gradients(FORMS[reach], NO_DROPOUT, *given)[0]).mean() > 0.1


@pytest.mark.long
@pytest.mark.parametrize("packed_rows", [pytest.param(None, marks=pytest.mark.slow), 1])
def test_no_tensor_of_a_step_grows_with_the_square_of_the_length(packed_rows, checkpoints):
    recipe = recipe_of("recipes/whole_page.gin", str(checkpoints["modernbert"] / "encoder.gin"))
    model = QAModel(recipe.encoder, recipe.head, 10)

    def gradients(features):
        with tf.GradientTape() as tape:
            loss = recipe.head.loss(model(features, tf.constant([0, 0]), packed_rows), features)
        return loss, tape.gradient(loss, model.trainable_variables)

    def largest(length):
        sizes = {"input_ids": length, "roles": length, "offset": 1, **recipe.head.target_sizes()}
        features = {name: tf.zeros([1, size], tf.int32) for name, size in sizes.items()}
        compiled = tf.function(gradients, jit_compile=True, autograph=False)
        program = compiled.experimental_get_compiler_ir(features)(stage="optimized_hlo")
        shapes = re.findall(r"(?:f32|pred|s32)\[([\d,]+)\]", program)
        return max(np.prod(np.int64(shape.split(","))) for shape in set(shapes))

    assert largest(4096) <= 64 * 4096  # The feed-forward has 64 values a position.
