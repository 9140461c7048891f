from pathlib import Path

import numpy as np
import pytest

from nq.answers.rules import TypeRule
from nq.config.resolve import gin_arguments
from nq.data.records.augment import Crop
from nq.data.records.sampling import EmptyShare, KeepRate
from nq.modeling.heads.answer_types import FiveTypes
from nq.modeling.heads.opening_tag import OpeningTagHead
from nq.system.errors import NqError
from tests.builders import recipe_of


def built(gin_files, gin_params):
    paths, lines = gin_arguments(gin_files, gin_params)
    return recipe_of(*paths, params=lines)


def test_one_file_or_line_needs_no_list():
    assert gin_arguments(Path("a.gin"), "EPOCHS=1") == (["a.gin"], ["EPOCHS=1"])


def test_values_need_no_quotes():
    weights = "it's a \\ folder\n@Crop()"
    values = {"EPOCHS": np.int64(3), "Encoder.weights": weights, "Recipe.augmenters": []}
    recipe = built((), values | {"Recipe.sampler": "@KeepRate()"})
    assert (recipe.training.epochs, recipe.encoder.weights) == (3, weights)
    assert (recipe.augmenters, recipe.sampler) == ((), KeepRate())


def test_gin_configures_a_class_and_leaves_an_instance_as_it_is(tmp_path):
    (path := tmp_path / "own.gin").write_text("EmptyShare.share = 0.25")
    assert built(path, {"Recipe.sampler": EmptyShare}).sampler.share == 0.25
    assert built(path, {"Recipe.sampler": EmptyShare()}).sampler == EmptyShare()


def test_instances_may_nest_and_repeat(capsys):
    head = OpeningTagHead(types=FiveTypes(), candidate_starts_only=False)
    rules = (TypeRule(long_vetoes_short=True), TypeRule(long_vetoes_short=False))
    recipe = built((), {"Recipe.head": head, "Decider.rules": rules})
    assert (recipe.head, recipe.decider.rules) == (head, rules)
    assert not capsys.readouterr().err


class Undecorated(Crop):
    pass


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"Recipe.augmenters": [Undecorated]}, "Undecorated needs @configurable"),
        ({"EPOCHS": {1}}, r"EPOCHS is \{1\}, but must be a number"),
        ([{"EPOCHS": 1}], "give lines of gin, or one dict"),
    ],
)
def test_what_gin_cannot_take_is_named(params, message):
    with pytest.raises(NqError, match=message):
        gin_arguments((), params)
