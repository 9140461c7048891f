"""Each file of each stored format is damaged in turn, in four ways.

The outcome must be the same result, with or without a repair, or a refusal that names the file.
"""

import random
import shutil
import subprocess
from types import SimpleNamespace
from unittest import mock

import pytest

from nq.data.records import mined, writer
from nq.inference import journal
from nq.pipeline.stages import mine
from nq.system.errors import NqError
from nq.training.loop import Trainer, TrainingLoop
from tests.builders import command, interrupted_at

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))]


def changed(content, rng):
    place = rng.randrange(len(content))
    # A neighbouring value most often leaves a digit a digit, and so the file well formed.
    return (
        content[:place] + bytes([content[place] ^ rng.choice([1, 1, 1, 64])]) + content[place + 1 :]
    )


DAMAGE = {
    "missing": lambda content, rng: None,
    "empty": lambda content, rng: b"",
    "cut": lambda content, rng: content[: rng.randrange(len(content))],
    "changed": changed,
}


@pytest.fixture
def check(tmp_path):
    """`use(folder)` gives a result. Returns the names of the files that were refused."""

    def check(folder, use, seed, pattern="**/*", kinds=DAMAGE):
        copy = tmp_path / "copy"

        def fresh():
            shutil.rmtree(copy, ignore_errors=True)
            return shutil.copytree(folder, copy)

        expected, refused = use(fresh()), set()
        paths = [p for p in sorted(folder.glob(pattern)) if p.is_file() and "events" not in p.name]
        assert paths
        for original in paths:
            for kind in kinds:
                name = original.relative_to(folder)
                path, rng = fresh() / name, random.Random(f"{seed} {name} {kind}")
                content = DAMAGE[kind](path.read_bytes(), rng)
                path.unlink() if content is None else path.write_bytes(content)
                try:
                    assert use(copy) == expected, f"{name}, {kind}"
                except NqError as error:
                    assert path.name in str(error), f"{name}, {kind}"
                    refused.add(path.name)
        return refused

    return check


def contents(folder, pattern="*"):
    return {path.name: path.read_bytes() for path in sorted(folder.glob(pattern)) if path.is_file()}


@pytest.mark.parametrize("seed", SEEDS)
def test_records_are_made_again_and_are_not_trained_on_or_shown_until_then(
    seed, check, tiny, pages, tmp_path, capsys
):
    def make(folder):
        command("create_tfrecords", input=pages["test"], output_dir=folder, **flags)
        return contents(folder)

    def view(folder):
        capsys.readouterr()
        command("view_records", records_dir=folder, count=1000)
        return capsys.readouterr().out

    def train(folder):
        with pytest.MonkeyPatch.context() as patch:
            checking = mock.MagicMock(side_effect=lambda job, _: job.check() or mock.DEFAULT)
            patch.setattr("nq.pipeline.training.train_model", checking)
            command("train", records_dir=folder, model_dir=tmp_path / "model", gin_file=tiny)

    flags, folder = {"gin_file": tiny, "holdout": 0.3}, tmp_path / "records"
    names = set(make(folder))
    assert len(names) == 6 and not check(folder, make, seed)
    assert check(folder, train, seed) == {
        n for n in names if n.endswith(("record", "st.json", ".bin"))
    }
    assert len(check(folder, view, seed)) == 3


@pytest.mark.parametrize("seed", SEEDS)
def test_a_model_folder_predicts_the_same_or_is_refused(seed, check, finished_run, pages, tmp_path):
    def predict(folder):
        command("predict", model_dir=folder, input=pages["test"], output_dir=tmp_path / "out")
        return contents(tmp_path / "out")

    model = shutil.copytree(finished_run / "model", tmp_path / "model")
    for name in ("dev", "training"):
        shutil.rmtree(model / name)
    needed = {"model.json", "config.gin", "thresholds.gin", "weights.safetensors", "vocab.txt"}
    assert check(model, predict, seed) == needed | {"trained-on.bin"}


@pytest.mark.long
@pytest.mark.parametrize("seed", SEEDS)
def test_a_repeated_run_repairs_or_refuses_and_trains_nothing(
    seed, check, finished_run, tiny, pages, monkeypatch
):
    def run(folder):
        command("run", output_dir=folder, gin_file=tiny, **pages)
        return [contents(folder, "[es]*"), contents(folder / "model/dev")]

    monkeypatch.delattr(Trainer, "train_step")
    kinds = DAMAGE if seed else ["changed"]
    results = {"submission.csv", "predictions.json", "evidence.jsonl"}
    assert check(finished_run, run, seed, "[!.]*", kinds) == results  # It may be an edit.
    assert not check(finished_run, run, seed, "*", ["missing"])
    assert not check(finished_run, run, seed, "model/dev/*", kinds)
    assert not check(finished_run, run, seed, "model/training/*", DAMAGE)
    assert len(check(finished_run, run, seed, "model/*.[gs]*", DAMAGE)) == 3


@pytest.mark.slow
def test_an_ensemble_predicts_the_same_or_is_refused_and_its_run_repairs_it(
    check, tiny, pages, tmp_path
):
    def run(folder):
        gin = {"gin_file": ["ensembles/seventh_place_cde.gin", tiny], "gin_param": "MAX_STEPS=1"}
        command("run", output_dir=folder, **gin, **pages)
        return predict(folder / "model")

    def predict(folder):
        command("predict", model_dir=folder, input=pages["test"], output_dir=tmp_path / "out")
        return contents(tmp_path / "out")

    run(tmp_path / "run")
    assert len(check(tmp_path / "run/model", predict, 0, kinds=["missing", "changed"])) == 6
    assert check(tmp_path / "run", run, 0, "model/**/*.[gst]*", ["changed"]) == set()


