"""The time and the size of records, for the constants of nq.preflight."""

import functools
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.harness import NEW_WORDS, repeated, seconds, write_pages
from nq.data.example import Example
from nq.data.readers.reading import Source
from nq.data.records import viewer
from nq.data.records.manifest import read_manifest
from nq.pipeline.records import create_records
from nq.pipeline.run import load_run
from nq.recipes.recipe import Recipe
from nq.system import workers

_PAGES = 2000


def costs(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    for name in ("second_place", "first_place"):
        files = [f"recipes/{name}.gin", "encoders/bert_tiny.gin"]
        params = ["EPOCHS=2"]
        if name == "first_place":
            params.append("uniform/Recipe.encoder=@bert_tiny/Encoder()")
        recipe = load_run(files, params).training_stage().recipe
        yield f"{name}: {_records(recipe, pages, scratch / name)}"


def _records(recipe: Recipe, pages: Sequence[Example], folder: Path) -> str:
    """Workers take seconds to start, so the rate is that of the pages which a longer file adds."""
    workers.SECONDS_BEFORE_WORKERS = 0
    folder.mkdir()
    took = []  # on one core; and what the main process computes beside two workers
    for count in (len(pages), _PAGES, 4 * _PAGES):  # The first pays for the imports.
        path = write_pages(folder / "pages", repeated(pages, count, NEW_WORDS))
        alone, shared = (
            functools.partial(create_records, recipe, Source.of(path, num_workers=n), made)
            for n, made in ((1, f"{folder}/{count}"), (2, f"{folder}/{count}-shared"))
        )
        took.append([seconds(alone), seconds(shared, time.process_time)])
    whole, serial = np.subtract(took[2], took[1]) / (3 * _PAGES) * 1000
    made = f"{folder}/{_PAGES}"
    windows = viewer.read_windows(made, read_manifest(made), 1)
    lengths = [len(window["roles"]) for window in windows]
    size = sum(path.stat().st_size for path in Path(made).glob("*.tfrecord")) / 2 / len(lengths)
    return (
        f"{whole:.2f} ms a page on one core, and {serial:.2f} in the main process with workers;"
        f" {sum(lengths) / len(lengths):.0f} pieces and {size:,.0f} bytes a window"
    )
