"""RoBERTa (arXiv 1907.11692): BERT's layers, with a byte-level vocabulary."""

from nq.config.parts import configurable
from nq.data.windowing.tokenizers import BytePairs, Tokenizer
from nq.modeling.families.bert import BertFamily


@configurable
class RobertaFamily(BertFamily):
    MODEL_TYPE = "roberta"
    CLASS_NAME = "Roberta"
    PAD_ID = 1
    FIRST_POSITION = 2  # Positions count on from the padding id.

    def tokenizer(self, lower_case: bool) -> Tokenizer:
        return BytePairs()
