"""Runs a run's stages in order, and then answers the test pages. It knows no kind of stage."""

import contextlib
import dataclasses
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
from nq.inference.model_folder import DEV, ModelFolder
from nq.inference.predicting import predict
from nq.pipeline import costs
from nq.pipeline.dev import Dev, check_pages
from nq.pipeline.run import Run
from nq.pipeline.stages.base import SOURCES, RunContext, RunInputs
from nq.system import checksums, console, disk, files
from nq.system.errors import Damaged, NqError
from nq.system.stored import Stamp

_WHY_UNUSED = {
    "train": "no stage of this recipe trains; --dev would fit its thresholds",
    "squad": "only --gin_file=squad_first.gin would add a stage",
    "holdout": "no stage trains on --train",
    "init_from": "no stage is trained from pretrained weights",
}


class Runner:
    def __init__(
        self, inputs: RunInputs, output_dir: str, device: Device, records_dir: str | None = None
    ) -> None:
        self._inputs, self._output_dir, self._device = inputs, output_dir, device
        self._records_dir = records_dir or os.path.join(output_dir, "records")

    def run(self, run: Run, only_stage: str | None = None) -> ModelFolder | None:
        """Returns the final model, unless an earlier stage was run alone.

        All stages share this process, and each frees its variables when it ends.
        """
        with self._device.exclusive(self._output_dir):
            execution = self._begin(run, only_stage).complete()
            return execution.context.model(run.result.name) if execution.reaches_end else None

    def _begin(self, run: Run, only_stage: str | None) -> "Execution":
        names = [stage.name for stage in run.stages]
        if only_stage and only_stage not in names:
            raise NqError(f"--stage={only_stage}: this recipe's stages are {', '.join(names)}")
        stages = [stage for stage in run.stages if only_stage in (None, stage.name)]
        inputs = self._fingerprinted_inputs()
        if inputs.train and not (inputs.dev or inputs.holdout):
            inputs = dataclasses.replace(inputs, holdout=run.holdout)
        dev = Dev(inputs.dev) if inputs.dev else None
        context = RunContext(
            run, stages, inputs, self._output_dir, self._records_dir, self._device, dev
        )
        _check(context)
        return Execution(context)

    def _fingerprinted_inputs(self) -> RunInputs:
        folders = [self._output_dir]
        if not self._records_dir.startswith(os.path.join(self._output_dir, "")):
            folders.append(self._records_dir)
        sources = {
            name: fingerprinted_for(
                getattr(self._inputs, name), *folders, may_write=self._device.is_chief
            )
            for name in SOURCES
        }
        return dataclasses.replace(self._inputs, **sources)


@dataclasses.dataclass
class Execution:
    """A run that has passed its checks. Another process can take it over between two stages."""

    context: RunContext
    stages_done: int = 0
    answers: dict[int, Answer] | None = None  # to the test pages, if this process wrote them
    scores: dict[str, float] | None = None  # of those, if they have labels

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

    def complete(self) -> "Execution":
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
    _ = context.dev and context.dev.gold
    if inputs.test:
        check_pages(inputs.test)


def _predict(
    model: ModelFolder, test: Source, output_dir: str, device: Device
) -> dict[int, Answer] | None:
    console.say("\n== Test ==")
    paths = [os.path.join(output_dir, name) for name in outputs.file_names(test)]

    def fingerprint() -> str:
        written = checksums.content_fingerprint(paths)
        return describe.fingerprint(model.fingerprint, test.answers_fingerprint, written)

    before, stamp = None, Stamp(output_dir, "predictions", model.own_code)
    with contextlib.suppress(Damaged):
        before = None if stamp.changes() else costs.read_predicted(output_dir)
    if before and all(map(files.exists, paths)) and before.fingerprint == fingerprint():
        device.on_chief(lambda: _remove_leftovers(output_dir))
        device.on_chief(stamp.confirm)
        console.say(f"{paths[0]} is up to date")
        return None
    started = time.monotonic()
    answers = predict(model, test, output_dir, device)
    seconds = round(time.monotonic() - started, 1)
    device.on_chief(lambda: costs.write_predicted(output_dir, fingerprint(), seconds))
    device.on_chief(stamp.confirm)
    return answers


def _score(test: Source, output_dir: str) -> dict[str, float] | None:
    as_text = {one.id for one in own_questions_of(test) if one.answers is not None}
    if not all(one.annotations or one.example_id in as_text for one in read_examples(test)):
        return None
    scores = evaluation.evaluate_files(test, [os.path.join(output_dir, outputs.PREDICTIONS)])
    console.say("\n" + evaluation.tables(scores))
    return scores


def _offer_report(held_out: str, model: ModelFolder, output_dir: str) -> None:
    """The held-out pages lie in a folder whose name is a hash."""
    evidence, output = model.file(DEV, outputs.EVIDENCE), os.path.join(output_dir, "report.html")
    flags = shlex.join([f"--gold={held_out}", f"--evidence={evidence}", f"--output={output}"])
    console.say(f"\nTo see its errors on the held-out pages:\npython -m nq.report {flags}")


def _remove_leftovers(output_dir: str) -> None:
    files.remove_leftovers(output_dir, "|".join((*outputs.FILE_NAMES, *outputs.AS_TEXT)))
