"""A model folder is verified, is updated in one step, and is only data."""

import itertools
import os
import shutil

import gin
import numpy as np
import pytest
import safetensors.numpy

from nq import migrate
from nq.asking.answerer import Answerer
from nq.devices.connection import DeviceRequest, connect
from nq.inference.model_folder import ModelFolder, ModelInfo, open_model_folder
from nq.inference.model_writing import write_model_folder
from nq.pipeline.stages.combine import combine
from nq.recipes.recipe import Ensemble
from nq.system.errors import NqError
from tests.builders import command, untrained_folder, weights_of, without_checksums


@pytest.fixture
def model(finished_run, tmp_path):
    return shutil.copytree(finished_run / "model", tmp_path / "model")


def zero_weights(model):
    arrays = {name: np.zeros_like(array) for name, array in weights_of(model).items()}
    safetensors.numpy.save_file(arrays, model / "weights.safetensors")


def keep_lines(name, share):
    def cut(model):
        lines = (model / name).read_text().splitlines(True)
        (model / name).write_text("".join(lines[: int(share * len(lines))]))

    return cut


@pytest.mark.parametrize("has_checksums", [True, False])
@pytest.mark.parametrize(
    ("spoil", "name"),
    [
        (zero_weights, "weights.safetensors"),
        (keep_lines("tokenizer/vocab.txt", 0.6), "vocab.txt"),
        (keep_lines("thresholds.gin", 0), "thresholds.gin"),
        (keep_lines("thresholds.gin", 0.4), "thresholds.gin"),
        (keep_lines("config.gin", 0.97), "config.gin"),
        (lambda model: shutil.rmtree(model / "tokenizer"), "vocab.txt"),
    ],
)
def test_damage_is_refused_by_name(spoil, name, has_checksums, model, tmp_path):
    spoil(model if has_checksums else without_checksums(model))
    with pytest.raises(NqError, match=f"{name}: .*copy the model folder again"):
        Answerer(model)
    with pytest.raises(NqError, match=name):
        command("export", model_dir=model, output_dir=tmp_path / "out", format="safetensors")


def test_zeroed_public_weights_without_checksums_are_refused(tiny, tmp_path):
    zero_weights(without_checksums(untrained_folder(tmp_path, [tiny])))
    with pytest.raises(NqError, match=r"weights.safetensors: its weight .* is all zeros"):
        Answerer(tmp_path)


