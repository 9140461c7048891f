"""One page to its training records for every epoch: augment, window, label, sample."""

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nq.data.example import AnswerType, Example
from nq.data.readers import formats
from nq.data.records import tfrecords
from nq.data.records.answer_labels import AnswerLabels
from nq.data.records.augment import Augmenter
from nq.data.records.labels import Labeller, PageGold, Targets, WindowGold, why_unreachable
from nq.data.records.mined import MinedScores
from nq.data.records.sampling import Draw, Sampler
from nq.data.windowing.windowing import Windowing
from nq.data.windowing.windows import TokenizedPage, Window


class TrainingRecord(NamedTuple):
    epoch: int
    label: AnswerType
    shuffle_key: float  # random; an epoch's records are sorted by it
    sample_key: float  # random; a quota keeps the empty windows with the lowest
    serialized: bytes


class PageRecords(NamedTuple):
    page_type: AnswerType
    records: list[TrainingRecord]
    unreachable: list[str]
    held_out: bytes | None = None  # the page itself, in Kaggle's format
    key: bytes | None = None  # Example.key, if the page is trained on
    has_capitals: bool = False  # in its question
    is_question_cut: bool = False


class _Draft:
    """A page's records so far."""

    def __init__(self, example: Example, is_held_out: bool) -> None:
        self.example, self.is_held_out = example, is_held_out
        self.page: TokenizedPage | None = None  # as the latest epoch saw it
        self.records: list[TrainingRecord] = []
        # Why its answers cannot be learned. The first epoch replaces this, if it sees the page.
        self.unreachable = ["page left out by an augmenter"] if example.label.answer_type else []

    def finished(self) -> PageRecords:
        page_type = self.example.label.answer_type
        if self.is_held_out:
            return PageRecords(page_type, [], [], formats.to_kaggle_json(self.example))
        question = self.example.written_question or self.example.question
        return PageRecords(
            page_type,
            self.records,
            self.unreachable,
            key=self.example.key if self.page else None,
            has_capitals=question != question.lower(),
            is_question_cut=bool(self.page and self.page.is_question_cut),
        )


