"""The largest rise of `a @ z` as z moves from a sample within the support, by the move's length.

The maximiser follows a piecewise linear path, which turns where it meets or leaves a face. On each
*piece*, a move of length δ gains `G + H u`, where `δ^e = R^e + u^e`, with e = 2 under the 2-norm
and else 1. In a box, G and R are the gain and length of the coordinates that have reached their
bounds, and H is the dual norm of a over the others. All of this is exact.
"""

from functools import cached_property
from typing import Any

import numpy as np

from ccopt.data.arrays import Floats, Ints
from ccopt.data.support import Support
from ccopt.geometry.sparse_rows import of_entries, packed

FAR = 1e60  # Stands for an infinite distance, so that squares and sums stay finite.
_BISECTIONS = 45  # They leave 3e-14 of the bracket.
_FEW = 8  # Up to this many coordinates, comparing them all is quicker than sorting.
_MANY_PAIRS = 256  # From here on, a Python loop over the coordinates beats NumPy's own.


class Paths:
    """One path for each pair of a row and a point. Queries take a number per pair, or one.

    G, H, R and the last u have a row per piece, which keeps NumPy's loops long.
    Gains are in units of `sizes`.
    """

    def __init__(
        self, norm: float, sizes: Floats, G: Floats, H: Floats, R: Floats, u: Floats
    ) -> None:
        self._norm, self._sizes, self._pairs = norm, sizes, np.arange(len(sizes))
        self._G, self._H, self._R, self._u = G, H, R, u

    @cached_property
    def _lengths(self) -> Floats:
        return self._joined(self._R, self._u)

    def rises(self, lengths: Any) -> Floats:
        """The gain of a move of at most that length, which may be inf."""
        at, u = self._locate(lengths)
        gains = self._G.take(at) + self._H.take(at) * u
        return np.where(gains * 1e20 > FAR, np.inf, gains * self._sizes)

    def lengths(self, rises: Floats) -> Floats:
        """The least length beyond which the gain exceeds `rises`, or inf."""
        gains, ends = rises / self._sizes, self._G + self._H * self._u
        at = self._piece(ends <= gains)
        u = ((gains - self._G.take(at)) / np.maximum(self._H.take(at), 1e-200)).clip(
            0, self._u.take(at)
        )
        return np.where(ends[-1] > gains, self._joined(self._R.take(at), u), np.inf)

    def optimal_lengths(self, prices: Any, p: float) -> Floats:
        """The length that maximises the gain less `price * length**p`."""
        costs = np.maximum(p * prices / self._sizes, 1 / FAR)
        with np.errstate(all="ignore"):
            slopes = self._H * (self._lengths / self._u if self._norm == 2 else 1)
            at = self._piece(~(slopes <= costs * self._lengths ** (p - 1)))
            H, R, last = self._H.take(at), self._R.take(at), self._lengths.take(at)
            first = np.where(at >= len(at), self._lengths.take(at - len(at)), 0.0)
            if p == 1:
                inside = R / np.sqrt(1 - (H / costs) ** 2) if self._norm == 2 else first
                return np.where(costs < H, last, np.fmin(np.fmax(inside, first), last))
            free = (H / costs) ** (1 / (p - 1))
            if self._norm != 2:
                return free.clip(first, last)
            # The move without any bound is at least as long.
            low, high = np.zeros(len(H)), (self._H[0] / costs) ** (1 / (p - 1))
            high = np.minimum(high, self._u.take(at))
            for _ in range(_BISECTIONS * (p != 2)):
                u = (low + high) / 2
                pays = costs * u * np.hypot(R, u) ** (p - 2) < H
                low, high = np.where(pays, u, low), np.where(pays, high, u)
            return np.hypot(R, free if p == 2 else high).clip(first, last)

    def _locate(self, lengths: Any) -> tuple[Ints, Floats]:
        """The piece on which a move of each length ends, and its u there."""
        lengths = np.minimum(lengths, FAR)
        at = self._piece(self._lengths < lengths)
        R = self._R.take(at)
        u = np.maximum(lengths - R, 0)
        return at, np.minimum(
            np.sqrt(u * (lengths + R)) if self._norm == 2 else u, self._u.take(at)
        )

    def _piece(self, passed: Any) -> Ints:
        """The flat place of each pair's first piece that is not passed, or else of its last."""
        return passed[:-1].sum(axis=0) * len(self._pairs) + self._pairs

    def _joined(self, R: Floats, u: Floats) -> Floats:
        return np.sqrt(R * R + u * u) if self._norm == 2 else R + u


