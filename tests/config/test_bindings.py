"""A binding takes effect, or is pointed out, or is refused with its place."""

import shutil

import pytest

from nq.answers.decide import Decider
from nq.config.parts import Count, configurable
from nq.config.resolve import SHIPPED
from nq.data.windowing.segment import SlidingWindows
from nq.inference.model_folder import open_model_folder
from nq.modeling.heads.opening_tag import OpeningTagHead
from nq.modeling.model import QAModel
from nq.pipeline.run import load_run
from nq.recipes.loading import load
from nq.system.errors import NqError
from tests.builders import ENSEMBLES, RECIPES, ROOT, documented, recipe_of


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(text, name="mine.gin"):
        (tmp_path / name).write_text(text)
        return name

    return write


def test_squad_first_adds_to_the_default_however_it_is_named(monkeypatch, tmp_path):
    expected = load_run(["recipes/second_place.gin", "squad_first.gin"])
    copy = shutil.copy(SHIPPED / "squad_first.gin", tmp_path)
    monkeypatch.chdir(ROOT)
    for name in ("squad_first.gin", "gin/squad_first.gin", "./gin/../gin/squad_first.gin", copy):
        assert load_run([name]) == expected


def test_stages_without_an_encoder_are_explained(mine):
    with pytest.raises(NqError, match=r"no encoder is set: mine.gin:1 names the stages"):
        load_run([mine("Run.stages = [@Train()]")])


def test_a_binding_to_a_base_class_reaches_its_subclasses(capsys):
    params = ["Decoder.max_candidates=3", "SpanScorer.max_pieces=7"]
    recipe = recipe_of(
        "recipes/third_place.gin", params=[*params, "Thresholds.short_brings_long=True"]
    )
    assert type(recipe.decider.thresholds).__name__ == "FourThresholds"
    assert recipe.decider.thresholds.short_brings_long
    assert (recipe.decoder.max_candidates, recipe.head.spans.max_pieces) == (3, 7)
    assert not capsys.readouterr().err


def test_the_nearer_class_wins_within_a_file_and_a_later_file_beats_both(mine):
    lines = ["BestWindow.max_spans = 4", "Decoder.max_spans = 5"]
    for order in (lines, lines[::-1]):
        assert recipe_of(mine("\n".join(order))).decoder.max_spans == 4
    assert recipe_of("mine.gin", params=["Decoder.max_spans=6"]).decoder.max_spans == 6


def test_a_base_class_overrides_a_model_folder_s_setting(finished_run):
    folder = open_model_folder(str(finished_run / "model"), [], ["Decoder.max_candidates=2"])
    assert folder.recipe.decoder.max_candidates == 2


def test_a_subclass_s_own_default_yields_to_the_user_but_not_to_a_shipped_file():
    @configurable
    class ShortSteps(SlidingWindows):
        stride: Count = 100

    params = ["Recipe.segmenter=@ShortSteps()", "PREDICT_STRIDE=9"]
    assert recipe_of(params=params).segmenter == ShortSteps(stride=100, predict_stride=9)
    assert recipe_of(params=[*params, "STRIDE=50"]).segmenter.stride == 50


