"""Real signals, dead workers, failed writes and no network."""

import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from nq.data.readers import synthetic
from nq.system import files
from nq.system.errors import NqError
from tests.builders import ROOT, arguments, command, finish, start, write_pages

pytestmark = pytest.mark.eager

# Small tasks, early workers and slow, frequent saving make a small input behave as a large one.
HURRIED = """
import runpy, signal, sys, time
from nq.data.readers import reading
from nq.data.records import writer
from nq.inference import journal, predictor
from nq.system import workers
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background shell passes on "ignore".
workers.SECONDS_BEFORE_WORKERS, writer.COMMIT_SECONDS, reading._TASK_BYTES = 0, 0.05, 2000
predictor._POSITIONS_PER_TASK = 1
slowed = lambda function: lambda *given: time.sleep(0.03) or function(*given)
writer.DiskShuffle.add = slowed(writer.DiskShuffle.add)
journal._line = slowed(journal._line)
runpy.run_module("nq." + sys.argv.pop(1), run_name="__main__", alter_sys=True)
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*.*")}


def session_of(process):
    """The command lines of the living processes that it started, by pid."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            state, _, _, session = (folder / "stat").read_text().rpartition(")")[2].split()[:4]
            if int(session) == process.pid and state != "Z":
                found[int(folder.name)] = (folder / "cmdline").read_text()
        except OSError:
            continue
    return found


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def kill_a_worker(process):
    workers = [pid for pid, line in session_of(process).items() if "LokyProcess" in line]
    os.kill(workers[0], signal.SIGKILL)


FAULTS = {
    "kill": (lambda process: process.kill(), -9, ""),
    "ctrl-c": (lambda process: os.killpg(process.pid, signal.SIGINT), 130, "Error: interrupted"),
    "dead worker": (kill_a_worker, 1, "Error: a worker died"),
}


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "faults"),
    [
        ("create_tfrecords", ["dead worker"]),
        ("predict", ["ctrl-c"]),
        pytest.param("create_tfrecords", FAULTS, marks=pytest.mark.slow),
        pytest.param("predict", FAULTS, marks=pytest.mark.slow),
    ],
)
def test_a_fault_harms_nothing_leaves_no_worker_and_loses_no_work(
    name, faults, tiny, finished_run, pages, tmp_path, capsys
):
    flags = {"model_dir": finished_run / "model"} if name == "predict" else {"gin_file": tiny}
    out, many = tmp_path / "out", synthetic.generate(300 * len(faults) - 100, seed=9)
    command(name, input=pages["test"], output_dir=out, **flags)
    earlier = contents(out)
    flags["input"] = write_pages(tmp_path / "pages", many)

    def saved():
        return sum(path.stat().st_size for path in out.glob(".*.partial"))

    for fault in faults:
        strike, code, message = FAULTS[fault]
        # The shuffle file begins with five empty pages of 32 KiB.
        enough = saved() + (70_000 if name == "predict" else 200_000)
        process = subprocess.Popen(
            [
                sys.executable,
                "-c",
                HURRIED,
                name,
                *arguments(output_dir=out, num_workers=2, **flags),
            ],
            cwd=ROOT,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        wait_for(lambda: saved() > enough)  # noqa: B023
        strike(process)
        _, err = finish(process, code)
        assert message in err and "Traceback" not in err
        wait_for(lambda: not session_of(process))  # noqa: B023
        assert contents(out) == earlier
    capsys.readouterr()
    command(name, output_dir=out, num_workers=1, **flags)
    assert "Resuming after" in capsys.readouterr().out
    command(name, output_dir=tmp_path / "unbroken", num_workers=1, **flags)
    if name == "predict":  # Other batches round the scores otherwise.
        assert contents(out)["submission.csv"] == contents(tmp_path / "unbroken")["submission.csv"]
    else:
        assert contents(out) == contents(tmp_path / "unbroken")
    assert not list(out.glob(".*.partial"))


@pytest.mark.long
@pytest.mark.parametrize("name", ["create_tfrecords", "train", "predict", "report"])
def test_a_full_disk_names_the_file_and_harms_nothing(
    name, tiny, finished_run, records, pages, tmp_path
):
    out = shutil.copytree(records if name == "create_tfrecords" else finished_run, tmp_path / "out")
    flags = {
        "create_tfrecords": {"input": pages["dev"], "output_dir": out, "gin_file": tiny},
        "train": {"records_dir": records, "model_dir": out / "new", "gin_file": tiny},
        "predict": {"input": pages["dev"], "output_dir": out, "model_dir": out / "model"},
        "report": {"gold": pages["test"], "evidence": out / "evidence.jsonl", "output": out / "r"},
    }[name]
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    # A cap on the size of files fails a write just as a full disk does.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises((NqError, OSError), match=str(out)), pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "dont_write_bytecode", True)
        patch.setattr("nq.system.console.tqdm.write", lambda *_, **__: None)
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, limits[1]))
        try:
            command(name, **flags)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert all(path.read_bytes() == content for path, content in before.items())
    assert not (out / "r").exists() and not (out / "new/model.json").exists()
    command(name, **flags)


def test_a_second_command_on_one_folder_is_refused(tiny, pages, tmp_path):
    with files.exclusive(str(tmp_path)):
        second = start("create_tfrecords", input=pages["test"], output_dir=tmp_path, gin_file=tiny)
        assert "another command is writing here" in finish(second, code=1)[1]
    assert not os.listdir(tmp_path)


def test_cached_weights_need_no_network_and_a_missing_file_is_named(checkpoints, tmp_path):
    cache = tmp_path / "models--some--model"
    shutil.copytree(checkpoints["bert"], cache / "snapshots" / ("a" * 40))
    (cache / "refs").mkdir()
    (cache / "refs/main").write_text("a" * 40)
    program = "import sys; from nq.system import hub; print(hub.pretrained_file(*sys.argv[1:]))"
    with socket.socket() as unplugged:  # bound but not listening, so it refuses at once
        unplugged.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{unplugged.getsockname()[1]}"
        env = {"PYTHONPATH": str(ROOT), "HF_HUB_CACHE": str(tmp_path), "HF_ENDPOINT": address}
        found = subprocess.check_output(
            [sys.executable, "-c", program, "some/model", "vocab.txt"], env=env, text=True
        )
    assert found.startswith(str(cache))
    offline = env | {"HF_HUB_OFFLINE": "1"}
    missing = start("create_tfrecords", offline, input=__file__, output_dir=tmp_path / "out")
    error = finish(missing, code=1)[1]
    assert "cannot download config.json of google-bert/" in error and "Encoder.weights=" in error


def test_a_model_folder_cannot_import_through_an_include_or_reach_outside(finished_run, tmp_path):
    model = shutil.copytree(finished_run / "model", tmp_path / "model")
    (model / "more.gin").write_text("import antigravity_of_nq\n")
    (model / "thresholds.gin").write_text("include 'more.gin'\n")
    with pytest.raises(NqError, match=r"more.gin:1: would run the module"):
        command("export", model_dir=model, output_dir=tmp_path / "out")
    (model / "thresholds.gin").write_text("")
    (model / "config.gin").write_text("Ensemble.members = ['..']")
    (model / "model.json").write_text(
        '{"format_version":1,"kind":"ensemble","weights_fingerprint":""}'
    )
    with pytest.raises(NqError, match="must be plain words"):
        command("export", model_dir=model, output_dir=tmp_path / "out")
