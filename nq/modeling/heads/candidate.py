"""The head for windows that each hold one candidate."""

import numpy as np

from nq.answers.window_scores import PageLongs, PageScores, sigmoids
from nq.config.parts import configurable
from nq.data.records.labels import Targets, WindowGold
from nq.data.windowing.segment import Segmenter
from nq.modeling.heads.answer_types import FiveTypes, TypeClassifier
from nq.modeling.heads.base import Head
from nq.modeling.heads.logits import Features, Logits, exists
from nq.modeling.lazy import Tensor
from nq.system.errors import NqError


@configurable
class CandidateHead(Head):
    """The types say whether the candidate is the long answer. Only real spans have a span loss."""

    types: TypeClassifier = FiveTypes()

    def check_segmenter(self, segmenter: Segmenter) -> None:
        if not segmenter.ONE_CANDIDATE_A_WINDOW:
            raise NqError("CandidateHead judges one candidate a window; use @CandidateWindows()")

    def targets(self, gold: WindowGold) -> Targets:
        return self.make_targets(gold.type_given(gold.visible_shorts), gold.visible_shorts)

    def loss(self, logits: Logits, features: Features) -> Tensor:
        short = self.spans.loss(logits, features) * exists(features["short_starts"])
        return short + self.type_loss(logits, features)

    def score_longs(self, page: PageScores) -> PageLongs:
        log_odds = page.long_log_odds[page.table.pairs.windows]
        return PageLongs(log_odds, np.zeros(len(page.table.windows)), sigmoids(log_odds))
