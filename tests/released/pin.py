"""Writes a release's interface and stored files, for the tests beside it.

Copy tests/ into a checkout of the release, and run there:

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

from nq.data.readers import synthetic
from nq.data.records import writer
from nq.devices import connection
from nq.inference import journal
from nq.system.errors import Terminated
from tests import builders, tiny_checkpoints
from tests.builders import command
from tests.released import interface, runs


def store():
    """Into the working folder. Every path is relative, so that the files can be moved."""
    Path("pages").mkdir()
    for seed, (path, count) in enumerate(zip(runs.PAGES.values(), (60, 20, 11), strict=True)):
        builders.write_pages(path, synthetic.generate(count, seed))
    runs.write_large_pages()
    tiny_checkpoints.write_checkpoint(Path("checkpoint"), "bert")
    for name, flags in runs.FINISHED.items():
        command("run", output_dir=name, **flags)
    command("sweep", output_dir="sweep", **runs.SWEEP)
    command("export", model_dir="single/model", output_dir="served")
    Path("served.json").write_text(json.dumps(runs.served_answers("served")))
    _interrupt()
    os.remove(runs.LARGE)
    _store_later_runs()
    for folder in [*Path().rglob("tensorboard"), *Path().rglob("hparams")]:  # They name the host.
        shutil.rmtree(folder)
    for log in Path().rglob("log.txt"):
        log.unlink()


def _store_later_runs():
    _write_later_inputs()
    for name, flags in runs.LATER.items():
        command("run", output_dir=name, **flags)
    for name in ("own_data", "lowered"):
        _interrupt_training(f"interrupted_{name}", runs.LATER[name], 2)
    command("compare", output_dir="comparison", **runs.COMPARISON)
    Path("golden").mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        for name in builders.RECIPES:
            records, evidence = runs.golden(name, f"{scratch}/{Path(name).stem}")
            Path(f"golden/{Path(name).stem}.sha256").write_text(records)
            Path(f"golden/{Path(name).stem}.jsonl").write_text(evidence)


def _write_later_inputs():
    Path("short.gin").write_text("MAX_STEPS = 4\nCHECKPOINT_EVERY = 1\n")
    for name in ("my_stage.py", "average.gin", "my_head.py", "two_layers.gin"):
        builders.documented(name, Path())
    tiny_checkpoints.write_checkpoint(Path("roberta"), "roberta")
    tiny_checkpoints.write_ranker(Path("ranker"), Path("checkpoint"))
    for name, family in (("cased", "distilbert"), ("cased_bert", "bert")):
        tiny_checkpoints.make_cased(tiny_checkpoints.write_checkpoint(Path(name), family))
    Path("own").mkdir()
    for path, years in zip(
        runs.SHEETS.values(), (range(1800, 1860), range(1860, 1866)), strict=True
    ):
        rows = ["id,question,document,answer"]
        for year in years:
            page = f"<h1>Far Mill</h1><p>It is red.<p>Far Mill was built in {year}, of brick."
            Path(f"own/{year}.html").write_text(page)
            rows.append(f"mill-{year},When was Far Mill built?,{year}.html,{year}")
        Path(path).write_text("\n".join(rows) + "\n")


def _interrupt_training(folder, flags, step):
    from nq.training.loop import Trainer

    with _at_call(Trainer, "train", step, lambda: os.kill(os.getpid(), signal.SIGTERM)):
        command("run", output_dir=folder, **flags)


def _interrupt():
    _interrupt_training("interrupted_training", runs.SINGLE, runs.INTERRUPTED_AT)
    with mock.patch.object(writer, "COMMIT_SECONDS", 0), _at_call(writer.DiskShuffle, "add", 26):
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
    connection.connect(connection.DeviceRequest())
    (target / "interface.json").write_text(_one_line_a_name(interface.describe_release()))
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        sys.path.insert(0, scratch)  # for the docs' own parts
        sys.dont_write_bytecode = True
        store()
        shutil.make_archive(str(target / "stored"), "xztar")
