"""nq.run in a process of its own, so that its failure takes no other run down."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence

from nq.system import files
from nq.system.errors import Terminated

LOG = "log.txt"
_STOPPED = (Terminated.exit_code, -signal.SIGTERM)


def run_in_subprocess(
    output_dir: str,
    gin_files: Sequence[str],
    gin_params: Sequence[str],
    arguments: Sequence[str],
    environment: Mapping[str, str],
) -> str | None:
    """Returns the error, if it failed."""
    command = [
        *(sys.executable, "-m", "nq.run", f"--output_dir={output_dir}", *arguments),
        *(f"--gin_file={name}" for name in gin_files),
        *(f"--gin_param={binding}" for binding in gin_params),
    ]
    code, output = _run_logged(command, environment, os.path.join(output_dir, LOG))
    if code in _STOPPED:
        raise Terminated("stopped by SIGTERM; run the same command to resume")
    if code < 0:
        return f"killed by signal {-code}"
    last_line = output.strip().rpartition("\n")[2].rpartition("Error: ")[2]
    return (last_line or f"exit code {code}") if code else None


def _run_logged(
    command: Sequence[str], environment: Mapping[str, str], log_path: str
) -> tuple[int, str]:
    """Runs a command, and passes SIGTERM on so that it saves first. Returns its code and output."""
    with tempfile.TemporaryDirectory() as scratch:
        # A local log can be followed while it grows.
        local = os.path.join(scratch, "log") if files.is_remote(log_path) else log_path
        files.make_folder(os.path.dirname(local))
        with (
            open(local, "wb") as log,
            subprocess.Popen(command, stdout=log, stderr=log, env=environment) as child,
        ):
            before = signal.signal(signal.SIGTERM, lambda *_: child.terminate())
            try:
                code = child.wait()
            finally:
                signal.signal(signal.SIGTERM, before)
        if local != log_path:
            files.copy(local, log_path)
        return code, files.read_bytes(local).decode(errors="replace")
