"""--checkpoint: tells from someone else's files which recipe they answer by, as gin settings."""

import dataclasses
import os
from collections.abc import Sequence

import msgspec

from nq.config import resolve
from nq.config.bindings import is_shipped, references
from nq.data.windowing.checkpoint_files import adds_prefix_space
from nq.data.windowing.markup import TagTokens
from nq.modeling.families.base import find_family
from nq.modeling.weight_files import read_config, read_shapes
from nq.recipes.loading import DEFAULT_RECIPE, names_stages
from nq.system import console, files, hub
from nq.system.errors import NqError, located

READER, BEHIND_RANKER = "recipes/reader.gin", "recipes/zero_shot_any_reader.gin"
_FITTED = (
    *("Calibration.long_weights", "Calibration.short_weights"),
    *("Calibration.collection_long_weights", "Calibration.collection_short_weights"),
    *("Thresholds.long", "Thresholds.short", "Thresholds.collection_allowance"),
)
# A layer that only one published system's head has, whose weights those are, and its recipe
_SYSTEMS = {
    "long_outputs.weight": ("the 2nd place's weights", "recipes/second_place_published.gin"),
    "type_outputs.weight": ("Google's BERT-joint", "recipes/baseline.gin"),
}


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    weights: str  # as Encoder.weights
    kind: str  # in words
    recipe: str | None  # a published system's, which holds for every input
    can_answer: bool
    bindings: tuple[str, ...]  # what its own files say

    @classmethod
    def open(cls, given: str, gin_files: Sequence[str], gin_params: Sequence[str]) -> "Checkpoint":
        resolve.read_arguments(gin_files, gin_params)  # They may import its family.
        weights = hub.source_of(given)
        if hub.is_local(weights):
            _check_is_checkpoint(weights)
        path, config = read_config(weights, None)
        family = find_family(config.get("model_type", "bert"), path)
        with located(path):
            settings = family.reader_settings(config)
            reader = family(**family.own_settings(config) | settings)
            layers = reader.read_config(config).get("num_layers")
        shapes = read_shapes(hub.weight_files(weights))
        names = set(map(reader.our_name, shapes))
        if any(name.startswith(f"encoder.layer.{layers}.") for name in names):
            raise NqError.at(path, f"gives {layers} layer(s), but the weights have more")
        bindings = [f"{family.__name__}.{name}={value!r}" for name, value in settings.items()]
        can_answer = "qa_outputs.weight" in names
        plain = "a question-answering checkpoint" if can_answer else "an encoder"
        kind, recipe = next((_SYSTEMS[name] for name in _SYSTEMS if name in names), (plain, None))
        if "long_outputs.weight" in names and _numbers_tags(weights):
            bindings.append("TagTokens.numbered=True")
        if "type_outputs.weight" in names:
            _check_has_markers(hub.pretrained_file(weights, "vocab.txt"))
        return cls(weights, kind, recipe, can_answer, tuple(bindings))

    def check_can_answer(self) -> None:
        if not self.can_answer:
            raise NqError.at(
                self.weights,
                "cannot answer questions, since it has no trained layer for spans (qa_outputs)",
                "give a question-answering checkpoint, or train this one with nq.run --train",
            )

    def settings(
        self,
        gin_files: Sequence[str],
        gin_params: Sequence[str],
        has_contexts: bool,
        trains: bool,
    ) -> tuple[list[str], list[str]]:
        """The user's settings over its recipe. If they are a whole recipe, it is their encoder.

        `has_contexts` says that the questions come with short texts, and not with whole pages.
        """
        if not trains:
            self.check_can_answer()
        params = ["ENCODER=@checkpoint_encoder()", f"checkpoint_encoder.weights={self.weights!r}"]
        params += self.bindings
        own = resolve.read_arguments(gin_files, gin_params)
        if not names_stages(own):
            on_pages = DEFAULT_RECIPE if trains else BEHIND_RANKER
            recipe = self.recipe or (READER if has_contexts else on_pages)
            gin_files = [recipe, *gin_files]
            use = "" if self.recipe else f" for {'contexts' if has_contexts else 'whole pages'}"
            console.notice(f"{self.weights} is read as {self.kind}, by {recipe}{use}")
        last = {binding.key: binding for binding in resolve.read_arguments(gin_files, gin_params)}
        if ranker := last.get("ranker/Recipe.encoder"):  # ENCODER would replace it too.
            params.append(f"{ranker.key}={ranker.value!r}")
        elif not trains and "Hardware.precision" not in last:
            params.append("Hardware.precision='float32'")  # Any other changes some answers.
        if not trains and any(stage.name == "Train" for stage in references(last["Run.stages"])):
            params.append("Run.stages=[@Pretrained()]")
        is_written = "WrittenText" in {part.name for part in references(*last.values())}
        if is_written and adds_prefix_space(self.weights):
            params.append("WrittenText.leading_space=True")
        fitted = last.get("Calibration.long_weights")
        if fitted and fitted.value and is_shipped(fitted):  # It was fitted for another reader.
            unfitted = {binding.key: binding.value for binding in resolve.read_file(BEHIND_RANKER)}
            params += [f"{key}={unfitted[key]!r}" for key in _FITTED if is_shipped(last[key])]
        return list(gin_files), [*params, *gin_params]


def check_one_model(checkpoint: object, **folders: object) -> None:
    """`folders` are the other flags that name a model."""
    for name, folder in folders.items():
        if checkpoint is not None and folder:
            raise NqError(f"--checkpoint and --{name} each name a model", "give one of them")


def _check_is_checkpoint(path: str) -> None:
    """Says what is wrong with a folder of another kind, better than a missing file would."""
    if not files.is_folder(path):
        return
    names = [name.rstrip("/") for name in files.names_in(path)]
    for folder in (path, os.path.join(path, "model")):
        if files.exists(os.path.join(folder, "model.json")):
            cure = "give it as --model_dir, or to train on from it, as --init_from"
            raise NqError.at(folder, "is a model folder, and not a checkpoint", cure)
    if not any(name.endswith((".safetensors", ".bin")) for name in names):
        raise NqError.at(
            path,
            "holds no checkpoint",
            "give the folder of model.safetensors, weights.h5 or a checkpoint's .index, or another"
            " .h5 file by its own name",
        )


def _check_has_markers(path: str) -> None:
    if "[Q]" not in files.read_text(path).split():
        raise NqError.at(path, "lacks BERT-joint's markers, such as [Q]", "use its vocab-nq.txt")


def _numbers_tags(weights: str) -> bool:
    """Whether it was trained with <P0>, <P1> and so on. Tokens at any other ids are refused."""
    if not (path := hub.optional_file(weights, "added_tokens.json")):
        return False
    try:
        added = msgspec.json.decode(files.read_text(path), type=dict[str, int])
    except msgspec.DecodeError as error:
        raise NqError.at(path, f"is not a table of tokens and their ids: {error}") from None
    for numbered in (False, True):
        tokens = TagTokens(numbered=numbered).added_tokens()
        ours = {token.lower(): index for index, token in enumerate(tokens, 1)}
        if ours == {token.lower(): index for token, index in added.items()}:
            return numbered
    raise NqError.at(path, "does not list the 2nd place's tokens at their ids")
