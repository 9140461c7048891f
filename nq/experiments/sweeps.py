"""A sweep's trials, each an nq.run of its own, and their scores on dev."""

import contextlib
import dataclasses
import functools
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence

import msgspec
import numpy as np

from nq.answers.metrics import f1
from nq.answers.output_files import PREDICTIONS
from nq.answers.scoring.predictions import read_predictions
from nq.config import code, describe, resolve
from nq.config.bindings import Binding, references
from nq.config.parts import Phase, parts_within
from nq.data.records.manifest import HELD_OUT
from nq.experiments import ranking
from nq.experiments.ranking import Questions
from nq.experiments.subprocess_run import LOG, run_in_subprocess
from nq.inference.model_folder import DEV, is_model_folder, read_info
from nq.modeling.encoders import Encoder
from nq.pipeline.dev import Dev
from nq.pipeline.run import NO_BASELINE, Run, load_run
from nq.pipeline.training_job import STATE
from nq.pipeline.work import Work
from nq.recipes import search_space
from nq.recipes.loading import read_settings
from nq.recipes.search_space import Trial
from nq.system import console, files, hub, stored
from nq.system.errors import Damaged, NqError
from nq.system.stored import Stamp

FORMAT_VERSION = 1


class Result(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    fingerprint: str
    scores: dict[str, float] = {}
    error: str | None = None
    # Each question's part of each score, so that intervals outlast a deleted model.
    terms: dict[str, bytes] = {}

    def with_terms(self, terms: ranking.Terms) -> "Result":
        scores = self.scores | {name: f1(rows) for name, rows in terms.items()}
        packed = {name: zlib.compress(rows.astype("<f8").tobytes()) for name, rows in terms.items()}
        return msgspec.structs.replace(self, scores=scores, terms=packed)

    def sampled(self) -> ranking.Scores:
        flat = {
            name: np.frombuffer(zlib.decompress(own), "<f8") for name, own in self.terms.items()
        }
        return ranking.scores_of({name: flat[name].reshape(-1, 2) for name in flat}, self.scores)


@dataclasses.dataclass(frozen=True)
class Trials:
    output_dir: str
    gin_files: Sequence[str]
    gin_params: Sequence[str]
    run_arguments: Sequence[str]  # the flags for data and devices, passed on to nq.run
    environment: Mapping[str, str]
    inputs_fingerprint: str
    dev: Questions | None  # None for the held-out pages
    trains_on_own: bool
    _runs: dict[str, Run] = dataclasses.field(default_factory=dict, init=False, compare=False)
    _notices: dict[str, list] = dataclasses.field(default_factory=dict, init=False, compare=False)
    _stamps: dict[str, Stamp] = dataclasses.field(default_factory=dict, init=False, compare=False)

    def check(self, trials: Sequence[Trial]) -> None:
        """Settings that no trial can resolve are a mistake in the sweep, not a failed trial."""
        if not (sound := [trial for trial in trials if self._most_epochs(trial)]):
            self.resolved(trials[0])
            return
        for trial in trials:  # Said now, since such a trial comes last.
            try:
                self.resolved(trial)
            except NqError as error:
                if trial.seed == trials[0].seed:
                    console.notice(f"the trial {trial.setting} will fail: {error}")
        # A setting that only some trials use, such as one optimizer's, is no mistake.
        for notice in self._notices[sound[0].name]:
            if any(notice.startswith(f"{binding.where} ") for binding in self._own_bindings):
                continue
            if all(notice in self._notices[trial.name] for trial in sound):
                console.notice(notice)
        for name, first in sound[0].values.items():
            pairs = [
                (trial, Trial(trial.values | {name: first}, trial.seed))
                for trial in sound
                if trial.values[name] != first
            ]
            if pairs and all(
                self._most_epochs(other) and self.resolved(trial) == self.resolved(other)
                for trial, other in pairs
            ):
                console.notice(f"{name} has no effect, so each of its values gives the same run")

    def run_all(self, trials: Sequence[Trial], shard_index: int, num_shards: int) -> None:
        # Most epochs first, so that the other trials can reuse those records.
        own = sorted(trials[shard_index::num_shards], key=lambda trial: -self._most_epochs(trial))
        records_dir = os.path.join(self.output_dir, "records", f"shard-{shard_index}")
        for number, trial in enumerate(own, 1):
            console.say(
                f"Trial {number} of {len(own)}: {', '.join(trial.gin_files + trial.gin_params)}"
            )
            result = self._stored_result(trial)
            is_finished = bool(
                result
                and not result.error
                and self._work(trial, result).is_up_to_date("the trial is run again")
            )
            if not (result and is_finished):
                result = self._run(trial, records_dir)
            if not (is_finished and result.terms):  # Earlier releases stored none.
                result = self._with_terms(trial, result)
                stored.write(self._path(trial, "result.json"), result)
            self._stamp(trial).confirm()
            if result.error:
                console.say(f"  failed: {result.error} (see {self._path(trial, LOG)})")
            else:
                console.say("  is finished already" if is_finished else f"  {_scores(result)}")

    def result(self, trial: Trial) -> Result | None:
        """None until the trial has ended with these settings and inputs."""
        result = self._stored_result(trial)
        return result if result and not self._work(trial, result).changes() else None

    def logs(self, trial: Trial) -> dict[str, str]:
        """TensorBoard's, by the stage."""
        stages = self.resolved(trial).training_stages
        return {stage.name: self._path(trial, stage.name, STATE, "tensorboard") for stage in stages}

    def _with_terms(self, trial: Trial, result: Result) -> Result:
        """As it is, if its model or its held-out pages have been deleted."""
        if result.error or not is_model_folder(model := self._model_dir(trial)):
            return result
        wanted, path = read_info(model).dev_fingerprint, os.path.join(model, DEV, PREDICTIONS)
        held_out = (own for own in self._held_out() if own.source.answers_fingerprint == wanted)
        if not (files.exists(path) and (dev := self.dev or next(held_out, None))):
            return result
        return result.with_terms(dev.terms(read_predictions(path)))

    def _held_out(self) -> Iterator[Questions]:
        records = os.path.join(self.output_dir, "records")
        for shard in files.names_in(records):
            for name in files.names_in(os.path.join(records, shard)):
                if files.exists(path := os.path.join(records, shard, name, HELD_OUT)):
                    yield Questions(Dev.held_out(path).source, self.trains_on_own)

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
        if trial.name not in self._runs:
            with console.holding_notices() as self._notices[trial.name]:
                self._runs[trial.name] = load_run(*self._settings(trial))
        return self._runs[trial.name]

    @functools.cached_property
    def _own_bindings(self) -> list[Binding]:
        return search_space.own_bindings(read_settings(self.gin_files, self.gin_params))

    @functools.cached_property
    def _shared_params(self) -> Sequence[str]:
        # A trial refuses a macro or a scope that nothing uses, and the sweep may be its only use.
        if any(used.is_macro or used.scope for used in references(*self._own_bindings)):
            return self.gin_params
        return [text for text in self.gin_params if not _is_only_the_sweeps(text)]

    def _settings(self, trial: Trial) -> tuple[list[str], list[str]]:
        params = [*self._shared_params, *trial.gin_params, NO_BASELINE]
        return [*self.gin_files, *trial.gin_files], params

    def _most_epochs(self, trial: Trial) -> int:
        try:
            stages = self.resolved(trial).training_stages
            return max((stage.recipe.training.epochs for stage in stages), default=0)
        except NqError:  # The trial will fail, and say why.
            return 0

    def _fingerprint(self, trial: Trial) -> str:
        try:
            run = self.resolved(trial)
            in_int8 = [
                stage.name
                for stage in run.stages
                if any(recipe.hardware.in_int8 for recipe in stage.recipes(run))
            ]
            settings = describe.bindings(run, Phase.PREDICTION)
            return describe.fingerprint(settings, self.inputs_fingerprint, *in_int8)
        except NqError as error:
            return describe.fingerprint(str(error))

    def _run(self, trial: Trial, records_dir: str) -> Result:
        arguments = [*self.run_arguments, f"--records_dir={records_dir}"]
        if error := run_in_subprocess(
            self._path(trial), *self._settings(trial), arguments, self.environment
        ):
            return Result(fingerprint=self._fingerprint(trial), error=error)
        scores = read_info(self._model_dir(trial)).dev_scores
        return Result(fingerprint=self._fingerprint(trial), scores=scores)

    def _model_dir(self, trial: Trial) -> str:
        return self._path(trial, self.resolved(trial).result.name)

    def _path(self, trial: Trial, *names: str) -> str:
        return os.path.join(self.output_dir, "trials", trial.name, *names)


def _is_only_the_sweeps(text: str) -> bool:
    owners = {binding.owner for binding in resolve.read_arguments((), [text])}
    return bool(owners) and owners <= search_space.own_names()


def _scores(result: Result) -> str:
    names = ranking.suited(result.scores)
    return ", ".join(f"{ranking.TITLES[name]} {result.scores[name]:.3f}" for name in names)
