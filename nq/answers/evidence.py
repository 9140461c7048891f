"""Evidence: what a model believes about one question, free of any tokenizer.

Thresholds, verifiers, ensembles and cascades read it, so none of them runs a model again. A file
holds one JSON object a question; docs/formats.md describes it.
"""

import bisect
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from isal import isal_zlib

from nq.answers import output_files
from nq.data.documents import limits
from nq.data.example import Example, Span, YesNo, hull, own_text, page_checksum, shown_id
from nq.data.readers.containers import read_records
from nq.data.readers.formats import parse_id, parse_with_own_id
from nq.data.words import Words
from nq.system import checksums, stored
from nq.system.errors import NqError, located

FORMAT_VERSION = 1
_Score = Annotated[float, msgspec.Meta(ge=-1e30, le=1e30)]  # Its sums and squares stay finite.
TypeLogits = tuple[_Score, _Score, _Score, _Score, _Score]  # none, yes, no, short, long
_Characters = Annotated[int, msgspec.Meta(ge=0, le=limits.CHARACTERS)]
Cut = tuple[_Characters, _Characters]  # left out at the start of a span's text, and at its end

_MAX_TEXT_WORDS = 40

T = TypeVar("T")


# These hold no cycles, and a file has millions, so the garbage collector need not track them.
class Candidate(msgspec.Struct, frozen=True, gc=False):
    index: int
    span: Span
    tag: str


class LongEvidence(msgspec.Struct, kw_only=True, frozen=True, omit_defaults=True, gc=False):
    candidate: Candidate
    parent: Candidate | None = None
    score: _Score  # against "no answer": above 0 is more likely than not
    logit: _Score
    probability: _Score
    type_logits: TypeLogits | None = None  # of the window that gave the score
    top_level: Candidate | None = None  # the outermost around it, if that is not its parent


class ShortEvidence(msgspec.Struct, kw_only=True, frozen=True, omit_defaults=True, gc=False):
    spans: tuple[Span, ...]  # likeliest first
    cut: Cut | None = None
    yes_no: YesNo = "NONE"  # set in place of spans by a vote
    text: str = ""
    within: tuple[Candidate, ...] = ()  # outermost first
    score: _Score
    probability: _Score
    start_logit: _Score = 0.0
    end_logit: _Score = 0.0
    start_probability: _Score = 0.0
    end_probability: _Score = 0.0  # given the start
    null_start_logit: _Score = 0.0  # [CLS] in the span's own window
    null_end_logit: _Score = 0.0
    type_logits: TypeLogits | None = None

    def lies_in(self, candidate: Candidate) -> bool:
        return all(map(candidate.span.contains, self.spans))


class Answer(msgspec.Struct, kw_only=True, frozen=True, omit_defaults=True, gc=False):
    """The best answers that are not blank. Each is given if its score is 0 or more."""

    long: Span | None = None
    long_score: _Score
    shorts: tuple[Span, ...] = ()  # likeliest first
    cut: Cut | None = None
    yes_no: YesNo = "NONE"
    short_score: _Score
    long_probability: float | None = None  # that it is right, if the decider is calibrated
    short_probability: float | None = None

    def cut_from(self, text: str) -> str:
        """The short answer, given the text of its whole words."""
        return text[self.cut[0] : len(text) - self.cut[1]] if self.cut else text


