"""A ranker beside the encoder, and a head that starts as no change to either checkpoint."""

import shutil

import numpy as np
import pytest
import safetensors.numpy
from scipy.special import logsumexp, softmax

from nq.data.readers import synthetic
from nq.data.windowing.windows import Role
from nq.modeling import packing, weights
from nq.modeling.model import QAModel
from nq.system.errors import NqError
from tests.builders import command, recipe_of, untrained_folder, weights_of
from tests.exporting.test_export import assert_serves_as_it_predicts
from tests.tiny_checkpoints import write_small_ranker

RECIPE = "recipes/best_v2.gin"
IDS = np.random.default_rng(0).integers(50, 100, (2, 12), dtype=np.int32)
ROLES = np.tile([Role.NO_ANSWER, *[Role.REAL] * 3, *[15] * 8], (2, 1)).astype(np.int32)
FEATURES = {"input_ids": IDS, "roles": ROLES}


@pytest.fixture(scope="module")
def ranker(checkpoints, tmp_path_factory):
    return write_small_ranker(tmp_path_factory.mktemp("small") / "ranker", checkpoints["bert"])


def started(*gin_files, params=()):
    recipe = recipe_of(*map(str, gin_files), params=params)
    model = QAModel(recipe.encoder, recipe.head, recipe.vocabulary().size, ranker=recipe.ranker)
    weights.load_pretrained(model)
    return model


def is_here(logits):
    return logsumexp(logits["type"][:, 1:], axis=1) - logits["type"][:, 0]


def own_logit(ranker, tiny):
    params = [f"checkpoint_encoder.weights={str(ranker)!r}", "CandidateHead.types=@Relevance()"]
    return is_here(started("recipes/best.gin", tiny, params=params)(FEATURES))


def test_before_training_a_window_scores_by_the_readers_spans_and_the_rankers_logit(tiny, ranker):
    reader = started("recipes/reader.gin", tiny, params=["SlidingWindows.overlap=0"])(FEATURES)
    by_spans = sum(logsumexp(reader[edge][:, 4:], axis=1, b=1 / 8) for edge in ("start", "end")) / 2
    alone = started(RECIPE, tiny)(FEATURES)
    np.testing.assert_allclose(is_here(alone), by_spans, atol=1e-5)
    both = started(RECIPE, tiny, ranker / "ranker.gin")(FEATURES)
    np.testing.assert_allclose(is_here(both), by_spans + own_logit(ranker, tiny), atol=1e-5)
    np.testing.assert_allclose(both["start"], reader["start"], atol=1e-5)
    yes, no, short, long = softmax(both["type"][0, 1:])
    assert short > long > 10 * (yes + no)


def test_packed_windows_get_their_own_rankers_logit(tiny, ranker):
    model = started(RECIPE, tiny, ranker / "ranker.gin")
    padded = {name: np.pad(values, [(0, 0), (0, 20)]) for name, values in FEATURES.items()}
    packed = model(padded | {packing.OFFSET: np.int32([[12], [0]])}, packed_rows=1)
    np.testing.assert_allclose(packed["type"], model(FEATURES)["type"], atol=1e-5)


@pytest.mark.parametrize(
    ("setting", "is_kept"),
    [
        ("encoders/bert_base.gin", True),
        ("encoders/distilbert_base_squad.gin", True),
        ("Encoder.dropout=0.0", True),
        ("encoders/minilm.gin", False),  # no larger
        ("demo.gin", False),
        ("encoders/bert_large_wwm_cased.gin", False),  # other pieces
        ("encoders/roberta_large.gin", False),
        ("encoders/modernbert_base.gin", False),
        ("CandidateHead.types=@TwoTypes()", False),  # no logit to add to
    ],
)
def test_the_ranker_is_left_out_where_it_cannot_help(setting, is_kept):
    files, params = ([], [setting]) if "=" in setting else ([setting], [])
    recipe = recipe_of(RECIPE, *files, params=params)
    rankers = [encoder.weights for encoder in recipe.encoders[1:]]
    assert rankers == ["cross-encoder/ms-marco-MiniLM-L6-v2"] * is_kept


