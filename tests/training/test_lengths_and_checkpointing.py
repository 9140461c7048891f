"""Length buckets and gradient checkpointing change the cost of a step, and not its result."""

import numpy as np
import pytest
import tensorflow as tf

from nq.data.readers import synthetic
from nq.devices.connection import DeviceRequest, connect
from nq.devices.hardware import Hardware
from nq.inference.forward import Forward
from nq.inference.model_folder import read_info
from nq.modeling import weights
from nq.modeling.model import QAModel
from nq.training.batch_plan import plan_batches
from tests.builders import command, page, recipe_of, weights_of, write_pages
from tests.tiny_checkpoints import EVERY_FAMILY

PAGES = [one for facts in (1, 3, 6) for one in synthetic.generate(4, facts, facts_a_page=facts)]


def loaded(recipe):
    model = QAModel(recipe.encoder, recipe.head, recipe.vocabulary().size)
    weights.load_pretrained(model)
    return model


def test_the_lengths_halve():
    assert Hardware(length_buckets=4).lengths(8192) == (1024, 2048, 4096, 8192)
    assert Hardware(length_buckets=10**9).lengths(75) == (19, 38, 75)
    assert (
        Hardware().lengths(512) == Hardware(length_buckets=4, packing=True).lengths(512) == (512,)
    )


@pytest.mark.long
@pytest.mark.parametrize("family", EVERY_FAMILY)
def test_checkpointing_gives_the_same_gradients_with_dropout_on(family, checkpoints):
    model = loaded(recipe_of(str(checkpoints[family] / "tiny.gin")))
    ids = np.random.default_rng(0).integers(1, 99, [2, 20], np.int32)

    def gradients(is_on):
        model.checkpoint_gradients(is_on)
        with tf.GradientTape() as tape:
            logits = model({"input_ids": ids, "roles": 0 * ids + 1}, tf.constant([1, 2]))
            loss = tf.reduce_sum(tf.square(logits["start"])) + tf.reduce_sum(logits["long"])
        return list(map(tf.convert_to_tensor, tape.gradient(loss, model.trainable_variables)))

    traced = [tf.function(gradients, autograph=False).get_concrete_function(on) for on in (0, 1)]
    for plain, checkpointed in zip(traced[0](), traced[1](), strict=True):
        np.testing.assert_allclose(checkpointed, plain, atol=1e-4)
    softmaxes = [sum(op.type == "Softmax" for op in one.graph.get_operations()) for one in traced]
    assert softmaxes[1] == 2 * softmaxes[0] > 0


def test_checkpointing_and_buckets_shape_the_plan():
    recipe = recipe_of("recipes/whole_page.gin")

    def windows_per_pass(**settings):
        sizes = (recipe.training, recipe.encoders, 8192, 8, 16 << 30, ())
        return plan_batches(*sizes, Hardware(precision="bfloat16", **settings)).micro_batch

    assert windows_per_pass() == 1 < windows_per_pass(gradient_checkpointing=True)
    assert windows_per_pass(gradient_checkpointing=True, length_buckets=4) == 1


@pytest.mark.long
def test_training_in_buckets_equals_training_at_full_length(tiny, tmp_path):
    train = write_pages(tmp_path / "train", PAGES)
    params = ["MAX_LENGTH=112", "BATCH_SIZE=6", "ACCUMULATION_STEPS=3", "Training.adam_epsilon=1.0"]
    params += ["Encoder.dropout=0.0", "Encoder.attention_dropout=0.0", "Training.head_rate=1.0"]
    params += ["LEARNING_RATE=0.5", "Hardware.gradient_checkpointing=False"]
    flags = {"gin_file": ["recipes/whole_page.gin", tiny], "train": train}
    ways = {"full": (1, False), "compiled": (2, True), "dynamic": (2, False)}
    for name, (buckets, xla) in ways.items():
        own = [f"Hardware.length_buckets={buckets}", f"Hardware.xla={xla}"]
        command("run", output_dir=tmp_path / name, gin_param=params + own, **flags)
    full = weights_of(tmp_path / "full/model")
    assert np.abs(full["type_outputs.bias"]).max() > 1e-3
    for name in ("compiled", "dynamic"):
        for key, array in weights_of(tmp_path / name / "model").items():
            np.testing.assert_allclose(array, full[key], atol=1e-6, err_msg=key)


@pytest.mark.long
def test_a_budget_charges_each_window_its_bucket(tiny, tmp_path):
    pages = (page("<P> red fox </P>", long=0, example_id=number) for number in range(40))
    params = ["MAX_LENGTH=160", "BATCH_SIZE=4", "TRAIN_POSITIONS=250"]
    flags = {"gin_file": ["recipes/whole_page.gin", tiny], "gin_param": params}
    command("run", output_dir=tmp_path, train=write_pages(tmp_path / "train", pages), **flags)
    info = read_info(str(tmp_path / "model"))
    assert (info.steps, info.positions) == (3, 3 * 4 * 20)


@pytest.mark.long
def test_static_prediction_has_a_few_shapes_and_the_same_logits(checkpoints):
    gin = ("recipes/whole_page.gin", str(checkpoints["modernbert"] / "tiny.gin"))
    recipe = recipe_of(*gin, params=["MAX_LENGTH=128", "Hardware.length_buckets=3"])
    windowing, model = recipe.windowing(recipe.vocabulary()), loaded(recipe)
    windows = [w for one in PAGES for w in windowing.windows(windowing.page(one, False), False)]
    device = connect(DeviceRequest(tpu="off"))
    dynamic, static = (
        Forward(model, device, Hardware(xla=xla).over(recipe.hardware), 128)
        for xla in (False, True)
    )
    batches = static.batches(np.array([len(window) for window in windows]))
    assert {(batch.size, batch.length) for batch in batches} == {(1, 128), (2, 64), (4, 32)}
    inputs = [(window.input_ids(), window.roles) for window in windows]
    for window, one, other in zip(windows, static(inputs), dynamic(inputs), strict=True):
        for name, logits in one.items():
            np.testing.assert_allclose(logits[: len(window)], other[name][: len(window)], atol=1e-4)