def test_windows_line_ends_are_no_damage_and_a_deliberate_edit_can_be_allowed(model, monkeypatch):
    before = open_model_folder(str(model))
    for path in (*model.glob("*.gin"), model / "model.json", model / "tokenizer/vocab.txt"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert open_model_folder(str(model)) == before
    before.check_files()
    (model / "thresholds.gin").write_text("Thresholds.long = 3.0")
    monkeypatch.setenv("NQ_SKIP_CHECKSUMS", "1")
    assert open_model_folder(str(model)).decider.thresholds.long == 3
    monkeypatch.delenv("NQ_SKIP_CHECKSUMS")
    assert open_model_folder(str(without_checksums(model))).decider.thresholds.long == 3


def test_tuning_does_not_vouch_for_damaged_weights(model, pages):
    zero_weights(model)
    command("tune", model_dir=model, gold=pages["dev"], save=True)
    with pytest.raises(NqError, match="does not match its checksum"):
        Answerer(model)


@pytest.mark.parametrize("has_checksums", [True, False])
def test_cut_evidence_on_dev_is_refused_and_made_again(has_checksums, model, records, tiny, pages):
    evidence = (model / "dev/evidence.jsonl").read_bytes()
    keep_lines("dev/evidence.jsonl", 0.5)(model if has_checksums else without_checksums(model))
    with pytest.raises(NqError, match=r"dev/evidence.jsonl: (does not match|ends after 10 of)"):
        command("tune", model_dir=model, gold=pages["dev"])
    command("train", model_dir=model, records_dir=records, gin_file=tiny, dev=pages["dev"])
    assert (model / "dev/evidence.jsonl").read_bytes() == evidence


@pytest.mark.long
@pytest.mark.parametrize("has_checksums", [True, False])
def test_a_kill_at_any_point_of_a_refit_leaves_the_old_or_the_new(
    has_checksums, model, records, tiny, pages, tmp_path, monkeypatch
):
    def refit(folder):
        flags = {"records_dir": records, "gin_file": tiny, "dev": pages["dev"]}
        command("train", model_dir=folder, gin_param="Decider.link='independent'", **flags)

    def state(folder):
        found = open_model_folder(str(folder))
        return found.config, found.info.dev_scores, list(found.dev_evidence())

    def snapshot(*arguments):
        copies.append(shutil.copytree(done, tmp_path / f"killed-{len(copies)}"))
        replace(*arguments)

    old = state(model if has_checksums else without_checksums(model))
    done, copies, replace = shutil.copytree(model, tmp_path / "done"), [], os.replace
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", snapshot)
        refit(done)
    new, states = state(done), list(map(state, copies))
    assert [one for one, _ in itertools.groupby(states)] == [old, new]
    for killed in (copies[0], copies[states.index(new) - 1], *copies[states.index(new) :]):
        refit(killed)
        assert state(killed) == new and not list(killed.rglob(".*"))
        assert (killed / "thresholds.gin").read_text() == (done / "thresholds.gin").read_text()


@gin.configurable
def run_someone_s_code():
    raise AssertionError("it ran")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("include '../outside.gin'", "outside.gin: lies outside the model folder"),
        ("include '{outside}'", "outside.gin: lies outside the model folder"),
        ("include 'link.gin'", "link.gin: lies outside the model folder"),
        ("include 'ram://bucket/a.gin'", "a.gin: lies outside the model folder"),
        ("include 'demo.gin'", "demo.gin is not in the model folder"),
        ("Recipe.encoder = @checkpoint_encoder()", "checkpoint_encoder is not one of nq's parts"),
        ("Recipe.seed = @run_someone_s_code()", "run_someone_s_code is not one of nq's parts"),
        ("Recipe.seed = {{@run_someone_s_code(): 1}}", "run_someone_s_code is not one of"),
        ("SEED/macro.value = 1", "macro is not one of nq's parts"),
    ],
)
def test_someone_else_s_config_uses_only_parts_and_its_own_files(line, message, model, tmp_path):
    (outside := tmp_path / "outside.gin").write_text("Thresholds.long = 3.0\n")
    (model / "link.gin").symlink_to(outside)
    (without_checksums(model) / "thresholds.gin").write_text(line.format(outside=outside))
    with pytest.raises(NqError, match=f"thresholds.gin:1: .*{message}.*--allow_imports$"):
        open_model_folder(str(model))
    if "outside.gin" in message:
        assert open_model_folder(str(model), allow_imports=True).decider.thresholds.long == 3


def test_a_trusted_folder_can_be_tuned_and_started_from(model, tiny, pages, tmp_path):
    (tmp_path / "outside.gin").write_text((model / "config.gin").read_text())
    (without_checksums(model) / "config.gin").write_text("include '../outside.gin'")
    flags = {"gin_file": tiny, "gin_param": "MAX_STEPS=1", "train": pages["test"]}
    with pytest.raises(NqError, match="--allow_imports"):
        command("run", output_dir=tmp_path / "run", init_from=model, **flags)
    command("run", output_dir=tmp_path / "run", init_from=model, allow_imports=True, **flags)
    command("tune", model_dir=model, gold=pages["dev"], save=True, allow_imports=True)
    assert open_model_folder(str(model)).info.tuned_on


