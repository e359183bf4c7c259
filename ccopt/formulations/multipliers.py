"""The support, dualised: rows at the worst point that a sample can reach, with no search for it.

With multipliers γ >= 0 on the support's faces `C η <= d`, every η in the support has

    a @ η  <=  a @ ξ + γ @ (d - C ξ) + ‖a - Cᵀγ‖ ‖η - ξ‖,

and some γ makes that exact for the worst η, whether its distance is limited or priced (Mohajerin
Esfahani and Kuhn).
"""

import math
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.data.support import Support
from ccopt.formulations.cones import bound_norms, require_below_mean
from ccopt.formulations.sample_rows import SampleRows
from ccopt.program import csr
from ccopt.program.affine import Affine
from ccopt.solvers.working_model import WorkingModel


class Multipliers:
    """One γ for each of the given rows, which may repeat. Sizes are as in `SampleRows`."""

    def __init__(self, sample_rows: SampleRows, rows: Ints) -> None:
        chance, model, count = sample_rows.chance, sample_rows.model, len(rows)
        self._sample_rows, self._count, ball = sample_rows, count, chance.ball
        support = ball.support or Support.everything(chance.samples.dimension)
        faces, limits = support.faces()
        sizes = (
            np.maximum((np.abs(faces) * ball.scales).max(axis=1, initial=0), 1e-300) * chance.unit
        )
        self._faces, self._limits = csr_array(faces / sizes[:, None]), limits / sizes
        self._norms = np.maximum(ball.norms(faces) / sizes, 1e-300)
        used = ((chance.rows.reference > 0) | support.matrix.any(axis=0)) & (ball.scales > 0)
        used = csr_array(used)[rows].astype(float)
        touched = csr_array(used @ abs(self._faces).T)
        self._starts, self._face = touched.indptr, touched.indices
        self._columns = model.add_columns(len(self._face))
        # The entries of a - Cᵀγ that can move, in the ball's scale.
        self._owners, dimension = np.repeat(np.arange(count), np.diff(used.indptr)), used.shape[1]
        used.sort_indices()
        own = sample_rows.coefficients(rows[self._owners], used.indices)
        normals = Affine.of_matrix(self._faces, 0, self._face)
        moving = ball.scales[normals.columns] > 0
        owners = np.repeat(np.arange(count), np.diff(self._starts))[normals.rows]
        keys = self._owners * dimension + used.indices
        places = keys.searchsorted((owners * dimension + normals.columns)[moving])
        values = (normals.values * ball.scales[normals.columns] * chance.unit)[moving]
        columns = self._columns[normals.rows[moving]]
        self.residuals = own - Affine(places, columns, values, np.zeros(len(own)))

    def norms(self) -> Ints:
        """A column above each `‖a - Cᵀγ‖`. It is persistent, so γ must have been made so."""
        sample_rows = self._sample_rows
        sample_rows.is_reusable = False
        order = sample_rows.chance.ball.dual_norm
        return bound_norms(sample_rows.model, self.residuals, self._owners, self._count, order)

    def penalties(self, points: Floats, length: float = math.inf) -> Affine:
        """`γ @ (d - C ξ)`, with a point for each γ. Faces beyond `length` cost only that much.

        No move of that length reaches them, so this is still exact, and keeps numbers small.
        """
        owners = np.repeat(np.arange(self._count), np.diff(self._starts))
        normals = Affine.of_matrix(self._faces, 0, self._face)
        lhs = normals.values * points[owners[normals.rows], normals.columns]
        slacks = self._limits[self._face] - np.bincount(normals.rows, lhs, len(owners))
        most = length * self._norms[self._face]
        return Affine(owners, self._columns, slacks.clip(0, most), np.zeros(self._count))


def dualised(sample_rows: SampleRows) -> SampleRows:
    """The rows `(a - Cᵀγ) @ ξ <= b - γ @ d` with no support, and with one persistent γ each.

    Their worst mean is that of the given rows on the support if the ball `is_separable`, since the
    same γ then suits every sample.
    """
    if sample_rows.dualised is not None:
        return sample_rows.dualised
    chance, model, ball = sample_rows.chance, sample_rows.model, sample_rows.chance.ball
    assert ball.support is not None
    rows, ends = chance.rows, np.array([ball.support.upper, ball.support.lower])
    varies = rows.largest(np.ones(len(rows.term_row))) > np.abs(rows.fixed)
    may_rise = np.stack([varies | (rows.fixed > 0), varies | (rows.fixed < 0)], axis=1)
    row, side, coordinate = np.nonzero(may_rise & np.isfinite(ends) & (ball.scales > 0))
    columns = model.add_columns(len(row), persistent=True)
    rows, each = rows.widened(model.size), np.arange(len(row))
    factors = (1 - 2 * side) * rows.reference[row, coordinate]
    order = np.argsort(np.r_[rows.term_row, row], kind="stable")
    terms = csr.of_entries(-factors, each, columns, (len(row), model.size))
    limits = Affine(row, columns, factors * ends[side, coordinate], np.zeros(chance.size))
    rows = replace(
        rows,
        directions=csr.stack([rows.directions, csr.identity(ends.shape[1])]),
        term_row=np.r_[rows.term_row, row][order],
        term_direction=np.r_[rows.term_direction, rows.directions.shape[0] + coordinate][order],
        term_matrix=csr.take(csr.stack([rows.term_matrix, terms]), order),
        rhs_matrix=csr.of_affine(Affine.of_matrix(rows.rhs_matrix) - limits, model.size),
    )
    samples, units = replace(chance.samples, support=None), (chance.magnitudes, chance.unit)
    sample_rows.dualised = SampleRows(
        replace(chance, samples=samples, rows=rows, units=units), model
    )
    sample_rows.is_reusable = False
    return sample_rows.dualised


