"""Recipes compared on the same data: their runs, the tables of results and the plot."""

import dataclasses
import io
import os
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from tabulate import tabulate

from nq.answers import outputs
from nq.answers.decide import KINDS
from nq.answers.metrics import AnswerOutcomes, Gold, nq_eval_figures
from nq.answers.scoring import intervals
from nq.answers.scoring.predictions import read_predictions
from nq.experiments.subprocess_run import LOG, run_in_subprocess
from nq.inference import model_folder
from nq.pipeline import costs
from nq.pipeline.run import NO_BASELINE, Run, load_run
from nq.system import console, files
from nq.system.errors import NqError

_TITLE = "nq_eval's F1 as given, with thresholds fitted on dev, and its 95% interval:"

_STYLES = {"dev": ("#8c8c8c", "s", -0.15), "test": ("#1f5fa8", "o", 0.15)}  # colour, mark, shift


class Result(NamedTuple):
    judged: dict[str, AnswerOutcomes]  # on "dev" and perhaps "test", with each threshold at 0
    spent: list[costs.StageCost]
    test_seconds: float | None
    trained_on: Mapping[str, int] = MappingProxyType({})  # the questions, of dev and of test


@dataclasses.dataclass(frozen=True)
class Entry:
    name: str
    gin_files: Sequence[str]
    gin_params: Sequence[str]
    run: Run
    output_dir: str

    def folder(self, seed: int) -> str:
        return os.path.join(self.output_dir, f"{self.name}-seed{seed}")

    def train(
        self, seed: int, arguments: Sequence[str], environment: Mapping[str, str]
    ) -> str | None:
        """Returns the error, if it failed. What is finished already is skipped."""
        console.say(f"Running {self.name} with seed {seed}; see {self.folder(seed)}/{LOG}")
        params = [*self.gin_params, f"SEED={seed}"]
        return run_in_subprocess(self.folder(seed), self.gin_files, params, arguments, environment)

    def result(self, seed: int, gold: Mapping[str, Gold]) -> Result | None:
        """None until it is finished."""
        folder = self.folder(seed)
        places = {"dev": os.path.join(folder, self.run.result.name, model_folder.DEV)}
        paths = {name: os.path.join(places.get(name, folder), outputs.PREDICTIONS) for name in gold}
        if not all(map(files.exists, paths.values())):
            return None
        found = {name: read_predictions(path) for name, path in paths.items()}
        judged = {name: answers.judge(gold[name]) for name, answers in found.items()}
        trained_on = {name: len(answers.trained_on) for name, answers in found.items()}
        predicted = costs.read_predicted(folder) if "test" in gold else None
        seconds = predicted.seconds if predicted else None
        return Result(judged, self.run.costs(folder), seconds, trained_on)


def entries_for(
    recipes: Sequence[str], gin_files: Sequence[str], gin_params: Sequence[str], output_dir: str
) -> list[Entry]:
    """Resolves every recipe first, so that a mistake in the last does not wait for hours."""
    names = [PurePath(recipe).stem for recipe in recipes]
    if len(set(names)) < len(names):
        raise NqError("each --recipe needs a file name of its own, since that names its folder")
    if any(binding.partition("=")[0].strip() == "SEED" for binding in gin_params):
        raise NqError("a comparison sets SEED itself, from 0 up; give --seeds for more of them")
    settings = [[recipe, *gin_files] for recipe in recipes]
    gin_params = [*gin_params, NO_BASELINE]
    return [
        Entry(name, own, gin_params, load_run(own, gin_params), output_dir)
        for name, own in zip(names, settings, strict=True)
    ]


class Score(NamedTuple):
    f1: float
    low: float
    high: float


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    results: Sequence[Result]  # one for each seed

    @property
    def columns(self) -> list[tuple[str, str]]:
        return [(pages, kind) for pages in self.results[0].judged for kind in KINDS]

    def given(self, pages: str) -> list[AnswerOutcomes]:
        return [result.judged[pages].at(0) for result in self.results]

    def scores(self) -> dict[tuple[str, str], Score]:
        """As given, by the pages and the kind of answer."""
        scores = {}
        for pages, kind in self.columns:
            given, key = self.given(pages), f"{kind}-f1"
            f1 = intervals.mean_scores(given)[key]
            scores[pages, kind] = Score(f1, *intervals.intervals(given)[key])
        return scores


