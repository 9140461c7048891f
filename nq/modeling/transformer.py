"""BERT's layers: the embeddings, and a stack of blocks. Other families use or subclass them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tf_keras
from official.nlp.modeling import layers

from nq.modeling import uncompiled
from nq.modeling.operations import dropout_factors, without_leak
from nq.modeling.spec import EncoderSpec

MASKED = -1e4  # added to a logit to rule it out; finite in float16


class Weight(NamedTuple):
    """A variable, with the name and shape that Hugging Face's BERT gives it."""

    name: str
    variable: tf.Variable
    shape: tuple[int, ...]
    is_transposed: bool = False

    def array(self) -> np.ndarray:
        """Its value, in `shape`."""
        value = self.variable.numpy()
        return value.reshape(self.shape[::-1]).T if self.is_transposed else value


class Transformer(tf_keras.layers.Layer):
    """Embeddings and blocks. A family overrides `make_block`, or a method that `call` uses."""

    NORMS_HAVE_BIAS = True

    def __init__(self, spec: EncoderSpec, vocabulary_size: int, name: str) -> None:
        super().__init__(name=name)
        self.spec, family = spec, spec.model_family
        width = spec.embedding_size or spec.hidden_size

        def table(name: str, rows: int, one_hot: bool = False) -> layers.OnDeviceEmbedding:
            return layers.OnDeviceEmbedding(
                rows, width, "zeros", one_hot, name=name, dtype="float32"
            )

        self.words = table("word_embeddings", max(vocabulary_size, spec.vocab_size))
        self.positions = self.segments = self.projection = None
        if family.HAS_POSITIONS:
            self.positions = table("position_embeddings", spec.max_positions)
        if family.HAS_SEGMENTS:
            self.segments = table("token_type_embeddings", spec.type_vocab_size, one_hot=True)
        self.norm = layer_norm("embedding_layer_norm", spec, width, self.NORMS_HAVE_BIAS)
        if family.projects_embeddings(spec):
            self.projection = tf_keras.layers.Dense(spec.hidden_size, dtype="float32")
        self.blocks = [self.make_block(f"layer_{index}") for index in range(spec.distinct_layers)]
        self.is_checkpointed = False  # True keeps only each block's input for the gradient.

    def make_block(self, name: str) -> tf_keras.layers.Layer:
        return Block(self.spec, name)

    def call(
        self,
        ids: tf.Tensor,  # [batch, length]
        segments: tf.Tensor,  # 0 for the question, 1 for the page
        positions: tf.Tensor,  # [batch or 1, length]; in a packed row, each window starts at 0
        may_attend: tf.Tensor,  # [batch, length or 1, length]
        seed: tf.Tensor | None = None,  # int32 [2]; None turns dropout off
    ) -> tf.Tensor:
        """Returns float32 [batch, length, width]."""
        hidden = self.embed(ids, segments, positions)
        shape, rows = [tf.shape(hidden)[1], hidden.shape[2]], dropout_rows(self.spec, hidden)
        kept = dropout_factors(shape, self.spec.dropout, seed, 0, hidden.dtype, rows)
        hidden = hidden if kept is None else hidden * kept
        if self.projection:
            hidden = self.projection(hidden)

        hidden = tf.cast(hidden, self.compute_dtype)
        inputs = self.block_inputs(positions, may_attend)
        for depth in range(self.spec.depth):
            block = self.blocks[depth % len(self.blocks)]
            block_seed = None if seed is None else seed + [0, 1 + depth * block.DROPOUT_SITES]
            is_recomputed = self.is_checkpointed and seed is not None
            hidden = _seeded(block, block_seed, is_recomputed)(hidden, *inputs)
        return self.finish(tf.cast(hidden, tf.float32))

    def embed(self, ids: tf.Tensor, segments: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        total = self.words(ids)
        if self.positions:
            total += self.positions(positions + self.spec.first_position)
        if self.segments:
            total += self.segments(tf.minimum(segments, self.spec.type_vocab_size - 1))
        return self.norm(total)

    def finish(self, hidden: tf.Tensor) -> tf.Tensor:
        return hidden

    def block_inputs(self, positions: tf.Tensor, may_attend: tf.Tensor) -> list[tf.Tensor]:
        """The floats that every block gets, between `hidden` and its seed."""
        return [tf.cast(self.attention_bias(positions, may_attend), self.compute_dtype)]

    def attention_bias(self, positions: tf.Tensor, may_attend: tf.Tensor) -> tf.Tensor:
        """Float32, and broadcast to [batch, heads, length, length]. All blocks share it."""
        return tf.where(may_attend, 0.0, MASKED)[:, None]

    def named_weights(self) -> Iterator[Weight]:
        for table in filter(None, (self.words, self.positions, self.segments)):
            variable = table.embeddings
            yield Weight(f"embeddings.{table.name}.weight", variable, tuple(variable.shape))
        yield from norm_weights("embeddings", self.norm)
        if self.projection:
            yield from dense_weights("encoder.embedding_hidden_mapping_in", self.projection)
        for index, block in enumerate(self.blocks):
            yield from block.named_weights(f"encoder.layer.{index}")


class Block(tf_keras.layers.Layer):
    """Attention, add and norm, feed-forward, add and norm.

    Its dropout depends on a seed alone. That of Keras, and so of Model Garden's block, keeps a
    hidden state that a resumed run could not repeat.
    """

    DROPOUT_SITES = 3

    def __init__(self, spec: EncoderSpec, name: str) -> None:
        super().__init__(name=name, autocast=False)
        self.spec = spec
        width, inner = [spec.hidden_size], [spec.intermediate_size]
        heads = [spec.num_heads, spec.hidden_size // spec.num_heads]
        self.query = _dense(f"{name}/query", "abc,cde->abde", width, heads)
        self.key = _dense(f"{name}/key", "abc,cde->abde", width, heads)
        self.value = _dense(f"{name}/value", "abc,cde->abde", width, heads)
        self.attention_output = _dense(f"{name}/attention_output", "abcd,cde->abe", heads, width)
        self.attention_norm = layer_norm(f"{name}/attention_layer_norm", spec, spec.hidden_size)
        self.intermediate = _dense(f"{name}/intermediate", "abc,cd->abd", width, inner)
        self.output_dense = _dense(f"{name}/output", "abc,cd->abd", inner, width)
        self.output_norm = layer_norm(f"{name}/output_layer_norm", spec, spec.hidden_size)

    def call(self, hidden: tf.Tensor, bias: tf.Tensor, seed: tf.Tensor | None = None) -> tf.Tensor:
        """`hidden` is [batch, length, width]. `bias` is added to the attention scores."""
        ops = uncompiled.fastest()
        query = ops.project(hidden, self.query)
        key = ops.project(hidden, self.key)
        value = ops.project(hidden, self.value)
        return self.update(hidden, query, key, value, bias, seed)

    def update(
        self,
        hidden: tf.Tensor,
        query: tf.Tensor,  # [batch, length, heads, depth]
        key: tf.Tensor,
        value: tf.Tensor,
        bias: tf.Tensor,
        seed: tf.Tensor | None,
    ) -> tf.Tensor:
        """All that follows the three projections, which a family's block may make itself."""
        spec, length, ops = self.spec, tf.shape(hidden)[1], uncompiled.fastest()
        rows, training = dropout_rows(spec, hidden), seed is not None

        def dropout(site: int, rate: float, *shape: object) -> tf.Tensor | None:
            return dropout_factors(list(shape), rate, seed, site, self.compute_dtype, rows)

        kept = dropout(0, spec.attention_dropout, spec.num_heads, length, length)
        update = ops.project(ops.attend(query, key, value, bias, kept), self.attention_output)
        kept = dropout(1, spec.dropout, length, spec.hidden_size)
        hidden = ops.add_and_normalize(hidden, update, kept, self.attention_norm, training)

        inner = ops.expand(hidden, self.intermediate, spec.activation, training)
        update = ops.project(inner, self.output_dense)
        kept = dropout(2, spec.dropout, length, spec.hidden_size)
        return ops.add_and_normalize(hidden, update, kept, self.output_norm, training)

    def named_weights(self, name: str) -> Iterator[Weight]:
        yield from dense_weights(f"{name}.attention.self.query", self.query)
        yield from dense_weights(f"{name}.attention.self.key", self.key)
        yield from dense_weights(f"{name}.attention.self.value", self.value)
        yield from dense_weights(f"{name}.attention.output.dense", self.attention_output)
        yield from norm_weights(f"{name}.attention.output", self.attention_norm)
        yield from dense_weights(f"{name}.intermediate.dense", self.intermediate)
        yield from dense_weights(f"{name}.output.dense", self.output_dense)
        yield from norm_weights(f"{name}.output", self.output_norm)


def dense_weights(name: str, dense: tf_keras.layers.Layer) -> Iterator[Weight]:
    units = dense.units if dense.bias is None else dense.bias.shape.num_elements()
    shape = (units, dense.kernel.shape.num_elements() // units)
    yield Weight(f"{name}.weight", dense.kernel, shape, is_transposed=True)
    if dense.bias is not None:
        yield Weight(f"{name}.bias", dense.bias, (units,))


def norm_weights(name: str, norm: tf_keras.layers.LayerNormalization) -> Iterator[Weight]:
    yield Weight(f"{name}.LayerNorm.weight", norm.gamma, tuple(norm.gamma.shape))
    if norm.center:
        yield Weight(f"{name}.LayerNorm.bias", norm.beta, tuple(norm.beta.shape))


def dropout_rows(spec: EncoderSpec, hidden: tf.Tensor) -> int | tf.Tensor:
    return 1 if spec.shares_dropout else tf.shape(hidden)[0]


def layer_norm(
    name: str, spec: EncoderSpec, width: int, has_bias: bool = True
) -> tf_keras.layers.Layer:
    """The name must hold "layer_norm", by which weight decay knows to spare it."""
    layer = tf_keras.layers.LayerNormalization(
        epsilon=spec.norm_epsilon, center=has_bias, dtype="float32"
    )
    return built(layer, name, [width])


def built(layer: tf_keras.layers.Layer, name: str, inputs: list[int]) -> tf_keras.layers.Layer:
    """Makes the layer's variables now, under `name`, for inputs of [batch, length, *inputs]."""
    with tf.name_scope(name):
        layer.build([None, None, *inputs])
    return layer


def _seeded(
    block: tf_keras.layers.Layer, seed: tf.Tensor | None, is_recomputed: bool
) -> Callable[..., tf.Tensor]:
    def call(*inputs: tf.Tensor) -> tf.Tensor:
        return block(*inputs, seed=seed)  # The seed gives a second run the same dropout.

    return without_leak(tf.recompute_grad(call)) if is_recomputed else call


def _dense(
    name: str, equation: str, inputs: list[int], outputs: list[int]
) -> tf_keras.layers.Layer:
    """[batch, length, *inputs] to [batch, length, *outputs]."""
    layer = tf_keras.layers.EinsumDense(
        equation,
        [None, *outputs],
        bias_axes=equation[-len(outputs) :],
        kernel_initializer="zeros",  # Every weight is loaded, and drawing them takes long.
    )
    return built(layer, name, inputs)
