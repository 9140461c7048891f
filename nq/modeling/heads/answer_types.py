"""Classifiers of a window's answer type."""

import abc
from typing import Any, ClassVar

import numpy as np

from nq.answers.window_scores import IMPOSSIBLE, Axes, PageOutputs, refuse_overrides
from nq.config.parts import Part, configurable
from nq.data.example import AnswerType
from nq.data.windowing.windows import Role
from nq.modeling.heads.logits import Features, Layers, Logits, MakeDense, cross_entropy, has_role
from nq.modeling.lazy import Layer, Tensor, tf

_KIND_SHARES = (0.015, 0.01, 0.7, 0.275)  # of NQ's answers: yes, no, short, and long alone


class TypeClassifier(Part, abc.ABC):
    UNITS: ClassVar[int]
    OUTPUTS: ClassVar[Axes] = {"type": None}  # that `score_types` reads
    PREDICTS_YES_NO: ClassVar[bool] = False
    NEEDS_STARTS: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        refuse_overrides(cls, {"read": "score_types"})

    def make_layers(self, dense: MakeDense, width: int) -> dict[str, Layer]:
        # `pooler` is inherited from a checkpoint that has one.
        return {"pooler": dense(width, "tanh"), "type_outputs": dense(self.UNITS)}

    def call(self, layers: Layers, hidden: Tensor) -> Logits:
        return {"type": layers["type_outputs"](layers["pooler"](hidden[:, 0]))}

    def revise(self, logits: Logits, features: Features) -> Logits:
        """May change its own logits, now that `logits` holds the span scorer's too."""
        return logits

    @abc.abstractmethod
    def loss(self, logits: Logits, features: Features) -> Tensor: ...

    @abc.abstractmethod
    def score_types(self, outputs: PageOutputs) -> np.ndarray:
        """[windows, 5]: logits in AnswerType's order, in NumPy."""


@configurable
class FiveTypes(TypeClassifier):
    """None, yes, no, short or long."""

    UNITS = 5
    PREDICTS_YES_NO = True

    def loss(self, logits: Logits, features: Features) -> Tensor:
        return cross_entropy(logits["type"], features["answer_type"])

    def score_types(self, outputs: PageOutputs) -> np.ndarray:
        return outputs.joined("type")


@configurable
class RankedTypes(FiveTypes):
    """Five types as two questions: is the answer here, and if so, of what kind is it?

    The first is a passage ranker's logit, so it starts trained if the checkpoint is a ranker.
    """

    def make_layers(self, dense: MakeDense, width: int) -> dict[str, Layer]:
        return {"pooler": dense(width, "tanh"), "classifier": dense(1), "kind_outputs": dense(4)}

    def call(self, layers: Layers, hidden: Tensor) -> Logits:
        pooled = layers["pooler"](hidden[:, 0])
        is_here = layers["classifier"](pooled)
        kinds = tf.nn.log_softmax(layers["kind_outputs"](self._kind_vector(pooled, hidden)))
        return {"type": tf.pad(is_here + kinds, [[0, 0], [1, 0]])}  # against 0 for "not here"

    def _kind_vector(self, pooled: Tensor, hidden: Tensor) -> Tensor:
        return pooled


@configurable
class QuestionTypes(RankedTypes):
    """As RankedTypes, but the kind of answer is read at the question's first piece.

    A ranker's [CLS] holds little but relevance, and is slow to learn even that "is" asks for a yes.
    """

    def _kind_vector(self, pooled: Tensor, hidden: Tensor) -> Tensor:
        return hidden[:, 1]


