"""The commands as a user meets them, on a tiny generated model."""

import csv
import dataclasses
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from nq.answers.evidence import EvidenceFile
from nq.data.readers import synthetic
from nq.inference import journal
from nq.inference.model_folder import open_model_folder
from nq.pipeline import dev
from nq.system import files
from nq.system.errors import NqError
from tests.builders import (
    command,
    documented,
    finish,
    page,
    recipe_of,
    start,
    weights_of,
    write_pages,
)
from tests.tiny_checkpoints import write_checkpoint

OUTPUTS = ["evidence.jsonl", "predictions.json", "submission.csv"]


@pytest.fixture
def run_copy(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


def scores(gold, predictions, capsys):
    capsys.readouterr()
    command("evaluate", gold=gold, predictions=predictions, json=True)
    return json.loads(capsys.readouterr().out)


def test_a_model_folder_stands_alone_and_every_question_gets_both_rows(tmp_path, pages, capsys):
    checkpoint = write_checkpoint(tmp_path / "checkpoint", "bert")
    gin = {"gin_file": checkpoint / "tiny.gin", "gin_param": "BATCH_SIZE=64"}
    command(
        "create_tfrecords",
        input=pages["train"],
        max_examples=3,
        output_dir=tmp_path / "records",
        **gin,
    )
    command(
        "train",
        records_dir=tmp_path / "records",
        model_dir=tmp_path / "model",
        dev=pages["dev"],
        **gin,
    )
    moved = (tmp_path / "model").rename(tmp_path / "moved")
    for folder in (checkpoint, tmp_path / "records", moved / "training"):
        shutil.rmtree(folder)

    odd = [
        page("", example_id=1),
        page("no candidates", example_id=-2),
        page("<P> fox </P>", question="", example_id=3),
    ]
    examples = [odd[0], *synthetic.generate(20, seed=1), *odd[1:]]
    command(
        "predict",
        model_dir=moved,
        input=write_pages(tmp_path / "test", examples),
        output_dir=tmp_path / "out",
    )
    assert sorted(os.listdir(tmp_path / "out")) == [".nq-written.json", *OUTPUTS]
    rows = dict(csv.reader((tmp_path / "out/submission.csv").read_text().splitlines()[1:]))
    assert set(rows) == {f"{e.example_id}_{kind}" for e in examples for kind in ("long", "short")}
    assert rows["1_long"] == rows["-2_short"] == ""
    stored = json.loads((moved / "model.json").read_text())
    assert (
        scores(pages["dev"], tmp_path / "out/submission.csv", capsys)["long-f1"]
        == stored["dev_scores"]["long-f1"]
    )
    assert stored["packages"]["numpy"] == np.__version__ and len(stored["pretrained"]) == 1


@pytest.mark.eager
def test_finished_stages_are_skipped_and_only_what_changed_is_redone(run_copy, tiny, pages, capsys):
    def run(*params):
        command("run", output_dir=run_copy, gin_file=tiny, gin_param=params, **pages)
        return "".join(capsys.readouterr())

    before = weights_of(run_copy / "model")
    output = run()
    assert "submission.csv is up to date" in output and "Training for" not in output
    output = run("PREDICT_STRIDE=8")
    assert (
        "the weights are kept" in output
        and "Wrote submission.csv" in output
        and "Training for" not in output
    )
    output = run("MAX_STEPS=1")
    assert (
        "are up to date" in output
        and "Training.max_steps: None -> 1" in output
        and "Training for 1 steps" in output
    )
    np.testing.assert_equal(weights_of(run_copy / "superseded/model-1"), before)


@pytest.mark.eager
def test_held_out_pages_serve_as_dev_on_any_gfile_path(tiny, pages, capsys):
    files.copy(pages["train"], "ram://pages/train.jsonl")
    flags = {
        "train": "ram://pages/*.jsonl",
        "test": pages["test"],
        "holdout": 0.3,
        "gin_param": "CHECKPOINT_EVERY=4",
    }
    command("run", output_dir="ram://run", gin_file=tiny, **flags)
    assert open_model_folder("ram://run/model").info.dev_scores
    assert len(files.read_bytes("ram://run/submission.csv").splitlines()) == 23


def test_the_best_weights_are_kept_and_training_stops_early(
    records, tiny, pages, tmp_path, monkeypatch, capsys
):
    f1s, kept = iter([0.1, 0.5, 0.4, 0.3]), []
    original = dev.BestWeights.keep

    def keep(self, step):
        original(self, step)
        kept.append(Path(self.path(step)).read_bytes())

    monkeypatch.setattr(dev.BestWeights, "score", lambda self: next(f1s))
    monkeypatch.setattr(dev.BestWeights, "keep", keep)
    params = ["Training.eval_every=2", "Training.patience=2"]
    command(
        "train",
        records_dir=records,
        model_dir=tmp_path,
        dev=pages["dev"],
        gin_file=tiny,
        gin_param=params,
    )
    assert "Stopped early at step 8" in capsys.readouterr().out
    assert open_model_folder(str(tmp_path)).info.best_step == 4
    assert len(kept) == 2 and (tmp_path / "weights.safetensors").read_bytes() == kept[1]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        (["MAX_LENGTH=64"], r"Recipe.max_length \(MAX_LENGTH\) = 48, but the model has 64"),
        (["EPOCHS=3"], "hold 2 epochs, but EPOCHS = 3"),
        (["checkpoint_encoder.lower_case=False"], "another tokenizer"),
        (["Recipe.head=@JointHead()"], "Recipe.head = @OpeningTagHead()"),
    ],
)
def test_records_that_do_not_fit_are_refused(records, tiny, tmp_path, params, message):
    with pytest.raises(NqError, match=message):
        command(
            "train",
            records_dir=records,
            model_dir=tmp_path / "model",
            gin_file=tiny,
            gin_param=params,
        )
    assert not (tmp_path / "model").exists()


