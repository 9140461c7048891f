"""One training, from records to a finished model folder."""

import dataclasses
import functools
import os
from collections.abc import Sequence

import msgspec

from nq.answers import outputs
from nq.answers.evidence import Evidence
from nq.config import describe
from nq.config.parts import Phase, is_user_defined, parts_within
from nq.data.records import manifest
from nq.devices import connection
from nq.devices.connection import Device, start_xla_quietly
from nq.inference import model_folder, model_writing
from nq.inference.folder_files import DEV, INFO, THRESHOLDS, WEIGHTS
from nq.inference.model_folder import (
    ModelFolder,
    ModelInfo,
    is_model_folder,
    read_info,
)
from nq.inference.predictor import Predictor, load_model, new_model
from nq.modeling import weights
from nq.modeling.model import QAModel
from nq.pipeline.dev import KEPT_NOTE, BestWeights, Dev
from nq.pipeline.estimates import disk_needs
from nq.pipeline.training_job import STATE, TrainingJob
from nq.recipes.recipe import Ensemble, Recipe
from nq.system import checksums, console, disk, drive, files, hub, overwriting, retries
from nq.system.errors import NqError
from nq.system.runtime import on_this_host
from nq.system.stored import Stamp
from nq.training.batch_plan import plan_batches
from nq.training.loop import RecordsUnreadable, TrainingLoop
from nq.training.step import TrainStep


def train_model(job: TrainingJob, device: Device) -> ModelFolder:
    """Trains, or resumes training. For a finished model, it updates only the thresholds."""
    with device.exclusive(job.model_dir), disk.explaining_full(job.model_dir, lambda: _need(job)):
        if job.dev:
            dev = job.dev.fingerprinted_for(job.model_dir, device.is_chief)
            job = job if dev is job.dev else dataclasses.replace(job, dev=dev)
        model_writing.check_place(job.model_dir, is_alone=False)
        job.check()
        if changes := job.changes():
            raise NqError(
                f"{job.model_dir} was trained with other settings ({'; '.join(changes[:4])});"
                " put them back, or choose another --model_dir"
            )
        if model_folder.is_model_folder(job.model_dir):
            steps = model_folder.open_model_folder(job.model_dir).info.steps
            console.say(f"Resuming from step {steps}: {job.model_dir} is trained already")
            device.on_chief(job.stamp.confirm)
            refresh(job.model_dir, job.recipe, job.dev, device)
            # A kill may have come just before it.
            device.on_chief(lambda: _remove_checkpoints(job.model_dir))
        else:
            if files.exists(os.path.join(job.model_dir, WEIGHTS)) and not files.names_in(
                job.state("checkpoints")
            ):
                console.notice(
                    f"{job.model_dir} has no {model_folder.INFO}, so it is trained again"
                )
            _check_can_finish(job, device)
            device.on_chief(job.stamp.confirm)
            # A failed read of the records may leave a step half done, so the next try starts from
            # the last checkpoint. One of several workers cannot do that by itself.
            retries.retry(
                lambda: _train(job, device),
                job.records_dir,
                "read",
                when=lambda error: device.num_workers == 1 and isinstance(error, RecordsUnreadable),
                position=lambda: files.names_in(job.state("checkpoints")),
            )
        connection.release_memory(device)
        return model_folder.open_model_folder(job.model_dir)


def _check_can_finish(job: TrainingJob, device: Device) -> None:
    if job.init_from:
        job.init_from.check_files()
    for encoder in () if job.init_from else job.recipe.checkpoints:
        encoder.check_files()
    device.check_reads(os.path.join(job.records_dir, manifest.FILE_NAME))
    saved = disk.used_bytes(job.state())
    need = disk_needs.for_training(job.recipe, job.model_dir, bool(job.dev), saved)
    device.on_chief(lambda: disk.check_space([need]))


def _need(job: TrainingJob) -> str:
    size, _ = disk.peak([disk_needs.for_training(job.recipe, job.model_dir, bool(job.dev))])
    return f"about {disk.readable(size)} in all"


