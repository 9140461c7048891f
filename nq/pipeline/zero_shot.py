"""The model that answers when no model folder is given: public weights, with no training."""

from collections.abc import Sequence

from nq.config import resolve
from nq.inference import model_folder
from nq.inference.model_folder import ModelFolder
from nq.pipeline.run import Run, load_run
from nq.system import console
from nq.system.errors import MachineError, NqError

ZERO_SHOT = "recipes/zero_shot.gin"
_DEFAULT = "recipes/zero_shot_v2.gin"
_NEVER = 7.0  # log-odds, a probability of 0.999


def open_model(
    model_dir: str | None,
    gin_files: Sequence[str] = (),
    gin_params: Sequence[str] = (),
    allow_imports: bool = False,
) -> ModelFolder:
    """A model folder, or else the zero-shot recipe under the given settings."""
    if model_dir:
        return model_folder.open_model_folder(model_dir, gin_files, gin_params, allow_imports)
    name, run = _load(gin_files, gin_params)
    model = without_training(run)
    console.notice(f"there is no --model_dir, so public weights answer, by {name}")
    thresholds = model.decider.thresholds
    if name == _DEFAULT and max(thresholds.long, thresholds.short) > _NEVER:
        console.notice(
            f"its thresholds are log-odds, so hardly an answer will pass these; for the scores of"
            f" {ZERO_SHOT}, give that file first"
        )
    return model


def without_training(run: Run) -> ModelFolder:
    models: dict[str, ModelFolder] = {}
    for stage in run.stages:
        models[stage.name] = stage.without_training(models)
    return models[run.result.name]


def _load(gin_files: Sequence[str], gin_params: Sequence[str]) -> tuple[str, Run]:
    """Settings that name the stages, or that only the first recipe allows, apply over that one."""
    for name in gin_files:
        if any(one.name == "Run.stages" for one in resolve.read_file(name)):
            return name, load_run([ZERO_SHOT, *gin_files], gin_params)
    try:
        return _DEFAULT, load_run([_DEFAULT, *gin_files], gin_params)
    except MachineError:
        raise
    except NqError as refusal:
        try:
            return ZERO_SHOT, load_run([ZERO_SHOT, *gin_files], gin_params)
        except NqError:
            raise refusal from None
