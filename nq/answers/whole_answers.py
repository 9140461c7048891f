"""What an answer in a user's own document must be, whichever model found it.

A figure in a cell has its signs, struck-out words are left out, and a mark alone is no answer.
NQ's pages are left as they are, since its annotators chose their spans by other rules.
"""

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
    for long in _with_lists(evidence.longs, example):
        longs.setdefault(long.candidate, long)
    return msgspec.structs.replace(
        evidence, longs=tuple(longs.values()), shorts=tuple(shorts.values())
    )


def _whole(example: Example, span: Span, short: ShortEvidence) -> Span | None:
    words, (start, end) = example.words, span
    for struck in _struck(words, short.within[-1].span if short.within else span):
        if struck.start <= start < struck.end:
            start = struck.end
        elif struck.start < end <= struck.end:
            end = struck.start
    if not any(
        any(map(str.isalnum, word)) and not TAG.fullmatch(word) for word in words[start:end]
    ):
        return None
    return with_signs(words, Span(start, end))


def _struck(words: Sequence[str], passage: Span) -> list[Span]:
    """Each is between two pairs of tildes."""
    own = list(words[passage.start : passage.end])
    tildes = [place for place, word in enumerate(own, passage.start) if word == "~"]
    quads = zip(*[iter(tildes)] * 4, strict=False)
    return [Span(a, d + 1) for a, b, c, d in quads if b == a + 1 and d == c + 1 and c > b + 1]


def _with_lists(longs: Sequence[LongEvidence], example: Example) -> Iterator[LongEvidence]:
    """A list ranks with the paragraph that announces it, as "Each walker must bring:" does."""
    for long in longs:
        end = long.candidate.span.end
        around = list(example.words[end - 2 : end + 1])
        if around[:2] == [":", "</P>"] and around[-1] in _LED:
            for index in np.flatnonzero(example.candidates.starts == end).tolist():
                yield msgspec.structs.replace(long, candidate=candidate_of(example, index))
        yield long
