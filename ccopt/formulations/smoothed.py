"""A convex model of a smoothed constraint, which agrees with it to first order at one decision.

    b_k(x) - a_k(x) @ centre_k - z_k ‖F a_k(x)‖  >=  deviation_k * shift_g        row k of group g
    sum(share_g * risk_g(shift_g))  <=  budget

The first row holds on an ellipsoid, which has a normal law's curvature, and whose centre gives it
the kernel estimate's gradient. The second is a risk allocation. Parallel rows form a group, and
share a shift. `risk_g` is the group's own risk, made convex and piecewise linear, and `share_g` the
part of it that no other group's covers.

This is neither a relaxation nor a restriction: the method tightens it until the exact constraint
holds. Levels, widths and deviations are as in `geometry.kernel`.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtri

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.data.ball import Wasserstein
from ccopt.data.samples import as_samples
from ccopt.formulations.formulation import VIOLATION_TOL
from ccopt.formulations.sample_rows import SampleRows
from ccopt.geometry.backoff import Backoff
from ccopt.geometry.kernel import Losses, inlier_weights, scatter_factor
from ccopt.geometry.slacks import least_distances
from ccopt.program.affine import Affine
from ccopt.solvers.working_model import WorkingModel

_NEGLIGIBLE, _NOTABLE = 1e-4, 0.02  # A row's own risk, as a share of the constraint's.
_LEAST_CURVATURE = 0.5  # Of z_k. At 0 or below, the row would not be strictly convex.
_FAR_ROW_MARGIN = 0.1  # In deviations: how far beyond the others a row without risk is held.
# The shifts between which a group's risk is linear, in its deviations. Narrow kernels shrink them.
_OUTWARD = np.array([0.02, 0.06, 0.12, 0.2, 0.32, 0.5, 0.8, 1.3, 2.2, 4.0, 8.0, 16.0])
_SHIFTS, _MIDDLE = np.r_[-_OUTWARD[::-1], 0, _OUTWARD], len(_OUTWARD)


class Ellipsoids:
    """Rows that hold on ellipsoids of one shape, that of the samples' scatter."""

    def __init__(self, sample_rows: SampleRows) -> None:
        self.sample_rows, self.chance = sample_rows, sample_rows.chance
        self.mean = self.chance.samples.masses @ self.chance.samples.values
        self.varies = self.chance.rows.term_counts > 0
        self.deviations = Losses.of(
            self.chance.samples, self.chance.rows.fixed[~self.varies]
        ).deviations

    def steepest(self, A: Floats) -> tuple[Floats, Floats]:
        """Each varying row's deviation, and the move that raises the row by just that."""
        sizes, moves = np.zeros(len(A)), np.zeros_like(A)
        if self.varies.any():
            whitened = A[self.varies] @ self._factor.T
            sizes[self.varies] = lengths = np.linalg.norm(whitened, axis=1)
            moves[self.varies] = whitened @ self._factor / np.maximum(lengths, 1e-300)[:, None]
        return sizes, moves

    def slacks(self, rows: Ints, centres: Floats, radii: Floats) -> Affine:
        slacks = self.sample_rows.slacks(rows, centres)
        if not len(own := np.flatnonzero(self.varies[rows])):
            return slacks
        return slacks - self._whitened.norms(rows[own]).affine(radii[own]).summed(own, len(rows))

    @cached_property
    def inliers(self) -> Floats:
        return inlier_weights(self.chance.samples)

    @cached_property
    def _factor(self) -> Floats:
        return scatter_factor(self.chance.samples, self.inliers)

    @cached_property
    def _whitened(self) -> SampleRows:
        """Rows whose 2-norms are these rows' deviations."""
        chance, rows, factor = self.chance, self.chance.rows, self._factor
        self.sample_rows.is_reusable = False
        no_limits = csr_array(rows.rhs_matrix.shape), np.zeros(chance.size)
        rows = replace(rows.along(factor.T), rhs_matrix=no_limits[0], rhs_offset=no_limits[1])
        origin, units = as_samples(np.zeros((1, len(factor)))), (chance.magnitudes, 1.0)
        whitened = replace(chance, asked=Wasserstein(0.0), samples=origin, rows=rows, units=units)
        return SampleRows(whitened, self.sample_rows.model)


