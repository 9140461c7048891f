"""The training loop: steps, scores on dev, checkpoints, and the ways a run can stop."""

import contextlib
import dataclasses
import errno
import itertools
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol

import orbit
import tensorflow as tf

from nq.devices.connection import Device
from nq.devices.hardware import FLOAT16_ADVICE
from nq.system import console, files, retries
from nq.system.errors import DoesNotFit, NqError, Terminated
from nq.system.runtime import on_this_host
from nq.training.checkpoints import Checkpoints, Progress
from nq.training.inputs import is_corrupt, training_batches
from nq.training.settings import Training
from nq.training.step import Batch, TrainStep


class RecordsUnreadable(OSError):
    """The store failed while a step was reading from it."""


class DevEvaluator(Protocol):
    """Scores the model on dev, and keeps the weights that it is told to."""

    @property
    def metric(self) -> str:
        """What its last score is, in words."""

    def score(self) -> float: ...

    def has(self, step: int) -> bool:
        """Whether it still holds that step's weights."""

    def keep(self, step: int) -> None: ...

    def forget_all_but(self, steps: set[int | None]) -> None: ...


@dataclasses.dataclass(frozen=True)
class TrainingLoop:
    step: TrainStep
    training: Training
    device: Device
    steps_per_call: int
    shards: Sequence[str]
    feature_sizes: Mapping[str, int]
    total_steps: int
    epoch_windows: Sequence[int]
    checkpoint_folder: str
    tensorboard_folder: str
    evaluator: DevEvaluator | None = None  # None without dev

    def run(self, initialize: Callable[[], object]) -> Progress:
        """Trains from the last checkpoint, or else from the weights that `initialize` loads."""
        checkpoints = Checkpoints(self.checkpoint_folder, self.step, self.device.kind == "TPU")
        progress = self._resume(checkpoints)
        if not progress:
            initialize()
            progress = Progress()
        trainer = self._trainer(progress.step)
        evaluations = self._evaluation_steps()
        self._report_unreached(len(evaluations))
        every, saved = self.training.checkpoint_every, progress.step
        with _catching_sigterm() as sigterm, self._reporter(progress.step) as reporter:
            while True:
                must_end = self.device.total(int(sigterm.is_set())) > 0
                # Scoring is slow, so after SIGTERM it is left to the resumed run.
                is_due = progress.step in evaluations and progress.step > progress.last_evaluated
                is_scored = False
                if self.evaluator and is_due and not must_end:
                    score = self._evaluate(self.evaluator, progress)
                    reporter.write(progress.step, {"dev_score": score})
                    is_scored = True
                is_over = self._is_over(progress)
                is_best = progress.best_step == progress.step
                wants_checkpoint = must_end or is_over or is_best or progress.step % every == 0
                if wants_checkpoint and (progress.step > saved or is_scored):
                    waits = self.device.is_chief and not must_end and checkpoints.must_wait(is_over)
                    if self.device.total(int(waits)):
                        self._keep_if_best(progress)
                    else:
                        self._save(checkpoints, progress)
                    saved = progress.step
                if must_end:
                    raise Terminated("stopped by SIGTERM; run the same command to resume")
                if is_over:
                    self.device.on_chief(checkpoints.keep_one)  # room for the model folder
                    return progress
                stops = (self.total_steps, (progress.step // every + 1) * every, *evaluations)
                stop = min(stop for stop in stops if stop > progress.step)
                count = min(self.steps_per_call, stop - progress.step)
                started = time.monotonic()
                figures = self._train(trainer, count, progress.step)
                seconds = time.monotonic() - started
                with on_this_host():
                    figures["learning_rate"] = float(self.step.rate.at(progress.step + count - 1))
                progress.step, progress.seconds = progress.step + count, progress.seconds + seconds
                rate = count * self.training.batch_size / seconds
                reporter.advance(progress.step, figures | {"windows_per_second": rate})

    def _report_unreached(self, evaluations: int) -> None:
        warmup, patience = self.training.warmup_for(self.total_steps), self.training.patience
        if warmup > self.total_steps:
            console.notice(
                f"Training.warmup_steps = {warmup:,} is more than the {self.total_steps:,} steps,"
                " so the rate never reaches LEARNING_RATE"
            )
        if patience and evaluations <= patience + 1:
            cure = "set Training.eval_every" if evaluations else "give --dev"
            console.notice(
                f"Training.patience = {patience} cannot stop a training that scores dev"
                f" {evaluations} time(s); {cure}"
            )

    def _resume(self, checkpoints: Checkpoints) -> Progress | None:
        if progress := checkpoints.restore():
            console.say(f"Resuming from step {progress.step}")
            self._keep_if_best(progress)  # A kill may have come between saving and keeping.
            if progress.best_step and not (
                self.evaluator and self.evaluator.has(progress.best_step)
            ):
                # Its weights were deleted for a later best step, which training will reach again.
                progress.deleted_best_score = _highest_score(progress)
                progress.best_step = progress.best_score = None
        return progress

    def _trainer(self, first_step: int) -> "Trainer":
        shards = [files.absolute(path) for path in self.shards]  # A remote worker reads them.
        batches = self.device.strategy.distribute_datasets_from_function(
            lambda context: training_batches(
                shards, self.feature_sizes, self.step.plan, first_step, context
            )
        )
        return Trainer(self.step, self.device.strategy, batches)

    def _reporter(self, first_step: int) -> contextlib.closing["Reporter"]:
        folder = self.tensorboard_folder if self.device.is_chief else None
        return contextlib.closing(Reporter(first_step, self.total_steps, folder))

    def _train(self, trainer: "Trainer", count: int, step: int) -> dict[str, float]:
        try:
            figures = trainer.train(tf.constant(count))
        except tf.errors.DataLossError:
            path = next(filter(is_corrupt, self.shards), os.path.dirname(self.shards[0]))
            raise NqError.at(
                path, "a shard is corrupt", "delete it, and repeat the command that made it"
            ) from None
        except tf.errors.ResourceExhaustedError:
            cure = f"ACCUMULATION_STEPS={2 * self.step.plan.accumulation_steps}"
            if self.step.plan.micro_batch == 1:
                cure = "Hardware.gradient_checkpointing=True, or a lower MAX_LENGTH"
            raise DoesNotFit(f"the device is out of memory; try {cure}") from None
        except tf.errors.OpError as error:
            if not retries.is_transient(error) or "IteratorGetNext" not in error.message:
                raise
            cause = retries.cause_of(error).rpartition(">")[2].strip()
            raise RecordsUnreadable(errno.EIO, cause, os.path.dirname(self.shards[0])) from None
        if not all(map(math.isfinite, figures.values())):
            cure = "try a lower LEARNING_RATE in a new model folder"
            if self.step.precision == "float16":
                cure = f"{FLOAT16_ADVICE}; if that fails too, {cure}"
            raise NqError(
                f"the loss or its gradient became NaN by step {step + count}; the last good"
                f" checkpoint is kept; {cure}"
            )
        return figures

    def _evaluation_steps(self) -> set[int]:
        if not self.evaluator:
            return set()
        if every := self.training.eval_every:
            return {*range(every, self.total_steps, every), self.total_steps}
        ends = map(self.training.steps_for, itertools.accumulate(self.epoch_windows))
        return {min(end, self.total_steps) for end in ends}

    def _evaluate(self, evaluator: DevEvaluator, progress: Progress) -> float:
        score = evaluator.score()
        progress.last_evaluated = progress.step
        progress.evaluations_since_best += 1
        if (highest := _highest_score(progress)) is None or score > highest:
            progress.evaluations_since_best = 0
        # On a tie the later weights win, since they have seen more data.
        if progress.best_score is None or score >= progress.best_score:
            progress.best_step, progress.best_score = progress.step, score
        named = f"{evaluator.metric}; "
        console.say(
            f"Dev score at step {progress.step}: {score:.3f}"
            f" ({named}best: step {progress.best_step})"
        )
        return score

    def _is_over(self, progress: Progress) -> bool:
        patience = self.training.patience or math.inf
        return progress.step >= self.total_steps or progress.evaluations_since_best >= patience

    def _save(self, checkpoints: Checkpoints, progress: Progress) -> None:
        self.device.on_chief(lambda: checkpoints.save(progress))
        self._keep_if_best(progress)
        console.say(f"Saved checkpoint at step {progress.step}")

    def _keep_if_best(self, progress: Progress) -> None:
        """The checkpoints lead to the new best weights again, so the old ones can go first."""
        evaluator = self.evaluator
        if not evaluator or progress.best_step != progress.step:
            return
        self.device.on_chief(lambda: evaluator.forget_all_but({progress.step}))
        evaluator.keep(progress.step)


class Trainer(orbit.StandardTrainer):
    """Runs training steps on all devices, many to a call."""

    def __init__(
        self,
        step: TrainStep,
        strategy: tf.distribute.Strategy,
        batches: tf.distribute.DistributedDataset,
    ) -> None:
        super().__init__(batches)
        self._step, self._strategy = step, strategy
        # Loss, gradient norm and steps in this call. Each worker keeps its own, on its host.
        self._sums = tf.Variable(tf.zeros([3]), trainable=False)

    def train_loop_begin(self) -> None:
        self._sums.assign(tf.zeros([3]))

    def train_step(self, iterator: Iterator[Batch]) -> None:
        loss, norm = self._strategy.run(self._step, args=(next(iterator),))
        loss = self._strategy.reduce("SUM", loss, axis=None)
        norm = self._strategy.experimental_local_results(norm)[0]  # the same on every replica
        self._sums.assign_add(tf.stack([loss, norm, 1.0]))

    def train_loop_end(self) -> dict[str, float]:
        loss, norm, steps = self._sums.numpy().tolist()
        return {"loss": loss / steps, "gradient_norm": norm / steps}


class Reporter:
    """Shows the figures of training on a progress bar, and writes them for TensorBoard."""

    def __init__(self, first_step: int, total_steps: int, tensorboard_folder: str | None) -> None:
        self._bar = console.progress_bar(
            "Training", initial=first_step, total=total_steps, unit="step"
        )
        self._folder, self._writer = tensorboard_folder, tf.summary.create_noop_writer()
        if tensorboard_folder:
            with self._logging():
                self._writer = tf.summary.create_file_writer(tensorboard_folder)
        self._loss: float | None = None

    def advance(self, step: int, figures: Mapping[str, float]) -> None:
        kept = 0.9 ** (step - self._bar.n)  # The bar's loss is a mean over about ten steps.
        before = figures["loss"] if self._loss is None else self._loss
        self._loss = kept * before + (1 - kept) * figures["loss"]
        postfix = f"loss {self._loss:.3f}, {figures['windows_per_second']:,.2f} windows/s"
        self._bar.set_postfix_str(postfix, refresh=False)
        self._bar.update(step - self._bar.n)
        self.write(step, figures)

    def write(self, step: int, figures: Mapping[str, float]) -> None:
        with self._logging(), self._writer.as_default(step):
            for name, value in figures.items():
                tf.summary.scalar(name, value)

    def close(self) -> None:
        self._bar.clear()  # A bar that only a message has drawn would not end its line.
        self._bar.close()
        with self._logging():
            self._writer.close()

    @contextlib.contextmanager
    def _logging(self) -> Iterator[None]:
        """A log that cannot be written is no reason to stop training."""
        try:
            with on_this_host():
                yield
        except tf.errors.OpError as error:
            cause = retries.cause_of(error)
            console.notice(f"{self._folder}: TensorBoard's log stops here ({cause})")
            self._writer = tf.summary.create_noop_writer()


def _highest_score(progress: Progress) -> float | None:
    scores = (progress.best_score, progress.deleted_best_score)
    return max((score for score in scores if score is not None), default=None)


@contextlib.contextmanager
def _catching_sigterm() -> Iterator[threading.Event]:
    caught = threading.Event()
    if threading.current_thread() is not threading.main_thread():  # Only it may handle signals.
        yield caught
        return
    before = signal.signal(signal.SIGTERM, lambda *_: caught.set())
    try:
        yield caught
    finally:
        signal.signal(signal.SIGTERM, before)
