"""The work on a page before and after the model. Workers do it, so it is kept apart from Keras."""

import dataclasses
import functools
import itertools
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

import cloudpickle
import msgspec
import numpy as np
from isal import isal_zlib

from nq.answers.decode import Decoder
from nq.answers.evidence import encode
from nq.answers.window_scores import Axes, Outputs, PageOutputs
from nq.data.example import Example
from nq.data.windowing.windowing import Windowing
from nq.data.windowing.windows import TokenizedPage, WindowTable
from nq.inference.collector import Shortlist
from nq.modeling.heads.base import Head


class CompressedPickle:
    """Passes from worker to worker as compressed bytes, which the main process need not open."""

    def __init__(self, content: Any, pickled: bytes = b"") -> None:
        self._content, self._pickled = content, pickled

    def __reduce__(self) -> tuple:
        pickled = self._pickled or isal_zlib.compress(cloudpickle.dumps(self._content), 0)
        return CompressedPickle, (None, pickled)

    def open(self) -> Any:
        return pickle.loads(isal_zlib.decompress(self._pickled)) if self._pickled else self._content


class PageInputs(NamedTuple):
    example_id: int
    cut_question: str | None  # the question, if the model sees only its start
    unreadable_question: str | None
    has_candidates: bool
    lengths: list[int]  # of each window
    ids: np.ndarray  # the windows end to end
    roles: np.ndarray
    windows: CompressedPickle  # the TokenizedPage and its list of windows, for decoding

    def by_window(self) -> list[tuple[np.ndarray, np.ndarray]]:
        bounds = itertools.pairwise(itertools.accumulate(self.lengths, initial=0))
        return [(self.ids[start:end], self.roles[start:end]) for start, end in bounds]


class DecodingTask(NamedTuple):
    windows: CompressedPickle  # as in PageInputs
    outputs: PageOutputs


@dataclasses.dataclass(frozen=True)
class Windower:
    """Pages to the model's inputs."""

    windowing: Windowing
    shortlist: Shortlist | None

    def __call__(self, example: Example) -> PageInputs:
        return self.at_once([example])[0]

    def at_once(self, examples: Sequence[Example]) -> list[PageInputs]:
        only = None
        if self.shortlist is not None:
            only = [self.shortlist[example.example_id] for example in examples]
        return list(map(self._inputs, self.windowing.pages(examples, False, only)))

    def _inputs(self, page: TokenizedPage) -> PageInputs:
        example, windows = page.example, self.windowing.windows(page, training=False)
        if self.shortlist is not None:
            windows = [window for window in windows if len(window.candidates)]
        table = WindowTable(page, windows)
        table.check(type(self.windowing.segmenter).__name__)
        question = example.question
        # A cascade's proposer has said so already.
        is_readable = self.shortlist is not None or self.windowing.can_read(question)
        return PageInputs(
            example_id=example.example_id,
            cut_question=question if page.is_question_cut else None,
            unreadable_question=None if is_readable else question,
            has_candidates=bool(len(example.candidates)),
            lengths=table.lengths.tolist(),
            ids=table.input_ids(),
            roles=table.roles,
            # The decoder builds the table again, which costs less than sending it to a worker.
            windows=CompressedPickle((page, windows)),
        )


@dataclasses.dataclass(frozen=True)
class Decoding:
    """Pages' outputs to their evidence or, when mining, to their ids and candidates' scores."""

    decoder: Decoder
    head: Head
    is_mining: bool
    encodes: bool = False  # True gives evidence as JSON, which costs the main process far less.
    trained: np.ndarray | None = None  # the sorted keys of the questions that were trained on

    @property
    def names(self) -> frozenset[str] | None:
        """The outputs that the model must compute. None is all of them."""
        return None if self.head.CALLS_READ_LONG else frozenset(self._axes)

    def task(self, page: PageInputs, by_window: Sequence[Outputs]) -> DecodingTask:
        """What a worker needs to decode the page."""
        outputs = PageOutputs(by_window, page.lengths, self._axes)
        if not self.head.CALLS_READ_LONG:
            outputs.compact()
        return DecodingTask(page.windows, outputs)

    def __call__(self, tasks: Sequence[DecodingTask]) -> list:
        return list(map(self._decode, tasks))

    @functools.cached_property
    def _axes(self) -> Axes:
        return self.head.outputs_read(with_spans=not self.is_mining or self.decoder.NEEDS_SPANS)

    def _decode(self, task: DecodingTask) -> Any:
        page, windows = task.windows.open()
        if self.is_mining:
            scores = self.decoder.candidate_scores(page, windows, task.outputs, self.head)
            return page.example.example_id, scores
        evidence = self.decoder.decode(page, windows, task.outputs, self.head)
        if self._is_trained_on(page.example):
            evidence = msgspec.structs.replace(evidence, is_trained_on=True)
        return encode(evidence) if self.encodes else evidence

    def _is_trained_on(self, example: Example) -> bool:
        if self.trained is None or not len(self.trained):
            return False
        (key,) = np.frombuffer(example.key, np.uint64)
        return self.trained.take(self.trained.searchsorted(key), mode="clip") == key
