"""Reads files of pages as Examples, streamed through worker processes."""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import itertools
import sqlite3
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from nq.data.example import Example, shown_id
from nq.data.readers import formats, own_questions
from nq.data.readers.containers import RawRecord, RecordBatch, read_records, refuse
from nq.data.readers.labelling import Labeller, PageReader, QuestionFileHash, hash_questions
from nq.data.readers.questions import NO_ANSWER, NO_PAGE, OwnQuestion, SavedFile, Searched
from nq.data.retrieval.page_files import is_collection
from nq.data.words import Words
from nq.migrate import Release
from nq.system import checksums, console, files, workers
from nq.system.errors import MachineError, NqError, error_at_end, located, printable

R = TypeVar("R")

_TASK_BYTES = 4 << 20


@dataclasses.dataclass(frozen=True)
class Source:
    """Some files of pages, and how to read them."""

    paths: tuple[str, ...]
    max_examples: int | None = None
    num_workers: int | None = None  # None takes one for each core
    skip_bad_records: bool = False
    needs_labels: bool = False
    # A run reads its inputs several times, and should not repeat itself.
    _noticed: set[str] = dataclasses.field(default_factory=set, compare=False, repr=False)
    known_fingerprint: str | None = None  # the one that an output folder has for these files
    checksum: str | None = None  # of all their bytes, where that fingerprint may be of samples
    # Is told each distinct example's index, and a hash of it.
    on_page: Callable[[int, bytes], object] | None = dataclasses.field(default=None, compare=False)
    # For the work that an earlier release stored. nq 0.1.0 and 0.2.0 put questions in lower case
    # and did not look for repeated ones; 0.1.0 also numbered a SQuAD file's words in another way.
    read_as: Release | None = None
    finds_twins: bool = False  # Gives each example its `first_twin`.
    collection: tuple[str, ...] = ()  # folders, globs or files, which own questions are asked of
    _are_collections: dict[str, bool] = dataclasses.field(
        default_factory=dict, compare=False, repr=False
    )

    @classmethod
    def of(cls, patterns: str | Iterable[str], **options: Any) -> "Source":
        patterns = [patterns] if isinstance(patterns, str) else patterns
        return cls(tuple(files.expand(patterns)), **options)

    def __str__(self) -> str:
        others = len(self.paths) - 1
        return self.paths[0] + (f" and {others} more" if others else "")

    @functools.cached_property
    def fingerprint(self) -> str:
        if self.question_hash.is_all_flat:
            return f"{self.question_hash.questions}, first {self.max_examples or 'all'}"
        return self.bytes_fingerprint + self.question_hash.suffix

    @property
    def bytes_fingerprint(self) -> str:
        """Of the files' bytes alone."""
        limit = f", first {self.max_examples}" if self.max_examples else ""
        known = self.known_fingerprint or checksums.listed_fingerprint(self.paths)
        return (known or checksums.content_fingerprint(self.paths)) + limit

    @property
    def answers_fingerprint(self) -> str:
        """For answers, which are word positions. Training is valid however words are numbered."""
        if self.question_hash.has_other_positions:
            return f"{self.fingerprint}, in paragraphs"
        return self.fingerprint

    @functools.cached_property
    def own_paths(self) -> tuple[str, ...]:
        """The files of people's own questions, by their first records."""
        return tuple(filter(own_questions.has_own_questions, self.paths))

    @functools.cached_property
    def question_hash(self) -> QuestionFileHash:
        are_all, bad = self.own_paths == self.paths, []
        questions = own_questions.questions_in(
            self.own_paths, lambda where, problem: bad.append(where)
        )
        found = hash_questions(map(self.with_collection, questions), are_all)
        return found._replace(is_all_flat=False) if bad else found

    def with_collection(self, question: OwnQuestion) -> OwnQuestion:
        """Where a collection is given, a `document` is the page in it that answers."""
        page, named = question.page, question.answer_pages
        if isinstance(page, SavedFile) and self._is_collection(page.path):
            patterns: tuple[str, ...] = (page.path,)
        elif self.collection and question.text and isinstance(page, SavedFile | None):
            patterns, named = self.collection, (files.absolute(page.path),) if page else named
        else:
            return question
        searched = Searched(patterns, question.text, self.skip_bad_records)
        return dataclasses.replace(question, page=searched, answer_pages=named)

    def _is_collection(self, path: str) -> bool:
        if path not in self._are_collections:
            self._are_collections[path] = is_collection(path)
        return self._are_collections[path]

    def labelled(self) -> "Source":
        """The same files, where a page with no annotations is a bad record."""
        return dataclasses.replace(self, needs_labels=True)

    def reject(self, where: str, problem: NqError | str) -> None:
        """Stops at a bad record, or lists it as skipped."""
        if not self.skip_bad_records:
            refuse(where, problem)
        self.notice(f"skipped {where}: {problem}")

    def notice(self, message: str) -> None:
        if message not in self._noticed:
            self._noticed.add(message)
            console.notice(message)


