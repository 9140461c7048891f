"""Asks the real TPU compiler, in its own environment, what a program would cost."""

import dataclasses
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

from nq.devices.tpu import GENERATIONS, Generation
from nq.system.errors import NqError

# A program is compiled for one device, so the smallest host of each generation serves all sizes.
_HOSTS = {
    "v2": ("v2:2x2", "v2-8"),
    "v3": ("v3:2x2", "v3-8"),
    "v4": ("v4:2x2x1", "v4-8"),
    "v5e": ("v5e:2x2", "v5litepod-4"),
    "v5p": ("v5p:2x2x1", "v5p-8"),
    "v6e": ("v6e:2x2", "v6e-4"),
}
_UNITS = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}


@dataclasses.dataclass(frozen=True)
class TpuType:
    name: str
    family: str
    devices: int

    @classmethod
    def parse(cls, name: str) -> "TpuType":
        match = re.fullmatch(r"(\w+)-([1-9]\d*)", name.lower().replace("v5litepod", "v5e"))
        if not match or match[1] not in _HOSTS:
            raise NqError(
                f"--tpu_type={name}: give one of {', '.join(_HOSTS)} and a size, such as v5e-8"
            )
        cores_per_device = 2 if match[1] in ("v4", "v5p") else 1  # Their names count cores.
        return cls(name, match[1], max(1, int(match[2]) // cores_per_device))

    @property
    def generation(self) -> Generation:
        return GENERATIONS[self.family]


@dataclasses.dataclass(frozen=True)
class Cost:
    memory: int | None  # None if the compiler ran out without saying by how much
    fits: bool
    cycles: int = 0
    loop_cycles: int = 0  # of one accumulation step, if there are several

    def seconds(self, tpu: TpuType, accumulation_steps: int = 1) -> float:
        return (self.cycles + self.loop_cycles * accumulation_steps) / tpu.generation.clock


def compiler_python() -> Path:
    environment = os.environ.get("NQ_PREFLIGHT_ENV") or "~/.cache/nq/preflight"
    python = Path(environment).expanduser() / "bin" / "python"
    if not python.exists():
        raise NqError(f"the TPU compiler is not in {environment}; run tools/install_preflight.sh")
    return python


def compile_for(tpu: TpuType, program: str) -> Cost:
    topology, host = _HOSTS[tpu.family]
    # With these, libtpu asks no metadata server and opens no chip, even on a TPU host.
    offline = {
        "TPU_SKIP_MDS_QUERY": "1",
        "TPU_ACCELERATOR_TYPE": host,
        "TPU_WORKER_HOSTNAMES": "localhost",
        "JAX_PLATFORMS": "cpu",
        "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
    }
    with tempfile.TemporaryDirectory() as scratch:
        source, report = Path(scratch, "program.mlir"), Path(scratch, "report.json")
        source.write_text(program)
        script = Path(__file__).with_name("offline_compiler.py")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("TPU_", "PJRT_"))}
        done = subprocess.run(
            [compiler_python(), "-I", script, topology, source, report],
            env=inherited | offline | {"TPU_LOG_DIR": scratch},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            last_line = done.stderr.strip().rpartition("\n")[2]
            raise NqError(f"the TPU compiler failed with code {done.returncode}: {last_line}")
        return read_report(json.loads(report.read_text()), tpu)


def read_report(report: dict, tpu: TpuType) -> Cost:
    if not (error := report.get("error")):
        return Cost(fits=report["memory"] <= tpu.generation.memory, **report)
    if not (error.startswith("RESOURCE_EXHAUSTED") and "hbm" in error.lower()):
        raise NqError(f"the job does not compile for {tpu.name}: {error.splitlines()[0]}")
    used = re.search(r"(?:Used |temporaries \()([\d.]+)([KMGT])", error)
    return Cost(int(float(used[1]) * _UNITS[used[2]]) if used else None, fits=False)
