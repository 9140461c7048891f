import json

import pytest

from nq.answers.decide import Decider, Thresholds
from nq.answers.evidence import EvidenceFile, ShortEvidence
from nq.answers.outputs import write_outputs
from nq.answers.scoring.predictions import read_predictions
from nq.data.example import Span
from nq.system.errors import Damaged
from tests.builders import evidence, label, long_evidence

RISING = [evidence([long_evidence(0, number)], example_id=number) for number in range(100)]


class AboveTheMean(Thresholds):
    def margins(self, choices):
        long, short = super().margins(choices)
        return long - long.mean(), short


class Counted(list):
    passes = 0

    def __iter__(self):
        self.passes += 1
        return super().__iter__()


@pytest.mark.parametrize(
    ("thresholds", "passes"),
    [(Thresholds(long=49.5), 1), (Thresholds(long=0.5, quantiles=True), 2), (AboveTheMean(), 2)],
)
def test_evidence_is_read_twice_only_if_thresholds_may_need_all_of_it(tmp_path, thresholds, passes):
    counted = Counted(RISING)
    answers = write_outputs(str(tmp_path), counted, Decider(thresholds=thresholds))
    assert [answer.long_score for answer in answers.values()] == [n - 49.5 for n in range(100)]
    assert counted.passes == passes


def test_damage_that_shows_at_the_end_of_a_file_leaves_no_output(tmp_path):
    write_outputs(str(tmp_path), RISING, Decider())
    path, again = tmp_path / "evidence.jsonl", tmp_path / "again"
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))
    again.mkdir()
    with pytest.raises(Damaged, match="does not match its checksum"):
        write_outputs(str(again), EvidenceFile(str(path)), Decider())
    assert not list(again.iterdir())


def test_kaggle_gets_the_likeliest_of_several_spans_and_both_files_agree_on_its_rule(tmp_path):
    several = ShortEvidence(spans=(Span(6, 8), Span(2, 3)), score=1, probability=1)
    questions = [evidence([long_evidence(0, 1)], [several], number) for number in (1, 2, 3)]
    write_outputs(str(tmp_path), questions, Decider())
    assert "1_short,6:8\n" in (tmp_path / "submission.csv").read_text()
    written = json.loads((tmp_path / "predictions.json").read_text())["predictions"][0]
    assert [span["start_token"] for span in written["short_answers"]] == [6, 2]
    gold = {1: [(2, 3), (6, 8)], 2: [(6, 8)], 3: [(2, 3)]}
    gold = {number: [label((0, 10), spans)] for number, spans in gold.items()}
    whole, submitted = (
        read_predictions(str(tmp_path / name)).judge(gold).short
        for name in ("predictions.json", "submission.csv")
    )
    fitted_on = Decider().judge(questions, list(gold.values())).short
    assert whole.correct.tolist() == [True, False, False]
    for outcomes in (whole, submitted, fitted_on):
        assert outcomes.kaggle_correct.tolist() == [True, True, False]
