"""The reserve and line rows of every power model, for either modelling library.

A model says how its units move and what its lines carry under an error. The rows that hold these
within the reserves and the ratings are written here.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from .grid import Floats, Grid

_MIXES = 4  # Random ones. That they all hide a difference between providers has probability 0.
_SAME_FACTOR = 1e-9


@dataclass(frozen=True, eq=False)
class Flowgates:
    """Weighted sums of the lines' flows, with limits: a line, or a line after another's outage."""

    weights: sparse.csr_array
    low: Floats
    high: Floats
    labels: pd.Index

    @classmethod
    def of(cls, lines: pd.DataFrame) -> "Flowgates":
        """Each line of a table with `low` and `high`."""
        low, high = (lines[side].to_numpy(float) for side in ("low", "high"))
        return cls(sparse.eye_array(len(lines), format="csr"), low, high, lines.index)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: NDArray[Any]) -> "Flowgates":
        weights = self.weights[chosen]
        return Flowgates(weights, self.low[chosen], self.high[chosen], self.labels[chosen])

    def excess(self, flows: Floats) -> Floats:
        """How far each flow is beyond its limits; negative within them. Gates are the last axis."""
        return np.maximum(flows - self.high, self.low - flows)

    def limits_for(self, flows: Floats) -> Floats:
        """The size of the limit in each flow's direction."""
        return np.where(flows >= 0, self.high, -self.low)

    def exposed(self, grid: Grid, sources: pd.Series, providers: pd.Series) -> "Flowgates":
        """Those whose flow can change when `providers` answer errors at `sources`: two sets of
        buses. The others need only an ordinary limit on their scheduled flow."""
        # A line on which all providers act alike carries the same under any mix of them.
        mixes = np.random.default_rng(0).dirichlet(np.ones(len(providers)), _MIXES).T
        from_providers = grid.transfer_factors(grid.placement(providers, "Unit") @ mixes)
        factors = self.weights @ np.c_[grid.ptdf(sources, "Farm"), from_providers]
        return self[np.ptp(factors, axis=1) > _SAME_FACTOR]


class Limits:
    """The `rows` of a chance constraint by kind, and the `labels` of their entries.

    Args:
        at_most: Makes rows of two arrays. Pyomo's arrays of expressions have no `<=`.
    """

    def __init__(self, at_most: Callable[[Any, Any], Any] = operator.le) -> None:
        self.rows: dict[str, Any] = {}
        self.labels: dict[str, pd.Index] = {}
        self._at_most = at_most

    def copy(self) -> "Limits":
        twin = Limits(self._at_most)
        twin.rows, twin.labels = dict(self.rows), dict(self.labels)
        return twin

    def hold(self, kind: str, amount: Any, limit: Any, labels: pd.Index) -> None:
        if len(labels):
            self.rows[kind], self.labels[kind] = self._at_most(amount, limit), labels

    def hold_reserves(self, move: Any, up: Any, down: Any, providers: pd.Index) -> None:
        """Each provider's `move` from its schedule stays within its reserves."""
        self.hold("reserve up", move, up, providers)
        self.hold("reserve down", -move, down, providers)

    def hold_lines(
        self, gates: Flowgates, flow: Callable[[sparse.csr_array], Any], kind: str = "line"
    ) -> None:
        """`flow(weights)` gives those sums of the lines' flows, once the error is answered."""
        for direction, sign, limit in ("forward", 1, gates.high), ("backward", -1, gates.low):
            if (is_limited := np.isfinite(limit)).any():
                carried = flow(sign * gates.weights[is_limited])
                labels = gates.labels[is_limited]
                self.hold(f"{kind} {direction}", carried, sign * limit[is_limited], labels)
