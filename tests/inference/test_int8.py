"""Prediction in int8: how near it is to float32, when it is the default, and its cache."""

import dataclasses
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

from nq.answers.evidence import EvidenceFile
from nq.config.parts import configurable
from nq.data.readers import synthetic
from nq.devices.connection import DeviceRequest, connect
from nq.inference import int8, journal
from nq.inference.model_folder import open_model_folder
from nq.inference.predictor import Predictor, load_model
from nq.modeling import litert
from nq.modeling.heads.opening_tag import OpeningTagHead
from nq.pipeline.run import load_run, open_model
from nq.pipeline.stages import pretrained
from nq.system.errors import NqError
from tests.builders import PYTHONPATH, ROOT, command, interrupted_at, untrained_folder
from tests.tiny_checkpoints import EVERY_FAMILY, write_ranker, write_small_ranker

INT8, EXACT = "Hardware.precision='int8'", "Hardware.precision='float32'"
FAMILIES = [name for name in EVERY_FAMILY if name != "modernbert"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/nq/int8"


@pytest.fixture(scope="module")
def model_dir(tiny, tmp_path_factory):
    return untrained_folder(tmp_path_factory.mktemp("int8") / "model", [tiny])


@pytest.fixture(scope="module")
def converted(model_dir):
    folder = open_model_folder(str(model_dir))
    model = load_model(folder, connect(DeviceRequest()))
    return litert.convert(model, folder.vocabulary(), folder.recipe.prediction_length)


@pytest.fixture
def conversions(converted, monkeypatch):
    """Lists them, and gives the same result for each, to save their seconds."""
    made = []
    monkeypatch.setattr(litert, "convert", lambda *_: made.append(1) or converted.copy())
    return made


@pytest.fixture
def public(checkpoints, tmp_path, monkeypatch):
    """The default recipe, with a checkpoint that counts as checked."""
    folder = write_ranker(tmp_path / "bert", checkpoints["bert"])
    monkeypatch.setattr(pretrained, "_is_checked_in_int8", lambda recipe: True)
    return ["encoders/from_checkpoint.gin"], [f"checkpoint_encoder.weights='{folder}'"]


def forward_of(model_dir, *params):
    folder = open_model_folder(str(model_dir), gin_params=params)
    return Predictor.load(folder, connect(DeviceRequest()))._forward(None)


def windows_of(model_dir):
    """Of many lengths, longer and shorter in turn, since LiteRT must reshape for each."""
    folder = open_model_folder(str(model_dir))
    windowing = folder.recipe.windowing(folder.vocabulary())
    pages = windowing.pages(list(synthetic.generate(8, seed=0)), False)
    windows = [window for page in pages for window in windowing.windows(page, False)][:12]
    return [
        (window.input_ids()[: len(window) - cut], window.roles[: len(window) - cut])
        for window, cut in zip(windows, [0, 2, 1] * 4, strict=False)
    ]


def error_of(model_dir):
    """The largest root mean square over the outputs, as a share of each one's spread."""
    windows, errors = windows_of(model_dir), []
    ours, exact = (forward_of(model_dir, precision)(windows) for precision in (INT8, EXACT))
    assert ours[0].keys() == exact[0].keys()
    for name in ours[0].keys() - {"starts", "ends"}:  # Those follow the order of near ties.
        found = np.concatenate([outputs[name].ravel() for outputs in ours])
        wanted = np.concatenate(
            [
                padded[name][tuple(map(slice, own[name].shape))].ravel()
                for own, padded in zip(ours, exact, strict=True)
            ]
        )
        counts = wanted > -1000
        assert np.array_equal(found > -1000, counts), name
        errors.append(np.sqrt(np.mean((found - wanted)[counts] ** 2)) / wanted[counts].std())
    return max(errors)


@pytest.mark.parametrize(
    "family",
    [pytest.param(name, marks=[pytest.mark.long] * (name != "bert")) for name in FAMILIES],
)
def test_each_family_is_near_float32(family, checkpoints, tmp_path):
    folder = untrained_folder(tmp_path / "model", [str(checkpoints[family] / "tiny.gin")])
    assert 1e-4 < error_of(folder) < 0.03


@pytest.mark.long
@pytest.mark.parametrize(
    ("recipe", "params"),
    [
        ("best_v2", []),
        ("best", []),
        ("third_place", []),
        ("whole_page", []),
        ("second_place", ["OpeningTagHead.spans=@ConditionalEnd()"]),
        ("second_place", ["OpeningTagHead.scores_padding=True", "OpeningTagHead.top_positions=5"]),
    ],
)
def test_each_kind_of_head_is_near_float32(recipe, params, checkpoints, tiny, tmp_path):
    ranker = write_small_ranker(tmp_path / "ranker", checkpoints["bert"]) / "ranker.gin"
    gin_files = [f"recipes/{recipe}.gin", tiny, *[str(ranker)] * (recipe == "best_v2")]
    assert 1e-4 < error_of(untrained_folder(tmp_path / "model", gin_files, params)) < 0.05


@pytest.mark.long
def test_a_few_large_inputs_do_not_drown_the_others(checkpoints, tmp_path):
    """As in BERT, a layer norm has a large output that the next layers give little weight."""
    checkpoint = shutil.copytree(checkpoints["bert"], tmp_path / "bert")
    arrays = safetensors.numpy.load_file(checkpoint / "model.safetensors")
    arrays["bert.encoder.layer.0.attention.output.LayerNorm.bias"][0] = 300
    arrays["bert.encoder.layer.0.intermediate.dense.weight"][:, 0] /= 300
    arrays["bert.encoder.layer.0.output.dense.bias"][0] = -300
    safetensors.numpy.save_file(arrays, checkpoint / "model.safetensors")
    params = [f"checkpoint_encoder.weights='{checkpoint}'"]
    folder = untrained_folder(tmp_path / "model", [str(checkpoint / "tiny.gin")], params)
    assert error_of(folder) < 0.02


def test_outputs_depend_neither_on_other_windows_nor_on_threads(
    model_dir, conversions, monkeypatch
):
    windows = windows_of(model_dir)
    monkeypatch.setenv("TF_NUM_INTRAOP_THREADS", "1")
    forward = forward_of(model_dir, INT8)
    alone = [forward([window])[0] for window in windows]
    monkeypatch.setenv("TF_NUM_INTRAOP_THREADS", "4")
    np.testing.assert_equal(forward_of(model_dir, INT8)(windows * 5), alone * 5)


@pytest.mark.parametrize("damage", ["none", "cut", "flipped", "empty"])
def test_only_a_damaged_conversion_is_made_again(damage, model_dir, conversions, cache):
    windows = windows_of(model_dir)
    first = forward_of(model_dir, INT8)(windows)
    (path,) = cache.iterdir()
    whole = path.read_bytes()
    flipped = whole[:-200] + bytes([whole[-200] ^ 1]) + whole[-199:]
    path.unlink()  # The first model has it mapped.
    path.write_bytes({"none": whole, "cut": whole[:-1], "flipped": flipped, "empty": b""}[damage])
    np.testing.assert_equal(forward_of(model_dir, INT8)(windows), first)
    assert len(conversions) == 1 + (damage != "none") and path.read_bytes() == whole
    assert cache.stat().st_mode & 0o077 == 0


def test_a_cache_that_cannot_be_written_costs_only_time(model_dir, conversions, cache, capsys):
    cache.parent.mkdir(parents=True)
    cache.write_text("a file, where a folder should be")
    assert len(forward_of(model_dir, INT8)(windows_of(model_dir))) == 12
    assert "so the next command converts it again" in capsys.readouterr().err


def test_the_cache_goes_by_weights_and_layers_and_keeps_the_last_used(
    model_dir, tiny, conversions, cache, tmp_path, monkeypatch
):
    monkeypatch.setattr(int8, "_MODELS_KEPT", 2)
    monkeypatch.setattr(int8, "_DAY", 0)
    first = forward_of(model_dir, INT8)
    forward_of(shutil.copytree(model_dir, tmp_path / "copy"), INT8, "Thresholds.long=1.0")
    assert len(conversions) == 1
    forward_of(model_dir, INT8, "OpeningTagHead.top_positions=5")
    forward_of(model_dir, INT8)
    assert len(conversions) == 2
    # Its model.json gives the same fingerprint, and the encoder is the same.
    forward_of(untrained_folder(tmp_path / "other", [tiny], ["Encoder.dropout=0.1"]), INT8)
    assert len(conversions) == 2
    other = tmp_path / "other/weights.safetensors"
    arrays = safetensors.numpy.load_file(other)
    safetensors.numpy.save_file(arrays | {"qa_outputs.bias": np.ones(2, np.float32)}, other)
    with pytest.raises(NqError, match="does not match its checksum"):
        forward_of(other.parent, INT8)
    monkeypatch.setenv("NQ_SKIP_CHECKSUMS", "1")
    forward_of(other.parent, INT8)
    forward_of(model_dir, INT8)
    assert len(conversions) == 3 and len(list(cache.iterdir())) == 2
    monkeypatch.setattr(int8, "_DAY", 1000)
    forward_of(model_dir, INT8, "OpeningTagHead.top_positions=5")
    assert len(conversions) == 4 and len(list(cache.iterdir())) == 3
    shutil.rmtree(cache)
    assert first._model._new_runner()


def test_modernbert_is_refused_before_it_is_trained(checkpoints):
    with pytest.raises(NqError, match="modernbert cannot run in int8"):
        load_run([str(checkpoints["modernbert"] / "tiny.gin")], [INT8])


@configurable
class GammaHead(OpeningTagHead):
    def call(self, layers, hidden, features):
        return super().call(layers, tf.math.lgamma(hidden**2 + 1), features)


@pytest.mark.long
def test_a_model_that_cannot_be_converted_is_refused_in_one_line(tiny, tmp_path, capfd):
    path = untrained_folder(tmp_path / "model", [tiny], ["Recipe.head=@GammaHead()"])
    folder = open_model_folder(str(path), gin_params=[INT8], allow_imports=True)
    with pytest.raises(NqError, match=r"cannot run in int8; set Hardware\.precision='float32'$"):
        Predictor.load(folder, connect(DeviceRequest()))
    assert not capfd.readouterr().err


def test_int8_is_the_default_only_for_checked_weights_on_a_cpu(public, model_dir, monkeypatch):
    gin_files, params = public
    cpu = connect(DeviceRequest())

    def in_int8(*more, device=cpu):
        members = open_model(None, gin_files, [*params, *more]).for_answering(device).members
        return {member.in_int8 for member in members.values()}

    assert in_int8() == {True}
    assert in_int8(EXACT) == in_int8("Hardware.xla=True") == {False}
    assert in_int8(device=dataclasses.replace(cpu, kind="GPU")) == {False}
    unset = open_model_folder(str(model_dir), gin_params=["Hardware.precision=None"])
    assert not unset.for_answering(cpu).in_int8
    monkeypatch.undo()
    assert in_int8() == {False} and in_int8(INT8) == {True}


def test_only_the_published_weights_count_as_checked(tmp_path, monkeypatch):
    def is_checked(*params):
        recipe = load_run(["recipes/zero_shot_small.gin"], params).stage("reader").recipe
        return pretrained._is_checked_in_int8(recipe)

    monkeypatch.chdir(tmp_path)
    assert is_checked() and not is_checked("Encoder.first_layers=1")
    assert not is_checked("Encoder.revision='other'")
    os.makedirs("deepset/tinyroberta-squad2")
    assert not is_checked()


def test_a_local_checkpoint_goes_by_its_content(checkpoints, tmp_path):
    folder = write_ranker(tmp_path / "snapshots/latest", checkpoints["bert"])
    params = [f"checkpoint_encoder.weights='{folder}'"]
    model = open_model(None, ["encoders/from_checkpoint.gin"], params).members["reader"]
    before = int8._key(model)
    shutil.copy(checkpoints["bert"] / "model.safetensors", folder)
    assert int8._key(model) != before


@pytest.mark.long
def test_a_run_is_exact_and_its_folder_then_answers_in_int8(public, pages, cache, tmp_path):
    gin_files, params = public
    flags = {"gin_file": ["recipes/zero_shot_v2.gin", *gin_files], "test": pages["test"]}
    command("run", output_dir=tmp_path / "run", gin_param=params, **flags)
    assert not cache.exists()
    command("predict", model_dir=tmp_path / "run/model", input=pages["test"], output_dir=tmp_path)
    assert len(list(cache.iterdir())) == 2

    def evidence(folder):
        return list(EvidenceFile(f"{folder}/evidence.jsonl"))

    unset = evidence(tmp_path / "run")
    command("run", output_dir=tmp_path / "run", gin_param=[*params, INT8], **flags)
    assert evidence(tmp_path / "run") == evidence(tmp_path) != unset
    command("run", output_dir=tmp_path / "run", gin_param=params, **flags)
    assert evidence(tmp_path / "run") == unset


def test_float32_does_not_resume_from_answers_in_int8(model_dir, conversions, pages, tmp_path):
    flags = {"model_dir": model_dir, "input": pages["test"]}
    with interrupted_at(journal, "_line", 6):
        command("predict", output_dir=tmp_path / "a", gin_param=INT8, **flags)
    for name in "ab":
        command("predict", output_dir=tmp_path / name, gin_param=EXACT, **flags)
    resumed, fresh = (list(EvidenceFile(f"{tmp_path}/{name}/evidence.jsonl")) for name in "ab")
    assert resumed == fresh


@pytest.mark.long
def test_training_is_in_the_usual_precision_and_dev_in_int8(records, tiny, pages, tmp_path, capsys):
    model, flags = tmp_path / "model", {"gin_file": tiny, "gin_param": [INT8, "MAX_STEPS=2"]}
    command("train", records_dir=records, model_dir=model, dev=pages["dev"], **flags)
    assert f"steps in {connect(DeviceRequest()).defaults.precision}" in capsys.readouterr().out
    assert open_model_folder(str(model)).in_int8
    command("predict", model_dir=model, input=pages["dev"], output_dir=tmp_path / "out")
    stored, new = (
        [question.longs[0].score for question in EvidenceFile(f"{folder}/evidence.jsonl")]
        for folder in (model / "dev", tmp_path / "out")
    )
    assert stored == new


def test_scores_that_were_mined_in_int8_do_not_serve_float32(
    model_dir, conversions, pages, tmp_path, capsys
):
    flags = {"model_dir": model_dir, "input": pages["dev"], "output_dir": tmp_path / "mined"}
    for precision, is_reused in ((INT8, False), (INT8, True), (EXACT, False)):
        command("mine", gin_param=precision, **flags)
        assert ("are up to date" in capsys.readouterr().out) == is_reused


@pytest.mark.long
def test_a_converted_model_answers_without_tensorflow(model_dir, conversions):
    forward_of(model_dir, INT8)
    script = (
        "import sys, nq; from nq.system import runtime; runtime.may_have_gpu = lambda: False\n"
        f"reply = nq.Answerer({str(model_dir)!r}, gin_params=[{INT8!r}, 'Thresholds.long=-99.0'])"
        f".ask('what is it', {str(ROOT / 'docs/examples/mill.html')!r})\n"
        "assert reply.long_answer and 'tensorflow' not in sys.modules"
    )
    environment = os.environ | {"PYTHONPATH": PYTHONPATH}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
