"""ALBERT (arXiv 1909.11942): narrow embeddings, and one block that is applied at every depth."""

from collections.abc import Mapping
from typing import Any, ClassVar

from nq.config.parts import configurable
from nq.data.windowing.tokenizers import SentencePiece, Tokenizer
from nq.modeling.families.bert import BertFamily


@configurable
class AlbertFamily(BertFamily):
    MODEL_TYPE = "albert"
    CLASS_NAME = "Albert"
    FIXED_CONFIG: ClassVar[Mapping[str, Any]] = {
        "position_embedding_type": "absolute",
        "num_hidden_groups": 1,
        "inner_group_num": 1,
    }
    WEIGHT_NAMES: ClassVar[Mapping[str, str]] = {
        "encoder.albert_layer_groups.0.albert_layers.0": "encoder.layer.0",
        "attention.query": "attention.self.query",
        "attention.key": "attention.self.key",
        "attention.value": "attention.self.value",
        "attention.dense": "attention.output.dense",
        "attention.LayerNorm": "attention.output.LayerNorm",
        "ffn": "intermediate.dense",
        "ffn_output": "output.dense",
        "full_layer_layer_norm": "output.LayerNorm",
    }
    SHARES_LAYERS = True
    PROJECTS_EMBEDDINGS = True

    def tokenizer(self, lower_case: bool) -> Tokenizer:
        return SentencePiece(lower_case=lower_case)
