"""The errors that a command reports in one line, with no traceback."""

import contextlib
from collections.abc import Callable, Iterator


class NqError(Exception):
    """Something the user can fix. The message names the cause and, if it can, the fix."""

    exit_code = 1


class MachineError(NqError):
    """The machine failed, not the input, so unfinished work is kept for the next try."""


class DoesNotFit(MachineError):
    """The job needs more memory than the device has."""

    exit_code = 3


class Terminated(NqError):
    """SIGTERM ended the work after it was saved."""

    exit_code = 143


@contextlib.contextmanager
def resumable(discard: Callable[[], object]) -> Iterator[None]:
    """Discards saved progress after success or bad input. After anything else, it is kept."""
    try:
        yield
    except NqError as error:
        if not isinstance(error, MachineError):
            discard()
        raise
    discard()


@contextlib.contextmanager
def located(where: str) -> Iterator[None]:
    """Puts a file and line before the message of any error in the block."""
    try:
        yield
    except NqError as error:
        kind = MachineError if isinstance(error, MachineError) else NqError
        raise kind(f"{where}: {error}") from None
