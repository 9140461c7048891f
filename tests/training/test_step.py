import numpy as np
import pytest
import tensorflow as tf

from nq.devices.hardware import Hardware
from nq.training.batch_plan import BatchPlan, plan_batches
from nq.training.inputs import WEIGHT, training_batches
from tests.builders import ONE_PROCESS, finish, recipe_of, start, weights_of


@pytest.mark.long
def test_the_heads_output_layers_alone_learn_faster(tiny, pages, tmp_path):
    """A bias starts at 0, and Adam's first step is as long as the rate."""
    params = ["MAX_STEPS=1", "Training.head_rate=5.0", "Training.adam_epsilon=1e-12"]
    flags = {"gin_file": ["recipes/best_v2.gin", tiny], "gin_param": params, "cpu_devices": 2}
    finish(start("run", ONE_PROCESS, output_dir=tmp_path, train=pages["train"], **flags))
    trained = weights_of(tmp_path / "model")
    for name, rate in (("kind_outputs", 0.05), ("classifier", 0.01)):
        np.testing.assert_allclose(abs(trained[f"{name}.bias"]), rate, rtol=1e-3)


def test_accumulation_is_what_the_device_needs():
    recipe = recipe_of()

    def plan(replicas, gib):
        sizes = (recipe.training, recipe.encoders, 512, replicas, gib and gib << 30)
        return plan_batches(*sizes, (), Hardware(precision="bfloat16"))

    assert plan(8, 16) == BatchPlan(64, 8, 1)
    assert plan(1, 16).micro_batch == 8
    assert plan(1, 95).accumulation_steps == 1
    assert plan(1, None).micro_batch == 2  # A CPU has room for four, but in over 12 GB.
    assert (BatchPlan(15, 8, 1).slots, BatchPlan(15, 2, 3).slots) == (16, 18)


def test_the_plan_allows_for_the_precision_and_for_a_gpu():
    recipe = recipe_of()

    def windows(gib, precision="bfloat16", is_gpu=False):
        return plan_batches(
            recipe.training,
            recipe.encoders,
            512,
            1,
            gib << 30,
            (),
            Hardware(precision=precision),
            is_gpu,
        ).micro_batch

    assert (windows(16), windows(16, precision="float32")) == (8, 4)
    assert windows(15, precision="float16", is_gpu=True) == 4  # a T4


def test_batches_are_static_and_each_host_gets_its_own_windows(tmp_path):
    with tf.io.TFRecordWriter(str(tmp_path / "shard")) as writer:
        for number in range(1, 13):
            record = tf.train.Example()
            record.features.feature["ids"].int64_list.value.append(number)
            writer.write(record.SerializeToString())

    def batches(host):
        context = tf.distribute.InputContext(2, host, 2)
        dataset = training_batches(
            [str(tmp_path / "shard")], {"ids": 3}, BatchPlan(5, 2, 1), 1, context
        )
        assert dataset.element_spec["ids"].shape == [1, 3, 3]
        assert dataset.options().autotune.enabled is False  # Its thread would stall the next stage.
        return [
            (batch["ids"][0, :, 0].tolist(), batch[WEIGHT][0, :, 0])
            for batch in dataset.as_numpy_iterator()
        ]

    first, second = batches(0), batches(1)
    assert [ids for ids, _ in first + second] == [[6, 7, 8], [11, 12, 0], [9, 10, 0], [0, 0, 0]]
    expected = [[0.2] * 3, [0.5, 0.5, 0], [0.2, 0.2, 0], [0] * 3]
    np.testing.assert_allclose([weights for _, weights in first + second], expected)
