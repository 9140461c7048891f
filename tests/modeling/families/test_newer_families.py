"""DistilBERT, XLM-R, ELECTRA, DeBERTa-v3 and ModernBERT. test_reference.py has their arithmetic."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

from nq.config.resolve import SHIPPED
from nq.modeling import weights
from nq.modeling.families.modernbert import ModernBertFamily
from nq.modeling.model import QAModel
from nq.system.errors import NqError
from nq.training.loop import Trainer
from tests.builders import command, interrupted_at, recipe_of, untrained_folder, weights_of
from tests.tiny_checkpoints import NEWER_FAMILIES, WIDTH, write_checkpoint


def changed(folder, family, **config):
    write_checkpoint(folder, family)
    config = json.loads((folder / "config.json").read_text()) | config
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder / "tiny.gin")


def loaded(recipe, precision="float32"):
    model = QAModel(recipe.encoder, recipe.head, recipe.vocabulary().size, precision=precision)
    weights.load_pretrained(model)
    return model


@pytest.mark.long
@pytest.mark.parametrize("family", NEWER_FAMILIES)
def test_packed_compiled_and_in_bfloat16_it_gives_each_windows_own_logits(family, checkpoints):
    recipe = recipe_of(str(checkpoints[family] / "tiny.gin"))
    lengths, offsets = np.array([[21], [25], [40]]), np.int32([[0], [21], [48]])
    roles = (np.arange(48) < lengths).astype(np.int32)
    ids = np.random.default_rng(0).integers(5, 99, roles.shape, np.int32) * roles
    features = {"input_ids": ids, "roles": roles, "offset": offsets}

    def packed(model):
        return tf.function(lambda given: model(given, packed_rows=2), jit_compile=True)(features)

    model = loaded(recipe)
    exact, rounded = packed(model)["start"], packed(loaded(recipe, "bfloat16"))["start"]
    for row, (length,) in enumerate(lengths):
        alone = model({name: one[row : row + 1, :length] for name, one in features.items()})
        np.testing.assert_allclose(exact[row, :length], alone["start"][0], atol=1e-5)
    assert 0 < np.abs(rounded - exact).max() < 0.05


@pytest.mark.long
@pytest.mark.parametrize(
    ("family", "recipe", "xla"),
    [
        ("distilbert", "second_place", False),
        ("xlm-roberta", "third_place", False),
        ("electra", "sixth_place", False),
        ("deberta-v2", "best_v2", False),
        ("modernbert", "whole_page", False),
        *(pytest.param(one, "best_v2", True, marks=pytest.mark.slow) for one in NEWER_FAMILIES),
        pytest.param("modernbert", "whole_page", True, marks=pytest.mark.slow),
    ],
)
def test_it_resumes_exactly_in_bfloat16(family, recipe, xla, checkpoints, pages, tmp_path, capsys):
    params = ["MAX_STEPS=3", "CHECKPOINT_EVERY=1", "BATCH_SIZE=4", f"Hardware.xla={xla}"]
    params += ["Hardware.precision='bfloat16'", "Hardware.gradient_checkpointing=True"]
    gin = [f"recipes/{recipe}.gin", checkpoints[family] / "tiny.gin"]
    flags = {"gin_file": gin, "gin_param": params, "train": pages["train"], "max_examples": 30}
    command("run", output_dir=tmp_path / "whole", test=pages["test"], **flags)
    with interrupted_at(Trainer, "train", 3):
        command("run", output_dir=tmp_path / "broken", **flags)
    command("run", output_dir=tmp_path / "broken", **flags)
    assert "Resuming from step 2" in capsys.readouterr().out
    trained = weights_of(tmp_path / "whole/model")
    np.testing.assert_equal(weights_of(tmp_path / "broken/model"), trained)
    for weight in loaded(recipe_of(*map(str, gin))).encoder_weights():
        if not weight.name.endswith("key.bias"):  # Softmax ignores it.
            assert set(trained[weight.name].ravel()) != set(weight.variable.numpy().ravel())


@pytest.mark.parametrize("family", NEWER_FAMILIES)
def test_an_export_has_the_checkpoints_own_names_and_starts_a_new_run(
    family, checkpoints, tmp_path
):
    tiny, out = str(checkpoints[family] / "tiny.gin"), tmp_path / "out"
    folder = untrained_folder(tmp_path / "model", ["recipes/best.gin", tiny])
    command("export", model_dir=folder, output_dir=out, format="safetensors")
    before, after = (
        safetensors.numpy.load_file(one / "model.safetensors") for one in (checkpoints[family], out)
    )
    after = {name: array for name, array in after.items() if "roberta.pooler" not in name}
    assert after.keys() == {n for n in before if family != "modernbert" or "qa_outputs" not in n}
    for name, array in after.items():
        np.testing.assert_equal(array[: len(before[name])], before[name])
    again = recipe_of(tiny, params=[f"checkpoint_encoder.weights='{out}'"]).encoder
    again.check_files()
    assert again.family == recipe_of(tiny).encoder.family


def test_the_first_layers_alone_are_loaded_run_and_exported(checkpoints, tmp_path):
    gin = [str(checkpoints["modernbert"] / "tiny.gin")]
    folder = untrained_folder(tmp_path / "model", gin, ["Encoder.first_layers=1"])
    assert {name.split(".")[2] for name in weights_of(folder) if ".layer." in name} == {"0"}
    command("export", model_dir=folder, output_dir=tmp_path / "out", format="safetensors")
    assert json.loads((tmp_path / "out/config.json").read_text())["num_hidden_layers"] == 1
    with pytest.raises(NqError, match=r"Encoder\.first_layers = 3: .* has 2"):
        recipe_of(*gin, params=["Encoder.first_layers=3"])


KNOWN = "albert, bert, deberta-v2, distilbert, electra, modernbert, roberta, xlm-roberta"


def test_an_unknown_family_is_refused_with_the_known_ones(tmp_path):
    tiny = changed(tmp_path / "t5", "bert", model_type="t5")
    message = rf"t5/config\.json: has the model_type 't5', but the known families are {KNOWN};"
    with pytest.raises(NqError, match=message):
        recipe_of(tiny)
    with pytest.raises(NqError, match=message):
        recipe_of(params=[f"Encoder.weights='{tmp_path}/t5'"]).encoder.check_files()


@pytest.mark.parametrize(
    ("family", "config", "message"),
    [
        ("deberta-v2", {"conv_kernel_size": 3}, "conv_kernel_size 3, but DebertaV3Family needs 0"),
        ("deberta-v2", {"pos_att_type": ["c2p"]}, r"pos_att_type \['c2p'\]"),
        ("deberta-v2", {"share_att_key": False}, "share_att_key False"),
        ("electra", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("bert", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("bert", {"is_decoder": True}, "is_decoder True, but BertFamily needs False"),
        ("bert", {"quantization_config": {"load_in_8bit": True}}, "quantization_config"),
        ("electra", {"is_decoder": True}, "is_decoder"),
        ("albert", {"num_hidden_groups": 2}, "num_hidden_groups 2"),
        ("albert", {"inner_group_num": 2}, "inner_group_num 2"),
        ("albert", {"position_embedding_type": "relative_key_query"}, "position_embedding_type"),
        *(
            (family, {name: value}, f"{name} {value}")
            for family in ("roberta", "xlm-roberta")
            for name, value in {"pad_token_id": 0, "type_vocab_size": 2, "is_decoder": True}.items()
        ),
        ("modernbert", {"mlp_bias": True}, "mlp_bias True"),
        ("modernbert", {"layer_types": ["sliding_attention"] * 2}, "layer_types in which"),
        ("modernbert", {"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, "the rope"),
    ],
)
def test_a_variant_that_would_be_computed_wrongly_is_refused(family, config, message, tmp_path):
    with pytest.raises(NqError, match=rf"config\.json: has {message}"):
        recipe_of(changed(tmp_path / "one", family, **config))


def test_both_spellings_of_modernberts_config_are_read():
    old = {"global_attn_every_n_layers": 2, "global_rope_theta": 5.0, "local_rope_theta": None}
    kinds = ["full_attention", "sliding_attention"]
    new = {"layer_types": kinds * 2, "rope_parameters": {k: {"rope_theta": 5.0} for k in kinds}}
    wanted = old | {"local_rope_theta": 5.0}
    assert ModernBertFamily.own_settings(old) == ModernBertFamily.own_settings(new) == wanted


def test_another_tasks_classifier_is_left_out_with_a_notice(checkpoints, tmp_path, capsys):
    folder = shutil.copytree(checkpoints["distilbert"], tmp_path / "sentiment")
    arrays = safetensors.numpy.load_file(folder / "model.safetensors")
    arrays |= {"classifier.weight": np.ones([2, WIDTH]), "classifier.bias": np.ones(2)}
    safetensors.numpy.save_file(arrays, folder / "model.safetensors")
    params = [f"checkpoint_encoder.weights='{folder}'"]
    model = loaded(recipe_of("recipes/best.gin", str(folder / "tiny.gin"), params=params))
    assert model.head_layers["classifier"].bias.numpy() == [0]
    assert "its classifier has another shape, and is not used" in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("name", "millions"),  # as published, without the embeddings of positions
    {
        "distilbert_base": 66,
        "distilbert_base_cased_squad": 65,
        "xlm_roberta_base": 278,
        "xlm_roberta_large": 559,
        "electra_small": 13.5,
        "electra_base": 109,
        "electra_large": 334,
        "deberta_v3_xsmall": 22 + 48,
        "deberta_v3_small": 44 + 98,
        "deberta_v3_base": 86 + 98,
        "deberta_v3_large": 304 + 131,
        "modernbert_base": 149,
        "modernbert_large": 395,
    }.items(),
)
def test_a_shipped_size_has_its_published_count_of_weights(name, millions):
    encoder = recipe_of(str(SHIPPED / f"encoders/{name}.gin")).encoder
    assert encoder.num_parameters / 1e6 == pytest.approx(millions, rel=0.015)
