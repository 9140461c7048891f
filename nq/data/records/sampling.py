"""Which of a page's empty windows are trained on. Windows with an answer always are."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from nq.config.parts import BelowOne, Count, Part, Probability, configurable
from nq.data.windowing.windows import TokenizedPage, Window


@dataclasses.dataclass(frozen=True)
class Draw:
    """One page in one epoch, as a sampler sees it."""

    page: TokenizedPage
    empty_windows: Sequence[Window]  # at least one
    epoch: int
    rng: np.random.Generator
    mined: np.ndarray | None = None  # [candidates], a model's log-odds that each is the answer
    boost: float = 1.0  # rises when an epoch came out short of its quota


class Sampler(Part, abc.ABC):
    NEEDS_MINED_SCORES: ClassVar[bool] = False

    @abc.abstractmethod
    def choose(self, draw: Draw) -> Sequence[int] | np.ndarray:
        """Indices into `draw.empty_windows`."""

    def quota(self, answer_windows: int) -> int | None:
        """How many empty windows an epoch should hold. Any more are dropped at random."""
        return None

    def can_boost(self, boost: float) -> bool:
        """Whether a `Draw.boost` above this one would choose more windows."""
        return False


@configurable
class KeepRate(Sampler):
    """Keeps each empty window with a fixed probability."""

    rate: Probability = 0.1
    unanswerable_rate: Probability | None = None  # on pages with no answer; None: the same

    def choose(self, draw: Draw) -> np.ndarray:
        rate = self.rate
        if self.unanswerable_rate is not None and not draw.page.example.label.answer_type:
            rate = self.unanswerable_rate
        return np.flatnonzero(draw.rng.random(len(draw.empty_windows)) < rate)


@configurable
class EmptyShare(Sampler):
    """Makes a set share of each epoch's windows empty, whatever the pages and the stride."""

    share: BelowOne = 0.5

    def choose(self, draw: Draw) -> np.ndarray:
        return np.flatnonzero(draw.rng.random(len(draw.empty_windows)) < self._rate(draw.boost))

    def quota(self, answer_windows: int) -> int:
        return _empty_windows_for(self.share, answer_windows)

    def can_boost(self, boost: float) -> bool:
        return self._rate(boost) < 1

    def _rate(self, boost: float) -> float:
        # The right rate is known only after the last page, so draw too many: cropped NQ pages
        # need about 0.1 for an even share.
        return 0.25 * self.share / (1 - self.share) * boost


@configurable
class UniformNegatives(Sampler):
    """A fixed number of empty windows from each page."""

    per_page: Count = 1

    def choose(self, draw: Draw) -> np.ndarray:
        return draw.rng.permutation(len(draw.empty_windows))[: self.per_page]


@configurable
class MinedNegatives(Sampler):
    """Draws empty windows in proportion to an earlier model's belief that they hold the answer."""

    per_page: Count = 1

    NEEDS_MINED_SCORES = True

    def choose(self, draw: Draw) -> np.ndarray:
        assert draw.mined is not None
        probabilities = np.exp(-np.logaddexp(0, -draw.mined.astype(np.float64)))
        weights = np.array([probabilities[w.candidates].max(initial=0) for w in draw.empty_windows])
        weights += 1e-30  # A page whose candidates were never scored is sampled evenly.
        count = min(self.per_page, len(weights))
        return draw.rng.choice(len(weights), count, replace=False, p=weights / weights.sum())


@configurable
class TfidfNegatives(Sampler):
    """The empty windows nearest the question. Each epoch takes the next nearest candidates."""

    per_page: Count = 1
    max_empty_share: BelowOne | None = 0.5

    def choose(self, draw: Draw) -> list[int]:
        nearest: dict[object, int] = {}
        for index in _nearest_first(draw).tolist():
            window = draw.empty_windows[index]
            nearest.setdefault(window if window.candidate is None else window.candidate, index)
        return list(nearest.values())[draw.epoch * self.per_page :][: self.per_page]

    def quota(self, answer_windows: int) -> int | None:
        share = self.max_empty_share
        return None if share is None else _empty_windows_for(share, answer_windows)


@configurable
class NearNegatives(TfidfNegatives):
    """Draws the k-th nearest empty window with a weight of 1 / k.

    Every epoch then has hard negatives and easy ones, and no earlier model is needed.
    """

    def choose(self, draw: Draw) -> list[int]:
        weights = 1 / np.arange(1, len(draw.empty_windows) + 1)
        count, chances = min(self.per_page, len(weights)), weights / weights.sum()
        return draw.rng.choice(_nearest_first(draw), count, replace=False, p=chances).tolist()


def _nearest_first(draw: Draw) -> np.ndarray:
    """By TF-IDF cosines over piece ids, with the page's own windows as the collection."""
    texts = [draw.page.ids[window.start : window.end] for window in draw.empty_windows]
    owners = np.repeat(np.arange(len(texts)), [len(text) for text in texts])
    pairs, counts = np.unique(owners << 32 | np.concatenate(texts), return_counts=True)
    owners, terms = pairs >> 32, pairs & 0xFFFFFFFF
    idf = np.log((1 + len(texts)) / (1 + np.bincount(terms)[terms])) + 1
    weights = (1 + np.log(counts)) * idf
    shared = np.bincount(owners, weights * idf * np.isin(terms, draw.page.prefix))
    # Ties break the same way each epoch, but not in page order, which a model would learn.
    ties = np.random.default_rng(draw.page.example.example_id % 2**64).random(len(texts))
    return np.lexsort((ties, -shared / np.sqrt(np.bincount(owners, weights**2))))


def _empty_windows_for(share: float, answer_windows: int) -> int:
    return round(answer_windows * share / (1 - share))
