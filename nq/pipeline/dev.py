"""The dev set's two jobs: fitting a model's thresholds, and choosing the best weights."""

import dataclasses
import functools
import os
from collections.abc import Callable, Sequence

import msgspec

from nq.answers import outputs
from nq.answers.decide import Decider
from nq.answers.evidence import Evidence
from nq.answers.metrics import Gold, Label
from nq.answers.scoring import intervals
from nq.answers.scoring.evaluation import score_rows
from nq.answers.scoring.predictions import read_gold
from nq.config import describe
from nq.config.parts import Phase
from nq.data.readers.input_log import fingerprinted_for
from nq.data.readers.reading import Source, map_examples
from nq.devices.connection import Device
from nq.inference import model_folder, model_writing
from nq.inference.folder_files import DEV
from nq.inference.model_folder import ModelFolder
from nq.pipeline.work import Work, reasons
from nq.recipes.recipe import Recipe
from nq.system import checksums, console, files, stored
from nq.system.errors import NqError
from nq.system.stored import Stamp

_FORMAT_VERSION = 1
_FEW = 20  # questions
KEPT_NOTE = "kept.json"  # beside the folder of the best weights


@dataclasses.dataclass(frozen=True)
class Dev:
    source: Source

    def __post_init__(self) -> None:
        object.__setattr__(self, "source", self.source.labelled())

    @classmethod
    def held_out(cls, path: str, num_workers: int | None = None) -> "Dev":
        # By content, since records that are made again have a new time. Samples are enough:
        # other held-out pages come with other records, and so with another model.
        known = checksums.sampled_fingerprint([path])
        return cls(Source((path,), None, num_workers, known_fingerprint=known))

    @functools.cached_property
    def gold(self) -> Gold:
        """Reads the pages too, so that a broken one stops a run before it trains."""
        check_pages(self.source)
        return read_gold(self.source)

    def fingerprinted_for(self, folder: str, may_write: bool) -> "Dev":
        source = fingerprinted_for(self.source, folder, may_write=may_write)
        return self if source is self.source else Dev(source)

    def labels(self, evidence: Sequence[Evidence]) -> list[Sequence[Label]]:
        return [self.gold[int(question.example_id)] for question in evidence]

    def fit(self, folder: ModelFolder, evidence: Sequence[Evidence], staged: str) -> ModelFolder:
        """The model with thresholds that are fitted on its evidence, and recorded."""
        decider = folder.decider.fit(evidence, self.labels(evidence))
        return self.record(folder.with_decider(decider), evidence, staged)

    def record(self, folder: ModelFolder, evidence: Sequence[Evidence], staged: str) -> ModelFolder:
        """Writes a fitted model's answers in `staged`, and returns the model with their scores."""
        judged = folder.decider.judge(evidence, self.labels(evidence))
        outputs.write_without_text(os.path.join(staged, DEV), evidence, folder.decider)
        how = "thresholds fitted on it" if folder.decider.fit_on_dev else "fixed thresholds"
        known = intervals.count_trained_on(evidence)
        console.say(score_rows({f"dev, {how}": judged}, known))
        if folder.decider.fit_on_dev and len(evidence) < _FEW:
            console.notice(
                f"only {len(evidence)} dev or held-out questions set the thresholds, so the model"
                " may abstain too often or never; more would help"
            )
        info = msgspec.structs.replace(
            folder.info,
            dev_fingerprint=self.source.answers_fingerprint,
            tuned_on=None,
            dev_scores=judged.f1_scores() | intervals.trained_on_figure(known),
        )
        return dataclasses.replace(folder, info=info)


