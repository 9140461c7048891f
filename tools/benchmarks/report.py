"""nq.report on as many questions as NQ's dev set has: real pages, with made-up answers."""

import dataclasses
import itertools
import shutil
import statistics
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.harness import run_command
from nq.answers.evidence import Answer, Evidence, encode
from nq.data.example import Annotation, Example, Span
from nq.data.readers import formats
from nq.data.words import TAG
from nq.pipeline.estimates.preflight import NQ_DEV_PAGES

MOST_MB, MOST_SECONDS = 15, 2
_NOT_PROSE = 0.25  # the share of tables and lists among NQ's long answers
_TRIES = 5
_OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]


def opening(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    _write_inputs(pages, scratch)
    flags = [f"--gold={scratch}/gold", f"--evidence={scratch}/a"]
    reports = {"one run": [], "a comparison": [f"--compare_to={scratch}/b"]}
    # All are written first, so that no command inherits the memory of the browser's driver.
    costs = [
        run_command("report", *flags, *more, f"--output={scratch}/{name}.html")
        for name, more in reports.items()
    ]
    links = {
        "opened": "",
        "at a search": "#search=the+first",
        "at the last question": f"#question={NQ_DEV_PAGES - 1}",
    }
    for name, (seconds, memory) in zip(reports, costs, strict=True):
        size = (path := scratch / f"{name}.html").stat().st_size / 1e6
        times = {said: _seconds_to_open(path.as_uri() + link) for said, link in links.items()}
        is_met = size < MOST_MB and max(times.values()) <= MOST_SECONDS
        yield (
            f"{name}, {NQ_DEV_PAGES:,} questions: {size:.1f} MB, written in {seconds:.0f} s and"
            f" {memory:,} MiB; {', '.join(f'{said} {took:.2f} s' for said, took in times.items())};"
            f" {MOST_MB} MB and {MOST_SECONDS} s {'met' if is_met else 'MISSED'}"
        )


def _seconds_to_open(address: str) -> float:
    """Until the first question is painted. The median, with a new browser each time."""
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium")):
        raise SystemExit("Install chromium.")
    times, requests = [], set()
    with sync_playwright() as playwright:
        for _ in range(_TRIES):
            with playwright.chromium.launch(executable_path=program, args=_OFFLINE) as browser:
                tab = browser.new_page()
                tab.on("request", lambda sent: requests.add(sent.url.partition("#")[0]))
                started = time.perf_counter()
                tab.goto(address)
                tab.wait_for_function("() => document.querySelector('article')")
                tab.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
                times.append(time.perf_counter() - started)
    if len(requests) > 1:
        raise SystemExit(f"The report loads more than itself: {requests}")
    return statistics.median(times)


def _write_inputs(pages: Sequence[Example], folder: Path) -> None:
    """Half of the questions have gold. Annotators and runs each stray from the first choice."""
    rng = np.random.default_rng(0)
    usable = itertools.cycle([page for page in pages if len(page.candidates)])
    with (
        (folder / "gold").open("wb") as gold,
        (folder / "a").open("wb") as first,
        (folder / "b").open("wb") as second,
    ):
        for number, page in zip(range(NQ_DEV_PAGES), usable, strict=False):
            best = _choice(page, rng)
            labels = [best if rng.random() < 0.85 else _choice(page, rng) for _ in range(5)]
            annotations = tuple(labels) if number % 2 else (Annotation(),) * 5
            example = dataclasses.replace(page, example_id=number, annotations=annotations)
            gold.write(formats.to_kaggle_json(example) + b"\n")
            for file in (first, second):
                own = best if rng.random() < 0.6 else _choice(page, rng)
                long, short = rng.normal(number % 2 - 0.5, 1, 2).tolist()
                evidence = Evidence(
                    example_id=str(number),
                    question=page.question,
                    read=(Span(0, len(page.candidates)),),
                    longs=(),
                    shorts=(),
                    answer=Answer(
                        long=own.long, long_score=long, shorts=own.shorts, short_score=short
                    ),
                )
                file.write(encode(evidence))


def _choice(page: Example, rng: np.random.Generator) -> Annotation:
    """The longer a passage, the likelier, since real answers are seldom in the shortest."""
    candidates = page.candidates
    is_prose = np.array(page.words.at(candidates.starts)) == "<P>"  # type: ignore[attr-defined]
    wanted = candidates.top_level & (is_prose != (rng.random() < _NOT_PROSE))
    weights = (candidates.ends - candidates.starts) * (wanted if wanted.any() else 1)
    long = candidates.span(rng.choice(len(candidates), p=weights / weights.sum()))
    places = rng.integers(*long, 10).tolist()
    start = next((word for word in places if not TAG.fullmatch(page.words[word])), long.start)
    return Annotation(long, (Span(start, min(long.end, start + int(rng.integers(1, 5)))),))
