"""HTML to a Document."""

import collections
import itertools
import re

from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError

from nq.data.documents import elements, html_lists, html_source, limits
from nq.data.documents.document import Document, DocumentBuilder
from nq.data.documents.elements import APART, Steps, ancestor_ids, attribute, children, ids
from nq.data.documents.html_tables import Cells, Tables
from nq.system.errors import NqError

_KEPT = {name.lower(): name for name in ("P", "Ul", "Ol", "Dl", "Li", "Dd", "Dt")}
_KEPT |= {name: name.upper() for name in elements.HEADINGS}
_KEPT |= {"ac:task-list": "Ul", "ac:task": "Li"}  # Confluence's
_BLOCKS = elements.BLOCKS | {"ac:plain-text-body", "ac:rich-text-body"}
_AROUND = {"a": APART, "button": " ", "label": " ", "ac:parameter": " "}
_EMPTY_WITH_TEXT = r"time:empty, ri\:page:only-child"  # a date, or Confluence's link to a page
_NOTES = ":is(span, small):is(.sidenote, .marginnote, .margin-note, [role=note])"
_TASK = re.compile(r"^\s*\[([ xX])\](?=\s)")  # as Markdown writes a checkbox
_BLANK_LINE = re.compile(r"\n[^\S\n]*\n")
_LONGEST_LISTING = 2000  # characters; a longer <pre> is taken for a text with paragraphs
_LONGEST_AMOUNT = 20  # characters


def from_html(html: str) -> Document:
    return Reader.document(html, DocumentBuilder())


