"""What a web page's elements are: blocks, formulas, or menus and other furniture."""

import itertools
import re
from collections.abc import Iterable, Iterator

from selectolax.lexbor import LexborHTMLParser, LexborNode

_BLOCKS = """
    address article aside blockquote body caption center dd details dialog dir div dl dt fieldset
    figcaption figure footer form h1 h2 h3 h4 h5 h6 header hgroup hr legend li listing main menu nav
    ol p plaintext pre search section summary table tbody td textarea tfoot th thead tr ul xmp
"""
BLOCKS = frozenset(_BLOCKS.split())  # As in a browser, any other element is inline.
HEADINGS = tuple(f"h{level}" for level in range(1, 7))

_NEVER_TEXT = r"""
    script:not([type^="math/tex"]), style, template, svg, iframe, object, video, audio,
    canvas, select, datalist, title, noembed, noframes, rt, rp, dialog:not([open]),
    [role=doc-noteref], [role=doc-backlink], .footnote-ref, a.footnote-reference, a.headerlink,
    .footnote > .backrefs, button[type=submit], .sidenote-number, .margin-toggle,
    ac\:parameter:not([ac\:name=title], [ac\:name=key]), ac\:task-id, ac\:task-uuid,
    marquee:not(:only-child) slot,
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

_LINE_NUMBERS = """
    .lineno, .linenos, .linenodiv, .line-number, .linenumber, .blob-num, .hljs-ln-numbers, pre .ln,
    pre .lnt, pre [style*=user-select], tr:only-child > td:first-child:not(:only-child) pre
"""
_FOR_SCREEN_READERS = ".sr-only, .visually-hidden, .screen-reader-text, .a-offscreen"
_WORD_MARKERS = 'span[style*="mso-list:Ignore"], p[class^=MsoList] > span:first-child'
_CLASS_RULE = re.compile(r"(?:^|[{}])\s*(?:span)?\.([\w-]+)\s*\{([^{}]*)")
_RAISED_STYLE = re.compile(r"vertical-align\s*:\s*(super|sub)\b", re.IGNORECASE)
_STRUCK_STYLE = re.compile(r"text-decoration(-line)?\s*:[^;]*line-through", re.IGNORECASE)
_STRUCK = "del, s, strike, .line-through, .text-decoration-line-through, .strikethrough"
_BLOCK_STYLE = re.compile(r"(^|;)\s*display\s*:\s*(block|flex|grid|list-item)", re.IGNORECASE)
_BOX_STYLE = re.compile(
    r"\A(?=.*display\s*:\s*(inline-)?(block|flex))(?=.*(margin|padding))", re.IGNORECASE | re.DOTALL
)
_BOXES = ".tag:not(pre *), .badge, .chip, .pill, .selected-value, [rel=tag], .tags > *, .flex > *"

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

Steps = Iterator[LexborNode | str]  # nodes to read, and text to add
APART = "\0"  # a step that adds a space only between two digits; HTML's text never holds it

_TICKS = r"""
    input[type=checkbox], input[type=radio], [aria-checked]:empty, .checkbox-on:empty,
    .checkbox-off:empty, ac\:task-status
