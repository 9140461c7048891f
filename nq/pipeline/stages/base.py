"""The stage seam, and what a stage is given to work with.

A kind of stage owns its checks, its fingerprint, its work and its costs.
"""

import dataclasses
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

import msgspec
import numpy as np

from nq.config import code, describe
from nq.config.parts import Part, Phase, configurable
from nq.data.readers.reading import Source
from nq.devices.connection import Device
from nq.inference import model_folder, model_writing
from nq.inference.model_folder import ModelFolder, ModelInfo, open_model_folder
from nq.pipeline.costs import StageCost
from nq.pipeline.dev import Dev, refit
from nq.pipeline.estimates import disk_needs
from nq.pipeline.estimates.preflight import Estimate, Preflight
from nq.pipeline.work import Work, reasons
from nq.recipes.recipe import Recipe
from nq.system import checksums, console, files, overwriting, stored
from nq.system.disk import DiskNeed
from nq.system.errors import NqError
from nq.system.stored import Stamp

SOURCES = ("train", "dev", "test", "squad")

_FORMAT_VERSION = 1
_STATUS = "stage.json"
_INPUTS = "a setting or an input"


@dataclasses.dataclass(frozen=True)
class RunInputs:
    train: Source | None = None
    dev: Source | None = None
    test: Source | None = None
    squad: Source | None = None
    holdout: float = 0.0  # the share of train pages kept back; they are dev if there is no other
    init_from: str | None = None  # a model folder, for stages that would start from pretrained
    allow_imports: bool = False  # for that folder
    sets_casing: bool = False  # whether gin does, so that no stored training decides it
    # The settings that reach a part through its base class, and where each is bound
    inherited: Mapping[str, str] = dataclasses.field(default_factory=dict, compare=False)


class StageList(Part):
    """What a stage may know of its run. `Run` is the part that gin builds."""

    stages: Sequence["Stage"]
    train_positions: int | None

    def stage(self, name: str) -> "Stage":
        return {stage.name: stage for stage in self.stages}[name]

    @property
    def result(self) -> "Stage":
        """The last stage that leaves a model. That model answers the test pages."""
        return [stage for stage in self.stages if stage.LEAVES_MODEL][-1]

    def costs(self, output_dir: str) -> list[StageCost]:
        costs = (stage.cost(os.path.join(output_dir, stage.name)) for stage in self.stages)
        return [cost for cost in costs if cost]


@dataclasses.dataclass
class RunContext:
    run: StageList
    stages: Sequence["Stage"]  # those that this command runs: all, or the one named by --stage
    inputs: RunInputs
    output_dir: str
    records_dir: str
    device: Device
    dev: Dev | None  # With --holdout, it is set once the first records are made.
    readable: Sequence[str] = SOURCES  # those that the working stage's fingerprint covers

    @property
    def held_out_file(self) -> str | None:
        """The file of the held-out pages, if they serve as dev."""
        return self.dev.source.paths[0] if self.dev and not self.inputs.dev else None

    def folder(self, stage: str) -> str:
        return os.path.join(self.output_dir, stage)

    def model(self, stage: str) -> ModelFolder:
        """The model that an earlier stage left."""
        return open_model_folder(self.folder(stage))

    def source(self, name: str) -> Source | None:
        """The pages of one of SOURCES. Held-out pages count as dev."""
        if name not in self.readable:
            raise NqError(f"a stage reads {name!r}, but does not list that in its `reads`")
        return self.dev.source if name == "dev" and self.dev else getattr(self.inputs, name)

    def set_aside(self, stage: str, changes: list[str]) -> None:
        """Moves a stage's folder to superseded/ if anything changed. It may hold hours of work."""
        if changes:
            self.device.on_chief(
                lambda: overwriting.set_aside(self.folder(stage), reasons(changes))
            )


class _Status(msgspec.Struct, kw_only=True):
    format_version: int = _FORMAT_VERSION
    fingerprint: str
    seconds: float | None = None  # None until the work is finished


