"""XLM-R (arXiv 1911.02116): RoBERTa's layers, with one vocabulary for a hundred languages."""

from typing import ClassVar

from nq.config.parts import configurable
from nq.data.windowing import _conversions
from nq.data.windowing.tokenizer_json import UnigramJson
from nq.data.windowing.tokenizers import Tokenizer
from nq.modeling.families.roberta import RobertaFamily


@configurable
class XlmRobertaPieces(UnigramJson):
    MADE_FROM: ClassVar = {"sentencepiece.bpe.model": _conversions.xlm_roberta_files}
    OPENING = ("<s>",)
    SEPARATOR = ("</s>", "</s>")
    CLOSING = ("</s>",)


@configurable
class XlmRobertaFamily(RobertaFamily):
    MODEL_TYPE = "xlm-roberta"
    CLASS_NAME = "XLMRoberta"
    WEIGHT_PREFIX = "roberta"

    def tokenizer(self, lower_case: bool) -> Tokenizer:
        return XlmRobertaPieces()
