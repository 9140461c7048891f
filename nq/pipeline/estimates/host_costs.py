"""What a recipe costs the host, by the windows that it gets from generated pages of NQ's sizes."""

import dataclasses
import functools
import statistics
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from nq.config import describe
from nq.config.parts import Phase
from nq.data.example import Annotation, Candidates, Example, Span
from nq.data.records.page_records import RecordMaker
from nq.data.records.writer import MOST_PLAIN_BYTES
from nq.data.windowing.tokenizers import Split, Tokenizer, Vocabulary
from nq.recipes.recipe import Recipe
from nq.system.disk import DiskNeed

_PAGES = 400
# A mean page of NQ has 39 top-level candidates, 131 in all, and about 8,000 words.
_TOP_LEVEL, _PARAGRAPH_SHARE, _ROWS_PER_TABLE = 39, 0.8, 11.8
# In words, and the spread of a size's logarithm. These come from 26 real pages.
_PARAGRAPH, _ROW, _OUTSIDE_CANDIDATES, _SPREAD = 98, 28, 2400, 0.8
_PROSE, _CELL = ["a"] * 7 + ["aa"], ["<Td>", "a", "a", "aa", "</Td>"]
_ANSWERED, _WITH_SPAN, _YES_NO = 0.495, 0.348, 0.012  # shares of the training pages
_IN_PARAGRAPH, _IN_ROW = 0.73, 0.05  # shares of the long answers; the rest are tables and lists

CORES = 12  # The smallest v5e host has 24 threads.

_TIMED_LENGTH = 512  # A longer window counts as several.
# Bytes
_PER_PIECE, _PER_WINDOW = 2.93, 150
_COMPRESSED_SHARE = 0.7  # of a long record's size, in the shuffle file


class Counts(NamedTuple):
    """Each is for one page."""

    trained: float  # windows in an epoch
    drawn: float  # the same, before a quota drops empty ones
    lengths: np.ndarray  # of a sample of training windows, in pieces
    predicted: float  # windows
    predicted_pieces: float
    predicted_lengths: np.ndarray  # of a sample of those windows


@dataclasses.dataclass(frozen=True)
class _Letters(Tokenizer):
    """Makes one piece of each letter."""

    FILES = ()

    def pieces(self, files: Mapping[str, bytes]) -> list[str]:
        return ["[PAD]", "a", "[CLS]", "[SEP]"]

    def splitter(self, files: Mapping[str, bytes]) -> Split:
        return lambda words: [[1] * len(word) for word in words]


_counted: dict[Hashable, Counts] = {}  # The members of an ensemble often share their windows.


def count_windows(recipe: Recipe) -> Counts:
    lengths = (
        recipe.max_length,
        recipe.prediction_length,
        recipe.question_length,
        recipe.max_title_length,
    )
    key = (lengths, recipe.augmenters, recipe.markup, recipe.segmenter, recipe.sampler, recipe.head)
    if key not in _counted:
        _counted[key] = _count(recipe)
    return _counted[key]


def _count(recipe: Recipe) -> Counts:
    named = recipe.markup.named_tokens()
    windowing = recipe.windowing(Vocabulary(_Letters(), {}, recipe.added_tokens, "", named))
    maker = RecordMaker(windowing, recipe.augmenters, recipe.sampler, recipe.head, 1, seed=0)
    sampled = (pair for page in _pages() for pair in maker.sample(page))
    chosen = [(len(window), bool(label)) for window, label in sampled]
    answers = [length for length, has_answer in chosen if has_answer]
    empty = [length for length, has_answer in chosen if not has_answer]
    quota = recipe.sampler.quota(len(answers))
    if quota is not None and (quota < len(empty) or recipe.sampler.can_boost(1.0)):
        empty = np.random.default_rng(0).choice(empty or answers, quota).tolist()
    pages = (windowing.page(page, training=False) for page in _pages())
    read = [len(window) for page in pages for window in windowing.windows(page, training=False)]
    trained = len(answers) + len(empty)
    return Counts(
        trained=trained / _PAGES,
        drawn=max(trained, len(chosen)) / _PAGES,
        lengths=np.array(answers + empty),
        predicted=len(read) / _PAGES,
        predicted_pieces=sum(read) / _PAGES,
        predicted_lengths=np.array(read),
    )


@functools.cache
def _pages() -> list[Example]:
    """Sizes and kinds of answer are spread evenly, so that the counts have little variance."""
    rng, normal = np.random.default_rng(0), statistics.NormalDist(-(_SPREAD**2) / 2, _SPREAD)
    sizes = np.exp([normal.inv_cdf((number + 0.5) / _PAGES) for number in range(_PAGES)])
    golden = (5**0.5 - 1) / 2
    return [_page(number, size, number * golden % 1, rng) for number, size in enumerate(sizes)]


