"""Users' own ids, which are text, in a pipeline that counts in 64-bit numbers."""

import hashlib
from collections.abc import Iterable


class PageId(int):
    """The key of a stored answer, with the checksum of the page that it was made for."""

    page: str | None

    @staticmethod
    def of(number: int, page: str) -> "PageId":
        key = PageId(number)
        key.page = page
        return key


class OwnId(PageId):
    """A hash of the id, which also remembers it. Records and mined scores hold the number."""

    text: str

    def __new__(cls, text: str, page: str | None = None) -> "OwnId":
        digest = hashlib.sha256(text.encode()).digest()
        self = super().__new__(cls, int.from_bytes(digest[:8], "little", signed=True))
        self.text, self.page = text, page
        return self

    def __getnewargs__(self) -> tuple[str]:  # type: ignore[override]
        return (self.text,)


def page_checksum(words: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:16]


def answered_page(example_id: int) -> str | None:
    return example_id.page if isinstance(example_id, PageId) else None


def own_text(example_id: int) -> str | None:
    return example_id.text if isinstance(example_id, OwnId) else None


def shown_id(example_id: int) -> str:
    """As the input spells it."""
    return own_text(example_id) or str(example_id)
