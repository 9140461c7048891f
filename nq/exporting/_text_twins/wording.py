"""Whether a question asks for a yes or a no, inside a graph. It mirrors YesNoQuestions."""

import tensorflow as tf

from nq.answers.confidence import wording
from nq.exporting._text_twins.nearest import _terms


def _rules_out(question: tf.Tensor, span: tf.Tensor) -> tf.Tensor:
    """`span` is the words of the short answer."""
    plain = tf.strings.regex_replace(tf.strings.lower(question, "utf-8"), r"[\s\p{Z}]+", " ")
    plain = tf.strings.regex_replace(plain, "^ |[? ]+$", "")
    opening = tf.strings.regex_replace(plain, wording._FROM_ASKING.pattern, "")
    asks = _opens(plain, wording._YES_OR_NO.pattern) | _opens(opening, wording._LATER_VERB.pattern)
    asks = tf.where(
        _opens(plain, wording._REQUEST.pattern),
        _opens(plain, wording._REQUEST_IF.pattern),
        asks & ~_opens(plain, wording._ASKS_IN_PLACE.pattern),
    )
    return asks & ~tf.reduce_any(_options(plain)[:, None] == _terms(span)[0])


def _opens(text: tf.Tensor, pattern: str) -> tf.Tensor:
    return tf.strings.regex_full_match(text, f"(?:{pattern}).*")


def _options(question: tf.Tensor) -> tf.Tensor:
    before, after = (
        tf.strings.regex_replace(question, "^(.*) or (.*)$", n) for n in (r"\1", r"\2")
    )
    terms = tf.concat([_terms(before[None])[0][-1:], _terms(after[None])[0][:1]], 0)
    has_options = _opens(question, ".* or ") & ~_opens(after, wording._NO_OPTION.pattern)
    return terms[: 2 * tf.cast(has_options, tf.int32)]
