"""What reading a report costs in each format, at two sizes."""

import csv
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import openpyxl
from reportlab.platypus import Paragraph, SimpleDocTemplate, Table
from tabulate import tabulate

from benchmarks.harness import run_command
from nq.data.example import Example

_PROSE = "The mill was built in 1850 by the parish, and it ground rye for many years. " * 10
_ROWS = [["Item", "2019", "2018"], *([f"Part {n}", f"{n},410", f"({n}48)"] for n in range(1, 21))]


def reading(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    """The whole command. A section is a paragraph of 150 words and a table of 20 rows."""
    for suffix in ("html", "rst", "csv", "xlsx", "docx", "pdf"):
        costs = []
        for sections in (100, 1000):
            _write(path := scratch / f"report.{suffix}", sections)
            seconds, memory = run_command("ask", "--show_page", f"--page={path}")
            costs.append(f"{sections:,} sections in {seconds:.1f} s and {memory} MiB")
        yield f"{suffix}: {'; '.join(costs)}"


def _write(path: Path, sections: int) -> None:
    rows = [[_PROSE], [], *_ROWS, []] * sections
    match path.suffix:
        case ".html":
            path.write_text(f"<p>{_PROSE}</p>{tabulate(_ROWS, tablefmt='html')}" * sections)
        case ".rst":
            path.write_text(f"{_PROSE}\n\n{tabulate(_ROWS, tablefmt='rst')}\n\n" * sections)
        case ".csv":
            with path.open("w", newline="") as file:
                csv.writer(file).writerows(rows)
        case ".xlsx":
            book = openpyxl.Workbook()
            for row in rows:
                book.active.append(row)
            book.save(path)
        case ".docx":
            with zipfile.ZipFile(path, "w") as archive:
                archive.writestr("word/document.xml", _word_xml(sections))
        case _:
            grid = [("GRID", (0, 0), (-1, -1), 0.5, "black")]
            parts = ((Paragraph(_PROSE), Table(_ROWS, style=grid)) for _ in range(sections))
            SimpleDocTemplate(str(path)).build([part for pair in parts for part in pair])


def _word_xml(sections: int) -> str:
    paragraph = "<p><r><t>{}</t></r></p>".format
    rows = ("".join(f"<tc>{paragraph(cell)}</tc>" for cell in row) for row in _ROWS)
    section = f"{paragraph(_PROSE)}<tbl><tr>{'</tr><tr>'.join(rows)}</tr></tbl>"
    names = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    return f'<document xmlns="{names}"><body>{section * sections}</body></document>'
