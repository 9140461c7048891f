"""Which parts of a web page are not its text: menus, footnote marks, and what is never shown."""

import itertools
import re
from collections.abc import Iterator

from selectolax.lexbor import LexborHTMLParser, LexborNode

from nq.data.documents._elements import around, attribute

_NEVER_TEXT = """
    script:not([type^="math/tex"]), style, noscript, template, svg, iframe, object, video, audio,
    canvas, select, datalist, title, noembed, noframes, rt, rp, dialog:not([open]),
    [role=doc-noteref], [role=doc-backlink], .footnote-ref, a.footnote-reference, a.headerlink,
    .footnote > .backrefs, button[type=submit],
    span.MathJax, .MathJax_Preview, .MathJax_Display, .MathJax_SVG, .MathJax_CHTML
"""  # MathJax 2 keeps each formula in a script, beside these drawings of it.
_MENUS = """
    nav, [role=navigation], [role=menu], [role=menubar], [role=search], [role=contentinfo],
    .navbar, .breadcrumb, .breadcrumbs, #footer
"""
_MAIN = "main, article, [role=main]"
_BESIDE = "aside, footer, [role=complementary]"
_HIDDEN_STYLE = re.compile(r"(^|;)\s*(display\s*:\s*none|visibility\s*:\s*hidden)", re.IGNORECASE)
_OPENS = re.compile(
    "collaps|accordion|expand|faq|more|tab-?(pane|content)|spoiler|toggle|navcontent", re.IGNORECASE
)
_TOOL = re.compile("copy|clipboard|close|menu|nav|search|share|theme", re.IGNORECASE)
_NOTES = re.compile("footnote|endnote", re.IGNORECASE)
_LINKS_TO_PARTS = ("aria-controls", "data-target", "data-bs-target", "href")
_FOOTNOTE_MARK = re.compile(r"(\[[^\]]*\]\s*)+")
_LINKED_MARK = re.compile(r"[\W\d]*\w?\W*|\w{1,4} ?\d+")  # 12, (3), a, †, note 4
_ANCHOR_SIGNS = ("¶", "↩", "↩\ufe0e", "🔗")
_ANCHOR = re.compile("anchor|hash|permalink|headerlink|back", re.IGNORECASE)

_IS_MEDIAWIKI = """
    meta[name=generator][content^=MediaWiki], body.mediawiki, #mw-content-text, .mw-parser-output,
    .mw-headline, .mw-editsection, .mw-redirect, .mw-cite-backlink
"""
_MEDIAWIKI = """
    .navbox, .toc, .references, sup.reference, .catlinks, .noprint:not(span), .metadata, .hatnote,
    .dablink, .rellink, .printfooter, .mw-editsection, .mw-jump, .mw-jump-link, .mw-indicators,
    .mw-portlet, .vector-menu, .vector-dropdown, .vector-header, .vector-page-toolbar,
    .interlanguage-link, .minerva-header, .page-actions-menu, .post-content, .mw-collapsible-toggle,
    .sortkey, #mw-navigation, #siteSub, #contentSub, #siteNotice
"""


def roots(body: LexborNode) -> list[LexborNode]:
    """Every skin of MediaWiki gives the article and its heading the same ids."""
    if article := body.css_first("#mw-content-text"):
        heading = body.css_first("#firstHeading, #section_0")
        is_apart = heading and article.mem_id not in around([heading])
        return [heading, article] if heading and is_apart else [article]
    return [body]


def left_out(tree: LexborHTMLParser, body: LexborNode) -> set[int]:
    """The `mem_id` of each element that is not read."""
    main = body.css(_MAIN)
    doubtful = [*body.css(_MENUS), *_beside_the_text(body), *_hidden(body)]
    doubtful += body.css(_MEDIAWIKI) if tree.css_first(_IS_MEDIAWIKI) else []
    # A tag that was never closed, or a page that a script unveils, can hold the whole text.
    holds_text = around(main) | {node.mem_id for node in (body, *main)}
    certain = (*body.css(_NEVER_TEXT), *_marks(body), *_tools(body))
    return {node.mem_id for node in doubtful} - holds_text | {node.mem_id for node in certain}


def _beside_the_text(body: LexborNode) -> Iterator[LexborNode]:
    """Within the text, an aside is a note or a warning, and a footer names a quotation's author."""
    within = _within(body, f"{_MAIN}, section, blockquote, figure", _BESIDE)
    has_main = body.css_first("main, [role=main]")  # An <article> may be a mere comment.
    for node in body.css(_BESIDE):
        is_text = node.mem_id in within or _NOTES.search(_names(node))
        if not is_text and (has_main or node.tag == "footer"):
            yield node


def _hidden(body: LexborNode) -> Iterator[LexborNode]:
    """Those that no click can open."""
    styled = (
        node for node in body.css("[style]") if _HIDDEN_STYLE.search(attribute(node, "style"))
    )
    if not (hidden := [*body.css("[hidden]"), *styled]):
        return
    links = body.css('[aria-controls], [data-target], [data-bs-target], a[href^="#"]')
    linked = {
        target.removeprefix("#")
        for node in links
        for name in _LINKS_TO_PARTS
        for target in attribute(node, name).split()
    } - {""}
    for node in hidden:
        parent = node.parent
        owner = parent.parent if parent and node.tag == "tr" else parent  # a row's table
        names = " ".join([_names(node), attribute(owner, "class") if owner else ""])
        can_open = (
            attribute(node, "hidden").lower() == "until-found"
            or attribute(node, "role") in ("tabpanel", "region")
            or attribute(node, "id") in linked
            or _OPENS.search(names)
        )
        if not can_open:
            yield node


def _marks(body: LexborNode) -> Iterator[LexborNode]:
    """Footnote marks, and the signs that link to a heading or back from a footnote."""
    links = body.css('a[href^="#"]')
    linking, nesting = around(links), around(body.css("sup sup"))
    in_links = {node.mem_id for node in body.css('a[href^="#"] > sup:only-child')}
    for node in body.css("sup"):
        text = "" if node.mem_id in nesting else node.text().strip()
        is_linked = node.mem_id in linking or (
            node.mem_id in in_links and node.parent and node.parent.text().strip() == text
        )
        is_mark = _FOOTNOTE_MARK.fullmatch(text) or (
            is_linked and len(text) < 20 and _LINKED_MARK.fullmatch(text)
        )
        if text and is_mark:
            yield node
    in_headings = _within(body, "h1, h2, h3, h4, h5, h6", "a")
    for node in links:
        text, is_anchor = (
            node.text().strip(),
            node.mem_id in in_headings or _ANCHOR.search(_names(node)),
        )
        if text in _ANCHOR_SIGNS or (is_anchor and text in ("#", "§", "↑", "^")):
            yield node


def _tools(body: LexborNode) -> Iterator[LexborNode]:
    """Other buttons are a column's heading, a question that opens its answer, or part of a step."""
    return (node for node in body.css("button") if _TOOL.search(_names(node)))


def _names(node: LexborNode) -> str:
    return " ".join(attribute(node, name) for name in ("class", "id", "role"))


def _within(body: LexborNode, outer: str, inner: str) -> set[int]:
    """Spelled out, since lexbor misses matches of `:is(a, b) :is(c, d)`."""
    pairs = itertools.product(outer.split(","), inner.split(","))
    return {node.mem_id for node in body.css(", ".join(map(" ".join, pairs)))}
