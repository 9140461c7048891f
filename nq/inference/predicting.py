"""A model folder, single or ensemble, run over files of pages."""

import dataclasses
import itertools
import os
from collections.abc import Collection, Iterable

from nq.answers import outputs
from nq.answers.evidence import Answer, Evidence, EvidenceFile, restore_text
from nq.answers.scoring.submission import check_submission, summarise
from nq.config import describe
from nq.data.readers.input_log import fingerprinted_for
from nq.data.readers.reading import Source, read_examples
from nq.devices.connection import Device
from nq.inference import second_look
from nq.inference.cascade import Collector, Shortlist
from nq.inference.journal import Journals, journals_for
from nq.inference.model_folder import ModelFolder
from nq.recipes.recipe import Ensemble
from nq.system import console, disk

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
        named = outputs.with_own_ids(evidence, source)
        written.update(outputs.write_outputs(output_dir, named, folder.decider, source))
        answers = written.values()
        longs = sum(bool(a.long) and a.long_score >= 0 for a in answers)
        shorts = sum(bool(a.shorts or a.yes_no != "NONE") and a.short_score >= 0 for a in answers)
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

    with (
        device.exclusive(output_dir),
        disk.explaining_full(output_dir, lambda: _DISK_NEED),
        journals_for(output_dir, device.num_workers == 1) as journals,
    ):
        known = fingerprinted_for(source, output_dir, may_write=device.is_chief)
        evidence = FileCollector(known, device, journals).evidence(folder)
        device.on_chief(write)
    return written if device.is_chief else None


@dataclasses.dataclass(frozen=True)
class FileCollector(Collector):
    """Models are loaded one at a time, and their evidence waits on disk."""

    source: Source
    device: Device
    journals: Journals
    # The fingerprints of models as they are stored, whose evidence on dev may serve again.
    unchanged: Collection[str] = ()

    def evidence(self, folder: ModelFolder, shortlist: Shortlist | None = None) -> EvidenceFile:
        is_its_dev = folder.info.dev_fingerprint == self.source.answers_fingerprint
        is_stored = folder.fingerprint in self.unchanged and is_its_dev and shortlist is None
        cut = None if shortlist is None else sorted(shortlist.items())
        code = folder.own_code.values()
        key = describe.fingerprint(folder.fingerprint, self.source.answers_fingerprint, cut, *code)

        def produce(skip: int) -> Iterable[Evidence | bytes]:
            if is_stored and not folder.dev_damage():
                found = map(restore_text, folder.dev_evidence(), read_examples(self.source))
                return itertools.islice(found, skip, None)
            if isinstance(folder.config, Ensemble):
                return itertools.islice(self.combined(folder, shortlist), skip, None)
            from nq.inference.predictor import Predictor

            console.say(f"Predicting with {folder.path}")
            return Predictor.load(folder, self.device).evidence(
                watched, skip, shortlist, as_json=True
            )

        settings = describe.fingerprint(folder.fingerprint, cut, *code)
        with self.journals.following(self.source, settings, key) as watched:
            return self.journals.fill(key, produce)

    def _verdicts(
        self, reviewer: ModelFolder, first: ModelFolder, shortlist: Shortlist | None
    ) -> EvidenceFile:
        answered = outputs.with_answers(self.evidence(first, shortlist), first.decider)

        def produce(skip: int) -> Iterable[Evidence]:
            from nq.inference.predictor import Predictor

            console.say(f"Taking a second look with {reviewer.path}")
            read = Predictor.load(reviewer, self.device).evidence
            proposed = zip(read_examples(self.source, "Looking again"), answered, strict=True)
            rest = itertools.islice(proposed, skip, None)
            return second_look.verdicts(rest, read, reviewer.recipe.max_length)

        cut = None if shortlist is None else sorted(shortlist.items())
        models = (
            reviewer.fingerprint,
            first.fingerprint,
            *(reviewer.own_code | first.own_code).values(),
        )
        return self.journals.fill(
            describe.fingerprint(models, self.source.answers_fingerprint, cut), produce
        )
