"""Writes shuffled TFRecord shards for each epoch, through a SQLite file that lets a job resume."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import itertools
import json
import math
import os
import re
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from isal import isal_zlib

from nq.config import describe
from nq.data.example import AnswerType, Example
from nq.data.readers.input_log import PageLog, clear_logs
from nq.data.readers.reading import Source, map_examples
from nq.data.records import manifest as manifests
from nq.data.records import tfrecords
from nq.data.records.manifest import Epoch, Manifest, Shard
from nq.data.records.page_records import RecordMaker
from nq.system import checksums, console, files, overwriting, retries, workers
from nq.system.errors import MachineError, NqError, error_at_end, resumable
from nq.system.stored import Stamp

WINDOWS_PER_SHARD = 32_768
COMMIT_SECONDS = 5.0
SHUFFLE_FILE = "records"
MOST_PLAIN_BYTES = 4096
_BEGUN, FINISHED = "unfinished records", "records"  # the names of their stamps
_LOG = "records"
_MOST_EPOCHS = 1000
_MACHINE_FAULT = re.compile("I/O error|is full|locked|unable to open|readonly")  # SQLite's words


def write_records(
    source: Source,
    maker: RecordMaker,
    folder: str,
    *,
    fingerprint: str,
    settings: Mapping[str, str],
    shuffle_buffer: int | None = None,
    fingerprint_without_input: str | None = None,
    other_folders: Sequence[str] = (),
    made_from: Mapping[str, str] | None = None,
) -> Manifest:
    """Reads the source into a shuffle on disk, and writes each epoch's shards from that.

    Another job's records stay usable until the input is read, and are then set aside.
    Work that was begun on an input with the same first pages goes on, also from `other_folders`.
    """
    earlier = manifests.manifest_to_replace(folder)
    job = describe.fingerprint(fingerprint, maker.epochs)
    job_without_input = describe.fingerprint(fingerprint_without_input or fingerprint, maker.epochs)
    if files.is_remote(folder):
        files.make_folder(folder)  # so that it is listed, and its local work can be found
    _check_held_out(folder, earlier, job if maker.holdout else None)
    begun, finished = (Stamp(folder, work, made_from or {}) for work in (_BEGUN, FINISHED))
    if begun.changes():
        _park_shuffle(folder, "-outdated")
    begun.confirm()
    log = PageLog(folder, _LOG, job_without_input, job)
    is_split = bool(maker.holdout or maker.kept_back)
    source = dataclasses.replace(source.labelled(), finds_twins=is_split)
    if not source.max_examples:  # A trial leaves a whole job its work.
        log.take_over(source, functools.partial(_take_over, log), other_folders)
    with (
        files.exclusive(files.scratch_folder(folder)),
        _open_shuffle(folder, job, shuffle_buffer) as shuffle,
    ):
        if shuffle.is_earlier:  # All its pages must be split alike.
            windowing = dataclasses.replace(maker.windowing, question_form="unrecorded")
            maker = dataclasses.replace(maker, windowing=windowing)
        with log.watching(source) as watched:
            _fill(shuffle, watched, maker)
        if cut := shuffle.counts["cut questions"]:
            console.notice(maker.windowing.cut_notice(f"{cut:,} question(s) in {source}"))
        kept = (_kept_windows(shuffle, maker, epoch) for epoch in range(maker.epochs))
        if not any(sum(labels.values()) for labels in kept):
            raise NqError.at(source, "gave no window to train on", "has any page an answer?")
        if earlier:
            is_same_job = earlier.is_of(fingerprint, source.checksum) and not finished.changes()
            _set_aside_earlier(folder, earlier, is_same_job)
        manifest = _write_files(shuffle, maker, source, folder, job, fingerprint, settings)
        manifests.write_manifest(folder, manifest)
        finished.confirm()
    remove_leftovers(folder, manifest)
    return manifest


def remove_leftovers(folder: str, manifest: Manifest) -> None:
    """Keeps the work on more epochs of the same records, which a later stage may have begun."""
    manifests.remove_unlisted(folder, manifest)
    jobs = (describe.fingerprint(manifest.fingerprint, n) for n in range(1, _MOST_EPOCHS))
    done = list(itertools.islice(jobs, len(manifest.epochs)))
    begun = _shuffle_state(folder).get("fingerprint")
    if begun in done:
        _discard_shuffle(folder)
    elif begun and begun in jobs:
        return
    _park_shuffle(folder)
    clear_logs(folder, _LOG, done)


def _check_held_out(folder: str, earlier: Manifest | None, job: str | None) -> None:
    """Refuses to replace a held-out file that is not ours. Ours is written after the shards."""
    names = files.names_in(folder)
    if job and manifests.HELD_OUT in names and not (earlier and earlier.held_out_file):
        is_manifest_damaged = not earlier and manifests.has_manifest(folder)
        if not (is_manifest_damaged or any(name.startswith(f"{job[:8]}-") for name in names)):
            raise overwriting.refusal(os.path.join(folder, manifests.HELD_OUT))


def _take_over(log: PageLog, earlier: PageLog, pages: int, _: bool) -> bool:
    """Goes on with an earlier job's shuffle, if its pages are among the `pages` that are the same.

    A shuffle cannot drop a page, and a boosted one depends on all of its input.
    """
    with contextlib.suppress(NqError), files.exclusive(files.scratch_folder(earlier.folder)):
        state = _shuffle_state(earlier.folder)
        is_usable = state.get("fingerprint") == earlier.job and state["boost"] == 1
        if is_usable and state["counts"].get("examples", 0) <= pages:
            _hand_over_shuffle(earlier.folder, log.folder, log.job)
            files.remove(earlier.path)
            return True
    return False  # also while another command is at work there


def _fill(shuffle: DiskShuffle, source: Source, maker: RecordMaker) -> None:
    """Adds each page's records. If too few windows are empty, starts again with a higher boost."""
    if shuffle.counts["examples"]:
        console.say(f"Resuming after {shuffle.counts['examples']:,} pages")
    while True:
        boosted = dataclasses.replace(maker, boost=shuffle.boost)
        done = shuffle.counts["examples"]
        at_once = functools.partial(_as_rows, boosted)
        results = map_examples(source, functools.partial(_alone, boosted), "Records", done, at_once)
        with error_at_end(results) as pages:
            for page in pages:
                shuffle.add(page)
            shuffle.commit()
        epochs = [shuffle.labels(epoch) for epoch in range(maker.epochs)]
        shortfall = max(
            _quota(maker, labels) / max(0.5, labels[AnswerType.NONE]) for labels in epochs
        )
        if shortfall <= 1 or not maker.sampler.can_boost(shuffle.boost):
            return
        shuffle.restart(shuffle.boost * shortfall * 1.5)


