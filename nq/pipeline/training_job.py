"""What a training depends on, and the state that it keeps in its model folder. No TensorFlow."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Mapping

import msgspec

from nq import migrate
from nq.config import describe
from nq.config.parts import Phase
from nq.data.readers.reading import Source
from nq.data.records.manifest import Epoch, Manifest
from nq.data.windowing.windowing import QuestionForm
from nq.inference.folder_files import DEV, INFO, THRESHOLDS, WEIGHTS
from nq.inference.model_folder import ModelFolder, is_model_folder, read_info, was_trained_with
from nq.pipeline.dev import KEPT_NOTE, Dev
from nq.pipeline.records import Schedule, check_records, made_from, plan_schedule
from nq.pipeline.work import Work
from nq.recipes.recipe import Recipe
from nq.system import checksums, console, drive, files, overwriting, stored
from nq.system.errors import NqError
from nq.system.stored import Stamp

FORMAT_VERSION = 1
STATE = "training"  # the folder, inside a model folder, that prediction does not need
_SETTINGS = "settings.json"
_DEV, _INPUT, _RECORDS = "--dev", "the input's checksum", "the records"


class _Settings(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    settings: dict[str, str]
    checksum: str | None = None  # nq 0.1.0 wrote none.
    question_form: QuestionForm = "unrecorded"
    pretrained: dict[str, str] = {}  # the revision of each checkpoint that was loaded


@dataclasses.dataclass(frozen=True)
class TrainingJob:
    """One training: a recipe, its records, and the models that it starts or learns from."""

    recipe: Recipe
    records_dir: str
    model_dir: str
    dev: Dev | None = None
    init_from: ModelFolder | None = None
    teacher: ModelFolder | None = None

    @functools.cached_property
    def manifest(self) -> Manifest:
        return check_records(self.recipe, self.records_dir)

    @functools.cached_property
    def schedule(self) -> Schedule:
        if schedule := plan_schedule(self.recipe, self.records_dir, self.manifest):
            return schedule
        training = self.recipe.training
        need = "TRAIN_POSITIONS needs more" if training.positions else f"EPOCHS = {training.epochs}"
        raise NqError.at(
            self.records_dir,
            f"the records hold {len(self.manifest.epochs)} epochs, but {need}",
            "lower it, or make them again",
        )

    @property
    def epochs(self) -> list[Epoch]:
        return self.manifest.epochs[: self.schedule.epochs]

    @property
    def shards(self) -> list[str]:
        return [
            os.path.join(self.records_dir, shard.name)
            for epoch in self.epochs
            for shard in epoch.shards
        ]

    def state(self, *names: str) -> str:
        return os.path.join(self.model_dir, STATE, *names)

    def check(self) -> None:
        """Refuses inputs that cannot work, before any time is spent."""
        _ = self.schedule  # This checks the records,
        if self.dev:
            _ = self.dev.gold  # and this the pages of dev.
        if bool(self.teacher) != self.recipe.training.objective.NEEDS_TEACHER:
            raise NqError("--teacher and the objective Distilled must be given together")
        if self.init_from:
            self._check_same_tokens(self.init_from)
            if self.recipe.architecture() != self.init_from.recipe.architecture():
                raise NqError.at(
                    self.init_from.path, "has another size of encoder", "give its encoder file"
                )
        if self.teacher:
            self._check_same_tokens(self.teacher)
            if changes := describe.changes(
                self.teacher.recipe, self.recipe, Phase.RECORDS, ["head"]
            ):
                raise NqError.at(
                    self.teacher.path, "a teacher needs its student's head", changes[0]
                )

    def changes(self) -> list[str]:
        """Why the folder's weights or checkpoints are not those of this job."""
        is_finished = is_model_folder(self.model_dir)
        if not (is_finished or files.names_in(self.state("checkpoints"))):
            return []
        if changes := self.stamp.changes():  # These hold even if the settings' file is damaged.
            return changes
        stored, wanted = self._pretrained_revisions()
        is_known = (
            is_finished and read_info(self.model_dir).training_fingerprint == self.fingerprint
        )
        if not is_known:
            if not files.exists(path := self.state(_SETTINGS)):
                is_untrained = is_finished and trained_from(self.model_dir) is None
                return ["it was stored with no training" if is_untrained else f"{path} is gone"]
            stored |= migrate.current_settings(_read_settings(self.model_dir).settings)
            wanted |= self._settings()
            if is_finished:  # Its thresholds may be fitted on another dev.
                wanted[_DEV] = stored.get(_DEV, "None")
            if _INPUT not in stored.keys() & wanted.keys():  # Only a large input's is recorded.
                stored.pop(_INPUT, None)
                wanted.pop(_INPUT, None)
        return Work(self.stamp, wanted, lambda: stored).changes()

    def has_lost_its_records(self) -> bool:
        """Whether an earlier release began it, on other records than these of today's form."""
        begun = _sound_settings(self.model_dir)
        if not begun or self.manifest.question_form == "unrecorded":
            return False
        is_same = begun.settings.get(_RECORDS) == self._settings()[_RECORDS]
        return not is_same and bool(earlier_release(self.model_dir, self.recipe))

    @property
    def fingerprint(self) -> str:
        """A finished model keeps it, and so does not need its training folder to be recognised."""
        return describe.fingerprint(self._settings() | {_DEV: None})

    @functools.cached_property
    def stamp(self) -> Stamp:
        return Stamp(self.model_dir, "weights", made_from(self.recipe, Phase.TRAINING))

    def trained_questions(self) -> bytes:
        """The keys of its records' questions, and of those of the models that it learns from."""
        name = self.manifest.questions_file
        own = files.read_bytes(os.path.join(self.records_dir, name)) if name else b""
        return own + b"".join(
            model.trained_questions() for model in (self.init_from, self.teacher) if model
        )

    def write_settings(self, pretrained: dict[str, str]) -> None:
        form = self.manifest.question_form
        begun = _Settings(settings=self._settings(), question_form=form, pretrained=pretrained)
        stored.write(self.state(_SETTINGS), begun)

    def began_with(self) -> dict[str, str]:
        """The revision of each pretrained checkpoint, if the folder records them."""
        if is_model_folder(self.model_dir):
            return read_info(self.model_dir).pretrained
        if not files.exists(self.state(_SETTINGS)):
            return {}
        return _read_settings(self.model_dir).pretrained

    def _pretrained_revisions(self) -> tuple[dict[str, str], dict[str, str]]:
        """As recorded and as they are now, for local folders, which may be written again."""
        stored: dict[str, str] = {}
        wanted: dict[str, str] = {}
        if self.init_from:
            return stored, wanted
        began_with = self.began_with()
        for encoder in self.recipe.checkpoints:
            if (before := began_with.get(encoder.weights)) and os.path.exists(encoder.weights):
                with contextlib.suppress(NqError):  # The files may have been deleted since.
                    key = f"the weights in {encoder.weights}"
                    wanted[key] = migrate.revision(encoder.weight_files(), before.__eq__)
                    stored[key] = before
        return stored, wanted

    def _settings(self) -> dict[str, str]:
        sizes = [shard.bytes for epoch in self.epochs for shard in epoch.shards]
        checksum = self.manifest.input_checksum
        return describe.bindings(self.recipe, Phase.TRAINING) | {
            **({_INPUT: checksum} if checksum else {}),
            _RECORDS: describe.fingerprint(self.manifest.fingerprint, sizes),
            "the steps": str(self.schedule.steps),
            _DEV: self.dev.source.fingerprint if self.dev else "None",
            "--init_from": self.init_from.info.weights_fingerprint if self.init_from else "None",
            "--teacher": self.teacher.info.weights_fingerprint if self.teacher else "None",
        }

    def _check_same_tokens(self, other: ModelFolder) -> None:
        if not other.has_tokenizer(self.manifest.tokenizer_fingerprint):
            raise NqError.at(
                other.path, f"has another tokenizer than {self.recipe.encoder.weights}"
            )
        if other is self.teacher and other.recipe.added_tokens != self.recipe.added_tokens:
            raise NqError.at(other.path, "a teacher needs its student's markup")


