"""How a row rises as a sample moves, within the support, in the way that raises it most.

The path is straight until it meets or leaves a face. On each such stretch, a move of length δ gains
`G + H u`, where `δ^e = R^e + u^e`, with e = 2 under the 2-norm and else 1. In a box, G and R are
the gain and length of the coordinates that have stopped, and H is the dual norm of those that move.
"""

from typing import Any

import numpy as np

from ccopt.data.arrays import Floats, Ints
from ccopt.data.support import Support

FAR = 1e60  # Stands for an infinite room, so that squares and sums stay finite.
_BISECTIONS = 45


class Paths:
    """One path for each pair of a row and a point. Queries take a number per pair, or one.

    G, H, R and the last u have a column per stretch. Gains are in units of `sizes`.
    """

    def __init__(
        self, norm: float, sizes: Floats, G: Floats, H: Floats, R: Floats, u: Floats
    ) -> None:
        self._norm, self._sizes, self._pairs = norm, sizes, np.arange(len(sizes))
        self._G, self._H, self._R, self._u = G, H, R, u
        self._lengths, self._gains = self._joined(R, u), G + H * u

    def rises(self, lengths: Any) -> Floats:
        """The gain of a move of at most that length, which may be inf."""
        at, u = self._locate(lengths)
        gains = self._G[at] + self._H[at] * u
        return np.where(gains * 1e20 > FAR, np.inf, gains * self._sizes)

    def lengths(self, rises: Floats) -> Floats:
        """The least length beyond which the gain exceeds `rises`, or inf."""
        gains = rises / self._sizes
        at = self._stretch(self._gains <= gains[:, None])
        u = ((gains - self._G[at]) / np.maximum(self._H[at], 1e-200)).clip(0, self._u[at])
        return np.where(self._gains[:, -1] > gains, self._joined(self._R[at], u), np.inf)

    def best(self, prices: Any, p: float) -> Floats:
        """The length that maximises the gain less `price * length**p`."""
        costs = np.maximum(p * prices / self._sizes, 1 / FAR)
        with np.errstate(all="ignore"):
            slopes = self._H * (self._lengths / self._u if self._norm == 2 else 1)
            at = self._stretch(~(slopes <= costs[:, None] * self._lengths ** (p - 1)))
            H, R, last = self._H[at], self._R[at], self._lengths[at]
            first = np.where(at[1] > 0, self._lengths[at[0], at[1] - 1], 0.0)
            if p == 1:
                inside = R / np.sqrt(1 - (H / costs) ** 2) if self._norm == 2 else first
                return np.where(costs < H, last, np.fmin(np.fmax(inside, first), last))
            free = (H / costs) ** (1 / (p - 1))
            if self._norm != 2:
                return free.clip(first, last)
            # The move is no longer than it would be without any bound.
            low, high = np.zeros(len(H)), (self._H[:, 0] / costs) ** (1 / (p - 1))
            high = np.minimum(high, self._u[at])
            for _ in range(_BISECTIONS * (p != 2)):
                u = (low + high) / 2
                pays = costs * u * np.hypot(R, u) ** (p - 2) < H
                low, high = np.where(pays, u, low), np.where(pays, high, u)
            return np.hypot(R, free if p == 2 else high).clip(first, last)

    def _locate(self, lengths: Any) -> tuple[tuple[Ints, Ints], Floats]:
        lengths = np.minimum(lengths, FAR)
        at = self._stretch(self._lengths < np.reshape(lengths, (-1, 1)))
        R = self._R[at]
        u = np.maximum(lengths - R, 0)
        return at, np.minimum(np.sqrt(u * (lengths + R)) if self._norm == 2 else u, self._u[at])

    def _stretch(self, passed: Any) -> tuple[Ints, Ints]:
        return self._pairs, np.minimum(passed.sum(axis=1), passed.shape[1] - 1)

    def _joined(self, R: Floats, u: Floats) -> Floats:
        return np.sqrt(R * R + u * u) if self._norm == 2 else R + u


class BoxPaths(Paths):
    """In a box, where coordinates reach their bounds one after another."""

    def __init__(
        self, support: Support, norm: float, scales: Floats, A: Floats, rows: Ints, points: Floats
    ) -> None:
        self._dimension, scaled = A.shape[1], A * scales
        width = max(int(np.count_nonzero(scaled, axis=1).max(initial=0)), 1)
        columns = np.argsort(-np.abs(scaled), axis=1)[:, :width]
        scaled = np.take_along_axis(scaled, columns, axis=1)
        sizes = np.where(scaled[:, 0] == 0, 1.0, np.abs(scaled[:, 0]))
        scaled = np.where(np.abs(scaled) * FAR > sizes[:, None], scaled / sizes[:, None], 0.0)
        steps = np.sign(scaled) * scales[columns]
        ends = np.where(scaled > 0, support.upper[columns], support.lower[columns]).clip(-FAR, FAR)
        inverses = np.divide(1, steps, out=np.zeros_like(steps), where=steps != 0)
        self._columns, self._steps, slopes = columns[rows], steps[rows], np.abs(scaled)[rows]
        rooms = (ends[rows] - np.take_along_axis(points, self._columns, axis=1)) * inverses[rows]
        self._rooms, self._slopes = rooms.clip(0, FAR), slopes
        super().__init__(norm, sizes[rows], *_box_stretches(norm, self._rooms, slopes))

    def moves(self, lengths: Any) -> Floats:
        """The moves themselves, a row for each pair."""
        if self._norm == 2:
            at, u = self._locate(lengths)
            wanted = (u / np.maximum(self._H[at], 1e-200))[:, None] * self._slopes
        else:
            wanted = np.reshape(lengths, (-1, 1)) - self._R
        moves = np.zeros((len(self._pairs), self._dimension))
        moves[self._pairs[:, None], self._columns] = wanted.clip(0, self._rooms) * self._steps
        return moves


def _box_stretches(norm: float, rooms: Floats, slopes: Floats) -> tuple[Floats, ...]:
    """G, H, R and u, from the coordinates in order of their slopes."""
    if norm == 1:
        return _before(rooms * slopes), slopes, _before(rooms), rooms
    times = rooms / np.maximum(slopes, 1 / FAR) if norm == 2 else rooms
    order = times.argsort(axis=1) + np.arange(len(times))[:, None] * times.shape[1]
    rooms, slopes = rooms.take(order), slopes.take(order)
    G = _before(rooms * slopes)
    if norm != 2:
        return G, _from(slopes), np.zeros_like(rooms), rooms
    H = np.sqrt(_from(slopes**2))
    return G, H, np.sqrt(_before(rooms**2)), times.take(order) * H


def _before(values: Floats) -> Floats:
    """The sum of the earlier entries in each row."""
    sums = np.zeros_like(values)
    np.cumsum(values[:, :-1], axis=1, out=sums[:, 1:])
    return sums


def _from(values: Floats) -> Floats:
    return np.cumsum(values[:, ::-1], axis=1)[:, ::-1]