def _page(number: int, size: float, kind: float, rng: np.random.Generator) -> Example:
    words: list[str] = []
    spans: dict[str, list[Span]] = {"P": [], "Table": [], "Tr": []}

    def around(mean: float) -> int:
        return max(1, round(mean * rng.lognormal(-(_SPREAD**2) / 2, _SPREAD)))

    def add(tag: str, pattern: list[str], length: int) -> None:
        spans[tag].append(Span(len(words), len(words) + length + 2))
        words.extend([f"<{tag}>", *(pattern * length)[:length], f"</{tag}>"])

    for _ in range(max(1, round(size * _TOP_LEVEL))):
        if rng.random() < _PARAGRAPH_SHARE:
            add("P", _PROSE, around(_PARAGRAPH))
            continue
        start = len(words)
        words.append("<Table>")
        for _ in range(around(_ROWS_PER_TABLE)):
            add("Tr", _CELL, around(_ROW))
        words.append("</Table>")
        spans["Table"].append(Span(start, len(words)))
    words += _PROSE * round(size * _OUTSIDE_CANDIDATES / len(_PROSE))

    label = Annotation()
    if kind < _ANSWERED:
        shares = [_IN_PARAGRAPH, _IN_ROW, 1 - _IN_PARAGRAPH - _IN_ROW]
        pool = spans[rng.choice(["P", "Tr", "Table"], p=shares)] or spans["P"] or spans["Table"]
        long = pool[min(len(pool), rng.geometric(0.25)) - 1]  # Most answers are near the top.
        plain = [index for index in range(*long) if words[index][0] == "a"] or [long.start]
        start = int(rng.choice(plain))
        shorts = (Span(start, start + 1),) if kind < _WITH_SPAN else ()
        label = Annotation(long, shorts, "YES" if kind > _ANSWERED - _YES_NO else "NONE")
    starts, ends = np.array(sorted(span for some in spans.values() for span in some)).T
    return Example(number, "a " * 10, words, Candidates.of(starts, ends), (label,))


class _Work(NamedTuple):
    """In milliseconds."""

    on_one_core: float
    in_main_process: float  # when workers do the rest

    def seconds(self, cores: int) -> float:
        if cores == 1:
            return self.on_one_core / 1000
        return max(self.in_main_process, (self.on_one_core + self.in_main_process) / cores) / 1000


# For windows that slide, and for those of one candidate each
_RECORDS_PER_PAGE = {False: _Work(2.0, 0.13), True: _Work(3.0, 0.11)}  # for two epochs
_PREDICTION_PER_WINDOW = {False: _Work(0.2, 0.063), True: _Work(0.14, 0.028)}
_MINING_PER_WINDOW = _Work(0.037, 0.013)  # of one candidate
# For a head with its own `read_long`, which is called for each window
_READ_LONG_PER_WINDOW = _Work(0.8, 0.063)


def records_key(recipe: Recipe, mined: str | None) -> Hashable:
    """Stages with the same key share their records."""
    settings = describe.bindings(recipe, Phase.RECORDS)
    return tuple(settings.items()), recipe.encoder.tokenizer, mined


def records(
    recipe: Recipe, pages: int, windows: int, epochs: int, cores: int
) -> tuple[float, DiskNeed]:
    """The seconds and the disk for all the epochs. `windows` is the number in one."""
    counts = count_windows(recipe)
    if not counts.trained:
        return 0.0, DiskNeed("", 0)
    size = _PER_WINDOW + _PER_PIECE * counts.lengths.mean()
    shards, share = epochs * windows * size, _COMPRESSED_SHARE if size > MOST_PLAIN_BYTES else 1
    shuffle = share * shards * counts.drawn / counts.trained
    per_page = _RECORDS_PER_PAGE[recipe.segmenter.ONE_CANDIDATE_A_WINDOW].seconds(cores)
    # Reading a page is taken to cost as much as one epoch of it.
    return pages * per_page * (1 + epochs) / 3, DiskNeed("", shards, shuffle)


def prediction(recipe: Recipe, is_mining: bool, cores: int) -> float:
    """The seconds for one page."""
    is_by_candidate = recipe.segmenter.ONE_CANDIDATE_A_WINDOW
    work = _PREDICTION_PER_WINDOW[is_by_candidate]
    if recipe.head.CALLS_READ_LONG:
        work = _READ_LONG_PER_WINDOW
    elif is_mining and is_by_candidate:
        work = _MINING_PER_WINDOW
    counts = count_windows(recipe)
    return work.seconds(cores) * max(counts.predicted, counts.predicted_pieces / _TIMED_LENGTH)
