"""Old names lead to today's objects."""

import importlib
import pickle
import pkgutil
import re
import subprocess
import sys
from unittest import mock

import cloudpickle
import gin
import pytest

from nq._compat.table import MOVED
from nq.data.example import Span
from nq.data.records import page_records, shuffle, writer
from nq.data.records.sampling import KeepRate
from nq.inference.model_folder import open_model_folder
from tests.builders import ROOT, recipe_of, untrained_folder, without_checksums

old = importlib.import_module  # so that the last test can tell these uses from real ones


def test_each_row_leads_from_a_released_name_to_todays_object():
    for before, after in MOVED.items():
        name = before.partition(":")[2]
        assert after not in MOVED, f"{before} leads to another old name"
        target = pkgutil.resolve_name(after)
        assert pkgutil.resolve_name(before) is target or not name, before


def test_any_form_of_import_works_in_a_new_process():
    program = """
import nq.data.sampling
import nq.data.windows as windows
from nq import errors
from nq.answers.scoring import Judged
from nq.data import records, spill
from nq.data.windowing import Windowing
from nq.pipeline.run_apart import *
from nq.sweeps import space, trials
import gin, sys

assert nq.data.sampling.KeepRate and windows.Page and errors.Fault and run_apart and LOG
assert records.write_records and spill.Spill and space.Sweep and nq.stages.load_run()
gin.get_configurable("nq.stages.Train")
assert "tensorflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)


def test_a_name_that_never_was_is_still_an_error():
    with pytest.raises(ImportError):
        old("nq.data.spilled")
    for module in ("nq", "nq.data", "nq.data.spill", "nq.data.records", "nq.sweeps"):
        assert not hasattr(old(module), "nothing")


def test_patching_an_old_name_reaches_todays_code():
    with (
        mock.patch("nq.data.spill.COMMIT_SECONDS", 0),
        mock.patch.object(old("nq.data.records"), "WINDOWS_A_SHARD", 7),
    ):
        assert (shuffle.COMMIT_SECONDS, writer.WINDOWS_PER_SHARD) == (0, 7)
    assert (shuffle.COMMIT_SECONDS, writer.WINDOWS_PER_SHARD) == (5, 32_768)


def test_old_pickles_open_and_old_modules_reach_the_workers():
    assert pickle.loads(b"cnq.data.sampling\nKeepRate\n.") is KeepRate
    for module in map(old, ("nq.data.formats", "nq.system.workers")):
        assert pickle.loads(cloudpickle.dumps(module)) is module


def test_a_record_keeps_its_old_fields():
    released = old("nq.data.page_records").Record
    record = released(epoch=1, label=0, order=0.25, luck=0.5, serialized=b"")
    assert record == page_records.TrainingRecord(1, 0, 0.25, 0.5, b"")
    assert (record.order, record.luck) == (record.shuffle_key, record.sample_key) == (0.25, 0.5)
    assert record._replace(luck=0.75)._asdict()["luck"] == 0.75
    assert isinstance(record, released) and not isinstance(Span(0, 1), released)


@pytest.mark.parametrize(
    "module", ["sampling", "data.sampling", "nq.data.sampling", "nq.data.records.sampling"]
)
def test_gin_takes_a_part_by_its_old_or_its_new_module(module):
    params = [f"Recipe.sampler = @a/{module}.KeepRate()", f"a/{module}.KeepRate.rate = 0.3"]
    assert recipe_of(params=["import nq.data.sampling", *params]).sampler == KeepRate(rate=0.3)
    assert gin.get_configurable("nq.data.sampling.KeepRate")() == KeepRate()


def test_a_patch_of_an_old_name_reaches_today_s_and_is_undone():
    from nq.system import checksums, files

    original = checksums.content_fingerprint
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "content_fingerprint", len)
        assert checksums.content_fingerprint is len
    assert checksums.content_fingerprint is original


def test_a_stored_config_may_import_an_old_module(tiny, tmp_path, monkeypatch):
    config = without_checksums(untrained_folder(tmp_path, [tiny])) / "config.gin"
    config.write_text("import nq.data.augment\n" + config.read_text())
    monkeypatch.delitem(sys.modules, "nq.data.augment", raising=False)
    assert open_model_folder(str(tmp_path)).recipe.max_length == 48


def test_nothing_else_uses_an_old_name():
    folders = [ROOT / name for name in ("nq", "tools", "tests", "docs", "notebooks", "gin")]
    paths = [ROOT / "README.md", *(path for folder in folders for path in folder.rglob("*.*"))]
    names = "|".join(re.escape(name.replace(":", ".")) for name in MOVED)
    for path in paths:
        is_exempt = {"_compat", "released"} & set(path.parts)
        if path.suffix in (".py", ".sh", ".md", ".ipynb", ".gin") and not is_exempt:
            text = path.read_text()
            for module, imported in re.findall(r"from (nq[\w.]*) import (\([^)]*|.*)", text):
                text += "".join(f" {module}.{name}" for name in re.findall(r"\w+", imported))
            assert not re.findall(rf"\b({names})\b", text), path
