"""From records to a finished model folder."""

import dataclasses
import functools
import os
from collections.abc import Sequence

from nq.answers.evidence import Evidence
from nq.config import describe
from nq.config.parts import Phase
from nq.data.records import manifest
from nq.devices import _memory
from nq.devices.connection import Device, start_xla_quietly
from nq.inference import model_folder
from nq.inference.model_folder import WEIGHTS, ModelFolder, ModelInfo
from nq.inference.predictor import Predictor, load_model, new_model
from nq.modeling import weights
from nq.modeling.model import QAModel
from nq.pipeline.dev import BestWeights, Dev
from nq.pipeline.estimates import _disk_needs
from nq.pipeline.training.job import TrainingJob
from nq.recipes.recipe import Recipe
from nq.system import _retries, console, disk, files, hub
from nq.system.errors import NqError
from nq.training.batch_plan import plan_batches
from nq.training.loop import RecordsUnreadable, TrainingLoop
from nq.training.step import TrainStep


def train(job: TrainingJob, device: Device) -> ModelFolder:
    """Trains, or resumes training. For a finished model, it updates only the thresholds."""
    with device.exclusive(job.model_dir):
        if job.dev:
            dev = job.dev.fingerprinted_for(job.model_dir, device.is_chief)
            job = job if dev is job.dev else dataclasses.replace(job, dev=dev)
        job.check()
        if changes := job.changes():
            raise NqError(
                f"{job.model_dir} was trained with other settings ({'; '.join(changes[:4])});"
                " put them back, or choose another --model_dir"
            )
        if model_folder.is_model_folder(job.model_dir):
            steps = model_folder.open_model_folder(job.model_dir).info.steps
            console.say(f"Resuming from step {steps}: {job.model_dir} is trained already")
            refresh(job.model_dir, job.recipe, job.dev, device)
        else:
            _check_can_finish(job, device)
            # A failed read of the records may leave a step half done, so the next try starts from
            # the last checkpoint. One of several workers cannot do that by itself.
            _retries.retry(
                lambda: _train(job, device),
                job.records_dir,
                "read",
                when=lambda error: device.num_workers == 1 and isinstance(error, RecordsUnreadable),
                position=lambda: files.names_in(job.state("checkpoints")),
            )
        _memory.release(device)
        return model_folder.open_model_folder(job.model_dir)


def _check_can_finish(job: TrainingJob, device: Device) -> None:
    for encoder in () if job.init_from else job.recipe.checkpoints:
        encoder.check_files()
    device.check_reads(os.path.join(job.records_dir, manifest.FILE_NAME))
    saved = disk.used_bytes(job.state())
    need = _disk_needs.for_training(job.recipe, job.model_dir, bool(job.dev), saved)
    device.on_chief(lambda: disk.check_space([need]))


def _train(job: TrainingJob, device: Device) -> None:
    recipe, vocabulary = job.recipe, job.recipe.vocabulary()
    model = new_model(recipe, vocabulary.size, device)
    predictor = Predictor(recipe, vocabulary, model, device)
    evaluator = None
    if job.dev:
        evaluator = BestWeights(
            job.dev,
            recipe.decider,
            job.state("best"),
            read=lambda source: list(predictor.evidence(source)),
            save=lambda path: device.on_chief(lambda: weights.save(model, path)),
        )
    loop = _make_loop(job, model, device, evaluator)
    progress = loop.run(initialize=functools.partial(_initialize, job, model, device))
    if progress.step < loop.total_steps:
        console.say(f"Stopped early at step {progress.step}: F1 on dev has stopped rising")

    evidence = None
    if job.dev and evaluator and progress.best_step:
        weights.load(model, evaluator.path(progress.best_step))
        evidence = evaluator.evidence(progress.best_step) or list(
            predictor.evidence(job.dev.source)
        )

    def finish() -> None:
        path = os.path.join(job.model_dir, WEIGHTS)
        weights.save(model, path)
        model_folder.write_vocabulary(job.model_dir, vocabulary)
        info = ModelInfo(
            weights_fingerprint=files.content_fingerprint([path]),
            steps=progress.step,
            best_step=progress.best_step,
            positions=job.schedule.spent[progress.step] if job.schedule.spent else None,
            training_seconds=round(progress.seconds, 1),
            pretrained=_origin(job),
            records=job.manifest.settings,
        )
        _write(ModelFolder(job.model_dir, info, recipe), job.dev, evidence)
        for name in ("checkpoints", "best"):
            files.remove(job.state(name))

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
        bool(hardware.packing),
        hardware.precision,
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
        judge=evaluator,
        has_best=lambda step: bool(evaluator and files.exists(evaluator.path(step))),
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
    device.on_chief(job.write_settings)


def _origin(job: TrainingJob) -> dict[str, str]:
    if job.init_from:
        return job.init_from.info.pretrained
    return {one.weights: hub.revision_of(*one.weight_files()) for one in job.recipe.checkpoints}


def refresh(model_dir: str, recipe: Recipe, dev: Dev | None, device: Device) -> None:
    """Brings a finished model's prediction settings and thresholds up to date."""
    folder = model_folder.open_model_folder(model_dir)
    stored = model_folder.stored_config(model_dir, folder.info)
    has_new_dev = dev and dev.source.fingerprint != folder.info.dev_fingerprint
    if not has_new_dev and not describe.changes(stored, recipe, Phase.PREDICTION):
        return
    if folder.info.dev_fingerprint and not dev:
        raise NqError(
            f"{model_dir}: new prediction settings need --dev, to fit the thresholds again"
        )
    console.say("Updating the prediction settings and thresholds; the weights are kept")
    folder = dataclasses.replace(folder, config=recipe)
    evidence = list(Predictor.load(folder, device).evidence(dev.source)) if dev else None
    device.on_chief(lambda: _write(folder, dev, evidence))


def _write(folder: ModelFolder, dev: Dev | None, evidence: Sequence[Evidence] | None) -> None:
    unfitted = folder.config
    if dev and evidence:
        fitted = folder.with_decider(folder.decider.fit(evidence, dev.labels(evidence)))
        folder = dev.record_fit(fitted, evidence)
    model_folder.write_model_folder(folder, unfitted)
