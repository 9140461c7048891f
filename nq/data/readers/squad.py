"""SQuAD 1.1 and 2.0 questions as pages of a title and paragraphs."""

import re
from collections.abc import Iterable, Iterator

import msgspec

from nq.data._questions import nested
from nq.data._questions.labelling import Labeller
from nq.data._questions.question import OwnQuestion
from nq.data.example import Example
from nq.system import console
from nq.system.errors import NqError

# "data" comes first, or after a few plain fields such as "version".
_OPENING = re.compile(rb'\s*\{(?:\s*"\w+"\s*:\s*[^{\[,]{1,200},)*\s*"data"\s*:\s*\[')


def is_squad(text: bytes) -> bool:
    return bool(_OPENING.match(text)) and b'"paragraphs"' in text


def parse_squad(text: bytes) -> Iterator[Example | NqError]:
    """Each question's example, or what is wrong with it."""
    try:
        record = msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise NqError(f"not a complete SQuAD file: {error}") from None
    return _examples(list(nested.questions(record, "SQuAD", 1)))


def _examples(questions: Iterable[OwnQuestion | dict | NqError]) -> Iterator[Example | NqError]:
    labeller = Labeller(console.notice)
    for question in questions:
        if isinstance(question, dict):
            raise NqError("not a complete SQuAD file: it has an entry with no questions")
        try:
            yield question if isinstance(question, NqError) else labeller.example(question)
        except NqError as error:
            yield error
    for line in labeller.summary():
        console.notice(line)
