"""The Keras model: one or two encoders, perhaps a ranker, and a head's layers."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras

from nq.data.windowing.windows import Role
from nq.modeling import packing
from nq.modeling.encoders import Encoder, Partner, Ranker
from nq.modeling.families.base import ENCODER_WEIGHTS
from nq.modeling.heads.answer_types import Relevance
from nq.modeling.heads.base import Head
from nq.modeling.heads.logits import DROPOUT_SEED, Features, Logits, has_role
from nq.modeling.operations import is_compiled
from nq.modeling.transformer import Transformer, Weight, dense_weights
from nq.system.errors import NqError

_TRAINS_ONLY = re.compile("Random|Assign(Add|Sub)")  # operations of dropout, noise and batch norm
_SEEDS_PER_ENCODER = 1 << 12
_FIRST_RANKER_SEED = 2 << 10
_FIRST_HEAD_SEED = 3 << 10  # far above the first encoder's dropout sites, and below the second's


class QAModel(tf_keras.Model):
    """Its encoder weights start at zero: see `nq.modeling.weights` for loading them."""

    def __init__(
        self,
        encoder: Encoder,
        head: Head,
        vocabulary_size: int,
        partner: Partner | None = None,
        precision: str = "float32",
        seed: int = 0,
        frozen: bool = False,
        ranker: Ranker | None = None,
    ) -> None:
        """A frozen model keeps its matrices in `precision`, so that no call has to cast them."""
        super().__init__(name="nq")
        self.spec, self.head, self.partner = encoder, head, partner
        seeds = itertools.count(seed * 1000 + 1)

        def dense(
            units: int, activation: str | None = None, starts_at_zero: bool = False
        ) -> tf_keras.layers.Dense:
            stddev = 0.0 if starts_at_zero else encoder.initializer_range
            initializer = tf_keras.initializers.TruncatedNormal(stddev=stddev, seed=next(seeds))
            # Logits and losses stay in float32.
            return tf_keras.layers.Dense(
                units, activation, kernel_initializer=initializer, dtype="float32"
            )

        # Model Garden's layers take their precision from the global policy, until they are built.
        policy = precision if frozen or precision == "float32" else f"mixed_{precision}"
        with _global_policy(policy):
            self.encoder = encoder.model_family.make_layers(encoder, vocabulary_size, "encoder")
            self.second_encoder = None
            width = encoder.hidden_size
            if partner and partner.join != "weights":
                second = partner.encoder
                self.second_encoder = second.model_family.make_layers(
                    second, vocabulary_size, "partner"
                )
                if partner.join == "concatenation":
                    width += second.hidden_size
            self._width = width
            with _global_policy("float32"):  # for a head's own layers too, like its input
                self.head_layers = head.make_layers(dense, width)
            self.ranker, self.ranker_layers = None, {}
            if ranker:
                self.ranker = Transformer(ranker.beside(encoder), vocabulary_size, "ranker")
                self.ranker_layers = Relevance().make_layers(dense, ranker.hidden_size)
            ids = np.ones([1, 16], np.int32)
            _check_types(head, self({"input_ids": ids, "roles": ids}))
        for layers in filter(None, (self.encoder, self.second_encoder)):
            _check_named(layers)

    def call(
        self, features: Features, seed: tf.Tensor | None = None, packed_rows: int | None = None
    ) -> Logits:
        """With a `seed`, int32 [2], dropout is on. With `packed_rows`, windows share rows."""
        ids, roles = features["input_ids"], features["roles"]  # [batch, length]
        positions, may_attend = tf.range(tf.shape(ids)[1])[None], (roles > 0)[:, None]
        if packed_rows:
            offsets = features[packing.OFFSET][:, 0]
            # Where shapes need not be static, empty rows are left out.
            rows = packed_rows if is_compiled() else tf.reduce_max(offsets) // ids.shape[1] + 1
            lengths = tf.math.count_nonzero(roles, axis=1, dtype=tf.int32)
            packed = packing.Packed.of(offsets, lengths, rows, ids.shape[1])
            ids, roles = packed.pack(ids), packed.pack(roles)
            positions, may_attend = packed.positions, packed.may_attend()
        segments = tf.cast(has_role({"roles": roles}, Role.SECOND_SEGMENT), tf.int32)
        inputs = (ids, segments, positions, may_attend)
        hidden = _encode(self.encoder, *inputs, seed)  # [batch, length, width]
        if self.partner and self.second_encoder:
            second_seed = None if seed is None else seed + [0, _SEEDS_PER_ENCODER]
            hidden = _join(self.partner, hidden, _encode(self.second_encoder, *inputs, second_seed))
        if packed_rows:
            hidden = packing.unpack(hidden, offsets)
        if self.head.scores_padding:
            features = {**features, "roles": tf.maximum(roles, Role.REAL)}
        if seed is not None:
            features = {**features, DROPOUT_SEED: seed + [0, _FIRST_HEAD_SEED]}
        logits = self.head.call(self.head_layers, hidden, features)
        if self.ranker:
            ranker_seed = None if seed is None else seed + [0, _FIRST_RANKER_SEED]
            ranked = _encode(self.ranker, *inputs, ranker_seed)
            if packed_rows:  # Only each window's [CLS] is read.
                ranked = tf.gather(tf.reshape(ranked, [-1, 1, ranked.shape[-1]]), offsets)
            is_here = Relevance().call(self.ranker_layers, ranked)["type"][:, 1:]  # [batch, 1]
            types = logits["type"]
            logits |= {"type": tf.concat([types[:, :1], types[:, 1:] + is_here], axis=1)}
        return logits if seed is not None else {**logits, **self.head.cutoffs(logits)}

    def checkpoint_gradients(self, is_on: bool) -> None:
        for layers in filter(None, (self.encoder, self.second_encoder, self.ranker)):
            if is_on and not hasattr(layers, "is_checkpointed"):
                raise NqError(
                    f"Hardware.gradient_checkpointing needs {type(layers).__name__} to be a"
                    " Transformer, or to read its own is_checkpointed"
                )
            layers.is_checkpointed = is_on

    def head_weights(self) -> Iterator[Weight]:
        for name, layer in self.head_layers.items():
            if isinstance(layer, tf_keras.layers.Dense):
                yield from dense_weights(name, layer)
            else:
                for index, variable in enumerate(layer.weights):
                    yield Weight(f"{name}.{index}", variable, tuple(variable.shape))

    def check_head(self, feature_sizes: Mapping[str, int], weight_name: str) -> None:
        """Traces a user's head alone, for mistakes that would pass in silence or show late."""
        self._check_head_needs_no_training_mode()
        head, name = self.head, type(self.head).__name__

        @tf.function
        def run() -> tuple[Logits, tf.Tensor]:
            features = {key: tf.ones([2, size], tf.int32) for key, size in feature_sizes.items()}
            features[weight_name] = tf.ones([2, 1])
            hidden = tf.zeros([2, feature_sizes["roles"], self._width])
            inputs = {key: features[key] for key in ("input_ids", "roles")}
            loss = head.loss(head.call(self.head_layers, hidden, features), features)
            logits = head.call(self.head_layers, hidden, inputs)
            return {**logits, **head.cutoffs(logits)}, loss

        outputs, loss = run.get_concrete_function().structured_outputs
        if (loss.shape.rank or 0) > 1:  # It would broadcast against the windows' weights.
            raise NqError(
                f"{name}.loss must have the shape [batch], but for 2 windows has {loss.shape}"
            )
        missing = head.outputs_read(with_spans=True).keys() - outputs.keys()
        if missing and not head.CALLS_READ_LONG:  # That hook reads whichever it likes.
            raise NqError(
                f"OUTPUTS names {min(missing)!r}, but the `call` of {name} gives only"
                f" {', '.join(sorted(outputs))}"
            )

    def _check_head_needs_no_training_mode(self) -> None:
        """Keras's training mode stays off: its random state would prevent an exact resume."""
        ids = tf.ones([2, 16], tf.int32)
        hidden = tf.zeros([2, 16, self._width])

        class HeadAlone(tf_keras.layers.Layer):  # Keras passes its mode on to any layer inside.
            def call(_, hidden: tf.Tensor) -> Logits:
                return self.head.call(self.head_layers, hidden, {"input_ids": ids, "roles": ids})

        def noisy_or_updating(training: bool) -> list[str]:
            layer: Any = HeadAlone(name="head")
            call = tf.function(lambda: layer(hidden, training=training))
            graph = call.get_concrete_function().graph
            return [op.name for op in graph.get_operations() if _TRAINS_ONLY.search(op.type)]

        if len(found := noisy_or_updating(True)) > len(noisy_or_updating(False)):
            raise NqError(
                f"{type(self.head).__name__}: its layer {found[0].split('/')[1]} needs Keras's"
                " training mode, which is never on",
                "for dropout call nq.modeling.heads.logits.dropout, and to normalise use"
                " LayerNormalization",
            )

    def encoder_weights(self) -> Iterator[Weight]:
        yield from self.encoder.named_weights()
        if self.second_encoder:
            for weight in self.second_encoder.named_weights():
                yield weight._replace(name=f"partner.{weight.name}")
        yield from self.ranker_weights()

    def ranker_weights(self) -> Iterator[Weight]:
        if self.ranker:
            own = itertools.starmap(dense_weights, self.ranker_layers.items())
            for weight in itertools.chain(self.ranker.named_weights(), *own):
                yield weight._replace(name=f"ranker.{weight.name}")


