"""HTML's source before it is parsed: mended where the parser would lose text, and checked."""

import collections
import html as entities
import re

from nq.data.documents import limits
from nq.data.documents.elements import BLOCKS, HEADINGS

# In XHTML these are empty. An HTML parser would take the rest of the page for their content.
_SELF_CLOSED = re.compile(
    r"<(title|script|style|textarea|iframe|time|(?:ac|ri):[\w-]+)(\s[^<>]*)?/>", re.IGNORECASE
)
# To an HTML parser it is a comment. Confluence keeps its listings in it.
_CDATA = re.compile(r"(<(?:ac:[\w-]+|pre|code)>\s*)<!\[CDATA\[(.*?)(?:]]>(?!<!\[)|\Z)", re.DOTALL)
_NOSCRIPT = re.compile(
    r"<noscript\b[^<>]*>((?:(?!</?noscript).){0,2000})</noscript>", re.IGNORECASE | re.DOTALL
)
_ASKS_FOR_SCRIPTS = re.compile(
    r"(?=.*\b(java ?script|script(s|ing)?|js)\b)"
    r"(?=.*(abl(e|ing)|a[ck]tiv|requir|need|support|without|browser|turn)).{0,300}",
    re.IGNORECASE,
)
_TEMPLATE = re.compile(r"<(/?)template(\s[^<>]*)?>", re.IGNORECASE)
_MANY_OPTIONS = 1000
# Tags that stay in a table, with text after them that belongs to no cell
_BEFORE_STRAY_TEXT = re.compile(
    r"(?:</?(?:tr|tbody|thead|tfoot|colgroup|col|form|input|head|body|html)\b[^<>]*>|-->"
    r"|</(?:td|th|caption|script|style|template)\s*>)"
    r"(?=(?:\s|</(?!table)[^<>]{0,50}>){0,1000}(?:[^\s<]|<[^a-z/!?]))",
    re.IGNORECASE,
)
_MANY_STRAY_TEXTS = 200

# Each alternative may run to the end of the page, so that none is scanned twice.
_TAG = re.compile(
    r"<!--.*?(?:-->|\Z)|<(script|style|textarea|title)[\s>].*?(?:</\1|\Z)"
    r"|<(a|b|code|i|li|span|td|th)(?:\s[^<>]*)?>[^<]*</\2>"  # Most elements, and they nest nothing.
    r"|<(?P<ends>/?)(?P<name>[a-z][^\s/>]*)[^>]*",
    re.IGNORECASE | re.DOTALL,
)
_NEVER_OPEN = re.compile(
    "area|base|basefont|body|br|col|embed|frame|head|hr|html|img|input|link|meta|param|source"
    "|track|wbr"
)
_REOPENED = re.compile("b|big|code|em|font|i|nobr|s|small|strike|strong|tt|u")
_CELLS = ("td", "th")
# A start tag ends these, if one is the innermost block.
_ENDS = dict.fromkeys(BLOCKS, ("p",)) | {
    "li": ("p", "li"),
    **dict.fromkeys(("dd", "dt"), ("p", "dd", "dt")),
    **dict.fromkeys(_CELLS, ("p", *_CELLS)),
    "tr": ("p", *_CELLS, "tr"),
    "tbody": ("p", *_CELLS, "tr", "tbody"),
    **dict.fromkeys(HEADINGS, ("p", *HEADINGS)),
}
_ENDS_ITS_LIKE = ("a", "option", "optgroup", "rp", "rt")
_MOST_ALIKE = 3  # of the formatting tags that the parser opens again in each later block


def prepared(html: str) -> str:
    html = _CDATA.sub(
        lambda data: data[1] + entities.escape(data[2].replace("]]><![CDATA[", "")), html
    )
    html = _with_shadow_roots(_NOSCRIPT.sub(_unless_notice, html))
    html = _SELF_CLOSED.sub(r"<\1\2></\1>", html)
    if html.count("<option") > _MANY_OPTIONS:  # lexbor is quadratic in them, and none is read.
        html = html.replace("<option", "<wbr")
    # lexbor moves such text before its table, and copies all of it again for each new part,
    # unless an element stands between the parts.
    parted, strays = _BEFORE_STRAY_TEXT.subn(r"\g<0><wbr>", html)
    html = parted if strays > _MANY_STRAY_TEXTS else html
    _check_size(html)
    return html


def _unless_notice(noscript: re.Match[str]) -> str:
    """No script runs here, so a <noscript> is read, unless it only asks for scripts."""
    text = " ".join(re.sub("<[^<>]*>", " ", noscript[1]).split())
    return noscript[0] if text and not _ASKS_FOR_SCRIPTS.fullmatch(text) else ""


def _with_shadow_roots(html: str) -> str:
    """The parser hides a <template>'s content. A <marquee> also ends the tags left open in it."""
    names: list[str] = []

    def renamed(tag: re.Match[str]) -> str:
        if tag[1]:
            return f"</{names.pop()}>" if names else tag[0]
        names.append("marquee" if "shadowroot" in tag[0].lower() else "template")
        return "<marquee>" if names[-1] == "marquee" else tag[0]

    return _TEMPLATE.sub(renamed, html)


def _check_size(html: str) -> None:
    """Refuses, before it is parsed, a page with too many tags or too deep a nest of them."""
    limits.check(count := html.count("<"), limits.HTML_TAGS, "tags")
    if count <= limits.HTML_NESTING:
        return
    elements = _OpenElements()
    for match in _TAG.finditer(html):
        if not match["name"] or _NEVER_OPEN.fullmatch(name := match["name"].lower()):
            continue
        if match["ends"]:
            elements.end(name)
        else:
            elements.start(name, match[0])
            limits.check(elements.depth, limits.HTML_NESTING, "levels of nested tags or more")


class _OpenElements:
    """A rough copy of the parser's stack, which knows the end tags that pages leave out."""

    def __init__(self) -> None:
        self._stack: list[tuple[str, str]] = []  # name, start tag
        self._places: dict[str, list[int]] = collections.defaultdict(list)  # in the stack
        self._blocks: list[int] = []
        self._unclosed: dict[str, collections.Counter] = collections.defaultdict(
            collections.Counter
        )
        self.depth = 0

    def start(self, name: str, tag: str) -> None:
        if tag.endswith("/") and (name == "svg" or self._places["svg"] or self._places["math"]):
            return
        while self._blocks and self._stack[self._blocks[-1]][0] in _ENDS.get(name, ()):
            self._close_from(self._blocks[-1])
        if name in _ENDS_ITS_LIKE:
            self.end(name)
        if name in BLOCKS:
            self._blocks.append(len(self._stack))
        self._places[name].append(len(self._stack))
        self._stack.append((name, tag))
        self.depth += 1

    def end(self, name: str) -> None:
        places = self._places[name]
        # An inline element's end tag does not reach out of a block.
        if places and (name in BLOCKS or not self._blocks or places[-1] > self._blocks[-1]):
            self._close_from(places[-1])
        elif unclosed := self._unclosed[name]:
            self.depth -= unclosed.popitem()[1]

    def _close_from(self, place: int) -> None:
        forgets = self._stack[place][0] in (*_CELLS, "tr", "table")
        while len(self._stack) > place:
            name, tag = self._stack.pop()
            self._places[name].pop()
            if name in BLOCKS:
                self._blocks.pop()
            is_reopened = len(self._stack) > place and not forgets and _REOPENED.fullmatch(name)
            if is_reopened and self._unclosed[name][tag] < _MOST_ALIKE:
                self._unclosed[name][tag] += 1
            else:
                self.depth -= 1
