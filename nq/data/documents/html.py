"""HTML to a Document."""

import collections
import itertools
import re
from collections.abc import Iterator

from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError

from nq.data.documents import limits
from nq.data.documents.document import Document, DocumentBuilder
from nq.data.documents.elements import (
    APART,
    BLOCKS,
    FORMULA_WRAPPERS,
    MATHML,
    Steps,
    ancestor_ids,
    attribute,
    child_elements,
    children,
    left_out,
    main_elements,
    mathml,
    picture_text,
    raised_or_lowered,
    tex,
    wrapped_formula,
)
from nq.system.errors import NqError

_KEPT = {name.lower(): name for name in ("P", "Ul", "Ol", "Dl", "Li", "Dd", "Dt")}
_KEPT |= {f"h{level}": f"H{level}" for level in range(1, 7)}
_BLOCK_STYLE = re.compile(r"(^|;)\s*display\s*:\s*(block|flex|grid|list-item)", re.IGNORECASE)
_RAISED_STYLE = re.compile(r"vertical-align\s*:\s*(super|sub)\b", re.IGNORECASE)
_CLASS_RULE = re.compile(r"(?:^|[{}])\s*\.([\w-]+)\s*\{([^{}]*)")
# In XHTML these are empty. An HTML parser would take the rest of the page for their content.
_SELF_CLOSED = re.compile(r"<(title|script|style|textarea|iframe)(\s[^<>]*)?/>", re.IGNORECASE)
_MANY_OPTIONS = 1000
# Tags that stay in a table, with text after them that belongs to no cell
_BEFORE_STRAY_TEXT = re.compile(
    r"(?:</?(?:tr|tbody|thead|tfoot|colgroup|col|form|input|head|body|html)\b[^<>]*>|-->"
    r"|</(?:td|th|caption|script|style|template)\s*>)"
    r"(?=(?:\s|</(?!table)[^<>]{0,50}>){0,1000}(?:[^\s<]|<[^a-z/!?]))",
    re.IGNORECASE,
)
_MANY_STRAY_TEXTS = 200
_AROUND = {"a": APART, "button": " ", "label": " ", "del": "~~", "s": "~~", "strike": "~~"}
_BLANK_LINE = re.compile(r"\n[^\S\n]*\n")
_LONGEST_LISTING = 2000  # characters; a longer <pre> is taken for a text with paragraphs
_MOST_COLUMNS = 1000  # that a cell spans, as in a browser

# Each alternative may run to the end of the page, so that none is scanned twice.
_TAG = re.compile(
    r"<!--.*?(?:-->|\Z)|<(script|style|textarea|title)[\s>].*?(?:</\1|\Z)"
    r"|<(/?)([a-z][^\s/>]*)[^>]*",
    re.IGNORECASE | re.DOTALL,
)
_NEVER_OPEN = re.compile(
    "area|base|basefont|body|br|col|embed|frame|head|hr|html|img|input|link|meta|param|source"
    "|track|wbr"
)
_REOPENED = re.compile("b|big|code|em|font|i|nobr|s|small|strike|strong|tt|u")
_CELLS = ("td", "th")
_HEADINGS = tuple(f"h{level}" for level in range(1, 7))
# A start tag ends these, if one is the innermost block.
_ENDS = dict.fromkeys(BLOCKS, ("p",)) | {
    "li": ("p", "li"),
    **dict.fromkeys(("dd", "dt"), ("p", "dd", "dt")),
    **dict.fromkeys(_CELLS, ("p", *_CELLS)),
    "tr": ("p", *_CELLS, "tr"),
    "tbody": ("p", *_CELLS, "tr", "tbody"),
    **dict.fromkeys(_HEADINGS, ("p", *_HEADINGS)),
}
_ENDS_ITS_LIKE = ("a", "option", "optgroup", "rp", "rt")
_MOST_ALIKE = 3  # of the formatting tags that the parser opens again in each later block


