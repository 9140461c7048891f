"""Each loss on a window of four positions, with probabilities chosen to be worked by hand."""

from math import log

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from nq.answers.window_scores import PageOutputs
from nq.data.windowing.windows import Role, TokenizedPage, Window, WindowTable
from nq.modeling.heads.answer_types import BinaryType, FiveTypes, LocatedType, RankedTypes, TwoTypes
from nq.modeling.heads.boundary import BoundaryHead
from nq.modeling.heads.candidate import CandidateHead
from nq.modeling.heads.joint import JointHead
from nq.modeling.heads.opening_tag import OpeningTagHead
from nq.modeling.heads.spans import ConditionalEnd, CrossSpans, NoSpans, StartEnd
from nq.system.errors import NqError
from nq.training.settings import Distilled
from tests.builders import page
from tests.inference.plain_decoding import softmax

WORD = Role.REAL | Role.WORD_START | Role.WORD_END
ROLES = [
    WORD | Role.CANDIDATE_START | Role.CANDIDATE_END,
    WORD | Role.CANDIDATE_START,
    WORD,
    WORD | Role.CANDIDATE_END,
]
HIDDEN = tf.random.stateless_normal([1, 4, 8], [1, 2])


def logs(**probabilities):
    return {name: tf.math.log([values]) for name, values in probabilities.items()}


def features(**targets):
    return {
        name: tf.constant([np.atleast_1d(v)], tf.int32)
        for name, v in (targets | {"roles": ROLES}).items()
    }


LOGITS = logs(
    start=[0.1, 0.2, 0.4, 0.3],
    end=[0.1, 0.1, 0.5, 0.3],
    long=[0.2, 0.6, 0.1, 0.1],
    type=[0.1, 0.1, 0.1, 0.5, 0.2],
)
SHORT = features(short_starts=2, short_ends=2, long_start=1, long_end=3, answer_type=3)
EMPTY = features(short_starts=0, short_ends=0, long_start=0, long_end=0, answer_type=0)


@pytest.mark.parametrize(
    ("head", "targets", "expected"),
    [
        (OpeningTagHead(), SHORT, ((log(0.4) + log(0.5)) / 2 + log(0.6)) / 2),
        (OpeningTagHead(), EMPTY, ((log(0.1) + log(0.1)) / 2 + log(0.2)) / 2),
        (JointHead(), SHORT, log(0.4 * 0.5 * 0.5) / 3),
        (JointHead(), EMPTY, log(0.1 * 0.1 * 0.1) / 3),
        (CandidateHead(), SHORT, log(0.4 * 0.5 * 0.5)),
        (CandidateHead(), EMPTY, log(0.1)),
        (CandidateHead(), features(short_starts=0, short_ends=0, answer_type=4), log(0.2)),
        # The long mask leaves positions 0 and 1 to the start, and 0 and 3 to the end.
        (BoundaryHead(spans=StartEnd()), SHORT, log(2 / 3 * 3 / 4 * 0.4 * 0.5 * 0.5)),
        (BoundaryHead(spans=StartEnd()), EMPTY, log(0.1)),
    ],
)
def test_losses(head, targets, expected):
    assert head.loss(LOGITS, targets).numpy() == pytest.approx([-expected], rel=1e-5)


def test_the_loss_is_marginal_over_all_gold_spans():
    targets = features(short_starts=[1, 3, 0], short_ends=[2, 3, 0])
    assert StartEnd(gold_spans=3).loss(LOGITS, targets).numpy() == pytest.approx(
        [-log(0.2 * 0.5 + 0.3 * 0.3)]
    )


def type_logits(types, outputs):
    return types.score_types(PageOutputs([outputs], [4], types.OUTPUTS))[0]


