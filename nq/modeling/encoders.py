"""An encoder's family, checkpoint files and vocabulary. It imports no TensorFlow."""

import dataclasses
import json
import os
from typing import Any, Literal

import gin

from nq.config.parts import Count, Part, Probability, configurable
from nq.data.windowing.checkpoint_files import read_own_files, read_vocabulary, with_its_casing
from nq.data.windowing.tokenizers import Vocabulary, WordPiece
from nq.modeling.families import deberta, modernbert  # noqa: F401  (for gin and find_family)
from nq.modeling.families.base import Family, find_family
from nq.modeling.families.bert import AlbertFamily, BertFamily, RobertaFamily
from nq.modeling.spec import EncoderSpec
from nq.modeling.weight_files import read_config, read_shapes
from nq.system import console, hub
from nq.system.errors import BadSetting, NqError, located

_SPARE_ROWS = 127  # Some embedding tables are padded to a round size.
_MOST_SPARE_SHARE = 0.1  # as from 30,522 to 32,768
_REQUIRED = ("hidden_size", "num_layers", "num_heads", "intermediate_size")
_DIMENSIONS = (
    *_REQUIRED,
    "embedding_size",
    "vocab_size",
    "max_positions",
    "type_vocab_size",
    "activation",
    "norm_epsilon",
)
# Released configs and fingerprints name these three by a string. Any other is written @Name().
_NAMED_FAMILIES = {
    family.MODEL_TYPE: family for family in (BertFamily(), RobertaFamily(), AlbertFamily())
}


@configurable
class Encoder(EncoderSpec):
    """A pretrained encoder. `EncoderSpec` lists its other settings."""

    family: Literal["bert", "roberta", "albert"] | Family = "bert"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model_family in _NAMED_FAMILIES.values():
            object.__setattr__(self, "family", self.model_family.MODEL_TYPE)

    @property
    def model_family(self) -> Family:
        return _NAMED_FAMILIES[self.family] if isinstance(self.family, str) else self.family

    @property
    def num_parameters(self) -> int:
        return self.model_family.num_parameters(self)

    def activations_per_layer(self, length: int) -> float:
        return self.model_family.activations_per_layer(self, length)

    def kept_activations(self, length: int, is_checkpointed: bool) -> float:
        """About how many values all the layers hold at once, for one window's gradient."""
        layer = self.activations_per_layer(length)
        if not is_checkpointed:
            return self.depth * layer
        # Each layer's input, perhaps in float32; then one layer's values and their gradients.
        return 2 * self.depth * length * self.hidden_size + min(2, self.depth) * layer

    def file(self, name: str) -> str:
        return hub.pretrained_file(self.weights, name, self.revision)

    def weight_files(self) -> list[str]:
        return hub.weight_files(self.weights, self.revision)

    def vocabulary(self, added_tokens: tuple[str, ...], folder: str | None = None) -> Vocabulary:
        """The checkpoint's vocabulary, or the copy of it in `folder`."""
        # Only FILES are checked there, so no other may stand in for them.
        if folder := folder or self.vocabulary_dir:
            paths = {name: os.path.join(folder, name) for name in self.tokenizer.FILES}
            vocabulary = read_own_files(self.tokenizer, paths, added_tokens)
        else:
            vocabulary = read_vocabulary(self.tokenizer, self.weights, self.revision, added_tokens)
        vocabulary.check()
        return vocabulary

    def architecture(self) -> dict[str, Any]:
        settings = {setting: getattr(self, setting) for setting in ("family", *_DIMENSIONS)}
        return settings | {"num_layers": self.depth}

    def checkpoint_config(self) -> dict[str, Any]:
        """The architecture, as a config.json spells it."""
        as_run = dataclasses.replace(self, num_layers=self.depth, first_layers=None)
        return self.model_family.write_config(as_run)

    def check_against_checkpoint(self) -> None:
        """Shapes cannot reveal a wrong number of heads or a wrong activation; config.json can."""
        (path, config), family = read_config(self.weights, self.revision), self.model_family
        model_type = config.get("model_type", family.MODEL_TYPE)
        if model_type != family.MODEL_TYPE:
            find_family(model_type, path)  # An unknown one has its own message.
            self._check_agrees("Encoder.family", family.MODEL_TYPE, model_type)
        with located(path):
            settings, family_settings = family.read_config(config), family.own_settings(config)
        for name, value in settings.items():
            self._check_agrees(f"Encoder.{name}", getattr(self, name), value)
        for name, value in family_settings.items():
            self._check_agrees(f"{type(family).__name__}.{name}", getattr(family, name), value)

    def check_files(self) -> None:
        """Downloads the checkpoint, and refuses one that is cut off or has other dimensions."""
        self.check_against_checkpoint()
        vocabulary = self.vocabulary(())
        pieces = vocabulary.size
        if not 0 <= self.vocab_size - pieces <= _SPARE_ROWS:
            name = self.tokenizer.FILES[0]
            path = hub.optional_file(self.weights, name, self.revision) or vocabulary.folder
            problem = (
                f"{path} has {pieces:,} pieces,"
                f" but the weights have {self.vocab_size:,}; is it cut off, or another model's?"
            )
            if abs(pieces / self.vocab_size - 1) > _MOST_SPARE_SHARE:
                raise NqError(problem)
            console.notice(problem)
        family = self.model_family
        shapes = read_shapes(self.weight_files()).items()
        family.check_shapes(self, {family.our_name(name): shape for name, shape in shapes})

    def _check_agrees(self, setting: str, ours: Any, theirs: Any) -> None:
        if json.dumps(theirs) != json.dumps(ours) and theirs != ours:  # A list is a tuple here.
            raise NqError.at(
                self.weights,
                f"has {setting.partition('.')[2]} {theirs}, but {setting} is {ours}",
                "encoders/from_checkpoint.gin reads any known family and size",
            )


