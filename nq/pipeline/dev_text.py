"""A model folder's evidence holds no text, so it is taken from the pages where it has a use."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from nq.answers import _entries
from nq.answers._ensembling.packed import Packed
from nq.answers.confidence.wording import READ_TEXT
from nq.answers.evidence import Evidence
from nq.config.parts import Part, _is_users, parts_within
from nq.data.example import Example
from nq.data.readers.reading import Source, has_pages, read_examples
from nq.system.errors import NqError, located

_T = TypeVar("_T")


def with_text(
    evidence: Iterable[Evidence], path: str, source: Source | None, reader: Part
) -> list[Evidence]:
    """`reader` is the part that will be given the evidence."""
    by_id = {one._id: one for one in evidence}
    if not all(one.question for one in by_id.values()):
        _restore(by_id, path, source, reader, _entries.with_text)
    return list(by_id.values())


def packed_with_text(
    found: dict[int, list[Packed]], paths: Sequence[str], source: Source | None, blend: Part
) -> dict[int, list[Packed]]:
    def restored(members: list[Packed], page: Example) -> list[Packed]:
        return [Packed.of(_entries.with_text(one.unpack(), page)) for one in members]

    for path, first in zip(paths, next(iter(found.values())), strict=True):
        if not first.unpack().question:
            _restore(found, path, source, blend, restored)
            break
    return found


def _restore(
    by_id: dict[int, _T],
    path: str,
    source: Source | None,
    reader: Part,
    restored: Callable[[_T, Example], _T],
) -> None:
    readers = [one for one in parts_within(reader) if _is_users(one) or isinstance(one, READ_TEXT)]
    if not (readers or (source and source._own_paths)):
        return
    left = set(by_id)
    for page in read_examples(source) if source and has_pages(source) else ():
        if page.example_id in left:
            with located(str(source)):
                by_id[page.example_id] = restored(by_id[page.example_id], page)
            left.remove(page.example_id)
    if readers and len(left) == len(by_id):
        raise NqError(
            f"{path}: is a model folder's, so it holds no text, which {type(readers[0]).__name__}"
            " may read; give its questions with their pages"
        )