@pytest.mark.long
@pytest.mark.eager
@pytest.mark.parametrize("seed", SEEDS)
def test_training_resumes_to_the_same_weights_or_is_refused(
    seed, check, records, tiny, pages, tmp_path, monkeypatch
):
    def train(folder):
        params = ["MAX_STEPS=4", "CHECKPOINT_EVERY=1", "Training.eval_every=2"]
        flags = {"gin_file": tiny, "gin_param": params, "dev": pages["test"], "max_examples": 2}
        command("train", records_dir=records, model_dir=folder, **flags)
        return contents(folder, "[tw]*")

    # The best weights are those of step 2, so that the folder has to keep them.
    evaluate = TrainingLoop._evaluate
    monkeypatch.setattr(
        TrainingLoop,
        "_evaluate",
        lambda loop, _, progress: evaluate(
            loop, SimpleNamespace(score=lambda: -progress.step, metric="F1"), progress
        ),
    )
    with interrupted_at(Trainer, "train", 4):
        train(tmp_path / "model")
    patterns = (
        ["**/*"] if seed else ["training/*.json", "training/best/*", "**/step-3/progress.json"]
    )
    kinds = DAMAGE if seed else ["changed"]
    refused = set().union(*(check(tmp_path / "model", train, seed, p, kinds) for p in patterns))
    assert refused == {"settings.json", "kept.json", "step-2.safetensors"}


@pytest.mark.long
@pytest.mark.eager
@pytest.mark.parametrize("seed", SEEDS)
def test_mined_scores_are_made_again_and_are_not_drawn_by_until_then(
    seed, check, finished_run, tiny, pages, tmp_path, monkeypatch
):
    def scores(folder):
        return {k: v.tolist() for k, v in mined.MinedScores(str(folder))._pages.items()}

    def repeat(folder):
        command("mine", model_dir=finished_run / "model", input=pages["test"], output_dir=folder)
        return scores(folder)

    def draw(folder):
        shutil.rmtree(tmp_path / "records", ignore_errors=True)
        gin = {"gin_file": tiny, "gin_param": "Recipe.sampler=@MinedNegatives()"}
        flags = {"input": pages["test"], "output_dir": tmp_path / "records", "mined_dir": folder}
        command("create_tfrecords", **gin, **flags)
        return contents(tmp_path / "records")

    monkeypatch.setattr(mine, "PAGES_PER_SHARD", 6)
    assert len(repeat(tmp_path / "mined")) == 11
    assert not check(tmp_path / "mined", repeat, seed, kinds=DAMAGE if seed else ["missing", "cut"])
    assert len(check(tmp_path / "mined", draw, seed)) == 3


@pytest.mark.parametrize("seed", SEEDS)
def test_evidence_is_refused_and_edited_predictions_are_pointed_out(
    seed, check, finished_run, pages, tmp_path, capsys
):
    def apply(folder):
        command("ensemble", evidence=folder / "evidence.jsonl", output_dir=tmp_path / "out")
        return contents(tmp_path / "out")

    def evaluate(folder):
        capsys.readouterr()
        for name in ("predictions.json", "submission.csv"):
            command("evaluate", gold=pages["dev"], predictions=folder / name)
        out, err = capsys.readouterr()
        if "edited or damaged" in err:  # People may edit these two, so they are still scored.
            raise NqError(err)
        return out

    folder = finished_run / "model/dev"
    for draw in range(5 * seed, 5 * seed + 5):  # Many changes to JSON break it anyway.
        assert check(folder, apply, draw, "evidence.jsonl")
        assert len(check(folder, evaluate, draw, "[ps]*", ["cut", "changed"])) == 2
    assert "submission.csv" not in check(folder, apply, seed)


@pytest.mark.eager
@pytest.mark.parametrize("seed", SEEDS)
def test_unfinished_records_and_evidence_lead_to_the_same_result(
    seed, check, finished_run, tiny, pages, tmp_path, monkeypatch
):
    def make(folder):
        command("create_tfrecords", input=pages["test"], output_dir=folder, gin_file=tiny)
        return contents(folder)

    def predict(folder):
        command("predict", input=pages["test"], output_dir=folder, model_dir=finished_run / "model")
        return [contents(folder).keys(), (folder / "submission.csv").read_text()]

    monkeypatch.setattr(writer, "COMMIT_SECONDS", 0)
    with interrupted_at(writer.DiskShuffle, "add", 6):
        make(tmp_path / "records")
    with interrupted_at(journal, "_line", 6):
        predict(tmp_path / "out")
    assert not check(tmp_path / "records", make, seed, ".*")
    assert not check(tmp_path / "out", predict, seed, ".*", DAMAGE if seed else ["changed"])


@pytest.mark.parametrize(
    "kind", ["safetensors", pytest.param("saved_model", marks=pytest.mark.slow)]
)
def test_an_export_is_verified_without_nq(kind, check, finished_run, tmp_path):
    def verify(folder):
        done = subprocess.run(
            ["sha256sum", "--check", "--strict", "SHA256SUMS"], cwd=folder, capture_output=True
        )
        if done.returncode:
            failed = [line for line in done.stdout.splitlines() if b"FAILED" in line]
            raise NqError(f"by SHA256SUMS: {failed}")

    command("export", model_dir=finished_run / "model", output_dir=tmp_path / "out", format=kind)
    names = {path.name for path in (tmp_path / "out").rglob("*") if path.is_file()}
    assert check(tmp_path / "out", verify, 0) == names
