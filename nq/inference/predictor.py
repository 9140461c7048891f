"""A loaded model that turns pages into evidence."""

import collections
import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import loky
import numpy as np

from nq.answers.window_scores import Outputs
from nq.data.example import Example, shown_id
from nq.data.readers.reading import Source, map_examples
from nq.data.windowing.tokenizers import Vocabulary
from nq.data.windowing.windowing import CANNOT_READ, QuestionForm
from nq.devices import connection
from nq.devices.connection import Device
from nq.inference.collector import Shortlist
from nq.inference.int8 import Int8Forward, Int8Model
from nq.inference.model_folder import WEIGHTS, ModelFolder, PublicWeights
from nq.inference.page_work import Decoding, DecodingTask, PageInputs, Windower
from nq.recipes.recipe import Recipe
from nq.system import console, runtime, workers
from nq.system.errors import error_at_end

if TYPE_CHECKING:  # They import TensorFlow, which a model in int8 does without.
    from nq.inference.forward import Forward
    from nq.modeling.model import QAModel

_POSITIONS_PER_TASK = 1 << 16  # that a worker is given to decode: a few pages


def new_model(
    recipe: Recipe, vocabulary_size: int, device: Device, frozen: bool = False
) -> "QAModel":
    from nq.modeling.model import QAModel

    precision = recipe.hardware.over(device.defaults).precision
    assert precision
    device.check_hardware(recipe.hardware)
    connection.make_room(device)
    with device.strategy.scope():
        return QAModel(
            recipe.encoder,
            recipe.head,
            vocabulary_size,
            recipe.partner,
            precision,
            recipe.random_seed,
            frozen,
            recipe.ranker,
        )


def load_model(folder: ModelFolder, device: Device) -> "QAModel":
    """For prediction only."""
    from nq.modeling import weights

    folder.check_files()
    model = new_model(folder.recipe, folder.vocabulary().size, device, frozen=True)
    if isinstance(folder, PublicWeights):
        weights.load_pretrained(model, needs_head=True)
    else:
        weights.load(model, folder.file(WEIGHTS))
    return model


def _forward(
    recipe: Recipe, model: "QAModel | Int8Model", device: Device, names: frozenset[str] | None
) -> "Forward | Int8Forward":
    if isinstance(model, Int8Model):
        return Int8Forward(model, names)
    from nq.inference.forward import Forward

    hardware = recipe.hardware.over(device.defaults)
    return Forward(model, device, hardware, recipe.prediction_length, names)


