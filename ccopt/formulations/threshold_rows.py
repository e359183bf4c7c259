"""The parts of a `joint=False` constraint that have a closed form, as linear rows all at once.

Let T(a) be the least b at which `a @ ξ <= b` holds alone: exactly, or by its worst-case CVaR if
that is the method.

| Part | Holds iff |
|---|---|
| `a @ ξ <= b(x)` | b(x) is at least T(a) |
| `z(x) * (u @ ξ) <= b(x)` | b(x) is at least z(x) T(u) and -z(x) T(-u), if T(u) >= -T(-u) |
| Constant rows that move out alike, as in `abs(a @ ξ) <= b(x)` | They have moved far enough |
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, vstack

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.data.tolerances import ROUNDING_TOL
from ccopt.formulations.thresholds import thresholds
from ccopt.geometry.shortfall import least_shift
from ccopt.geometry.slacks import least_distances
from ccopt.geometry.sparse_rows import in_form
from ccopt.program import csr
from ccopt.program.bilinear import distinct_rows
from ccopt.program.chance import Chance
from ccopt.program.parts import narrowed

CVaRRisk = Callable[[Chance], float | None]  # As in `Method`.

# On a support a threshold takes a search. Of more rows than this, most never need theirs.
_FEW_SEARCHES = 8


@dataclass(frozen=True, eq=False)
class ThresholdRows:
    """`matrix @ x >= lower`. Each is one of the constraint's `rows`, at a critical point."""

    rows: Ints
    matrix: csr_array
    lower: Floats

    @staticmethod
    def none(width: int) -> "ThresholdRows":
        return ThresholdRows(np.zeros(0, dtype=np.intp), csr_array((0, width)), np.zeros(0))

    def __add__(self, other: "ThresholdRows") -> "ThresholdRows":
        matrix = vstack([self.matrix, other.matrix], format="csr")
        return ThresholdRows(np.r_[self.rows, other.rows], matrix, np.r_[self.lower, other.lower])


def threshold_rows(chance: Chance, cvar_risk: CVaRRisk | None) -> ThresholdRows:
    """A part has all its rows among these, or none."""
    assert chance.parts is not None
    rows, counts = chance.rows, chance.rows.term_counts
    is_alone = (np.bincount(chance.parts.of_row) == 1)[chance.parts.of_row]
    kinds = (
        (np.flatnonzero(is_alone & (counts == 0)), _constant),
        (np.flatnonzero(is_alone & (counts == 1) & ~rows.fixed.any(axis=1)), _rays),
        (_with_common_shift(chance, ~is_alone), _shifted),
    )
    found = [(np.zeros(0, dtype=np.intp), np.zeros(0))]
    for chosen, find in kinds:
        if len(chosen):
            risk = cvar_risk and cvar_risk(chance.part(chance.parts.of_row[chosen[0]]))
            if risk in (None, chance.risk):
                found.append(find(chance, chosen, risk is not None))
    chosen, limits = map(np.concatenate, zip(*found, strict=True))
    matrix, is_ray = rows.rhs_matrix[chosen], counts[chosen] > 0
    if is_ray.any():
        terms = rows.term_matrix[np.where(is_ray, rows.term_starts[chosen], 0)]
        matrix = matrix - csr_array(terms.multiply((limits * is_ray)[:, None]))
    return ThresholdRows(chosen, matrix, limits * ~is_ray - rows.rhs_offset[chosen])


def _least_limits(chance: Chance, A: Floats, by_cvar: bool) -> Floats:
    """The least b at which each `a @ ξ <= b` holds alone. NaN where that is not quickly known."""
    ball, risk, limits = chance.ball, chance.risk, np.full(len(A), np.nan)
    ignores_support = ball.support is None or ball.radius == 0
    known = np.ones(len(A), dtype=bool) if ignores_support else ball.are_unobstructed(A)
    if by_cvar:
        free = ball.row_cvars(A, risk)
        if ignores_support:
            return free
        return np.where(known & (ball.p == 1), np.minimum(free, ball.highest(A)), limits)
    known |= np.count_nonzero(~known) <= _FEW_SEARCHES
    if known.any():
        limits[known] = thresholds(chance, A[known], ball.row_tails(A[known], risk), risk)
    return limits


def _constant(chance: Chance, rows: Ints, by_cvar: bool) -> tuple[Ints, Floats]:
    limits = _least_limits(chance, chance.rows.fixed[rows], by_cvar)
    return rows[~np.isnan(limits)], limits[~np.isnan(limits)]


def _rays(chance: Chance, rows: Ints, by_cvar: bool) -> tuple[Ints, Floats]:
    directions = chance.rows.term_direction[chance.rows.term_starts[rows]]
    used, which = np.unique(directions, return_inverse=True)
    A = in_form(chance.rows.directions[used], like=chance.rows.fixed)
    up, down = (sign * _least_limits(chance, sign * A, by_cvar)[which] for sign in (1, -1))
    convex = up >= down
    return np.tile(rows[convex], 2), np.concatenate([up[convex], down[convex]])


def _with_common_shift(chance: Chance, eligible: Mask) -> Ints:
    """The rows of the parts whose limits are all their norms times one function, plus constants."""
    assert chance.parts is not None
    rows, of_row, starts = chance.rows, chance.parts.of_row, chance.parts.starts
    norms = chance.ball.norms(rows.fixed)
    eligible = eligible & (rows.term_counts == 0) & (norms > 0)
    if not eligible.any():
        return np.flatnonzero(eligible)
    matrix = csr.scaled(rows.rhs_matrix, None, np.where(eligible, norms, 1.0)).copy()
    _, kinds, sizes = distinct_rows(matrix)
    first = starts[of_row]
    eligible &= (kinds == kinds[first]) & np.isclose(sizes, sizes[first], ROUNDING_TOL, 0)
    return np.flatnonzero(np.logical_and.reduceat(eligible, starts)[of_row])


def _shifted(chance: Chance, rows: Ints, by_cvar: bool) -> tuple[Ints, Floats]:
    assert chance.parts is not None
    ball, risk, limits = chance.ball, chance.risk, []
    if by_cvar and ball.support is not None and ball.radius:
        return rows[:0], np.zeros(0)
    for part in np.unique(chance.parts.of_row[rows]):
        span = chance.spans[part]
        A, b = chance.rows.fixed[span], chance.rows.rhs_offset[span]
        norms = ball.norms(A)
        if by_cvar:
            tail = chance.tail(least_distances(A, b, norms, chance.samples.values))
            shift = ball.tail_shift(risk) - float(tail.masses @ tail.distances) / risk
        else:
            own, A = narrowed(ball, A)
            shift = least_shift(own, A, b, risk)
        limits.append(b + shift * norms)
    return rows, np.concatenate(limits)
