"""Running solves through joblib, under whichever backend the user has chosen."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import TypeVar

from joblib import Parallel, delayed
from joblib.parallel import LokyBackend, get_active_backend

T = TypeVar("T")

_IMPORTED_BY = os.getpid()
_TURN = threading.Lock()

# Workers take about this long to import the solvers, once for the life of this process.
START_UP_SECONDS = 4.0
_seconds_in_series = 0.0


def run_tasks(
    tasks: Iterable[Callable[[], T]], n_jobs: int | None, *, thread_safe: bool
) -> Iterator[T]:
    """In order, and one by one where the backend can, for the progress bar and for Ctrl-C.

    Tasks that are not `thread_safe` take turns within each process. At `n_jobs=-1`, new processes
    are started only after tasks have run in series for as long as that takes.
    """
    global _seconds_in_series
    backend, pending = get_active_backend()[0], list(tasks)
    waits = n_jobs == -1 and isinstance(backend, LokyBackend)
    while waits and pending and _seconds_in_series < START_UP_SECONDS:
        began = time.perf_counter()
        done = _run(pending.pop(0), thread_safe)
        _seconds_in_series += time.perf_counter() - began
        yield done
    if pending:
        streams = backend.supports_return_generator
        parallel = Parallel(n_jobs, return_as="generator" if streams else "list")
        yield from parallel(delayed(_run)(task, thread_safe) for task in pending)


def _run(task: Callable[[], T], thread_safe: bool) -> T:
    if os.getpid() == _IMPORTED_BY:
        with nullcontext() if thread_safe else _TURN:
            return task()
    # HiGHS keeps a pool of threads for each thread that calls it. A forked process inherits the
    # pool without its threads, and would wait for them for ever.
    with ThreadPoolExecutor(1) as fresh:
        return fresh.submit(task).result()
