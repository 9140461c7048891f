"""Each function against its command, in one process."""

import dataclasses
import gc
import importlib
import inspect
import json
import shlex
import shutil
import subprocess
import sys
import typing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nq
from nq import api
from nq.data.readers.reading import Source, read_examples
from nq.data.records.mined import MinedScores
from nq.system import runtime
from nq.training.loop import TrainingLoop
from tests.builders import ROOT, command, live_variables, weights_of
from tests.released.interface import flags_of

# The flags that only say what a command prints, or that a function takes in another form
OWN_FLAGS = {"ask": {"json", "show_page", "questions"}, "evaluate": {"json"}}


@pytest.mark.parametrize("name", nq._IN_API)
def test_a_function_takes_its_commands_flags_with_their_defaults(name):
    flags = flags_of(f"nq.{name}")
    parameters = dict(inspect.signature(getattr(api, name)).parameters)
    device = dataclasses.asdict(api.DeviceRequest()) if parameters.pop("device", None) else {}
    assert flags.keys() - OWN_FLAGS.get(name, set()) == parameters.keys() | device.keys()
    defaults = device | {key: one.default for key, one in parameters.items()}
    for key, default in defaults.items():
        if default is not inspect.Parameter.empty:
            assert flags[key]["default"] == ([] if default == () else default), key
    assert typing.get_type_hints(getattr(api, name)).keys() > parameters.keys()


@pytest.mark.parametrize("name", nq._IN_API)
def test_a_command_calls_its_function(name, tmp_path, monkeypatch):
    (tmp_path / "page.txt").write_text("The mill is red.")
    calls = []
    monkeypatch.setattr(api, name.replace("ask", "ask_all"), lambda *a, **k: calls.append(k))
    required = {key: "x" for key, flag in flags_of(f"nq.{name}").items() if flag["required"]}
    asked = {"page": tmp_path / "page.txt", "question": "What?"} if name == "ask" else {}
    command(name, **required | asked)
    assert len(calls) == 1


def test_the_steps_give_what_the_command_gives(finished_run, tiny, pages, tmp_path, capsys):
    records = api.create_tfrecords(Path(pages["train"]), tmp_path / "records", gin_file=tiny)
    trained = api.train(records, tmp_path / "model", dev=pages["dev"], gin_file=tiny)
    predicted = api.predict(pages["test"], tmp_path / "test", model_dir=trained)
    scores = api.evaluate(pages["test"], predicted)

    stored = json.loads((finished_run / "model/model.json").read_text())
    assert (records.pages, records.dev) == (60, None) and min(records.windows) > 0
    assert (trained.steps, trained.dev_scores) == (stored["steps"], stored["dev_scores"])
    np.testing.assert_equal(weights_of(trained.model_dir), weights_of(finished_run / "model"))
    assert Path(predicted.submission).read_text() == (finished_run / "submission.csv").read_text()
    capsys.readouterr()
    flags = {"gold": pages["test"], "predictions": finished_run}
    command("evaluate", **flags)
    assert capsys.readouterr().out == f"{scores}\n"
    command("evaluate", **flags, json=True)
    assert json.loads(capsys.readouterr().out) == scores
    with pytest.raises(KeyError, match="did you mean long-f1"):
        scores["long_f1"]

    page = api.report(pages["test"], predicted, tmp_path / "report.html")
    folder = api.export(trained.model_dir, tmp_path / "hub", format="safetensors")
    assert Path(page).read_text().startswith("<!") and Path(folder, "config.json").exists()


@pytest.mark.eager
def test_held_out_pages_serve_as_dev(tiny, pages, tmp_path):
    records = api.create_tfrecords(pages["train"], tmp_path, gin_file=tiny, holdout=0.3)
    assert 5 < len(list(read_examples(Source.of(records.dev)))) < 35


