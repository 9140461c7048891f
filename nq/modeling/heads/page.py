"""The head for a window that holds a whole page."""

from nq.config.parts import configurable
from nq.data.windowing.windows import Role
from nq.modeling.heads.base import Head
from nq.modeling.heads.logits import Features, Layers, Logits, MakeDense, has_role, masked
from nq.modeling.heads.opening_tag import OpeningTagHead
from nq.modeling.lazy import Layer, Tensor, tf

_DEPTHS = 4  # A candidate that is nested more deeply is scored by its opening tag alone.


@configurable
class PageHead(OpeningTagHead):
    """One softmax over all of a window's candidates, and [CLS] for no answer.

    A candidate's logit is that of its opening tag, plus a soft maximum over its pieces. The tag
    alone would first have to learn where its text is, among thousands of pieces.
    """

    def make_layers(self, dense: MakeDense, width: int) -> dict[str, Layer]:
        return Head.make_layers(self, dense, width) | {"candidate_outputs": dense(2)}

    def call(self, layers: Layers, hidden: Tensor, features: Features) -> Logits:
        as_tag, as_text = tf.unstack(layers["candidate_outputs"](hidden), axis=-1)
        long = as_tag + _pooled(masked(as_text, features, Role.REAL), features)  # [batch, length]
        logits = Head.call(self, layers, hidden, features)
        return logits | {"long": masked(long, features, Role.CANDIDATE_START)}


def _pooled(logits: Tensor, features: Features) -> Tensor:
    """[batch, length]: at each candidate's start, the log of the mean of its pieces' exp(logit)."""
    batch, length = tf.shape(logits)[0], tf.shape(logits)[1]
    is_text = has_role(features, Role.REAL) & (tf.range(length) > 0)
    starts, ends = (
        tf.cast(has_role(features, role) & is_text, tf.int32)
        for role in (Role.CANDIDATE_START, Role.CANDIDATE_END)
    )
    depths = tf.cumsum(starts, 1) - tf.cumsum(ends, 1, exclusive=True)
    depths -= tf.reduce_min(depths - ends, 1, keepdims=True)  # It may begin inside a candidate.
    peak = tf.stop_gradient(tf.reduce_max(logits, 1, keepdims=True))
    shares, pooled = tf.exp(logits - peak), tf.zeros_like(logits)
    for depth in range(1, _DEPTHS + 1):
        opens = starts * tf.cast(depths == depth, tf.int32)
        # Each piece's candidate of this depth, numbered through the batch; a row's first is none.
        owners = tf.cumsum(opens, 1) * tf.cast(is_text & (depths >= depth), tf.int32)
        owners += tf.range(batch)[:, None] * length
        means = tf.math.unsorted_segment_mean(shares, owners, batch * length)
        pooled += tf.where(opens > 0, peak + tf.math.log(tf.gather(means, owners) + 1e-30), 0.0)
    return pooled
