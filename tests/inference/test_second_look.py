"""What a stored ensemble's reviewer reads, and what its verdict changes."""

import msgspec
import pytest

from nq.answers.combine import LogitSum
from nq.answers.decide import Decider
from nq.answers.evidence import Answer
from nq.answers.outputs import with_answers
from nq.data.example import Span
from nq.inference import second_look
from tests.builders import evidence, long_evidence, page, short_evidence

PAGE = page(f"<P> the red fox {'ran ' * 5}</P> <P> {'owl ' * 8}</P>", long=0, shorts=[(2, 4)])
FIRST = evidence(
    [long_evidence(0, 3.2, type_logits=(0, 1, 0, 2, 0)), long_evidence(1, -30)],
    [short_evidence(2, 4, -1), short_evidence(3, 4, -2)],
)


def answered(long=(0, 10), shorts=((2, 4),), **fields):
    spans = tuple(Span(*one) for one in shorts)
    answer = Answer(
        long=long and Span(*long), long_score=-5, shorts=spans, short_score=-5, **fields
    )
    return msgspec.structs.replace(FIRST, answer=answer)


def test_the_second_model_reads_the_answer_its_scores_and_its_context():
    words = second_look.proposal_page(PAGE, answered(), max_length=12).words
    assert " ".join(words) == (
        "<P> answer : red fox . passage 23 next 0 span 19 . <P> the { red fox } ran ran </P>"
    )
    late = second_look.proposal_page(PAGE, answered((10, 20), [(18, 19), (16, 17)]), max_length=12)
    assert " ".join(late.words).endswith(". owl owl owl { owl } owl { owl } </P>")


def test_a_verdict_moves_the_scores_and_keeps_the_answer():
    look = evidence([long_evidence(0, 0, type_logits=(0, -99, -99, -99, 2))])  # Only long is right.
    (first,) = with_answers([FIRST], Decider())
    (verdict,) = second_look.verdicts([(PAGE, first)], lambda pages: [look], 48)
    (answer,) = Decider().decide([LogitSum().combine([first, verdict])])
    assert (answer.long, answer.shorts) == (first.answer.long, first.answer.shorts)
    assert answer.long_score == pytest.approx((3.2 + 2) / 2) and answer.short_score < -40
