"""Writes the three files that a prediction leaves."""

import csv
import io
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import IO, Any

import msgspec

from nq.answers._output_checks import EVIDENCE, FORMAT_VERSION, PREDICTIONS, SUBMISSION
from nq.answers.decide import Decider
from nq.answers.evidence import Answer, Evidence, encode
from nq.data.example import Span
from nq.system import checksums, files, stored

FILE_NAMES = (SUBMISSION, PREDICTIONS, EVIDENCE)
CSV_HEADER = ("example_id", "PredictionString")
_BATCH = 16  # questions


def with_answers(evidence: Iterable[Evidence], decider: Decider) -> Iterator[Evidence]:
    """Goes through `evidence` twice, since quantile thresholds depend on all of it."""
    for one, answer in zip(evidence, decider.decide(evidence), strict=True):
        yield msgspec.structs.replace(one, answer=answer)


def write_outputs(folder: str, evidence: Iterable[Evidence], decider: Decider) -> dict[int, Answer]:
    answers: dict[int, Answer] = {}

    def written(file: IO[bytes]) -> Iterator[bytes]:
        for one in _answered(evidence, decider):
            assert one.answer
            answers[int(one.example_id)] = one.answer
            file.write(line := encode(one))
            yield line

    # Nested, so that no file is replaced until all three are ready.
    with (
        files.writing(os.path.join(folder, SUBMISSION)) as submission,
        files.writing(os.path.join(folder, PREDICTIONS)) as predictions,
        files.writing(os.path.join(folder, EVIDENCE)) as evidence_file,
    ):
        listed = {EVIDENCE: checksums.of_text(written(evidence_file))}
        submission.write(table := _submission_csv(answers))
        listed[SUBMISSION] = checksums.of_text([table])
        predictions.write(_predictions_json(answers, listed))
        submission.flush()
        predictions.flush()
    return answers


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
        rows.append((f"{example_id}_long", long))
        rows.append((f"{example_id}_short", short if answer.short_score >= 0 else ""))
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([CSV_HEADER, *sorted(rows)])
    return text.getvalue().encode()


def _cell(spans: Iterable[Span]) -> str:
    return " ".join(f"{span.start}:{span.end}" for span in spans)


def _predictions_json(answers: dict[int, Answer], listed: dict[str, str]) -> bytes:
    def place(span: Span | None) -> dict[str, int]:
        start, end = span or (-1, -1)
        return {"start_token": start, "end_token": end, "start_byte": -1, "end_byte": -1}

    predictions: list[dict[str, Any]] = [
        {
            "example_id": example_id,
            "long_answer": place(answer.long),
            "long_answer_score": answer.long_score,
            "short_answers": [place(span) for span in answer.shorts],
            "short_answers_score": answer.short_score,
            "yes_no_answer": answer.yes_no,
        }
        for example_id, answer in answers.items()
    ]
    document = {"format_version": FORMAT_VERSION, "score_threshold": 0, "predictions": predictions}
    if any(len(answer.shorts) > 1 for answer in answers.values()):
        document["likeliest_span_first"] = True
    return stored.encode(document | {"checksums": listed}) + b"\n"
