import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from official.nlp.modeling import layers

from nq.modeling import weights
from nq.modeling.model import QAModel
from nq.system.errors import NqError
from tests.builders import recipe_of
from tests.tiny_checkpoints import FAMILIES, write_checkpoint

IDS = np.random.default_rng(0).integers(50, 100, (2, 12), dtype=np.int32)
FEATURES = {"input_ids": IDS, "roles": np.ones_like(IDS)}


def load(folder, *params):
    recipe = recipe_of(str(folder / "tiny.gin"), params=params)
    model = QAModel(recipe.encoder, recipe.head, recipe.vocabulary().size, recipe.partner)
    weights.load_pretrained(model)
    return model


def hidden(model):
    return model.encoder(IDS, 0 * IDS, np.arange(12)[None], IDS[:, None] > 0).numpy()


@pytest.fixture
def edit(checkpoints, tmp_path):
    def edit(change):
        folder = tmp_path / "edited"
        write_checkpoint(folder, "bert")
        arrays = safetensors.numpy.load_file(folder / "model.safetensors")
        safetensors.numpy.save_file(change(arrays), folder / "model.safetensors")
        return folder

    return edit


@pytest.mark.parametrize("family", FAMILIES)
def test_every_weight_is_loaded_and_survives_saving(family, checkpoints, tmp_path):
    model = load(checkpoints[family])
    named = [*model.encoder_weights(), *model.head_weights()]
    assert len(named) == len(model.trainable_variables)
    assert all(np.any(weight.variable.numpy()) for weight in model.encoder_weights())
    weights.save(model, str(tmp_path / "weights"))
    content = (tmp_path / "weights").read_bytes()
    assert content == safetensors.numpy.save(safetensors.numpy.load(content))
    again = QAModel(model.spec, model.head, model.encoder.words.embeddings.shape[0], seed=9)
    weights.load(again, str(tmp_path / "weights"))
    np.testing.assert_equal(again(FEATURES)["long"].numpy(), model(FEATURES)["long"].numpy())


def test_qa_outputs_inherits_the_squad_head(checkpoints):
    arrays = safetensors.numpy.load_file(checkpoints["bert"] / "model.safetensors")
    model = load(checkpoints["bert"])
    expected = hidden(model) @ arrays["qa_outputs.weight"][1] + arrays["qa_outputs.bias"][1]
    np.testing.assert_allclose(model(FEATURES)["end"], expected, atol=1e-5)


def test_the_block_computes_what_model_gardens_does(checkpoints):
    block = load(checkpoints["bert"]).encoder.blocks[0]
    inputs = tf.random.stateless_normal([2, 5, 16], [1, 2])
    mask = np.float32([[1] * 5, [1, 1, 1, 0, 0]])
    theirs = layers.TransformerEncoderBlock(2, 32, tf.nn.gelu, norm_epsilon=1e-12)
    given = [inputs, np.tile(mask[:, None], [1, 5, 1])]
    theirs(given)
    theirs.set_weights(block.get_weights())  # The same order and shapes, which checkpoints store.
    ours = block(inputs, (mask[:, None, None] - 1) * 1e4)
    np.testing.assert_allclose(ours, theirs(given), atol=1e-5)


def test_padding_changes_nothing_and_dropout_follows_its_seed(checkpoints):
    model = load(checkpoints["bert"])
    padded = {name: np.pad(values, [(0, 0), (0, 5)]) for name, values in FEATURES.items()}
    np.testing.assert_allclose(model(padded)["start"][:, :12], model(FEATURES)["start"], atol=1e-5)
    first, same, other = (model(FEATURES, tf.constant([n, 0]))["start"].numpy() for n in (1, 1, 2))
    assert np.array_equal(first, same) and not np.allclose(first, other)


def test_gamma_and_beta_are_layer_norm_weights(checkpoints, edit):
    def old_name(name):
        return name.replace("LayerNorm.weight", "LayerNorm.gamma").replace(
            "LayerNorm.bias", "LayerNorm.beta"
        )

    folder = edit(lambda arrays: {old_name(name): array for name, array in arrays.items()})
    np.testing.assert_equal(hidden(load(folder)), hidden(load(checkpoints["bert"])))


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        (
            "bert.encoder.layer.0.output.dense.bias",
            None,
            "lacks the weight encoder.layer.0.output.dense.bias",
        ),
        (
            "bert.encoder.layer.0.output.dense.weight",
            (32, 16),
            r"has shape \(32, 16\), but the model needs \(16, 32\)",
        ),
        ("bert.embeddings.word_embeddings.weight", (7, 16), "word_embeddings.weight has shape"),
        ("qa_outputs.bias", None, "lacks the weight qa_outputs.bias"),
        ("qa_outputs.weight", (3, 16), "qa_outputs.weight has shape"),
    ],
)
def test_a_missing_or_misshapen_weight_is_an_error(edit, name, shape, message):
    def change(arrays):
        del arrays[name]
        return arrays | ({name: np.zeros(shape, np.float32)} if shape else {})

    with pytest.raises(NqError, match=message):
        load(edit(change))


def test_a_wrong_number_of_heads_is_an_error_though_the_shapes_fit(checkpoints, tmp_path):
    folder = shutil.copytree(checkpoints["bert"], tmp_path / "copy")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_attention_heads": 4}))
    spec = recipe_of(str(checkpoints["bert"] / "tiny.gin")).encoder
    with pytest.raises(NqError, match=r"has num_heads 4, but Encoder.num_heads is 2"):
        type(spec)(**dict(spec.settings()) | {"weights": str(folder)}).check_against_checkpoint()


@pytest.mark.parametrize("join", ["weighted_sum", "product", "concatenation", "weights"])
def test_two_encoders_are_joined(join, checkpoints, tmp_path):
    folders = checkpoints["bert"], write_checkpoint(tmp_path / "other", "bert", seed=1)
    first, second = map(load, folders)
    partner = [
        "Recipe.partner=@Partner()",
        f"Partner.join={join!r}",
        "Partner.encoder=@other/checkpoint_encoder()",
    ]
    model = load(folders[0], *partner, f"other/checkpoint_encoder.weights={str(folders[1])!r}")
    a, b = hidden(first), hidden(second)
    if join == "weights":
        a, b, mixed = (one.encoder.norm.gamma.numpy() for one in (first, second, model))
        np.testing.assert_allclose(mixed, 0.8 * a + 0.2 * b, atol=1e-6)
        return
    joined = {
        "weighted_sum": 0.8 * a + 0.2 * b,
        "product": a * b,
        "concatenation": np.concatenate([a, b], -1),
    }
    expected = model.head_layers["long_outputs"](joined[join])[..., 0]
    np.testing.assert_allclose(model(FEATURES)["long"], expected, atol=1e-5)


@pytest.mark.parametrize("shares", [True, False])
def test_rows_share_their_dropout_masks_unless_told_not_to(shares, tiny):
    recipe = recipe_of(tiny, params=[f"Encoder.shares_dropout={shares}"])
    model = QAModel(recipe.encoder, recipe.head, recipe.vocabulary().size)
    weights.load_pretrained(model)
    same_twice = {"input_ids": tf.tile([[5, 6, 7, 8]], [2, 1]), "roles": tf.ones([2, 4], tf.int32)}
    first, second = model(same_twice, tf.constant([1, 2]))["start"].numpy()
    assert np.allclose(first, second, atol=1e-6) == shares
