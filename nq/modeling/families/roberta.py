"""RoBERTa (arXiv 1907.11692): BERT's layers, with a byte-level vocabulary."""

from collections.abc import Mapping
from typing import Any, ClassVar

from nq.config.parts import configurable
from nq.data.windowing.tokenizers import BytePairs, Tokenizer
from nq.modeling.families.bert import BertFamily
from nq.system.errors import NqError


@configurable
class RobertaFamily(BertFamily):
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
