"""The head of BERT-joint (arXiv 1901.08634), where one span gives both answers."""

from typing import Literal

import numpy as np

from nq.answers.window_scores import IMPOSSIBLE, LongScores, Outputs, SpanScores
from nq.config.parts import configurable
from nq.data.example import AnswerType
from nq.data.records.labels import Positions, Targets, WindowGold
from nq.data.windowing.windows import Window
from nq.modeling.heads.answer_types import FiveTypes, TypeClassifier
from nq.modeling.heads.base import Head
from nq.modeling.heads.logits import Features, Logits
from nq.modeling.heads.spans import NoSpans
from nq.modeling.lazy import Tensor
from nq.system.errors import NqError


@configurable
class JointHead(Head):
    """Points at the short answer, or else the long. The candidate around the span is the long."""

    types: TypeClassifier | None = FiveTypes()
    target: Literal["hull", "first"] = "hull"  # of an answer with several spans

    def check(self) -> None:
        if isinstance(self.spans, NoSpans):
            raise NqError("JointHead finds the long answer by its span, so it cannot take NoSpans")
        if self.spans.PREDICTS_SEVERAL and self.target == "hull":
            name = type(self.spans).__name__
            raise NqError(
                f"{name} cannot learn spans from their hull; set JointHead.target='first'"
            )

    def targets(self, gold: WindowGold) -> Targets:
        spans = self._target_spans(gold)
        return self.make_targets(gold.page_type if spans else AnswerType.NONE, spans)

    def loss(self, logits: Logits, features: Features) -> Tensor:
        total = self.spans.loss(logits, features) + self.type_loss(logits, features)
        return total / (3 if self.types else 2)

    def read_long(self, window: Window, outputs: Outputs, spans: SpanScores) -> LongScores:
        possible = window.possible_spans(spans.logits.shape[1], within=window.candidates)
        best_by_start = np.where(possible, spans.logits, 2 * IMPOSSIBLE).max(axis=1)
        insides = map(window.positions_in, window.candidates)
        logits = np.array([best_by_start[inside].max(initial=2 * IMPOSSIBLE) for inside in insides])
        starts = np.exp(spans.start_log_probabilities)
        probabilities = [starts[window.positions_in(c)].sum() for c in window.candidates]
        return LongScores(logits, float(spans.logits[0, 0]), np.array(probabilities))

    def _target_spans(self, gold: WindowGold) -> list[Positions]:
        if not gold.shorts:
            return [gold.long_text] if gold.long_text else []
        if self.target == "first":
            return [span for span in gold.shorts[: self.spans.gold_spans] if span]
        spans = gold.visible_shorts
        is_whole = len(spans) == len(gold.shorts)
        return [(spans[0][0], max(last for _, last in spans))] if is_whole else []
