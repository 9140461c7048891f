"""DeBERTa-v3 (arXiv 2111.09543): no position embeddings, but attention between words and distances.

transformers calls it DeBERTa-v2, whose layers it shares.
"""

import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from nq.config.parts import Count, configurable
from nq.data.windowing import tokenizers
from nq.data.windowing.tokenizers import Tokenizer, UnigramJson
from nq.modeling.families.base import Family
from nq.modeling.families.bert import BertFamily
from nq.modeling.lazy import Layer, Tensor, tf
from nq.modeling.spec import EncoderSpec
from nq.system.errors import NqError

# Version 3's choices. Where config.json is silent on one, transformers takes another.
_VERSION_3 = {
    "relative_attention": True,
    "position_biased_input": False,
    "share_att_key": True,
    "norm_rel_ebd": "layer_norm",
    "pos_att_type": ["p2c", "c2p"],
}


@configurable
class DebertaPieces(UnigramJson):
    MADE_FROM: ClassVar = {"spm.model": tokenizers.deberta_files}


@configurable
class DebertaV3Family(Family):
    position_buckets: Count = 256  # for the distances in each direction

    MODEL_TYPE = "deberta-v2"
    CLASS_NAME = "DebertaV2"
    CONFIG_NAMES: ClassVar[Mapping[str, str]] = {
        ours: theirs
        for ours, theirs in BertFamily.CONFIG_NAMES.items()
        if ours not in ("type_vocab_size", "embedding_size")
    }
    FIXED_CONFIG: ClassVar[Mapping[str, Any]] = {
        **_VERSION_3,
        "type_vocab_size": 0,
        "conv_kernel_size": 0,
        "max_relative_positions": -1,
    }
    WEIGHT_PREFIX = "deberta"
    WEIGHT_NAMES: ClassVar[Mapping[str, str]] = {
        f"attention.self.{name}_proj": f"attention.self.{name}"
        for name in ("query", "key", "value")
    }
    EXPORTED_HEADS = ("qa_outputs.",)
    HAS_POSITIONS = False
    HAS_SEGMENTS = False

    def check(self) -> None:
        if self.position_buckets < 4:
            raise NqError("DebertaV3Family.position_buckets must be at least 4")

    def read_config(self, config: Mapping[str, Any]) -> dict[str, Any]:
        config = {**dict.fromkeys(_VERSION_3), "layer_norm_eps": 1e-7, **config}
        if config["pos_att_type"] in ("p2c|c2p", "c2p|p2c", ["c2p", "p2c"]):
            config["pos_att_type"] = _VERSION_3["pos_att_type"]
        if config.get("max_relative_positions") == config.get("max_position_embeddings", 512):
            config["max_relative_positions"] = -1  # which means that
        return super().read_config(config)

    def tokenizer(self, lower_case: bool) -> Tokenizer:
        return DebertaPieces()

    def make_layers(self, encoder: EncoderSpec, vocabulary_size: int, name: str) -> Layer:
        return _layers_class()(encoder, vocabulary_size, name)

    def scores_per_position(self, encoder: EncoderSpec, length: int) -> float:
        return 5 * length  # Its query and its key also each meet 2 x length distances.

    def activations_per_layer(self, encoder: EncoderSpec, length: int) -> float:
        by_distance = 4 * length * encoder.hidden_size
        return super().activations_per_layer(encoder, length) + by_distance


def _buckets(count: int, longest: int) -> np.ndarray:
    """[2 x longest]: the row of the table for each distance, from -longest up."""
    distances, exact = np.arange(-longest, longest), count // 2  # Beyond `exact`, buckets widen.
    growth = np.log(np.maximum(abs(distances), exact) / exact) / math.log((longest - 1) / exact)
    far = np.sign(distances) * (np.ceil(growth * (exact - 1)) + exact)
    rows = count + np.where(abs(distances) <= exact, distances, far)
    return rows.clip(0, 2 * count - 1).astype(np.int32)


def _by_pair(words: Tensor, distances: Tensor) -> Tensor:
    """[batch, heads, i, j]: word i's product with the distance j - i.

    `words` is [batch, length, heads, depth], and `distances` [2 x length, heads, depth], from
    -length up. Rows that are one shorter shift each by one more, which spares a TPU a gather.
    """
    batch, length, heads = tf.shape(words)[0], words.shape[1] or tf.shape(words)[1], words.shape[2]
    products = tf.reshape(tf.einsum("bihd,rhd->bhir", words, distances), [batch, heads, -1])
    return tf.reshape(products[..., length:], [batch, heads, length, 2 * length - 1])[..., :length]


@functools.cache
def _layers_class() -> type:
    """Defines the layers at their first use, so that importing the family needs no TensorFlow."""
    from nq.modeling import transformer, uncompiled
    from nq.modeling.operations import dropout_factors

    class DebertaBlock(transformer.Block):
        DROPOUT_SITES = 4

        def call(  # type: ignore[override]
            self, hidden: Tensor, mask: Tensor, distances: Tensor, seed: Tensor | None = None
        ) -> Tensor:
            """`distances` is [1, 2 x length, width], for a query's position less its key's."""
            project, shape = uncompiled.fastest().project, [1, distances.shape[2]]
            kept = dropout_factors(shape, self.spec.dropout, seed, 3, distances.dtype)
            distances = distances if kept is None else distances * kept
            query, key, value = (
                project(hidden, dense) for dense in (self.query, self.key, self.value)
            )
            query, depth = query * 3**-0.5, query.shape[-1]  # A score is the sum of three.
            backwards = tf.pad(distances[:, :0:-1], [[0, 0], [1, 0], [0, 0]])
            to_distance = _by_pair(query, project(backwards, self.key)[0] * depth**-0.5)
            from_distance = _by_pair(key, project(distances, self.query)[0] * (3 * depth) ** -0.5)
            bias = mask + to_distance + tf.linalg.matrix_transpose(from_distance)
            return self.update(hidden, query, key, value, bias, seed)

    class Deberta(transformer.Transformer):
        def __init__(self, spec: EncoderSpec, vocabulary_size: int, name: str) -> None:
            super().__init__(spec, vocabulary_size, name)
            buckets = spec.model_family.position_buckets
            shape = [2 * buckets, spec.hidden_size]
            self.table = self.add_weight(
                f"{name}/rel_embeddings", shape, "float32", "zeros", experimental_autocast=False
            )
            self.table_norm = transformer.layer_norm("distance_layer_norm", spec, spec.hidden_size)
            self._rows = _buckets(buckets, spec.max_positions)

        def make_block(self, name: str) -> Layer:
            return DebertaBlock(self.spec, name)

        def block_inputs(self, positions: Tensor, may_attend: Tensor) -> list[Tensor]:
            # Within a window, distances are the same whether it is packed or not.
            length, zero = positions.shape[1] or tf.shape(positions)[1], self.spec.max_positions
            rows = tf.constant(self._rows)[zero - length : zero + length]
            distances = tf.gather(self.table_norm(self.table[None]), rows, axis=1)
            mask = super().block_inputs(positions, may_attend)
            return [*mask, tf.cast(distances, self.compute_dtype)]

        def named_weights(self) -> Iterator[transformer.Weight]:
            yield from super().named_weights()
            name = "encoder.rel_embeddings.weight"
            yield transformer.Weight(name, self.table, tuple(self.table.shape))
            yield from transformer.norm_weights("encoder", self.table_norm)

    return Deberta
