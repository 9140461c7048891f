"""Lets unfinished work outlive an edit to the part of its input that it has not read.

Saved work goes by a job's fingerprint, which covers the whole input. Beside it, this log holds a
hash of each page read. A job that differs only in its input takes over the pages that are the same.
"""

import contextlib
import dataclasses
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence

from nq.data.readers.reading import Source, map_examples
from nq.system import console, files, overwriting

_KEY_BYTES = 8


@dataclasses.dataclass(frozen=True)
class PageLog:
    folder: str
    kind: str  # of work; it starts the file's name
    settings: str  # a fingerprint of all but the input
    job: str

    @property
    def path(self) -> str:
        return files.scratch_path(self.folder, f"{self.kind}-pages-{self.settings}-{self.job}")

    def take_over(
        self,
        source: Source,
        move: Callable[["PageLog", int, bool], bool],
        others: Sequence[str] = (),
    ) -> None:
        """`move(earlier, pages, is_all)` makes that much of its work this job's, and says if it
        could. Unless that is all of it, the earlier job must keep the rest.

        The earlier job is looked for in this folder, and then in `others`.
        """
        overwriting.unpark(self.path)
        if files.exists(self.path):
            return
        for earlier in self._earlier([self.folder, *others]):
            keys = files.read_bytes(earlier.path)
            pages = _pages_in_common(source, keys)
            # A trial on the first pages is no successor to a job on all of them.
            is_all = pages == len(keys) // _KEY_BYTES and not source.max_examples
            if pages and move(earlier, pages, is_all):
                files.write_bytes(self.path, keys[: pages * _KEY_BYTES])
                if is_all:
                    files.remove(earlier.path)
                    with contextlib.suppress(OSError):
                        os.rmdir(files.scratch_folder(earlier.folder))  # if that was all it held
                return
            if pages and not source.max_examples:
                console.notice(
                    f"{source}: the unfinished work in {earlier.folder} cannot be carried on, since"
                    f" only its first {pages:,} pages are known to be the same"
                )

    @contextlib.contextmanager
    def watching(self, source: Source) -> Iterator[Source]:
        """The source, with each page logged before its result is handed on."""
        with files.naming(self.path), open(self.path, "ab", buffering=0) as log:
            logged = log.tell() // _KEY_BYTES
            log.truncate(logged * _KEY_BYTES)

            def add(index: int, key: bytes) -> None:
                nonlocal logged
                if index == logged:
                    log.write(key[:_KEY_BYTES])
                    logged += 1

            try:
                yield dataclasses.replace(source, on_page=add)
            finally:
                if not logged:
                    files.remove(self.path)

    def _earlier(self, folders: Sequence[str]) -> Iterator["PageLog"]:
        pattern = rf"\.{self.kind}-pages-{self.settings}-(\w+){files.PARTIAL}"
        for folder in folders:
            for name in files.names_in(files.scratch_folder(folder)):
                if match := re.fullmatch(pattern, name):
                    yield dataclasses.replace(self, folder=folder, job=match[1])


def clear_logs(folder: str, kind: str, finished_jobs: Collection[str]) -> None:
    """Removes those of the finished jobs, and sets any others aside."""
    scratch = files.scratch_folder(folder)
    for name in files.names_in(scratch):
        if match := re.fullmatch(rf"\.{kind}-pages-\w+-(\w+){files.PARTIAL}", name):
            clear = files.remove if match[1] in finished_jobs else overwriting.park
            clear(os.path.join(scratch, name))


def _pages_in_common(source: Source, logged: bytes) -> int:
    most, keys = len(logged) // _KEY_BYTES, []
    if not most:
        return 0
    start = dataclasses.replace(
        source,
        max_examples=min(most, source.max_examples or most),
        on_page=lambda _, key: keys.append(key[:_KEY_BYTES]),
    )
    with contextlib.closing(map_examples(start, bool, "Comparing with the saved work")) as pages:
        for index, _ in enumerate(pages):
            if not logged.startswith(keys[index], index * _KEY_BYTES):
                return index
    return len(keys)
