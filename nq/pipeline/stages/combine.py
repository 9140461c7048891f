"""The Combine stage: gathers models into one ensemble folder, and fits it on dev."""

import dataclasses
import os
from collections.abc import Mapping, Sequence

import msgspec

from nq.answers.evidence import Evidence, Packed
from nq.answers.metrics import Gold, has_long
from nq.config import describe
from nq.config.parts import Part, configurable
from nq.devices.connection import Device
from nq.inference import model_folder, model_writing
from nq.inference.collector import Collector, Shortlist
from nq.inference.journal import journals_for
from nq.inference.model_folder import MEMBERS, ModelFolder, ModelInfo, PublicWeights
from nq.inference.predicting import OnDisk
from nq.pipeline.dev import Dev, thresholds_stamp
from nq.pipeline.stages.base import ModelStage, RunContext, Stage, StageList
from nq.pipeline.work import Work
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

    def check_ready(self, context: RunContext) -> None:
        super().check_ready(context)
        is_stored = model_folder.is_model_folder(context.folder(self.name))  # It may need no fit.
        if (context.inputs.dev or context.inputs.holdout) and not is_stored:
            self.ensemble.blend.check_can_be_fitted()

    def run(self, context: RunContext) -> None:
        folder = context.folder(self.name)
        models = {name: context.model(name) for name in self.inputs}
        if info := _earlier_info(folder):  # With the same members, it is only fitted again.
            stored, wanted = {"its kind": str(info.kind)}, {"its kind": "ensemble"}
            if listed := _listed_members(info):
                stored |= listed
                wanted |= _member_weights(models)
            work = Work(Stamp(folder, "members", {}), wanted, lambda: stored)
            context.set_aside(self.name, work.changes())
        combine(self.ensemble, models, folder, context.dev, context.device)

    def fingerprint(self, context: RunContext) -> str:
        return context.model(self.name).fingerprint

    def without_training(self, earlier: Mapping[str, ModelFolder]) -> ModelFolder:
        info = ModelInfo(kind="ensemble", weights_fingerprint="")
        return PublicWeights(
            self.name, info, self.ensemble, {name: earlier[name] for name in self.inputs}
        )


def combine(
    ensemble: Ensemble,
    models: Mapping[str, ModelFolder],
    model_dir: str,
    dev: Dev | None,
    device: Device,
) -> ModelFolder:
    members = {name: models[name] for name in ensemble.models}
    identity = describe.fingerprint({name: model.fingerprint for name, model in members.items()})
    folder = ModelFolder(
        model_dir, ModelInfo(kind="ensemble", weights_fingerprint=identity), ensemble, members
    )
    with device.exclusive(model_dir), disk.explaining_full(model_dir, lambda: _need(members)):
        if dev:
            dev = dev.fingerprinted_for(model_dir, device.is_chief)
        earlier, stamp = _earlier_info(model_dir), thresholds_stamp(folder)
        if not earlier:
            device.on_chief(stamp.write)  # It marks the folder as nq's.
        elif _stored_ensemble(stamp, earlier, folder, dev).is_up_to_date(
            "the ensemble is made again"
        ):
            device.on_chief(lambda: model_writing.remove_leftovers(model_dir))
            device.on_chief(stamp.confirm)
            console.say(f"The ensemble in {model_dir} is up to date")
            return model_folder.open_model_folder(model_dir)
        elif files.exists(folder.file(model_folder.THRESHOLDS)):
            tuned = dataclasses.replace(folder, info=earlier)
            device.on_chief(lambda: model_writing.keep_tuned_thresholds(tuned))
            device.on_chief(lambda: model_writing.keep_edited_dev(tuned))

        fitted, evidence, figures = _fit(folder, ensemble, dev, device) if dev else (folder, [], {})

        def write() -> None:
            # An earlier ensemble stays whole until the slow part, copying, is done.
            copies = files.partial_path(model_dir, MEMBERS)
            files.remove(copies)
            for name, member in members.items():
                model_writing.copy_model_folder(member.path, os.path.join(copies, name))
            for name in (model_folder.INFO, MEMBERS, model_folder.DEV):
                files.remove(folder.file(name))
            files.rename(copies, folder.file(MEMBERS))
            staged = model_writing.begin_update(model_dir)
            scored = dev.record(fitted, evidence, staged) if dev else fitted
            info = msgspec.structs.replace(scored.info, dev_scores=scored.info.dev_scores | figures)
            model_writing.write_model_folder(
                dataclasses.replace(scored, info=info), ensemble, staged
            )
            stamp.confirm()

        device.on_chief(write)
    console.say(f"The ensemble is in {model_dir}")
    return model_folder.open_model_folder(model_dir)


