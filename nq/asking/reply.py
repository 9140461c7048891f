"""An answer as text, and the answers that come after the best one."""

import dataclasses
import textwrap
from collections.abc import Iterator

import msgspec

from nq.answers.confidence import asks_yes_or_no
from nq.answers.decide import VETOED, Decider
from nq.answers.evidence import Answer, Evidence
from nq.answers.outputs import deciding_words
from nq.data.documents.document import Document
from nq.data.documents.passages import passage
from nq.data.example import hull
from nq.system.console import rounded_score
from nq.system.errors import printable


@dataclasses.dataclass(frozen=True)
class Reply:
    """An answer is None if its score is below 0, which is the model's threshold."""

    question: str
    short_answer: str | None
    long_answer: str | None
    marked_long_answer: str | None  # with the short one between [[ and ]]
    short_score: float
    long_score: float
    passage: str | None = None  # the same, but of a big table or list only the rows that matter
    source: str | None = None  # the page's path
    heading: str | None = None  # of the answer's section, or else the page's title
    # These three are of the short answer or, if there is none, of the long one.
    probability: float | None = None  # that it is right; None if the model is not calibrated
    start: int | None = None  # in str(document), which --show_page prints
    end: int | None = None
    long_probability: float | None = None
    alternatives: tuple["Reply", ...] = ()  # the next best, whatever their scores
    page_number: int | None = None  # in a PDF, from 1
    reason: str | None = None  # why the answer is missing or unsafe, if nq knows
    id: str | None = None  # the question's, if its file or row has one
    lacks_verdict: bool = False  # It asks for a yes or a no, and only `passage` marks what decides.
    unsure: tuple["Reply", ...] = ()  # the best passages, if the answer is withheld

    @classmethod
    def of(cls, question: str, document: Document, answer: Answer) -> "Reply":
        return cls._of(question, document, answer, answer.short_score >= 0, answer.long_score >= 0)

    @classmethod
    def guess(cls, question: str, document: Document, answer: Answer) -> "Reply":
        """Shows the answer whatever its scores."""
        has_short = _has_span(answer) or answer.yes_no != "NONE"
        return cls._of(question, document, answer, has_short, has_long=True)

    @classmethod
    def _of(
        cls, question: str, document: Document, answer: Answer, has_short: bool, has_long: bool
    ) -> "Reply":
        long = answer.long if has_long else None
        shorts, yes_no = (answer.shorts, answer.yes_no) if has_short else ((), "NONE")
        text = answer.cut_from("; ".join(map(document.text, sorted(shorts))))
        short = yes_no if yes_no != "NONE" else text
        span = hull(shorts) if shorts else long
        start, end = (span and document.offsets(span)) or (None, None)
        if shorts and answer.cut and start is not None and end is not None:
            start, end = start + answer.cut[0], end - answer.cut[1]
        deciding = deciding_words(question, document, answer)
        return cls(
            question=question,
            short_answer=short or None,
            long_answer=document.text(long) if long else None,
            marked_long_answer=document.text(long, shorts) if long else None,
            short_score=answer.short_score,
            long_score=answer.long_score,
            # A span that is not given still shows which row was read.
            passage=passage(document, long, deciding or answer.shorts, deciding or shorts)
            if long
            else None,
            heading=document.heading(span.start) if span else None,
            probability=answer.short_probability if short else answer.long_probability,
            start=start,
            end=end,
            long_probability=answer.long_probability,
            page_number=document.page_number(span.start) if span else None,
            lacks_verdict=bool(long and not short) and asks_yes_or_no(question),
        )

    def __str__(self) -> str:
        lines = [f"Question: {self.question}"]
        if self.short_answer or self.long_answer:
            lines += self._answer_lines()
            lines += [f"Do not rely on it: {self.reason}."] if self.reason else []
        elif self.reason:
            lines.append(f"No answer: {self.reason}.")
        elif self.long_probability is None:
            lines.append(f"The page has no answer{_shown_score(self.long_score)}.")
        else:
            lines.append(
                f"No answer (the best passage has probability {self.long_probability:.2f})."
            )
        label = "Unsure, so check it:" if self.unsure else "Next best:"
        for other in self.alternatives or self.unsure:
            lines += [label, textwrap.indent("\n".join(other._answer_lines()), "  ")]
        return printable("\n".join(lines))

    def _answer_lines(self) -> list[str]:
        long = self.passage or self.marked_long_answer
        lines = [
            self._answer_line(
                "Short answer", self.short_answer, self.short_score, self.probability
            ),
            self._answer_line("Long answer", long, self.long_score, self.long_probability),
        ]
        if self.lacks_verdict:
            lines[0] = "Yes or no: nq gives no verdict. Read the marked words."
        page = f"page {self.page_number}" if self.page_number else None
        where = [self.source, page, self.heading and f'under "{self.heading}"']
        if any(where):
            lines.append(f"Source: {', '.join(filter(None, where))}")
        return lines

    def _answer_line(
        self, label: str, text: str | None, score: float, probability: float | None
    ) -> str:
        if self.long_probability is None:  # The model is not calibrated.
            label += _shown_score(score)
        elif text and probability is not None:
            label += f" (probability {probability:.2f})"
        gap = "\n" if text and "\n" in text else " "
        return f"{label}:{gap}{text or 'none'}"


def _shown_score(score: float) -> str:
    """An answer that is missing or forbidden has only a stand-in for one."""
    return f" (score {rounded_score(score, 1)})" if score > VETOED / 2 else ""


def answers_after(best: Answer, evidence: Evidence, decider: Decider) -> Iterator[Answer]:
    """Each is the best of what is left, and can be right only if those before it are wrong."""
    last, left = best, 1.0
    has_spans = bool(evidence.shorts)
    while evidence.longs and (evidence := _without(last, evidence)).longs:
        if has_spans and not evidence.shorts:  # The other passages were only ranked.
            return
        (answer,) = decider.decide([evidence])
        if (before := _probability(last)) is not None:
            left = max(0.0, left - before)
            scaled = {
                name: min(before, left * value)
                for name in ("short_probability", "long_probability")
                if (value := getattr(answer, name)) is not None
            }
            if _has_span(answer):  # Several answers can share a passage.
                scaled.pop("long_probability", None)
            answer = msgspec.structs.replace(answer, **scaled)
        yield (last := answer)


def _has_span(answer: Answer) -> bool:
    """Whether it has a short span, of any score, that no rule forbids."""
    return bool(answer.shorts) and answer.short_score > VETOED / 2


def _probability(answer: Answer) -> float | None:
    return answer.short_probability if _has_span(answer) else answer.long_probability


def _without(answer: Answer, evidence: Evidence) -> Evidence:
    """Without the answer's spans and any that say the same or, if it has none, its passage."""
    longs, shorts = evidence.longs, evidence.shorts
    taken = answer.shorts if _has_span(answer) else [answer.long or longs[0].candidate.span]
    said = {short.text.lower() for short in shorts if short.spans == taken}
    shorts = tuple(
        short
        for short in shorts
        if short.text.lower() not in said
        and not any(span.overlaps(given) for span in short.spans for given in taken)
    )
    if not _has_span(answer):
        longs = tuple(long for long in longs if not long.candidate.span.overlaps(taken[0]))
    return msgspec.structs.replace(evidence, longs=longs, shorts=shorts)
