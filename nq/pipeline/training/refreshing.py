"""Keeps a finished model's thresholds and its answers on dev up to date, with no training."""

import dataclasses
import functools
import os
from collections.abc import Sequence

import msgspec

from nq.answers import outputs
from nq.answers.evidence import Evidence
from nq.config import describe
from nq.config.parts import Phase
from nq.devices.connection import Device
from nq.inference import model_folder, model_writing
from nq.inference.model_folder import DEV, ModelFolder
from nq.inference.predictor import Predictor
from nq.pipeline.dev import Dev
from nq.recipes.ensemble import Ensemble
from nq.recipes.recipe import Recipe
from nq.system import console, files
from nq.system.errors import NqError
from nq.system.stamps import Stamp


def refresh(model_dir: str, recipe: Recipe, dev: Dev | None, device: Device) -> None:
    """Brings a finished model's prediction settings and thresholds up to date."""
    device.on_chief(lambda: _tidy(model_dir))
    folder = model_folder.open_model_folder(model_dir)
    if not files.is_remote(model_dir):  # Remote weights are checked when they are loaded.
        folder.check_files()
    stored = model_folder.stored_config(model_dir, folder.info)
    has_new_dev = dev and dev.source._answers_fingerprint != folder.info.dev_fingerprint
    stamp = prediction_stamp(dataclasses.replace(folder, config=recipe))
    if not (has_new_dev or stamp.changes() or describe.changes(stored, recipe, Phase.PREDICTION)):
        device.on_chief(stamp.confirm)
        if dev and (damage := folder.dev_damage()):
            console.notice(f"{damage}, so dev is answered again")
            _answer_dev_again(folder, stored, dev, device)
        return
    if folder.info.dev_fingerprint and not dev:
        raise NqError(
            f"{model_dir}: new prediction settings need --dev, to fit the thresholds again"
        )
    console.say("Updating the prediction settings and thresholds; the weights are kept")
    device.on_chief(functools.partial(model_writing.keep_tuned_thresholds, folder))
    info = msgspec.structs.replace(folder.info, tuned_on=None, dev_scores={})
    folder = dataclasses.replace(folder, info=info, config=recipe)
    evidence = list(Predictor.load(folder, device).evidence(dev.source)) if dev else None

    def write() -> None:
        model_writing.keep_edited_dev(folder)
        staged = model_writing.begin_update(model_dir)
        model_writing.update_model_folder(fitted(folder, dev, evidence, staged), recipe, staged)
        stamp.confirm()

    device.on_chief(write)


def prediction_stamp(folder: ModelFolder) -> Stamp:
    return Stamp(folder.path, "thresholds", folder.own_code)


def _tidy(model_dir: str) -> None:
    model_writing.begin_update(model_dir)
    files.remove_leftovers(model_dir, model_folder.INFO)


def _answer_dev_again(
    folder: ModelFolder, unfitted: Recipe | Ensemble, dev: Dev, device: Device
) -> None:
    evidence = list(Predictor.load(folder, device).evidence(dev.source))

    def write() -> None:
        model_writing.keep_edited_dev(folder)
        staged = model_writing.begin_update(folder.path)
        outputs.write_without_text(os.path.join(staged, DEV), evidence, folder.decider)
        model_writing.update_model_folder(folder, unfitted, staged)

    device.on_chief(write)


def fitted(
    folder: ModelFolder, dev: Dev | None, evidence: Sequence[Evidence] | None, staged: str
) -> ModelFolder:
    if not (dev and evidence):
        return folder
    decider = folder.decider.fit(evidence, dev.labels(evidence))
    return dev.stage_fit(folder.with_decider(decider), evidence, staged)
