"""The TPU path, with stand-ins for the chip. The only socket is one that a test listens on."""

import contextlib
import importlib.util
import os
import socket
import sys
import types

import pytest
import tensorflow as tf

from nq.devices import connection, tpu
from nq.devices.connection import DeviceRequest
from nq.system import runtime
from nq.system.errors import NqError

PLUGIN_SETTINGS = (
    "PJRT_DEVICE",
    "NEXT_PLUGGABLE_DEVICE_USE_C_API",
    "TF_PLUGGABLE_DEVICE_LIBRARY_PATH",
    "TPU_LIBRARY_PATH",
)


def connect(**request):
    return connection.connect.__wrapped__(DeviceRequest(**request))


@pytest.fixture
def host(monkeypatch, tmp_path):
    """A machine with no chip, on which TensorFlow's calls to a TPU are only noted."""
    calls = []
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(runtime, "PCI_DEVICES", tmp_path)
    monkeypatch.setattr(tf, "device", lambda name: contextlib.nullcontext())
    monkeypatch.setattr(
        tf.config,
        "experimental_connect_to_cluster",
        lambda resolver: calls.append(("connect", resolver)),
    )
    monkeypatch.setattr(
        tf.tpu.experimental,
        "initialize_tpu_system",
        lambda resolver: calls.append(("initialize", resolver)),
    )
    monkeypatch.setattr(
        tf.distribute,
        "TPUStrategy",
        lambda resolver: types.SimpleNamespace(num_replicas_in_sync=8, resolver=resolver),
    )

    def plug_in(device="0x0063", installed=True, vendor="0x1ae0", subsystem="0x0000"):
        (tmp_path / "0000").mkdir()
        (tmp_path / "0000/vendor").write_text(f"{vendor}\n")
        (tmp_path / "0000/subsystem_device").write_text(f"{subsystem}\n")
        (tmp_path / "0000/class").write_text("0x030200\n")
        (tmp_path / "0000/device").write_text(f"{device}\n")
        if installed:
            find_spec, libtpu = (
                importlib.util.find_spec,
                types.SimpleNamespace(origin="/site/libtpu/__init__.py"),
            )
            monkeypatch.setattr(
                importlib.util,
                "find_spec",
                lambda name: libtpu if name == "libtpu" else find_spec(name),
            )
            monkeypatch.setattr(tpu, "_tpu_build_versions", lambda: ["2.19.1"])
            monkeypatch.setattr(tpu, "sys", types.SimpleNamespace(modules={}))
            monkeypatch.setattr(tpu, "try_starting", lambda *_: None)

    return types.SimpleNamespace(calls=calls, plug_in=plug_in)


@pytest.mark.parametrize("flag", [None, "local"])
def test_a_local_chip_is_found_and_started_in_order(host, flag, capsys):
    host.plug_in("0x006f")
    os.environ["TPU_LIBRARY_PATH"] = "/jax/libtpu.so"
    device = connect(tpu=flag)
    resolver = device.strategy.resolver
    assert (
        isinstance(resolver, tf.distribute.cluster_resolver.TPUClusterResolver)
        and resolver.master() == ""
    )
    assert host.calls == [("connect", resolver), ("initialize", resolver)]
    assert [os.environ[name] for name in PLUGIN_SETTINGS] == [
        "TPU",
        "true",
        "/site/libtpu/libtpu.so",
        "/site/libtpu/libtpu.so",
    ]
    assert (device.defaults.precision, device.defaults.steps_per_call, device.memory) == (
        "bfloat16",
        100,
        32 << 30,
    )
    assert capsys.readouterr().out == "Device: TPU x 8\n"


@pytest.mark.parametrize(("subsystem", "gib"), [("0x004e", 8), ("0x004f", 16)])
def test_a_v2_is_not_taken_for_a_v3(host, subsystem, gib):
    host.plug_in("0x0027", subsystem=subsystem)
    assert connect().memory == gib << 30


def test_a_remote_tpu_is_taken_for_the_smallest_unless_something_tells(host, monkeypatch, capsys):
    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", lambda *given: given)
    named = {"tpu": "mine", "tpu_zone": "z", "gcp_project": "p"}
    assert connect(**named).memory == 8 << 30 and "planned for a v2" in capsys.readouterr().err
    os.environ["TPU_ACCELERATOR_TYPE"] = "v5litepod-16"
    assert connect(**named).memory == 16 << 30
    client = types.SimpleNamespace(accelerator_type=lambda: "v4-32")
    strategy = types.SimpleNamespace(
        cluster_resolver=types.SimpleNamespace(_cloud_tpu_client=client)
    )
    assert tpu.generation_of("mine", strategy).memory == 32 << 30


