"""One training, from records to a finished model folder. It reads from top to bottom."""

import dataclasses
import os
from collections.abc import Sequence

from nq.answers.evidence import Evidence
from nq.config.parts import is_user_defined, parts_within
from nq.data.readers import synthetic
from nq.data.records import manifest
from nq.devices import connection
from nq.devices.connection import Device, start_xla_quietly
from nq.devices.hardware import Hardware
from nq.inference import model_folder, model_writing
from nq.inference.folder_files import WEIGHTS
from nq.inference.model_folder import (
    ModelFolder,
    ModelInfo,
)
from nq.inference.predictor import Predictor, load_model, new_model
from nq.modeling import weights
from nq.modeling.model import QAModel
from nq.pipeline.dev import BestWeights, refit, thresholds_stamp
from nq.pipeline.estimates import disk_needs
from nq.pipeline.training_job import TrainingJob, remove_checkpoints
from nq.pipeline.work import reasons
from nq.system import checksums, console, disk, files, hub, retries
from nq.system.errors import NqError, located
from nq.system.runtime import on_this_host, return_freed_memory
from nq.training.batch_plan import BatchPlan, plan_batches
from nq.training.checkpoints import Progress
from nq.training.inputs import WEIGHT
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
            cure = "put them back, or choose another --model_dir"
            if job.has_lost_its_records():
                cure = "it began with an earlier nq, so give nq.create_tfrecords this --model_dir"
            raise NqError(
                f"{job.model_dir} was trained with other settings ({reasons(changes)})", cure
            )
        if model_folder.is_model_folder(job.model_dir):
            steps = model_folder.open_model_folder(job.model_dir).info.steps
            console.say(f"Resuming from step {steps}: {job.model_dir} is trained already")
            device.on_chief(job.stamp.confirm)
            refit(job.model_dir, job.recipe, job.dev, device)
            device.on_chief(lambda: remove_checkpoints(job.model_dir))  # A kill may have left them.
        else:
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
            if job.recipe.hardware.in_int8:
                refit(job.model_dir, job.recipe, job.dev, device)
        connection.release_memory(device)
        return model_folder.open_model_folder(job.model_dir)


def _train(job: TrainingJob, device: Device) -> None:
    recipe, vocabulary = job.recipe, job.recipe.vocabulary()
    hardware = recipe.hardware.over(device.defaults)

    # The model, and the means to score it on dev
    model = new_model(recipe, vocabulary.size, device)
    if any(map(is_user_defined, parts_within(recipe.head))):
        with on_this_host():
            model.check_head(recipe.feature_sizes, WEIGHT)
    form, questions = job.manifest.question_form, job.trained_questions()
    predictor = Predictor(recipe, vocabulary, model, device, form, questions)
    best = None
    if job.dev:
        best = BestWeights(
            job.dev,
            recipe.decider,
            job.state("best"),
            read=lambda source: list(predictor.evidence(source)),
            save=lambda path: device.on_chief(lambda: weights.save(model, path)),
            is_chief=device.is_chief,
        )

    # The step: one batch's gradients, and their update
    plan, steps = _plan_batches(job, hardware, device), job.schedule.steps
    if device.kind != "TPU":
        start_xla_quietly()
    teacher = load_model(job.teacher, device) if job.teacher else None
    with device.strategy.scope():
        step = TrainStep(model, recipe.training, hardware, plan, steps, recipe.random_seed, teacher)

    # The loop. It resumes from a checkpoint, or else loads the starting weights.
    progress = TrainingLoop(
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
        evaluator=best,
    ).run(initialize=lambda: _start(job, model, predictor, device))
    if progress.step < steps:
        console.say(f"Stopped early at step {progress.step}: the score on dev has stopped rising")

    # The best weights, with thresholds that are fitted on their evidence
    evidence: Sequence[Evidence] = []
    if best and progress.best_step:
        if progress.best_step != progress.step:
            weights.load(model, best.path(progress.best_step))
        evidence = best.evidence(progress.best_step) or []
    if job.dev and not evidence:
        evidence = list(predictor.evidence(job.dev.source))
    device.on_chief(lambda: _write_model(job, model, progress, questions, evidence))
    console.say(f"The model is in {job.model_dir}")


