"""For questions over a collection: top-k accuracy, the right page, and where answers were lost."""

import collections
import itertools
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

import regex

from nq.answers.evidence import Answer
from nq.answers.metrics import LOST, Gold
from nq.answers.outputs import short_text
from nq.answers.scoring.text_scores import GoldTexts, TextScores
from nq.data.readers.labelling import PageReader
from nq.data.readers.questions import Retrieved
from nq.data.readers.reading import Source, own_questions_of
from nq.system import console

_DEPTHS = (1, 5, 20, 100)
_TOKEN = regex.compile(r"[\p{L}\p{N}\p{M}]+|[^\p{Z}\p{C}]")
_OUTCOMES = {
    "right": "right",
    "lost-in-retrieval": "lost in retrieval: no retrieved passage has the answer",
    "lost-in-ranking": "lost in ranking: another passage came first",
    "lost-in-reading": "lost in reading: the passage is right, but not the short answer",
    "lost-at-threshold": "lost at the threshold: the answer is right, but withheld",
}
_PAGES = {
    "right-page": "answered from the right page",
    "wrong-page": "answered from another page",
    "withheld-right-page": "withheld, with the right page first",
    "withheld-wrong-page": "withheld, with another page first",
}


def retrieval_figures(
    source: Source, gold: Gold, texts: GoldTexts, answers: Mapping[int, Answer]
) -> dict[str, float]:
    """Shares of the questions that have an answer. Empty if none is over a collection."""
    pages, counts = PageReader(), collections.Counter[str]()
    first_hits, most_passages = [], 0
    for question in itertools.islice(own_questions_of(source), source.max_examples):
        key, answer = question.id, answers.get(question.id)
        if not (question.is_open and texts.get(key) and answer):
            continue
        excerpt, named = pages.read(question.page).excerpt, pages.answer_pages(question)
        assert excerpt
        if isinstance(question.page, Retrieved):
            passages = [passage.text for passage in question.page.passages]
        else:
            passages = [hit.text for hit in excerpt.hits]
        if named and all(given.yes_no for given in question.answers or ()):
            ranks = (rank for rank, hit in enumerate(excerpt.hits, 1) if hit.page.name in named)
            first_hits.append(next(ranks, 0))
        else:
            first_hits.append(_first_hit(passages, texts[key]))
        most_passages = max(most_passages, len(passages))
        is_on_page = bool(answer.long and excerpt.page_at(answer.long).name in named)
        if named:
            is_given = answer.long and max(answer.long_score, answer.short_score) >= 0
            outcome = "right-page" if is_on_page else "wrong-page"
            counts[outcome if is_given else f"withheld-{outcome}"] += 1
        longs = [label.long.words for label in gold.get(key, ()) if label.long]
        if TextScores.of(
            {key: texts[key]}, {key: short_text(excerpt.document, answer)}
        ).exact.item():
            counts["right" if answer.short_score >= 0 else "lost-at-threshold"] += 1
        elif gold.get(key) == (LOST,):
            counts["lost-in-retrieval"] += 1
        elif answer.long in longs if longs else is_on_page:
            counts["lost-in-reading"] += 1
        else:
            counts["lost-in-ranking"] += 1
    if not first_hits:
        return {}
    total = len(first_hits)
    figures: dict[str, float] = {"collection-questions": total}
    for depth in (depth for depth in _DEPTHS if depth <= most_passages):
        figures[f"top-{depth}-accuracy"] = sum(0 < place <= depth for place in first_hits) / total
    figures |= {name: counts[name] / total for name in _OUTCOMES}
    if with_page := sum(counts[name] for name in _PAGES):
        figures["page-questions"] = with_page
        figures |= {name: counts[name] / with_page for name in _PAGES}
    return figures


def retrieval_tables(figures: Mapping[str, float]) -> str:
    def table(titles: Mapping[str, str], count: str, heading: str) -> str:
        total = figures[count]
        rows = [
            [title, round(figures[name] * total), figures[name]] for name, title in titles.items()
        ]
        return console.table(rows, [heading.format(total), "questions", "share"])

    depths = {f"top-{k}-accuracy": f"top-{k} accuracy of retrieval" for k in _DEPTHS}
    titles = _OUTCOMES | {name: title for name, title in depths.items() if name in figures}
    parts = [table(titles, "collection-questions", "Over a collection, {:,} with an answer")]
    if "page-questions" in figures:
        parts.append(table(_PAGES, "page-questions", "{:,} that name their page"))
    return "\n\n".join(parts)


def _first_hit(passages: Iterable[str], answers: Sequence[str]) -> int:
    """The rank of the first passage that has an answer's tokens in a row, as DPR counts; or 0."""
    sought = list(map(_tokens, answers))
    for rank, text in enumerate(map(_tokens, passages), 1):
        if any(answer in text for answer in sought):
            return rank
    return 0


def _tokens(text: str) -> str:
    tokens = _TOKEN.findall(unicodedata.normalize("NFD", text))
    return " ".join(["", *map(str.lower, tokens), ""])