class Evidence(msgspec.Struct, kw_only=True, frozen=True, gc=False):
    format_version: int = FORMAT_VERSION
    example_id: str  # as text, since many JSON readers round large numbers
    id: str | msgspec.UnsetType = msgspec.UNSET  # the user's own, of which that is a hash
    page_checksum: str | msgspec.UnsetType = msgspec.UNSET  # with it, since documents get edited
    is_trained_on: bool | msgspec.UnsetType = msgspec.UNSET  # this question, or a twin of it
    is_retrieved: bool | msgspec.UnsetType = msgspec.UNSET  # Its passages are from a collection.
    question: str  # empty, as are `id` and the spans' texts, in a model folder
    read: tuple[Span, ...]  # ranges of the indices of the candidates that the model read
    longs: tuple[LongEvidence, ...]  # best first
    shorts: tuple[ShortEvidence, ...]
    answer: Answer | None = None  # chosen by the model's own decider

    @property
    def page_id(self) -> int:
        return parse_with_own_id(self.example_id, self.id or None, self.page_checksum or None)

    def has_read(self, candidate: Candidate) -> bool:
        place = bisect.bisect_right(self.read, candidate.index, key=lambda indices: indices.start)
        return place > 0 and candidate.index < self.read[place - 1].end

    def placed(self, long: LongEvidence) -> LongEvidence:
        """With the parent and top level that other answers show. Older evidence lacks the last."""
        known = [candidate for short in self.shorts for candidate in short.within]
        for other in (long, *self.longs):
            known += filter(None, (other.candidate, other.parent, other.top_level))
        start, end = span = long.candidate.span
        around = {
            outer
            for outer in known
            if outer.span[0] <= start and end <= outer.span[1] and outer.span != span
        }
        if not around:
            return long
        parent, *others = sorted(
            around, key=lambda outer: (outer.span.end - outer.span.start, outer.index)
        )
        return msgspec.structs.replace(
            long, parent=parent, top_level=others[-1] if others else None
        )


def index_ranges(indices: Sequence[int] | np.ndarray) -> tuple[Span, ...]:
    """[0, 1, 2, 5] gives 0:3 and 5:6."""
    present = set(indices.tolist() if isinstance(indices, np.ndarray) else map(int, indices))
    starts = sorted(index for index in present if index - 1 not in present)
    ends = sorted(index + 1 for index in present if index + 1 not in present)
    return tuple(map(Span, starts, ends))


def encode(evidence: Evidence) -> bytes:
    return msgspec.json.encode(evidence) + b"\n"


class EvidenceFile:
    """Streams a file, as often as it is iterated."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __iter__(self) -> Iterator[Evidence]:
        ids = []
        for record in read_records(self.path):
            evidence = stored.decode(record.text, Evidence, FORMAT_VERSION, record.where)
            with located(record.where):
                ids.append(parse_id(evidence.example_id))
                _check(evidence)
            yield evidence
        if problem := output_files.OutputFile(self.path).change(ids):
            raise problem.with_cure(f"predict again or, {checksums.IF_DELIBERATE}")

    def by_id(self, keep: Callable[[Evidence], Any] = lambda evidence: evidence) -> dict[int, Any]:
        """Each question's evidence, or what `keep` makes of it."""
        found: dict[int, Any] = {}
        for evidence in self:
            kept = keep(evidence)
            if found.setdefault(evidence.page_id, kept) != kept:
                name = evidence.id or evidence.example_id
                raise NqError.at(self.path, f"the id {name} occurs twice")
        if not found:
            raise NqError.at(self.path, "holds no evidence")
        return found


def _check(evidence: Evidence) -> None:
    if any(not 0 <= start <= end <= limits.CANDIDATES for start, end in evidence.read):
        raise NqError("`read` is not ranges of a page's candidates")
    spans = [
        candidate.span
        for long in evidence.longs
        for candidate in (long.candidate, long.parent, long.top_level)
        if candidate
    ]
    spans += [candidate.span for short in evidence.shorts for candidate in short.within]
    spans += [span for short in evidence.shorts for span in short.spans]
    if answer := evidence.answer:
        spans += filter(None, (answer.long, *answer.shorts))
    for span in spans:
        if not 0 <= span[0] < span[1] <= limits.WORDS:  # Unpacking a Span takes twice as long.
            raise NqError(f"the span {span[0]}:{span[1]} is empty, reversed or outside any page")


