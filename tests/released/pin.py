"""Writes a release's interface and stored files, for the tests beside it.

Copy this folder into a checkout of the release, and run there:

    python -m tests.released.pin FOLDER

The pages are generated, and the weights start from random ones.
"""

import contextlib
import json
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from unittest import mock

from nq.data import spill, synthetic
from nq.errors import Terminated
from nq.pipeline import journal
from nq.training import devices
from tests import builders
from tests.builders import command
from tests.released import interface, runs


def store():
    """Into the working folder. Every path is relative, so that the files can be moved."""
    Path("pages").mkdir()
    for seed, (path, count) in enumerate(zip(runs.PAGES.values(), (60, 20, 11), strict=True)):
        builders.write_pages(path, synthetic.generate(count, seed))
    runs.write_large_pages()
    builders.write_checkpoint(Path("checkpoint"), "bert")
    for name, flags in runs.FINISHED.items():
        command("run", output_dir=name, **flags)
    command("sweep", output_dir="sweep", **runs.SWEEP)
    command("export", model_dir="single/model", output_dir="served")
    Path("served.json").write_text(json.dumps(runs.served_answers("served")))
    _interrupt()
    os.remove(runs.LARGE)
    for folder in [*Path().rglob("tensorboard"), *Path().rglob("hparams")]:  # They name the host.
        shutil.rmtree(folder)
    for log in Path().rglob("log.txt"):
        log.unlink()


def _interrupt():
    from nq.training.trainer import Trainer

    def terminate():
        os.kill(os.getpid(), signal.SIGTERM)

    with _at_call(Trainer, "train", runs.INTERRUPTED_AT, terminate):
        command("run", output_dir="interrupted_training", **runs.SINGLE)
    with mock.patch.object(spill, "COMMIT_SECONDS", 0), _at_call(spill.Spill, "add", 26):
        command("run", output_dir="interrupted_records", **runs.SINGLE)
    with _at_call(journal, "_line", 6):
        flags = {"model_dir": "single/model", "input": runs.PAGES["test"]}
        command("predict", output_dir="interrupted_prediction", **flags)


def _press_ctrl_c():
    raise KeyboardInterrupt


@contextlib.contextmanager
def _at_call(owner, name, number, action=_press_ctrl_c):
    original, calls = getattr(owner, name), []

    def counted(*arguments):
        calls.append(None)
        if len(calls) == number:
            action()
        return original(*arguments)

    with (
        mock.patch.object(owner, name, counted),
        contextlib.suppress(KeyboardInterrupt, Terminated),
    ):
        yield


def _one_line_a_name(release):
    def lines(value, depth):
        if not (depth and value and isinstance(value, dict)):
            return json.dumps(value)
        items = (f"{json.dumps(key)}: {lines(one, depth - 1)}" for key, one in value.items())
        return "{\n" + ",\n".join(items) + "\n}"

    return lines(release, 3) + "\n"


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    target.mkdir(exist_ok=True)
    os.environ["PYTHONPATH"] = str(builders.ROOT)
    devices.connect(devices.DeviceRequest())
    (target / "interface.json").write_text(_one_line_a_name(interface.describe_release()))
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        store()
        shutil.make_archive(str(target / "stored"), "xztar")
