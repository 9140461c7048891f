"""Writes a TensorFlow function as a StableHLO program, with the names of its arguments."""

import json
import lzma
import re
from collections.abc import Callable, Mapping
from pathlib import Path

import tensorflow as tf

from nq.devices.offline_compiler import for_jax


def write_program(
    path: Path,
    function: Callable,
    spec: Mapping[str, tf.TensorSpec],
    names: Mapping[int, str],
) -> None:
    """`names` has one for each variable that is not to start at zero, by the id of its handle."""
    inputs = {name: tf.zeros(tensor.shape, tensor.dtype) for name, tensor in spec.items()}
    compiled = tf.function(lambda features: function(features), jit_compile=True)
    text = for_jax(compiled.experimental_get_compiler_ir(inputs)(stage="stablehlo"))
    traced = compiled.get_concrete_function(inputs)
    signature = re.findall(r"func.func @main\((.*)\) ->", text)[0]
    types = [
        shaped_type.split("x") for shaped_type in re.findall(r"%arg\d+: tensor<(\w+)>", signature)
    ]
    labels = [*sorted(spec), *(names.get(id(handle), "") for handle in traced.captured_inputs)]
    outputs = traced.structured_outputs
    program = {
        "text": text,
        "features": len(spec),
        "arguments": [
            (label, list(map(int, shape)), kind)
            for label, (*shape, kind) in zip(labels, types, strict=True)
        ],
        "outputs": sorted(outputs),
        # The variables that the outputs after those replace
        "updated": list(map(int, re.findall(r"parameter_number = (\d+)", text))),
    }
    path.write_bytes(lzma.compress(json.dumps(program).encode(), preset=1))