@tf.autograph.experimental.do_not_convert
def _encode(encoder: Transformer, *inputs: tf.Tensor | None) -> tf.Tensor:
    """An encoder has no Python branch on a tensor, and autograph would take a second over it."""
    return encoder(*inputs)


def _check_named(encoder: Transformer) -> None:
    """A weight without a proper name would be left out of checkpoints or exports, in silence."""
    weights = encoder.named_weights()
    named = {id(weight.variable) for weight in weights if weight.name.startswith(ENCODER_WEIGHTS)}
    if unnamed := [variable.name for variable in encoder.weights if id(variable) not in named]:
        raise NqError(
            f"{type(encoder).__name__}.named_weights must yield {unnamed[0]}, under a name that"
            f" starts with {' or '.join(map(repr, ENCODER_WEIGHTS))}"
        )


def _check_types(head: Head, logits: Logits) -> None:
    """A subclass inherits the recipe's types, but its own `call` may leave them out."""
    if head.types and (missing := [name for name in head.types.OUTPUTS if name not in logits]):
        name = type(head).__name__
        raise NqError(
            f"{name}.types is set, but {name}.call gives no logits {missing[0]!r}",
            f"build on super().make_layers and super().call, or set {name}.types = None",
        )


def _join(partner: Partner, first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    if partner.join == "concatenation":
        return tf.concat([first, second], axis=-1)
    if partner.join == "product":
        return first * second
    return (1 - partner.share) * first + partner.share * second


@contextlib.contextmanager
def _global_policy(name: str) -> Iterator[None]:
    before = tf_keras.mixed_precision.global_policy()
    tf_keras.mixed_precision.set_global_policy(name)
    try:
        yield
    finally:
        tf_keras.mixed_precision.set_global_policy(before)
