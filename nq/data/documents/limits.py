"""What one record may hold. Each limit is far above NQ's largest, and keeps memory bounded."""

import numpy as np

from nq.data.example import Candidates
from nq.system.errors import NqError

RECORD_BYTES = 128 << 20  # SQuAD's training file is one record of 42 MB.
RECORD_VALUES = 8_000_000  # counted by their commas, before any is built
WORDS = 1_000_000  # NQ: 124,000
CHARACTERS = 10_000_000  # of a page and its question
CANDIDATES = 100_000  # NQ: 7,946
NESTING = 100  # of candidates within candidates
DOCUMENT_BYTES = 32 << 20  # of a saved page, unpacked
BINARY_BYTES = 256 << 20  # of a PDF or an office file, with its pictures
HTML_TAGS = 1_000_000
HTML_NESTING = 2_000  # Browsers flatten a page at 512.
WORD_TAGS = 2_000_000  # of a Word document's XML
RST_CHARACTERS = 2_000_000

TOO_LARGE = f"the record is over the limit of {RECORD_BYTES >> 20} MiB"
TOO_DEEP = "its JSON is nested about a thousand levels deep, which is over the limit"


def check(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise NqError(f"has {count:,} {what}, which is over the limit of {limit:,}")


def check_record(text: bytes) -> None:
    if len(text) > RECORD_VALUES:
        check(text.count(b","), RECORD_VALUES, "JSON values")


def check_candidates(candidates: Candidates) -> None:
    check(len(candidates), CANDIDATES, "candidates")
    if len(candidates) > NESTING:
        starts = np.sort(candidates.starts)
        closed = np.searchsorted(np.sort(candidates.ends), starts, side="right")
        depth = int(np.max(np.arange(1, len(starts) + 1) - closed))
        check(depth, NESTING, "levels of nested candidates")
