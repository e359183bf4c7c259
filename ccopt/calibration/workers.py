"""Running solves through joblib, under whichever backend the user has chosen."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import TypeVar

from joblib import Parallel, delayed
from joblib.parallel import get_active_backend

T = TypeVar("T")

_IMPORTED_BY = os.getpid()
_TURN = threading.Lock()


def run_tasks(
    tasks: Iterable[Callable[[], T]], n_jobs: int | None, *, thread_safe: bool
) -> Iterable[T]:
    """In order, and one by one where the backend can, for the progress bar and for Ctrl-C.

    Tasks that are not `thread_safe` take turns within each process.
    """
    streams = get_active_backend()[0].supports_return_generator
    parallel = Parallel(n_jobs, return_as="generator" if streams else "list")
    done: Iterable[T] = parallel(delayed(_run)(task, thread_safe) for task in tasks)
    return done


def _run(task: Callable[[], T], thread_safe: bool) -> T:
    if os.getpid() == _IMPORTED_BY:
        with nullcontext() if thread_safe else _TURN:
            return task()
    # HiGHS keeps a pool of threads for each thread that calls it. A forked process inherits the
    # pool without its threads, and would wait for them for ever.
    with ThreadPoolExecutor(1) as fresh:
        return fresh.submit(task).result()