def test_two_types_and_one():
    logits = logs(has_long=[0.2, 0.8], has_short=[0.75, 0.25], type=[0.3, 0.7])
    assert TwoTypes().loss(logits, SHORT).numpy() == pytest.approx([-log(0.8 * 0.25)])
    assert TwoTypes().loss(logits, EMPTY).numpy() == pytest.approx([-log(0.2)])
    assert BinaryType().loss(logits, SHORT).numpy() == pytest.approx([-log(0.7)])
    outputs = {name: values[0].numpy() for name, values in logits.items()}
    assert softmax(type_logits(TwoTypes(), outputs)) == pytest.approx([0.2, 0, 0, 0.2, 0.6])
    assert softmax(type_logits(BinaryType(), outputs)) == pytest.approx([0.3, 0, 0, 0.7, 0])
    assert FiveTypes.PREDICTS_YES_NO and not TwoTypes.PREDICTS_YES_NO


def test_an_answer_that_starts_in_a_neighbour_does_not_count_for_the_candidate():
    head = CandidateHead(types=LocatedType())
    layers = {
        "qa_outputs": lambda hidden: tf.stack([LOGITS["start"] + 5, LOGITS["end"]], axis=-1),
        "pooler": lambda vector: vector,
        "type_outputs": lambda pooled: tf.math.log([[0.2, 0.8]]),
    }
    # [CLS], two words of the candidate with 0.6 of the starts, and a neighbour's word.
    window = EMPTY | {"roles": tf.constant([[*ROLES[:3], Role.REAL]])}
    logits = head.call(layers, HIDDEN, window)
    assert softmax(logits["type"][0].numpy()) == pytest.approx([1 - 0.8 * 0.6, 0.8 * 0.6])
    assert head.loss(logits, window).numpy() == pytest.approx([-log(1 - 0.8 * 0.6)])
    with pytest.raises(NqError, match="LocatedType reads start logits"):
        CandidateHead(types=LocatedType(), spans=NoSpans())


def span_scores(spans, logits):
    """For a window of [CLS] and three words."""
    none, words = np.zeros(0, int), np.arange(3)
    layout = {
        "prefix": np.zeros(1),
        "first_segment": 1,
        "suffix": none,
        "marks": (),
        "max_length": 4,
    }
    text = {"ids": words, "words": words, "is_inserted": words < 0}
    tokenized = TokenizedPage(
        page("a b c"), **layout, **text, offered=none, opens=none, closes=none
    )
    table = WindowTable(tokenized, [Window(tokenized, 0, 3)])
    outputs = PageOutputs(
        [{name: values[0].numpy() for name, values in logits.items()}], [4], spans.OUTPUTS
    )
    return spans.score_spans(table, outputs, 4).in_window(table, 0)


def test_the_cross_head_has_one_softmax_over_the_possible_pairs():
    spans = CrossSpans(rank=1)
    layers = {
        "qa_outputs": lambda hidden: tf.zeros([1, 4, 2]),
        "cross_outputs": lambda hidden: tf.constant(
            [[[0, 0], [1, 0], [0, log(4)], [0, 0]]], tf.float32
        ),
    }
    targets = features(short_starts=1, short_ends=2)
    # [CLS] and six pairs of words. The gold one has e^log(4), and the others 1 each.
    assert spans.loss(spans.call(layers, HIDDEN, targets), targets).numpy() == pytest.approx(
        [-log(0.4)]
    )
    scores = span_scores(spans, spans.call(layers, HIDDEN, features()))
    assert np.exp(scores.logits[1, 1] - scores.log_normalizer) == pytest.approx(0.4)
    assert np.exp(scores.start_log_probabilities) == pytest.approx([0.1, 0.6, 0.2, 0.1])


