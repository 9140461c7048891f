"""Starts a TPU in a child process first, since a plug-in that fails aborts its process."""

import json
import os
import re
import signal
import subprocess
import sys

from nq.devices import tpu

_SECONDS = 300
_VERDICT = "nq verdict: "
_LOG_PREFIX = re.compile(r"^.*?\.(cc|h):\d+\] ")


def try_starting(address: str, zone: str | None, project: str | None) -> None:
    """Raises TpuUnavailable unless the TPU starts. Call it after `tpu.prepare`."""
    if "tensorflow" in sys.modules:  # Its plug-in has started already, and may hold the chip.
        return
    program = [sys.executable, "-m", __name__, json.dumps([address, zone, project])]
    settings = {"PYTHONPATH": os.pathsep.join(sys.path), "TF_CPP_MIN_LOG_LEVEL": "2"}
    try:
        done = subprocess.run(
            program,
            env=os.environ | settings,
            capture_output=True,
            errors="replace",
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise tpu.TpuUnavailable(
            f"the TPU did not answer within {_SECONDS} s",
            "check its state; on a host of a pod, give the pod's name with --tpu",
        ) from None
    verdicts = re.findall(f"{_VERDICT}(.*)", done.stdout)
    if not verdicts:
        raise tpu.explain_crash(_ending(done.returncode), _last_words(done.stderr))
    if problem := json.loads(verdicts[-1]):
        raise tpu.TpuUnavailable(*problem)


def _ending(code: int) -> str:
    return signal.Signals(-code).name if code < 0 else f"exit code {code}"


def _last_words(log: str) -> str:
    """The fatal line of a C++ log, or else the last one before any stack trace."""
    lines = [line for line in log.splitlines() if line.strip() and not line.startswith((" ", "*"))]
    fatal = [line for line in lines if re.search(r"^F\d{4} |: F ", line)]
    return _LOG_PREFIX.sub("", (fatal or lines or ["no message"])[-1])


if __name__ == "__main__":
    try:
        tpu.start(*json.loads(sys.argv[1]))
        verdict = None
    except tpu.TpuUnavailable as error:
        verdict = [error.cause, error.cure]
    print(_VERDICT + json.dumps(verdict), flush=True)
