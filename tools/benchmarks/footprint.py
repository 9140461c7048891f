"""The most memory and disk that whole runs take at any moment."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import psutil

from benchmarks.harness import repeated, write_pages
from nq.data.example import Example
from nq.pipeline.estimates.preflight import NQ_TRAIN_PAGES

_SETTINGS = ("MAX_LENGTH=128", "STRIDE=64", "BATCH_SIZE=8", "MAX_STEPS=4", "CHECKPOINT_EVERY=1")
_MINILM = ["--gin_file=encoders/minilm.gin", *(f"--gin_param={line}" for line in _SETTINGS)]
_RECORD_PAGES = 5000
_Gauge = Callable[[psutil.Process], int]


def stages(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    """Each stage trains MiniLM and scores a dev page."""
    train = write_pages(scratch / "train", pages)
    dev = write_pages(scratch / "dev", [min(pages, key=lambda page: len(page.words))])
    peaks = []
    for count in (1, 6):
        names = [f"s{number}" for number in range(count)]
        params = [f"Run.stages=[{', '.join(f'@{name}/Train()' for name in names)}]"]
        params += [f"{name}/Train.name='{name}'" for name in names]
        flags = ["--gin_file=recipes/second_place.gin", *_MINILM]
        flags += [f"--gin_param={line}" for line in params]
        flags += [f"--train={train}", f"--dev={dev}", f"--output_dir={scratch}/{count}"]
        peaks.append(_peak("run", flags, _memory))
    single, six = (peak >> 20 for peak in peaks)
    yield f"one stage {single:,} MiB, six {six:,} MiB: {six / single:.2f} times, all processes"


def disk(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    records, model = scratch / "records", scratch / "model"
    many = write_pages(scratch / "many", repeated(pages, _RECORD_PAGES))
    flags = [f"--input={many}", f"--output_dir={records}"]
    peak = _peak("create_tfrecords", flags, lambda _: _size(records))
    most, kept = (size * NQ_TRAIN_PAGES / _RECORD_PAGES / 1e9 for size in (peak, _size(records)))
    yield f"records, scaled to all of NQ: {kept:.2f} GB, and {most:.2f} GB while they are made"

    train = write_pages(scratch / "train", pages)
    dev = write_pages(scratch / "dev", [min(pages, key=lambda page: len(page.words))])
    flags = [*_MINILM, "--gin_param=Training.eval_every=1", f"--train={train}", f"--dev={dev}"]
    peak = _peak("run", [*flags, f"--output_dir={scratch}"], lambda _: _size(model))
    yield f"training: {peak / (model / 'weights.safetensors').stat().st_size:.1f} times the weights"


def measure(program: Sequence[str], folder: Path) -> str:
    started = time.monotonic()
    with psutil.Popen(program) as process:
        # Seldom enough to leave the cores to the command.
        memory, most = _peaks(process, [_memory, lambda _: _size(folder)], pause=0.2)
    return (
        f"{time.monotonic() - started:.0f} s, {memory / 1e9:.1f} GB of memory,"
        f" {most / 1e9:.2f} GB of disk at most and {_size(folder) / 1e9:.2f} GB at the end"
    )


def _peak(name: str, flags: Sequence[str], gauge: _Gauge) -> int:
    program = [sys.executable, "-m", f"nq.{name}", *flags]
    with psutil.Popen(program, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        return _peaks(process, [gauge], pause=0.01)[0]


def _peaks(process: psutil.Popen, gauges: Sequence[_Gauge], pause: float) -> list[int]:
    peaks = [0] * len(gauges)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error, FileNotFoundError):  # It has just gone.
            peaks = [max(peak, gauge(process)) for peak, gauge in zip(peaks, gauges, strict=True)]
        time.sleep(pause)
    if process.returncode:
        raise SystemExit(f"{' '.join(process.args)} failed")
    return peaks


def _memory(process: psutil.Process) -> int:
    return sum(member.memory_info().rss for member in (process, *process.children(recursive=True)))


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*"))