class PageRows(NamedTuple):
    """A page as the shuffle stores it. Workers make it, and plain values cost least to receive."""

    counted: list[str]
    unreachable: list[str]
    held_out: bytes | None
    key: bytes | None
    rows: list[tuple]
    crc: int


def _as_rows(maker: RecordMaker, examples: Sequence[Example]) -> list[PageRows]:
    pages = []
    for page in maker.records_of_pages(examples):
        counted = {
            "examples": True,
            "held_out" if page.held_out else page.page_type.name: True,
            "cut questions": page.is_question_cut,
            "with capitals": page.has_capitals,
        }
        names = [name for name, is_so in counted.items() if is_so]
        rows = [
            (epoch, int(label), place, luck, compress(serialized))
            for epoch, label, place, luck, serialized in page.records
        ]
        held_out = page.held_out and compress(page.held_out)
        crc = sum(map(_crc, rows)) + (_crc((held_out,)) if held_out else 0)
        pages.append(PageRows(names, page.unreachable, held_out, page.key, rows, crc))
    return pages


def _alone(maker: RecordMaker, example: Example) -> PageRows:
    return _as_rows(maker, [example])[0]


def _quota(maker: RecordMaker, labels: Mapping[AnswerType, int]) -> int:
    quota = maker.sampler.quota(sum(labels.values()) - labels[AnswerType.NONE])
    return labels[AnswerType.NONE] if quota is None else quota


