"""What each fast path gains over the plain code. The two take turns, and medians are compared."""

import contextlib
import functools
import statistics
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks import data
from benchmarks.harness import NEW_WORDS, repeated, seconds, write_pages
from nq.data.example import Example
from nq.data.readers.reading import Source
from nq.data.windowing import pieces
from nq.devices.connection import DeviceRequest, connect
from nq.pipeline.records import create_records
from nq.pipeline.run import load_run


def word_table(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    recipe = load_run().training_stage().recipe
    many = list(repeated(pages, 300, NEW_WORDS))
    texts, source = data.with_texts(many), Source.of(write_pages(scratch / "pages", many))

    def windows() -> None:
        data.cut_into_windows(recipe.windowing(recipe.vocabulary()), texts)

    def records() -> None:
        folder = scratch / str(len(list(scratch.iterdir())))
        create_records(recipe, Source(source.paths, num_workers=1), str(folder))

    def by_dictionary(work: Callable[[], None]) -> None:
        with mock.patch.object(pieces, "Words", type("NoPage", (), {})):  # Only a Words uses it.
            work()

    for work in (windows, records):
        plain = functools.partial(by_dictionary, work)
        yield f"{work.__name__}: {_ratio(plain, work):.2f} times as long without the table"


def block(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    """MiniLM on four full windows, with one operation at a time in its form for XLA, then all."""
    connect(DeviceRequest(tpu="off"))
    import tensorflow as tf

    from nq.modeling import operations, uncompiled, weights
    from nq.modeling.model import QAModel

    recipe = load_run(["encoders/minilm.gin"]).training_stage().recipe
    ids = tf.constant(np.random.default_rng(0).integers(1000, 2000, (4, 512)), tf.int32)
    features = {"input_ids": ids, "roles": tf.ones_like(ids)}

    def traced(model: QAModel, is_training: bool, *plain: str) -> Callable:
        def run(features: dict) -> object:
            with tf.GradientTape() as tape:
                start = model(features, tf.constant([1, 0]) if is_training else None)["start"]
            return tape.gradient(start, model.trainable_variables) if is_training else start

        with contextlib.ExitStack() as stack:
            for name in plain:
                stack.enter_context(mock.patch.object(uncompiled, name, getattr(operations, name)))
            return functools.partial(tf.function(run).get_concrete_function(features), features)

    names = ("project", "expand", "attend")
    for precision in ("bfloat16", "float32"):
        for is_training in (False, True):
            size, frozen = recipe.vocabulary().size, not is_training
            model = QAModel(recipe.encoder, recipe.head, size, precision=precision, frozen=frozen)
            weights.load_pretrained(model)
            fast, variants = traced(model, is_training), {n: [n] for n in names} | {"all": [*names]}
            ratios = (
                f"{name} {_ratio(traced(model, is_training, *plain), fast):.2f}"
                for name, plain in variants.items()
            )
            yield f"{'training' if is_training else 'prediction'}, {precision}: {', '.join(ratios)}"


def _ratio(plain: Callable[[], object], fast: Callable[[], object]) -> float:
    times = [(seconds(plain), seconds(fast)) for _ in range(8)][1:]  # The first warms up.
    plain_times, fast_times = zip(*times, strict=True)
    return statistics.median(plain_times) / statistics.median(fast_times)
