"""A day's line limits, held on all the errors that each step covers.

Under errors e, a limit's flow is `scheduled + share * (F @ e) - (P @ participation) * total(e)`,
with distribution factors F and P. So only the corners of a polygon in the plane of `F @ e` and
`total(e)` can break it. A limit enters the model, with all its corners, once it is nearly broken.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import sparse

from .grid import NEGLIGIBLE_MW, Floats, Grid
from .limits import Flowgates, Limits
from .outages import Flows, Outages
from .safe_set import SafeSet

_NEAR = 0.03  # A limit enters within this share of it, which saves solves.


@dataclass(frozen=True, eq=False)
class _Watched:
    step: int
    weights: sparse.csr_array
    limit: float
    group: int
    corners: Floats


class DayLines:
    """Row generation for the lines: `watch` takes limits in, and `rows` writes them.

    Args:
        farms, providers: Their buses.
        groups: Islands by farms, with a 1 for each member.
        sets, outages: By step. Without errors there are no sets, and no providers.
    """

    def __init__(
        self,
        grid: Grid,
        farms: pd.Series,
        providers: pd.Series,
        groups: Floats,
        sets: Sequence[SafeSet],
        outages: Sequence[Outages | None],
    ) -> None:
        self._groups, self._sets, self._outages = groups, sets, outages
        self.from_farms, self.from_units = grid.ptdf(farms, "Farm"), grid.ptdf(providers, "Unit")
        self._watched: dict[tuple[int, str], _Watched] = {}
        lines = Flowgates.of(grid.lines)
        exposed = lines.exposed(grid, farms, providers) if sets else lines[np.zeros(0, int)]
        self._normal = _one_sided(exposed)
        islands = grid.islands_of(farms, "Farm")[groups.argmax(axis=1)] if sets else []
        self._line_groups = grid.islands_of(grid.lines["from_bus"], "Line")[:, None] == islands

    def watch(self, step: int, flows: Flows, carried: Floats | None = None) -> bool:
        """Take in the limits that are nearly broken, and say whether one that is new is broken.

        Args:
            carried: Lines by islands: the flow per MW of the previous step's total error.
        """
        rise = partial(self._rise, step, flows, carried)
        candidates = [(self._normal, np.arange(len(self._normal)))]
        if (outages := self._outages[step]) is not None:
            each = sparse.eye_array(len(flows.scheduled), format="csr")
            lowest, highest = flows.scheduled - rise(-each), flows.scheduled + rise(each)
            pairs = outages.threatened(lowest - _NEAR * abs(lowest), highest + _NEAR * abs(highest))
            candidates.append((outages.gates(pairs), outages.side_of(pairs)))
        is_broken = False
        for gates, sides in candidates:
            room, near = gates.high - gates.weights @ flows.scheduled, _NEAR * abs(gates.high)
            is_new = np.array([(step, label) not in self._watched for label in gates.labels], bool)
            rows = np.flatnonzero(is_new & (rise(gates.weights) > room - near))
            excess = rise(gates.weights[rows], exact=True) - room[rows]
            is_broken |= bool((excess > NEGLIGIBLE_MW).any())
            # Of a line's outages, the worst is mostly enough.
            close = pd.Series(excess, rows)[excess > -near[rows]]
            for row in close.groupby(sides[close.index]).idxmax():
                self._watched[step, gates.labels[row]] = self._with_corners(step, gates[np.r_[row]])
        return is_broken

    def overload(self, step: int, flows: Flows, carried: Floats | None) -> float:
        """The most by which an error of the step's set breaks a limit that was taken in."""
        own = [each for each in self._watched.values() if each.step == step]
        if not own:
            return 0.0
        weights = sparse.vstack([each.weights for each in own], format="csr")
        most = weights @ flows.scheduled + self._rise(step, flows, carried, weights, exact=True)
        return float((most - [each.limit for each in own]).max())

    def rows(self, flow: Any, share: Any = None, now: Any = None, later: Any = None) -> list[Any]:
        """The limits taken in so far. Each argument is by step; `later` answers the step before."""
        watched = list(self._watched.values())
        if not watched:
            return []
        steps = np.array([each.step for each in watched])
        weights = sparse.vstack([each.weights for each in watched], format="csr")
        room = np.array([each.limit for each in watched]) - _at_steps(weights, steps, flow)
        if not self._sets:
            return [room >= 0]
        groups, factors = np.array([each.group for each in watched]), weights @ self.from_units
        if later is not None:
            bands = np.array([safe.band for safe in self._sets])[steps - 1, :, groups]
            carried = _at_steps(factors, steps, later)
            room -= cp.maximum(*(cp.multiply(-end, carried) for end in bands.T))
        owner = np.repeat(np.arange(len(watched)), [len(each.corners) for each in watched])
        from_farms, total = np.vstack([each.corners for each in watched]).T
        left, answer = cp.Variable(len(watched)), cp.Variable(len(watched))
        delivered = cp.multiply(from_farms, share[steps[owner], groups[owner]])
        return [
            left <= room,
            answer == _at_steps(factors, steps, now),
            delivered - cp.multiply(total, answer[owner]) <= left[owner],
        ]

    def _rise(
        self, step: int, flows: Flows, carried: Floats | None, weights: Any, *, exact: bool = False
    ) -> Floats:
        """How far errors can raise these sums of flows, or a quicker bound on that."""
        if not self._sets:
            return np.zeros(weights.shape[0])
        safe = self._sets[step]
        most = (safe.largest if exact else safe.bound)(weights @ flows.per_error)
        if carried is not None and step:
            ends = (weights @ carried * end for end in self._sets[step - 1].band)
            most += np.maximum(*ends).sum(axis=1)
        return most

    def _with_corners(self, step: int, gate: Flowgates) -> _Watched:
        corners, group = np.zeros((1, 2)), 0
        if (is_own := self._line_groups[gate.weights.nonzero()[1][0]]).any():
            group, factors = int(is_own.argmax()), gate.weights @ self.from_units
            row, total = (gate.weights @ self.from_farms)[0], self._groups[group]
            corners = self._sets[step].corners(row, total, factors.min(), factors.max())
        return _Watched(step, gate.weights, gate.high[0], group, corners)


def _one_sided(gates: Flowgates) -> Flowgates:
    """The same limits, each as an upper one."""
    limits = Limits(at_most=lambda weights, limit: (weights, limit))
    limits.hold_lines(gates, lambda weights: weights)
    if not limits.rows:
        return gates[np.zeros(0, int)]
    weights, highs = zip(*limits.rows.values(), strict=True)
    labels = pd.Index([f"{kind}[{line}]" for kind, own in limits.labels.items() for line in own])
    high = np.concatenate(highs)
    return Flowgates(
        sparse.vstack(weights, format="csr"), np.full(len(high), -np.inf), high, labels
    )


def _at_steps(weights: Any, steps: np.ndarray, by_step: Any) -> Any:
    """Each row of `weights` times its own step's row of an expression."""
    entries = sparse.coo_array(weights)
    places = entries.row, steps[entries.row] * by_step.shape[1] + entries.col
    spread = sparse.csr_array((entries.data, places), shape=(len(steps), by_step.size))
    return spread @ cp.vec(by_step, order="C")
