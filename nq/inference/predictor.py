"""A loaded model that turns pages into evidence."""

import collections
import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nq.answers.evidence import Evidence
from nq.answers.window_scores import Outputs
from nq.data.example import Example
from nq.data.readers.reading import Source, map_examples
from nq.data.windowing.tokenizers import Vocabulary
from nq.data.windowing.windowing import Windowing
from nq.data.windowing.windows import TokenizedPage, Window
from nq.devices import _memory
from nq.devices.connection import Device
from nq.inference.cascade import Shortlist
from nq.inference.forward import Forward
from nq.inference.model_folder import WEIGHTS, ModelFolder, PublicWeights
from nq.modeling import weights
from nq.modeling.model import QAModel
from nq.recipes.recipe import Recipe
from nq.system import console, workers
from nq.system.errors import error_at_end


class WindowedPage(NamedTuple):
    page: TokenizedPage
    windows: list[Window]


def new_model(
    recipe: Recipe, vocabulary_size: int, device: Device, frozen: bool = False
) -> QAModel:
    precision = recipe.hardware.over(device.defaults).precision
    assert precision
    device.check_hardware(recipe.hardware)
    _memory.make_room(device)
    with device.strategy.scope():
        return QAModel(
            recipe.encoder,
            recipe.head,
            vocabulary_size,
            recipe.partner,
            precision,
            recipe.random_seed,
            frozen,
        )


def load_model(folder: ModelFolder, device: Device) -> QAModel:
    """For prediction only."""
    folder.check_files()
    model = new_model(folder.recipe, folder.vocabulary().size, device, frozen=True)
    if isinstance(folder, PublicWeights):
        weights.load_pretrained(model, needs_head=True)
    else:
        weights.load(model, folder.file(WEIGHTS))
    return model


class Predictor:
    def __init__(
        self, recipe: Recipe, vocabulary: Vocabulary, model: QAModel, device: Device
    ) -> None:
        self._recipe = recipe
        self._windowing = recipe.windowing(vocabulary)
        self._forward = Forward(
            model, device, recipe.hardware.over(device.defaults), recipe.max_length
        )

    @classmethod
    def load(cls, folder: ModelFolder, device: Device) -> "Predictor":
        return cls(folder.recipe, folder.vocabulary(), load_model(folder, device), device)

    def evidence(
        self, source: Source | Sequence[Example], skip: int = 0, shortlist: Shortlist | None = None
    ) -> Iterator[Evidence]:
        decoder = self._recipe.decoder
        if shortlist is not None:
            decoder = dataclasses.replace(decoder, spans_inside_candidates=True)
        for (page, windows), outputs in self._read(source, skip, shortlist, "Predicting"):
            yield decoder.decode(page, windows, outputs, self._recipe.head)

    def candidate_scores(self, source: Source, skip: int = 0) -> Iterator[tuple[int, np.ndarray]]:
        for (page, windows), outputs in self._read(source, skip, None, "Mining"):
            scores = self._recipe.decoder.candidate_scores(
                page, windows, outputs, self._recipe.head
            )
            yield page.example.example_id, scores

    def _read(
        self,
        source: Source | Sequence[Example],
        skip: int,
        shortlist: Shortlist | None,
        description: str,
    ) -> Iterator[tuple[WindowedPage, list[Outputs]]]:
        """The model runs in a thread, while this one windows and decodes other pages."""
        waiting: collections.deque[WindowedPage] = collections.deque()
        ready: collections.deque[Outputs] = collections.deque()
        windower = _Windower(self._windowing, shortlist)
        if isinstance(source, Source):
            pages = map_examples(source, windower, description, skip)
        else:
            pages = (windower(example) for example in source[skip:])
        cut, bare = [], []
        with contextlib.closing(pages), error_at_end(pages) as good:
            results = workers.map_in_thread(self._forward, self._chunks(good, waiting), ahead=2)
            with contextlib.closing(results):
                for outputs in results:
                    ready.extend(outputs)
                    while waiting and len(waiting[0].windows) <= len(ready):
                        done = waiting.popleft()
                        example = done.page.example
                        cut += [example.question] * done.page.is_question_cut
                        bare += [example.example_id] * (not len(example.candidates))
                        yield done, [ready.popleft() for _ in done.windows]
        notice = source.notice if isinstance(source, Source) else console.notice
        if cut:
            notice(self._windowing.cut_notice(f"{len(cut):,} question(s), such as {cut[0][:80]!r}"))
        if bare:
            notice(f"{len(bare):,} page(s) have no candidate to answer with, such as id {bare[0]}")

    def _chunks(
        self, pages: Iterable[WindowedPage], waiting: collections.deque
    ) -> Iterator[list[Window]]:
        chunk: list[Window] = []
        filled = 0.0
        for windowed in pages:
            waiting.append(windowed)
            for window in windowed.windows:
                chunk.append(window)
                filled += self._forward.share_of_chunk(window)
                if filled > 1 - 1e-9:
                    yield chunk
                    chunk, filled = [], 0.0
        yield chunk  # Even if it is empty, since pages without windows may still be waiting.


@dataclasses.dataclass(frozen=True)
class _Windower:
    windowing: Windowing
    shortlist: Shortlist | None

    def __call__(self, example: Example) -> WindowedPage:
        only = None if self.shortlist is None else self.shortlist[example.example_id]
        page = self.windowing.page(example, training=False, only=only)
        windows = self.windowing.windows(page, training=False)
        if only is not None:
            windows = [window for window in windows if len(window.candidates)]
        return WindowedPage(page, windows)
