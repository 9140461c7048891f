"""What a long run needs: memory given back, room on the disk, and checks before the first stage."""

import collections
import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
import safetensors.numpy

from nq.data.readers import synthetic
from nq.data.readers.reading import Source
from nq.pipeline.estimates import disk_needs
from nq.pipeline.records import create_records, record_maker
from nq.system import disk, files
from nq.system.errors import NqError
from tests.builders import (
    PYTHONPATH,
    ROOT,
    arguments,
    command,
    finish,
    recipe_of,
    start,
    weights_of,
    write_pages,
)
from tests.pipeline.test_faults import wait_for

Usage = collections.namedtuple("Usage", "total used free")
TWO_STAGES = [
    "Run.stages=[@first/Train(), @Train()]",
    "first/Train.name='first'",
    "MAX_STEPS=2",
]
# As in a notebook: the part exists in no module that another process could import.
OWN_PART = """
import gc, runpy, sys, tensorflow
from nq.config.parts import configurable
from nq.data.records.sampling import Sampler
from nq.pipeline.runner import Runner
from tests.builders import live_variables

@configurable
class FirstWindow(Sampler):
    def choose(self, draw):
        return [0]

def advance(self, advance=Runner.advance):
    has_more = advance(self)
    print("variables:", live_variables())
    return has_more

Runner.advance = advance
gc.freeze()  # for speed; every variable is made later
runpy.run_module("nq.run", run_name="__main__", alter_sys=True)
"""
# Plain pickle refuses it, and it must reach the next stage's process all the same.
UNPICKLABLE_PART = """
from nq.config.parts import configurable
from nq.data.records.sampling import KeepRate

@configurable
class Remembering(KeepRate):
    def check(self):
        object.__setattr__(self, "memory", lambda: None)
"""


@pytest.fixture
def flags(tiny, pages, tmp_path):
    gin = {"gin_file": ["recipes/second_place.gin", tiny], "gin_param": TWO_STAGES}
    return {"output_dir": tmp_path / "run", **gin, **pages}


def until(process, sign):
    """The child that is at work when a line starts with `sign`."""
    assert any(line.startswith(sign) for line in process.stdout)
    (child,) = psutil.Process(process.pid).children()
    return child


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.long
@pytest.mark.eager
def test_each_stage_has_a_process_of_its_own_and_the_same_result(flags, tmp_path, monkeypatch):
    (tmp_path / "own_part.py").write_text(UNPICKLABLE_PART)
    monkeypatch.syspath_prepend(tmp_path)
    params = [*TWO_STAGES, "import own_part", "Recipe.sampler=@Remembering()"]
    flags = flags | {"dev": [], "holdout": 0.3, "gin_param": params}
    with start("run", {"PYTHONPATH": f"{PYTHONPATH}:{tmp_path}"}, **flags) as process:
        children = []
        for sign in ("Training for", "Training for", "== Test"):
            children.append(until(process, sign))
            assert not any(child.is_running() for child in children[:-1])
        maps = psutil.Process(process.pid).memory_maps()
        assert not any("tensorflow" in one.path for one in maps)
        assert "Device" not in process.stdout.read()
    assert process.returncode == 0
    command("run", **flags | {"output_dir": tmp_path / "one"})
    np.testing.assert_equal(*(weights_of(tmp_path / name / "model") for name in ("run", "one")))
    for name in ("submission.csv", "model/thresholds.gin"):
        assert (tmp_path / "run" / name).read_text() == (tmp_path / "one" / name).read_text()


@pytest.mark.long
@pytest.mark.eager
@pytest.mark.parametrize(
    ("strike", "code", "message"),
    [
        (lambda parent, child: parent.terminate(), 143, "Error: stopped by SIGTERM"),
        (lambda parent, child: child.kill(), 1, "ended with SIGKILL, perhaps for lack of memory"),
        (lambda parent, child: parent.kill(), -signal.SIGKILL, ""),
    ],
    ids=["sigterm", "child killed", "parent killed"],
)
def test_a_signal_reaches_the_stage_and_leaves_no_process(strike, code, message, flags):
    params = ["BATCH_SIZE=1", "EPOCHS=20", "CHECKPOINT_EVERY=20"]
    process = start("run", **flags | {"gin_param": params})
    child = until(process, "Saved checkpoint" if code == 143 else "== Stage")
    assert "another command is writing" in finish(start("run", **flags), code=1)[1]
    strike(process, child)
    assert message in finish(process, code)[1]
    wait_for(lambda: has_ended(child))


@pytest.mark.long
def test_in_one_process_a_part_from_a_cell_works_and_no_variable_outlives_its_stage(flags):
    params = ["Recipe.sampler=@FirstWindow()", "MAX_STEPS=2", "Training.eval_every=1"]
    gin = {
        "gin_file": ["ensembles/seventh_place_cde.gin", flags["gin_file"][1]],
        "gin_param": params,
    }
    program = [sys.executable, "-c", OWN_PART, *arguments(**flags | gin)]
    out = subprocess.check_output(program, cwd=ROOT, text=True)
    assert [line for line in out.splitlines() if "variables:" in line] == ["variables: 0"] * 5


