"""Tells whether a prediction's files are as nq wrote them. predictions.json has their checksums."""

import os
from collections.abc import Sequence

import msgspec

from nq.system import checksums, console, files, stored
from nq.system.errors import Damaged, NqError

SUBMISSION, PREDICTIONS, EVIDENCE = "submission.csv", "predictions.json", "evidence.jsonl"
AS_TEXT = ("answers.csv", "answers.json")  # only for people's own questions
_ALL = (SUBMISSION, PREDICTIONS, EVIDENCE, *AS_TEXT)
FORMAT_VERSION = 1


class _Prediction(msgspec.Struct):
    example_id: int | str


class _Listing(msgspec.Struct):
    predictions: list[_Prediction]
    checksums: dict[str, str] = {}
    score_threshold: float | None = None


class _Thresholds(msgspec.Struct):
    thresholds: dict[str, float | None] = {}  # JSON writes infinity as null.


def _beside(path: str, names: Sequence[str] = _ALL) -> str | None:
    """The predictions.json in the file's folder, if the file has one of these names."""
    folder, name = os.path.split(path)
    beside = os.path.join(folder, PREDICTIONS)
    return beside if name in names and files.exists(beside) else None


def thresholds(path: str) -> dict[str, float | None]:
    """Those that a file of evidence was decided by, if the predictions.json beside it says."""
    if not (beside := _beside(path, [EVIDENCE])):
        return {}
    try:
        return stored.read(beside, _Thresholds, FORMAT_VERSION).thresholds
    except NqError:  # Reading the evidence gives a notice of that.
        return {}


def has_own_ids(path: str) -> bool:
    """Whether nq wrote a predictions.json beside it for people's own questions."""
    beside = os.path.join(os.path.dirname(path), PREDICTIONS)
    if not files.exists(beside):
        return False
    with files.reading(beside) as file:
        return b'"own_ids":true' in file.read(100)


def listing_beside(path: str) -> str | None:
    """The predictions.json that nq wrote together with this file, if it lies beside it."""
    if not (beside := _beside(path)):
        return None
    name = os.path.basename(path)
    try:
        listing = stored.read(beside, _Listing, FORMAT_VERSION)
    except Damaged:
        return None
    names = listing.checksums or (SUBMISSION, EVIDENCE)  # nq 0.1.0 listed none.
    return beside if listing.score_threshold == 0 and name in (PREDICTIONS, *names) else None


def is_ours(path: str) -> bool:
    return bool(listing_beside(path)) and not change(path)


def change(path: str, ids: Sequence[int] = ()) -> Damaged | None:
    """How a file departs from the predictions.json beside it, if nq wrote one there.

    That of nq 0.1.0 has no checksums, but shows a file that holds only the first of its `ids`.
    """
    if not (beside := _beside(path)):
        return None
    name = os.path.basename(path)
    content = files.read_bytes(beside)
    try:
        listing = stored.decode(content, _Listing, FORMAT_VERSION, beside)
    except NqError:
        is_ours = b'"checksums"' in content
        if name == EVIDENCE and (
            is_ours or content.startswith(b'{"format_version"') or not content
        ):
            console.notice(f"{beside} is damaged, so {path} cannot be checked against it")
        return (
            Damaged.at(path, "does not match its own checksum")
            if is_ours and name == PREDICTIONS
            else None
        )
    if name in listing.checksums:
        return checksums.mismatch(path, listing.checksums[name], PREDICTIONS)
    listed = [one.example_id for one in listing.predictions]
    is_cut = 0 < len(ids) < len(listed) and listed[: len(ids)] == list(ids)
    if is_cut and not checksums.are_skipped():
        problem = f"ends after {len(ids):,} of the {len(listed):,} questions in {PREDICTIONS}"
        return Damaged.at(path, problem)
    return None
