"""A sweep's results: a ranked table, a CSV and TensorBoard HParams."""

import csv
import dataclasses
import io
import os
import statistics
from collections.abc import Sequence
from typing import Any

from nq.answers.scoring.metrics import Metric
from nq.answers.scoring.trained_on import TRAINED_ON, label
from nq.experiments.sweeps.trials import Result
from nq.recipes.search_space import Trial
from nq.system import console, files
from nq.system.overwriting import Results

SCORES = ("long-f1", "short-f1", "kaggle-f1")


@dataclasses.dataclass
class Setting:
    """One point of the search, with its seeds' results."""

    name: str
    values: dict[str, Any]
    finished: list[Result] = dataclasses.field(default_factory=list)
    failed: int = 0
    waiting: int = 0

    def mean(self, score: str) -> float | None:
        return statistics.fmean(r.scores[score] for r in self.finished) if self.finished else None

    @property
    def trained_on(self) -> float:
        return max((result.scores.get(TRAINED_ON, 0) for result in self.finished), default=0)

    def spread(self, score: str) -> float | None:
        """The standard deviation over seeds."""
        values = [result.scores[score] for result in self.finished]
        return statistics.stdev(values) if len(values) > 1 else None


def rank(results: Sequence[tuple[Trial, Result | None]], metric: Metric) -> list[Setting]:
    settings: dict[str, Setting] = {}
    for trial, result in results:
        name = trial.name.partition("-")[0]
        setting = settings.setdefault(name, Setting(name, trial.values))
        if result and not result.error:
            setting.finished.append(result)
        setting.failed += bool(result and result.error)
        setting.waiting += result is None
    keys = ["kaggle-f1"] if metric == "kaggle" else ["long-f1", "short-f1"]
    return sorted(
        settings.values(), key=lambda s: (not s.finished, -sum(s.mean(k) or 0 for k in keys))
    )


def table(settings: Sequence[Setting]) -> str:
    def cell(setting: Setting, score: str) -> str:
        mean, spread = setting.mean(score), setting.spread(score)
        return (
            "-" if mean is None else f"{mean:.3f}" + ("" if spread is None else f" ± {spread:.3f}")
        )

    def seeds(setting: Setting) -> str:
        counts = {
            "done": len(setting.finished),
            "failed": setting.failed,
            "to come": setting.waiting,
        }
        return ", ".join(f"{count} {state}" for state, count in counts.items() if count)

    rows = [
        [
            str(place),
            *map(str, s.values.values()),
            *(cell(s, score) for score in SCORES),
            label(seeds(s), s.trained_on),
            s.name,
        ]
        for place, s in enumerate(settings, 1)
    ]
    headers = ["rank", *settings[0].values, "long F1", "short F1", "Kaggle F1", "seeds", "trial"]
    return console.table(rows, headers)


def results_in(folder: str) -> Results:
    def is_ours(path: str) -> bool:
        return files.read_bytes(path).startswith(b"rank,trial,")

    return Results(folder, "results", ["results.csv"], is_ours)


def as_csv(settings: Sequence[Setting]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    figures = [f"{score}{suffix}" for score in SCORES for suffix in ("", "-std")]
    has_leak = any(setting.trained_on for setting in settings)
    figures += [TRAINED_ON] * has_leak
    writer.writerow(
        ["rank", "trial", *settings[0].values, *figures, "finished", "failed", "waiting"]
    )
    for place, s in enumerate(settings, 1):
        scores = [figure for score in SCORES for figure in (s.mean(score), s.spread(score))]
        scores += [s.trained_on] * has_leak
        values = map(_as_text, s.values.values())
        writer.writerow([place, s.name, *values, *scores, len(s.finished), s.failed, s.waiting])
    return text.getvalue().encode()


def write_hparams(folder: str, results: Sequence[tuple[Trial, Result | None]]) -> None:
    import tensorflow as tf
    from tensorboard.plugins.hparams import api as hparams

    for trial, result in results:
        if result and not result.error:
            path = os.path.join(folder, trial.name)
            files.remove(path)
            values = {
                n: v if isinstance(v, int | float) else str(v) for n, v in trial.values.items()
            }
            writer = tf.summary.create_file_writer(path)
            with writer.as_default(0):
                hparams.hparams({**values, "SEED": trial.seed}, trial.name)
                for score in result.scores.keys() & {*SCORES, TRAINED_ON}:
                    tf.summary.scalar(score, result.scores[score])
            writer.close()


def _as_text(value: Any) -> Any:
    """A spreadsheet would run text such as @KeepRate() as a formula."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else "None" if value is None else value
