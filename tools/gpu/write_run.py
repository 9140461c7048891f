"""Writes the programs that run.py needs for a recipe: each model's training step and forward pass.

python tools/gpu/write_run.py FOLDER recipes/best.gin standin.gin [GIN_BINDING ...]
"""

import sys
from pathlib import Path

import tensorflow as tf
from lowering import write_program
from shapes import PREDICTED_AT_ONCE, path_of, plan_of

from nq.devices.connection import gpu_defaults
from nq.modeling.model import QAModel
from nq.pipeline.run import load_run
from nq.recipes.recipe import Recipe
from nq.training.inputs import batch_spec
from nq.training.step import TrainStep


def write_programs(folder: Path, recipe: Recipe) -> None:
    if (training := path_of(folder, recipe, "training")).exists():
        return
    model = QAModel(recipe.encoder, recipe.head, recipe.vocabulary().size, precision="bfloat16")
    names = {
        id(weight.variable.handle): weight.name + ".T" * weight.is_transposed
        for weight in (*model.encoder_weights(), *model.head_weights())
    }
    windows = tf.TensorSpec([PREDICTED_AT_ONCE, recipe.max_length], tf.int32)
    spec = {"input_ids": windows, "roles": windows}
    write_program(path_of(folder, recipe, "forward"), model, spec, names)

    def take_step(batch: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """The rate and the seed are arguments, so that one program serves many runs."""
        step._seed = tf.cast(batch["seed"], tf.int64)
        step.optimizer._decayed_lr = lambda _: batch["rate"]
        return {"loss": step({name: batch[name] for name in features})[0]}

    plan, hardware = plan_of(recipe), recipe.hardware.over(gpu_defaults((9, 0)))
    step = TrainStep(model, recipe.training, hardware, plan, total_steps=1, seed=0)
    features = batch_spec(recipe.feature_sizes, plan)
    scalars = {"seed": tf.TensorSpec([], tf.int32), "rate": tf.TensorSpec([], tf.float32)}
    write_program(training, take_step, features | scalars, names)


def write_run(folder: Path, settings: list[str]) -> None:
    files = [one for one in settings if one.endswith(".gin")]
    run = load_run(files, [one for one in settings if one not in files])
    for stage in run.training_stages:
        write_programs(folder, stage.recipe)


if __name__ == "__main__":
    write_run(Path(sys.argv[1]), sys.argv[2:])