@dataclasses.dataclass(frozen=True)
class RecordMaker:
    """Its randomness depends only on (seed, epoch, id), so any number of workers gives the same."""

    windowing: Windowing
    augmenters: tuple[Augmenter, ...]
    sampler: Sampler
    labeller: Labeller
    epochs: int
    seed: int
    fresh_epochs: bool = True
    holdout: float = 0.0
    mined: MinedScores | None = None
    boost: float = 1.0
    labelling: AnswerLabels | None = None
    kept_back: float = 0.0

    def __call__(self, example: Example) -> PageRecords:
        return self.records_of_pages([example])[0]

    def records_of_pages(self, examples: Sequence[Example]) -> list[PageRecords]:
        """Each step is done for all the pages, so that its code stays in the CPU's cache."""
        drafts = [
            _Draft(example, is_held_out(example.split_id, self.holdout)) for example in examples
        ]
        trained = []
        for draft in drafts:
            if is_kept_back(draft.example.split_id, self.kept_back):
                if draft.unreachable:
                    draft.unreachable = ["page kept back"]
            elif not draft.is_held_out:
                trained.append(draft)
        for epoch in range(self.epochs):
            self._add_epoch(trained, epoch)
        return [draft.finished() for draft in drafts]

    def sample(self, example: Example) -> list[tuple[Window, AnswerType]]:
        """One epoch's windows of a page, for counting them."""
        rng = self._rng(example, 0)
        if (augmented := self._augment(example, rng)) is None:
            return []
        chosen = self._choose(self.windowing.page(augmented, training=True), 0, rng)
        return [(window, targets.label) for window, targets in chosen]

    def _add_epoch(self, drafts: list[_Draft], epoch: int) -> None:
        draw_epoch = epoch if self.fresh_epochs else 0
        rngs = {draft: self._rng(draft.example, draw_epoch) for draft in drafts}
        augmented = {}
        for draft, rng in rngs.items():
            if example := self._augment(draft.example, rng):
                augmented[draft] = example
        pages = self._tokenized(augmented)
        chosen = {
            draft: self._choose(page, draw_epoch, rngs[draft]) for draft, page in pages.items()
        }
        for draft, windows in chosen.items():
            draft.page, rng = pages[draft], rngs[draft]
            if epoch == 0:
                labels = {targets.label for _, targets in windows}
                draft.unreachable = why_unreachable(draft.page, labels, self.labeller)
            draft.records += [
                TrainingRecord(
                    epoch, targets.label, rng.random(), rng.random(), serialize(window, targets)
                )
                for window, targets in windows
            ]

    def _tokenized(self, examples: dict[_Draft, Example]) -> dict[_Draft, TokenizedPage]:
        """A page that no augmenter changes is tokenized once for all epochs."""
        same = {
            draft: draft.page
            for draft, example in examples.items()
            if draft.page and draft.page.example is example
        }
        changed = [draft for draft in examples if draft not in same]
        pages = self.windowing.pages([examples[draft] for draft in changed], training=True)
        return same | dict(zip(changed, pages, strict=True))

    def _rng(self, example: Example, epoch: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, epoch, example.example_id % 2**64])

    def _augment(self, example: Example, rng: np.random.Generator) -> Example | None:
        for augmenter in self.augmenters:
            augmented = augmenter.augment(example, rng)
            if augmented is None:
                return None
            is_reworded = augmented.words is not example.words
            if augmented.written and (is_reworded or augmented.question != example.question):
                augmented = dataclasses.replace(augmented, written=None)
            example = augmented
        return example

    def _choose(
        self, page: TokenizedPage, epoch: int, rng: np.random.Generator
    ) -> list[tuple[Window, Targets]]:
        no_answer = self.labeller.targets(WindowGold())
        chosen, empty, empty_targets = [], [], []
        for window, seen in self._views(page):
            targets = self.labeller.targets(seen) if seen else no_answer
            if targets.label:
                chosen.append((window, targets))
            else:
                empty.append(window)
                empty_targets.append(targets if self.labeller.labels_empty_windows else no_answer)
        if empty:
            mined = self.mined.of(page.example) if self.mined else None
            if mined is None and self.sampler.NEEDS_MINED_SCORES:  # to count windows in advance
                mined = np.zeros(len(page.example.candidates))
            indices = self.sampler.choose(Draw(page, empty, epoch, rng, mined, self.boost))
            chosen += [(empty[index], empty_targets[index]) for index in indices]
        return chosen

    def _views(self, page: TokenizedPage) -> list[tuple[Window, WindowGold | None]]:
        """Each window that may be trained on, with what it holds of the answer."""
        gold, windows = PageGold.of(page), self.windowing.windows(page, training=True)
        if not (gold and self.labelling):
            return [(window, gold.in_window(window) if gold else None) for window in windows]
        views = self.labelling.views(gold, windows)
        left_out = {window for window, view in views.items() if view is None}
        return [(window, views.get(window)) for window in windows if window not in left_out]


def is_held_out(example_id: int, share: float) -> bool:
    """Depends on the id alone, so every recipe and seed holds out the same pages."""
    return _id_hash(example_id) < share * 2**64


def is_kept_back(example_id: int, share: float) -> bool:
    """From the other end of the range, so that these are not the held-out pages."""
    return bool(share) and _id_hash(example_id) >= (1 - share) * 2**64


def _id_hash(example_id: int) -> int:
    return int.from_bytes(hashlib.sha256(str(example_id).encode()).digest()[:8], "big")


def serialize(window: Window, targets: Targets) -> bytes:
    """A tf.train.Example of int64 lists, without padding."""
    own = {"example_id": [window.page.example.example_id], **targets.features}
    return tfrecords.example({"input_ids": window.input_ids(), "roles": window.roles}, own)