def label(name: str, results: Sequence[Result]) -> str:
    known = [f"{count:,} of {pages}" for pages, count in results[0].trained_on.items() if count]
    return f"{name} (trained on {' and '.join(known)})" if known else name


def is_ours(path: str) -> bool:
    """Of results.md, or of the picture beside it."""
    table = os.path.join(os.path.dirname(path), "results.md")
    return files.exists(table) and files.read_bytes(table).startswith(_TITLE.encode())


def markdown(rows: Sequence[Row]) -> str:
    titles = [f"{pages} {kind}" for pages, kind in rows[0].columns]
    costs = ["seeds", "positions", "training, min", "other stages, min", "test, s"]
    parts = [
        _TITLE,
        _table(titles, ([r.name, *(_ranged(*s) for s in r.scores().values())] for r in rows)),
        "nq_eval's F1 at each set's best threshold, and the cost of one run:",
        _table([*titles, *costs], ([row.name, *_best(row), *_costs(row)] for row in rows)),
    ]
    if len(rows) > 1:
        parts += [
            f"nq_eval's F1 as given minus that of {rows[0].name}, paired over the questions:",
            _table(titles, ([row.name, *_differences(row, rows[0])] for row in rows[1:])),
        ]
    return "\n\n".join(parts) + "\n"


def _table(titles: Sequence[str], cells: Iterable[list[str]]) -> str:
    return tabulate(list(cells), ["", *titles], "github", disable_numparse=True)


def _ranged(value: float, low: float, high: float, sign: str = "") -> str:
    return f"{value:{sign}.3f} ({low:{sign}.3f} to {high:{sign}.3f})"


def _best(row: Row) -> list[str]:
    return [
        _mean(
            (nq_eval_figures(r.judged[pages])[f"{kind}-best-threshold-f1"] for r in row.results),
            ".3f",
        )
        for pages, kind in row.columns
    ]


def _costs(row: Row) -> list[str]:
    def total(field: str, is_training: bool, unit: int = 1) -> Iterable[float | None]:
        for result in row.results:
            own = [cost for cost in result.spent if (cost.steps is not None) == is_training]
            values = [getattr(cost, field) for cost in own]
            yield sum(values) / unit if values and None not in values else None

    return [
        str(len(row.results)),
        _mean(total("positions", True), ",.0f"),
        _mean(total("seconds", True, 60), ".0f"),
        _mean(total("seconds", False, 60), ".0f"),
        _mean((result.test_seconds for result in row.results), ".0f"),
    ]


def _differences(row: Row, first: Row) -> list[str]:
    gaps = (
        intervals.compare(row.given(pages), first.given(pages))[f"{kind}-f1"]
        for pages, kind in row.columns
    )
    return [_ranged(gap.difference, gap.low, gap.high, "+") for gap in gaps]


def _mean(values: Iterable[float | None], style: str) -> str:
    known = [value for value in values if value is not None]
    return format(statistics.fmean(known), style) if known else "-"


def png(scores: Mapping[str, Mapping[tuple[str, str], Score]]) -> bytes:
    """`scores` is by recipe, then by the pages and the kind of answer."""
    figure = Figure(figsize=(9, 1.4 + 0.36 * len(scores)), layout="constrained")
    panels = dict(zip(KINDS, figure.subplots(1, 2, sharey=True), strict=True))
    places, columns = np.arange(len(scores)), next(iter(scores.values()))
    for pages, kind in columns:
        f1, low, high = np.transpose([own[pages, kind] for own in scores.values()])
        colour, mark, shift = _STYLES[pages]
        if len(columns) == len(KINDS):  # Dev alone needs no room for test.
            shift = 0
        panels[kind].hlines(places + shift, low, high, colour, linewidth=1)
        panels[kind].plot(f1, places + shift, mark, color=colour, markersize=5, label=pages)
    for kind, panel in panels.items():
        low, high = panel.get_xlim()
        panel.set_xlim(max(0, low), min(1, high))
        panel.set_xlabel(f"nq_eval's {kind} F1 as given, with its 95% interval")
        panel.grid(axis="x", alpha=0.3)
        panel.spines[["top", "right"]].set_visible(False)
    panels["long"].set_yticks(places, list(scores), parse_math=False)
    panels["long"].set_ylim(len(scores) - 0.5, -0.5)
    figure.legend(*panels["long"].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    figure.savefig(picture := io.BytesIO(), format="png", dpi=110)
    return picture.getvalue()
