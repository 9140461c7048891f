"""Times nq.predict or nq.mine with random logits in the model's place. Its task is JSON."""

import gc
import importlib
import json
import os
import sys
import time
from collections.abc import Callable

import numpy as np


def _replace_model() -> None:
    import tensorflow as tf

    from nq.inference import forward

    rng = np.random.default_rng(0)
    logits: dict[int, dict[str, tf.Tensor]] = {}  # by the length of a row

    class RandomLogits(forward.Forward):
        def step(self, length: int) -> Callable:
            if length not in logits:  # The shapes are static, so one batch serves for all.
                outputs = super().step(length).get_concrete_function().structured_outputs  # type: ignore[attr-defined]
                logits[length] = {
                    name: tf.constant(rng.normal(0, 2, output.shape), output.dtype)
                    for name, output in outputs.items()
                }
            return lambda *_: logits[length]

    vars(forward)["Forward"] = RandomLogits


def _time(command: str, runs: list[list[str]]) -> list[tuple[float, float]]:
    """For each run's flags: the seconds that passed, and those that this process computed."""
    sys.path.insert(0, os.getcwd())
    main = importlib.import_module(f"nq.{command}").main
    vars(importlib.import_module("nq.system.workers"))["SECONDS_BEFORE_WORKERS"] = 0
    _replace_model()
    times = []
    for flags in runs:
        gc.freeze()  # A pass over TensorFlow's objects would fall on some runs and not on others.
        wall, own = time.perf_counter(), time.process_time()
        main(flags)
        times.append((time.perf_counter() - wall, time.process_time() - own))
    return times


if __name__ == "__main__":
    print(json.dumps(_time(**json.load(sys.stdin))))