@gin.register
def checkpoint_encoder(
    weights: str, revision: str | None = None, lower_case: bool | None = None
) -> Encoder:
    """An Encoder with the family and the dimensions that the checkpoint's config.json gives.

    A binding such as `Encoder.family = @MyBert()` chooses a variant of that family. Without
    `lower_case`, the checkpoint says whether its text is put in lower case.
    """
    (path, config), bound = read_config(weights, revision), gin.get_bindings(Encoder)
    family = bound.get("family", "bert")
    # Parts are built through gin, so that a binding such as Encoder.dropout still applies.
    if isinstance(family, Family):
        with located(path):
            family = dataclasses.replace(family, **family.own_settings(config))
    else:
        kind = find_family(config.get("model_type", family), path)
        with located(path):
            family = gin.get_configurable(kind)(**kind.own_settings(config))
    with located(path):
        settings = family.read_config(config)
    tokenizer = family.tokenizer(lower_case is not False)
    if lower_case is None:
        tokenizer = with_its_casing(tokenizer, weights, revision)
    if isinstance(tokenizer, WordPiece) and gin.get_bindings(WordPiece).get("folds"):
        tokenizer = dataclasses.replace(tokenizer, folds=True)
    if missing := [name for name in _REQUIRED if name not in {*settings, *bound}]:
        raise NqError.at(
            path,
            f"gives no Encoder.{missing[0]}",
            f"is its key in {type(family).__name__}.CONFIG_NAMES?",
        )
    return gin.get_configurable(Encoder)(
        weights=weights,
        revision=revision,
        family=family,
        tokenizer=tokenizer,
        **settings,
    )


@configurable
class Partner(Part):
    """A second encoder, joined to the recipe's own. Both must share one vocabulary."""

    encoder: Encoder
    # "weights" mixes the two checkpoints into one encoder; the others join two encoders' outputs.
    join: Literal["weighted_sum", "concatenation", "product", "weights"] = "weighted_sum"
    share: Probability = 0.2  # the partner's, in "weighted_sum" and "weights"

    def check_beside(self, first: Encoder) -> None:
        if self.encoder.tokenizer != first.tokenizer:
            raise NqError("Partner.encoder needs the same tokenizer as the recipe's encoder")
        join = ("Partner.join", repr(self.join))
        if self.join == "weights" and self.encoder.architecture() != first.architecture():
            raise BadSetting.of(*join, "needs two encoders of the same dimensions")
        if self.join != "concatenation" and self.encoder.hidden_size != first.hidden_size:
            raise BadSetting.of(*join, "needs two encoders of the same width")


@configurable
class Ranker(Part):
    """A small BERT that ranks passages already. It reads each window too, and is trained along.

    Its logit is added to the log-odds that the window holds the answer. It is no Encoder, so that
    ENCODER and the bindings of Encoder leave it alone.
    """

    weights: str = "cross-encoder/ms-marco-MiniLM-L6-v2"
    hidden_size: Count = 384
    num_layers: Count = 6
    num_heads: Count = 12
    intermediate_size: Count = 1536
    vocab_size: Count = 30522

    def beside(self, first: Encoder) -> Encoder:
        shared = ("tokenizer", "dropout", "attention_dropout", "shares_dropout")
        own = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return Encoder(**own, **{name: getattr(first, name) for name in shared})

    def can_help(self, first: Encoder, length: int) -> bool:
        """It reads the same ids. An encoder that is no larger would only be slowed down."""
        own, tokenizer = self.beside(first), first.tokenizer
        is_uncased = isinstance(tokenizer, WordPiece) and tokenizer.lower_case
        can_read = is_uncased and first.vocab_size == own.vocab_size and length <= own.max_positions
        return can_read and first.num_parameters > own.num_parameters

    def check_files_beside(self, first: Encoder, vocabulary: Vocabulary) -> None:
        own = self.beside(first)
        own.check_files()
        if read_shapes(own.weight_files()).get("classifier.weight") != (1, own.hidden_size):
            raise NqError.at(self.weights, "is no ranker, since it has no classifier of one logit")
        for ours, theirs in zip(vocabulary.pieces, own.vocabulary(()).pieces, strict=False):
            if ours != theirs and not theirs.startswith("[unused"):
                raise NqError.at(
                    first.weights,
                    f"has another vocabulary than the ranker {self.weights}",
                    "set Recipe.ranker=None",
                )
