"""own_data.gin keeps questions back, says whether training helped, and takes the better."""

import csv
import json
import re
import shutil

import msgspec
import pytest

from nq import api
from nq.experiments.comparisons import entries_for
from nq.inference.model_folder import WEIGHTS
from nq.pipeline.run import DEFAULT, load_run
from nq.pipeline.stages import before_after
from nq.pipeline.stages.before_after import _compared
from nq.system.errors import NqError
from tests.builders import ROOT, command, own_data
from tests.tiny_checkpoints import write_ranker

pytestmark = pytest.mark.eager

MILL = ROOT / "docs/examples/mill.html"
PARTS = {"Tower": "Brick", "Floors": "Pine", "Cap": "Oak", "Sails": "Larch", "Fantail": "Ash"}


@pytest.fixture
def flags(tiny, tmp_path):
    shutil.copy(MILL, tmp_path)  # Its name in the file decides which questions are held out.
    rows = [(f"{n} what is the {p} of?", MILL.name, PARTS[p]) for n in range(8) for p in PARTS]
    with open(tmp_path / "train.csv", "w") as file:
        csv.writer(file).writerows([("question", "document", "answer"), *rows])
    gin = {"gin_file": own_data(tiny), "gin_param": ["MAX_STEPS=2"]}
    return {"train": tmp_path / "train.csv", "output_dir": tmp_path / "run", **gin}


@pytest.mark.long
def test_the_run_ends_with_the_comparison_and_says_it_again(flags, tmp_path, capsys):
    command("run", test=flags["train"], **flags)
    last = capsys.readouterr().out.splitlines()[-2]
    result = json.loads((tmp_path / "run/best/exact_match.json").read_text())
    del result["checksum"]
    said = (
        f"{result['after']:.3f} with training and {result['before']:.3f} without,"
        f" on {result['questions']} questions"
    )
    assert said in last and 1 < result["questions"] < 15
    with open(tmp_path / "run/answers.csv") as file:
        assert {row["probability"] for row in csv.DictReader(file)} == {""}  # from so few

    stored = tmp_path / "run/best/exact_match.json"
    for low, high, verdict in ((0.1, 0.2, "beat no"), (-0.2, -0.1, "worse"), (-0.1, 0.1, "cannot")):
        stored.write_text(json.dumps(result | {"low": low, "high": high}))
        command("run", **flags)
        out = capsys.readouterr().out
        assert re.search("trained already.*untrained is up to date.*best is up to date", out, re.S)
        assert verdict in out.splitlines()[-2]


def weights(run, name):
    return (run / name / WEIGHTS).read_bytes()


@pytest.mark.long
@pytest.mark.parametrize(
    ("before", "with_yes_no", "winner"),
    [(0.6, None, "untrained"), (0.5, None, "model"), (0.6, (0.1, 0.7), "model")],
)
def test_the_better_model_is_the_result_and_answers_the_test(
    before, with_yes_no, winner, flags, tmp_path, monkeypatch, capsys
):
    def scored(*texts):
        return msgspec.structs.replace(
            _compared(*texts), before=before, after=0.5, with_yes_no=with_yes_no
        )

    monkeypatch.setattr(before_after, "_compared", scored)
    run, result = flags["output_dir"], api.run(test=flags["train"], **flags)
    assert capsys.readouterr().out.endswith(f"{run}/best, is a copy of {run}/{winner}.\n")
    assert result.model_dir == f"{run}/best" and not (run / "untrained/stages").exists()
    assert weights(run, "model") != weights(run, "untrained")
    assert weights(run, "best") == weights(run, winner)
    direct = api.predict(flags["train"], tmp_path / "direct", model_dir=run / winner)
    assert result.test.answers == direct.answers

    # These know no held-out pages, and must not choose again without them.
    api.run(stage="best", **flags)
    api.run(test=flags.pop("train"), **flags)
    assert weights(run, "best") == weights(run, winner) and not (run / "superseded").exists()


@pytest.mark.long
def test_a_choice_between_models_that_have_changed_is_not_used(flags):
    run = flags["output_dir"]
    api.run(**flags)
    flags["gin_param"].append("SEED=1")
    api.run(stage="model", **flags)
    with pytest.raises(NqError, match=r"best: is out of date, since model/ changed"):
        api.run(**flags | {"train": None, "test": flags["train"]})
    api.run(**flags)
    assert weights(run, "best") in (weights(run, "model"), weights(run, "untrained"))
    with pytest.raises(NqError, match=r"its model is .*/best"):
        api.predict(flags["train"], run.parent / "answers", model_dir=run)


@pytest.mark.long
def test_new_labels_leave_no_more_copies_of_the_public_weights(flags, checkpoints, tmp_path):
    ranker = write_ranker(tmp_path / "ranker", checkpoints["bert"])
    (tmp_path / "public.gin").write_text(
        f"include 'encoders/from_checkpoint.gin'\ncheckpoint_encoder.weights = '{ranker}'"
    )
    flags["gin_param"].append(f"Run.baseline={[DEFAULT, str(tmp_path / 'public.gin')]}")
    api.run(**flags)
    flags["train"].write_text(flags["train"].read_text().replace("Larch", "Elm"))
    api.run(**flags)
    run = flags["output_dir"]
    assert (run / "untrained/members").exists() and list(run.glob("superseded/untrained*"))
    assert list(run.glob(f"superseded/model*/{WEIGHTS}")) and not list(run.glob("super*/*/members"))


def test_the_baseline_is_the_default_whatever_the_runs_own_settings(tiny):
    run = load_run(["recipes/own_data.gin", tiny], ["CandidateWindows.predict_nearest=2"])
    default = load_run([DEFAULT], ["Decider.metric='exact_match'"])
    assert run.stage("untrained").recipes(run) == default.result.recipes(default)


def test_a_comparison_is_of_the_trained_models(tmp_path):
    (entry,) = entries_for(["recipes/own_data.gin"], [], [], str(tmp_path))
    assert [stage.name for stage in entry.run.stages] == ["model"]
    assert load_run(entry.gin_files, entry.gin_params) == entry.run


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("Run.baseline=['recipes/best.gin']", "Run.baseline must need no training"),
        ("Run.baseline=['nowhere.gin']", "nowhere.gin"),
        ("Train.name='best'", "needs the folder of the stage best"),
    ],
)
def test_a_baseline_that_cannot_work_is_refused_before_training(setting, message, flags):
    flags["gin_param"].append(setting)
    with pytest.raises(NqError, match=message):
        command("run", **flags)
    assert not (flags["output_dir"] / "model").exists()


def test_with_nothing_held_out_it_trains_and_says_why_it_cannot_judge(flags, capsys):
    flags["gin_param"].append("Run.holdout=0.0")
    command("run", **flags)
    out, err = capsys.readouterr()
    assert "too few questions" in err and "Exact match is" not in out
    assert weights(flags["output_dir"], "best") == weights(flags["output_dir"], "model")


def test_yes_and_no_are_left_out_unless_there_is_nothing_else():
    gold = {0: ["YES"], 1: ["the Oak"], 2: ["Elm"], 3: []}
    result = _compared(
        gold, {0: "", 1: "oak", 2: "", 3: "x"}, {0: "YES", 1: "Oak", 2: "Elm", 3: ""}
    )
    assert (result.questions, result.yes_no_questions) == (3, 1)
    assert (result.before, result.after) == (pytest.approx(1 / 3), 1) and result.high > result.low
    assert result.with_yes_no == (0.25, 1)
    assert _compared({0: ["NO"]}, {0: ""}, {0: "NO"}).after == 1
