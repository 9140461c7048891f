"""nq replaces or deletes only what it wrote itself, unchanged, for the same job."""

import codecs
import json
import shutil
from pathlib import Path

import pytest

from nq import api
from nq.data.records import writer
from nq.inference import journal
from nq.pipeline.stages import mine
from nq.system import files
from nq.system.errors import NqError
from tests.builders import command, interrupted_at, own_data

pytestmark = pytest.mark.eager

SECRETS = ("zanzibar", "quillon", "xerxes")  # in a question, a page and an id


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def model(finished_run):
    return finished_run / "model"


@pytest.fixture
def sheet():
    rows = ["id,question,context,answer"]
    for year in range(1800, 1840):
        text = f"Quillon café was built in {year} quillon."
        rows.append(f"xerxes-{year},When was Zanzibar built?,{text},{year} quillon")
    Path("sheet.csv").write_text("\n".join(rows))
    return "sheet.csv"


def everything(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_corrections_in_answers_csv_are_refused_before_any_work(model, sheet, capsys):
    api.predict(sheet, "out", model_dir=model)
    Path("out/answers.csv").write_bytes(Path("out/answers.csv").read_bytes() + b"mine,,1850\n")
    before, _ = everything(), capsys.readouterr()
    with pytest.raises(NqError, match=r"^out/answers.csv: has changed since nq wrote it"):
        api.predict(sheet, "out", model_dir=model)
    assert everything() == before and "Predicting" not in capsys.readouterr().out


def test_answers_csv_tells_excel_that_it_is_utf_8(model, sheet):
    api.predict(sheet, "out", model_dir=model)
    assert Path("out/answers.csv").read_bytes().startswith(codecs.BOM_UTF8 + b"id,question,")


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("sample", "train.jsonl"),
        *(("run", one) for one in ("submission.csv", "predictions.json", "evidence.jsonl")),
        *(("run", one) for one in ("predicted.json", "model/weights.safetensors", "model/net.py")),
        ("run", "model/thresholds.gin"),
        ("train", "thresholds.gin"),
        ("predict", "submission.csv"),
        ("tune", "predictions.json"),
        ("ensemble", "submission.csv"),
        ("train", "config.gin"),
        ("create_tfrecords", "held-out.jsonl"),
        ("report", "report.html"),
        ("compare", "results.md"),
        ("sweep", "results.csv"),
    ],
)
def test_a_file_of_the_users_is_refused_by_name(name, path, finished_run, records, tiny, pages):
    evidence = {"evidence": finished_run / "evidence.jsonl", "gold": pages["test"]}
    flags = {
        "sample": {"pages": 20},
        "run": {"gin_file": tiny, **pages},
        "predict": {"model_dir": finished_run / "model", "input": pages["test"]},
        "tune": evidence,
        "ensemble": evidence,
        "train": {"gin_file": tiny, "records_dir": records, "model_dir": "."},
        "create_tfrecords": {"gin_file": tiny, "input": pages["train"], "holdout": 0.2},
        "report": evidence | {"output": path},
        "compare": {"gin_file": tiny, "recipe": "recipes/best.gin", **pages},
        "sweep": {"gin_file": ["sweeps/epochs.gin", tiny], "train": pages["train"], "holdout": 0.2},
    }[name]
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text('{"mine": 1}')
    with pytest.raises(NqError, match=Path(path).name):
        command(name, **flags, **({} if name in ("train", "report") else {"output_dir": "."}))
    assert everything() == {Path(path): b'{"mine": 1}'}


def test_the_same_job_replaces_its_files_and_another_sets_them_aside(model, pages, capsys):
    for _ in range(2):
        api.predict(pages["test"], "out", model_dir=model)
        command("sample", output_dir="out", pages=20)
    assert not Path("out/superseded").exists()
    before = {path.name: content for path, content in everything("out").items()}
    api.predict(pages["test"], "out", model_dir=model, max_examples=2)
    command("sample", output_dir="out", pages=40)
    assert "out/superseded/predictions-1" in capsys.readouterr().err
    kept = {path.name: content for path, content in everything("out/superseded").items()}
    assert kept == {name: one for name, one in before.items() if not name.startswith(".")}
    assert len(json.loads(Path("out/predictions.json").read_text())["predictions"]) == 2


def test_a_copy_without_hidden_files_is_still_recognised(model, pages):
    api.predict(pages["test"], "out", model_dir=model)
    shutil.copytree("out", "copy", ignore=shutil.ignore_patterns(".*"))
    api.predict(pages["test"], "copy", model_dir=model, max_examples=2)
    assert Path("copy/superseded/predictions-1/submission.csv").exists()


@pytest.mark.parametrize("moves", range(1, 11))
def test_a_kill_between_two_files_leaves_nothing_to_refuse(moves, finished_run, pages):
    flags = {"evidence": finished_run / "evidence.jsonl", "output_dir": "out"}
    command("ensemble", gin_param="Thresholds.long=-9.0", **flags)
    first = Path("out/submission.csv").read_bytes()
    with pytest.raises(KeyboardInterrupt), pytest.MonkeyPatch.context() as patch:
        move, left = files._move, iter(range(moves - 1))

        def move_or_stop(*paths):
            if next(left, None) is None:
                raise KeyboardInterrupt
            move(*paths)

        patch.setattr(files, "_move", move_or_stop)
        command("ensemble", gin_param="Thresholds.long=99.0", **flags)
        raise KeyboardInterrupt
    command("ensemble", gin_param="Thresholds.long=99.0", **flags)
    assert first in everything("out/superseded").values()