@configurable
class Stage(Part):
    """A new kind defines `work`, and `run` calls it whenever the stage's folder is out of date.

    The shipped kinds override `run`, because their own files record what they were made from.
    """

    name: str = "model"  # also its folder

    LEAVES_MODEL: ClassVar[bool] = False

    @property
    def inputs(self) -> dict[str, type["Stage"] | tuple[type["Stage"], ...]]:
        """The earlier stages that it needs, and the kind that each must be."""
        return {}

    @property
    def reads(self) -> tuple[str, ...]:
        """The pages that it reads: any of "train", "dev", "test" and "squad"."""
        return ()

    def work(self, context: RunContext) -> None:
        """Fills `context.folder(self.name)`. After an interruption, it is called again."""
        raise NotImplementedError

    def fingerprint(self, context: RunContext) -> str:
        """Changes whenever its result would."""
        return describe.fingerprint(
            describe.bindings(self, Phase.PREDICTION),
            [context.run.stage(name).fingerprint(context) for name in self.inputs],
            [context.model(name).fingerprint for name in self._input_models(context)],
            [source and source.fingerprint for source in map(context.source, self.reads)],
        )

    def check_ready(self, context: RunContext) -> None:
        """Called before the first stage. Raises NqError for what would stop this one later."""
        if type(self).work is Stage.work and type(self).run in (Stage.run, ModelStage.run):
            raise NqError(
                f"the stage {self.name} does nothing: {type(self).__name__} has no work()"
            )
        if unknown := sorted(set(self.reads) - set(SOURCES)):
            known = ", ".join(SOURCES)
            raise NqError(f"{type(self).__name__}.reads holds {unknown[0]!r}, not one of {known}")
        will_hold_out = context.inputs.holdout and context.inputs.train
        missing = [name for name in self._missing(context) if not (name == "dev" and will_hold_out)]
        if missing and not self.cost(context.folder(self.name)):
            raise NqError(f"the stage {self.name} needs --{missing[0]}")

    def run(self, context: RunContext) -> None:
        folder = context.folder(self.name)
        if missing := self._missing(context):
            if not self.cost(folder):
                raise NqError(f"the stage {self.name} needs --{missing[0]}")
            console.say(f"There is no --{missing[0]}, so {folder} is used as it is")
            return
        fingerprint, status = self.fingerprint(context), _read_status(folder)
        made_from = code.checksums(self, Phase.PREDICTION)
        for name in self._input_models(context):
            made_from |= context.model(name).own_code
        stamp = Stamp(folder, "stage", made_from)
        stored_inputs = {_INPUTS: status.fingerprint if status else "unknown"}
        work = Work(
            stamp, {_INPUTS: fingerprint}, lambda: stored_inputs if files.names_in(folder) else None
        )
        if changes := work.changes():
            self._set_aside(context, changes)
        elif status and status.seconds is not None:
            context.device.on_chief(stamp.confirm)
            console.say(f"{folder} is up to date")
            return

        def write_status(seconds: float | None) -> None:
            status = _Status(fingerprint=fingerprint, seconds=seconds)
            context.device.on_chief(lambda: stored.write(os.path.join(folder, _STATUS), status))

        write_status(None)
        context.device.on_chief(stamp.confirm)
        started = time.monotonic()
        self.work(dataclasses.replace(context, readable=self.reads))
        if self.LEAVES_MODEL and not model_folder.is_model_folder(folder):
            raise NqError(f"the stage {self.name} left no model in {folder}")
        write_status(round(time.monotonic() - started, 1))

    def uses(self, context: RunContext) -> set[str]:
        """The run's inputs that have an effect on it. The runner points out any that none uses."""
        return set(self.reads)

    def is_skipped(self, context: RunContext) -> bool:
        """Whether this run goes without it, so that it leaves nothing."""
        return False

    def recipes(self, run: StageList) -> list[Recipe]:
        """The recipes of the models in its folder."""
        return []

    def disk_needs(self, context: RunContext) -> Iterator[DiskNeed]:
        """What it has yet to write. The runner checks the sum before the first stage."""
        folder = context.folder(self.name)
        if not model_folder.is_model_folder(folder):
            yield DiskNeed(folder, self._weights_bytes(context.run))

    def estimate(self, run: StageList, preflight: Preflight) -> Estimate:
        """What it would cost on all of NQ. Preflight names the stages that give no time."""
        return Estimate(disk=(DiskNeed("", self._weights_bytes(run)),))

    def cost(self, folder: str) -> StageCost | None:
        """What it did cost. None if its folder does not say."""
        status = _read_status(folder)
        is_finished = status and status.seconds is not None
        return StageCost(self.name, None, None, status.seconds) if status and is_finished else None

    def without_training(self, earlier: Mapping[str, ModelFolder]) -> ModelFolder:
        """Its model, if public weights are enough. nq.ask and nq.predict then need no folder."""
        raise NqError(f"the stage {self.name} must be trained; use nq.run, then --model_dir")

    def conclusion(self, context: RunContext) -> str | None:
        """What the run says last of all."""
        return None

    def dev_figures(self, context: RunContext) -> dict[str, float]:
        """Its own figures, for the run's result in Python."""
        return {}

    def _set_aside(self, context: RunContext, changes: list[str]) -> None:
        context.set_aside(self.name, changes)

    def _input_models(self, context: RunContext) -> list[str]:
        stages = map(context.run.stage, self.inputs)
        return [
            stage.name for stage in stages if stage.LEAVES_MODEL and not stage.is_skipped(context)
        ]

    def _missing(self, context: RunContext) -> list[str]:
        return [name for name in self.reads if not context.source(name)]

    def _weights_bytes(self, run: StageList) -> int:
        return sum(map(disk_needs.weights_bytes, self.recipes(run)))


