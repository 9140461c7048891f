"""A kind of stage can be added from outside the package."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from nq.answers.evidence import EvidenceFile
from nq.config.parts import configurable
from nq.data.readers.reading import read_examples
from nq.devices.tpu_compiler import TpuType
from nq.inference.model_folder import open_model_folder
from nq.pipeline.estimates.preflight import Estimate, Preflight
from nq.pipeline.run import load_run
from nq.pipeline.stages.base import ModelStage, Stage
from nq.system import files
from nq.system.errors import NqError
from tests.builders import command, documented, weights_of

pytestmark = pytest.mark.eager


@configurable
class CountPages(Stage):
    name: str = "count"
    pages: str = "dev"
    suffix: str = ""

    @property
    def inputs(self):
        return {"model": ModelStage}

    @property
    def reads(self):
        return (self.pages,)

    def work(self, context):
        count = len(list(read_examples(context.source(self.pages))))
        files.write_bytes(f"{context.folder(self.name)}/count", f"{count}{self.suffix}".encode())
        if os.environ.get("INTERRUPT"):
            raise KeyboardInterrupt

    def estimate(self, run, preflight):
        return Estimate(seconds=600)


@configurable
class Idle(ModelStage):
    def work(self, context):
        pass


@pytest.fixture
def run(finished_run, tiny, pages, tmp_path, capsys):
    """The finished run again, with more stages."""
    folder = shutil.copytree(finished_run, tmp_path / "run")

    def run(*params, stages="@CountPages()", **flags):
        gin = {
            "gin_file": ["recipes/second_place.gin", tiny],
            "gin_param": [f"Run.stages=[@Train(), {stages}]", *params],
        }
        command("run", output_dir=folder, **gin, **pages | flags)
        return "".join(capsys.readouterr())

    return run


@pytest.mark.long
def test_the_stages_from_the_docs(tiny, pages, tmp_path, monkeypatch, capsys):
    documented("my_stage.py", tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    gin = {"gin_file": [documented("average.gin", tmp_path), tiny], "gin_param": "MAX_STEPS=1"}
    command("run", output_dir=tmp_path, **gin, **pages)

    first, second, mean = (weights_of(tmp_path / name) for name in ("first", "second", "model"))
    for name, array in mean.items():
        np.testing.assert_allclose(array, (first[name] + second[name]) / 2, atol=1e-6)
    assert not np.array_equal(first["long_outputs.weight"], mean["long_outputs.weight"])
    missed = (tmp_path / "misses/ids.txt").read_text().split()
    dev = EvidenceFile(str(tmp_path / "model/dev/evidence.jsonl"))
    assert missed and set(missed) <= {one.example_id for one in dev}
    assert f"Predicting with {tmp_path}/model" in capsys.readouterr().out

    command("run", output_dir=tmp_path, test=pages["test"], **gin)
    assert f"{tmp_path}/model is up to date" in capsys.readouterr().out
    scores = open_model_folder(str(tmp_path / "model")).info.dev_scores
    command("run", output_dir=tmp_path, stage="model", dev=pages["test"], **gin)
    del sys.modules["my_stage"]
    assert scores and open_model_folder(str(tmp_path / "model")).info.dev_scores != scores
    assert not (tmp_path / "superseded").exists()


@pytest.mark.long
def test_work_is_done_again_only_when_something_has_changed(run, pages, tmp_path, monkeypatch):
    count = tmp_path / "run/count/count"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("INTERRUPT", "1")
        run()
    count.unlink()
    said = run()
    assert count.read_text() == "20" and "out of date" not in said
    assert "submission.csv is up to date" in said  # The model before it is the run's result.
    assert "count is up to date" in run()
    assert "count is used as it is" in run(dev=[])

    assert "moves to" in run("CountPages.suffix='!'") and count.read_text() == "20!"
    assert (tmp_path / "run/superseded/count-1/count").read_text() == "20"
    assert "count-2" in run("CountPages.suffix='!'", "Thresholds.short_brings_long=False")

    run("CountPages.pages='train'")
    assert "count is up to date" in run("CountPages.pages='train'", test=[])
    fewer = tmp_path / "fewer"
    fewer.write_text("".join(Path(pages["test"]).read_text().splitlines(True)[:3]))
    for test, expected in ((pages["test"], "11"), (fewer, "3")):
        run("CountPages.pages='test'", stage="count", test=test)
        assert count.read_text() == expected


@pytest.mark.parametrize(
    ("stages", "params", "message"),
    [
        ("@CountPages()", ["CountPages.pages='squad'"], "the stage count needs --squad"),
        ("@CountPages()", ["CountPages.pages='valid'"], "CountPages.reads holds 'valid'"),
        ("@Idle()", [], "Idle.name = 'model': is taken"),
        ("@Unknown()", [], "needs @configurable, and `import MODULE`"),
        (
            "@e/Stage()",
            ["e/Stage.name='empty'"],
            r"the stage empty does nothing: Stage has no work",
        ),
        (
            "@CountPages(), @Mine()",
            ["Mine.model='count'"],
            "of the kind ModelStage, not CountPages",
        ),
    ],
)
def test_a_mistake_stops_the_run_before_its_first_stage(stages, params, message, run, capsys):
    with pytest.raises(NqError, match=message):
        run(*params, stages=stages)
    assert "== Stage" not in capsys.readouterr().out


def test_pages_that_a_stage_has_not_listed_are_refused(run, monkeypatch):
    monkeypatch.setattr(CountPages, "reads", ())
    with pytest.raises(NqError, match="reads 'dev', but does not list that in its `reads`"):
        run()


def test_a_default_without_an_annotation_takes_effect():
    @configurable
    class Unannotated(Stage):
        name = "mine"

    assert (Unannotated().name, Unannotated(name="other").name) == ("mine", "other")


def test_a_model_stage_must_leave_a_model(run):
    with pytest.raises(NqError, match="the stage idle left no model"):
        run("Idle.name='idle'", stages="@Idle()")


def test_preflight_adds_its_estimate_or_says_that_it_has_none(capsys):
    def seconds(*stages):
        params = [f"Run.stages=[{', '.join(['@Train()', *stages])}]", "Idle.name='idle'"]
        run = load_run(["recipes/second_place.gin"], params)
        return run.estimate(Preflight(TpuType.parse("v5e-8"), by_arithmetic=True))

    assert seconds("@CountPages()", "@Idle()") == pytest.approx(seconds() + 600)
    assert capsys.readouterr().out.count("give no time, and are left out too: idle\n") == 1
