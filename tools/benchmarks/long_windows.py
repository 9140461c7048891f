"""ModernBERT-base at up to 8,192 pieces: its speed beside PyTorch's, and its memory."""

import dataclasses
import resource
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import psutil

from benchmarks.harness import ask_peer, seconds
from nq.data.example import Example
from nq.devices.connection import DeviceRequest, connect
from nq.pipeline.run import load_run
from nq.recipes.recipe import Recipe
from nq.system import workers

# PyTorch's attention, whether it is compiled, and its batch size: the best that were found.
# Eager attention is slower at 512. At 8,192, SDPA takes a third longer than FlexAttention.
_PEER_SETTINGS = {
    512: [("sdpa", False, 4), ("sdpa", True, 4)],
    8192: [("flex_attention", False, 1)],
}
_ENCODERS = (
    *("minilm", "electra_small", "deberta_v3_xsmall", "distilbert_base", "bert_base"),
    *("deberta_v3_base", "modernbert_base"),
)


def forward(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    """Both sides read the same real pieces, in full rows. Ours runs its head too."""
    recipe = _recipe()
    read, windowing = _reader(recipe, is_loaded=True), recipe.windowing(recipe.vocabulary())
    ids = np.concatenate([windowing.page(page, training=False).ids for page in pages])
    for length, count in ((512, 4), (8192, 1)):
        rows = ids[: count * length].reshape(count, length)
        ours = read(rows)
        yield f"{count} x {length}: {ours:.2f} s"
        task = {"rows": rows.tolist(), "settings": _PEER_SETTINGS[length]}
        for peer, theirs in ask_peer("encoder", weights=recipe.encoder.weights, **task).items():
            yield f"  {peer}: {theirs:.2f} s, {theirs / ours:.2f} times ours"


def encoders(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    """No weights are loaded, since their values do not change the time."""
    for name in _ENCODERS:
        recipe = load_run([f"encoders/{name}.gin"]).training_stage().recipe
        rows = np.random.default_rng(0).integers(5, 30000, [2, 512], np.int32)
        yield f"{name}: {_reader(recipe, is_loaded=False)(rows) / len(rows):.2f} s a window of 512"


def training_memory(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    """Each length has a process of its own, and one window in its batch."""
    used = []
    for length in (2048, 8192):
        before, peak, took = workers.call_in_subprocess(_one_step, length)
        used.append(peak - before)
        yield (
            f"{length}: {before / 1e9:.2f} GB with the weights and the optimizer, and a peak of"
            f" {peak / 1e9:.2f} GB; {took:.0f} s"
        )
    yield f"the step's own memory grows {used[1] / used[0]:.2f} times"


def _recipe(*params: str) -> Recipe:
    return load_run(["recipes/whole_page.gin"], params).training_stage().recipe


def _reader(recipe: Recipe, is_loaded: bool) -> Callable[[np.ndarray], float]:
    """A function from rows of ids to the better of two times, through prediction's own batching."""
    device = connect(DeviceRequest(tpu="off"))
    from nq.inference.forward import Forward
    from nq.inference.predictor import new_model
    from nq.modeling import weights

    model = new_model(recipe, recipe.encoder.vocab_size, device, frozen=True)
    if is_loaded:
        weights.load_pretrained(model)
    call = Forward(model, device, recipe.hardware.over(device.defaults), recipe.max_length)

    def read(rows: np.ndarray) -> float:
        windows = [(ids, np.ones_like(ids)) for ids in rows]
        return min(seconds(lambda: call(windows)) for _ in range(2))

    return read


def _one_step(length: int) -> tuple[int, int, float]:
    """Resident bytes before the step and at its peak, and its seconds."""
    device = connect(DeviceRequest(tpu="off"))
    import tensorflow as tf

    from nq.inference.predictor import new_model
    from nq.training.batch_plan import plan_batches
    from nq.training.inputs import batch_spec
    from nq.training.step import TrainStep

    recipe = _recipe(f"MAX_LENGTH={length}", "STRIDE=1024", "BATCH_SIZE=1")
    hardware = dataclasses.replace(recipe.hardware, precision="float32").over(device.defaults)
    recipe = dataclasses.replace(recipe, hardware=hardware)
    plan = plan_batches(recipe.training, recipe.encoders, length, 1, None, (), hardware)
    # Its weights stay 0: loading would leave freed memory for the step to hide in.
    model = new_model(recipe, recipe.encoder.vocab_size, device, frozen=False)
    step = TrainStep(model, recipe.training, hardware, plan, 10, 0)
    specs = batch_spec(recipe.feature_sizes, plan)
    batch = {name: tf.ones(spec.shape, spec.dtype) for name, spec in specs.items()}
    traced = tf.function(lambda: device.strategy.run(step, (batch,))).get_concrete_function()
    before = psutil.Process().memory_info().rss
    took = seconds(traced)
    return before, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10, took
