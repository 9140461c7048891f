"""What a command tells its user: of flags that do nothing, text that is cut, and full disks."""

import errno
import os
import shutil
import sqlite3
import subprocess
import sys
from unittest import mock

import pytest
import tensorflow as tf

from nq.data.records import writer
from nq.inference import journal
from nq.system import console
from nq.system.errors import NqError
from tests.builders import ROOT, command, page, recipe_of, write_pages
from tests.reporting.cases import packed_contents

OBEYED = "\x1b]0;title\x07\u202e\x9b2J\r"


@pytest.fixture
def asked(finished_run, tmp_path):
    (tmp_path / "page.txt").write_text("The fox is \u202eder.")
    return {"model_dir": finished_run / "model", "page": tmp_path / "page.txt"}


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("ask", {"page": "a", "questions": ["a", "b"]}),
        ("sample", {"output_dir": "a", "pages": [20, 30]}),
        ("ensemble", {"weights": ["1", "2"]}),
        ("evaluate", {"gold": "a", "predictions": "b", "json": [True, False]}),
    ],
)
def test_a_single_flag_takes_one_value(name, flags):
    with pytest.raises(NqError, match=r"--\w+ takes one value, but is given as .+ and as .+"):
        command(name, **flags)


def test_the_same_value_twice_is_no_mistake(tmp_path):
    command("sample", output_dir=[tmp_path, tmp_path], pages=20)
    assert (tmp_path / "dev.jsonl").exists()


