"""A SavedModel tells a yes/no question as Python does."""

import pytest
import tensorflow as tf

from nq.exporting.graph_answer import _wording_rules_out
from tests.answers.test_confidence import HAS_SPAN


@pytest.mark.parametrize(("question", "has_span"), HAS_SPAN)
def test_the_wording_rules_out_the_same_spans(question, has_span):
    assert bool(_wording_rules_out(tf.constant(question), tf.constant(["brick"]))) != has_span