def from_html(html: str) -> Document:
    html = _SELF_CLOSED.sub(r"<\1\2></\1>", html)
    if html.count("<option") > _MANY_OPTIONS:  # lexbor is quadratic in them, and none is read.
        html = html.replace("<option", "<wbr")
    # lexbor moves such text before its table, and copies all of it again for each new part,
    # unless an element stands between the parts.
    parted, strays = _BEFORE_STRAY_TEXT.subn(r"\g<0><wbr>", html)
    html = parted if strays > _MANY_STRAY_TEXTS else html
    _check_size(html)
    try:
        tree, builder = LexborHTMLParser(html), DocumentBuilder()
    except SelectolaxError:  # Any HTML is legal, so the parser ran out of memory.
        raise NqError("takes more memory to parse than there is; split it") from None
    if tree.body:
        if not tree.css_first("h1") and (title := tree.css_first("head > title")):
            builder.open("H1")
            builder.add_text(title.text())
            builder.close()
        _Reader(tree, tree.body, builder).read(main_elements(tree.body))
    return builder.finish()


class _Reader:
    """Each element is a generator of steps, and not a call, since pages nest deeply."""

    def __init__(self, tree: LexborHTMLParser, body: LexborNode, builder: DocumentBuilder) -> None:
        self._builder = builder
        self._left_out = left_out(tree, body)
        self._formulas = {node.mem_id for node in body.css(FORMULA_WRAPPERS)}
        self._scripts = _scripts(tree, body)
        self._with_scripts = ancestor_ids(node for node, _ in self._scripts.values())
        self._with_headings = ancestor_ids(body.css("h1, h2"))
        self._with_header_cells = ancestor_ids(body.css("th"))
        self._with_paragraphs = ancestor_ids(body.css("p"))
        self._with_prose = ancestor_ids(body.css("p + p + p + p, table"))
        self._last = " "  # the last character read
        self._follows_break = self._is_apart = False

    def read(self, roots: list[LexborNode]) -> None:
        stack: list[Steps] = [iter(roots)]
        elements = 0
        while stack:
            if (step := next(stack[-1], None)) is None:
                stack.pop()
            elif isinstance(step, str):
                self._add(step)
            elif step.tag == "-text":
                self._add(step.text_content or "")
            elif step.mem_id not in self._left_out:
                # A cell is read again for each row that it spans.
                limits.check(elements := elements + 1, limits.HTML_TAGS, "elements or more")
                stack.append(self._steps(step))

    def _add(self, text: str) -> None:
        if text == APART:
            self._is_apart = self._last.isdecimal()
        elif text:
            needs_space = self._is_apart and text[0].isdecimal()
            self._builder.add_text(" " + text if needs_space else text)
            self._is_apart = False
            self._last = text[-1]
            self._follows_break &= text.isspace()

    def _steps(self, node: LexborNode) -> Steps:
        name = node.tag or ""
        if name in _KEPT:
            return self._within(_KEPT[name], children(node))
        if name == "table" and not self._is_for_layout(node):
            return self._within("Table", self._rows(node))
        if name == "br":
            return self._line_break()
        if name == "img":
            return iter([picture_text(node)])
        if name == "script":
            return iter([f" {tex(node.text())} "])
        if node.mem_id in self._scripts:
            _, is_raised = self._scripts[node.mem_id]
            return raised_or_lowered(node, is_raised, self._last, node.mem_id in self._with_scripts)
        if node.mem_id in self._formulas:
            return wrapped_formula(node)
        if name in MATHML:
            return mathml(node)
        if name == "pre" and not self._builder.is_inside_tag and not child_elements(node):
            return self._block(self._listing(node.text()))
        if name in BLOCKS or _BLOCK_STYLE.search(attribute(node, "style")):
            return self._block(children(node))
        if name in _AROUND and node.child:
            return itertools.chain([_AROUND[name]], children(node), [_AROUND[name]])
        if (kind := attribute(node, "class")) in ("lineno", "linenos"):
            return itertools.chain(children(node), [" "])
        if kind == "classifier":  # Sphinx's style sheet puts a colon here.
            self._add(": ")
        # A style sheet may make blocks of custom elements, so two neighbours stay two words.
        if "-" in name and (before := node.prev) and before.tag == name:
            self._add(" ")
        return children(node)

    def _within(self, name: str, steps: Steps, attributes: str = "") -> Steps:
        self._builder.open(name, attributes)
        self._last, self._follows_break = " ", False
        yield from steps
        self._builder.close()
        self._last, self._follows_break = " ", False

    def _block(self, steps: Steps) -> Steps:
        self._end_block()
        yield from steps
        self._end_block()

    def _end_block(self) -> None:
        self._add(" ")
        if not self._builder.is_inside_tag:
            self._builder.end_block()

    def _line_break(self) -> Steps:
        """Two in a row are how many pages separate their paragraphs."""
        if self._follows_break:
            self._builder.end_paragraph()
        yield " "
        self._follows_break = True

    def _listing(self, text: str) -> Steps:
        parts = _BLANK_LINE.split(text) if len(text) > _LONGEST_LISTING else [text]
        for part in parts:
            yield part
            self._end_block()

    def _is_for_layout(self, table: LexborNode) -> bool:
        """Word processors put a paragraph in each cell of a real table, and mark no header."""
        key = table.mem_id
        if attribute(table, "role") in ("presentation", "none") or key in self._with_headings:
            return True
        if key in self._with_header_cells or key not in self._with_paragraphs:
            return False
        rows = [row for group in child_elements(table) for row in child_elements(group)]
        return key in self._with_prose or sum(len(child_elements(row)) > 1 for row in rows) < 2

    def _rows(self, table: LexborNode) -> Steps:
        for group in self._parts(table):
            if group.tag not in ("thead", "tbody", "tfoot"):
                yield group
                continue
            spanning: dict[int, tuple[LexborNode, int]] = {}  # by column, with the rows it has left
            for row in self._parts(group):
                yield from self._within("Tr", self._cells(row, spanning))

    def _cells(self, row: LexborNode, spanning: dict[int, tuple[LexborNode, int]]) -> Steps:
        """A cell stands in every row that it spans, so that each row can be read alone."""
        own, column, above = self._parts(row), 0, spanning.copy()
        last = max(above, default=-1)
        spanning.clear()
        while True:
            cell: LexborNode | None
            cell, rows = above.get(column) or (next(own, None), None)
            if cell is None and column > last:
                return
            if cell is None:
                yield from self._within("Td", iter(()))
                column += 1
                continue
            rows = _count(cell, "rowspan") if rows is None else rows
            if rows != 1:  # 0 is to the end of the group
                spanning[column] = (cell, rows - 1)
            columns = min(_MOST_COLUMNS, max(1, _count(cell, "colspan")))
            name = "Th" if cell.tag == "th" else "Td"
            attributes = f'_colspan="{columns}"' if columns > 1 else ""
            yield from self._within(name, children(cell), attributes)
            column += columns

    def _parts(self, node: LexborNode) -> Iterator[LexborNode]:
        return (part for part in child_elements(node) if part.mem_id not in self._left_out)


