"""The model that answers when no model folder is given: public weights, with no training."""

from collections.abc import Sequence

from nq.inference import model_folder
from nq.inference.model_folder import ModelFolder
from nq.pipeline.run import Run, load_run
from nq.system import console

ZERO_SHOT = "recipes/zero_shot.gin"


def open_model(
    model_dir: str | None,
    gin_files: Sequence[str] = (),
    gin_params: Sequence[str] = (),
    allow_imports: bool = False,
) -> ModelFolder:
    """A model folder, or else the zero-shot recipe under the given settings."""
    if model_dir:
        return model_folder.open_model_folder(model_dir, gin_files, gin_params, allow_imports)
    model = without_training(load_run([ZERO_SHOT, *gin_files], gin_params))
    console.notice(f"there is no --model_dir, so public weights answer, by {ZERO_SHOT}")
    return model


def without_training(run: Run) -> ModelFolder:
    models: dict[str, ModelFolder] = {}
    for stage in run.stages:
        models[stage.name] = stage.without_training(models)
    return models[run.result.name]
