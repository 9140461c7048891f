"""A user's parts, written with the hooks that the docs show."""

import numpy as np

from nq.answers.combine import Combiner
from nq.answers.window_scores import LongScores
from nq.config.parts import configurable
from nq.data.windowing.segment import Segmenter
from nq.data.windowing.windows import Window
from nq.modeling.heads.opening_tag import OpeningTagHead


@configurable
class FirstWindow(Segmenter):
    def windows(self, page, training):
        yield Window(page, 0, min(len(page.ids), page.room))


@configurable
class LaterIsBetter(OpeningTagHead):
    def read_long(self, window, outputs, spans):
        logits = window.candidates.astype(float)
        return LongScores(logits, 0.0, np.exp(logits) / (1 + np.exp(logits).sum()))


@configurable
class Doubling(Combiner):
    def score(self, answer, opinions):
        return 2 * sum(one.weight * one.score for one in opinions)
