"""A saved web page, Markdown or plain text, as a Document."""

import email
import itertools
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal

from nq.data.documents import limits, opening
from nq.data.documents.document import Document, DocumentBuilder
from nq.data.documents.html import from_html
from nq.data.documents.opening import decode_html, decode_text, rough_text
from nq.system.errors import NqError, located

if TYPE_CHECKING:
    from markdown_it.token import Token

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

_WRAPPED_LINE = 120  # No line of wrapped text is longer, but for an address that cannot be cut.
_UNCUT = re.compile(r"[!-~]{40,}")
_ITEM = re.compile(r"\s*([-*+\u2022]|\d{1,2}[.)])\s")
_ENDS_SENTENCE = re.compile(r"[.!?:][\"')\u201d\u2019]*\s*$")

_FRONT_MATTER = re.compile(r"\A---\r?\n\w[\w-]*:.*?\n---\r?\n", re.DOTALL)
_TITLE = re.compile(r"^title:(?:[ \t]*[>|]-?\s+|[ \t]*)[\"']?(.*?)[\"']?\r?$", re.MULTILINE)
_START_TAG = re.compile(r"<([a-z][\w-]*)", re.IGNORECASE)
_MARKDOWN_END_TAG = re.compile(r"</([a-z][\w-]*)", re.IGNORECASE)
_NEED_NO_END = {"br", "col", "hr", "img", "source", "wbr"}
_MAY_LACK_END = {"dd", "dt", "li", "p", "td", "th", "tr"}


def read_page(path: str) -> Document:
    """Tells the formats apart by the content and, where that leaves a doubt, by the name."""
    if not len((document := read_document(path)).candidates):
        raise NqError.at(path, "holds no paragraph, table or list", "is its text made by scripts?")
    return document


def read_document(path: str) -> Document:
    """As `read_page`, but a page with no text is no error."""
    content = opening.read_whole(path, limits.DOCUMENT_BYTES, convert_to="html")
    read, text = _decoded(content, path)
    with located(path):
        return read(text)


def from_text(text: str) -> Document:
    """Blank lines separate paragraphs. So does a line break, where the text is not wrapped."""
    limits.check(len(text), limits.CHARACTERS, "characters")
    lines, builder = text.splitlines(), DocumentBuilder()
    is_mostly_long = 2 * sum(map(len, filter(_is_long, lines))) > len(text)
    for is_blank, group in itertools.groupby(lines, lambda line: not line.strip()):
        if is_blank:
            continue
        block = list(group)
        is_wrapped = not (is_mostly_long or any(map(_is_long, block)))
        for line, following in itertools.zip_longest(block, block[1:], fillvalue=""):
            builder.add_text(line + "\n")
            goes_on = following.lstrip()[:1].islower() and not _ENDS_SENTENCE.search(line[-20:])
            if not following or _ITEM.match(following) or not (is_wrapped or goes_on):
                builder.end_block()
    return builder.finish()


def from_markdown(markdown: str) -> Document:
    from markdown_it import MarkdownIt
    from mdit_py_plugins.dollarmath import dollarmath_plugin
    from mdit_py_plugins.footnote import footnote_plugin

    limits.check(len(markdown), limits.CHARACTERS, "characters")
    if front := _FRONT_MATTER.match(markdown):
        title = _TITLE.search(front[0])
        markdown = (f"# {title[1]}\n\n" if title else "") + markdown[front.end() :]
    parser = MarkdownIt("commonmark", {"maxNesting": limits.NESTING})
    parser.enable(["table", "strikethrough"]).use(footnote_plugin, inline=False)
    parser.use(dollarmath_plugin, allow_space=False, allow_digits=False)  # not "$5 or $6"
    environment: dict = {}
    tokens = parser.parse(markdown, environment)
    # The parser drops, in silence, what lies deeper than maxNesting.
    deepest = max((token.level for token in tokens), default=0)
    limits.check(deepest + 2, limits.NESTING, "levels of nested lists and quotations or more")
    blocks = [token for token in tokens if token.type == "html_block"]
    _keep_placeholders(blocks, _closed_names(markdown) | _MAY_LACK_END)
    for token in tokens:
        inline = token.children or []
        _keep_placeholders(
            [child for child in inline if child.type == "html_inline"], _closed_names(token.content)
        )
        _keep_products(inline)
    return from_html(parser.renderer.render(tokens, parser.options, environment))


def _decoded(content: bytes, path: str) -> tuple[Callable[[str], Document], str]:
    """The reader for its format, and its text."""
    headers = _MAIL_HEADERS.match(content[:10_000])
    if headers and _MULTIPART.search(headers[0]):
        return _from_mhtml(content, path)
    text = rough_text(content)
    if "\0" in text[:100]:  # as in the header of a picture or a program
        raise NqError.at(path, "is neither HTML nor plain text", "save the page as one of them")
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
        raise NqError.at(path, "is MHTML whose parts are nested too deeply") from None
    for kind, read in (("text/html", from_html), ("text/plain", from_text)):
        for part in parts:
            if part.get_content_type() == kind:
                payload = part.get_payload(decode=True)
                assert isinstance(payload, bytes)
                return read, decode_html(payload, path, str(part["Content-Type"]))
    raise NqError.at(path, "is MHTML with no page in it", "save the page again")


def _is_long(line: str) -> bool:
    return len(line) > _WRAPPED_LINE and len(_UNCUT.sub("", line).strip()) > _WRAPPED_LINE


def _closed_names(text: str) -> set[str]:
    return {name.lower() for name in _MARKDOWN_END_TAG.findall(text)} | _NEED_NO_END


def _keep_placeholders(tokens: Sequence["Token"], elements: set[str]) -> None:
    """A tag that never ends is text, as in `--name <title>` and `List<String>`."""
    for token in tokens:
        token.content = _START_TAG.sub(
            lambda tag: tag[0] if tag[1].lower() in elements else f"&lt;{tag[1]}", token.content
        )


def _keep_products(inline: Sequence["Token"]) -> None:
    """CommonMark takes 2*3*4 for 234 with an emphasis."""
    for start in range(len(inline) - 3):
        before, opening, inner, closing = inline[start : start + 4]
        is_emphasis = (opening.type, closing.type) == ("em_open", "em_close")
        if is_emphasis and before.content[-1:].isdecimal() and inner.content[:1].isdecimal():
            for token in (opening, closing):
                token.type, token.content = "text", token.markup
