"""The stages of Run.baseline: a model that needs no training, and the better of the two."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator

from nq.config import describe
from nq.config.parts import Phase
from nq.inference import model_folder, model_writing
from nq.pipeline.stages.base import RunContext, Stage, StageList
from nq.pipeline.stages.before_after import BeforeAndAfter
from nq.recipes.loading import load
from nq.recipes.recipe import Recipe
from nq.system import files, hub
from nq.system.disk import DiskNeed
from nq.system.errors import NqError
from nq.system.stored import Stamp

_SCRATCH = "stages"


class _WithOrWithoutDev(Stage):
    LEAVES_MODEL = True

    @property
    def reads(self) -> tuple[str, ...]:
        return ("dev",)

    def _missing(self, context: RunContext) -> list[str]:
        """Held-out pages are known only to a whole run with --train. Others keep what is there."""
        is_whole = context.inputs.train and len(context.stages) == len(context.run.stages)
        is_finished = self.cost(context.folder(self.name))
        return super()._missing(context) if is_finished and not is_whole else []

    def _set_aside(self, context: RunContext, changes: list[str]) -> None:
        """An ensemble's members are only copies, and would add 1.4 GB at each change of labels."""
        folder = context.folder(self.name)
        with contextlib.suppress(NqError):  # What cannot be read is kept whole.
            if not model_folder.read_info(folder).tuned_on:
                members = os.path.join(folder, model_folder.MEMBERS)
                context.device.on_chief(lambda: files.remove(members))
        super()._set_aside(context, changes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Untrained(_WithOrWithoutDev):
    """Stores the model of other gin files. The run's own settings, such as ENCODER, miss it."""

    name: str = "untrained"
    gin_files: tuple[str, ...] = ()

    def recipes(self, run: StageList) -> list[Recipe]:
        own = self._own_run(run)
        return own.result.recipes(own)

    def fingerprint(self, context: RunContext) -> str:
        own, dev = self._own_run(context.run), context.source("dev")
        weights = [recipe.encoder.weight_files() for recipe in own.result.recipes(own)]
        revisions = [hub.revision_of(*paths) for paths in weights]
        settings = describe.bindings(own, Phase.PREDICTION)
        return describe.fingerprint(settings, revisions, dev and dev.fingerprint)

    def check_ready(self, context: RunContext) -> None:
        inner = self._own_context(context)
        if any("train" in stage.uses(inner) for stage in inner.stages):
            raise NqError("Run.baseline must need no training, as recipes/zero_shot_v2.gin does")
        if not self.cost(context.folder(self.name)):
            for stage in inner.stages:
                stage.check_ready(inner)

    def disk_needs(self, context: RunContext) -> Iterator[DiskNeed]:
        for need in super().disk_needs(context):  # Its members and their ensemble come first.
            yield need._replace(working=2 * need.kept)

    def work(self, context: RunContext) -> None:
        inner = self._own_context(context)
        for stage in inner.stages:
            stage.run(inner)
        folder = context.folder(self.name)

        def keep_result() -> None:
            model_writing.copy_model_folder(inner.folder(inner.run.result.name), folder)
            # Renamed first, since stages that a kill left half removed would count as damaged.
            spent = files.partial_path(folder, _SCRATCH)
            files.remove(spent)
            files.rename(inner.output_dir, spent)
            files.remove(spent)

        context.device.on_chief(keep_result)

    def _own_run(self, run: StageList) -> StageList:
        # It is judged by exact match, so it is fitted for that.
        return load(type(run), self.gin_files, ["Decider.metric='exact_match'"])

    def _own_context(self, context: RunContext) -> RunContext:
        own, folder = self._own_run(context.run), os.path.join(context.folder(self.name), _SCRATCH)
        return dataclasses.replace(context, run=own, stages=own.stages, output_dir=folder)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Better(_WithOrWithoutDev, BeforeAndAfter):
    """Copies the model with the higher exact match: `after`, if they tie or cannot be judged."""

    name: str = "best"

    @property
    def inputs(self) -> dict:
        return dict.fromkeys((self.before, self.after), Stage)

    def recipes(self, run: StageList) -> list[Recipe]:
        return [recipe for name in self.inputs for recipe in run.stage(name).recipes(run)]

    def run(self, context: RunContext) -> None:
        folder = context.folder(self.name)
        models = {f"{name}/": context.model(name).fingerprint for name in self.inputs}
        stamp = Stamp(folder, "models", models)
        if self._missing(context) and (changes := stamp.changes()):
            cure = "run all stages with --train, to choose again"
            raise NqError.at(folder, f"is out of date, since {changes[0]}", cure)
        Stage.run(self, context)
        context.device.on_chief(stamp.confirm)

    def work(self, context: RunContext) -> None:
        if self._can_judge(context):
            super().work(context)
        chosen, folder = context.folder(self._chosen(context)), context.folder(self.name)
        context.device.on_chief(lambda: model_writing.copy_model_folder(chosen, folder))

    def conclusion(self, context: RunContext) -> str | None:
        if not (result := self._result(context)):
            return None
        chosen = context.folder(self._chosen(context))
        last = f"The run's model, {context.folder(self.name)}, is a copy of {chosen}."
        if result.with_yes_no:
            last = "With yes and no, it is {1:.3f} and {0:.3f}. ".format(*result.with_yes_no) + last
        return f"{super().conclusion(context)}\n{last}"

    def _chosen(self, context: RunContext) -> str:
        """By all the questions, since a sheet may hold little but yes and no."""
        if not (result := self._result(context)):
            return self.after
        before, after = result.with_yes_no or (result.before, result.after)
        return self.before if before > after else self.after
