"""Questions about any page, with the model loaded once."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Iterator, Sequence

from nq.answers.evidence import Answer, Evidence
from nq.asking.pages import DocumentCache, Excerpt, Library, Page
from nq.asking.reply import Reply, answers_after
from nq.config.resolve import GinFiles, GinParams, gin_arguments
from nq.data.documents.document import Document
from nq.data.example import Example, Written
from nq.data.readers.question_lists import QuestionList, question_texts
from nq.data.windowing.windowing import CANNOT_READ
from nq.devices.connection import Device, DeviceRequest, connect
from nq.inference.collector import Collector
from nq.inference.model_folder import ModelFolder
from nq.inference.predicting import InMemory
from nq.pipeline.run import open_checkpoint, open_model
from nq.recipes.checkpoint import Checkpoint, check_one_model
from nq.recipes.recipe import Ensemble, Recipe
from nq.system import runtime
from nq.system.errors import NqError

__all__ = ["Answerer", "DocumentOrPath", "Reply"]

# A page, a folder of pages or a glob; or what was read from a page
DocumentOrPath = Document | str | os.PathLike
_AT_ONCE = 8  # questions
_FROM_A_FOLDER = 24  # candidates, for a model that would read all of a page's


class Answerer:
    """Without a model folder or a checkpoint, public weights answer: recipes/zero_shot_v2.gin."""

    def __init__(
        self,
        model_dir: str | os.PathLike | None = None,
        gin_files: GinFiles = (),
        gin_params: GinParams = (),
        allow_imports: bool = False,
        device: Device | DeviceRequest | None = None,
        *,
        checkpoint: str | os.PathLike | None = None,
    ) -> None:
        check_one_model(checkpoint, model_dir=model_dir)
        runtime.quieten_tensorflow()
        self._device = device if isinstance(device, Device) else connect(device or DeviceRequest())
        self._settings = gin_arguments(gin_files, gin_params)
        self._predictors: dict = {}
        self._documents = DocumentCache()
        self._library: Library | None = None
        self._models: dict[bool, ModelFolder] = {}  # for short contexts, and for whole pages
        if checkpoint is None:
            path = os.fspath(model_dir) if model_dir else None
            model = open_model(path, *self._settings, allow_imports)
        else:
            self._checkpoint = Checkpoint.open(os.fspath(checkpoint), *self._settings)
            self._checkpoint.check_can_answer()
            if not self._checkpoint.recipe:  # The first page tells how a reader is to be used.
                return
            model = self._model(has_contexts=False)
        self._models = dict.fromkeys((False, True), model)
        self.evidence([])  # Loads every model now, so that no question waits for one.

    def ask(
        self, question: str, page: DocumentOrPath | Sequence[DocumentOrPath], top_k: int = 1
    ) -> Reply:
        return self.ask_all([question], page, top_k)[0]

    def ask_all(
        self,
        questions: QuestionList,
        page: DocumentOrPath | Sequence[DocumentOrPath],
        top_k: int = 1,
    ) -> list[Reply]:
        """One reply a question, from whichever page answers it best.

        `questions` is a list, a file, or rows with a `question`. The last call's pages stay
        read and indexed, until one of their files changes.
        """
        pages = self._documents.pages([page] if isinstance(page, DocumentOrPath) else page)
        return list(self.replies(question_texts(questions), pages, top_k))

    def answers(self, examples: Sequence[Example]) -> list[Answer]:
        return self._model_for(examples).decider.decide(self.evidence(examples))

    def evidence(self, examples: Sequence[Example]) -> list[Evidence]:
        """The examples need distinct ids."""
        return self._collect(self._model_for(examples), examples)

    def replies(self, questions: Sequence[str], pages: list[Page], top_k: int) -> Iterator[Reply]:
        if top_k < 1:
            raise NqError(f"top_k is {top_k}, but must be 1 or more")
        asked = list(map(pages[0].document.example, questions, itertools.count()))
        if not all(example.question for example in asked):
            raise NqError("a question is empty")
        if len(pages) == 1 and pages[0].document.is_context:
            words = pages[0].document.written_words()
            asked = [
                dataclasses.replace(example, written=Written(question.strip(), words))
                for example, question in zip(asked, questions, strict=True)
            ]
        for start in range(0, len(asked), _AT_ONCE):
            excerpts = [
                self._excerpt(example, pages) for example in asked[start : start + _AT_ONCE]
            ]
            examples = [excerpt.example for excerpt in excerpts]
            answers = self.answers(examples)
            others = self._others(examples, answers, top_k)
            replies = map(_reply, questions[start:], excerpts, answers, others)
            for reply, example in zip(replies, examples, strict=True):
                can_read = all(model.can_read(example) for model in self._predictors.values())
                yield reply if can_read else dataclasses.replace(reply, reason=CANNOT_READ)

    def _model(self, has_contexts: bool) -> ModelFolder:
        if has_contexts not in self._models:
            opened = open_checkpoint(self._checkpoint, *self._settings, has_contexts)
            self._models[has_contexts] = opened
        return self._models[has_contexts]

    def _model_for(self, examples: Sequence[Example]) -> ModelFolder:
        return self._model(all(example.written for example in examples))

    def _collect(self, folder: ModelFolder, examples: Sequence[Example]) -> list[Evidence]:
        if folder.decider.thresholds.quantiles:
            problem = "its thresholds are quantiles of a file of questions, which one page lacks"
            raise NqError.at(folder.path, problem)
        store = InMemory(examples, self._device, self._predictors)
        return list(Collector(store).evidence(folder))

    def _excerpt(self, asked: Example, pages: list[Page]) -> Excerpt:
        if len(pages) == 1:
            return Excerpt(asked, pages)
        if not self._library or self._library.pages != pages:
            self._library = Library(pages)
        limits = _limits(self._model(has_contexts=False))
        return self._library.excerpt(asked, min(limits, default=_FROM_A_FOLDER))

    def _others(
        self, examples: list[Example], answers: list[Answer], top_k: int
    ) -> list[list[Answer]]:
        """From a second, wider reading, so that `top_k` never changes the best answer."""
        if top_k == 1:
            return [[] for _ in answers]
        model = self._model_for(examples)
        wider, found = self._collect(_widened(model, top_k), examples), []
        for best, evidence in zip(answers, wider, strict=True):
            rest = answers_after(best, evidence, model.decider)
            others = list(itertools.islice(rest, top_k - 1))
            if best.long and max(best.long_score, best.short_score) < 0:  # It is withheld.
                others.insert(0, best)
            found.append(others)
        return found


def _reply(question: str, excerpt: Excerpt, best: Answer, others: list[Answer]) -> Reply:
    def made(make: Callable[..., Reply], answer: Answer) -> Reply:
        page, answer = excerpt.located(answer)
        reply = make(question, page.document, answer)
        is_known = reply.short_answer or reply.long_answer or len(excerpt.pages) == 1
        return dataclasses.replace(reply, source=page.source if is_known else None)

    alternatives = tuple(made(Reply.guess, other) for other in others)
    return dataclasses.replace(made(Reply.of, best), alternatives=alternatives)


def _limits(folder: ModelFolder) -> Iterator[int]:
    """How many candidates each of its models reads, if not all."""
    if isinstance(folder.config, Recipe) and (count := folder.config.segmenter.nearest_count):
        yield count
    for member in folder.members.values():
        yield from _limits(member)


def _widened(folder: ModelFolder, count: int) -> ModelFolder:
    """The same model, but any cascade lets enough candidates through for so many answers."""
    ensemble = folder.config
    if not (isinstance(ensemble, Ensemble) and ensemble.proposer):
        return folder
    kept = max(ensemble.candidates_kept, count + 1)
    wider = dataclasses.replace(ensemble, candidates_kept=kept, max_score_gap=None)
    return dataclasses.replace(folder, config=wider)