class Reader:
    """Each element is a generator of steps, and not a call, since pages nest deeply."""

    @classmethod
    def document(cls, html: str, builder: DocumentBuilder) -> Document:
        try:
            tree = LexborHTMLParser(html_source.prepared(html))
        except SelectolaxError:  # Any HTML is legal, so the parser ran out of memory.
            raise NqError("takes more memory to parse than there is; split it") from None
        if tree.body:
            if not tree.css_first("h1") and (title := tree.css_first("head > title")):
                builder.open("H1")
                builder.add_text(title.text())
                builder.close()
            cls(tree, tree.body, builder).read(elements.main_elements(tree.body))
        return builder.finish()

    def __init__(self, tree: LexborHTMLParser, body: LexborNode, builder: DocumentBuilder) -> None:
        self._builder = builder
        self._left_out = elements.furniture(tree, body) | elements.ornaments(body)
        self._styles = elements.Styles(tree, body)
        self._tables = Tables(body, self._left_out)
        self._ticks = elements.ticks(body)
        self._stand_ins = {key: f" ({word}) " for key, word in self._ticks.items()} | {
            node.mem_id: attribute(node, "datetime") or attribute(node, "ri:content-title")
            for node in body.css(_EMPTY_WITH_TEXT)
        }
        self._numbers = html_lists.item_numbers(body, self._left_out)
        runs = html_lists.word_lists(body, self._left_out)
        self._word_lists = {run[0].mem_id: run for run in runs}
        self._left_out |= ids(item for run in runs for item in run[1:])  # The first reads them all.
        self._formulas = ids(body.css(elements.FORMULA_WRAPPERS))
        self._classifiers = ids(body.css("[class=classifier]"))
        self._notes = ids(body.css(_NOTES))
        self._cents = ids(body.css(".cents, [class*=price i] sup, [class*=price-fraction]"))
        self._code = ids(body.css("[class*=highlight] pre")) | ancestor_ids(body.css("pre > code"))
        self._waiting_notes: list[LexborNode] = []
        self._last = " "  # the last characters read
        self._item_start: str | None = None  # an item's number, which waits for its first word
        self._follows_break = self._is_apart = self._is_in_column = self._is_in_long_pre = False
        self._is_struck = self._strike_is_open = self._follows_strike = False

    def read(self, roots: list[LexborNode]) -> None:
        stack: list[Steps] = [iter(roots)]
        count = 0
        while stack:
            if (step := next(stack[-1], None)) is None:
                stack.pop()
            elif isinstance(step, str):
                self._add(step)
            elif step.tag == "-text":
                if self._is_in_long_pre:
                    stack.append(self._paragraphs(step.text_content or ""))
                else:
                    self._add(step.text_content or "")
            elif (key := step.mem_id) in self._word_lists:
                stack.append(self._word_list(collections.deque(self._word_lists[key]), 0))
            elif key not in self._left_out:
                # A cell is read again for each row that it spans.
                limits.check(count := count + 1, limits.HTML_TAGS, "elements or more")
                stack.append(self._styled(step, self._steps(step)))

    def _add(self, text: str) -> None:
        if text == APART:
            self._is_apart = self._last[-1].isdecimal()
        elif text:
            if not text.isspace():
                text, self._follows_break = self._with_marks(text), False
            self._builder.add_text(text)
            self._is_apart = self._follows_strike = False
            self._last = (self._last + text)[-_LONGEST_AMOUNT:]

    def _with_marks(self, text: str) -> str:
        """With what had to wait for a word, so that an empty element stays empty."""
        if self._is_struck and not self._strike_is_open:
            space = " " if text[0].isspace() or self._last[-1].isalnum() else ""
            text, self._strike_is_open = f"{space}~~{text.lstrip()}", True
        if (number := self._item_start) is not None:
            text = _TASK.sub(lambda box: "(no)" if box[1] == " " else "(yes)", text)
            text = text if text.lstrip().startswith(number) else number + text
            self._item_start = None
        is_apart = self._follows_strike and (text[0].isalnum() or text[0] in "~$£€")
        return " " + text if is_apart or (self._is_apart and text[0].isdecimal()) else text

    def _styled(self, node: LexborNode, steps: Steps) -> Steps:
        return self._struck(steps) if node.mem_id in self._styles.struck else steps

    def _struck(self, steps: Steps) -> Steps:
        was_struck, self._is_struck = self._is_struck, True
        yield from steps
        self._is_struck = was_struck
        if not was_struck:
            self._end_strike()

    def _end_strike(self) -> None:
        """Also at the end of a block, so that each has its own pair of marks."""
        if self._strike_is_open:
            self._builder.add_text("~~")
            self._strike_is_open, self._follows_strike = False, True

    def _steps(self, node: LexborNode) -> Steps:
        name, key = node.tag or "", node.mem_id
        if name in elements.HEADINGS and self._is_in_column:  # It heads no part of the page.
            return self._block(children(node))
        if name == "li":
            return self._within("Li", self._item(node))
        if name in _KEPT:
            return self._within(_KEPT[name], children(node))
        if self._tables.holds_data(node):
            return self._within("Table", self._rows(node))
        if name == "br":
            return self._line_break()
        if name == "img":
            return iter([elements.picture_text(node)])
        if name == "script":
            return iter([f" {elements.tex(node.text())} "])
        if key in self._stand_ins:
            return iter([self._stand_ins[key]])
        if key in self._notes:
            self._waiting_notes.append(node)
            return iter([APART])
        is_raised, is_nested = self._styles.scripts.get(key), key in self._styles.with_scripts
        may_be_cents = (is_raised or key in self._cents) and not is_nested
        if may_be_cents and (cents := elements.cents(node.text(), self._last, key in self._cents)):
            return iter([cents, APART])
        if is_raised is not None:
            return elements.raised_or_lowered(node, is_raised, self._last[-1], is_nested)
        if key in self._formulas:
            return elements.wrapped_formula(node)
        if name in elements.MATHML:
            return elements.mathml(node)
        if name == "pre" and not self._builder.is_inside_tag and not self._is_in_long_pre:
            return self._block(self._listing(node))
        if name in _BLOCKS or key in self._styles.blocks:
            return self._block(children(node))
        # A style sheet may make blocks of custom elements, so two neighbours stay two words.
        if (before := node.prev) and before.tag == name:
            boxes = self._styles.boxes
            if "-" in name or key in boxes or before.mem_id in boxes:
                self._add(" ")
        if name in _AROUND and node.child:
            return itertools.chain([_AROUND[name]], children(node), [_AROUND[name]])
        if key in self._classifiers:  # Sphinx's style sheet puts a colon here.
            self._add(": ")
        return children(node)

    def _within(self, name: str, steps: Steps, attributes: str = "") -> Steps:
        self._end_strike()
        if self._waiting_notes:
            yield from self._read_notes()
        if self._item_start and name in ("Table", "Ul", "Ol", "Dl"):
            self._builder.add_text(self._item_start)
            self._item_start = None
        self._builder.open(name, attributes)
        self._last, self._follows_break = " ", False
        yield from steps
        self._end_strike()
        self._builder.close()
        self._last, self._follows_break = " ", False

    def _block(self, steps: Steps) -> Steps:
        self._end_block()
        if self._waiting_notes:
            yield from self._read_notes()
        yield from steps
        self._end_block()
        if self._waiting_notes:
            yield from self._read_notes()

    def _end_block(self) -> None:
        self._end_strike()
        self._add(" ")
        if not self._builder.is_inside_tag:
            self._builder.end_block()

    def _read_notes(self) -> Steps:
        """A note in the margin follows the passage that it stands beside."""
        if not self._builder.is_inside_tag:
            notes, self._waiting_notes = self._waiting_notes, []
            for note in notes:
                yield from self._block(children(note))

    def _line_break(self) -> Steps:
        """Two in a row are how many pages separate their paragraphs."""
        if self._follows_break:
            self._end_strike()
            self._builder.end_paragraph()
        yield " "
        self._follows_break = True

    def _listing(self, node: LexborNode) -> Steps:
        """Code that is marked up as such stays whole."""
        is_code = node.mem_id in self._code and elements.child_elements(node)
        self._is_in_long_pre = not is_code and len(node.text()) > _LONGEST_LISTING
        yield from children(node)
        self._is_in_long_pre = False

    def _paragraphs(self, text: str) -> Steps:
        for number, part in enumerate(_BLANK_LINE.split(text)):
            if number:
                self._end_block()
            yield part

    def _item(self, node: LexborNode) -> Steps:
        self._item_start = self._numbers.get(node.mem_id, "")
        yield from children(node)
        self._item_start = None

    def _word_list(self, items: collections.deque[LexborNode], outer_level: int) -> Steps:
        """Takes the items that lie deeper than the outer level."""

        def steps() -> Steps:
            while items and (level := html_lists.word_level(items[0])) > outer_level:
                item = items.popleft()
                own = self._styled(item, children(item))
                yield from self._within("Li", itertools.chain(own, self._word_list(items, level)))

        return self._within("Ul", steps())

    def _rows(self, table: LexborNode) -> Steps:
        for row, cells in self._tables.rows(table):
            if cells is None:
                yield row
            else:
                yield from self._styled(row, self._within("Tr", self._cells(cells)))

    def _cells(self, cells: Cells) -> Steps:
        """In a cell that is a whole row, a heading may be the page's, and a picture is ornament."""
        was_in_column = self._is_in_column
        for cell, columns in cells:
            if cell is None:
                yield from self._within("Td", iter(()))
                continue
            self._is_in_column = cell.mem_id not in self._tables.whole_rows
            words = self._is_in_column and elements.pictured(cell, self._ticks, self._left_out)
            steps = self._styled(cell, iter([words]) if words else children(cell))
            attributes = f'_colspan="{columns}"' if columns > 1 else ""
            name = "Th" if self._tables.is_header(cell) else "Td"
            yield from self._within(name, steps, attributes)
        self._is_in_column = was_in_column
