"""A labelling that goes by where the answer is, and not by the gold candidate alone."""

import dataclasses
from collections.abc import Sequence

from nq.config.parts import Part, configurable
from nq.data.records.labels import PageGold, WindowGold
from nq.data.windowing.windows import Window


@configurable
class AnswerLabels(Part):
    """No window that shows the answer is a negative, and none that lacks it is a positive."""

    def views(self, gold: PageGold, windows: Sequence[Window]) -> dict[Window, WindowGold | None]:
        """What to teach for each window that is no negative. None leaves it out of training."""
        candidates = gold.page.example.candidates
        long = candidates.span(gold.candidate)
        own, related = {}, {}  # The related are its rows, or the table or list around it.
        for window in windows:
            if view := gold.in_window(window):
                own[window] = view
            elif window.candidate not in (None, gold.candidate):
                other = candidates.span(window.candidate)
                if long.contains(other) or other.contains(long):
                    as_gold = dataclasses.replace(gold, candidate=window.candidate)
                    related[window] = as_gold.in_window(window) or WindowGold()
        most = max((len(view.visible_shorts) for view in own.values()), default=0)
        if not most:  # No window shows a span, so the first stands for the whole candidate.
            return dict.fromkeys(own | related) | dict(list(own.items())[:1])
        views: dict[Window, WindowGold | None] = {}
        for window, view in (own | related).items():
            shown = len(view.visible_shorts)
            # On sliding windows, a head may point at the opening tag wherever the span is.
            has_tag = window.candidate is None and view.has_long_start
            if (shown == most and window in own) or has_tag:
                views[window] = view
            elif shown:
                views[window] = None
        return views
