"""The pages that are asked about: one, which a model reads whole, or a collection."""

import os
from collections.abc import Iterator, Sequence

from nq.data.documents import saved_page
from nq.data.documents.document import Document
from nq.data.retrieval.collection import Collection
from nq.data.retrieval.excerpts import Page
from nq.data.retrieval.page_files import PageFile, is_collection
from nq.system import files
from nq.system.errors import NqError

# A page, a folder of pages, a glob or a file of passages; or what was read from a page
DocumentOrPath = Document | str | os.PathLike


class AskedPages:
    def __init__(self, given: Sequence[str | Document], skips_bad_pages: bool = False) -> None:
        if not given:
            raise NqError("no page is given")
        self.given, self.collection = given, Collection(given, skips_bad_pages)
        self.only: Page | None = None  # if there is no other
        self._stamp: str | None = None

    def refresh(self) -> "AskedPages":
        """Reads again only the files that have changed."""
        first, *others = self.given
        if others or (isinstance(first, str) and is_collection(first)):
            is_alone = self.collection.refresh().page_count == 1
            self.only = next(self.collection.pages()) if is_alone else None
        elif isinstance(first, Document):
            self.only = Page(None, first)
        elif (stamp := PageFile(first, first, True).stamp) != self._stamp:
            self.only, self._stamp = Page(first, saved_page.read_page(first)), stamp
        return self

    def __iter__(self) -> Iterator[Page]:
        return iter([self.only]) if self.only else self.collection.pages()


def as_sources(page: DocumentOrPath | Sequence[DocumentOrPath]) -> list[str | Document]:
    given = [page] if isinstance(page, DocumentOrPath) else page
    return [
        source if isinstance(source, Document) else files.with_home(os.fspath(source))
        for source in given
    ]
