"""Questions about any page, with the model loaded once."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Iterator, Sequence

from nq.answers.decide import Decider
from nq.answers.evidence import Answer, Evidence
from nq.answers.outputs import on_its_page
from nq.asking.pages import AskedPages, DocumentOrPath, as_sources
from nq.asking.reply import Reply, answers_after
from nq.config.resolve import GinFiles, GinParams, gin_arguments
from nq.data.documents.document import spaced_question
from nq.data.example import Example, Written
from nq.data.readers.question_lists import Question, QuestionList, listed_questions
from nq.data.retrieval.excerpts import Excerpt, Page
from nq.data.windowing.windowing import CANNOT_READ
from nq.devices.connection import Device, DeviceRequest, connect
from nq.inference.collector import Collector
from nq.inference.model_folder import ModelFolder
from nq.inference.predicting import InMemory
from nq.pipeline.run import open_checkpoint, open_model
from nq.recipes.checkpoint import Checkpoint, check_one_model
from nq.recipes.recipe import Ensemble
from nq.system import runtime
from nq.system.errors import NqError

__all__ = ["Answerer", "DocumentOrPath", "Reply"]

_AT_ONCE = 8  # questions
_UNSURE = 3  # passages, at most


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
        self._pages: AskedPages | None = None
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

        `questions` is a list, a file, or rows with a `question`. A page is read again only
        when its file changes.
        """
        sources = as_sources(page)
        if not self._pages or self._pages.given != sources:
            self._pages = AskedPages(sources)
        return list(self.replies(listed_questions(questions), self._pages.refresh(), top_k))

    def answers(self, examples: Sequence[Example]) -> list[Answer]:
        return self._model_for(examples).decider.decide(self.evidence(examples))

    def evidence(self, examples: Sequence[Example]) -> list[Evidence]:
        """The examples need distinct ids."""
        return self._collect(self._model_for(examples), examples)

    def replies(
        self, questions: Sequence[Question], pages: AskedPages, top_k: int
    ) -> Iterator[Reply]:
        if top_k < 1:
            raise NqError(f"top_k is {top_k}, but must be 1 or more")
        if not all(spaced_question(question.text) for question in questions):
            raise NqError("a question is empty")
        for start in range(0, len(questions), _AT_ONCE):
            asked = questions[start : start + _AT_ONCE]
            read = [pages.only or pages.collection.excerpt(question.text) for question in asked]
            examples = list(map(_example, asked, read, itertools.count(start)))
            evidence, decider = self.evidence(examples), self._model_for(examples).decider
            answers = decider.decide(evidence)
            others = self._others(examples, answers, top_k)
            for number, (question, best) in enumerate(zip(asked, answers, strict=True)):
                unsure = _unsure(best, evidence[number], decider)
                reply = _reply(question, read[number], best, others[number], unsure)
                if not all(model.can_read(examples[number]) for model in self._predictors.values()):
                    reply = dataclasses.replace(reply, reason=CANNOT_READ, unsure=())
                elif not len(examples[number].candidates):
                    reply = dataclasses.replace(reply, reason="no passage has any of its words")
                yield reply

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
        return list(Collector(store).evidence(folder.for_answering(self._device)))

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


def _example(question: Question, read: Page | Excerpt, number: int) -> Example:
    if isinstance(read, Excerpt):
        return read.example(question.text, number)
    example = read.document.example(question.text, number)
    if not read.document.is_context:
        return example
    written = Written(question.text.strip(), read.document.written_words())
    return dataclasses.replace(example, written=written)


def _unsure(best: Answer, evidence: Evidence, decider: Decider) -> list[Answer]:
    """If the answer is withheld, the best in each of the first passages."""
    if not best.long or max(best.long_score, best.short_score) >= 0:
        return []
    by_passage = {best.long: best}
    for answer in answers_after(best, evidence, decider):
        by_passage.setdefault(answer.long or best.long, answer)
    return list(by_passage.values())[:_UNSURE]


def _reply(
    question: Question,
    read: Page | Excerpt,
    best: Answer,
    others: list[Answer],
    unsure: list[Answer],
) -> Reply:
    def made(make: Callable[..., Reply], answer: Answer) -> Reply:
        page, answer = on_its_page(read, answer) if isinstance(read, Excerpt) else (read, answer)
        reply = make(question.text, page.document, answer)
        is_known = reply.short_answer or reply.long_answer or page is read
        return dataclasses.replace(reply, source=page.source if is_known else None, id=question.id)

    alternatives, guesses = (tuple(made(Reply.guess, a) for a in own) for own in (others, unsure))
    return dataclasses.replace(made(Reply.of, best), alternatives=alternatives, unsure=guesses)


def _widened(folder: ModelFolder, count: int) -> ModelFolder:
    """The same model, but any cascade lets enough candidates through for so many answers."""
    ensemble = folder.config
    if not (isinstance(ensemble, Ensemble) and ensemble.proposer):
        return folder
    kept = max(ensemble.candidates_kept, count + 1)
    wider = dataclasses.replace(ensemble, candidates_kept=kept, max_score_gap=None)
    return dataclasses.replace(folder, config=wider)
