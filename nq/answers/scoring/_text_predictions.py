"""Reads answers that are text: a CSV with `id` and `answer`, or SQuAD's {id: text} JSON."""

from collections.abc import Iterator

import msgspec

from nq.answers import _output_checks
from nq.data._ids import OwnId
from nq.data._questions import fields
from nq.data.documents._decoding import decode_text
from nq.data.readers import _tables, containers
from nq.system import console
from nq.system.errors import NqError

_COLUMNS = ("id", "answer")
_BY_ID = msgspec.json.Decoder(dict[str, str | int | float | bool | None])


def read_text_predictions(path: str) -> dict[int, str] | None:
    """None for a file of another kind."""
    text = decode_text(containers.read_whole(path), path)
    answers: dict[int, str] = {}
    if text.lstrip().startswith("{"):
        try:
            by_id = _BY_ID.decode(text)
        except (msgspec.DecodeError, RecursionError):
            return None
        answers = {OwnId(key): fields.as_text(answer, key) for key, answer in by_id.items()}
    elif header := _tables.find_header(text, lambda names: set(_COLUMNS) <= set(names)):
        for line, key, answer in _rows(path, text, header):
            if answers.setdefault(OwnId(key), answer) != answer:
                raise NqError(f"{path}:{line}: the id {key} occurs earlier with a different answer")
    else:
        return None
    if not answers:
        raise NqError(f"{path}: holds no predictions")
    if change := _output_checks.change(path):
        console.notice(f"{change}, so it was edited or damaged after nq wrote it")
    return answers


def _rows(path: str, text: str, header: _tables.Header) -> Iterator[tuple[int, str, str]]:
    for line, row in _tables.rows(path, text, header, _COLUMNS, containers.refuse):
        if not (key := _tables.from_text(row["id"].strip())):
            raise NqError(f"{path}:{line}: has no id")
        yield line, key, _tables.from_text(row["answer"])
