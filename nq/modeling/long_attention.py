"""Attention whose memory grows in proportion to the length, and not to its square.

`query`, `key` and `value` are [batch, length, heads, depth]. `owners` is [batch, length], and a
position attends only to those with its own owner.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from nq.modeling import operations, uncompiled
from nq.modeling.operations import custom_gradient
from nq.modeling.transformer import MASKED

_QUERIES_PER_TILE = 512
_SEEDS_PER_TILE = 1 << 21  # above those of the passes, devices and sites


class Dropout(NamedTuple):
    rate: float
    seed: tf.Tensor | None
    is_shared: bool  # by the batch's rows

    def factors(self, shape: list, dtype: tf.DType, tile: int | tf.Tensor = 0) -> tf.Tensor | None:
        site, rows = tile * _SEEDS_PER_TILE, 1 if self.is_shared else shape[0]
        return operations.dropout_factors(shape[1:], self.rate, self.seed, site, dtype, rows)


def sizes(values: tf.Tensor) -> list[Any]:
    """The tensor's shape, in Python's integers wherever it is static."""
    return [size or tf.shape(values)[axis] for axis, size in enumerate(values.shape)]


def attend_nearby(
    query: tf.Tensor,
    key: tf.Tensor,
    value: tf.Tensor,
    owners: tf.Tensor,
    dropout: Dropout,
    reach: int,
) -> tf.Tensor:
    """Each position sees `reach` on either side. A block of that many sees itself and two more."""
    batch, length, heads, depth = sizes(query)
    blocks = (length + reach - 1) // reach

    def in_blocks(values: tf.Tensor, margin: int, fill: float = 0.0) -> tf.Tensor:
        """[batch x blocks, (1 + 2 x margin) x reach, ...]"""
        rest = list(values.shape[2:])
        edges = [margin * reach, (blocks + margin) * reach - length]
        padded = tf.pad(values, [[0, 0], edges, *[[0, 0]] * len(rest)], constant_values=fill)
        split = tf.reshape(padded, [batch, blocks + 2 * margin, reach, *rest])
        around = tf.concat([split[:, shift : shift + blocks] for shift in range(1 + 2 * margin)], 2)
        return tf.reshape(around, [batch * blocks, (1 + 2 * margin) * reach, *rest])

    is_near = tf.abs(tf.range(-reach, 2 * reach) - tf.range(reach)[:, None]) <= reach
    is_own = tf.equal(in_blocks(owners, 0, -1.0)[:, :, None], in_blocks(owners, 1, -1.0)[:, None])
    bias = tf.cast(tf.where(is_near & is_own, 0.0, MASKED)[:, None], query.dtype)
    kept = dropout.factors([batch, blocks, heads, reach, 3 * reach], query.dtype)
    if kept is not None:
        kept = tf.broadcast_to(kept, [batch, blocks, heads, reach, 3 * reach])
        kept = tf.reshape(kept, [batch * blocks, heads, reach, 3 * reach])
    inputs = (in_blocks(query, 0), in_blocks(key, 1), in_blocks(value, 1))
    attended = uncompiled.fastest().attend(*inputs, bias, kept)
    return tf.reshape(attended, [batch, blocks * reach, heads, depth])[:, :length]


def attend_in_tiles(
    query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, owners: tf.Tensor, dropout: Dropout
) -> tf.Tensor:
    """Each position sees all, but only one head's scores for one tile of queries exist at a time.

    The gradient computes them again.
    """
    batch, length, heads, depth = sizes(query)
    tiles = (length + _QUERIES_PER_TILE - 1) // _QUERIES_PER_TILE
    size = (length + tiles - 1) // tiles

    def in_tiles(values: tf.Tensor) -> tf.Tensor:
        """[batch, length, heads, depth] to [tiles, heads, batch, size, 1, depth]."""
        padded = tf.pad(values, [[0, 0], [0, tiles * size - length], [0, 0], [0, 0]])
        split = tf.reshape(padded, [batch, tiles, size, *values.shape[2:]])
        return tf.transpose(split, [1, 3, 0, 2, 4])[..., None, :]

    tile_owners = in_tiles(owners[:, :, None, None])[:, 0, :, :, 0]  # [tiles, batch, size, 1]

    def over_heads(tile: tf.Tensor, function: Callable, inputs: tuple, outputs: Any) -> Any:
        """Calls `function` with each head's attention, and its share of `inputs`."""
        is_own = tf.equal(tile_owners[tile], owners[:, None])
        bias = tf.cast(tf.where(is_own, 0.0, MASKED)[:, None], query.dtype)

        def attend_head(head: tf.Tensor) -> Any:
            kept = dropout.factors([batch, 1, size, length], query.dtype, tile * heads + head)
            attend = functools.partial(uncompiled.fastest().attend, bias=bias, factors=kept)
            return function(attend, *(values[head] for values in inputs))

        return _stacked(attend_head, heads, outputs)

    @custom_gradient
    def attention(*inputs: tf.Tensor) -> tuple:
        queries, keys, values = map(tf.stop_gradient, inputs)  # A tape need not follow the loops.

        def forward(tile: tf.Tensor) -> tf.Tensor:
            return over_heads(tile, _called, (queries[tile], keys, values), query.dtype)

        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
            def backward(tile: tf.Tensor, by_query: tf.TensorArray, *sums: tf.Tensor) -> tuple:
                own = (upstream[tile], queries[tile], keys, values)
                by_tile, *by_key_and_value = over_heads(tile, _gradients, own, (query.dtype,) * 3)
                added = (tf.cast(gradient, tf.float32) for gradient in by_key_and_value)
                return tile + 1, by_query.write(tile, by_tile), *map(tf.add, sums, added)

            zeros = tf.zeros_like(keys, tf.float32)
            start = (0, tf.TensorArray(query.dtype, tiles), zeros, zeros)
            _, by_query, *sums = tf.while_loop(
                lambda tile, *_: tile < tiles, backward, start, parallel_iterations=1
            )
            return by_query.stack(), *(tf.cast(total, query.dtype) for total in sums)

        return _stacked(forward, tiles, query.dtype), gradients

    by_head = (tf.transpose(values, [2, 0, 1, 3])[..., None, :] for values in (key, value))
    attended = tf.transpose(attention(in_tiles(query), *by_head)[..., 0, :], [2, 0, 3, 1, 4])
    return tf.reshape(attended, [batch, tiles * size, heads, depth])[:, :length]


def _called(function: Callable, *inputs: tf.Tensor) -> tf.Tensor:
    return function(*inputs)


def _gradients(function: Callable, upstream: tf.Tensor, *inputs: tf.Tensor) -> tuple:
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(inputs)
        outputs = function(*inputs)
    return tape.gradient(outputs, inputs, upstream)


def _stacked(function: Callable, count: int | tf.Tensor, dtypes: Any) -> Any:
    return tf.map_fn(function, tf.range(count), fn_output_signature=dtypes, parallel_iterations=1)
