"""PageHead's logits, against the candidates' own extents."""

import numpy as np
import pytest
import tensorflow as tf

from nq.answers.window_scores import IMPOSSIBLE, log_sum_exp
from nq.data.readers import synthetic
from nq.modeling.heads.page import PageHead
from nq.modeling.heads.spans import NoSpans
from tests.builders import recipe_of


@pytest.mark.parametrize("length", [200, 32])
def test_candidates_and_no_answer_alone_compete(length, tiny):
    """At 32, windows begin and end inside tables and nested lists."""
    recipe = recipe_of("recipes/whole_page.gin", tiny, params=[f"MAX_LENGTH={length}", "STRIDE=5"])
    windowing, rng = recipe.windowing(recipe.vocabulary()), np.random.default_rng(0)
    pages = (windowing.page(one, False) for one in synthetic.generate(4, seed=0, facts_a_page=6))
    windows = [window for page in pages for window in windowing.windows(page, False)]
    roles = np.stack([np.pad(one.roles, (0, length - len(one))) for one in windows])
    hidden = rng.normal(0, 3, [*roles.shape, 2]).astype(np.float32)
    layers = {"candidate_outputs": tf.identity}
    logits = PageHead(spans=NoSpans()).call(layers, hidden, {"roles": roles})["long"].numpy()
    checked = 0
    for window, long, (as_tag, as_text) in zip(windows, logits, hidden.swapaxes(1, 2), strict=True):
        firsts, lasts = window.edges
        assert set(np.flatnonzero(long > IMPOSSIBLE)) == {0, *firsts}
        assert long[0] == as_tag[0]
        for first, last in zip(firsts[firsts > 0], lasts[firsts > 0], strict=True):
            own = as_text[first : last + 1 if last else len(window)]
            pooled = log_sum_exp(own) - np.log(len(own))
            assert long[first] == pytest.approx(as_tag[first] + pooled, abs=1e-4)
            checked += 1
    assert checked > 30
