"""A SavedModel tells a yes/no question as Python does."""

import pytest
import tensorflow as tf

from nq.exporting._text_twins.wording import _rules_out
from tests.answers.confidence.test_confidence import HAS_SPAN


@pytest.mark.parametrize(("question", "has_span"), HAS_SPAN)
def test_the_wording_rules_out_the_same_spans(question, has_span):
    assert bool(_rules_out(tf.constant(question), tf.constant(["brick"]))) != has_span
