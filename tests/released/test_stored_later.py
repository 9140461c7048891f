"""What commit d5ef2c2 stored beyond the first release's kinds of run, and each recipe's results."""

import json
import re
import shutil
import sys
from pathlib import Path

import msgspec
import pytest

import nq
from nq.answers.evidence import Evidence, EvidenceFile
from nq.data.readers.reading import Source, read_examples
from nq.system.errors import NqError
from tests.builders import command
from tests.released import runs
from tests.released.test_stored import assert_same_weights, contents, unpack
from tests.released.upgrade_steps import INSTEAD_OF_SECOND_LOOK, keeping, with_upgrade_steps

ARCHIVE = Path(__file__).parent / "d5ef2c2/stored.tar.xz"
PINNED = json.loads((ARCHIVE.parent / "interface.json").read_text())["gin_files"]


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    unpack(ARCHIVE, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("my_head", "my_stage"):
        monkeypatch.delitem(sys.modules, name, raising=False)


def kept(name):
    """A stored run's flags, with the upgrade steps of its recipe."""
    flags = runs.LATER[name]
    Path("no_look.gin").write_text(INSTEAD_OF_SECOND_LOOK)
    gin_files = [name.replace("second_look", "no_look") for name in flags["gin_file"]]
    return flags | {"gin_file": with_upgrade_steps(gin_files)}


def assert_same_evidence(new, old):
    """Scores that are all but equal may change places on another processor."""
    for ours, theirs in zip(new, old, strict=True):
        assert (ours.example_id, ours.read) == (theirs.example_id, theirs.read)
        if ours.id:  # To an own question, a mark alone is no longer an answer.
            spelled = (short for short in theirs.shorts if re.search(r"[^\W_]", short.text))
            theirs = msgspec.structs.replace(theirs, shorts=tuple(spelled))
        for kind, key in (("longs", "candidate"), ("shorts", "spans")):
            now, was = (
                {getattr(entry, key): entry.score for entry in getattr(one, kind)}
                for one in (ours, theirs)
            )
            assert list(now.values()) == pytest.approx(list(was.values()), abs=2e-3)
            shared = now.keys() & was.keys()
            assert len(shared) >= 0.8 * len(was)
            assert all(now[one] == pytest.approx(was[one], abs=2e-3) for one in shared)


@pytest.mark.long
@pytest.mark.parametrize("name", sorted(runs.LATER.keys() - {"second_look"}))
def test_a_finished_run_is_left_as_it_is(name, capsys):
    before = contents(name)
    for _ in range(2):
        command("run", output_dir=name, **kept(name))
        assert "is trained already" in capsys.readouterr().out
        assert contents(name) == before


@pytest.mark.long
@pytest.mark.eager
def test_a_run_with_a_second_look_keeps_its_models_and_they_answer_in_memory_too(capsys):
    folders = [f"second_look/{name}" for name in ("model", "second_look", "reviewed")]
    before, stored = list(map(contents, folders)), list(EvidenceFile("second_look/evidence.jsonl"))
    command("run", output_dir="second_look", **kept("second_look"))
    assert "is trained already" in capsys.readouterr().out
    assert list(map(contents, folders)) == before
    pages = list(read_examples(Source.of(runs.PAGES["test"])))
    assert_same_evidence(nq.Answerer(folders[2]).evidence(pages), stored)
    with pytest.raises(NqError, match=r"is an ensemble.* second_look/model$"):
        command("export", model_dir=folders[2], output_dir="refused")


@pytest.mark.long
@pytest.mark.eager
@pytest.mark.parametrize("name", ["own_data", "byte_level", "second_look"])
def test_without_its_records_it_is_not_trained_again(name, capsys):
    shutil.rmtree(f"{name}/records")
    command("run", output_dir=name, **kept(name))
    assert "Training for" not in capsys.readouterr().out


@pytest.mark.long
@pytest.mark.eager
def test_without_the_upgrade_step_both_models_of_own_data_are_kept(capsys):
    before = [contents(f"own_data/{name}") for name in ("model", "untrained")]
    Path("untrained.gin").write_text("Run.stages = [@Pretrained()]")
    baseline = f"Run.baseline={['recipes/reader.gin', 'untrained.gin', runs.CASED[0]]}"
    command("run", output_dir="own_data", gin_param=baseline, **runs.OWN_DATA)
    assert "Training for" in capsys.readouterr().out
    for name, files in zip(("model", "untrained"), before, strict=True):
        (folder,) = Path("own_data/superseded").glob(f"{name}*")
        assert sorted(contents(folder).values()) == sorted(files.values())


@pytest.mark.eager
@pytest.mark.parametrize("name", runs.LATER)
def test_a_model_folder_reads_the_text_that_it_was_trained_on(name):
    model = f"{name}/{'reviewed' if name == 'second_look' else 'model'}"
    test = runs.LATER[name]["test"]
    command("predict", model_dir=model, input=test, output_dir="again", allow_imports=True)
    assert_same_evidence(*(EvidenceFile(f"{one}/evidence.jsonl") for one in ("again", name)))


@pytest.mark.long
@pytest.mark.parametrize("name", ["own_data", "lowered"])
def test_interrupted_training_goes_on(name, capsys):
    command("run", output_dir=f"interrupted_{name}", **kept(name))
    assert "Resuming from step 2\n" in capsys.readouterr().out
    assert_same_weights(f"interrupted_{name}/model", f"{name}/model")
    found = (EvidenceFile(f"{one}{name}/evidence.jsonl") for one in ("interrupted_", ""))
    assert_same_evidence(*found)


@pytest.mark.long
def test_lost_records_are_made_alike_for_nq_train(capsys):
    run, model = kept("own_data"), "own_data/model"
    settings = {"gin_file": run["gin_file"]}
    pages = {"input": run["train"], "output_dir": "again", "holdout": 0.15, **settings}
    command("create_tfrecords", **pages)
    with pytest.raises(NqError, match=r"give nq\.create_tfrecords this --model_dir"):
        command("train", records_dir="again", model_dir=model, **settings)
    with pytest.raises(NqError, match="holds no training"):
        command("create_tfrecords", model_dir="nowhere", **pages)
    command("create_tfrecords", model_dir=model, **pages)
    command("train", records_dir="again", model_dir=model, **settings)
    assert "is trained already" in capsys.readouterr().out


def figures(table):
    """Those of each row that starts with a recipe's name."""
    rows = re.findall(r"^\| ([a-z]\w+) +\|(.*)", table, re.MULTILINE)
    return [(recipe, re.findall(r"[-+]?[\d,.]*\d", cells)) for recipe, cells in rows]


def test_a_finished_comparison_trains_nothing_and_gives_its_figures_again(trials_here):
    table = Path("comparison/results.md").read_text()
    Path("keep").mkdir()
    default, changed = runs.COMPARISON["recipe"]
    Path("keep/best_v2.gin").write_text(f"include '{changed}'\n{keeping(changed)}")
    flags = runs.COMPARISON | {"recipe": [default, "keep/best_v2.gin"]}
    command("compare", output_dir="comparison", **flags)
    assert len(figures(table)) == 5
    assert figures(Path("comparison/results.md").read_text()) == figures(table)
    assert Path("comparison/superseded/results-1/results.md").read_text() == table
    logs = [path.read_text() for path in Path("comparison").glob("*/log.txt")]
    assert len(logs) == 2 and all("is trained already" in log for log in logs)


@pytest.mark.long
@pytest.mark.parametrize("gin_file", [name for name in PINNED if name.startswith("recipes/")])
def test_a_recipe_gives_the_same_records_and_evidence(gin_file):
    stem = f"golden/{Path(gin_file).stem}"
    records, lines = runs.golden(gin_file, "again", with_upgrade_steps([gin_file])[1:])
    assert records == Path(f"{stem}.sha256").read_text()
    new = msgspec.json.Decoder(Evidence).decode_lines(lines)
    assert_same_evidence(new, EvidenceFile(f"{stem}.jsonl"))
