"""Pages as nq 0.2.0 read them, for the answers and trainings that it stored by word index.

These are today's readers without the later rules. A stored answer has its page's checksum, so the
rare page that comes out otherwise is noticed.
"""

import functools
import itertools

from selectolax.lexbor import LexborHTMLParser, LexborNode

from nq.data.documents import elements, html, markdown, plain_text, saved_page
from nq.data.documents.document import ANY_WORD, Document, DocumentBuilder
from nq.data.documents.elements import Steps, ancestor_ids, attribute, child_elements, children
from nq.data.documents.html_tables import Cells, Tables


def read_page(path: str) -> Document:
    read, text = saved_page.reader_and_text(path)
    if isinstance(text, bytes):  # It refused these formats.
        return read(text)
    if isinstance(read, functools.partial):
        return _from_html(markdown.as_html(text))
    return _from_html(text) if read is html.from_html else from_text(text)


def from_text(text: str) -> Document:
    builder = _builder()
    for lines in plain_text.paragraphs(text.splitlines()):
        builder.add_text("\n".join(lines))
        builder.end_block()
    return builder.finish()


def _builder() -> DocumentBuilder:
    return DocumentBuilder(ANY_WORD.finditer, lambda words, shown: {})


def _from_html(text: str) -> Document:
    return _Reader.document(text, _builder())


class _Reader(html.Reader):
    def __init__(self, tree: LexborHTMLParser, body: LexborNode, builder: DocumentBuilder) -> None:
        super().__init__(tree, body, builder)
        self._left_out = elements.furniture(tree, body) | elements.ids(body.css("noscript"))
        self._tables = _Tables(body, self._left_out)
        self._stand_ins, self._word_lists = {}, {}
        self._notes = self._cents = self._styles.struck = self._styles.boxes = set()

    def _steps(self, node: LexborNode) -> Steps:
        if node.tag == "li":
            return self._within("Li", children(node))
        if node.tag == "pre" and child_elements(node):
            return self._block(children(node))
        if node.tag in ("del", "s", "strike") and node.child:
            return itertools.chain(["~~"], children(node), ["~~"])
        if node.tag == "span" and attribute(node, "class") in ("lineno", "linenos"):
            return itertools.chain(children(node), [" "])
        return super()._steps(node)

    def _cells(self, cells: Cells) -> Steps:
        for cell, columns in cells:
            name = "Th" if cell and cell.tag == "th" else "Td"
            attributes = f'_colspan="{columns}"' if columns > 1 else ""
            yield from self._within(name, children(cell) if cell else iter(()), attributes)


class _Tables(Tables):
    def __init__(self, body: LexborNode, left_out: set[int]) -> None:
        super().__init__(body, left_out)
        self._with_header_cells = ancestor_ids(body.css("th"))
        self._with_prose = ancestor_ids(body.css("p + p + p + p, table"))

    def holds_data(self, node: LexborNode) -> bool:
        key = node.mem_id
        if node.tag != "table" or key in self._with_titles:
            return False
        if attribute(node, "role") in ("presentation", "none"):
            return False
        if key in self._with_header_cells or key not in self._with_paragraphs:
            return True
        rows = [row for group in child_elements(node) for row in child_elements(group)]
        return key not in self._with_prose and sum(len(child_elements(row)) > 1 for row in rows) > 1
