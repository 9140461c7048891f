"""Recipes compared on the same data: their runs, the tables of results and the plot."""

import dataclasses
import io
import itertools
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
from nq.answers.metrics import nq_eval_figures
from nq.answers.scoring.predictions import read_predictions
from nq.experiments import ranking
from nq.experiments.ranking import TITLES, Contender, Questions, Ranking, Scores
from nq.experiments.subprocess_run import LOG, run_in_subprocess
from nq.inference import model_folder
from nq.pipeline import costs
from nq.pipeline.run import NO_BASELINE, Run, load_run
from nq.system import console, files
from nq.system.errors import NqError

_OPENINGS = (b"Recipes ranked by the ", b"nq_eval's F1 as given, with")  # and earlier releases'
_STYLES = {"dev": ("#8c8c8c", "s", -0.15), "test": ("#1f5fa8", "o", 0.15)}  # colour, mark, shift


class Result(NamedTuple):
    """One run's. Each dict is by "dev" and perhaps "test"."""

    scores: dict[str, Scores]
    at_best: dict[str, dict[str, float]]  # nq_eval's figures
    spent: list[costs.StageCost]
    test_seconds: float | None
    trained_on: Mapping[str, int] = MappingProxyType({})  # how many of the questions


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

    def result(self, seed: int, gold: Mapping[str, Questions]) -> Result | None:
        """None until it is finished."""
        folder = self.folder(seed)
        places = {"dev": os.path.join(folder, self.run.result.name, model_folder.DEV)}
        paths = {name: os.path.join(places.get(name, folder), outputs.PREDICTIONS) for name in gold}
        if not all(map(files.exists, paths.values())):
            return None
        found = {name: read_predictions(path) for name, path in paths.items()}
        scores = {name: ranking.scores_of(gold[name].terms(found[name])) for name in gold}
        at_best = {name: nq_eval_figures(found[name].judge(gold[name].gold)) for name in gold}
        trained_on = {name: len(answers.trained_on) for name, answers in found.items()}
        predicted = costs.read_predicted(folder) if "test" in gold else None
        seconds = predicted.seconds if predicted else None
        return Result(scores, at_best, self.run.costs(folder), seconds, trained_on)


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


@dataclasses.dataclass(frozen=True)
class Row:
    recipe: str
    results: Mapping[int, Result]  # by seed

    @property
    def name(self) -> str:
        counts = next(iter(self.results.values())).trained_on
        known = [f"{count:,} of {pages}" for pages, count in counts.items() if count]
        return f"{self.recipe} (trained on {' and '.join(known)})" if known else self.recipe

    def on(self, pages: str) -> Contender:
        return Contender(self.name, {seed: own.scores[pages] for seed, own in self.results.items()})


def is_ours(path: str) -> bool:
    """Of results.md, or of the picture beside it."""
    table = os.path.join(os.path.dirname(path), "results.md")
    return files.exists(table) and files.read_bytes(table).startswith(_OPENINGS)


def _columns(rows: Sequence[Row]) -> list[tuple[str, str]]:
    """Each set of pages, with each of the two scores that suit them all."""
    sets = next(iter(rows[0].results.values())).scores
    common = set.intersection(*map(set, sets.values()))
    return list(itertools.product(sets, ranking.suited(common)))


