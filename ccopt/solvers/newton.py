"""Newton's method for a cost that sums many logarithms or exponentials, as a mean utility does.

Each term is an exponential cone with a column of its own. An interior point takes fifty steps over
thousands of those, and often stalls. One or two quadratic models without them find the same point,
and their multipliers are duals of the cones, so the bound is still proved.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.program.cone_kinds import Exponential
from ccopt.program.cones import Cones, curved_cones
from ccopt.program.host import Host
from ccopt.program.program import Duals
from ccopt.solvers.interface import Ending, Request, Solution
from ccopt.solvers.working_model import WorkingModel

Solve = Callable[[Host, Request], Solution]

_FEWEST_TERMS = 30  # An interior point copes with fewer.
_MOST_PRODUCTS = 2e8  # Multiplications for one Hessian.
_MOST_STEPS = 12  # Then the conic solver gets the cones after all.
_MOST_FAILURES = 3  # In a row. Then Newton's method is no longer tried.
_GAP = 1e-10  # Relative to the terms' weights.
_LONGEST_STEP = 1.5  # In a term's logarithm, or its exponent.


class Newton:
    """A `Backend` on a conic solver. Each solve begins where the last one ended."""

    is_warm, is_conic = False, True

    def __init__(self, solve: Solve) -> None:
        self._solve, self._failures = solve, 0
        self._cones: Cones | None = None  # Those that the terms were found in.
        self._terms: _Terms | None = None
        self._exponents = np.zeros(0)

    def solve(self, model: WorkingModel, request: Request) -> Solution:
        if model.host.cones is not self._cones:
            self._cones, self._terms = model.host.cones, _Terms.of(model.host)
        if (terms := self._terms) is not None and self._failures < _MOST_FAILURES:
            host = model.view(cones=terms.other_cones).snapshot(conic=True)
            if _are_epigraphs(host, terms.columns, terms.is_log, terms.origins).all():
                solution = self._iterate(terms, host, request)
                self._failures = 0 if solution is not None else self._failures + 1
                if solution is not None:
                    return solution
        return self._solve(model.snapshot(conic=True), request)

    def _iterate(self, terms: "_Terms", host: Host, request: Request) -> Solution | None:
        """`host` is the whole model but for the terms' cones."""
        kept, count = np.delete(np.arange(host.size), terms.columns), len(terms.columns)
        rest, used = _on_columns(host, kept), kept.searchsorted(terms.used)
        weights = np.abs(host.cost[terms.columns] / terms.factors)
        exponents = self._exponents if len(self._exponents) == count else np.zeros(count)
        for _ in range(_MOST_STEPS):
            expansion = terms.expansion(weights, exponents)
            model = terms.quadratic_model(rest, used, expansion)
            found = self._solve(model, request)
            if found.ending is Ending.INFEASIBLE:
                return replace(found, duals=found.duals and terms.duals(found.duals, kept, 0.0))
            if found.x is None or found.bound is None or found.duals is None:
                return None
            with np.errstate(all="ignore"):  # Outside the domain, the gap is NaN.
                entries, multipliers = terms.primal_and_dual(found.x[used], weights, expansion)
                gap, reached = float(np.sum(entries * multipliers)), entries[:, 0] / terms.y
            if gap <= _GAP * -(multipliers[:, 0] @ terms.y) < np.inf:
                self._exponents, x = reached, np.zeros(host.size)
                x[kept], x[terms.columns] = found.x, terms.values(entries)
                bound = host.objective(x) - (model.objective(found.x) - found.bound) - gap
                duals = terms.duals(found.duals, kept, multipliers)
                return replace(found, x=x, bound=bound, duals=duals)
            step = np.nan_to_num(reached - exponents, nan=-_LONGEST_STEP)
            exponents = exponents + np.clip(step, -_LONGEST_STEP, _LONGEST_STEP)
        return None


