"""The host's work in prediction and mining."""

import itertools
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy

from benchmarks.harness import NEW_WORDS, ROOT, repeated, run_command, windows_of, write_pages
from nq.data.example import Example
from nq.inference.model_folder import open_model_folder
from nq.pipeline.run import load_run

_JOBS = (("mine", "first_place"), ("predict", "best"), ("predict", "second_place"))
_LIKE_EIGHT_CHIPS = ["--gin_param=Hardware.xla=True", "--gin_param=Hardware.predict_batch_size=128"]
_MINED_PAGES = 3000
_outputs = itertools.count()


def without_model(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    """Batches have a v5e-8's shape. Each time is that of the pages which a longer file adds."""
    for command, recipe in _JOBS:
        model = small_model(recipe, pages, scratch)
        windows = len(list(windows_of(open_model_folder(model).recipe, pages))) / len(pages)
        flags = [f"--model_dir={model}", *_LIKE_EIGHT_CHIPS]
        elapsed, _ = _per_page(command, flags, pages, 40, scratch, cores=1)
        _, serial = _per_page(command, flags, pages, 120, scratch, cores=2)
        yield (
            f"{command} with {recipe}, {windows:.0f} windows a page: {elapsed * 1000:.2f} ms a page"
            f" on one core; with workers, the main process computes for {serial * 1000:.2f} ms a"
            f" page, {serial / windows * 1000:.3f} a window"
        )


def mining(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    """The whole command, start-up and model included, on all cores."""
    path = write_pages(scratch / "pages", repeated(pages, _MINED_PAGES, NEW_WORDS))
    flags = [f"--model_dir={small_model('first_place', pages, scratch)}", f"--input={path}"]
    elapsed, _ = run_command("mine", *flags, f"--output_dir={scratch}/mined")
    yield f"{_MINED_PAGES:,} pages: {elapsed:.1f} s"


def small_model(recipe: str, pages: Sequence[Example], scratch: Path) -> str:
    """The recipe's first model, with one layer of width 16, trained for a step."""
    folder, stage = scratch / recipe, load_run([f"recipes/{recipe}.gin"]).stages[0].name
    params = [f"checkpoint_encoder.weights='{_small_checkpoint(scratch)}'", "MAX_STEPS=1"]
    params += ["BATCH_SIZE=2", *["uniform/Recipe.encoder=%ENCODER"] * (stage == "uniform")]
    run_command(
        "run",
        f"--gin_file=recipes/{recipe}.gin",
        "--gin_file=encoders/from_checkpoint.gin",
        *(f"--gin_param={param}" for param in params),
        f"--train={write_pages(scratch / 'train', pages)}",
        f"--output_dir={folder}",
        f"--stage={stage}",
    )
    return str(folder / stage)


def _small_checkpoint(scratch: Path) -> Path:
    """A corner of BERT-tiny's first layer, with its whole vocabulary."""
    if (folder := scratch / "checkpoint").exists():
        return folder
    folder.mkdir()
    tiny = load_run(["recipes/best.gin", "encoders/bert_tiny.gin"]).training_stage().recipe.encoder
    weights = {}
    for name, values in safetensors.numpy.load_file(tiny.file("model.safetensors")).items():
        sizes = {128: 16} if "embeddings" in name else {128: 16, 512: 64}
        corner = values[tuple(slice(sizes.get(size)) for size in values.shape)]
        if ".layer.1." not in name:
            weights[name] = np.ascontiguousarray(corner)
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    config = json.loads(Path(tiny.file("config.json")).read_text())
    config |= {"hidden_size": 16, "intermediate_size": 64, "num_hidden_layers": 1}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "vocab.txt").write_bytes(Path(tiny.file("vocab.txt")).read_bytes())
    return folder


def _per_page(
    command: str,
    flags: Sequence[str],
    pages: Sequence[Example],
    repeats: int,
    scratch: Path,
    cores: int,
) -> np.ndarray:
    """The seconds that pass, and those that the main process computes.

    On one core they are medians of three. Workers are slow to start, so they get one long run.
    """
    short, long = (
        write_pages(scratch / f"pages-{count}", repeated(pages, count * len(pages), NEW_WORDS))
        for count in (2, 2 + repeats)
    )
    runs = [
        [*flags, f"--input={path}", f"--output_dir={scratch}/{next(_outputs)}"]
        + [f"--num_workers={cores}"]
        for path in (
            short,
            *(short, long) * (3 if cores == 1 else 1),
        )  # The first pays for the imports.
    ]
    printed = subprocess.check_output(
        [sys.executable, "-I", str(Path(__file__).with_name("without_model.py"))],
        input=json.dumps({"command": command, "runs": runs}).encode(),
        stderr=subprocess.DEVNULL,
        cwd=ROOT,
        preexec_fn=lambda: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores]),
    )
    times = np.array(json.loads(printed.splitlines()[-1]))
    return np.median(times[2::2] - times[1::2], axis=0) / (repeats * len(pages))
