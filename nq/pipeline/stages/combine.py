"""The Combine stage: gathers models into one ensemble folder, and fits it on dev."""

import dataclasses
import os
from collections.abc import Mapping, Sequence

import msgspec

from nq.answers.evidence import Evidence, Packed
from nq.answers.metrics import Gold, has_long
from nq.config import describe
from nq.config.parts import configurable
from nq.devices.connection import Device
from nq.inference import model_folder, model_writing
from nq.inference.cascade import Shortlist
from nq.inference.journal import journals_for
from nq.inference.model_folder import MEMBERS, ModelFolder, ModelInfo, PublicWeights
from nq.inference.predicting import FileCollector
from nq.pipeline.dev import Dev
from nq.pipeline.stages.base import ModelStage, RunContext, Stage, StageList
from nq.recipes.recipe import Ensemble, Recipe
from nq.system import console, disk, files
from nq.system.errors import Damaged, MachineError, NqError
from nq.system.stored import Stamp


@configurable
class Combine(Stage):
    """Gathers models into one folder, and fits their ensemble on dev."""

    ensemble: Ensemble

    LEAVES_MODEL = True

    @property
    def inputs(self) -> dict:
        return dict.fromkeys(self.ensemble.models, (ModelStage, Combine))

    def recipes(self, run: StageList) -> list[Recipe]:
        return [recipe for name in self.inputs for recipe in run.stage(name).recipes(run)]

    def run(self, context: RunContext) -> None:
        folder, models = context.folder(self.name), {n: context.model(n) for n in self.inputs}
        if (info := _earlier_info(folder)) and info.kind == "single":
            context.set_aside(self.name, "it is now an ensemble")
        elif info and _has_other_members(info, models):
            context.set_aside(self.name, "its members have changed")
        combine(self.ensemble, models, folder, context.dev, context.device)

    def fingerprint(self, context: RunContext) -> str:
        return context.model(self.name).fingerprint

    def without_training(self, earlier: Mapping[str, ModelFolder]) -> ModelFolder:
        info = ModelInfo(kind="ensemble", weights_fingerprint="")
        return PublicWeights(self.name, info, self.ensemble, {n: earlier[n] for n in self.inputs})


def combine(
    ensemble: Ensemble,
    models: Mapping[str, ModelFolder],
    model_dir: str,
    dev: Dev | None,
    device: Device,
) -> ModelFolder:
    members = {name: models[name] for name in ensemble.models}
    identity = describe.fingerprint({name: one.fingerprint for name, one in members.items()})
    folder = ModelFolder(
        model_dir, ModelInfo(kind="ensemble", weights_fingerprint=identity), ensemble, members
    )
    with device.exclusive(model_dir), disk.explaining_full(model_dir, lambda: _need(members)):
        if dev:
            dev = dev.fingerprinted_for(model_dir, device.is_chief)
        earlier = _earlier_info(model_dir)
        stamp = Stamp(model_dir, "thresholds", folder.own_code)
        if earlier and _is_up_to_date(earlier, folder, dev) and not stamp.changes():
            device.on_chief(lambda: _remove_leftovers(model_dir))
            device.on_chief(stamp.confirm)
            console.say(f"The ensemble in {model_dir} is up to date")
            return model_folder.open_model_folder(model_dir)
        if not earlier:
            device.on_chief(stamp.write)  # It marks the folder as nq's.
        elif files.exists(folder.file(model_folder.THRESHOLDS)):
            tuned = dataclasses.replace(folder, info=earlier)
            device.on_chief(lambda: model_writing.keep_tuned_thresholds(tuned))
            device.on_chief(lambda: model_writing.keep_edited_dev(tuned))
        evidence: Sequence[Evidence] = []
        survival = {}
        if dev:
            # They hold the questions' text, so they are kept outside the model folder.
            beside = files.partial_path(*os.path.split(model_dir))
            with journals_for(beside, device.num_workers == 1) as journals:
                unchanged = [member.fingerprint for member in members.values()]
                collector = FileCollector(dev.source, device, journals, unchanged)
                if (shortlist := collector.shortlist(folder)) is not None:
                    survival = {"cascade-survival": survival_rate(shortlist, dev.gold)}
                    console.say(
                        f"The gold candidate survives the cut to {ensemble.candidates_kept} for"
                        f" {survival['cascade-survival']:.1%} of dev's answerable questions"
                    )
                packed = [list(map(Packed.of, one)) for one in collector.members(folder)]
            questions = ensemble.blend.unpack(packed)
            blend = ensemble.blend.fit(questions, dev.labels([members[0] for members in questions]))
            folder = dataclasses.replace(folder, config=dataclasses.replace(ensemble, blend=blend))
            evidence = blend.combine_lazily(questions)

        def write() -> None:
            # An earlier ensemble stays whole until the slow part, copying, is done.
            copies = files.partial_path(folder.path, MEMBERS)
            files.remove(copies)
            for name, member in members.items():
                model_writing.copy_model_folder(member.path, os.path.join(copies, name))
            for name in (model_folder.INFO, MEMBERS, model_folder.DEV):
                files.remove(folder.file(name))
            files.rename(copies, folder.file(MEMBERS))
            staged = model_writing.begin_update(model_dir)
            fitted = dev.stage_fit(folder, evidence, staged) if dev else folder
            info = msgspec.structs.replace(
                fitted.info, dev_scores=fitted.info.dev_scores | survival
            )
            model_writing.write_model_folder(
                dataclasses.replace(fitted, info=info), ensemble, staged
            )
            stamp.confirm()

        device.on_chief(write)
    console.say(f"The ensemble is in {model_dir}")
    return model_folder.open_model_folder(model_dir)


