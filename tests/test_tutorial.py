"""The tutorial, its notebook and the Python page run as they are written.

A tiny checkpoint takes the place of the public weights, except in the slow tests.
"""

import csv
import importlib
import re
import runpy
import shlex
import shutil
import string
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from nq import api
from nq.config import resolve
from tests.builders import ROOT
from tests.tiny_checkpoints import write_ranker

TUTORIAL = (ROOT / "docs/tutorial.md").read_text()


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "docs/examples", tmp_path / "docs/examples")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def tiny_weights(checkpoints, tmp_path_factory, monkeypatch):
    """Each recipe that is given is followed by a tiny encoder."""
    encoder = write_ranker(tmp_path_factory.mktemp("ranker") / "bert", checkpoints["bert"])
    read = resolve.read_arguments

    def with_tiny(gin_files, gin_params):
        if not any("own_data" in name or "zero_shot" in name for name in gin_files):
            return read(gin_files, gin_params)
        params = [f"checkpoint_encoder.weights='{encoder}'", *gin_params]
        return read([*gin_files, "encoders/from_checkpoint.gin"], params)

    monkeypatch.setattr(resolve, "read_arguments", with_tiny)


def check_the_tutorials_files(folder):
    for name in re.findall(r"^\| `([\w./]+)` \|", TUTORIAL, re.M):
        assert (folder / "runs/tutorial" / name).exists()
    with open(folder / "runs/tutorial/answers.csv") as file:
        assert len(list(csv.DictReader(file))) == 16
    assert (folder / "runs/tutorial/report.html").stat().st_size > 10_000


@pytest.mark.long
def test_the_tutorials_commands(folder, tiny_weights, capsys):
    _, *steps = blocks(TUTORIAL, "sh")  # after the installation
    variables = {}
    for line in "".join(steps).replace("\\\n", "").splitlines():
        words = [string.Template(word).substitute(variables) for word in shlex.split(line)]
        if words[:2] == ["python", "-m"]:
            importlib.import_module(words[2]).main(words[3:])
        else:
            variables.update([line.split("=")])
    out, err = capsys.readouterr()
    assert out.count("Question: ") == 2 and "with training and" in out
    assert set(re.findall(r"(\d+) absent", err)) == {"0"}  # Each example's answer is in its page.
    check_the_tutorials_files(folder)
    (serving,) = blocks(TUTORIAL, "python")
    exec(serving, names := {})
    assert list(names["answer"]["long_span"]) == [0, len(names["words"])]


def test_the_rows_that_it_shows_are_the_examples():
    (shown,) = blocks(TUTORIAL, "csv")
    assert {*shown.splitlines()} < {*(ROOT / "docs/examples/places.csv").read_text().splitlines()}


@pytest.mark.slow
def test_the_tutorial_with_real_weights(folder):
    _, *steps = blocks(TUTORIAL, "sh")
    (folder / "serve.py").write_text(*blocks(TUTORIAL, "python"))
    path = f"PATH={shlex.quote(str(Path(sys.executable).parent))}:$PATH\n"
    out = subprocess.check_output(
        ["bash", "-ec", path + "".join(steps) + "python serve.py"], text=True
    )
    assert "[[Larch]]" in out and "[[Far Mill Trust]]" in out and out.endswith("\n1850\n")
    check_the_tutorials_files(folder)


@pytest.mark.long
def test_the_notebook(folder, tiny_weights, monkeypatch, capsys):
    """tests/test_notebooks.py has its installation, and tests/api/ a real kernel."""
    monkeypatch.setattr(sys, "path", [*sys.path])
    names = {}
    for cell in nbformat.read(ROOT / "notebooks/tutorial.ipynb", as_version=4).cells:
        if cell.cell_type == "code" and cell.metadata.get("tags") != ["install"]:
            exec(cell.source.replace('"/content/nq"', repr(str(ROOT))), names)
    assert "Exact match on the test questions: 0." in capsys.readouterr().out
    assert len(names["result"].test.answers) == 16 and "short_answer" in names["answer"]


@pytest.mark.long
@pytest.mark.eager
def test_the_python_page(folder, tiny_weights, monkeypatch, capsys):
    monkeypatch.chdir(folder / "docs/examples")
    text = (ROOT / "docs/python.md").read_text()
    assert all(re.search(rf"`{name}[`(]", text) for name in api.__all__)
    Path("page.py").write_text("\n".join(blocks(text, "python")))
    names = runpy.run_path("page.py", run_name="__main__")
    out = capsys.readouterr().out
    result = names["result"]
    assert f"\n{result.scores['exact-match']}\nTextAnswer(id='sails'" in out
    assert "Minus the other file" in out and "\nWhen does it open? " in out
    assert result.dev_scores.keys() > {"exact-match", "exact-match-untrained"}
    assert "FirstNegatives.count = 2" in Path("runs/first/model/config.gin").read_text()
