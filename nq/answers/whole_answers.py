"""What an answer in a user's own document must be, whichever model found it.

A figure in a cell has its signs, struck-out words are left out, and a mark alone is no answer.
Nor is the count of a list that is asked for, or an item's number as a quantity.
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
from nq.data.documents.bm25 import terms_in, terms_of
from nq.data.documents.grid import with_signs
from nq.data.documents.outline import announces
from nq.data.example import Example, Span
from nq.data.words import TAG

_LED = ("<Ul>", "<Ol>", "<Dl>")
_COUNT = re.compile(
    r"(?:the )?(?:[2-9]|1[0-2]|two|three|four|five|six|seven|eight|nine|ten|several)\b"
)
_FOR_A_LIST = re.compile(
    r"(?:what|which)\b.*\b(?:are|were)\b|(?:what|which) (?!is |was )[\w ]*?\w\ws\b|(?:list|name)\b"
)
_KINDS = set(terms_in("kinds types sorts ways"))
_FOR_A_PLACE = re.compile(r"\b(?:steps?|items?|rank\w*|positions?|places?|tracks?|chapters?)\b")
_FOR_A_NUMBER = re.compile(r"\b(?:how|number|count|total|most|limits?|quotas?|maximum|minimum)\b")


def with_whole_answers(evidence: Evidence, example: Example) -> Evidence:
    shorts: dict[tuple, ShortEvidence] = {}
    answered, unanswered = set(), set()  # passages, by their best span
    for short in evidence.shorts:
        passage = short.within[-1:]
        spans = tuple(filter(None, (_whole(example, span, short) for span in short.spans)))
        if _numbers_an_item(example, short):
            spans = ()
        if is_count := _counts_what_is_asked(example, short):
            spans = ()
            is_count = bool(passage) and announces(example.words, passage[0].span.end)
        if not spans and (is_count or short.text.strip() == ":") and passage not in answered:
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


def _numbers_an_item(example: Example, short: ShortEvidence) -> bool:
    """The 9 of "9. Choose a subnet" says which step it is, but is no quantity."""
    start, end = short.spans[0]
    before = list(example.words[max(0, start - 2) : start])
    is_first = before[-1:] == ["<Li>"] or before == ["<Li>", "<P>"]
    is_number = re.fullmatch(r"\d+ \.", " ".join(example.words[start : start + 2]))
    is_alone = is_first and is_number and end <= start + 2
    return bool(
        is_alone
        and _FOR_A_NUMBER.search(example.question)
        and not _FOR_A_PLACE.search(example.question)
    )


def _counts_what_is_asked(example: Example, short: ShortEvidence) -> bool:
    """As "three" does in "There are three kinds of sail:", for "What kinds of sail are there?"."""
    question = example.question
    if not (count := _COUNT.match(short.text.lower())) or _FOR_A_NUMBER.search(question):
        return False
    (start, end), size = short.spans[0], len(count[0].split())
    after = list(example.words[start + size : start + size + 3])
    asked = _KINDS.union(terms_in(question))
    counted = [
        place
        for place, word in enumerate(itertools.takewhile(str.isalpha, after), start + size + 1)
        if word.endswith("s") and asked.intersection(terms_of(word))
    ]
    stop = short.within[-1].span.end if short.within else end
    sentence = itertools.takewhile(".".__ne__, example.words[end:stop])
    is_listed = ":" in sentence or announces(example.words, stop)
    return bool(is_listed and _FOR_A_LIST.match(question) and counted) and end <= counted[0]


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
        if (long.candidate,) in answered:
            yield long
        if announces(example.words, end) and "".join(example.words[end : end + 1]) in _LED:
            for index in np.flatnonzero(example.candidates.starts == end).tolist():
                yield msgspec.structs.replace(long, candidate=candidate_of(example, index))
        yield long