def test_the_head_from_the_docs_takes_the_recipe_s_settings_and_types(tiny, tmp_path, monkeypatch):
    documented("my_head.py", tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    params = ["import my_head", "Recipe.head=@TwoLayerHead()", "Head.types=@FiveTypes()"]
    recipe = recipe_of(
        "recipes/second_place_published.gin", tiny, params=[*params, "StartEnd.max_pieces=7"]
    )
    assert recipe.head.short_needs_tag and recipe.head.spans.max_pieces == 7
    assert "type_outputs" in QAModel(recipe.encoder, recipe.head, 300).head_layers


def test_a_head_that_leaves_its_types_out_is_told_so(tiny):
    @configurable
    class Typeless(OpeningTagHead):
        def call(self, layers, hidden, features):
            return self.spans.call(layers, hidden, features)

    recipe = recipe_of(tiny, params=["Recipe.head=@Typeless()", "Head.types=@FiveTypes()"])
    with pytest.raises(NqError, match=r"Typeless.types is set, but Typeless.call gives no logits"):
        QAModel(recipe.encoder, recipe.head, 300)


@pytest.mark.parametrize(
    ("line", "notice"),
    [
        ("KeepRate.rate = 0.3", "no KeepRate is in use"),
        ("Combiner.weights = [1.0]", "no Combiner is in use"),
        ("checkpoint_encoder.weights = 'other'", "no checkpoint_encoder is in use"),
    ],
)
def test_a_file_s_binding_to_an_unused_part_is_pointed_out(line, notice, mine, capsys):
    load_run([mine(f"EPOCHS = 1\n{line}")])
    assert capsys.readouterr().err == f"Notice: mine.gin:2 has no effect: {notice}\n"


@pytest.mark.parametrize(
    ("params", "notice"),
    [
        (["WordPiece.lower_case=False"], "has no effect: WordPiece.lower_case is True"),
        (["Encoder.weights='/other'"], "has no effect: Encoder.weights is '/"),
        (["Training.epochs=3", "EPOCHS=4"], "EPOCHS=4 has no effect: no part in use takes"),
    ],
)
def test_so_is_one_that_is_overruled(params, notice, tiny, capsys):
    load_run([tiny], params)
    assert notice in capsys.readouterr().err


def test_so_is_a_setting_of_training_where_nothing_trains(capsys):
    load_run(["recipes/zero_shot.gin"], ["EPOCHS=3"])
    assert (
        capsys.readouterr().err == "Notice: Training.epochs has no effect, since no stage trains\n"
    )


@pytest.mark.long
@pytest.mark.parametrize("name", RECIPES + ENSEMBLES)
def test_a_recipe_is_quiet_as_a_user_s_own_file(name, mine, capsys):
    own = mine((SHIPPED / name).read_text())
    load_run([own])
    load_run(
        [name, "encoders/minilm.gin"], ["Recipe.augmenters=[]", "MAX_LENGTH=512", "STRIDE=128"]
    )
    load(Decider, [own])
    assert not capsys.readouterr().err


def test_a_whole_number_may_be_written_with_an_exponent():
    run = load_run([], ["TRAIN_POSITIONS=5e8"])
    assert repr(run) == repr(load_run([], ["TRAIN_POSITIONS=500000000"]))


DOUBLING = "\n".join(f"A{n} = [%A{n + 1}, %A{n + 1}]" for n in range(60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nEPOCHS = 1.5", r"mine.gin:2: Training.epochs = 1.5: Expected `int`"),
        ("EPOCHS = %EPOCHS", "mine.gin:1: %EPOCHS refers to itself"),
        ("EPOCHS = %SEED\nSEED = [%EPOCHS]", r"mine.gin:\d: %\w+ refers to itself"),
        ("Decider.rules = [@Decider()]", r"mine.gin:1: @Decider\(\) refers to itself"),
        (f"SEED = %A0\nA60 = 1\n{DOUBLING}", r"mine.gin:\d+: %A\d+ grows to over 100,000"),
        ("include './mine.gin'", "mine.gin: includes itself"),
        ("\ninclude 'other.gin'", "mine.gin:2: other.gin: no such gin file"),
        ("SEED = " + "[" * 3000, "mine.gin:1: "),
        ("SEED = 1e400", "mine.gin:1: the value is not a finite"),
        ("SEED = {[]: 1}", "mine.gin:1: cannot be read as gin"),
        ("SEED = 1\0", "mine.gin:1: "),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_cannot_be_resolved_is_one_line(text, message, mine):
    with pytest.raises(NqError, match=message):
        load_run([mine(text)])


def test_includes_that_double_at_each_level_are_refused(mine):
    for level in range(40):
        mine(f"include '{level + 1}.gin'\n" * 2, f"{level}.gin")
    mine("EPOCHS = 1", "40.gin")
    with pytest.raises(NqError, match=r"0.gin: its includes are too many"):
        load_run(["0.gin"])
    assert recipe_of("35.gin").training.epochs == 1
