"""Worked examples of several spans, on one window."""

import math

import numpy as np
import pytest
import tensorflow as tf

from nq.answers.decode import BestWindow, Votes
from nq.answers.window_scores import IMPOSSIBLE, sigmoid
from nq.data.windowing.windows import Role
from nq.modeling.heads import tagged_spans
from nq.modeling.heads.answer_types import FiveTypes
from nq.modeling.heads.opening_tag import OpeningTagHead
from nq.modeling.heads.spans import StartEnd
from nq.modeling.heads.tagged_spans import TaggedSpans
from tests.builders import page, recipe_of

#       0    1    2   3    4     5    6   7     8     9   10   11
TEXT = "<Ul> <Li> red fox </Li> <Li> owl </Li> </Ul> <P> deer </P>"
HEAD = OpeningTagHead(spans=TaggedSpans(), types=FiveTypes())


@pytest.fixture
def decode(tiny):
    recipe = recipe_of(tiny)
    windowing = recipe.windowing(recipe.vocabulary())
    tokenized = windowing.page(page(TEXT), training=False)
    (window,) = windowing.windows(tokenized, training=False)

    def decode(tags, several, decoder=None, doubtful=()):
        """`tags` has a letter for each word. The best single span is "owl", and it is sure."""
        start, end = np.zeros((2, len(window)), np.float32)
        start[6 + window.offset] = end[6 + window.offset] = 30
        logits = np.tile(np.float32([0, IMPOSSIBLE, IMPOSSIBLE]), (len(window), 1))
        logits[window.text] = 30 * np.eye(3)[list(map("OBI".index, tags))]
        for word in doubtful:  # Its tag then has a probability of a half.
            logits[word + window.offset] *= math.log(2) / 30
        outputs = {"start": start, "end": end, "long": 0 * start, "tags": logits}
        outputs |= {"several": np.log([1 - several, several]), "type": 30 * np.eye(5)[3]}
        return (decoder or BestWindow()).decode(tokenized, [window], [outputs], HEAD).shorts

    return decode


def test_a_set_and_a_single_span_share_the_probability(decode):
    several, single, *_ = decode("OOBIOOBOOOOO", 0.8, doubtful=[3])
    assert (several.spans, several.text) == (((6, 7), (2, 4)), "red fox; owl")  # likeliest first
    assert [one.tag for one in several.within] == ["<Ul>"]
    assert (several.probability, single.probability) == pytest.approx((0.4, 0.2), abs=1e-5)
    assert several.score - single.score == pytest.approx(math.log(2), abs=1e-4)
    assert decode("OOBIOOBOOOOO", 0.6, doubtful=[3])[0].spans == ((6, 7),)


def test_a_vote_is_discounted_by_the_doubt_between_one_span_and_several(decode):
    votes = Votes(span_confidence=1.0)
    assert sigmoid(decode("OOBIOOBOOOOO", 0.8, votes, [3])[0].score) == pytest.approx(0.4, abs=1e-4)
    assert sigmoid(decode("OOBIOOOOOOOO", 0.8, votes)[0].score) == pytest.approx(0.2, abs=1e-4)


@pytest.mark.parametrize(
    ("tags", "spans"),
    [
        ("OOBBOOOOOOOO", [(2, 3), (3, 4)]),
        ("OOIIOOIOOOOO", [(2, 4), (6, 7)]),
        ("BIIIIBIIOOOO", [(2, 4), (6, 7)]),  # Tags at the edges are cut off.
        ("BIOBOOOOOOOO", [(6, 7)]),  # One span is no set,
        ("OOBIOOOOOOBO", [(6, 7)]),  # and nor are spans in two paragraphs.
    ],
)
def test_which_tags_make_a_set(decode, tags, spans):
    assert sorted(decode(tags, 0.99)[0].spans) == spans


@pytest.mark.parametrize(("spans", "weight"), [([(2, 4), (5, 5)], 3), ([(2, 4)], 0.5), ([], 0)])
def test_the_loss_is_over_the_words_of_a_window_with_an_answer(spans, weight, monkeypatch):
    """[CLS], the question, a word of two pieces, and three more words."""
    scorer, text = TaggedSpans(tag_weight=3, one_span_weight=0.5), Role.REAL | Role.SECOND_SEGMENT
    word = text | Role.WORD_START
    features = {name: tf.constant([values]) for name, values in scorer.targets(spans).items()}
    features["roles"] = tf.constant([[Role.NO_ANSWER, Role.REAL, word, text, word, word, word, 0]])
    odds = {"qa_outputs": [1.0, 1], "tag_outputs": [5.0, 3, 2], "several_outputs": [3.0, 1]}
    layers = {name: lambda x, one=one: 0 * x + np.log(one) for name, one in odds.items()}
    monkeypatch.setattr(tagged_spans, "_TAG_PRIOR", 0)
    monkeypatch.setattr(tagged_spans, "_SEVERAL_PRIOR", 0)
    logits = scorer.call(layers, tf.zeros([1, 8, 1]), features)
    tags = -math.log(0.3 * 0.2 * (0.3 if len(spans) > 1 else 0.5) * 0.5)
    several = -math.log([1, 0.75, 0.25][len(spans)])
    added = scorer.loss(logits, features) - StartEnd(gold_spans=16).loss(logits, features)
    assert added.numpy() == pytest.approx([weight * tags + several], abs=1e-5)
