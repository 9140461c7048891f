"""Evidence: what a model believes about one question, free of any tokenizer.

Thresholds, verifiers, ensembles and cascades read it, so none of them runs a model again. A file
holds one JSON object a question; docs/formats.md describes it.
"""

import bisect
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from nq.data.example import Span, YesNo, hull
from nq.data.readers.containers import read_records
from nq.data.readers.formats import parse_id
from nq.system import stored
from nq.system.errors import NqError

FORMAT_VERSION = 1
TypeLogits = tuple[float, float, float, float, float]  # none, yes, no, short, long


class Candidate(msgspec.Struct, frozen=True):
    index: int
    span: Span
    tag: str


class LongEvidence(msgspec.Struct, kw_only=True, frozen=True, omit_defaults=True):
    candidate: Candidate
    parent: Candidate | None = None
    score: float  # against "no answer": above 0 is more likely than not
    logit: float
    probability: float
    type_logits: TypeLogits | None = None  # of the window that gave the score


class ShortEvidence(msgspec.Struct, kw_only=True, frozen=True, omit_defaults=True):
    spans: tuple[Span, ...]
    yes_no: YesNo = "NONE"  # set in place of spans by a vote
    text: str = ""
    within: tuple[Candidate, ...] = ()  # outermost first
    score: float
    probability: float
    start_logit: float = 0.0
    end_logit: float = 0.0
    start_probability: float = 0.0
    end_probability: float = 0.0  # given the start
    null_start_logit: float = 0.0  # [CLS] in the span's own window
    null_end_logit: float = 0.0
    type_logits: TypeLogits | None = None

    def lies_in(self, candidate: Candidate) -> bool:
        return not self.spans or candidate.span.contains(hull(self.spans))


class Answer(msgspec.Struct, kw_only=True, frozen=True, omit_defaults=True):
    """The best answers that are not blank. Each is given if its score is 0 or more."""

    long: Span | None = None
    long_score: float
    shorts: tuple[Span, ...] = ()
    yes_no: YesNo = "NONE"
    short_score: float


class Evidence(msgspec.Struct, kw_only=True, frozen=True):
    format_version: int = FORMAT_VERSION
    example_id: str  # as text, since many JSON readers round large numbers
    question: str
    read: tuple[Span, ...]  # ranges of the indices of the candidates that the model read
    longs: tuple[LongEvidence, ...]  # best first
    shorts: tuple[ShortEvidence, ...]
    answer: Answer | None = None  # chosen by the model's own decider

    def has_read(self, candidate: Candidate) -> bool:
        place = bisect.bisect_right(self.read, candidate.index, key=lambda indices: indices.start)
        return place > 0 and candidate.index < self.read[place - 1].end


def index_ranges(indices: Sequence[int] | np.ndarray) -> tuple[Span, ...]:
    """[0, 1, 2, 5] gives 0:3 and 5:6."""
    ordered = np.unique(indices)
    runs = np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1)
    return tuple(Span(int(run[0]), int(run[-1]) + 1) for run in runs if len(run))


def encode(evidence: Evidence) -> bytes:
    return msgspec.json.encode(evidence) + b"\n"


class EvidenceFile:
    """Streams a file, as often as it is iterated."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __iter__(self) -> Iterator[Evidence]:
        for record in read_records(self.path):
            yield stored.decode(record.text, Evidence, FORMAT_VERSION, record.where)

    def by_id(self) -> dict[int, Evidence]:
        found: dict[int, Evidence] = {}
        for one in self:
            if found.setdefault(parse_id(one.example_id), one) != one:
                raise NqError(f"{self.path}: the id {one.example_id} occurs twice")
        if not found:
            raise NqError(f"{self.path}: holds no evidence")
        return found
