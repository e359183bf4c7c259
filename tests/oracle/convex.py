"""Optimal values from convex models written by hand. Nothing here comes from ccopt.

Each value is that of the minimised objective: inf if infeasible, and -inf if unbounded.
The samples that may fail are enumerated, and so is a lone integer. Several go to HiGHS.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

import cvxpy as cp
import numpy as np

from oracle.certificate import ROUNDING, chance_holds
from oracle.description import Chance, Measure, Model
from oracle.support import UndecidedError, worst_cvar

Rows = list[cp.Constraint]
_RESIDUAL_TOL = 1e-6


def cvar_optimum(model: Model) -> float:
    return _optimum(model, lambda chance, x: [_cvar(chance, x)])


def bonferroni_optimum(model: Model) -> float:
    def rows(chance: Chance, x: cp.Variable) -> list[Rows]:
        shared = replace(chance, risk=chance.risk / len(chance.uncertain_rows))
        singles = [shared.with_rows([k]) for k in chance.uncertain_rows]
        written = [_threshold(one, x) if one.is_constant else _cvar(one, x) for one in singles]
        return [list(itertools.chain(*written))]

    return _optimum(model, rows)


def enumerated_optimum(model: Model) -> float:
    """The exact optimum, where each set of failing samples leaves a convex model."""
    if not is_enumerable(model):
        raise UndecidedError("the model is not convex once the failing samples are chosen")
    return _optimum(model, lambda chance, x: [_keeping(chance, x, kept) for kept in _kept(chance)])


def is_enumerable(model: Model) -> bool:
    return all(
        c.has_exact_mip and (c.support is None or c.counts_samples or c.risk == 0)
        for c in model.chances
    )


def _optimum(model: Model, alternatives: Callable[[Chance, cp.Variable], list[Rows]]) -> float:
    is_mip = len(model.integers) > 1
    x = cp.Variable(model.size, integer=is_mip and (np.array(model.integers),))
    solver = {"solver": cp.HIGHS, "mip_rel_gap": 0} if is_mip else {"solver": cp.CLARABEL}
    cost = model.cost @ x + (0 if model.quadratic is None else model.quadratic @ cp.square(x))
    cost = sum((term.in_cvxpy(x) for term in model.terms), cost)
    parts = [part for chance in model.chances for part in chance.parts if len(part.uncertain_rows)]
    choices = [alternatives(part, x) if part.risk else [_never(part, x)] for part in parts]
    for measure in model.measures:
        value, rows = _measured(measure, x)
        if measure.limit is None:
            cost += measure.weight * value
        choices.append([rows if measure.limit is None else [*rows, value <= measure.limit]])
    for j in () if is_mip else model.integers:
        values = np.arange(np.ceil(model.lower[j]), model.upper[j] + 0.5)
        choices.append([[x[j] == value] for value in values])
    host, best = _host(model, x), np.inf
    for choice in itertools.product(*choices):
        problem = cp.Problem(cp.Minimize(cost), [*host, *itertools.chain(*choice)])
        try:
            problem.solve(**solver)
        except cp.SolverError as error:
            raise UndecidedError(str(error)) from error
        if problem.status not in (cp.OPTIMAL, cp.INFEASIBLE, cp.UNBOUNDED):
            raise UndecidedError(problem.status)
        if problem.status == cp.UNBOUNDED:  # Also said of an infeasible model with a falling ray.
            if cp.Problem(cp.Minimize(0), problem.constraints).solve(**solver) == 0:
                return -np.inf
        elif problem.status == cp.OPTIMAL:
            residual = np.max([np.max(row.violation()) for row in problem.constraints])
            if not (residual <= _RESIDUAL_TOL and np.isfinite(problem.value)):
                raise UndecidedError("the solver's optimum is not feasible")
            best = min(best, problem.value)
    return best


def _host(model: Model, x: cp.Variable) -> Rows:
    rows = []
    for sign, limits in (-1, model.lower), (1, model.upper):
        if (finite := np.isfinite(limits)).any():
            rows.append(sign * np.eye(model.size)[finite] @ x <= sign * limits[finite])
    for row in model.rows:
        body = sum((term.in_cvxpy(x) for term in row.terms), row.coefficients @ x)
        rows.append(body == row.limit if row.equality else body <= row.limit)
    if model.ellipsoid is not None:
        rows.append(cp.norm(x / model.ellipsoid) <= 1)
    for chance in model.chances:
        certain = np.setdiff1d(np.arange(len(chance.b0)), chance.uncertain_rows)
        rows += [_right_side(chance, k, x) >= 0 for k in certain]
    return rows


def _right_side(chance: Chance, k: int, x: cp.Variable) -> cp.Expression:
    return sum((-term.in_cvxpy(x) for term in chance.terms), chance.b0[k] + chance.b1[k] @ x)


def _slacks_and_norms(chance: Chance, x: cp.Variable) -> Iterator[tuple[cp.Expression, ...]]:
    """Per uncertain row, the samples' slacks and the dual norm; of norm 1 if all are constant."""
    for k in chance.uncertain_rows:
        a = chance.a0[k] if chance.is_constant else chance.a0[k] + chance.a1[k] @ x
        slack = _right_side(chance, k, x) - chance.samples @ a
        if not chance.is_constant:
            yield slack, cp.norm(cp.multiply(chance.scales, a), chance.dual_norm)
        elif norm := np.linalg.norm(chance.scales * chance.a0[k], chance.dual_norm):
            yield slack / norm, cp.Constant(1.0)
        else:
            raise UndecidedError("a row that cannot move has no norm to be divided by")


