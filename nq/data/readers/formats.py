"""One JSON record, in any of NQ's formats, to an Example and back."""

import contextlib
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
import numpy as np

from nq.data.documents import limits
from nq.data.example import (
    Annotation,
    Candidates,
    Example,
    OwnId,
    PageId,
    Span,
    Written,
    YesNo,
    own_text,
)
from nq.data.words import Words
from nq.system.errors import NqError

_Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]

_HUB_YES_NO = {-1: "NONE", 0: "NO", 1: "YES"}


class RoundedId(NqError):
    """A long id has been stored as a float, and has lost its last digits."""


class SpanRecord(msgspec.Struct, gc=False):
    start_token: int = -1
    end_token: int = -1
    start_byte: int = -1
    end_byte: int = -1

    @property
    def words(self) -> Span | None:
        return _span(self.start_token, self.end_token)

    @property
    def bytes(self) -> Span | None:
        return _span(self.start_byte, self.end_byte)


class AnswerRecord(msgspec.Struct):
    """An annotation or a prediction, as Google's files spell it."""

    long_answer: SpanRecord | None = None
    short_answers: list[SpanRecord] | None = None
    yes_no_answer: str | None = None


class _Candidate(msgspec.Struct, gc=False):
    start_token: _Int64
    end_token: _Int64
    top_level: bool


class _Token(msgspec.Struct, gc=False):
    token: str


class LabelsRecord(msgspec.Struct):
    """All that scoring needs. The decoder skips the page without building it."""

    example_id: int | str | float
    annotations: list[AnswerRecord] | None = None
    own_id: str | None = None  # the text that `example_id` is a hash of
    is_answer_lost: bool = False

    @property
    def page_id(self) -> int:
        return parse_with_own_id(self.example_id, self.own_id)


class _PageRecord(LabelsRecord, kw_only=True):
    question_text: str
    written_question: str | None = None
    written: Written | None = None
    retrieval_scores: list[float] | None = None
    long_answer_candidates: list[_Candidate]
    document_text: str | None = None  # Kaggle's format
    document_tokens: list[_Token] | None = None  # the original


class _PageFields(msgspec.Struct):
    document_text: msgspec.Raw = msgspec.Raw()
    document_tokens: msgspec.Raw = msgspec.Raw()
    document: msgspec.Raw = msgspec.Raw()  # Hugging Face's


_PAGE_FIELDS = msgspec.json.Decoder(_PageFields)
_PAGE = msgspec.json.Decoder(_PageRecord, strict=False)
_LABELS = msgspec.json.Decoder(LabelsRecord, strict=False)


def parse_example(text: bytes) -> Example:
    record = _decode(_PAGE, text)
    words, listed = _words(record), record.long_answer_candidates
    candidates = Candidates(
        np.array([candidate.start_token for candidate in listed], np.int64),
        np.array([candidate.end_token for candidate in listed], np.int64),
        np.array([candidate.top_level for candidate in listed], bool),
    )
    starts, ends = candidates.starts, candidates.ends
    for index in np.flatnonzero((starts < 0) | (ends <= starts) | (ends > len(words))).tolist():
        _check_inside(candidates.span(index), "candidate", len(words))
    limits.check_candidates(candidates)
    if record.written and len(record.written.words) != len(words):
        raise NqError("`written` does not have an entry for each word")
    if record.retrieval_scores is not None and len(record.retrieval_scores) != len(candidates):
        raise NqError("`retrieval_scores` does not have an entry for each candidate")
    annotations = tuple(parse_annotation(answer) for answer in record.annotations or ())
    for annotation in annotations:
        for span in filter(None, (annotation.long, *annotation.shorts)):
            _check_inside(span, "answer", len(words))
    return Example(
        record.page_id,
        record.question_text,
        words,
        candidates,
        annotations or None,
        written_question=record.written_question,
        written=record.written,
        retrieval_scores=record.retrieval_scores,
        is_answer_lost=record.is_answer_lost,
    )


def parse_labels(text: bytes) -> LabelsRecord:
    return _decode(_LABELS, text)


def has_page(text: bytes) -> bool:
    return any(msgspec.structs.astuple(_decode(_PAGE_FIELDS, text)))


def parse_annotation(answer: AnswerRecord) -> Annotation:
    shorts = {span.words for span in answer.short_answers or ()}
    return Annotation(
        answer.long_answer.words if answer.long_answer else None,
        tuple(sorted(filter(None, shorts))),
        parse_yes_no(answer.yes_no_answer),
    )


def parse_yes_no(text: str | None) -> YesNo:
    word = (text or "NONE").strip().upper()
    if word not in ("NONE", "YES", "NO"):
        raise NqError(f"yes_no_answer is {text!r}, not YES, NO or NONE")
    return word  # type: ignore[return-value]


def parse_id(value: int | str | float) -> int:
    try:
        example_id = int(str(value))
    except ValueError:
        try:
            float(value)
        except ValueError:
            raise NqError(f"the id {value!r} is not a whole number") from None
        raise RoundedId(
            f"the id {value} was rounded through a float, as spreadsheets do", "keep ids as text"
        ) from None
    if not -(2**63) <= example_id < 2**63:
        raise NqError(f"the id {value} does not fit in 64 signed bits")
    return example_id


def parse_with_own_id(value: int | str | float, own: str | None, page: str | None = None) -> int:
    example_id = parse_id(value)
    if own and (named := OwnId(own, page)) == example_id:
        return named
    return PageId.of(example_id, page) if page else example_id


