"""A question, its page and its labels. Every position is one of the page's own word indices."""

import dataclasses
import enum
import functools
import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from nq.data.words import Words

YesNo = Literal["NONE", "YES", "NO"]
KEY_BYTES = 8


class PageId(int):
    """The key of a stored answer, with the checksum of the page that it was made for."""

    page: str | None

    @staticmethod
    def of(number: int, page: str) -> "PageId":
        key = PageId(number)
        key.page = page
        return key


class OwnId(PageId):
    """A hash of the id, which also remembers it. Records and mined scores hold the number."""

    text: str

    def __new__(cls, text: str, page: str | None = None) -> "OwnId":
        digest = hashlib.sha256(text.encode()).digest()
        self = super().__new__(cls, int.from_bytes(digest[:8], "little", signed=True))
        self.text, self.page = text, page
        return self

    def __getnewargs__(self) -> tuple[str]:  # type: ignore[override]
        return (self.text,)


def page_checksum(words: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:16]


def answered_page(example_id: int) -> str | None:
    return example_id.page if isinstance(example_id, PageId) else None


def own_text(example_id: int) -> str | None:
    return example_id.text if isinstance(example_id, OwnId) else None


def shown_id(example_id: int) -> str:
    """As the input spells it."""
    return own_text(example_id) or str(example_id)


class Span(NamedTuple):
    start: int
    end: int  # exclusive

    def contains(self, other: "Span") -> bool:
        return self.start <= other.start and other.end <= self.end

    def overlaps(self, other: "Span") -> bool:
        return self.start < other.end and other.start < self.end


def hull(spans: Sequence[Span]) -> Span:
    return Span(min(span.start for span in spans), max(span.end for span in spans))


class AnswerType(enum.IntEnum):
    NONE = 0
    YES = 1
    NO = 2
    SHORT = 3
    LONG = 4  # a long answer with no short one


@dataclasses.dataclass(frozen=True)
class Annotation:
    long: Span | None = None
    shorts: tuple[Span, ...] = ()  # in page order
    yes_no: YesNo = "NONE"

    @property
    def has_short(self) -> bool:
        return bool(self.shorts) or self.yes_no != "NONE"

    @property
    def answer_type(self) -> AnswerType:
        if self.yes_no != "NONE":
            return AnswerType[self.yes_no]
        if self.shorts:
            return AnswerType.SHORT
        return AnswerType.LONG if self.long else AnswerType.NONE


def votes_needed(annotators: int) -> int:
    """How many annotators must give an answer for the question to count as answerable."""
    return min(2, max(1, annotators))


@dataclasses.dataclass(frozen=True, eq=False)
class Candidates:
    """The page's long-answer candidates, column-wise, in the file's order."""

    starts: np.ndarray
    ends: np.ndarray
    top_level: np.ndarray

    @classmethod
    def of(cls, starts: np.ndarray, ends: np.ndarray) -> "Candidates":
        """From spans in page order. One is top level if no earlier one is still open."""
        return cls(starts, ends, starts >= np.maximum.accumulate(np.append(0, ends))[:-1])

    def __len__(self) -> int:
        return len(self.starts)

    def span(self, index: int) -> Span:
        return Span(int(self.starts[index]), int(self.ends[index]))

    def around(self, span: Span) -> list[int]:
        """The candidates that contain a span, outermost first."""
        found = np.flatnonzero((self.starts <= span.start) & (span.end <= self.ends))
        return found[np.argsort((self.starts - self.ends)[found], kind="stable")].tolist()


class Written(NamedTuple):
    """An own question and its context, character for character."""

    question: str
    words: list[str]  # each with the spaces before it; empty for a tag, and for a word of the title


@dataclasses.dataclass(frozen=True, eq=False)
class Example:
    example_id: int
    question: str
    words: Sequence[str]
    candidates: Candidates
    annotations: tuple[Annotation, ...] | None = None  # None on a test page
    crop: Span | None = None  # the only words that the model may see
    # A user's own question with its capitals, if it has any. `question` is then in lower case.
    written_question: str | None = None
    first_twin: int | None = None  # the id of an earlier example with the same `key`
    written: Written | None = None  # Whatever changes `question` or `words` must drop it.
    is_from_document: bool = False  # It was asked of a Document, and may have no id of the user's.
    # [candidates], if they were retrieved from a collection: how far each trails the best, up to 0
    retrieval_scores: Sequence[float] | None = None
    is_answer_lost: bool = False  # The question has an answer, but no retrieved passage does.

    @property
    def is_own(self) -> bool:
        """Whether it is a user's own question, and not one of NQ's."""
        return self.is_from_document or isinstance(self.example_id, OwnId)

    @functools.cached_property
    def key(self) -> bytes:
        """Eight bytes that twins share: the same question about the same page, under any id."""
        words = self.words
        digest = hashlib.sha256(" ".join(re.findall(r"\w+", self.question.casefold())).encode())
        digest.update(
            b"\0" + (words.joined() if isinstance(words, Words) else " ".join(words).encode())
        )
        return digest.digest()[:KEY_BYTES]

    @property
    def split_id(self) -> int:
        """The id that decides whether it is held out, so that twins stay together."""
        return self.example_id if self.first_twin is None else self.first_twin

    @property
    def visible(self) -> Span:
        return self.crop or Span(0, len(self.words))

    @property
    def title(self) -> list[str]:
        """The words of the first <H1>."""
        words = list(self.words)
        try:
            start = words.index("<H1>") + 1
            return words[start : words.index("</H1>", start)]
        except ValueError:
            return []

    @functools.cached_property
    def label(self) -> Annotation:
        """The annotation to train on: of several, the first that has what the scorer wants."""
        annotations = self.annotations or ()
        needed = votes_needed(len(annotations))
        with_short = [annotation for annotation in annotations if annotation.has_short]
        with_long = [annotation for annotation in annotations if annotation.long]
        if len(with_short) >= needed:
            return with_short[0]
        return Annotation(with_long[0].long) if len(with_long) >= needed else Annotation()

    def tag(self, candidate: int) -> str:
        """A candidate's opening tag, such as `<P>`."""
        return self.words[self.candidates.starts[candidate]]
