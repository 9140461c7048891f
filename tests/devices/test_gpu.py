"""The GPU path, with mocks for the cards and for nvidia-smi."""

import os
import subprocess
import sys
import types

import pytest
import tensorflow as tf
from tensorflow.python.eager import context

from nq.devices import connection, gpu
from nq.system import runtime
from nq.system.errors import NqError
from tests.builders import ROOT

GIB = 1 << 30
BUILD = {"cuda_compute_capabilities": ["sm_60", "sm_70", "sm_80", "sm_89", "compute_90"]}  # 2.20's
T4, A100, RTX_5090 = ((7, 5), 15360), ((8, 0), 40960), ((12, 0), 32607)


@pytest.fixture
def connect(monkeypatch, tmp_path):
    """Connects to cards, each a compute capability and its MiB."""
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(tf.sysconfig, "get_build_info", lambda: BUILD)
    monkeypatch.setattr(
        tf.config.experimental, "get_device_details", lambda card: {"compute_capability": card[0]}
    )
    monkeypatch.setattr(
        tf.distribute, "MirroredStrategy", lambda: types.SimpleNamespace(num_replicas_in_sync=2)
    )

    def connect(*cards, used=(0, 0), has_run=False):
        lines = (f"{n}, GPU-{n}a2b, {card[1]}, {used[n]}" for n, card in enumerate(cards))
        (tmp_path / "nvidia-smi").write_text(
            "#!/bin/sh\n" + "".join(f"echo {line}\n" for line in lines)
        )
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: cards)
        tf.zeros([])
        with monkeypatch.context() as patch:
            patch.setattr(context.context(), "_initialized", has_run or cards[0] == RTX_5090)
            return connection._gpus_or_cpu(cpu_devices=1)

    return connect


def test_all_gpus_are_mirrored_at_the_precision_of_the_oldest(connect, capsys):
    device = connect(A100, T4)
    assert (str(device), device.defaults.precision) == ("GPU x 2", "float16")
    assert device.defaults.xla and device.memory == 15 * GIB and not capsys.readouterr().err
    assert [gpu.defaults(card).precision for card in ((6, 0), (9, 0))] == ["float32", "bfloat16"]


def test_a_card_whose_kernels_fail_is_refused_with_the_cause(connect, monkeypatch):
    def multiply(*_):
        raise tf.errors.InternalError(
            None, None, "'cuLaunchKernel(...)' failed with 'CUDA_ERROR_INVALID_HANDLE' [Op:Mul]"
        )

    monkeypatch.setattr(tf, "multiply", multiply)
    cause = "compute capability 12.0, but this TensorFlow was built for 6.0 to 9.0; install a build"
    with pytest.raises(NqError, match=cause):
        connect(RTX_5090)
    monkeypatch.setitem(BUILD, "cuda_compute_capabilities", ["sm_90", "sm_100", "compute_120"])
    assert connect(RTX_5090).kind == "GPU"


def test_a_newer_card_that_works_gets_a_notice_and_an_older_one_is_refused(connect, capsys):
    assert connect(RTX_5090).kind == "GPU" and "capability 12.0" in capsys.readouterr().err
    with pytest.raises(NqError, match=r"GPU 1 has compute capability 5\.2"):
        connect(T4, ((5, 2), 8192))


def test_memory_that_another_process_holds_is_not_planned_for(connect, capsys):
    assert connect(T4, used=[5120]).memory == 10 * GIB
    assert "hold 5.0 of GPU 0's 15.0 GiB" in capsys.readouterr().err
    with pytest.raises(NqError, match=r"hold 14.5 of .* a notebook that has used nq.api"):
        connect(T4, used=[14848])
    assert connect(T4, used=[14848], has_run=True).memory == 15 * GIB  # It may be our own.


@pytest.mark.parametrize("visible", ["1", "GPU-1a"])
def test_a_busy_card_that_is_hidden_does_not_count(connect, monkeypatch, visible):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert connect(T4, A100, used=[15000, 0]).memory == 40 * GIB


def test_a_driver_without_a_listed_card_may_still_be_a_gpu(monkeypatch, tmp_path):
    monkeypatch.setattr(runtime, "PCI_DEVICES", tmp_path)
    monkeypatch.setattr(runtime, "_GPU_DRIVERS", [tmp_path / "nvidiactl"])
    assert not runtime.may_have_gpu()
    (tmp_path / "nvidiactl").touch()
    assert runtime.may_have_gpu()


# TensorFlow reads the variable when it first runs.
AT_IMPORT = """
import os, runpy, sys
def watch(event, arguments):
    if event == "import" and arguments[0] == "tensorflow":
        print(os.environ.get("TF_FORCE_GPU_ALLOW_GROWTH"), flush=True)
        os._exit(0)
sys.addaudithook(watch)
def command(name, *arguments):
    sys.argv[1:] = arguments
    runpy.run_module(name, run_name="__main__")
import nq.system.runtime
nq.system.runtime.may_have_gpu = lambda: True
"""


@pytest.mark.long
@pytest.mark.parametrize(
    ("call", "grows"),
    [
        ("nq.api.create_tfrecords('{pages}', 'ram://out', gin_file='{tiny}')", "true"),
        ("nq.api.predict('{pages}', '{out}')", "true"),
        ("nq.Answerer()", "true"),
        ("command('nq.view_records', '--records_dir=ram://none')", "true"),
        ("command('nq.predict', '--input={pages}', '--output_dir={out}')", "false"),
    ],
)
def test_only_a_command_that_needs_the_card_takes_all_of_it(call, grows, pages, tiny, tmp_path):
    environment = {k: v for k, v in os.environ.items() if k != "TF_FORCE_GPU_ALLOW_GROWTH"}
    script = AT_IMPORT + call.format(pages=pages["train"], out=tmp_path, tiny=tiny)
    program = [sys.executable, "-c", script]
    assert subprocess.check_output(program, env=environment, cwd=ROOT, text=True) == f"{grows}\n"
