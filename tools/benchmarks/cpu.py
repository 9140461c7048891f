"""Prediction on a CPU: the models alone, a question, a cold start, and a trained model."""

import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from unittest import mock

import numpy as np
from absl import flags
from huggingface_hub.constants import HF_HOME

from benchmarks.harness import (
    ROOT,
    ask_peer,
    peer_program,
    run_command,
    run_program,
    seconds,
    windows_of,
    write_pages,
)
from nq.asking.answerer import Answerer
from nq.data.documents.saved_page import read_document
from nq.data.example import Example
from nq.data.windowing.windows import Role
from nq.devices.connection import DeviceRequest, connect
from nq.inference.int8 import Int8Forward, Int8Model
from nq.inference.predictor import load_model
from nq.pipeline.run import open_model

MODEL_DIR = flags.DEFINE_string("model_dir", None, "The model that `trained` predicts with.")
_WINDOWS = {"ranker": 200, "reader": 16}
_EXACT = "Hardware.precision='float32'"
_PAGE, _QUESTION = ROOT / "docs/examples/mill.html", "What material were the sails repaired with?"


def models(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    """The default recipe's two, on windows from all over the pages."""
    device = connect(DeviceRequest(tpu="off"))
    from nq.inference.forward import Forward

    for name, folder in open_model(None, gin_params=[_EXACT]).members.items():
        recipe, load = folder.recipe, functools.partial(load_model, folder, device)
        every = list(windows_of(recipe, pages))
        chosen = every[:: max(1, len(every) // _WINDOWS[name])][: _WINDOWS[name]]
        windows = [(window.input_ids(), window.roles) for window in chosen]
        hardware = recipe.hardware.over(device.defaults)
        exact = Forward(load(), device, hardware, recipe.prediction_length)
        int8, times, logits = Int8Forward(Int8Model(folder, load)), {}, []
        forwards: dict[str, Callable] = {"nq, float32": exact, "nq, int8": int8}
        for kind, forward in forwards.items():
            logits.append(_logits(forward(windows), windows))
            times[kind] = seconds(functools.partial(forward, windows))
        task = [
            [ids.tolist(), (roles & Role.SECOND_SEGMENT > 0).tolist()] for ids, roles in windows
        ]
        theirs = ask_peer(
            "model", weights=recipe.encoder.weights, windows=task, scratch=str(scratch)
        )
        errors = {
            "nq": np.sqrt(np.mean((logits[0] - logits[1]) ** 2)),
            "ONNX Runtime": theirs.pop("error"),
        }
        pieces = np.mean([len(ids) for ids, _ in windows])
        yield f"{name}, {len(windows)} windows of {pieces:.0f} pieces (targets: PyTorch 2, ONNX 1)"
        for kind, took in (times | theirs).items():
            ratio = took / times["nq, int8"]
            yield f"  {kind}: {1000 * took / len(windows):.1f} ms each, {ratio:.2f} times int8's"
        yield "  error of the logits in int8: " + ", ".join(
            f"{k} {e:.3f}" for k, e in errors.items()
        )


def _logits(outputs: Sequence[dict], windows: Sequence[tuple]) -> np.ndarray:
    """A ranker's logit, or a reader's for each start."""
    pairs = zip(outputs, windows, strict=True)
    return np.concatenate(
        [own["start"][: len(ids)] if "start" in own else own["type"][1:] for own, (ids, _) in pairs]
    )


def question(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    times = []
    for params in ([_EXACT], []):
        answerer = Answerer(gin_params=params)
        answerer.answers(pages[-1:])
        times.append(sum(seconds(functools.partial(answerer.answers, [page])) for page in pages))
    exact, ours = (took / len(pages) for took in times)
    yield f"{ours:.2f} s, and {exact:.2f} s in float32: {exact / ours:.2f} times (target 2.5)"


def cold_start(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    """The README's question. Each figure is the better of two, after a run to warm the caches."""
    asked = [f"--page={_PAGE}", f"--question={_QUESTION}"]
    weights = open_model(None).members["reader"].recipe.encoder.weights
    (scratch / "page").write_text(str(read_document(str(_PAGE))))
    pipeline = [*peer_program("pipeline"), weights, _QUESTION, str(scratch / "page")]
    runs = {
        "nq.ask": lambda: run_command("ask", *asked),
        "nq.ask in float32": lambda: run_command("ask", *asked, f"--gin_param={_EXACT}"),
        "transformers' pipeline (target: twice the time)": lambda: run_program(pipeline),
    }
    for name, run in runs.items():
        took, memory = min([run() for _ in range(3)][1:])
        yield f"{name}: {took:.1f} s, {memory:,} MiB"
    with mock.patch.dict(os.environ, HF_HOME=HF_HOME, XDG_CACHE_HOME=str(scratch)):
        took, memory = runs["nq.ask"]()
    yield f"nq.ask, with the conversion: {took:.1f} s, {memory:,} MiB"


def trained(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    """Whole commands, once the model is converted."""
    if not MODEL_DIR.value:
        raise SystemExit("Give --model_dir.")
    folders = itertools.count()

    def predict(some: Sequence[Example], precision: str | None) -> tuple[float, int]:
        return run_command(
            "predict",
            f"--model_dir={os.path.abspath(MODEL_DIR.value or '')}",
            f"--input={write_pages(scratch / 'pages', some)}",
            f"--output_dir={scratch}/{next(folders)}",
            f"--gin_param=Hardware.precision={precision!r}",
        )

    predict(pages[:1], "int8")
    (usual, most), (ours, memory) = predict(pages, None), predict(pages, "int8")
    yield f"as usual: {usual:.1f} s, {most:,} MiB"
    yield f"int8: {ours:.1f} s, {memory:,} MiB; {usual / ours:.2f} times as fast (target 2)"
    tenth, memory = predict(pages[: max(1, len(pages) // 10)], "int8")
    yield f"a tenth of the pages in int8: {tenth:.1f} s, {memory:,} MiB"