class Predictor:
    def __init__(
        self,
        recipe: Recipe,
        vocabulary: Vocabulary,
        model: "QAModel | Int8Model",
        device: Device,
        question_form: QuestionForm = "written",
        trained_questions: bytes = b"",
    ) -> None:
        self._recipe = recipe
        self._trained = np.sort(np.frombuffer(trained_questions, np.uint64))
        self._windowing = recipe.windowing(vocabulary, question_form)
        # On a CPU, the model needs most of the cores itself.
        self._num_workers = max(1, loky.cpu_count() // 4) if device.kind == "CPU" else None
        # One for each set of outputs, so that mining computes no spans on the device either.
        self._forward = functools.cache(functools.partial(_forward, recipe, model, device))

    @classmethod
    def load(cls, folder: ModelFolder, device: Device) -> "Predictor":
        question_form, trained = folder.info.question_form, folder.trained_questions()
        vocabulary = folder.vocabulary()
        model: QAModel | Int8Model
        if device.kind == "CPU" and folder.in_int8:
            defaults = dataclasses.replace(device.defaults, precision="float32")
            exact = dataclasses.replace(device, defaults=defaults)
            model = Int8Model(folder, lambda: load_model(folder, exact))
            connection.release_memory(device)
            runtime.return_freed_memory()
        else:
            if folder.in_int8:
                console.notice(f"Hardware.precision='int8' has no effect on a {device.kind}")
            model = load_model(folder, device)
        return cls(folder.recipe, vocabulary, model, device, question_form, trained)

    def evidence(
        self,
        source: Source | Sequence[Example],
        skip: int = 0,
        shortlist: Shortlist | None = None,
        as_json: bool = False,
    ) -> Iterator[Any]:
        """Each page's Evidence. `as_json` gives its line of a file, which the workers encode."""
        decoder = self._recipe.decoder
        if shortlist is not None:
            decoder = dataclasses.replace(decoder, spans_inside_candidates=True)
        decoding = Decoding(
            decoder, self._recipe.head, is_mining=False, encodes=as_json, trained=self._trained
        )
        return self._read(source, skip, shortlist, decoding)

    def can_read(self, example: Example) -> bool:
        return self._windowing.can_read(example.question)

    def candidate_scores(self, source: Source, skip: int = 0) -> Iterator[tuple[int, np.ndarray]]:
        """For mining: each page's id, and a score for each of its candidates."""
        decoding = Decoding(self._recipe.decoder, self._recipe.head, is_mining=True)
        return self._read(source, skip, None, decoding)

    def _read(
        self,
        source: Source | Sequence[Example],
        skip: int,
        shortlist: Shortlist | None,
        decoding: Decoding,
    ) -> Iterator[Any]:
        """Workers cut pages into windows, a thread runs the model, and other workers decode."""
        windower = Windower(self._windowing, shortlist)
        if isinstance(source, Source):
            count = source.num_workers or self._num_workers
            description = "Mining" if decoding.is_mining else "Predicting"
            shared = dataclasses.replace(source, num_workers=count)
            pages = map_examples(shared, windower, description, skip, windower.at_once)
        else:
            count, pages = 1, (windower(example) for example in source[skip:])
        notice = source.notice if isinstance(source, Source) else console.notice
        with (
            contextlib.closing(pages),
            error_at_end(self._noting_oddities(pages, notice)) as good,
            contextlib.closing(self._run_model(good, decoding)) as batches,
            contextlib.closing(workers.map_in_processes(decoding, batches, count)) as results,
        ):
            yield from itertools.chain.from_iterable(results)

    def _run_model(
        self, pages: Iterable[PageInputs], decoding: Decoding
    ) -> Generator[list[DecodingTask], None, None]:
        """A few pages at a time, as soon as the model has read all their windows."""
        forward = self._forward(decoding.names)
        waiting: collections.deque[PageInputs] = collections.deque()
        ready: collections.deque[Outputs] = collections.deque()
        results = workers.map_in_thread(forward, _chunks(pages, waiting, forward), ahead=2)
        with contextlib.closing(results):
            for outputs in results:
                ready.extend(outputs)
                tasks, size = [], 0
                while waiting and len(waiting[0].lengths) <= len(ready):
                    page = waiting.popleft()
                    tasks.append(decoding.task(page, [ready.popleft() for _ in page.lengths]))
                    if (size := size + len(page.ids)) >= _POSITIONS_PER_TASK:
                        yield tasks
                        tasks, size = [], 0
                if tasks:
                    yield tasks

    def _noting_oddities(
        self, pages: Iterable[PageInputs], notice: Callable[[str], None]
    ) -> Iterator[PageInputs]:
        """Passes the pages on, and then reports odd questions and pages without candidates."""
        cut: list[str] = []
        unreadable: list[str] = []
        bare: list[int] = []
        for page in pages:
            if page.cut_question:
                cut.append(page.cut_question)
            if page.unreadable_question:
                unreadable.append(page.unreadable_question)
            if not page.has_candidates:
                bare.append(page.example_id)
            yield page
        if cut:
            notice(self._windowing.cut_notice(f"{len(cut):,} question(s), such as {cut[0][:80]!r}"))
        if unreadable:
            notice(
                f"{len(unreadable):,} question(s), such as {unreadable[0][:80]!r}: {CANNOT_READ}"
            )
        if bare:
            first = shown_id(bare[0])
            notice(f"{len(bare):,} page(s) have no candidate to answer with, such as id {first}")


def _chunks(
    pages: Iterable[PageInputs], waiting: collections.deque, forward: "Forward | Int8Forward"
) -> Iterator[list[tuple[np.ndarray, np.ndarray]]]:
    """The windows, as many at a time as fill the model's calls. Each page joins `waiting`."""
    chunk, filled = [], 0.0
    for page in pages:
        waiting.append(page)
        for ids, roles in page.by_window():
            chunk.append((ids, roles))
            filled += forward.share_of_chunk(ids)
            if filled > 1 - 1e-9:
                yield chunk
                chunk, filled = [], 0.0
    yield chunk  # Even if it is empty, since pages without windows may still be waiting.
