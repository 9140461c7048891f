"""Worked examples of several spans, on one window."""

import math

import numpy as np
import pytest
import tensorflow as tf

from nq.answers.decode import BestWindow, Votes
from nq.answers.window_scores import IMPOSSIBLE, log_sum_exp, sigmoid
from nq.data.windowing.windows import Role
from nq.modeling.heads.answer_types import FiveTypes
from nq.modeling.heads.opening_tag import OpeningTagHead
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
        outputs |= {"cross": np.zeros([len(window)] * 2), "hull_log_share": np.zeros(1)}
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


def called(spans=None, start=(0,) * 8, end=(0,) * 8):
    """On [CLS], the question, a word of two pieces, three more words, and padding."""
    scorer, text = TaggedSpans(), Role.REAL | Role.SECOND_SEGMENT
    begins, ends = text | Role.WORD_START, text | Role.WORD_END
    features = {"roles": [Role.NO_ANSWER, Role.REAL, begins, ends, *[begins | ends] * 3, 0]}
    features |= {} if spans is None else scorer.targets(spans)
    features = {name: tf.constant([values]) for name, values in features.items()}
    layers = {
        "qa_outputs": lambda hidden: hidden + np.stack([start, end], axis=1),
        "cross_outputs": lambda hidden: hidden + np.zeros(2),
        "tag_outputs": lambda hidden: hidden + np.log([5, 3, 2]),
        "several_outputs": lambda hidden: hidden + 4,  # Each later word adds 1 to the odds.
    }
    return scorer, scorer.call(layers, tf.zeros([1, 8, 1]), features), features


@pytest.mark.parametrize(
    ("spans", "probability"),
    [
        ([], 1),
        ([(2, 3)], 1),  # One word cannot be split.
        ([(2, 5)], 1 / 3),
        ([(2, 4), (6, 6)], 3 / 4 * 0.2 * 0.5 * 0.6),  # The last word cannot be outside.
    ],
)
def test_the_loss_is_that_of_the_hull_and_of_how_it_is_split(spans, probability):
    scorer, logits, features = called(spans)
    expected = -math.log(probability / 11)  # [CLS], and the ten hulls of four words
    assert scorer.loss(logits, features).numpy() == pytest.approx([expected], abs=1e-4)


def test_prediction_tags_the_best_hull_of_whole_words():
    _, logits, _ = called(start=[9, 9, 1, 9, 2, 0, 3, 0], end=[9, 9, 9, 0, 0, 4, 1, 0])
    hulls = [1 + 0, 1 + 0, 1 + 4, 1 + 1, 2 + 0, 2 + 4, 2 + 1, 0 + 4, 0 + 1, 3 + 1]  # start + end
    assert logits["hull_log_share"][0, 0].numpy() == pytest.approx(6 - log_sum_exp(hulls), abs=1e-5)
    assert logits["tags"].numpy().argmax(-1).tolist() == [[0, 0, 0, 0, 1, 1, 0, 0]]
