import numpy as np
import pytest

from nq.data.records.sampling import (
    Draw,
    KeepRate,
    MinedNegatives,
    NearNegatives,
    TfidfNegatives,
    UniformNegatives,
)
from nq.pipeline.records import record_maker
from tests.builders import documented, page, recipe_of

TEXT = "<P> green wolf </P> <P> red fox </P> <P> white deer </P> <P> red owl </P>"


@pytest.fixture
def draw(tiny):
    recipe = recipe_of("recipes/first_place.gin", tiny)
    windowing, rng = recipe.windowing(recipe.vocabulary()), np.random.default_rng(0)

    def draw(epoch=0, mined=None, long=None, example_id=1):
        example = page(TEXT, question="red fox", long=long, example_id=example_id)
        tokenized = windowing.page(example, training=True)
        return Draw(tokenized, windowing.windows(tokenized, training=True), epoch, rng, mined)

    return draw


def frequencies(sampler, draw):
    chosen = np.concatenate([sampler.choose(draw) for _ in range(4000)])
    return np.bincount(chosen, minlength=4) / 4000


def test_two_keep_rates(draw):
    sampler = KeepRate(rate=0.1, unanswerable_rate=0.4)
    assert frequencies(sampler, draw(long=0)) == pytest.approx([0.1] * 4, abs=0.03)
    assert frequencies(sampler, draw()) == pytest.approx([0.4] * 4, abs=0.03)
    assert frequencies(KeepRate(rate=1, unanswerable_rate=0), draw()).sum() == 0


def test_one_uniform_negative_a_page(draw):
    assert frequencies(UniformNegatives(), draw()) == pytest.approx([0.25] * 4, abs=0.03)


def test_mined_negatives_follow_the_probabilities_normalised_within_the_page(draw):
    probabilities = np.array([0.3, 0.1, 0.1])
    mined = np.append(np.log(probabilities / (1 - probabilities)), -np.inf).astype(np.float16)
    assert frequencies(MinedNegatives(), draw(mined=mined)) == pytest.approx(
        [0.6, 0.2, 0.2, 0], abs=0.03
    )


def test_tfidf_takes_the_nearest_first_and_never_repeats(draw):
    chosen = [TfidfNegatives().choose(draw(epoch)) for epoch in range(5)]
    assert chosen[:2] == [[1], [3]] and sorted(chosen[2:]) == [[], [0], [2]]


def test_tfidf_ties_do_not_fall_in_page_order(draw):
    assert {TfidfNegatives().choose(draw(2, example_id=n))[0] for n in range(20)} == {0, 2}


def test_near_negatives_fall_off_with_their_rank(draw):
    found = frequencies(NearNegatives(), draw())
    assert [found[1], found[3], found[0] + found[2]] == pytest.approx([0.48, 0.24, 0.28], abs=0.03)


def test_the_sampler_from_the_docs_lives_outside_the_package(tiny, tmp_path, monkeypatch):
    documented("my_sampler.py", tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    params = ["import my_sampler", "Recipe.sampler=@EarlyNegatives()", "EarlyNegatives.among=1"]
    recipe = recipe_of(tiny, params=[*params, "Recipe.augmenters=[]"])
    example = page("<P> " + "fox " * 200 + "</P>")
    ((window, _),) = record_maker(recipe).sample(example)
    assert window.start == 0
