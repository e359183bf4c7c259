"""Guess how large each decision will be, from the numbers in the model.

This is Curtis and Reid's scaling, with the constants as one more column: the terms of a row should
be alike, in the least squares of their logarithms. Terms may be products, so that a square is sized
as a square. A change of units then changes the guess in the same way, and the solver sees the same
numbers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.program.affine import Affine, totals
from ccopt.program.chance import Chance
from ccopt.program.host import Cones, Host
from ccopt.program.program import Program

# Weights of the evidence. A demand, which 0 does not meet, has weight 1, as has an ordinary term.
_KNOWN_WEIGHT = 100.0  # A decision's value in an earlier solve.
_CONE_WEIGHT = 4.0
_LIMIT_WEIGHT = 0.05  # It may be far from tight.
_COST_WEIGHT = 0.003  # A penalty is dear because it is not used.
_FAINT_WEIGHT = 1e-4  # Decides only where nothing else does.

_LOOSE_LIMIT = 1e4  # Looks like a stand-in for infinity. Relative to the row's largest entry.
_NEGLIGIBLE = 1e-13  # Likewise: looks like rounding in whatever computed the row.
_VISIBLE = 1e-5  # A term's share of the largest beside it.
# A demand or a limit is missed if its row is off by this power of two. On a curve, that is squared.
_LINEAR_CONFLICT, _CURVED_CONFLICT = 10, 2
_MOST_CHANCE_ENTRIES = 100_000
_MOST_FITS, _MOST_SWEEPS = 3, 60
_ONE = -1  # The column of the constants.
_DEMAND, _LIMIT = 1, -1


@dataclass(frozen=True, eq=False)
class _Terms:
    """Terms `size * x[column] * x[partner]`, which should be alike within each row."""

    row: Ints
    column: Ints
    partner: Ints
    size: Floats
    weight: Floats
    side: Ints  # Whether the other terms are at least or at most this one, or 0 for neither.
    loose: Mask

    @staticmethod
    def of(
        row: Ints,
        column: Any,
        size: Any,
        weight: Any,
        *,
        partner: Any = _ONE,
        side: Any = 0,
        loose: Any = False,
    ) -> "_Terms":
        given = (row, column, partner, size, weight, side, loose)
        parts: list[Any] = [part if np.ndim(part) else np.full(len(row), part) for part in given]
        return _Terms(*parts)

    @staticmethod
    def join(parts: Sequence["_Terms"]) -> "_Terms":
        return _Terms(
            *(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(_Terms))
        )


def column_sizes(program: Program, like: Floats | None = None) -> Floats:
    """A power of two for each decision. Those that matter in `like` take their size from it."""
    host = program.host
    terms, width = _evidence(program, like)
    weights = terms.weight
    if terms.loose.any():  # Such a number counts only where no other gives the row a size.
        weights = np.where(terms.loose & (like is not None or _is_tied(terms, width)), 0.0, weights)
    logs = _fit(terms, weights, width, _LINEAR_CONFLICT if host.is_linear else _CURVED_CONFLICT)
    sizes = np.exp2(logs[: host.size])
    extent = np.maximum(np.abs(host.lower), np.abs(host.upper))
    sizes = np.where(extent > 0, np.minimum(sizes, extent), sizes)
    return np.where(host.integer, 1.0, power_of_two(sizes))


def power_of_two(sizes: Any) -> Floats:
    return np.exp2(np.round(np.log2(sizes)))


def _evidence(program: Program, like: Floats | None) -> tuple[_Terms, int]:
    """The terms, and the number of columns."""
    host = program.host
    rows = Affine.stack([Affine.of_matrix(host.matrix), Affine.of(np.arange(host.size))])
    lower = np.concatenate([host.row_lower, host.lower])
    upper = np.concatenate([host.row_upper, host.upper])
    limits = np.nan_to_num([-lower, upper], posinf=0).max(axis=0)
    tables = [(rows + np.maximum(np.maximum(lower, -upper), 0), limits)]
    tables += map(_typical_rows, program.uncertain_rows)
    if host.cones is not None:
        tables += _cone_rows(host.cones)
    table = Affine.stack([part for part, _ in tables])
    is_bound = np.zeros(len(table), dtype=bool)
    is_bound[: len(rows)] = np.bincount(rows.rows, minlength=len(rows)) == 1
    parts = _linear_terms(table, np.concatenate([limit for _, limit in tables]), is_bound, host)
    height, width = len(table), host.size
    if host.cones is not None and (count := int(host.cones.rotated.sum())):
        parts += _products(height - 3 * count, width, count)
        height, width = height + count, width + 3 * count
    if like is not None:
        known = np.flatnonzero(_matters(like, table, is_bound, host) & ~host.integer)
        own, height = height + np.arange(len(known)), height + len(known)
        parts.append(_Terms.of(own, known, 1.0, _KNOWN_WEIGHT))
        parts.append(_Terms.of(own, _ONE, np.abs(like[known]), _KNOWN_WEIGHT, side=_DEMAND))
    return _Terms.join([*parts, *_cost_terms(host, height)]), width + 1


def _matters(x: Floats, table: Affine, is_bound: Mask, host: Host) -> Mask:
    """Which decisions have a visible share of the cost or of a row. Others are noise, or 1e-9."""
    terms, largest = np.abs(table.values * x[table.columns]), np.zeros(len(table))
    np.maximum.at(largest, table.rows, terms * ~host.integer[table.columns])
    visible = (terms > _VISIBLE * largest[table.rows]) & ~is_bound[table.rows]
    spent = np.abs(host.cost * x)
    if host.quadratic is not None:
        spent += host.quadratic.diagonal() * x**2
    return (spent > _VISIBLE * spent.max()) | np.isin(np.arange(len(x)), table.columns[visible])


def _typical_rows(chance: Chance) -> tuple[Affine, Floats]:
    """The chance rows at a sample of typical size, with their demands; and their limits."""
    typical = np.abs(chance.samples.typical[0]) + chance.ball.spread
    step = 1 + (chance.rows.rhs_matrix.nnz + chance.rows.term_matrix.nnz) // _MOST_CHANCE_ENTRIES
    if step > 1:
        chance = chance.take_rows(np.arange(0, chance.size, step))
    demands = np.maximum(-chance.rows.rhs_offset, 0) + np.abs(chance.rows.fixed) @ typical
    directions = chance.rows.entries
    sizes = np.abs(directions.values) * typical[directions.columns]
    terms = Affine.of_matrix(chance.rows.term_matrix) * totals(
        directions.rows, sizes, len(directions)
    )
    rows = Affine.of_matrix(chance.rows.rhs_matrix, demands) + terms.summed(
        chance.rows.term_row, chance.size
    )
    return rows, chance.rows.rhs_offset


def _cone_rows(cones: Cones) -> Iterator[tuple[Affine, Floats]]:
    """A row for each plain cone. Then, for those `‖v‖² <= u * w`, rows for all v, u and w."""
    rotated, owners, in_norm = cones.rotated, cones.owners, cones.in_norm
    entries = Affine.of_matrix(cones.matrix, np.abs(cones.offset) * in_norm)
    entries = entries.take(np.flatnonzero(in_norm | ~rotated[owners]))
    whole = entries.summed(owners[in_norm | ~rotated[owners]], len(rotated))
    yield whole.take(np.flatnonzero(~rotated)), np.abs(cones.offset[cones.starts[~rotated]])
    yield whole.take(np.flatnonzero(rotated)), np.zeros(rotated.sum())
    for matrix, offset in cones.factors:
        demands = np.where(np.diff(matrix.indptr) == 0, np.abs(offset), np.maximum(-offset, 0))
        yield Affine.of_matrix(matrix, demands), offset


def _linear_terms(table: Affine, limits: Floats, is_bound: Mask, host: Host) -> list[_Terms]:
    """The rows' entries, their demands, which are the table's constants, and their limits."""
    real = np.flatnonzero(table.values)
    rows, columns, sizes = table.rows[real], table.columns[real], np.abs(table.values[real])
    integer, largest = host.integer[columns], np.zeros(len(table))
    np.maximum.at(largest, rows, sizes * ~integer)
    weights = np.where(sizes > _NEGLIGIBLE * largest[rows], 1.0, _FAINT_WEIGHT)
    # An integer's size is known, so its entries are limits.
    weights[integer] = _LIMIT_WEIGHT
    loose = integer & (sizes > _LOOSE_LIMIT * largest[rows])
    sides = _LIMIT * (integer & (largest[rows] > 0))
    entries = _Terms.of(
        rows, np.where(integer, _ONE, columns), sizes, weights, side=sides, loose=loose
    )

    demanding = np.isfinite(table.offset) & (table.offset > 0)
    constants = np.where(demanding, table.offset, np.maximum(limits, 0))
    if loose.any():  # In `y >= 5 - M * (1 - on)`, it is the 5 that says how large y is.
        big_m = np.full(len(table), np.inf)
        np.minimum.at(big_m, rows[loose], sizes[loose])
        constants = np.minimum(np.abs(constants) % big_m, np.abs(big_m - np.abs(constants) % big_m))
    rows = np.flatnonzero(constants > 0)
    sizes, demanding, largest = constants[rows], demanding[rows], largest[rows]
    # A bound of 1e-9 keeps a decision off 0, and one of 1e20 stands for none.
    loose = sizes < np.where(is_bound[rows] & demanding, 1 / _LOOSE_LIMIT, _NEGLIGIBLE) * largest
    loose |= ~demanding & (sizes > _LOOSE_LIMIT * largest)
    # A cone's factor that is a mere number says nothing of how large the other two are.
    sides = np.where(demanding, _DEMAND, _LIMIT) * (largest > 0)
    weights = np.where(demanding, 1.0, _LIMIT_WEIGHT)
    return [entries, _Terms.of(rows, _ONE, sizes, weights, side=sides, loose=loose)]


def _products(first_row: int, first_column: int, count: int) -> list[_Terms]:
    """A column for each of the rotated cones' rows v, u and w, and a row that likens v² to uw."""
    own = np.arange(3 * count)
    v, u, w = np.split(first_column + own, 3)
    rows = first_row + 3 * count + np.arange(count)
    return [
        _Terms.of(first_row + own, first_column + own, 1.0, _CONE_WEIGHT),
        _Terms.of(rows, v, 1.0, _CONE_WEIGHT, partner=v),
        _Terms.of(rows, u, 1.0, _CONE_WEIGHT, partner=w),
    ]


