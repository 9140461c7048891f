"""Compiles a StableHLO program for one TPU device, with no chip, and reports on it as JSON.

    python -I offline_compiler.py TOPOLOGY PROGRAM.mlir REPORT.json

It runs in the environment that tools/install_preflight.sh makes, which has JAX and its libtpu but
neither TensorFlow nor nq. It calls two private functions of JAX, so that script pins the version.
"""

import collections
import json
import math
import re
import sys
from pathlib import Path
from typing import Any

_PHILOX = re.compile(
    r"(%\w+), (%\w+) = stablehlo.rng_bit_generator (%\w+), algorithm = +PHILOX"
    r" : \(tensor<3xui64>\) -> \(tensor<3xui64>, "
)
_HARDWARE_GENERATOR = (
    r"\1 = stablehlo.convert \3 : tensor<3xui64>\n"
    r"\1_key = stablehlo.slice \3 [0:2] : (tensor<3xui64>) -> tensor<2xui64>\n"
    r"\1_next, \2 = stablehlo.rng_bit_generator \1_key, algorithm = DEFAULT"
    r" : (tensor<2xui64>) -> (tensor<2xui64>, "
)
_PACKED_BOOLEANS = re.compile(r'dense<"0x([0-9A-F]+)">( : tensor<([\dx]+)xi1>)')


def compile_program(topology: str, program: str) -> dict[str, Any]:
    import jax
    import numpy as np
    from jax._src import compiler
    from jax._src.interpreters import mlir
    from jax.experimental import topologies
    from jaxlib import xla_client
    from jaxlib.mlir import ir

    device = topologies.get_topology_desc(topology, "tpu").devices[0]
    options = compiler.get_compile_options(1, 1, np.array([[device.id]]))
    with mlir.make_ir_context():
        module = ir.Module.parse(for_tpu(program))
        try:
            executable = device.client.compile(module, xla_client.DeviceList((device,)), options)
        except jax.errors.JaxRuntimeError as error:
            return {"error": str(error)[:2000]}
    memory = executable.get_compiled_memory_stats()
    # An updated weight takes the place of the old one, so outputs that alias inputs count once.
    sizes = (
        memory.argument_size_in_bytes,
        memory.output_size_in_bytes - memory.alias_size_in_bytes,
        memory.temp_size_in_bytes,
        memory.generated_code_size_in_bytes,
    )
    once, looped = count_cycles(executable.hlo_modules()[0].to_string())
    return {"memory": sum(sizes), "cycles": once, "loop_cycles": looped}


def for_tpu(program: str) -> str:
    """For a TPU, TensorFlow draws dropout from the chip's own generator, with a shorter state."""
    return _PHILOX.sub(_HARDWARE_GENERATOR, for_jax(program))


def for_jax(program: str) -> str:
    """Rewrites the two things in TensorFlow's StableHLO that JAX's compiler refuses."""
    program = _PACKED_BOOLEANS.sub(_a_byte_each, program)
    return program.replace("mhlo.copy", "stablehlo.convert")  # Both are the identity here.


def count_cycles(hlo: str) -> tuple[int, int]:
    """The compiler's estimates, summed: outside the costliest loop, and for one turn of it."""
    cycles: collections.Counter[str] = collections.Counter()
    computation = ""
    for line in hlo.splitlines():
        if header := re.match(r"(?:ENTRY )?%?([\w.-]+) .*\{$", line):
            computation = header[1]
        elif estimate := re.search(r'"estimated_cycles":"?(\d+)', line):
            cycles[computation] += int(estimate[1])
    looped = max((cycles[body] for body in re.findall(r"body=%?([\w.-]+)", hlo)), default=0)
    return sum(cycles.values()) - looped, looped


def _a_byte_each(constant: re.Match) -> str:
    """TensorFlow writes eight booleans to a byte, lowest bit first."""
    bits = [byte >> bit & 1 for byte in bytes.fromhex(constant[1]) for bit in range(8)]
    count = math.prod(map(int, constant[3].split("x")))
    return f'dense<"0x{bytes(bits[:count]).hex()}">{constant[2]}'


if __name__ == "__main__":
    report = compile_program(sys.argv[1], Path(sys.argv[2]).read_text())
    Path(sys.argv[3]).write_text(json.dumps(report))
