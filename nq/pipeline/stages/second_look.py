"""The SecondLook stage: trains a model to say whether an earlier one's answers are right."""

import dataclasses
import os
from collections.abc import Iterable, Iterator

import msgspec

from nq.answers import outputs
from nq.config import describe
from nq.config.parts import Phase, Probability, configurable
from nq.data.example import Example
from nq.data.readers import formats
from nq.data.readers.reading import Source, map_examples, read_examples
from nq.data.records.page_records import is_held_out, is_kept_back
from nq.inference import model_folder
from nq.inference.collector import Collector
from nq.inference.journal import journals_for
from nq.inference.predicting import OnDisk
from nq.inference.second_look import labelled_proposal_page
from nq.pipeline.estimates import disk_needs
from nq.pipeline.estimates.preflight import NQ_TRAIN_PAGES, Estimate, Preflight
from nq.pipeline.records import records_fingerprint
from nq.pipeline.stages.base import ModelStage, RunContext, StageList
from nq.pipeline.stages.combine import Combine
from nq.pipeline.stages.train import Records, Train
from nq.pipeline.training_job import earlier_release
from nq.system import checksums, console, disk, files, stored
from nq.system.disk import DiskNeed
from nq.system.errors import Damaged, NqError
from nq.system.stored import Stamp

_KEPT_BACK, _PROPOSALS = "kept-back.jsonl", "proposals.jsonl"
_NOTE, _FORMAT_VERSION = "proposals.json", 1


class _Proposals(msgspec.Struct, kw_only=True):
    format_version: int = _FORMAT_VERSION
    proposals_checksum: str


