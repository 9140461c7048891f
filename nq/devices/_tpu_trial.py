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
# A line of the C++ log starts "F0000 00:00:1.5 7 a.cc:9] " or "2026-01-02 03:04:05.6: F a.cc:9] ".
_LOG_LINE = re.compile(r"(?m)^(?:[\d .:-]+: )?([IWEF])(?:\d{4})? .*?\.(?:cc|h):\d+\] ")


def try_starting(address: str, zone: str | None, project: str | None) -> None:
    """Raises TpuUnavailable unless the TPU starts. Call it after `tpu.prepare`."""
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
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise tpu.TpuUnavailable(
            f"the TPU did not answer within {_SECONDS} s",
            "check its state; on a host of a pod, give the pod's name with --tpu",
        ) from None
    verdicts = re.findall(f"{_VERDICT}(.*)", done.stdout)
    if not verdicts:
        crash = tpu.explain_crash(_ending(done.returncode), _last_words(done.stderr))
        raise tpu.explain_busy(done.stderr) or crash
    if problem := json.loads(verdicts[-1]):
        raise tpu.explain_busy(done.stderr) or tpu.TpuUnavailable(*problem)


def _ending(code: int) -> str:
    return signal.Signals(-code).name if code < 0 else f"exit code {code}"


def _last_words(log: str) -> str:
    """The cause in the log of a process that died."""
    fatal = _entries(log, "F")
    if "Traceback (most recent call last)" in log and not fatal:
        return log.strip().splitlines()[-1]
    entry = (fatal or _entries(log, "E") or ["no message"])[0]
    # A failed check names only the call. Its cause comes next, and then a stack trace.
    message = re.split(r"(?m)^(?:\*\*\*|\s+@)", entry)[0]
    return " ".join(message.split("\nStatus: ", 1)[-1].split())


def _entries(log: str, level: str) -> list[str]:
    _, *parts = _LOG_LINE.split(log)
    return [text for found, text in zip(parts[::2], parts[1::2], strict=True) if found == level]


if __name__ == "__main__":
    try:
        tpu.start(*json.loads(sys.argv[1]))
        verdict = None
    except tpu.TpuUnavailable as error:
        verdict = [error.cause, error.cure]
    print(_VERDICT + json.dumps(verdict), flush=True)
