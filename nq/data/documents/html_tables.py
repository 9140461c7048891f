"""A web page's tables: which only lay out the page, and the rows and cells of the others."""

import itertools
from collections.abc import Iterator

from selectolax.lexbor import LexborNode

from nq.data.documents.elements import (
    HEADINGS,
    ancestor_ids,
    attribute,
    children,
    ids,
    integer,
    line_numbers,
)

_ARIA_TABLES = "[role=table], [role=grid], [role=treegrid]"
_ARIA_CELLS = "[role=cell], [role=gridcell], [role=columnheader], [role=rowheader]"
_HEADER_CELLS = "th, thead > tr > td, [role=columnheader], [role=rowheader]"
_MOST_COLUMNS = 1000  # that a cell spans, as in a browser
_LONG_CELL = 200  # characters
_LAYOUT_ROWS = 3  # a page's head, middle and foot

Spanning = dict[int, tuple[LexborNode, int]]  # cells by column, with the rows that each has left
Cells = Iterator[tuple[LexborNode | None, int]]  # each with the columns it spans; None fills a gap


class Tables:
    def __init__(self, body: LexborNode, left_out: set[int]) -> None:
        self._left_out = left_out
        aria_rows, tables = body.css("[role=row]"), body.css("table")
        self._rows = ids([*body.css("tr"), *aria_rows])
        self._with_rows = ancestor_ids(aria_rows) | ids(body.css("thead, tbody, tfoot"))
        aria_cells = body.css(_ARIA_CELLS) if aria_rows else []
        self._wrappers = ancestor_ids(aria_cells) - ids([*aria_cells, *body.css("td, th")])
        aria_tables = ids(body.css(_ARIA_TABLES)) & self._with_rows if aria_rows else set()
        self._tables = ids(tables) | aria_tables
        headings = body.css(", ".join(f"td > {name}:only-child" for name in HEADINGS))
        self._header_cells = ids(body.css(_HEADER_CELLS))
        self._heading_cells = ids(
            cell for node in headings if (cell := node.parent) and not cell.text(deep=False).strip()
        )
        self._spanning = ids(body.css("[rowspan], [colspan], [aria-rowspan], [aria-colspan]"))
        self._with_line_numbers = ancestor_ids(line_numbers(body))
        self._with_headings = ancestor_ids(body.css(", ".join(HEADINGS)))
        self._with_titles = ancestor_ids(body.css("h1, h2"))
        self.whole_rows = ids(body.css("td:only-child, th:only-child"))  # cells alone in their rows
        self._with_paragraphs = ancestor_ids(body.css("p"))
        self._with_blocks = ancestor_ids([*tables, *body.css("p + p, li + li, pre")])
        self._with_prose = ancestor_ids([*tables, *body.css("p + p + p + p, br + br")])

    def holds_data(self, node: LexborNode) -> bool:
        return node.mem_id in self._tables and not self._is_for_layout(node)

    def is_header(self, cell: LexborNode) -> bool:
        return cell.mem_id in self._header_cells or cell.mem_id in self._heading_cells

    def rows(self, table: LexborNode) -> Iterator[tuple[LexborNode, Cells | None]]:
        """Each row with its cells, and with None what else the table holds, such as a caption."""
        spanning: Spanning = {}
        group = None
        for part in self._parts(table, self._with_rows):
            if part.mem_id not in self._rows:
                yield part, None
                continue
            if part.tag == "tr" and part.parent and part.parent.mem_id != group:
                spanning, group = {}, part.parent.mem_id
            yield part, self._cells(part, spanning)

    def _cells(self, row: LexborNode, spanning: Spanning) -> Cells:
        """A cell stands in every row that it spans, so that each row can be read alone."""
        own, column, above = self._parts(row, self._wrappers), 0, spanning.copy()
        last = max(above, default=-1)
        spanning.clear()
        while True:
            cell: LexborNode | None
            cell, rows = above.get(column) or (next(own, None), None)
            if cell is None and column > last:
                return
            columns = 1
            if cell is not None and cell.mem_id in self._spanning:
                rows = _span(cell, "rowspan") if rows is None else rows
                if rows != 1:  # 0 is to the end of the group
                    spanning[column] = (cell, rows - 1)
                columns = min(_MOST_COLUMNS, max(1, _span(cell, "colspan")))
            yield cell, columns
            column += columns

    def _parts(self, node: LexborNode, wrappers: set[int]) -> Iterator[LexborNode]:
        """Its children, with a wrapper's own children in its place."""
        stack = [children(node)]
        while stack:
            if (part := next(stack[-1], None)) is None:
                stack.pop()
            elif part.tag == "-text":
                if (part.text_content or "").strip():
                    yield part
            elif part.tag != "-comment" and (key := part.mem_id) not in self._left_out:
                if key in wrappers and key not in self._rows and key not in self._tables:
                    stack.append(children(part))
                else:
                    yield part

    def _is_for_layout(self, table: LexborNode) -> bool:
        """A table of data marks its header, or has short cells, or has rows that are alike."""
        if attribute(table, "role") in ("presentation", "none"):
            return True
        parts = self._parts(table, self._with_rows)
        rows = [list(self._parts(row, self._wrappers)) for row in parts if row.mem_id in self._rows]
        cells = ids(itertools.chain(*rows))
        is_marked, titled = bool(cells & self._header_cells), cells & self._with_titles
        if is_marked and not titled:
            return False
        lengths = {cell.mem_id: _length(cell) for row in rows for cell in row}
        filled = {key for key in cells if lengths[key]}
        long = {key for key in cells if lengths[key] > _LONG_CELL}
        wide_rows = sum(len(ids(row) & filled) > 1 for row in rows)
        is_title_bar = titled and wide_rows < 2 and (long or len(rows) < _LAYOUT_ROWS)
        if is_title_bar or long & titled:  # A long cell with a heading is a section of the page.
            return True
        if is_marked:
            return False
        paragraphs = cells & self._with_paragraphs
        if wide_rows < 2:
            if len(filled) < 2 or cells & self._with_blocks:
                return True
            if all(len(row) < 2 for row in rows):
                return bool(long or paragraphs) or table.mem_id in self._with_line_numbers
            return bool(long & (paragraphs | self._with_prose) if wide_rows else long)
        if long & self._with_prose and cells & self._with_headings & self.whole_rows:
            return True  # prose under headings, as in a list of questions and answers
        # A word processor puts a paragraph in each cell of a real table, and marks no header.
        is_regular = wide_rows >= _LAYOUT_ROWS and len(set(map(len, rows))) == 1
        if is_regular or filled <= paragraphs | self._heading_cells:
            return False
        return wide_rows <= _LAYOUT_ROWS and bool(titled or long & self._with_prose)


def _span(cell: LexborNode, name: str) -> int:
    return abs(integer(attribute(cell, name) or attribute(cell, f"aria-{name}"), 1))


def _length(cell: LexborNode) -> int:
    """Of its first texts only, or else each of many nested tables would measure the whole page."""
    nodes = itertools.islice(cell.traverse(include_text=True), _LONG_CELL)
    return sum(len((node.text_content or "").strip()) for node in nodes)
