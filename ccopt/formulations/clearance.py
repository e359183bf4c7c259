"""A scenario model with margins: `b_k - a_k @ ξ_i >= c_i ‖a_k‖` for each kept sample i.

The *clearance* c_i is the distance from failure that sample i must have. The model is convex for
any rows. It is conservative: it implies the chance constraint if distances c would keep the risk.
On a support, the row must hold at the worst point of the support within c_i of the sample.
"""

import math

import numpy as np

from ccopt.data.arrays import Floats, Ints, Mask, chunks
from ccopt.formulations.adversary import moved_slacks
from ccopt.formulations.formulation import VIOLATION_TOL
from ccopt.formulations.multipliers import robust_slacks
from ccopt.formulations.sample_rows import SampleRows

_OVERSHOOT = 1e-5  # A cut at a worst point asks this share more clearance, so that few are needed.


class FixedClearance:
    """These rows for given clearances, added as they are violated.

    The model gives a bound only with no `overshoot`.
    """

    def __init__(
        self,
        sample_rows: SampleRows,
        clearances: Floats,
        kept: Mask,
        rows: Ints,
        overshoot: float = _OVERSHOOT,
    ) -> None:
        self._overshoot = overshoot
        self._sample_rows, self._rows, self._samples = sample_rows, rows, np.flatnonzero(kept)
        self._points = np.column_stack([sample_rows.chance.samples.values[kept], clearances[kept]])
        self._is_obstructed = (clearances > sample_rows.chance.ball.support_margins)[kept]
        self._pairs: set[int] = set()

    def seed(self, x: Floats) -> None:
        """Start with the rows that nearly bind at x. A row with a(x) = 0 is tried at a small a."""
        chance = self._sample_rows.chance
        A, b = self._sample_rows.at(x)
        idle = chance.idle(A)
        if idle.any():
            A = np.where(idle[:, None], 1e-3 * chance.rows.at(np.ones(chance.rows.width))[0], A)
        self._add_worst(A, b, -0.01)

    def separate(self, x: Floats) -> bool:
        return self._add_worst(*self._sample_rows.at(x), VIOLATION_TOL)

    def _add_worst(self, whole: Floats, b: Floats, tolerance: float) -> bool:
        """For each row, add the samples that violate it most: one more than a row has terms."""
        chance, rows, count = self._sample_rows.chance, self._rows, len(self._points)
        A = np.column_stack([whole[rows], chance.ball.norms(whole[rows])])
        limits, lengths = b[rows] + tolerance * chance.magnitudes[rows], self._points[:, -1]
        is_near = self._sample_rows.least_slacks(A, limits, lengths) < 0
        if is_obstructed := self._is_obstructed.any():
            is_near &= chance.ball.highest(whole[rows]) > limits
        near, keys = np.flatnonzero(is_near), []
        most = min(1 + int(chance.rows.term_counts.max()), count)
        for part in (near[span] for span in chunks(len(near), count)):
            slacks = limits[part, None] - A[part] @ self._points.T
            if is_obstructed and tolerance > 0:  # A seed can be rough.
                own, at = np.nonzero((slacks < 0) & self._is_obstructed)
                rises = chance.ball.rises(whole, rows[part[own]], self._samples[at], lengths[at])
                slacks[own, at] += A[part[own], -1] * lengths[at] - rises
            if (screening := self._sample_rows.screening) is not None:
                depths = -slacks.T / chance.magnitudes[rows[part]]
                ahead = depths.max() > 0 and not is_obstructed
                chosen = screening.choose(
                    self._samples, rows[part], depths, ahead=ahead, every_row=True
                )
                at, own = np.nonzero(chosen)
                keys += (rows[part[own]] * count + at).tolist()
                continue
            worst = np.argpartition(slacks, most - 1, axis=1)[:, :most]
            violated = np.take_along_axis(slacks, worst, axis=1) < 0
            keys += (rows[part, None] * count + worst)[violated].tolist()
        fresh = np.array([key for key in keys if key not in self._pairs], dtype=np.intp)
        if len(fresh):
            own, at = np.divmod(fresh, count)
            is_final = ~self._is_obstructed[at] | (chance.rows.term_counts[own] == 0)
            self._pairs.update(fresh[is_final].tolist())
            moves = self._samples[at], lengths[at] * (1 + self._overshoot * ~is_final)
            self._sample_rows.model.require(moved_slacks(self._sample_rows, whole, own, *moves))
        return bool(len(fresh))


class RobustCounterpart:
    """A constraint of risk 0, exactly: each row holds wherever the ball can move a sample."""

    def __init__(self, sample_rows: SampleRows) -> None:
        chance = sample_rows.chance
        self._sample_rows, self._length = sample_rows, chance.ball.tail_shift(0.0)
        self._lazy = None
        if self._length == math.inf or chance.rows.are_constant:
            self._require(*self._deciding_pairs())
        else:
            kept, rows = np.ones(chance.samples.count, dtype=bool), np.arange(chance.size)
            self._lazy = FixedClearance(sample_rows, self._length * kept, kept, rows, overshoot=0)

    def separate(self, x: Floats) -> bool:
        return self._lazy is not None and self._lazy.separate(x)

    def complete(self) -> None:
        if self._lazy is not None:
            self._require(*self._every_pair(np.arange(self._sample_rows.chance.samples.count)))

    def _deciding_pairs(self) -> tuple[Ints, Ints]:
        """Pairs that imply all the others, for constant rows or moves of any length."""
        chance, ball = self._sample_rows.chance, self._sample_rows.chance.ball
        if self._length < math.inf:
            tails = ball.row_tails(chance.rows.fixed, 0.5 * ball.samples.masses.min(), self._length)
            return np.arange(chance.size), np.array([tail.samples[0] for tail in tails])
        # On the whole support, samples differ only in the coordinates that cannot move.
        fixed = ball.samples.values[:, ball.scales == 0]
        return self._every_pair(np.unique(fixed, axis=0, return_index=True)[1])

    def _every_pair(self, samples: Ints) -> tuple[Ints, Ints]:
        size = self._sample_rows.chance.size
        return np.tile(np.arange(size), len(samples)), np.repeat(samples, size)

    def _require(self, rows: Ints, samples: Ints) -> None:
        slacks = robust_slacks(self._sample_rows, rows, samples, self._length)
        self._sample_rows.model.require(slacks)
