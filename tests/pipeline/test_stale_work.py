"""Work is up to date only if nothing that it depends on has changed."""

import importlib
import shutil
import sys
from pathlib import Path

import pytest

from nq import api
from nq.system.errors import NqError
from tests import tiny_checkpoints
from tests.builders import command

pytestmark = pytest.mark.eager

PARTS = """
from nq.answers.rules import Rule
from nq.config.parts import configurable
from nq.data.records.sampling import Sampler
from nq.modeling.heads.opening_tag import OpeningTagHead
from nq.pipeline.stages.base import Stage
import dataclasses

SCALE = 1.0
calls = []

def first():
    return 0

@configurable
class EditedSampler(Sampler):
    def choose(self, draw):
        "Takes the first."
        calls.append(1)
        return [first()]

@configurable
class EditedHead(OpeningTagHead):
    def loss(self, logits, features):
        return super().loss(logits, features) * SCALE

    def read_long(self, window, outputs, spans):
        return super().read_long(window, outputs, spans)

@configurable
class EditedRule(Rule):
    def apply(self, choice):
        return dataclasses.replace(choice, long_score=choice.long_score + 0.0)

@configurable
class EditedStage(Stage):
    name = "own"

    def work(self, context):
        print("Own work")
"""
SIGNS = ("The records are in", "Training for", "Updating the prediction", "Predicting", "Own work")


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


def define(text):
    Path("edited_parts.py").write_text(text)
    sys.modules.pop("edited_parts", None)
    importlib.invalidate_caches()


@pytest.mark.long
def test_edited_code_does_again_just_the_work_that_it_changes(tiny, pages, capsys):
    params = ["import edited_parts", "MAX_STEPS=2", "Recipe.sampler=@EditedSampler()"]
    params += ["Recipe.head=@EditedHead()", "Decider.rules=[@EditedRule()]"]
    params += ["Run.then=[@EditedStage()]"]

    def done():
        api.run("run", gin_file=tiny, gin_param=params, **pages)
        out = capsys.readouterr().out
        return [number for number, sign in enumerate(SIGNS) if sign in out]

    define(text := PARTS)
    assert done() == [0, 1, 3, 4]
    assert done() == []
    for old, new, expected in [
        ('"Takes the first."', '"The first."\n\n        # A comment', []),
        ("return 0", "return -1", [0, 1, 3]),
        ("SCALE = 1.0", "SCALE = -1.0", [1, 3]),
        ("super().read_long(window, outputs,", "super().read_long(window, dict(outputs),", [2, 3]),
        ("+ 0.0", "+ 1.0", [2, 3]),
        ('print("Own work")', 'print("Own work!")', [4]),
    ]:
        define(text := text.replace(old, new))
        assert done() == expected, new
    assert sorted(path.name for path in Path("run/superseded").glob("[mo]*")) == [
        *("model-1", "model-2", "own-1")
    ]


def test_other_merges_make_new_records_and_a_new_model(pages, capsys):
    folder = tiny_checkpoints.write_checkpoint(Path("roberta"), "roberta")
    flags = {"gin_file": "roberta/tiny.gin", "gin_param": "MAX_STEPS=1", "train": pages["train"]}
    api.run("run", **flags)
    merges = (folder / "merges.txt").read_text()
    (folder / "merges.txt").write_bytes(merges.replace("\n", "\r\n").encode())
    api.run("run", **flags)
    assert "is trained already" in capsys.readouterr().out

    (folder / "merges.txt").write_text("".join(merges.splitlines(keepends=True)[:20]))
    (records,) = Path("run/records").iterdir()
    with pytest.raises(NqError, match=r"merges.txt changed since the records were made"):
        api.train(records, "other", gin_file="roberta/tiny.gin")
    api.run("run", **flags)
    out, err = capsys.readouterr()
    assert "The records are in" in out and "Training for" in out
    assert "run/model is out of date (merges.txt changed)" in err


def test_other_weights_under_the_same_name_are_trained_on(pages, capsys):
    flags = {"gin_file": "bert/tiny.gin", "gin_param": "MAX_STEPS=1", "train": pages["train"]}
    for seed in (0, 1):
        shutil.rmtree("bert", ignore_errors=True)
        tiny_checkpoints.write_checkpoint(Path("bert"), "bert", seed)
        api.run("run", **flags)
    assert "out of date (the weights in bert changed)" in capsys.readouterr().err


def test_another_question_length_mines_again(finished_run, pages, capsys):
    flags = {"model_dir": finished_run / "model", "input": pages["train"], "output_dir": "mined"}
    for length, is_mined in ((64, True), (2, True), (2, False), (64, True)):
        command("mine", gin_param=f"Recipe.max_question_length={length}", **flags)
        assert ("Scored" in capsys.readouterr().out) == is_mined


def test_a_sweep_runs_a_trial_again_after_an_edit(tiny, pages, capsys, trials_here):
    params = ["import edited_parts", "Recipe.head=@EditedHead()"]
    params += ["Sweep.parameters={'MAX_STEPS': [1]}"]
    flags = {"gin_file": tiny, "gin_param": params, "train": pages["train"], "dev": pages["dev"]}
    for text, is_run in ((PARTS, True), (PARTS, False), (PARTS.replace("= 1.0", "= 2.0"), True)):
        define(text)
        command("sweep", output_dir="sweep", **flags)
        assert ("is finished already" not in capsys.readouterr().out) == is_run
