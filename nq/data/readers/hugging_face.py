"""A record of Hugging Face's natural_questions, respelled as one of Kaggle's."""

from typing import Any

import msgspec

from nq.system.errors import NqError

_YES_NO = {-1: "NONE", 0: "NO", 1: "YES"}


class _Telltale(msgspec.Struct):
    example_id: msgspec.Raw = msgspec.Raw()
    id: msgspec.Raw = msgspec.Raw()


class _Question(msgspec.Struct):
    text: str


class _TokenColumns(msgspec.Struct):
    token: list[str]


class _Token(msgspec.Struct, gc=False):
    token: str


class _Document(msgspec.Struct):
    tokens: _TokenColumns | list[_Token]


class _Labels(msgspec.Struct):
    id: int | str | float
    annotations: dict[str, list] | list[dict] | None = None


class _Page(_Labels, kw_only=True):
    question: _Question
    document: _Document
    long_answer_candidates: dict[str, list] | list[dict]


def is_hugging_face(text: bytes) -> bool:
    try:
        record = msgspec.json.decode(text, type=_Telltale)
    except msgspec.ValidationError:
        return False
    return bool(record.id) and not record.example_id


def as_kaggle(text: bytes, with_page: bool) -> dict[str, Any]:
    record = msgspec.json.decode(text, type=_Page if with_page else _Labels)
    fields = {"example_id": record.id, "annotations": list(map(_answer, _rows(record.annotations)))}
    if not isinstance(record, _Page):
        return fields
    tokens = record.document.tokens
    words = [one.token for one in tokens] if isinstance(tokens, list) else tokens.token
    return fields | {
        "question_text": record.question.text,
        "document_text": " ".join(word.replace(" ", "_") for word in words),
        "long_answer_candidates": _rows(record.long_answer_candidates),
    }


def _answer(row: dict) -> dict:
    yes_no = row.get("yes_no_answer")
    return row | {
        "short_answers": _rows(row.get("short_answers")),
        "yes_no_answer": _YES_NO.get(yes_no, str(yes_no)) if isinstance(yes_no, int) else yes_no,
    }


def _rows(table: Any) -> Any:
    """A dictionary of parallel lists as a list of dictionaries."""
    if not isinstance(table, dict):
        return table or []
    try:
        return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    except (TypeError, ValueError):
        raise NqError(f"the columns {', '.join(table)} are not lists of one length") from None
