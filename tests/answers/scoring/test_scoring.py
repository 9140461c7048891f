import json

import numpy as np
import pytest

from nq.answers.metrics import AnswerSpan, Label, Prediction, judge, nq_eval_figures
from nq.answers.scoring import intervals
from nq.data.example import Span
from tests.builders import command, label

A, B = (0, 10), (10, 20)


def outcome(gold, given):
    long, short = judge([gold], [Prediction(given)])
    return bool(long.correct[0]), bool(short.correct[0]), bool(short.kaggle_correct[0])


def test_gold_needs_two_of_several_annotators_who_need_not_agree():
    assert outcome([label(A)], label(A))[0]
    assert not outcome([label(A), label(), label()], label(A))[0]
    assert outcome([label(A), label(B), label()], label(B))[0]
    assert outcome([label(A, [(1, 2)]), label(A, yes_no="NO"), label()], label(yes_no="NO"))[1]


def test_nq_eval_wants_the_whole_set_of_spans_and_kaggle_one():
    gold = [label(A, [(1, 2), (4, 5)])]
    assert outcome(gold, label(shorts=[(4, 5), (1, 2)]))[1:] == (True, True)
    assert outcome(gold, label(shorts=[(4, 5)]))[1:] == (False, True)
    assert outcome(gold, label(shorts=[(1, 5)]))[1:] == (False, False)


def test_spans_match_by_bytes_too():
    assert outcome(
        [Label(AnswerSpan(Span(*A), Span(5, 90)))], Label(AnswerSpan(None, Span(5, 90)))
    )[0]


def test_kaggle_charges_a_wrong_answer_once():
    cases = [(A, A)] * 60 + [(A, B)] * 15 + [(None, A)] * 10 + [(A, None)] * 15
    scores = judge(
        [[label(g)] for g, _ in cases], [Prediction(label(p)) for _, p in cases]
    ).f1_scores()
    assert scores["kaggle-f1"] == 0.75
    assert scores["pooled-nq-eval-f1"] == pytest.approx(0.686, abs=5e-4)


def test_ties_enter_together_and_the_highest_best_threshold_wins():
    gold = [[label(A)], [label()], [label(A)], [label()]]
    given = [Prediction(label(A), score) for score in (3, 2, 2, 1)]
    figures = nq_eval_figures(judge(gold, given))
    assert (figures["long-best-threshold-f1"], figures["long-best-threshold"]) == (0.8, 2)
    assert figures["long-recall-at-precision>=0.75"] == 0.5
    given = [Prediction(label(A), 3), Prediction(label(), 2)]
    assert nq_eval_figures(judge(gold[:2], given))["long-best-threshold"] == 3


def test_intervals_match_the_binomial_and_pairing_sharpens_a_comparison():
    def judged(right):
        return judge(
            [[label(A)]] * 400, [Prediction(label(A if n < right else B)) for n in range(400)]
        )

    assert intervals.intervals(judged(200))["long-f1"] == pytest.approx(
        0.5 + np.array([-0.049, 0.049]), abs=0.01
    )
    gap = intervals.compare(judged(210), judged(200))["long-f1"]
    assert 0 < gap.low < gap.difference == pytest.approx(0.025) and gap.p_value < 0.01
    assert intervals.compare(judged(200), judged(200))["long-f1"] == (0, 0, 0, 1)


def test_the_figures_of_googles_scorer_on_all_of_dev(real_data, capsys):
    folder = real_data / "scoring"
    command(
        "evaluate",
        gold=folder / "dev-annotations.jsonl.gz",
        predictions=folder / "dev-predictions.json",
        json=True,
    )
    figures = json.loads(capsys.readouterr().out)
    expected = json.loads((folder / "dev-predictions.expected.json").read_text())
    assert {name: figures[name] for name in expected} == pytest.approx(expected, abs=1e-9)
    kinds = ("one-span", "several-spans", "yes-no")
    assert sum(figures[f"{kind}-examples"] for kind in kinds) == 3456