@configurable
class ReaderTypes(QuestionTypes):
    """As QuestionTypes, but high start and end logits also say that the answer is here.

    A SQuAD reader's [CLS] knows little of that, but its span logits do. The new layers start at
    zero, so before training it answers as the checkpoint does, be that a reader or a ranker.
    """

    span_weight: float = 0.5

    NEEDS_STARTS = True

    def make_layers(self, dense: MakeDense, width: int) -> dict[str, Layer]:
        return {
            "pooler": dense(width, "tanh"),
            "classifier": dense(1, starts_at_zero=True),
            "kind_outputs": dense(4, starts_at_zero=True),
        }

    def revise(self, logits: Logits, features: Features) -> Logits:
        is_text = has_role(features, Role.SECOND_SEGMENT)  # [batch, length]
        size = tf.maximum(1.0, tf.reduce_sum(tf.cast(is_text, tf.float32), -1, keepdims=True))
        # The log of a mean, so that logits near 0 add nothing, whatever the window's length.
        start, end = (
            tf.reduce_logsumexp(tf.where(is_text, logits[edge], IMPOSSIBLE), -1, keepdims=True)
            - tf.math.log(size)
            for edge in ("start", "end")
        )
        none, kinds = logits["type"][:, :1], logits["type"][:, 1:]
        is_here = tf.reduce_logsumexp(kinds, -1, keepdims=True) + self.span_weight * (start + end)
        kinds = tf.nn.log_softmax(kinds + np.log(_KIND_SHARES))
        return logits | {"type": tf.concat([none, is_here + kinds], -1)}


@configurable
class TwoTypes(TypeClassifier):
    """Two questions: is there a long answer, and if so, is there a short span?"""

    UNITS = 4
    OUTPUTS: ClassVar[Axes] = {"has_long": None, "has_short": None}

    def call(self, layers: Layers, hidden: Tensor) -> Logits:
        has_long, has_short = tf.split(super().call(layers, hidden)["type"], 2, axis=-1)
        return {"has_long": has_long, "has_short": has_short}

    def loss(self, logits: Logits, features: Features) -> Tensor:
        has_long = tf.minimum(features["answer_type"], 1)
        has_short = tf.cast(features["answer_type"] == int(AnswerType.SHORT), tf.int32)
        short = cross_entropy(logits["has_short"], has_short) * tf.cast(has_long[:, 0], tf.float32)
        return cross_entropy(logits["has_long"], has_long) + short

    def score_types(self, outputs: PageOutputs) -> np.ndarray:
        none, some = outputs.joined("has_long").T
        kinds = outputs.joined("has_short").T
        long, short = kinds - np.logaddexp(*kinds)
        return _without_yes_no(none, some + short, some + long)


@configurable
class BinaryType(TypeClassifier):
    """Is the long answer here? The short answer is taken to be as likely."""

    UNITS = 2

    def loss(self, logits: Logits, features: Features) -> Tensor:
        return cross_entropy(logits["type"], tf.minimum(features["answer_type"], 1))

    def score_types(self, outputs: PageOutputs) -> np.ndarray:
        none, some = outputs.joined("type").T
        return _without_yes_no(none, some, IMPOSSIBLE)


@configurable
class LocatedType(BinaryType):
    """P(the window holds the answer) x P(it starts in the candidate, and not in a neighbour).

    [CLS] is slow to learn on which side of a mark the answer lies. The start logits know.
    """

    NEEDS_STARTS = True

    def revise(self, logits: Logits, features: Features) -> Logits:
        starts = tf.nn.log_softmax(logits["start"])  # [batch, length]
        # The neighbours' words have no such role, and [CLS] has every role.
        is_own = has_role(features, Role.WORD_START) & (tf.range(tf.shape(starts)[1]) > 0)
        inside, outside = (
            tf.reduce_logsumexp(tf.where(mask, starts, IMPOSSIBLE), axis=-1)
            for mask in (is_own, ~is_own)
        )
        absent, present = tf.unstack(logits["type"], axis=-1)
        none = tf.reduce_logsumexp(tf.stack([absent, present + outside]), axis=0)
        return logits | {"type": tf.stack([none, present + inside], axis=-1)}


@configurable
class Relevance(BinaryType):
    """One logit for "the long answer is here", under the name that passage rankers give it."""

    def make_layers(self, dense: MakeDense, width: int) -> dict[str, Layer]:
        return {"pooler": dense(width, "tanh"), "classifier": dense(1)}

    def call(self, layers: Layers, hidden: Tensor) -> Logits:
        logit = layers["classifier"](layers["pooler"](hidden[:, 0]))
        return {"type": tf.pad(logit, [[0, 0], [1, 0]])}  # against 0 for "not here"


def _without_yes_no(none: np.ndarray, short: np.ndarray, long: np.ndarray | float) -> np.ndarray:
    """[windows, 5]"""
    return np.stack(np.broadcast_arrays(none, IMPOSSIBLE, IMPOSSIBLE, short, long), axis=1)
