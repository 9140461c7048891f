"""BERT (arXiv 1810.04805), and the families that share its layers."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from nq.config.parts import configurable
from nq.data.windowing import tokenizers
from nq.data.windowing.tokenizers import BytePairs, SentencePiece, Tokenizer, UnigramJson, WordPiece
from nq.modeling.families.base import Family
from nq.modeling.lazy import Layer
from nq.modeling.spec import EncoderSpec
from nq.system.errors import NqError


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

    def make_layers(self, encoder: EncoderSpec, vocabulary_size: int, name: str) -> Layer:
        from nq.modeling.transformer import Transformer

        return Transformer(encoder, vocabulary_size, name)

    def our_name(self, name: str) -> str:
        # A converted checkpoint may carry the prefix of a related family.
        return super().our_name(re.sub(r"^(bert|roberta|albert)\.", "", name))


@configurable
class RobertaFamily(BertFamily):
    """RoBERTa (arXiv 1907.11692): BERT's layers, with a byte-level vocabulary."""

    MODEL_TYPE = "roberta"
    CLASS_NAME = "Roberta"
    FIXED_CONFIG: ClassVar[Mapping[str, Any]] = {
        **BertFamily.FIXED_CONFIG,
        "type_vocab_size": 1,  # Our text would get a second type, which its tokenizer never gives.
    }
    PAD_ID = 1
    FIRST_POSITION = 2  # Positions count on from the padding id.

    def read_config(self, config: Mapping[str, Any]) -> dict[str, Any]:
        if (padding := config.get("pad_token_id", 1)) != self.FIRST_POSITION - 1:
            raise NqError(
                f"has pad_token_id {padding!r}, but {type(self).__name__} needs"
                f" {self.FIRST_POSITION - 1}"
            )
        return super().read_config({"type_vocab_size": 2, **config})  # transformers' default

    def tokenizer(self, lower_case: bool) -> Tokenizer:
        return BytePairs()


@configurable
class XlmRobertaPieces(UnigramJson):
    MADE_FROM: ClassVar = {"sentencepiece.bpe.model": tokenizers.xlm_roberta_files}
    OPENING = ("<s>",)
    SEPARATOR = ("</s>", "</s>")
    CLOSING = ("</s>",)


@configurable
class XlmRobertaFamily(RobertaFamily):
    """XLM-R (arXiv 1911.02116): RoBERTa's layers, with one vocabulary for a hundred languages."""

    MODEL_TYPE = "xlm-roberta"
    CLASS_NAME = "XLMRoberta"
    WEIGHT_PREFIX = "roberta"

    def tokenizer(self, lower_case: bool) -> Tokenizer:
        return XlmRobertaPieces()


@configurable
class AlbertFamily(BertFamily):
    """ALBERT (arXiv 1909.11942): narrow embeddings, and one block applied at every depth."""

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


@configurable
class DistilBertFamily(BertFamily):
    """DistilBERT (arXiv 1910.01108): half of BERT's layers, with no token types and no pooler."""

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


@configurable
class ElectraFamily(BertFamily):
    """ELECTRA (arXiv 2003.10555): BERT's layers, trained to spot replaced pieces; no pooler."""

    MODEL_TYPE = "electra"
    CLASS_NAME = "Electra"
    WEIGHT_NAMES: ClassVar[Mapping[str, str]] = {
        "embeddings_project": "encoder.embedding_hidden_mapping_in"
    }
    EXPORTED_HEADS = ("qa_outputs.",)

    def projects_embeddings(self, encoder: EncoderSpec) -> bool:
        return encoder.embedding_size not in (None, encoder.hidden_size)  # as the small one does

    def write_config(self, encoder: EncoderSpec) -> dict[str, Any]:
        # Where it is missing, transformers takes 128.
        return {"embedding_size": encoder.hidden_size} | super().write_config(encoder)