"""
# Style sheets use a checkbox to open a part of the page.
_SWITCH = re.compile(rf"{_OPENS.pattern}|menu|nav|theme|toctree|tabbed|\btabs?\b", re.IGNORECASE)
_SIGNS = dict.fromkeys("✓✔☑☒✅", "yes") | dict.fromkeys("✗✘✕✖❌☐", "no")
_ICON = re.compile(r"\b(?:fa|bi|(?:glyph)?icon)-(?:(check|tick|ok)|times|xmark|x|cross)\b")
_LABELS = ("alt", "aria-label", "title", "ac:name")
_FILE_NAME = re.compile(r".*\.(png|jpe?g|gif|svg|webp|tiff?)", re.IGNORECASE)
_AMOUNT = re.compile(r"([$£€] ?)?(?<![\d.,])\d[\d,]*([.]?)$")

# Each of these holds one formula several times: for browsers, for screen readers, as a picture.
FORMULA_WRAPPERS = ".mwe-math-element, .katex, mjx-container"
_RAISED = str.maketrans("0123456789+-\u2212\u2013", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁻")
_LOWERED = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_NUMBER = re.compile("[-+\u2212\u2013]?[0-9]+[-+\u2212]?")
_ORDINAL = re.compile("st|nd|rd|th|e|er|re|ère|ème|nde|o|a|º|ª")
_ABBREVIATION = re.compile("TM|SM|me|lle")
_PICTURE_OF_TEXT = re.compile(r"math|\btex\b|latex|formula|equation|emoji|emoticon", re.IGNORECASE)
_STYLE = re.compile(r"\{\\(?:display|text)style (.*)\}", re.DOTALL)
_INVISIBLE = {0x2061: " ", 0x2062: "", 0x2063: ",", 0x2064: " "}
# The signs between an element's parts.
_JOINED = {
    "mfrac": "/",
    "msub": "_",
    "munder": "_",
    "msup": "^",
    "msubsup": "_^",
    "munderover": "_^",
}
_BETWEEN = {"mtable": "; ", "mtr": " ", "mlabeledtr": " ", "mmultiscripts": " ", "mfenced": ","}
_TOKENS = ("mi", "mn", "mo", "ms", "mtext")
_UNSEEN = ("annotation", "annotation-xml", "mphantom")
_LAYOUT = "math semantics mrow mstyle mpadded menclose mover mspace mtd"
MATHML = frozenset((*_JOINED, *_TOKENS, *_UNSEEN, *_BETWEEN, *_LAYOUT.split(), "msqrt", "mroot"))


def attribute(node: LexborNode, name: str) -> str:
    return node.attributes.get(name) or ""


def integer(text: str, default: int) -> int:
    digits = re.match(r"\s*(-?[0-9]{1,9})", text)  # A browser reads "2;" as 2.
    return int(digits[1]) if digits else default


def children(node: LexborNode) -> Iterator[LexborNode]:
    """Elements and text."""
    return node.iter(include_text=True)


def child_elements(node: LexborNode) -> list[LexborNode]:
    return [child for child in node.iter() if child.tag != "-comment"]


def previous(node: LexborNode) -> LexborNode | None:
    """The element or text before it, past comments and spaces."""
    before = node.prev
    while (
        before and before.tag in ("-text", "-comment") and not (before.text_content or "").strip()
    ):
        before = before.prev
    return before


def ids(nodes: Iterable[LexborNode]) -> set[int]:
    return {node.mem_id for node in nodes}


def ancestor_ids(nodes: Iterable[LexborNode]) -> set[int]:
    """The `mem_id` of each element that holds one of the nodes. None is visited twice."""
    found: set[int] = set()
    for node in nodes:
        parent = node.parent
        while parent is not None and parent.mem_id not in found:
            found.add(parent.mem_id)
            parent = parent.parent
    return found


def main_elements(body: LexborNode) -> list[LexborNode]:
    """Every skin of MediaWiki gives the article and its heading the same ids."""
    if article := body.css_first("#mw-content-text"):
        heading = body.css_first("#firstHeading, #section_0")
        is_apart = heading and article.mem_id not in ancestor_ids([heading])
        return [heading, article] if heading and is_apart else [article]
    return [body]


def furniture(tree: LexborHTMLParser, body: LexborNode) -> set[int]:
    """The `mem_id` of each element that is no part of the page's text."""
    main = body.css(_MAIN)
    doubtful = [*body.css(_MENUS), *_beside_the_text(body), *_hidden(body)]
    if tree.css_first(_IS_MEDIAWIKI):
        doubtful += body.css(_MEDIAWIKI)
    # A tag that was never closed, or a page that a script unveils, can hold the whole text.
    holds_text = ancestor_ids(main) | ids([body, *main])
    certain = [*body.css(_NEVER_TEXT), *_marks(body), *_tools(body)]
    return ids(doubtful) - holds_text | ids(certain)


def ornaments(body: LexborNode) -> set[int]:
    """The same, for the characters within the text that would run into its words."""
    return ids([*line_numbers(body), *_drawn_copies(body), *_word_bullets(body)])


def line_numbers(body: LexborNode) -> list[LexborNode]:
    """The same names also mark a whole listing that has numbers."""
    nodes = _with_texts(body.css(_LINE_NUMBERS))
    return [node for node, text in nodes if not text.strip("0123456789:\n\t \xa0")]


def _drawn_copies(body: LexborNode) -> Iterator[LexborNode]:
    """Of text that stands beside them for screen readers, with the signs that a style draws."""
    spoken = body.css(_FOR_SCREEN_READERS)
    drawn = body.css("[aria-hidden=true]") if spoken else []
    letters = {node.mem_id: re.sub(r"\W", "", text) for node, text in _with_texts(spoken + drawn)}
    spoken_ids, drawn_ids = ids(spoken) & letters.keys(), ids(drawn) & letters.keys()
    for node in spoken + drawn:
        for copy, twin in itertools.permutations(filter(None, (node, previous(node))), 2):
            is_pair = copy.mem_id in drawn_ids and twin.mem_id in spoken_ids
            if is_pair and letters[copy.mem_id] in letters[twin.mem_id]:
                yield copy