@dataclass(frozen=True, eq=False)
class _Terms:
    """Cones `y * exp(x / y) <= z` with a constant y, whose x or z is an epigraph column.

    The other of the two is the term's argument. Its exponent is x / y, on the cone's boundary.
    """

    other_cones: Cones | None
    rows: Ints  # Each term's three, among the host's cones.
    is_log: Mask  # Whether its column is x.
    columns: Ints
    factors: Floats  # The row is `factor * (column - origin)`.
    origins: Floats
    y: Floats
    arguments: csr_array | Floats  # They are `arguments @ x[used] + shifts`.
    used: Ints
    shifts: Floats

    @staticmethod
    def of(host: Host) -> "_Terms | None":
        group = next((g for g in curved_cones(host.cones) if isinstance(g, Exponential)), None)
        if host.cones is None or group is None:
            return None
        matrix, offset = group.matrix, group.offset
        counts, heads = np.diff(matrix.indptr), group.starts
        heads = heads[(counts[heads + 1] == 0) & (offset[heads + 1] > 0)]
        own = np.r_[heads, heads + 2]  # The rows that may be a column of their own.
        own = own[counts[own] == 1]
        columns, factors = matrix.indices[matrix.indptr[own]], matrix.data[matrix.indptr[own]]
        is_log, origins = own % 3 == 0, -offset[own] / factors
        good = (factors > 0) & (np.bincount(host.cones.matrix.indices)[columns] == 1)
        good &= _are_epigraphs(replace(host, cones=None), columns, is_log, origins)
        members, first = np.unique(own[good] // 3, return_index=True)
        good = np.flatnonzero(good)[first]
        places = 3 * members + 2 * is_log[good]
        arguments = matrix[places]
        used = np.unique(arguments.indices)
        if len(good) < _FEWEST_TERMS or not 0 < np.sum(counts[places] ** 2.0) <= _MOST_PRODUCTS:
            return None
        arguments, is_dense = arguments[:, used], 4 * arguments.nnz > len(good) * len(used)
        return _Terms(
            host.cones.take(~np.isin(np.arange(len(host.cones.sizes)), group.members[members])),
            group.rows.reshape(-1, 3)[members],
            *(is_log[good], columns[good], factors[good], origins[good], offset[3 * members + 1]),
            *(arguments.toarray() if is_dense else arguments, used, offset[places]),
        )

    def expansion(self, weights: Floats, exponents: Floats) -> Floats:
        """Each term's argument, and its first two derivatives, at these exponents."""
        y, growth = self.y, np.exp(exponents)
        logs = y * growth, -weights / growth, weights / (y * growth**2)
        return np.where(self.is_log, logs, (y * exponents, weights * growth, weights * growth / y))

    def quadratic_model(self, rest: Host, used: Ints, expansion: Floats) -> Host:
        """`rest` plus the expanded terms, up to a constant. `used` are their columns in it."""
        (centres, gradients, curvatures), arguments = expansion, self.arguments
        cost = rest.cost.copy()
        cost[used] += (gradients + curvatures * (self.shifts - centres)) @ arguments
        hessian = csr_array(arguments.T @ (arguments * curvatures[:, None]))
        starts = hessian.indptr[used.searchsorted(np.arange(rest.size + 1))]
        whole = csr_array((hessian.data, used[hessian.indices], starts), (rest.size,) * 2)
        quadratic = whole if rest.quadratic is None else csr_array(whole + rest.quadratic)
        return replace(rest, cost=cost, quadratic=quadratic)

    def primal_and_dual(
        self, x: Floats, weights: Floats, expansion: Floats
    ) -> tuple[Floats, Floats]:
        """Each cone's boundary point, and the dual that the quadratic model gives it there."""
        (centres, gradients, curvatures), y = expansion, self.y
        values = self.arguments @ x + self.shifts
        r = np.where(self.is_log, np.log(values / y), values / y)
        gradients = gradients + curvatures * (values - centres)
        u, w = np.where(self.is_log, (weights, -gradients), (gradients, weights))
        return np.array([r * y, y, y * np.exp(r)]).T, np.array([-u, u * (np.log(u / w) - 1), w]).T

    def values(self, entries: Floats) -> Floats:
        """Of the terms' own columns, at these points of their cones."""
        return np.where(self.is_log, entries[:, 0], entries[:, 2]) / self.factors + self.origins

    def duals(self, duals: Duals, kept: Ints, multipliers: Floats | float) -> Duals:
        bounds = np.zeros(len(kept) + len(self.columns))
        cones = np.zeros(len(duals.cones) + self.rows.size)
        bounds[kept], cones[self.rows] = duals.bounds, multipliers
        cones[np.delete(np.arange(len(cones)), self.rows.ravel())] = duals.cones
        return Duals(duals.rows, bounds, cones)


def _are_epigraphs(host: Host, columns: Ints, is_log: Mask, origins: Floats) -> Mask:
    """Which columns only the cost moves: up for a logarithm, and down for an exponential."""
    is_constrained = host.integer | (host.upper < np.inf)
    for matrix in (host.matrix, host.quadratic, getattr(host.cones, "matrix", None)):
        if matrix is not None:
            is_constrained[matrix.indices] = True
    cost, lower = host.cost[columns], host.lower[columns]
    is_epigraph = np.where(is_log, (cost < 0) & (lower == -np.inf), (cost > 0) & (lower <= origins))
    return np.asarray(is_epigraph & ~is_constrained[columns])


def _on_columns(host: Host, kept: Ints) -> Host:
    """The host over these columns, which are all that its rows and cones hold."""
    places = np.zeros(host.size, dtype=np.intp)
    places[kept] = np.arange(len(kept))

    def narrowed(matrix: csr_array) -> csr_array:
        entries = matrix.data, places[matrix.indices], matrix.indptr
        return csr_array(entries, (matrix.shape[0], len(kept)))

    return replace(
        host,
        **{name: getattr(host, name)[kept] for name in ("cost", "lower", "upper", "integer")},
        matrix=narrowed(host.matrix),
        quadratic=None if host.quadratic is None else narrowed(host.quadratic)[kept],
        cones=host.cones and replace(host.cones, matrix=narrowed(host.cones.matrix)),
    )
