"""The Mine stage: scores every candidate of the training pages, for drawing hard negatives."""

import contextlib
import dataclasses
import functools
import itertools
import os
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from nq.config import describe
from nq.config.parts import configurable
from nq.data.readers.input_log import PageLog, clear_logs, fingerprinted_for
from nq.data.readers.reading import Source
from nq.data.records import mined
from nq.devices.connection import Device
from nq.inference.model_folder import ModelFolder, stored_config
from nq.pipeline.costs import StageCost
from nq.pipeline.estimates.preflight import NQ_TRAIN_PAGES, Estimate, Preflight
from nq.pipeline.stages.base import ModelStage, RunContext, Stage, StageList
from nq.pipeline.work import Work
from nq.recipes.recipe import Recipe
from nq.system import console, disk, files, overwriting, stored
from nq.system.errors import Damaged
from nq.system.stored import Stamp

if TYPE_CHECKING:
    from nq.inference.predictor import Predictor

PAGES_PER_SHARD = 1000  # the most that an interruption can lose
_SCORES = "scores"
_INPUTS = "the model or the input"


@configurable
class Mine(Stage):
    """Scores every candidate of the training pages."""

    name: str = "mined"
    model: str

    @property
    def inputs(self) -> dict:
        return {self.model: ModelStage}

    def uses(self, context: RunContext) -> set[str]:
        return {"train"}

    def run(self, context: RunContext) -> None:
        folder = context.folder(self.name)
        if context.inputs.train:
            mine(context.model(self.model), context.inputs.train, folder, context.device)
        else:
            console.say(f"There is no --train, so {folder} is used as it is")

    def fingerprint(self, context: RunContext) -> str:
        return mined.MinedScores(context.folder(self.name)).manifest.fingerprint

    def estimate(self, run: StageList, preflight: Preflight) -> Estimate:
        for recipe in run.stage(self.model).recipes(run):
            console.say(f"\nStage {self.name}: with the model of {self.model}")
            return preflight.prediction(
                recipe, NQ_TRAIN_PAGES, "mining all training pages", is_mining=True
            )
        return Estimate()

    def cost(self, folder: str) -> StageCost | None:
        manifest = mined.sound_manifest(folder)
        return StageCost(self.name, None, None, manifest.seconds) if manifest else None


def mine(folder: ModelFolder, source: Source, output_dir: str, device: Device) -> None:
    """Makes the shards that are missing or damaged, and does nothing if the scores are whole."""
    recipe_settings = describe.fingerprinted_bindings(
        folder.recipe,
        only=(
            *("max_length", "predict_max_length", "max_title_length", "markup", "segmenter"),
            *("head", "whole_words", "decoder"),
        ),
    )
    model: tuple = (folder.info.weights_fingerprint, recipe_settings)
    # The question's length counts only if it is not the model's own, as stored scores have it.
    own = stored_config(folder.path, folder.info, folder.is_trusted)
    if isinstance(own, Recipe) and own.question_length != folder.recipe.question_length:
        model += (folder.recipe.question_length,)
    if folder.in_int8:
        model += ("int8",)
    stamp = Stamp(output_dir, "scores", folder.own_code)
    with (
        device.exclusive(output_dir),
        disk.explaining_full(output_dir, lambda: "2 bytes a candidate"),
    ):
        source = fingerprinted_for(source, output_dir, may_write=device.is_chief).labelled()
        fingerprint = describe.fingerprint(*model, source.fingerprint)
        earlier = mined.sound_manifest(output_dir)
        if stamp.changes() or not (earlier and earlier.fingerprint == fingerprint):
            model += tuple(stamp.checksums.values())  # Scores of nq 0.2.0 go without these.
            fingerprint = describe.fingerprint(*model, source.fingerprint)
        work = Work(
            stamp,
            {_INPUTS: fingerprint},
            read=lambda: {_INPUTS: earlier.fingerprint} if earlier else None,
            check_files=lambda: mined.MinedScores(output_dir).check(),
        )
        if work.is_up_to_date("scores are made again"):
            device.on_chief(lambda: _remove_leftovers(output_dir, fingerprint))
            device.on_chief(stamp.confirm)
            console.say(f"The scores in {output_dir} are up to date")
            return
        log = PageLog(output_dir, _SCORES, describe.fingerprint(*model), fingerprint)
        if not earlier:
            device.on_chief(stamp.write)
        device.on_chief(lambda: log.take_over(source, functools.partial(_take_over, log)))
        with log.watching(source) if device.is_chief else contextlib.nullcontext(source) as watched:
            manifest = _Miner(folder, watched, output_dir, fingerprint, device).fill()

        def finish() -> None:
            if earlier and earlier.fingerprint != fingerprint:
                shards = (
                    mined.shard_path("", earlier.fingerprint, n) for n in range(earlier.shards)
                )
                why = "came from other inputs or settings"
                overwriting.set_aside_files(output_dir, [*shards, mined.MANIFEST], _SCORES, why)
            stored.write(os.path.join(output_dir, mined.MANIFEST), manifest)
            stamp.confirm()
            _remove_leftovers(output_dir, fingerprint)

        device.on_chief(finish)
    console.say(
        f"Scored {manifest.candidates:,} candidates on {manifest.examples:,} pages,"
        f" into {output_dir}"
    )