def _word_bullets(body: LexborNode) -> Iterator[LexborNode]:
    """They are letters of a font of symbols, such as "o" and "§", with spaces for the indent."""
    for node in body.css(_WORD_MARKERS):
        if re.fullmatch(r"\D", node.text().strip()) and "\xa0" in node.text():
            yield node


def _with_texts(nodes: list[LexborNode]) -> Iterator[tuple[LexborNode, str]]:
    """The innermost only, so that no text is copied again for each element around it."""
    outer = ancestor_ids(nodes)
    return ((node, node.text().strip()) for node in nodes if node.mem_id not in outer)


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
    linking, nesting = ancestor_ids(links), ancestor_ids(body.css("sup sup"))
    in_links = ids(body.css('a[href^="#"] > sup:only-child'))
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
        text = node.text().strip()
        is_anchor = node.mem_id in in_headings or _ANCHOR.search(_names(node))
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
    return ids(body.css(", ".join(map(" ".join, pairs))))


class Styles:
    """What tags, styles and plain rules for a class do to text. Word processors use the last."""

    def __init__(self, tree: LexborHTMLParser, body: LexborNode) -> None:
        self._body = body
        sheets = (style.text() for style in tree.css("style"))
        self._rules = [rule for sheet in sheets for rule in _CLASS_RULE.findall(sheet)]
        # Exponents and indices, and whether each is raised
        self.scripts = {node.mem_id: node.tag == "sup" for node in body.css("sup, sub")}
        spans = list(self._styled("span", "vertical-align", _RAISED_STYLE))
        self.scripts |= {node.mem_id: style[1].lower() == "super" for node, style in spans}
        self.with_scripts = ancestor_ids(body.css("sup, sub") + [node for node, _ in spans])
        self.struck = ids(body.css(_STRUCK))
        self.struck |= ids(node for node, _ in self._styled("", "line-through", _STRUCK_STYLE))
        self.boxes = ids(body.css(f"{_BOXES}, {_FOR_SCREEN_READERS}"))
        self.boxes |= ids(node for node, _ in self._styled("", "display", _BOX_STYLE))
        displayed = body.css("[style*=display i]")
        self.blocks = ids(
            node for node in displayed if _BLOCK_STYLE.search(attribute(node, "style"))
        )

    def _styled(
        self, tag: str, word: str, pattern: re.Pattern[str]
    ) -> Iterator[tuple[LexborNode, re.Match[str]]]:
        """The pattern matches only styles that hold the word, which the parser finds faster."""
        classes = {name: style for name, rule in self._rules if (style := pattern.search(rule))}
        for node in self._body.css(f"{tag}[class]") if classes else ():
            for name in classes.keys() & attribute(node, "class").split():
                yield node, classes[name]
        for node in self._body.css(f"{tag}[style*={word} i]"):
            if style := pattern.search(attribute(node, "style")):
                yield node, style


def ticks(body: LexborNode) -> dict[int, str]:
    """ "yes" or "no" for each checkbox, since a model reads words and cannot answer with a sign."""
    found = {}
    for node in body.css(_TICKS):
        states = (attribute(node, "aria-checked"), node.text(deep=False), *_names(node).split())
        is_on = "checked" in node.attributes or {"true", "complete", "checkbox-on"} & {*states}
        if not _SWITCH.search(_names(node)):
            found[node.mem_id] = "yes" if is_on else "no"
    return found


def pictured(cell: LexborNode, ticked: dict[int, str], unread: set[int]) -> str:
    """The words for a cell that holds only pictures, icons or ticks. Empty for any other."""
    words, stack = [], [children(cell)]
    while stack:
        if (node := next(stack[-1], None)) is None:
            stack.pop()
        elif node.tag == "-text":
            if (text := (node.text_content or "").strip().rstrip("\ufe0f")) and text not in _SIGNS:
                return ""
            words.append(text)
        elif node.tag == "table" or (node.tag == "img" and picture_text(node).strip()):
            return ""
        elif node.tag == "svg" or (node.tag != "-comment" and node.mem_id not in unread):
            if node.tag == "a" and "accesskey" in node.attributes:  # an arrow to the next page
                continue
            words.append(label := ticked.get(node.mem_id) or _label(node))
            if not label and node.tag != "svg":
                stack.append(children(node))
    return " ".join(_SIGNS.get(word, word) for word in words if word)


