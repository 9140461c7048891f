"""Paths and questions as Python gives them."""

import dataclasses
import os
from collections.abc import Iterable
from typing import overload

from nq.data.readers import question_lists
from nq.data.readers.question_lists import Rows
from nq.data.readers.reading import Source
from nq.system import files
from nq.system.errors import NqError

Path = str | os.PathLike
# Files, folders or globs; or the rows that such a file would hold
Questions = Path | Iterable[Path] | Rows


@overload
def path(given: Path) -> str: ...
@overload
def path(given: None) -> None: ...
def path(given: Path | None) -> str | None:
    if not isinstance(given, Path | None):
        raise NqError(f"a path is expected, but a {type(given).__name__} is given")
    return None if given is None else files.with_home(os.fspath(given))


@dataclasses.dataclass(frozen=True)
class Reading:
    """How one call reads each of its inputs."""

    max_examples: int | None = None
    num_workers: int | None = None
    skip_bad_records: bool = False

    def __post_init__(self) -> None:
        for name in ("max_examples", "num_workers"):
            if (count := getattr(self, name)) is not None and count < 1:
                raise NqError(f"{name} is {count}, but must be 1 or more")

    def source(self, name: str, given: Questions) -> Source:
        settings = dataclasses.asdict(self)
        items = [given] if isinstance(given, Path) else question_lists.as_items(name, given)
        if not items:
            raise NqError(f"<{name}>: holds no question")
        if all(isinstance(item, Path) for item in items):
            return Source.of([os.fspath(item) for item in items], **settings)
        return Source((question_lists.as_file(name, items),), **settings)

    def optional(self, name: str, given: Questions | None) -> Source | None:
        return None if given is None else self.source(name, given)


def check_holdout(holdout: float) -> None:
    if not 0 <= holdout <= 0.99:
        raise NqError(f"holdout is {holdout}, but must be a share from 0 to 0.99")