class Smoothed:
    """The model above. It has no rows until `as_normal` or `fit` is called."""

    def __init__(self, ellipsoids: Ellipsoids) -> None:
        self._ellipsoids, chance = ellipsoids, ellipsoids.chance
        self._model, self._missing = ellipsoids.sample_rows.model, np.ones(chance.size, dtype=bool)
        self._centres = np.tile(ellipsoids.mean, (chance.size, 1))
        self._radii = np.zeros(chance.size)
        self._allocation: _RiskAllocation | None = None
        # The rows that have no risk at the fit follow this column, each by so much.
        self._shift, self._shift_rates = self._model.add_columns(1, 0.0, 0.0), np.zeros(chance.size)

    def as_normal(self) -> None:
        """Hold each varying row alone at the constraint's risk, were the samples normal."""
        ellipsoids, chance = self._ellipsoids, self._ellipsoids.chance
        self._radii[:], self._missing = max(-ndtri(chance.risk), 0.0), ellipsoids.varies.copy()
        is_cheap = ellipsoids.sample_rows.are_short & (not self._model.is_factored)
        self._add(np.flatnonzero(self._missing & (is_cheap | (chance.size == 1))))

    def move_out(self, shift: float) -> None:
        """Lower the budget by what moving all rows out from the fit, in deviations, would save."""
        self._model.lower[self._shift] = self._model.upper[self._shift] = shift
        if self._allocation is not None:
            self._allocation.require(shift)

    def separate(self, x: Floats) -> bool:
        if not self._missing.any():
            return False
        (A, b), chance = self._ellipsoids.sample_rows.at(x), self._ellipsoids.chance
        lhs = np.vecdot(A, self._centres) + self._radii * self._ellipsoids.steepest(A)[0]
        excess = lhs + self._shift_rates * x[self._shift] - b
        rows = np.flatnonzero(self._missing & (excess > VIOLATION_TOL * chance.magnitudes))
        self._add(rows)
        return bool(len(rows))

    def _add(self, rows: Ints, shifts: Affine | None = None) -> None:
        if not len(rows):
            return
        if shifts is None:
            factors = (self._shift_rates / self._ellipsoids.chance.magnitudes)[rows]
            shifts = Affine.of(self._shift.repeat(len(rows)), factors)
        self._missing[rows] = False
        slacks = self._ellipsoids.slacks(rows, self._centres[rows], self._radii[rows])
        self._model.require(slacks - shifts)

    def fit(self, backoff: Backoff, trust: float) -> None:
        """Model the constraint about these limits. None may fall by over `trust` deviations."""
        ellipsoids, chance = self._ellipsoids, self._ellipsoids.chance
        A, b, ball = backoff.A, backoff.b, chance.ball
        highest = ball.highest(A) if ball.support else np.full(len(b), np.inf)
        self._shift_rates = np.where(highest < np.inf, 0, backoff.deviations)
        inner = b - self._inward_shift(backoff)
        rows, losses, risks = self._near(A, inner, backoff.deviations > 0)
        if not len(rows):
            level = max(-float(ndtri(chance.risk / 2)), 0.0)
            self._place_far_rows(A, highest, level, level)
            return
        levels = losses.levels(b[rows])
        representatives, groups = np.unique(
            losses.representatives(levels.argsort()), return_inverse=True
        )
        own, headroom = rows[representatives], (backoff.caps - b)[rows[representatives]]
        self._allocation = _RiskAllocation(
            self._model,
            losses.take(representatives),
            inner[own],
            headroom,
            risks[representatives],
            trust,
        )
        levels, risks = levels[representatives][groups], risks[representatives][groups]
        sizes, moves = (each[rows] for each in ellipsoids.steepest(A))
        radii = levels * losses.deviations / np.where(sizes > 0, sizes, np.inf)
        notable = risks >= min(_NOTABLE * chance.risk, risks.max())
        level = levels[notable].max()
        self._place_far_rows(
            A, highest, level + _FAR_ROW_MARGIN, max(radii[notable].max(), level) + _FAR_ROW_MARGIN
        )
        points = (
            losses.boundary_means(levels, risks, ellipsoids.inliers)
            if sizes.any()
            else self._centres[rows]
        )
        # Where few samples are near, the regression falls short of the boundary.
        limits = losses.means + levels * losses.deviations
        points = points + _along(A[rows], limits - np.vecdot(A[rows], points))
        self._radii[rows] = np.maximum(radii, _LEAST_CURVATURE)
        self._centres[rows] = points - self._radii[rows, None] * moves
        shifts = self._allocation.shifts[groups]
        self._add(rows, Affine.of(shifts, losses.deviations / chance.magnitudes[rows]))

    def _inward_shift(self, backoff: Backoff) -> Floats | float:
        """At a large radius few samples fail, so the risks are compared this much further in."""
        chance, live = self._ellipsoids.chance, backoff.deviations > 0
        if chance.size == 1 or not live.any():
            return 0.0
        norms = chance.ball.norms(backoff.A)
        distances = least_distances(
            backoff.A[live], backoff.b[live], norms[live], chance.samples.values
        )
        return max(chance.ball.tail(distances, chance.risk / 3).beyond, 0.0) * norms

    def _place_far_rows(self, A: Floats, highest: Floats, level: float, radius: float) -> None:
        """Their risk is not counted, so they must not seem cheaper to rely on than the others."""
        constant, self._radii[:] = ~self._ellipsoids.varies, radius
        headroom = highest[constant] - A[constant] @ self._ellipsoids.mean
        rises = np.minimum(level * self._ellipsoids.deviations, headroom)
        self._centres[constant] += _along(A[constant], rises)

    def _near(self, A: Floats, b: Floats, is_live: Mask) -> tuple[Ints, Losses, Floats]:
        """The rows that have some risk, their losses, and that risk roughly."""
        chance, mean = self._ellipsoids.chance, self._ellipsoids.mean
        reach = self._ellipsoids.sample_rows.least_slacks(A, (b + A @ mean) / 2)
        losses = Losses.of(chance.samples, A[rows := np.flatnonzero(is_live & (reach < 0))])
        risks = np.full(len(rows), chance.risk)
        if chance.size > 1:
            risks = losses.risks(losses.levels(b[rows])[:, None], np.ones(len(rows)))[:, 0]
        is_near = (risks > _NEGLIGIBLE * chance.risk) & (
            losses.deviations > 1e-9 * chance.magnitudes[rows]
        )
        near = np.flatnonzero(is_near)
        return rows[near], losses.take(near), risks[near]


