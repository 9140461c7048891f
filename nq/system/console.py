"""What commands print. Results go to standard output, notices and progress to standard error."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from tqdm import tqdm

from nq.system.errors import printable

_LONGEST_LINE = 1000
_held: list[list[str]] = []


def say(message: str) -> None:
    tqdm.write(printable(message), file=sys.stdout)
    sys.stdout.flush()


def notice(message: str) -> None:
    if _held:
        _held[-1].append(message)
    else:
        tqdm.write(f"Notice: {_one_line(message)}", file=sys.stderr)


@contextlib.contextmanager
def holding_notices() -> Iterator[list[str]]:
    """Lists them, and prints none."""
    _held.append([])
    try:
        yield _held[-1]
    finally:
        _held.pop()


def error(message: str) -> None:
    print(f"Error: {_one_line(message)}", file=sys.stderr)


def progress_bar(description: str, **options: Any) -> tqdm:
    # A log file keeps every redraw, so it gets few.
    interval = 0.2 if sys.stderr.isatty() else 15
    if type(sys.stdout).__module__.startswith("ipykernel"):
        # A notebook starts a new block when the stream changes, and cannot move up a line.
        interval, options = 1, {"file": sys.stdout, "position": 0} | options
    return tqdm(
        desc=_one_line(description),
        mininterval=interval,
        maxinterval=60,
        delay=1,
        dynamic_ncols=True,
        **options,
    )


def rounded_score(score: float, digits: int) -> float:
    """0 is a threshold, so a score just beside it keeps one significant digit."""
    return round(float(score), digits) or float(f"{score:.1g}")


def table(rows: Sequence[Sequence[Any]], headers: Sequence[str]) -> str:
    from tabulate import tabulate

    # Text stays as it is, or "0.0001" would become 0.000.
    columns = enumerate(zip(*rows, strict=False))
    texts = [index for index, cells in columns if all(isinstance(cell, str) for cell in cells)]
    return tabulate(
        rows, headers, floatfmt=".3f", intfmt=",", missingval="-", disable_numparse=texts
    )


def _one_line(message: str) -> str:
    """Text quoted from a file must not pass for a line of ours, or fill the screen."""
    line, half = printable(message).replace("\n", " "), _LONGEST_LINE // 2
    return line if len(line) <= _LONGEST_LINE else f"{line[:half]} [...] {line[-half:]}"
