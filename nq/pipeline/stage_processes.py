"""nq.run with a new process after each stage that made a model, so that the device starts empty.

The parent only waits: it imports no TensorFlow, and holds the output folder's lock. Each child
leaves the rest of the run in a file for the next.
"""

import contextlib
import ctypes
import dataclasses
import io
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nq.system import files
from nq.system.errors import MachineError, Terminated

if TYPE_CHECKING:
    from nq.devices.connection import Device, DeviceRequest
    from nq.pipeline.runner import Runner

_HANDOVER = "NQ_STAGE_HANDOVER"
_PR_SET_PDEATHSIG = 1


def is_child() -> bool:
    return _HANDOVER in os.environ


def is_possible(arguments: Sequence[str]) -> bool:
    """Not if the run needs something that only this process has."""
    has_state = {"tensorflow", "nq.config.parts"} & sys.modules.keys()  # a device, or own parts
    is_in_memory = any("ram://" in argument for argument in arguments)
    is_in_cluster = os.environ.get("TF_CONFIG")  # Its workers cannot join a second time.
    is_wanted = sys.platform == "linux" and not os.environ.get("NQ_ONE_PROCESS")
    return is_wanted and not (is_child() or has_state or is_in_memory or is_in_cluster)


def supervise(arguments: Sequence[str], output_dir: str) -> None:
    child: subprocess.Popen | None = None
    caught: list[int] = []

    def pass_on(number: int, _: object) -> None:
        caught.append(number)
        if child:
            child.send_signal(number)

    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, pass_on)
    with files.exclusive(output_dir), tempfile.TemporaryDirectory() as scratch:
        handover = Path(scratch, "rest")
        environment = os.environ | {_HANDOVER: f"{os.getpid()} {handover}"}
        while not caught:
            child = subprocess.Popen([sys.executable, "-m", "nq.run", *arguments], env=environment)
            code = child.wait()
            if code > 0:  # It has said why.
                raise SystemExit(code)
            if code < 0 and -code not in (signal.SIGINT, signal.SIGTERM):
                hint = ", perhaps for lack of memory" if -code == signal.SIGKILL else ""
                raise MachineError(
                    f"the stage's process ended with {signal.Signals(-code).name}{hint};"
                    " run the same command to resume"
                )
            if code < 0:
                caught.append(-code)
            elif not handover.exists():
                return
    if caught[0] == signal.SIGINT:
        raise KeyboardInterrupt
    raise Terminated("stopped by SIGTERM; run the same command to resume")


def work(request: "DeviceRequest", begin: Callable[["Device"], "Runner"], output_dir: str) -> None:
    """A child's part: stages, until one has made a model."""
    import cloudpickle  # as the workers use, so any part that they take is taken here

    from nq.devices import connection
    from nq.devices.connection import connect

    parent, _, name = os.environ.pop(_HANDOVER).partition(" ")
    _end_with(int(parent))
    files.share_lock(output_dir)
    handover = Path(name)
    if handover.exists():
        rest = io.BytesIO(handover.read_bytes())
        handover.unlink()
        with contextlib.redirect_stdout(io.StringIO()):  # The first child has named the device.
            device = connect(pickle.load(rest))
        runner = pickle.load(rest)  # only now, since a user's part may import TensorFlow
        runner.context.device = device
    else:
        device = connect(request)
        runner = begin(device)
    while runner.advance():
        if connection.models_made and runner.needs_device:
            runner.context.device = None  # It cannot be pickled.
            rest_of_run = (_same_kind(request, device), runner)
            handover.write_bytes(b"".join(map(cloudpickle.dumps, rest_of_run)))
            return


def _same_kind(request: "DeviceRequest", device: "Device") -> "DeviceRequest":
    """Later stages get the first one's kind of device: no fallback, and no second try at a TPU."""
    if device.kind == "TPU":
        return dataclasses.replace(request, require_tpu=True, require_gpu=False)
    return dataclasses.replace(request, tpu="off", require_gpu=device.kind == "GPU")


def _end_with(parent: int) -> None:
    """Dies with the parent. A Ctrl-C comes twice, once passed on by the parent, and counts once."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    if os.getppid() != parent:
        raise SystemExit(1)
    last = -float("inf")

    def interrupt(*_: object) -> None:
        nonlocal last
        if time.monotonic() - last > 1:
            last = time.monotonic()
            raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, interrupt)
