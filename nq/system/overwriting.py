"""The one rule for files: nq replaces or deletes only what it wrote, unchanged, for the same job.

Other results of its own, and other jobs' unfinished work, move to superseded/. Anything else is
refused by name, before the work starts.
"""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO

import msgspec

from nq.system import checksums, console, files, stored
from nq.system.errors import Damaged, NqError

SUPERSEDED = "superseded"
_LEDGER, _FORMAT_VERSION = ".nq-written.json", 1


class _Ledger(msgspec.Struct, kw_only=True):
    format_version: int = _FORMAT_VERSION
    # By file name. While a file is being replaced, it has its old checksum and its new one.
    checksums: dict[str, list[str]] = {}


@dataclasses.dataclass(frozen=True)
class Results:
    """Files that a command writes together, in a folder that the user may also use."""

    folder: str
    kind: str  # names their folder in superseded/
    names: Sequence[str]
    # Whether nq wrote a file that the ledger does not list, as in a copy or an earlier release.
    is_recognised: Callable[[str], bool] = lambda path: False
    # Not written this time. Earlier files of these names are set aside, or they would look current.
    related: Sequence[str] = ()

    def check(self) -> None:
        self._earlier()

    @contextlib.contextmanager
    def writing(self) -> Iterator[Callable[[str], IO[bytes]]]:
        """Gives a function that opens a file by name. None is in place until all are ready."""
        self.check()
        with contextlib.ExitStack() as stack:
            opened: dict[str, IO[bytes]] = {}

            def open_file(name: str) -> IO[bytes]:
                opened[name] = stack.enter_context(files.writing(self._path(name)))
                return opened[name]

            yield open_file
            for file in opened.values():
                file.flush()
            new = {name: _checksum(file.name) for name, file in opened.items()}
            earlier = self._earlier()
            self._list({name: [*filter(None, [earlier.get(name)]), new[name]] for name in new})
            if earlier.items() - new.items():
                set_aside_files(
                    self.folder, earlier, self.kind, "came from other inputs or settings"
                )
        self._list({name: [checksum] for name, checksum in new.items()})

    def write(self, *contents: bytes) -> None:
        with self.writing() as open_file:
            for name, content in zip(self.names, contents, strict=True):
                open_file(name).write(content)

    def _earlier(self) -> dict[str, str]:
        """The checksums of those that are there and are nq's own."""
        ledger, found = self._ledger().checksums, {}
        for name in (*self.names, *self.related):
            if not files.exists(path := self._path(name)):
                continue
            checksum = None if files.is_folder(path) else _checksum(path)
            if (name in ledger and checksum in ledger[name]) or (
                checksum and name not in ledger and self.is_recognised(path)
            ):
                found[name] = checksum
            elif name in self.names:
                raise refusal(path, was_ours=name in ledger)
        return found

    def _path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def _ledger(self) -> _Ledger:
        with contextlib.suppress(Damaged):
            if files.exists(path := self._path(_LEDGER)):
                return stored.read(path, _Ledger, _FORMAT_VERSION)
        return _Ledger()

    def _list(self, listed: dict[str, list[str]]) -> None:
        stored.write(self._path(_LEDGER), _Ledger(checksums=self._ledger().checksums | listed))


def refusal(path: str, was_ours: bool = False) -> NqError:
    fault = "has changed since nq wrote it" if was_ours else "is not as nq writes it"
    return NqError.at(
        path,
        f"{fault}, and would be lost",
        "move or delete it, or choose another place for the output",
    )


def check_unclaimed(folder: str, names: Iterable[str] | None = None) -> None:
    """For a folder that nq is to fill, and that shows no sign of being its own.

    It must hold none of the `names` or, without those, nothing visible.
    """
    for name in files.names_in(folder):
        if names is None and not name.startswith("."):
            raise NqError.at(
                folder,
                f"holds {name}, which nq did not write",
                "move the folder, or choose another place for the output",
            )
        if name in (names or ()):
            raise refusal(os.path.join(folder, name))


def set_aside(path: str, why: str) -> None:
    """Moves a folder to the superseded/ beside it."""
    target = free_place(*os.path.split(path.rstrip("/")))
    console.notice(f"{path} is out of date ({why}), and moves to {target}")
    files.rename(path, target)


def set_aside_files(folder: str, names: Iterable[str], kind: str, why: str) -> None:
    if present := [name for name in names if files.exists(os.path.join(folder, name))]:
        target = free_place(folder, kind)
        console.notice(f"the earlier {kind} in {folder or '.'} {why}; see {target}")
        for name in present:
            files.rename(os.path.join(folder, name), os.path.join(target, name))


def free_place(folder: str, kind: str) -> str:
    stem = os.path.join(folder, SUPERSEDED, kind)
    return next(path for n in itertools.count(1) if not files.exists(path := f"{stem}-{n}"))


def park(path: str, name: str | None = None) -> None:
    """Sets another job's unfinished file aside, where `unpark` finds it if that job is repeated."""
    target = _parking_place(path, name)
    files.rename(path, target)
    if files.names_in(os.path.dirname(target)) == [os.path.basename(target)]:
        console.notice(f"another job's unfinished work waits in {os.path.dirname(target)}")


def unpark(path: str, name: str | None = None) -> None:
    if files.exists(parked := _parking_place(path, name)) and not files.exists(path):
        files.rename(parked, path)
        for folder in (unfinished := os.path.dirname(parked), os.path.dirname(unfinished)):
            if not files.names_in(folder):
                files.remove(folder)


def _parking_place(path: str, name: str | None) -> str:
    folder, own = os.path.split(path)
    name = name or own.removeprefix(".").removesuffix(files.PARTIAL)
    return os.path.join(folder, SUPERSEDED, "unfinished", name)


def _checksum(path: str) -> str:
    with files.reading(path) as file:
        return checksums.of_text(file)
