"""Runs a run's stages in order, and then answers the test pages. It knows no kind of stage."""

import dataclasses
import functools
import os
import shlex
import time

from nq.answers import outputs
from nq.answers.evidence import Answer
from nq.answers.scoring import evaluation
from nq.config import describe
from nq.data.readers.input_log import fingerprinted_for
from nq.data.readers.reading import Source, own_questions_of, read_examples
from nq.devices import connection
from nq.devices.connection import Device
from nq.inference import model_writing
from nq.inference.model_folder import DEV, ModelFolder, open_model_folder
from nq.inference.predicting import predict
from nq.pipeline import costs
from nq.pipeline.dev import Dev, check_pages
from nq.pipeline.run import Run, with_casing_as_begun
from nq.pipeline.stages.base import SOURCES, RunContext, RunInputs
from nq.pipeline.training_job import recover_lost_model
from nq.pipeline.work import Work
from nq.system import checksums, console, disk, files
from nq.system.errors import Damaged, NqError
from nq.system.stored import Stamp

_WHY_UNUSED = {
    "train": "no stage of this recipe trains; --dev would fit its thresholds",
    "squad": "only --gin_file=squad_first.gin would add a stage",
    "holdout": "no stage trains on --train",
    "init_from": "no stage is trained from pretrained weights",
}


@dataclasses.dataclass
class Runner:
    """A run that has passed its checks. Another process can take it over between two stages."""

    context: RunContext
    stages_done: int = 0
    answers: dict[int, Answer] | None = None  # to the test pages, if this process wrote them
    scores: dict[str, float] | None = None  # of those, if they have labels

    @classmethod
    def begin(
        cls,
        run: Run,
        inputs: RunInputs,
        output_dir: str,
        device: Device,
        records_dir: str | None = None,
        only_stage: str | None = None,
    ) -> "Runner":
        """Checks all that the stages will need. The caller holds the lock on `output_dir`."""
        names = [stage.name for stage in run.stages]
        if only_stage and only_stage not in names:
            raise NqError(f"--stage={only_stage}: this recipe's stages are {', '.join(names)}")
        records_dir = records_dir or os.path.join(output_dir, "records")
        run = _as_stored(run, inputs, output_dir, device, only_stage)
        inputs = _fingerprinted(inputs, output_dir, records_dir, device)
        if inputs.train and not (inputs.dev or inputs.holdout):
            inputs = dataclasses.replace(inputs, holdout=run.holdout)
        stages = [stage for stage in run.stages if only_stage in (None, stage.name)]
        dev = Dev(inputs.dev) if inputs.dev else None
        context = RunContext(run, stages, inputs, output_dir, records_dir, device, dev)
        _check(context)
        return cls(context)

    @property
    def reaches_end(self) -> bool:
        return self.context.run.result in self.context.stages

    @property
    def needs_device(self) -> bool:
        """Whether the rest of the run may make a model."""
        return self.stages_done < len(self.context.stages) or bool(self.context.inputs.test)

    def advance(self) -> bool:
        """Runs the next stage or, after the last, the test. Says whether there is more to do."""
        context, run = self.context, self.context.run
        if self.stages_done == len(context.stages):
            self._finish()
            connection.release_memory(context.device)
            return False
        stage = context.stages[self.stages_done]
        number = run.stages.index(stage) + 1
        console.say(f"\n== Stage {number} of {len(run.stages)}: {stage.name} ==")
        stage.run(context)
        connection.release_memory(context.device)
        self.stages_done += 1
        return self.stages_done < len(context.stages) or self.reaches_end

    def complete(self) -> "Runner":
        """All stages in this process. Each frees its variables when it ends."""
        while self.advance():
            pass
        return self

    def _finish(self) -> None:
        context, run = self.context, self.context.run
        model = context.model(run.result.name)
        if stage_costs := run.costs(context.output_dir):
            console.say(f"\n== Cost ==\n{costs.table(stage_costs, run.train_positions)}")
        if test := context.inputs.test:
            self.answers = _predict(model, test, context.output_dir, context.device)
            self.scores = _score(test, context.output_dir)
        elif context.held_out_file and model.info.dev_scores:
            _offer_report(context.held_out_file, model, context.output_dir)
        for conclusion in filter(None, (stage.conclusion(context) for stage in run.stages)):
            console.say(f"\n{conclusion}")