def test_settings_change_how_a_model_predicts_but_not_what_it_is(finished_run, tiny):
    path = str(finished_run / "model")
    assert open_model_folder(path, [tiny]).config == open_model_folder(path).config
    recipe = open_model_folder(path, [], ["PREDICT_STRIDE=8", "Thresholds.long=9.0"]).recipe
    assert (recipe.segmenter.predict_stride, recipe.decider.thresholds.long) == (8, 9)
    with pytest.raises(NqError, match=r"cannot change TagTokens.numbered"):
        open_model_folder(path, [], ["TagTokens.numbered=True"])
    with pytest.raises(NqError, match="is a run's folder"):
        open_model_folder(str(finished_run))


def test_a_newer_model_folder_is_refused(run_copy):
    (run_copy / "model/model.json").write_text('{"format_version": 2}')
    with pytest.raises(NqError, match=r"model.json: has format version 2"):
        open_model_folder(str(run_copy / "model"))


def test_an_interrupted_prediction_goes_on_and_bad_input_harms_nothing(
    run_copy, pages, tmp_path, monkeypatch, capsys
):
    flags = {"model_dir": run_copy / "model", "output_dir": tmp_path / "out"}
    calls, line = iter(range(5)), journal._line

    def interrupt(evidence):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return line(evidence)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(journal, "_line", interrupt)
        command("predict", input=pages["test"], **flags)
    assert not (tmp_path / "out/submission.csv").exists()
    command("predict", input=pages["test"], **flags)
    assert "Resuming after 5 pages" in capsys.readouterr().out
    (tmp_path / "bad").write_text(Path(pages["dev"]).read_text() + "{broken")
    with pytest.raises(NqError, match="bad:21: broken JSON"):
        command("predict", input=tmp_path / "bad", **flags)
    assert (tmp_path / "out/submission.csv").read_text() == (
        run_copy / "submission.csv"
    ).read_text()


def test_an_error_is_one_line_with_no_traceback(tmp_path):
    _, err = finish(
        start("create_tfrecords", input=tmp_path / "*.gz", output_dir=tmp_path / "out"), code=1
    )
    assert err == f"Error: {tmp_path}/*.gz: matches no file\n"
    assert "--gold" in finish(start("evaluate", predictions="x"), code=1)[1]


def test_tune_fits_saves_and_applies(run_copy, pages, tmp_path, capsys):
    model = run_copy / "model"
    (model / "thresholds.gin").write_text("Thresholds.long = 99.0\nThresholds.short = 99.0\n")
    command(
        "tune",
        model_dir=model,
        gold=pages["dev"],
        metric="kaggle",
        save=True,
        output_dir=tmp_path / "out",
    )
    assert "cross-validated, 5 folds" in capsys.readouterr().out
    folder = open_model_folder(str(model))
    assert folder.decider.thresholds.long < 99 and folder.decider.metric == "kaggle"
    assert (
        scores(pages["dev"], tmp_path / "out/submission.csv", capsys)["kaggle-f1"]
        == folder.info.dev_scores["kaggle-f1"]
        > 0
    )


@pytest.mark.parametrize("method", ["vote", "mean", "logits", "sigmoids"])
def test_an_ensemble_of_a_model_with_itself_gives_its_long_answers(
    method, finished_run, pages, tmp_path
):
    dev_paths, test_paths = (
        [str(shutil.copy(path, tmp_path / f"{name}{n}")) for n in range(2)]
        for name, path in (
            ("dev", finished_run / "model/dev/evidence.jsonl"),
            ("test", finished_run / "evidence.jsonl"),
        )
    )
    params = ["Decider.link='independent'"]
    command(
        "ensemble",
        method=method,
        dev_evidence=dev_paths,
        evidence=test_paths,
        gold=pages["dev"],
        fit_weights=True,
        output_dir=tmp_path,
        gin_param=params,
    )
    for one, both in zip(
        EvidenceFile(test_paths[0]), EvidenceFile(str(tmp_path / "evidence.jsonl")), strict=True
    ):
        likeliest = max(
            one.longs, key=lambda long: long.probability if method == "mean" else long.score
        )
        assert both.answer.long == (
            one.answer.long if method == "vote" else likeliest.candidate.span
        )
    with pytest.raises(NqError, match="differ in 31 questions"):
        command("ensemble", evidence=[dev_paths[0], test_paths[0]], output_dir=tmp_path)


def test_the_docs_gin_file_changes_only_the_defaults_head(tmp_path, monkeypatch):
    documented("my_head.py", tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    own, default = recipe_of(str(documented("two_layers.gin", tmp_path))), recipe_of()
    assert type(own.head).__name__ == "TwoLayerHead"
    assert dataclasses.replace(own, head=default.head) == default


@pytest.mark.long
def test_the_head_from_the_docs_lives_outside_the_package(tiny, pages, tmp_path, monkeypatch):
    documented("my_head.py", tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    params = [
        "import my_head",
        "Recipe.head=@TwoLayerHead()",
        "TwoLayerHead.units=5",
        "MAX_STEPS=2",
    ]
    command(
        "run",
        output_dir=tmp_path / "run",
        gin_file=tiny,
        gin_param=params,
        train=pages["train"],
        test=pages["test"],
    )
    assert weights_of(tmp_path / "run/model")["long_hidden.weight"].shape == (5, 16)
    del sys.modules["my_head"]
    with pytest.raises(NqError, match="would run the module my_head"):
        open_model_folder(str(tmp_path / "run/model"))
    assert open_model_folder(str(tmp_path / "run/model"), allow_imports=True).recipe.head.units == 5
