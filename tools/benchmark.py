"""Times nq, and its peer in the same run. docs/performance.md has the method and the figures.

python tools/benchmark.py --pages=train.jsonl records windows

Run it on a quiet machine. `windows`, `cpu`, `cold_start` and `long_forward` need NQ_TORCH_PYTHON, a
Python with torch, transformers 4, onnx and onnxruntime; `step` needs the TPU compiler, and `report`
needs chromium.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from absl import app, flags, logging

from benchmarks import (
    collection,
    commands,
    cpu,
    data,
    documents,
    fast_paths,
    fitting,
    footprint,
    formats,
    host,
    long_windows,
    models,
    packing,
    prediction,
    report,
)
from nq.data.readers.reading import Source, read_examples

BENCHMARKS: dict[str, Callable] = {
    "records": data.records,
    "windows": data.windows,
    "input": data.training_input,
    "checks": data.checks,
    "documents": documents.reading,
    "formats": formats.reading,
    "collection": collection.costs,
    "finding": documents.finding,
    "step": models.training_step,
    "packed_prediction": packing.prediction,
    "packed_training": packing.training,
    "cpu": cpu.models,
    "question": cpu.question,
    "cold_start": cpu.cold_start,
    "trained": cpu.trained,
    "long_forward": long_windows.forward,
    "long_memory": long_windows.training_memory,
    "encoders": long_windows.encoders,
    "zero_shot": models.zero_shot,
    "start": commands.start_up,
    "scaling": commands.scaling,
    "prediction": prediction.without_model,
    "mining": prediction.mining,
    "fitting": fitting.commands,
    "report": report.opening,
    "host": host.costs,
    "stages": footprint.stages,
    "disk": footprint.disk,
    "block": fast_paths.block,
    "word_table": fast_paths.word_table,
}
PAGES = flags.DEFINE_multi_string("pages", None, "Real labelled NQ pages.", required=True)
COUNT = flags.DEFINE_integer("max_examples", 100, "Use only the first so many.")


def main(arguments: list[str]) -> None:
    if not arguments[1:] or set(arguments[1:]) - BENCHMARKS.keys():
        raise app.UsageError(f"name some of: {' '.join(BENCHMARKS)}")
    logging.set_verbosity(logging.WARNING)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    pages = list(read_examples(Source.of(PAGES.value, max_examples=COUNT.value)))
    print(f"{len(pages)} pages, {len(os.sched_getaffinity(0))} core(s)")
    for name in arguments[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            for line in BENCHMARKS[name](pages, Path(scratch)):
                print(f"{name}: {line}")
                sys.stdout.flush()


if __name__ == "__main__":
    app.run(main)
