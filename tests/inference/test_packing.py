"""Packing and grouping by length must change no result."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from nq.data.readers import synthetic
from nq.devices.connection import DeviceRequest, connect
from nq.inference.forward import Forward
from nq.inference.predictor import new_model
from nq.modeling import packing, weights
from tests.builders import command, recipe_of, weights_of


@pytest.mark.parametrize("seed", range(3))
def test_arranged_windows_never_overlap_or_cross_a_row(seed):
    lengths = np.random.default_rng(seed).integers(1, 33, 40).astype(np.int32)
    slots, offsets = (part.numpy() for part in packing.arrange(tf.constant(lengths), 32, 2, 5, 20))
    assert len(set(slots)) == 40 and (offsets % 32 + lengths <= 32).all()
    taken = np.zeros((20, 64), int)
    for slot, offset, length in zip(slots, offsets, lengths, strict=True):
        taken[slot // 5, offset : offset + length] += 1
    assert taken.max() == 1
    assert taken.any(axis=1).sum() <= 1.25 * lengths.sum() / 64 + 1


@pytest.mark.long
@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_window_has_the_same_logits_alone_grouped_padded_and_packed(family, checkpoints):
    gin_files = ("recipes/first_place.gin", str(checkpoints[family] / "tiny.gin"))
    recipe, device = recipe_of(*gin_files, params=["MAX_LENGTH=96"]), connect(DeviceRequest())
    windowing = recipe.windowing(recipe.vocabulary())
    model = new_model(recipe, windowing.vocabulary.size, device)
    weights.load_pretrained(model)
    pages = [windowing.page(example, False) for example in synthetic.generate(6, seed=0)]
    windows = [window for page in pages for window in windowing.windows(page, False)]
    lengths = np.array([len(window) for window in windows], np.int32)
    alone = [model({"input_ids": w.input_ids()[None], "roles": w.roles[None]}) for w in windows]
    inputs = [(window.input_ids(), window.roles) for window in windows]
    calls = {}
    for xla, packs in ((False, False), (True, False), (True, True)):
        hardware = dataclasses.replace(
            device.defaults, xla=xla, packing=packs, predict_batch_size=4
        )
        forward = Forward(model, device, hardware, recipe.max_length)
        calls[xla, packs] = len(list(forward.batches(lengths)))
        for given, wanted in zip(forward(inputs), alone, strict=True):
            for name, values in wanted.items():
                np.testing.assert_allclose(given[name][: values.shape[1]], values[0], atol=1e-5)
    assert calls[True, True] <= calls[True, False] / 2
    (too_long,) = forward.batches(np.array([recipe.max_length + 1, 5], np.int32))
    assert sorted(too_long.offsets) == [0, recipe.max_length]


@pytest.mark.long
def test_packed_training_gives_the_weights_of_padded_training(tiny, pages, tmp_path):
    params = ["Encoder.dropout=0.0", "Encoder.attention_dropout=0.0", "MAX_STEPS=3", "EPOCHS=1"]
    for packs in (False, True):
        command(
            "run",
            output_dir=tmp_path / str(packs),
            train=pages["train"],
            stage="uniform",
            gin_file=["recipes/first_place.gin", tiny],
            gin_param=[*params, "LEARNING_RATE=1e-3", f"Hardware.packing={packs}"],
        )
    padded, packed = (weights_of(tmp_path / str(packs) / "uniform") for packs in (False, True))
    for name, values in padded.items():
        np.testing.assert_allclose(packed[name], values, atol=5e-5)
