"""A saved web page or a plain text, as a Document."""

import re

import bs4
from selectolax.lexbor import LexborHTMLParser, LexborNode

from nq.data.documents.document import Document, DocumentBuilder
from nq.data.readers import containers
from nq.data.words import CANDIDATE_TAGS
from nq.system.errors import NqError, located

_LOOKS_LIKE_HTML = re.compile(
    r"\A\s*<[!?a-z].*?>|</(html|body|p|div|table|ul|ol|h1)\s*>", re.IGNORECASE | re.DOTALL
)
_LEFT_OUT = """
    script, style, noscript, template, svg, iframe, object, button, select, textarea, dialog,
    nav, footer, aside, figcaption, [hidden], [style*="display:none"], [style*="display: none"],
    [role=navigation], [role=contentinfo], [role=complementary], [role=search], [role=note],
    [role=doc-noteref], [role=doc-endnotes], .footnote-ref, .footnotes, .navbar, .breadcrumb,
    .navbox, .toc, .reflist, .references, .reference, .catlinks, .noprint, .metadata, .hatnote,
    .thumb, .printfooter, .mw-editsection, .mw-jump, .mw-jump-link, #mw-navigation, #footer,
    #siteSub, #contentSub
"""  # The last three lines are MediaWiki's.
_FOOTNOTE_MARK = re.compile(r"\s*(\[[^\]]*\]\s*)+")
_KEPT = {name.lower(): name for name in (*CANDIDATE_TAGS, "Td", "Th")}
_KEPT |= {f"h{level}": f"H{level}" for level in range(1, 7)}
_INLINE = re.compile(
    "a|abbr|b|bdi|bdo|big|cite|code|data|del|dfn|em|font|i|ins|kbd|label|mark|nobr|q|ruby|s|samp"
    "|small|span|strike|strong|sub|sup|time|tt|u|var|wbr|-comment"
)
_WRAPPED_LINE = 120  # No line of hard-wrapped text is longer.


def read_page(path: str) -> Document:
    """Tells HTML from plain text by the content."""
    content = containers.read_whole(path)
    declared = bs4.dammit.EncodingDetector.find_declared_encoding(content, is_html=True)
    encodings = ["utf-8", declared or "windows-1252"]  # The last is the web's default.
    text = bs4.UnicodeDammit(content, user_encodings=encodings).unicode_markup or ""
    with located(path):
        if "\0" in text or text.startswith(("%PDF", "{\\rtf")):
            raise NqError("is neither HTML nor plain text; save the page as one of them")
        document = from_html(text) if _LOOKS_LIKE_HTML.search(text) else from_text(text)
        if not len(document.candidates):
            raise NqError("holds no paragraph, table or list; is its text made by scripts?")
    return document


def from_text(text: str) -> Document:
    """Blank lines separate paragraphs. So does every line break, if the text is not wrapped."""
    lines = text.splitlines()
    is_wrapped = max(map(len, lines), default=0) <= _WRAPPED_LINE
    builder = DocumentBuilder()
    for line in lines:
        builder.add_text(line + " ")
        if not (is_wrapped and line.strip()):
            builder.end_block()
    return builder.finish()


def from_html(html: str) -> Document:
    tree, builder = LexborHTMLParser(html), DocumentBuilder()
    if not tree.body:
        return builder.finish()
    left_out = {node.mem_id for node in tree.body.css(_LEFT_OUT)} - {tree.body.mem_id}
    if not tree.css_first("h1") and (title := tree.css_first("head > title")):
        builder.open("H1")
        builder.add_text(title.text())
        builder.close()

    def end_unknown_block() -> None:
        builder.add_text(" ") if builder.is_inside_tag else builder.end_block()

    # No recursion, since pages nest deeply. Each node comes with whether the nearest
    # table around it is only for layout.
    stack: list = [(tree.body, False)]
    while stack:
        if callable(step := stack.pop()):
            step()
            continue
        node, in_layout = step
        if node.tag == "-text":
            builder.add_text(node.text_content or "")
        elif node.tag in ("br", "img"):
            builder.add_text(" ")
        elif node.mem_id not in left_out and not _is_footnote_mark(node):
            in_layout = _is_for_layout(node) if node.tag == "table" else in_layout
            if node.tag in _KEPT and not (in_layout and node.tag in ("table", "tr", "td", "th")):
                columns = node.attributes.get("colspan") or ""
                builder.open(_KEPT[node.tag], f'_colspan="{columns}"' * columns.isdecimal())
                stack.append(builder.close)
            elif not _INLINE.fullmatch(node.tag):
                end_unknown_block()
                stack.append(end_unknown_block)
            stack += [(child, in_layout) for child in node.iter(include_text=True)][::-1]
    return builder.finish()


def _is_footnote_mark(node: LexborNode) -> bool:
    if node.tag != "sup":
        return False
    return bool(node.css_first('a[href^="#"]') or _FOOTNOTE_MARK.fullmatch(node.text()))


def _is_for_layout(table: LexborNode) -> bool:
    holds_prose = table.css_first("h1, h2") or (table.css_first("p") and not table.css_first("th"))
    return table.attributes.get("role") == "presentation" or bool(holds_prose)
