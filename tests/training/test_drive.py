"""Training on a mock of Colab's Drive: a disconnect loses the large files that are still new."""

import json
import os
import shutil
import time
import types

import numpy as np
import pytest

from nq.pipeline.dev import BestWeights
from nq.pipeline.estimates import disk_needs
from nq.system import disk, drive
from nq.system.errors import NqError
from nq.training.loop import Trainer
from tests.builders import command, recipe_of, weights_of

pytestmark = pytest.mark.long

PARAMS = ["BATCH_SIZE=4", "MAX_STEPS=30", "CHECKPOINT_EVERY=2", "Training.eval_every=5"]
STEP_SECONDS = 200  # so that an upload takes nine steps


class Drive:
    def __init__(self, root):
        self.root, self.model = root, root / "model"

    def files(self):
        return [path for path in self.root.rglob("*") if path.is_file()]

    def wait(self, seconds):
        for path in self.files():
            os.utime(path, (time.time(), path.stat().st_mtime - seconds))

    def disconnect(self, left=None):
        """`left` is how many bytes of a lost file there are, if it is there at all."""
        for path in self.files():
            is_large = path.suffix == ".safetensors" or ".data-" in path.name
            if is_large and time.time() - path.stat().st_mtime < drive.UPLOAD_SECONDS:
                os.remove(path) if left is None else os.truncate(path, left)
        shutil.rmtree(os.environ["XDG_CACHE_HOME"], ignore_errors=True)

    def checkpoints(self):
        return [path.name for path in self.root.glob("**/checkpoints/step-*")]


@pytest.fixture(scope="module")
def flags(tiny, records, pages):
    return {"records_dir": records, "dev": pages["dev"], "gin_file": tiny, "gin_param": PARAMS}


@pytest.fixture(scope="module")
def unbroken(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    command("train", model_dir=folder, **flags)
    assert not (folder / "training/checkpoints").exists()
    return weights_of(folder)


@pytest.fixture
def colab(tmp_path, monkeypatch):
    """Each step takes time. `most` is the most checkpoints that Drive has held."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "runtime"))
    state = types.SimpleNamespace(drive=Drive(tmp_path / "MyDrive"), ends_at=None, most=0)
    original = Trainer.train

    def train(self, count):
        state.most = max(state.most, len(state.drive.checkpoints()))
        if int(self._step.optimizer.iterations) == state.ends_at:
            state.ends_at = None
            raise KeyboardInterrupt
        state.drive.wait(STEP_SECONDS)
        return original(self, count)

    monkeypatch.setattr(Trainer, "train", train)
    return state


def test_a_disconnect_in_training_leaves_a_checkpoint(colab, flags, unbroken, capsys):
    colab.ends_at = 27
    with pytest.raises(KeyboardInterrupt):
        command("train", model_dir=colab.drive.model, **flags)
    colab.drive.disconnect()
    command("train", model_dir=colab.drive.model, **flags)
    out, err = capsys.readouterr()
    assert "Resuming from step 14\n" in out and "Drive gets 30 minutes" in err and colab.most == 2
    np.testing.assert_equal(weights_of(colab.drive.model), unbroken)


@pytest.mark.parametrize("left", [None, 0, 999])
def test_a_disconnect_after_training_leaves_one_too(colab, flags, unbroken, capsys, left):
    command("train", model_dir=colab.drive.model, **flags)
    assert "stays until Drive has uploaded the model" in capsys.readouterr().err
    colab.drive.disconnect(left)
    command("train", model_dir=colab.drive.model, **flags)
    out, err = capsys.readouterr()
    assert "made again from its checkpoint" in err and "Resuming from step 14\n" in out
    np.testing.assert_equal(weights_of(colab.drive.model), unbroken)

    colab.drive.wait(drive.UPLOAD_SECONDS)
    command("train", model_dir=colab.drive.model, **flags)
    assert "is trained already" in capsys.readouterr().out and not colab.drive.checkpoints()


def test_a_flush_lets_the_checkpoint_go(colab, flags):
    command("train", model_dir=colab.drive.model, **flags)
    assert drive.tidy() and len(colab.drive.checkpoints()) == 1
    drive.after_flush(time.time())
    assert not colab.drive.checkpoints() and not list(colab.drive.root.glob("**/best"))


def test_a_checkpoint_outlasts_a_flush_if_its_model_is_gone(colab, flags):
    command("train", model_dir=colab.drive.model, **flags)
    (colab.drive.model / "weights.safetensors").unlink()
    drive.after_flush(time.time())
    assert colab.drive.checkpoints() and not drive.tidy()


def test_early_stopping_counts_a_best_score_whose_weights_were_deleted(colab, flags, monkeypatch):
    scores = iter([0.1, 0.8, 0.8, 0.8, *(0.8, 0.8, 0.7, 0.9)])  # Steps 15 and 20 come twice.
    monkeypatch.setattr(BestWeights, "score", lambda self: next(scores))
    flags = flags | {"gin_param": [*PARAMS, "Training.patience=3"]}
    colab.ends_at = 23
    with pytest.raises(KeyboardInterrupt):
        command("train", model_dir=colab.drive.model, **flags)
    colab.drive.disconnect()
    command("train", model_dir=colab.drive.model, **flags)
    info = json.loads((colab.drive.model / "model.json").read_text())
    assert (info["steps"], info["best_step"]) == (25, 20)


def test_two_stages_need_no_more_room_than_elsewhere_and_outlast_a_disconnect(
    colab, flags, pages, tmp_path, capsys, monkeypatch
):
    def free_bytes(folder):
        """In units of the weights, the earlier stage leaves 1, and a training needs 7."""
        if not str(folder).startswith(str(colab.drive.root)):
            return 1 << 40
        large = [path for path in colab.drive.files() if path.suffix == ".safetensors"]
        used = len(large) + 3 * len(colab.drive.checkpoints())
        return int((8.5 - used) * weights_bytes)

    weights_bytes = disk_needs.weights_bytes(recipe_of(flags["gin_file"]))
    monkeypatch.setattr(disk, "free_bytes", free_bytes)
    stages = ["Run.stages=[@a/Train(), @b/Train()]", "a/Train.name='a'", "b/Train.name='b'"]
    flags = flags | {
        "gin_file": ["recipes/second_place.gin", flags["gin_file"]],
        "gin_param": [*PARAMS, *stages, "b/Train.init_from='a'"],
        "records_dir": tmp_path / "records",
    }
    flags |= {"output_dir": colab.drive.root, "train": pages["train"], "test": pages["test"]}
    command("run", **flags)
    assert colab.most == 2 and not (colab.drive.root / "a/training/checkpoints").exists()
    before = weights_of(colab.drive.root / "b")
    colab.drive.disconnect()
    (colab.drive.root / "b/config.gin").unlink()
    with pytest.raises(NqError, match=r"config\.gin: is missing"):
        command("run", **flags | {"train": []})
    assert (colab.drive.root / "b/model.json").exists()
    command("run", **flags)
    assert "a is trained already" in capsys.readouterr().out
    np.testing.assert_equal(weights_of(colab.drive.root / "b"), before)
