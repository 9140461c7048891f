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

from nq.answers import decode
from nq.answers.evidence import encode
from nq.answers.window_scores import IMPOSSIBLE, Outputs
from nq.data.example import Example
from nq.data.windowing.segment import CandidateWindows, SlidingWindows
from nq.data.windowing.windowing import Windowing
from nq.data.windowing.windows import TokenizedPage, Window, WindowTable
from nq.inference import vectorized
from nq.inference.cascade import Shortlist
from nq.modeling.heads.base import Head
from nq.recipes.recipe import Recipe

_FOR_TABLES = (SlidingWindows.windows, CandidateWindows.windows)


class WindowedPage(NamedTuple):
    page: TokenizedPage
    windows: list[Window]


class CompressedPickle:
    """Passes from worker to worker as compressed bytes, which the main process need not open."""

    def __init__(self, content: Any, pickled: bytes = b"") -> None:
        self._content, self._pickled = content, pickled

    def __reduce__(self) -> tuple:
        return CompressedPickle, (
            None,
            self._pickled or isal_zlib.compress(cloudpickle.dumps(self._content), 0),
        )

    def open(self) -> Any:
        return pickle.loads(isal_zlib.decompress(self._pickled)) if self._pickled else self._content


class PageInputs(NamedTuple):
    example_id: int
    cut_question: str | None  # the question, if the model sees only its start
    has_candidates: bool
    lengths: list[int]  # of each window
    ids: np.ndarray  # the windows end to end
    roles: np.ndarray
    windows: CompressedPickle  # a WindowTable or a WindowedPage

    def by_window(self) -> list[tuple[np.ndarray, np.ndarray]]:
        bounds = itertools.pairwise(itertools.accumulate(self.lengths, initial=0))
        return [(self.ids[start:end], self.roles[start:end]) for start, end in bounds]


class PageOutputs(NamedTuple):
    windows: CompressedPickle
    outputs: Sequence[Outputs] | dict[str, np.ndarray]  # for each window, or for a WindowTable


@dataclasses.dataclass(frozen=True)
class Windower:
    windowing: Windowing
    shortlist: Shortlist | None
    is_vectorized: bool

    def __call__(self, example: Example) -> PageInputs:
        return self.at_once([example])[0]

    def at_once(self, examples: Sequence[Example]) -> list[PageInputs]:
        only = None if self.shortlist is None else [self.shortlist[e.example_id] for e in examples]
        return list(map(self._inputs, self.windowing.pages(examples, False, only)))

    def _inputs(self, page: TokenizedPage) -> PageInputs:
        example, windows = page.example, self.windowing.windows(page, training=False)
        if self.shortlist is not None:
            windows = [window for window in windows if len(window.candidates)]
        question = example.question if page.is_question_cut else None
        about = (example.example_id, question, bool(len(example.candidates)))
        if self.is_vectorized and windows:
            table = WindowTable(page, windows)
            table.check(type(self.windowing.segmenter).__name__)
            lengths = table.lengths.tolist()
            return PageInputs(
                *about, lengths, table.input_ids(), table.roles, CompressedPickle(table)
            )
        none = np.zeros(0, np.int32)
        ids = np.concatenate([none, *(window.input_ids() for window in windows)])
        roles = np.concatenate([none, *(window.roles for window in windows)])
        return PageInputs(
            *about,
            list(map(len, windows)),
            ids,
            roles,
            CompressedPickle(WindowedPage(page, windows)),
        )


@dataclasses.dataclass(frozen=True)
class Decoding:
    """Pages' outputs to their evidence or, when mining, to their ids and candidates' scores."""

    decoder: decode.Decoder
    head: Head
    is_mining: bool
    names: frozenset[str] | None  # the outputs that the vectorized form reads, if there is one
    encodes: bool = False  # True gives evidence as JSON, which costs the main process far less.
    trained: np.ndarray | None = None  # the sorted keys of the questions that were trained on

    @classmethod
    def of(cls, recipe: Recipe, decoder: decode.Decoder, is_mining: bool) -> "Decoding":
        names = vectorized.outputs_read(recipe.head, with_spans=not is_mining)
        is_vectorized = type(recipe.segmenter).windows in _FOR_TABLES and vectorized.form_of(
            decoder
        )
        return cls(decoder, recipe.head, is_mining, names if is_vectorized else None)

    def gathered(self, page: PageInputs, outputs: Sequence[Outputs]) -> PageOutputs:
        """Leaves out the padding, which is most of a packed window's outputs."""
        if not (self.names and outputs):
            return PageOutputs(page.windows, outputs)
        joined = functools.partial(_end_to_end, outputs, page.lengths)
        return PageOutputs(page.windows, {name: joined(name) for name in self.names})

    def __call__(self, pages: Sequence[PageOutputs]) -> list:
        return [self._decoded(page.windows.open(), page.outputs) for page in pages]

    def _decoded(self, windows: Any, outputs: Any) -> Any:
        if isinstance(windows, WindowTable):
            page, form = windows.page, vectorized.form_of(self.decoder)
            assert form
            decode._refuse_nan(page, [outputs])
            finish = vectorized.candidate_scores if self.is_mining else vectorized.page_evidence
            result: Any = finish(form(self.decoder, windows, outputs, self.head))
        else:
            page, windows = windows
            method = self.decoder.candidate_scores if self.is_mining else self.decoder.decode
            result = method(page, windows, outputs, self.head)
        if self.is_mining:
            return page.example.example_id, result
        if self._is_trained_on(page.example):
            result = msgspec.structs.replace(result, is_trained_on=True)
        return encode(result) if self.encodes else result

    def _is_trained_on(self, example: Example) -> bool:
        if self.trained is None or not len(self.trained):
            return False
        (key,) = np.frombuffer(example.key, np.uint64)
        return self.trained.take(self.trained.searchsorted(key), mode="clip") == key


def _end_to_end(outputs: Sequence[Outputs], lengths: Sequence[int], name: str) -> np.ndarray:
    parts = [output[name] for output in outputs]
    if name in vectorized.POSITION_AXES:
        parts = [part.T for part in parts] if vectorized.POSITION_AXES[name] else parts
        parts = [part[:length] for part, length in zip(parts, lengths, strict=True)]
    else:
        parts = [part[None] for part in parts]
    # On a CPU, a batch of very short windows has fewer spans and starts to give.
    if parts[0].ndim > 1 and len(widths := {part.shape[1] for part in parts}) > 1:
        gaps = ([(0, 0), (0, max(widths) - part.shape[1])] for part in parts)
        parts = list(map(functools.partial(np.pad, constant_values=IMPOSSIBLE), parts, gaps))
    return np.concatenate(parts)
