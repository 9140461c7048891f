"""A store that fails now and then costs no checkpoint, and changes no weight."""

import contextlib
import errno
import itertools
import os
import shutil
import signal

import numpy as np
import pytest
import tensorflow as tf

from nq.data.records import tfrecords
from nq.inference import journal
from nq.modeling import weights
from nq.pipeline import dev
from nq.system import files, retries
from nq.system.errors import MachineError, NqError, Terminated
from nq.training import loop
from nq.training.checkpoints import Checkpoints
from tests.builders import command, weights_of
from tests.training.test_resume import after_step

CHECKPOINTS = "training/checkpoints"


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(retries, "_WAITS", (0, 0, 0))


@pytest.fixture(scope="module")
def flags(tiny, records):
    return {"records_dir": records, "gin_file": tiny, "gin_param": ["CHECKPOINT_EVERY=4"]}


@pytest.fixture(scope="module")
def unbroken(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    command("train", model_dir=folder, **flags)
    return weights_of(folder)


@pytest.fixture(scope="module")
def stopped(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stopped")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Terminated):
        after_step(patch, 10, lambda model: os.kill(os.getpid(), signal.SIGTERM))
        command("train", model_dir=folder, **flags)
    assert sorted(os.listdir(folder / CHECKPOINTS)) == ["step-10", "step-8"]
    return folder


@pytest.fixture
def folder(stopped, tmp_path):
    return shutil.copytree(stopped, tmp_path / "model")


def contents(folder):
    return {path: path.read_bytes() for path in (folder / CHECKPOINTS).rglob("*") if path.is_file()}


def fail(monkeypatch, owner, name, error, pattern, only=""):
    """Calls fail as `pattern` says, and work once it has ended."""
    original, pattern = getattr(owner, name), iter(pattern)

    def flaky(*arguments, **named):
        if only in str(arguments) and next(pattern, False):
            raise error
        return original(*arguments, **named)

    monkeypatch.setattr(owner, name, flaky)


UNAVAILABLE = tf.errors.UnavailableError(None, None, "503 from the bucket")
IO_ERROR = OSError(errno.EIO, "Input/output error")
MISCALLED = tf.errors.DataLossError(None, None, "Unable to open table file: UNAVAILABLE: 503")
READS = {
    "the listing": (os, "listdir", IO_ERROR, "checkpoints"),
    "the folder": (os, "stat", IO_ERROR, "checkpoints"),
    "the marker": (os, "stat", IO_ERROR, "progress.json"),
    "the check": (tf.train, "load_checkpoint", UNAVAILABLE, ""),
    "the check, as a loss of data": (tf.train, "load_checkpoint", MISCALLED, ""),
    "the variables": (tf.train.Checkpoint, "read", UNAVAILABLE, ""),
}


@pytest.mark.parametrize("what", READS)
def test_a_checkpoint_that_cannot_be_read_stops_the_run_with_nothing_deleted(
    what, folder, flags, monkeypatch
):
    before, (owner, name, error, only) = contents(folder), READS[what]
    with monkeypatch.context() as patch, pytest.raises(MachineError, match="cannot be read now"):
        fail(patch, owner, name, error, itertools.repeat(True), only)
        command("train", model_dir=folder, **flags)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("number", "message"), [(errno.EACCES, "Permission denied"), (errno.ENOENT, "was not visible")]
)
def test_a_mount_that_hides_the_markers_for_a_moment_costs_no_checkpoint(
    number, message, folder, flags, monkeypatch
):
    before, error = contents(folder), OSError(number, os.strerror(number))
    restore = Checkpoints.restore

    def blinded(self):
        with monkeypatch.context() as patch:
            fail(patch, os, "stat", error, itertools.repeat(True), "progress.json")
            return restore(self)

    monkeypatch.setattr(Checkpoints, "restore", blinded)
    with pytest.raises((OSError, MachineError), match=message):
        command("train", model_dir=folder, **flags)
    assert contents(folder) == before


@pytest.mark.long
def test_a_folder_with_wildcards_in_its_name_resumes(folder, flags, unbroken, capsys):
    folder = folder.rename(folder.with_name("rate [1]*"))
    command("train", model_dir=folder, **flags)
    assert "Resuming from step 10\n" in capsys.readouterr().out
    np.testing.assert_equal(weights_of(folder), unbroken)


def test_only_failures_with_no_progress_between_them_count_together():
    tries = []

    def work():
        tries.append(1)
        if len(tries) <= 20:
            raise IO_ERROR

    retries.retry(work, "records", "read", position=lambda: len(tries) // 3)
    tries.clear()
    with pytest.raises(MachineError):
        retries.retry(work, "records", "read", position=lambda: min(len(tries), 5))
    assert len(tries) == 8


def test_failed_writes_of_records_and_evidence_change_nothing(
    tiny, pages, finished_run, records, tmp_path, monkeypatch
):
    fail(monkeypatch, tfrecords, "_masked_crc", IO_ERROR, [False] * 5 + [True])
    command("create_tfrecords", input=pages["train"], gin_file=tiny, output_dir=tmp_path)
    for shard in records.glob("*.tfrecord"):
        assert (tmp_path / shard.name).read_bytes() == shard.read_bytes()
    fail(monkeypatch, journal, "_line", IO_ERROR, [False, False, True] * 4)
    command("predict", model_dir=finished_run / "model", input=pages["test"], output_dir=tmp_path)
    name = "submission.csv"
    assert (tmp_path / name).read_text() == (finished_run / name).read_text()


def test_reads_and_writes_that_fail_at_first_change_nothing(
    folder, flags, unbroken, monkeypatch, capsys
):
    once = tf.errors.DataLossError(None, None, "a short read")
    fail(monkeypatch, Checkpoints, "_verify", once, [True])
    monkeypatch.setattr(Checkpoints, "_verify", staticmethod(Checkpoints._verify))
    fail(monkeypatch, os, "listdir", IO_ERROR, [True, False] * 20, "checkpoints")
    fail(monkeypatch, tf.train.Checkpoint, "read", UNAVAILABLE, [True, True])
    fail(monkeypatch, tf.train.Checkpoint, "write", UNAVAILABLE, [True, False] * 9)
    fail(monkeypatch, os, "replace", IO_ERROR, [True, False] * 20)
    fail(monkeypatch, tf.summary, "scalar", UNAVAILABLE, [True])
    command("train", model_dir=folder, **flags)
    out, err = capsys.readouterr()
    assert "Resuming from step 10\n" in out and "incomplete" not in err
    assert "cannot be written now (503 from the bucket); trying again" in err
    np.testing.assert_equal(weights_of(folder), unbroken)


@pytest.mark.long
def test_a_write_that_keeps_failing_leaves_the_last_checkpoint(
    folder, flags, unbroken, monkeypatch, capsys
):
    with (
        monkeypatch.context() as patch,
        pytest.raises(MachineError, match="step-12: cannot be written"),
    ):
        fail(patch, tf.train.Checkpoint, "write", UNAVAILABLE, itertools.repeat(True))
        command("train", model_dir=folder, **flags)
    capsys.readouterr()
    command("train", model_dir=folder, **flags)
    assert "Resuming from step 10\n" in capsys.readouterr().out
    np.testing.assert_equal(weights_of(folder), unbroken)


@pytest.mark.long
def test_a_failed_read_of_the_records_goes_back_to_the_last_checkpoint(
    folder, flags, unbroken, monkeypatch, capsys
):
    original, calls = loop.training_batches, itertools.count(1)

    def read():
        if next(calls) == 4:
            raise UNAVAILABLE

    def batches(*arguments):
        def checked(batch):
            with tf.control_dependencies([tf.py_function(read, [], [])]):
                return tf.nest.map_structure(tf.identity, batch)

        return original(*arguments).map(checked)

    monkeypatch.setattr(loop, "training_batches", batches)
    command("train", model_dir=folder, **flags)
    out, err = capsys.readouterr()
    assert "cannot be read now" in err and "Resuming from step 12\n" in out
    np.testing.assert_equal(weights_of(folder), unbroken)


DAMAGE = {
    "cut data": ("*.data-*", lambda content: content[:5000]),
    "no data": ("*.data-*", None),
    "cut index": ("*.index", lambda content: content[:-20]),
    "zeroed index": ("*.index", lambda content: bytes(100) + content[100:]),
    "empty index": ("*.index", lambda content: b""),
    "no index": ("*.index", None),
    "cut marker": ("*.json", lambda content: content[:20]),
    "no marker": ("*.json", None),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_real_damage_falls_back_on_the_checkpoint_before(kind, folder, flags, monkeypatch, capsys):
    pattern, change = DAMAGE[kind]
    (path,) = (folder / CHECKPOINTS / "step-10").glob(pattern)
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    fail(monkeypatch, loop.TrainingLoop, "_trainer", KeyboardInterrupt, [True])
    with pytest.raises(KeyboardInterrupt):
        command("train", model_dir=folder, **flags)
    out, err = capsys.readouterr()
    assert "Resuming from step 8\n" in out and "trying again" not in err


def test_a_newer_release_s_checkpoint_is_not_taken_for_damage(folder, flags):
    (folder / CHECKPOINTS / "step-10/progress.json").write_text('{"format_version": 2}')
    with pytest.raises(NqError, match="has format version 2"):
        command("train", model_dir=folder, **flags)


@pytest.mark.long
@pytest.mark.parametrize("is_killed", [False, True])
def test_training_holds_two_checkpoints_and_one_best_at_most(
    is_killed, flags, pages, tmp_path, monkeypatch
):
    seen, scores = set(), itertools.count()

    def watch(owner, name):
        original = getattr(owner, name)

        def watched(*arguments):
            original(*arguments)
            kinds = ("training/checkpoints/*", "training/best/*", "weights.safetensors")
            seen.add(tuple(len(list(tmp_path.glob(kind))) for kind in kinds))

        monkeypatch.setattr(owner, name, watched)

    watch(tf.train.Checkpoint, "write")
    watch(weights, "save")
    monkeypatch.setattr(dev.BestWeights, "score", lambda self: next(scores))
    flags = flags | {
        "dev": pages["dev"],
        "gin_param": ["CHECKPOINT_EVERY=4", "Training.eval_every=3"],
    }
    if is_killed:  # between a checkpoint and its best weights
        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            fail(patch, dev.BestWeights, "keep", KeyboardInterrupt, [False, True])
            command("train", model_dir=tmp_path, **flags)
        assert not os.listdir(tmp_path / "training/best")
        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            fail(patch, loop.TrainingLoop, "_trainer", KeyboardInterrupt, [True])
            command("train", model_dir=tmp_path, **flags)
        assert os.listdir(tmp_path / "training/best") == ["step-6.safetensors"]
    command("train", model_dir=tmp_path, **flags)
    assert max(3 * checkpoints + best + final for checkpoints, best, final in seen) == 7


@pytest.mark.long
def test_a_torn_checkpoint_of_a_new_best_falls_back(flags, pages, tmp_path, monkeypatch, capsys):
    """The best weights of the checkpoint before are gone by then. No later score beats theirs."""
    scores = iter([1, 2, 3])
    monkeypatch.setattr(dev.BestWeights, "score", lambda self: next(scores, 0))
    params = ["CHECKPOINT_EVERY=4", "Training.eval_every=3"]
    flags = flags | {"dev": pages["dev"], "gin_param": params}
    with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
        fail(patch, loop.console, "say", KeyboardInterrupt, [True], "checkpoint at step 9")
        command("train", model_dir=tmp_path, **flags)
    os.truncate(next((tmp_path / CHECKPOINTS).glob("step-9/*.data-*")), 5000)
    command("train", model_dir=tmp_path, **flags)
    assert "Resuming from step 8\n" in capsys.readouterr().out
    assert (tmp_path / "model.json").exists()


def test_a_long_read_goes_on_where_it_failed(tmp_path, monkeypatch):
    content = os.urandom(3 << 20)
    (tmp_path / "file").write_bytes(content)
    original, calls = tf.io.gfile.GFile.read, itertools.count()

    def read(self, count):
        data = original(self, count)
        if next(calls) % 2:
            raise UNAVAILABLE
        return data

    monkeypatch.setattr(tf.io.gfile.GFile, "read", read)
    with files.reading(f"file://{tmp_path}/file") as file:
        assert b"".join(iter(lambda: file.read(1000), b"")) == content
