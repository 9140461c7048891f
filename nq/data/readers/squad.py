"""SQuAD 1.1 and 2.0 questions as one-paragraph pages."""

import bisect
import hashlib
import re
from collections.abc import Iterator

import msgspec
import numpy as np

from nq.data.example import Annotation, Candidates, Example, Span
from nq.data.words import WORD
from nq.system.errors import NqError

# "data" comes first, or after a few plain fields such as "version".
_OPENING = re.compile(rb'\s*\{(?:\s*"\w+"\s*:\s*[^{\[,]{1,200},)*\s*"data"\s*:\s*\[')


class _Answer(msgspec.Struct):
    text: str
    answer_start: int


class _Question(msgspec.Struct):
    id: str | int
    question: str
    answers: list[_Answer]


class _Paragraph(msgspec.Struct):
    context: str
    qas: list[_Question]


class _Article(msgspec.Struct):
    paragraphs: list[_Paragraph]
    title: str = ""


class _File(msgspec.Struct):
    data: list[_Article]


def is_squad(text: bytes) -> bool:
    return bool(_OPENING.match(text)) and b'"paragraphs"' in text


def parse_squad(text: bytes) -> Iterator[Example | NqError]:
    """Each question's example, or what is wrong with it."""
    try:
        articles = msgspec.json.decode(text, type=_File, strict=False).data
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise NqError(f"not a complete SQuAD file: {error}") from None
    return (
        example
        for article in articles
        for paragraph in article.paragraphs
        for example in _examples(article.title, paragraph)
    )


def _examples(title: str, paragraph: _Paragraph) -> Iterator[Example | NqError]:
    heading = ["<H1>", *WORD.findall(title.replace("_", " ")), "</H1>"]
    matches = list(WORD.finditer(paragraph.context))
    starts, ends = [match.start() for match in matches], [match.end() for match in matches]
    words = [*heading, "<P>", *(match.group() for match in matches), "</P>"]
    long = Span(len(heading), len(words))
    candidates = Candidates(np.array([long.start]), np.array([long.end]), np.array([True]))
    for question in paragraph.qas:
        annotations = []
        for answer in question.answers:
            first = bisect.bisect_right(ends, answer.answer_start)
            end = bisect.bisect_left(starts, answer.answer_start + len(answer.text))
            if answer.answer_start >= 0 and first < end:
                short = Span(long.start + 1 + first, long.start + 1 + end)
                annotations.append(Annotation(long, (short,)))
        if len(annotations) < len(question.answers):
            yield NqError(f"question {question.id}: its answer is outside its paragraph")
            continue
        digest = hashlib.sha256(str(question.id).encode()).digest()
        yield Example(
            example_id=int.from_bytes(digest[:8], "little", signed=True),
            question=" ".join(question.question.lower().strip(" ?").split()),
            words=words,
            candidates=candidates,
            annotations=tuple(annotations) or (Annotation(),),
        )
