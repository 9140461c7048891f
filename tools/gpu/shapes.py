"""What write_run.py and run.py must agree on."""

import dataclasses
from pathlib import Path

from nq.config import describe
from nq.config.parts import Phase
from nq.recipes.recipe import Recipe
from nq.training.batch_plan import BatchPlan

PREDICTED_AT_ONCE = 256


class _OnePass(BatchPlan):
    """A row for each window. Packing fills the first ones, as the budget counts them."""

    @property
    def packed_rows(self) -> int | None:
        return self.batch_size if self.packing else None


def plan_of(recipe: Recipe) -> BatchPlan:
    return _OnePass(recipe.training.batch_size, 1, 1, bool(recipe.hardware.packing))


def path_of(folder: Path, recipe: Recipe, kind: str) -> Path:
    """The same for two recipes whose programs are."""
    schedule = dict.fromkeys(("learning_rate", "epochs", "positions", "eval_every", "patience"), 1)
    training = dataclasses.replace(recipe.training, warmup=0.0, max_steps=None, **schedule)  # type: ignore[arg-type]
    encoder = dataclasses.replace(recipe.encoder, weights="")
    parts = [describe.bindings(one, Phase.TRAINING) for one in (encoder, recipe.head, training)]
    shape = (recipe.max_length, recipe.vocabulary().size, bool(recipe.hardware.packing))
    return folder / f"{describe.fingerprint(parts, shape)}-{kind}.xz"
