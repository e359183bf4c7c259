"""How a row rises as a sample moves, within a box, in the way that raises it most.

Coordinates reach their bounds one after another. Between two such events, a move of length δ gains
`G + H u`, where `δ^e = R^e + u^e`: G and R are the gain and length of the coordinates that have
stopped, and H is the dual norm of those that move. Under the 2-norm e = 2, and else e = 1.
"""

from typing import Any

import numpy as np

from ccopt.data.arrays import Floats, Ints
from ccopt.data.support import Support

_FAR = 1e60  # Stands for an infinite room, so that squares and sums stay finite.
_BISECTIONS = 45


class BoxPaths:
    """One path for each pair of a row of A and a point. Queries take a number per pair, or one."""

    def __init__(
        self, support: Support, norm: float, scales: Floats, A: Floats, rows: Ints, points: Floats
    ) -> None:
        self._norm, self._dimension = norm, A.shape[1]
        scaled = A * scales
        width = max(int(np.count_nonzero(scaled, axis=1).max(initial=0)), 1)
        columns = np.argsort(-np.abs(scaled), axis=1)[:, :width]
        scaled = np.take_along_axis(scaled, columns, axis=1)
        sizes = np.where(scaled[:, 0] == 0, 1.0, np.abs(scaled[:, 0]))
        scaled = np.where(np.abs(scaled) * _FAR > sizes[:, None], scaled / sizes[:, None], 0.0)
        steps = np.sign(scaled) * scales[columns]
        ends = np.where(scaled > 0, support.upper[columns], support.lower[columns]).clip(
            -_FAR, _FAR
        )
        inverses = np.divide(1, steps, out=np.zeros_like(steps), where=steps != 0)
        self._pairs, self._sizes = np.arange(len(rows)), sizes[rows]
        self._columns, self._steps, slopes = columns[rows], steps[rows], np.abs(scaled)[rows]
        rooms = (ends[rows] - points[self._pairs[:, None], self._columns]) * inverses[rows]
        self._rooms, self._slopes = rooms.clip(0, _FAR), slopes
        self._trace(self._rooms, slopes)

    def _trace(self, rooms: Floats, slopes: Floats) -> None:
        """G, H, R and the last u of each stretch, and the length and gain at its end."""
        if self._norm != 1:
            times = rooms / np.maximum(slopes, 1 / _FAR) if self._norm == 2 else rooms
            order = self._pairs[:, None], times.argsort(axis=1)
            rooms, slopes, times = rooms[order], slopes[order], times[order]
        self._G = _before(rooms * slopes)
        if self._norm == 1:
            self._H, self._R, self._u = slopes, _before(rooms), rooms
        elif self._norm == 2:
            self._H, self._R = np.sqrt(_from(slopes**2)), np.sqrt(_before(rooms**2))
            self._u = times * self._H
        else:
            self._H, self._R, self._u = _from(slopes), np.zeros_like(rooms), rooms
        self._lengths, self._gains = self._joined(self._R, self._u), self._G + self._H * self._u

    def rises(self, lengths: Any) -> Floats:
        """The gain of a move of at most that length, which may be inf."""
        at, u = self._locate(lengths)
        gains = self._G[at] + self._H[at] * u
        return np.where(gains * 1e20 > _FAR, np.inf, gains * self._sizes)

    def lengths(self, rises: Floats) -> Floats:
        """The least length beyond which the gain exceeds `rises`, or inf."""
        gains = rises / self._sizes
        at = self._stretch(self._gains <= gains[:, None])
        u = (gains - self._G[at]) / np.maximum(self._H[at], 1e-200)
        return np.where(self._gains[:, -1] > gains, self._joined(self._R[at], u), np.inf)

    def best(self, prices: Any, p: float) -> Floats:
        """The length that maximises the gain less `price * length**p`."""
        costs = np.maximum(p * prices / self._sizes, 1 / _FAR)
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

    def _locate(self, lengths: Any) -> tuple[tuple[Ints, Ints], Floats]:
        lengths = np.minimum(lengths, _FAR)
        at = self._stretch(self._lengths < np.reshape(lengths, (-1, 1)))
        R = self._R[at]
        u = np.maximum(lengths - R, 0)
        return at, np.minimum(np.sqrt(u * (lengths + R)) if self._norm == 2 else u, self._u[at])

    def _stretch(self, passed: Any) -> tuple[Ints, Ints]:
        return self._pairs, np.minimum(passed.sum(axis=1), passed.shape[1] - 1)

    def _joined(self, R: Floats, u: Floats) -> Floats:
        return np.sqrt(R * R + u * u) if self._norm == 2 else R + u


def _before(values: Floats) -> Floats:
    """The sum of the earlier entries in each row."""
    sums = np.zeros_like(values)
    np.cumsum(values[:, :-1], axis=1, out=sums[:, 1:])
    return sums


def _from(values: Floats) -> Floats:
    return np.cumsum(values[:, ::-1], axis=1)[:, ::-1]
