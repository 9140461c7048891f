"""All the figures for files of predictions, by position and as text, as a dictionary and tables."""

import collections
import contextlib
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from nq.answers.evidence import Answer
from nq.answers.metrics import (
    PRECISION_TARGETS,
    AnswerOutcomes,
    Gold,
    Label,
    f1,
    has_long,
    has_short,
    nq_eval_figures,
)
from nq.answers.outputs import text_answers
from nq.answers.scoring import intervals
from nq.answers.scoring.intervals import TRAINED_ON_KEYS
from nq.answers.scoring.predictions import (
    NoGold,
    Predictions,
    check_overlap,
    read_gold,
    read_positions_or_texts,
)
from nq.answers.scoring.retrieval_scores import retrieval_figures, retrieval_tables
from nq.answers.scoring.stored_answers import as_answered
from nq.answers.scoring.text_files import read_gold_by_id
from nq.answers.scoring.text_scores import (
    GoldTexts,
    TextScores,
    read_gold_texts,
    text_figures,
    text_table,
)
from nq.data.example import Annotation, Example, OwnId
from nq.data.readers.questions import own_id
from nq.data.readers.reading import Source, own_questions_of, read_examples
from nq.system import console
from nq.system.errors import NqError, located

ANSWER_TYPES = ("long-only", "one-span", "several-spans", "yes-no")
_TITLES = {
    "long-f1": "long, by nq_eval",
    "short-f1": "short, by nq_eval",
    "pooled-nq-eval-f1": "pooled, by nq_eval's counts",
    "kaggle-f1": "pooled, by Kaggle's rule",
}
Figures = dict[str, float]


def evaluate_files(source: Source, paths: Sequence[str]) -> Figures:
    """Of the first file, and how it differs from any second one."""
    gold_texts = read_gold_texts(source) or _gold_by_id(source)
    read = {path: read_positions_or_texts(path, gold_texts) for path in paths}
    placed = {path: file for path, file in read.items() if isinstance(file, Predictions)}
    texts = {path: file.by_id for path, file in read.items() if not isinstance(file, Predictions)}
    source = as_answered(source, (file.by_id for file in placed.values()))

    def trained_on(gold: Mapping[int, object]) -> Figures:
        counts = (len(read[path].trained_on & gold.keys()) for path in paths)
        return {key: count for key, count in zip(TRAINED_ON_KEYS, counts, strict=False) if count}

    if not gold_texts:
        gold = read_gold(source)
        if texts:
            raise NqError.at(
                next(iter(texts)),
                f"holds answers as text, but {source} has only positions",
                "score predictions.json or submission.csv",
            )
        return evaluate(gold, *(placed[path] for path in paths)) | trained_on(gold)
    figures: Figures = {}
    if placed and not (source.own_paths and all(own.page for own in own_questions_of(source))):
        raise NqError.at(
            next(iter(placed)),
            f"holds answers by position, but {source} has questions with no page",
            "score answers.json, or give the same --collection as to nq.predict",
        )
    gold = {}
    if not texts:
        with contextlib.suppress(NoGold):  # Answers that are in no page still count as text.
            gold = read_gold(source)
            figures = evaluate(gold, *(placed[path] for path in paths))
    for path, answers in texts.items():
        for asked in own_questions_of(source) if answers.keys() - gold_texts.keys() else ():
            by_text = own_id(None, asked.text, "")  # An answer with no id goes by its question.
            if by_text in answers and not (asked.id in answers or by_text in gold_texts):
                answers[asked.id] = answers.pop(by_text)
        check_overlap(path, answers, gold_texts, "count as wrong")
    for path, predictions in placed.items():
        with located(path):
            texts[path] = _as_texts(source, answers_of(predictions))
    if len(placed) == len(paths):
        figures |= retrieval_figures(source, gold, gold_texts, answers_of(placed[paths[0]]))
    scores = (TextScores.of(gold_texts, texts[path]) for path in paths)
    return figures | text_figures(*scores) | trained_on(gold_texts)


def _gold_by_id(source: Source) -> dict[int, tuple[str, ...]]:
    found = (item for path in source.paths for item in read_gold_by_id(path).items())
    return dict(itertools.islice(found, source.max_examples))


