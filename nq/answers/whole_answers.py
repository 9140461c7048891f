"""What an answer in a user's own document must be, whichever model found it.

A figure in a cell has its signs, struck-out words are left out, and a mark alone is no answer.
NQ's pages are left as they are, since its annotators chose their spans by other rules.
"""

import itertools
import re
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from nq.answers.evidence import (
    Candidate,
    Evidence,
    LongEvidence,
    ShortEvidence,
    candidate_of,
    span_text,
)
from nq.data.documents.grid import with_signs
from nq.data.example import Example, Span
from nq.data.words import TAG

_LED = ("<Ul>", "<Ol>", "<Dl>")


def with_whole_answers(evidence: Evidence, example: Example) -> Evidence:
    shorts: dict[tuple, ShortEvidence] = {}
    answered, unanswered = set(), set()  # passages, by their best span
    for short in evidence.shorts:
        passage = short.within[-1:]
        spans = tuple(filter(None, (_whole(example, span, short) for span in short.spans)))
        if not spans and short.text.strip() == ":" and passage not in answered:
            unanswered.add(passage)  # It points at what follows, and its other spans are no better.
        if spans and passage not in unanswered:
            answered.add(passage)
            if spans != short.spans:
                text = "; ".join(span_text(example, span) for span in sorted(spans))
                short = msgspec.structs.replace(short, spans=spans, text=text, cut=None)
            shorts.setdefault((spans, short.cut), short)
    longs: dict[Candidate, LongEvidence] = {}
    for long in _with_lists(evidence.longs, example, answered):
        longs.setdefault(long.candidate, long)
    return msgspec.structs.replace(
        evidence, longs=tuple(longs.values()), shorts=tuple(shorts.values())
    )


def rank_together(first: LongEvidence, second: LongEvidence) -> bool:
    """Whether they are a list and the paragraph that announces it, which are no rivals."""
    lead, led = sorted((first.candidate, second.candidate), key=lambda candidate: candidate.span)
    is_pair = lead.tag == "<P>" and led.tag in _LED and lead.span.end == led.span.start
    return is_pair and first.score == second.score


def _whole(example: Example, span: Span, short: ShortEvidence) -> Span | None:
    words, (start, end) = example.words, span
    for struck in _struck(words, short.within[-1].span if short.within else span):
        if struck.start <= start < struck.end:
            start = struck.end
        elif struck.start < end <= struck.end:
            end = struck.start
    text = "".join(itertools.filterfalse(TAG.fullmatch, words[start:end]))
    return with_signs(words, Span(start, end)) if any(map(str.isalnum, text)) else None


def _struck(words: Sequence[str], passage: Span) -> list[Span]:
    """Each is between two pairs of tildes."""
    shape = "".join("~" if word == "~" else "w" for word in words[passage.start : passage.end])
    found = re.finditer("~~w+~~", shape)
    return [Span(passage.start + match.start(), passage.start + match.end()) for match in found]


def _with_lists(
    longs: Sequence[LongEvidence], example: Example, answered: set[tuple]
) -> Iterator[LongEvidence]:
    """A list ranks with the paragraph that announces it, as "Each walker must bring:" does."""
    for long in longs:
        end = long.candidate.span.end
        around = list(example.words[end - 2 : end + 1])
        if (long.candidate,) in answered:
            yield long
        if around[:2] == [":", "</P>"] and around[-1] in _LED:
            for index in np.flatnonzero(example.candidates.starts == end).tolist():
                yield msgspec.structs.replace(long, candidate=candidate_of(example, index))
        yield long
