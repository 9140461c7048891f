"""A recipe in a comparison: running it with a seed, and reading what the run left."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from types import MappingProxyType
from typing import NamedTuple

from nq.answers import outputs
from nq.answers.scoring.metrics import AnswerOutcomes, Gold
from nq.answers.scoring.predictions import read_predictions
from nq.experiments.subprocess_run import LOG, run_in_subprocess
from nq.inference import model_folder
from nq.pipeline import costs
from nq.pipeline.run import Run, load_run
from nq.system import console, files
from nq.system.errors import NqError


class Result(NamedTuple):
    judged: dict[str, AnswerOutcomes]  # on "dev" and perhaps "test", with each threshold at 0
    spent: list[costs.StageCost]
    test_seconds: float | None
    trained_on: Mapping[str, int] = MappingProxyType({})  # the questions, of dev and of test


@dataclasses.dataclass(frozen=True)
class Entry:
    name: str
    gin_files: Sequence[str]
    gin_params: Sequence[str]
    run: Run
    output_dir: str

    def folder(self, seed: int) -> str:
        return os.path.join(self.output_dir, f"{self.name}-seed{seed}")

    def train(
        self, seed: int, arguments: Sequence[str], environment: Mapping[str, str]
    ) -> str | None:
        """Returns the error, if it failed. What is finished already is skipped."""
        console.say(f"Running {self.name} with seed {seed}; see {self.folder(seed)}/{LOG}")
        params = [*self.gin_params, f"SEED={seed}"]
        return run_in_subprocess(self.folder(seed), self.gin_files, params, arguments, environment)

    def result(self, seed: int, gold: Mapping[str, Gold]) -> Result | None:
        """None until it is finished."""
        folder = self.folder(seed)
        places = {"dev": os.path.join(folder, self.run.result.name, model_folder.DEV)}
        paths = {name: os.path.join(places.get(name, folder), outputs.PREDICTIONS) for name in gold}
        if not all(map(files.exists, paths.values())):
            return None
        found = {name: read_predictions(path) for name, path in paths.items()}
        judged = {name: one.judge(gold[name]) for name, one in found.items()}
        trained_on = {name: len(one.trained_on) for name, one in found.items()}
        predicted = costs.read_predicted(folder) if "test" in gold else None
        seconds = predicted.seconds if predicted else None
        return Result(judged, costs.of_run(self.run, folder), seconds, trained_on)


def entries_for(
    recipes: Sequence[str], gin_files: Sequence[str], gin_params: Sequence[str], output_dir: str
) -> list[Entry]:
    """Resolves every recipe first, so that a mistake in the last does not wait for hours."""
    names = [PurePath(recipe).stem for recipe in recipes]
    if len(set(names)) < len(names):
        raise NqError("each --recipe needs a file name of its own, since that names its folder")
    if any(binding.partition("=")[0].strip() == "SEED" for binding in gin_params):
        raise NqError("a comparison sets SEED itself, from 0 up; give --seeds for more of them")
    settings = [[recipe, *gin_files] for recipe in recipes]
    return [
        Entry(name, own, gin_params, load_run(own, gin_params), output_dir)
        for name, own in zip(names, settings, strict=True)
    ]
