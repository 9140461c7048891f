"""BERT (arXiv 1810.04805), and its distillations such as MiniLM."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from nq.config.parts import configurable
from nq.data.windowing.tokenizers import Tokenizer, WordPiece
from nq.modeling.families.base import Family
from nq.modeling.lazy import Layer

if TYPE_CHECKING:
    from nq.modeling.encoders import Encoder


@configurable
class BertFamily(Family):
    MODEL_TYPE = "bert"
    CLASS_NAME = "Bert"
    CONFIG_NAMES: ClassVar[Mapping[str, str]] = {
        "hidden_size": "hidden_size",
        "num_layers": "num_hidden_layers",
        "num_heads": "num_attention_heads",
        "intermediate_size": "intermediate_size",
        "embedding_size": "embedding_size",
        "vocab_size": "vocab_size",
        "max_positions": "max_position_embeddings",
        "type_vocab_size": "type_vocab_size",
        "activation": "hidden_act",
        "norm_epsilon": "layer_norm_eps",
    }
    FIXED_CONFIG: ClassVar[Mapping[str, Any]] = {
        "position_embedding_type": "absolute",
        "is_decoder": False,
    }
    WEIGHT_NAMES: ClassVar[Mapping[str, str]] = {"pooler.dense": "pooler"}

    def tokenizer(self, lower_case: bool) -> Tokenizer:
        return WordPiece(lower_case=lower_case)

    def make_layers(self, encoder: "Encoder", vocabulary_size: int, name: str) -> Layer:
        from nq.modeling.transformer import Transformer

        return Transformer(encoder, vocabulary_size, name)

    def our_name(self, name: str) -> str:
        # A converted checkpoint may carry the prefix of a related family.
        return super().our_name(re.sub(r"^(bert|roberta|albert)\.", "", name))