def test_a_run_that_will_not_fit_is_refused_before_its_first_stage(flags, tiny, monkeypatch):
    one = disk_needs.weights_bytes(recipe_of(tiny))
    monkeypatch.setattr(disk_needs, "for_records", lambda *_: [])
    monkeypatch.setattr(shutil, "disk_usage", lambda path: Usage(1 << 40, 0, 7.5 * one))
    with pytest.raises(NqError, match=r"run/model: the work needs about 0.\d MB on this disk"):
        command("run", **flags)
    assert not flags["output_dir"].exists()
    monkeypatch.setenv("NQ_SKIP_DISK_CHECK", "1")
    disk.check_space([disk.DiskNeed(str(flags["output_dir"]), 1e15)])


@pytest.mark.long
def test_a_stage_that_will_be_trained_again_counts(
    finished_run, tiny, pages, tmp_path, monkeypatch
):
    run = shutil.copytree(finished_run, tmp_path / "run")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: Usage(1 << 40, 0, 20_000))
    command("run", output_dir=run, gin_file=tiny, **pages)
    with pytest.raises(NqError, match="the work needs about"):
        command("run", output_dir=run, gin_file=tiny, gin_param="LEARNING_RATE=0.1", **pages)
    assert not (run / "superseded").exists()


@pytest.mark.parametrize("name", ["create_tfrecords", "train"])
def test_each_step_alone_is_refused_too(name, tiny, pages, records, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: Usage(1 << 40, 0, 20_000))
    flags = {"input": pages["train"], "output_dir": tmp_path / "out"}
    flags = {"records_dir": records, "model_dir": tmp_path / "out"} if name == "train" else flags
    with pytest.raises(NqError, match="the work needs about"):
        command(name, gin_file=tiny, **flags)


@pytest.mark.long
def test_the_estimates_of_disk_are_near_what_is_written(tiny, finished_run, tmp_path, monkeypatch):
    recipe = recipe_of(tiny)
    written = (finished_run / "model/weights.safetensors").stat().st_size
    assert disk_needs.weights_bytes(recipe) == pytest.approx(written, rel=0.1)
    source = Source.of(
        write_pages(tmp_path / "pages", synthetic.generate(2500, seed=3)), num_workers=1
    )
    with monkeypatch.context() as patch:
        patch.setattr(disk_needs, "_SAMPLE_BYTES", 1 << 20)
        patch.setattr(disk_needs, "_MOST_GROWTH", 1 << 60)
        shards, _ = disk_needs.for_records(record_maker(recipe), source, str(tmp_path))
    create_records(recipe, source, str(tmp_path / "records"))
    assert shards.kept == pytest.approx(disk.used_bytes(str(tmp_path / "records")), rel=0.15)


def test_a_file_on_google_drive_is_emptied_before_it_is_deleted(tmp_path):
    for name, left in (("MyDrive", b""), ("elsewhere", b"weights")):
        files.write_bytes(f"{tmp_path}/{name}/step-1/data", b"weights")
        trash = tmp_path / f"trash of {name}"
        os.link(tmp_path / name / "step-1/data", trash)
        files.remove(f"{tmp_path}/{name}/step-1")
        assert trash.read_bytes() == left


def as_pickle(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")


def cut(folder):
    os.truncate(folder / "model.safetensors", 20_000)


def in_shards(folder):
    arrays = safetensors.numpy.load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    places = {name: f"model-{number % 2}.safetensors" for number, name in enumerate(arrays)}
    for shard in set(places.values()):
        own = {name: arrays[name] for name in arrays if places[name] == shard}
        safetensors.numpy.save_file(own, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


def without_a_shard(folder):
    in_shards(folder)
    (folder / "model-1.safetensors").unlink()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (as_pickle, "has its weights only as pytorch_model.bin.*save_pretrained"),
        (cut, "model.safetensors: is not a complete safetensors file"),
        (without_a_shard, "model-1.safetensors: no such file"),
        (lambda folder: (folder / "vocab.txt").unlink(), "vocab.txt: no such file"),
    ],
)
def test_the_last_stage_s_encoder_is_checked_before_the_first_stage(
    spoil, message, flags, checkpoints, tmp_path, capsys
):
    spoil(shutil.copytree(checkpoints["bert"], tmp_path / "other"))
    params = [
        "Run.stages=[@first/Train(), @last/Train()]",
        "first/Train.name='first'",
        "last/Recipe.encoder=@last/checkpoint_encoder()",
        f"last/checkpoint_encoder.weights='{tmp_path}/other'",
    ]
    with pytest.raises(NqError, match=message):
        command("run", **flags | {"gin_param": params})
    assert "Stage" not in capsys.readouterr().out


@pytest.mark.eager
def test_sharded_weights_train_as_one_file_does(records, tiny, checkpoints, tmp_path):
    in_shards(shutil.copytree(checkpoints["bert"], tmp_path / "shards"))
    for name, weights in (("a", tmp_path / "shards"), ("b", checkpoints["bert"])):
        params = [f"checkpoint_encoder.weights='{weights}'", "MAX_STEPS=1"]
        command(
            "train", records_dir=records, model_dir=tmp_path / name, gin_file=tiny, gin_param=params
        )
    np.testing.assert_equal(weights_of(tmp_path / "a"), weights_of(tmp_path / "b"))
