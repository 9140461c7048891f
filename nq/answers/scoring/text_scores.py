"""Exact match and token F1, as SQuAD 2.0's official script defines them, but from 0 to 1."""

import collections
import dataclasses
import itertools
import re
import string
from collections.abc import Mapping, Sequence

import numpy as np

from nq.answers.scoring import intervals
from nq.data.readers.finding import shortest_number
from nq.data.readers.questions import NO_ANSWER, Context, Retrieved, Searched
from nq.data.readers.reading import Source, own_questions_of
from nq.system import console

GoldTexts = Mapping[int, Sequence[str]]  # A question that has no answer has no texts.
TITLES = {"exact-match": "exact match", "token-f1": "token F1"}
# Two ways to divide the questions. The first is SQuAD 2.0's HasAns and NoAns.
_DIVISIONS = (
    {"has-answer": "with an answer", "no-answer": "with none"},
    {"yes-no": "yes or no", "other": "others"},
)
_PUNCTUATION = str.maketrans("", "", string.punctuation)
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_ARTICLE = re.compile(r"\b(?:an?|the)\b")


class _Cell(str):
    """An answer from a spreadsheet, which may have dropped or added a number's zeros."""


def read_gold_texts(source: Source) -> dict[int, tuple[str, ...]]:
    """Of the source's own questions. No document is read."""
    gold: dict[int, tuple[str, ...]] = {}
    for question in itertools.islice(own_questions_of(source), source.max_examples):
        if question.answers is None:
            source.reject(question.where, NO_ANSWER)
        else:
            # The field's scripts score these, and know nothing of spreadsheets.
            is_open = (
                isinstance(question.page, Searched | None) and ".json" in question.path.lower()
            )
            is_plain = is_open or isinstance(question.page, Context | Retrieved)
            kind = str if is_plain else _Cell
            gold[question.id] = tuple(
                kind(answer.text) for answer in question.answers if answer.is_scored
            )
    return gold


@dataclasses.dataclass(frozen=True)
class TextScores:
    """Each array has one entry a question."""

    exact: np.ndarray
    f1: np.ndarray
    is_yes_no: np.ndarray
    has_answer: np.ndarray

    @classmethod
    def of(cls, gold: GoldTexts, answers: Mapping[int, str]) -> "TextScores":
        """A missing answer is wrong, even where a blank one would be right."""
        rows = []
        for key, texts in gold.items():
            accepted = list(filter(None, map(_tokens, texts))) or [[]]
            is_yes_no = all(tokens in (["yes"], ["no"]) for tokens in accepted)
            if key in answers:
                given = _tokens(answers[key])
                if any(_is_same_number(text, answers[key]) for text in texts):
                    accepted.append(given)
                best = max(_f1(given, tokens) for tokens in accepted)
                rows.append((given in accepted, best, is_yes_no))
            else:
                rows.append((False, 0.0, is_yes_no))
        exact, f1, yes_no = np.array(rows, float).T
        return cls(exact, f1, yes_no > 0, np.array(list(map(bool, gold.values()))))

    def f1_terms(self) -> dict[str, np.ndarray]:
        """A mean is a ratio too, so the bootstrap of F1 serves."""
        ones = np.ones(len(self.exact))
        columns = zip(TITLES, (self.exact, self.f1), strict=True)
        return {name: np.stack([values, ones], axis=-1) for name, values in columns}

    def f1_scores(self) -> dict[str, float]:
        return {name: float(terms[:, 0].mean()) for name, terms in self.f1_terms().items()}


def text_figures(scores: TextScores, other: TextScores | None = None) -> dict[str, float]:
    found = {"questions": len(scores.exact), **scores.f1_scores()}
    found |= intervals.interval_figures(scores, other)
    masks = (scores.has_answer, ~scores.has_answer, scores.is_yes_no, ~scores.is_yes_no)
    for group, rows in zip(itertools.chain(*_DIVISIONS), masks, strict=True):
        found[f"{group}-questions"] = int(rows.sum())
        if not rows.any():
            continue
        for name, terms in scores.f1_terms().items():
            found[f"{group}-{name}"] = float(terms[rows, 0].mean())
    return found


def text_table(found: Mapping[str, float]) -> str:
    shown = {
        group: title
        for division in _DIVISIONS
        if all(found[f"{group}-questions"] for group in division)
        for group, title in division.items()
    }
    rows = [
        [
            title,
            found[name],
            intervals.shown(found, name),
            *(found[f"{group}-{name}"] for group in shown),
        ]
        for name, title in TITLES.items()
    ]
    groups = [f"{title} ({found[f'{group}-questions']:,})" for group, title in shown.items()]
    headers = [
        intervals.header(f"As text, {found['questions']:,} questions", found),
        "all",
        "95% interval",
        *groups,
    ]
    text = console.table(rows, headers)
    if "exact-match-difference" not in found:
        return text
    return f"{text}\n\n{intervals.difference_table(found, TITLES, 'all')}"


def _is_same_number(gold: str, given: str) -> bool:
    def shortest(text: str) -> str:
        return _NUMBER.sub(
            lambda match: shortest_number(match[0]) or match[0], text.strip("$£€¥% ")
        )

    is_number = isinstance(gold, _Cell) and _NUMBER.fullmatch(gold.strip("-$£€¥% "))
    return bool(is_number) and shortest(gold) == shortest(given.replace("\u2212", "-"))


def _tokens(text: str) -> list[str]:
    return _ARTICLE.sub(" ", text.lower().translate(_PUNCTUATION)).split()


def _f1(given: list[str], gold: list[str]) -> float:
    shared = (collections.Counter(given) & collections.Counter(gold)).total()
    return 2 * shared / (len(given) + len(gold)) if given or gold else 1.0
