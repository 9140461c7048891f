"""Downloads, with the real client against a hub on localhost."""

import json
import shutil
import threading
import time
import types

import pytest
from huggingface_hub import constants, file_download, hf_api
from huggingface_hub.utils import _http

from nq.config.resolve import SHIPPED
from nq.system import hub
from nq.system.errors import MachineError, NqError
from nq.training.loop import Trainer
from tests import mock_hub, tiny_checkpoints
from tests.builders import command, finish, interrupted_at, recipe_of, start

pytestmark = pytest.mark.eager

NAME = "some/model"
FROM_HUB = ["encoders/from_checkpoint.gin"], [f"checkpoint_encoder.weights='{NAME}'"]
new_process = hub._commit.cache_clear


@pytest.fixture
def server(monkeypatch, tmp_path):
    hasty = types.SimpleNamespace(**vars(time) | {"sleep": lambda seconds: None})
    with mock_hub.Hub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        template = server.address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.address)
        monkeypatch.setattr(hf_api.api, "endpoint", server.address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        for module in (file_download, _http):
            monkeypatch.setattr(module, "time", hasty)
        yield server
        server.shutdown()
    new_process()


@pytest.fixture
def bert(checkpoints, tmp_path):
    return shutil.copytree(checkpoints["bert"], tmp_path / "bert")


def encoder():
    return recipe_of(*FROM_HUB[0], params=FROM_HUB[1]).encoder


def test_a_download_that_is_cut_off_is_one_error_and_works_the_next_time(server, bert):
    server.publish(NAME, bert)
    server.faults["model.safetensors"] = "cut"
    with pytest.raises(
        MachineError, match=r"model.safetensors of some/model .* same command again"
    ):
        hub.weight_files(NAME)
    server.faults.clear()
    encoder().check_files()


@pytest.mark.parametrize("name", ["tokenizer_config.json", "config.json"])
@pytest.mark.parametrize(("status", "cause"), [(429, "limits requests"), (503, "HTTP 503")])
def test_a_busy_hub_is_not_taken_for_a_missing_file(server, bert, name, status, cause):
    server.publish(NAME, tiny_checkpoints.make_cased(bert))
    server.faults[name] = status
    with pytest.raises(NqError, match=f"{name} of some/model.*{cause}"):
        encoder()
    server.faults.clear()
    assert not encoder().tokenizer.lower_case


def test_nor_is_a_file_that_is_refused_when_the_others_are_cached(server, bert):
    server.publish(NAME, tiny_checkpoints.make_cased(bert))
    hub.pretrained_file(NAME, "vocab.txt")
    server.faults["*"] = 401
    with pytest.raises(NqError, match=r"tokenizer_config.* access is refused"):
        encoder()


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_file_that_is_missing_is_done_without(server, bert, is_mirror):
    (tiny_checkpoints.make_cased(bert) / "tokenizer_config.json").unlink()
    server.publish(NAME, bert)
    server.is_mirror = is_mirror
    assert not encoder().tokenizer.lower_case


def test_what_was_used_once_needs_no_hub_again(server, bert):
    server.publish(NAME, bert)
    before = encoder()
    before.check_files()
    new_process()
    server.faults["*"] = 503
    assert encoder() == before
    before.check_files()


def test_offline_the_cache_stands_for_the_hub(server, bert, monkeypatch):
    server.publish(NAME, tiny_checkpoints.make_cased(bert))
    hub.pretrained_file(NAME, "vocab.txt")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert not encoder().tokenizer.lower_case
    with pytest.raises(NqError, match="HF_HUB_OFFLINE is set, and it is not in the cache"):
        hub.weight_files(NAME)


@pytest.mark.parametrize(
    ("source", "revision", "message"),
    [
        ("no/model", None, "no such model or folder.* check the name.*hf auth login"),
        (NAME, "v2", "it has no revision v2"),
        ("my/own/folder", None, "neither a folder nor a model's name"),
    ],
)
def test_a_wrong_name_is_explained(server, bert, source, revision, message):
    server.publish(NAME, bert)
    with pytest.raises(NqError, match=message):
        hub.weight_files(source, revision)


def test_a_gated_model_gets_one_line_on_logging_in(server, pages, tmp_path):
    server.faults["*"] = "gated"
    environment = {"HF_ENDPOINT": server.address, "HF_HUB_CACHE": str(tmp_path / "cache")}
    flags = {"input": pages["train"], "output_dir": tmp_path / "out"}
    _, err = finish(start("create_tfrecords", environment | {"HF_HUB_OFFLINE": "0"}, **flags), 1)
    assert err.count("\n") == 1 and "gated; accept its terms" in err and "`hf auth login`" in err


def test_preflight_needs_no_hub_for_weights_of_ones_own(server, tmp_path):
    server.faults["*"] = 503
    environment = {"HF_ENDPOINT": server.address, "HF_HUB_CACHE": str(tmp_path / "cache")}
    environment |= {"HF_HUB_OFFLINE": "0", "NQ_PREFLIGHT_ENV": str(tmp_path)}
    flags = {"tpu_type": "v5e-8", "gin_param": f"Encoder.weights='{NAME}'"}
    out, _ = finish(start("preflight", environment, **flags))
    assert f"Stage model: {NAME}" in out


def test_a_model_with_only_a_pickle_is_named_as_such(server, bert):
    (bert / "model.safetensors").rename(bert / "pytorch_model.bin")
    server.publish(NAME, bert)
    with pytest.raises(NqError, match="some/model: has its weights only as pytorch_model"):
        hub.weight_files(NAME)


def with_other_weights(tmp_path):
    return tiny_checkpoints.write_checkpoint(tmp_path / "later", "bert", seed=1)


def test_all_files_come_from_one_commit_though_the_branch_moves(server, bert, tmp_path):
    first = server.publish(NAME, bert)
    chosen = encoder()
    server.publish(NAME, with_other_weights(tmp_path))
    assert hub.revision_of(*chosen.weight_files()) == first


def test_a_resumed_training_records_the_commit_that_it_began_with(
    server, bert, tiny, records, tmp_path
):
    first = server.publish(NAME, bert)
    params = [*FROM_HUB[1], "MAX_STEPS=3", "CHECKPOINT_EVERY=1"]
    flags = {"records_dir": records, "model_dir": tmp_path / "model", "gin_file": tiny}
    with interrupted_at(Trainer, "train", 3):
        command("train", gin_param=params, **flags)
    assert server.publish(NAME, with_other_weights(tmp_path)) != first
    new_process()
    command("train", gin_param=params, **flags)
    assert json.loads((tmp_path / "model/model.json").read_text())["pretrained"] == {NAME: first}


@pytest.mark.parametrize(
    "path", sorted([*SHIPPED.glob("encoders/deberta*"), *SHIPPED.glob("encoders/electra*")])
)
def test_a_model_published_as_a_pickle_is_read_from_its_conversion(server, bert, path, tmp_path):
    shipped = recipe_of(str(path)).encoder
    pickled = shutil.copytree(bert, tmp_path / "pickled")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    server.publish(shipped.weights, pickled)
    number = 2 if path.stem in ("electra_small", "electra_large") else 4
    converted = server.publish(shipped.weights, bert, f"refs/pr/{number}")
    assert hub.revision_of(*shipped.weight_files()) == converted

    main = server.publish(NAME, with_other_weights(tmp_path))
    other = recipe_of(str(path), params=[f"Encoder.weights='{NAME}'"]).encoder
    assert hub.revision_of(*other.weight_files()) == main
    with pytest.raises(NqError, match="only as pytorch_model"):
        recipe_of(str(path), params=["Encoder.revision='main'"]).encoder.weight_files()
