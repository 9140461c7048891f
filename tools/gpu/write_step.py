"""Writes a recipe's training step, as planned for an 80 GB GPU, for time_step.py.

python tools/gpu/write_step.py step.xz [GIN_BINDING ...]
"""

import sys
from pathlib import Path

from lowering import write_program

from nq.devices import gpu
from nq.modeling.model import QAModel
from nq.pipeline.run import load_run
from nq.recipes.recipe import Recipe
from nq.training.batch_plan import plan_batches
from nq.training.inputs import batch_spec
from nq.training.step import TrainStep

_MEMORY, _CAPABILITY = 81_559 << 20, (9, 0)  # an H100's


def write_step(path: Path, recipe: Recipe) -> None:
    hardware = recipe.hardware.over(gpu.defaults(_CAPABILITY))
    plan = plan_batches(
        recipe.training, recipe.encoders, recipe.max_length, 1, _MEMORY, (), hardware, is_gpu=True
    )
    model = QAModel(recipe.encoder, recipe.head, recipe.encoder.vocab_size, precision="bfloat16")
    step = TrainStep(model, recipe.training, hardware, plan, total_steps=1000, seed=0)
    weights = (*model.encoder_weights(), *model.head_weights())
    write_program(
        path,
        lambda batch: {"loss": step(batch)[0]},
        batch_spec(recipe.feature_sizes, plan),
        {id(weight.variable.handle): weight.name for weight in weights},
    )
    print(f"{path}: {plan}")


if __name__ == "__main__":
    write_step(Path(sys.argv[1]), load_run((), sys.argv[2:]).training_stage().recipe)
