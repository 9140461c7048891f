"""DistilBERT (arXiv 1910.01108): half of BERT's layers, with no token types and no pooler."""

from collections.abc import Mapping
from typing import Any, ClassVar

from nq.config.parts import configurable
from nq.modeling.families.bert import BertFamily


@configurable
class DistilBertFamily(BertFamily):
    MODEL_TYPE = "distilbert"
    CLASS_NAME = "DistilBert"
    CONFIG_NAMES: ClassVar[Mapping[str, str]] = {
        "hidden_size": "dim",
        "num_layers": "n_layers",
        "num_heads": "n_heads",
        "intermediate_size": "hidden_dim",
        "vocab_size": "vocab_size",
        "max_positions": "max_position_embeddings",
        "activation": "activation",
    }
    FIXED_CONFIG: ClassVar[Mapping[str, Any]] = {}
    WEIGHT_NAMES: ClassVar[Mapping[str, str]] = {
        "transformer.layer": "encoder.layer",
        "attention.q_lin": "attention.self.query",
        "attention.k_lin": "attention.self.key",
        "attention.v_lin": "attention.self.value",
        "attention.out_lin": "attention.output.dense",
        "sa_layer_norm": "attention.output.LayerNorm",
        "ffn.lin1": "intermediate.dense",
        "ffn.lin2": "output.dense",
        "output_layer_norm": "output.LayerNorm",
    }
    EXPORTED_HEADS = ("qa_outputs.",)
    HAS_SEGMENTS = False
