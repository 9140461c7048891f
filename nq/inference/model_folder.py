"""A model folder: all that prediction needs, in files that hold no code. See docs/formats.md."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import Literal

import msgspec

import nq
from nq.answers.decide import Decider
from nq.config import describe, resolve
from nq.config.parts import Part, Phase
from nq.data.windowing.tokenizers import Vocabulary
from nq.recipes.ensemble import Ensemble
from nq.recipes.recipe import Recipe
from nq.system import console, files, stored
from nq.system.errors import NqError

FORMAT_VERSION = 1
INFO = "model.json"  # written last
CONFIG, THRESHOLDS, WEIGHTS = "config.gin", "thresholds.gin", "weights.safetensors"
TOKENIZER, MEMBERS, DEV = "tokenizer", "members", "dev"
_PACKAGES = ("tensorflow", "tensorflow-tpu", "tensorflow-text", "tf-models-official", "numpy")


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


@dataclasses.dataclass(frozen=True)
class ModelFolder:
    path: str
    info: ModelInfo
    config: Recipe | Ensemble  # with the fitted thresholds
    members: Mapping[str, "ModelFolder"] = dataclasses.field(default_factory=dict)

    @property
    def recipe(self) -> Recipe:
        if not isinstance(self.config, Recipe):
            raise NqError(f"{self.path}: is an ensemble; give one of the models in its {MEMBERS}/")
        return self.config

    @property
    def decider(self) -> Decider:
        return self.config.decider if isinstance(self.config, Recipe) else self.config.blend.decider

    @property
    def is_trained(self) -> bool:
        return bool(self.info.steps) or any(one.is_trained for one in self.members.values())

    @property
    def fingerprint(self) -> str:
        """Changes whenever its predictions would."""
        members = [member.fingerprint for member in self.members.values()]
        settings = describe.bindings(self.config, Phase.PREDICTION)
        return describe.fingerprint(self.info.weights_fingerprint, settings, members)

    def file(self, *names: str) -> str:
        return os.path.join(self.path, *names)

    def vocabulary(self) -> Vocabulary:
        return self.recipe.vocabulary(self.file(TOKENIZER))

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
    resolve.report_idle_parameters(_configs(folder), overrides)
    return folder


def stored_config(path: str, info: ModelInfo) -> Recipe | Ensemble:
    """The config as it was given, before anything was fitted."""
    return _build(info, resolve.read_file(os.path.join(path, CONFIG), allow_imports=False))


def holds(path: str, recipe: Recipe, only: Sequence[str] = ()) -> bool:
    """Whether a model with the recipe's training settings is there: `only` these, or else all."""
    info = read_info(path) if is_model_folder(path) else None
    if not info or info.kind != "single":
        return False
    return not describe.changes(stored_config(path, info), recipe, Phase.TRAINING, only)


def check_checkpoints(path: str, recipe: Recipe) -> None:
    """Downloads and checks the pretrained weights, unless the folder has been made from them."""
    if not holds(path, recipe, only=("encoder", "partner")):
        for encoder in recipe.checkpoints:
            encoder.check_files()


def write_model_folder(folder: ModelFolder, unfitted: Recipe | Ensemble) -> None:
    """Writes the settings. The weights or members must be in place already."""
    fitted = describe.changed_bindings(unfitted, folder.config)
    packages = {"nq": nq.__version__} | {
        name: found.version for name in _PACKAGES for found in metadata.distributions(name=name)
    }
    note = "# Fitted on dev, and read after config.gin.\n" if fitted else "# Nothing was fitted.\n"
    files.write_bytes(folder.file(CONFIG), describe.gin_text(unfitted).encode())
    files.write_bytes(
        folder.file(THRESHOLDS), (note + describe.gin_text(folder.config, fitted)).encode()
    )
    stored.write(
        folder.file(INFO),
        msgspec.structs.replace(folder.info, packages=folder.info.packages or packages),
    )


def write_vocabulary(path: str, vocabulary: Vocabulary) -> None:
    for name, content in vocabulary.files.items():
        files.write_bytes(os.path.join(path, TOKENIZER, name), content)


def copy_model_folder(source: str, target: str) -> None:
    """Copies what prediction needs, and the evidence on dev."""
    for name in (WEIGHTS, TOKENIZER, MEMBERS, DEV, CONFIG, THRESHOLDS, INFO):
        if files.exists(os.path.join(source, name)):
            files.copy(os.path.join(source, name), os.path.join(target, name))


def _open(path: str, overrides: list[resolve.Binding], allow_imports: bool) -> ModelFolder:
    if not is_model_folder(path):
        cause = (
            "holds no finished model; has nq.train ended?"
            if files.exists(path)
            else "no such folder"
        )
        if is_model_folder(os.path.join(path, "model")):
            cause = f"is a run's folder; its model is {os.path.join(path, 'model')}"
        raise NqError(f"{path}: {cause}")
    info = read_info(path)
    own = [
        binding
        for name in (CONFIG, THRESHOLDS)
        for binding in resolve.read_file(os.path.join(path, name), allow_imports)
    ]
    config = _build(info, own)
    if overrides:
        trained, config = config, _build(info, own + overrides)
        if isinstance(trained, Recipe) and isinstance(config, Recipe):
            _check_same_model(path, trained, config)
    names = config.models if isinstance(config, Ensemble) else ()
    members = {n: _open(os.path.join(path, MEMBERS, n), overrides, allow_imports) for n in names}
    return ModelFolder(path, info, config, members)


def _build(info: ModelInfo, bindings: list[resolve.Binding]) -> Recipe | Ensemble:
    if info.kind == "ensemble":
        return resolve.build(Ensemble, bindings)
    return resolve.build(Recipe, bindings)


def _check_same_model(path: str, trained: Recipe, asked: Recipe) -> None:
    fixed = describe.changes(
        trained, asked, Phase.TRAINING, ("encoder", "partner", "markup", "head")
    )
    fixed = [change for change in fixed if "dropout:" not in change]
    if fixed or trained.added_tokens != asked.added_tokens:
        change = fixed[0] if fixed else "Recipe.segmenter"
        raise NqError(f"{path}: a trained model cannot change {change}; it needs no gin settings")
    if idle := describe.changes(
        trained, asked, Phase.TRAINING, ("training", "sampler", "augmenters")
    ):
        console.notice(f"{idle[0]} has no effect on a trained model")


def _configs(folder: ModelFolder) -> list[Part]:
    return [
        folder.config,
        *(part for member in folder.members.values() for part in _configs(member)),
    ]
