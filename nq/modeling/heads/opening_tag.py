"""The head that finds a long answer by its opening tag."""

from typing import ClassVar

import numpy as np

from nq.answers.window_scores import IMPOSSIBLE, Axes, PageLongs, PageScores
from nq.config.parts import affects_prediction, configurable
from nq.data.records.labels import Targets, WindowGold
from nq.data.windowing.windows import Role
from nq.data.words import ranges
from nq.modeling.heads.base import Head
from nq.modeling.heads.logits import Features, Layers, Logits, MakeDense, cross_entropy, masked
from nq.modeling.lazy import Layer, Tensor


@configurable
class OpeningTagHead(Head):
    """Points at a short span, and at the opening tag of the long answer. [CLS] means no answer."""

    # True counts a window with the short answer but not the opening tag as empty.
    short_needs_tag: bool = False
    # False lets any position win, and answers with the innermost candidate around it.
    candidate_starts_only: bool = affects_prediction(True)

    OUTPUTS: ClassVar[Axes] = {"long": 0}

    def targets(self, gold: WindowGold) -> Targets:
        shorts = [span for span in gold.shorts[: self.spans.gold_spans] if span]
        if not gold.has_long_start and (self.short_needs_tag or not shorts):
            gold, shorts = WindowGold(), []
        long_start = gold.long[0] if gold.has_long_start else 0
        return self.make_targets(gold.type_given(shorts), shorts, long_start=long_start)

    def make_layers(self, dense: MakeDense, width: int) -> dict[str, Layer]:
        return super().make_layers(dense, width) | {"long_outputs": dense(1)}

    def call(self, layers: Layers, hidden: Tensor, features: Features) -> Logits:
        long = layers["long_outputs"](hidden)[..., 0]  # [batch, length]
        return super().call(layers, hidden, features) | {"long": masked(long, features, Role.REAL)}

    def loss(self, logits: Logits, features: Features) -> Tensor:
        short = self.spans.loss(logits, features) / 2  # the mean of start and end
        long = cross_entropy(logits["long"], features["long_start"])
        return (short + long + self.type_loss(logits, features)) / (3 if self.types else 2)

    def score_longs(self, page: PageScores) -> PageLongs:
        table, pairs, by_place = page.table, page.table.pairs, page.outputs.joined("long")
        if self.candidate_starts_only:
            opens_here = pairs.firsts == pairs.starts
            logits = np.where(opens_here, by_place[pairs.firsts], IMPOSSIBLE)
        else:
            sizes = pairs.stops - pairs.starts
            numbers = np.arange(len(sizes)).repeat(sizes)
            innermost = np.full(len(by_place), -1)  # Parents come first, so it is the last pair.
            np.maximum.at(innermost, ranges(pairs.starts, sizes), numbers)
            logits, is_inside = np.full(len(sizes), IMPOSSIBLE), innermost >= 0
            np.maximum.at(logits, innermost[is_inside], by_place[is_inside].astype(float))
        totals = table.log_sum_exp(by_place)[pairs.windows]
        return PageLongs(logits, by_place[table.cls_places], np.exp(logits - totals))
