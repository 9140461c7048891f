"""From questions to a model. The pipeline is imported on first use, so that scoring starts fast."""

import functools
import os
from typing import TYPE_CHECKING

from nq.api import _calls, _inputs
from nq.api._inputs import Path, Questions, Reading, path
from nq.api._results import PredictResult, RecordsResult, RunResult, Scores, TrainResult
from nq.config.resolve import GinFiles, GinParams, gin_arguments
from nq.devices.connection import Device, DeviceRequest
from nq.system import console

if TYPE_CHECKING:
    from nq.pipeline.runner import Execution


@_calls.entry_point
def run(
    output_dir: Path,
    *,
    train: Questions | None = None,
    dev: Questions | None = None,
    test: Questions | None = None,
    squad: Questions | None = None,
    holdout: float = 0.0,
    gin_file: GinFiles = (),
    gin_param: GinParams = (),
    stage: str | None = None,
    init_from: Path | None = None,
    records_dir: Path | None = None,
    max_examples: int | None = None,
    num_workers: int | None = None,
    skip_bad_records: bool = False,
    allow_imports: bool = False,
    device: DeviceRequest | None = None,
) -> RunResult:
    """Runs all the stages of a recipe, then answers `test` and scores it if it has labels.

    Call it again to resume. Finished stages are skipped.
    """
    from nq.pipeline import stage_processes

    _inputs.check_holdout(holdout)
    folder, settings = path(output_dir), gin_arguments(gin_file, gin_param)
    reading = Reading(max_examples, num_workers, skip_bad_records)

    def begin(connected: Device) -> "Execution":
        from nq.config import resolve
        from nq.inference.model_folder import open_model_folder
        from nq.pipeline.run import load_run, with_casing_as_begun
        from nq.pipeline.runner import Runner
        from nq.pipeline.stages.base import RunInputs
        from nq.pipeline.training import recover_lost_model
        from nq.recipes.loading import read_settings, sets_casing

        stages, bindings = load_run(*settings), read_settings(*settings)
        folders = {one.name: os.path.join(folder, one.name) for one in stages.stages}
        for training in stages.training_stages:
            if train is not None and stage in (None, training.name):
                folder_of_stage = folders[training.name]
                connected.on_chief(functools.partial(recover_lost_model, folder_of_stage))
        if stages.training_stages and not sets_casing(bindings):
            start = init_from and open_model_folder(path(init_from), allow_imports=allow_imports)
            stages = with_casing_as_begun(stages, folders, start or None)
        inputs = RunInputs(
            train=reading.optional("train", train),
            dev=reading.optional("dev", dev),
            test=reading.optional("test", test),
            squad=reading.optional("squad", squad),
            holdout=holdout,
            init_from=path(init_from),
            allow_imports=allow_imports,
            inherited=resolve.inherited(bindings),
        )
        return Runner(inputs, folder, connected, path(records_dir))._begin(stages, stage)

    if stage_processes.is_child():  # `python -m nq.run` starts one for each stage.
        stage_processes.work(_calls.checked(device), begin, folder)
        raise SystemExit
    connected = _calls.connected(device)
    with connected.exclusive(folder):
        return _run_result(begin(connected).complete())


@_calls.entry_point
def create_tfrecords(
    input: Questions,
    output_dir: Path,
    *,
    holdout: float = 0.0,
    gin_file: GinFiles = (),
    gin_param: GinParams = (),
    stage: str | None = None,
    mined_dir: Path | None = None,
    max_examples: int | None = None,
    num_workers: int | None = None,
    skip_bad_records: bool = False,
) -> RecordsResult:
    """Turns labelled questions into shuffled TFRecord shards, for `train`."""
    _inputs.check_holdout(holdout)
    _calls.keep_tpu_usable()
    from nq.pipeline.records import create_records
    from nq.pipeline.run import load_run

    recipe = load_run(*gin_arguments(gin_file, gin_param)).training_stage(stage).recipe
    pages = Reading(max_examples, num_workers, skip_bad_records).source("input", input)
    folder = path(output_dir)
    manifest = create_records(recipe, pages, folder, holdout, path(mined_dir))
    held_out = manifest.held_out_file and os.path.join(folder, manifest.held_out_file)
    windows = tuple(epoch.windows for epoch in manifest.epochs)
    return RecordsResult(folder, manifest.examples, windows, held_out)


@_calls.entry_point
def train(
    records_dir: Path,
    model_dir: Path,
    *,
    dev: Questions | None = None,
    gin_file: GinFiles = (),
    gin_param: GinParams = (),
    stage: str | None = None,
    init_from: Path | None = None,
    teacher: Path | None = None,
    max_examples: int | None = None,
    num_workers: int | None = None,
    skip_bad_records: bool = False,
    allow_imports: bool = False,
    device: DeviceRequest | None = None,
) -> TrainResult:
    """Trains a model on records, with the gin settings that made them. Call it again to resume."""
    reading = Reading(max_examples, num_workers, skip_bad_records)
    connected = _calls.connected(device)
    from nq.inference.model_folder import open_model_folder
    from nq.pipeline.dev import Dev
    from nq.pipeline.run import load_run, with_casing_as_begun
    from nq.pipeline.training import recover_lost_model, train_model
    from nq.pipeline.training_job import TrainingJob
    from nq.recipes.loading import read_settings, sets_casing

    settings = gin_arguments(gin_file, gin_param)
    chosen = load_run(*settings).training_stage(stage)
    with connected.exclusive(path(model_dir)):
        connected.on_chief(lambda: recover_lost_model(path(model_dir)))
    if not sets_casing(read_settings(*settings)):
        chosen = with_casing_as_begun(chosen, {chosen.name: path(model_dir)})
    if chosen.init_from and not init_from:
        console.notice(
            f"the stage {chosen.name} starts from the stage {chosen.init_from} only with"
            " --init_from; this run starts from the pretrained weights"
        )
    pages = reading.optional("dev", dev)
    for name, value in () if pages else vars(reading).items():
        if value:
            console.notice(f"--{name} has no effect without --dev")
    models = (
        open_model_folder(path(one), allow_imports=allow_imports) if one else None
        for one in (init_from, teacher)
    )
    folders = (path(records_dir), path(model_dir))
    job = TrainingJob(chosen.recipe, *folders, Dev(pages) if pages else None, *models)
    model = train_model(job, connected)
    return TrainResult(model.path, model.info.steps, dict(model.info.dev_scores))


def _run_result(done: "Execution") -> RunResult:
    context = done.context
    if not done.reaches_end:
        return RunResult(context.output_dir, {})
    model, test = context.model(context.run.result.name), context.inputs.test
    dev_scores = dict(model.info.dev_scores)
    for stage in context.run.stages:
        dev_scores |= stage.dev_figures(context)
    return RunResult(
        context.output_dir,
        dev_scores,
        model.path,
        PredictResult(context.output_dir, test, done.answers) if test else None,
        Scores(done.scores) if done.scores else None,
        context.held_out_file,
    )