def map_examples(
    source: Source,
    function: Callable[[Example], R],
    description: str,
    skip: int = 0,
    at_once: Callable[[list[Example]], list[R]] | None = None,
) -> Generator[R, None, None]:
    """Yields `function(example)` for each distinct example, in the files' order.

    The first `skip` distinct examples are read and checked, but yield nothing: a caller that
    was interrupted has their results already. `at_once` is a faster form of `function`, for
    several examples.
    """
    needs = (source.needs_labels, source.finds_twins and not source.read_as)
    with (
        contextlib.closing(_Seen(source)) as seen,
        contextlib.closing(raw_records(source, description)) as raw,  # Ends the progress bar.
        error_at_end(raw) as records,
    ):
        while len(seen) < skip and (record := next(records, None)):
            (outcome,) = _process(lambda example: None, None, *needs, RecordBatch([record]))
            if seen.add(outcome):
                seen.first_twin(outcome)
        limit = source.max_examples and max(0, source.max_examples - len(seen))
        # A pass takes only as many records as are still wanted, so none beyond them is parsed.
        while limit != 0:
            before = seen.records
            sent: collections.deque[RecordBatch] = collections.deque()
            tasks = _in_tasks(itertools.islice(records, limit), sent.append)
            work = functools.partial(_process, function, at_once, *needs)
            done = workers.map_in_processes(work, tasks, source.num_workers)
            with contextlib.closing(done):
                for record, outcome in _with_records(done, sent, work):
                    if not seen.add(outcome):
                        continue
                    if (twin := seen.first_twin(outcome)) is None:
                        yield outcome.result
                    else:  # A worker cannot know what came before, so this one is done again.
                        example = formats.parse_example(record.text)
                        yield function(dataclasses.replace(example, first_twin=twin))
            is_exhausted = limit is None or seen.records - before < limit
            limit = 0 if is_exhausted else (source.max_examples or 0) - len(seen)
    if not len(seen):
        raise NqError.at(source, "holds no good record")
    if seen.repeats:
        source.notice(f"{source}: {seen.repeats:,} repeated records were counted once")


def read_examples(source: Source, description: str = "Reading") -> Iterator[Example]:
    in_process = dataclasses.replace(source, num_workers=1)
    return map_examples(in_process, lambda example: example, description)


def has_pages(source: Source) -> bool:
    """Gold files may hold the labels alone. The first readable record decides."""
    for entry in _entries(source, "Reading"):
        with contextlib.suppress(NqError):
            return isinstance(entry, OwnQuestion) or formats.has_page(entry.text)
    return False


def has_only_contexts(source: Source) -> bool:
    """Whether it holds own questions alone, each with a `context` or a short plain document."""
    if source.own_paths != source.paths:
        return False
    pages = PageReader()
    for question in itertools.islice(own_questions_of(source), source.max_examples):
        if question.is_open:
            return False
        with contextlib.suppress(NqError):  # Reading the source reports it.
            if isinstance(question.page, SavedFile) and not pages.read(question.page).written:
                return False
    return True


def raw_records(source: Source, description: str) -> Generator[RawRecord, None, None]:
    """Each question's record. One of another format is given as Kaggle's."""
    labeller, own = Labeller(source.notice, source.read_as), set()
    with contextlib.closing(_entries(source, description)) as entries:
        for entry in entries:
            if isinstance(entry, RawRecord):
                yield entry
                continue
            try:
                if source.needs_labels and entry.answers is None:
                    raise NqError(NO_ANSWER)
                example = labeller.example(source.with_collection(entry))
            except MachineError:
                raise
            except NqError as error:
                source.reject(entry.where, error)
                continue
            # One whose answer is absent counts too, so that every pass ends at the same question.
            own.add(entry.id)
            if is_last := len(own) == source.max_examples:
                _summarise(source, labeller)
            if example.annotations or not source.needs_labels:
                yield RawRecord(entry.path, entry.line, formats.to_kaggle_json(example))
            if is_last:
                return
    _summarise(source, labeller)


def own_questions_of(source: Source) -> Iterator[OwnQuestion]:
    """Without their pages. Of a repeated id, the first."""
    seen: set[int] = set()
    for question in own_questions.questions_in(source.own_paths, source.reject):
        if question.id not in seen:
            seen.add(question.id)
            if (asked := source.with_collection(question)).page or not asked.has_blank_page:
                yield asked
            else:
                source.reject(asked.where, NO_PAGE)


def _entries(source: Source, description: str) -> Generator[RawRecord | OwnQuestion, None, None]:
    sizes, counter = [files.size(path) for path in source.paths], itertools.count(1)
    # Bytes come a buffer at a time, so only the mean rate, unsmoothed, gives a sound time left.
    with console.progress_bar(
        description, total=sum(sizes), unit="B", unit_scale=True, miniters=0, smoothing=0
    ) as bar:
        starts = itertools.accumulate([0, *sizes])
        for path, size, before in zip(source.paths, sizes, starts, strict=False):

            def advance(position: int, before: int = before) -> None:
                # Small files are buffered whole, so the count says more than the bytes.
                bar.set_postfix_str(f"{next(counter):,} records", refresh=False)
                bar.update(before + position - bar.n)

            def advance_by_share(share: float, before: int = before, size: int = size) -> None:
                bar.update(before + round(share * size) - bar.n)

            records = read_records(path, advance, source.reject)
            if (first := next(records, None)) is None:
                raise NqError.at(path, "holds no records")
            yield from own_questions.read_entries(
                path, itertools.chain([first], records), source.reject, advance_by_share
            )


