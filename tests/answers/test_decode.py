"""Worked examples on one page: <H1> hall </H1> and three paragraphs, in two overlapping windows."""

import math

import numpy as np
import pytest

from nq.answers.decode import BestWindow, MeanOverWindows, Votes
from nq.data.windowing.windows import Window
from nq.modeling.heads.answer_types import FiveTypes
from nq.modeling.heads.joint import JointHead
from nq.modeling.heads.opening_tag import OpeningTagHead
from nq.modeling.heads.spans import StartEnd
from nq.system.errors import NqError
from tests.builders import page, recipe_of

#       0    1    2     3   4   5    6   7   8    9    10  11   12
TEXT = "<H1> hall </H1> <P> red </P> <P> fox owl </P> <P> deer </P>"
CLS = "cls"
HEAD = OpeningTagHead()


@pytest.fixture
def decode(tiny):
    recipe = recipe_of(tiny)
    tokenized = recipe.windowing(recipe.vocabulary()).page(page(TEXT), training=False)
    windows = [Window(tokenized, 0, 10), Window(tokenized, 5, 13)]

    def outputs(window, given):
        arrays = {name: np.zeros(len(window), np.float32) for name in ("start", "end", "long")}
        for name, array in arrays.items():
            for word, logit in given.get(name, {}).items():
                array[0 if word == CLS else word + window.offset] = logit
        return arrays | {"type": np.log(given.get("type", [0.2] * 5))}

    def decode(decoder, first, second, head=HEAD):
        return decoder.decode(
            tokenized, windows, [outputs(windows[0], first), outputs(windows[1], second)], head
        )

    return decode


def best(listed):
    one = listed[0]
    return (
        one.candidate.index if hasattr(one, "candidate") else tuple(one.spans[0])
    ), pytest.approx(one.score, abs=1e-5)


def test_windows_are_ranked_by_margin_or_by_logit(decode):
    first = {"long": {3: 9, CLS: 8}, "start": {4: 9, CLS: 8}, "end": {4: 9, CLS: 8}}
    second = {"long": {10: 5, CLS: 1}, "start": {11: 5, CLS: 1}, "end": {11: 4, CLS: 2}}
    by_margin, by_logit = (
        decode(BestWindow(rank_by=how), first, second) for how in ("margin", "logit")
    )
    assert (best(by_margin.longs), best(by_margin.shorts)) == ((2, 4), ((11, 12), 6))
    assert (best(by_logit.longs), best(by_logit.shorts)) == ((0, 1), ((4, 5), 2))
    short = by_margin.shorts[0]
    assert (short.start_logit, short.end_logit, short.null_start_logit, short.null_end_logit) == (
        5,
        4,
        1,
        2,
    )
    assert short.start_probability == pytest.approx(math.e**5 / (math.e**5 + math.e + 12))
    assert (short.text, short.within[0].tag, by_margin.read) == ("deer", "<P>", ((0, 3),))


def test_only_the_window_with_most_context_may_count(decode):
    late = {"start": {8: 9}, "end": {8: 9}}  # Word 8 is at the edge of the first window.
    assert best(decode(BestWindow(), late, {}).shorts) == ((8, 9), 18)
    assert decode(BestWindow(most_context_only=True), late, {}).shorts[0].score < 18
    assert best(decode(BestWindow(most_context_only=True), {}, late).shorts) == ((8, 9), 18)


def test_spans_stay_inside_one_candidate_and_under_the_cap(decode):
    title = {"start": {1: 9, 4: 5, 7: 1}, "end": {1: 9, 8: 5}}
    assert best(decode(BestWindow(spans_inside_candidates=False), title, {}).shorts) == ((1, 2), 18)
    assert best(decode(BestWindow(), title, {}).shorts) == ((7, 9), 6)
    capped = OpeningTagHead(spans=StartEnd(max_pieces=1))
    assert decode(BestWindow(), title, {}, capped).shorts[0].score == 5


@pytest.mark.parametrize("decoder", [BestWindow(), BestWindow(spans_inside_candidates=False)])
def test_no_span_starts_or_ends_on_a_tag(decode, decoder):
    evidence = decode(decoder, {"start": {6: 9, 7: 2}, "end": {9: 9, 6: 9, 8: 1}}, {})
    assert best(evidence.shorts) == ((7, 9), 3)
    edges = {short.text.split()[end] for short in evidence.shorts for end in (0, -1)}
    assert edges <= {"hall", "red", "fox", "owl", "deer"}


def test_a_long_logit_off_an_opening_tag_counts_only_as_published(decode):
    first = {"long": {3: 2, 7: 9}}
    assert best(decode(BestWindow(), first, {}).longs) == (0, 2)
    assert best(
        decode(BestWindow(), first, {}, OpeningTagHead(candidate_starts_only=False)).longs
    ) == (1, 9)


def test_each_listed_candidate_brings_its_own_best_spans(decode):
    first = {"long": {3: 9}, "start": {7: 9, 4: 1}, "end": {8: 9, 4: 1}}
    evidence = decode(BestWindow(max_candidates=1, max_spans=1, spans_per_candidate=1), first, {})
    assert [short.spans for short in evidence.shorts] == [((7, 9),), ((4, 5),)]


def test_logits_are_averaged_where_windows_overlap(decode):
    first = {"start": {4: 3, 7: 8}, "end": {4: 3, 7: 8}}
    second = {"start": {7: -4}, "end": {7: -4}}
    assert best(decode(BestWindow(), first, second, JointHead()).shorts) == ((7, 8), 16)
    evidence = decode(MeanOverWindows(), first, second, JointHead())
    assert (best(evidence.shorts), best(evidence.longs)) == (((4, 5), 6), (0, 6))
    assert {short.spans: short.score for short in evidence.shorts}[((7, 8),)] == 4


def test_each_window_votes_its_type_probabilities_and_a_span_keeps_its_maximum(decode):
    peak = {"long": {6: 30}, "start": {7: 30}, "end": {7: 30}}
    first, second = (
        peak | {"type": [0.1, 0.05, 0.05, 0.1, 0.7]},
        peak | {"type": [0.2, 0.05, 0.05, 0.65, 0.05]},
    )
    evidence = decode(Votes(), first, second, OpeningTagHead(types=FiveTypes()))
    assert best(evidence.longs) == (1, math.log(0.9 / 0.1))
    assert best(evidence.shorts) == ((7, 8), math.log(0.75 / 0.25))
    assert (evidence.longs[0].probability, evidence.shorts[0].probability) == pytest.approx(
        (0.9, 0.75)
    )


def test_a_doubtful_span_discounts_the_short_type_but_not_yes_or_no(decode):
    two_spans = {"start": {4: 30, 7: 30}, "end": {4: 30, 7: 30}, "type": [0.1, 0.1, 0.1, 0.6, 0.1]}
    nothing = {"type": [0.96, 0.01, 0.01, 0.01, 0.01]}
    head = OpeningTagHead(types=FiveTypes())
    evidence = decode(Votes(span_confidence=1), two_spans, nothing, head)
    assert best(evidence.shorts)[1] == 0  # the log-odds of 0.1 + 0.1 + 0.6 / 2


def test_nan_is_an_error_and_never_a_blank(decode):
    with pytest.raises(NqError, match="NaN"):
        decode(BestWindow(), {"start": {4: math.nan}}, {})
