"""The Train stage: makes records, and trains a model on them."""

import dataclasses
import math
import os
from collections.abc import Iterator
from typing import Literal, NamedTuple

from nq import migrate
from nq.config.parts import Positive, configurable
from nq.data.readers.reading import Source
from nq.data.records import mined
from nq.data.records.manifest import has_manifest, read_manifest
from nq.inference import model_folder
from nq.inference.model_folder import ModelFolder
from nq.pipeline.costs import StageCost
from nq.pipeline.dev import Dev
from nq.pipeline.estimates import disk_needs
from nq.pipeline.estimates.preflight import NQ_DEV_PAGES, Estimate, Preflight
from nq.pipeline.records import create_records, record_maker, records_fingerprint
from nq.pipeline.stages.base import ModelStage, RunContext, StageList
from nq.pipeline.stages.mine import Mine
from nq.pipeline.training_job import (
    STATE,
    TrainingJob,
    check_inherited,
    earlier_release,
)
from nq.recipes.recipe import Recipe
from nq.system import console, disk, files
from nq.system.disk import DiskNeed
from nq.system.errors import NqError

_SQUAD_WINDOWS = 132_000  # SQuAD 2.0 has 130,319 training questions, and few need two windows.


class Records(NamedTuple):
    """The arguments of `create_records`, after the recipe."""

    source: Source
    folder: str
    holdout: float
    mined_dir: str | None


