import pytest

from nq.answers.decide import Decider
from nq.answers.evidence import EvidenceFile
from nq.answers.outputs import write_outputs
from nq.answers.thresholds import Thresholds
from nq.system.errors import Damaged
from tests.builders import evidence, long_evidence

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
