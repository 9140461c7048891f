"""A sweep's results: a table, a CSV, a picture, and its trials side by side for TensorBoard."""

import collections
import csv
import io
import os
import re
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nq.answers.scoring.intervals import TRAINED_ON, label_trained_on
from nq.data.readers.spreadsheets import escape_formula
from nq.experiments import ranking
from nq.experiments.ranking import Contender, Ranking, Scores
from nq.experiments.sweeps import Result
from nq.pipeline.run import Run
from nq.recipes.search_space import Trial
from nq.system import console, files
from nq.system.overwriting import Results

_MOST_COLOURS = 10  # matplotlib has no more
_PANELS_ACROSS = 3
_ONLY_SEEDS = {"settings": "as given"}  # for a sweep with no parameters


class SweepResults:
    def __init__(self, results: Sequence[tuple[Trial, Result | None]], runs: Sequence[Run]) -> None:
        """A trial that is still to come has no result."""
        seeds: dict[str, dict[int, Scores | str]] = collections.defaultdict(dict)
        self.values = {trial.setting: trial.values or _ONLY_SEEDS for trial, _ in results}
        self.trained_on: dict[str, float] = collections.defaultdict(int)
        for trial, result in results:
            if result and not result.error:
                seeds[trial.setting][trial.seed] = result.sampled()
                self.trained_on[trial.setting] = result.scores.get(TRAINED_ON, 0)
            else:
                seeds[trial.setting][trial.seed] = "failed" if result else "to come"
        self.ranking = Ranking([Contender(*item) for item in seeds.items()], runs)
        self.parameters = list(self.values[results[0][0].setting])

    def table(self) -> str:
        ranked, rows = self.ranking, []
        for rank, setting in enumerate(ranked.order, 1):
            values = {name: str(value) for name, value in self.values[setting.name].items()}
            others = {
                ranking.TITLES[score]: _mean(setting, score)
                for score in ranked.shown
                if score != ranked.score
            }
            trial = label_trained_on(setting.name, self.trained_on[setting.name])
            rows.append({"rank": rank, **values, **ranked.cells(setting), **others, "trial": trial})
        return console.table([list(row.values()) for row in rows], list(rows[0]))

    def as_csv(self) -> bytes:
        ranked, rows = self.ranking, []
        scores = dict.fromkeys((*ranking.BY_POSITION, "kaggle-f1", *ranked.shown, ranked.score))
        for rank, setting in enumerate(ranked.order, 1):
            row: dict[str, Any] = {"rank": rank, "trial": setting.name}
            for name, value in self.values[setting.name].items():
                row[name] = escape_formula(str(value))
            for score in scores:
                row |= {score: _mean(setting, score), f"{score}-std": setting.spread(score)}
            if any(self.trained_on.values()):
                row[TRAINED_ON] = self.trained_on[setting.name]
            states = list(setting.seeds.values())
            row |= {"finished": len(setting.finished), "failed": states.count("failed")}
            row |= {"waiting": states.count("to come"), "ranked-by": ranked.score}
            if setting.finished:
                _, row["low"], row["high"], _ = setting.estimate(ranked.score)
            for seed, run in setting.seeds.items():
                row[f"seed-{seed}"] = None if isinstance(run, str) else run[ranked.score].score
            if gap := ranked.behind(setting):
                row["minus-best"], row["minus-best-low"], row["minus-best-high"], _ = gap
            rows.append(row)
        columns = list(dict.fromkeys(name for row in rows for name in row))
        writer = csv.DictWriter(text := io.StringIO(), columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        return text.getvalue().encode()

    def png(self) -> bytes:
        """The score against each parameter."""
        varied = [name for name in self.parameters if len(self._levels(name)) > 1]
        names = varied or self.parameters
        across, down = min(len(names), _PANELS_ACROSS), -(-len(names) // _PANELS_ACROSS)
        figure = Figure(figsize=(3 + 3.4 * across, 1 + 3.2 * down), layout="constrained")
        panels = list(figure.subplots(down, across, sharey=True, squeeze=False).flat)
        few = (name for name in varied if len(self._levels(name)) <= _MOST_COLOURS)
        coloured = min(few, key=self._is_numeric, default=None)
        for panel, name in zip(panels, names, strict=False):
            self._draw(panel, name, coloured)
        for panel in panels[len(names) :]:
            panel.remove()
        low, high = panels[0].get_ylim()
        panels[0].set_ylim(max(0, low), min(1, high))
        figure.supylabel(f"{self.ranking.title} on dev", fontsize="medium")
        figure.suptitle(
            "Dots are seeds, rings their mean, and the bar is the best one's 95% interval.\n"
            "A line joins settings that differ only along it.",
            fontsize="small",
        )
        if coloured and len(names) > 1:
            for number, level in enumerate(self._levels(coloured)):
                panels[0].plot([], [], "o-", color=f"C{number}", mfc="white", label=_text(level))
            figure.legend(loc="outside right center", title=_text(coloured), frameon=False)
        figure.savefig(picture := io.BytesIO(), format="png", dpi=110)
        return picture.getvalue()

    def _draw(self, panel: Axes, name: str, coloured: str | None) -> None:
        levels, is_numeric, score = self._levels(name), self._is_numeric(name), self.ranking.score
        lines = collections.defaultdict(list)
        for setting in self.ranking.finished:
            values = self.values[setting.name]
            x = values[name] if is_numeric else levels.index(values[name])
            colour = f"C{self._levels(coloured).index(values[coloured]) if coloured else 0}"
            mean = statistics.fmean(seeds := setting.by_seed(score))
            panel.plot([x] * len(seeds), seeds, ".", color=colour, markersize=4, zorder=4)
            panel.plot(x, mean, "o", color=colour, mfc="none", markersize=8, clip_on=False)
            others = repr([value for other, value in values.items() if other != name])
            lines[others, "0.6" if name == coloured else colour].append((x, mean))
            if setting is self.ranking.finished[0]:
                panel.vlines(x, *setting.estimate(score)[1:3], "black", linewidth=1.5)
        for (_, colour), points in lines.items():
            panel.plot(*zip(*sorted(points), strict=True), color=colour, linewidth=0.8, alpha=0.7)
        if is_numeric and 0 < 4 * min(levels) <= max(levels):
            panel.set_xscale("log")
        if not is_numeric:
            panel.set_xlim(-0.4, len(levels) - 0.6)
        is_drawn_at_random = is_numeric and len(levels) == len(self.values) >= 4
        if not is_drawn_at_random:
            labels = list(map(_text, levels))
            panel.set_xticks(levels if is_numeric else range(len(levels)), labels)
            panel.minorticks_off()
            if len("".join(labels)) > 32:
                panel.set_xticklabels(labels, rotation=20, ha="right")
        panel.set_xlabel(_text(name))
        panel.grid(axis="y", alpha=0.3)
        panel.spines[["top", "right"]].set_visible(False)

    def _levels(self, name: str) -> list[Any]:
        return list({repr(values[name]): values[name] for values in self.values.values()}.values())

    def _is_numeric(self, name: str) -> bool:
        return all(type(level) in (int, float) for level in self._levels(name))


def _mean(setting: Contender, score: str) -> float | None:
    return statistics.fmean(setting.by_seed(score)) if setting.finished else None


def _text(value: Any) -> str:
    """A long path keeps its end. Between dollar signs, matplotlib would read a formula."""
    text = str(value)
    return (text if len(text) <= 32 else f"…{text[-31:]}").replace("$", r"\$")


def results_in(folder: str) -> Results:
    def is_ours(path: str) -> bool:
        table = os.path.join(folder, "results.csv")
        header = files.read_bytes(table).partition(b"\n")[0] if files.exists(table) else b""
        return header.startswith(b"rank,trial,") and (path == table or b",ranked-by," in header)

    return Results(folder, "results", ["results.csv", "results.png"], is_ours)


def write_hparams(folder: str, trial: Trial, result: Result, logs: Mapping[str, str]) -> None:
    """One run of TensorBoard: its values, its scores, and the curves in each stage's `logs`."""
    import tensorflow as tf
    from tensorboard.plugins.hparams import api as hparams

    named = (f"{name.rpartition('.')[2]}={value}" for name, value in trial.values.items())
    words = re.sub(r"[^\w=,.+-]", "", ",".join(named), flags=re.ASCII)[:150]
    path = os.path.join(folder, f"{trial.name},{words}")
    files.remove(os.path.join(folder, trial.name))  # as earlier releases named it
    files.remove(path)
    values = {
        name: value if isinstance(value, int | float) else str(value)
        for name, value in trial.values.items()
    }
    writer = tf.summary.create_file_writer(path)
    with writer.as_default(0):
        hparams.hparams({**values, "SEED": trial.seed}, trial.name)
        for score in result.scores.keys() & {*ranking.TITLES, TRAINED_ON}:
            tf.summary.scalar(score, result.scores[score])
    writer.close()
    for stage, log in logs.items():
        if files.names_in(log):
            files.copy(log, os.path.join(path, stage) if len(logs) > 1 else path)