def _kept_windows(shuffle: DiskShuffle, maker: RecordMaker, epoch: int) -> dict[AnswerType, int]:
    labels = shuffle.labels(epoch)
    return labels | {AnswerType.NONE: min(labels[AnswerType.NONE], _quota(maker, labels))}


def _set_aside_earlier(folder: str, earlier: Manifest, is_same_job: bool) -> None:
    if not is_same_job:
        names = [*earlier.file_names(), manifests.FILE_NAME]
        overwriting.set_aside_files(folder, names, "records", "came from other inputs or settings")
    elif (name := earlier.held_out_file) and checksums.mismatch(
        os.path.join(folder, name), earlier.checksums.get(name), manifests.FILE_NAME
    ):  # People correct its labels.
        overwriting.set_aside_files(folder, [name], "held-out", "was edited or damaged")


def _write_files(
    shuffle: DiskShuffle,
    maker: RecordMaker,
    source: Source,
    folder: str,
    job: str,
    fingerprint: str,
    settings: Mapping[str, str],
) -> Manifest:
    """Writes all of the folder but its manifest."""
    epochs = _write_epochs(shuffle, maker, folder, job, source.num_workers)
    questions_file = f"{job[:8]}-questions.bin"
    files.write_bytes(os.path.join(folder, questions_file), shuffle.question_keys())
    form = maker.windowing.question_form
    if form == "written" and not shuffle.counts["with capitals"]:
        form = "lower_case"
    manifest = Manifest(
        fingerprint=fingerprint,
        examples=shuffle.counts["examples"],
        held_out=shuffle.counts["held_out"],
        held_out_file=_write_held_out(shuffle, folder),
        pieces_file=_write_pieces(maker, folder, job),
        pages={label.name.lower(): shuffle.counts[label.name] for label in AnswerType},
        unreachable=dict(sorted(shuffle.unreachable.items())),
        tokenizer_fingerprint=maker.windowing.vocabulary.fingerprint,
        settings=dict(settings),
        epochs=epochs,
        input_checksum=source.checksum,
        question_form=form,
        questions_file=questions_file,
    )
    for name in manifest.file_names():
        manifest.checksums[name] = checksums.of_file(os.path.join(folder, name))
    return manifest


def _write_epochs(
    shuffle: DiskShuffle, maker: RecordMaker, folder: str, job: str, num_workers: int | None
) -> list[Epoch]:
    """This process puts the rows in order, and workers copy them into the shards."""
    kept = [_kept_windows(shuffle, maker, epoch) for epoch in range(maker.epochs)]

    def tasks() -> Iterator[tuple[int, str, list[int]]]:
        for epoch, labels in enumerate(kept):
            rows = shuffle.shuffled(epoch, labels[AnswerType.NONE])
            for index in range(math.ceil(sum(labels.values()) / WINDOWS_PER_SHARD)):
                chunk = list(itertools.islice(rows, WINDOWS_PER_SHARD))
                yield epoch, f"{job[:8]}-epoch{epoch:02d}-{index:05d}.tfrecord", chunk

    epochs = [Epoch([], {label.name.lower(): n for label, n in own.items()}) for own in kept]
    write = functools.partial(_write_shard, folder, shuffle.path)
    for epoch, shard in workers.map_in_processes(write, tasks(), num_workers):
        epochs[epoch].shards.append(shard)
    return epochs


def _write_shard(
    folder: str, shuffle_path: str, task: tuple[int, str, list[int]]
) -> tuple[int, Shard]:
    epoch, name, rows = task
    path, fetch = os.path.join(folder, name), "SELECT serialized FROM records WHERE rowid = ?"

    def write() -> None:
        with (
            contextlib.closing(sqlite3.connect(shuffle_path)) as shuffle,
            files.writing(path) as file,
        ):
            shuffle.execute("BEGIN")  # Otherwise each row would lock the file anew.
            found = (shuffle.execute(fetch, [row]).fetchone()[0] for row in rows)
            tfrecords.write(file, map(_decompress, found))

    retries.retry(write, path, "written")
    return epoch, Shard(name, len(rows), files.size(path))


