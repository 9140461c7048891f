"""Shows a training run's figures, on a progress bar and in TensorBoard."""

import contextlib
from collections.abc import Iterator, Mapping

import tensorflow as tf

from nq.system import _retries, console
from nq.system._placement import on_this_host


class Reporter:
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
            cause = _retries.cause_of(error)
            console.notice(f"{self._folder}: TensorBoard's log stops here ({cause})")
            self._writer = tf.summary.create_noop_writer()