def markdown(rows: Sequence[Row], settings: Iterable[Run]) -> str:
    columns = _columns(rows)
    titles, last = [f"{pages} {TITLES[score]}" for pages, score in columns], columns[-1][0]
    ranked = Ranking([row.on(last) for row in rows], settings)
    cells = [ranked.cells(contender) for contender in ranked.order]
    ranks = ([str(n + 1), own.name, *cells[n].values()] for n, own in enumerate(ranked.order))
    given = (
        [
            row.name,
            *(ranking.with_interval(row.on(pages).estimate(score)) for pages, score in columns),
        ]
        for row in rows
    )
    costs = ["seeds", "positions", "training, min", "other stages, min", "test, s"]
    parts = [
        f"Recipes ranked by the {ranked.title} on {last}, with thresholds fitted on dev:",
        _table(["recipe", *cells[0]], ranks),
        ranked.conclusion(),
        "Scores as given, with their 95% intervals:",
        _table(titles, given),
    ]
    if columns[0][1] in ranking.AS_TEXT:
        parts += ["The cost of one run:", _table(costs, ([r.name, *_costs(r)] for r in rows))]
    else:
        best = ([row.name, *_best(row, columns), *_costs(row)] for row in rows)
        title = "nq_eval's F1 at each set's best threshold, and the cost of one run:"
        parts += [title, _table([*titles, *costs], best)]
    if len(rows) > 1:
        gaps = ([row.name, *_differences(row, rows[0], columns)] for row in rows[1:])
        title = f"Scores as given minus those of {rows[0].name}, paired over the questions:"
        parts += [title, _table(titles, gaps)]
    return "\n\n".join(parts) + "\n"


def _table(titles: Sequence[str], cells: Iterable[list[str]]) -> str:
    return tabulate(list(cells), ["", *titles], "github", disable_numparse=True)


def _best(row: Row, columns: Sequence[tuple[str, str]]) -> list[str]:
    keys = ((pages, score.replace("-", "-best-threshold-")) for pages, score in columns)
    return [
        _mean((result.at_best[pages][key] for result in row.results.values()), ".3f")
        for pages, key in keys
    ]


def _costs(row: Row) -> list[str]:
    def total(field: str, is_training: bool, unit: int = 1) -> Iterable[float | None]:
        for result in row.results.values():
            own = [cost for cost in result.spent if (cost.steps is not None) == is_training]
            values = [getattr(cost, field) for cost in own]
            yield sum(values) / unit if values and None not in values else None

    return [
        str(len(row.results)),
        _mean(total("positions", True), ",.0f"),
        _mean(total("seconds", True, 60), ".0f"),
        _mean(total("seconds", False, 60), ".0f"),
        _mean((result.test_seconds for result in row.results.values()), ".0f"),
    ]


def _differences(row: Row, first: Row, columns: Sequence[tuple[str, str]]) -> list[str]:
    gaps = (row.on(pages).estimate(score, first.on(pages)) for pages, score in columns)
    return list(map(ranking.with_verdict, gaps))


def _mean(values: Iterable[float | None], style: str) -> str:
    known = [value for value in values if value is not None]
    return format(statistics.fmean(known), style) if known else "-"


def png(rows: Sequence[Row]) -> bytes:
    figure = Figure(figsize=(9, 1.4 + 0.36 * len(rows)), layout="constrained")
    places, columns = np.arange(len(rows)), _columns(rows)
    first, second = figure.subplots(1, 2, sharey=True)
    for (pages, score), panel in zip(columns, itertools.cycle((first, second))):
        mean, low, high, _ = np.transpose([row.on(pages).estimate(score) for row in rows])
        colour, mark, shift = _STYLES[pages]
        if len(columns) == 2:  # Dev alone needs no room for test.
            shift = 0
        panel.hlines(places + shift, low, high, colour, linewidth=1)
        panel.plot(mean, places + shift, mark, color=colour, markersize=5, label=pages)
        for place, row in zip(places + shift, rows, strict=True):
            seeds = row.on(pages).by_seed(score)
            panel.plot(seeds, [place] * len(seeds), "|", color=colour, markersize=7)
        panel.set_xlabel(f"{TITLES[score]}, with its 95% interval and each seed")
    for panel in (first, second):
        low, high = panel.get_xlim()
        panel.set_xlim(max(0, low), min(1, high))
        panel.grid(axis="x", alpha=0.3)
        panel.spines[["top", "right"]].set_visible(False)
    first.set_yticks(places, [row.name for row in rows], parse_math=False)
    first.set_ylim(len(rows) - 0.5, -0.5)
    figure.legend(*first.get_legend_handles_labels(), loc="outside upper right", ncols=2)
    figure.savefig(picture := io.BytesIO(), format="png", dpi=110)
    return picture.getvalue()