def to_kaggle_json(example: Example) -> bytes:
    def tokens(span: Span | None) -> dict[str, int]:
        return dict(zip(("start_token", "end_token"), span or (-1, -1), strict=True))

    spans = [example.candidates.span(index) for index in range(len(example.candidates))]
    record: dict[str, Any] = {
        "example_id": int(example.example_id),
        "question_text": example.question,
        "document_text": " ".join(example.words),
        "long_answer_candidates": [
            {**tokens(span), "top_level": bool(top_level)}
            for span, top_level in zip(spans, example.candidates.top_level, strict=True)
        ],
    }
    if own := own_text(example.example_id):
        record["own_id"] = own
    if example.written_question:
        record["written_question"] = example.written_question
    if example.written:
        record["written"] = example.written
    if example.retrieval_scores is not None:
        record["retrieval_scores"] = example.retrieval_scores
    if example.is_answer_lost:
        record["is_answer_lost"] = True
    # With an own id, an empty list says that the answer is not in the page.
    if example.annotations or (own and example.annotations is not None):
        record["annotations"] = [
            {
                "long_answer": {
                    **tokens(answer.long),
                    "candidate_index": spans.index(answer.long) if answer.long in spans else -1,
                },
                "short_answers": [tokens(span) for span in answer.shorts],
                "yes_no_answer": answer.yes_no,
            }
            for answer in example.annotations
        ]
    return msgspec.json.encode(record)


@contextlib.contextmanager
def decoding_json(text: bytes) -> Iterator[None]:
    """Checks a record's size, and turns the block's errors in decoding it into nq's own."""
    limits.check_record(text)
    try:
        yield
    except RecursionError:
        raise NqError(limits.TOO_DEEP) from None
    except msgspec.DecodeError as error:
        raise NqError(f"broken JSON: {error}") from None
    except UnicodeDecodeError:
        raise NqError("is not UTF-8 text") from None


def _decode(decoder: msgspec.json.Decoder, text: bytes) -> Any:
    with decoding_json(text):
        try:
            try:
                return decoder.decode(text)
            except msgspec.ValidationError:
                if not _is_hugging_face(text):
                    raise
            fields = _from_hugging_face(text, with_page=decoder is _PAGE)
            return msgspec.convert(fields, decoder.type, strict=False)
        except msgspec.ValidationError as error:
            raise NqError(f"not a Natural Questions record: {error}") from None


def _words(record: _PageRecord) -> Words:
    if record.document_text is not None:
        text = record.document_text
    elif record.document_tokens is not None:
        text = " ".join([token.token.replace(" ", "_") for token in record.document_tokens])
    else:
        raise NqError("the record has no page: neither document_text nor document_tokens")
    limits.check(len(text) + len(record.question_text), limits.CHARACTERS, "characters")
    if len(text) >= limits.WORDS:
        limits.check(text.count(" ") + 1, limits.WORDS, "words")
    return Words.of(text)


def _span(start: int, end: int) -> Span | None:
    if start < 0 and end < 0:
        return None
    if not 0 <= start < end:
        raise NqError(f"the span {start}:{end} is empty or reversed; ends are exclusive")
    return Span(start, end)


def _check_inside(span: Span, what: str, num_words: int) -> None:
    if not 0 <= span.start < span.end <= num_words:
        raise NqError(f"the {what} {span.start}:{span.end} is outside the page's {num_words} words")


# NQ as Hugging Face's hub has it: other names, and parallel lists for lists of objects.


class _IdFields(msgspec.Struct):
    example_id: msgspec.Raw = msgspec.Raw()
    id: msgspec.Raw = msgspec.Raw()


class _HubQuestion(msgspec.Struct):
    text: str


class _TokenColumns(msgspec.Struct):
    token: list[str]


class _HubDocument(msgspec.Struct):
    tokens: _TokenColumns | list[_Token]


class _HubLabels(msgspec.Struct):
    id: int | str | float
    annotations: dict[str, list] | list[dict] | None = None


class _HubPage(_HubLabels, kw_only=True):
    question: _HubQuestion
    document: _HubDocument
    long_answer_candidates: dict[str, list] | list[dict]


def _is_hugging_face(text: bytes) -> bool:
    try:
        record = msgspec.json.decode(text, type=_IdFields)
    except msgspec.ValidationError:
        return False
    return bool(record.id) and not record.example_id


def _from_hugging_face(text: bytes, with_page: bool) -> dict[str, Any]:
    record = msgspec.json.decode(text, type=_HubPage if with_page else _HubLabels)
    fields = {
        "example_id": record.id,
        "annotations": list(map(_hub_answer, _rows(record.annotations))),
    }
    if not isinstance(record, _HubPage):
        return fields
    tokens = record.document.tokens
    words = [token.token for token in tokens] if isinstance(tokens, list) else tokens.token
    return fields | {
        "question_text": record.question.text,
        "document_text": " ".join(word.replace(" ", "_") for word in words),
        "long_answer_candidates": _rows(record.long_answer_candidates),
    }


def _hub_answer(row: dict) -> dict:
    yes_no = row.get("yes_no_answer")
    return row | {
        "short_answers": _rows(row.get("short_answers")),
        "yes_no_answer": _HUB_YES_NO.get(yes_no, str(yes_no))
        if isinstance(yes_no, int)
        else yes_no,
    }


def _rows(table: Any) -> Any:
    """A dictionary of parallel lists as a list of dictionaries."""
    if not isinstance(table, dict):
        return table or []
    try:
        return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    except (TypeError, ValueError):
        raise NqError(f"the columns {', '.join(table)} are not lists of one length") from None
