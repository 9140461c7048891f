"""Starts a TPU, or says why it cannot be done and what would help.

There are three steps, in this order:

1. `prepare` sets what TensorFlow reads as it is imported.
2. `try_starting` does step 3 in a child process, since a plug-in that fails aborts its process.
3. `start` finds the TPU, initializes it and makes the strategy.
"""

import contextlib
import dataclasses
import importlib.util
import json
import os
import re
import signal
import socket
import subprocess
import sys
import urllib.parse
from importlib import metadata
from typing import Any

from nq.system import console, runtime

GIB = 1 << 30
_INSTALL = "run tools/install_tpu.sh, then start Python again"
_REINSTALL = "install tensorflow-tpu 2.19.1 and its libtpu again, with tools/install_tpu.sh"
_FREE_IT = "end it; a notebook that has used JAX or TensorFlow holds it until it restarts"
_CONNECT_SECONDS = 10
# TensorFlow blames the lock file when it is held by a process that it cannot find.
_BUSY = re.compile(
    r"TPU is already in use[^.\n]*|libtpu multi-process lockfile|/dev/(vfio|accel).*resource busy",
    re.IGNORECASE,
)

_TRIAL_SECONDS = 300
_VERDICT = "nq verdict: "  # starts the child's last line
# A line of the C++ log starts "F0000 00:00:1.5 7 a.cc:9] " or "2026-01-02 03:04:05.6: F a.cc:9] ".
_LOG_LINE = re.compile(r"(?m)^(?:[\d .:-]+: )?([IWEF])(?:\d{4})? .*?\.(?:cc|h):\d+\] ")


@dataclasses.dataclass(frozen=True)
class Generation:
    """One device as a program sees it: a core up to v3, and a chip from v4 on."""

    memory: int
    flops: float  # peak, in bfloat16
    clock: float


GENERATIONS = {
    "v2": Generation(8 * GIB, 23e12, 0.7e9),
    "v3": Generation(16 * GIB, 61.5e12, 0.94e9),
    "v4": Generation(32 * GIB, 275e12, 1.05e9),
    "v5e": Generation(16 * GIB, 197e12, 1.5e9),
    "v5p": Generation(95 * GIB, 459e12, 1.75e9),
    "v6e": Generation(32 * GIB, 918e12, 1.75e9),
}


class TpuUnavailable(Exception):
    def __init__(self, cause: str, cure: str) -> None:
        super().__init__(f"{cause}. To fix it: {cure}")
        self.cause, self.cure = cause, cure


def prepare(address: str, zone: str | None, project: str | None) -> None:
    """Checks all that can be known before TensorFlow is imported, and sets what it reads then."""
    if address == "local":
        _prepare_local()
        return
    # A pod's coordinator is one of its hosts, whose chips belong to that host's worker.
    runtime.leave_local_tpu_alone()
    if address.startswith("grpc://"):
        _check_reachable(address)
    elif not runtime.local_tpu_generation() and not (zone and project):
        # The resolver would ask the metadata server for both.
        raise TpuUnavailable(
            f"the TPU {address!r} cannot be found without its zone and project",
            "pass --tpu_zone and --gcp_project, or --tpu=local on the TPU's own VM",
        )


