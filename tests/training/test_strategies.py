"""With dropout off, every way of sharing out a batch gives the same weights and answers."""

import json
import socket

import numpy as np
import pytest

from nq.answers.evidence import EvidenceFile
from tests.builders import ONE_PROCESS, ROOT, command, finish, start, weights_of

pytestmark = pytest.mark.long

# Neither two devices nor three accumulation steps divide 13.
PARAMS = [
    "Encoder.dropout=0.0",
    "Encoder.attention_dropout=0.0",
    "BATCH_SIZE=13",
    "EPOCHS=1",
    "LEARNING_RATE=1e-3",
]


@pytest.fixture(scope="module")
def flags(tiny, pages):
    return {"gin_file": tiny, "gin_param": PARAMS, **pages}


@pytest.fixture(scope="module")
def alone(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    command("run", output_dir=folder, **flags)
    return folder


def assert_same_run(folder, alone, tolerance=2e-5):
    expected = weights_of(alone / "model")
    for name, array in weights_of(folder / "model").items():
        # Softmax ignores these biases, so their gradients are pure rounding, which Adam enlarges.
        if not name.endswith(("key.bias", "outputs.bias", "0.output.LayerNorm.bias")):
            np.testing.assert_allclose(array, expected[name], atol=tolerance, err_msg=name)
    ours, theirs = (list(EvidenceFile(str(one / "evidence.jsonl"))) for one in (folder, alone))
    assert [one.example_id for one in ours] == [one.example_id for one in theirs]
    assert [one.longs[0].score for one in ours] == pytest.approx(
        [one.longs[0].score for one in theirs], abs=100 * tolerance
    )


def test_training_moves_the_weights_far_more_than_the_tolerance(alone, checkpoints):
    import safetensors.numpy

    name = "encoder.layer.0.output.dense.weight"
    before = safetensors.numpy.load_file(checkpoints["bert"] / "model.safetensors")[f"bert.{name}"]
    assert np.abs(weights_of(alone / "model")[name] - before).mean() > 5e-4


def test_accumulation_under_xla_with_static_shapes_and_many_steps_a_call(alone, flags, tmp_path):
    params = [*PARAMS, "ACCUMULATION_STEPS=3", "Hardware.xla=True", "Hardware.steps_per_call=4"]
    command("run", output_dir=tmp_path, **flags | {"gin_param": params})
    assert_same_run(tmp_path, alone)


def test_float16_with_loss_scaling(alone, flags, tmp_path, caplog):
    command(
        "run",
        output_dir=tmp_path,
        **flags | {"gin_param": [*PARAMS, "Hardware.precision='float16'"]},
    )
    name = "encoder.layer.0.output.dense.weight"
    assert (
        np.abs(weights_of(tmp_path / "model")[name] - weights_of(alone / "model")[name]).mean()
        < 2e-4
    )
    assert "You forgot" not in caplog.text  # Keras's warning of a loss that was not scaled


def test_two_logical_devices_with_accumulation(alone, flags, tmp_path):
    flags = flags | {"gin_param": [*PARAMS, "ACCUMULATION_STEPS=2"]}
    as_users_have_it = ONE_PROCESS | {"TF_USE_LEGACY_KERAS": "0", "PYTHONPATH": str(ROOT)}
    out, err = finish(start("run", as_users_have_it, output_dir=tmp_path, cpu_devices=2, **flags))
    assert out.startswith("Device: CPU x 2\n")
    assert "padded to 16 and masked" in err
    assert_same_run(tmp_path, alone)


def test_two_worker_processes(alone, flags, tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (one, two)]}
    configs = (
        json.dumps({"cluster": cluster, "task": {"type": "worker", "index": n}}) for n in range(2)
    )
    workers = [
        start("run", env={"TF_CONFIG": config}, output_dir=tmp_path, **flags) for config in configs
    ]
    try:
        for worker in workers:
            assert finish(worker)[0].startswith("Device: CPU x 2 on 2 workers\n")
    finally:
        for worker in workers:
            worker.kill()
    assert_same_run(tmp_path, alone)
