"""Finds what Kaggle would reject in a submission, or score as wrong for its form alone."""

import collections
import csv
import functools
import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nq.answers.outputs import CSV_HEADER, row_name
from nq.answers.scoring.predictions import SpanAsTime, parse_cell, read_submitted
from nq.data.example import Example
from nq.data.readers import formats
from nq.data.readers.reading import Source, map_examples
from nq.system.errors import NqError

REJECTED, WRONG = "rejected", "scored as wrong"
_EXAMPLES_SHOWN = 3


class Problem(NamedTuple):
    fate: str
    kind: str  # problems of one kind are counted together
    where: str
    detail: str


class _Row(NamedTuple):
    line: int
    value: str


def check_submission(path: str, pages: Source) -> list[Problem]:
    """Strict, as Kaggle is. nq.evaluate reads much that this refuses."""
    rows, problems = _read_rows(path)
    if problems and not rows:
        return problems
    check = functools.partial(_check_page, path, rows.copy())
    for found, names in map_examples(pages, check, "Checking"):
        problems += found
        for name in names:
            rows.pop(name, None)
    for name, row in rows.items():
        problems.append(Problem(REJECTED, _why_unknown(name), f"{path}:{row.line}", repr(name)))
    return problems


def summarise(problems: Sequence[Problem]) -> Iterator[str]:
    """One line for each kind."""
    by_kind = collections.defaultdict(list)
    for problem in problems:
        by_kind[problem.fate, problem.kind].append(problem)
    for (fate, kind), found in sorted(by_kind.items()):
        details = [problem.detail for problem in found[:_EXAMPLES_SHOWN]]
        if len(found) > len(details):
            details.append(f"and {len(found) - len(details):,} more")
        yield f"{found[0].where}: would be {fate}: {kind}: {', '.join(details)}"


def _check_page(
    path: str, rows: dict[str, _Row], example: Example
) -> tuple[list[Problem], list[str]]:
    """Its problems, and the names of its rows."""
    names, problems = {kind: row_name(example.example_id, kind) for kind in ("long", "short")}, []
    for kind, name in names.items():
        if not (row := rows.get(name)):
            problems.append(Problem(REJECTED, "a row is missing", path, name))
        elif row.value and (fault := _fault(row.value, kind, example)):
            problems.append(Problem(WRONG, fault, f"{path}:{row.line}", f"{name} {row.value!r}"))
    return problems, list(names.values())


def _read_rows(path: str) -> tuple[dict[str, _Row], list[Problem]]:
    reader = csv.reader(io.StringIO(read_submitted(path), newline=""))
    rows: dict[str, _Row] = {}
    problems = []

    def reject(kind: str, cells: list[str]) -> None:
        shown = repr(",".join(cells)[:80])
        problems.append(Problem(REJECTED, kind, f"{path}:{max(1, reader.line_num)}", shown))

    try:
        header = next(filter(None, reader), [])
        if tuple(header) != CSV_HEADER:
            reject(f"the header is not {','.join(CSV_HEADER)}", header)
            return rows, problems
        for cells in filter(None, reader):
            if len(cells) > len(CSV_HEADER):
                reject("a row has more than two columns", cells)
            elif cells[0] in rows:
                reject("a row occurs twice", cells)
            rows.setdefault(cells[0], _Row(reader.line_num, "".join(cells[1:2])))
    except csv.Error as error:
        raise NqError.at(f"{path}:{reader.line_num}", f"cannot be read: {error}") from None
    return rows, problems


def _fault(value: str, kind: str, example: Example) -> str | None:
    if kind == "short" and value in ("YES", "NO"):
        return None
    try:
        label = parse_cell(value, kind)
    except SpanAsTime:
        return "a spreadsheet made a time of the span"
    except NqError:
        return f"not a {kind} answer's form"
    spans = [place.words for place in (label.long, *label.shorts) if place and place.words]
    if label.yes_no != "NONE":
        return "YES and NO must be capitals"
    if len(spans) != 1 or value != f"{spans[0].start}:{spans[0].end}":
        return "an answer must be one start:end, or blank"
    if spans[0].end > len(example.words):
        return "the span is outside its page"
    around = example.candidates.around(spans[0])
    if kind == "long" and spans[0] not in map(example.candidates.span, around):
        return "the long answer is no candidate (ends are exclusive, and tags count)"
    return None if around else "the short answer lies in no candidate"


def _why_unknown(name: str) -> str:
    example_id, _, kind = name.rpartition("_")
    if kind not in ("long", "short"):
        return "an id is neither <id>_long nor <id>_short"
    try:
        formats.parse_id(example_id)
    except formats.RoundedId:
        return "an id was rounded through a float"
    except NqError:
        pass
    return "an id is not in the test file"