def _scripts(tree: LexborHTMLParser, body: LexborNode) -> dict[int, tuple[LexborNode, bool]]:
    """Exponents and indices, and whether each is raised. Word processors make them with styles."""
    rules = (rule for style in tree.css("style") for rule in _CLASS_RULE.findall(style.text()))
    classes = {name: rule for name, rule in rules if _RAISED_STYLE.search(rule)}
    found = {node.mem_id: (node, node.tag == "sup") for node in body.css("sup, sub")}
    for node in body.css("span[style], span[class]" if classes else "span[style]"):
        styles = (classes.get(name, "") for name in attribute(node, "class").split())
        if style := _RAISED_STYLE.search(";".join([attribute(node, "style"), *styles])):
            found[node.mem_id] = (node, style[1].lower() == "super")
    return found


def _count(cell: LexborNode, name: str) -> int:
    digits = re.match(r"\s*([0-9]{1,9})", attribute(cell, name))  # A browser reads "2;" as 2.
    return int(digits[1]) if digits else 1


def _check_size(html: str) -> None:
    """Refuses, before it is parsed, a page with too many tags or too deep a nest of them."""
    limits.check(count := html.count("<"), limits.HTML_TAGS, "tags")
    if count <= limits.HTML_NESTING:
        return
    elements = _OpenElements()
    for match in _TAG.finditer(html):
        if not match[3] or _NEVER_OPEN.fullmatch(name := match[3].lower()):
            continue
        if match[2]:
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
