"""Unfinished evidence, kept on local disk so that an interrupted command can resume."""

import contextlib
import glob
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator

from nq.answers.evidence import Evidence, EvidenceFile, encode
from nq.system import _retries, console, files
from nq.system.errors import resumable


class Journals:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def fill(self, fingerprint: str, produce: Callable[[int], Iterable[Evidence]]) -> EvidenceFile:
        """`produce(n)` must yield all the evidence but the first n."""
        path = files.scratch_path(self._folder, f"evidence-{fingerprint}")
        whole = files.scratch_path(self._folder, f"evidence-{fingerprint}-whole")
        if not files.exists(whole):
            _retries.retry(
                lambda: _append(path, produce),
                path,
                "written",
                when=lambda error: isinstance(error, OSError) and _retries.is_transient(error),
                position=lambda: files.exists(path) and files.size(path),
            )
            files.rename(path, whole)
        return EvidenceFile(whole)

    def clear(self) -> None:
        folder, name = os.path.split(files.scratch_path(self._folder, "evidence-*"))
        for path in glob.glob(os.path.join(glob.escape(folder), name)):
            os.remove(path)


def _append(path: str, produce: Callable[[int], Iterable[Evidence]]) -> None:
    with files.naming(path), open(path, "ab+") as journal:
        journal.seek(0)
        lengths = [len(line) for line in journal if line.endswith(b"\n")]
        journal.truncate(sum(lengths))  # A kill may have left the last line incomplete.
        if lengths:
            console.say(f"Resuming after {len(lengths):,} pages")
        for evidence in produce(len(lengths)):
            journal.write(encode(evidence))
            journal.flush()


@contextlib.contextmanager
def journals_for(folder: str, can_resume: bool = True) -> Iterator[Journals]:
    with tempfile.TemporaryDirectory() as scratch:
        journals = Journals(folder if can_resume else scratch)
        with resumable(discard=journals.clear):
            yield journals