def evaluate(gold: Gold, predictions: Predictions, other: Predictions | None = None) -> Figures:
    judged = predictions.judge(gold)
    given = judged.at(predictions.threshold)
    figures = {"examples": len(gold), **nq_eval_figures(judged), **given.f1_scores()}
    figures |= intervals.interval_figures(
        given, other.judge(gold).at(other.threshold) if other else None
    )
    return figures | _by_type(gold, given)


def tables(figures: Mapping[str, float]) -> str:
    parts = []
    if "examples" in figures:
        parts.append(_position_tables(figures))
    if "questions" in figures:
        parts.append(text_table(figures))
    if "collection-questions" in figures:
        parts.append(retrieval_tables(figures))
    return "\n\n".join(parts)


def _position_tables(figures: Mapping[str, float]) -> str:
    given = [
        [title, figures[name], intervals.shown(figures, name)] for name, title in _TITLES.items()
    ]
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
        if figures[f"{name}-examples"]
    ]

    def table(rows: list, title: str, *headers: str) -> str:
        """Without any column that is empty."""
        headers = (intervals.header(title, figures), *headers)
        kept = [n for n in range(len(headers)) if any(row[n] is not None for row in rows)]
        return console.table([[row[n] for n in kept] for row in rows], [headers[n] for n in kept])

    parts = [
        table(given, f"As given, {figures['examples']:,} questions", "F1", "95% interval"),
        table(best, "nq_eval at the best threshold", *curve_headers),
        table(by_type, "nq_eval by gold type", "questions", "long F1", "short F1"),
        f"Left blank: {figures['no-answer-left-blank']:,} of the"
        f" {figures['no-answer-examples']:,} questions with no answer.",
    ]
    if "long-f1-difference" in figures:
        parts.append(intervals.difference_table(figures, _TITLES, "F1"))
    parts.append(
        "Kaggle's scorer is not public. Its figure here assumes that gold needs two annotators,\n"
        "and that one span of a several-span answer is enough."
    )
    return "\n\n".join(filter(None, parts))


def score_rows(named: Mapping[str, AnswerOutcomes], questions_trained_on: int = 0) -> str:
    """A line of F1s for each of several systems."""
    keys = ("long-f1", "short-f1", "kaggle-f1")
    rows = [[name, *map(judged.f1_scores().get, keys)] for name, judged in named.items()]
    title = intervals.label_trained_on("", questions_trained_on)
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
    kinds = (_short_type(label) for label in labels if label.has_short)
    return collections.Counter(kinds).most_common(1)[0][0]


def _short_type(label: Label) -> str:
    if label.yes_no != "NONE":
        return "yes-no"
    return "one-span" if len(label.shorts) == 1 else "several-spans"


def _as_texts(source: Source, answers: Mapping[int, Answer]) -> dict[int, str]:
    return {OwnId(row.id): row.answer for row in text_answers(source, answers)}


def text_scores(source: Source, gold: GoldTexts, answers: Mapping[int, Answer]) -> TextScores:
    return TextScores.of(gold, _as_texts(source, answers))


def as_words(
    pages: Source, runs: Sequence[Mapping[int, Answer]]
) -> tuple[GoldTexts, list[dict[int, str]]]:
    """The gold and each run's answers in the pages' words, for questions with no other text."""

    def text(page: Example, answer: Annotation | Answer) -> str:
        if answer.yes_no != "NONE":
            return answer.yes_no
        return " ".join(word for span in sorted(answer.shorts) for word in page.words[slice(*span)])

    gold: dict[int, list[str]] = {}
    texts: list[dict[int, str]] = [{} for _ in runs]
    for page in read_examples(pages):
        labels = page.annotations if page.label.has_short else None
        gold[page.example_id] = [text(page, label) for label in labels or ()]
        if page.is_answer_lost:  # A blank is not right.
            gold[page.example_id] = ["\0"]
        for own, by_id in zip(texts, runs, strict=True):
            answer = by_id[page.example_id]
            own[page.example_id] = text(page, answer) if answer.short_score >= 0 else ""
    return gold, texts


def answers_of(predictions: Predictions) -> dict[int, Answer]:
    """Only whether each is given counts. The long answer shows whether it is for the page."""
    return {
        key: Answer(
            long=given.label.long and given.label.long.words,
            long_score=0 if given.long_score >= predictions.threshold else -1,
            shorts=tuple(place.words for place in given.label.shorts if place.words),
            cut=given.cut,
            yes_no=given.label.yes_no,
            short_score=0 if given.short_score >= predictions.threshold else -1,
        )
        for key, given in predictions.by_id.items()
    }
