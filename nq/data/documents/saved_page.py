"""Tells the format of a saved page, and reads it as a Document."""

import csv
import email
import functools
import re
from collections.abc import Callable
from typing import Any

import msgspec
import regex

from nq.data.documents import opening
from nq.data.documents.document import Document
from nq.data.documents.html import from_html
from nq.data.documents.markdown import from_markdown
from nq.data.documents.opening import decode_html, decode_text, rough_text
from nq.data.documents.plain_text import from_text
from nq.system import console
from nq.system.errors import NqError, located

__all__ = ["PAGE_NAME", "from_html", "from_markdown", "from_text", "read_document", "read_page"]

# What a folder's walk takes: not CSV or JSON, since questions and settings lie beside pages, nor
# the lock file of an open office document. It matches the suffix of a name or a path.
PAGE_NAME = regex.compile(
    r"\.(x?html?|mht(ml)?|mdx?|markdown|te?xt|rst|pdf|docx|xlsx)(\.(gz|bz2|xz|zst))?$"
    r"(?<!(^|/)~\$[^/]*)",
    regex.IGNORECASE,
)
_SUFFIX = re.compile(r"\.(rst\.txt|\w+)(\.(gz|bz2|xz|zst|zip))?$")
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
_OPENS_AS_JSON = re.compile(r'[\[\s]*\{\s*"|\s*\[\s*["\[]')
_COLUMN_NAME = re.compile(r"\w(.{0,60}[^\s.])?")  # In prose, a space follows a comma.
_SAMPLED_ROWS = 100


def read_page(path: str) -> Document:
    """Tells the formats apart by the content and, where that leaves a doubt, by the name."""
    if not len((document := read_document(path)).candidates):
        is_html = reader_and_text(path)[0] is from_html
        hint = "is its text made by scripts?" if is_html else None
        raise NqError.at(path, "holds no paragraph, table or list", hint)
    return document


def read_document(path: str) -> Document:
    """As `read_page`, but a page with no text is no error."""
    read, text = reader_and_text(path)
    with located(path), console.holding_notices() as doubts:
        document = read(text)
    for doubt in doubts:
        console.notice(f"{path}: {doubt}")
    return document


def reader_and_text(path: str) -> tuple[Callable[[Any], Document], str | bytes]:
    """The reader for a file's format, and what to give it."""
    content = opening.read_whole(path, is_page=True)
    with located(path):
        read_binary = _binary_reader(content)
    return (read_binary, content) if read_binary else _decoded(content, path)


def _binary_reader(content: bytes) -> Callable[[bytes], Document] | None:
    """A format's library is imported only for a file that needs it."""
    match opening.binary_format(content):
        case "pdf":
            from nq.data.documents.pdf import from_pdf

            return from_pdf
        case "docx":
            from nq.data.documents.word import from_word

            return from_word
        case "xlsx":
            from nq.data.documents.sheets import from_workbook

            return from_workbook
    return None


def _decoded(content: bytes, path: str) -> tuple[Callable[[str], Document], str]:
    headers = _MAIL_HEADERS.match(content[:10_000])
    if headers and _MULTIPART.search(headers[0]):
        return _from_mhtml(content, path)
    text = rough_text(content)
    suffix = match[1] if (match := _SUFFIX.search(path.lower())) else ""
    if suffix in ("pdf", "docx", "xlsx"):
        problem = f"is cut off or damaged, or is no {suffix.upper()} file"
        raise NqError.at(path, problem, "save or download it again")
    if "\0" in text[:100]:  # as in the header of a picture or a program
        raise NqError.at(path, "is neither HTML nor plain text", "save the page as one of them")
    read = _text_reader(text, suffix)
    return read, decode_html(content, path) if read is from_html else decode_text(content, path)


def _text_reader(text: str, suffix: str) -> Callable[[str], Document]:
    if _WHOLE_PAGE.match(text):
        return from_html
    if suffix in ("md", "markdown", "mdx"):
        return functools.partial(from_markdown, is_mdx=suffix == "mdx")
    if suffix in ("rst", "rst.txt"):
        from nq.data.documents.rst import from_rst

        return from_rst
    if suffix in ("html", "htm", "xhtml") and "<" in text:
        return from_html
    if suffix in ("json", "jsonl", "ndjson") or _is_json(text):
        from nq.data.documents.sheets import from_json

        return from_json
    if suffix in ("csv", "tsv") or _is_delimited(text):
        from nq.data.documents.sheets import from_delimited

        return from_delimited
    if suffix in ("txt", "text"):
        return from_html if _OPENS_WITH_TAG.match(text) and _END_TAG.search(text) else from_text
    if _MARKDOWN_HEADING.search(text) and _MARKDOWN_SIGN.search(text):
        return from_markdown
    return from_html if _OPENS_WITH_TAG.match(text) or _END_TAG.search(text) else from_text


def _is_json(text: str) -> bool:
    """Whether it is all objects or arrays, as JSON and JSON Lines are."""
    try:
        return bool(_OPENS_AS_JSON.match(text) and msgspec.json.Decoder().decode_lines(text))
    except (msgspec.DecodeError, RecursionError):
        return False


def _is_delimited(text: str) -> bool:
    """Whether it is three or more rows of equal length, under a header of short names."""
    lines = text.strip("\r\n").splitlines()[:_SAMPLED_ROWS]
    for delimiter in "\t,;":
        try:
            rows = list(csv.reader(lines, delimiter=delimiter))
        except csv.Error:  # an enormous field
            continue
        if len(rows) > 2 and len(rows[0]) > 1 and len(set(map(len, rows))) == 1:
            return all(map(_COLUMN_NAME.fullmatch, rows[0]))
    return False


def _from_mhtml(content: bytes, path: str) -> tuple[Callable[[str], Document], str]:
    """The page comes first; its frames and pictures follow."""
    try:
        parts = list(email.message_from_bytes(content).walk())
    except RecursionError:
        raise NqError.at(path, "is MHTML whose parts are nested too deeply") from None
    for kind, read in (("text/html", from_html), ("text/plain", from_text)):
        for part in parts:
            if part.get_content_type() == kind:
                payload = part.get_payload(decode=True)
                assert isinstance(payload, bytes)
                return read, decode_html(payload, path, str(part["Content-Type"]))
    raise NqError.at(path, "is MHTML with no page in it", "save the page again")
