"""The lines and tables of a PDF's page, in reading order."""

import bisect
import collections
import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from nq.data.documents.pdf_pages import SNAP, Page, Phrase, Rule

# Word's bullets are in the private use area.
BULLET = r"[-*\u2013\u2022\u2023\u2043\u2217\u2219\u00b7\u25a0-\u25ff\u2713-\u27a4\uf000-\uf0ff]"
NUMBERING = r"\(?(?:\d{1,2}|[a-z]|[ivx]{1,4})[.)]|\[\d{1,3}\]"
CAPTION = re.compile(r"(Fig(ure|\.)|Table) \w*\d")
_MARKER = re.compile(f"{BULLET}|{NUMBERING}|o|[⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_FIGURE = re.compile(r"\W*\d[\d\W]*")
_MOST_RULES = 500  # in one direction; more are a drawing
_MOST_LONE_LINES = 3  # between two rows of a table
_LOOK_BACK = 200  # rows, for the top of a column
_MOST_LEVELS = 8  # of columns within columns


class Cell(NamedTuple):
    lines: list[str]
    columns: int = 1


@dataclasses.dataclass(slots=True)
class Block(Phrase):
    """A line, or a table."""

    rows: list[list[Cell]] = dataclasses.field(default_factory=list)
    height: float = 0  # from the first baseline to the last
    indent: float = 0  # from its column's left edge
    room: float = 0  # to its column's right edge

    @property
    def bottom(self) -> float:
        return self.baseline + self.height


_Band = list[Block]  # what stands side by side


def with_ruled_tables(page: Page) -> list[Block]:
    """The page's phrases, with a table in place of those in each grid of rules."""
    blocks = [
        Block(*(getattr(phrase, name) for name in Phrase.__slots__)) for phrase in page.phrases
    ]
    for across, down in _grids(page):
        xs, ys = _edges(down, across), _edges(across, down)
        inside = [
            block for block in blocks if xs[0] < _x(block) < xs[-1] and ys[0] < _y(block) < ys[-1]
        ]
        if not any(block.rows for block in inside) and (rows := _ruled(inside, across, down)):
            taken = set(map(id, inside))
            blocks = [block for block in blocks if id(block) not in taken]
            blocks.append(dataclasses.replace(merged(inside), rows=rows, left=xs[0], right=xs[-1]))
    return blocks


def in_reading_order(blocks: list[Block], rules: list[Rule], level: int = 0) -> Iterator[Block]:
    if not blocks:
        return
    spare = len(blocks) // 10  # A few lines may stick out.
    left = sorted(block.left for block in blocks)[spare]
    right = sorted(block.right for block in blocks)[-1 - spare]
    bands = collections.deque(_bands(blocks))
    while bands:
        if level < _MOST_LEVELS and (columns := _text_columns(bands[0])):
            bands.popleft()
            for column in columns:
                yield from in_reading_order(column, rules, level + 1)
            continue
        run = _take_rows(bands)
        blocks = [block for band in run for block in band]
        if len(run) > 3 and level < _MOST_LEVELS and _is_prose(blocks):
            bands.appendleft(blocks)  # columns that are drawn a line of each at a time
        elif rows := _aligned(run, rules):
            yield dataclasses.replace(merged(blocks), rows=rows)
        else:
            for line in (line for band in run for line in _lines(band)):
                yield dataclasses.replace(line, indent=line.left - left, room=right - line.right)


def merged(blocks: Sequence[Block]) -> Block:
    main = max(blocks, key=lambda block: len(block.text))
    baseline = min(block.baseline for block in blocks)
    return Block(
        " ".join(block.text for block in blocks),
        min(block.left for block in blocks),
        max(block.right for block in blocks),
        baseline,
        main.size,
        main.is_bold,
        min(block.order for block in blocks),
        height=max(block.bottom for block in blocks) - baseline,
    )


def level_rows(blocks: list[Block]) -> list[_Band]:
    """Those that are level with each other, from the top down and from the left."""
    rows = _between_gaps(blocks, lambda block: (block.top, block.bottom))
    return [sorted(row, key=lambda block: block.left) for row in rows]


def _x(block: Block) -> float:
    return (block.left + block.right) / 2


def _y(block: Block) -> float:
    return (block.top + block.bottom) / 2


def _overlap(first: Block, second: Block) -> bool:
    return first.left < second.right and second.left < first.right


def _bands(blocks: list[Block]) -> list[_Band]:
    """A page draws one cell or column after another, so rows that are drawn by turns are one."""
    bands: list[tuple[int, int, list[_Band]]] = []
    for row in level_rows(blocks):
        orders, rows = [block.order for block in row], [row]
        first, last = min(orders), max(orders)
        recent = range(max(0, len(bands) - _LOOK_BACK), len(bands))
        meets = (index for index in recent if first < bands[index][1] and bands[index][0] < last)
        for start, end, above in reversed(bands[(index := next(meets, len(bands))) :]):
            first, last, rows = min(first, start), max(last, end), above + rows
        del bands[index:]
        bands.append((first, last, rows))
    found = []
    for _, _, rows in bands:
        has_figures = (
            sum(bool(_FIGURE.fullmatch(block.text)) for block in row[1:]) for row in rows
        )
        if len(rows) > 2 and sum(map(bool, has_figures)) > 0.7 * len(rows):
            found += rows  # a table that is drawn a column at a time
        else:
            found.append([block for row in rows for block in row])
    return found


def _stacks(band: _Band) -> list[list[Block]]:
    """Its parts between the gaps that run all the way down, from the left."""
    return _between_gaps(band, lambda block: (block.left, block.right))


def _between_gaps(
    blocks: list[Block], extent: Callable[[Block], tuple[float, float]]
) -> list[list[Block]]:
    """The groups that overlap along one axis, in its order."""
    groups: list[list[Block]] = []
    reach = 0.0
    for block in sorted(blocks, key=lambda block: extent(block)[0]):
        start, end = extent(block)
        if not groups or start > reach:
            groups.append([])
            reach = end
        groups[-1].append(block)
        reach = max(reach, end)
    return groups


def _lines(blocks: list[Block]) -> list[Block]:
    lines: list[list[Block]] = []
    for block in sorted(blocks, key=lambda block: block.order):
        last = lines[-1][-1] if lines else None
        if not last or last.rows or block.rows or abs(_y(block) - _y(last)) > 0.7 * last.size:
            lines.append([])
        lines[-1].append(block)
    return [line[0] if len(line) == 1 else _line(line) for line in lines]


def _line(phrases: list[Block]) -> Block:
    baseline = max(phrases, key=lambda phrase: len(phrase.text)).baseline
    return dataclasses.replace(merged(phrases), baseline=baseline, height=0)


def _is_prose(blocks: list[Block]) -> bool:
    """Whether they are wide columns of one width, whose lines go on from those above."""
    widths = [(box.right - box.left) / box.size for box in _cells(blocks)]
    go_on = sum(not block.text[:1].isupper() and len(block.text) > 15 for block in blocks)
    is_even = len(widths) > 1 and min(widths) > max(10, 0.75 * max(widths))
    return is_even and go_on > max(2, len(blocks) / 2)


def _text_columns(band: _Band) -> list[list[Block]]:
    """Nothing, if it is a line or a table's row."""
    if len(band) == 1:
        return []
    box = merged(band)
    stacks = _stacks(band)
    heights = sorted(merged(stack).height for stack in stacks)
    is_tall = box.height > 15 * box.size and (len(stacks) < 3 or heights[-2] > box.height / 2)
    if not (is_tall or any(block.rows for block in band) or _is_prose(band)):
        return []
    drawn = sorted(band, key=lambda block: block.order)
    rises = [last.bottom - block.baseline for last, block in itertools.pairwise(drawn)]
    if max(rises) > box.size:  # This needs no clear gutter, which one long line would close.
        cut = rises.index(max(rises)) + 1
        return [drawn[:cut], drawn[cut:]]
    return stacks if len(stacks) > 1 else []


def _take_rows(bands: collections.deque[_Band]) -> list[_Band]:
    """The first band, and those after it that may be rows of the same table."""
    run, kept = [bands.popleft()], 1
    cells = _cells(run[0])
    while bands and len(run) <= kept + _MOST_LONE_LINES:
        last, box, row = merged(run[-1]), merged(bands[0]), _cells(bands[0])
        gap, is_lone = (box.top - last.bottom) / box.size, len(row) == 1
        most = 1.25 if is_lone or len(cells) < 3 else 2
        if gap > 3 or not 1 / most < box.size / last.size < most or _text_columns(bands[0]):
            break
        if any(block.rows for block in run[-1] + bands[0]):
            break
        if is_lone and cells[1:] and _overlap(box, cells[0]) and box.right > cells[1].right:
            break  # a line of prose
        if _MARKER.fullmatch(row[0].text) and 1 < len(row) < len(cells):
            break  # a list
        run.append(bands.popleft())
        if not is_lone:
            cells, kept = row, len(run)
        elif cells[1:] and kept == len(run) - 1 and gap < 0.8 and _goes_on(box, cells):
            kept += 1
    lone = list(itertools.takewhile(lambda band: len(_stacks(band)) == 1, run))
    if (
        kept > 1
        and lone
        and not _opens(merged(list(itertools.chain(*lone))), run[len(lone) : kept])
    ):
        kept = 1
    bands.extendleft(reversed(run[kept:]))
    return run[:kept]


def _opens(line: Block, table: list[_Band]) -> bool:
    """Whether lone lines are a heading over the table's figures, or half of its first label."""
    rows = list(map(_cells, table))
    label = min((row[0] for row in rows if len(row) > 1), key=lambda cell: cell.left)
    is_heading = line.left > label.right and not CAPTION.match(line.text)
    is_half = len(rows[0]) > 2 and line.right < rows[0][1].left and _goes_on(rows[0][0], [line])
    return is_heading or is_half


def _cells(band: _Band) -> list[Block]:
    return list(map(merged, _stacks(band)))


def _goes_on(line: Block, cells: list[Block]) -> bool:
    """Whether a lone line is the rest of a cell above it."""
    under = [cell for cell in cells if _overlap(cell, line)]
    return len(under) == 1 and (under[0] is not cells[0] or line.text[:1].islower())


def _rows(run: list[_Band]) -> list[list[list[Block]]]:
    """Each row's cells. A line that stands alone may belong to a cell above or below it."""
    parts = [(merged(band), _stacks(band)) for band in run]
    gaps = [
        box.top - last.bottom
        for (last, above), (box, stacks) in itertools.pairwise(parts)
        if min(len(above), len(stacks)) > 1
    ]
    rows: list[list[list[Block]]] = []
    for box, stacks in parts:
        above = list(map(merged, rows[-1])) if rows else []
        gap = box.top - merged(above).bottom if above else math.inf
        is_tight = gap < min(gaps, default=0) - 0.5  # closer than any two rows
        first = merged(stacks[0])
        under = [index for index, cell in enumerate(above) if _overlap(cell, first)]
        is_more = is_tight or (_goes_on(first, above) and not _FIGURE.fullmatch(first.text))
        if gap < 0.8 * box.size and is_more and under and 1 in (len(above), len(stacks)):
            rows[-1][under[0]] += stacks[0]
            rows[-1] += stacks[1:]
        else:
            rows.append(stacks)
    return rows


def _aligned(run: list[_Band], rules: list[Rule]) -> list[list[Cell]]:
    """A table whose columns only the alignment shows. Nothing, if it is a list or loose lines."""
    rows = _rows(run)
    boxes = [list(map(merged, row)) for row in rows]
    full = [row for row in boxes if len(row) > 1]
    if len(full) == 1 and sum(bool(_FIGURE.fullmatch(cell.text)) for cell in full[0][1:]) > 1:
        return [[Cell([line.text for line in _lines(cell)]) for cell in row] for row in rows]
    if len(full) < 2 or _are_items(full):
        return []
    columns = _columns(boxes)
    table, straight = [], 0
    for number, (row, cells) in enumerate(zip(rows, boxes, strict=True)):
        found: list[Cell] = []
        end, is_straight = 0, len(row) > 1
        for stack, cell in zip(row, cells, strict=True):
            is_heading = number < 3 and len(row) < len(columns) - 1 and cell.left > columns[0].right
            wide = _spread(cell, cells, columns, rules) if is_heading else cell
            under = [index for index, column in enumerate(columns) if _overlap(column, wide)] or [0]
            lines = [line.text for line in _lines(stack)]
            is_straight &= under[0] >= end
            if under[-1] < end:
                found[-1].lines.extend(lines)
                continue
            start = max(end, under[0])
            found += [Cell([]) for _ in range(start - end)] + [Cell(lines, under[-1] + 1 - start)]
            end = under[-1] + 1
        table.append(found + [Cell([]) for _ in range(len(columns) - end)])
        straight += is_straight and all(cell.columns == 1 for cell in found)
    has_figures = any(_FIGURE.fullmatch(row[-1].text) for row in full)
    is_table = straight >= max(1 if has_figures else 2, len(full) / 3)
    parted = sum(sum(bool(cell.lines) for cell in row) > 1 for row in table)
    return table if is_table and parted > 1 else []


def _are_items(rows: list[list[Block]]) -> bool:
    """Whether they are a list's items, or numbered headings."""
    stand_out = len({row[1].size for row in rows}) > 1 or all(row[1].is_bold for row in rows)
    marker = r"[\dA-Z][\d.]*" if stand_out and len(rows) < 4 else _MARKER
    return all(
        len(row) == 2 and (_MARKER.fullmatch(row[0].text) or re.fullmatch(marker, row[0].text))
        for row in rows
    )


def _columns(rows: list[list[Block]]) -> list[Block]:
    """The fullest rows and narrowest cells make the columns. A cell over two of them spans them."""
    columns: list[tuple[Block, set[int]]] = []  # with the rows that fill each
    cells = [(number, cell) for number, row in enumerate(rows) for cell in row]
    for number, cell in sorted(cells, key=lambda it: (-len(rows[it[0]]), it[1].right - it[1].left)):
        under = [column for column in columns if _overlap(column[0], cell)]
        if not under:
            columns.append((dataclasses.replace(cell), {number}))
        elif len(under) == 1:
            box, filled = under[0]
            box.left, box.right = min(box.left, cell.left), max(box.right, cell.right)
            filled.add(number)
    found: list[tuple[Block, set[int]]] = []
    for box, filled in sorted(columns, key=lambda column: column[0].left):
        if found and not filled & found[-1][1]:  # a heading on the left, over figures on the right
            found[-1] = (merged([found[-1][0], box]), filled | found[-1][1])
        else:
            found.append((box, filled))
    return [box for box, _ in found]


def _spread(cell: Block, row: list[Block], columns: list[Block], rules: list[Rule]) -> Block:
    """A heading spans the columns that its own rule covers, or those that it is centred over."""
    start = bisect.bisect(rules, (cell.bottom,))
    for rule in rules[start : bisect.bisect(rules, (cell.bottom + cell.size,))]:
        wide = dataclasses.replace(cell, left=rule.start + SNAP, right=rule.end - SNAP)
        if [other for other in row if _overlap(other, wide)] == [cell] and wide.left > columns[
            0
        ].right:
            return merged([cell, wide])
    near = [it for it in columns[1:] if min(row, key=lambda other: abs(_x(other) - _x(it))) is cell]
    wide = merged([cell, *near])
    return wide if abs(_x(wide) - _x(cell)) < (wide.right - wide.left) / 10 else cell


def _grids(page: Page) -> list[tuple[list[Rule], list[Rule]]]:
    """Each set of rules that touch, as those across and those down. The narrowest come first."""
    grids: list[tuple[set[Rule], list[Rule]]] = []
    for post in page.down if max(len(page.down), len(page.across)) < _MOST_RULES else []:
        across = {
            rule for rule in page.across if _reaches(rule, post.at) and _reaches(post, rule.at)
        }
        down = [post]
        for grid in [grid for grid in grids if grid[0] & across]:
            grids.remove(grid)
            across, down = across | grid[0], down + grid[1]
        if across:
            grids.append((across, down))
    found = [(sorted(across), sorted(down)) for across, down in grids]
    return sorted(found, key=lambda grid: grid[1][-1].at - grid[1][0].at)


def _reaches(rule: Rule, at: float) -> bool:
    return rule.start - SNAP <= at <= rule.end + SNAP


def _edges(rules: list[Rule], crossing: list[Rule]) -> list[float]:
    """A table may be open at its sides, or where a page ends."""
    start, end = min(rule.start for rule in crossing), max(rule.end for rule in crossing)
    inner = {rule.at for rule in rules if start + 2 * SNAP < rule.at < end - 2 * SNAP}
    return [start, *sorted(inner), end]


def _ruled(blocks: list[Block], across: list[Rule], down: list[Rule]) -> list[list[Cell]]:
    """Nothing, if the rules are a frame or a chart's, or do not part the rows and columns."""
    xs, ys = _edges(down, across), _edges(across, down)
    if len(xs) < 3 or len(blocks) < max(2, len(xs) * len(ys) / 30):
        return []
    places, fitting = collections.defaultdict(list), set()
    for block in blocks:
        place = bisect.bisect(ys, _y(block)) - 1, bisect.bisect(xs, _x(block)) - 1
        places[place].append(block)
        if bisect.bisect(xs, block.left) == bisect.bisect(xs, block.right):
            fitting.add(place)
    grid: list[list[tuple[int, int]]] = []  # the corner of the cell that covers each place
    contents: dict[tuple[int, int], list[Block]] = {}  # by that corner
    for row, (top, bottom) in enumerate(itertools.pairwise(ys)):
        grid.append([])
        for column, (left, right) in enumerate(itertools.pairwise(xs)):
            corner, own = (row, column), places[row, column]
            # Shading may hide a rule, so two texts that are plainly apart need none.
            if column and not (
                {(row, column - 1), corner} <= fitting or _has_rule(down, left, top, bottom)
            ):
                corner = grid[row][-1]
            elif row and not _has_rule(across, top, left, right):
                above = contents.get(grid[row - 1][column])
                if not (own and above) or own[0].order == above[-1].order + 1:
                    corner = grid[row - 1][column]
            grid[row].append(corner)
            if own:
                contents.setdefault(corner, []).extend(own)
    filled = collections.Counter(row for row, _ in contents)
    if max(filled.values()) < 2 or 5 * sum(map(_holds_several, contents.values())) > len(contents):
        return []
    lines = {corner: [line.text for line in _lines(own)] for corner, own in contents.items()}
    return [
        [
            Cell(lines.get(corner, []), len(list(same)))
            for corner, same in itertools.groupby(grid[row])
        ]
        for row in sorted(filled)
    ]


def _has_rule(rules: list[Rule], at: float, start: float, end: float) -> bool:
    level = rules[bisect.bisect(rules, (at,)) : bisect.bisect(rules, (at + 0.01,))]
    return any(rule.start <= (start + end) / 2 <= rule.end for rule in level)


def _holds_several(cell: list[Block]) -> bool:
    """Whether it holds what should be several cells, or a page's column."""
    figures = sum(bool(_FIGURE.fullmatch(block.text)) for block in cell)
    return figures > 1 or len(level_rows(cell)) > 25