def survival_rate(shortlist: Shortlist, gold: Gold) -> float:
    """How often some annotator's long answer is kept by a cascade's cut."""
    survived = [
        any(label.long and label.long.words in kept for label in gold[example_id])
        for example_id, kept in shortlist.items()
        if has_long(gold[example_id])
    ]
    return sum(survived) / max(1, len(survived))


def _earlier_info(model_dir: str) -> ModelInfo | None:
    """None if there is none, or if it is the damaged one of an ensemble, which can be replaced."""
    try:
        return (
            model_folder.read_info(model_dir) if model_folder.is_model_folder(model_dir) else None
        )
    except Damaged:
        if not files.exists(os.path.join(model_dir, MEMBERS)):
            raise
        console.notice(f"{model_dir}/{model_folder.INFO} is damaged, so the ensemble is made again")
        return None


def _is_up_to_date(earlier: ModelInfo, wanted: ModelFolder, dev: Dev | None) -> bool:
    if earlier.kind != "ensemble":
        raise NqError.at(wanted.path, "holds a trained model", "put the ensemble in another folder")
    inside = os.path.realpath(wanted.path) + os.sep
    if any(os.path.realpath(one.path).startswith(inside) for one in wanted.members.values()):
        raise NqError.at(
            wanted.path, "holds one of the members", "put the ensemble in another folder"
        )
    try:
        found = model_folder.open_model_folder(wanted.path)
        if not files.is_remote(wanted.path):
            found.check_files()
        damage = found.dev_damage()
    except MachineError:
        raise
    except NqError as error:
        damage = error.summary
    if damage:
        console.notice(f"{damage}, so the ensemble is made again")
        return False
    return (
        found.info.weights_fingerprint == wanted.info.weights_fingerprint
        and _weights_of(found) == _weights_of(wanted)
        and found.info.dev_fingerprint == (dev.source.answers_fingerprint if dev else None)
        and model_folder.stored_config(found.path, found.info) == wanted.config
    )


def _has_other_members(earlier: ModelInfo, models: Mapping[str, ModelFolder]) -> bool:
    """If they are the same, the ensemble is only fitted again."""
    listed = {name: one for name, one in earlier.checksums.items() if name.startswith(MEMBERS)}
    wanted = {f"{MEMBERS}/{name}": one.info.weights_fingerprint for name, one in models.items()}
    return bool(listed) and listed != wanted


def _weights_of(ensemble: ModelFolder) -> dict[str, str]:
    return {name: member.info.weights_fingerprint for name, member in ensemble.members.items()}


def _remove_leftovers(model_dir: str) -> None:
    model_writing.begin_update(model_dir)
    files.remove_leftovers(model_dir, f"{MEMBERS}|{model_folder.INFO}")


def _need(members: Mapping[str, ModelFolder]) -> str:
    size = sum(disk.used_bytes(member.path) for member in members.values())
    return f"about {disk.readable(size)}, for a copy of each member"
