"""Tells whether a prediction's files are as nq wrote them. predictions.json has their checksums."""

import os
from collections.abc import Sequence

import msgspec

from nq.system import checksums, console, files, stored
from nq.system.errors import NqError

SUBMISSION, PREDICTIONS, EVIDENCE = "submission.csv", "predictions.json", "evidence.jsonl"
FORMAT_VERSION = 1


class _Prediction(msgspec.Struct):
    example_id: int


class _Listing(msgspec.Struct):
    predictions: list[_Prediction]
    checksums: dict[str, str] = {}


def change(path: str, ids: Sequence[int] = ()) -> str | None:
    """How a file departs from the predictions.json beside it, if nq wrote one there.

    That of nq 0.1.0 has no checksums, but shows a file that holds only the first of its `ids`.
    """
    folder, name = os.path.split(path)
    beside = os.path.join(folder, PREDICTIONS)
    if name not in (SUBMISSION, PREDICTIONS, EVIDENCE) or not files.exists(beside):
        return None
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
            f"{path}: does not match its own checksum" if is_ours and name == PREDICTIONS else None
        )
    if name in listing.checksums:
        return checksums.mismatch(path, listing.checksums[name], PREDICTIONS)
    listed = [one.example_id for one in listing.predictions]
    is_cut = 0 < len(ids) < len(listed) and listed[: len(ids)] == list(ids)
    if is_cut and not checksums.are_skipped():
        return f"{path}: ends after {len(ids):,} of the {len(listed):,} questions in {PREDICTIONS}"
    return None
