"""Segmenters whose windows do not slide forward, as a user's own may not."""

import dataclasses
import random
from typing import Literal

from nq.config.parts import configurable
from nq.data.windowing.segment import MARKS, CandidateWindows, Segmenter, SlidingWindows
from nq.data.windowing.windows import Window

ORDERS = ("reversed", "shuffled", "repeated", "nested", "gaps", "empty", "mixed", "changed", "none")


@configurable
class OddWindows(Segmenter):
    order: Literal[ORDERS]
    marks: bool = False

    def added_tokens(self):
        return MARKS if self.marks else ()

    def windows(self, page, training):
        if self.order == "changed":
            page = dataclasses.replace(page, ids=page.ids[::-1])
        sliding = list(SlidingWindows(stride=11).windows(page, training))
        own = CandidateWindows(stride=9, split=True, neighbours=self.marks, header=3)
        inner = [Window(page, w.start + 1, w.start + 4) for w in sliding if w.start + 4 < w.end]
        empty = [Window(page, piece, piece) for piece in range(0, len(page.ids) + 1, 7)]
        windows = {
            "reversed": sliding[::-1],
            "shuffled": sliding,
            "repeated": sliding * 2,
            "nested": sliding + inner,
            "gaps": inner[::2],
            "empty": empty + sliding[:1],
            "mixed": sliding + list(own.windows(page, training)),
            "changed": sliding,
            "none": [],
        }[self.order]
        if self.order in ("shuffled", "empty", "mixed"):
            random.Random(len(page.ids)).shuffle(windows)
        return iter(windows)