@configurable
class SecondLook(Train):
    """Has `model` answer the pages that it was not trained on, and learns which answers are right.

    Its own model answers nothing alone: it is the `Ensemble.reviewer` of a Combine stage.
    """

    name: str = "second_look"
    model: str = "model"
    share: Probability = 0.1  # of the training pages; each earlier recipe keeps them back

    _MAY_SHARE_RECORDS = False

    def check(self) -> None:
        super().check()
        recipe = self.recipe
        if not (recipe.segmenter.ONE_CANDIDATE_A_WINDOW and recipe.head.predicts_yes_no):
            raise NqError(
                "a SecondLook's recipe needs CandidateWindows and five answer types; see"
                " second_look.gin"
            )
        if recipe.kept_back or not self.share or self.data != "train":
            raise NqError(
                "a SecondLook trains on the pages that are kept back, so it needs a share above 0,"
                " data = 'train', and a Recipe.kept_back of 0 for itself"
            )

    def check_in_run(self, run: StageList) -> None:
        ensembles = (stage.ensemble for stage in run.stages if isinstance(stage, Combine))
        if run.result is self or any(
            self.name in ensemble.models
            and (ensemble.members[0], ensemble.reviewer) != (self.model, self.name)
            for ensemble in ensembles
        ):
            raise NqError(
                f"the stage {self.name} only judges answers; make it the Ensemble.reviewer of a"
                f" later Combine, whose first member is {self.model}"
            )
        for stage in run.stages[: run.stages.index(self)]:
            if not isinstance(stage, Train) or isinstance(stage, SecondLook):
                continue
            if stage.data == "train" and stage.recipe.kept_back < self.share:
                raise NqError(
                    f"the stage {stage.name} would train on the pages of {self.name};"
                    f" set its Recipe.kept_back to {self.share}"
                )

    @property
    def inputs(self) -> dict:
        return {self.model: (ModelStage, Combine)} | super().inputs

    def disk_needs(self, context: RunContext) -> Iterator[DiskNeed]:
        folder = context.folder(self.name)
        if context.inputs.train and not model_folder.was_trained_with(folder, self.recipe):
            size = sum(map(files.size, context.inputs.train.paths))
            yield DiskNeed(context.records_dir, 0, self.share * size)
            yield disk_needs.for_training(self.recipe, folder, has_dev=False)

    def estimate(self, run: StageList, preflight: Preflight) -> Estimate:
        console.say(f"\nStage {self.name}: {self.recipe.encoder.weights}")
        pages, total = round(self.share * NQ_TRAIN_PAGES), Estimate()
        for recipe in run.stage(self.model).recipes(run):
            total += preflight.prediction(recipe, pages, "finding answers to look at")
        total += preflight.training(self.name, self.recipe, None, pages)[0]
        preflight.check_prediction(self.recipe)
        return total + Estimate(disk=(disk_needs.for_training(self.recipe, "", has_dev=False),))

    @property
    def _answers_dev(self) -> bool:
        return False

    def _train(self, context: RunContext) -> None:
        stamp = Stamp(context.folder(self.name), "proposals", context.model(self.model).own_code)
        context.set_aside(self.name, stamp.changes())
        folder = self._proposals_folder(context)
        with (
            context.device.exclusive(folder),
            disk.explaining_full(folder, lambda: f"{self.share:.0%} of the training pages"),
        ):
            if context.device.total(int(not _has_proposals(folder))):
                self._find_proposals(context, folder)
        super()._train(context)
        context.device.on_chief(stamp.confirm)

    def _find_proposals(self, context: RunContext, folder: str) -> None:
        train, device, first = context.inputs.train, context.device, context.model(self.model)
        assert train
        train = self.as_begun(train, context)
        kept_back, path = os.path.join(folder, _KEPT_BACK), os.path.join(folder, _PROPOSALS)
        if device.total(int(not files.exists(kept_back))):
            device.on_chief(lambda: self._keep_back(train, context.inputs.holdout, kept_back))
        source = Source((kept_back,), None, train.num_workers, known_fingerprint=_KEPT_BACK)

        def write() -> None:
            answered = zip(
                read_examples(source), outputs.with_answers(evidence, first.decider), strict=True
            )
            pages = (
                labelled_proposal_page(page, answer, self.recipe.max_length)
                for page, answer in answered
            )
            _write_lines(path, map(formats.to_kaggle_json, pages))
            note = _Proposals(proposals_checksum=checksums.of_file(path))
            stored.write(os.path.join(folder, _NOTE), note)
            files.remove(kept_back)

        with journals_for(folder, device.num_workers == 1) as journals:
            evidence = Collector(OnDisk(source, device, journals)).evidence(first)
            device.on_chief(write)

    def _keep_back(self, train: Source, holdout: float, path: str) -> None:
        share = self.share

        def line(page: Example) -> bytes | None:
            if is_held_out(page.split_id, holdout) or not is_kept_back(page.split_id, share):
                return None
            return formats.to_kaggle_json(page)

        pages = dataclasses.replace(train.labelled(), finds_twins=True)
        lines = map_examples(pages, line, "Keeping back")
        if not _write_lines(path, filter(None, lines)):
            files.remove(path)
            raise NqError.at(train, f"has too few pages to keep {share:.0%} back for a second look")

    def _proposals_folder(self, context: RunContext) -> str:
        """Its name leaves out the first model's thresholds, so a new dev trains nothing again."""
        first, train = context.model(self.model), context.inputs.train
        assert train
        settings = describe.bindings(
            model_folder.stored_config(first.path, first.info), Phase.PREDICTION
        )
        pages = (train.fingerprint, context.inputs.holdout, self.share, self.recipe.max_length)
        is_earlier = earlier_release(context.folder(self.name), self.recipe)
        code = () if is_earlier else first.own_code.values()
        name = describe.fingerprint(first.info.weights_fingerprint, settings, pages, *code)
        return os.path.join(context.records_dir, f"proposals-{name}")

    def _records(self, context: RunContext) -> Records:
        folder = self._proposals_folder(context)
        source = Source(
            (os.path.join(folder, _PROPOSALS),),
            num_workers=1,
            known_fingerprint=os.path.basename(folder),
        )
        source = self.as_begun(source, context)
        name = records_fingerprint(self.recipe, source)
        return Records(source, os.path.join(context.records_dir, name), 0.0, None)


def _has_proposals(folder: str) -> bool:
    """True if the proposals match their checksum."""
    note = os.path.join(folder, _NOTE)
    try:
        listed = files.exists(note) and stored.read(note, _Proposals, _FORMAT_VERSION)
    except Damaged:
        return False
    path = os.path.join(folder, _PROPOSALS)
    return bool(listed and not checksums.mismatch(path, listed.proposals_checksum, _NOTE))


def _write_lines(path: str, lines: Iterable[bytes]) -> int:
    with files.writing(path) as file:
        return sum(file.write(line + b"\n") for line in lines)
