"""What a recipe costs the host, in time and disk. The `host` benchmark gives the constants."""

from collections.abc import Hashable

from nq.config import describe
from nq.config.parts import Phase
from nq.pipeline.estimates import _window_counts
from nq.recipes.recipe import Recipe
from nq.system.disk import DiskNeed

# Seconds, for windows that slide and for those of one candidate each
_PREDICTION_PER_WINDOW = {False: 6e-4, True: 3.9e-4}  # on one thread, however many cores there are
_RECORDS_PER_PAGE = {False: 1 / 390, True: 1 / 335}  # for two epochs, on two cores
# Bytes
_PER_PIECE, _PER_WINDOW = 2.93, 150
_SHUFFLED_SHARE = 0.7  # of a record's size, when it is compressed in the shuffle file


def records_key(recipe: Recipe, mined: str | None) -> Hashable:
    """Stages with the same key share their records."""
    settings = describe.bindings(recipe, Phase.RECORDS)
    return tuple(settings.items()), recipe.encoder.tokenizer, mined


def records(recipe: Recipe, pages: int, windows: int, epochs: int) -> tuple[float, DiskNeed]:
    """The seconds and the disk for all the epochs. `windows` is the number in one."""
    counts = _window_counts.count(recipe)
    if not counts.trained:
        return 0.0, DiskNeed("", 0)
    shards = epochs * windows * (_PER_WINDOW + _PER_PIECE * counts.lengths.mean())
    shuffle = _SHUFFLED_SHARE * shards * counts.drawn / counts.trained
    per_page = _RECORDS_PER_PAGE[recipe.segmenter.ONE_CANDIDATE_A_WINDOW]
    # Reading a page is taken to cost as much as one epoch of it.
    return pages * per_page * (1 + epochs) / 3, DiskNeed("", shards, shuffle)


def prediction(recipe: Recipe) -> float:
    """The seconds for one page."""
    per_window = _PREDICTION_PER_WINDOW[recipe.segmenter.ONE_CANDIDATE_A_WINDOW]
    return per_window * _window_counts.count(recipe).predicted