def _as_stored(
    run: Run, inputs: RunInputs, output_dir: str, device: Device, only_stage: str | None
) -> Run:
    """Recovers any model that was lost in part, and keeps the casing of stored trainings."""
    folders = {stage.name: os.path.join(output_dir, stage.name) for stage in run.training_stages}
    for name, folder in folders.items():
        if inputs.train and only_stage in (None, name):
            device.on_chief(functools.partial(recover_lost_model, folder))
    if not folders or inputs.sets_casing:
        return run
    path = inputs.init_from
    start = open_model_folder(path, allow_imports=inputs.allow_imports) if path else None
    return with_casing_as_begun(run, folders, start)


def _fingerprinted(
    inputs: RunInputs, output_dir: str, records_dir: str, device: Device
) -> RunInputs:
    folders = [output_dir]
    if not records_dir.startswith(os.path.join(output_dir, "")):
        folders.append(records_dir)
    sources = {
        name: fingerprinted_for(getattr(inputs, name), *folders, may_write=device.is_chief)
        for name in SOURCES
    }
    return dataclasses.replace(inputs, **sources)


def _check(context: RunContext) -> None:
    """Finds now what would otherwise end the run after hours of training."""
    inputs = context.inputs
    used = {name for stage in context.run.stages for name in stage.uses(context)}
    for name, reason in _WHY_UNUSED.items():
        if getattr(inputs, name) and name not in used:
            console.notice(f"--{name} is not used: {reason}")
    for stage in context.stages:
        model_writing.check_place(context.folder(stage.name), is_alone=True)
    if inputs.test:
        outputs.results_in(context.output_dir, inputs.test).check()
        costs.check_place(context.output_dir)
    for stage in context.stages:
        stage.check_ready(context)
    # After the downloads, which may share its disk.
    needs = (need for stage in context.stages for need in stage.disk_needs(context))
    context.device.on_chief(lambda: disk.check_space(needs))
    if context.dev:
        _ = context.dev.gold  # This reads all its pages.
    if inputs.test:
        check_pages(inputs.test)


def _predict(
    model: ModelFolder, test: Source, output_dir: str, device: Device
) -> dict[int, Answer] | None:
    console.say("\n== Test ==")
    paths = [os.path.join(output_dir, name) for name in outputs.file_names(test)]

    def inputs() -> dict[str, str]:
        return {
            "the model": model.fingerprint,
            "--test": test.answers_fingerprint,
            "a file of answers": checksums.content_fingerprint(paths),
        }

    def read() -> dict[str, str] | None:
        if not (predicted := costs.read_predicted(output_dir)):
            return None
        if predicted.fingerprint == describe.fingerprint(*wanted.values()):
            return wanted
        if not predicted.inputs:  # Earlier releases kept only their joint fingerprint.
            raise Damaged("the model, --test or a file of answers changed")
        return predicted.inputs

    stamp = Stamp(output_dir, "predictions", model.own_code)
    wanted = inputs() if all(map(files.exists, paths)) else {}
    if wanted and Work(stamp, wanted, read).is_up_to_date("the test pages are answered again"):
        device.on_chief(lambda: _remove_leftovers(output_dir))
        device.on_chief(stamp.confirm)
        console.say(f"{paths[0]} is up to date")
        return None
    started = time.monotonic()
    answers = predict(model, test, output_dir, device)
    seconds = round(time.monotonic() - started, 1)
    device.on_chief(lambda: costs.write_predicted(output_dir, inputs(), seconds))
    device.on_chief(stamp.confirm)
    return answers


def _score(test: Source, output_dir: str) -> dict[str, float] | None:
    as_text = {asked.id for asked in own_questions_of(test) if asked.answers is not None}
    if not all(page.annotations or page.example_id in as_text for page in read_examples(test)):
        return None
    scores = evaluation.evaluate_files(test, [os.path.join(output_dir, outputs.PREDICTIONS)])
    console.say("\n" + evaluation.tables(scores))
    return scores


def _offer_report(held_out: str, model: ModelFolder, output_dir: str) -> None:
    """Prints the command, since the held-out pages lie in a folder whose name is a hash."""
    evidence, output = model.file(DEV, outputs.EVIDENCE), os.path.join(output_dir, "report.html")
    flags = shlex.join([f"--gold={held_out}", f"--evidence={evidence}", f"--output={output}"])
    console.say(f"\nTo see its errors on the held-out pages:\npython -m nq.report {flags}")


def _remove_leftovers(output_dir: str) -> None:
    files.remove_leftovers(output_dir, "|".join((*outputs.FILE_NAMES, *outputs.AS_TEXT)))
