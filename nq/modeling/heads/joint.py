"""The head of BERT-joint (arXiv 1901.08634), where one span gives both answers."""

from typing import Literal

import numpy as np

from nq.answers.window_scores import IMPOSSIBLE, PageLongs, PageScores
from nq.config.parts import configurable
from nq.data.example import AnswerType
from nq.data.records.labels import Positions, Targets, WindowGold
from nq.data.windowing.windows import EVERYWHERE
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

    NEEDS_SPANS = True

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

    def score_longs(self, page: PageScores) -> PageLongs:
        table, spans = page.table, page.spans
        room = table.room_for_spans(inside_candidates=True, on_tags=True)
        possible = table.possible_spans(len(spans.end_logits), room, EVERYWHERE, on_tags=True)
        best_by_start = np.where(possible, spans.logits(EVERYWHERE), 2 * IMPOSSIBLE).max(axis=0)
        logits = table.reduce_inside(np.maximum, best_by_start, empty=2 * IMPOSSIBLE)
        probabilities = table.reduce_inside(np.add, np.exp(spans.start_log_probabilities), empty=0)
        return PageLongs(logits, spans.logits(table.cls_places)[0], probabilities)

    def _target_spans(self, gold: WindowGold) -> list[Positions]:
        if not gold.shorts:
            return [gold.long_text] if gold.long_text else []
        if self.target == "first":
            return [span for span in gold.shorts[: self.spans.gold_spans] if span]
        spans = gold.visible_shorts
        is_whole = len(spans) == len(gold.shorts)
        return [(spans[0][0], max(last for _, last in spans))] if is_whole else []
