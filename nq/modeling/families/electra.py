"""ELECTRA (arXiv 2003.10555): BERT's layers, trained to spot replaced pieces. It has no pooler."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from nq.config.parts import configurable
from nq.modeling.families.bert import BertFamily

if TYPE_CHECKING:
    from nq.modeling.encoders import Encoder


@configurable
class ElectraFamily(BertFamily):
    MODEL_TYPE = "electra"
    CLASS_NAME = "Electra"
    WEIGHT_NAMES: ClassVar[Mapping[str, str]] = {
        "embeddings_project": "encoder.embedding_hidden_mapping_in"
    }
    EXPORTED_HEADS = ("qa_outputs.",)

    def projects_embeddings(self, encoder: "Encoder") -> bool:
        return encoder.embedding_size not in (None, encoder.hidden_size)  # as the small one does

    def write_config(self, encoder: "Encoder") -> dict[str, Any]:
        # Where it is missing, transformers takes 128.
        return {"embedding_size": encoder.hidden_size} | super().write_config(encoder)
