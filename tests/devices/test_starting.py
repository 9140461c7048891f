"""Whole commands on stand-ins for a TPU: a plug-in that aborts, and a worker on localhost."""

import fcntl
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest

from nq.devices import tpu
from nq.pipeline import device_check
from nq.system import runtime
from nq.system.errors import NqError
from tests.builders import ROOT, arguments, command, finish, start, weights_of

# It fails as a plug-in does, by a status. TensorFlow then writes the log and aborts.
FAILING = r"""
#include <stdio.h>
#include <stdlib.h>
void TF_SetStatus(void *status, int code, const char *message);
void *TFNPD_InitPlugin(void *parameters, void *status) {
  char message[999];
  snprintf(message, sizeof message, getenv("PLUGIN_SAYS"), getenv("TPU_LIBRARY_PATH"));
  TF_SetStatus(status, /* INTERNAL */ 13, message);
  return NULL;
}
"""
# As the TPU build of TensorFlow spells them, but for the last, which is libtpu's
BUSY = {
    "The TPU is already in use by process with pid 4242. Not attempting to load libtpu.so in this"
    " process.": "the process 4242",
    "The TPU is already in use by another process probably owned by another user. Run"
    ' "$ sudo lsof -w /dev/vfio/0"': "another process",
    'Internal error when accessing libtpu multi-process lockfile. Run "$ sudo rm'
    ' /tmp/libtpu_lockfile".': "another process",
    "TPU initialization failed: open(/dev/vfio/0): Device or resource busy": "another process",
}
WORKER = """
import sys, tensorflow as tf
server = tf.distribute.Server({"worker": [sys.argv[1]]})
print("ready", flush=True)
server.join()
"""
# The real resolver and connection. The worker's CPU stands in for its chips.
COORDINATOR = """
import runpy, sys, tensorflow as tf
tf.tpu.experimental.initialize_tpu_system = lambda resolver: None
place = "/job:worker/replica:0/task:0/device:CPU:0"
tf.distribute.TPUStrategy = lambda resolver: tf.distribute.OneDeviceStrategy(place)
runpy.run_module("nq.run", run_name="__main__", alter_sys=True)
"""


@pytest.fixture(scope="module")
def broken_host(tmp_path_factory):
    """The environment of a TPU host whose libtpu aborts, and is named for every process."""
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    site = tmp_path_factory.mktemp("site")
    contents = {
        "pci/0/vendor": "0x1ae0",
        "pci/0/device": "0x0063",
        "libtpu/__init__.py": "",
        "tensorflow_tpu-2.19.1.dist-info/METADATA": "Name: tensorflow-tpu\nVersion: 2.19.1\n",
        "sitecustomize.py": (
            "import pathlib\nfrom nq.system import runtime\n"
            "runtime.PCI_DEVICES = pathlib.Path(__file__).with_name('pci')\n"
            "from tests import shortcuts\nshortcuts.install()\n"
        ),
    }
    for name, text in contents.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text)
    plugin = site / "libtpu/libtpu.so"
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", plugin]
    subprocess.run(compiler, input=FAILING, text=True, check=True)
    return {
        "PYTHONPATH": f"{ROOT}:{site}",
        "TF_PLUGGABLE_DEVICE_LIBRARY_PATH": str(plugin),
        "TPU_LIBRARY_PATH": "/jax/libtpu.so",
        "PLUGIN_SAYS": "%s is\non fire",
    }


@pytest.mark.long
@pytest.mark.eager
def test_a_plugin_that_aborts_gives_its_cause_and_then_the_cpu(broken_host, tiny, pages, tmp_path):
    flags = {"gin_file": tiny, "gin_param": "MAX_STEPS=1", **pages}
    out, err = finish(start("run", broken_host, output_dir=tmp_path, **flags))
    assert out.startswith("Device: CPU x 1\n") and (tmp_path / "submission.csv").exists()
    assert err.count("WARNING: NOT USING A TPU: TensorFlow died with SIGABRT") == 1
    own = broken_host["TF_PLUGGABLE_DEVICE_LIBRARY_PATH"]  # and not the one that JAX has named
    assert f"(INTERNAL: {own} is on fire). To fix it: install tensorflow-tpu 2.19.1" in err


@pytest.mark.long
def test_require_tpu_makes_it_an_error_before_any_record(broken_host, tiny, pages, tmp_path):
    flags = {"gin_file": tiny, "output_dir": tmp_path / "out", **pages}
    _, err = finish(start("run", broken_host, require_tpu=True, **flags), code=1)
    assert err.startswith("Error: no TPU: TensorFlow died with SIGABRT") and err.count("\n") == 1
    assert not (tmp_path / "out").exists()


@pytest.mark.long
def test_a_command_that_needs_no_device_never_loads_the_plugin(broken_host, records):
    finish(start("view_records", broken_host, records_dir=records))


@pytest.mark.long
def test_a_busy_chip_is_told_from_a_broken_install(broken_host):
    host = broken_host | {"PLUGIN_SAYS": next(iter(BUSY))}
    _, err = finish(start("check_device", host, tpu="local"), code=1)
    assert "no TPU: the process 4242 holds the TPU. To fix it: end it" in err


