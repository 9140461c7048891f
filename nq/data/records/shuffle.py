"""Shuffles records on disk, in a SQLite file that also lets an interrupted job resume."""

import collections
import contextlib
import json
import sqlite3
import time
import zlib
from collections.abc import Iterator

from nq.data.example import AnswerType
from nq.data.records.page_records import PageRecords
from nq.system import files
from nq.system.errors import MachineError, resumable

COMMIT_SECONDS = 5.0
FILE_NAME = "records"


def compress(content: bytes) -> bytes:
    return zlib.compress(content, 1)


def _decompress(stored: bytes) -> bytes:
    """nq 0.1.0 did not compress. Neither a record nor a page starts as zlib's output does."""
    return zlib.decompress(stored) if stored.startswith(b"x") else stored


class DiskShuffle:
    def __init__(self, path: str, fingerprint: str, shuffle_buffer: int | None) -> None:
        self._shuffle_buffer = shuffle_buffer
        self._database = sqlite3.connect(path)
        # The columns keep their released names: `place` is the shuffle key, `luck` the sample key.
        self._database.executescript("""
            PRAGMA page_size = 32768;  -- so that little of each page stays empty
            CREATE TABLE IF NOT EXISTS state (json);
            CREATE TABLE IF NOT EXISTS held_out (page);
            CREATE TABLE IF NOT EXISTS records (epoch, label, place, luck, serialized);
            CREATE INDEX IF NOT EXISTS by_epoch ON records (epoch, label, luck, place);
        """)
        self._fingerprint = fingerprint
        self._committed = time.monotonic()
        saved = self._database.execute("SELECT json FROM state").fetchone()
        state = json.loads(saved[0]) if saved else {}
        if state.get("fingerprint") == fingerprint:
            self.boost: float = state["boost"]
            self.counts: collections.Counter[str] = collections.Counter(state["counts"])
            self.unreachable: collections.Counter[str] = collections.Counter(state["unreachable"])
        else:
            self.restart(boost=1.0)

    def restart(self, boost: float) -> None:
        self._database.execute("DELETE FROM records")
        self._database.execute("DELETE FROM held_out")
        self.boost, self.counts, self.unreachable = (
            boost,
            collections.Counter(),
            collections.Counter(),
        )
        self._commit()

    def add(self, page: PageRecords) -> None:
        self.counts["examples"] += 1
        self.counts["held_out" if page.held_out else page.page_type.name] += 1
        self.unreachable.update(page.unreachable)
        if page.held_out:
            self._database.execute("INSERT INTO held_out VALUES (?)", [compress(page.held_out)])
        for record in page.records:
            place = record.shuffle_key
            if self._shuffle_buffer:  # A window stays near its place in page order.
                place = self.counts[f"epoch {record.epoch}"] + place * self._shuffle_buffer
                self.counts[f"epoch {record.epoch}"] += 1
            row = (
                record.epoch,
                int(record.label),
                place,
                record.sample_key,
                compress(record.serialized),
            )
            self._database.execute("INSERT INTO records VALUES (?, ?, ?, ?, ?)", row)
        if time.monotonic() - self._committed >= COMMIT_SECONDS:
            self._commit()

    def labels(self, epoch: int) -> dict[AnswerType, int]:
        query = "SELECT label, count(*) FROM records WHERE epoch = ? GROUP BY label"
        found = dict(self._database.execute(query, [epoch]))
        return {label: found.get(label, 0) for label in AnswerType}

    def shuffled(self, epoch: int, empty_windows: int) -> Iterator[bytes]:
        """An epoch's windows with answers and a random sample of its empty ones, shuffled."""
        query = """
            SELECT rowid, place FROM records WHERE epoch = ?1 AND label > 0
            UNION ALL SELECT * FROM (
                SELECT rowid, place FROM records WHERE epoch = ?1 AND label = 0
                ORDER BY luck LIMIT ?2
            ) ORDER BY place
        """
        fetch = "SELECT serialized FROM records WHERE rowid = ?"
        for row, _ in self._database.execute(query, [epoch, empty_windows]):
            yield _decompress(self._database.execute(fetch, [row]).fetchone()[0])

    def held_out_pages(self) -> Iterator[bytes]:
        return (
            _decompress(page) for (page,) in self._database.execute("SELECT page FROM held_out")
        )

    def close(self) -> None:
        self._database.close()

    def _commit(self) -> None:
        state = {
            "fingerprint": self._fingerprint,
            "boost": self.boost,
            "counts": self.counts,
            "unreachable": self.unreachable,
        }
        self._database.execute("DELETE FROM state")
        self._database.execute("INSERT INTO state VALUES (?)", [json.dumps(state)])
        self._database.commit()
        self._committed = time.monotonic()


@contextlib.contextmanager
def open_shuffle(
    folder: str, fingerprint: str, shuffle_buffer: int | None
) -> Iterator[DiskShuffle]:
    path = files.scratch_path(folder, FILE_NAME)
    try:
        with (
            resumable(discard=lambda: files.remove(path)),
            contextlib.closing(DiskShuffle(path, fingerprint, shuffle_buffer)) as shuffle,
        ):
            yield shuffle
    except sqlite3.DatabaseError as error:
        raise MachineError(
            f"{path}: {error}; make room and run again, or delete it if it is damaged"
        ) from None
