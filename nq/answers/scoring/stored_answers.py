"""Stored answers count a page's words as the release that made them did."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec

from nq import migrate
from nq.data.example import PageId, answered_page, page_checksum
from nq.data.readers import containers
from nq.data.readers.formats import parse_with_own_id
from nq.data.readers.labelling import PageReader
from nq.data.readers.reading import Source, own_questions_of
from nq.system.errors import NqError, located


class _Named(msgspec.Struct):
    example_id: str
    id: str | None = None
    page_checksum: str | None = None


def as_answered(source: Source, files: Iterable[Iterable[int]]) -> Source:
    """The source, with its words numbered as they were for the ids of each file of answers."""
    if not source.own_paths:
        return source
    pages = [{key: answered_page(key) for key in ids} for ids in files]
    source = migrate.as_answered(source, (not own or _has_own_ids(own) for own in pages))
    changed = [own for own in pages if not (source.read_as or _are_of(source, own))]
    earlier = dataclasses.replace(source, read_as="0.2.0")
    if not (changed and all(_are_of(earlier, own) for own in changed)):
        return source
    if not all(_are_of(earlier, own) for own in pages):
        raise NqError.at(
            source,
            "one set of answers is from nq 0.2.0, which read these documents in another way",
            "score it alone, compare the two answers.json, or predict it again",
        )
    return earlier


def as_in_evidence(source: Source, paths: Sequence[str]) -> Source:
    return as_answered(source, map(_page_ids, paths))


def _page_ids(path: str) -> Iterator[int]:
    for record in containers.read_records(path):
        try:
            named = msgspec.json.decode(record.text, type=_Named)
            yield parse_with_own_id(named.example_id, named.id, named.page_checksum)
        except (msgspec.DecodeError, NqError, UnicodeDecodeError, RecursionError):
            return  # Reading it as evidence says what is wrong.


def _has_own_ids(ids: Iterable[int]) -> bool:
    return any(isinstance(key, PageId) for key in ids)


def _are_of(source: Source, checksums: Mapping[int, str | None]) -> bool:
    """Whether the source's pages, as it reads them, have those checksums that are known."""
    pages = PageReader(source.read_as)
    for question in own_questions_of(source) if any(checksums.values()) else ():
        if (stored := checksums.get(question.id)) and question.page and not question.is_open:
            with located(f"{question.where}: question {question.id.text}"):
                if stored != page_checksum(pages.read(question.page).document.words):
                    return False
    return True
