"""An encoder family can be added from outside the package."""

import json
import sys

import numpy as np
import pytest
import safetensors.numpy

from nq.config.parts import configurable
from nq.inference.model_folder import open_model_folder
from nq.modeling import weights
from nq.modeling.families import base
from nq.modeling.families.bert import AlbertFamily, BertFamily
from nq.modeling.model import QAModel
from nq.modeling.transformer import Transformer, Weight
from nq.system.errors import NqError
from tests.builders import command, documented, recipe_of, weights_of
from tests.tiny_checkpoints import write_checkpoint

BIAS = "encoder.relative_attention_bias.weight"
GAIN = "encoder.gain"


def write_mpnet(folder):
    """A tiny BERT, respelled as transformers spells MPNet."""
    write_checkpoint(folder, "bert")
    arrays = {f"mpnet.{BIAS}": np.random.default_rng(0).normal(size=(8, 2)).astype(np.float32)}
    for name, array in safetensors.numpy.load_file(folder / "model.safetensors").items():
        for ours in ("self.query", "self.key", "self.value", "output.dense"):
            name = name.replace(
                f"attention.{ours}", f"attention.attn.{ours.removeprefix('self.')[0]}"
            )
        name = name.replace("attention.output.", "attention.").replace("bert.", "mpnet.")
        arrays |= {} if "token_type" in name else {name: array}
    safetensors.numpy.save_file(arrays, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "mpnet", "relative_attention_num_buckets": 8}
    (folder / "config.json").write_text(json.dumps(config))
    pieces = (folder / "vocab.txt").read_text().replace("[CLS]", "<s>").replace("[SEP]", "</s>")
    (folder / "vocab.txt").write_text(pieces)
    return arrays


@pytest.mark.long
@pytest.mark.parametrize("xla", [False, True])
def test_the_family_from_the_docs_trains_predicts_and_exports(xla, pages, tmp_path, monkeypatch):
    arrays, tiny = write_mpnet(tmp_path / "mpnet"), str(tmp_path / "mpnet/tiny.gin")
    monkeypatch.setattr(base, "_BY_MODEL_TYPE", dict(base._BY_MODEL_TYPE))
    with pytest.raises(
        NqError, match="model_type 'mpnet', but the known families are albert, bert"
    ):
        recipe_of(tiny)

    documented("my_family.py", tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    params = ["import my_family", "MAX_STEPS=1", "Training.weight_decay=0.0", f"Hardware.xla={xla}"]
    command(
        "run",
        output_dir=tmp_path,
        gin_file=tiny,
        gin_param=[*params, f"Hardware.packing={xla}"],
        train=pages["train"],
        test=pages["test"],
    )
    model = tmp_path / "model"
    assert np.abs(weights_of(model)[BIAS] - arrays[f"mpnet.{BIAS}"]).max() > 5e-3
    assert (tmp_path / "submission.csv").exists()

    del sys.modules["my_family"]
    with pytest.raises(NqError, match="would run the module my_family"):
        open_model_folder(str(model))
    flags = {"format": "safetensors", "allow_imports": True}
    command("export", model_dir=model, output_dir=tmp_path / "out", **flags)
    del sys.modules["my_family"]
    assert safetensors.numpy.load_file(tmp_path / "out/model.safetensors").keys() == arrays.keys()
    config = json.loads((tmp_path / "out/config.json").read_text())
    assert (config["model_type"], config["relative_attention_num_buckets"]) == ("mpnet", 8)


class Gained(Transformer):
    def __init__(self, spec, vocabulary_size, name):
        super().__init__(spec, vocabulary_size, name)
        self.gain = self.add_weight("gain", [1], initializer="ones")

    def embed(self, *inputs):
        return super().embed(*inputs) * self.gain

    def named_weights(self):
        yield from super().named_weights()
        yield Weight(self.spec.model_family.gain_name, self.gain, (1,))


@configurable
class GainedBert(BertFamily):
    gain_name: str = GAIN

    NEW_WEIGHTS = (GAIN,)

    def make_layers(self, encoder, vocabulary_size, name):
        return Gained(encoder, vocabulary_size, name)


def load(tiny, *params):
    recipe = recipe_of(tiny, params=["Encoder.family=@GainedBert()", *params])
    model = QAModel(recipe.encoder, recipe.head, recipe.vocabulary().size)
    weights.load_pretrained(model)
    return model


def test_a_variant_is_bound_in_gin_and_only_its_new_weights_may_be_missing(tiny):
    assert load(tiny).encoder.gain.numpy() == [1]
    with pytest.raises(NqError, match=r"lacks the weight encoder\.other"):
        load(tiny, "GainedBert.gain_name='encoder.other'")
    assert recipe_of(tiny).encoder.family == "bert"


def test_a_weight_that_would_be_lost_is_refused(tiny):
    with pytest.raises(NqError, match=r"Gained\.named_weights must yield .*gain"):
        load(tiny, "GainedBert.gain_name='gain'")


def test_a_shipped_family_is_the_same_as_a_part_and_by_its_name():
    assert recipe_of(params=["Encoder.family=@BertFamily()"]) == recipe_of()
    with pytest.raises(NqError, match=r"Encoder\.family = @KeepRate\(\): Expected a Family"):
        recipe_of(params=["Encoder.family=@KeepRate()"])


def test_a_checkpoint_of_another_family_is_refused(checkpoints):
    recipe = recipe_of(
        str(checkpoints["roberta"] / "tiny.gin"), params=["Encoder.family=@BertFamily()"]
    )
    with pytest.raises(NqError, match=r"has family roberta, but Encoder\.family is bert"):
        recipe.encoder.check_files()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            "CONFIG_NAMES",
            r"gives no Encoder\.hidden_size; is its key in AlbertFamily\.CONFIG_NAMES",
        ),
        ("WEIGHT_NAMES", r"does AlbertFamily\.WEIGHT_NAMES cover encoder\.albert_layer_groups"),
    ],
)
def test_an_incomplete_table_of_names_is_named(table, message, checkpoints, monkeypatch):
    monkeypatch.setattr(AlbertFamily, table, {})
    with pytest.raises(NqError, match=message):
        recipe_of(str(checkpoints["albert"] / "tiny.gin")).encoder.check_files()
