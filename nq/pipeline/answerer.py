"""Questions about any page, with the model loaded once."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from nq.answers import outputs
from nq.answers.evidence import Answer, Evidence
from nq.data.documents.document import Document
from nq.data.documents.saved_page import read_page
from nq.data.example import Example
from nq.devices.connection import Device, DeviceRequest, connect
from nq.inference import second_look
from nq.inference.cascade import Collector, Shortlist
from nq.inference.model_folder import ModelFolder
from nq.pipeline.zero_shot import open_model
from nq.recipes.ensemble import Ensemble
from nq.system.errors import NqError, printable

DocumentOrPath = (
    Document | str | os.PathLike
)  # a path to HTML or plain text, or what was read from one


@dataclasses.dataclass(frozen=True)
class Reply:
    """An answer is None if its score is below 0, which is the model's threshold."""

    question: str
    short_answer: str | None
    long_answer: str | None
    marked_long_answer: str | None  # with the short one between [[ and ]]
    short_score: float
    long_score: float

    @classmethod
    def of(cls, question: str, document: Document, answer: Answer) -> "Reply":
        long = answer.long if answer.long_score >= 0 else None
        shorts, yes_no = (answer.shorts, answer.yes_no) if answer.short_score >= 0 else ((), "NONE")
        short = yes_no if yes_no != "NONE" else "; ".join(map(document.text, sorted(shorts)))
        return cls(
            question=question,
            short_answer=short or None,
            long_answer=document.text(long) if long else None,
            marked_long_answer=document.text(long, shorts) if long else None,
            short_score=answer.short_score,
            long_score=answer.long_score,
        )

    def __str__(self) -> str:
        lines = [f"Question: {self.question}"]
        if not (self.short_answer or self.long_answer):
            return printable(f"{lines[0]}\nThe page has no answer (score {self.long_score:.1f}).")
        for kind, text, score in (
            ("Short", self.short_answer, self.short_score),
            ("Long", self.marked_long_answer, self.long_score),
        ):
            gap = "\n" if text and "\n" in text else " "
            lines.append(f"{kind} answer (score {score:.1f}):{gap}{text or 'none'}")
        return printable("\n".join(lines))


class Answerer:
    """Without a model folder, public weights answer, by recipes/zero_shot.gin."""

    def __init__(
        self,
        model_dir: str | os.PathLike | None = None,
        gin_files: Sequence[str] = (),
        gin_params: Sequence[str] = (),
        allow_imports: bool = False,
        device: Device | None = None,
    ) -> None:
        self._device = device or connect(DeviceRequest())
        path = os.fspath(model_dir) if model_dir else None
        self._folder = open_model(path, gin_files, gin_params, allow_imports)
        if self._folder.decider.thresholds.quantiles:
            raise NqError(
                f"{path}: its thresholds are quantiles of a file of questions, which one page lacks"
            )
        self._predictors: dict = {}
        self.evidence([])  # Loads every model now, so that no question waits for one.

    def ask(self, question: str, page: DocumentOrPath) -> Reply:
        return self.ask_all([question], page)[0]

    def ask_all(self, questions: Sequence[str], page: DocumentOrPath) -> list[Reply]:
        document = page if isinstance(page, Document) else read_page(os.fspath(page))
        examples = [document.example(question, number) for number, question in enumerate(questions)]
        if not all(example.question for example in examples):
            raise NqError("a question is empty")
        answers = self.answers(examples)
        return [Reply.of(q, document, a) for q, a in zip(questions, answers, strict=True)]

    def answers(self, examples: Sequence[Example]) -> list[Answer]:
        return self._folder.decider.decide(self.evidence(examples))

    def evidence(self, examples: Sequence[Example]) -> list[Evidence]:
        """The examples need distinct ids."""
        return _MemoryCollector(examples, self._device, self._predictors).evidence(self._folder)


@dataclasses.dataclass(frozen=True)
class _MemoryCollector(Collector):
    examples: Sequence[Example]
    device: Device
    predictors: dict
    # A second look asks for the first model's evidence again.
    known: dict = dataclasses.field(default_factory=dict)

    def evidence(self, folder: ModelFolder, shortlist: Shortlist | None = None) -> list[Evidence]:
        key = (folder.path, folder.config, repr(shortlist))
        if key not in self.known:
            if isinstance(folder.config, Ensemble):
                found = self.combined(folder, shortlist)
            else:
                found = self._predictor(folder).evidence(self.examples, shortlist=shortlist)
            self.known[key] = list(found)
        return self.known[key]

    def _verdicts(
        self, reviewer: ModelFolder, first: ModelFolder, shortlist: Shortlist | None
    ) -> list[Evidence]:
        answered = outputs.with_answers(self.evidence(first, shortlist), first.decider)
        proposed, read = (
            zip(self.examples, answered, strict=True),
            self._predictor(reviewer).evidence,
        )
        return list(second_look.verdicts(proposed, read, reviewer.recipe.max_length))

    def _predictor(self, folder: ModelFolder) -> Any:
        from nq.inference.predictor import Predictor

        key = (folder.path, folder.config)
        if key not in self.predictors:
            self.predictors[key] = Predictor.load(folder, self.device)
        return self.predictors[key]
