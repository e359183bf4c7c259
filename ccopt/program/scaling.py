"""Rescale a program so that its decisions, rows and costs are of size 1.

Solvers' tolerances are absolute, so without this an answer in megawatts differs from one in watts.
The factors of columns, rows and costs are powers of two, which change no digit.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats, Mask, median
from ccopt.program import csr
from ccopt.program.host import Host
from ccopt.program.program import Decision, Duals, Program
from ccopt.program.sizes import column_sizes, power_of_two, resolved

_LARGEST_COST = 1e8
_DRIFT = 200  # The unit of cost is kept from an earlier solve until it is off by this factor.

# Where units come from: the model's numbers, the sizes of a point, or an earlier decision's solve.
Like = Floats | Decision | None


@dataclass(frozen=True, eq=False)
class Scaling:
    """x = columns * scaled x; the rows and the objective are divided by theirs."""

    columns: Floats
    rows: Floats
    cones: csr_array | None  # Takes the cones' rows to the scaled ones.
    objective: float

    def restore(self, decision: Decision) -> Decision:
        duals, size = decision.duals, self.objective
        if duals is not None:
            duals = Duals(
                duals.rows * size / self.rows,
                duals.bounds * size / self.columns,
                duals.cones if self.cones is None else duals.cones @ self.cones * size,
                tuple(chance * size for chance in duals.chances),
            )
        x = decision.x * self.columns + 0.0
        return Decision(x, decision.objective * size, duals, self.columns, size)


def rescale(program: Program, like: Like = None) -> tuple[Program, Scaling]:
    host = program.host
    columns = like.sizes if isinstance(like, Decision) else column_sizes(program, like)
    rows = _row_sizes(csr.scaled(host.matrix, columns), host.integer)
    cost = host.cost * columns
    quadratic = None if host.quadratic is None else csr.scaled(host.quadratic, columns, 1 / columns)
    costs = np.abs(cost if quadratic is None else np.concatenate([cost, quadratic.diagonal()]))
    x = like.x if isinstance(like, Decision) else like
    objective = _cost_size(costs, 0.0 if x is None else host.spending(resolved(program, x)))
    if isinstance(like, Decision) and 1 / _DRIFT < objective / like.cost_size < _DRIFT:
        objective = like.cost_size
    cones, cone_rows = (None, None) if host.cones is None else host.cones.balanced(columns)
    new = Host(
        cost / objective,
        host.lower / columns,
        host.upper / columns,
        host.integer,
        csr.scaled(host.matrix, columns, rows),
        host.row_lower / rows,
        host.row_upper / rows,
        host.offset / objective,
        None if quadratic is None else csr.scaled(quadratic, np.full(host.size, 1 / objective)),
        cones,
    )
    chances = tuple(replace(c, rows=c.rows.in_units(columns)) for c in program.chances)
    scaling = Scaling(columns, rows, cone_rows, objective)
    measures = tuple(measure.in_units(columns) for measure in program.measures)
    return replace(program, host=new, chances=chances, measures=measures), scaling


def _cost_size(costs: Floats, spending: float) -> float:
    """The median cost, unless that would hide the small ones beside a penalty."""
    costs = costs[costs > 1e-13 * costs.max(initial=0)]
    if not len(costs):
        return 1.0
    if spending > 0:
        return float(power_of_two(max(min(spending, median(costs)), costs.max() * 1e-12)))
    size = min(median(costs), 100 * costs.min())
    return float(power_of_two(max(size, costs.max() / _LARGEST_COST)))


def unscaled(host: Host, columns: Floats) -> Host:
    """The rows and cones of a host whose first columns are scaled, in the original units."""
    factors = np.pad(1 / columns, (0, host.size - len(columns)), constant_values=1.0)
    cones = host.cones and replace(host.cones, matrix=csr.scaled(host.cones.matrix, factors))
    return replace(host, matrix=csr.scaled(host.matrix, factors), cones=cones)


def _row_sizes(matrix: csr_array, integer: Mask) -> Floats:
    """Between each row's largest entry and a thousandth of it, towards its smallest.

    A big-M on an integer does not count: the entries beside it must stay visible.
    """
    sizes = np.ones(matrix.shape[0])
    filled = np.flatnonzero(np.diff(matrix.indptr))
    entries, starts = np.abs(matrix.data), matrix.indptr[filled]
    largest, least = np.maximum.reduceat(entries, starts), np.minimum.reduceat(entries, starts)
    continuous = np.maximum.reduceat(entries * ~integer[matrix.indices], starts)
    largest = np.where(continuous > 0, np.clip(1024 * continuous, largest / 1e10, largest), largest)
    sizes[filled] = np.maximum(np.sqrt(largest * least), largest / 1024)
    return power_of_two(np.where(sizes > 0, sizes, 1.0))
