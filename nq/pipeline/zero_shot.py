"""The model that answers when no model folder is given: public weights, with no training."""

from collections.abc import Sequence

from nq.config import resolve
from nq.inference import model_folder
from nq.inference.model_folder import ModelFolder
from nq.pipeline.run import Run, load_run
from nq.recipes.loading import names_stages
from nq.system import console

DEFAULT = "recipes/zero_shot_v2.gin"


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


def without_training(run: Run) -> ModelFolder:
    models: dict[str, ModelFolder] = {}
    for stage in run.stages:
        models[stage.name] = stage.without_training(models)
    return models[run.result.name]
