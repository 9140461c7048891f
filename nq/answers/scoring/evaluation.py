"""All the figures for one file of predictions, as a flat dictionary and as tables."""

import collections
from collections.abc import Mapping, Sequence

import numpy as np

from nq.answers.scoring import intervals, trained_on
from nq.answers.scoring.metrics import (
    PRECISION_TARGETS,
    AnswerOutcomes,
    Gold,
    Label,
    f1,
    has_long,
    has_short,
    nq_eval_figures,
)
from nq.answers.scoring.predictions import Predictions
from nq.system import console

ANSWER_TYPES = ("long-only", "one-span", "several-spans", "yes-no")
_TITLES = {
    "long-f1": "long, by nq_eval",
    "short-f1": "short, by nq_eval",
    "pooled-nq-eval-f1": "pooled, by nq_eval's counts",
    "kaggle-f1": "pooled, by Kaggle's rule",
}
Figures = dict[str, float]


def evaluate(gold: Gold, predictions: Predictions, other: Predictions | None = None) -> Figures:
    judged = predictions.judge(gold)
    given = judged.at(predictions.threshold)
    figures = {"examples": len(gold), **nq_eval_figures(judged), **given.f1_scores()}
    figures |= intervals._figures(given, other.judge(gold).at(other.threshold) if other else None)
    return figures | _by_type(gold, given)


def tables(figures: Mapping[str, float]) -> str:
    def interval(name: str) -> str:
        return f"{figures[f'{name}-low']:.3f} to {figures[f'{name}-high']:.3f}"

    given = [[title, figures[name], interval(name)] for name, title in _TITLES.items()]
    curve = [f"best-threshold{suffix}" for suffix in ("-f1", "-precision", "-recall", "")]
    curve += [f"recall-at-precision>={target}" for target in PRECISION_TARGETS]
    curve_headers = [
        "F1",
        "precision",
        "recall",
        "threshold",
        *(f"R@P={t}" for t in PRECISION_TARGETS),
    ]
    best = [[kind, *(figures[f"{kind}-{name}"] for name in curve)] for kind in ("long", "short")]
    by_type = [
        [
            name,
            figures[f"{name}-examples"],
            *(figures.get(f"{name}-{k}-f1") for k in ("long", "short")),
        ]
        for name in ANSWER_TYPES
    ]

    def table(rows: list, title: str, *headers: str) -> str:
        return console.table(rows, [trained_on.header(title, figures), *headers])

    parts = [
        table(given, f"As given, {figures['examples']:,} questions", "F1", "95% interval"),
        table(best, "nq_eval at the best threshold", *curve_headers),
        table(by_type, "nq_eval by gold type", "questions", "long F1", "short F1"),
        f"Of {figures['no-answer-examples']:,} questions with no answer,"
        f" {figures['no-answer-left-blank']:,} were left blank.",
    ]
    if "long-f1-difference" in figures:
        gaps = [
            [
                title,
                figures[f"{n}-difference"],
                interval(f"{n}-difference"),
                figures[f"{n}-p-value"],
            ]
            for n, title in _TITLES.items()
        ]
        parts.append(
            console.table(gaps, [trained_on.difference_header(figures), "F1", "95% interval", "p"])
        )
    parts.append(
        "Kaggle's scorer is not public. Its figure here assumes that gold needs two annotators,\n"
        "and that one span of a several-span answer is enough."
    )
    return "\n\n".join(parts)


def score_rows(named: Mapping[str, AnswerOutcomes], questions_trained_on: int = 0) -> str:
    """A line of F1s for each of several systems."""
    keys = ("long-f1", "short-f1", "kaggle-f1")
    rows = [[name, *map(judged.f1_scores().get, keys)] for name, judged in named.items()]
    title = trained_on.label("", questions_trained_on)
    return console.table(rows, [title, "nq_eval long F1", "nq_eval short F1", "Kaggle F1"])


def _by_type(gold: Gold, given: AnswerOutcomes) -> Figures:
    types = np.array([answer_type(labels) for labels in gold.values()])
    figures: Figures = {}
    for name in ANSWER_TYPES:
        rows = types == name
        figures[f"{name}-examples"] = int(rows.sum())
        for kind, outcomes in given._asdict().items():
            if outcomes.has_gold[rows].any():
                figures[f"{name}-{kind}-f1"] = f1(outcomes[rows].f1_terms("nq_eval"))
    rows, is_blank = types == "no-answer", ~(given.long.answered | given.short.answered)
    return figures | {
        "no-answer-examples": int(rows.sum()),
        "no-answer-left-blank": int(is_blank[rows].sum()),
    }


def answer_type(labels: Sequence[Label]) -> str:
    """The kind that most annotators gave."""
    if not has_short(labels):
        return "long-only" if has_long(labels) else "no-answer"
    kinds = (
        "yes-no"
        if label.yes_no != "NONE"
        else "one-span"
        if len(label.shorts) == 1
        else "several-spans"
        for label in labels
        if label.has_short
    )
    return collections.Counter(kinds).most_common(1)[0][0]
