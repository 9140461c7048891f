"""Chooses a table's cell by its headings as well as by a reader's spans.

A SQuAD reader sees a row or two, and is good at telling which column a question asks for. The row
is better found by the words of its headings, above all in a table of figures.
"""

import collections
import dataclasses
import functools
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from nq.answers.confidence import asks_yes_or_no
from nq.answers.evidence import Evidence, ShortEvidence, candidate_of, round_score, span_text
from nq.data.documents.bm25 import STOP_WORDS, terms_in
from nq.data.documents.outline import Cell, Outline, Row
from nq.data.example import Example, Span, YesNo
from nq.data.words import TAG

# In the reader's logits. docs/results.md says what they were fitted on.
_COLUMN = 2.8  # times how far the reader's best span in the column trails
_SHARED = 5.0  # for the question's terms in a cell's headings and row, by their rarity
_UNASKED_IN_ROW, _UNASKED_IN_COLUMN = 12.0, 3.0  # times the log of a heading's other terms
_TOTAL = 7.0  # A question that names no part means the whole.
_NAMED = 16.0  # at least, for a cell that the question names, whichever rows the reader saw
_NO_COLUMN = 3.0  # off a cell if no word of the question is in its column's headings
_OTHER_YEAR = 25.0  # more than the reader's choice of a column can make up
_MOST_BEHIND = 8.0  # as a cell that the reader did not see

_MOST_ROWS = 100  # that are weighed, besides those that were read
_LISTED = 10  # cells, besides those that were read
_LONGEST_HEADING = 40  # words, in which initials are looked for
_FIGURES = 0.8  # of the cells, in a table of figures
_QUARTERS = ("first|1st", "second|2nd", "third|3rd", "fourth|4th|last")
_SYNONYMS = {
    re.compile(
        r"\b(increas|decreas|ris[ei]|rose\b|gr[eo]w|f[ae]ll\b|declin|differen)\w*"
    ): "change",
    re.compile(r"%|\bpercentage\b"): " percent ",
    **{re.compile(rf"\b({name}) quarter\b"): f"q{n}" for n, name in enumerate(_QUARTERS, 1)},
}
_VERDICTS: dict[str, YesNo] = {
    **dict.fromkeys(("yes", "\u2713", "\u2714", "\u2705"), "YES"),
    **dict.fromkeys(("no", "\u2717", "\u2718", "\u274c"), "NO"),
}
_NEGATION = re.compile(r"\b(not|no|never|without|cannot|lacks?|only|or)\b|n['\u2019]t\b")
_EXACT = re.compile(r"[+#]|\b(to|from|into)\b")
_PLAIN_WORDS = "can could i we you my any there come get use offer support available allow possible"
_ASIDE = re.compile(r"\([^()]*\)")  # a unit or a note's mark, which questions leave out
_YEAR = re.compile(r"\b(?:19|20)\d\d\b")
_NUMBER = re.compile(r"[^A-Za-z]*\d[^A-Za-z]*")


class _Match(NamedTuple):
    shared: frozenset[str]  # the question's terms that a text has
    unasked: int  # how many of the text's own the question lacks


@dataclasses.dataclass(frozen=True)
class _Value:
    cell: Cell
    text: str
    in_row: frozenset[str]  # the question's terms, in its row and its groups
    in_column: frozenset[str]
    fit: float  # of its own headings
    is_row_named: bool  # The question has all of its row's heading.
    is_total: bool
    is_of_another_year: bool  # Its headings give a year, but none of the question's.
    span: ShortEvidence | None  # the reader's best in it

    @property
    def shared(self) -> frozenset[str]:
        return self.in_row | self.in_column

    @property
    def is_blank(self) -> bool:
        return not any(map(str.isalnum, self.text))


def with_cells(evidence: Evidence, example: Example) -> Evidence:
    """In each table of figures, the best cell takes the score of the reader's best span.

    If that cell is blank, or of another year than the question's, the table gives no short answer.
    In any table, a cell that says yes or no answers the yes/no question that names it.
    """
    tables = {
        around.span
        for short in evidence.shorts
        for around in short.within
        if around.tag == "<Table>"
    }
    shorts = list(evidence.shorts)
    for span in sorted(tables):
        table = _Table(example, span)
        shorts = table.with_verdict(shorts) or table.rescored(shorts)
    shorts.sort(key=lambda short: -short.score)
    return msgspec.structs.replace(evidence, shorts=tuple(shorts))


