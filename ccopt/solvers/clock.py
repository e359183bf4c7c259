"""The deadline of a solve, and Ctrl-C."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def grace_seconds(limit: float) -> float:
    """How long past a time limit the last point may take to be certified."""
    return 0.5 + limit / 20


class Clock:
    """Says when to stop. Solvers poll it, so that stopping never loses a decision."""

    def __init__(self, seconds: float | None) -> None:
        self._began = time.monotonic()
        self._deadline = self._began + (math.inf if seconds is None else seconds)
        self.cancelled = self._in_grace = False
        self.on_poll: Callable[[], None] = lambda: None

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    @property
    def remaining(self) -> float:
        extension = grace_seconds(self._deadline - self._began) if self._in_grace else 0.0
        return max(self._deadline + extension - time.monotonic(), 0.0)

    @property
    def expired(self) -> bool:
        self.on_poll()
        return self.remaining == 0

    def cancel(self) -> None:
        self.cancelled, self._deadline = True, min(self._deadline, time.monotonic())

    @contextmanager
    def grace(self) -> Iterator[None]:
        """A little time past the deadline, to certify a point that a solver was stopped at."""
        before, self._in_grace = self._in_grace, True
        try:
            yield
        finally:
            self._in_grace = before

    @contextmanager
    def catching_ctrl_c(self) -> Iterator[None]:
        """The first Ctrl-C ends the time. A second raises, for code that does not poll."""

        def handle(*_: object) -> None:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            self.cancel()

        ours = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
        if ours:
            signal.signal(signal.SIGINT, handle)
        try:
            yield
        except KeyboardInterrupt:
            self.cancel()
        finally:
            if ours:
                signal.signal(signal.SIGINT, signal.default_int_handler)
