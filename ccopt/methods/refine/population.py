"""Many decisions of a small host, moved together by projected gradient steps with momentum."""

import numpy as np

from ccopt.data.arrays import Floats, Ints
from ccopt.program.cones import curved_cones
from ccopt.program.host import Host

_MOST_COLUMNS, _MOST_ROWS = 400, 200
_MOMENTUM = 0.73
_FLAT = 0.01  # The least curvature along a column, over the typical one.
_NEWTON_STEPS = 2  # In a projection. Its duals start from the last one's, so more gain nothing.
_MET, _UNMET = 1e-3, 0.5  # Residuals at which a projection is done, and at which it has failed.

Linearised = tuple[Floats, Floats]  # For each decision: what must be at most 0, and its gradient.


class Population:
    def __init__(self, host: Host, start: Floats, held: Floats | None, count: int) -> None:
        """Each step is given `count` further constraints. Integers stay as in `held`, if given."""
        self._host, (lower, upper), matrix = host, host.bounds, host.matrix.toarray()
        if held is not None:
            lower, upper = (np.where(host.integer, held[: host.size], e) for e in (lower, upper))
        # Rows with one free column are bounds, which cost nothing to project on.
        free, lower, upper = upper > lower, lower.copy(), upper.copy()
        entries = np.count_nonzero(matrix[:, free], axis=1)
        rows, columns = np.nonzero(matrix * free * (entries == 1)[:, None])
        ends = np.array([host.row_lower, host.row_upper]) - matrix[:, ~free] @ lower[~free]
        bounds = np.sort(ends[:, rows] / matrix[rows, columns], axis=0)
        np.maximum.at(lower, columns, bounds[0])
        np.minimum.at(upper, columns, bounds[1])
        is_equal = host.row_lower == host.row_upper
        sides, limits = np.vstack([matrix, -matrix]), np.r_[host.row_upper, -host.row_lower]
        used = np.isfinite(limits) & np.r_[entries > 1, (entries > 1) & ~is_equal]
        self._lower, self._upper, self._rows, self._limits = lower, upper, sides[used], limits[used]
        cones = 0 if host.cones is None else len(host.cones.sizes)
        self._is_equal = np.pad(np.tile(is_equal, 2)[used], (count + cones, 0))
        self._quadratic = None if host.quadratic is None else host.quadratic.toarray()
        self.x = np.minimum(np.maximum(start[: host.size], lower), upper)[None]
        self._move, self._duals = 0 * self.x, np.zeros((1, len(self._is_equal)))
        self._prices = np.ones(count)

    @staticmethod
    def suits(host: Host) -> bool:
        is_small = host.size <= _MOST_COLUMNS and len(host.row_lower) <= _MOST_ROWS
        return is_small and not curved_cones(host.cones)

    def keep(self, chosen: Ints) -> None:
        self.x, self._move, self._duals = self.x[chosen], self._move[chosen], self._duals[chosen]

    def pace(self, curvatures: Floats, stride: float) -> None:
        """Make each step this share of Newton's, given each constraint's curvature by column."""
        if (prices := np.median(self._duals[:, : len(self._prices)], axis=0)).any():
            self._prices = np.clip(prices, self._prices / 30, self._prices * 30)
        metric = np.maximum(self._prices, 0.1 * self._prices.max()) @ curvatures / stride
        turning = np.where(metric > 0, metric, np.inf)
        self._reach = np.sqrt(self._prices.max() / turning / len(metric))
        if self._quadratic is not None:
            metric += np.abs(self._quadratic).sum(axis=1)
        self._paces = 1 / np.maximum(
            metric, _FLAT * np.median(metric[metric > 0] if metric.any() else 1)
        )

    def shake(self, size: float, random: np.random.Generator) -> None:
        """Push each decision at random, along the columns that turn the rows."""
        self._move = self._move + size * self._reach * random.standard_normal(self.x.shape)

    def step(self, constraints: list[Linearised]) -> None:
        x = self.x
        excess = np.column_stack([*(own[0] for own in constraints), self._host_excess()])
        slopes = np.empty((*excess.shape, x.shape[1]))
        for place, own in enumerate(constraints):
            slopes[:, place] = own[1]
        first = excess.shape[1] - len(self._rows)
        slopes[:, first:] = self._rows
        if self._host.cones is not None:
            slopes[:, len(constraints) : first] = self._cones()[1]
        aim = _MOMENTUM * self._move - self._paces * self._cost_slopes(x)
        self._move = self._projected(aim, excess, slopes)
        self.x = x + self._move

    def merits(self, excesses: list[Floats]) -> Floats:
        """Each decision's cost, with what it would take to meet the constraints."""
        costs = np.vecdot((self._host.cost + self._cost_slopes(self.x)) / 2, self.x)
        excess = np.column_stack([*excesses, self._host_excess()])
        prices = np.median(self._duals, axis=0)
        unpriced = np.abs(prices).max() * (prices == 0)
        return costs + excess @ prices + np.maximum(excess, 0) @ unpriced

    def _projected(self, aim: Floats, excess: Floats, slopes: Floats) -> Floats:
        """The move nearest to the aim within the linearised rows, by Newton's method on duals."""
        least, most, duals = self._lower - self.x, self._upper - self.x, self._duals
        paced = slopes * self._paces
        sizes = np.vecdot(paced, slopes) + 1e-30
        for count in range(_NEWTON_STEPS + 1):
            free = aim - (duals[:, None] @ paced)[:, 0]
            move = np.minimum(np.maximum(free, least), most)
            left = excess + (slopes @ move[..., None])[..., 0]
            active = self._is_equal | (left + duals * sizes > 0)
            left = np.where(active, left, -duals * sizes)
            if count == _NEWTON_STEPS or np.abs(left).max() < _MET:
                break
            own = np.flatnonzero(active.any(axis=0))
            moving = active[:, own, None] & (move == free)[:, None]
            hessian = (paced[:, own] * moving) @ (slopes[:, own] * moving).mT
            diagonal = np.einsum("ijj->ij", hessian)
            diagonal += sizes[:, own] * np.where(diagonal > 0, 1e-6, 1.0)
            duals = duals * active
            duals[:, own] += np.linalg.solve(hessian, (left * active)[:, own, None])[..., 0]
            duals = np.where(self._is_equal, duals, np.maximum(duals, 0))
        # Where the rows cannot be met, the duals grow without limit, and are no guide.
        self._duals = duals * (np.abs(left).max(axis=1, keepdims=True) < _UNMET)
        return move

    def _cost_slopes(self, x: Floats) -> Floats:
        return self._host.cost + (0 if self._quadratic is None else x @ self._quadratic)

    def _host_excess(self) -> Floats:
        rows = self.x @ self._rows.T - self._limits
        return rows if self._host.cones is None else np.column_stack([self._cones()[0], rows])

    def _cones(self) -> Linearised:
        """By how much the rest of each cone is longer than its head."""
        cones = self._host.cones
        assert cones is not None
        matrix, starts = cones.matrix.toarray(), cones.starts
        entries = self.x @ matrix.T + cones.offset
        heads, entries[:, starts] = entries[:, starts], 0
        norms = np.sqrt(np.add.reduceat(entries**2, starts, axis=1)) + 1e-12
        members = np.repeat(np.eye(len(starts)), cones.sizes, axis=1)
        return norms - heads, (members * entries[:, None]) @ matrix / norms[..., None] - matrix[
            starts
        ]