def test_flags_that_need_another_are_pointed_out(
    records, tiny, finished_run, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("nq.pipeline.training.train_model", mock.MagicMock())
    gin = ["squad_first.gin", tiny]
    command("train", records_dir=records, model_dir=tmp_path, gin_file=gin, max_examples=3)
    command("ensemble", evidence=finished_run / "evidence.jsonl", output_dir=tmp_path, folds=3)
    err = capsys.readouterr().err
    assert "only with --init_from" in err and "--max_examples has no effect without --dev" in err
    assert "--folds has no effect without --gold" in err


def test_so_is_a_setting_that_tuning_cannot_use(finished_run, pages, capsys):
    params = ["PREDICT_STRIDE=8", "Decider.link='independent'"]
    command("tune", model_dir=finished_run / "model", gold=pages["dev"], gin_param=params)
    (line,) = capsys.readouterr().err.splitlines()
    assert "SlidingWindows.predict_stride has no effect" in line


def test_a_cut_question_and_a_page_without_candidates_are_pointed_out(
    asked, tiny, tmp_path, capsys
):
    examples = [page("<P> fox </P>", "why " * 13, long=0), page("fox", "why " * 12, example_id=2)]
    flags = {"input": write_pages(tmp_path / "pages", examples), "output_dir": tmp_path / "out"}
    for name, given in (
        ("create_tfrecords", flags | {"gin_file": tiny}),
        ("ask", asked | {"question": "why " * 13}),
        ("predict", flags | {"model_dir": asked["model_dir"]}),
    ):
        command(name, **given)
        err = capsys.readouterr().err
        assert "only the first 12 pieces are read of 1 question(s)" in err
    assert "1 page(s) have no candidate to answer with, such as id 2" in err


def test_an_argument_in_latin_1_is_refused(asked):
    word = os.fsdecode("café".encode("latin-1"))
    with pytest.raises(NqError, match=r"the question 'caf\\udce9' is not UTF-8"):
        command("ask", question=word, **asked)
    with pytest.raises(NqError, match="is not UTF-8 text"):
        command("ask", question="who", gin_param=f"Encoder.weights='{word}'", **asked)


def test_a_file_with_such_a_name_is_read(pages, finished_run, tmp_path):
    shutil.copy(pages["dev"], tmp_path / os.fsdecode(b"caf\xe9"))
    evidence = finished_run / "model/dev/evidence.jsonl"
    command("report", gold=tmp_path, evidence=evidence, output=tmp_path / "report.html")
    assert packed_contents(tmp_path / "report.html")["gold"].endswith(r"caf\udce9")


def test_a_file_cannot_command_the_terminal(asked, tiny, pages, tmp_path, capsys):
    (tmp_path / "mine.gin").write_text(f"Encoder.weights = {f'/{OBEYED}'!r}")
    with pytest.raises(NqError) as raised:
        recipe_of(str(tmp_path / "mine.gin")).vocabulary()
    bad = tmp_path / f"a{OBEYED}\nError: b"
    bad.write_text("{broken\n" + open(pages["test"]).read())  # noqa: SIM115
    command(
        "create_tfrecords", input=bad, output_dir=f"{bad}.out", gin_file=tiny, skip_bad_records=True
    )
    command("ask", question=f"who{OBEYED}", gin_param="Thresholds.long=-99.0", **asked)
    out, err = capsys.readouterr()
    for text in (str(raised.value), out, err.replace("\r", "")):  # A progress bar returns too.
        assert r"\x1b]0;title\x07\u202e\x9b2J\r" in text and not set(text) & set(
            "\x1b\x07\u202e\x9b\r"
        )
    assert "\nError" not in err


def test_a_long_quotation_is_shortened(capsys):
    console.error(f"pages:3: {'x' * 10**6} is wrong")
    line = capsys.readouterr().err
    assert len(line) < 1100 and line.startswith("Error: pages:3: ") and line.endswith(" is wrong\n")


@pytest.mark.parametrize(
    ("family", "name", "content"),
    [
        ("bert", "vocab.txt", b""),
        ("bert", "vocab.txt", b"[UNK]\n[CLS]\n[SEP]\ncaf\xe9\n"),
        ("bert", "vocab.txt", b"[UNK]\n[CLS]\n"),
        ("bert", "vocab.txt", b"[UNK]\n[CLS]\n[SEP]\n[SEP]\n\n##\n" + b"a" * 70000),
        ("roberta", "vocab.json", b'{"<s>": 0'),
        ("roberta", "vocab.json", b'["<s>", "</s>"]'),
        ("roberta", "merges.txt", b"no-such pieces\n"),
        ("albert", "spiece.model", b"<html>"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_a_bad_vocabulary_is_named(family, name, content, checkpoints, pages, tmp_path):
    (shutil.copytree(checkpoints[family], tmp_path / "own") / name).write_bytes(content)
    gin = {
        "gin_file": checkpoints[family] / "tiny.gin",
        "gin_param": f"checkpoint_encoder.weights='{tmp_path}/own'",
    }
    with pytest.raises(NqError, match=f"{tmp_path}/own/{name}"):
        command("create_tfrecords", input=pages["test"], output_dir=tmp_path / "out", **gin)


def test_a_checkpoint_s_cut_vocabulary_is_refused(checkpoints, tiny, tmp_path):
    path = shutil.copytree(checkpoints["bert"], tmp_path / "own") / "vocab.txt"
    path.write_text("\n".join(path.read_text().split()[:50]))
    recipe = recipe_of(tiny, params=[f"checkpoint_encoder.weights='{path.parent}'"])
    with pytest.raises(NqError, match=f"{path} has 50 pieces, but the weights have"):
        recipe.encoder.check_files()


NO_SPACE = os.strerror(errno.ENOSPC)


@pytest.mark.parametrize(
    ("name", "owner", "method", "error", "need"),
    [
        (
            "create_tfrecords",
            writer.DiskShuffle,
            "add",
            sqlite3.OperationalError("database or disk is full"),
            "MB more",
        ),
        (
            "train",
            tf.train.Checkpoint,
            "write",
            tf.errors.ResourceExhaustedError(None, None, f"a; {NO_SPACE}"),
            "MB in all",
        ),
        ("predict", journal, "_line", OSError(errno.ENOSPC, NO_SPACE), "kB a question"),
    ],
    ids=["records", "training", "prediction"],
)
def test_a_full_disk_is_named_with_the_need(
    name, owner, method, error, need, tiny, pages, records, finished_run, tmp_path, monkeypatch
):
    def fail(*_):
        raise error

    monkeypatch.setattr(owner, method, fail)
    flags = {"input": pages["test"], "output_dir": tmp_path, "gin_file": tiny}
    if name == "train":
        flags = {"records_dir": records, "gin_file": tiny, "gin_param": "MAX_STEPS=1"}
    if name != "create_tfrecords":
        flags["model_dir"] = tmp_path if name == "train" else finished_run / "model"
    expected = rf"{tmp_path}.*: cannot be .* the disk at /.* free now\); the work needs .*{need}"
    with pytest.raises(NqError, match=expected):
        command(name, **flags)


@pytest.mark.parametrize(
    ("level", "ending", "is_shown"), [("2", "", False), ("0", "", True), ("2", "1 / 0", True)]
)
def test_tensorflow_starts_quietly_unless_it_fails_or_is_asked_not_to(
    level, ending, is_shown, tmp_path
):
    """TensorFlow 2.19 writes this line whatever the level. A stand-in does so in any version."""
    noise = "WARNING: All log messages before absl::InitializeLog()"
    (tmp_path / "tensorflow.py").write_text(f"import os\nos.write(2, b'{noise}')\n{ending}")
    program = "from nq import cli; cli.Command('').run(lambda _: __import__('tensorflow'))"
    env = os.environ | {"PYTHONPATH": f"{tmp_path}:{ROOT}", "TF_CPP_MIN_LOG_LEVEL": level}
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert (noise in done.stderr) == is_shown and done.returncode == bool(ending)