class _Table:
    """Its rows and cells count words from its opening tag."""

    def __init__(self, example: Example, span: Span) -> None:
        self._example, self._start = example, span.start
        self._words = list(example.words[span.start : span.end])
        tables = Outline(self._words).tables
        self._table = tables[0]
        self._rows = [row for row in tables[0].rows if row.header and len(tables) == 1]
        self._asked, self._years = _terms(example.question), set(_YEAR.findall(example.question))
        self._match = functools.cache(functools.partial(_match, example.question))

    def rescored(self, shorts: list[ShortEvidence]) -> list[ShortEvidence]:
        inside = [short for short in shorts if any(self._holds(row, short) for row in self._rows)]
        values = [value for row in self._likely_rows(inside) for value in self._values(row, inside)]
        read = [value.span for value in values if value.span]
        filled = [value.text for value in values if value.cell.column and not value.is_blank]
        if not read or sum(map(bool, map(_NUMBER.fullmatch, filled))) <= _FIGURES * len(filled):
            return shorts
        best = max(read, key=lambda short: short.score)
        scored = zip(_scores(values, best.score), values, strict=True)
        ranked = sorted(scored, key=lambda pair: -pair[0])
        (top, first), others = ranked[0], [short for short in shorts if short not in inside]
        if first.is_of_another_year:
            return others
        is_told = any(first.in_row - value.in_row for value in values if value.cell.column)
        if not (is_told or (first.is_total and first.is_row_named)):
            return shorts  # No word of the question tells this row from the others.
        if first.is_blank:
            return others if first.in_column else shorts
        if not first.in_column:
            level = best.score - _NO_COLUMN
        else:
            level = max(best.score, _NAMED) if first.is_row_named else best.score
        return others + [
            self._answer(value, best, level + score - top)
            for place, (score, value) in enumerate(ranked)
            if not value.is_blank and (place < _LISTED or value.span)
        ]

    def with_verdict(self, shorts: list[ShortEvidence]) -> list[ShortEvidence] | None:
        """None unless one yes or no is named best, and leaves no word of the question open."""
        question, whole = self._example.question, self._on_page(Span(0, len(self._words)))
        inside = [short for short in shorts if whole.contains(short.spans[0])]
        if not inside or not asks_yes_or_no(question) or _NEGATION.search(question):
            return None
        named = [found for row in self._table.rows for found in self._verdicts(row)]
        most = max((shared for shared, _, _ in named), default=None)
        best = [(verdict, cell) for shared, verdict, cell in named if shared == most]
        if len({verdict for verdict, _ in best}) != 1:
            return None
        (verdict, cell), example = best[0], self._example
        span, first = self._on_page(cell.text), max(inside, key=lambda short: short.score)
        answer = msgspec.structs.replace(
            first,
            spans=(span,),
            cut=None,
            yes_no=verdict,
            text=span_text(example, span),
            within=tuple(candidate_of(example, index) for index in example.candidates.around(span)),
            score=max(first.score, _NAMED),
        )
        return [answer, *(short for short in shorts if short not in inside)]

    def _verdicts(self, row: Row) -> Iterator[tuple[int, YesNo, Cell]]:
        """The row's cells that say yes or no to the question, after how many terms name each."""
        for cell in row.cells[1:]:
            said = _ASIDE.sub("", text := self._text(cell.text)).strip() or text
            if not (verdict := _VERDICTS.get(said.strip("(). \ufe0f").lower())):
                continue
            label, above = self._text(row.cells[0].text), row.column_headings(cell)
            headings = [label, *map(self._text, above)]
            if not self._is_named(label) or (
                row.header and not (above and self._is_named(headings[-1]))
            ):
                continue
            headings += [self._text(group.span) for group in row.open_groups]
            shared = frozenset().union(*(self._match(heading).shared for heading in headings))
            is_negated = _NEGATION.search(" ".join(headings).lower())
            if not is_negated and self._asked <= shared | self._terms_around:
                yield len(shared), verdict, cell

    def _is_named(self, heading: str) -> bool:
        """Whether the question has all of it. "C" is not "C++", nor "PDF to Word" "Word to PDF"."""
        match, question = self._match(heading), self._example.question
        own, asked = (text.lower().replace(" ", "") for text in (heading, question))
        is_exact = own in asked and own + "+" not in asked and own + "#" not in asked
        needs_exact = _EXACT.search(heading.lower()) or re.search(f"{re.escape(own)}[+#]", asked)
        is_whole = bool(match.shared) and not match.unasked
        return is_whole and (is_exact or not needs_exact)

    @functools.cached_property
    def _terms_around(self) -> frozenset[str]:
        """Those of the title, the section, the caption and the first column's heading."""
        words, outline = self._example.words, Outline(list(self._example.words[: self._start]))
        headings = filter(None, (outline.title(self._start), outline.section(self._start)))
        texts = [" ".join(words[start:end]) for start, end in headings]
        texts += [self._text(row.cells[0].text) for row in self._table.top_header]
        caption = self._text(Span(0, self._table.caption_end))
        return _terms(" ".join([*texts, caption, _PLAIN_WORDS]))

    def _likely_rows(self, read: Sequence[ShortEvidence]) -> list[Row]:
        def rank(row: Row) -> tuple[bool, int]:
            text = " ".join(self._text(own.span) for own in (*row.groups, row))
            return any(self._holds(row, short) for short in read), len(self._asked & _terms(text))

        if len(self._rows) <= _MOST_ROWS:
            return self._rows
        return sorted(self._rows, key=rank, reverse=True)[:_MOST_ROWS]

    def _values(self, row: Row, read: Sequence[ShortEvidence]) -> Iterator[_Value]:
        texts = [self._text(cell.text) for cell in row.cells]
        asked, years = self._asked, self._years
        in_row = collections.Counter(term for text in texts for term in asked & _terms(text))
        for cell, text in zip(row.cells, texts, strict=True):
            if not cell.column and _terms(text) <= asked:  # It only repeats the question.
                continue
            place = self._on_page(cell.text)
            span = next((short for short in read if all(map(place.contains, short.spans))), None)
            left, count = list(map(self._text, row.row_headings(cell))), len(row.open_groups)
            groups, own = " ".join(left[:count]), " ".join(left[count:])
            above = " ".join(map(self._text, row.column_headings(cell)))
            of_groups, of_row, of_column = map(self._match, (groups, own, above))
            in_others = {term for term, count in in_row.items() if count > (term in _terms(text))}
            own_years = _YEAR.findall(f"{groups} {own} {above}")
            is_total = "total" in _terms(own) and _terms(own) - asked <= {"total"}
            unasked = 0 if is_total else of_row.unasked if cell.column else 1
            fit = (
                _TOTAL * (is_total or "total" in _terms(above))
                - _UNASKED_IN_ROW * math.log1p(unasked)
                - _UNASKED_IN_COLUMN * math.log1p(of_column.unasked)
            )
            yield _Value(
                cell=cell,
                text=text,
                in_row=of_groups.shared | of_row.shared | in_others,
                in_column=of_column.shared,
                fit=fit,
                is_row_named=bool(of_row.shared) and not unasked,
                is_total=is_total,
                is_of_another_year=bool(years and own_years) and years.isdisjoint(own_years),
                span=span,
            )

    def _answer(self, value: _Value, best: ShortEvidence, score: float) -> ShortEvidence:
        """A cell that was not read has the logits of the best span."""
        short = msgspec.structs.replace(value.span or best, score=round_score(score))
        example, span = self._example, self._on_page(value.cell.text)
        if value.span and not _NUMBER.fullmatch(value.text):
            return short
        within = (candidate_of(example, index) for index in example.candidates.around(span))
        return msgspec.structs.replace(
            short, spans=(span,), cut=None, text=span_text(example, span), within=tuple(within)
        )

    def _holds(self, row: Row, short: ShortEvidence) -> bool:
        return self._on_page(row.span).contains(short.spans[0])

    def _on_page(self, span: Span) -> Span:
        return Span(self._start + span.start, self._start + span.end)

    def _text(self, span: Span) -> str:
        words = self._words[span.start : span.end]
        return " ".join(word for word in words if word[0] != "<" or not TAG.fullmatch(word))


