"""The shipped recipes, and the macros that reach into them."""

import pytest

from nq.config import describe, resolve
from nq.pipeline.run import load_run
from nq.recipes.recipe import Recipe
from tests.builders import ENSEMBLES, RECIPES, recipe_of

MACROS = {
    "BATCH_SIZE": (7, lambda r: r.training.batch_size),
    "ACCUMULATION_STEPS": (3, lambda r: r.training.accumulation_steps),
    "LEARNING_RATE": (0.5, lambda r: r.training.learning_rate),
    "EPOCHS": (9, lambda r: r.training.epochs),
    "MAX_STEPS": (11, lambda r: r.training.max_steps),
    "MAX_LENGTH": (128, lambda r: r.max_length),
    "STRIDE": (40, lambda r: r.segmenter.stride),
    "PREDICT_STRIDE": (50, lambda r: r.segmenter.predict_stride),
    "CHECKPOINT_EVERY": (13, lambda r: r.training.checkpoint_every),
    "SEED": (5, lambda r: r.seed),
}


def test_the_default_is_the_second_place_on_bert_large():
    assert load_run() == load_run(["recipes/second_place.gin"])
    assert recipe_of().encoder.weights.endswith("whole-word-masking-finetuned-squad")
    assert recipe_of("squad_first.gin") == recipe_of()


@pytest.mark.parametrize("name", RECIPES + ENSEMBLES)
def test_macros_and_an_encoder_file_reach_every_stage(name):
    settings = [f"{macro}={value}" for macro, (value, _) in MACROS.items()]
    for stage in load_run([name, "encoders/minilm.gin"], settings).training_stages:
        assert all("MiniLM" in encoder.weights for encoder in stage.recipe.encoders)
        assert [read(stage.recipe) for _, read in MACROS.values()] == [
            v for v, _ in MACROS.values()
        ]


@pytest.mark.parametrize("name", RECIPES + ENSEMBLES)
def test_a_recipe_written_as_gin_builds_itself_again(name, tmp_path):
    for stage in load_run([name]).training_stages:
        (tmp_path / "config.gin").write_text(describe.gin_text(stage.recipe))
        assert (
            resolve.build(Recipe, resolve.read_file(str(tmp_path / "config.gin"))) == stage.recipe
        )


def test_members_keep_their_own_settings():
    stages = load_run(["ensembles/eighth_place.gin"], ["SEED=3"]).training_stages
    assert [stage.recipe.training.batch_size for stage in stages] == [48, 24, 15]
    assert len({stage.recipe.random_seed for stage in stages}) == 3
