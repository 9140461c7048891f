"""Scores files of predictions of any kind: by position, and as text where gold has the texts."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

from nq.answers._text_outputs import text_answers
from nq.answers.evidence import Answer
from nq.answers.scoring import _text_scores, evaluation
from nq.answers.scoring._text_predictions import read_text_predictions
from nq.answers.scoring._text_scores import GoldTexts, TextScores, read_gold_texts
from nq.answers.scoring.gold import _read_gold, read_gold
from nq.answers.scoring.predictions import (
    Predictions,
    check_overlap,
    read_predictions,
    written_with,
)
from nq.answers.scoring.trained_on import TRAINED_ON_KEYS
from nq.data._ids import OwnId, PageId
from nq.data.readers import containers
from nq.data.readers.reading import Source
from nq.system.errors import NqError, located


def evaluate_files(source: Source, paths: Sequence[str]) -> evaluation.Figures:
    """Of the first file, and how it differs from any second one."""
    gold_texts = read_gold_texts(source)
    texts = {path: found for path in paths if (found := read_text_predictions(path))}
    placed = {path: read_predictions(path, gold_texts) for path in paths if path not in texts}
    source = _as_numbered(source, (_has_own_ids(one.by_id) for one in placed.values()))
    known = [placed.get(path) or written_with(path, gold_texts) for path in paths]

    def trained_on(gold: Mapping[int, object]) -> evaluation.Figures:
        counts = (len(one.trained_on & gold.keys()) if one else 0 for one in known)
        return {key: count for key, count in zip(TRAINED_ON_KEYS, counts, strict=False) if count}

    if not gold_texts:
        gold = read_gold(source)
        if texts:
            raise NqError(
                f"{next(iter(texts))}: holds answers as text, but {source} has only positions;"
                " score predictions.json or submission.csv"
            )
        return evaluation.evaluate(gold, *(placed[path] for path in paths)) | trained_on(gold)
    figures: evaluation.Figures = {}
    if not texts and (gold := _read_gold(source)):
        figures = evaluation.evaluate(gold, *(placed[path] for path in paths))
    for path, found in texts.items():
        check_overlap(path, found, gold_texts, "count as wrong")
    for path, one in placed.items():
        with located(path):
            texts[path] = as_texts(source, _answers(one))
    scores = (TextScores.of(gold_texts, texts[path]) for path in paths)
    return figures | _text_scores.figures(*scores) | trained_on(gold_texts)


def tables(figures: Mapping[str, float]) -> str:
    parts = [evaluation.tables(figures)] if "examples" in figures else []
    parts += [_text_scores.table(figures)] if "questions" in figures else []
    return "\n\n".join(parts)


def as_texts(source: Source, answers: Mapping[int, Answer]) -> dict[int, str]:
    return {OwnId(one.id): one.answer for one in text_answers(source, answers)}


def text_scores(source: Source, gold: GoldTexts, answers: Mapping[int, Answer]) -> TextScores:
    return TextScores.of(gold, as_texts(source, answers))


def as_answered(source: Source, evidence_paths: Sequence[str]) -> Source:
    """The source, with its words numbered as they were for this evidence."""
    firsts = (next(containers.read_records(path), None) for path in evidence_paths)
    return _as_numbered(
        source,
        (not one or b'"page_checksum":' in one.text or b'"id":' in one.text for one in firsts),
    )


def _as_numbered(source: Source, have_own_ids: Iterable[bool]) -> Source:
    """Answers to SQuAD that lack its ids are from nq 0.1.0, which made one paragraph of each."""
    kinds = set(have_own_ids) if source._own_paths else set()
    if False not in kinds or not source._survey.has_other_positions:
        return source
    if True in kinds:
        raise NqError(
            f"{source}: one set of answers is from nq 0.1.0, which numbered these words in another"
            " way; score it alone, or predict it again"
        )
    return dataclasses.replace(source, _as_first_release=True)


def _has_own_ids(ids: Iterable[int]) -> bool:
    return any(isinstance(one, PageId) for one in ids)


def _answers(predictions: Predictions) -> dict[int, Answer]:
    """Only whether each is given counts. The long answer shows whether it is for the page."""
    return {
        key: Answer(
            long=one.label.long and one.label.long.words,
            long_score=-1,
            shorts=tuple(place.words for place in one.label.shorts if place.words),
            yes_no=one.label.yes_no,
            short_score=0 if one.short_score >= predictions.threshold else -1,
        )
        for key, one in predictions.by_id.items()
    }