def _cost_terms(host: Host, row: int) -> Iterator[_Terms]:
    used = np.flatnonzero(host.cost)
    columns = np.where(host.integer[used], _ONE, used)
    yield _Terms.of(np.full(len(used), row), columns, np.abs(host.cost[used]), _COST_WEIGHT)
    if host.quadratic is not None:
        curvature = host.quadratic.diagonal()
        used = np.flatnonzero(curvature > 0)
        columns = np.where(host.integer[used], _ONE, used)
        rows = np.full(len(used), row)
        yield _Terms.of(rows, columns, curvature[used], _COST_WEIGHT, partner=columns)


def _fit(terms: _Terms, weights: Floats, width: int, conflict: int) -> Floats:
    """The base-2 logarithm of each column's size."""
    logs = np.log2(terms.size)
    fitted = _least_squares(terms, logs, weights, width)
    for _ in range(_MOST_FITS - 1):
        levels = logs + fitted[terms.column] + fitted[terms.partner]
        largest = np.full(terms.row.max(initial=0) + 1, -np.inf)
        np.maximum.at(largest, terms.row, np.where(terms.side == 0, levels, -np.inf))
        # It is the largest demand that counts, and else the least limit: not their mean.
        missed = np.where(weights > 0, terms.side * (levels - largest[terms.row]), 0.0)
        conflicts = terms.side[missed > conflict]
        if not len(conflicts):
            break
        unmet = (terms.side == conflicts.max()) & (missed >= 0)
        met = (terms.side != 0) & ~unmet & (weights < _KNOWN_WEIGHT)
        if not met.any():
            break
        weights = np.where(met, np.minimum(weights, _FAINT_WEIGHT), weights)
        fitted = _least_squares(terms, logs, weights, width)
    return fitted