@pytest.mark.parametrize(("message", "holder"), BUSY.items())
def test_each_way_to_say_that_the_chip_is_busy(message, holder):
    assert tpu.explain_busy(message).cause == f"{holder} holds the TPU"


def test_a_busy_port_is_not_a_busy_chip():
    assert not tpu.explain_busy("Failed to bind the metrics server: Address already in use")


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("Traceback (most recent call last):\n  File x\nImportError: no symbol\n", "no symbol"),
        ("2026-01-02 03:04:05.6: F a/b.cc:9] Check failed: x\n", "Check failed: x"),
        ("2026-01-02 03:04:05.6: I a/b.cc:9] Libtpu path is: x\n", "no message"),
    ],
)
def test_the_cause_of_other_deaths(log, cause):
    assert tpu._last_words(log).endswith(cause)


@pytest.mark.slow
def test_the_tpu_build_finds_its_lock_held(broken_host, tpu_python):
    """It says so only at the lowest level of its log, and the plug-in then fails for any reason."""
    if runtime.local_tpu_generation():
        pytest.skip("the lock belongs to a real chip here")
    program = [tpu_python, "-m", "nq.check_device", "--tpu=local"]
    with open("/tmp/libtpu_lockfile", "a") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        done = subprocess.run(program, env=os.environ | broken_host, capture_output=True, text=True)
    assert done.returncode == 1 and "another process holds the TPU" in done.stderr


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    """It has another working folder, and none of tensorflow-text's kernels."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    program, folder = [sys.executable, "-c", WORKER, address], tmp_path_factory.mktemp("worker")
    with subprocess.Popen(program, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "ready\n"
        yield f"grpc://{address}"
        process.kill()


def coordinate(folder, code=0, **flags):
    program = [sys.executable, "-c", COORDINATOR, *arguments(require_tpu=True, **flags)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return finish(subprocess.Popen(program, cwd=folder, **options), code)


@pytest.mark.long
def test_a_remote_worker_trains_and_predicts_as_this_machine_does(worker, tiny, pages, tmp_path):
    params = ["TRAIN_POSITIONS=1500", "CHECKPOINT_EVERY=2", "ACCUMULATION_STEPS=1"]
    flags = {"gin_file": ["recipes/best.gin", tiny], "gin_param": params, **pages}
    out, _ = coordinate(tmp_path, tpu=worker, output_dir="remote", **flags)
    assert out.startswith("Device: TPU x 1\n") and "passes the submission check" in out
    assert list(tmp_path.glob("remote/model/training/tensorboard/events*"))
    command("run", output_dir=tmp_path / "local", **flags)
    name = "encoder.layer.0.output.dense.weight"
    remote, local = (weights_of(tmp_path / one / "model")[name] for one in ("remote", "local"))
    np.testing.assert_allclose(remote, local, atol=1e-4)


@pytest.mark.long
def test_records_that_the_worker_cannot_read_are_not_made(worker, tiny, pages, tmp_path):
    flags = {"gin_file": tiny, "output_dir": tmp_path, "records_dir": "ram://records", **pages}
    out, err = coordinate(ROOT, code=1, tpu=worker, **flags)
    assert "ram://records: the TPU's workers cannot read this folder" in err and "Stage" not in out


@pytest.mark.long
def test_a_worker_with_no_tpu_leaves_the_work_on_this_machine(
    worker, finished_run, pages, tmp_path
):
    flags = {"model_dir": finished_run / "model", "input": pages["test"], "output_dir": tmp_path}
    out, err = finish(start("predict", tpu=worker, **flags))
    assert out.startswith("Device: CPU x 1\n") and "the worker at that address has no TPU" in err
    assert (tmp_path / "submission.csv").read_text() == (
        finished_run / "submission.csv"
    ).read_text()


def test_check_device_names_the_versions_and_passes(capsys):
    command("check_device")
    out = capsys.readouterr().out
    assert "tensorflow-text 2." in out and "Trained 40 steps" in out
    assert out.endswith("The check passed on CPU x 1\n")


@pytest.mark.long
def test_check_device_fails_if_the_model_does_not_learn(monkeypatch):
    from nq.training.optimizer import LearningRate

    monkeypatch.setattr(LearningRate, "at", lambda self, step: 0.0)
    monkeypatch.setattr(device_check, "_STEPS", 20)
    with pytest.raises(NqError, match="does not learn on the CPU"):
        command("check_device")


def test_check_device_fails_on_another_device_than_was_asked_for():
    out, err = finish(start("check_device", tpu="local"), code=1)
    assert "Packages: " in out and "no TPU: this machine has no TPU chip" in err


@pytest.mark.slow
def test_the_tpu_build_with_no_chip_answers_real_pages(tpu_python, real_data, tiny, tmp_path):
    train, dev = real_data / "nq/train-16.jsonl", real_data / "nq/dev-10.jsonl"
    flags = arguments(gin_file=tiny, train=train, dev=dev, test=dev, output_dir=tmp_path)
    program = [tpu_python, "-m", "nq.run", *flags, "--gin_param=MAX_STEPS=5"]
    assert "passes the submission check" in subprocess.check_output(program, cwd=ROOT, text=True)
