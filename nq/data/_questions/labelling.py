"""A question and its answers as text to an Example, with a count of how the answers were found."""

import collections
import dataclasses
from collections.abc import Callable, Iterator

from nq.data._questions import offsets
from nq.data._questions.pages import Page, Pages
from nq.data._questions.question import Context, GivenAnswer, OwnQuestion
from nq.data.example import Annotation, Example, Span
from nq.system.errors import NqError, located

_MOST_PLACES = 50  # of one answer, that count as right
_REPORTED = {
    "exact": "found exactly",
    "loose": "found loosely",
    "ambiguous": "ambiguous (found in several places, of which the question chose one)",
    "absent": "absent",
    "yes or no": "yes or no",
    "none": "blank",
}


class Labeller:
    def __init__(self, notice: Callable[[str], None], as_first_release: bool = False) -> None:
        self._notice, self._as_first_release = notice, as_first_release
        self._pages = Pages(as_first_release)
        self._counts: collections.Counter[str] = collections.Counter()

    def example(self, question: OwnQuestion) -> Example:
        """Its annotations are () if none of its answers is in the page, and None if it has none."""
        with located(f"question {question.id.text}"):
            page = self._pages.read(question.page)
            annotations = None if question.answers is None else self._annotations(question, page)
        example = page.document.example(question.text, question.id)
        if self._as_first_release:
            plain = " ".join(question.text.lower().strip(" ?").split())
            example = dataclasses.replace(example, question=plain, written_question=None)
        return dataclasses.replace(example, annotations=annotations)

    def summary(self) -> Iterator[str]:
        counts = self._counts
        if any(counts[name] for name in _REPORTED if name != "none"):
            yield "answers: " + "; ".join(
                f"{counts[name]:,} {_REPORTED[name]}" for name in _REPORTED
            )
        if counts["mended"]:
            yield f"{counts['mended']:,} answer offset(s) missed their text, and were mended"
        if counts["cut"]:
            yield f"{counts['cut']:,} answer(s) cross a blank line; the longest part is their label"

    def _annotations(self, question: OwnQuestion, page: Page) -> tuple[Annotation, ...]:
        """The first is trained on. All count as right."""
        if not question.answers:
            self._counts["none"] += 1
            return (Annotation(),)
        found: list[Annotation] = []
        absent = []
        for answer in (one for one in question.answers if one.is_sought):
            if answer.start is not None:
                found.append(self._at_offset(question, page, answer))
            elif answer.yes_no:
                self._counts["yes or no"] += 1
                passage = page.finder.passage(question.text)
                found += [Annotation(one, (), answer.yes_no) for one in _around(page, passage)]
            elif places := page.finder.places(answer.text, question.text):
                kind = "ambiguous" if places[1:] else "exact" if places[0].is_exact else "loose"
                self._counts[kind] += 1
                spans = (place.span for place in places[:_MOST_PLACES])
                found += [Annotation(one, (span,)) for span in spans for one in _around(page, span)]
            else:
                absent.append(answer.text)
        for text in absent:
            self._counts["absent"] += 1
            fault = "only in a heading of" if page.finder.is_in_heading(text) else "absent from"
            fate = "another is used" if found else "it is scored as text, but not trained on"
            self._notice(
                f"{question.where}: question {question.id.text}: the answer {text!r} is {fault}"
                f" {question.source}; {fate}"
            )
        return tuple(found)

    def _at_offset(self, question: OwnQuestion, page: Page, answer: GivenAnswer) -> Annotation:
        assert isinstance(question.page, Context)
        start = offsets.true_start(question.page.text, answer)
        if not (spans := page.spans_at(start, start + len(answer.text))):
            raise NqError(f"its answer {answer.text!r} holds no word of its paragraph")
        self._counts["mended"] += start != answer.start
        self._counts["cut"] += len(spans) > 1
        short = max(spans, key=lambda span: span.end - span.start)
        return Annotation(_around(page, short)[0], (short,))


def _around(page: Page, span: Span | None) -> list[Span]:
    """The candidates, innermost first."""
    candidates = page.document.candidates
    return [candidates.span(index) for index in candidates.around(span)][::-1] if span else []