def _train(job: TrainingJob, device: Device) -> None:
    recipe, vocabulary = job.recipe, job.recipe.vocabulary()
    model = new_model(recipe, vocabulary.size, device)
    if any(map(is_user_defined, parts_within(recipe.head))):
        with on_this_host():
            model.check_head_needs_no_training_mode()
    form, questions = job.manifest.question_form, job.trained_questions()
    predictor = Predictor(recipe, vocabulary, model, device, form, questions)
    evaluator = None
    if job.dev:
        evaluator = BestWeights(
            job.dev,
            recipe.decider,
            job.state("best"),
            read=lambda source: list(predictor.evidence(source)),
            save=lambda path: device.on_chief(lambda: weights.save(model, path)),
            is_chief=device.is_chief,
        )
    loop = _make_loop(job, model, device, evaluator)
    progress = loop.run(initialize=functools.partial(_initialize, job, model, device))
    if progress.step < loop.total_steps:
        console.say(f"Stopped early at step {progress.step}: F1 on dev has stopped rising")

    evidence = None
    if evaluator and progress.best_step:
        weights.load(model, evaluator.path(progress.best_step))
        evidence = evaluator.evidence(progress.best_step)
    if job.dev and not evidence:
        evidence = list(predictor.evidence(job.dev.source))

    def finish() -> None:
        path = os.path.join(job.model_dir, WEIGHTS)
        weights.save(model, path)
        model_writing.write_vocabulary(job.model_dir, vocabulary)
        model_writing.write_questions(job.model_dir, questions)
        info = ModelInfo(
            weights_fingerprint=checksums.content_fingerprint([path]),
            steps=progress.step,
            best_step=progress.best_step,
            positions=job.schedule.spent[progress.step] if job.schedule.spent else None,
            training_seconds=round(progress.seconds, 1),
            pretrained=job.began_with() or _origin(job),
            records=job.manifest.settings,
            training_fingerprint=job.fingerprint,
            question_form=form,
        )
        staged = model_writing.begin_update(job.model_dir)
        folder = fitted(ModelFolder(job.model_dir, info, recipe), job.dev, evidence, staged)
        model_writing.write_model_folder(folder, recipe, staged)
        prediction_stamp(folder).confirm()
        _remove_checkpoints(job.model_dir)

    device.on_chief(finish)
    console.say(f"The model is in {job.model_dir}")


def _make_loop(
    job: TrainingJob, model: QAModel, device: Device, evaluator: BestWeights | None
) -> TrainingLoop:
    recipe, hardware = job.recipe, job.recipe.hardware.over(device.defaults)
    teachers = job.teacher.recipe.encoders if job.teacher else ()
    plan = plan_batches(
        recipe.training,
        recipe.encoders,
        recipe.max_length,
        device.replicas,
        device.memory,
        teachers,
        hardware,
        is_gpu=device.kind == "GPU",
    )
    steps = job.schedule.steps
    compiled = " with XLA" if hardware.xla or device.kind == "TPU" else ""
    console.say(f"Training for {steps:,} steps in {hardware.precision}{compiled}: {plan}")
    if plan.slots != plan.batch_size and not plan.packing:
        console.notice(
            f"BATCH_SIZE does not divide evenly, so each batch is padded to {plan.slots} and masked"
        )
    if device.kind != "TPU":
        start_xla_quietly()
    teacher = load_model(job.teacher, device) if job.teacher else None
    with device.strategy.scope():
        step = TrainStep(model, recipe.training, hardware, plan, steps, recipe.random_seed, teacher)
    return TrainingLoop(
        step=step,
        training=recipe.training,
        device=device,
        steps_per_call=hardware.steps_per_call or 1,
        shards=job.shards,
        feature_sizes=recipe.feature_sizes,
        total_steps=steps,
        epoch_windows=[epoch.windows for epoch in job.epochs],
        checkpoint_folder=job.state("checkpoints"),
        tensorboard_folder=job.state("tensorboard"),
        evaluator=evaluator,
        has_best=lambda step: bool(evaluator and evaluator.has(step)),
        metric=lambda: evaluator.metric if evaluator else "",
    )


