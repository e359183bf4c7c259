"""Room for expressions as deep as a year of hourly recursion."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from pyomo.common.gc_manager import PauseGC

_DEPTH = 200_000
# The limit belongs to the process: two threads that took turns would restore each other's.
_ONE_AT_A_TIME = threading.RLock()


@contextmanager
def deep_expressions() -> Iterator[None]:
    """Raise the recursion limit and pause garbage collection, for a walk over a model."""
    with _ONE_AT_A_TIME, PauseGC():
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _DEPTH))
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)
