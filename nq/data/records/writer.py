"""Writes a folder of shuffled TFRecord shards, one set for each epoch."""

import contextlib
import dataclasses
import functools
import itertools
import json
import os
from collections.abc import Mapping, Sequence

from nq.config import describe
from nq.data.example import AnswerType
from nq.data.readers._page_log import PageLog, clear_logs
from nq.data.readers.reading import Source, map_examples
from nq.data.records import manifest as manifests
from nq.data.records import shuffle as shuffles
from nq.data.records.manifest import Epoch, Manifest, Shard
from nq.data.records.page_records import RecordMaker
from nq.data.records.shuffle import DiskShuffle, open_shuffle
from nq.system import checksums, console, files, overwriting
from nq.system._retries import retried
from nq.system.errors import NqError, error_at_end
from nq.system.stamps import Stamp

WINDOWS_PER_SHARD = 32_768
_LOG = "records"
_BEGUN, FINISHED = "unfinished records", "records"  # their stamps
_MOST_EPOCHS = 1000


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
    """Another job's records stay usable until the input is read, and are then set aside.

    Work that was begun on an input with the same first pages goes on, also from `other_folders`.
    """
    earlier = manifests.manifest_to_replace(folder)
    job = describe.fingerprint(fingerprint, maker.epochs)
    same = describe.fingerprint(fingerprint_without_input or fingerprint, maker.epochs)
    if files.is_remote(folder):
        files.make_folder(folder)  # so that it is listed, and its local work can be found
    _check_held_out(folder, earlier, job if maker.holdout else None)
    begun, finished = (Stamp(folder, work, made_from or {}) for work in (_BEGUN, FINISHED))
    if begun.changes():
        shuffles.park(folder, "-outdated")
    begun.confirm()
    log = PageLog(folder, _LOG, same, job)
    is_split = bool(maker.holdout or maker.kept_back)
    source = dataclasses.replace(source.labelled(), finds_twins=is_split)
    if not source.max_examples:  # A trial leaves a whole job its work.
        log.take_over(source, functools.partial(_take_over, log), other_folders)
    with (
        files.exclusive(files.scratch_folder(folder)),
        open_shuffle(folder, job, shuffle_buffer) as shuffle,
    ):
        with log.watching(source) as watched:
            _fill(shuffle, watched, maker)
        if cut := shuffle.counts["cut questions"]:
            console.notice(maker.windowing.cut_notice(f"{cut:,} question(s) in {source}"))
        if not any(sum(_kept(shuffle, maker, n).values()) for n in range(maker.epochs)):
            raise NqError(f"{source}: gave no window to train on; has any page an answer?")
        if earlier:
            is_same_job = earlier.is_of(fingerprint, source.checksum) and not finished.changes()
            _make_way(folder, earlier, is_same_job)
        epochs = [_write_epoch(shuffle, maker, epoch, folder, job) for epoch in range(maker.epochs)]
        files.write_bytes(
            os.path.join(folder, keys := f"{job[:8]}-questions.bin"), shuffle.question_keys()
        )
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
            questions_file=keys,
        )
        for name in manifest.file_names():
            manifest.checksums[name] = checksums.of_file(os.path.join(folder, name))
        manifests.write_manifest(folder, manifest)
        finished.confirm()
    remove_leftovers(folder, manifest)
    return manifest


def remove_leftovers(folder: str, manifest: Manifest) -> None:
    """Keeps the work on more epochs of the same records, which a later stage may have begun."""
    manifests.remove_unlisted(folder, manifest)
    jobs = (describe.fingerprint(manifest.fingerprint, n) for n in range(1, _MOST_EPOCHS))
    done = list(itertools.islice(jobs, len(manifest.epochs)))
    begun = shuffles.saved_state(folder).get("fingerprint")
    if begun in done:
        shuffles.discard(folder)
    elif begun and begun in jobs:
        return
    shuffles.park(folder)
    clear_logs(folder, _LOG, done)


def _check_held_out(folder: str, earlier: Manifest | None, job: str | None) -> None:
    """It is written after the job's shards, and before its manifest."""
    names = files.names_in(folder)
    if job and manifests.HELD_OUT in names and not (earlier and earlier.held_out_file):
        is_manifest_damaged = not earlier and manifests.has_manifest(folder)
        if not (is_manifest_damaged or any(name.startswith(f"{job[:8]}-") for name in names)):
            raise overwriting.refusal(os.path.join(folder, manifests.HELD_OUT))


def _make_way(folder: str, earlier: Manifest, is_same_job: bool) -> None:
    if not is_same_job:
        names = [*earlier.file_names(), manifests.FILE_NAME]
        overwriting.set_aside_files(folder, names, "records", "came from other inputs or settings")
    elif (name := earlier.held_out_file) and checksums.mismatch(
        os.path.join(folder, name), earlier.checksums.get(name), manifests.FILE_NAME
    ):  # People correct its labels.
        overwriting.set_aside_files(folder, [name], "held-out", "was edited or damaged")


def _take_over(log: PageLog, earlier: PageLog, pages: int, _: bool) -> bool:
    """The shuffle cannot drop a page. A boost was reckoned from all of the earlier input."""
    with contextlib.suppress(NqError), files.exclusive(files.scratch_folder(earlier.folder)):
        state = shuffles.saved_state(earlier.folder)
        is_usable = state.get("fingerprint") == earlier.job and state["boost"] == 1
        if is_usable and state["counts"].get("examples", 0) <= pages:
            shuffles.hand_over(earlier.folder, log.folder, log.job)
            files.remove(earlier.path)
            return True
    return False  # also while another command is at work there


def _fill(shuffle: DiskShuffle, source: Source, maker: RecordMaker) -> None:
    if shuffle.counts["examples"]:
        console.say(f"Resuming after {shuffle.counts['examples']:,} pages")
    while True:
        boosted = dataclasses.replace(maker, boost=shuffle.boost)
        at_once = boosted._at_once if type(maker).__call__ is RecordMaker.__call__ else None
        results = map_examples(source, boosted, "Records", shuffle.counts["examples"], at_once)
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


def _quota(maker: RecordMaker, labels: Mapping[AnswerType, int]) -> int:
    quota = maker.sampler.quota(sum(labels.values()) - labels[AnswerType.NONE])
    return labels[AnswerType.NONE] if quota is None else quota


def _kept(shuffle: DiskShuffle, maker: RecordMaker, epoch: int) -> dict[AnswerType, int]:
    labels = shuffle.labels(epoch)
    return labels | {AnswerType.NONE: min(labels[AnswerType.NONE], _quota(maker, labels))}


def _write_epoch(
    shuffle: DiskShuffle, maker: RecordMaker, epoch: int, folder: str, job: str
) -> Epoch:
    labels = _kept(shuffle, maker, epoch)
    records, total = shuffle.shuffled(epoch, labels[AnswerType.NONE]), sum(labels.values())
    shards = []
    for index, first in enumerate(range(0, total, WINDOWS_PER_SHARD)):
        name = f"{job[:8]}-epoch{epoch:02d}-{index:05d}.tfrecord"
        path = os.path.join(folder, name)
        _write_shard(path, list(itertools.islice(records, WINDOWS_PER_SHARD)))
        shards.append(Shard(name, min(WINDOWS_PER_SHARD, total - first), files.size(path)))
    return Epoch(shards, {label.name.lower(): count for label, count in labels.items()})


@retried("written")
def _write_shard(path: str, records: list[bytes]) -> None:
    import tensorflow as tf

    with files.staging(path) as local, tf.io.TFRecordWriter(local) as writer:
        for record in records:
            writer.write(record)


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
