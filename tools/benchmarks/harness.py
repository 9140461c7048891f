"""Larger inputs from a few real pages, timers, and the way to the peer's environment."""

import contextlib
import dataclasses
import io
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from nq.data.example import Example
from nq.data.readers import formats
from nq.data.windowing.windows import Window
from nq.recipes.recipe import Recipe

NEW_WORDS = 0.02  # The share of a page's words that are new, in the runs that say so.
ROOT = Path(__file__).resolve().parents[2]


def repeated(pages: Sequence[Example], count: int, new_words: float = 0.0) -> Iterator[Example]:
    """With `new_words`, a word cache cannot profit from the repeats as much."""
    rng = np.random.default_rng(0)
    for number in range(count):
        words = list(pages[number % len(pages)].words)
        plain = [index for index, word in enumerate(words) if word.isalpha()] if new_words else []
        for index in rng.permutation(plain)[: round(new_words * len(words))]:
            words[index] += "".join(map(chr, rng.integers(ord("a"), ord("z"), 4)))
        yield dataclasses.replace(pages[number % len(pages)], example_id=number, words=words)


def write_pages(path: Path, pages: Iterable[Example]) -> str:
    with path.open("wb") as file:
        file.writelines(formats.to_kaggle_json(page) + b"\n" for page in pages)
    return str(path)


def windows_of(recipe: Recipe, pages: Iterable[Example]) -> Iterator[Window]:
    windowing = recipe.windowing(recipe.vocabulary())
    for page in pages:
        yield from windowing.windows(windowing.page(page, training=False), training=False)


def seconds(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        started = clock()
        work()
        return clock() - started


def run_command(name: str, *flags: str, fails: bool = False) -> tuple[float, int]:
    return run_program([sys.executable, "-m", f"nq.{name}", *flags], fails)


def run_program(program: list[str], fails: bool = False) -> tuple[float, int]:
    """Seconds, and the peak memory of its largest process in MiB."""
    started = time.perf_counter()
    quiet = subprocess.DEVNULL
    with subprocess.Popen(program, stdout=quiet, stderr=quiet, cwd=ROOT) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if bool(status) != fails:
        raise SystemExit(f"{' '.join(program)} ended with status {status}")
    return time.perf_counter() - started, usage.ru_maxrss >> 10


def peer_program(name: str) -> list[str]:
    if not (python := os.environ.get("NQ_TORCH_PYTHON")):
        raise SystemExit("Set NQ_TORCH_PYTHON to a Python that has torch and transformers.")
    return [python, "-I", str(Path(__file__).with_name("peers.py")), name]


def ask_peer(name: str, **task: object) -> dict[str, float]:
    """Seconds, for each of the peer's settings."""
    output = subprocess.check_output(peer_program(name), input=json.dumps(task), text=True)
    return json.loads(output.splitlines()[-1])