def _initialize(job: TrainingJob, model: QAModel, device: Device) -> None:
    if job.init_from:
        added_ids = (job.init_from.vocabulary().added_ids, job.recipe.vocabulary().added_ids)
        new = weights.load_to_train_on(model, job.init_from.file(WEIGHTS), *added_ids)
        if new:
            console.notice(
                f"{job.init_from.path} has no matching {', '.join(new)}; these start from random"
            )
    else:
        weights.load_pretrained(model, job.recipe.random_seed)
    device.on_chief(lambda: job.write_settings(_origin(job)))


def _origin(job: TrainingJob) -> dict[str, str]:
    if job.init_from:
        return job.init_from.info.pretrained
    return {one.weights: hub.revision_of(*one.weight_files()) for one in job.recipe.checkpoints}


def refresh(model_dir: str, recipe: Recipe, dev: Dev | None, device: Device) -> None:
    """Brings a finished model's prediction settings and thresholds up to date."""
    device.on_chief(lambda: _tidy(model_dir))
    folder = model_folder.open_model_folder(model_dir)
    if not files.is_remote(model_dir):  # Remote weights are checked when they are loaded.
        folder.check_files()
    stored = model_folder.stored_config(model_dir, folder.info)
    has_new_dev = dev and dev.source.answers_fingerprint != folder.info.dev_fingerprint
    stamp = prediction_stamp(dataclasses.replace(folder, config=recipe))
    if not (has_new_dev or stamp.changes() or describe.changes(stored, recipe, Phase.PREDICTION)):
        device.on_chief(stamp.confirm)
        if dev and (damage := folder.dev_damage()):
            console.notice(f"{damage}, so dev is answered again")
            _answer_dev_again(folder, stored, dev, device)
        return
    if folder.info.dev_fingerprint and not dev:
        raise NqError.at(
            model_dir, "new prediction settings need --dev, to fit the thresholds again"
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


def _remove_checkpoints(model_dir: str) -> None:
    if not _remove_once_safe(model_dir):
        console.notice(
            f"{os.path.join(model_dir, STATE, 'checkpoints')} stays until Drive has uploaded the"
            " model; nq.notebook.flush_drive() then deletes it, as does this command after"
            f" {drive.UPLOAD_SECONDS // 60} minutes"
        )
    files.remove_leftovers(os.path.join(model_dir, STATE), ".+")


def recover_lost_model(model_dir: str) -> None:
    """Before a command that trains: a model that is lost in part counts as unfinished again.

    A disconnect from Drive does that. It loses large files, and keeps small ones written later.
    """
    checkpoints = os.path.join(model_dir, STATE, "checkpoints")
    if not (is_model_folder(model_dir) and files.names_in(checkpoints)):
        return
    info_path, weights = os.path.join(model_dir, INFO), os.path.join(model_dir, WEIGHTS)
    info = read_info(model_dir) if files.size(info_path) else None
    listed = info.checksums if info else {}
    needed = [os.path.join(model_dir, name) for name in listed if not name.startswith(f"{DEV}/")]
    lost = [path for path in (info_path, *needed) if not (files.exists(path) and files.size(path))]
    changed = weights not in lost and checksums.mismatch(weights, listed.get(WEIGHTS), INFO)
    if not (lost or changed):
        _remove_once_safe(model_dir)
        return
    problem = f"{lost[0]}: is missing or empty" if lost else changed
    console.notice(f"{problem}; the model is made again from its checkpoint")
    if changed:  # They may be the user's.
        overwriting.set_aside_files(model_dir, [WEIGHTS], "weights", "were cut off or edited")
    if info and info.tuned_on:
        overwriting.set_aside_files(model_dir, [THRESHOLDS], "thresholds", "came from nq.tune")
    files.remove(info_path)


def _remove_once_safe(model_dir: str) -> bool:
    state = [os.path.join(model_dir, STATE, name) for name in ("checkpoints", "best", KEPT_NOTE)]
    return drive.remove_once_safe(state, [os.path.join(model_dir, n) for n in (WEIGHTS, INFO)])
