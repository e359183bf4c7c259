"""Writes a `Host` as native Pyomo components."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from pyomo.common.gc_manager import PauseGC
from pyomo.core import Binary, Constraint, ConstraintList, Integers, NonNegativeReals, Var, quicksum
from pyomo.core.expr import LinearExpression, MonomialTermExpression
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats
from ccopt.program.cones import Cones
from ccopt.program.host import Host

# Keeps a smooth cone's divisor above 0: Ipopt relaxes bounds by 1e-8. Entries are of size 1.
_APEX = 1e-7
# The factor on a quadratic cone's row. At the apex, a solver's tolerance of 1e-6 on the squares
# then lets the norm exceed its limit by 4e-6 of the entries' size, where it would be 1e-3.
_CONE_WEIGHT = 2.0**16
# The size of that row where its entries are in the user's units. It is smaller, because
# SCIP stalls on squares held more finely than its 1e-9.
_UNSCALED_CONE_SIZE = 2.0**10


def emit(
    block: Any,
    host: Host,
    variables: Sequence[Any] = (),
    smooth: bool = False,
    sizes: Floats | None = None,
) -> list[Any]:
    """Add the host's rows and cones to an empty block, and return the variable of each column.

    `variables` has the existing ones for the first columns. For a None, and for the columns after
    them, new ones are made as `block.x[column]`. Row k becomes `block.rows[k]`.
    `smooth` cones are for nonlinear solvers. Without the columns' typical `sizes`, the cones'
    entries are taken to be of size 1.
    """
    with PauseGC():
        columns = _add_variables(block, host, variables)
        _add_rows(block, host, columns)
        if host.cones is not None:
            _add_cones(block, host.cones, columns, smooth, _weights(host.cones, sizes))
    return columns


def linear_expressions(matrix: csr_array, offset: Floats, columns: Sequence[Any]) -> list[Any]:
    """The entries of `matrix @ x + offset`."""
    pairs = zip(matrix.data.tolist(), matrix.indices.tolist(), strict=True)
    terms = [MonomialTermExpression((weight, columns[column])) for weight, column in pairs]
    starts = matrix.indptr.tolist()
    return [
        LinearExpression(terms[start:stop] + ([constant] if constant or start == stop else []))
        for start, stop, constant in zip(starts, starts[1:], offset.tolist(), strict=False)
    ]


def column_values(columns: Sequence[Any], host: Host) -> Floats:
    """After a solve. A variable that no row mentions has no value, and gets that nearest to 0."""
    values = np.array([variable.value for variable in columns[: host.size]], dtype=float)
    return np.where(np.isnan(values), np.clip(0, host.lower, host.upper), values)


def _add_variables(block: Any, host: Host, variables: Sequence[Any]) -> list[Any]:
    columns = [*variables, *[None] * (host.size - len(variables))]
    new = [column for column in range(host.size) if columns[column] is None]
    block.x = Var(new)
    lower, upper = _limits(host.lower), _limits(host.upper)
    for column, variable in zip(new, block.x.values(), strict=True):
        variable.bounds = bounds = lower[column], upper[column]
        if host.integer[column]:
            variable.domain = Binary if bounds == (0, 1) else Integers
        columns[column] = variable
    return columns


def _add_rows(block: Any, host: Host, columns: Sequence[Any]) -> None:
    bodies = linear_expressions(host.matrix, np.zeros(len(host.row_lower)), columns)
    lower, upper = _limits(host.row_lower), _limits(host.row_upper)
    is_empty = np.diff(host.matrix.indptr) == 0
    holds = is_empty & (host.row_lower <= 0) & (host.row_upper >= 0)
    is_free = np.isinf(host.row_lower) & np.isinf(host.row_upper)
    if (is_empty & ~holds).any():
        # Pyomo refuses a constraint that fails without a variable; a solver says "infeasible".
        block.zero = Var(bounds=(0, 0))
        bodies = [
            block.zero if empty else body for body, empty in zip(bodies, is_empty, strict=True)
        ]
    kept = np.flatnonzero(~holds & ~is_free).tolist()
    block.rows = Constraint(kept)
    for k in kept:
        low, body, high = lower[k], bodies[k], upper[k]
        block.rows[k] = body == high if low == high else (low, body, high)


def _weights(cones: Cones, sizes: Floats | None) -> list[float]:
    """The factor on each quadratic cone's row."""
    if sizes is None:
        return [_CONE_WEIGHT] * len(cones.sizes)
    largest = np.maximum.reduceat(abs(cones.matrix) @ sizes + abs(cones.offset), cones.starts)
    return list(map(float, np.maximum(_UNSCALED_CONE_SIZE / np.maximum(largest, 1) ** 2, 1)))


def _add_cones(
    block: Any, cones: Cones, columns: Sequence[Any], smooth: bool, weights: list[float]
) -> None:
    """Cones over variables of their own, by default `sum(v**2) <= t**2`, as conic solvers want.

    A nonlinear solver applies its tolerance to those squares, so near the apex it would let the
    norm exceed t by the root of its tolerance. Divided by t, the row is convex and of degree 1.
    """
    entries = linear_expressions(cones.matrix, cones.offset, columns)
    block.entry = Var(range(len(entries)))
    block.entries = Constraint(range(len(entries)))
    for k, expression in enumerate(entries):
        block.entries[k] = block.entry[k] == expression
    block.cones = ConstraintList()
    for start, size, weight in zip(
        cones.starts.tolist(), cones.sizes.tolist(), weights, strict=True
    ):
        head, *tail = (block.entry[start + j] for j in range(size))
        head.domain = NonNegativeReals
        if len(tail) == 1:
            block.cones.add(-tail[0] <= head)
            block.cones.add(tail[0] <= head)
        elif tail and (gap := _constant_gap(cones, start)) > 0:  # t² - v₀² would lose its digits.
            block.cones.add(quicksum(entry**2 for entry in tail[1:]) <= gap * (head + tail[0]))
        elif tail and smooth:
            squares, lifted = quicksum(entry**2 for entry in tail), head + _APEX
            block.cones.add(squares / lifted <= lifted)
        elif tail:
            block.cones.add(quicksum(weight * entry**2 for entry in tail) <= weight * head**2)


def _constant_gap(cones: Cones, start: int) -> float:
    """A cone's first entry less its second, if that is a number. Otherwise 0."""
    matrix, (first, second, end) = cones.matrix, cones.matrix.indptr[start : start + 3]
    parts = matrix.indices, matrix.data
    is_constant = all(np.array_equal(part[first:second], part[second:end]) for part in parts)
    return float(cones.offset[start] - cones.offset[start + 1]) if is_constant else 0.0


def _limits(limits: Floats) -> list[float | None]:
    return [limit if math.isfinite(limit) else None for limit in limits.tolist()]
