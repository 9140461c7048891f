"""The TPU step by the compiler's estimate, and what a cascade saves."""

import dataclasses
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.harness import seconds, windows_of
from nq.asking.answerer import Answerer
from nq.data.example import Example, Span
from nq.devices.connection import DeviceRequest, connect
from nq.devices.tpu_compiler import TpuType
from nq.pipeline.estimates.preflight import Preflight
from nq.pipeline.run import load_run
from nq.recipes.recipe import Recipe

_TPU = TpuType.parse("v5e-8")


def training_step(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    recipe, preflight = load_run().training_stage().recipe, Preflight(_TPU)
    plan, encoder, length = preflight.plan(recipe), recipe.encoder, recipe.max_length
    weights = encoder.model_family.weights_per_layer(encoder)
    # Matrix products alone: two operations a weight going forward, and twice that going back.
    per_window = 6 * encoder.num_layers * length * (weights + 2 * length * encoder.hidden_size)
    took = preflight.training_cost(recipe, None, plan).seconds(_TPU)
    share = per_window * plan.micro_batch / took / _TPU.generation.flops
    yield f"{took * 1000:.1f} ms, {share:.1%} of a v5e's peak"


def zero_shot(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    """The whole pages' time is that of the shortest, scaled by the pieces in their windows."""
    answerer, recipe = (
        Answerer(gin_files=["recipes/zero_shot.gin"]),
        load_run().training_stage().recipe,
    )
    shortest = min(pages, key=lambda page: len(page.words))
    answerer.answers([shortest])
    started = time.perf_counter()
    for page in pages:
        answerer.answers([page])
    ours = (time.perf_counter() - started) / len(pages)
    yield f"{ours:.2f} s a page, one page at a time"

    own, total = (sum(map(len, windows_of(recipe, some))) for some in ([shortest], pages))
    whole = reading_seconds(recipe, [shortest]) * total / len(pages) / own
    yield f"BERT-large would take {whole:.0f} s a whole page, {whole / ours:.1f} times as long"


def reading_seconds(recipe: Recipe, pages: Sequence[Example]) -> float:
    device = connect(DeviceRequest(tpu="off"))
    from nq.inference.predictor import Predictor, new_model
    from nq.modeling import weights

    model = new_model(recipe, recipe.vocabulary().size, device, frozen=True)
    weights.load_pretrained(model)
    reader = Predictor(recipe, recipe.vocabulary(), model, device)
    list(reader.evidence([dataclasses.replace(pages[0], crop=Span(0, 20))]))  # to trace it
    return seconds(lambda: list(reader.evidence(pages)))