def _is_tied(terms: _Terms, width: int) -> Mask:
    """Which terms are in a row that a chain of shared columns links to a trusted constant."""
    tying = terms.weight > _COST_WEIGHT
    rows, columns = width + terms.row[tying], terms.column[tying]
    partners, varies = terms.partner[tying], columns != _ONE
    ends = np.concatenate([columns[varies], partners[partners != _ONE]])
    starts = np.concatenate([rows[varies], rows[partners != _ONE]])
    nodes = width + terms.row.max() + 1
    links = csr_array((np.ones(len(ends)), (starts, ends)), (nodes, nodes))
    _, labels = connected_components(links, directed=False)
    trusted = (terms.side != 0) & ~terms.loose
    return np.isin(labels[width + terms.row], labels[width + terms.row[trusted]])


def _least_squares(terms: _Terms, logs: Floats, weights: Floats, width: int) -> Floats:
    """The c that minimises `sum(weights * (logs + c[column] + c[partner] - r[row])**2)`, c[-1] = 0.

    By conjugate gradients on the normal equations, with r eliminated. They converge sooner with
    c[-1] left free: adding one number to every c changes nothing, so it is taken off at the end.
    """
    rows, columns, height = terms.row, terms.column % width, terms.row.max(initial=0) + 1
    products = np.flatnonzero(terms.partner != _ONE)
    partners = terms.partner[products]
    row_weight = np.maximum(totals(rows, weights, height), 1e-12)
    column_weight = totals(columns, weights, width) + totals(partners, weights[products], width)
    unseen, column_weight = column_weight == 0, np.maximum(column_weight, 1e-12)

    def pull(entries: Floats) -> Floats:
        forces = weights * (entries - (totals(rows, weights * entries, height) / row_weight)[rows])
        pulled = totals(columns, forces, width)
        if len(products):
            pulled += totals(partners, forces[products], width)
            pulled[_ONE] -= forces[products].sum()
        return pulled

    def levels(fitted: Floats) -> Floats:
        entries = fitted[columns]
        entries[products] += fitted[partners] - fitted[_ONE]
        return entries

    residual = -pull(logs)
    fitted, direction, previous = np.zeros(width), np.zeros(width), np.inf
    for _ in range(_MOST_SWEEPS):
        step = residual / column_weight
        if np.abs(step).max() < 1e-4:
            break
        product = float(residual @ step)
        direction, previous = step + product / previous * direction, product
        pulled = pull(levels(direction))
        length = product / (direction @ pulled)
        fitted, residual = fitted + length * direction, residual - length * pulled
    return np.where(unseen, 0.0, fitted - fitted[_ONE])
