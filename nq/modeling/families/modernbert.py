"""ModernBERT (arXiv 2412.13663): 8,192 pieces, with most layers attending only to neighbours.

Its blocks have norms before and not after, rotary positions, a gated feed-forward and no biases.
"""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from nq.config.parts import Count, Natural, Phase, Positive, configurable, new_setting
from nq.data.windowing.tokenizers import Tokenizer, TokenizerJson
from nq.modeling.families.base import Family
from nq.modeling.lazy import Layer, Tensor, tf
from nq.modeling.spec import EncoderSpec
from nq.system.errors import NqError

_GLOBAL, _LOCAL = "full_attention", "sliding_attention"  # as transformers 5 names the layers
_READER_LAYERS = {
    "head.dense": "encoder.reader.dense",
    "head.norm": "encoder.reader.LayerNorm",
    "classifier": "qa_outputs",
}


@configurable
class ModernBertFamily(Family):
    global_attn_every_n_layers: Count = 3  # from the first; the others are local
    local_attention: Count = 128  # A position sees half as many on each side.
    global_rope_theta: Positive = 160_000.0
    local_rope_theta: Positive = 10_000.0
    pad_token_id: Natural = 50283
    # True ends with the dense layer and norm that its question-answering checkpoints have.
    is_reader: bool = new_setting(False, Phase.TRAINING)

    MODEL_TYPE = "modernbert"
    CLASS_NAME = "ModernBert"
    CONFIG_NAMES: ClassVar[Mapping[str, str]] = {
        "hidden_size": "hidden_size",
        "num_layers": "num_hidden_layers",
        "num_heads": "num_attention_heads",
        "intermediate_size": "intermediate_size",
        "vocab_size": "vocab_size",
        "max_positions": "max_position_embeddings",
        "activation": "hidden_activation",
        "norm_epsilon": "norm_eps",
    }
    FIXED_CONFIG: ClassVar[Mapping[str, Any]] = {
        "attention_bias": False,
        "mlp_bias": False,
        "norm_bias": False,
        "rope_scaling": None,
    }
    WEIGHT_PREFIX = "model"
    WEIGHT_NAMES: ClassVar[Mapping[str, str]] = {
        "embeddings.tok_embeddings": "embeddings.word_embeddings",
        "embeddings.norm": "embeddings.LayerNorm",
        "layers": "encoder.layer",
        "attn_norm": "attention.LayerNorm",
        "attn.Wqkv": "attention.self.query_key_value",
        "attn.Wo": "attention.output.dense",
        "mlp_norm": "intermediate.LayerNorm",
        "mlp.Wi": "intermediate.dense",
        "mlp.Wo": "output.dense",
        "final_norm": "encoder.LayerNorm",
    }
    HAS_POSITIONS = False
    HAS_SEGMENTS = False
    RUNS_IN_INT8 = False

    @property
    def PAD_ID(self) -> int:  # type: ignore[override]
        return self.pad_token_id

    @property
    def EXPORTED_HEADS(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("qa_outputs.",) if self.is_reader else ()

    @classmethod
    def reader_settings(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        if "ModernBertForQuestionAnswering" not in str(config.get("architectures")):
            return {}  # Any task's last layer is named `classifier`.
        for name, value in {"classifier_bias": False, "classifier_activation": "gelu"}.items():
            if config.get(name, value) != value:
                raise NqError(f"has {name} {config[name]!r}, but {cls.__name__} needs {value!r}")
        return {"is_reader": True}

    def our_name(self, name: str) -> str:
        layer, _, kind = name.rpartition(".")
        is_readers = self.is_reader and layer in _READER_LAYERS
        return f"{_READER_LAYERS[layer]}.{kind}" if is_readers else super().our_name(name)

    def exported_name(self, name: str) -> str:
        layer, _, kind = name.rpartition(".")
        theirs = {ours: theirs for theirs, ours in _READER_LAYERS.items()}
        return f"{theirs[layer]}.{kind}" if layer in theirs else super().exported_name(name)

    def check(self) -> None:
        if self.local_attention < 2:
            raise NqError("ModernBertFamily.local_attention must be at least 2")

    @classmethod
    def own_settings(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        """transformers 5 lists the kind of each layer, and the rotation of each kind."""
        given = super().own_settings(config)
        settings = {name: value for name, value in given.items() if value is not None}
        if config.get("local_rope_theta", 1) is None and "global_rope_theta" in settings:
            settings["local_rope_theta"] = settings["global_rope_theta"]
        for kind, name in ((_GLOBAL, "global_rope_theta"), (_LOCAL, "local_rope_theta")):
            if rotation := (config.get("rope_parameters") or {}).get(kind):
                if rotation.get("rope_type", "default") != "default":
                    raise NqError(f"has the rope_type {rotation['rope_type']!r}, not 'default'")
                if "rope_theta" in rotation:
                    settings[name] = rotation["rope_theta"]
        if kinds := config.get("layer_types"):
            for every in (settings.get("global_attn_every_n_layers", 3), *range(1, len(kinds) + 1)):
                if kinds == [_LOCAL if index % every else _GLOBAL for index in range(len(kinds))]:
                    return settings | {"global_attn_every_n_layers": every}
            raise NqError("has layer_types in which the global layers are not evenly spaced")
        return settings

    def read_config(self, config: Mapping[str, Any]) -> dict[str, Any]:
        return super().read_config({"norm_eps": 1e-5, **config})

    def tokenizer(self, lower_case: bool) -> Tokenizer:
        return TokenizerJson()

    def make_layers(self, encoder: EncoderSpec, vocabulary_size: int, name: str) -> Layer:
        return _layers_class()(encoder, vocabulary_size, name)

    def weights_per_layer(self, encoder: EncoderSpec) -> int:
        return encoder.hidden_size * (4 * encoder.hidden_size + 3 * encoder.intermediate_size)

    def scores_per_position(self, encoder: EncoderSpec, length: int) -> float:
        share = len(range(0, encoder.depth, self.global_attn_every_n_layers)) / encoder.depth
        # The gradient computes a global layer's scores again: seven products where there were six.
        return share * length * 7 / 6 + (1 - share) * 1.5 * self.local_attention

    def activations_per_layer(self, encoder: EncoderSpec, length: int) -> float:
        scores = 1.5 * encoder.num_heads * 1.5 * self.local_attention
        return length * (15 * encoder.hidden_size + 3 * encoder.intermediate_size + scores)


def _rotation(positions: Tensor, depth: int, theta: float) -> Tensor:
    """[2, batch, length, 1, depth / 2]: the cosine and the sine of each pair's angle."""
    # In float32 at each step, as in pre-training: at 8,192 the rounding shows.
    speeds = 1 / np.float32(theta ** (np.arange(0, depth, 2) / depth))
    angles = tf.cast(positions, tf.float32)[:, :, None, None] * speeds
    return tf.stack([tf.cos(angles), tf.sin(angles)])


def _rotated(values: Tensor, rotation: Tensor) -> Tensor:
    """`values` is [batch, length, heads, depth]. Its two halves make the pairs."""
    x, y = tf.split(tf.cast(values, tf.float32), 2, axis=-1)
    cos, sin = tf.unstack(tf.stop_gradient(rotation))
    return tf.cast(tf.concat([x * cos - y * sin, y * cos + x * sin], -1), values.dtype)


def _owners(positions: Tensor, may_attend: Tensor) -> Tensor:
    """[batch, length]: equal for positions that may attend to each other.

    A packed row's `may_attend` is length x length, so its windows are told apart by their starts.
    """
    if may_attend.shape[1] == 1:
        return tf.cast(may_attend[:, 0], tf.float32)
    return tf.cumsum(tf.cast(positions == 0, tf.float32), axis=1)


@functools.cache
def _layers_class() -> type:
    """Defines the layers at their first use, so that importing the family needs no TensorFlow."""
    import tf_keras

    from nq.modeling import long_attention, operations, transformer
    from nq.modeling.transformer import Weight, dense_weights, norm_weights

    class ModernBlock(tf_keras.layers.Layer):
        """Norm, attention, add; norm, gated feed-forward, add."""

        DROPOUT_SITES = 3

        def __init__(self, spec: EncoderSpec, name: str, index: int) -> None:
            super().__init__(name=name, autocast=False)
            self.spec = spec
            family = spec.model_family
            self._reach = family.local_attention // 2
            self._is_global = index % family.global_attn_every_n_layers == 0
            width, inner = spec.hidden_size, spec.intermediate_size

            def dense(part: str, inputs: int, units: int) -> Layer:
                layer = tf_keras.layers.Dense(units, use_bias=False, kernel_initializer="zeros")
                return transformer.built(layer, f"{name}/{part}", [inputs])

            def norm(part: str) -> Layer:
                return transformer.layer_norm(
                    f"{name}/{part}_layer_norm", spec, width, has_bias=False
                )

            self.attention_norm = norm("attention") if index else None  # The embeddings have one.
            self.query_key_value = dense("query_key_value", width, 3 * width)
            self.attention_output = dense("attention_output", width, width)
            self.intermediate_norm = norm("intermediate")
            self.intermediate = dense("intermediate", width, 2 * inner)
            self.output_dense = dense("output", inner, width)

        def call(
            self,
            hidden: Tensor,  # [batch, length, width]
            global_rotation: Tensor,
            local_rotation: Tensor,
            owners: Tensor,
            seed: Tensor | None = None,
        ) -> Tensor:
            spec, rows = self.spec, transformer.dropout_rows(self.spec, hidden)
            hidden = tf.cast(hidden, tf.float32)  # No norm bounds this sum, so it needs the digits.

            def normed(norm: Layer) -> Tensor:
                return operations.normalize(hidden, norm.gamma, 0.0, norm.epsilon)

            def dropped(update: Tensor, site: int) -> Tensor:
                shape = [tf.shape(hidden)[1], spec.hidden_size]
                kept = operations.dropout_factors(shape, spec.dropout, seed, site, tf.float32, rows)
                return tf.cast(update, tf.float32) * (1.0 if kept is None else kept)

            rotation = global_rotation if self._is_global else local_rotation
            inputs = normed(self.attention_norm) if self.attention_norm else hidden
            attended = self._attend(self.query_key_value(inputs), rotation, owners, seed)
            hidden += dropped(self.attention_output(attended), 1)

            inner = tf.cast(self.intermediate(normed(self.intermediate_norm)), tf.float32)
            values, gates = tf.split(inner, 2, axis=-1)
            inner = operations.ACTIVATIONS[spec.activation](values) * gates
            return hidden + dropped(self.output_dense(inner), 2)

        def _attend(self, joined: Tensor, rotation: Tensor, owners: Tensor, seed: Tensor) -> Tensor:
            spec, (batch, length, _) = self.spec, long_attention.sizes(joined)
            shape = [batch, length, 3, spec.num_heads, spec.hidden_size // spec.num_heads]
            query, key, value = tf.unstack(tf.reshape(joined, shape), axis=2)
            dropout = long_attention.Dropout(spec.attention_dropout, seed, spec.shares_dropout)
            inputs = (_rotated(query, rotation), _rotated(key, rotation), value, owners, dropout)
            if self._is_global:
                attended = long_attention.attend_in_tiles(*inputs)
            else:
                attended = long_attention.attend_nearby(*inputs, self._reach)
            return tf.reshape(attended, [batch, length, spec.hidden_size])

        def named_weights(self, name: str) -> Iterator[Weight]:
            if self.attention_norm:
                yield from norm_weights(f"{name}.attention", self.attention_norm)
            yield from dense_weights(f"{name}.attention.self.query_key_value", self.query_key_value)
            yield from dense_weights(f"{name}.attention.output.dense", self.attention_output)
            yield from norm_weights(f"{name}.intermediate", self.intermediate_norm)
            yield from dense_weights(f"{name}.intermediate.dense", self.intermediate)
            yield from dense_weights(f"{name}.output.dense", self.output_dense)

    class ModernBert(transformer.Transformer):
        NORMS_HAVE_BIAS = False

        def __init__(self, spec: EncoderSpec, vocabulary_size: int, name: str) -> None:
            super().__init__(spec, vocabulary_size, name)
            self.final_norm = transformer.layer_norm(
                "final_layer_norm", spec, spec.hidden_size, has_bias=False
            )
            self.reader_dense = self.reader_norm = None
            if spec.model_family.is_reader:
                width = spec.hidden_size
                dense = tf_keras.layers.Dense(width, use_bias=False, dtype="float32")
                self.reader_dense = transformer.built(dense, "reader", [width])
                self.reader_norm = transformer.layer_norm("reader_layer_norm", spec, width, False)

        def make_block(self, name: str) -> Layer:
            return ModernBlock(self.spec, name, int(name.rpartition("_")[2]))

        def finish(self, hidden: Tensor) -> Tensor:
            hidden = self.final_norm(hidden)
            if not (self.reader_dense and self.reader_norm):
                return hidden
            return self.reader_norm(operations.ACTIVATIONS["gelu"](self.reader_dense(hidden)))

        def block_inputs(self, positions: Tensor, may_attend: Tensor) -> list[Tensor]:
            family = self.spec.model_family
            depth = self.spec.hidden_size // self.spec.num_heads
            thetas = (family.global_rope_theta, family.local_rope_theta)
            rotations = [_rotation(positions, depth, theta) for theta in thetas]
            return [*rotations, _owners(positions, may_attend)]

        def named_weights(self) -> Iterator[Weight]:
            yield from super().named_weights()
            yield from norm_weights("encoder", self.final_norm)
            if self.reader_dense:
                yield from dense_weights("encoder.reader.dense", self.reader_dense)
                yield from norm_weights("encoder.reader", self.reader_norm)

    return ModernBert
