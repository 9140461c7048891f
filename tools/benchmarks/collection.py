"""What a folder costs: its first indexing, a new process, an edit, and ten times the pages."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from absl import flags

from benchmarks.harness import ROOT, seconds
from nq.data.example import Example
from nq.data.retrieval.page_files import page_files

FOLDER = flags.DEFINE_string("folder", None, "The pages that `collection` indexes.")
_FIRST_TIME = 1.6  # MB of Markdown a second, on two cores
_NEW_PROCESS, _ONE_EDIT, _AT_TEN_TIMES = 1.0, 2.0, 1.5
_QUESTIONS = 12

_RETRIEVE = """
import sys
from nq.asking.pages import AskedPages
AskedPages(sys.argv[1:2]).refresh().collection.excerpt(sys.argv[2])
"""
_ASK = """
import resource, sys, time, nq
answerer, (folder, first, *questions) = nq.Answerer(), sys.argv[1:]
answerer.ask(first, folder)
started = time.perf_counter()
for question in questions:
    answerer.ask(question, folder)
print((time.perf_counter() - started) / len(questions), resource.getrusage(0).ru_maxrss >> 10)
"""


def costs(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    """Each figure is a whole process. The questions are some of the pages' headings."""
    if not FOLDER.value:
        raise SystemExit("Give --folder, with some thousands of Markdown pages.")
    folder = Path(shutil.copytree(FOLDER.value, scratch / "pages/0"))
    paths = [Path(path) for path in page_files([str(folder)], print)]
    titled = paths[:: max(1, len(paths) // _QUESTIONS)]
    questions = [
        f"What is {path.read_text().partition('<')[0][:80].strip('# ')}?" for path in titled
    ]

    def python(program: str, *arguments: object) -> str:
        environment = os.environ | {"NQ_INDEX_DIR": str(scratch / "indexes")}
        command = [sys.executable, "-c", program, *map(str, arguments)]
        return subprocess.run(
            command, env=environment, cwd=ROOT, capture_output=True, text=True, check=True
        ).stdout

    def retrieving(root: Path) -> float:
        return seconds(lambda: python(_RETRIEVE, root, questions[0]))

    size = sum(path.stat().st_size for path in paths) / 1e6
    first = retrieving(folder)
    yield f"{len(paths):,} pages, {size:.0f} MB: {first:.1f} s (target {size / _FIRST_TIME:.1f})"
    yield f"a new process: {retrieving(folder):.2f} s (target {_NEW_PROCESS})"
    with paths[len(paths) // 2].open("a") as file:
        file.write("\nOne more line.\n")
    yield f"one page edited: {retrieving(folder):.2f} s (target {_ONE_EDIT})"
    time, memory = map(float, python(_ASK, folder, *questions).split()[-2:])
    yield f"a question: {time:.2f} s, {memory:.0f} MiB"
    for copy in range(1, 10):
        shutil.copytree(folder, folder.with_name(str(copy)))
    yield f"ten times: {retrieving(folder.parent):.0f} s, then {retrieving(folder.parent):.2f} s"
    more_time, more_memory = map(float, python(_ASK, folder.parent, *questions).split()[-2:])
    yield (
        f"a question at ten times: {more_time / time:.2f} times as long,"
        f" {more_memory / memory:.2f} times the memory (target {_AT_TEN_TIMES})"
    )
