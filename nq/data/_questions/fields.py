"""An id and answers, as the formats spell them."""

import hashlib
import unicodedata
from typing import Any

from nq.data._ids import OwnId
from nq.data._questions.question import GivenAnswer
from nq.system.errors import NqError, printable

Id = str | int | float | None


def own_id(value: Any, question: str, page: str) -> OwnId:
    """One that is missing is made from the content, so that no row's place in the file counts."""
    if not (text := as_text(value, "id")).strip():
        content = " ".join(unicodedata.normalize("NFC", f"{question}\0{page}").split())
        return OwnId("q" + hashlib.sha256(content.encode()).hexdigest()[:12])
    if printable(text) != text or "\n" in text:
        raise NqError(f"the id {text!r} holds a control character")
    return OwnId(text)


def as_text(value: Any, name: str) -> str:
    if isinstance(value, list | dict):
        raise NqError(f"`{name}` is a list or an object, where text is expected")
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))  # A data frame makes floats of a column with a gap.
    return "" if value is None else str(value)


def answers(value: Any) -> tuple[GivenAnswer, ...]:
    """A text, SQuAD's {text, answer_start}, a list of either, or Hugging Face's parallel lists."""
    if isinstance(value, dict) and isinstance(value.get("text"), list):
        starts = value.get("answer_start") or [None] * len(value["text"])
        if not isinstance(starts, list) or len(starts) != len(value["text"]):
            raise NqError("`text` and `answer_start` are not lists of one length")
        pairs = zip(value["text"], starts, strict=True)
        value = [{"text": text, "answer_start": start} for text, start in pairs]
    given = map(_answer, value if isinstance(value, list) else [value])
    return tuple(answer for answer in given if answer.text.strip())


def _answer(value: Any) -> GivenAnswer:
    if not isinstance(value, dict):
        return GivenAnswer(as_text(value, "answer").strip())
    if (category := value.get("answer_category")) in ("YES", "NO"):  # Haystack's annotation tool
        return GivenAnswer(category.lower())
    if "text" not in value:
        raise NqError("an answer has no `text`")
    start = as_text(value.get("answer_start"), "answer_start")
    is_unknown = start in ("", "-1")
    try:
        return GivenAnswer(as_text(value["text"], "text"), None if is_unknown else int(start))
    except ValueError:
        raise NqError(f"the answer_start {start!r} is not a whole number") from None