def _label(node: LexborNode) -> str:
    if node.tag != "svg" and node.child:
        return ""
    if node.tag == "svg" and (title := node.css_first("title")):
        return title.text()
    label = next(filter(None, map(node.attributes.get, _LABELS)), "")
    if not label and (icon := _ICON.search(attribute(node, "class"))):
        return "yes" if icon[1] else "no"
    return "" if _FILE_NAME.fullmatch(label) else label.strip()


def cents(text: str, before: str, is_in_price: bool) -> str:
    """ ".99" for a raised "99" after "$24". Low numbers are more often powers or footnote marks."""
    digits, amount = re.fullmatch(r"\s*[.,]?(\d\d)\s*", text), _AMOUNT.search(before)
    if digits and amount and (is_in_price or (amount[1] and not 0 < int(digits[1]) < 25)):
        return digits[1] if amount[2] else "." + digits[1]
    return ""


def raised_or_lowered(node: LexborNode, is_raised: bool, before: str, is_nested: bool) -> Steps:
    """An exponent or an index that follows the character `before`. It never runs into a number."""
    text = "()" if is_nested else node.text().strip()
    follows_number = before.isdecimal()
    is_spelling = _ABBREVIATION.fullmatch(text) or (follows_number and _ORDINAL.fullmatch(text))
    if is_raised and _NUMBER.fullmatch(text):
        yield node.text().translate(_RAISED)
    elif not is_raised and text.isdecimal():  # H2O, but 101₂ and a fraction's ₂
        yield node.text().translate(_LOWERED if follows_number or before in "/\u2044" else {})
    elif before.isspace() or is_spelling or not (is_nested or any(map(str.isalnum, text))):
        yield from children(node)
    else:
        yield "^" if is_raised else "_"
        yield from _in_brackets(children(node), not text.isalnum())
    yield APART


def picture_text(node: LexborNode) -> str:
    """The text of an <img> that stands for some."""
    classes = (attribute(element, "class") for element in (node, node.parent) if element)
    return tex(attribute(node, "alt")) if any(map(_PICTURE_OF_TEXT.search, classes)) else " "


def wrapped_formula(node: LexborNode) -> Steps:
    """One copy of the formula that a wrapper holds several times."""
    if formula := node.css_first("math"):
        yield formula
    elif image := node.css_first("img[alt], [data-alt]"):
        yield tex(attribute(image, "alt") or attribute(image, "data-alt"))
    else:
        yield from children(node)


def tex(source: str) -> str:
    styled = _STYLE.fullmatch(source := source.strip())
    return (styled[1] if styled else source).strip("$") or " "


def mathml(node: LexborNode) -> Steps:
    name, parts = node.tag or "", child_elements(node)
    if name in _UNSEEN:
        return
    if not parts:
        text = node.text().translate(_INVISIBLE)
        text = text if name == "mtext" or text == " " else text.strip()
        is_apart = name == "mspace" or (len(text) > 1 and text.isalpha())  # sin x
        yield APART
        yield f" {text} " if is_apart else text or tex(attribute(node, "alttext")).strip()
    elif name in _TOKENS:
        yield from children(node)
    elif name == "msup" and len(parts) == 2 and (power := _number(parts[1])):
        yield from (parts[0], power.translate(_RAISED))
    elif name in _JOINED:
        signs = _JOINED[name].ljust(len(parts))
        for sign, part in zip(("", *signs), parts, strict=False):
            yield sign
            yield from _in_brackets(iter([part]), bool(sign or name == "mfrac") and _is_long(part))
    elif name == "msqrt":
        yield "√"
        yield from _in_brackets(iter(parts), len(parts) > 1 or _is_long(parts[0]))
    elif name == "mroot":
        for index in parts[1:]:
            yield from (APART, (_number(index) or "").translate(_RAISED) or index)
        yield "√"
        yield from _in_brackets(iter(parts[:1]), _is_long(parts[0]))
    else:
        between = _BETWEEN.get(name, "")
        steps = [step for part in parts for step in (between, part)][1:]
        apart = " " if attribute(node, "display") == "block" else ""
        yield apart
        yield from _in_brackets(iter(steps), name == "mfenced")
        yield apart


def _innermost(node: LexborNode) -> LexborNode:
    while node.tag in ("mrow", "mstyle") and len(parts := child_elements(node)) == 1:
        node = parts[0]
    return node


def _number(node: LexborNode) -> str | None:
    inner = _innermost(node)
    return text if inner.tag == "mn" and _NUMBER.fullmatch(text := inner.text().strip()) else None


def _is_long(node: LexborNode) -> bool:
    return _innermost(node).tag not in _TOKENS


def _in_brackets(steps: Steps, is_needed: bool) -> Steps:
    return itertools.chain(["("], steps, [")"]) if is_needed else steps
