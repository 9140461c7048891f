"""Writes the files that a prediction leaves."""

import contextlib
import csv
import io
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import msgspec

from nq.answers import _entries, _output_checks, _text_outputs
from nq.answers._output_checks import AS_TEXT, EVIDENCE, FORMAT_VERSION, PREDICTIONS, SUBMISSION
from nq.answers.decide import Decider
from nq.answers.evidence import Answer, Evidence, encode
from nq.data._ids import answered_page, own_text
from nq.data.example import Span
from nq.data.readers import _tables
from nq.data.readers.reading import Source, _own_questions_of
from nq.system import checksums, files, stored
from nq.system.errors import NqError
from nq.system.overwriting import Results

FILE_NAMES = (SUBMISSION, PREDICTIONS, EVIDENCE)
CSV_HEADER = ("example_id", "PredictionString")
_BATCH = 16  # questions


def with_answers(evidence: Iterable[Evidence], decider: Decider) -> Iterator[Evidence]:
    """Goes through `evidence` twice, since quantile thresholds depend on all of it."""
    for one, answer in zip(evidence, decider.decide(evidence), strict=True):
        yield msgspec.structs.replace(one, answer=answer)


def results_in(folder: str, source: Source | None) -> Results:
    parent, name = os.path.split(folder.rstrip("/"))
    if name == "dev" and files.exists(os.path.join(parent, "model.json")):
        raise NqError(f"{folder}: is part of a model folder; choose another place for the output")
    return Results(folder, "predictions", _file_names(source), _output_checks.is_ours, AS_TEXT)


def write_outputs(
    folder: str, evidence: Iterable[Evidence], decider: Decider, source: Source | None = None
) -> dict[int, Answer]:
    """With a `source` of people's own questions, also the answers as text."""
    with results_in(folder, source).writing() as open_file:
        return _write(open_file, _answered(evidence, decider), decider, source)


def write_without_text(folder: str, evidence: Iterable[Evidence], decider: Decider) -> None:
    """For a model folder's dev/: no question, id or answer can be read from these."""
    with contextlib.ExitStack() as stack:
        _write(
            lambda name: stack.enter_context(files.writing(os.path.join(folder, name))),
            map(_entries.without_text, _answered(evidence, decider)),
            decider,
        )


def _write(
    open_file: Callable[[str], IO[bytes]],
    evidence: Iterable[Evidence],
    decider: Decider,
    source: Source | None = None,
) -> dict[int, Answer]:
    answers: dict[int, Answer] = {}
    trained_on: set[int] = set()
    submission, predictions, evidence_file = map(open_file, FILE_NAMES)

    def written() -> Iterator[bytes]:
        for one in evidence:
            assert one.answer
            answers[key := one._id] = one.answer
            trained_on.update([key] if one.is_trained_on else [])
            evidence_file.write(line := encode(one))
            yield line

    listed = {EVIDENCE: checksums.of_text(written())}
    submission.write(table := _submission_csv(answers))
    listed[SUBMISSION] = checksums.of_text([table])
    for name, content in (_text_outputs.contents(source, answers) if source else {}).items():
        open_file(name).write(content)
        listed[name] = checksums.of_text(content.splitlines(keepends=True))
    thresholds = decider.thresholds._values()
    predictions.write(_predictions_json(answers, trained_on, listed, thresholds))
    return answers


def _file_names(source: Source | None) -> tuple[str, ...]:
    return FILE_NAMES + (AS_TEXT if source and source._own_paths else ())


def _with_own_ids(evidence: Iterable[Evidence], source: Source) -> Iterable[Evidence]:
    """What nq 0.1.0 left in an interrupted run, or in a model's dev folder, lacks them."""
    if not source._own_paths or all(one.id for one in evidence):
        return evidence
    texts = {str(one.id): one.id.text for one in _own_questions_of(source)}
    return [msgspec.structs.replace(one, id=texts.get(one.example_id, one.id)) for one in evidence]


def _answered(evidence: Iterable[Evidence], decider: Decider) -> Iterator[Evidence]:
    """As `with_answers`, in one pass if it can. A file's damage may then show only at its end."""
    if not decider._decides_singly:
        yield from with_answers(evidence, decider)
        return
    stream = iter(evidence)
    while batch := list(itertools.islice(stream, _BATCH)):
        yield from with_answers(batch, decider)


def _submission_csv(answers: dict[int, Answer]) -> bytes:
    rows = []
    for example_id, answer in answers.items():
        long = _cell([answer.long]) if answer.long and answer.long_score >= 0 else ""
        # Kaggle takes one span.
        short = answer.yes_no if answer.yes_no != "NONE" else _cell(answer.shorts[:1])
        rows.append((_row_name(example_id, "long"), long))
        rows.append((_row_name(example_id, "short"), short if answer.short_score >= 0 else ""))
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([CSV_HEADER, *sorted(rows)])
    return text.getvalue().encode()


def _row_name(example_id: int, kind: str) -> str:
    own = own_text(example_id)
    return _tables.as_text(f"{own}_{kind}") if own else f"{example_id}_{kind}"


def _cell(spans: Iterable[Span]) -> str:
    return " ".join(f"{span.start}:{span.end}" for span in spans)


def _predictions_json(
    answers: dict[int, Answer],
    trained_on: set[int],
    listed: dict[str, str],
    thresholds: dict[str, float],
) -> bytes:
    def place(span: Span | None) -> dict[str, int]:
        start, end = span or (-1, -1)
        return {"start_token": start, "end_token": end, "start_byte": -1, "end_byte": -1}

    predictions: list[dict[str, Any]] = [
        {
            "example_id": own_text(example_id) or int(example_id),
            "long_answer": place(answer.long),
            "long_answer_score": answer.long_score,
            "short_answers": [place(span) for span in answer.shorts],
            "short_answers_score": answer.short_score,
            "yes_no_answer": answer.yes_no,
            **({"page_checksum": page} if (page := answered_page(example_id)) else {}),
            **({"is_trained_on": True} if example_id in trained_on else {}),
        }
        for example_id, answer in answers.items()
    ]
    document: dict[str, Any] = {"format_version": FORMAT_VERSION}
    document |= {"own_ids": True} if any(map(own_text, answers)) else {}
    document |= {"score_threshold": 0, "thresholds": thresholds, "predictions": predictions}
    if any(len(answer.shorts) > 1 for answer in answers.values()):
        document["likeliest_span_first"] = True
    return stored.encode(document | {"checksums": listed}) + b"\n"