def _write_pieces(maker: RecordMaker, folder: str, job: str) -> str:
    name = f"{job[:8]}-pieces.json"
    readable = maker.windowing.vocabulary.readable_pieces()
    files.write_bytes(os.path.join(folder, name), json.dumps(readable).encode())
    return name


def _write_held_out(shuffle: DiskShuffle, folder: str) -> str | None:
    if not shuffle.counts["held_out"]:
        return None
    name = manifests.HELD_OUT
    with files.writing(os.path.join(folder, name)) as file:
        for page in shuffle.held_out_pages():
            file.write(page + b"\n")
    return name


class DiskShuffle:
    """Records in a SQLite file, which sorts them on disk and outlasts a kill."""

    def __init__(self, path: str, fingerprint: str, shuffle_buffer: int | None) -> None:
        self.path, self._shuffle_buffer = path, shuffle_buffer
        self._database = sqlite3.connect(path)
        # The columns keep their released names: `place` is the shuffle key, `luck` the sample key.
        self._database.executescript("""
            PRAGMA page_size = 32768;  -- so that little of each page stays empty
            CREATE TABLE IF NOT EXISTS state (json);
            CREATE TABLE IF NOT EXISTS held_out (page);
            CREATE TABLE IF NOT EXISTS questions (key);
            CREATE TABLE IF NOT EXISTS records (epoch, label, place, luck, serialized);
        """)
        self._fingerprint = fingerprint
        self._committed = time.monotonic()
        state = _read_state(self._database)
        is_begun = state.get("fingerprint") == fingerprint
        self.is_earlier: bool = is_begun and state.get("is_earlier", True)  # by nq 0.2.0 or before
        if is_begun:
            self.boost: float = state["boost"]
            self._crc: int | None = state.get("crc")  # of all rows; nq 0.1.0 kept none
            self.counts: collections.Counter[str] = collections.Counter(state["counts"])
            self.unreachable: collections.Counter[str] = collections.Counter(state["unreachable"])
        else:
            self.restart(boost=1.0)

    def restart(self, boost: float) -> None:
        self._database.execute("DROP INDEX IF EXISTS by_epoch")
        for table in ("records", "held_out", "questions"):
            self._database.execute(f"DELETE FROM {table}")
        self.boost, self._crc = boost, 0
        self.counts, self.unreachable = collections.Counter(), collections.Counter()
        self.commit()

    def add(self, page: PageRows) -> None:
        for name in page.counted:
            self.counts[name] += 1
        for reason in page.unreachable:
            self.unreachable[reason] += 1
        if page.held_out:
            self._database.execute("INSERT INTO held_out VALUES (?)", (page.held_out,))
        if page.key:
            self._database.execute("INSERT INTO questions VALUES (?)", (page.key,))
        rows, crc = page.rows, page.crc
        if self._shuffle_buffer:
            rows = list(map(self._near_page_order, rows))
            crc += sum(map(_crc, rows)) - sum(map(_crc, page.rows))
        self._database.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?)", rows)
        if self._crc is not None:
            self._crc += crc
        if time.monotonic() - self._committed >= COMMIT_SECONDS:
            self.commit()

    def labels(self, epoch: int) -> dict[AnswerType, int]:
        """Call it after the last page: an index that is kept up as rows come costs far more."""
        self._database.execute(
            "CREATE INDEX IF NOT EXISTS by_epoch ON records (epoch, label, luck, place)"
        )
        query = "SELECT label, count(*) FROM records WHERE epoch = ? GROUP BY label"
        found = dict(self._database.execute(query, [epoch]))
        return {label: found.get(label, 0) for label in AnswerType}

    def shuffled(self, epoch: int, empty_windows: int) -> Iterator[int]:
        """The rows of an epoch's windows with answers and of a random sample of its empty ones."""
        query = """
            SELECT rowid, place FROM records WHERE epoch = ?1 AND label > 0
            UNION ALL SELECT * FROM (
                SELECT rowid, place FROM records WHERE epoch = ?1 AND label = 0
                ORDER BY luck LIMIT ?2
            ) ORDER BY place
        """
        return (row for row, _ in self._database.execute(query, [epoch, empty_windows]))

    def held_out_pages(self) -> Iterator[bytes]:
        for (page,) in self._database.execute("SELECT page FROM held_out"):
            yield _decompress(page)

    def question_keys(self) -> bytes:
        rows = self._database.execute("SELECT DISTINCT key FROM questions ORDER BY key")
        return b"".join(key for (key,) in rows)

    def commit(self) -> None:
        state = {
            "fingerprint": self._fingerprint,
            "boost": self.boost,
            "counts": self.counts,
            "unreachable": self.unreachable,
            "crc": self._crc,
            "is_earlier": self.is_earlier,
        }
        _write_state(self._database, state)
        self._committed = time.monotonic()

    def close(self) -> None:
        self._database.close()

    def _near_page_order(self, row: tuple) -> tuple:
        epoch, label, place, *rest = row
        self.counts[f"epoch {epoch}"] += 1
        return epoch, label, self.counts[f"epoch {epoch}"] - 1 + place * self._shuffle_buffer, *rest


