"""A first model's answers as pages for a second to judge, and its verdicts as evidence.

After ReflectionNet (arXiv 2009.12056). Such a page is one paragraph: the proposed short answer, the
first model's scores, and the proposed long answer's words around it. So an ordinary model reads
it, and its answer types are the verdict: "long" if the long answer is right, "short" if both are.
nq trains no such model, but stored ensembles hold them.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from nq.answers.evidence import Answer, Evidence, LongEvidence, ShortEvidence, TypeLogits
from nq.answers.window_scores import log_sum_exp, long_log_odds, short_log_odds, sigmoid
from nq.data.example import AnswerType, Candidates, Example, Span

_PAGES_AT_ONCE = 256
_MOST_ANSWER_WORDS = 20


class _Proposal(NamedTuple):
    answer: Answer
    long: LongEvidence | None
    short: ShortEvidence | None

    @classmethod
    def of(cls, evidence: Evidence) -> "_Proposal":
        answer = evidence.answer
        assert answer
        # A rule may have moved the long answer to a row of the best table, or the other way.
        longs = (long for long in evidence.longs if answer.long and _overlap(long, answer.long))
        shorts = (short for short in evidence.shorts if short.spans == answer.shorts)
        return cls(answer, next(longs, None), next(shorts, None))


def proposal_page(page: Example, evidence: Evidence, max_length: int) -> Example:
    """`evidence` holds the first model's answer. Its thresholds play no part."""
    answer, long, short = _Proposal.of(evidence)
    spans = sorted(answer.shorts)
    said = [word for span in spans for word in (*page.words[span.start : span.end], ";")][:-1]
    said = said[:_MOST_ANSWER_WORDS] if answer.yes_no == "NONE" else [answer.yes_no.lower()]
    rivals = [
        other.score for other in evidence.longs if answer.long and not _overlap(other, answer.long)
    ]
    scores = {
        "passage": long.score if long else -np.inf,
        "next": max(rivals, default=-np.inf),
        "span": short.score if short else -np.inf,
    }
    told = []
    for name, score in scores.items():
        # A whole number, since most vocabularies have a piece for each of those below 100.
        told += [name, f"{np.clip(score + 20, 0, 40):.0f}"]
    context = _context(page, answer.long, spans, max_length // 2)
    words = ["<P>", "answer", ":", *said, ".", *told, ".", *context, "</P>"]
    candidates = Candidates.of(*np.array([[0], [len(words)]]))
    return Example(
        page.example_id, page.question, words, candidates, written_question=page.written_question
    )


def verdicts(
    proposed: Iterable[tuple[Example, Evidence]],
    read: Callable[[Sequence[Example]], Iterable[Evidence]],
    max_length: int,
) -> Iterator[Evidence]:
    """For each question, the first model's answer alone, with the second model's scores."""
    stream = iter(proposed)
    while batch := list(itertools.islice(stream, _PAGES_AT_ONCE)):
        looks = read([proposal_page(page, first, max_length) for page, first in batch])
        for (_, first), look in zip(batch, looks, strict=True):
            assert look.longs[0].type_logits
            yield _rescored(first, look.longs[0].type_logits)


def _rescored(first: Evidence, verdict: TypeLogits) -> Evidence:
    def listed(answer: LongEvidence | ShortEvidence | None, score: float) -> tuple:
        if not answer:
            return ()
        types = answer.type_logits and _with_kinds(verdict, answer.type_logits)
        figures = {"score": score, "probability": sigmoid(score), "type_logits": types}
        return (msgspec.structs.replace(answer, **figures),)

    _, long, short = _Proposal.of(first)
    # A combiner gives what a member does not list that member's lowest score. So the verdict
    # counts for whichever answer the first model lists, and leaves its order as it is.
    longs = listed(long or next(iter(first.longs), None), long_log_odds(verdict))
    shorts = listed(short or next(iter(first.shorts), None), short_log_odds(verdict))
    return msgspec.structs.replace(first, longs=longs, shorts=shorts, answer=None)


def _with_kinds(verdict: TypeLogits, first: TypeLogits) -> tuple[float, ...]:
    """Which of yes, no and a span is right is still for the first model to say."""
    kinds = np.array(first[AnswerType.YES : AnswerType.LONG], float)
    kinds += log_sum_exp(np.array(verdict[AnswerType.YES : AnswerType.LONG])) - log_sum_exp(kinds)
    return (verdict[AnswerType.NONE], *kinds.tolist(), verdict[AnswerType.LONG])


def _context(page: Example, long: Span | None, spans: Sequence[Span], count: int) -> list[str]:
    """Up to `count` of the long answer's words, with braces around the spans."""
    if not long:
        return []
    start = max(long.start, min(spans[0].start - count // 2, long.end - count) if spans else 0)
    firsts, lasts = {span.start for span in spans}, {span.end - 1 for span in spans}
    words = []
    for index in range(start, min(long.end, start + count)):
        if index in firsts:
            words.append("{")
        words.append(page.words[index])
        if index in lasts:
            words.append("}")
    return words


def _overlap(long: LongEvidence, span: Span) -> bool:
    return long.candidate.span.overlaps(span)
