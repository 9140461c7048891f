"""The Mine stage: scores every candidate of the training pages, for drawing hard negatives."""

import itertools
import os
import time
from typing import TYPE_CHECKING

from nq.config import describe
from nq.config.parts import configurable
from nq.data.readers._input_fingerprints import fingerprinted_for
from nq.data.readers.reading import Source
from nq.data.records import mined
from nq.devices.connection import Device
from nq.inference.model_folder import ModelFolder
from nq.pipeline.context import RunContext
from nq.pipeline.costs import StageCost
from nq.pipeline.estimates.preflight import NQ_TRAIN_PAGES, Estimate, Preflight
from nq.pipeline.stages.base import ModelStage, Stage
from nq.system import console, files, stored

if TYPE_CHECKING:
    from nq.pipeline.run import Run

PAGES_PER_SHARD = 1000  # the most that an interruption can lose


@configurable
class Mine(Stage):
    """Scores every candidate of the training pages."""

    name: str = "mined"
    model: str

    @property
    def inputs(self) -> dict:
        return {self.model: ModelStage}

    def run(self, context: RunContext) -> None:
        folder = context.folder(self.name)
        if context.inputs.train:
            mine(context.model(self.model), context.inputs.train, folder, context.device)
        else:
            console.say(f"There is no --train, so {folder} is used as it is")

    def fingerprint(self, context: RunContext) -> str:
        return mined.MinedScores(context.folder(self.name)).manifest.fingerprint

    def estimate(self, run: "Run", preflight: Preflight) -> Estimate:
        for recipe in run.stage(self.model).recipes(run):
            console.say(f"\nStage {self.name}: with the model of {self.model}")
            return preflight.prediction(recipe, NQ_TRAIN_PAGES, "mining all training pages")
        return Estimate()

    def cost(self, folder: str) -> StageCost | None:
        if not files.exists(os.path.join(folder, mined.MANIFEST)):
            return None
        return StageCost(self.name, None, None, mined.MinedScores(folder).manifest.seconds)


def mine(folder: ModelFolder, source: Source, output_dir: str, device: Device) -> None:
    """Resumes after the last complete shard, and does nothing if the scores are up to date."""
    source = fingerprinted_for(source, output_dir, may_write=device.is_chief)
    recipe_settings = describe.bindings(
        folder.recipe,
        only=["max_length", "max_title_length", "markup", "segmenter", "head", "decoder"],
    )
    fingerprint = describe.fingerprint(
        folder.info.weights_fingerprint, recipe_settings, source.fingerprint
    )
    manifest_path = os.path.join(output_dir, mined.MANIFEST)
    with device.exclusive(output_dir):
        if (
            files.exists(manifest_path)
            and mined.MinedScores(output_dir).manifest.fingerprint == fingerprint
        ):
            console.say(f"The scores in {output_dir} are up to date")
            return
        from nq.inference.predictor import Predictor

        paths: list[str] = []
        pages = candidates = 0
        while files.exists(path := mined.shard_path(output_dir, fingerprint, len(paths))):
            shard = mined.read_shard(path)
            pages, candidates = pages + len(shard), candidates + sum(map(len, shard.values()))
            paths.append(path)
        if pages:
            console.say(f"Resuming after {pages:,} pages")
        started = None if pages else time.monotonic()
        scores = Predictor.load(folder, device).candidate_scores(source.labelled(), skip=pages)
        while batch := list(itertools.islice(scores, PAGES_PER_SHARD)):
            paths.append(mined.shard_path(output_dir, fingerprint, len(paths)))
            if device.is_chief:
                mined.write_shard(paths[-1], batch)
            pages, candidates = pages + len(batch), candidates + sum(len(one) for _, one in batch)

        def finish() -> None:
            manifest = mined.MinedManifest(
                fingerprint=fingerprint,
                shards=len(paths),
                examples=pages,
                candidates=candidates,
                seconds=started and round(time.monotonic() - started, 1),
            )
            stored.write(manifest_path, manifest)
            for name in files.names_in(output_dir):
                if name.startswith("scores-") and fingerprint not in name:
                    files.remove(os.path.join(output_dir, name))

        device.on_chief(finish)
    console.say(f"Scored {candidates:,} candidates on {pages:,} pages, into {output_dir}")
