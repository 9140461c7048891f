"""A model folder: all that prediction needs, in files that hold no code. See docs/formats.md."""

import dataclasses
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import msgspec

from nq import migrate
from nq.answers import outputs
from nq.answers.decide import Decider
from nq.answers.evidence import EvidenceFile
from nq.config import code, describe, resolve
from nq.config.parts import Part, Phase
from nq.data.windowing.tokenizers import Vocabulary
from nq.data.windowing.windowing import QuestionForm
from nq.devices.connection import Device
from nq.inference import folder_files
from nq.inference.folder_files import (
    CONFIG,
    DEV,
    INFO,
    MEMBERS,
    QUESTIONS,
    THRESHOLDS,
    TOKENIZER,
    WEIGHTS,
)
from nq.recipes.loading import check_thresholds, report_unused
from nq.recipes.recipe import Ensemble, Recipe
from nq.system import checksums, console, files, hub, stored
from nq.system.errors import Damaged, MachineError, NqError

FORMAT_VERSION = 1
_MOST_MODELS = 200  # Members that are links could double at each level.
_CHECKPOINT_FILES = ("config.json", "bert_config.json", "weights.h5")
_OF_TRAINING = (
    *("training", "sampler", "augmenters", "labelling", "kept_back"),
    *("seed", "fresh_epochs", "shuffle_buffer"),
)