@dataclasses.dataclass
class _Miner:
    model: ModelFolder
    source: Source
    output_dir: str
    fingerprint: str
    device: Device

    def fill(self) -> mined.MinedManifest:
        manifest = mined.MinedManifest(
            fingerprint=self.fingerprint, shards=0, examples=0, candidates=0
        )
        started, is_resumed, is_alone = time.monotonic(), False, self.device.num_workers == 1
        scores: Iterator[tuple[int, np.ndarray]] | None = None
        while True:
            path = mined.shard_path(self.output_dir, self.fingerprint, manifest.shards)
            if is_alone:
                overwriting.unpark(path)
            # Several workers must make the same calls, so they redo all after the first gap.
            shard = _sound_shard(path) if is_alone or not scores else {}
            if shard:
                scores, is_resumed = None, True
            else:
                scores = scores or self._scores_after(manifest.examples)
                if not (shard := dict(itertools.islice(scores, PAGES_PER_SHARD))):
                    break
                if self.device.is_chief:
                    mined.write_shard(path, list(shard.items()))
            manifest.shards += 1
            manifest.examples += len(shard)
            manifest.candidates += sum(map(len, shard.values()))
        manifest.seconds = None if is_resumed else round(time.monotonic() - started, 1)
        return manifest

    def _scores_after(self, pages: int) -> Iterator[tuple[int, np.ndarray]]:
        self.device.total(0)  # Every worker has seen the gap before the chief fills it.
        if pages:
            console.say(f"Resuming after {pages:,} pages")
        return self._predictor.candidate_scores(self.source, skip=pages)

    @functools.cached_property
    def _predictor(self) -> "Predictor":
        from nq.inference.predictor import Predictor

        return Predictor.load(self.model, self.device)


def _sound_shard(path: str) -> dict[int, np.ndarray]:
    try:
        return mined.read_shard(path)
    except Damaged:
        return {}


def _take_over(log: PageLog, earlier: PageLog, pages: int, is_all: bool) -> bool:
    for index in range(pages // PAGES_PER_SHARD):
        old = mined.shard_path(log.folder, earlier.job, index)
        new = mined.shard_path(log.folder, log.job, index)
        if files.exists(old):
            (files.rename if is_all else files.copy)(old, new)
    return True


def _remove_leftovers(output_dir: str, fingerprint: str) -> None:
    for name in files.names_in(output_dir):
        if (match := mined.SHARD.fullmatch(name)) and match[1] != fingerprint:
            overwriting.park(os.path.join(output_dir, name))
    clear_logs(output_dir, _SCORES, [fingerprint])
    files.remove_leftovers(output_dir, f"{mined.SHARD.pattern}|{mined.MANIFEST}")