def robust_slacks(sample_rows: SampleRows, rows: Ints, samples: Ints, length: float) -> Affine:
    """Each row's least slack within `length` of its sample. That may be inf: the whole support."""
    chance, model, ball = sample_rows.chance, sample_rows.model, sample_rows.chance.ball
    points, count = ball.samples.values[samples], len(rows)
    slacks = sample_rows.slacks(rows, points)
    if length == 0:
        return slacks
    is_constant = chance.rows.term_counts[rows] == 0
    if len(own := np.flatnonzero(is_constant)):
        rises = ball.rises(chance.rows.fixed, rows[own], samples[own], length)
        slacks -= np.bincount(own, rises / chance.magnitudes[rows[own]], count)
    is_obstructed = (ball.support_margins[samples] < length) | (length == math.inf)
    if len(own := np.flatnonzero(~is_constant & ~is_obstructed)):
        slacks -= sample_rows.norms(rows[own]).affine(length / chance.unit).summed(own, count)
    if len(own := np.flatnonzero(~is_constant & is_obstructed)):
        if length == math.inf:
            multipliers = Multipliers(sample_rows, rows[own])
            model.require(multipliers.residuals, equal=True)
        else:
            with model.persistent():
                multipliers = Multipliers(sample_rows, rows[own])
            slacks -= Affine.of(multipliers.norms(), length / chance.unit).summed(own, count)
        slacks -= multipliers.penalties(points[own], length).summed(own, count)
    is_finite = np.isfinite(slacks.offset)  # If not, no limit is enough.
    return replace(slacks, offset=0 * is_finite) * (1.0 * is_finite) + np.where(
        is_finite, slacks.offset, -1.0
    )


def priced_slacks(
    sample_rows: SampleRows, rows: Ints, samples: Ints, price: int, row_norms: Floats, shift: float
) -> Affine:
    """Each row's least slack if its sample may move by ℓ for `N_k ν s (ℓ / s)**p`.

    Here s is the `shift`, and ν the column `price`. At p = inf it moves by the radius.
    """
    model, ball = sample_rows.model, sample_rows.chance.ball
    if ball.p == math.inf:
        return robust_slacks(sample_rows, rows, samples, ball.radius)
    points = ball.samples.values[samples]
    with model.persistent():
        multipliers = Multipliers(sample_rows, rows)
    gains = _gains(model, Affine.of(multipliers.norms(), 1 / row_norms[rows]), price, ball.p)
    slacks = sample_rows.slacks(rows, points) - multipliers.penalties(points)
    return slacks - gains * (row_norms[rows] * shift)


def with_free_moves(sample_rows: SampleRows, row_norms: Floats, pays: Mask) -> SampleRows:
    """Rows of radius 0 whose CVaR is the worst of these, where p > 1 and there is no support.

    All the samples then gain alike on one row, so its limit takes in the gain. The rows that
    `pays` marks take in the price too: those of one maximum.
    """
    chance, model, rows = sample_rows.chance, sample_rows.model, np.arange(sample_rows.chance.size)
    costs = sample_rows.norms(rows).affine(1 / sample_rows.row_norms(row_norms))
    if chance.ball.p < math.inf:
        price = model.add_columns(1)[0]
        costs = _gains(model, costs, price, chance.ball.p) + Affine.of(0 * rows + price, pays)
    columns = model.add_columns(chance.size)
    model.require(Affine.of(columns) - costs)
    lowered = chance.rows.plus_columns(columns, -chance.ball.tail_shift(chance.risk) * row_norms)
    units = chance.magnitudes, chance.unit
    sample_rows.dualised = SampleRows(
        replace(chance.with_radius(0.0), rows=lowered, units=units), model
    )
    return sample_rows.dualised


def _gains(model: WorkingModel, slopes: Affine, price: int, p: float) -> Affine:
    """An upper bound on `max(slope * ℓ - ν * ℓ**p)` over ℓ >= 0, for the column ν."""
    prices = Affine.of(np.full(len(slopes), price))
    if p == 1:
        model.require(prices - slopes)
        return prices * 0.0
    gains = Affine.of(model.add_columns(len(slopes), persistent=True))
    require_below_mean(model, slopes * (1 / p), prices, gains * (1 / (p - 1)), 1 / p)
    return gains
