"""A sweep's trials, each an nq.run of its own, and their results as a table, a CSV and HParams."""

import contextlib
import csv
import dataclasses
import io
import os
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from nq.answers.metrics import Metric
from nq.answers.scoring.intervals import TRAINED_ON, label_trained_on
from nq.config import code, describe
from nq.config.parts import Phase, parts_within
from nq.data.readers.spreadsheets import escape_formula
from nq.experiments.subprocess_run import LOG, run_in_subprocess
from nq.inference.model_folder import open_model_folder
from nq.modeling.encoders import Encoder
from nq.pipeline.run import NO_BASELINE, Run, load_run
from nq.pipeline.work import Work
from nq.recipes.search_space import Trial
from nq.system import console, files, hub, stored
from nq.system.errors import Damaged, NqError
from nq.system.overwriting import Results
from nq.system.stored import Stamp

FORMAT_VERSION = 1

SCORES = ("long-f1", "short-f1", "kaggle-f1")


class Result(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    fingerprint: str
    scores: dict[str, float] = {}
    error: str | None = None


@dataclasses.dataclass(frozen=True)
class Trials:
    output_dir: str
    gin_files: Sequence[str]
    gin_params: Sequence[str]
    run_arguments: Sequence[str]  # the flags for data and devices, passed on to nq.run
    environment: Mapping[str, str]
    inputs_fingerprint: str
    _runs: dict[str, Run] = dataclasses.field(default_factory=dict, init=False, compare=False)
    _stamps: dict[str, Stamp] = dataclasses.field(default_factory=dict, init=False, compare=False)

    def check(self, trials: Sequence[Trial]) -> None:
        """Settings that no trial can resolve are a mistake in the sweep, not a failed trial."""
        if not any(map(self._most_epochs, trials)):
            self.resolved(trials[0])

    def run_all(self, trials: Sequence[Trial], shard_index: int, num_shards: int) -> None:
        # Most epochs first, so that the other trials can reuse those records.
        own = sorted(trials[shard_index::num_shards], key=lambda trial: -self._most_epochs(trial))
        records_dir = os.path.join(self.output_dir, "records", f"shard-{shard_index}")
        for number, trial in enumerate(own, 1):
            console.say(
                f"Trial {number} of {len(own)}: {', '.join(trial.gin_files + trial.gin_params)}"
            )
            result = self._stored_result(trial)
            if (
                result
                and not result.error
                and self._work(trial, result).is_up_to_date("the trial is run again")
            ):
                self._stamp(trial).confirm()
                console.say("  is finished already")
                continue
            result = self._run(trial, records_dir)
            stored.write(self._path(trial, "result.json"), result)
            self._stamp(trial).confirm()
            log = self._path(trial, LOG)
            scores = ", ".join(f"{name} {value:.3f}" for name, value in result.scores.items())
            console.say(f"  failed: {result.error} (see {log})" if result.error else f"  {scores}")

    def result(self, trial: Trial) -> Result | None:
        """None until the trial has ended with these settings and inputs."""
        result = self._stored_result(trial)
        return result if result and not self._work(trial, result).changes() else None

    def _stored_result(self, trial: Trial) -> Result | None:
        path = self._path(trial, "result.json")
        try:
            return stored.read(path, Result, FORMAT_VERSION) if files.exists(path) else None
        except Damaged:  # Its run is finished, so repeating it only writes this again.
            return None

    def _work(self, trial: Trial, result: Result) -> Work:
        key = "a setting or an input"
        wanted = {key: self._fingerprint(trial)}
        return Work(self._stamp(trial), wanted, lambda: {key: result.fingerprint})

    def _stamp(self, trial: Trial) -> Stamp:
        """Its run would notice these too, but a finished trial starts none."""
        if trial.name not in self._stamps:  # Making one reads all of the local weights.
            self._stamps[trial.name] = Stamp(self._path(trial), "trial", self._made_from(trial))
        return self._stamps[trial.name]

    def _made_from(self, trial: Trial) -> dict[str, str]:
        made_from: dict[str, str] = {}
        with contextlib.suppress(NqError):  # The trial will fail, and say why.
            run = self.resolved(trial)
            made_from |= code.checksums(run, Phase.PREDICTION)
            for part in parts_within(run):
                if isinstance(part, Encoder) and os.path.exists(part.weights):
                    vocabulary = part.vocabulary(())
                    weights = hub.revision_of(*part.weight_files())
                    identity = (weights, vocabulary.fingerprint, vocabulary.checksums)
                    made_from[part.weights] = describe.fingerprint(identity)
        return made_from

    def resolved(self, trial: Trial) -> Run:
        if trial.name not in self._runs:  # Resolving again would repeat its notices.
            self._runs[trial.name] = load_run(*self._settings(trial))
        return self._runs[trial.name]

    def _settings(self, trial: Trial) -> tuple[list[str], list[str]]:
        params = [*self.gin_params, *trial.gin_params, NO_BASELINE]
        return [*self.gin_files, *trial.gin_files], params

    def _most_epochs(self, trial: Trial) -> int:
        try:
            return max(
                stage.recipe.training.epochs for stage in self.resolved(trial).training_stages
            )
        except NqError:  # The trial will fail, and say why.
            return 0

    def _fingerprint(self, trial: Trial) -> str:
        try:
            return describe.fingerprint(
                describe.bindings(self.resolved(trial), Phase.PREDICTION), self.inputs_fingerprint
            )
        except NqError as error:
            return describe.fingerprint(str(error))

    def _run(self, trial: Trial, records_dir: str) -> Result:
        arguments = [*self.run_arguments, f"--records_dir={records_dir}"]
        if error := run_in_subprocess(
            self._path(trial), *self._settings(trial), arguments, self.environment
        ):
            return Result(fingerprint=self._fingerprint(trial), error=error)
        model = open_model_folder(self._path(trial, self.resolved(trial).result.name))
        return Result(fingerprint=self._fingerprint(trial), scores=model.info.dev_scores)

    def _path(self, trial: Trial, *names: str) -> str:
        return os.path.join(self.output_dir, "trials", trial.name, *names)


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
        settings.values(),
        key=lambda setting: (not setting.finished, -sum(setting.mean(k) or 0 for k in keys)),
    )


def table(settings: Sequence[Setting]) -> str:
    def cell(setting: Setting, score: str) -> str:
        mean, spread = setting.mean(score), setting.spread(score)
        if mean is None:
            return "-"
        return f"{mean:.3f}" if spread is None else f"{mean:.3f} ± {spread:.3f}"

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
            *map(str, setting.values.values()),
            *(cell(setting, score) for score in SCORES),
            label_trained_on(seeds(setting), setting.trained_on),
            setting.name,
        ]
        for place, setting in enumerate(settings, 1)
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
    if has_leak:
        figures.append(TRAINED_ON)
    writer.writerow(
        ["rank", "trial", *settings[0].values, *figures, "finished", "failed", "waiting"]
    )
    for place, setting in enumerate(settings, 1):
        scores = [
            figure for score in SCORES for figure in (setting.mean(score), setting.spread(score))
        ]
        if has_leak:
            scores.append(setting.trained_on)
        values = (escape_formula(str(value)) for value in setting.values.values())
        writer.writerow(
            [
                place,
                setting.name,
                *values,
                *scores,
                len(setting.finished),
                setting.failed,
                setting.waiting,
            ]
        )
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
