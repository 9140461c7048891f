"""Records, windows and the training input, for the default recipe."""

import dataclasses
import functools
import itertools
import json
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from unittest import mock

from benchmarks.harness import NEW_WORDS, ask_peer, repeated, seconds, write_pages
from nq.data.example import Example
from nq.data.readers.input_log import PageLog, fingerprinted_for
from nq.data.readers.reading import Source, map_examples
from nq.data.windowing.windowing import Windowing
from nq.data.words import Words
from nq.inference.page_work import Windower
from nq.pipeline.estimates import disk_needs
from nq.pipeline.records import create_records
from nq.pipeline.run import load_run
from nq.system import workers
from nq.training.batch_plan import BatchPlan

_PAGES = 2000


def records(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    recipe, folders = load_run().training_stage().recipe, itertools.count()

    def make(path: str, num_workers: int = 1, clock: Callable = time.perf_counter) -> float:
        source, folder = Source.of(path, num_workers=num_workers), f"{scratch}/{next(folders)}"
        return seconds(lambda: create_records(recipe, source, folder), clock)

    one_page = write_pages(scratch / "one", repeated([p for p in pages if p.label.long], 1))
    start_up = min(make(one_page) for _ in range(3))
    inputs = {
        "repeated pages": (_PAGES, 0.0),
        "every page for the first time": (len(pages), 0.0),
        f"{NEW_WORDS:.0%} new words": (_PAGES, NEW_WORDS),
    }
    for name, (count, new_words) in inputs.items():
        path = write_pages(scratch / "pages", repeated(pages, count, new_words))
        ours = make(path) - start_up
        peer = min(seconds(functools.partial(_parse, path)) for _ in range(3))
        yield f"{name}: {count / ours:,.0f} pages/s, {ours / peer:.1f} times json.loads (target 10)"

    # Workers take seconds to start, so the rate is that of the pages which a longer file adds.
    workers.SECONDS_BEFORE_WORKERS = 0
    longer = write_pages(scratch / "longer", repeated(pages, 5 * _PAGES, NEW_WORDS))
    rate = 4 * _PAGES / (make(longer, 2) - make(path, 2))
    yield f"two workers: {rate:,.0f} pages/s, {rate * ours / _PAGES:.2f} times one"

    # The check of the disk has a fixed cost, but only for an input above some size.
    longer, longest = (
        write_pages(scratch / f"times-{times}", repeated(pages, times * _PAGES, NEW_WORDS))
        for times in (5, 15)
    )
    with mock.patch.object(disk_needs, "for_records", return_value=[]):
        own = make(longest, 2, time.process_time) - make(longer, 2, time.process_time)
    yield f"the main process: {1000 * own / (10 * _PAGES):.3f} ms a page (target 0.15)"


def windows(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    recipe = load_run().training_stage().recipe
    texts = [[page.question, " ".join(page.words)] for page in repeated(pages, 5 * len(pages))]
    # Their stride is the overlap; ours is the step.
    task = {"vocabulary": recipe.encoder.file("vocab.txt"), "pages": texts, "overlap": 243}
    ((peer, peer_seconds),) = ask_peer("windows", **task).items()
    peer_rate = len(texts) / peer_seconds
    yield f"{peer}: {peer_rate:,.0f} pages/s"
    cut_into_windows(recipe.windowing(recipe.vocabulary()), with_texts(pages[:1]))
    windowing = recipe.windowing(recipe.vocabulary())
    for name, some in {
        "every page for the first time": pages,
        "repeated pages": list(repeated(pages, 300)),
        f"{NEW_WORDS:.0%} new words": list(repeated(pages, 300, NEW_WORDS)),
    }.items():
        rate = len(some) / seconds(functools.partial(cut_into_windows, windowing, with_texts(some)))
        yield f"{name}: {rate:,.0f} pages/s, {rate / peer_rate:.1f} times the peer"


def training_input(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    import tensorflow as tf

    from nq.training.inputs import training_batches

    recipe = load_run().training_stage().recipe
    source = Source.of(write_pages(scratch / "pages", repeated(pages, 500)))
    seconds(lambda: create_records(recipe, source, str(scratch / "records")))
    shards, plan = [str(path) for path in scratch.glob("records/*.tfrecord")], BatchPlan(64, 8, 1)
    context = tf.distribute.InputContext(num_replicas_in_sync=8)
    batches = training_batches(shards * 100, recipe.feature_sizes, plan, 0, context)
    took = seconds(lambda: batches.take(8 * 500).reduce(0, lambda count, _: count + 1).numpy())
    yield f"{64 * 500 / took:,.0f} windows/s"


def checks(pages: Sequence[Example], scratch: Path) -> Iterator[str]:
    """What it costs to know a large input, and to recognise the pages read before it was mended."""
    count = 10_000
    source = Source.of(write_pages(scratch / "pages", repeated(pages, count)), num_workers=1)
    with open(scratch / "large", "wb") as file:
        file.writelines([(scratch / "pages").read_bytes()] * 10)
    large, size = Source.of(file.name), (scratch / "large").stat().st_size / 1e9
    first, again = (seconds(lambda: fingerprinted_for(large, str(scratch / "out"))) for _ in "ab")
    yield f"a first look at {size:.2f} GB: {size / first:.2f} GB/s; a second: {again:.3f} s"
    before, after = (PageLog(str(scratch), "records", "same", job) for job in ("before", "after"))
    with before.watching(source) as watched:
        seconds(lambda: sum(map_examples(watched, bool, "Reading")))
    taken = seconds(lambda: after.take_over(source, lambda *_: pages == count))
    yield f"recognising the pages already read, one core: {count / taken:,.0f} pages/s"


def _parse(path: str) -> None:
    with open(path, "rb") as file:
        for line in file:
            json.loads(line)


def with_texts(pages: Sequence[Example]) -> list[tuple[Example, str]]:
    return [(page, " ".join(page.words)) for page in pages]


def cut_into_windows(windowing: Windowing, pages: Sequence[tuple[Example, str]]) -> None:
    """From each page's text, like the peer, to ids and roles. Workers get 20 pages at a time."""
    windower = Windower(windowing, None)
    for first in range(0, len(pages), 20):
        some = pages[first : first + 20]
        windower.at_once([dataclasses.replace(page, words=Words.of(text)) for page, text in some])