def try_starting(address: str, zone: str | None, project: str | None) -> None:
    """Raises TpuUnavailable unless a child process can start the TPU."""
    if "tensorflow" in sys.modules:  # Its plug-in has started already, and may hold the chip.
        return
    program = [sys.executable, "-m", __name__, json.dumps([address, zone, project])]
    # With the whole log, since TensorFlow tells of a busy chip at the lowest level and fails later.
    settings = {"PYTHONPATH": os.pathsep.join(sys.path), "TF_CPP_MIN_LOG_LEVEL": "0"}
    try:
        done = subprocess.run(
            program,
            env=os.environ | settings,
            capture_output=True,
            errors="replace",
            timeout=_TRIAL_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise TpuUnavailable(
            f"the TPU did not answer within {_TRIAL_SECONDS} s",
            "check its state; on a host of a pod, give the pod's name with --tpu",
        ) from None
    verdicts = re.findall(f"{_VERDICT}(.*)", done.stdout)
    if not verdicts:
        cause = (
            f"TensorFlow died with {_exit_reason(done.returncode)} while it started the TPU"
            f" ({_last_words(done.stderr)[:300]})"
        )
        raise explain_busy(done.stderr) or TpuUnavailable(cause, _REINSTALL)
    if problem := json.loads(verdicts[-1]):
        raise explain_busy(done.stderr) or TpuUnavailable(*problem)


def start(address: str, zone: str | None, project: str | None) -> Any:
    """Returns a TPUStrategy."""
    import tensorflow as tf

    try:
        # For "local" it makes no API client. Given a name, it asks the metadata server for a
        # missing zone or project, which is why `prepare` wants both off a TPU host.
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(address, zone, project)
        # This does nothing for "local". Otherwise the worker becomes the default device; it has no
        # tensorflow-text, so tokenizing is done within `runtime.on_this_host`.
        tf.config.experimental_connect_to_cluster(resolver)
        # Once a process, since a second call loses the variables. A build with no TPU kernels
        # fails here.
        tf.tpu.experimental.initialize_tpu_system(resolver)
        return tf.distribute.TPUStrategy(resolver)
    except Exception as error:  # TensorFlow and Google's API clients share no base class.
        tf.device(None).__enter__()  # Connecting has made the worker the default device.
        raise _explain(error) from error


def generation_of(address: str, strategy: Any) -> Generation:
    """If it is unknown, the smallest: a batch that is planned for it fits any other."""
    name = os.environ.get("TPU_ACCELERATOR_TYPE", "")
    if address == "local":
        name = runtime.local_tpu_generation() or name
    elif not address.startswith("grpc://"):
        with contextlib.suppress(Exception):  # Google's API, through a private field
            name = strategy.cluster_resolver._cloud_tpu_client.accelerator_type()
    name = name or runtime.local_tpu_generation() or ""
    family = name.replace("v5litepod", "v5e").split("-")[0]
    if family not in GENERATIONS:
        console.notice(
            "the TPU's generation is not known, so batches are planned for a v2's 8 GiB;"
            " set TPU_ACCELERATOR_TYPE, to v3-8 for instance"
        )
    return GENERATIONS.get(family, GENERATIONS["v2"])


def explain_busy(log: str) -> TpuUnavailable | None:
    """None unless the log or message says that another process has the chip."""
    if not (sign := _BUSY.search(log)):
        return None
    owner = re.search(r"pid (\d+)", sign[0])
    named = f"the process {owner[1]}" if owner else "another process"
    return TpuUnavailable(f"{named} holds the TPU", _FREE_IT)


def _prepare_local() -> None:
    if not runtime.local_tpu_generation():
        raise TpuUnavailable(
            "this machine has no TPU chip",
            "choose a TPU runtime in Colab or Kaggle, or run on the TPU's own VM",
        )
    libtpu, versions = importlib.util.find_spec("libtpu"), _tpu_build_versions()
    if not versions or not (libtpu and libtpu.origin):
        raise TpuUnavailable("the installed TensorFlow cannot use a TPU", _INSTALL)
    if not all(version.startswith("2.19.") for version in versions):
        raise TpuUnavailable("of tensorflow-tpu, only 2.19 can drive a chip", _INSTALL)
    library = os.path.join(os.path.dirname(libtpu.origin), "libtpu.so")
    settings = {
        "PJRT_DEVICE": "TPU",
        "NEXT_PLUGGABLE_DEVICE_USE_C_API": "true",
        "TF_PLUGGABLE_DEVICE_LIBRARY_PATH": library,
    }
    if "tensorflow" in sys.modules and not all(name in os.environ for name in settings):
        raise TpuUnavailable(
            "TensorFlow was imported before the TPU was set up",
            "start Python again, and call nq.devices.connection.connect before importing it",
        )
    # Both paths are overwritten: the host, or an import of JAX, may have named another libtpu.
    os.environ.update(settings, TPU_LIBRARY_PATH=library)
    os.environ.pop("TPU_LOAD_LIBRARY", None)


def _tpu_build_versions() -> list[str]:
    return [found.version for found in metadata.distributions(name="tensorflow-tpu")]


def _check_reachable(address: str) -> None:
    """TensorFlow would wait for a dead address for many minutes."""
    try:
        url = urllib.parse.urlsplit(address.split(",")[0])
        socket.create_connection((url.hostname, url.port or 8470), _CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise TpuUnavailable(
            f"nothing answers at {address} ({error})",
            "check that the TPU is running, and that this machine is in its network",
        ) from None


def _explain(error: Exception) -> TpuUnavailable:
    message = " ".join(str(error).split())
    if busy := explain_busy(message):
        return busy
    if "/job:worker" in message and ("TPU_SYSTEM" in message or "TPUs not found" in message):
        return TpuUnavailable(
            "the worker at that address has no TPU that TensorFlow can use",
            "give the address of a TPU whose runtime is TensorFlow 2.19",
        )
    if "ConfigureDistributedTPU" in message:
        return TpuUnavailable("TensorFlow has no TPU kernels", _INSTALL)
    if "credentials" in message.lower():
        return TpuUnavailable(
            "there are no Google Cloud credentials", "run `gcloud auth application-default login`"
        )
    return TpuUnavailable(
        f"the TPU did not start ({message[:300]})", "check its name and state; see docs/tpu.md"
    )


def _exit_reason(code: int) -> str:
    return signal.Signals(-code).name if code < 0 else f"exit code {code}"


def _last_words(log: str) -> str:
    """The cause in the log of a process that died."""
    fatal = _log_entries(log, "F")
    if "Traceback (most recent call last)" in log and not fatal:
        return log.strip().splitlines()[-1]
    entry = (fatal or _log_entries(log, "E") or ["no message"])[0]
    # A failed check names only the call. Its cause comes next, and then a stack trace.
    message = re.split(r"(?m)^(?:\*\*\*|\s+@)", entry)[0]
    return " ".join(message.split("\nStatus: ", 1)[-1].split())


def _log_entries(log: str, level: str) -> list[str]:
    _, *parts = _LOG_LINE.split(log)
    return [text for found, text in zip(parts[::2], parts[1::2], strict=True) if found == level]


if __name__ == "__main__":  # the child of `try_starting`
    try:
        start(*json.loads(sys.argv[1]))
        verdict = None
    except TpuUnavailable as error:
        verdict = [error.cause, error.cure]
    print(_VERDICT + json.dumps(verdict), flush=True)
