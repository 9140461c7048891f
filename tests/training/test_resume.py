"""With dropout on, a broken run ends with exactly the weights of an unbroken one."""

import os
import re
import shutil
import signal

import numpy as np
import pytest
import safetensors.numpy

from nq.system.errors import NqError, Terminated
from nq.training.loop import Trainer
from tests import tiny_checkpoints
from tests.builders import command, interrupted_at, start, untrained_folder, weights_of

PARAMS = ["BATCH_SIZE=4", "CHECKPOINT_EVERY=5", "Training.eval_every=20"]


@pytest.fixture(scope="module")
def flags(tiny, records, pages):
    return {"records_dir": records, "dev": pages["dev"], "gin_file": tiny, "gin_param": PARAMS}


@pytest.fixture(scope="module")
def assert_unbroken(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    command("train", model_dir=folder, **flags)

    def assert_unbroken(model_dir):
        np.testing.assert_equal(weights_of(model_dir), weights_of(folder))
        assert (model_dir / "thresholds.gin").read_text() == (folder / "thresholds.gin").read_text()

    return assert_unbroken


def after_step(monkeypatch, step, action):
    original = Trainer.train

    def train(self, count):
        figures = original(self, count)
        if int(self._step.optimizer.iterations) == step:
            action(self._step.model)
        return figures

    monkeypatch.setattr(Trainer, "train", train)


@pytest.mark.long
def test_sigkill_at_several_points(flags, assert_unbroken, tmp_path, capsys):
    for sign in ("Saved checkpoint at step 5", "Dev score at step 40"):
        with start("train", model_dir=tmp_path, **flags) as process:
            assert any(line.startswith(sign) for line in process.stdout)
            process.kill()
        assert not (tmp_path / "model.json").exists()
    command("train", model_dir=tmp_path, **flags)
    assert int(re.search(r"Resuming from step (\d+)", capsys.readouterr().out)[1]) >= 35
    assert_unbroken(tmp_path)


def test_sigterm_saves_first_and_a_torn_checkpoint_falls_back(
    flags, assert_unbroken, tmp_path, monkeypatch, capsys
):
    with monkeypatch.context() as patch, pytest.raises(Terminated):
        after_step(patch, 23, lambda model: os.kill(os.getpid(), signal.SIGTERM))
        command("train", model_dir=tmp_path, **flags)
    assert capsys.readouterr().out.endswith("Saved checkpoint at step 23\n")

    with pytest.raises(NqError, match=r"Training.learning_rate: 0.01 -> 0.5"):
        command(
            "train", model_dir=tmp_path, **flags | {"gin_param": [*PARAMS, "LEARNING_RATE=0.5"]}
        )

    (data,) = tmp_path.glob("training/checkpoints/step-23/*.data-*")
    data.write_bytes(bytes(2000) + data.read_bytes()[2000:])
    command("train", model_dir=tmp_path, **flags | {"gin_param": [*PARAMS, "CHECKPOINT_EVERY=50"]})
    out, err = capsys.readouterr()
    assert (
        "step 23 is incomplete or damaged; trying step 20" in err
        and "Resuming from step 20\n" in out
    )
    assert_unbroken(tmp_path)
    assert os.listdir(tmp_path / "training/tensorboard")


@pytest.mark.long
def test_nan_stops_training_and_keeps_the_last_good_checkpoint(
    flags, assert_unbroken, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch, pytest.raises(NqError, match="NaN by step 10"):
        after_step(patch, 9, lambda model: model.encoder.norm.beta.assign([np.nan] * 16))
        command("train", model_dir=tmp_path, **flags)
    assert os.listdir(tmp_path / "training/checkpoints") == ["step-5"]
    command("train", model_dir=tmp_path, **flags)
    assert_unbroken(tmp_path)


@pytest.mark.long
def test_an_overflow_in_float16_names_float32_which_then_goes_on(
    flags, tmp_path, monkeypatch, capsys
):
    def grow(model):
        model.encoder.norm.beta.assign([70_000.0] * 16)

    half = flags | {"gin_param": [*PARAMS, "MAX_STEPS=12", "Hardware.precision='float16'"]}
    with monkeypatch.context() as patch, pytest.raises(NqError, match="NaN by step 10") as error:
        after_step(patch, 9, grow)
        command("train", model_dir=tmp_path, **half)
    (cure,) = re.findall('--gin_param="(.+)"', str(error.value))
    command("train", model_dir=tmp_path, **half | {"gin_param": [*half["gin_param"], cure]})
    out = capsys.readouterr().out
    assert "12 steps in float32" in out and "Resuming from step 5" in out


def test_an_overflow_in_prediction_names_float32_too(checkpoints, pages, tmp_path):
    folder = shutil.copytree(checkpoints["bert"], tmp_path / "bert")
    arrays = safetensors.numpy.load_file(folder / "model.safetensors")
    arrays["bert.encoder.layer.0.intermediate.dense.bias"] += 40_000
    arrays["bert.encoder.layer.0.output.dense.weight"][0] = 1
    safetensors.numpy.save_file(arrays, folder / "model.safetensors")
    gin = [str(folder / "tiny.gin")], [f"checkpoint_encoder.weights='{folder}'"]
    flags = {"model_dir": untrained_folder(tmp_path / "model", *gin), "input": pages["test"]}
    with pytest.raises(NqError, match="gave NaN; float16 overflows") as error:
        command("predict", output_dir=tmp_path, gin_param="Hardware.precision='float16'", **flags)
    (cure,) = re.findall('--gin_param="(.+)"', str(error.value))
    command("predict", output_dir=tmp_path / "again", gin_param=cure, **flags)
    assert (tmp_path / "again/submission.csv").exists()


@pytest.mark.eager
def test_weights_that_change_during_a_training_are_noticed(flags, checkpoints, tmp_path):
    folder = shutil.copytree(checkpoints["bert"], tmp_path / "bert")
    flags = flags | {"gin_param": [*PARAMS, f"checkpoint_encoder.weights='{folder}'"]}
    with interrupted_at(Trainer, "train", 7):
        command("train", model_dir=tmp_path / "model", **flags)
    other = tiny_checkpoints.write_checkpoint(tmp_path / "other", "bert", seed=1)
    shutil.copy(other / "model.safetensors", folder)
    with pytest.raises(NqError, match=r"the weights in .* changed"):
        command("train", model_dir=tmp_path / "model", **flags)
