"""Shuffles records on disk, in a SQLite file that also lets an interrupted job resume."""

import collections
import contextlib
import json
import re
import sqlite3
import time
import zlib
from collections.abc import Iterator

from isal import isal_zlib

from nq.config import describe
from nq.data.example import AnswerType
from nq.data.records.page_records import PageRecords
from nq.system import console, files, overwriting
from nq.system.errors import MachineError, resumable

COMMIT_SECONDS = 5.0
FILE_NAME = "records"
_MACHINE_FAULT = re.compile("I/O error|is full|locked|unable to open|readonly")


def compress(content: bytes) -> bytes:
    return isal_zlib.compress(content, 1)  # zlib's format, several times as fast


def _decompress(stored: bytes) -> bytes:
    """nq 0.1.0 did not compress. Neither a record nor a page starts as zlib's output does."""
    return isal_zlib.decompress(stored) if stored.startswith(b"x") else stored


class DiskShuffle:
    def __init__(self, path: str, fingerprint: str, shuffle_buffer: int | None) -> None:
        self._shuffle_buffer = shuffle_buffer
        self._database = sqlite3.connect(path)
        # The columns keep their released names: `place` is the shuffle key, `luck` the sample key.
        self._database.executescript("""
            PRAGMA page_size = 32768;  -- so that little of each page stays empty
            CREATE TABLE IF NOT EXISTS state (json);
            CREATE TABLE IF NOT EXISTS held_out (page);
            CREATE TABLE IF NOT EXISTS questions (key);
            CREATE TABLE IF NOT EXISTS records (epoch, label, place, luck, serialized);
            CREATE INDEX IF NOT EXISTS by_epoch ON records (epoch, label, luck, place);
        """)
        self._fingerprint = fingerprint
        self._committed = time.monotonic()
        state = _read_state(self._database)
        if state.get("fingerprint") == fingerprint:
            self.boost: float = state["boost"]
            self._crc: int | None = state.get("crc")  # of all rows; nq 0.1.0 kept none
            self.counts: collections.Counter[str] = collections.Counter(state["counts"])
            self.unreachable: collections.Counter[str] = collections.Counter(state["unreachable"])
        else:
            self.restart(boost=1.0)

    def restart(self, boost: float) -> None:
        for table in ("records", "held_out", "questions"):
            self._database.execute(f"DELETE FROM {table}")
        self.boost, self.counts, self.unreachable = (
            boost,
            collections.Counter(),
            collections.Counter(),
        )
        self._crc = 0
        self.commit()

    def add(self, page: PageRecords) -> None:
        self.counts["examples"] += 1
        self.counts["held_out" if page.held_out else page.page_type.name] += 1
        self.counts["cut questions"] += page.is_question_cut
        self.counts["with capitals"] += page.has_capitals
        self.unreachable.update(page.unreachable)
        if page.held_out:
            self._insert("INSERT INTO held_out VALUES (?)", (compress(page.held_out),))
        if page.key:
            self._database.execute("INSERT INTO questions VALUES (?)", (page.key,))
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
            self._insert("INSERT INTO records VALUES (?, ?, ?, ?, ?)", row)
        if time.monotonic() - self._committed >= COMMIT_SECONDS:
            self.commit()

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

    def question_keys(self) -> bytes:
        rows = self._database.execute("SELECT DISTINCT key FROM questions ORDER BY key")
        return b"".join(key for (key,) in rows)

    def close(self) -> None:
        self._database.close()

    def _insert(self, statement: str, row: tuple) -> None:
        self._database.execute(statement, row)
        if self._crc is not None:
            self._crc += _crc(row)

    def commit(self) -> None:
        state = {
            "fingerprint": self._fingerprint,
            "boost": self.boost,
            "counts": self.counts,
            "unreachable": self.unreachable,
            "crc": self._crc,
        }
        _write_state(self._database, state)
        self._committed = time.monotonic()


@contextlib.contextmanager
def open_shuffle(
    folder: str, fingerprint: str, shuffle_buffer: int | None
) -> Iterator[DiskShuffle]:
    path = files.scratch_path(folder, FILE_NAME)
    try:
        if files.exists(path) and not _is_sound(path):
            console.notice(
                f"{path} is incomplete or damaged, so the records are made from the start"
            )
            discard(folder)
        if saved_state(folder).get("fingerprint") != fingerprint:
            park(folder)
            overwriting.unpark(path, f"{FILE_NAME}-{fingerprint}")
        with (
            resumable(discard=lambda: discard(folder)),
            contextlib.closing(DiskShuffle(path, fingerprint, shuffle_buffer)) as shuffle,
        ):
            yield shuffle
    except sqlite3.DatabaseError as error:
        raise MachineError(f"{path}: {error}; run the same command again") from None
    finally:
        if not saved_state(folder).get("counts", True):  # It holds no page.
            discard(folder)


def saved_state(folder: str) -> dict:
    """Empty if the folder has no unfinished records that can be read."""
    path = files.partial_path(files.scratch_folder(folder), FILE_NAME)
    with contextlib.suppress(sqlite3.DatabaseError, ValueError):
        if files.exists(path):
            with contextlib.closing(sqlite3.connect(path)) as database:
                return _read_state(database)
    return {}


def hand_over(folder: str, target: str, fingerprint: str) -> None:
    """Makes a folder's unfinished records those of another job, perhaps in another folder."""
    path = files.scratch_path(target, FILE_NAME)
    if target != folder:
        park(target)
    files.rename(files.scratch_path(folder, FILE_NAME), path)
    with contextlib.closing(sqlite3.connect(path)) as database:
        _write_state(database, _read_state(database) | {"fingerprint": fingerprint})


def park(folder: str, suffix: str = "") -> None:
    """Sets the folder's unfinished records aside, if it has any, for another job's."""
    if (state := saved_state(folder)).get("counts"):
        name = f"{FILE_NAME}-{state['fingerprint']}{suffix}"
        overwriting.park(files.scratch_path(folder, FILE_NAME), name)
    discard(folder)


def discard(folder: str) -> None:
    scratch = files.scratch_folder(folder)
    files.remove(f"{files.partial_path(scratch, FILE_NAME)}-journal")  # SQLite's own
    files.remove_leftovers(scratch, FILE_NAME)


def _read_state(database: sqlite3.Connection) -> dict:
    saved = database.execute("SELECT json FROM state").fetchone()
    state = json.loads(str(saved[0])) if saved else {}
    checksum = state.pop("checksum", None)
    if checksum and checksum != describe.fingerprint(state):
        raise ValueError("the state has changed")
    return state


def _write_state(database: sqlite3.Connection, state: dict) -> None:
    database.execute("DELETE FROM state")
    text = json.dumps(state | {"checksum": describe.fingerprint(state)})
    database.execute("INSERT INTO state VALUES (?)", [text])
    database.commit()


def _crc(row: tuple) -> int:
    return zlib.crc32(row[-1], zlib.crc32(repr(row[:-1]).encode()))


def _is_sound(path: str) -> bool:
    try:
        with contextlib.closing(sqlite3.connect(path)) as database:
            if database.execute("PRAGMA integrity_check").fetchone() != ("ok",):
                return False
            tables = ("page FROM held_out", "epoch, label, place, luck, serialized FROM records")
            rows = (row for table in tables for row in database.execute(f"SELECT {table}"))
            expected = _read_state(database).get("crc")
            return expected is None or expected == sum(map(_crc, rows))
    except (sqlite3.DatabaseError, ValueError, TypeError) as error:
        if _MACHINE_FAULT.search(str(error)):
            raise
        return False
