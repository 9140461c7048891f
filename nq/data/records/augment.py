"""Changes made to training pages, drawn again for each epoch."""

import abc
import dataclasses

import numpy as np

from nq.config.parts import Count, Natural, Part, Probability, configurable
from nq.data.example import Example, Span, hull
from nq.system.errors import NqError


class Augmenter(Part, abc.ABC):
    @abc.abstractmethod
    def augment(self, example: Example, rng: np.random.Generator) -> Example | None:
        """The page to train on, or None to leave it out."""


@configurable
class Crop(Augmenter):
    """Keeps some words around the long answer, or around a random candidate if there is none."""

    words: Count = 2500
    max_words_before: Natural = 1874

    def check(self) -> None:
        if self.max_words_before >= self.words:
            raise NqError("Crop.max_words_before must be below Crop.words, or answers are cut off")

    def augment(self, example: Example, rng: np.random.Generator) -> Example:
        starts = example.candidates.starts
        if example.label.long:
            anchor = example.label.long.start
        else:
            anchor = int(starts[rng.integers(len(starts))]) if len(starts) else 0
        start = max(0, anchor - int(rng.integers(self.max_words_before + 1)))
        crop = Span(start, min(len(example.words), start + self.words))
        return dataclasses.replace(example, crop=crop)


@configurable
class DropYesNo(Augmenter):
    """Leaves out the pages whose answer is yes or no."""

    def augment(self, example: Example, rng: np.random.Generator) -> Example | None:
        return example if example.label.yes_no == "NONE" else None


@configurable
class ShuffleSentences(Augmenter):
    """Shuffles the sentences of the paragraph that holds the short answer."""

    probability: Probability = 0.5

    def augment(self, example: Example, rng: np.random.Generator) -> Example:
        label = example.label
        if not (label.long and label.shorts) or rng.random() >= self.probability:
            return example
        first, last = label.long.start + 1, label.long.end - 1  # inside the tags
        answer = hull(label.shorts)
        is_plain_paragraph = example.words[label.long.start] == "<P>" and not np.any(
            (example.candidates.starts >= first) & (example.candidates.starts < last)
        )
        if not is_plain_paragraph or not Span(first, last).contains(answer):
            return example
        # A full stop inside the answer ends no sentence, so the answer moves in one piece.
        breaks = [
            index
            for index in range(first + 1, last)
            if example.words[index - 1] in (".", "?", "!") and not answer.start < index < answer.end
        ]
        sentences = np.split(np.arange(first, last), np.array(breaks, int) - first)
        order = np.concatenate([sentences[index] for index in rng.permutation(len(sentences))])
        words = list(example.words)
        words[first:last] = [example.words[index] for index in order]
        shift = first + int(np.flatnonzero(order == answer.start)[0]) - answer.start
        shorts = tuple(Span(span.start + shift, span.end + shift) for span in label.shorts)
        annotations = (dataclasses.replace(label, shorts=shorts),)
        return dataclasses.replace(example, words=words, annotations=annotations)