@pytest.mark.eager
def test_a_run_on_one_file_leads_to_a_report_on_what_it_held_out(tiny, pages, tmp_path, capsys):
    folder = tmp_path / "a run; $HOME"
    result = api.run(folder, train=pages["train"], holdout=0.15, gin_file=tiny)
    out, err = capsys.readouterr()
    assert "held-out questions set the thresholds" in err
    _, _, name, *flags = shlex.split(out.splitlines()[-1])
    importlib.import_module(name).main(flags)
    own = api.report(result.dev, result.dev_evidence, tmp_path / "own.html")
    assert not capsys.readouterr().err  # No question counts as blank.
    assert Path(own).stat().st_size == (folder / "report.html").stat().st_size
    with pytest.raises(api.NqError, match=f"give one of .*{Path(result.dev).parent.name}"):
        api.train(folder / "records", tmp_path / "model", gin_file=tiny)
    with pytest.raises(api.NqError, match="is a file, but a folder is needed"):
        api.run(pages["train"])


def test_answers_on_nq_pages_are_those_of_the_submission(finished_run, pages, tmp_path):
    always = {"Thresholds.long": -99.0, "Thresholds.short": -99.0}
    model = finished_run / "model"
    result = api.predict(pages["test"], tmp_path, model_dir=model, gin_param=always)
    rows = dict(line.split(",") for line in Path(result.submission).read_text().splitlines())
    # The result must not follow the folder.
    api.predict(pages["dev"], tmp_path, model_dir=model)
    examples = list(read_examples(Source.of(pages["test"])))
    assert [one.id for one in result.answers] == [str(one.example_id) for one in examples]
    for answer, example in zip(result.answers, examples, strict=True):
        start, end = map(int, rows[f"{answer.id}_short"].split(":"))
        words = (word for word in example.words[start:end] if not word.startswith("<"))
        assert answer.answer.translate({32: None, 59: None, 124: None}) == "".join(words)
        assert answer.question == example.question and answer.passage


def test_a_finished_run_gives_its_results_again(finished_run, tiny, pages, tmp_path, capsys):
    shutil.copytree(finished_run, tmp_path / "run")
    result = api.run(tmp_path / "run", gin_file=tiny, **pages)
    assert "submission.csv is up to date" in capsys.readouterr().out
    fresh = api.predict(pages["test"], tmp_path / "fresh", model_dir=result.model_dir)
    assert result.test.answers == fresh.answers
    assert result.scores == api.evaluate(pages["test"], fresh.predictions)
    assert api.evaluate(pages["test"], result, compare_to=fresh)["long-f1-difference"] == 0
    with pytest.raises(api.NqError, match="a path is expected, but a list is given"):
        api.evaluate(pages["test"], result.test.answers)
    assert result.dev_scores.keys() > {"long-f1", "short-f1"}

    untested = api.run(tmp_path / "run", gin_file=tiny)
    for name in ("test", "scores"):
        with pytest.raises(api.NqError, match="give `test`"):
            getattr(untested, name)


@pytest.mark.long
def test_an_interrupted_run_frees_its_model_and_resumes(
    finished_run, tiny, pages, tmp_path, monkeypatch, capsys
):
    save, given = TrainingLoop._save, {"gin_file": tiny, "gin_param": "CHECKPOINT_EVERY=2", **pages}

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    gc.collect()
    before = live_variables()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as kept:
        patch.setattr(TrainingLoop, "_save", save_and_stop)
        api.run(tmp_path, **given)
    while gc.collect():
        pass
    assert kept.value.__traceback__ and live_variables() <= before
    result = api.run(tmp_path, **given)
    assert "Resuming from step 2" in capsys.readouterr().out
    np.testing.assert_equal(weights_of(result.model_dir), weights_of(finished_run / "model"))


