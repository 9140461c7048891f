"""A run: the named stages that lead from files to a model folder."""

from collections.abc import Sequence

from nq.config import describe
from nq.config.parts import BelowOne, Count, Part, configurable, new_setting
from nq.pipeline.stages import before_after, combine, mine, pretrained  # noqa: F401  (for gin)
from nq.pipeline.stages.base import Stage
from nq.pipeline.stages.second_look import SecondLook
from nq.pipeline.stages.train import Train
from nq.recipes.ensemble import PLAIN_NAME
from nq.recipes.loading import load
from nq.system import console
from nq.system.errors import NqError
from nq.training.settings import Training

_RESERVED_NAMES = ("records", "superseded")


@configurable
class Run(Part):
    stages: tuple[Stage, ...]
    train_positions: Count | None = None  # shared by the stages that train on NQ
    then: tuple[Stage, ...] = new_setting(())  # They follow `stages`, whichever recipe set those.
    holdout: BelowOne = new_setting(0.0)  # as nq.run's --holdout, unless that or --dev is given

    def __post_init__(self) -> None:
        self._append_later_stages()
        super().__post_init__()
        if not self.train_positions:
            return
        sharing = [stage for stage in self.training_stages if stage.data == "train"]
        unit = self.train_positions / sum(stage.budget_share for stage in sharing) if sharing else 0
        budgeted = {one.name: one.with_positions(int(unit * one.budget_share)) for one in sharing}
        object.__setattr__(self, "stages", tuple(budgeted.get(s.name, s) for s in self.stages))

    def _append_later_stages(self) -> None:
        """Anything but two lists is left for the check of types to refuse."""
        if isinstance(self.stages, list | tuple) and isinstance(self.then, list | tuple):
            object.__setattr__(self, "stages", (*self.stages, *self.then))
            object.__setattr__(self, "then", ())

    def check(self) -> None:
        earlier: dict[str, Stage] = {}
        for stage in self.stages:
            setting = f"{type(stage).__name__}.name = {stage.name!r}"
            if not PLAIN_NAME.fullmatch(stage.name):
                raise NqError(f"{setting} is not a plain word, as the name of a folder must be")
            if stage.name in (*earlier, *_RESERVED_NAMES):
                raise NqError(f"{setting} is taken; give each stage a name of its own")
            for name, kind in stage.inputs.items():
                needs = f"the stage {stage.name} needs an earlier stage {name!r}"
                if name not in earlier:
                    raise NqError(f"{needs}, but Run.stages has none of that name before it")
                if not isinstance(earlier[name], kind):
                    kinds = " or ".join(one.__name__ for one in _each(kind))
                    raise NqError(
                        f"{needs} of the kind {kinds}, not {type(earlier[name]).__name__}"
                    )
            earlier[stage.name] = stage
        for stage in self.stages:
            stage._check_in(self)
        if not any(stage.LEAVES_MODEL for stage in self.stages):
            raise NqError("Run.stages needs a stage that leaves a model")

    def stage(self, name: str) -> Stage:
        return {stage.name: stage for stage in self.stages}[name]

    @property
    def result(self) -> Stage:
        """The last stage that leaves a model. That model answers the test pages."""
        return [stage for stage in self.stages if stage.LEAVES_MODEL][-1]

    @property
    def training_stages(self) -> list[Train]:
        return [stage for stage in self.stages if isinstance(stage, Train)]

    def training_stage(self, name: str | None = None) -> Train:
        """The one named, or else the first that trains on NQ."""
        for stage in self.training_stages:
            if stage.name == name or (name is None and stage.data == "train"):
                if isinstance(stage, SecondLook):
                    raise NqError(f"the stage {stage.name} trains on a model's answers; use nq.run")
                return stage
        names = ", ".join(stage.name for stage in self.training_stages)
        if not names:
            raise NqError("this recipe trains nothing; give it to nq.predict or nq.run")
        raise NqError(f"--stage={name}: this recipe's training stages are {names}")


def _each(kind: type | tuple[type, ...]) -> tuple[type, ...]:
    return kind if isinstance(kind, tuple) else (kind,)


def load_run(gin_files: Sequence[str] = (), gin_params: Sequence[str] = ()) -> Run:
    run = load(Run, gin_files, gin_params)
    for recipe in () if run.training_stages else run.result.recipes(run)[:1]:
        for key in describe.changed_bindings(Training(), recipe.training):
            console.notice(f"{key} has no effect, since no stage trains")
    return run
