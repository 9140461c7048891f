"""The family seam: all that differs between kinds of encoder."""

import abc
import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from nq.config.parts import Part
from nq.data.windowing.tokenizers import Tokenizer
from nq.modeling.lazy import Layer
from nq.modeling.spec import EncoderSpec
from nq.system.errors import NqError

# Whatever the family, nq's files use the weight names of Hugging Face's BERT.
WORD_EMBEDDINGS = "embeddings.word_embeddings.weight"
ENCODER_WEIGHTS = ("embeddings.", "encoder.")  # how the name of each encoder weight starts

_BY_MODEL_TYPE: dict[str, type["Family"]] = {}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Family(Part, abc.ABC):
    """A field of a subclass is a gin setting, and is read from config.json under its own name."""

    MODEL_TYPE: ClassVar[str]  # config.json's model_type, by which the family is found
    CLASS_NAME: ClassVar[str]  # how its classes' names start in transformers
    CONFIG_NAMES: ClassVar[Mapping[str, str]]  # Encoder's settings, and their names in config.json
    # What config.json must say, if it says anything, since the layers can do nothing else.
    FIXED_CONFIG: ClassVar[Mapping[str, Any]] = {}
    WEIGHT_PREFIX: ClassVar[str] = ""  # before a checkpoint's names, if it is not MODEL_TYPE
    # A checkpoint's names and ours, each from the start or from just after a layer's number.
    # Export reads it backwards.
    WEIGHT_NAMES: ClassVar[Mapping[str, str]] = {}
    NEW_WEIGHTS: ClassVar[tuple[str, ...]] = ()  # may be missing from a pretrained checkpoint
    # The layers of our heads that its classes in transformers have too
    EXPORTED_HEADS: ClassVar[tuple[str, ...]] = ("pooler.", "qa_outputs.")
    PAD_ID: ClassVar[int] = 0
    FIRST_POSITION: ClassVar[int] = 0
    HAS_POSITIONS: ClassVar[bool] = True  # position embeddings
    HAS_SEGMENTS: ClassVar[bool] = True  # token type embeddings
    RUNS_IN_INT8: ClassVar[bool] = True  # False if LiteRT lacks one of its operations
    SHARES_LAYERS: ClassVar[bool] = False
    PROJECTS_EMBEDDINGS: ClassVar[bool] = False  # from Encoder.embedding_size to hidden_size

    def __init_subclass__(cls) -> None:
        if "MODEL_TYPE" in vars(cls):
            _BY_MODEL_TYPE[cls.MODEL_TYPE] = cls

    @abc.abstractmethod
    def tokenizer(self, lower_case: bool) -> Tokenizer:
        """Its checkpoints' tokenizer, which also lays out the question and the text."""

    @abc.abstractmethod
    def make_layers(self, encoder: EncoderSpec, vocabulary_size: int, name: str) -> Layer:
        """A Keras layer with the `call` and the `named_weights` of Transformer."""

    @classmethod
    def own_settings(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        """The values that a config.json gives to the family's own fields."""
        names = (field.name for field in dataclasses.fields(cls))
        return {name: config[name] for name in names if name in config}

    @classmethod
    def reader_settings(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        """Any other values of its fields that a question-answering checkpoint needs to answer."""
        return {}

    def read_config(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """The settings of Encoder that a config.json gives."""
        # Quantized weights may have the usual names and shapes, with their scales beside them.
        for name, value in {**self.FIXED_CONFIG, "quantization_config": None}.items():
            if config.get(name, value) != value:
                raise NqError(
                    f"has {name} {config[name]!r}, but {type(self).__name__} needs {value!r}"
                )
        names = self.CONFIG_NAMES.items()
        return {ours: config[theirs] for ours, theirs in names if theirs in config}

    def write_config(self, encoder: EncoderSpec) -> dict[str, Any]:
        values = {theirs: getattr(encoder, ours) for ours, theirs in self.CONFIG_NAMES.items()}
        values = {name: value for name, value in values.items() if value is not None}
        fixed = {"model_type": self.MODEL_TYPE, **self.FIXED_CONFIG}
        return fixed | values | dict(self.settings())

    def projects_embeddings(self, encoder: EncoderSpec) -> bool:
        return self.PROJECTS_EMBEDDINGS

    def our_name(self, name: str) -> str:
        """nq's name for a weight of a pretrained checkpoint."""
        name = name.removeprefix(f"{self.WEIGHT_PREFIX or self.MODEL_TYPE}.")
        for old, new in (("gamma", "weight"), ("beta", "bias")):  # in early checkpoints
            name = re.sub(rf"LayerNorm\.{old}$", f"LayerNorm.{new}", name)
        return _renamed(name, self.WEIGHT_NAMES)

    def exported_name(self, name: str) -> str:
        """The checkpoint's name for one of our encoder's weights, or of EXPORTED_HEADS."""
        if name.startswith("qa_outputs."):
            return name
        backwards = {ours: theirs for theirs, ours in self.WEIGHT_NAMES.items()}
        return f"{self.WEIGHT_PREFIX or self.MODEL_TYPE}.{_renamed(name, backwards)}"

    def check_shapes(self, encoder: EncoderSpec, shapes: Mapping[str, Sequence[int]]) -> None:
        """A quick check of a checkpoint, by our names, before any layer is made."""
        wanted = (encoder.vocab_size, encoder.embedding_size or encoder.hidden_size)
        if tuple(shapes.get(WORD_EMBEDDINGS, ())) != wanted:
            raise NqError.at(encoder.weights, f"has no word embeddings of shape {wanted}")
        last = f"encoder.layer.{encoder.distinct_layers - 1}."
        if not any(name.startswith(last) for name in shapes):
            cure = None
            for name in shapes:
                if re.search(r"\.\d+\.", name) and not name.startswith("encoder.layer."):
                    cure = f"does {type(self).__name__}.WEIGHT_NAMES cover {name}?"
                    break
            raise NqError.at(encoder.weights, f"lacks the weights of its last layer, {last}*", cure)

    def num_parameters(self, encoder: EncoderSpec) -> int:
        """Counts the matrices alone, which is close enough to plan batches, memory and disk."""
        embeddings = encoder.vocab_size * (encoder.embedding_size or encoder.hidden_size)
        return encoder.distinct_layers * self.weights_per_layer(encoder) + embeddings

    def weights_per_layer(self, encoder: EncoderSpec) -> int:
        return encoder.hidden_size * (4 * encoder.hidden_size + 2 * encoder.intermediate_size)

    def scores_per_position(self, encoder: EncoderSpec, length: int) -> float:
        """How many attention scores a head computes for one position, averaged over the layers."""
        return length

    def activations_per_layer(self, encoder: EncoderSpec, length: int) -> float:
        """About how many values a layer keeps for one window's gradient."""
        return length * (12 * encoder.hidden_size + 1.5 * encoder.num_heads * length)


def find_family(model_type: object, where: str) -> type[Family]:
    if not isinstance(model_type, str) or model_type not in _BY_MODEL_TYPE:
        raise NqError.at(
            where,
            f"has the model_type {model_type!r}, but the known families are"
            f" {', '.join(sorted(_BY_MODEL_TYPE))}",
            "docs/extending.md shows how to add one",
        )
    return _BY_MODEL_TYPE[model_type]


def _renamed(name: str, new_names: Mapping[str, str]) -> str:
    """Anchored, so that a block's output.dense is not taken for its attention.output.dense."""
    if not new_names:
        return name
    old_names = "|".join(map(re.escape, sorted(new_names, key=len, reverse=True)))
    pattern = rf"(?:^|(?<=\d\.))(?:{old_names})(?![^.])"
    return re.sub(pattern, lambda match: new_names[match[0]], name)
