"""The fields of the answers that evidence lists, for both forms of decoding."""

import functools
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from nq.answers.evidence import Candidate, Evidence, ShortEvidence
from nq.answers.window_scores import WindowScores
from nq.data._ids import own_text, page_checksum, shown_id
from nq.data.example import Example, Span, hull
from nq.data.words import Words
from nq.system.errors import NqError

_MAX_TEXT_WORDS = 40


def of_several_spans(
    example: Example, spans: tuple[Span, ...], types: tuple | None, logit: float, **figures: float
) -> ShortEvidence:
    """Several spans have no one start and end, so those logits are each half of their own."""
    figures |= {"start_logit": logit / 2, "end_logit": logit / 2}
    around = example.candidates.around(hull(spans))
    return ShortEvidence(
        spans=spans,
        text=_joined(example, spans),
        within=tuple(map(functools.partial(candidate, example), around)),
        type_logits=types,
        **{name: rounded(value) for name, value in figures.items()},  # type: ignore[arg-type]
    )


def identity(example: Example) -> dict[str, Any]:
    """The fields of Evidence that say which question it is for."""
    fields = {"example_id": str(example.example_id), "question": example.question}
    if own := own_text(example.example_id):
        fields |= {"id": own, "page_checksum": page_checksum(example.words)}
    return fields


def without_text(evidence: Evidence) -> Evidence:
    """For a model folder, which is made to be shared."""
    shorts = tuple(msgspec.structs.replace(one, text="") for one in evidence.shorts)
    return msgspec.structs.replace(evidence, id=msgspec.UNSET, question="", shorts=shorts)


def with_text(evidence: Evidence, page: Example) -> Evidence:
    """Undoes `without_text`."""
    if evidence.question:
        return evidence
    if evidence.page_checksum and evidence.page_checksum != page_checksum(page.words):
        name = shown_id(page.example_id)
        raise NqError(f"question {name}: its page has changed since it was answered; predict again")
    shorts = (msgspec.structs.replace(s, text=_joined(page, s.spans)) for s in evidence.shorts)
    return msgspec.structs.replace(evidence, shorts=tuple(shorts), **identity(page))


def _joined(example: Example, spans: Sequence[Span]) -> str:
    inside = (span for span in sorted(spans) if span.end <= len(example.words))
    return "; ".join(text(example, span) for span in inside)


def text(example: Example, span: Span) -> str:
    end = min(span.end, span.start + _MAX_TEXT_WORDS)
    if isinstance(example.words, Words):
        return example.words._between(span.start, end).decode()
    return " ".join(example.words[span.start : end])


def candidate(example: Example, index: int) -> Candidate:
    return Candidate(index, example.candidates.span(index), example.tag(index))


def type_logits(scores: WindowScores) -> tuple | None:
    return None if scores.type_logits is None else tuple(map(rounded, scores.type_logits))


def rounded(value: float | np.floating) -> float:
    """Rounds to float32's seven digits, which halves the size of the evidence file."""
    return float(f"{value:.7g}")
