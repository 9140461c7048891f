import json

import pytest
from matplotlib.figure import Figure

from nq.answers.evidence import Answer
from nq.answers.metrics import judge_answers, nq_eval_figures
from nq.compare import DEFAULT_RECIPES
from nq.config.resolve import SHIPPED
from nq.data.example import Span
from nq.experiments import comparisons
from nq.experiments.comparisons import Result
from nq.experiments.ranking import scores_of
from nq.pipeline.costs import StageCost
from nq.pipeline.run import load_run
from nq.system.errors import NqError
from tests.builders import command, label

pytestmark = pytest.mark.eager


def result(right, seconds):
    """Of 100 questions with a long answer, so many are answered rightly, and the rest wrongly."""
    answers = [
        Answer(long=Span(0, 5 if n < right else 6), long_score=1, short_score=-1)
        for n in range(100)
    ]
    spent = [
        StageCost("a", 3, 1000, seconds),
        StageCost("mined", None, None, 600),
        StageCost("b", 3, 500, 60),
    ]
    judged = judge_answers([[label((0, 5))]] * 100, answers)
    scores = scores_of(judged.at(0).f1_terms())
    return Result({"dev": scores}, {"dev": nq_eval_figures(judged)}, spent, None)


def cells(text, name):
    lines = [line for line in text.splitlines() if line.startswith(f"| {name} ")]
    return [[cell.strip() for cell in line.split("|")[2:-1]] for line in lines]


def test_a_row_is_the_mean_of_its_seeds_and_is_paired_with_the_first():
    rows = [
        comparisons.Row("one", {0: result(50, 60)}),
        comparisons.Row("two", {0: result(69, 60), 1: result(71, 180)}),
        comparisons.Row("three", {0: result(50, 60), 1: result(80, 60)}),
    ]
    text = comparisons.markdown(rows, [load_run()])
    given, best, difference = cells(text, "two")
    assert given[0].startswith("0.700 (0.6")
    assert best == ["0.700", "0.000", "2", "1,500", "3", "10", "-"]
    assert difference[0].startswith("+0.200 (+0.1") and "noise" not in difference[0]
    assert cells(text, "three")[2][0].endswith(", noise")  # Its seeds disagree.
    assert text.startswith("Recipes ranked by the mean of long and short F1 on dev")
    ((name, _, *seeds, spread, _),) = cells(text, "1")
    assert (name, seeds, spread) == ("two", ["0.345", "0.355"], "0.007")
    assert "best to rank 2 is within the noise" in text


def test_the_plot_s_axes_hold_only_possible_scores(monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda self, *_, **__: figures.append(self))
    comparisons.png([comparisons.Row("one", {0: result(0, 1), 1: result(100, 1)})])
    long, short = figures[0].axes
    assert long.get_xlim() == (0, 1) and short.get_xlim()[0] == 0 < short.get_xlim()[1]
    assert long.get_xlabel().startswith("long F1")


@pytest.mark.long
@pytest.mark.parametrize("path", sorted(SHIPPED.glob("comparisons/*.gin")), ids=lambda p: p.stem)
def test_a_shipped_comparison_differs_from_every_recipe(path):
    recipes = {load_run([f"recipes/{name}.gin", "standin.gin"]) for name in DEFAULT_RECIPES}
    assert load_run([str(path), "standin.gin"]) not in recipes


@pytest.mark.long
def test_it_runs_recipes_outlives_a_failure_and_reports(tiny, pages, tmp_path, capsys, one_process):
    broken = tmp_path / "broken.gin"
    broken.write_text("Recipe.sampler = @MinedNegatives()\n")
    flags = {"output_dir": tmp_path, "gin_file": tiny, "gin_param": "TRAIN_POSITIONS=2400", **pages}
    recipes = [broken, "recipes/baseline.gin"]
    with pytest.raises(NqError, match="broken: the stage model draws mined negatives"):
        command("compare", recipe=recipes, **flags)
    text = (tmp_path / "results.md").read_text()
    given, best = cells(text, "baseline")
    assert best[4:6] == ["1", "2,304"] and not cells(text, "broken")
    assert "Trained on 2,304 positions" in (tmp_path / "baseline-seed0/log.txt").read_text()
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")

    capsys.readouterr()
    predictions = tmp_path / "baseline-seed0/predictions.json"
    command("evaluate", gold=pages["test"], predictions=predictions, json=True)
    figures = json.loads(capsys.readouterr().out)
    assert given[2] == "{long-f1:.3f} ({long-f1-low:.3f} to {long-f1-high:.3f})".format(**figures)
    assert best[2] == f"{figures['long-best-threshold-f1']:.3f}"

    command("compare", recipe=recipes, report_only=True, **flags)
    assert (tmp_path / "results.md").read_text() == text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"recipe": ["recipes/best.gin"] * 2}, "a file name of its own"),
        ({"gin_param": "SEED = 3"}, "sets SEED itself"),
        ({"recipe": "recipes/bestt.gin"}, "did you mean recipes/best.gin"),
        ({"report_only": True}, "holds no finished run"),
    ],
)
def test_mistakes_stop_it_before_any_run(flags, message, pages, tmp_path):
    with pytest.raises(NqError, match=message):
        command("compare", output_dir=tmp_path, **pages, **flags)
    assert not list(tmp_path.iterdir())
