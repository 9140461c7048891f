"""What the interface returns. A result can be passed on, in place of the path that it made."""

import dataclasses
import functools
import os
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from nq.answers import output_files, outputs
from nq.answers.evidence import Answer, EvidenceFile
from nq.answers.outputs import TextAnswer
from nq.answers.scoring import evaluation
from nq.config.bindings import did_you_mean
from nq.data.documents.document import Document, shown_tag
from nq.data.example import Example, shown_id
from nq.data.readers.reading import Source, read_examples
from nq.inference.folder_files import DEV
from nq.reporting.excerpts import spelling
from nq.system.errors import NqError

T = TypeVar("T")


class Scores(dict[str, float]):
    """The figures of `nq.evaluate --json`. Printed, they are that command's tables."""

    def __missing__(self, key: str) -> float:
        hint = did_you_mean(str(key), self) or "; list(scores) gives the names"
        raise KeyError(f"there is no score {key}{hint}")

    def __str__(self) -> str:
        return evaluation.tables(self)

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        """IPython shows this as a cell's value."""
        printer.text(str(self))


@dataclasses.dataclass(frozen=True)
class RecordsResult:
    records_dir: str
    pages: int  # those held out included
    windows: tuple[int, ...]  # in each epoch
    dev: str | None  # the file of held-out pages

    def __fspath__(self) -> str:
        return self.records_dir


@dataclasses.dataclass(frozen=True)
class TrainResult:
    model_dir: str
    steps: int
    dev_scores: dict[str, float]  # empty without dev

    def __fspath__(self) -> str:
        return self.model_dir


class PredictResult:
    """It keeps its answers, even if a later call writes to the same folder."""

    def __init__(
        self, output_dir: str, source: Source, answers: Mapping[int, Answer] | None
    ) -> None:
        self.output_dir = output_dir
        self.submission = os.path.join(output_dir, output_files.SUBMISSION)
        self.predictions = os.path.join(output_dir, output_files.PREDICTIONS)
        self.evidence = os.path.join(output_dir, output_files.EVIDENCE)
        if answers is None:  # An earlier call wrote them, or another worker.
            answers = {one.page_id: one.answer for one in EvidenceFile(self.evidence) if one.answer}
            source = evaluation.as_answered(source, [self.evidence])
        self._source, self._answers = source, answers

    @functools.cached_property
    def answers(self) -> list[TextAnswer]:
        """In the input's order. The first use reads the pages again, for their text."""
        source, answers = self._source, self._answers
        own = list(outputs.text_answers(source, answers))
        if source.own_paths == source.paths:
            return own
        by_id, order = {one.id: one for one in own}, list(map(shown_id, answers))
        left = {key: one for key, one in answers.items() if shown_id(key) not in by_id}
        by_id |= {one.id: one for one in _answers_on_nq_pages(source, left)}
        if missing := [key for key in order if key not in by_id]:
            raise NqError.at(source, f"no longer holds the question {missing[0]}", "predict again")
        return [by_id[key] for key in order]

    def __repr__(self) -> str:
        return f"PredictResult(output_dir={self.output_dir!r}, {len(self._answers):,} answers)"


@dataclasses.dataclass(frozen=True)
class RunResult:
    """What a run did not make raises NqError, which says what it would take."""

    output_dir: str
    dev_scores: dict[str, float]  # empty without dev or held-out pages
    _model_dir: str | None = dataclasses.field(default=None, repr=False)
    _test: PredictResult | None = dataclasses.field(default=None, repr=False)
    _scores: Scores | None = dataclasses.field(default=None, repr=False)
    _held_out: str | None = dataclasses.field(default=None, repr=False)

    def __fspath__(self) -> str:
        return self.model_dir

    @property
    def model_dir(self) -> str:
        return self._made(self._model_dir, "model", "run its last stage too")

    @property
    def test(self) -> PredictResult:
        return self._made(self._test, "answers", "give `test`, and run its last stage")

    @property
    def scores(self) -> Scores:
        return self._made(self._scores, "scores", "give `test` with answers, or see `dev_scores`")

    @property
    def dev(self) -> str:
        """The file of the held-out pages."""
        return self._made(self._held_out, "held-out pages", "give `train` and `holdout`, not `dev`")

    @property
    def dev_evidence(self) -> str:
        path = os.path.join(self.model_dir, DEV, output_files.EVIDENCE)
        return self._made(path if self.dev_scores else None, "answers on dev", "give `dev`")

    def _made(self, value: T | None, what: str, cure: str) -> T:
        if value is None:
            raise NqError.at(self.output_dir, f"this run gave no {what}", cure)
        return value


def _answers_on_nq_pages(source: Source, answers: Mapping[int, Answer]) -> Iterator[TextAnswer]:
    for page in read_examples(source):
        if answer := answers.get(page.example_id):
            asked = (shown_id(page.example_id), page.question, str(source))
            yield outputs.text_answer(*asked, _document(page), answer)


def _document(page: Example) -> Document:
    """NQ's pages have lost their spacing, so it is guessed."""
    words = [word or " " for word in page.words]
    shown = [shown_tag(word) or "".join(spelling(words, None, n)) for n, word in enumerate(words)]
    return Document(words, shown, page.candidates)
