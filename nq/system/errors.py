"""The errors that a command reports in one line, with no traceback."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
E = TypeVar("E", bound="NqError")

# What a terminal obeys: controls but for tab and newline, and overrides of the text's direction.
# Surrogates stand for bytes that were not UTF-8.
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Text from a file, with whatever a terminal would obey written as an escape."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


class NqError(Exception):
    """Something the user can fix. It reads "path: problem; cure", with whichever are known."""

    exit_code = 1

    def __init__(self, problem: str = "", cure: str | None = None, path: str | None = None) -> None:
        super().__init__(problem)
        self.path, self.problem, self.cure = path, problem, cure

    @classmethod
    def at(cls: type[E], path: object, problem: object, cure: str | None = None) -> E:
        """`path` is a file, perhaps with its line. `problem` may be another error."""
        if isinstance(problem, NqError):
            return cls(problem.summary, cure or problem.cure, str(path))
        return cls(str(problem), cure, str(path))

    def with_cure(self: E, cure: str) -> E:
        return type(self)(self.problem, cure, self.path)

    @property
    def summary(self) -> str:
        """The message without its cure."""
        return f"{self.path}: {self.problem}" if self.path else str(self.problem)

    def __str__(self) -> str:
        return printable(f"{self.summary}; {self.cure}" if self.cure else self.summary)

    def _render_traceback_(self) -> list[str]:
        """A notebook shows this, in place of nq's own frames."""
        return [f"{type(self).__name__}: {self}"]


class BadSetting(NqError):
    """A gin setting has a value that its part refuses."""

    setting: str  # as `Class.name`
    value: str  # as gin writes it

    @classmethod
    def of(cls, setting: str, value: str, problem: str, cure: str | None = None) -> "BadSetting":
        error = cls(f"{setting} = {value}: {problem}", cure)
        error.setting, error.value = setting, value
        return error


class Damaged(NqError):
    """A file that nq stored is not as it was written. Its maker may be able to make it again."""


class MissingFile(NqError):
    """A checkpoint is known to lack a file. A download that failed is not this."""


class Untrusted(NqError):
    """Someone else's file asks for more than to be read."""

    def __str__(self) -> str:
        return f"{super().__str__()}; if you trust it, --allow_imports"


class MachineError(NqError):
    """The machine failed, not the input, so the same command may work the next time."""


class DoesNotFit(MachineError):
    """The job needs more memory than the device has."""

    exit_code = 3


class Terminated(NqError):
    """SIGTERM ended the work after it was saved."""

    exit_code = 143


@contextlib.contextmanager
def resumable(discard: Callable[[], object]) -> Iterator[None]:
    """Discards saved progress after success alone. Bad input can be mended or skipped."""
    yield
    discard()


@contextlib.contextmanager
def error_at_end(items: Iterable[T]) -> Iterator[Iterator[T]]:
    """Ends `items` at an error, and raises it after the block, so that work under way is kept."""
    errors: list[Exception] = []

    def until_error() -> Iterator[T]:
        try:
            yield from items
        except (NqError, OSError) as error:
            errors.append(error)

    yield until_error()
    if errors:
        raise errors[0]


@contextlib.contextmanager
def located(where: str) -> Iterator[None]:
    """Puts a file and line before the message of any error in the block."""
    try:
        yield
    except NqError as error:
        kind = next(kind for kind in (MachineError, Untrusted, NqError) if isinstance(error, kind))
        raise kind.at(where, error) from None