def _plan_batches(job: TrainingJob, hardware: Hardware, device: Device) -> BatchPlan:
    recipe = job.recipe
    plan = plan_batches(
        recipe.training,
        recipe.encoders,
        recipe.max_length,
        device.replicas,
        device.memory,
        job.teacher.recipe.encoders if job.teacher else (),
        hardware,
        is_gpu=device.kind == "GPU",
    )
    compiled = " with XLA" if hardware.xla or device.kind == "TPU" else ""
    console.say(
        f"Training for {job.schedule.steps:,} steps in {hardware.precision}{compiled}: {plan}"
    )
    if plan.slots != plan.batch_size and not plan.packing:
        console.notice(
            f"BATCH_SIZE does not divide evenly, so each batch is padded to {plan.slots} and masked"
        )
    return plan


def _start(job: TrainingJob, model: QAModel, predictor: Predictor, device: Device) -> None:
    """Loads the starting weights, and records the settings."""
    if job.init_from:
        added_ids = (job.init_from.vocabulary().added_ids, job.recipe.vocabulary().added_ids)
        new = weights.load_to_train_on(model, job.init_from.file(WEIGHTS), *added_ids)
        if new:
            console.notice(
                f"{job.init_from.path} has no matching {', '.join(new)}; these start from random"
            )
    else:
        weights.load_pretrained(model, job.recipe.random_seed)
    return_freed_memory()
    if any(map(is_user_defined, parts_within((job.recipe.head, job.recipe.decoder)))):
        # A mistake in their scoring would otherwise show only after the training.
        with located("a generated trial page"):
            list(predictor.evidence(list(synthetic.generate(1, seed=0))))
    device.on_chief(lambda: job.write_settings(_pretrained_revisions(job)))


def _write_model(
    job: TrainingJob,
    model: QAModel,
    progress: Progress,
    trained_questions: bytes,
    dev_evidence: Sequence[Evidence],
) -> None:
    path = os.path.join(job.model_dir, WEIGHTS)
    weights.save(model, path)
    model_writing.write_vocabulary(job.model_dir, job.recipe.vocabulary())
    model_writing.write_questions(job.model_dir, trained_questions)
    info = ModelInfo(
        weights_fingerprint=checksums.content_fingerprint([path]),
        steps=progress.step,
        best_step=progress.best_step,
        positions=job.schedule.spent[progress.step] if job.schedule.spent else None,
        training_seconds=round(progress.seconds, 1),
        pretrained=job.began_with() or _pretrained_revisions(job),
        records=job.manifest.settings,
        training_fingerprint=job.fingerprint,
        question_form=job.manifest.question_form,
    )
    # The evidence is not in int8, so `refit` sets that afterwards.
    recipe = job.recipe.with_precision(None) if job.recipe.hardware.in_int8 else job.recipe
    folder = ModelFolder(job.model_dir, info, recipe)
    staged = model_writing.begin_update(job.model_dir)
    if job.dev:
        folder = job.dev.fit(folder, dev_evidence, staged)
    model_writing.write_model_folder(folder, recipe, staged)
    thresholds_stamp(folder).confirm()
    remove_checkpoints(job.model_dir)


def _pretrained_revisions(job: TrainingJob) -> dict[str, str]:
    if job.init_from:
        return job.init_from.info.pretrained
    encoders = job.recipe.checkpoints
    return {encoder.weights: hub.revision_of(*encoder.weight_files()) for encoder in encoders}


def _check_can_finish(job: TrainingJob, device: Device) -> None:
    """Finds now what would otherwise end the training after hours."""
    has_weights = files.exists(os.path.join(job.model_dir, WEIGHTS))
    if has_weights and not files.names_in(job.state("checkpoints")):
        console.notice(f"{job.model_dir} has no {model_folder.INFO}, so it is trained again")
    if job.init_from:
        job.init_from.check_files()
        if job.recipe.ranker and not job.init_from.recipe.ranker:
            job.recipe.ranker.check_files_beside(job.recipe.encoder, job.init_from.vocabulary())
    else:
        job.recipe.check_checkpoints()
    device.check_reads(os.path.join(job.records_dir, manifest.FILE_NAME))
    saved = disk.used_bytes(job.state())
    need = disk_needs.for_training(job.recipe, job.model_dir, bool(job.dev), saved)
    device.on_chief(lambda: disk.check_space([need]))


def _need(job: TrainingJob) -> str:
    size, _ = disk.peak([disk_needs.for_training(job.recipe, job.model_dir, bool(job.dev))])
    return f"about {disk.readable(size)} in all"
