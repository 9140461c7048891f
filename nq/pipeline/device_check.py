"""A whole run of a tiny generated model, and checks that the device did it right."""

import contextlib
import dataclasses
import glob
import io
import json
import os
import re
import string
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import safetensors.numpy
import tensorflow as tf

from nq.data.readers import formats, synthetic
from nq.data.readers.reading import Source
from nq.data.windowing.segment import SlidingWindows
from nq.devices.connection import Device
from nq.devices.hardware import Hardware
from nq.inference.model_folder import ModelFolder
from nq.inference.predictor import Predictor, load_model
from nq.modeling.encoders import Encoder
from nq.modeling.model import QAModel
from nq.pipeline.run import Run
from nq.pipeline.runner import Runner
from nq.pipeline.stages.base import RunInputs
from nq.pipeline.stages.train import Train
from nq.recipes.recipe import Recipe
from nq.system import console, files
from nq.system.errors import NqError
from nq.system.runtime import on_this_host
from nq.training.settings import Training

_STEPS = 40
_MOST_DIFFERENCE = 0.25  # in a score; bfloat16 on a CPU gives about 0.004


def check(device: Device, scratch_dir: str | None) -> None:
    with tempfile.TemporaryDirectory() as local:
        records = os.path.join(scratch_dir or local, f"nq-check-{uuid.uuid4().hex[:8]}")
        try:
            _check(device, Path(local), records)
        finally:
            files.remove(records)
    console.say(f"The check passed on {device}")


def _check(device: Device, folder: Path, records_dir: str) -> None:
    train, dev = (_write_pages(folder, count, seed) for seed, count in enumerate((400, 16)))
    run = Run(stages=(Train(recipe=_write_checkpoint(folder, train)),))
    inputs, output_dir = RunInputs(train, dev), str(folder / "run")
    started = time.monotonic()
    with _quiet_unless_it_fails(), device.exclusive(output_dir):
        runner = Runner.begin(run, inputs, output_dir, device, records_dir).complete()
    model = runner.context.model(run.result.name)
    first, *_, last = _losses(model)
    console.say(
        f"Trained {model.info.steps} steps in {device.defaults.precision}, in"
        f" {time.monotonic() - started:.0f} s; the loss went from {first:.2f} to {last:.2f}"
    )
    if not last < 0.9 * first:
        raise NqError(f"the model does not learn on the {device.kind}")

    scores, places = _scores(model, dev, device)
    console.say(f"The weights were on {', '.join(places)}")
    if any(tf.DeviceSpec.from_string(place).device_type != device.kind for place in places):
        raise NqError(f"the weights were not on the {device.kind}")
    with on_this_host():
        plain = dataclasses.replace(device.defaults, precision="float32", xla=False)
        cpu = Device(tf.distribute.get_strategy(), "CPU", None, plain, host=tf.zeros([]).device)
        difference = np.abs(scores - _scores(model, dev, cpu)[0]).max()
    console.say(f"Answered {len(scores)} questions, within {difference:.3f} of float32 on the CPU")
    if not difference <= _MOST_DIFFERENCE:
        raise NqError(f"the {device.kind}'s scores are wrong")


@contextlib.contextmanager
def _quiet_unless_it_fails() -> Iterator[None]:
    output = io.StringIO()
    try:
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
            yield
    except Exception:
        console.say(output.getvalue())
        raise


def _write_pages(folder: Path, count: int, seed: int) -> Source:
    path = folder / f"pages-{seed}.jsonl"
    path.write_bytes(b"\n".join(map(formats.to_kaggle_json, synthetic.generate(count, seed))))
    return Source((str(path),), num_workers=1)


def _write_checkpoint(folder: Path, pages: Source) -> Recipe:
    words = sorted(set(re.findall(r"[a-z]+|\b\d{1,4}\b", Path(pages.paths[0]).read_text().lower())))
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *string.punctuation, *words]
    encoder = Encoder(
        weights=str(folder),
        hidden_size=64,
        num_layers=2,
        num_heads=2,
        intermediate_size=128,
        vocab_size=len(pieces),
    )
    training = Training(batch_size=16, learning_rate=3e-3, max_steps=_STEPS, eval_every=_STEPS)
    recipe = Recipe(
        max_length=128,
        segmenter=SlidingWindows(stride=64),
        encoder=encoder,
        training=training,
        hardware=Hardware(steps_per_call=5),
    )
    rng = np.random.default_rng(0)
    with on_this_host():
        weights = QAModel(encoder, recipe.head, len(pieces)).encoder_weights()
    arrays = {}
    for weight in weights:
        mean = 1 if weight.name.endswith("Norm.weight") else 0
        arrays[weight.name] = rng.normal(mean, 0.02, weight.shape).astype(np.float32)
    safetensors.numpy.save_file(arrays, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(encoder.checkpoint_config()))
    (folder / "vocab.txt").write_text("\n".join(pieces))
    return recipe


def _losses(model: ModelFolder) -> list[float]:
    """As TensorBoard would show them."""
    logs = glob.glob(os.path.join(glob.escape(model.file("training", "tensorboard")), "*"))
    with on_this_host():
        events = map(
            tf.compat.v1.Event.FromString, tf.data.TFRecordDataset(logs).as_numpy_iterator()
        )
        values = [value for event in events for value in event.summary.value if value.tag == "loss"]
    return [float(tf.make_ndarray(value.tensor)) for value in values]


def _scores(folder: ModelFolder, pages: Source, device: Device) -> tuple[np.ndarray, list[str]]:
    """Each question's best long score, and the devices that hold the weights."""
    model = load_model(folder, device)
    evidence = Predictor(folder.recipe, folder.vocabulary(), model, device).evidence(pages)
    copies = device.strategy.experimental_local_results(model.encoder.words.embeddings)
    return np.array([page.longs[0].score for page in evidence]), [copy.device for copy in copies]