def of_several_spans(
    example: Example, spans: tuple[Span, ...], types: tuple | None, logit: float, **figures: float
) -> ShortEvidence:
    """Several spans have no one start and end, so those logits are each half of their own."""
    figures |= {"start_logit": logit / 2, "end_logit": logit / 2}
    around = example.candidates.around(hull(spans))
    return ShortEvidence(
        spans=spans,
        text=_joined(example, spans),
        within=tuple(map(functools.partial(candidate_of, example), around)),
        type_logits=types,
        **{name: round_score(value) for name, value in figures.items()},  # type: ignore[arg-type]
    )


def question_fields(example: Example) -> dict[str, Any]:
    """The fields of Evidence that say which question it is for."""
    fields: dict[str, Any] = {"example_id": str(example.example_id), "question": example.question}
    if example.retrieval_scores is not None:
        fields["is_retrieved"] = True
    if own := own_text(example.example_id):
        fields |= {"id": own, "page_checksum": page_checksum(example.words)}
    return fields


def without_text(evidence: Evidence) -> Evidence:
    """For a model folder, which is made to be shared."""
    shorts = tuple(msgspec.structs.replace(short, text="") for short in evidence.shorts)
    return msgspec.structs.replace(evidence, id=msgspec.UNSET, question="", shorts=shorts)


def restore_text(evidence: Evidence, page: Example) -> Evidence:
    """Undoes `without_text`."""
    if evidence.question:
        return evidence
    if evidence.page_checksum and evidence.page_checksum != page_checksum(page.words):
        name = shown_id(page.example_id)
        raise NqError(f"question {name}: its page has changed since it was answered; predict again")
    shorts = (msgspec.structs.replace(s, text=_joined(page, s.spans)) for s in evidence.shorts)
    return msgspec.structs.replace(evidence, shorts=tuple(shorts), **question_fields(page))


def _joined(example: Example, spans: Sequence[Span]) -> str:
    inside = (span for span in sorted(spans) if span.end <= len(example.words))
    return "; ".join(span_text(example, span) for span in inside)


def span_text(example: Example, span: Span) -> str:
    end = min(span.end, span.start + _MAX_TEXT_WORDS)
    if isinstance(example.words, Words):
        return example.words.utf8(span.start, end).decode()
    return " ".join(example.words[span.start : end])


def candidate_of(example: Example, index: int) -> Candidate:
    return Candidate(index, example.candidates.span(index), example.tag(index))


def round_score(value: float | np.floating) -> float:
    """Rounds to float32's seven digits, which halves the size of the evidence file."""
    return float(f"{value:.7g}")


_DECODER = msgspec.msgpack.Decoder(Evidence)


class Packed(NamedTuple):
    """Evidence from a file, compressed, with its answer at hand."""

    content: bytes | Evidence
    answer: Answer | None
    is_trained_on: bool

    @classmethod
    def of(cls, evidence: Evidence) -> "Packed":
        at_hand = (evidence.answer, bool(evidence.is_trained_on))
        try:
            content = msgspec.msgpack.encode(msgspec.structs.replace(evidence, answer=None))
        except OverflowError:  # JSON can hold an integer of over 64 bits.
            return cls(evidence, *at_hand)
        return cls(isal_zlib.compress(content, 0), *at_hand)

    def unpack(self) -> Evidence:
        if isinstance(self.content, Evidence):
            return self.content
        evidence = _DECODER.decode(isal_zlib.decompress(self.content))
        return msgspec.structs.replace(evidence, answer=self.answer)


class Mapped(Sequence[T]):
    """`make(item)` for each item, made again whenever it is read."""

    def __init__(self, make: Callable[[Any], T], items: Sequence) -> None:
        self._make, self._items = make, items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        found = self._items[index]
        return Mapped(self._make, found) if isinstance(index, slice) else self._make(found)

    def __iter__(self) -> Iterator[T]:
        return map(self._make, self._items)
