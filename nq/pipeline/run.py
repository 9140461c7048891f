"""A run: the named stages that lead from files to a model folder."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from typing import TypeVar

from nq import migrate
from nq.config import describe, resolve
from nq.config.parts import (
    BelowOne,
    Count,
    Part,
    configurable,
    new_setting,
    parts_within,
)
from nq.data.readers.reading import Source, has_only_contexts
from nq.inference import model_folder
from nq.inference.folder_files import TOKENIZER
from nq.inference.model_folder import ModelFolder
from nq.pipeline.estimates.preflight import Preflight
from nq.pipeline.stages import before_after, combine, mine, pretrained  # noqa: F401  (for gin)
from nq.pipeline.stages.base import Stage, StageList
from nq.pipeline.stages.baseline import Better, Untrained
from nq.pipeline.stages.train import Train
from nq.pipeline.training_job import begun_form, trained_from
from nq.recipes.checkpoint import Checkpoint
from nq.recipes.loading import load, names_stages, read_settings
from nq.recipes.recipe import PLAIN_NAME, Recipe
from nq.system import console, files, overwriting
from nq.system.errors import BadSetting, MissingFile, NqError
from nq.training.settings import Training

R = TypeVar("R", bound=Part)

_RESERVED_NAMES = ("records", overwriting.SUPERSEDED)
# Where these are bound for every encoder, they also hold for that of --init_from.
_CHOSEN_FOR_TRAINING = [
    f"Encoder.{name}" for name in ("dropout", "attention_dropout", "shares_dropout", "first_layers")
]

DEFAULT = "recipes/zero_shot_v2.gin"
# Sweeps and comparisons are of what is trained, which a better baseline would hide.
NO_BASELINE = "Run.baseline=[]"


@configurable
class Run(StageList):
    stages: tuple[Stage, ...]
    train_positions: Count | None = None  # shared by the stages that train on NQ
    then: tuple[Stage, ...] = new_setting(())  # They follow `stages`, whichever recipe set those.
    holdout: BelowOne = new_setting(0.0)  # as nq.run's --holdout, unless that or --dev is given
    # The gin files of a model that needs no training. The run ends with the better of the two.
    baseline: tuple[str, ...] = new_setting(())

    def __post_init__(self) -> None:
        self._append_later_stages()
        super().__post_init__()
        self._append_baseline()
        if not self.train_positions:
            return
        sharing = [stage for stage in self.training_stages if stage.data == "train"]
        unit = self.train_positions / sum(stage.budget_share for stage in sharing) if sharing else 0
        budgeted = {
            stage.name: stage.with_positions(int(unit * stage.budget_share)) for stage in sharing
        }
        stages = tuple(budgeted.get(stage.name, stage) for stage in self.stages)
        object.__setattr__(self, "stages", stages)

    def _append_later_stages(self) -> None:
        """Anything but two lists is left for the check of types to refuse."""
        if isinstance(self.stages, list | tuple) and isinstance(self.then, list | tuple):
            object.__setattr__(self, "stages", (*self.stages, *self.then))
            object.__setattr__(self, "then", ())

    def _append_baseline(self) -> None:
        if self.baseline and self.training_stages:
            added = Untrained(gin_files=self.baseline), Better(after=self.result.name)
            if taken := {stage.name for stage in added} & {stage.name for stage in self.stages}:
                problem = f"needs the folder of the stage {min(taken)}"
                raise BadSetting.of(
                    "Run.baseline", repr(list(self.baseline)), problem, "set it to []"
                )
            object.__setattr__(self, "stages", (*self.stages, *added))
            object.__setattr__(self, "baseline", ())

    def check(self) -> None:
        earlier: dict[str, Stage] = {}
        for stage in self.stages:
            setting = (f"{type(stage).__name__}.name", repr(stage.name))
            if not PLAIN_NAME.fullmatch(stage.name):
                raise BadSetting.of(
                    *setting, "is not a plain word, as the name of a folder must be"
                )
            if stage.name in (*earlier, *_RESERVED_NAMES):
                raise BadSetting.of(*setting, "is taken", "give each stage a name of its own")
            for name, kind in stage.inputs.items():
                needs = f"the stage {stage.name} needs an earlier stage {name!r}"
                if name not in earlier:
                    raise NqError(f"{needs}, but Run.stages has none of that name before it")
                if not isinstance(earlier[name], kind):
                    kinds = " or ".join(cls.__name__ for cls in _each(kind))
                    raise NqError(
                        f"{needs} of the kind {kinds}, not {type(earlier[name]).__name__}"
                    )
            earlier[stage.name] = stage
        if not any(stage.LEAVES_MODEL for stage in self.stages):
            raise NqError("Run.stages needs a stage that leaves a model")

    def estimate(self, preflight: Preflight, only_stage: str | None = None) -> float:
        """The seconds for all of NQ. Raises DoesNotFit, with a way to fit."""
        stages = list(self.stages)
        if only_stage:  # with the stages that only read its model, such as mining
            readers = [
                stage for stage in stages if only_stage in stage.inputs and not stage.LEAVES_MODEL
            ]
            named = [stage for stage in self.training_stages if stage.name == only_stage]
            stages = [*(named or [self.training_stage(only_stage)]), *readers]
        return preflight.total({stage.name: stage.estimate(self, preflight) for stage in stages})

    @property
    def training_stages(self) -> list[Train]:
        return [stage for stage in self.stages if isinstance(stage, Train)]

    def training_stage(self, name: str | None = None) -> Train:
        """The one named, or else the first that trains on NQ."""
        for stage in self.training_stages:
            if stage.name == name or (name is None and stage.data == "train"):
                return stage
        names = ", ".join(stage.name for stage in self.training_stages)
        if not names:
            raise NqError("this recipe trains nothing; give it to nq.predict or nq.run")
        raise NqError(f"--stage={name}: this recipe's training stages are {names}")


def _each(kind: type | tuple[type, ...]) -> tuple[type, ...]:
    return kind if isinstance(kind, tuple) else (kind,)


def with_casing_as_begun(
    root: R, folders: Mapping[str, str], init_from: ModelFolder | None = None
) -> R:
    """Keeps lower case for each cased checkpoint that some stored training was given that way.

    `folders` has each training stage's, by its name. `init_from` is a model folder.
    """

    kept: set[str] = set()
    for stage in (part for part in parts_within(root) if isinstance(part, Train)):
        weights = {encoder.weights for encoder in stage.recipe.checkpoints}
        recipe = migrate.with_lower_case(stage.recipe, weights)
        is_start = init_from and recipe.encoder.tokenizer == init_from.recipe.encoder.tokenizer
        if recipe != stage.recipe and (is_start or begun_form(folders[stage.name], recipe)):
            kept |= weights
    for name in sorted(kept):
        console.notice(
            f"{name} is cased or has accents, but the stored model was trained on plain lower case,"
            " and keeps it; another output folder starts with the checkpoint's casing"
        )
    return migrate.with_lower_case(root, kept)


def load_run(
    gin_files: Sequence[str] = (), gin_params: Sequence[str] = (), reads_casing: bool = True
) -> Run:
    run = load(Run, gin_files, gin_params, reads_casing)
    trainings = [stage.recipe.training for stage in run.training_stages]
    reasons = [{f"Training.{name}": why for name, why in each.overruled()} for each in trainings]
    if not trainings and (recipes := run.result.recipes(run)):
        changed = describe.changed_bindings(Training(), recipes[0].training)
        reasons = [dict.fromkeys(changed, "no stage trains")]
    if reasons and all(reasons):
        own = resolve.set_by_user(read_settings(gin_files, gin_params))
        for key in sorted(own.intersection(*reasons)):
            console.notice(f"{key} has no effect, since {reasons[0][key]}")
    return run


def open_model(
    model_dir: str | None,
    gin_files: Sequence[str] = (),
    gin_params: Sequence[str] = (),
    allow_imports: bool = False,
) -> ModelFolder:
    """A model folder, or public weights: by a whole recipe, or by settings over the default."""
    if model_dir:
        return model_folder.open_model_folder(model_dir, gin_files, gin_params, allow_imports)
    bindings = resolve.read_arguments(gin_files, gin_params)
    is_whole = names_stages(bindings)
    model = without_training(load_run(gin_files if is_whole else [DEFAULT, *gin_files], gin_params))
    name = (", ".join(gin_files) or resolve.PARAMETERS) if is_whole else DEFAULT
    console.notice(f"there is no --model_dir, so public weights answer, by {name}")
    return model


def open_checkpoint(
    checkpoint: Checkpoint, gin_files: Sequence[str], gin_params: Sequence[str], has_contexts: bool
) -> ModelFolder:
    """Someone else's weights as a model, for questions with short contexts or with whole pages."""
    run = load_run(*checkpoint.settings(gin_files, gin_params, has_contexts, trains=False))
    for recipe in run.result.recipes(run):
        recipe.encoder.check_files()
    return without_training(run)


