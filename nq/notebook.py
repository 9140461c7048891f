"""Runs nq's commands from a notebook. It needs only the standard library.

The commands run in the Python that $NQ_PYTHON names, or else in the notebook's own.
"""

import codecs
import importlib
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from nq.system import runtime
from nq.system.errors import NqError, Terminated

_PYTHON = "NQ_PYTHON"
_SOURCES = ("setup.py", "pyproject.toml", "README.md", "LICENSE", "nq", "gin")
# A notebook's host sets these for its own Python, and they would break another.
_KERNEL_SETTINGS = (
    *("PYTHONPATH", "PYTHONHOME", "MPLBACKEND", "PIP_CONSTRAINT"),
    *("UV_SYSTEM_PYTHON", "UV_CONSTRAINT", "UV_BUILD_CONSTRAINT"),
)


def command(name: str, *arguments: str, time_limit: float | None = None, **flags: object) -> None:
    """Runs `python -m nq.NAME`, shows its output as it comes, and raises if it fails.

    A list repeats its flag, and None leaves it out. After `time_limit` seconds, the command saves
    its work and stops, and this raises Terminated.

    A process of its own lets go of the TPU when it ends, which a notebook's kernel never does.
    No shell is involved, so a path may hold any character.
    """
    named = [
        f"--{flag}={value}"
        for flag, values in flags.items()
        for value in (values if isinstance(values, list | tuple) else [values])
        if value is not None
    ]
    python, environment = commands_python()
    run_program(
        f"nq.{name}", [python, "-m", f"nq.{name}", *arguments, *named], environment, time_limit
    )


def install_here(repository: str) -> None:
    """Installs nq in the notebook's own Python, for nq.api. With an NVIDIA card, CUDA too."""
    with tempfile.TemporaryDirectory() as scratch:
        package = str(copy_sources(repository, scratch))
        if runtime.has_nvidia_card():
            package += "[gpu]"
        program = [sys.executable, "-m", "pip", "install", "--quiet", package]
        run_program("the installation", program, dict(os.environ))
    importlib.invalidate_caches()


def install_for_tpu(repository: str, folder: str) -> None:
    """Makes a Python environment that can drive a TPU, in which commands then run."""
    script = os.path.join(repository, "tools", "install_tpu.sh")
    run_program(
        "the installation", ["bash", script, folder], os.environ | {"PYTHON": sys.executable}
    )
    use_environment(folder)


def use_environment(folder: str) -> None:
    """Later commands run in this virtual environment."""
    os.environ[_PYTHON] = os.path.join(os.path.abspath(folder), "bin", "python")


def flush_drive(mount_point: str = "/content/drive") -> None:
    """In Colab, waits until Drive has all that was written, and then mounts it again.

    The checkpoints that were kept for a finished model's sake are then deleted.
    """
    from google.colab import drive  # type: ignore

    print("Waiting for Drive to upload everything. Keep the runtime connected.", flush=True)
    drive.flush_and_unmount()
    tidy = f"from nq.system import drive; drive.after_flush({time.time()})"
    print("Drive has everything.", flush=True)
    drive.mount(mount_point)
    python, environment = commands_python()
    run_program("deleting old checkpoints", [python, "-c", tidy], environment)


def tensorboard(logdir: str, port: int = 6006) -> subprocess.Popen:
    """Starts TensorBoard on localhost, in the background. It leaves the TPU to the commands."""
    python, environment = commands_python()
    start = (
        "from nq.system import runtime; runtime.leave_local_tpu_alone();"
        " runtime.prepare_tensorflow();"
        " from tensorboard.main import run_main; run_main()"
    )
    program = [python, "-c", start, f"--logdir={logdir}", "--host=localhost", f"--port={port}"]
    return subprocess.Popen(program, env=environment)


def commands_python() -> tuple[str, dict[str, str]]:
    """The commands' Python, and its environment variables."""
    if not (python := os.environ.get(_PYTHON)):
        return sys.executable, dict(os.environ)
    if not os.path.exists(python):
        raise NqError(f"{_PYTHON}={python}: no such Python; run the notebook's install cell")
    return python, without_kernel_settings()


def without_kernel_settings() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _KERNEL_SETTINGS}


def run_program(
    what: str, program: Sequence[str], environment: dict[str, str], time_limit: float | None = None
) -> None:
    """Runs a program and prints its output, since a notebook shows only what its kernel prints."""
    with subprocess.Popen(
        program, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, bufsize=0, env=environment
    ) as child:
        output, is_late = child.stdout, threading.Event()
        assert output

        def stop() -> None:
            is_late.set()
            child.terminate()  # Training saves a checkpoint first.

        timer = threading.Timer(time_limit or 0, stop)
        if time_limit is not None:
            timer.start()
        try:
            for text in codecs.iterdecode(iter(lambda: output.read(4096), b""), "utf-8", "replace"):
                print(text, end="", flush=True)
        except KeyboardInterrupt:
            stop()
            print(output.read().decode(errors="replace"))
            raise
        finally:
            timer.cancel()
    if child.returncode and is_late.is_set():
        raise Terminated(f"{what} reached its time limit; run it again to resume")
    if child.returncode:
        raise NqError(f"{what} failed with exit code {child.returncode}; the cause is above")


def copy_sources(repository: str, scratch: str) -> Path:
    """Copies what pip needs, since building writes there and the repository may be read-only."""
    for name in _SOURCES:
        copy_files(Path(repository, name), Path(scratch, "nq", name))
    return Path(scratch, "nq")


def copy_files(source: Path, target: Path) -> None:
    """Copies a file or a folder without its permissions, since Kaggle's inputs are read-only."""
    if source.is_dir():
        os.makedirs(target, exist_ok=True)
        for child in source.iterdir():
            copy_files(child, target / child.name)
    else:
        os.makedirs(target.parent, exist_ok=True)
        shutil.copyfile(source, target)
