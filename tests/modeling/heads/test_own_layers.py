"""What a head of one's own may hold besides dense layers."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from nq import api
from nq.config.parts import configurable
from nq.modeling.heads.logits import dropout
from nq.modeling.heads.opening_tag import OpeningTagHead
from nq.modeling.model import QAModel
from nq.system.errors import NqError
from nq.training.loop import TrainingLoop
from tests.builders import command, documented, interrupted_at, recipe_of, weights_of

IDS = np.ones([4, 48], np.int32)
FEATURES = {"input_ids": IDS, "roles": IDS}


@configurable
class ConvolvingHead(OpeningTagHead):
    def make_layers(self, dense, width):
        convolution = tf_keras.layers.Conv1D(width, 3, padding="same")
        return super().make_layers(dense, width) | {"convolution": convolution}

    def call(self, layers, hidden, features):
        hidden += layers["convolution"](hidden)
        ones = tf.ones_like(hidden[..., 0])
        masks = {f"mask{site}": dropout(ones, 0.25, features, site) for site in (0, 1)}
        return super().call(layers, hidden, features) | masks


def model_of(tiny, **options):
    recipe = recipe_of(tiny)
    return QAModel(recipe.encoder, ConvolvingHead(), recipe.vocabulary().size, **options)


@pytest.mark.parametrize("frozen", [False, True])
def test_its_layers_are_float32_in_any_precision(tiny, frozen):
    model = model_of(tiny, precision="bfloat16", frozen=frozen)
    assert {one.variable.dtype for one in model.head_weights()} == {tf.float32}
    assert model(FEATURES)["long"].dtype == tf.float32


def test_dropout_follows_the_seed_and_the_site_and_spares_prediction(tiny):
    model = model_of(tiny)
    first, again, later = (model(FEATURES, tf.constant([step, 0])) for step in (1, 1, 2))
    assert np.mean(first["mask0"] == 0) == pytest.approx(0.25, abs=0.1)
    assert np.max(first["mask0"]) == pytest.approx(4 / 3)
    assert np.array_equal(first["mask0"], again["mask0"])
    assert not any(np.array_equal(first["mask0"], one) for one in (later["mask0"], first["mask1"]))
    assert np.all(model(FEATURES)["mask0"] == 1)


IDLE = {
    "dropout": lambda: tf_keras.layers.Dropout(0.5, name="dropout"),
    "noise": lambda: tf_keras.layers.GaussianNoise(0.5, name="noise"),
    "norm": lambda: tf_keras.layers.BatchNormalization(name="norm"),
    "stack": lambda: tf_keras.Sequential([tf_keras.layers.Dropout(0.5)], name="stack"),
}


@configurable
class IdleHead(OpeningTagHead):
    layer: str = "dropout"
    is_made_in_call: bool = False

    def make_layers(self, dense, width):
        return super().make_layers(dense, width) | {"idle": IDLE[self.layer]()}

    def call(self, layers, hidden, features):
        idle = IDLE[self.layer]() if self.is_made_in_call else layers["idle"]
        return super().call(layers, idle(hidden), features)


@pytest.mark.parametrize(
    ("layer", "in_call"), [*((name, False) for name in IDLE), ("dropout", True)]
)
def test_a_layer_that_would_do_nothing_is_refused_by_name(layer, in_call, tiny, pages, tmp_path):
    head = IdleHead(layer=layer, is_made_in_call=in_call)
    with pytest.raises(NqError, match=f"IdleHead: its layer {layer} needs Keras's training mode"):
        api.run(tmp_path, train=pages["train"], gin_file=tiny, gin_param={"Recipe.head": head})


@pytest.mark.long
def test_it_trains_and_preflight_says_what_it_leaves_out(
    tiny, pages, tmp_path, capsys, monkeypatch
):
    settings = ["Recipe.head=@ConvolvingHead()", "MAX_STEPS=1"]
    api.run(tmp_path, train=pages["train"], gin_file=tiny, gin_param=settings)
    monkeypatch.setattr("nq.preflight._why_no_compiler", lambda: "none is wanted")
    for name in ("CUDA_VISIBLE_DEVICES", "TPU_LOAD_LIBRARY"):
        monkeypatch.setenv(name, "")  # so that they are put back
    command("preflight", gin_file=tiny, gin_param=settings)
    assert "the layers of ConvolvingHead are not counted" in capsys.readouterr().out


@pytest.fixture
def graphs_as_written():
    """With TensorFlow's graph rewriting, this head's rounding varies with what ran before it."""
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    yield
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})


@pytest.mark.long
@pytest.mark.usefixtures("graphs_as_written")
def test_the_loss_from_the_docs_trains_and_resumes_exactly(tiny, pages, tmp_path, monkeypatch):
    documented("my_loss.py", tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    settings = ["import my_loss", "Recipe.head=@CountingHead()", "CandidateWindows.header=4"]
    given = {"train": pages["train"], "gin_file": ["recipes/best_v2.gin", tiny]}
    given["gin_param"] = [*settings, "MAX_STEPS=4", "CHECKPOINT_EVERY=2"]
    whole = api.run(tmp_path / "whole", test=pages["test"], **given)
    with interrupted_at(TrainingLoop, "_train", 3):
        api.run(tmp_path / "cut", **given)
    np.testing.assert_equal(weights_of(whole), weights_of(api.run(tmp_path / "cut", **given)))
    assert np.any(weights_of(whole)["count_outputs.bias"]) and len(whole.test.answers) == 11
    assert "CountingHead.spans = @TaggedSpans()" in (tmp_path / "cut/model/config.gin").read_text()
