"""Reads gold labels, from files with or without pages."""

from nq.answers.scoring.metrics import AnswerSpan, Label
from nq.data._ids import shown_id
from nq.data.readers import formats
from nq.data.readers.reading import Source, raw_records
from nq.system.errors import NqError


class _Gold(dict[int, tuple[Label, ...]]):
    def __init__(self) -> None:
        self.absent: set[int] = set()  # questions whose answers are not in their pages


def read_gold(source: Source) -> dict[int, tuple[Label, ...]]:
    if not (gold := _read_gold(source)):
        lack = "none of its answers is in its page" if gold.absent else "holds no good record"
        raise NqError(f"{source}: {lack}")
    return gold


def _read_gold(source: Source) -> _Gold:
    gold = _Gold()
    for raw in raw_records(source, "Reading gold"):
        try:
            record = formats.parse_labels(raw.text)
            if record.own_id and record.annotations == []:
                gold.absent.add(record._id)
                continue
            if not record.annotations:
                raise NqError("the record has no annotations, so it cannot serve as gold")
            example_id = record._id
            labels = tuple(map(to_label, record.annotations))
            earlier = gold.setdefault(example_id, labels)
            if earlier is not labels and _in_words(earlier) != _in_words(labels):
                name = shown_id(example_id)
                raise NqError(f"the id {name} occurs earlier with different annotations")
        except NqError as error:
            source.reject(raw.where, error)
        if len(gold) == source.max_examples:
            break
    return gold


def to_label(answer: formats.AnswerRecord) -> Label:
    shorts = tuple(filter(None, map(_place, answer.short_answers or ())))
    return Label(_place(answer.long_answer), shorts, formats.parse_yes_no(answer.yes_no_answer))


def _place(span: formats.SpanRecord | None) -> AnswerSpan | None:
    place = AnswerSpan(span.words, span.bytes) if span else None
    return place if place and any(place) else None


def _in_words(labels: tuple[Label, ...]) -> list:
    """Only one of NQ's two formats has byte offsets."""
    return [
        (label.long and label.long.words, [place.words for place in label.shorts], label.yes_no)
        for label in labels
    ]
