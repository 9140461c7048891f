"""The quick search for weights on arrays against the plain one, which combines anew."""

import dataclasses
import random
import typing

import msgspec
import pytest

from nq.answers.blend import Blend
from nq.answers.combine import (
    Combiner,
    LogitSum,
    MajorityVote,
    RankedSpans,
    SigmoidSum,
    WeightedMean,
)
from nq.answers.decide import Decider, Link, Thresholds
from nq.answers.evidence import Candidate, Packed, encode
from nq.answers.rules import Rivals, Rule, TopLevelRule
from nq.config import code
from nq.config.parts import Phase, configurable
from nq.data.example import Span
from nq.pipeline import tuning
from nq.system.errors import NqError
from tests.builders import candidate, command, evidence, label, long_evidence, short_evidence

COMBINERS = [WeightedMean(by_word=True), WeightedMean(), LogitSum(), RankedSpans()]
COMBINERS += [SigmoidSum(), MajorityVote()]
ROW, TABLE = Candidate(7, Span(0, 30), "<Tr>"), Candidate(8, Span(0, 40), "<Table>")


def member(rng, number):
    """It may list nothing, read only some candidates, say YES, or give several spans."""

    def figures():
        types = rng.choice([None, tuple(rng.gauss(0, 1) for _ in range(5))])
        return {"score": rng.gauss(0, 2), "probability": rng.random(), "type_logits": types}

    def best_first(answers):
        return sorted(answers, key=lambda one: -one.score)

    longs = [
        long_evidence(index, parent=ROW if index < 3 else None, **figures())
        for index in rng.sample(range(5), rng.randrange(4))
    ]
    shorts = [
        short_evidence(
            start,
            start + rng.choice([1, 2]),
            within=(TABLE, candidate(0)) if start < 10 else (candidate(start // 10),),
            start_probability=rng.random(),
            end_probability=rng.random(),
            **figures(),
        )
        for start in rng.sample(range(2, 60, 5), rng.randrange(5))
    ]
    if shorts:
        odd = [{}, {"spans": (), "within": (), "yes_no": "YES"}]
        odd += [{"spans": (Span(12, 13), Span(22, 23))}]
        shorts[0] = msgspec.structs.replace(shorts[0], **rng.choice(odd))
    read = rng.choice([[(0, 9)], [(0, 2), (4, 5)]])
    found = evidence(best_first(longs), best_first(shorts), number, read)
    return msgspec.structs.replace(found, answer=Decider().decide([found])[0])


RNG = random.Random(0)
QUESTIONS = [[member(RNG, number) for _ in range(3)] for number in range(40)]
GOLD = [
    [label(first.answer.long, first.answer.shorts, first.answer.yes_no)] for first, *_ in QUESTIONS
]


class OwnDecider(Decider):
    """It may choose in its own way, so a search combines the evidence for it."""


@pytest.mark.parametrize("combiner", COMBINERS)
@pytest.mark.parametrize("link", typing.get_args(Link))
def test_trials_choose_as_a_decider_does(combiner, link, monkeypatch):
    monkeypatch.setattr("nq.answers.blend._BLOCK", 13)  # The last block has one question.
    bare, ruled = Decider(link=link), Decider(link=link, rules=(TopLevelRule(),))
    for start, weights in [((1, 1, 1), (4.0, 0.5, 1.0)), ((0, 1, 1), (0.0, 1.0, 2.0))]:
        first, tried = (dataclasses.replace(combiner, weights=one) for one in (start, weights))
        choices = [ruled.choose(tried.combine(members)) for members in QUESTIONS]
        assert first.COMBINES_BY_SUMS
        assert Blend(combiner=first, decider=ruled).prepare(QUESTIONS).choices(weights) == choices
        quick = Blend(combiner=first, decider=bare).prepare(QUESTIONS).choices(weights)
        assert bare.apply_thresholds(quick) == bare.apply_thresholds(choices)


@pytest.mark.parametrize(("fit_weights", "rules"), [(False, ()), (True, ()), (True, (Rivals(),))])
def test_both_searches_fit_and_cross_validate_alike(fit_weights, rules):
    quick, plain = (
        Blend(fit_weights=fit_weights, decider=kind(rules=rules)) for kind in (Decider, OwnDecider)
    )
    ours, theirs = (blend.fit(QUESTIONS, GOLD) for blend in (quick, plain))
    assert (ours.combiner, vars(ours.decider)) == (theirs.combiner, vars(theirs.decider))
    assert (ours.combiner.weights is not None) == fit_weights
    ours, theirs = (blend.cross_validate(QUESTIONS, GOLD, 2) for blend in (quick, plain))
    assert ours.f1_scores() == theirs.f1_scores()
    assert ours.short.scores.tolist() == theirs.short.scores.tolist()


@pytest.mark.parametrize("combiner", COMBINERS)
def test_a_subclass_can_build_on_a_shipped_score(combiner):
    class Raised(type(combiner)):
        def score(self, answer, opinions):
            return super().score(answer, opinions) + 1

    for members in QUESTIONS[:10]:
        ours, theirs = Raised(**vars(combiner)).combine(members), combiner.combine(members)
        assert [one.score - 1 for one in ours.longs + ours.shorts] == pytest.approx(
            [one.score for one in theirs.longs + theirs.shorts]
        )


def test_a_score_from_a_mixin_takes_effect_and_adds_nothing_to_the_checksum_of_the_code():
    class Constant:
        def score(self, answer, opinions):
            return 7

    class Mixed(Constant, LogitSum):
        pass

    assert {long.score for long in Mixed().combine(QUESTIONS[0]).longs} == {7}
    before = code.checksums(Mixed(), Phase.PREDICTION)
    del Mixed.SCORES_BY_SUMS, Mixed.COMBINES_BY_SUMS
    assert code.checksums(Mixed(), Phase.PREDICTION) == before


def test_an_override_of_a_method_that_is_gone_is_refused():
    with pytest.raises(NqError, match=r"Own\.combine is not called by nq; override \S+ instead"):
        type("Own", (Blend,), {"combine": lambda self: None})


def test_a_decider_that_cannot_be_fitted_is_refused_before_any_training(tiny, pages, tmp_path):
    @configurable
    class OwnFit(Decider):
        def fit(self, evidence, gold):
            return self

    flags = {"gin_file": ["ensembles/seventh_place_cde.gin", tiny], **pages}
    with pytest.raises(NqError, match=r"OwnFit\.fit is not called by nq when it fits"):
        command("run", output_dir=tmp_path, gin_param="Blend.decider=@OwnFit()", **flags)
    assert not list(tmp_path.glob("*/training"))


@pytest.mark.parametrize("method", ["decide", "fit", "judge", "cross_validate"])
def test_a_decider_that_a_search_would_bypass_is_refused(method):
    blend = Blend(decider=type("Own", (Decider,), {method: lambda self: None})())
    with pytest.raises(NqError, match=rf"Own\.{method} is not called by nq when it fits"):
        blend.fit(QUESTIONS, GOLD)


def test_prepared_questions_serve_only_blends_that_choose_alike():
    prepared = Blend().prepare(QUESTIONS)
    assert Blend(fit_weights=True).fit(prepared, GOLD).prepare(prepared) is prepared
    others = [Blend(combiner=LogitSum()), Blend(decider=Decider(link="independent"))]
    for other in [*others, Blend().with_weights((0, 1, 1))]:
        assert other.fit(prepared, GOLD) == other.fit(QUESTIONS, GOLD)


def test_a_combiner_hears_the_members_that_read_the_candidate():
    heard = {}

    class Listening(Combiner):
        def score(self, answer, opinions):
            heard[answer.candidate.index] = [(o.weight, o.listed, o.score) for o in opinions]
            return 0

    first, second = long_evidence(0, 4), long_evidence(2, -1)
    Listening(weights=(3, 1)).combine([evidence([first], read=[(0, 2)]), evidence([second])])
    assert heard == {0: [(0.75, first, 4), (0.25, None, -1)], 2: [(1, second, -1)]}


@pytest.mark.parametrize(
    ("base", "method", "make"),
    [
        (LogitSum, "score", lambda own: Blend(combiner=own())),
        (LogitSum, "score_all", lambda own: Blend(combiner=own())),
        (LogitSum, "combine", lambda own: Blend(combiner=own())),
        (TopLevelRule, "fit", lambda own: Blend(decider=Decider(rules=(own(),)))),
        (Thresholds, "margins", lambda own: Blend(decider=Decider(thresholds=own()))),
        *(
            (Decider, name, lambda own: Blend(decider=own()))
            for name in ("choose", "fit_choices", "apply_rules", "apply_thresholds")
        ),
        *((Blend, name, lambda own: own()) for name in ("fit", "judge", "cross_validate")),
    ],
)
def test_an_overridden_method_is_called_with_real_lists(base, method, make, tmp_path, capsys):
    calls = []

    def noting(self, *arguments):
        calls.append(arguments[0])
        return getattr(base, method)(self, *arguments)

    paths, gold = write_members(tmp_path, QUESTIONS[:8]), dict(enumerate(GOLD[:8]))
    tables = []
    for kind in (base, type(base.__name__, (base,), {method: noting})):
        blend = dataclasses.replace(make(kind), fit_weights=True)
        tuning.fit_blend(blend, paths, tuning.read_packed(paths), gold, 2)
        tables.append(capsys.readouterr().out.partition("#")[0])
    assert "cross-validated" in tables[0] and tables[0] == tables[1]
    assert calls
    if base is not Blend and method not in ("score", "score_all", "choose"):
        assert all(type(one) is list for one in calls)


def test_a_rule_sees_the_whole_of_the_combined_answers():
    seen = []

    class Watching(Rule):
        def apply(self, choice):
            seen.append(choice)
            return choice

    blend = Blend(decider=Decider(rules=(Watching(),), fit_on_dev=False))
    blend.fit(QUESTIONS, GOLD)
    assert seen == [Decider().choose(one) for one in blend.combine_lazily(QUESTIONS)]


def write_members(folder, questions):
    paths = [folder / f"{number}.jsonl" for number in range(len(questions[0]))]
    for path, members in zip(paths, zip(*questions, strict=True), strict=True):
        path.write_bytes(b"".join(map(encode, members)))
    return list(map(str, paths))


def test_a_question_may_occur_twice_only_with_the_same_evidence(tmp_path):
    paths = write_members(tmp_path, [*QUESTIONS[:3], QUESTIONS[0]])
    assert list(tuning.read_packed(paths)) == [0, 1, 2]
    paths = write_members(tmp_path, [*QUESTIONS[:3], QUESTIONS[0][::-1]])
    with pytest.raises(NqError, match=r"0\.jsonl: the id 0 occurs twice"):
        tuning.read_packed(paths)


def test_packing_loses_nothing():
    huge = evidence([long_evidence(0, 1, parent=Candidate(2**70, Span(0, 20), "<Ul>"))])
    for one in [huge, *(first for first, *_ in QUESTIONS)]:
        assert Packed.of(one).unpack() == one
