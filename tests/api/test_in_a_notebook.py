"""One real kernel: a head and a sampler from a cell, two runs, progress and an error."""

import nbclient
import nbformat
import pytest

from tests.builders import PYTHONPATH, ROOT, documented, finish, start

pytestmark = pytest.mark.long

RUN = """
from nq import api
from nq.system import workers
from nq.training.loop import TrainingLoop
import time

workers.SECONDS_BEFORE_WORKERS = 0  # The parts must reach the workers.
train = TrainingLoop._train
TrainingLoop._train = lambda *given: time.sleep(0.6) or train(*given)  # long enough for a bar

def run(name, head, **given):
    settings = {{"Recipe.head": head, "Recipe.sampler": EarlyNegatives, "MAX_STEPS": 5}}
    return api.run(f"{folder}/{{name}}", gin_file={tiny!r}, gin_param=settings, **{pages}, **given)

first = run("first", TwoLayerHead(units=8), num_workers=2)
"""


@pytest.fixture(scope="module")
def kernel(tmp_path_factory, tiny, pages):
    folder = tmp_path_factory.mktemp("notebook")
    head, sampler = (documented(f"my_{n}.py", folder).read_text() for n in ("head", "sampler"))
    sources = {
        "parts": f"{head}\n{sampler}",
        "first": RUN.format(folder=folder, tiny=tiny, pages=pages),
        "edit": head.replace("(256)", "(4)"),
        "second": "second = run('second', TwoLayerHead, num_workers=1)",
        "again": "print(run('first', TwoLayerHead(units=8)).scores == first.scores)",
        "scores": "second.scores",
        "error": "api.evaluate('missing.csv', second.test.predictions)",
    }
    cells = list(map(nbformat.v4.new_code_cell, sources.values()))
    cells[-1].metadata["tags"] = ["raises-exception"]
    nbclient.NotebookClient(
        nbformat.v4.new_notebook(cells=cells), timeout=300, resources={"metadata": {"path": ROOT}}
    ).execute()
    return folder, {name: cell.outputs for name, cell in zip(sources, cells, strict=True)}


def printed(outputs, stream="stdout"):
    return "".join(one.text for one in outputs if one.get("name") == stream)


def test_a_cell_s_part_is_trained_and_may_be_defined_again(kernel):
    folder, outputs = kernel
    for name, units in (("first", 8), ("second", 4)):
        assert f"TwoLayerHead.units = {units}\n" in (folder / name / "model/config.gin").read_text()
    assert printed(outputs["again"]).endswith("True\n")
    assert "is trained already" in printed(outputs["again"])


def test_progress_is_shown_and_tensorflow_s_log_is_not(kernel):
    _, outputs = kernel
    for name in ("first", "second"):
        assert "\rTraining:" in printed(outputs[name]) and "\x1b" not in printed(outputs[name])
        assert not printed(outputs[name], "stderr")


def test_scores_show_as_tables_and_an_error_as_one_line(kernel):
    _, outputs = kernel
    assert outputs["scores"][0].data["text/plain"].startswith("As given, 11 questions")
    assert outputs["error"][0].traceback == ["NqError: missing.csv: no such file"]


def test_another_process_is_told_how_to_get_the_parts(kernel, pages, tmp_path):
    folder, _ = kernel
    flags = {"model_dir": folder / "first/model", "input": pages["test"], "output_dir": tmp_path}
    _, error = finish(start("predict", **flags), code=1)
    assert "was defined in a notebook or a script" in error and "'import MODULE'" in error
    imports = ["import my_head", "import my_sampler"]
    finish(start("predict", {"PYTHONPATH": f"{PYTHONPATH}:{folder}"}, gin_param=imports, **flags))
    own, theirs = ((one / "submission.csv").read_text() for one in (tmp_path, folder / "first"))
    assert own == theirs
