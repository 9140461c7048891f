"""What a question's wording rules out, and scores as probabilities."""

import msgspec
import numpy as np
import pytest

from nq.answers.confidence import FEATURES, Calibration, CheckedSpans, YesNoQuestions
from nq.answers.decide import Decider, Thresholds
from nq.answers.metrics import LOST
from nq.system.errors import NqError
from tests.builders import evidence, label, long_evidence, short_evidence


def asked(question, *texts):
    """The spans come best first, each a point behind the last."""
    shorts = [short_evidence(n + 1, n + 2, 5.0 - n, text=text) for n, text in enumerate(texts)]
    return msgspec.structs.replace(evidence([long_evidence(0, 5)], shorts), question=question)


# Whether "brick" may answer each
HAS_SPAN = [
    ("is the mill open", False),
    ("Doesn't it turn?", False),
    ("in winter, can dogs come in", False),
    ("true or false: it is of brick", False),
    ("is it open or not", False),
    ("do you know if it is open", False),
    ("does it sell bread or cakes", False),
    ("is it of brick or of stone", True),
    ("can you tell me when it opens", True),
    ("what, in the end, was it made of", True),
    ("island with a mill", True),
    ("the mill, was built in what year", True),
    ("Isn\u2019t it of brick, or not?", False),
    ("", True),
]


@pytest.mark.parametrize(("question", "has_span"), HAS_SPAN)
def test_a_question_for_yes_or_no_gets_its_passage_and_no_span(question, has_span):
    decider = Decider(rules=(YesNoQuestions(),), thresholds=Thresholds(short=-99))
    (answer,) = decider.decide([asked(question, "brick")])
    assert answer.long_score > 0 and answer.yes_no == "NONE"
    assert (answer.short_score >= 0) == has_span


@pytest.mark.parametrize(
    ("question", "texts", "best"),
    [
        ("what is the cap made of", ["Cap", "Oak"], "Oak"),
        ("what is it made of", ["Cap </Td> <Td> Oak", "Oak"], "Oak"),
        ("which is older, the cap or the sails", ["1984", "Cap"], "Cap"),
        ("what is it made of", ["Oak", "Elm"], "Oak"),
    ],
)
def test_checked_spans(question, texts, best):
    assert CheckedSpans().combine([asked(question, *texts)]).shorts[0].text == best


def sampled(count, seed):
    """The long answer is right with log-odds of (score - 10) / 2, and its span half as often."""
    rng, found, gold = np.random.default_rng(seed), [], []
    for score in rng.normal(10, 4, count).tolist():
        found.append(evidence([long_evidence(0, score)], [short_evidence(1, 2, score)]))
        is_right = rng.random() < 1 / (1 + np.exp((10 - score) / 2))
        gold.append([label((0, 10), [(1, 2 + rng.integers(2))]) if is_right else label()])
    return found, gold


def test_probabilities_hold_on_new_questions_and_thresholds_do_not_move_them():
    fitted = Decider(rules=(Calibration(),)).fit(*sampled(2000, 0))
    found, _ = sampled(300, 1)
    truth = np.array([1 / (1 + np.exp((10 - one.longs[0].score) / 2)) for one in found])
    answers = fitted.decide(found)
    assert np.abs([one.long_probability for one in answers] - truth).mean() < 0.03
    assert np.abs([one.short_probability for one in answers] - truth / 2).mean() < 0.06
    for moved, plain in zip(answers, Decider(rules=fitted.rules).decide(found), strict=True):
        assert moved.long_probability == pytest.approx(1 / (1 + np.exp(-plain.long_score)))


@pytest.mark.parametrize("wrong", [0, 2])
def test_a_handful_of_questions_gives_no_probability_and_keeps_the_scores(wrong):
    found, _ = sampled(6, 0)
    gold = [[label()]] * wrong + [[label((0, 10), [(1, 2)])]] * (6 - wrong)
    answers = Decider(rules=(Calibration(),)).fit(found, gold).decide(found)
    assert {(one.long_probability, one.short_probability) for one in answers} == {(None, None)}
    assert answers == Decider().fit(found, gold).decide(found)


def test_stored_weights_that_tell_no_answer_from_another_give_no_probability():
    found, _ = sampled(2, 0)
    weights = (1e-12,) * FEATURES + (1.4,)
    decider = Decider(rules=(Calibration(long_weights=weights, short_weights=weights),))
    for answer in decider.decide(found):
        assert answer.long_probability is None and answer.long_score == pytest.approx(1.4)


def test_a_blank_has_no_probability_and_weights_come_in_pairs():
    (blank,) = Decider(rules=(Calibration(),)).fit(*sampled(100, 0)).decide([evidence()])
    assert blank.long_probability is None and blank.long_score < 0
    with pytest.raises(NqError, match="Calibration needs no weights, or"):
        Calibration(long_weights=(0.0,) * (FEATURES + 1))


def test_a_collection_has_probabilities_and_a_threshold_of_its_own():
    found = evidence([long_evidence(0, 2)], [short_evidence(1, 2, 2)])
    retrieved = msgspec.structs.replace(found, is_retrieved=True)
    right = [label(found.longs[0].candidate.span, [(1, 2)])]
    gold = [right] * 30 + [[label()]] * 10 + [right] * 10 + [[LOST]] * 30
    weak = evidence([long_evidence(0, -9)], [short_evidence(1, 2, -9)])
    given = [found] * 35 + [weak] * 5 + [retrieved] * 40
    choices = list(map(Decider(rules=(Calibration(),)).choose, given))
    rules = (Calibration().fit(choices, gold),)
    page, collection = Decider(rules=rules).decide([found, retrieved])
    assert page.long_probability == pytest.approx(30 / 35, abs=0.03)
    assert collection.long_probability == pytest.approx(0.25, abs=0.02)
    allowing = Decider(rules=rules, thresholds=Thresholds(collection_allowance=2.0))
    scores = [answer.long_score for answer in allowing.decide([found, retrieved])]
    assert scores == pytest.approx([page.long_score, collection.long_score + 2])
    assert rules[0].fit(choices[40:], gold[:40]).long_weights == rules[0].long_weights
    assert (
        Calibration().fit(choices[40:], gold[40:]).long_weights == rules[0].collection_long_weights
    )
