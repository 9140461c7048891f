"""--init_from takes the encoder from its model folder."""

import dataclasses
import shutil

import numpy as np
import pytest

from nq.inference.model_folder import open_model_folder
from nq.pipeline.run import load_run, starting_settings
from nq.system.errors import NqError
from tests import tiny_checkpoints
from tests.builders import command, untrained_folder, weights_of

pytestmark = pytest.mark.eager
SMALL = ["MAX_LENGTH=48", "STRIDE=16", "MAX_STEPS=1", "LEARNING_RATE=1e-30", "BATCH_SIZE=4"]
WEIGHT = "encoder.layer.0.output.dense.weight"


def shared_model(folder, family, params=()):
    """As from a colleague: the checkpoint that it was made from is not here."""
    checkpoint = tiny_checkpoints.write_checkpoint(folder / "checkpoint", family)
    model = untrained_folder(folder / "start", [str(checkpoint / "tiny.gin")], params)
    shutil.rmtree(checkpoint)
    return model


@pytest.mark.parametrize("family", ["bert", "roberta", "modernbert"])
def test_a_run_needs_no_encoder_file_and_no_checkpoint(family, pages, tmp_path, capsys):
    start = shared_model(tmp_path, family)
    flags = {"output_dir": tmp_path / "run", "train": pages["dev"], "gin_param": SMALL}
    command("run", init_from=start, **flags)
    said = capsys.readouterr().err
    assert said.count("Notice") == 1 and "the encoder is that of" in said
    model = tmp_path / "run/model"
    assert (
        open_model_folder(str(model)).recipe.encoder == open_model_folder(str(start)).recipe.encoder
    )
    np.testing.assert_equal(weights_of(model)[WEIGHT], weights_of(start)[WEIGHT])
    assert str(start) not in (model / "config.gin").read_text()

    command("run", init_from=shutil.move(start, tmp_path / "moved"), **flags)
    assert "is trained already" in capsys.readouterr().out


def test_records_are_made_for_it_and_then_trained_on(tiny, pages, tmp_path):
    flags = {"gin_file": tiny, "gin_param": SMALL}
    start, records = shared_model(tmp_path, "roberta"), tmp_path / "records"
    command("create_tfrecords", input=pages["dev"], output_dir=tmp_path / "other", **flags)
    flags |= {"init_from": start}
    with pytest.raises(NqError, match=r"made for another tokenizer.*--init_from"):
        command("train", records_dir=tmp_path / "other", model_dir=tmp_path / "model", **flags)
    command("create_tfrecords", input=pages["dev"], output_dir=records, **flags)
    command("train", records_dir=records, model_dir=tmp_path / "model", **flags)
    np.testing.assert_equal(weights_of(tmp_path / "model")[WEIGHT], weights_of(start)[WEIGHT])


def recipe_from(start, gin_files, params=()):
    return load_run(*starting_settings(str(start), gin_files, params, None, False)).stages[0].recipe


def test_its_partner_and_its_casing_come_too_and_the_runs_dropout_holds(tiny, tmp_path):
    params = ["Recipe.partner=@Partner()", "checkpoint_encoder.lower_case=False"]
    start = shared_model(tmp_path, "bert", params)
    theirs = open_model_folder(str(start)).recipe
    ours = recipe_from(start, [tiny], ["Encoder.dropout=0.3"])
    assert ours.partner.encoder == dataclasses.replace(theirs.partner.encoder, dropout=0.3)
    assert (ours.encoder.dropout, ours.encoder.tokenizer.lower_case) == (0.3, False)


def test_an_encoder_that_fits_stays_so_that_a_stored_run_does(tiny, tmp_path):
    start = shared_model(tmp_path, "bert")
    assert recipe_from(start, [tiny]) == load_run([tiny]).stages[0].recipe
    cased = shared_model(tmp_path / "cased", "bert", ["checkpoint_encoder.lower_case=False"])
    assert not recipe_from(cased, [tiny]).encoder.tokenizer.lower_case


def test_the_first_models_own_gin_serves_after_its_checkpoint_is_gone(tmp_path):
    start, gone = shared_model(tmp_path, "roberta"), tmp_path / "checkpoint"
    params = ["include 'encoders/from_checkpoint.gin'", f"checkpoint_encoder.weights='{gone}'"]
    assert recipe_from(start, [], [*params, *SMALL]).encoder.family == "roberta"


@pytest.mark.parametrize(
    ("setting", "message"),
    [("Recipe.partner=@Partner()", "has a Recipe.partner"), ("Encoder.first_layers=1", "2 -> 1")],
)
def test_a_setting_that_it_cannot_take_stops_the_run_at_once(setting, message, pages, tmp_path):
    flags = {"output_dir": tmp_path / "run", "train": pages["dev"], "gin_param": [*SMALL, setting]}
    with pytest.raises(NqError, match=f"cannot start this recipe, since .*{message}"):
        command("run", init_from=shared_model(tmp_path, "modernbert"), **flags)
    assert not (tmp_path / "run/records").exists()