def checkpoint_settings(
    given: str,
    gin_files: Sequence[str],
    gin_params: Sequence[str],
    output_dir: str,
    train: Source | None,
    dev: Source | None,
    test: Source | None,
) -> tuple[list[str], list[str]]:
    """The settings of a run that starts from a checkpoint."""
    checkpoint = Checkpoint.open(given, gin_files, gin_params)
    if train:
        return checkpoint.settings(gin_files, gin_params, has_only_contexts(train), trains=True)
    # A run then uses the models that it has trained, and must not replace them.
    folders = (os.path.join(output_dir, name) for name in files.names_in(output_dir))
    origins = [found for found in map(trained_from, folders) if found is not None]
    if origins and not any(checkpoint.weights in found for found in origins):
        problem = f"holds a training that did not start from {checkpoint.weights}"
        raise NqError.at(output_dir, problem, "choose another --output_dir")
    has_contexts = all(map(has_only_contexts, filter(None, (dev, test))))
    return checkpoint.settings(gin_files, gin_params, has_contexts, trains=bool(origins))


def starting_settings(
    init_from: str | None,
    gin_files: Sequence[str],
    gin_params: Sequence[str],
    stage: str | None,
    allow_imports: bool,
) -> tuple[Sequence[str], Sequence[str]]:
    """The settings of a run that starts from a model folder, with that folder's encoder.

    An encoder that can take its weights stays, so that stored runs keep their settings.
    """
    if not init_from:
        return gin_files, gin_params
    open_start = functools.cache(
        lambda: model_folder.open_model_folder(init_from, allow_imports=allow_imports)
    )

    def misfits(params: Sequence[str]) -> list[str]:
        with console.holding_notices():  # The run gives them, as it loads the settings again.
            stages = load_run(gin_files, params).training_stages
        starting = (own for own in stages if own.name == stage or not (stage or own.init_from))
        return [why for own in starting if (why := _misfit(open_start(), own.recipe))]

    with contextlib.suppress(MissingFile):  # The folder can stand in for a checkpoint that is gone.
        if not misfits(gin_params):
            return gin_files, gin_params
    start, theirs = open_start(), open_start().recipe
    start.vocabulary()  # This checks its files.
    encoder = dataclasses.replace(theirs.encoder, vocabulary_dir=start.file(TOKENIZER))
    partner = {"Recipe.partner": theirs.partner} if len(theirs.joined_encoders) > 1 else {}
    _, lines = resolve.gin_arguments((), {"ENCODER": encoder, **partner}, scope="start")
    bound = {binding.key for binding in read_settings(gin_files, gin_params)}
    own = [f"/{key}=" for key in _CHOSEN_FOR_TRAINING if key in bound]
    params = [*gin_params, *(line for line in lines if not any(key in line for key in own))]
    if reasons := misfits(params):
        raise NqError.at(init_from, f"cannot start this recipe, since {reasons[0]}")
    console.notice(f"the encoder is that of {start.path}, {encoder.weights}")
    return gin_files, params


def _misfit(start: ModelFolder, recipe: Recipe) -> str | None:
    """Why the recipe cannot take the folder's weights."""
    ours, theirs = recipe.architecture(), start.recipe.architecture()
    if len(ours) != len(theirs):
        return "only one of them has a Recipe.partner"
    for own, other in zip(ours, theirs, strict=True):
        if own != other:
            return f"their encoders differ in {describe.differences(other, own)[0]}"
    lowered = migrate.with_lower_case(recipe, [recipe.encoder.weights])  # as with_casing_as_begun
    if any(start.has_tokenizer(own.vocabulary().fingerprint) for own in (recipe, lowered)):
        return None
    return "their tokenizers differ"


def without_training(run: Run) -> ModelFolder:
    models: dict[str, ModelFolder] = {}
    for stage in run.stages:
        models[stage.name] = stage.without_training(models)
    return models[run.result.name]