class BoxPaths(Paths):
    """In a box, where coordinates reach their bounds one after another."""

    def __init__(
        self,
        support: Support,
        norm: float,
        scales: Floats,
        A: Floats,
        rows: Ints,
        values: Floats,
        samples: Ints,
    ) -> None:
        self._A, (columns, scaled) = A, packed(A * scales)
        sizes = np.where(scaled[:, 0] == 0, 1.0, np.abs(scaled[:, 0]))
        scaled = np.where(np.abs(scaled) * FAR > sizes[:, None], scaled / sizes[:, None], 0.0)
        steps = np.sign(scaled) * scales[columns]
        ends = np.where(scaled > 0, support.upper[columns], support.lower[columns]).clip(-FAR, FAR)
        inverses = np.divide(1, steps, out=np.zeros_like(steps), where=steps != 0)
        self._columns = columns.T.take(rows, axis=1)
        self._steps, self._slopes, ends, inverses = (
            by_row.T.take(rows, axis=1) for by_row in (steps, np.abs(scaled), ends, inverses)
        )
        starts = values[samples, self._columns]
        self._gaps = ((ends - starts) * inverses).clip(0, FAR)
        super().__init__(norm, sizes[rows], *_box_pieces(norm, self._gaps, self._slopes))

    def moves(self, lengths: Any) -> Floats:
        """The moves themselves, a row for each pair."""
        if self._norm == 2:
            at, u = self._locate(lengths)
            wanted = u / np.maximum(self._H.take(at), 1e-200) * self._slopes
        else:
            wanted = lengths - self._R
        moves = wanted.clip(0, self._gaps) * self._steps
        shape = len(self._pairs), self._A.shape[1]
        pairs = np.tile(self._pairs, len(moves))
        return of_entries(pairs, self._columns.ravel(), moves.ravel(), shape, like=self._A)


def _box_pieces(norm: float, gaps: Floats, slopes: Floats) -> tuple[Floats, ...]:
    """G, H, R and u, from the coordinates in order of their slopes."""
    if norm == 1:
        return _prefix_sums(gaps * slopes), slopes, _prefix_sums(gaps), gaps
    times = gaps / np.maximum(slopes, 1 / FAR) if norm == 2 else gaps
    order = _order(times)
    gaps, slopes = gaps.take(order), slopes.take(order)
    G = _prefix_sums(gaps * slopes)
    if norm != 2:
        return G, _suffix_sums(slopes), np.zeros_like(gaps), gaps
    H = np.sqrt(_suffix_sums(slopes**2))
    return G, H, np.sqrt(_prefix_sums(gaps**2)), times.take(order) * H


def _order(times: Floats) -> Ints:
    """The flat places that sort each column."""
    width, count = times.shape
    if width > _FEW or count < _MANY_PAIRS:
        return times.argsort(axis=0) * count + np.arange(count)
    ranks = np.zeros(times.shape, dtype=np.int8)
    for k in range(1, width):
        is_earlier = times[k] < times[:k]
        ranks[:k] += is_earlier
        ranks[k] = k - is_earlier.sum(axis=0, dtype=np.int8)
    order = np.empty(times.size, dtype=np.intp)
    order[(ranks.astype(np.intp) * count + np.arange(count)).ravel()] = np.arange(times.size)
    return order.reshape(times.shape)


def _prefix_sums(values: Floats) -> Floats:
    """The sum of the earlier entries in each column."""
    sums = np.zeros_like(values)
    sums[1:] = values[:-1]
    return _cumsum(sums)


def _suffix_sums(values: Floats) -> Floats:
    """The sum of each entry and the later ones in its column."""
    sums = values.copy()
    _cumsum(sums[::-1])
    return sums


def _cumsum(values: Floats) -> Floats:
    """`cumsum` down the columns, in place. NumPy's own is slow on short ones."""
    if values.shape[1] < _MANY_PAIRS:
        return np.cumsum(values, axis=0, out=values)
    for k in range(1, len(values)):
        values[k] += values[k - 1]
    return values