@pytest.mark.parametrize("max_pieces", [1, 4, 5, 23, 40])
@pytest.mark.parametrize("length", [23, None])
def test_the_band_of_prediction_is_a_part_of_trainings_matrix(max_pieces, length):
    spans, rng = CrossSpans(rank=3, max_pieces=max_pieces), np.random.default_rng(0)
    hidden = tf.constant(rng.normal(size=(2, 23, 6)), tf.float32)
    roles = tf.constant(
        rng.choice([WORD, WORD, WORD - Role.WORD_START, WORD - Role.WORD_END, 0], (2, 23))
    )
    layers = {"qa_outputs": lambda hidden: 0 * hidden[..., :2], "cross_outputs": tf.identity}
    predict = tf.function(
        lambda hidden, roles: spans.call(layers, hidden, {"roles": roles})["cross"],
        input_signature=[tf.TensorSpec([None, length, 6]), tf.TensorSpec([None, length], tf.int64)],
    )
    logits = spans.call(layers, hidden, {"roles": roles, "short_starts": None})
    matrix = np.reshape(logits["pairs"], (2, 23, 23))
    matrix = np.pad(matrix.clip(-1e4), [(0, 0), (0, 0), (0, 23)], constant_values=-1e4)
    first = np.arange(23)[:, None]
    wanted = matrix[:, first, first + np.arange(min(max_pieces, 23))]
    np.testing.assert_allclose(predict(hidden, roles), wanted, atol=1e-5)


def test_the_end_depends_on_the_start_alike_in_training_and_prediction():
    spans = ConditionalEnd(num_starts=2)
    tf_keras.utils.set_random_seed(0)
    layers = spans.make_layers(tf_keras.layers.Dense, 8)
    predicted = spans.call(layers, HIDDEN, features())
    starts, ends = predicted["starts"][0].numpy(), predicted["ends"][0].numpy()
    assert starts.tolist() == [0, *(1 + np.argsort(-predicted["start"][0, 1:])[:2])]
    assert not np.allclose(softmax(ends[1]), softmax(ends[2]), atol=1e-3)
    targets = features(short_starts=starts[1], short_ends=3)
    loss = spans.loss(spans.call(layers, HIDDEN, targets), targets)[0]
    scores = span_scores(spans, predicted)
    assert scores.logits[starts[1], 3 - starts[1]] == pytest.approx(-float(loss), abs=1e-5)


def test_the_dense_layers_stand_before_start_and_end():
    spans = StartEnd(hidden_units=3)
    layers = spans.make_layers(tf_keras.layers.Dense, 8)
    end = spans.call(layers, HIDDEN, features())["end"]
    expected = (
        np.maximum(HIDDEN[0] @ layers["end_hidden"].kernel, 0)
        @ layers["end_outputs"].kernel.numpy()
    )
    np.testing.assert_allclose(end[0], expected[:, 0], atol=1e-5)


def test_distillation_mixes_the_hard_loss_with_the_tempered_divergence():
    head, student, teacher = (
        CandidateHead(types=BinaryType()),
        logs(type=[0.5, 0.5]),
        logs(type=[0.9, 0.1]),
    )
    student |= logs(start=[0.25] * 4, end=[0.25] * 4)
    # At a temperature of 2 the teacher's odds of 9 become 3. Only one output of three differs.
    soft = 4 * (0.75 * log(0.75 / 0.5) + 0.25 * log(0.25 / 0.5)) / 3
    loss = Distilled(temperature=2, soft_share=0.25).loss(head, student, EMPTY, student | teacher)
    assert loss.numpy() == pytest.approx([0.75 * log(2) + 0.25 * soft])


def test_ranked_types_keep_the_rankers_logit_as_the_long_score():
    layers = {
        "pooler": lambda vector: vector,
        "classifier": lambda pooled: pooled[:, :1],
        "kind_outputs": lambda pooled: pooled[:, 1:],
    }
    hidden = tf.constant([[[log(3), 0, 0, log(2), log(4)]]])
    logits = RankedTypes().call(layers, hidden)["type"].numpy()[0]
    assert softmax(logits) == pytest.approx(np.array([8, 3, 3, 6, 12]) / 32)