def _coefficients(chance: Chance, x: cp.Variable) -> tuple[cp.Expression, cp.Expression]:
    """A(x) and b(x)."""
    varying = cp.reshape(chance.a1.reshape(-1, x.size) @ x, chance.a0.shape, order="C")
    terms = sum(term.in_cvxpy(x) for term in chance.terms)
    return chance.a0 + varying, chance.b0 + chance.b1 @ x - terms


def _measured(measure: Measure, x: cp.Variable) -> tuple[cp.Expression, Rows]:
    pieces = measure.pieces
    value, rows = worst_cvar(pieces.ball, [_coefficients(pieces, x)], pieces.risk)
    if (squares := measure.squares) is not None:
        A, b = _coefficients(squares, x)
        excess = A @ squares.samples.T - cp.outer(b, np.ones(len(squares.samples)))
        value += measure.curvature * cp.sum_squares(excess @ np.diag(np.sqrt(squares.masses)))
    return value, rows


def _never(chance: Chance, x: cp.Variable) -> Rows:
    """The CVaR of the lightest sample's share is the largest loss."""
    ball = chance.ball if chance.counts_samples else replace(chance.ball, radius=np.inf)
    value, rows = worst_cvar(ball, [_coefficients(chance, x)], ball.masses[ball.masses > 0].min())
    return [*rows, value <= 0]


def _supported_cvar(chance: Chance, x: cp.Variable) -> Rows:
    chance = chance.with_rows(chance.uncertain_rows)
    if chance.is_constant:
        norms = np.linalg.norm(chance.a0 * chance.scales, chance.dual_norm, axis=1)
        if not norms.all():
            raise UndecidedError("a row that cannot move has no norm to be divided by")
        chance = chance.combined(np.diag(1 / norms))
    value, rows = worst_cvar(chance.ball, [_coefficients(chance, x)], chance.risk)
    return [*rows, value <= 0]


def _cvar(chance: Chance, x: cp.Variable) -> Rows:
    if chance.support is not None and len(chance.support.faces[1]):  # Without faces it is none.
        return _supported_cvar(chance, x)
    level, largest_norm = cp.Variable(), cp.Variable()
    excess = cp.Variable(len(chance.samples), nonneg=True)
    premium = chance.radius * chance.risk ** (-1 / chance.p)
    rows = [level + chance.masses @ excess / chance.risk + premium * largest_norm <= 0]
    for slack, norm in _slacks_and_norms(chance, x):
        rows += [excess >= -slack - level, largest_norm >= norm]
    return rows


def _threshold(chance: Chance, x: cp.Variable) -> Rows:
    """One row with constant coefficients, held exactly: close in on its least right-hand side."""
    free_side = replace(
        chance, a1=chance.a1[:, :, :1], b0=np.zeros(1), b1=np.ones((1, 1)), terms=()
    )
    low, high = -1e6, 1e6
    for _ in range(11):
        grid = np.linspace(low, high, 65)
        failing = np.count_nonzero(~chance_holds(free_side, grid[1:-1, None]))
        low, high = grid[failing : failing + 2]
    return [_right_side(chance, 0, x) >= high]


def _kept(chance: Chance) -> Iterator[np.ndarray]:
    """Each set of samples that may be the ones not to fail."""
    for kept in map(np.array, itertools.product([True, False], repeat=len(chance.samples))):
        if chance.masses @ ~kept <= chance.risk + ROUNDING:
            yield kept


def _keeping(chance: Chance, x: cp.Variable, kept: np.ndarray) -> Rows:
    if chance.support is not None:
        return _never(chance.with_samples(kept), x)
    pairs = list(_slacks_and_norms(chance, x))
    if chance.counts_samples:
        return [slack[kept] >= chance.radius * norm for slack, norm in pairs]
    # At p = 1, the price of the nearest mass is the largest risk·t − Σ mass·(t − distance)⁺.
    t, shortfall = cp.Variable(nonneg=True), cp.Variable(kept.sum(), nonneg=True)
    price = (chance.risk - chance.masses @ ~kept) * t - chance.masses[kept] @ shortfall
    rows = [shortfall >= t - slack[kept] for slack, _ in pairs]
    return [*rows, price >= chance.radius * pairs[0][1]]
