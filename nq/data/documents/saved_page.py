"""A saved web page, Markdown or plain text, as a Document."""

import email
import re
from collections.abc import Callable
from typing import Literal

from nq.data import limits
from nq.data.documents import _html, _plain_text
from nq.data.documents._decoding import decode_html, decode_text, rough_text
from nq.data.documents.document import Document
from nq.data.readers import containers
from nq.system.errors import NqError, located

_SUFFIX = re.compile(r"\.(\w+)(\.(gz|bz2|xz|zst|zip))?$")
_MAIL_HEADERS = re.compile(rb"(?:[\w-]+:.*\n(?:[ \t].*\n)*)+\r?\n")
_MULTIPART = re.compile(rb"^content-type:\s*(multipart/|text/html)", re.IGNORECASE | re.MULTILINE)
_WHOLE_PAGE = re.compile(r"\s*<(\?xml|!doctype\s+html|html|head|body)\b", re.IGNORECASE)
_OPENS_WITH_TAG = re.compile(
    r"\s*<(!--|(meta|title|script|style|link|div|p|h[1-6]|table|[uod]l|main|article|section|header"
    r"|span|font|center|pre|br|b|a)[\s/>])",
    re.IGNORECASE,
)
_END_TAG = re.compile(r"</(html|body|p|div|table|ul|ol|h1)\s*>", re.IGNORECASE)
_MARKDOWN_HEADING = re.compile(r"^#{1,6} \S", re.MULTILINE)
_MARKDOWN_SIGN = re.compile(r"^```|\]\(|\*\*\w|^\|.*\|", re.MULTILINE)


def read_page(path: str) -> Document:
    """Tells the formats apart by the content and, where that leaves a doubt, by the name."""
    if not len((document := _read_any(path)).candidates):
        raise NqError(f"{path}: holds no paragraph, table or list; is its text made by scripts?")
    return document


def from_text(text: str) -> Document:
    """Blank lines separate paragraphs. So does a line break, where the text is not wrapped."""
    return _plain_text.read_text(text)


def from_html(html: str) -> Document:
    return _html.read_html(html)


def from_markdown(markdown: str) -> Document:
    from nq.data.documents import _markdown

    return from_html(_markdown.to_html(markdown))


def _read_any(path: str) -> Document:
    """Even one with no text."""
    content = containers.read_whole(path, limits.DOCUMENT_BYTES, convert_to="html")
    read, text = _decoded(content, path)
    with located(path):
        return read(text)


def _decoded(content: bytes, path: str) -> tuple[Callable[[str], Document], str]:
    """The reader for its format, and its text."""
    headers = _MAIL_HEADERS.match(content[:10_000])
    if headers and _MULTIPART.search(headers[0]):
        return _from_mhtml(content, path)
    text = rough_text(content)
    if "\0" in text[:100]:  # as in the header of a picture or a program
        raise NqError(f"{path}: is neither HTML nor plain text; save the page as one of them")
    kind = _format(text, match[1] if (match := _SUFFIX.search(path.lower())) else "")
    if kind == "html":
        return from_html, decode_html(content, path)
    return from_markdown if kind == "markdown" else from_text, decode_text(content, path)


def _format(text: str, suffix: str) -> Literal["html", "markdown", "text"]:
    if _WHOLE_PAGE.match(text):
        return "html"
    if suffix in ("md", "markdown"):
        return "markdown"
    if suffix in ("html", "htm", "xhtml"):
        return "html" if "<" in text else "text"
    if suffix in ("txt", "text", "rst"):
        return "html" if _OPENS_WITH_TAG.match(text) and _END_TAG.search(text) else "text"
    if _MARKDOWN_HEADING.search(text) and _MARKDOWN_SIGN.search(text):
        return "markdown"
    return "html" if _OPENS_WITH_TAG.match(text) or _END_TAG.search(text) else "text"


def _from_mhtml(content: bytes, path: str) -> tuple[Callable[[str], Document], str]:
    """The page comes first; its frames and pictures follow."""
    try:
        parts = list(email.message_from_bytes(content).walk())
    except RecursionError:
        raise NqError(f"{path}: is MHTML whose parts are nested too deeply") from None
    for kind, read in (("text/html", from_html), ("text/plain", from_text)):
        for part in parts:
            if part.get_content_type() == kind:
                payload = part.get_payload(decode=True)
                assert isinstance(payload, bytes)
                return read, decode_html(payload, path, str(part["Content-Type"]))
    raise NqError(f"{path}: is MHTML with no page in it; save the page again")
