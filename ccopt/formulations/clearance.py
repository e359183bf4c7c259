"""Each kept sample at a given distance from failure: `b_k - a_k @ ξ_i >= c_i ‖a_k‖`.

Convex for any rows, and it implies the exact constraint whenever the clearances c do.
"""

import numpy as np

from ccopt.data.arrays import Floats, Ints, Mask, chunks
from ccopt.formulations.formulation import VIOLATION_TOL
from ccopt.formulations.sample_rows import SampleRows


class FixedClearance:
    def __init__(self, sample_rows: SampleRows, clearances: Floats, kept: Mask, rows: Ints) -> None:
        self._sample_rows, self._rows = sample_rows, rows
        self._points = np.column_stack([sample_rows.chance.samples.values[kept], clearances[kept]])
        self._pairs: set[int] = set()

    def seed(self, x: Floats) -> None:
        """Start with the rows that nearly bind at x, or would if an idle row woke up."""
        chance = self._sample_rows.chance
        A, b = self._sample_rows.at(x)
        idle = chance.idle(A)
        if idle.any():
            A = np.where(idle[:, None], 1e-3 * chance.rows.at(np.ones(chance.rows.width))[0], A)
        self._add_worst(A, b, -0.01)

    def separate(self, x: Floats) -> bool:
        return self._add_worst(*self._sample_rows.at(x), VIOLATION_TOL)

    def _add_worst(self, A: Floats, b: Floats, tolerance: float) -> bool:
        """For each row, add the samples that violate it most: as many as it takes to pin it."""
        chance, rows, count = self._sample_rows.chance, self._rows, len(self._points)
        A = np.column_stack([A[rows], chance.ball.norms(A[rows])])
        limits = b[rows] + tolerance * chance.magnitudes[rows]
        near = np.flatnonzero(self._sample_rows.least_slacks(A, limits, self._points[:, -1]) < 0)
        most = min(1 + int(chance.rows.term_counts.max()), count)
        keys = []
        for part in chunks(len(near), count):
            slacks = limits[near[part], None] - A[near[part]] @ self._points.T
            worst = np.argpartition(slacks, most - 1, axis=1)[:, :most]
            violated = np.take_along_axis(slacks, worst, axis=1) < 0
            keys += (rows[near[part], None] * count + worst)[violated].tolist()
        fresh = np.array([key for key in keys if key not in self._pairs], dtype=np.intp)
        if len(fresh):
            self._pairs.update(keys)
            self._require(fresh % count, fresh // count)
        return bool(len(fresh))

    def _require(self, samples: Ints, rows: Ints) -> None:
        sample_rows, points = self._sample_rows, self._points[samples]
        slacks = sample_rows.slacks(rows, points[:, :-1])
        if points[:, -1].any():
            slacks += sample_rows.norms(rows).affine(-points[:, -1] / sample_rows.chance.unit)
        sample_rows.model.require(slacks)