def _fit(
    folder: ModelFolder, ensemble: Ensemble, dev: Dev, device: Device
) -> tuple[ModelFolder, Sequence[Evidence], dict[str, float]]:
    """The fitted ensemble, its evidence on dev, and the figure for any cascade."""
    figures = {}
    # The journals hold the questions' text, so they are kept outside the model folder.
    beside = files.partial_path(*os.path.split(folder.path))
    with journals_for(beside, device.num_workers == 1) as journals:
        unchanged = [member.fingerprint for member in folder.members.values()]
        collector = Collector(OnDisk(dev.source, device, journals, unchanged))
        if (shortlist := collector.shortlist(folder)) is not None:
            figures["cascade-survival"] = survival = survival_rate(shortlist, dev.gold)
            console.say(
                f"The gold candidate survives the cut to {ensemble.candidates_kept} for"
                f" {survival:.1%} of dev's answerable questions"
            )
        packed = [list(map(Packed.of, members)) for members in collector.members(folder)]
    questions = ensemble.blend.unpack(packed)
    blend = ensemble.blend.fit(questions, dev.labels([members[0] for members in questions]))
    fitted = dataclasses.replace(folder, config=dataclasses.replace(ensemble, blend=blend))
    return fitted, blend.combine_lazily(questions), figures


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


def _stored_ensemble(
    stamp: Stamp, earlier: ModelInfo, wanted: ModelFolder, dev: Dev | None
) -> Work:
    cure = "put the ensemble in another folder"
    if earlier.kind != "ensemble":
        raise NqError.at(wanted.path, "holds a trained model", cure)
    inside = os.path.realpath(wanted.path) + os.sep
    if any(os.path.realpath(member.path).startswith(inside) for member in wanted.members.values()):
        raise NqError.at(wanted.path, "holds one of the members", cure)

    def inputs(folder: ModelFolder, unfitted: Part, dev_fingerprint: str | None) -> dict[str, str]:
        others = {"a member": folder.info.weights_fingerprint, "--dev": str(dev_fingerprint)}
        return describe.bindings(unfitted) | _member_weights(folder.members) | others

    def read() -> dict[str, str]:
        try:
            found = model_folder.open_model_folder(wanted.path)
            if not files.is_remote(wanted.path):
                found.check_files()
        except MachineError:
            raise
        except NqError as error:  # Whatever is wrong with it, its members can make it again.
            raise Damaged(error.problem, path=error.path) from None
        if damage := found.dev_damage():
            raise damage
        unfitted = model_folder.stored_config(found.path, found.info)
        return inputs(found, unfitted, found.info.dev_fingerprint)

    dev_fingerprint = dev.source.answers_fingerprint if dev else None
    return Work(stamp, inputs(wanted, wanted.config, dev_fingerprint), read)


def _member_weights(members: Mapping[str, ModelFolder]) -> dict[str, str]:
    """As an ensemble's model.json lists them."""
    return {f"{MEMBERS}/{name}": model.info.weights_fingerprint for name, model in members.items()}


def _listed_members(info: ModelInfo) -> dict[str, str]:
    return {name: listed for name, listed in info.checksums.items() if name.startswith(MEMBERS)}


def _need(members: Mapping[str, ModelFolder]) -> str:
    size = sum(disk.used_bytes(member.path) for member in members.values())
    return f"about {disk.readable(size)}, for a copy of each member"
