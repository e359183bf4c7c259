"""Single line outages, and the flows after them.

When line k trips, each line l takes on `factors[l, k]` of k's flow: the line outage distribution
factor. Injections stay as they are, so a dispatch must survive the outage without redispatch.
A *pair* is a line, a direction and an outage, coded as one integer.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from ccopt import InputError

from .grid import NEGLIGIBLE_MW, Floats, Grid, abridge
from .limits import Flowgates

Pairs = NDArray[np.intp]
COLUMNS = ["left_out", "line", "loading", "risk"]
SPLITS = "splits the grid"
_PERCENTAGE = 50  # A multiple of a rating from here up was meant as a percentage.
_NO_DETOUR = 1e-8  # Of a transfer between a line's ends, the share that goes round it.
_ENTRIES = 2**21  # Of a matrix at a time, which keeps a large grid's memory to its factors.


@dataclass(frozen=True, eq=False)
class Flows:
    """Each line's flow is `scheduled + per_error @ error`."""

    scheduled: Floats
    per_error: Floats

    def at(self, errors: Floats) -> Floats:
        """Samples by lines."""
        return self.scheduled + errors @ self.per_error.T

    def through(self, gates: Flowgates) -> tuple[Floats, Floats]:
        """The gates' upper limits, as rows `A @ error <= b`."""
        return gates.weights @ self.per_error, gates.high - gates.weights @ self.scheduled


@dataclass(frozen=True, eq=False)
class Outages:
    """The outages that were asked for, and how far a model has got with them.

    Attributes:
        emergency: Every line, with its limits after an outage.
        lost: The positions of the lines that may trip.
        factors: Lines by outages.
        reasons: By outage: why it is left out, or "" if it is held.
        watched: The pairs that are rows of the model.
    """

    emergency: Flowgates
    lost: NDArray[np.intp]
    factors: Floats
    reasons: NDArray[np.object_]
    watched: Pairs

    @classmethod
    def of(cls, grid: Grid, contingencies: Any, emergency_rating: float | None) -> "Outages":
        lost = _positions(grid, contingencies)
        factors, splits = (
            np.empty((len(grid.lines), len(lost)), order="F"),
            np.empty(len(lost), bool),
        )
        for part in batches(len(lost), len(grid.lines)):
            shares = grid.transfer_factors(grid.incidence[:, lost[part]].toarray())
            own = lost[part], np.arange(len(part))
            splits[part] = abs(1 - shares[own]) < _NO_DETOUR
            shares /= np.where(splits[part], np.inf, 1 - shares[own])
            shares[own] = 0  # The lost line has no limit to keep.
            factors[:, part] = shares
        reasons = np.where(splits, SPLITS, "").astype(object)
        return cls(_emergency(grid.lines, emergency_rating), lost, factors, reasons, lost[:0])

    def outage_of(self, pairs: Pairs) -> NDArray[np.intp]:
        return pairs // (2 * len(self.emergency))

    def side_of(self, pairs: Pairs) -> NDArray[np.intp]:
        """The line's position, plus the number of lines if the direction is backward."""
        return pairs % (2 * len(self.emergency))

    def watching(self, pairs: Pairs) -> "Outages":
        return replace(self, watched=np.union1d(self.watched, pairs))

    def without(self, outages: Any, reason: str) -> "Outages":
        reasons = self.reasons.copy()
        reasons[outages] = reason
        is_held = reasons[self.outage_of(self.watched)] == ""
        return replace(self, reasons=reasons, watched=self.watched[is_held])

    def gates(self, pairs: Pairs) -> Flowgates:
        """Each pair's flow in its direction, with an upper limit."""
        lines, outage = self.emergency, self.outage_of(pairs)
        is_backward, line = np.divmod(self.side_of(pairs), len(lines))
        sign, rows = 1.0 - 2 * is_backward, np.arange(len(pairs))
        entries = np.r_[sign, sign * self.factors[line, outage]]
        places = np.r_[rows, rows], np.r_[line, self.lost[outage]]
        weights = sparse.csr_array((entries, places), shape=(len(pairs), len(lines)))
        high = np.where(is_backward, -lines.low[line], lines.high[line])
        directions = np.where(is_backward, "backward", "forward")
        names = zip(lines.labels[line], directions, lines.labels[self.lost[outage]], strict=True)
        labels = pd.Index([f"{name} {way} without {lost}" for name, way, lost in names])
        return Flowgates(weights, np.full(len(pairs), -np.inf), high, labels)

    def threatened(self, lowest: Floats, highest: Floats) -> Pairs:
        """The pairs, of outages that are held, that flows within these ranges could overload.

        A line that an outage does not touch is left to its normal limit, which is no looser.
        """
        found = [self.watched[:0]]
        middle, spread = (highest + lowest) / 2, (highest - lowest) / 2
        held = np.flatnonzero(self.reasons == "")
        for part in batches(len(held), len(self.emergency)):
            factors, lost = self.factors.T[held[part]], self.lost[held[part], None]
            after, within = middle + factors * middle[lost], spread + abs(factors) * spread[lost]
            excess = np.c_[after - self.emergency.high, self.emergency.low - after]
            outage, side = np.nonzero(
                (excess + np.tile(within, 2) > NEGLIGIBLE_MW) & np.tile(factors != 0, 2)
            )
            found.append(held[part][outage] * excess.shape[1] + side)
        return np.concatenate(found)

    def failing(self, flows: Flows, errors: Floats) -> Pairs:
        """The pairs that some of these errors overload."""
        moved = flows.at(errors)
        pairs = self.threatened(moved.min(axis=0), moved.max(axis=0))
        A, b = flows.through(self.gates(pairs))
        return pairs[largest(A, errors) > b + NEGLIGIBLE_MW]

    def loadings(self, flows: Floats, outages: NDArray[np.intp]) -> Floats:
        """Some outages by lines: the flow after each, as a share of the emergency rating."""
        lost = self.lost[outages]
        after = flows + self.factors.T[outages] * flows[lost, None]
        after[np.arange(len(lost)), lost] = 0
        return abs(after) / self.emergency.limits_for(after).clip(NEGLIGIBLE_MW)

    def table(self, flows: Flows | None, errors: Floats | None) -> pd.DataFrame:
        """By outage: why it is `left_out`; the `line` that it loads most, and that `loading`, at
        the schedule; and its `risk`, the share of the errors at which it overloads a line."""
        lines = self.emergency
        table = pd.DataFrame(
            {"left_out": self.reasons, "line": None, "loading": np.nan, "risk": np.nan},
            lines.labels[self.lost].rename("outage"),
        )
        if flows is None:
            return table
        connected = np.flatnonzero(self.reasons != SPLITS)
        for part in batches(len(connected), len(lines)):
            loading = self.loadings(flows.scheduled, outages := connected[part])
            table.iloc[outages, 1] = lines.labels[loading.argmax(axis=1)]
            table.iloc[outages, 2] = loading.max(axis=1)
        if errors is not None:
            risks = np.where(self.reasons == "", 0.0, np.nan)
            pairs = self.failing(flows, errors)
            A, b = flows.through(self.gates(pairs))
            for outage, own in pd.Series(b).groupby(self.outage_of(pairs)).indices.items():
                risks[outage] = (errors @ A[own].T > b[own] + NEGLIGIBLE_MW).any(axis=1).mean()
            table["risk"] = risks
        return table