def test_a_pods_coordinator_leaves_its_own_chips_to_the_worker(host):
    host.plug_in()
    os.environ.update(dict.fromkeys(PLUGIN_SETTINGS[2:], "/lib/libtpu.so"))
    tpu.prepare("pod", None, None)
    assert os.environ["TPU_LOAD_LIBRARY"] == "0"
    assert not os.environ.keys() & PLUGIN_SETTINGS[2:]


def test_a_card_that_tensorflow_cannot_use_is_pointed_out(host, capsys):
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    with pytest.raises(NqError, match="no GPU: this machine has no NVIDIA card"):
        connect(require_gpu=True)
    host.plug_in("0x1eb8", installed=False, vendor="0x10de")
    assert connect().kind == "CPU"
    assert "cannot use this machine's NVIDIA card" in capsys.readouterr().err
    with pytest.raises(NqError, match=r"pip install '.\[gpu\]'"):
        connect(require_gpu=True)
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    assert connect().kind == "CPU" and not capsys.readouterr().err


def test_a_grpc_address_reaches_the_resolver(host):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"grpc://127.0.0.1:{server.getsockname()[1]}"
        assert connect(tpu=address).strategy.resolver.master() == address


def test_a_name_reaches_the_resolver_with_its_zone_and_project(host, monkeypatch):
    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", lambda *given: given)
    assert connect(tpu="mine", tpu_zone="z", gcp_project="p").strategy.resolver == (
        "mine",
        "z",
        "p",
    )
    assert os.environ["NO_GCE_CHECK"] == "True"


@pytest.mark.parametrize(("device", "flag"), [("0x0042", None), ("0x0063", "off")])
def test_no_tpu_is_tried_without_evidence_or_when_it_is_off(host, device, flag, capsys):
    host.plug_in(device)
    assert connect(tpu=flag).kind == "CPU"
    assert (host.calls, capsys.readouterr().err) == ([], "")


def assert_falls_back(capsys, cause, cure, **request):
    assert connect(**request).kind == "CPU"
    out, err = capsys.readouterr()
    assert out == "Device: CPU x 1\n"
    assert err.startswith("WARNING: NOT USING A TPU") and cause in err and cure in err
    with pytest.raises(NqError, match=cause):
        connect(**request, require_tpu=True)


def test_fallback_with_no_chip(host, capsys):
    assert_falls_back(capsys, "has no TPU chip", "choose a TPU runtime", tpu="local")
    with pytest.raises(NqError, match="has no TPU chip"):
        connect(require_tpu=True)


def test_fallback_with_the_wrong_tensorflow(host, capsys):
    host.plug_in(installed=False)
    assert_falls_back(capsys, "cannot use a TPU", "tools/install_tpu.sh")


def test_fallback_when_tensorflow_came_first(host, capsys, monkeypatch):
    host.plug_in()
    monkeypatch.setattr(tpu, "sys", sys)
    assert_falls_back(capsys, "imported before", "start Python again")


def test_fallback_for_a_name_alone_never_reaches_the_resolver(host, capsys, monkeypatch):
    monkeypatch.setattr(tpu, "start", lambda *_: pytest.fail("It would ask a metadata server."))
    assert_falls_back(capsys, "without its zone and project", "--tpu_zone", tpu="mine")


def test_fallback_for_a_dead_address(host, capsys):
    with socket.socket() as bound:  # Bound but not listening, so it refuses.
        bound.bind(("127.0.0.1", 0))
        assert_falls_back(
            capsys,
            "nothing answers",
            "is running",
            tpu=f"grpc://127.0.0.1:{bound.getsockname()[1]}",
        )


@pytest.mark.parametrize(
    ("error", "cause", "cure"),
    [
        ("No OpKernel for Op 'ConfigureDistributedTPU'", "no TPU kernels", "tools/install_tpu.sh"),
        ("open(/dev/vfio/0): Device or resource busy", "another process holds", "end it"),
        (
            "The Application Default Credentials are not available",
            "no Google Cloud credentials",
            "gcloud auth",
        ),
        ("something\nelse", "did not start", "docs/tpu.md"),
    ],
)
def test_fallback_when_starting_fails(host, capsys, monkeypatch, error, cause, cure):
    def fail(resolver):
        raise tf.errors.NotFoundError(None, None, error)

    host.plug_in()
    monkeypatch.setattr(tf.tpu.experimental, "initialize_tpu_system", fail)
    assert_falls_back(capsys, cause, cure)
