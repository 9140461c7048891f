"""A comparison as Markdown tables. Each figure is a mean over a recipe's seeds."""

import dataclasses
import os
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tabulate import tabulate

from nq.answers.scoring import intervals
from nq.answers.scoring.metrics import AnswerOutcomes, nq_eval_figures
from nq.answers.thresholds import KINDS
from nq.experiments.comparisons.entries import Result
from nq.system import files

_TITLE = "nq_eval's F1 as given, with thresholds fitted on dev, and its 95% interval:"


class Score(NamedTuple):
    f1: float
    low: float
    high: float


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    results: Sequence[Result]  # one for each seed

    @property
    def columns(self) -> list[tuple[str, str]]:
        return [(pages, kind) for pages in self.results[0].judged for kind in KINDS]

    def given(self, pages: str) -> list[AnswerOutcomes]:
        return [result.judged[pages].at(0) for result in self.results]

    def scores(self) -> dict[tuple[str, str], Score]:
        """As given, by the pages and the kind of answer."""
        scores = {}
        for pages, kind in self.columns:
            given, key = self.given(pages), f"{kind}-f1"
            f1 = intervals.mean_scores(given)[key]
            scores[pages, kind] = Score(f1, *intervals.intervals(given)[key])
        return scores


def label(name: str, results: Sequence[Result]) -> str:
    known = [f"{count:,} of {pages}" for pages, count in results[0].trained_on.items() if count]
    return f"{name} (trained on {' and '.join(known)})" if known else name


def is_ours(path: str) -> bool:
    """Of results.md, or of the picture beside it."""
    table = os.path.join(os.path.dirname(path), "results.md")
    return files.exists(table) and files.read_bytes(table).startswith(_TITLE.encode())


def markdown(rows: Sequence[Row]) -> str:
    titles = [f"{pages} {kind}" for pages, kind in rows[0].columns]
    costs = ["seeds", "positions", "training, min", "other stages, min", "test, s"]
    parts = [
        _TITLE,
        _table(titles, ([r.name, *(_ranged(*s) for s in r.scores().values())] for r in rows)),
        "nq_eval's F1 at each set's best threshold, and the cost of one run:",
        _table([*titles, *costs], ([row.name, *_best(row), *_costs(row)] for row in rows)),
    ]
    if len(rows) > 1:
        parts += [
            f"nq_eval's F1 as given minus that of {rows[0].name}, paired over the questions:",
            _table(titles, ([row.name, *_differences(row, rows[0])] for row in rows[1:])),
        ]
    return "\n\n".join(parts) + "\n"


def _table(titles: Sequence[str], cells: Iterable[list[str]]) -> str:
    return tabulate(list(cells), ["", *titles], "github", disable_numparse=True)


def _ranged(value: float, low: float, high: float, sign: str = "") -> str:
    return f"{value:{sign}.3f} ({low:{sign}.3f} to {high:{sign}.3f})"


def _best(row: Row) -> list[str]:
    return [
        _mean(
            (nq_eval_figures(r.judged[pages])[f"{kind}-best-threshold-f1"] for r in row.results),
            ".3f",
        )
        for pages, kind in row.columns
    ]


def _costs(row: Row) -> list[str]:
    def total(field: str, is_training: bool, unit: int = 1) -> Iterable[float | None]:
        for result in row.results:
            own = [one for one in result.spent if (one.steps is not None) == is_training]
            values = [getattr(one, field) for one in own]
            yield sum(values) / unit if values and None not in values else None

    return [
        str(len(row.results)),
        _mean(total("positions", True), ",.0f"),
        _mean(total("seconds", True, 60), ".0f"),
        _mean(total("seconds", False, 60), ".0f"),
        _mean((result.test_seconds for result in row.results), ".0f"),
    ]


def _differences(row: Row, first: Row) -> list[str]:
    gaps = (
        intervals.compare(row.given(pages), first.given(pages))[f"{kind}-f1"]
        for pages, kind in row.columns
    )
    return [_ranged(gap.difference, gap.low, gap.high, "+") for gap in gaps]


def _mean(values: Iterable[float | None], style: str) -> str:
    known = [value for value in values if value is not None]
    return format(statistics.fmean(known), style) if known else "-"