def refit(model_dir: str, recipe: Recipe, dev: Dev | None, device: Device) -> None:
    """Brings a finished model's prediction settings, thresholds and answers on dev up to date."""
    from nq.inference.predictor import Predictor

    device.on_chief(lambda: model_writing.remove_leftovers(model_dir))
    folder = model_folder.open_model_folder(model_dir)
    if not files.is_remote(model_dir):  # Remote weights are checked when they are loaded.
        folder.check_files()
    unfitted = model_folder.stored_config(model_dir, folder.info)
    stamp = thresholds_stamp(dataclasses.replace(folder, config=recipe))
    stored_inputs = describe.bindings(unfitted, Phase.PREDICTION)
    wanted = describe.bindings(recipe, Phase.PREDICTION)
    if folder.in_int8 or recipe.hardware.in_int8:
        stored_inputs["Hardware.precision"] = repr(folder.recipe.hardware.precision)
        wanted["Hardware.precision"] = repr(recipe.hardware.precision)
    if dev:
        stored_inputs["--dev"] = str(folder.info.dev_fingerprint)
        wanted["--dev"] = dev.source.answers_fingerprint

    if changes := Work(stamp, wanted, lambda: stored_inputs).changes():
        if folder.info.dev_fingerprint and not dev:
            raise NqError.at(
                model_dir, "new prediction settings need --dev, to fit the thresholds again"
            )
        console.say(
            f"Updating the prediction settings and thresholds ({reasons(changes)});"
            " the weights are kept"
        )
        device.on_chief(functools.partial(model_writing.keep_tuned_thresholds, folder))
        info = msgspec.structs.replace(folder.info, tuned_on=None, dev_scores={})
        folder, unfitted = dataclasses.replace(folder, info=info, config=recipe), recipe
    elif dev and (damage := folder.dev_damage()):
        console.notice(f"{damage}, so dev is answered again")
    else:
        device.on_chief(stamp.confirm)
        return
    evidence = list(Predictor.load(folder, device).evidence(dev.source)) if dev else []

    def write() -> None:
        model_writing.keep_edited_dev(folder)
        staged, updated = model_writing.begin_update(model_dir), folder
        if dev and changes:
            updated = dev.fit(folder, evidence, staged)
        elif dev:  # The thresholds may be nq.tune's, and stay.
            outputs.write_without_text(os.path.join(staged, DEV), evidence, folder.decider)
        model_writing.update_model_folder(updated, unfitted, staged)
        stamp.confirm()

    device.on_chief(write)


def thresholds_stamp(folder: ModelFolder) -> Stamp:
    return Stamp(folder.path, "thresholds", folder.own_code)


def check_pages(source: Source) -> None:
    for _ in map_examples(dataclasses.replace(source, num_workers=1), bool, f"Checking {source}"):
        pass


class _Kept(msgspec.Struct, kw_only=True):
    format_version: int = _FORMAT_VERSION
    step: int
    weights_checksum: str


class BestWeights:
    """The training loop's DevEvaluator. It fits the thresholds again for each score."""

    def __init__(
        self,
        dev: Dev,
        decider: Decider,
        folder: str,
        read: Callable[[Source], Sequence[Evidence]],
        save: Callable[[str], None],
        is_chief: bool = True,
    ) -> None:
        self._is_chief, self._note = is_chief, os.path.join(os.path.dirname(folder), KEPT_NOTE)
        self._dev, self._decider, self._folder = dev, decider, folder
        self._read, self._save = read, save
        self._latest: Sequence[Evidence] = ()
        self._kept: dict[int, Sequence[Evidence]] = {}

    @property
    def metric(self) -> str:
        named = {"kaggle": "F1 by Kaggle's rule", "exact_match": "the share of right short answers"}
        name = named.get(self._decider.metric, "the mean of nq_eval's long and short F1")
        return intervals.label_trained_on(name, intervals.count_trained_on(self._latest))

    def score(self) -> float:
        self._latest = self._read(self._dev.source)
        labels = self._dev.labels(self._latest)
        fitted = self._decider.fit(self._latest, labels)
        return fitted.judge(self._latest, labels).headline(fitted.metric)

    def keep(self, step: int) -> None:
        if self._is_chief:
            files.remove(self._note)
        self._save(self.path(step))
        if self._is_chief:
            checksum = checksums.of_file(self.path(step))
            stored.write(self._note, _Kept(step=step, weights_checksum=checksum))
        self._kept = {step: self._latest}

    def forget_all_but(self, steps: set[int | None]) -> None:
        wanted = {self.path(step) for step in steps if step}
        files.remove(self._note)
        for name in files.names_in(self._folder):
            if (path := os.path.join(self._folder, name)) not in wanted:
                files.remove(path)

    def has(self, step: int) -> bool:
        """False if that step's weights were deleted for better ones. Damaged ones are refused."""
        kept = stored.read(self._note, _Kept, _FORMAT_VERSION) if files.exists(self._note) else None
        if kept and kept.step == step:
            problem = checksums.mismatch(self.path(step), kept.weights_checksum, KEPT_NOTE)
            if problem:
                raise problem.with_cure("copy it again, or delete both to go on without them")
        return files.exists(self.path(step))

    def path(self, step: int) -> str:
        return os.path.join(self._folder, f"step-{step}.safetensors")

    def evidence(self, step: int) -> Sequence[Evidence] | None:
        """None if that step was scored before the run was resumed."""
        return self._kept.get(step)
