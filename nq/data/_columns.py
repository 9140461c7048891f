"""A table's rows as lines of text, with each cell under its heading."""

from collections.abc import Callable, Sequence

from wcwidth import wcswidth

from nq.data._outline import Cell, Row

_WIDEST = 100  # characters. A terminal would wrap a longer line, and lose the columns.
_BETWEEN = " | "


def lines(rows: Sequence[Row], text: Callable[[Cell], str], header: Sequence[Row]) -> list[str]:
    """One for each row. In a wide table each cell follows its heading, and `header` is blank."""
    filled = [[(cell, text(cell)) for cell in row.cells] for row in rows]
    for cells in filled:
        while cells and not cells[-1][1]:
            cells.pop()
    starts = _column_starts(filled)
    aligned = [_aligned(cells, starts) for cells in filled]
    if max(map(_width, aligned), default=0) <= _WIDEST or not _surely_heads(header, rows):
        return aligned
    return [
        "" if row.is_header else _headed(row, cells, text)
        for row, cells in zip(rows, filled, strict=True)
    ]


def _surely_heads(header: Sequence[Row], rows: Sequence[Row]) -> bool:
    """Pages also put data in <th>, and alignment claims less than a name before a cell does."""
    body = [row for row in rows if row not in header and not row.is_banner]
    return (
        bool(header and body)
        and all(any(cell.is_heading for cell in row.cells) for row in header)
        and all(any(cell.width > 1 for cell in row.cells) for row in header[:-1])
        and all(list(row.header) == list(header) for row in body)
    )


def _column_starts(rows: list[list[tuple[Cell, str]]]) -> dict[int, int]:
    """In characters. A row's last cell may run on, so a banner widens no column."""
    ending: dict[int, list[tuple[int, int]]] = {}  # by the next column: each cell's own, and width
    for cell, text in (one for cells in rows for one in cells[:-1]):
        ending.setdefault(cell.column + cell.width, []).append((cell.column, _width(text)))
    starts, last = {0: 0}, 0
    for column in sorted(ending):
        ends = (starts[first] + width for first, width in ending[column])
        last = starts[column] = max(last, *ends) + len(_BETWEEN)
    return starts


def _aligned(cells: list[tuple[Cell, str]], starts: dict[int, int]) -> str:
    padded = [
        text
        + " " * (starts[cell.column + cell.width] - starts[cell.column] - _width(text + _BETWEEN))
        for cell, text in cells[:-1]
    ]
    return _BETWEEN.join(padded + [text for _, text in cells[-1:]])


def _headed(row: Row, cells: list[tuple[Cell, str]], text: Callable[[Cell], str]) -> str:
    def headed(cell: Cell, own: str) -> str:
        above = (one for header in row.header for one in header.cells)
        start, end = cell.column, cell.column + cell.width
        names = (
            text(one) for one in above if one.column <= start and end <= one.column + one.width
        )
        heading = ", ".join(dict.fromkeys(filter(None, names)))
        return f"{heading}: {own}" if heading else own

    return _BETWEEN.join(headed(cell, own) for cell, own in cells if own)


def _width(text: str) -> int:
    return max(0, wcswidth(text))
