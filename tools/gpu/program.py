"""Runs a program that lowering.py wrote, through JAX. It needs no TensorFlow."""

import json
import lzma
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax._src import compiler

_TYPES = {"f32": np.float32, "bf16": jax.numpy.bfloat16, "i32": np.int32, "i64": np.int64}
jax.config.update("jax_enable_x64", True)  # The optimizer counts its steps in int64.


class Program:
    def __init__(self, path: Path) -> None:
        stored = json.loads(lzma.decompress(path.read_bytes()))
        count, device = stored["features"], jax.devices()[0]
        self.features, self.variables = stored["arguments"][:count], stored["arguments"][count:]
        self._outputs, self._updated = stored["outputs"], [at - count for at in stored["updated"]]
        options = compiler.get_compile_options(1, 1)
        self._executable = device.client.compile_and_load(stored["text"], [device], options)

    def start(self, value: Callable[[str, list[int]], Any]) -> list[jax.Array]:
        """The variables, from `value(name, shape)`. Those with no name are zero."""
        return [
            jax.device_put(np.asarray(value(name, shape), _TYPES[kind]).reshape(shape))
            if name
            else jax.numpy.zeros(shape, _TYPES[kind])
            for name, shape, kind in self.variables
        ]

    def __call__(self, features: Mapping[str, Any], variables: list[jax.Array]) -> dict[str, Any]:
        """Updates `variables` in place, and does not wait for the device."""
        inputs = jax.device_put([features[name] for name, _, _ in self.features])
        results = self._executable.execute([*inputs, *variables])
        for index, value in zip(self._updated, results[len(self._outputs) :], strict=True):
            variables[index] = value
        return dict(zip(self._outputs, results, strict=False))