def _summarise(source: Source, labeller: Labeller) -> None:
    for line in labeller.summary():
        source.notice(f"{source}: {line}")


class _Outcome(NamedTuple):
    where: str
    example_id: int = 0
    content: bytes = b""  # a hash
    result: Any = None
    problem: NqError | None = None
    key: bytes | None = None  # if twins are sought


def _in_tasks(
    records: Iterable[RawRecord], on_task: Callable[[RecordBatch], object]
) -> Iterator[RecordBatch]:
    task, size = RecordBatch([]), 0
    for record in records:
        if not size:
            on_task(task)
        task.records.append(record)
        size += max(len(record.text), _TASK_BYTES // 64)
        if size >= _TASK_BYTES:
            yield task
            task, size = RecordBatch([]), 0
    if size:
        yield task


def _with_records(
    done: Iterable[list[_Outcome]],
    sent: collections.deque[RecordBatch],
    work: Callable[[RecordBatch], list[_Outcome]],
) -> Iterator[tuple[RawRecord, _Outcome]]:
    """A task that its worker could not read is done here."""
    for outcomes in done:
        task = sent.popleft()
        yield from zip(task.records, outcomes or work(task), strict=True)


def _process(
    function: Callable[[Example], Any],
    at_once: Callable[[list[Example]], list] | None,
    needs_labels: bool,
    needs_keys: bool,
    task: RecordBatch,
) -> list[_Outcome]:
    outcomes, examples = [], {}
    for index, record in enumerate(task.read() or ()):
        try:
            example = formats.parse_example(record.text)
            if needs_labels and example.annotations is None:
                raise NqError("the page has no annotations, so it cannot be trained on or scored")
        except NqError as error:
            outcomes.append(_Outcome(record.where, problem=error))
        else:
            content, key = _content_hash(example), example.key if needs_keys else None
            outcomes.append(_Outcome(record.where, example.example_id, content, key=key))
            examples[index] = example
    results = {}
    if at_once and examples:
        with contextlib.suppress(NqError):  # One at a time, they show which is at fault.
            results = dict(zip(examples, at_once(list(examples.values())), strict=True))
    for index, example in examples.items():
        with located(outcomes[index].where):
            result = results[index] if results else function(example)
        outcomes[index] = outcomes[index]._replace(result=result)
    return outcomes


def _content_hash(example: Example) -> bytes:
    assert isinstance(example.words, Words)
    digest = hashlib.sha1(example.words.joined(), usedforsecurity=False)
    digest.update(repr((example.example_id, example.question, example.annotations)).encode())
    digest.update((example.written_question or "").encode())
    if example.retrieval_scores:
        digest.update(repr(example.retrieval_scores).encode())
    if example.written:
        digest.update("".join([example.written.question, *example.written.words]).encode())
    for column in (
        example.candidates.starts,
        example.candidates.ends,
        example.candidates.top_level,
    ):
        digest.update(column.tobytes())
    return digest.digest()


class _Seen:
    """The ids read so far, kept on disk so that memory does not grow with the input."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("CREATE TABLE seen (id INTEGER PRIMARY KEY, content, place)")
        self._database.execute("CREATE TABLE twins (key BLOB PRIMARY KEY, id)")
        self._count = 0
        self.records = self.repeats = 0

    def __len__(self) -> int:
        return self._count

    def add(self, outcome: _Outcome) -> bool:
        """Says whether the example is new, and good."""
        self.records += 1
        if outcome.problem:
            self._source.reject(outcome.where, outcome.problem)
            return False
        row = (outcome.example_id, outcome.content, printable(outcome.where))
        if self._database.execute("INSERT OR IGNORE INTO seen VALUES (?, ?, ?)", row).rowcount:
            if self._source.on_page:
                self._source.on_page(self._count, outcome.content)
            self._count += 1
            return True
        query = "SELECT content, place FROM seen WHERE id = ?"
        content, place = self._database.execute(query, row[:1]).fetchone()
        if content == outcome.content:
            self.repeats += 1
        else:
            clash = f"the id {shown_id(outcome.example_id)} has other content at {place}"
            self._source.reject(outcome.where, clash)
        return False

    def first_twin(self, outcome: _Outcome) -> int | None:
        """Call it once for each new example."""
        insert, row = "INSERT OR IGNORE INTO twins VALUES (?, ?)", (outcome.key, outcome.example_id)
        if not outcome.key or self._database.execute(insert, row).rowcount:
            return None
        return self._database.execute("SELECT id FROM twins WHERE key = ?", row[:1]).fetchone()[0]

    def close(self) -> None:
        self._database.close()
