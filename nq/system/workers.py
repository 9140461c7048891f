"""Ordered, streaming maps over worker processes and threads."""

import collections
import contextlib
import gc
import itertools
import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor
from typing import Any, TypeVar

import loky
from tqdm import tqdm

from nq.system import runtime
from nq.system.errors import MachineError

T = TypeVar("T")
R = TypeVar("R")

# A worker takes seconds to import TensorFlow, so a short job is done without any.
SECONDS_BEFORE_WORKERS = 3.0
_MOST_WORKERS = 32  # More would only wait for the main process, and a TPU's host has hundreds.
# Workers keep to one core, and leave the accelerator to their parent.
_WORKER_ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "-1",
    "TPU_LOAD_LIBRARY": "0",
    "TF_PLUGGABLE_DEVICE_LIBRARY_PATH": "",
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "1",
    "OMP_NUM_THREADS": "1",
}
_worker_function: Callable  # set in each worker, so that it is pickled once and not for each task


def map_in_processes(
    function: Callable[[T], R], tasks: Iterable[T], num_workers: int | None, is_long: bool = False
) -> Generator[R, None, None]:
    """Yields `function(task)` in order. `num_workers=None` takes all cores, up to 32.

    Workers start once the job has proved long, or at once if it `is_long`.
    """
    num_workers = num_workers or min(loky.cpu_count(), _MOST_WORKERS)
    tasks = iter(tasks)
    spent = 0.0
    for index, task in enumerate(tasks):
        if num_workers > 1 and (is_long or spent >= SECONDS_BEFORE_WORKERS):
            tasks = itertools.chain([task], tasks)
            break
        started = time.perf_counter()
        result = function(task)
        spent += time.perf_counter() - started if index else 0  # The first includes imports.
        yield result
    else:
        return
    with _pool(function, num_workers) as pool:
        yield from _in_order(pool, _call_worker_function, tasks, ahead=3 * num_workers)


def call_in_subprocess(function: Callable[..., R], *arguments: object) -> R:
    """Calls a function in a new process, so that all its memory is freed when it returns."""
    with _pool(function, 1) as pool:
        return pool.submit(_call_worker_function, *arguments).result()


def map_in_thread(
    function: Callable[[T], R], tasks: Iterable[T], ahead: int
) -> Generator[R, None, None]:
    """Yields `function(task)` in order, working on the next tasks while the caller is busy."""
    pool = ThreadPoolExecutor(1)
    try:
        yield from _in_order(pool, function, tasks, ahead)
    finally:
        pool.shutdown(cancel_futures=True)


def _in_order(
    pool: Executor, function: Callable[[T], R], tasks: Iterable[T], ahead: int
) -> Generator[R, None, None]:
    pending: collections.deque = collections.deque()
    for task in tasks:
        pending.append(pool.submit(function, task))
        while len(pending) > ahead or (pending and pending[0].done()):
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


@contextlib.contextmanager
def _pool(function: Callable, num_workers: int) -> Iterator[Executor]:
    pool = loky.ProcessPoolExecutor(
        num_workers,
        initializer=_start_worker,
        initargs=(function, os.getpid()),
        env=_WORKER_ENVIRONMENT,
    )
    try:
        yield pool
    except BrokenExecutor:
        raise MachineError(
            "a worker died, perhaps for lack of memory; run the command again"
        ) from None
    finally:
        pool.shutdown(kill_workers=True)


def _start_worker(function: Callable, parent: int) -> None:
    global _worker_function
    _worker_function = function
    runtime.quieten_tensorflow()
    tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which a killed worker would leak.
    gc.set_threshold(20_000)  # Pages are many small objects, and few of them form cycles.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    threading.Thread(target=_exit_when_orphaned, args=(parent,), daemon=True).start()


def _exit_when_orphaned(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _call_worker_function(*arguments: Any) -> Any:
    return _worker_function(*arguments)
