"""Guess how large each decision will be, from the numbers in the model."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from ccopt.data.arrays import Floats, Ints
from ccopt.program.affine import Affine, totals
from ccopt.program.chance import ChanceRows
from ccopt.program.host import Host
from ccopt.program.program import Program

# A demand, which 0 does not meet, shows how large the decisions are. A limit may be far from tight,
# so it counts for little, and for nothing where it looks like a stand-in for infinity.
_LIMIT_WEIGHT = 0.05
_LOOSE_LIMIT = 1e4  # Relative to the row's largest entry.
_NEGLIGIBLE = 1e-13  # Likewise: rounding in whatever computed the row.
_MOST_CHANCE_ENTRIES = 100_000
_SWEEPS = 40


def column_sizes(program: Program, like: Floats | None = None) -> Floats:
    """Powers of two that make each row's terms and its constant alike; or the sizes in `like`."""
    host = program.host
    sizes = np.exp2(_balance(*_evidence(program), host))
    if like is not None:
        known = (like != 0) & ~host.integer
        shrink = np.median(np.abs(like[known]) / sizes[known]) if known.any() else 1 / sizes
        sizes = np.where(known, np.abs(like), sizes * np.minimum(shrink, 1))
    reach = np.maximum(np.abs(host.lower), np.abs(host.upper))
    sizes = np.where(reach > 0, np.minimum(sizes, reach), sizes)
    return np.where(host.integer, 1.0, power_of_two(sizes))


def power_of_two(sizes: Any) -> Floats:
    return np.exp2(np.round(np.log2(sizes)))


def _evidence(program: Program) -> tuple[Affine, Floats]:
    """Every row with its demand as the constant, and its limit."""
    host = program.host
    rows = Affine.stack([Affine.of_matrix(host.matrix), Affine.of(np.arange(host.size))])
    lower = np.concatenate([host.row_lower, host.lower])
    upper = np.concatenate([host.row_upper, host.upper])
    parts = [(rows + np.maximum(np.maximum(lower, -upper), 0), np.maximum(-lower, upper))]
    parts += map(_typical_rows, program.chances)
    if (cones := host.cones) is not None:
        owners = np.repeat(np.arange(len(cones.sizes)), cones.sizes)
        offsets = np.abs(cones.offset)
        offsets[cones.starts] = 0
        entries = Affine.of_matrix(cones.matrix, offsets).summed(owners, len(cones.sizes))
        parts.append((entries, np.abs(cones.offset[cones.starts])))
    return Affine.stack([part for part, _ in parts]), np.concatenate([limit for _, limit in parts])


def _typical_rows(chance: ChanceRows) -> tuple[Affine, Floats]:
    """The chance rows at a sample of typical size."""
    typical = np.abs(chance.samples.typical[0]) + chance.spread
    step = 1 + (chance.rhs_matrix.nnz + chance.term_matrix.nnz) // _MOST_CHANCE_ENTRIES
    if step > 1:
        chance = chance.take_rows(np.arange(0, chance.size, step))
    demands = np.maximum(-chance.rhs_offset, 0) + np.abs(chance.fixed) @ typical
    directions = Affine.of_matrix(chance.directions, 0.0, chance.term_direction)
    sizes = np.abs(directions.values) * typical[directions.columns]
    terms = Affine.of_matrix(chance.term_matrix) * totals(directions.rows, sizes, len(directions))
    rows = Affine.of_matrix(chance.rhs_matrix, demands) + terms.summed(chance.term_row, chance.size)
    return rows, chance.rhs_offset


def _balance(table: Affine, limits: Floats, host: Host) -> Floats:
    """Curtis and Reid's scaling, with the constants as one more column. Returns base-2 logs."""
    sizes, integer = np.abs(table.values), host.integer[table.columns]
    largest = np.zeros(len(table))
    np.maximum.at(largest, table.rows, sizes * ~integer)
    beside = largest[table.rows]
    # An integer's size is known, so its entries are limits.
    real = (sizes > _NEGLIGIBLE * beside) & ~(integer & (sizes > _LOOSE_LIMIT * beside))
    demanding = np.isfinite(table.offset) & (table.offset > _NEGLIGIBLE * largest)
    limiting = ~demanding & (limits > _NEGLIGIBLE * largest) & (limits < _LOOSE_LIMIT * largest)
    constants = np.flatnonzero(demanding | limiting)
    rows = np.concatenate([table.rows[real], constants])
    columns = np.where(integer, host.size, table.columns)[real]
    columns = np.concatenate([columns, np.full(len(constants), host.size)])
    weights = np.where(np.concatenate([integer[real], limiting[constants]]), _LIMIT_WEIGHT, 1.0)
    entries = np.concatenate([sizes[real], np.where(demanding, table.offset, limits)[constants]])
    logs = _fit_logs(rows, columns, weights, np.log2(entries), (len(table), host.size + 1))
    # Only columns that are tied to a constant have a size relative to it.
    nodes = host.size + 1 + len(table)
    ties = csr_array((weights, (columns, host.size + 1 + rows)), (nodes, nodes))
    _, labels = connected_components(ties, directed=False)
    return logs[:-1] - logs[-1] * (labels[: host.size] == labels[host.size])


def _fit_logs(
    rows: Ints, columns: Ints, weights: Floats, logs: Floats, shape: tuple[int, int]
) -> Floats:
    """The c that minimises `sum(weights * (logs + c[columns] - r[rows])**2)` over c and r.

    By conjugate gradients on the normal equations, with r eliminated.
    """
    row_weight = np.maximum(totals(rows, weights, shape[0]), 1e-12)
    column_weight = np.maximum(totals(columns, weights, shape[1]), 1e-12)

    def pull(entries: Floats) -> Floats:
        means = totals(rows, weights * entries, shape[0]) / row_weight
        return totals(columns, weights * (entries - means[rows]), shape[1])

    residual = -pull(logs)
    fitted, direction, previous = np.zeros(shape[1]), np.zeros(shape[1]), np.inf
    for _ in range(_SWEEPS):
        step = residual / column_weight
        if np.abs(step).max() < 1e-3:
            break
        product = float(residual @ step)
        direction, previous = step + product / previous * direction, product
        pulled = pull(direction[columns])
        length = product / (direction @ pulled)
        fitted, residual = fitted + length * direction, residual - length * pulled
    return fitted