class ModelInfo(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    kind: Literal["single", "ensemble"] = "single"
    weights_fingerprint: str
    steps: int = 0
    best_step: int | None = None
    positions: int | None = None  # that its encoders were trained on, padding counted
    training_seconds: float = 0.0  # in steps, without checkpoints or scores on dev
    dev_fingerprint: str | None = None  # of the pages behind dev/
    tuned_on: str | None = None  # the gold that nq.tune last fitted the thresholds on
    dev_scores: dict[str, float] = {}  # on the questions that the thresholds were fitted on
    pretrained: dict[str, str] = {}  # each starting checkpoint's revision
    records: dict[str, str] = {}  # the settings that the training records were made with
    packages: dict[str, str] = {}
    training_fingerprint: str | None = None  # of all that its weights depend on
    checksums: dict[str, str] = {}  # by file name; nq 0.1.0 wrote none
    question_form: QuestionForm = "unrecorded"
    is_checked_in_int8: bool = False  # whether these weights were found to score the same in it


@dataclasses.dataclass(frozen=True)
class ModelFolder:
    path: str
    info: ModelInfo
    config: Recipe | Ensemble  # with the fitted thresholds
    members: Mapping[str, "ModelFolder"] = dataclasses.field(default_factory=dict)
    is_trusted: bool = dataclasses.field(default=False, compare=False)  # by --allow_imports

    @property
    def recipe(self) -> Recipe:
        if not isinstance(self.config, Recipe):
            cure = f"give one of the models in its {MEMBERS}/"
            trained = os.path.join(os.path.dirname(self.path.rstrip("/")), "model")
            if files.exists(os.path.join(trained, WEIGHTS)):
                cure += f", or the run's own, {trained}"
            raise NqError.at(self.path, "is an ensemble", cure)
        return self.config

    @property
    def decider(self) -> Decider:
        return self.config.decider if isinstance(self.config, Recipe) else self.config.blend.decider

    @property
    def is_trained(self) -> bool:
        return bool(self.info.steps) or any(member.is_trained for member in self.members.values())

    @property
    def fingerprint(self) -> str:
        """Changes whenever its predictions would."""
        members = [member.fingerprint for member in self.members.values()]
        settings = describe.bindings(self.config, Phase.PREDICTION)
        rounding = ["int8"] if self.in_int8 else []
        return describe.fingerprint(self.info.weights_fingerprint, settings, members, *rounding)

    @property
    def in_int8(self) -> bool:
        return isinstance(self.config, Recipe) and self.config.hardware.in_int8

    def for_answering(self, device: Device) -> "ModelFolder":
        """On a CPU, int8 is the default for checked weights. A run's stages do without this."""
        members = {name: member.for_answering(device) for name, member in self.members.items()}
        config = self.config
        if isinstance(config, Recipe) and self.info.is_checked_in_int8 and device.kind == "CPU":
            is_chosen = config.hardware.precision or config.hardware.xla
            config = config if is_chosen else config.with_precision("int8")
        return dataclasses.replace(self, config=config, members=members)

    def hash_of_weights(self) -> str:
        """After `check_files`. Unlike `weights_fingerprint`, it does not take the folder's word."""
        checked = None if checksums.are_skipped() else self.info.checksums.get(WEIGHTS)
        return checked or checksums.of_file(self.file(WEIGHTS))

    @property
    def own_code(self) -> dict[str, str]:
        """Checksums of the user's parts in it, which `fingerprint` does not cover."""
        return code.checksums(tuple(_configs(self)), Phase.PREDICTION)

    def trained_questions(self) -> bytes:
        """The key of each question that it was trained on, joined. Empty if it lists none."""
        if QUESTIONS not in self.info.checksums:
            return b""
        folder_files.check(self.path, self.info.checksums, QUESTIONS)
        return files.read_bytes(self.file(QUESTIONS))

    def file(self, *names: str) -> str:
        return os.path.join(self.path, *names)

    def vocabulary(self) -> Vocabulary:
        names = [f"{TOKENIZER}/{name}" for name in self.recipe.encoder.tokenizer.FILES]
        for name in names:
            folder_files.check(self.path, self.info.checksums, name)
        return self.recipe.vocabulary(self.file(TOKENIZER))

    def has_tokenizer(self, fingerprint: str) -> bool:
        own = self.vocabulary()  # A piece means the same, folded or not.
        return fingerprint in (own.fingerprint, own.as_first_released().fingerprint)

    def check_files(self) -> None:
        """Refuses damaged weights or vocabularies. Opening a folder checks only its settings."""
        for member in self.members.values():
            member.check_files()
        if not isinstance(self.config, Recipe):
            return
        encoder, vocabulary, info = self.config.encoder, self.vocabulary(), self.info
        with folder_files.offering_cures():
            name = f"{TOKENIZER}/{encoder.tokenizer.FILES[0]}"
            if migrate.lacks_checksum(info.checksums, name):
                pieces = len(encoder.tokenizer.pieces(vocabulary.files))
                migrate.check_vocabulary(self.file(name), pieces, encoder.vocab_size)
            folder_files.check(self.path, info.checksums, WEIGHTS)
            self.trained_questions()
            if migrate.lacks_checksum(info.checksums, WEIGHTS):
                path = self.file(WEIGHTS)
                migrate.check_weights(path, info.weights_fingerprint, info.steps, _read_weights)

    def dev_evidence(self) -> EvidenceFile:
        name = f"{DEV}/{outputs.EVIDENCE}"
        if not self.info.dev_fingerprint and not files.exists(self.file(name)):
            raise NqError.at(self.path, f"was made without --dev, so it has no {name}")
        folder_files.check(self.path, self.info.checksums, name)
        return EvidenceFile(folder_files.current(self.path, self.info.checksums, name))

    def dev_damage(self) -> Damaged | None:
        """What is wrong with its answers on dev, if it should have any."""
        if not self.info.dev_fingerprint:
            return None
        try:
            for name in folder_files.DEV_FILES:
                folder_files.check(self.path, self.info.checksums, name)
            if migrate.lacks_checksum(self.info.checksums, f"{DEV}/{outputs.EVIDENCE}"):
                self.dev_evidence().by_id()
        except MachineError:
            raise
        except NqError as error:
            return Damaged(error.problem, path=error.path)
        return None

    def with_decider(self, decider: Decider) -> "ModelFolder":
        if isinstance(self.config, Recipe):
            return dataclasses.replace(
                self, config=dataclasses.replace(self.config, decider=decider)
            )
        blend = dataclasses.replace(self.config.blend, decider=decider)
        return dataclasses.replace(self, config=dataclasses.replace(self.config, blend=blend))


@dataclasses.dataclass(frozen=True)
class PublicWeights(ModelFolder):
    """A model that has no folder: it is its encoder's checkpoint, head and all."""

    def vocabulary(self) -> Vocabulary:
        return self.recipe.vocabulary()

    def hash_of_weights(self) -> str:
        return " ".join(
            checksums.content_fingerprint(encoder.weight_files())
            if hub.is_local(encoder.weights)
            else hub.revision_of(*encoder.weight_files())
            for encoder in self.recipe.checkpoints
        )

    def check_files(self) -> None:
        """Its checkpoint is checked as it is loaded."""


def is_model_folder(path: str) -> bool:
    return files.exists(os.path.join(path, INFO))


def read_info(path: str) -> ModelInfo:
    return stored.read(os.path.join(path, INFO), ModelInfo, FORMAT_VERSION)


def open_model_folder(
    path: str,
    gin_files: Sequence[str] = (),
    gin_params: Sequence[str] = (),
    allow_imports: bool = False,
) -> ModelFolder:
    """The gin settings, if any, change how it predicts: its stride or its thresholds, say."""
    overrides = resolve.read_arguments(gin_files, gin_params)
    folder = _open(path, overrides, allow_imports)
    check_thresholds(_configs(folder), overrides)
    report_unused(_configs(folder), overrides, is_whole_run=False)
    return folder


def open_to_refit(
    path: str, gin_files: Sequence[str], gin_params: Sequence[str], allow_imports: bool
) -> ModelFolder:
    """As `open_model_folder`, but damaged thresholds are left out, since new ones will follow."""
    try:
        return open_model_folder(path, gin_files, gin_params, allow_imports)
    except Damaged as error:
        if error.path != os.path.join(path, THRESHOLDS):
            raise
    overrides = resolve.read_arguments(gin_files, gin_params)
    return _open(path, overrides, allow_imports, names=(CONFIG,))


def stored_config(path: str, info: ModelInfo, allow_imports: bool = False) -> Recipe | Ensemble:
    """The config as it was given, before anything was fitted."""
    return _build(info, folder_files.read_settings(path, info.checksums, CONFIG, allow_imports))


def was_trained_with(path: str, recipe: Recipe, only: Sequence[str] = ()) -> bool:
    """True if the folder holds a model with the recipe's training settings, or `only` these."""
    info = read_info(path) if is_model_folder(path) else None
    if not info or info.kind != "single":
        return False
    return not describe.changes(stored_config(path, info), recipe, Phase.TRAINING, only)


def check_checkpoints(path: str, recipe: Recipe) -> None:
    """Downloads and checks the pretrained weights, unless the folder has been made from them."""
    if not was_trained_with(path, recipe, only=("encoder", "partner", "ranker")):
        recipe.check_checkpoints()


def _open(
    path: str,
    overrides: list[resolve.Binding],
    allow_imports: bool,
    names: Sequence[str] = (CONFIG, THRESHOLDS),
    opened: Iterator[int] | None = None,
) -> ModelFolder:
    opened = opened or itertools.count()
    if next(opened) > _MOST_MODELS:
        raise NqError.at(path, f"is in an ensemble of over {_MOST_MODELS} models")
    if not is_model_folder(path):
        cause = (
            f"has no {INFO}, so no finished model; has nq.train ended?"
            if files.exists(path)
            else "no such folder"
        )
        results = (os.path.join(path, name) for name in ("best", "model"))
        if result := next(filter(is_model_folder, results), None):
            cause = f"is a run's folder; its model is {result}"
        elif any(name in _CHECKPOINT_FILES for name in files.names_in(path)):
            cause = "is someone else's checkpoint, and no model folder; give it as --checkpoint"
        raise NqError.at(path, cause)
    info = read_info(path)
    settings = {
        name: folder_files.read_settings(path, info.checksums, name, allow_imports)
        for name in names
    }
    own = [binding for bindings in settings.values() for binding in bindings]
    with folder_files.naming(os.path.join(path, CONFIG)):
        config = _build(info, own)
    if migrate.lacks_checksum(info.checksums, CONFIG):
        with folder_files.offering_cures():
            migrate.check_config(os.path.join(path, CONFIG), config, own)
            if THRESHOLDS in settings:
                migrate.check_thresholds(os.path.join(path, THRESHOLDS), settings[THRESHOLDS])
        if THRESHOLDS in settings and not info.tuned_on:
            evidence = EvidenceFile(os.path.join(path, DEV, outputs.EVIDENCE))
            migrate.compare_with_dev(path, ModelFolder(path, info, config).decider, evidence)
    if not allow_imports:
        for name in _unverified(info, config):
            folder_files.check_own(os.path.join(path, name), path)
    if overrides:
        trained, config = config, _build(info, own + overrides)
        if isinstance(trained, Recipe) and isinstance(config, Recipe):
            _check_same_model(path, trained, config)
    models = config.models if isinstance(config, Ensemble) else ()
    members = {
        name: _open(os.path.join(path, MEMBERS, name), overrides, allow_imports, opened=opened)
        for name in models
    }
    for name, member in members.items():
        found = member.info.weights_fingerprint
        if info.checksums.get(f"{MEMBERS}/{name}", found) != found and not checksums.are_skipped():
            with folder_files.offering_cures():
                raise Damaged.at(member.path, f"is not the model that {INFO} lists")
    return ModelFolder(path, info, config, members, allow_imports)


def _unverified(info: ModelInfo, config: Recipe | Ensemble) -> list[str]:
    """What no checksum identifies, and so must not be a link out of the folder."""
    if isinstance(config, Ensemble):
        names = [f"{MEMBERS}/{name}" for name in config.models]
    else:
        names = [f"{TOKENIZER}/{name}" for name in config.encoder.tokenizer.FILES]
        if not migrate.is_hash_of_weights(info.weights_fingerprint, info.steps):
            names.append(WEIGHTS)
    return [name for name in names if name not in info.checksums]


def _build(info: ModelInfo, bindings: list[resolve.Binding]) -> Recipe | Ensemble:
    if info.kind == "ensemble":
        return resolve.build(Ensemble, bindings)
    return resolve.build(Recipe, bindings)


def _check_same_model(path: str, trained: Recipe, asked: Recipe) -> None:
    fixed = describe.changes(
        trained, asked, Phase.TRAINING, ("encoder", "partner", "ranker", "markup", "head")
    )
    unused = [change for change in fixed if "dropout:" in change]
    fixed = [change for change in fixed if change not in unused]
    if fixed or trained.added_tokens != asked.added_tokens:
        change = fixed[0] if fixed else "Recipe.segmenter"
        raise NqError.at(
            path, f"a trained model cannot change {change}", "it needs no gin settings"
        )
    if unused := describe.changes(trained, asked, Phase.TRAINING, _OF_TRAINING) + unused:
        console.notice(f"{unused[0]} has no effect on a trained model")


def _read_weights(path: str) -> Mapping[str, Any]:
    from nq.modeling import weights  # It imports TensorFlow.

    return weights.read(path)


def _configs(folder: ModelFolder) -> list[Part]:
    return [
        folder.config,
        *(part for member in folder.members.values() for part in _configs(member)),
    ]
