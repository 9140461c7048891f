"""The host's part of a run, for the constants of nq.preflight."""

import functools
import pickle
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.harness import NEW_WORDS, repeated, seconds, write_pages
from nq.data.example import Example
from nq.data.readers.reading import Source
from nq.data.records import shuffle, viewer
from nq.data.records.manifest import read_manifest
from nq.devices.connection import DeviceRequest, connect
from nq.pipeline.run import load_run
from nq.pipeline.training.making_records import create_records, record_maker
from nq.recipes.recipe import Recipe
from nq.system import workers

_PAGES = 2000


def costs(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    for name in ("second_place", "first_place"):
        files = [f"recipes/{name}.gin", "encoders/bert_tiny.gin"]
        params = ["EPOCHS=2", "uniform/Recipe.encoder=@bert_tiny/Encoder()"]
        recipe = load_run(files, params[: 1 + (name == "first_place")]).training_stage().recipe
        yield f"{name}: {_records(recipe, pages, scratch / name)}"
        yield f"{name}: {_prediction(recipe, pages)}"


def _records(recipe: Recipe, pages: Sequence[Example], folder: Path) -> str:
    """Workers take seconds to start, so the rate is that of the pages which a longer file adds."""
    workers.SECONDS_BEFORE_WORKERS = 0
    folder.mkdir()
    took = []
    for count in (len(pages), _PAGES, 4 * _PAGES):  # The first pays for the imports.
        path = write_pages(folder / "pages", repeated(pages, count, NEW_WORDS))
        make = functools.partial(create_records, recipe, Source.of(path, num_workers=2))
        took.append(seconds(functools.partial(make, f"{folder}/{count}")))
    made = f"{folder}/{_PAGES}"
    lengths = [len(one["roles"]) for one in viewer.read_windows(made, read_manifest(made), 1)]
    size = sum(path.stat().st_size for path in Path(made).glob("*.tfrecord")) / 2 / len(lengths)
    records = [one.serialized for page in map(record_maker(recipe), pages) for one in page.records]
    share = sum(len(shuffle.compress(one)) for one in records) / sum(map(len, records))
    return (
        f"records {3 * _PAGES / (took[2] - took[1]):,.0f} pages/s with two workers;"
        f" {sum(lengths) / len(lengths):.0f} pieces and {size:,.0f} bytes a window,"
        f" {share:.0%} of that in the shuffle file"
    )


def _prediction(recipe: Recipe, pages: Sequence[Example]) -> str:
    """What the main process cannot hand to workers: taking a page in, batching and decoding."""
    device = connect(DeviceRequest(tpu="off"))
    from nq.inference.forward import Forward
    from nq.inference.predictor import new_model

    model = new_model(recipe, recipe.vocabulary().size, device, frozen=True)
    forward = Forward(model, device, recipe.hardware.over(device.defaults), recipe.max_length)
    step, outputs = forward._step, {}

    def remembered(inputs: np.ndarray, offsets: np.ndarray) -> object:
        if inputs.shape not in outputs:  # The model runs once for each shape, and is not timed.
            outputs[inputs.shape] = step(inputs, offsets)
        return outputs[inputs.shape]

    def read() -> None:
        for page, windows in map(pickle.loads, sent):
            recipe.decoder.decode(page, windows, forward(windows), recipe.head)

    forward._step = remembered
    windowing = recipe.windowing(recipe.vocabulary())
    cut = (windowing.page(example, training=False) for example in pages)
    windowed = [(page, windowing.windows(page, training=False)) for page in cut]
    sent, count = list(map(pickle.dumps, windowed)), sum(len(windows) for _, windows in windowed)
    read()
    took = statistics.median(seconds(read) for _ in range(5))
    return f"prediction {took / count * 1000:.2f} ms a window, {count / len(pages):.0f} a page"
