import subprocess
import sys

import pytest

from nq.config import describe
from nq.config.parts import Phase
from nq.pipeline.run import load_run
from nq.system.errors import NqError
from tests.builders import ROOT, recipe_of


def test_a_later_unscoped_binding_beats_an_earlier_scoped_one():
    assert recipe_of(params=["Encoder.weights='/mine'"]).encoder.weights == "/mine"
    assert recipe_of(params=["Training.epochs=5"]).training.epochs == 5


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("BATCH_SIZ=8", "unknown macro BATCH_SIZ; did you mean BATCH_SIZE"),
        ("Training.epochs=%EPOCS", "unknown macro EPOCS"),
        ("Training.epoch=1", "epoch"),
        ("Trainng.epochs=1", "Trainng"),
        ("studnet/Training.epochs=1", "nothing uses the scope studnet/"),
        ("Recipe.head=@Nothing()", "Nothing"),
        ("Recipe.head=@KeepRate()", "Expected a Head"),
        ("Recipe.head=@JointHead", "Expected a Head"),
        ("BATCH_SIZE=0", "Training.batch_size = 0"),
        ("BATCH_SIZE='8'", "Expected `int`"),
        ("Decider.link=inside", "needs quotes"),
        ("Decider.link='inside'", "Expected one of 'short_in_long'"),
        ("EPOCHS=[1,", "EPOCHS"),
        ("STRIDE=446", "STRIDE = 446 would skip text"),
        ("PREDICT_STRIDE=500", "PREDICT_STRIDE = 500 would skip text"),
        ("MAX_LENGTH=1024", "MAX_LENGTH = 1024 is more than"),
        ("Recipe.head=@CandidateHead()", "one candidate a window"),
        ("Recipe.head=@BoundaryHead()", "set SlidingWindows.marks"),
        ("Recipe.decoder=@Votes()", "Votes needs answer types"),
        ("Decider.rules=[@Verifier()]", "Verifier needs answer types"),
        ("Train.init_from='earlier'", "needs an earlier stage 'earlier'"),
        ("Train.name='../up'", "not a plain word"),
    ],
)
def test_a_wrong_setting_is_one_line_that_names_it(setting, message):
    with pytest.raises(NqError, match=message) as raised:
        load_run([], [setting])
    assert "\n" not in str(raised.value)


def test_a_file_error_gives_its_line(tmp_path):
    (tmp_path / "mine.gin").write_bytes(b"\xef\xbb\xbfEPOCHS = 1\r\nEPOCH = 2\r\n")
    with pytest.raises(NqError, match=r"mine.gin:2: unknown macro EPOCH"):
        load_run([str(tmp_path / "mine.gin")])
    with pytest.raises(NqError, match=r"did you mean recipes/sixth_place.gin"):
        load_run(["recipes/sixt_place.gin"])


def test_a_parameter_for_an_unused_part_is_pointed_out(capsys):
    load_run([], ["KeepRate.rate=0.3"])
    assert "no KeepRate is in use" in capsys.readouterr().err


def test_a_setting_changes_only_the_phases_from_its_own_on():
    def changed_phases(setting):
        return [
            phase
            for phase in Phase
            if describe.changes(recipe_of(), recipe_of(params=[setting]), phase)
        ]

    assert changed_phases("STRIDE=100")[0] == Phase.RECORDS
    assert changed_phases("LEARNING_RATE=1.0")[0] == Phase.TRAINING
    assert changed_phases("PREDICT_STRIDE=100")[0] == Phase.PREDICTION
    assert changed_phases("CHECKPOINT_EVERY=7") == [Phase.NONE]


def test_commands_and_recipes_load_without_tensorflow_or_another_large_library():
    commands = [path.stem for path in (ROOT / "nq").glob("*.py") if path.stem != "__init__"]
    program = f"""
import sys, {", ".join(f"nq.{name}" for name in commands)}
import nq.pipeline.run, nq.pipeline.tuning, nq.answers.scoring.evaluation
nq.pipeline.run.load_run(["ensembles/first_place.gin"])
assert not {{"tensorflow", "pyarrow", "markdown_it", "matplotlib"}} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)


def test_an_added_setting_is_in_no_fingerprint_until_it_is_changed():
    def shown(*params):
        recipe = load_run((), params).training_stage().recipe
        return "Encoder.shares_dropout" in describe.fingerprinted_bindings(recipe, ["encoder"])

    assert not shown() and shown("Encoder.shares_dropout=False")
