"""What a solve is asked."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ccopt.data.arrays import as_number
from ccopt.data.errors import InputError
from ccopt.methods.method import Method
from ccopt.methods.outcome import Outcome
from ccopt.program.program import Program
from ccopt.solvers.choice import Solvers
from ccopt.solvers.clock import grace_seconds


@dataclass(frozen=True)
class Settings:
    method: Method
    time_limit: float | None = None
    gap: float = 1e-4
    solvers: Solvers = field(default_factory=Solvers)
    verbose: bool = False
    explain: bool = True
    thorough: bool = True  # Whether to go to any length for a first decision.
    # Whether only a typical decision is wanted: no bound, and no comparison with CVaR.
    is_trial: bool = False
    # Solves in place of the method, for a model that is more than its program.
    external: Callable[[Program, "Settings"], Outcome] | None = None

    def __post_init__(self) -> None:
        if self.time_limit is not None and as_number(self.time_limit, "time_limit") < 0:
            raise InputError("time_limit is negative. Give seconds, or None for no limit.")
        if not 0 <= as_number(self.gap, "gap") < math.inf:
            raise InputError(f"gap is {self.gap}, but must be at least 0. Write 0.1% as 0.001.")

    def left_since(self, began: float, *, grace: bool = False) -> "Settings":
        """With the time that is left, by `time.perf_counter`; or enough to certify, if `grace`."""
        if self.time_limit is None:
            return self
        left = self.time_limit - (time.perf_counter() - began)
        return replace(self, time_limit=max(left, grace_seconds(self.time_limit) * grace))