@configurable
class Train(ModelStage):
    """Makes records and trains on them."""

    recipe: Recipe
    data: Literal["train", "squad"] = "train"  # A "squad" stage is skipped without that file.
    init_from: str | None = None  # the stage whose weights it starts from
    teacher: str | None = None  # the stage that a Distilled objective learns from
    mined: str | None = None  # the stage whose scores MinedNegatives draws by
    budget_share: Positive = 1.0  # its weight, when the stages share TRAIN_POSITIONS

    def check(self) -> None:
        needs = {
            "teacher": self.recipe.training.objective.NEEDS_TEACHER,
            "mined": self.recipe.sampler.NEEDS_MINED_SCORES,
        }
        for setting, is_needed in needs.items():
            if getattr(self, setting) and not is_needed:
                raise NqError(
                    f"the stage {self.name} sets Train.{setting}, but its recipe has no use for it"
                )

    def with_positions(self, positions: int) -> "Train":
        training = dataclasses.replace(self.recipe.training, positions=max(1, positions))
        return dataclasses.replace(self, recipe=dataclasses.replace(self.recipe, training=training))

    @property
    def inputs(self) -> dict:
        wanted = ((self.init_from, ModelStage), (self.teacher, ModelStage), (self.mined, Mine))
        return {name: kind for name, kind in wanted if name}

    @property
    def reads(self) -> tuple[str, ...]:
        return (self.data,)

    def recipes(self, run: StageList) -> list[Recipe]:
        return [self.recipe]

    def uses(self, context: RunContext) -> set[str]:
        if not self._has_pages(context):
            return set(self.reads)
        used = {"train", "holdout"} if self.data == "train" else {"train", "squad"}
        return used if self._starts_from_stage(context) else used | {"init_from"}

    def is_skipped(self, context: RunContext) -> bool:
        return self.data == "squad" and not context.inputs.squad

    def check_ready(self, context: RunContext) -> None:
        # Not in `check`, because nq.train takes both from its flags.
        if self.recipe.training.objective.NEEDS_TEACHER and not self.teacher:
            raise NqError(f"the stage {self.name} distils, but has no Train.teacher")
        if self.recipe.sampler.NEEDS_MINED_SCORES and not self.mined:
            raise NqError(f"the stage {self.name} draws mined negatives, but has no Train.mined")
        if not self._has_pages(context):
            return
        check_inherited(context.folder(self.name), self.recipe, context.inputs.inherited)
        context.device.check_hardware(self.recipe.hardware)
        self.recipe.vocabulary()  # A name that cannot be downloaded fails here.
        if not self._starts_from_stage(context) and not self._starting_model(context):
            model_folder.check_checkpoints(context.folder(self.name), self.recipe)
        context.device.check_reads_folder(context.records_dir)

    def run(self, context: RunContext) -> None:
        folder = context.folder(self.name)
        if self.is_skipped(context):
            console.notice(f"there is no --squad file, so the stage {self.name} is skipped")
        elif context.inputs.train:
            self._train(context)
        elif model_folder.is_model_folder(folder):
            console.say(f"There is no --train, so {folder} is used as it is")
        else:
            raise NqError(f"the stage {self.name} is not trained yet, and needs --train")

    def fingerprint(self, context: RunContext) -> str:
        """Of its finished model. Whether that is up to date is for `TrainingJob.changes` to say."""
        return "skipped" if self.is_skipped(context) else context.model(self.name).fingerprint

    def disk_needs(self, context: RunContext) -> Iterator[DiskNeed]:
        if not self._has_pages(context):
            return
        folder, records = context.folder(self.name), self._records(context)
        shared = (
            stage._records(context).folder
            for stage in context.stages[: context.stages.index(self)]
            if isinstance(stage, Train) and stage._has_pages(context)
        )
        if not has_manifest(records.folder) and records.folder not in shared:
            maker = record_maker(self.recipe, records.holdout)
            yield from disk_needs.for_records(maker, records.source, records.folder)
        if not model_folder.was_trained_with(folder, self.recipe):
            has_dev = bool(context.inputs.dev or context.inputs.holdout) and self._answers_dev
            saved = disk.used_bytes(os.path.join(folder, STATE))
            yield disk_needs.for_training(self.recipe, folder, has_dev, saved)

    def estimate(self, run: StageList, preflight: Preflight) -> Estimate:
        recipe, is_nq = self.recipe, self.data == "train"
        console.say(f"\nStage {self.name}: {recipe.encoder.weights}")
        teachers = run.stage(self.teacher).recipes(run) if self.teacher else []
        windows = preflight.windows_per_epoch(recipe) if is_nq else _SQUAD_WINDOWS
        total, steps = preflight.training(self.name, recipe, next(iter(teachers), None), windows)
        preflight.check_prediction(recipe)
        if is_nq:
            epochs = math.ceil((steps - 1) * recipe.training.batch_size / windows) or 1
            every = recipe.training.eval_every
            times = math.ceil(steps / every) if every else epochs
            total += preflight.prediction(recipe, times * NQ_DEV_PAGES, f"dev, {times} time(s)")
            total += preflight.records(recipe, self.mined, windows, epochs)
        return total + Estimate(disk=(disk_needs.for_training(recipe, "", has_dev=is_nq),))

    def cost(self, folder: str) -> StageCost | None:
        if not model_folder.is_model_folder(folder):
            return None
        info = model_folder.read_info(folder)
        return StageCost(self.name, info.steps, info.positions, info.training_seconds)

    def _train(self, context: RunContext) -> None:
        from nq.pipeline.training import train_model

        records, had_dev = self._records(context), bool(context.dev)
        # A folder is named after its input, so work from before a line was mended is in another.
        others = [
            os.path.join(context.records_dir, name) for name in files.names_in(context.records_dir)
        ]
        others = [path for path in others if path != records.folder and files.is_folder(path)]
        context.device.on_chief(lambda: create_records(self.recipe, *records, others))
        if not context.dev and (held_out := read_manifest(records.folder).held_out_file):
            path = os.path.join(records.folder, held_out)
            context.dev = Dev.held_out(path, records.source.num_workers)
        job = TrainingJob(
            self.recipe,
            records.folder,
            context.folder(self.name),
            dev=context.dev if self._answers_dev else None,
            init_from=self._starting_model(context),
            teacher=context.model(self.teacher) if self.teacher else None,
        )
        job.check()
        if changes := job.changes():
            context.set_aside(self.name, changes)
            if records.source.read_as:  # A new training gets today's records.
                context.dev = context.dev if had_dev else None
                self._train(context)
                return
        train_model(job, context.device)

    @property
    def _answers_dev(self) -> bool:
        return self.data == "train"

    def _has_pages(self, context: RunContext) -> bool:
        return bool(context.inputs.train) and not self.is_skipped(context)

    def _starts_from_stage(self, context: RunContext) -> bool:
        return bool(self.init_from and not context.run.stage(self.init_from).is_skipped(context))

    def _starting_model(self, context: RunContext) -> ModelFolder | None:
        """None stands for the pretrained weights."""
        if self.init_from and self._starts_from_stage(context):
            return context.model(self.init_from)
        path = context.inputs.init_from
        return (
            model_folder.open_model_folder(path, (), (), context.inputs.allow_imports)
            if path
            else None
        )

    def _records(self, context: RunContext) -> Records:
        """The folder's name depends on any mined scores, so it is a guess until they exist."""
        source = context.source(self.data)
        assert source
        # A training that an earlier release began keeps the text that it was given then.
        source = migrate.as_trained_by(
            earlier_release(context.folder(self.name), self.recipe), source
        )
        holdout = context.inputs.holdout if self.data == "train" else 0.0
        mined_dir = context.folder(self.mined) if self.mined else None
        is_mined = mined_dir and mined.sound_manifest(mined_dir)
        name = records_fingerprint(self.recipe, source, holdout, mined_dir if is_mined else None)
        return Records(source, os.path.join(context.records_dir, name), holdout, mined_dir)
