"""Unfinished evidence, kept on local disk so that an interrupted command can resume."""

import contextlib
import itertools
import os
import re
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator

from nq import migrate
from nq.answers.evidence import FORMAT_VERSION, Evidence, EvidenceFile, encode
from nq.data.readers.input_log import PageLog, clear_logs
from nq.data.readers.reading import Source
from nq.system import console, files, overwriting, retries
from nq.system.errors import resumable

_Produce = Callable[[int], Iterable[Evidence | bytes]]
_EVIDENCE = "evidence"
_WITH_CRC = re.compile(rb'(.*),"crc":(\d+)}\n')


@contextlib.contextmanager
def journals_for(folder: str, can_resume: bool = True) -> Iterator["Journals"]:
    """They are removed only if the block succeeds."""
    with contextlib.nullcontext(folder) if can_resume else tempfile.TemporaryDirectory() as place:
        journals = Journals(place)
        with resumable(discard=journals.clear):
            yield journals
        if place.endswith(files.PARTIAL) and not files.names_in(files.scratch_folder(place)):
            files.remove(files.scratch_folder(place))


class Journals:
    """A folder's files of unfinished evidence, one for each fingerprint."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._own: set[str] = set()
        self._filled: set[str] = set()

    def fill(self, fingerprint: str, produce: _Produce) -> EvidenceFile:
        """`produce(n)` must yield all the evidence but the first n. It may be encoded already."""
        path, whole = self._paths(fingerprint)
        if fingerprint not in self._filled:
            self._own.add(fingerprint)
            overwriting.unpark(path)
            overwriting.unpark(whole)
            if files.exists(whole):  # An earlier command's, which may have been cut since.
                files.rename(whole, path)
            retries.retry(
                lambda: _append(path, produce),
                path,
                "written",
                when=lambda error: isinstance(error, OSError) and retries.is_transient(error),
                position=lambda: files.exists(path) and files.size(path),
            )
            files.rename(path, whole)
            self._filled.add(fingerprint)
        return EvidenceFile(whole)

    @contextlib.contextmanager
    def following(self, source: Source, settings: str, fingerprint: str) -> Iterator[Source]:
        """Carries over the evidence on pages that an edit of the source has left as they were."""

        def move(earlier: PageLog, pages: int, is_all: bool) -> bool:
            for path in filter(files.exists, self._paths(earlier.job)):
                with open(path, "rb") as old, files.writing(self._paths(fingerprint)[0]) as new:
                    new.writelines(itertools.islice(old, pages))
                if is_all:
                    files.remove(path)
            return True

        log = PageLog(self._folder, _EVIDENCE, settings, fingerprint)
        log.take_over(source, move)
        with log.watching(source) as watched:
            yield watched

    def clear(self) -> None:
        """Removes its own, and sets those of other jobs aside."""
        scratch = files.scratch_folder(self._folder)
        clear_logs(self._folder, _EVIDENCE, self._own)
        for name in files.names_in(scratch):
            if match := re.fullmatch(rf"\.{_EVIDENCE}-(\w+)(-whole)?{files.PARTIAL}", name):
                clear = files.remove if match[1] in self._own else overwriting.park
                clear(os.path.join(scratch, name))
        files.remove_leftovers(scratch, rf"\.{_EVIDENCE}-.+")  # copies that a kill cut off
        self._filled.clear()

    def _paths(self, fingerprint: str) -> tuple[str, str]:
        """While it grows, and once it is whole."""
        growing = files.scratch_path(self._folder, f"{_EVIDENCE}-{fingerprint}")
        whole = files.scratch_path(self._folder, f"{_EVIDENCE}-{fingerprint}-whole")
        return growing, whole


def _append(path: str, produce: _Produce) -> None:
    try:
        with files.naming(path), open(path, "ab") as journal:
            lengths = _sound_lines(path)
            journal.truncate(sum(lengths))
            if lengths:
                console.say(f"Resuming after {len(lengths):,} pages")
            for evidence in produce(len(lengths)):
                journal.write(_line(evidence))
                journal.flush()
    except BaseException:
        if files.exists(path) and not files.size(path):
            files.remove(path)
        raise


def _line(evidence: Evidence | bytes) -> bytes:
    fields = (evidence if isinstance(evidence, bytes) else encode(evidence)).removesuffix(b"}\n")
    return b'%b,"crc":%d}\n' % (fields, zlib.crc32(fields))


def _sound_lines(path: str) -> list[int]:
    """The lengths of the lines before the first that a kill or a power cut has spoiled."""

    def is_sound(line: bytes) -> bool:
        if match := _WITH_CRC.fullmatch(line):
            return zlib.crc32(match[1]) == int(match[2])
        return migrate.is_whole_line(line, Evidence, FORMAT_VERSION)

    with open(path, "rb") as journal:
        return list(map(len, itertools.takewhile(is_sound, journal)))
