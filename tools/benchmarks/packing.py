"""The 1st place's windows, packed and padded to 512, timed on this machine.

The encoder is MiniLM, since BERT-large would take a CPU hours.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.harness import repeated, seconds, windows_of, write_pages
from benchmarks.models import reading_seconds
from nq.data.example import Example
from nq.data.readers.reading import Source
from nq.data.records import viewer
from nq.devices.connection import DeviceRequest, connect
from nq.pipeline.records import create_records
from nq.pipeline.run import load_run
from nq.recipes.recipe import Recipe
from nq.training.batch_plan import plan_batches


def prediction(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    """Every padded window costs the same, so one page gives their rate."""
    static = ["Hardware.xla=True", "Hardware.precision='float32'"]
    packed, padded = _recipe(*static), _recipe(*static, "Hardware.packing=False")
    lengths = [len(window) for window in windows_of(packed, pages)]
    yield f"{len(lengths):,} windows of {np.mean(lengths):.0f} pieces on average"
    rate = len(lengths) / reading_seconds(packed, pages)
    plain = len(list(windows_of(padded, pages[:1]))) / reading_seconds(padded, pages[:1])
    yield f"{rate:.1f} windows/s, {rate / plain:.2f} times padding's rate"


def training(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    """The negatives are uniform, as in the recipe's first stage. A CPU skips empty rows."""
    packed, padded = _recipe(), _recipe("Hardware.packing=False")
    source = Source.of(write_pages(scratch / "pages", repeated(pages, 20 * len(pages))))
    folder = str(scratch / "records")
    stored = viewer.read_windows(folder, create_records(packed, source, folder), epoch=1)
    yield f"windows of {np.mean([len(window['roles']) for window in stored]):.0f} pieces on average"
    shards = sorted(map(str, scratch.glob("records/*.tfrecord")))
    ours, plain = _step_seconds(packed, shards, steps=6), _step_seconds(padded, shards, steps=2)
    yield f"{ours:.1f} s a step, {plain / ours:.2f} times padding's rate"


def _recipe(*params: str) -> Recipe:
    params += ("uniform/Recipe.encoder=@minilm/Encoder()", "Encoder.attention_dropout=0.0")
    run = load_run(["recipes/first_place.gin", "encoders/minilm.gin"], params)
    return run.training_stage("uniform").recipe


def _step_seconds(recipe: Recipe, shards: Sequence[str], steps: int) -> float:
    device = connect(DeviceRequest(tpu="off"))
    import tensorflow as tf

    from nq.inference.predictor import new_model
    from nq.training.inputs import training_batches
    from nq.training.step import TrainStep

    hardware = recipe.hardware.over(device.defaults)
    shape = (recipe.encoders, recipe.max_length, 1, device.memory)
    plan = plan_batches(recipe.training, *shape, (), hardware)
    model = new_model(recipe, recipe.vocabulary().size, device)
    step = tf.function(TrainStep(model, recipe.training, hardware, plan, 1000, 0).__call__)
    batches = training_batches(shards, recipe.feature_sizes, plan, 0, tf.distribute.InputContext())
    first, *others = batches.take(steps + 1)
    step(first)  # to trace it
    return seconds(lambda: [step(batch)[0].numpy() for batch in others]) / steps
