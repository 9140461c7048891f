"""The head that finds long and short answers with one pair of start and end logits."""

from typing import ClassVar

import numpy as np

from nq.answers.window_scores import Axes, PageLongs, PageScores
from nq.config.parts import configurable
from nq.data.records.labels import Targets, WindowGold
from nq.data.windowing.segment import Segmenter
from nq.data.windowing.windows import Role
from nq.modeling.heads.answer_types import FiveTypes, TypeClassifier
from nq.modeling.heads.base import Head
from nq.modeling.heads.logits import Features, Logits, cross_entropy, exists, masked
from nq.modeling.heads.spans import CrossSpans, SpanScorer
from nq.modeling.lazy import Tensor
from nq.system.errors import NqError


@configurable
class BoundaryHead(Head):
    """Masked to candidates' edges, start and end find the long answer; to words', the short one.

    They are trained only where such an answer exists. The types say whether it does.
    """

    spans: SpanScorer = CrossSpans(gold_spans=8)
    types: TypeClassifier = FiveTypes()

    OUTPUTS: ClassVar[Axes] = {"start": 0, "end": 0}

    def check(self) -> None:
        if not self.spans.HAS_END_LOGITS:
            name = type(self.spans).__name__
            raise NqError(f"BoundaryHead needs plain end logits, which {name} does not give")

    def check_segmenter(self, segmenter: Segmenter) -> None:
        if not segmenter.added_tokens():
            raise NqError(
                "BoundaryHead points at a window's marks when a long answer overruns it;"
                " set SlidingWindows.marks or CandidateWindows.neighbours"
            )

    def targets(self, gold: WindowGold) -> Targets:
        shorts, (first, last) = gold.visible_shorts, gold.long
        return self.make_targets(gold.type_given(shorts), shorts, long_start=first, long_end=last)

    def loss(self, logits: Logits, features: Features) -> Tensor:
        start = masked(logits["start"], features, Role.CANDIDATE_START)
        end = masked(logits["end"], features, Role.CANDIDATE_END)
        long = cross_entropy(start, features["long_start"])
        long += cross_entropy(end, features["long_end"])
        short = self.spans.loss(logits, features) * exists(features["short_starts"])
        return long * exists(features["long_start"]) + short + self.type_loss(logits, features)

    def score_longs(self, page: PageScores) -> PageLongs:
        table, pairs = page.table, page.table.pairs
        start, end = page.outputs.joined("start"), page.outputs.joined("end")
        logits = start[pairs.firsts] + end[pairs.lasts]
        totals = np.full(len(table.windows), -np.inf)
        np.logaddexp.at(totals, pairs.windows, logits)
        nulls = start[table.cls_places] + end[table.cls_places]
        return PageLongs(logits, nulls, np.exp(logits - totals[pairs.windows]))
