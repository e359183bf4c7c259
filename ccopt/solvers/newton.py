"""Newton's method for a cost that sums many logarithms or exponentials, as a mean utility does.

Each term is an exponential cone with a column of its own. An interior point takes fifty steps over
thousands of those, and often stalls. One or two quadratic models without them find the same point,
and their multipliers are duals of the cones, so the bound is still proved.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.program.cone_kinds import Exponential
from ccopt.program.cones import curved_cones
from ccopt.program.host import Host
from ccopt.program.program import Duals
from ccopt.solvers.interface import Ending, Request, Solution

Solve = Callable[[Host, Request], Solution]

_FEWEST_TERMS = 30
_MOST_PRODUCTS = 2e8  # Multiplications for one Hessian.
_MOST_STEPS, _MOST_FAILURES = 12, 3
_GAP = 1e-11  # Relative to the terms' weights.
_LONGEST_STEP = 1.5  # In a term's logarithm, or its exponent.


class Newton:
    """Wraps a conic solver, and begins each solve where the last one ended."""

    def __init__(self, solve: Solve) -> None:
        self._solve, self._slopes, self._failures = solve, np.zeros(0), 0

    def __call__(self, host: Host, request: Request) -> Solution:
        if self._failures < _MOST_FAILURES and (terms := _Terms.of(host)) is not None:
            solution = self._iterate(terms, request)
            self._failures = 0 if solution is not None else self._failures + 1
            if solution is not None:
                return solution
        return self._solve(host, request)

    def _iterate(self, terms: "_Terms", request: Request) -> Solution | None:
        rest, count = terms.rest(), len(terms.columns)
        slopes = self._slopes if len(self._slopes) == count else np.zeros(count)
        for _ in range(_MOST_STEPS):
            model = terms.quadratic_model(rest, slopes)
            found = self._solve(model, request)
            if found.ending is Ending.INFEASIBLE:
                return replace(found, duals=found.duals and terms.duals(found.duals, 0.0))
            if found.x is None or found.bound is None or found.duals is None:
                return None
            with np.errstate(all="ignore"):  # Outside the domain, the gap is NaN.
                entries, multipliers = terms.pair(found.x, slopes)
                gap, reached = float(np.sum(entries * multipliers)), entries[:, 0] / terms.y
            if gap <= _GAP * -(multipliers[:, 0] @ terms.y) < np.inf:
                self._slopes, x = reached, terms.point(found.x, entries)
                bound = terms.host.objective(x) - (model.objective(found.x) - found.bound) - gap
                duals = terms.duals(found.duals, multipliers)
                return replace(found, x=x, bound=bound, duals=duals)
            step = np.nan_to_num(reached - slopes, nan=-_LONGEST_STEP)
            slopes = slopes + np.clip(step, -_LONGEST_STEP, _LONGEST_STEP)
        return None


@dataclass(frozen=True, eq=False)
class _Terms:
    """Cones `y * exp(x / y) <= z` with a constant y, whose x or z is a column that only costs.

    The other of the two is the term's argument. A slope is the value of x / y on the cone's edge.
    """

    host: Host
    members: Ints  # Among the host's cones.
    rows: Ints  # Their three rows each.
    is_log: Mask  # Whether the column is x.
    columns: Ints
    factors: Floats  # Of each column in its row.
    y: Floats
    arguments: csr_array | Floats  # Over `used`.
    shifts: Floats  # The arguments' constants.
    kept: Ints  # The other columns,
    used: Ints  # and those among them that the arguments hold.

    @staticmethod
    def of(host: Host) -> "_Terms | None":
        group = next((g for g in curved_cones(host.cones) if isinstance(g, Exponential)), None)
        if host.cones is None or group is None or len(group.sizes) < _FEWEST_TERMS:
            return None
        matrix, offset = group.matrix, group.offset.reshape(-1, 3)
        others = host.matrix, host.cones.matrix, host.quadratic
        held = np.concatenate([part.indices for part in others if part is not None])
        uses = np.bincount(held, minlength=host.size)
        is_free = (uses == 1) & ~host.integer
        counts, firsts = np.diff(matrix.indptr).reshape(-1, 3), matrix.indptr[:-1].reshape(-1, 3)
        columns, factors = (np.r_[part, 0][firsts] for part in (matrix.indices, matrix.data))
        # The cost must push x up or z down, and no bound may stop it. z is never below 0.
        pushed = (counts == 1) & is_free[columns] & (host.cost[columns] * factors * [-1, 0, 1] > 0)
        pushed &= (factors > 0) & (host.upper[columns] == np.inf)
        pushed &= host.lower[columns] * np.where(factors > 0, factors, 1) + offset <= [
            -np.inf,
            0,
            0,
        ]
        own = np.flatnonzero((counts[:, 1] == 0) & (offset[:, 1] > 0) & (pushed.sum(axis=1) == 1))
        is_log = pushed[own, 0]
        place = np.where(is_log, 0, 2)
        products = np.sum(counts[own, 2 - place] ** 2.0)
        if len(own) < _FEWEST_TERMS or products > _MOST_PRODUCTS:
            return None
        kept = np.delete(np.arange(host.size), columns[own, place])
        arguments = matrix[3 * own + 2 - place][:, kept]
        used = np.flatnonzero(np.bincount(arguments.indices))
        if not len(used):
            return None
        arguments = arguments[:, used]
        is_dense = 4 * arguments.nnz > len(own) * len(used)
        return _Terms(
            *(host, group.members[own], group.rows.reshape(-1, 3)[own], is_log),
            *(columns[own, place], factors[own, place], offset[own, 1]),
            *(arguments.toarray() if is_dense else arguments, offset[own, 2 - place], kept, used),
        )

    def rest(self) -> Host:
        """The host without these cones and their columns."""
        host, kept = self.host, self.kept
        assert host.cones is not None
        cones = host.cones.take(~np.isin(np.arange(len(host.cones.sizes)), self.members))
        return replace(
            host,
            **{name: getattr(host, name)[kept] for name in ("cost", "lower", "upper", "integer")},
            matrix=host.matrix[:, kept],
            quadratic=None if host.quadratic is None else host.quadratic[kept][:, kept],
            cones=cones and replace(cones, matrix=cones.matrix[:, kept]),
        )

    def quadratic_model(self, rest: Host, slopes: Floats) -> Host:
        """With the terms expanded to second order about these slopes, up to a constant."""
        centres, gradients, curvatures = self._expansion(slopes)
        arguments, used = self.arguments, self.used
        cost = rest.cost.copy()
        cost[used] += (gradients + curvatures * (self.shifts - centres)) @ arguments
        hessian = sparse.coo_array(arguments.T @ (arguments * curvatures[:, None]))
        whole = csr_array((hessian.data, (used[hessian.row], used[hessian.col])), (rest.size,) * 2)
        quadratic = whole if rest.quadratic is None else csr_array(whole + rest.quadratic)
        return replace(rest, cost=cost, quadratic=quadratic)

    def pair(self, x: Floats, slopes: Floats) -> tuple[Floats, Floats]:
        """Each cone's point on its edge at x, and the dual that the quadratic model gives it."""
        centres, gradients, curvatures = self._expansion(slopes)
        values, y = self.arguments @ x[self.used] + self.shifts, self.y
        r = np.where(self.is_log, np.log(values / y), values / y)
        gradients = gradients + curvatures * (values - centres)
        u = np.where(self.is_log, self._weights, gradients)
        w = np.where(self.is_log, -gradients, self._weights)
        return np.c_[r * y, y, y * np.exp(r)], np.c_[-u, u * (np.log(u / w) - 1), w]

    def point(self, x: Floats, entries: Floats) -> Floats:
        assert self.host.cones is not None
        whole, rises = np.zeros(self.host.size), entries - self.host.cones.offset[self.rows]
        whole[self.kept] = x
        whole[self.columns] = np.where(self.is_log, rises[:, 0], rises[:, 2]) / self.factors
        return whole

    def duals(self, duals: Duals, multipliers: Floats | float) -> Duals:
        assert self.host.cones is not None
        bounds, cones = np.zeros(self.host.size), np.zeros(len(self.host.cones.offset))
        bounds[self.kept], cones[self.rows] = duals.bounds, multipliers
        cones[np.delete(np.arange(len(cones)), self.rows.ravel())] = duals.cones
        return Duals(duals.rows, bounds, cones)

    @property
    def _weights(self) -> Floats:
        return np.abs(self.host.cost[self.columns] / self.factors)

    def _expansion(self, slopes: Floats) -> tuple[Floats, Floats, Floats]:
        """Each term's argument, and its first two derivatives, at these slopes."""
        y, weights, growth = self.y, self._weights, np.exp(slopes)
        logs = y * growth, -weights / growth, weights / (y * growth**2)
        exponentials = y * slopes, weights * growth, weights * growth / y
        centres, gradients, curvatures = np.where(self.is_log, logs, exponentials)
        return centres, gradients, curvatures
