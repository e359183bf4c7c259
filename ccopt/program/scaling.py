"""Rescale a program so that its decisions, rows and costs are of size 1.

Solvers' tolerances are absolute, so without this an answer in megawatts differs from one in watts.
All factors are powers of two, which change no digit.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats
from ccopt.program.affine import Affine
from ccopt.program.chance import ChanceRows
from ccopt.program.host import Cones, Host
from ccopt.program.program import Decision, Duals, Program

# How much a number says about the size of the decisions beside it. Limits are often far from tight.
_LIMIT_WEIGHT = 0.1
_BOUND_WEIGHT = 0.005
_NEGLIGIBLE = 1e-13  # Relative to a row's largest entry: rounding in whatever computed the row.
_MOST_CHANCE_ENTRIES = 100_000
_SWEEPS = 40


@dataclass(frozen=True, eq=False)
class Scaling:
    """x = columns * scaled x; the rows, cones and objective are divided by theirs."""

    columns: Floats
    rows: Floats
    cones: Floats
    objective: float

    def restore(self, decision: Decision) -> Decision:
        duals, size = decision.duals, self.objective
        if duals is not None:
            duals = Duals(
                duals.rows * size / self.rows,
                duals.bounds * size / self.columns,
                duals.cones * size / self.cones,
                tuple(chance * size for chance in duals.chances),
            )
        return Decision(decision.x * self.columns + 0.0, decision.objective * size, duals)


def rescale(program: Program) -> tuple[Program, Scaling]:
    host = program.host
    columns = _column_sizes(program)
    matrix = _scaled(host.matrix, columns)
    rows = _row_sizes(matrix)
    cost = host.cost * columns
    quadratic = None if host.quadratic is None else _scaled(host.quadratic, columns, 1 / columns)
    costs = np.abs(cost if quadratic is None else np.concatenate([cost, quadratic.diagonal()]))
    costs = costs[costs > 1e-9 * costs.max(initial=0)]
    objective = float(_power_of_two(np.median(costs))) if len(costs) else 1.0
    cones, cone_rows = (None, np.ones(0)) if host.cones is None else _cones(host.cones, columns)
    scaled = Host(
        cost / objective,
        host.lower / columns,
        host.upper / columns,
        host.integer,
        _scaled(host.matrix, columns, rows),
        host.row_lower / rows,
        host.row_upper / rows,
        host.offset / objective,
        None if quadratic is None else quadratic / objective,
        cones,
    )
    chances = tuple(
        replace(
            chance,
            term_matrix=_scaled(chance.term_matrix, columns),
            rhs_matrix=_scaled(chance.rhs_matrix, columns),
        )
        for chance in program.chances
    )
    scaling = Scaling(columns, rows, cone_rows, objective)
    return replace(program, host=scaled, chances=chances), scaling


def unscaled(host: Host, columns: Floats) -> Host:
    """The rows and cones of a host whose first columns are scaled, in the original units."""
    factors = np.pad(1 / columns, (0, host.size - len(columns)), constant_values=1.0)
    cones = host.cones and replace(host.cones, matrix=_scaled(host.cones.matrix, factors))
    return replace(host, matrix=_scaled(host.matrix, factors), cones=cones)


def _column_sizes(program: Program) -> Floats:
    """The sizes that make each row's terms and its constant most alike, in least squares of logs.

    This is Curtis and Reid's scaling, with the constants as one more column.
    """
    host = program.host
    limits = _largest_finite(host.row_lower, host.row_upper)
    bounds = _largest_finite(host.lower, host.upper)
    bounded = np.flatnonzero(bounds)
    alone = np.diff(host.matrix.indptr) == 1
    equal = host.row_lower == host.row_upper
    parts: list[tuple[Affine, Floats | float]] = [
        (
            Affine.of_matrix(host.matrix, limits),
            np.where(equal, 1.0, np.where(alone, _BOUND_WEIGHT, _LIMIT_WEIGHT)),
        ),
        (Affine.of(bounded) + bounds[bounded], _BOUND_WEIGHT),
        *((_typical_rows(chance), 1.0) for chance in program.chances),
    ]
    if host.cones is not None:
        owners = np.repeat(np.arange(len(host.cones.sizes)), host.cones.sizes)
        entries = Affine.of_matrix(host.cones.matrix, np.abs(host.cones.offset))
        parts.append((entries.summed(owners, len(host.cones.sizes)), 1.0))
    table = Affine.stack([part for part, _ in parts])
    constant_weights = np.concatenate([np.ones(len(part)) * weight for part, weight in parts])
    logs = _balance(table, constant_weights, host)
    sizes = np.exp2(np.round(logs))
    boxed = np.isfinite(host.lower) & np.isfinite(host.upper) & (bounds > 0)
    sizes[boxed] = np.minimum(sizes[boxed], _power_of_two(bounds[boxed]))
    return np.where(host.integer, 1.0, sizes)


def _balance(table: Affine, constant_weights: Floats, host: Host) -> Floats:
    sizes = np.abs(table.values)
    largest = np.zeros(len(table))
    np.maximum.at(largest, table.rows, sizes)
    real = sizes > _NEGLIGIBLE * largest[table.rows]
    constants = np.flatnonzero(table.offset > _NEGLIGIBLE * largest)
    # An integer's size is known, so its entries count as constants.
    columns = np.where(host.integer[table.columns[real]], host.size, table.columns[real])
    weights = np.where(columns == host.size, _LIMIT_WEIGHT, 1.0)
    rows = np.concatenate([table.rows[real], constants])
    columns = np.concatenate([columns, np.full(len(constants), host.size)])
    weights = np.concatenate([weights, constant_weights[constants]])
    entries = weights * np.log2(np.concatenate([sizes[real], table.offset[constants]]))
    shape = (len(table), host.size + 1)
    pattern = csr_array((weights, (rows, columns)), shape)
    transposed = pattern.T
    row_total, column_total = (
        np.bincount(rows, entries, shape[0]),
        np.bincount(columns, entries, shape[1]),
    )
    row_weight = np.maximum(np.bincount(rows, weights, shape[0]), 1e-12)
    column_weight = np.bincount(columns, weights, shape[1])

    def pull(logs: Floats) -> Floats:
        return column_weight * logs - transposed @ (pattern @ logs / row_weight)

    # Conjugate gradients on the normal equations, with the rows' factors eliminated.
    residual = transposed @ (row_total / row_weight) - column_total
    logs, direction, previous = np.zeros(shape[1]), np.zeros(shape[1]), np.inf
    for _ in range(_SWEEPS):
        step = residual / np.maximum(column_weight, 1e-12)
        if np.abs(step).max() < 1e-3:
            break
        product = residual @ step
        direction, previous = step + product / previous * direction, product
        pulled = pull(direction)
        length = product / (direction @ pulled)
        logs, residual = logs + length * direction, residual - length * pulled
    return np.where(column_weight[:-1] > 0, logs[:-1] - logs[-1], 0.0)


def _typical_rows(chance: ChanceRows) -> Affine:
    """The chance rows at a sample of typical size."""
    centre, _ = chance.samples.box
    typical = np.abs(centre) + chance.spread
    step = 1 + (chance.rhs_matrix.nnz + chance.term_matrix.nnz) // _MOST_CHANCE_ENTRIES
    if step > 1:
        chance = chance.take_rows(np.arange(0, chance.size, step))
    constants = np.abs(chance.rhs_offset) + np.abs(chance.fixed) @ typical
    rows = Affine.of_matrix(chance.rhs_matrix, constants)
    if chance.has_constant_rows:
        return rows
    directions = Affine.of_matrix(chance.directions, 0.0, chance.term_direction)
    sizes = np.abs(directions.values) * typical[directions.columns]
    features = np.bincount(directions.rows, sizes)
    return rows + (Affine.of_matrix(chance.term_matrix) * features).summed(
        chance.term_row, chance.size
    )


def _row_sizes(matrix: csr_array) -> Floats:
    """Between each row's largest entry and a thousandth of it, towards its smallest."""
    sizes = np.ones(matrix.shape[0])
    filled = np.flatnonzero(np.diff(matrix.indptr))
    entries, starts = np.abs(matrix.data), matrix.indptr[filled]
    largest, least = np.maximum.reduceat(entries, starts), np.minimum.reduceat(entries, starts)
    sizes[filled] = np.maximum(np.sqrt(largest * least), largest / 1024)
    return _power_of_two(np.where(sizes > 0, sizes, 1.0))


def _cones(cones: Cones, columns: Floats) -> tuple[Cones, Floats]:
    largest = abs(_scaled(cones.matrix, columns)).max(axis=1).toarray().ravel()
    sizes = np.maximum.reduceat(largest, cones.starts)
    rows = np.repeat(_power_of_two(np.where(sizes > 0, sizes, 1.0)), cones.sizes)
    return Cones(_scaled(cones.matrix, columns, rows), cones.offset / rows, cones.sizes), rows


def _scaled(matrix: csr_array, columns: Floats, rows: Floats | None = None) -> csr_array:
    values = matrix.data * columns[matrix.indices]
    if rows is not None:
        values /= np.repeat(rows, np.diff(matrix.indptr))
    return csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def _largest_finite(lower: Floats, upper: Floats) -> Floats:
    return np.maximum(*(np.where(np.isfinite(side), np.abs(side), 0.0) for side in (lower, upper)))


def _power_of_two(sizes: Floats) -> Floats:
    return np.exp2(np.round(np.log2(sizes)))
