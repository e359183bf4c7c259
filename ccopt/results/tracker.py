"""A radius that follows the failures of repeated decisions.

The state is the regularizer R, a probability, since what a radius buys changes with each period's
spread. After a period in which the share f failed, R ← max(R + step (f - risk), floor). So the sum
of f - risk is at most (R - R₀) / step, whatever the outcomes are, as in Gibbs and Candès' adaptive
conformal inference. R stays bounded as long as a large one can be met and stops the failures.
"""

import math
import os
import uuid
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from ccopt.data.arrays import as_number
from ccopt.data.ball import Tracker
from ccopt.data.errors import InputError
from ccopt.data.samples import Samples
from ccopt.postsolve.validation import Validation
from ccopt.results.constraint import ConstraintResult
from ccopt.results.tracker_state import State, read_state, write_state


class RadiusTracker(Tracker):
    """A radius for a decision that is made again and again: `Wasserstein(radius=tracker)`.

    The first solve calibrates it. From then on it rises after failures and falls without them,
    which keeps the long-run failure rate within the constraint's risk for any bounded sequence of
    outcomes, unless it has `lapsed`. It promises nothing for any one period.

    Args:
        step: How much the regularizer moves per unit of a period's failure rate above the risk.
            A larger one answers a shift sooner, and is less steady.
        floor: The least regularizer, at most 0. It limits the credit that calm periods earn.
    """

    def __init__(self, *, step: float = 0.05, floor: float = -0.05) -> None:
        step, floor = as_number(step, "step"), as_number(floor, "floor")
        if not 0 < step <= 1:
            raise InputError(f"step is {step:g}, but must be above 0 and at most 1. Try 0.05.")
        if not -1 <= floor <= 0:
            raise InputError(f"floor is {floor:g}, but must lie between -1 and 0. Try -0.05.")
        self._state = State(uuid.uuid4().hex, step, floor)

    @property
    def regularizer(self) -> float | None:
        """The margin of probability that the next solve's radius buys. None before the first."""
        return max(self._state.regularizers, default=None)

    @property
    def periods(self) -> int:
        """How many have been observed."""
        return self._state.periods

    @property
    def failure_rate(self) -> float | None:
        """The mean of the periods' failure rates; with `joint=False`, of the worst row's."""
        return max(self._state.failures) / self.periods if self.periods else None

    @property
    def lapsed(self) -> bool:
        """Whether the latest solve could not meet the radius, so that the bound does not hold."""
        return self._state.lapsed

    @property
    def lapses(self) -> int:
        """How many solves could not."""
        return self._state.lapses

    def observe(self, decided: ConstraintResult, outcomes: Any, *, weights: Any = None) -> None:
        """Count one period. After an error, nothing has changed.

        Args:
            decided: `result[constraint]`, from a solve with this tracker.
            outcomes: What that decision then met: samples as for `validate`, or a single one; or
                the `Validation` of the decision on them.
        """
        if not isinstance(decided, ConstraintResult):
            raise InputError(
                f"observe takes the result of one chance constraint, not a {type(decided).__name__}"
                ". Write `tracker.observe(result[constraint], outcomes)`."
            )
        identity, used = decided._adviser.tracked.get(decided._position, (None, 0.0))
        if identity != self._state.identity:
            raise InputError(
                f"{decided.name} was not solved with this tracker, so its failures say nothing of "
                "it. Solve with `ball=ccopt.Wasserstein(radius=tracker)`, and observe that result."
            )
        met = outcomes
        if not isinstance(met, Validation):
            outcomes = _as_period(outcomes, decided._chance.samples)
            met = decided.validate(outcomes, weights=weights, independent=True)
        elif weights is not None:
            raise InputError("A Validation has counted its outcomes. Give `validate` the weights.")
        rates = np.array([met.rate] if decided.joint else [r.rate for r in met.by_row.values()])
        state = self._state
        regularizers, failures = state.regularizers or (used,), state.failures or (0.0,)
        if len(regularizers) != len(rates):  # Rows that are new go on from the worst.
            regularizers, failures = (max(regularizers),), (max(failures),)
        moved = np.maximum(regularizers + state.step * (rates - decided.risk), state.floor)
        self._state = replace(
            state,
            regularizers=tuple(moved.tolist()),
            failures=tuple((failures + np.minimum(rates, 1)).tolist()),
            periods=state.periods + 1,
        )

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the tracker as JSON, in one step: after any failure, the old file is whole."""
        write_state(self._state, target := _as_path(path))
        return target

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "RadiusTracker":
        """The tracker as it was saved. It also takes results of solves from before that."""
        tracker = cls()
        tracker._state = read_state(_as_path(path))
        return tracker

    def __repr__(self) -> str:
        if self.regularizer is None:
            figures = ["not calibrated yet"]
        else:
            figures = [f"regularizer {self.regularizer:.4g}"]
        if self.periods:
            figures.append(f"failure rate {self.failure_rate:.2%} over {self.periods:,} periods")
        if self.lapsed:
            figures.append("its bound has lapsed: the model could not meet the radius")
        elif self.lapses:
            figures.append(f"its bound lapsed in {self.lapses:,} earlier solves")
        return f"RadiusTracker({', '.join(figures)})"

    def _note_solve(self, regularizer: float | None, *, lapsed: bool) -> None:
        """The first `regularizer` that gave a decision is where the tracker starts."""
        state = replace(self._state, lapsed=lapsed, lapses=self.lapses + lapsed)
        if regularizer is not None and not state.regularizers:
            state = replace(state, regularizers=(regularizer,), failures=(0.0,))
        self._state = state


def _as_period(outcomes: Any, samples: Samples) -> Any:
    """A single outcome as a table of one."""
    shape = samples.sources[0].shape if len(samples.sources) == 1 else (samples.dimension,)
    if isinstance(outcomes, list | tuple) and all(isinstance(each, Real) for each in outcomes):
        outcomes = np.array(outcomes, dtype=float)
    own = () if isinstance(outcomes, Real) else getattr(outcomes, "shape", None)
    if own != shape or (own and math.prod(shape) == 1):
        return outcomes
    if hasattr(outcomes, "dims"):
        return outcomes.expand_dims("outcome")
    return outcomes.to_frame().T if hasattr(outcomes, "iloc") else np.asarray(outcomes)[None]


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path is a {type(path).__name__}. Give the name of a file.")
    return Path(path).expanduser()