class _RiskAllocation:
    """A column for each group's shift, as a sum of steps that each lower the risk less."""

    def __init__(
        self,
        model: WorkingModel,
        losses: Losses,
        b: Floats,
        headroom: Floats,
        risks: Floats,
        trust: float,
    ) -> None:
        levels, is_joint = losses.levels(b), len(b) > 1
        widths = losses.best_widths(risks) if is_joint else np.ones(1)
        shifts = _SHIFTS * np.minimum(2 * widths, 1)[:, None]
        self._model, self._starts, lengths = model, shifts[:, :-1], np.diff(shifts)
        gains, headroom = np.ones_like(lengths), headroom / losses.deviations
        if is_joint:
            headroom = np.minimum(headroom, losses.endpoints(widths) - levels)
            gains = -np.diff(losses.risks(levels[:, None] + shifts, widths)) / lengths
            gains *= losses.exclusive_shares(levels, widths)[:, None]
        gains[:, _MIDDLE:] = np.minimum.accumulate(gains[:, _MIDDLE:], axis=1)
        gains[:, _MIDDLE::-1] = np.maximum.accumulate(gains[:, _MIDDLE::-1], axis=1)
        self._gains = np.maximum(gains / max(gains[:, _MIDDLE].sum(), 1e-300), 1e-7)
        self._lengths = np.clip(headroom[:, None] - self._starts, 0, lengths)
        steps = model.add_columns(
            gains.size,
            np.clip(-trust - self._starts, 0, self._lengths).ravel(),
            self._lengths.ravel(),
        )
        columns = model.add_columns(len(b) + 1, -np.inf)
        owners = np.repeat(np.arange(len(b)), lengths.shape[1])
        totals = Affine.of(steps).summed(owners, len(b)) + shifts[:, 0]
        gained = Affine.of(steps, self._gains.ravel()).summed() - self._gained(0.0)
        model.require(Affine.stack([totals, gained]) - Affine.of(columns), equal=True)
        self.shifts, self._budget = columns[:-1], columns[-1]
        self.require(0.0)

    def require(self, shift: float) -> None:
        """Gain as much as this shift of every group would."""
        self._model.lower[self._budget] = self._gained(shift) - self._gained(0.0)

    def _gained(self, shift: float) -> float:
        return float(np.vdot(np.clip(shift - self._starts, 0, self._lengths), self._gains))


def _along(A: Floats, rises: Floats) -> Floats:
    """The shortest moves that raise the rows by so much."""
    return np.asarray(A * (rises / np.vecdot(A, A))[:, None])