def test_asking_takes_every_form_of_questions(finished_run, tmp_path):
    page, model = ROOT / "docs/examples/mill.html", finished_run / "model"
    texts = ["Who owns the mill?", "When was it built?"]
    answerer = nq.Answerer(model, gin_params="PREDICT_STRIDE=8")
    expected = answerer.ask_all(texts, page)
    given = {"model_dir": model, "gin_param": {"PREDICT_STRIDE": 8}}
    (tmp_path / "questions.txt").write_text("\n".join(texts))
    frame = pd.DataFrame({"Question": texts})
    for questions in (tmp_path / "questions.txt", frame, frame["Question"]):
        seen = []
        assert api.ask_all(questions, page, on_reply=seen.append, **given) == expected == seen
        assert answerer.ask_all(questions, page) == expected
    with pytest.raises(api.NqError, match="for several questions, call ask_all"):
        api.ask(texts, page, **given)
    assert api.ask(texts[0], [page], **given).long_score == pytest.approx(
        expected[0].long_score, abs=0.05
    )
    with pytest.raises(api.NqError, match="<questions>:2: needs a `question`"):
        api.ask_all([{"question": "Why?"}, {"text": "How?"}], page, **given)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"train": "missing.csv"}, "missing.csv: no such file"),
        ({"train": 3}, "train is 3, but must be a path, a list of dicts or a DataFrame"),
        ({"holdout": 15}, "holdout is 15, but must be a share"),
        ({"max_examples": 0}, "max_examples is 0"),
        ({"device": "gpu"}, r"DeviceRequest\(require_gpu=True\)"),
        ({"gin_param": {"EPOCH": 1}}, "did you mean EPOCHS"),
        ({"gin_file": "recipes/own-data.gin"}, "did you mean recipes/own_data.gin"),
    ],
)
def test_a_mistake_raises_and_leaves_nothing(keywords, message, tmp_path):
    with pytest.raises(api.NqError, match=message):
        api.run(tmp_path / "run", **keywords)
    assert not list(tmp_path.iterdir())


def test_the_cpu_cannot_be_split_after_it_was_used(finished_run, tmp_path):
    with pytest.raises(api.NqError, match="start Python again"):
        api.run(tmp_path, device=api.DeviceRequest(cpu_devices=3))


def test_a_path_may_start_at_home(finished_run, pages, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(finished_run)
    api.report(pages["test"], "evidence.jsonl", "~/report.html")
    assert (tmp_path / "report.html").exists()


def test_records_leave_a_tpu_usable_for_training_but_not_in_a_command(monkeypatch):
    requests = []
    monkeypatch.setattr(runtime, "local_tpu_generation", lambda: "v5e")
    monkeypatch.setattr(api, "connect", requests.append)
    monkeypatch.setenv("TPU_LOAD_LIBRARY", "1")
    api._keep_tpu_usable()
    runtime.leave_local_tpu_alone()
    api._keep_tpu_usable()
    assert requests == [api.DeviceRequest()]


def test_importing_it_starts_no_tensorflow_and_a_command_s_name_points_to_it():
    program = "import nq, sys; nq.api.run; assert 'tensorflow' not in sys.modules; nq.run()"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=ROOT)
    assert done.stderr.endswith("nq.run is a command; from Python, call nq.api.run\n")
    assert inspect.ismodule(importlib.import_module("nq.run"))


@pytest.mark.eager
def test_tuning_an_ensemble_and_mining_take_results_and_return_them(finished_run, pages, tmp_path):
    model = finished_run / "model"
    dev = api.predict(pages["dev"], tmp_path / "dev", model_dir=model)
    fitted = api.tune(pages["dev"], evidence=dev, output_dir=tmp_path / "tuned")
    assert any(line.startswith("Thresholds.long = ") for line in fitted)
    again = api.tune(pages["dev"], evidence=dev, gin_param=fitted)
    assert not [line for line in again if line.startswith("Thresholds")]
    members = [dev, model / "dev"]
    assert api.ensemble(evidence=members, gold=pages["dev"], output_dir=tmp_path / "both")
    tuned, both = (api.evaluate(pages["dev"], tmp_path / name) for name in ("tuned", "both"))
    assert tuned["long-f1"] > 0 and both["long-f1"] > 0

    folder = api.mine(pages["dev"], tmp_path / "mined", model)
    assert MinedScores(folder).manifest.examples == 20
    with pytest.raises(api.NqError, match="method is 'median', but must be one of vote"):
        api.ensemble(evidence=dev, output_dir=tmp_path / "other", method="median")
