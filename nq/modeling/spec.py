"""An encoder's settings, as its family and its layers read them.

They lie below both, so that `Encoder` can import the families and those can import the layers.
"""

import abc
import dataclasses
from typing import Any, Literal

from nq.config.parts import BelowOne, Count, Part, Phase, Positive, new_setting
from nq.data.windowing.tokenizers import Tokenizer, WordPiece
from nq.system.errors import BadSetting, NqError


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncoderSpec(Part, abc.ABC):
    """In gin, each of these is `Encoder.NAME`."""

    weights: str  # a name on Hugging Face, or a folder laid out like one
    revision: str | None = None
    tokenizer: Tokenizer = WordPiece()
    family: Any = "bert"  # Encoder gives its type. It is here to keep its place in config.gin.
    hidden_size: Count
    num_layers: Count
    num_heads: Count
    intermediate_size: Count
    embedding_size: Count | None = None  # ALBERT's embeddings are narrower than its layers.
    vocab_size: Count = 30522
    max_positions: Count = 512
    type_vocab_size: Count = 2
    activation: Literal["gelu", "gelu_new", "relu"] = "gelu"  # gelu_new is the tanh form.
    norm_epsilon: Positive = 1e-12
    initializer_range: Positive = 0.02
    dropout: BelowOne = 0.1
    attention_dropout: BelowOne = 0.1
    # False draws each row's own masks. That is slower, and they then depend on the batch's plan.
    shares_dropout: bool = new_setting(True, Phase.TRAINING)
    first_layers: Count | None = new_setting(None, Phase.TRAINING)  # leaves out all the others
    vocabulary_dir: str | None = new_setting(None, Phase.NONE)  # in place of that of `weights`

    def check(self) -> None:
        if self.hidden_size % self.num_heads:
            raise NqError("Encoder.num_heads must divide Encoder.hidden_size")
        if self.depth > self.num_layers:
            raise BadSetting.of(
                "Encoder.first_layers", str(self.depth), f"{self.weights} has {self.num_layers}"
            )

    @property
    @abc.abstractmethod
    def model_family(self) -> Any:
        """Its `Family`, from which a family's layers also read their own settings."""

    @property
    def first_position(self) -> int:
        return self.model_family.FIRST_POSITION

    @property
    def depth(self) -> int:
        """The number of layers that are run."""
        return self.first_layers or self.num_layers

    @property
    def distinct_layers(self) -> int:
        return 1 if self.model_family.SHARES_LAYERS else self.depth
