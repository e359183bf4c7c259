"""A convex underestimator of a row's threshold, where its coefficients stay in a plane.

The row is `y(x) @ (basis @ ξ) <= b(x)`, with two numbers y. Unit normals y_j cut the plane into
narrow sectors. In each, `Segments` proves a lower bound on b, which is linear in y since a row may
be scaled. Let v have `y_j @ v` below those bounds at every normal. Then `b >= y @ v` in every
sector: the row must hold at the point v. Those points make a polygon, and its corners are valid
cuts. See "Shared levels" in docs/theory.md.
"""

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.geometry.limit_bounds import Segments
from ccopt.program.chance import Chance

_SECTORS = 48  # In half a turn. The bounds lose about the square of a sector's angle.


class Envelope:
    """That of one row."""

    def __init__(self, chance: Chance, row: int, plane: Floats) -> None:
        """`plane` has two orthonormal rows."""
        rows, ball = chance.rows, chance.ball
        # With one term, the coefficients keep to the fixed part's side of the term's direction.
        is_half = rows.term_counts[row] == 1
        if is_half:
            along = (rows.directions[[rows.term_direction[rows.term_starts[row]]]] @ plane.T)[0]
            across = np.array([-along[1], along[0]])
            across *= np.copysign(1, across @ plane @ rows.fixed[row])
            plane = np.array([along, across]) @ plane / np.hypot(*along)
        # Normals are evenly spaced once the samples are whitened. Cholesky keeps that side.
        sizes = plane * np.where(ball.spread > 0, ball.spread, 1.0)
        reach = plane * ball.scales * ball.tail_shift(chance.risk)
        shape = np.cov(plane @ chance.samples.values.T, bias=True) + reach @ reach.T
        shape += np.eye(2) * 1e-6 * (np.trace(shape) + (sizes**2).sum())
        mixing = np.linalg.cholesky(shape)
        self._to_points = mixing.T @ plane
        angles = np.arange(_SECTORS * (2 - is_half) + 1) * np.pi / _SECTORS
        self._normals = np.column_stack([np.cos(angles), np.sin(angles)])
        A = self._normals @ np.linalg.solve(mixing, plane)
        self.segments = Segments(ball, chance.risk, np.array([A[:-1], A[1:]]))

    def corners(self, bounds: Floats) -> Floats:
        """Points at which the row must hold, given its segments' lower bounds."""
        limits = np.minimum(np.append(bounds[0], np.inf), np.append(np.inf, bounds[1]))
        if not np.isfinite(limits).all():
            return self._to_points[:0]
        normals = self._normals
        # Edge j is `limits[j] * normals[j] + s * edges[j]`, for the s that all others allow.
        edges = normals[:, ::-1] * [-1, 1]
        speeds, slacks = edges @ normals.T, limits - limits[:, None] * (normals @ normals.T)
        with np.errstate(divide="ignore", invalid="ignore"):
            ends = np.where(speeds > 1e-9, slacks / speeds, np.inf).min(axis=1)
        found = np.isfinite(ends)
        points = limits[found, None] * normals[found] + ends[found, None] * edges[found]
        rounding = 1e-12 * np.abs(limits).max()
        return points[(points @ normals.T <= limits + rounding).all(axis=1)] @ self._to_points