def overloads(lines: Flowgates, outages: Outages | None, flows: Flows, errors: Floats) -> Floats:
    """By sample, the largest overload of any line, in the intact grid or after a held outage."""
    overload = lines.excess(flows.at(errors)).max(axis=1, initial=0)
    if outages is not None and len(pairs := outages.failing(flows, errors)):
        A, b = flows.through(outages.gates(pairs))
        overload = np.maximum(overload, largest(np.c_[errors, np.ones(len(errors))], np.c_[A, -b]))
    return overload


def batches(count: int, size: int) -> list[NDArray[np.intp]]:
    """The positions of `count` items of some size, a few at a time."""
    step = max(_ENTRIES // max(size, 1), 1)
    return [np.arange(first, min(first + step, count)) for first in range(0, count, step)]


def largest(A: Floats, points: Floats) -> Floats:
    """Each row's largest value at the points."""
    values = [(A[part] @ points.T).max(axis=1) for part in batches(len(A), len(points))]
    return np.concatenate([np.zeros(0), *values])


def _positions(grid: Grid, contingencies: Any) -> NDArray[np.intp]:
    lines = grid.lines.index
    if isinstance(contingencies, str) and contingencies.lower() == "n-1":
        return np.arange(len(lines))
    asked = pd.Index(
        list(contingencies) if pd.api.types.is_list_like(contingencies) else [contingencies]
    )
    positions = lines.get_indexer(asked)
    if (positions < 0).any():
        raise InputError(
            f"{grid.name} has no AC line {abridge(asked[positions < 0])} in service. As "
            f'contingencies give "n-1", or lines by their labels, with the "from" bus first: '
            f"{abridge(lines)}."
        )
    return pd.unique(positions)


def _emergency(lines: pd.DataFrame, factor: float | None) -> Flowgates:
    normal = Flowgates.of(lines)
    if factor is None:
        rating = lines.reindex(columns=["emergency"])["emergency"].to_numpy(float)
        low, high = -rating, rating
    elif isinstance(factor, int | float | np.integer) and 1 <= factor < _PERCENTAGE:
        low, high = factor * normal.low, factor * normal.high
    else:
        raise InputError(
            f"The emergency rating is {factor!r}. Give a multiple of the normal rating, of at "
            "least 1, such as 1.2 for 120%."
        )
    return replace(normal, low=np.fmin(low, normal.low), high=np.fmax(high, normal.high))