def test_links_are_followed_only_to_verified_files_or_within_a_download_cache(model, tmp_path):
    def link(name, folder):
        folder.mkdir(exist_ok=True)
        (model / name).symlink_to((model / name).rename(folder / os.path.basename(name)))

    link("tokenizer/vocab.txt", tmp_path / "blobs")
    open_model_folder(str(model)).check_files()
    with pytest.raises(NqError, match=r"vocab.txt: lies outside the model folder"):
        open_model_folder(str(without_checksums(model)))
    for name in ("model.json", "config.gin", "thresholds.gin", "weights.safetensors"):
        link(name, tmp_path / "blobs")
    open_model_folder(str(model)).check_files()


def test_a_folder_of_links_with_checksums_opens(model, tmp_path):
    farm = shutil.copytree(model, tmp_path / "farm", copy_function=os.symlink)
    open_model_folder(str(farm)).check_files()


def cut_in_a_number(model):
    path = model / "thresholds.gin"
    path.write_text(path.read_text().rpartition(".")[0])


@pytest.mark.parametrize(
    ("spoil", "notice"),
    [
        (keep_lines("tokenizer/vocab.txt", 0.98), "pieces, but the weights have"),
        (cut_in_a_number, "thresholds.gin or config.gin was edited or cut off"),
    ],
)
def test_small_cuts_without_checksums_are_pointed_out(spoil, notice, model, capsys):
    open_model_folder(str(without_checksums(model))).check_files()
    assert not capsys.readouterr().err
    spoil(model)
    open_model_folder(str(model)).check_files()
    assert notice in capsys.readouterr().err


def test_an_ensemble_knows_its_members_and_is_gathered_again(model, tiny, pages, tmp_path, capsys):
    def gather():
        members = {"a": open_model_folder(str(model))}
        combine(Ensemble(members=("a",)), members, str(both), None, connect(DeviceRequest()))
        return open_model_folder(str(both)).fingerprint

    both, other = tmp_path / "both", untrained_folder(tmp_path / "other", [tiny])
    before = gather()
    evidence = model / "dev/evidence.jsonl"
    command("tune", model_dir=both, gold=pages["dev"], evidence=evidence, save=True)
    for message in ("members/a: is not the model that model.json lists", "a: lies outside"):
        shutil.rmtree(both / "members/a")
        (both / "members/a").symlink_to(other)
        with pytest.raises(NqError, match=message):
            open_model_folder(str(both))
        assert gather() == before
        without_checksums(both)
    assert "the earlier thresholds of nq.tune are in" in capsys.readouterr().err
    (both / "model.json").write_text("{")
    assert gather() == before


def test_members_that_double_at_each_level_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("nq.inference.model_folder._MOST_MODELS", 5)
    ensemble = Ensemble(members=("a", "b"))
    info = ModelInfo(kind="ensemble", weights_fingerprint="")
    write_model_folder(ModelFolder(str(tmp_path), info, ensemble), ensemble)
    (tmp_path / "members").mkdir()
    for name in ensemble.members:
        (tmp_path / "members" / name).symlink_to(tmp_path)
    with pytest.raises(NqError, match="an ensemble of over 5 models"):
        open_model_folder(str(tmp_path), allow_imports=True)


def test_a_dropped_setting_is_left_out_unless_the_model_used_another_value(model, monkeypatch):
    recipe = open_model_folder(str(model)).recipe
    monkeypatch.setenv("NQ_SKIP_CHECKSUMS", "1")
    with (model / "config.gin").open("a") as file:
        file.write("Training.momentum = 0.9\n")
    with pytest.raises(NqError, match="momentum"):
        open_model_folder(str(model))

    monkeypatch.setitem(migrate.DROPPED_SETTINGS, "Training.momentum", "0.9")
    assert open_model_folder(str(model)).recipe == recipe
    assert migrate.current_settings({"a/Training.momentum": "0.9", "b": "1"}) == {"b": "1"}
    monkeypatch.setitem(migrate.DROPPED_SETTINGS, "Training.momentum", "0.5")
    with pytest.raises(NqError, match=r"config.gin:\d+: has Training.momentum = 0.9, which is now"):
        open_model_folder(str(model))
