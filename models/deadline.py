"""One time limit, shared by several solves."""

import time
from typing import Any

import cvxpy as cp
import numpy as np

from ccopt import Result
from ccopt.cvxpy import solve

_NO_TIME = 1e-9  # `solve` refuses a limit of 0.


class Deadline:
    """It starts when it is made. Ctrl-C in one of its solves ends it."""

    def __init__(self, seconds: Any = None) -> None:
        self._seconds, self._began = seconds, time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    def left(self, share: float = 1.0) -> Any:
        """A share of the seconds that are left. A bad limit is passed on, for `solve` to refuse."""
        if isinstance(self._seconds, int | float | np.integer) and self._seconds > 0:
            return share * max(float(self._seconds) - self.elapsed, _NO_TIME)
        return self._seconds

    def solve(self, problem: cp.Problem, explain: bool = False, **options: Any) -> Result:
        """Many such solves are expected to fail, so none is explained unless that is asked."""
        result = solve(problem, time_limit=self.left(), explain=explain, **options)
        if result.interrupted:
            self._seconds = _NO_TIME
        return result
