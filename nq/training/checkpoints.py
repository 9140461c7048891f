"""Checkpoints that let a run resume exactly where it stopped."""

import contextlib
import errno
import functools
import os
import re
import sys
import tempfile
from collections.abc import Iterator

import msgspec
import tensorflow as tf
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

from nq.system import console, drive, files, retries, stored
from nq.system.errors import MachineError, NqError
from nq.training.step import TrainStep

FORMAT_VERSION = 1
KEPT = 2  # the newest, and one to fall back on
_MARKER = "progress.json"  # written last
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
_DAMAGE = (tf.errors.DataLossError, tf.errors.OutOfRangeError, tf.errors.NotFoundError)
# The reader of checkpoints often keeps only the text of the store's error.
_FAILED_READ = re.compile(
    "unavailable|deadline.exceeded|permission.denied|unauthenticated|input/output error"
    "|error executing an HTTP request|not connected|timed out",
    re.IGNORECASE,
)


class Progress(msgspec.Struct):
    format_version: int = FORMAT_VERSION
    step: int = 0
    seconds: float = 0.0
    last_evaluated: int = 0
    best_step: int | None = None
    best_score: float | None = None
    evaluations_since_best: int = 0
    deleted_best_score: float | None = None  # It still counts for early stopping.


class Checkpoints:
    def __init__(self, folder: str, step: TrainStep, is_on_tpu: bool) -> None:
        self._folder = folder
        self._damaged: set[int] = set()
        self._has_waited = False
        # A TPU reached by name cannot see this machine's disk.
        device = "/job:localhost" if is_on_tpu and not files.is_remote(folder) else None
        self._options = tf.train.CheckpointOptions(experimental_io_device=device)
        weights = (*step.model.encoder_weights(), *step.model.head_weights())
        # By name, so that a checkpoint does not depend on how the layers are nested.
        named = {weight.name: weight.variable for weight in weights}
        self._checkpoint = tf.train.Checkpoint(weights=named, optimizer=step.optimizer)

    def save(self, progress: Progress) -> None:
        """The older checkpoints go first, so that the disk never holds more than KEPT."""
        complete = self._complete_steps()
        if complete and complete[0] > progress.step:
            raise MachineError.at(
                self._path(complete[0]),
                "was not visible when training resumed",
                "run the same command again",
            )
        folder = self._path(progress.step)
        if progress.step in complete:  # Only the score on dev is new.
            stored.write(os.path.join(folder, _MARKER), progress)
            return
        self._keep_only(self._fallback())
        try:
            retries.retry(lambda: self._write(folder), folder, "written")
        except tf.errors.OpError as error:
            files.remove(folder)
            raise MachineError.at(
                folder, f"cannot be written: {error.message.splitlines()[0]}"
            ) from None
        stored.write(os.path.join(folder, _MARKER), progress)
        self._damaged.discard(progress.step)

    def must_wait(self, is_last: bool) -> bool:
        """On Drive: whether a new one would push out one that has not had time to be uploaded."""
        if not files.is_on_drive(self._folder):
            return False
        complete = self._complete_steps()
        is_earlier_stage_waiting = bool(drive.tidy())
        if is_last:  # It would be uploaded no sooner than the model.
            return bool(complete)
        is_own_waiting = len(complete) >= KEPT and not self._is_safe(complete[0])
        must_wait = is_own_waiting or is_earlier_stage_waiting
        if must_wait and not self._has_waited:
            self._has_waited = True
            console.notice(
                f"{self._folder}: Drive gets {drive.UPLOAD_SECONDS // 60} minutes for an upload,"
                " and no checkpoint is saved meanwhile"
            )
        return must_wait

    def keep_one(self) -> None:
        self._keep_only(self._fallback())

    def restore(self) -> Progress | None:
        """Loads the newest complete checkpoint, if there is one.

        It skips only those shown to be damaged. A failed read raises MachineError.
        """
        for step in self._steps():
            folder = self._path(step)
            is_marked = self._is_marked(step)
            progress = self._progress(step) if is_marked else None
            if progress and retries.retry(functools.partial(self._load, folder), folder, "read"):
                return progress
            earlier = [other for other in self._steps() if other < step]
            instead = f"trying step {earlier[0]}" if earlier else "starting from step 0"
            console.notice(f"the checkpoint at step {step} is incomplete or damaged; {instead}")
            if is_marked:  # An unmarked one may be complete after all, on a slow mount.
                self._damaged.add(step)
        return None

    def _write(self, folder: str) -> None:
        files.remove(folder)
        files.make_folder(folder)
        self._checkpoint.write(os.path.join(folder, "variables"), self._options)
        if files.is_remote(folder):
            return
        for name in files.names_in(folder):
            with open(os.path.join(folder, name), "rb") as file:
                os.fsync(file.fileno())  # Or a power cut could leave the marker without the data.

    def _progress(self, step: int) -> Progress | None:
        """None if the marker is damaged."""
        path = os.path.join(self._path(step), _MARKER)
        content = files.read_bytes(path)
        try:
            stored.decode(content, Progress, sys.maxsize, path)
        except NqError:
            return None
        return stored.decode(content, Progress, FORMAT_VERSION, path)  # It raises if it is newer.

    def _load(self, folder: str) -> bool:
        """False if it is damaged."""
        with _without_wildcards(folder) as plain:
            prefix = os.path.join(plain, "variables")
            if self._is_damaged(folder, prefix):
                return False
            try:
                status = self._checkpoint.read(prefix, self._options)
            except _DAMAGE as error:  # It has just been verified, so the store is at fault.
                raise OSError(errno.EIO, retries.cause_of(error)) from None
            status.expect_partial()  # It may hold a loss scale that this device does not need.
        return True

    def _is_damaged(self, folder: str, prefix: str) -> bool:
        """TensorFlow reports some failed reads as data loss.

        So the damage is real only if the files can be read as plain bytes, and a second check gives
        the same error.
        """
        if not (damage := self._damage(prefix)):
            return False
        for name in files.names_in(folder):
            with files.reading(os.path.join(folder, name)) as file:
                while file.read(1 << 24):
                    pass
        again = self._damage(prefix)
        if again and again != damage:
            raise OSError(errno.EIO, again)
        return again == damage

    def _damage(self, prefix: str) -> str | None:
        """The error that verifying gives, unless it is plainly the store's."""
        try:
            self._verify(prefix)
        except (tf.errors.OpError, RuntimeError, ValueError, IndexError) as error:
            is_specific = (
                isinstance(error, tf.errors.OpError) and type(error) is not tf.errors.OpError
            )
            if is_specific and not isinstance(error, _DAMAGE):
                raise
            if _FAILED_READ.search(str(error)):
                raise OSError(errno.EIO, retries.cause_of(error)) from None
            return str(error)
        return None

    def _keep_only(self, steps: list[int]) -> None:
        for step in set(self._steps()) - set(steps):
            files.remove(os.path.join(self._path(step), _MARKER))  # first, in case of a kill
            files.remove(self._path(step))

    def _fallback(self) -> list[int]:
        """The newest that is safe, or else the one that will be safe first."""
        complete = self._complete_steps()
        return list(filter(self._is_safe, complete))[:1] or complete[-1:]

    def _is_safe(self, step: int) -> bool:
        return drive.is_safe(os.path.join(self._path(step), _MARKER))

    def _complete_steps(self) -> list[int]:
        return [
            step for step in self._steps() if step not in self._damaged and self._is_marked(step)
        ]

    @staticmethod
    def _verify(prefix: str) -> None:
        """Reads every tensor against its checksum, before any variable is touched."""
        reader = tf.train.load_checkpoint(prefix)
        # In the file's order, which is the graph's. On gs://, each jump would fetch 64 MiB.
        graph = TrackableObjectGraph.FromString(reader.get_tensor(_OBJECT_GRAPH))
        for node in graph.nodes:
            for tensor in node.attributes:
                reader.get_tensor(tensor.checkpoint_key)

    def _steps(self) -> list[int]:
        """Newest first."""
        found = (re.fullmatch(r"step-(\d+)", name) for name in files.names_in(self._folder))
        return sorted((int(match[1]) for match in found if match), reverse=True)

    def _is_marked(self, step: int) -> bool:
        return files.exists(os.path.join(self._path(step), _MARKER))

    def _path(self, step: int) -> str:
        return os.path.join(self._folder, f"step-{step}")


@contextlib.contextmanager
def _without_wildcards(folder: str) -> Iterator[str]:
    """TensorFlow takes a checkpoint's path both as a name and as a glob, so no escaping works."""
    if not set(folder) & set("*?[\\"):
        yield folder
    elif files.is_remote(folder):
        raise NqError.at(
            folder, "TensorFlow cannot resume from a path with * ? [ or \\", "rename it"
        )
    else:
        with tempfile.TemporaryDirectory() as scratch:
            link = os.path.join(scratch, "checkpoint")
            os.symlink(os.path.abspath(folder), link)
            yield link
