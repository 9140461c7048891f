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


class ListedQuestion(msgspec.Struct):
    example_id: int | str
    page_checksum: str | None = None
    is_trained_on: bool = False


class Listing(msgspec.Struct):
    """What predictions.json says about the files beside it."""

    predictions: list[ListedQuestion]
    checksums: dict[str, str] = {}
    score_threshold: float | None = None
    thresholds: dict[str, float | None] = {}  # JSON writes infinity as null.
    own_ids: bool = False


class OutputFile:
    """A file that nq may have written, with the predictions.json beside it, which is read once."""

    def __init__(self, path: str) -> None:
        folder, self._name = os.path.split(path)
        self._path, self._beside = path, os.path.join(folder, PREDICTIONS)
        self._content = b""
        self.listing: Listing | None = None
        self._error: NqError | None = None  # why a predictions.json gives no listing
        if self._name in _ALL and files.exists(self._beside):
            self._content = files.read_bytes(self._beside)
            try:
                self.listing = stored.decode(self._content, Listing, FORMAT_VERSION, self._beside)
            except NqError as error:
                self._error = error

    def written_with(self) -> Listing | None:
        """The listing, if nq wrote it together with this file."""
        if self._error and not isinstance(self._error, Damaged):
            raise self._error
        if not self.listing or self.listing.score_threshold != 0:
            return None
        names = self.listing.checksums or (SUBMISSION, EVIDENCE)  # nq 0.1.0 listed none.
        return self.listing if self._name in (PREDICTIONS, *names) else None

    def change(self, ids: Sequence[int] = ()) -> Damaged | None:
        """How the file departs from the listing, if there is one.

        That of nq 0.1.0 has no checksums, but shows a file that holds only the first of its `ids`.
        """
        if not self.listing:
            return self._damaged_listing() if self._error else None
        if self._name in self.listing.checksums:
            return checksums.mismatch(self._path, self.listing.checksums[self._name], PREDICTIONS)
        listed = [question.example_id for question in self.listing.predictions]
        is_cut = 0 < len(ids) < len(listed) and listed[: len(ids)] == list(ids)
        if is_cut and not checksums.are_skipped():
            problem = f"ends after {len(ids):,} of the {len(listed):,} questions in {PREDICTIONS}"
            return Damaged.at(self._path, problem)
        return None

    def _damaged_listing(self) -> Damaged | None:
        """Another program's predictions.json gives no listing either, which is no fault."""
        has_checksums = b'"checksums"' in self._content
        if self._name == PREDICTIONS and has_checksums:
            return Damaged.at(self._path, "does not match its own checksum")
        may_be_ours = not self._content or self._content.startswith(b'{"format_version"')
        if self._name == EVIDENCE and (has_checksums or may_be_ours):
            console.notice(
                f"{self._beside} is damaged, so {self._path} cannot be checked against it"
            )
        return None


def is_ours(path: str) -> bool:
    file = OutputFile(path)
    return bool(file.written_with()) and not file.change()


def thresholds(path: str) -> dict[str, float | None]:
    """Those that a file of evidence was decided by, if the predictions.json beside it says."""
    listing = OutputFile(path).listing if os.path.basename(path) == EVIDENCE else None
    return listing.thresholds if listing else {}


def has_own_ids(path: str) -> bool:
    """Whether nq wrote a predictions.json beside it for people's own questions.

    Only its opening is read, so that this holds for a renamed file or a damaged listing too.
    """
    beside = os.path.join(os.path.dirname(path), PREDICTIONS)
    if not files.exists(beside):
        return False
    with files.reading(beside) as file:
        return b'"own_ids":true' in file.read(100)