@contextlib.contextmanager
def _open_shuffle(
    folder: str, fingerprint: str, shuffle_buffer: int | None
) -> Iterator[DiskShuffle]:
    path = files.scratch_path(folder, SHUFFLE_FILE)
    try:
        if files.exists(path) and not _is_sound_shuffle(path):
            console.notice(
                f"{path} is incomplete or damaged, so the records are made from the start"
            )
            _discard_shuffle(folder)
        if _shuffle_state(folder).get("fingerprint") != fingerprint:
            _park_shuffle(folder)
            overwriting.unpark(path, f"{SHUFFLE_FILE}-{fingerprint}")
        with (
            resumable(discard=lambda: _discard_shuffle(folder)),
            contextlib.closing(DiskShuffle(path, fingerprint, shuffle_buffer)) as shuffle,
        ):
            yield shuffle
    except sqlite3.DatabaseError as error:
        raise MachineError.at(path, error, "run the same command again") from None
    finally:
        if not _shuffle_state(folder).get("counts", True):  # It holds no page.
            _discard_shuffle(folder)


def _shuffle_state(folder: str) -> dict:
    """Empty if the folder has no unfinished records that can be read."""
    path = files.partial_path(files.scratch_folder(folder), SHUFFLE_FILE)
    with contextlib.suppress(sqlite3.DatabaseError, ValueError):
        if files.exists(path):
            with contextlib.closing(sqlite3.connect(path)) as database:
                return _read_state(database)
    return {}


def _hand_over_shuffle(folder: str, target: str, fingerprint: str) -> None:
    """Makes a folder's unfinished records those of another job, perhaps in another folder."""
    path = files.scratch_path(target, SHUFFLE_FILE)
    if target != folder:
        _park_shuffle(target)
    files.rename(files.scratch_path(folder, SHUFFLE_FILE), path)
    with contextlib.closing(sqlite3.connect(path)) as database:
        _write_state(database, _read_state(database) | {"fingerprint": fingerprint})


def _park_shuffle(folder: str, suffix: str = "") -> None:
    """Sets the folder's unfinished records aside, if it has any, for another job's."""
    if (state := _shuffle_state(folder)).get("counts"):
        name = f"{SHUFFLE_FILE}-{state['fingerprint']}{suffix}"
        overwriting.park(files.scratch_path(folder, SHUFFLE_FILE), name)
    _discard_shuffle(folder)


def _discard_shuffle(folder: str) -> None:
    scratch = files.scratch_folder(folder)
    files.remove(f"{files.partial_path(scratch, SHUFFLE_FILE)}-journal")  # SQLite's own
    files.remove_leftovers(scratch, SHUFFLE_FILE)


def _is_sound_shuffle(path: str) -> bool:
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
    return isal_zlib.crc32(row[-1], isal_zlib.crc32(repr(row[:-1]).encode()))


def compress(content: bytes) -> bytes:
    """In zlib's format, unless it is so short that to start the compressor would cost too much."""
    return isal_zlib.compress(content, 1) if len(content) > MOST_PLAIN_BYTES else content


def _decompress(stored: bytes) -> bytes:
    """Neither a record nor a page starts as zlib's output does."""
    return isal_zlib.decompress(stored) if stored.startswith(b"x") else stored
