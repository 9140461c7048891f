"""A comparison's scores and their intervals, as a picture."""

import io
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from nq.answers.thresholds import KINDS
from nq.experiments.comparisons.tables import Score

_STYLES = {"dev": ("#8c8c8c", "s", -0.15), "test": ("#1f5fa8", "o", 0.15)}  # colour, mark, shift


def png(scores: Mapping[str, Mapping[tuple[str, str], Score]]) -> bytes:
    """`scores` is by recipe, then by the pages and the kind of answer."""
    figure = Figure(figsize=(9, 1.4 + 0.36 * len(scores)), layout="constrained")
    panels = dict(zip(KINDS, figure.subplots(1, 2, sharey=True), strict=True))
    places, columns = np.arange(len(scores)), next(iter(scores.values()))
    for pages, kind in columns:
        f1, low, high = np.transpose([own[pages, kind] for own in scores.values()])
        colour, mark, shift = _STYLES[pages]
        shift *= len(columns) > len(KINDS)  # Dev alone needs no room for test.
        panels[kind].hlines(places + shift, low, high, colour, linewidth=1)
        panels[kind].plot(f1, places + shift, mark, color=colour, markersize=5, label=pages)
    for kind, panel in panels.items():
        low, high = panel.get_xlim()
        panel.set_xlim(max(0, low), min(1, high))
        panel.set_xlabel(f"nq_eval's {kind} F1 as given, with its 95% interval")
        panel.grid(axis="x", alpha=0.3)
        panel.spines[["top", "right"]].set_visible(False)
    panels["long"].set_yticks(places, list(scores), parse_math=False)
    panels["long"].set_ylim(len(scores) - 0.5, -0.5)
    figure.legend(*panels["long"].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    figure.savefig(picture := io.BytesIO(), format="png", dpi=110)
    return picture.getvalue()