def _scores(values: Sequence[_Value], best: float) -> Iterator[float]:
    behind: dict[int, float] = collections.defaultdict(lambda: _MOST_BEHIND)  # by column
    for value in values:
        if value.span:
            behind[value.cell.column] = min(behind[value.cell.column], best - value.span.score)
    counts = collections.Counter(term for value in values for term in value.shared)
    rarity = {term: math.sqrt(math.log(len(values) / count)) for term, count in counts.items()}
    for value in values:
        shared = math.fsum(map(rarity.__getitem__, value.shared))
        doubt = _COLUMN * behind[value.cell.column] + _OTHER_YEAR * value.is_of_another_year
        yield value.fit + _SHARED * shared - doubt


def _match(question: str, heading: str) -> _Match:
    """Initials count as the words that they stand for, on either side."""
    asked, own = _terms(question), _terms(heading)
    shared, unasked = asked & own, _terms(_ASIDE.sub("", heading)) - asked
    for initials, terms in _initials(heading).items():
        if initials in asked:
            shared, unasked = shared | {initials}, unasked - terms
    for initials in own.intersection(_initials(question)):
        shared, unasked = shared | _initials(question)[initials], unasked - {initials}
    return _Match(shared, len(unasked))


@functools.lru_cache(1 << 14)
def _terms(text: str) -> frozenset[str]:
    text = text.lower()
    for pattern, word in _SYNONYMS.items():
        text = pattern.sub(word, text)
    return frozenset(terms_in(text))


@functools.lru_cache(1 << 12)
def _initials(text: str) -> dict[str, frozenset[str]]:
    """Of each run of three to five words, with and without the small ones, and the run's terms."""
    every = re.findall("[a-z]+", text.lower())[:_LONGEST_HEADING]
    runs = (
        words[start : start + size]
        for words in (every, [word for word in every if word not in STOP_WORDS])
        for size in (3, 4, 5)
        for start in range(len(words) - size + 1)
    )
    return {"".join(word[0] for word in run): _terms(" ".join(run)) for run in runs}
