"""A model folder, single or ensemble, run over pages from files or in memory."""

import dataclasses
import itertools
import os
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from nq import migrate
from nq.answers import outputs
from nq.answers.evidence import Answer, Evidence, EvidenceFile, restore_text
from nq.answers.scoring.stored_answers import as_in_evidence
from nq.answers.scoring.submission import check_submission, summarise
from nq.config import describe
from nq.data.example import Example
from nq.data.readers.input_log import fingerprinted_for
from nq.data.readers.reading import Source, own_questions_of, read_examples
from nq.devices.connection import Device
from nq.inference.collector import Collector, Job, Produce, Store
from nq.inference.journal import Journals, journals_for
from nq.inference.model_folder import ModelFolder
from nq.system import console, disk

if TYPE_CHECKING:
    from nq.inference.predictor import Predictor

_DISK_NEED = "about 20 kB a question for each model"  # its evidence, in the journal and at the end


def predict(
    folder: ModelFolder, source: Source, output_dir: str, device: Device
) -> dict[int, Answer] | None:
    """Writes submission.csv, predictions.json and evidence.jsonl.

    For people's own questions, also answers.csv and answers.json. Of several workers, only the
    chief gets the answers back.
    """
    device.on_chief(outputs.results_in(output_dir, source).check)
    if folder.is_trained and not folder.info.dev_scores and folder.decider.fit_on_dev:
        console.notice("the model was trained without --dev, so its thresholds are not fitted")
    written: dict[int, Answer] = {}

    def write() -> None:
        named = (
            migrate.with_own_ids(evidence, own_questions_of(source))
            if source.own_paths
            else evidence
        )
        written.update(outputs.write_outputs(output_dir, named, folder.decider, source))
        _report(written.values(), source, output_dir)

    with (
        device.exclusive(output_dir),
        disk.explaining_full(output_dir, lambda: _DISK_NEED),
        journals_for(output_dir, device.num_workers == 1) as journals,
    ):
        known = fingerprinted_for(source, output_dir, may_write=device.is_chief)
        evidence = Collector(OnDisk(known, device, journals)).evidence(folder)
        device.on_chief(write)
    return written if device.is_chief else None


def _report(answers: Collection[Answer], source: Source, output_dir: str) -> None:
    """Says what was written, and whether Kaggle would take it."""
    longs = sum(bool(answer.long) and answer.long_score >= 0 for answer in answers)
    shorts = sum(
        bool(answer.shorts or answer.yes_no != "NONE") and answer.short_score >= 0
        for answer in answers
    )
    console.say(
        f"{len(answers):,} questions, {longs:,} long and {shorts:,} short answers."
        f" Wrote {', '.join(outputs.file_names(source))} in {output_dir}"
    )
    if source.own_paths == source.paths:  # They are not for Kaggle.
        return
    path = os.path.join(output_dir, outputs.SUBMISSION)
    problems = check_submission(path, source)
    for line in summarise(problems):
        console.notice(line)
    if not problems:
        console.say(f"{path} passes the submission check")


@dataclasses.dataclass(frozen=True)
class OnDisk(Store):
    """Pages come from files. Models are loaded one at a time, and evidence waits in journals."""

    source: Source
    device: Device
    journals: Journals
    # The fingerprints of models as they are stored, whose evidence on dev may serve again.
    unchanged: Collection[str] = ()

    def evidence(self, job: Job, produce: Produce) -> EvidenceFile:
        model, pages = job.model, self.source.answers_fingerprint
        if self.source.question_hash.questions:  # A journal of nq 0.2.0 has other word indices.
            pages += ", with tables as grids"
        cut = None if job.shortlist is None else sorted(job.shortlist.items())
        if first := job.reviewed:
            code = (model.own_code | first.own_code).values()
            key = describe.fingerprint((model.fingerprint, first.fingerprint, *code), pages, cut)
            return self.journals.fill(key, lambda skip: produce(self.source, skip))

        def stored_or_new(skip: int) -> Iterable[Evidence | bytes]:
            if not self._is_stored(job):
                return produce(watched, skip)
            stored = map(restore_text, model.dev_evidence(), read_examples(self.source))
            return itertools.islice(stored, skip, None)

        code = model.own_code.values()
        settings = describe.fingerprint(model.fingerprint, cut, *code)
        key = describe.fingerprint(model.fingerprint, pages, cut, *code)
        with self.journals.following(self.source, settings, key) as watched:
            return self.journals.fill(key, stored_or_new)

    def predictor(self, job: Job) -> "Predictor":
        activity = "Taking a second look" if job.reviewed else "Predicting"
        console.say(f"{activity} with {job.model.path}")
        return _load(job.model, self.device)

    def _is_stored(self, job: Job) -> bool:
        """Whether the model's folder holds this very evidence, as that on dev."""
        return (
            job.shortlist is None
            and job.model.fingerprint in self.unchanged
            and job.model.info.dev_fingerprint == self.source.answers_fingerprint
            and not job.model.dev_damage()
            and as_in_evidence(self.source, [job.model.dev_evidence().path]).read_as != "0.2.0"
        )


@dataclasses.dataclass(frozen=True)
class InMemory(Store):
    """Pages and evidence are lists. Models stay loaded in `predictors`, which stores may share."""

    examples: Sequence[Example]
    device: Device
    predictors: dict[tuple, "Predictor"]
    # A cascade and a second look ask for the same evidence twice.
    known: dict[tuple, list] = dataclasses.field(default_factory=dict)

    def evidence(self, job: Job, produce: Produce) -> list[Evidence]:
        first = job.reviewed and _identity(job.reviewed)
        key = (_identity(job.model), repr(job.shortlist), first)
        if key not in self.known:
            self.known[key] = list(produce(self.examples, 0))
        return self.known[key]

    def predictor(self, job: Job) -> "Predictor":
        key = _identity(job.model)
        if key not in self.predictors:
            self.predictors[key] = _load(job.model, self.device)
        return self.predictors[key]


def _identity(model: ModelFolder) -> tuple:
    return model.path, model.config


def _load(model: ModelFolder, device: Device) -> "Predictor":
    from nq.inference.predictor import Predictor  # It imports TensorFlow.

    return Predictor.load(model, device)