def as_trained_on(source: Source, model_dir: str, recipe: Recipe) -> Source:
    """The source, read as it was for the folder's training."""
    if not begun_form(model_dir, recipe):
        raise NqError.at(model_dir, "holds no training with these gin settings")
    return migrate.as_trained_by(earlier_release(model_dir, recipe), source)


def earlier_release(model_dir: str, recipe: Recipe) -> migrate.Release | None:
    """The one that began the folder's training, if that has the recipe's settings."""
    if begun_form(model_dir, recipe) != "unrecorded":
        return None
    begun = _sound_settings(model_dir)
    return "0.1.0" if begun and not begun.checksum else "0.2.0"


def begun_form(model_dir: str, recipe: Recipe) -> QuestionForm | None:
    """How the folder's training gets its questions. None unless it has the recipe's settings."""
    if was_trained_with(model_dir, recipe):
        return read_info(model_dir).question_form
    if not (begun := _sound_settings(model_dir)):
        return None
    is_same = describe.bindings(recipe, Phase.TRAINING).items() <= begun.settings.items()
    return begun.question_form if is_same else None


def trained_from(model_dir: str) -> list[str] | None:
    """The checkpoints that the folder's training began with. None if it holds no training."""
    if is_model_folder(model_dir):
        info = read_info(model_dir)
        return list(info.pretrained) if info.steps else None
    begun = _sound_settings(model_dir)
    return list(begun.pretrained) if begun else None


def check_inherited(model_dir: str, recipe: Recipe, inherited: Mapping[str, str]) -> None:
    if (begun := _sound_settings(model_dir)) and not begun.checksum:
        migrate.check_inherited(model_dir, begun.settings, recipe, inherited)


def remove_checkpoints(model_dir: str) -> None:
    """Once the finished model is safely stored."""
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
    return drive.remove_once_safe(
        state, [os.path.join(model_dir, name) for name in (WEIGHTS, INFO)]
    )


def _read_settings(model_dir: str) -> _Settings:
    return stored.read(os.path.join(model_dir, STATE, _SETTINGS), _Settings, FORMAT_VERSION)


def _sound_settings(model_dir: str) -> _Settings | None:
    """`TrainingJob.changes` deals with a file that is missing or damaged."""
    with contextlib.suppress(NqError):
        return _read_settings(model_dir)
    return None
