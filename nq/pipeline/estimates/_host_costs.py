"""What a recipe costs the host. The `host` and `prediction` benchmarks give the constants."""

from collections.abc import Hashable
from typing import NamedTuple

from nq.config import describe
from nq.config.parts import Phase
from nq.inference._page_work import Decoding
from nq.pipeline.estimates import _window_counts
from nq.recipes.recipe import Recipe
from nq.system.disk import DiskNeed

CORES = 12  # The smallest v5e host has 24 threads.


class _Work(NamedTuple):
    """In milliseconds."""

    on_one_core: float
    in_main_process: float  # when workers do the rest

    def seconds(self, cores: int) -> float:
        if cores == 1:
            return self.on_one_core / 1000
        return max(self.in_main_process, (self.on_one_core + self.in_main_process) / cores) / 1000


# For windows that slide, and for those of one candidate each
_RECORDS_PER_PAGE = {False: _Work(4.6, 0.64), True: _Work(4.0, 0.32)}  # for two epochs
_PREDICTION_PER_WINDOW = {False: _Work(0.2, 0.063), True: _Work(0.14, 0.028)}
_MINING_PER_WINDOW = _Work(0.037, 0.013)  # of one candidate
# For parts with no vectorized form: the rate of nq 0.1.0, and the larger share above.
_ONE_BY_ONE_PER_WINDOW = _Work(0.8, 0.063)
_TIMED_LENGTH = 512  # A longer window counts as several.
# Bytes
_PER_PIECE, _PER_WINDOW = 2.93, 150
_SHUFFLED_SHARE = 0.7  # of a record's size, when it is compressed in the shuffle file


def records_key(recipe: Recipe, mined: str | None) -> Hashable:
    """Stages with the same key share their records."""
    settings = describe.bindings(recipe, Phase.RECORDS)
    return tuple(settings.items()), recipe.encoder.tokenizer, mined


def records(
    recipe: Recipe, pages: int, windows: int, epochs: int, cores: int
) -> tuple[float, DiskNeed]:
    """The seconds and the disk for all the epochs. `windows` is the number in one."""
    counts = _window_counts.count(recipe)
    if not counts.trained:
        return 0.0, DiskNeed("", 0)
    shards = epochs * windows * (_PER_WINDOW + _PER_PIECE * counts.lengths.mean())
    shuffle = _SHUFFLED_SHARE * shards * counts.drawn / counts.trained
    per_page = _RECORDS_PER_PAGE[recipe.segmenter.ONE_CANDIDATE_A_WINDOW].seconds(cores)
    # Reading a page is taken to cost as much as one epoch of it.
    return pages * per_page * (1 + epochs) / 3, DiskNeed("", shards, shuffle)


def prediction(recipe: Recipe, is_mining: bool, cores: int) -> float:
    """The seconds for one page."""
    is_by_candidate = recipe.segmenter.ONE_CANDIDATE_A_WINDOW
    work = _PREDICTION_PER_WINDOW[is_by_candidate]
    if not Decoding.of(recipe, recipe.decoder, is_mining).names:
        work = _ONE_BY_ONE_PER_WINDOW
    elif is_mining and is_by_candidate:
        work = _MINING_PER_WINDOW
    counts = _window_counts.count(recipe)
    return work.seconds(cores) * max(counts.predicted, counts.predicted_pieces / _TIMED_LENGTH)