class ModelStage(Stage):
    """Leaves one model, which later stages can train on, mine with or combine."""

    LEAVES_MODEL = True

    def recipes(self, run: StageList) -> list[Recipe]:
        """Unless a kind says otherwise, its model is like that of its first input."""
        return [recipe for name in self.inputs for recipe in run.stage(name).recipes(run)][:1]

    def run(self, context: RunContext) -> None:
        """Then fits the model's thresholds. A new dev needs only that, and not the work again."""
        super().run(context)
        folder = context.folder(self.name)
        refit(folder, _unfitted_recipe(context.model(self.name)), context.dev, context.device)

    def save_model(
        self, context: RunContext, arrays: Mapping[str, np.ndarray], like: ModelFolder
    ) -> None:
        """Writes a model folder with these weights, and with the recipe of `like`."""
        from nq.modeling import weights

        folder, recipe = context.folder(self.name), _unfitted_recipe(like)

        def write() -> None:
            path = os.path.join(folder, model_folder.WEIGHTS)
            weights.write(path, arrays)
            info = ModelInfo(
                weights_fingerprint=checksums.content_fingerprint([path]),
                steps=like.info.steps,
                pretrained=like.info.pretrained,
                records=like.info.records,
                question_form=like.info.question_form,
            )
            sources = [like, *map(context.model, self._input_models(context))]
            model_writing.write_questions(folder, *(model.trained_questions() for model in sources))
            model_writing.write_vocabulary(folder, like.vocabulary())
            model_writing.write_model_folder(ModelFolder(folder, info, recipe), recipe)

        context.device.on_chief(write)


def _unfitted_recipe(model: ModelFolder) -> Recipe:
    return dataclasses.replace(
        model, config=model_folder.stored_config(model.path, model.info, model.is_trusted)
    ).recipe


def _read_status(folder: str) -> _Status | None:
    path = os.path.join(folder, _STATUS)
    return stored.read(path, _Status, _FORMAT_VERSION) if files.exists(path) else None
