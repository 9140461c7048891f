"""Tries a read or a write again, since buckets and mounted drives fail now and then."""

import errno
import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from nq.system import console
from nq.system.errors import MachineError

R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

_WAITS: tuple[float, ...] = (1, 2, 4, 8, 15, 30)  # seconds
# Waiting does not help with a wrong path, a missing permission or a full disk.
_PERMANENT = {
    *(errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENOTEMPTY, errno.ELOOP),
    *(errno.ENAMETOOLONG, errno.EINVAL, errno.EXDEV, errno.EPIPE),
    *(errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOSPC, errno.EDQUOT, errno.EFBIG),
}
# TensorFlow reports a disk's I/O error as Unknown, and a lost mount as FailedPrecondition.
_TRANSIENT = (
    *("Unavailable", "DeadlineExceeded", "Aborted", "Internal", "Unauthenticated"),
    *("Unknown", "FailedPrecondition"),
)


def is_transient(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno not in _PERMANENT
    tf = sys.modules.get("tensorflow")
    kinds = tuple(getattr(tf.errors, f"{name}Error") for name in _TRANSIENT) if tf else ()
    return isinstance(error, kinds)


def retry(
    action: Callable[[], R],
    path: str,
    verb: str,
    when: Callable[[BaseException], bool] = is_transient,
    position: Callable[[], object] = lambda: None,
) -> R:
    """Gives up with a MachineError, which no outer `retry` repeats. `verb` is read or written.

    For long work that resumes, the count of failures starts again whenever `position` moves.
    """
    try:
        return action()  # Setting up the retries costs more than reading a small file.
    except BaseException as error:
        if not when(error):
            raise
        first = [error]
    import tenacity

    def attempt() -> R:
        if first:
            raise first.pop()
        return action()

    failures: list[object] = []  # the position at each failure since it last moved

    def wait(_: object) -> float:
        now = position()
        if failures and failures[-1] != now:
            failures.clear()
        failures.append(now)
        return _WAITS[min(len(failures), len(_WAITS)) - 1]

    def problem(state: Any) -> str:
        return f"cannot be {verb} now ({cause_of(state.outcome.exception())})"

    def announce(state: Any) -> None:
        console.notice(f"{path}: {problem(state)}; trying again in {state.upcoming_sleep:g} s")

    def give_up(state: Any) -> R:
        raise MachineError.at(
            path, problem(state), "saved work is kept, so run the same command again"
        )

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(when),
        wait=wait,
        stop=lambda _: len(failures) > len(_WAITS),
        before_sleep=announce,
        retry_error_callback=give_up,
    )(attempt)


def retried(verb: str) -> Callable[[F], F]:
    """Retries a function whose first argument is a path."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def call(*arguments: Any, **named: Any) -> Any:
            path = str((*arguments, *named.values())[0])
            return retry(lambda: function(*arguments, **named), path, verb)

        return cast(F, call)

    return decorate


def cause_of(error: BaseException) -> str:
    text = getattr(error, "strerror", None) or getattr(error, "message", None) or str(error)
    return " ".join(text.split())[:300]
