"""An interval over seeds and questions holds the true value about as often as it says."""

import numpy as np
import pytest
from scipy import stats

from nq.answers.scoring import intervals
from nq.answers.scoring.intervals import Sampled

QUESTIONS = 400


def runs(rng, difficulty, seeds, seed_spread):
    """Of a recipe whose true score is 0.5. Each seed has its own skill, and its own luck."""
    skill = rng.normal(0, seed_spread, [seeds, 1])
    right = difficulty + skill + rng.normal(0, 0.1, [seeds, QUESTIONS]) > 0.5
    return {n: np.stack([row, np.ones(QUESTIONS)], axis=-1) for n, row in enumerate(right)}


def coverage(seeds, seed_spread, times):
    """How often the interval of two equal recipes' difference holds 0: ours, and the questions'."""
    rng, held = np.random.default_rng(0), []
    for _ in range(times):
        difficulty = rng.random(QUESTIONS)
        both = list(intervals.sampled(runs(rng, difficulty, 2 * seeds, seed_spread)).values())
        first, second = both[:seeds], both[seeds:]
        gap = intervals.estimate(first, second)
        alone = intervals.interval_of(
            np.mean([a.samples - b.samples for a, b in zip(first, second, strict=True)], axis=0)
        )
        held.append([low <= 0 <= high for low, high in (gap[1:3], alone)])
    return np.mean(held, axis=0)


@pytest.mark.long
@pytest.mark.parametrize("seeds", [2, 3])
def test_it_covers_seeds_that_differ_where_the_questions_alone_do_not(seeds):
    ours, questions_alone = coverage(seeds, seed_spread=0.04, times=300)
    assert 0.9 < ours < 0.995 and questions_alone < 0.8


def test_with_no_noise_from_the_questions_it_is_welchs_test():
    first, second = [0.61, 0.63, 0.66], [0.55, 0.6]
    gap = intervals.estimate(
        *([Sampled(x, np.full(intervals.RESAMPLES, x)) for x in own] for own in (first, second))
    )
    theirs = stats.ttest_ind(first, second, equal_var=False)
    assert gap[1:] == pytest.approx((*theirs.confidence_interval(), theirs.pvalue))
