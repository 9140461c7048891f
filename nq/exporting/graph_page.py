"""A page, and a markup's tokens for it, as tensors."""

from typing import NamedTuple

import tensorflow as tf


class GraphPage(NamedTuple):
    words: tf.Tensor  # [words]
    starts: tf.Tensor  # [candidates], a parent before its children
    ends: tf.Tensor

    def contains(self, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
        """[..., candidates]: whether each holds a span."""
        return (self.starts <= starts[..., None]) & (ends[..., None] <= self.ends)

    @property
    def top_level(self) -> tf.Tensor:
        earlier = tf.sequence_mask(tf.range(tf.size(self.ends)), tf.size(self.ends))
        return ~tf.reduce_any(earlier & (self.starts[:, None] < self.ends), axis=1)


class Tokens(NamedTuple):
    """As nq.data.windowing.markup.Marked."""

    texts: tf.Tensor  # [tokens]
    words: tf.Tensor  # [tokens], each one's word
    is_added: tf.Tensor  # [tokens], those of a repeated heading
    shown: tf.Tensor  # [candidates]
    leads: tf.Tensor  # [candidates, 2]

    @classmethod
    def of(cls, page: GraphPage) -> "Tokens":
        """The page's own words."""
        words, none = tf.range(tf.size(page.words)), tf.zeros_like(page.starts)
        return cls(page.words, words, words < 0, none == 0, tf.stack([none, none], axis=1))


def where(mask: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.where(mask)[:, 0], tf.int32)
