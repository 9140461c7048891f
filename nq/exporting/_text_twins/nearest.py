"""The candidates nearest to a question, inside a graph. It mirrors nq.data._lexical."""

import tensorflow as tf

from nq.data import _lexical
from nq.data.windowing._page_text import LEAD_TOKENS, PARENT_TOKENS
from nq.data.words import TAG
from nq.exporting.graph_page import GraphPage, Tokens


def nearest(
    question: tf.Tensor, page: GraphPage, tokens: Tokens, offered: tf.Tensor, count: int
) -> tf.Tensor:
    """That many of the offered candidates, in page order."""
    asked, _ = tf.unique(_terms(question[None])[0])
    terms, owners = _terms(
        tf.where(tf.strings.regex_full_match(tokens.texts, TAG.pattern), "", tokens.texts)
    )
    shapes, asked_shapes = (tf.strings.regex_replace(one, "[0-9]", "0") for one in (terms, asked))
    # [terms + 1, 1 + 2 * asked]: how many terms come before each; how many of each asked one; and
    # how many of its shape
    every = tf.ones_like(terms[:, None], tf.bool)
    hits = tf.concat([every, terms[:, None] == asked, shapes[:, None] == asked_shapes], axis=1)
    totals = tf.pad(tf.cumsum(tf.cast(hits, tf.int32)), [[1, 0], [0, 0]])

    def counted(first: tf.Tensor, stop: tf.Tensor) -> tf.Tensor:
        edges = (tf.searchsorted(owners, one) for one in (first, tf.maximum(first, stop)))
        before, through = (tf.gather(totals, edge) for edge in edges)
        return tf.cast(through - before, tf.float32)

    starts, ends = tf.gather(page.starts, offered), tf.gather(page.ends, offered)
    first, stop = (tf.searchsorted(tokens.words, edges) for edges in (starts, ends))
    is_parent = tf.concat([starts, [tf.int32.max]], 0)[1:] < ends
    top, bottom = tf.unstack(tf.gather(tokens.leads, offered), 2, axis=1)
    counts = counted(top, tf.minimum(tf.minimum(bottom, first), top + LEAD_TOKENS))
    counts += counted(first, tf.where(is_parent, tf.minimum(stop, first + PARENT_TOKENS), stop))
    lengths, counts, alike = tf.split(counts, [1, tf.size(asked), tf.size(asked)], axis=1, num=3)

    holding, passages = (
        tf.reduce_sum(tf.sign(counts), axis=0),
        tf.cast(tf.size(offered), tf.float32),
    )
    rarity = tf.math.log1p((passages - holding + 0.5) / (holding + 0.5))
    relative = tf.math.divide_no_nan(lengths, tf.reduce_mean(lengths))
    shares = counts / (counts + _lexical.K1 * (1 - _lexical.B + _lexical.B * relative))
    scores = tf.round(tf.reduce_sum(rarity * shares, axis=1) * 10**_lexical.DECIMALS)
    is_id = tf.strings.regex_full_match(asked, f".*(?:{_lexical.ID}).*") & (holding > 0)
    has_id, has_shape = (tf.reduce_any(is_id & (one > 0), axis=1) for one in (counts, alike))
    offered, scores = (one[has_id | ~has_shape] for one in (offered, scores))
    return tf.sort(tf.gather(offered, tf.argsort(-scores, stable=True)[:count]))


def _terms(texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """All their terms, and the text that each came from."""
    lower = tf.strings.lower(texts, "utf-8")
    words = tf.strings.split(tf.strings.regex_replace(lower, _lexical.BETWEEN_TERMS, " "))
    kept = ~tf.reduce_any(words.flat_values[:, None] == sorted(_lexical.STOP_WORDS), axis=1)
    terms = tf.strings.regex_replace(words.flat_values[kept], _lexical.ENDING, r"\1")
    return terms, tf.cast(words.value_rowids(), tf.int32)[kept]