def test_it_takes_its_share_of_a_budget():
    assert recipe_of(RECIPE).position_cost == 1 + (6 * 384**2) / (24 * 1024**2)


def test_another_vocabulary_of_the_same_size_is_refused_before_any_work(
    tiny, ranker, pages, tmp_path
):
    other = shutil.copytree(ranker, tmp_path / "other")
    pieces = (other / "vocab.txt").read_text().split("\n")
    pieces[60], pieces[61] = pieces[61], pieces[60]
    (other / "vocab.txt").write_text("\n".join(pieces))
    flags = {"gin_file": [RECIPE, tiny, ranker / "ranker.gin"], "train": pages["train"]}
    with pytest.raises(NqError, match=r"another vocabulary than the ranker.*Recipe.ranker=None"):
        command("run", gin_param=f"Ranker.weights='{other}'", output_dir=tmp_path / "run", **flags)
    assert not (tmp_path / "run/records").exists()

    start = untrained_folder(tmp_path / "start", [RECIPE, tiny])
    flags |= {"init_from": start, "output_dir": tmp_path / "run"}
    with pytest.raises(NqError, match="another vocabulary than the ranker"):
        command("run", gin_param=f"Ranker.weights='{other}'", **flags)


def test_a_checkpoint_with_no_ranking_layer_is_refused(tiny, ranker, tmp_path):
    other = shutil.copytree(ranker, tmp_path / "other")
    arrays = safetensors.numpy.load_file(other / "model.safetensors")
    del arrays["classifier.weight"]
    safetensors.numpy.save_file(arrays, other / "model.safetensors")
    recipe = recipe_of(
        RECIPE, tiny, str(ranker / "ranker.gin"), params=[f"Ranker.weights='{other}'"]
    )
    with pytest.raises(NqError, match="is no ranker"):
        recipe.check_checkpoints()


def test_it_is_trained_stored_and_left_out_of_an_exported_checkpoint(tiny, ranker, pages, tmp_path):
    def run(name, *gin_files, **flags):
        flags |= {"gin_file": [RECIPE, tiny, *gin_files], "gin_param": "MAX_STEPS=2"}
        command("run", train=pages["train"], output_dir=tmp_path / name, **flags)
        return tmp_path / name / "model"

    copy = shutil.copytree(ranker, tmp_path / "copy")
    (copy / "ranker.gin").write_text(
        (ranker / "ranker.gin").read_text().replace(str(ranker), str(copy))
    )
    without = run("without")
    model = run("with", copy / "ranker.gin", init_from=without)
    start, trained = safetensors.numpy.load_file(copy / "model.safetensors"), weights_of(model)
    change = abs(trained["ranker.classifier.weight"] - start["classifier.weight"]).max()
    assert 0 < change < 0.1

    shutil.rmtree(copy)  # The folder is whole.
    command("predict", model_dir=model, input=pages["test"], output_dir=tmp_path / "answers")
    with pytest.raises(NqError, match="a trained model cannot change R"):
        flags = {"input": pages["test"], "output_dir": tmp_path / "answers"}
        command("predict", model_dir=model, gin_param="Recipe.ranker=None", **flags)
    command("export", model_dir=model, format="safetensors", output_dir=tmp_path / "exported")
    exported = safetensors.numpy.load_file(tmp_path / "exported/model.safetensors")
    assert "qa_outputs.weight" in exported and not any("ranker" in name for name in exported)
    assert weights_of(run("again", init_from=model)).keys() == weights_of(without).keys()


@pytest.mark.long
def test_a_saved_model_serves_it(tiny, ranker, tmp_path):
    model = untrained_folder(tmp_path / "model", [RECIPE, tiny, str(ranker / "ranker.gin")])
    assert "ranker.classifier.weight" in weights_of(model)
    assert_serves_as_it_predicts(model, list(synthetic.generate(4, seed=0)), tmp_path / "served")