def test_a_trial_leaves_an_interrupted_prediction_its_journal(model, pages, capsys):
    with interrupted_at(journal, "_line", 9):
        api.predict(pages["test"], "out", model_dir=model)
    api.predict(pages["test"], "out", model_dir=model, max_examples=2)
    assert len(api.predict(pages["test"], "out", model_dir=model).answers) == 11
    assert "Resuming after 8 pages" in capsys.readouterr().out
    assert not Path("out/superseded/unfinished").exists()


def test_a_trial_leaves_records_finished_or_not(tiny, pages, capsys, monkeypatch):
    def make(**more):
        return api.create_tfrecords(pages["train"], "out", gin_file=tiny, **more)

    monkeypatch.setattr(writer, "COMMIT_SECONDS", 0)
    with interrupted_at(writer.DiskShuffle, "add", 31):
        make()
    make(max_examples=10)
    whole = make()
    assert "Resuming after 30 pages" in capsys.readouterr().out
    make(max_examples=10)
    kept = api.create_tfrecords(pages["train"], "out/superseded/records-2", gin_file=tiny)
    assert kept.windows == whole.windows and "are up to date" in capsys.readouterr().out


def test_corrected_held_out_pages_are_kept(tiny, pages):
    dev = Path(api.create_tfrecords(pages["train"], "out", gin_file=tiny, holdout=0.2).dev)
    dev.write_text(corrected := dev.read_text().replace("NONE", "YES"))
    api.create_tfrecords(pages["train"], "out", gin_file=tiny, holdout=0.2)
    assert Path("out/superseded/held-out-1/held-out.jsonl").read_text() == corrected


def test_a_trial_leaves_mined_scores_finished_or_not(model, pages, capsys, monkeypatch):
    flags = {"model_dir": model, "input": pages["train"], "output_dir": "out"}
    monkeypatch.setattr(mine, "PAGES_PER_SHARD", 10)
    with interrupted_at(mine.mined, "write_shard", 4):
        command("mine", **flags)
    command("mine", max_examples=2, **flags)
    command("mine", **flags)
    assert "Resuming after 30 pages" in capsys.readouterr().out
    command("mine", max_examples=2, **flags)
    assert len(list(Path("out/superseded/scores-2").glob("*.npz"))) == 6


def test_tuned_thresholds_and_edits_are_kept_when_a_run_fits_again(finished_run, tiny, pages):
    shutil.copytree(finished_run, "run")
    command("tune", model_dir="run/model", gold=pages["dev"], metric="kaggle", save=True)
    tuned = Path("run/model/thresholds.gin").read_text()
    Path("run/model/dev/submission.csv").write_text("mine")
    api.run("run", gin_file=tiny, train=pages["train"], dev=pages["test"])
    assert Path("run/superseded/model-dev-1/submission.csv").read_text() == "mine"
    assert Path("run/model/superseded/thresholds-1/thresholds.gin").read_text() == tuned


@pytest.mark.long
def test_a_model_folder_holds_none_of_the_users_text_and_still_tunes(tiny, sheet, capsys):
    gin = {"gin_file": own_data(tiny), "gin_param": "MAX_STEPS=2"}
    result = api.run("run", train=sheet, **gin)
    for path, content in everything(result.model_dir).items():
        assert not any(secret.encode() in content.lower() for secret in SECRETS), path

    again = api.predict(result.dev, "again", model_dir=result)
    command("tune", model_dir=result.model_dir, gold=result.dev, output_dir="tuned")
    tuned = [json.loads(line) for line in Path("tuned/evidence.jsonl").read_text().splitlines()]
    first = json.loads(Path(again.evidence).read_text().splitlines()[0])
    assert (tuned[0]["id"], tuned[0]["question"]) == (first["id"], "when was zanzibar built")
    assert [one["text"] for one in tuned[0]["shorts"]] == [one["text"] for one in first["shorts"]]
    dev = Path(result.model_dir, "dev")
    scores = [api.evaluate(sheet, one) for one in (dev, dev / "submission.csv", again)]
    assert scores[0]["exact-match"] == scores[1]["exact-match"] == scores[2]["exact-match"]
    for gold in (result.dev, sheet):
        api.report(gold, result.dev_evidence, "report.html")
    with pytest.raises(NqError, match="dev: is part of a model folder"):
        api.predict(sheet, dev, model_dir=result)

    labels = [json.loads(line) for line in Path(result.dev).read_text().splitlines()]
    bare = [{key: one[key] for key in ("example_id", "annotations")} for one in labels]
    Path("bare.jsonl").write_text("\n".join(map(json.dumps, bare)))
    with pytest.raises(NqError, match="holds no text, which YesNoQuestions may read"):
        command("tune", model_dir=result.model_dir, gold="bare.jsonl")
