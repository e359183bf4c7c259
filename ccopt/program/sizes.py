"""Guess how large each decision will be, from the numbers in the model.

This is Curtis and Reid's scaling, with the constants as one more column: the terms of a row should
be alike, in the least squares of their logarithms. Terms may be products, so that a square is sized
as a square. A change of units then changes the guess in the same way, and the solver sees the same
numbers.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from ccopt.data.arrays import Floats, Mask
from ccopt.program.affine import Affine, totals
from ccopt.program.chance import Chance
from ccopt.program.cone_kinds import Curved, Means, SecondOrder
from ccopt.program.cones import curved_cones, second_order
from ccopt.program.host import Host
from ccopt.program.program import Program
from ccopt.program.size_fit import DEMAND, FAINT_WEIGHT, KNOWN_WEIGHT, LIMIT, ONE, Terms, fit_sizes

# Weights of the evidence. A demand, which 0 does not meet, has weight 1, as has an ordinary term.
_CONE_WEIGHT = 4.0
_LIMIT_WEIGHT = 0.05  # It may be far from tight.
_LOGARITHM_WEIGHT = 0.01  # A logarithm's argument may be anything, but is often near 1.
_COST_WEIGHT = 0.003  # A penalty is dear because it is not used.

_LOOSE_LIMIT = 1e4  # Looks like a stand-in for infinity. Relative to the row's largest entry.
_NEGLIGIBLE = 1e-13  # Likewise: looks like rounding in whatever computed the row.
_VISIBLE = 1e-5  # A term's share of the largest beside it.
_FINEST = 1 / 32  # Likewise, the least at which a column of an exponential or such cone is sized.
# A demand or a limit is missed if its row is off by this power of two. On a curve, that is squared.
_LINEAR_CONFLICT, _CURVED_CONFLICT = 10, 2
_MOST_CHANCE_ENTRIES = 100_000
_MANY_ENTRIES, _LONG_ROW, _HALVINGS = 100_000, 16, 6


def column_sizes(program: Program, like: Floats | None = None) -> Floats:
    """A power of two for each decision. Those that matter in `like` take their size from it."""
    host = program.host
    terms, width = _evidence(program, like)
    weights = terms.weight
    if terms.loose.any():  # Such a number counts only where no other gives the row a size.
        weights = np.where(terms.loose & (like is not None or _is_tied(terms, width)), 0.0, weights)
    logs = fit_sizes(
        terms, weights, width, _LINEAR_CONFLICT if host.is_linear else _CURVED_CONFLICT
    )
    sizes = np.exp2(logs[: host.size])
    extent = np.maximum(np.abs(host.lower), np.abs(host.upper))
    sizes = np.where(extent > 0, np.minimum(sizes, extent), sizes)
    return np.where(host.integer, 1.0, power_of_two(sizes))


def power_of_two(sizes: Any) -> Floats:
    return np.exp2(np.round(np.log2(sizes)))


def _evidence(program: Program, like: Floats | None) -> tuple[Terms, int]:
    """The terms, and the number of columns."""
    host = program.host
    rows = Affine.stack([Affine.of_matrix(host.matrix), Affine.of(np.arange(host.size))])
    lower = np.concatenate([host.row_lower, host.lower])
    upper = np.concatenate([host.row_upper, host.upper])
    limits = np.maximum(*(np.where(end < np.inf, end, 0.0) for end in (-lower, upper)))
    tables = [(rows + np.maximum(np.maximum(lower, -upper), 0), limits)]
    tables += map(_typical_rows, program.uncertain_rows)
    if (plain := second_order(host.cones)) is not None:
        tables += _cone_rows(plain)
    table = Affine.stack([part for part, _ in tables])
    is_bound = np.zeros(len(table), dtype=bool)
    is_bound[: len(rows)] = np.bincount(rows.rows, minlength=len(rows)) == 1
    parts = _linear_terms(
        _thinned(table), np.concatenate([limit for _, limit in tables]), is_bound, host
    )
    height, width = len(table), host.size
    if plain is not None and (count := int(plain.rotated.sum())):
        v, u, w = np.arange(3 * count).reshape(3, count)
        parts.append(
            Terms.of(
                np.arange(height - 3 * count, height),
                width + np.arange(3 * count),
                1.0,
                _CONE_WEIGHT,
            )
        )
        parts += _products(Means(v, u, w, np.full(count, 0.5)), height, width, _CONE_WEIGHT)
        height, width = height + count, width + 3 * count
    for group in curved_cones(host.cones):
        parts += _curved_terms(group, host, height, width)
        height, width = (
            max(height, *(p.row.max(initial=0) + 1 for p in parts)),
            width + len(group.offset),
        )
    if like is not None:
        like = _known_sizes(program, like, table, is_bound)
        known = np.flatnonzero((like > 0) & ~host.integer)
        own, height = height + np.arange(len(known)), height + len(known)
        parts.append(Terms.of(own, known, 1.0, KNOWN_WEIGHT))
        parts.append(Terms.of(own, ONE, like[known], KNOWN_WEIGHT, side=DEMAND))
    return Terms.join([*parts, *_cost_terms(host, height)]), width + 1


def resolved(program: Program, x: Floats) -> Floats:
    """x with the sizes that its cones give it.

    A logarithm that is 1e-12 is still of size 1, and an exponential that was rounded to 0 is not 0.
    """
    if not (groups := curved_cones(program.host.cones)):
        return x
    least, needed = np.full(len(x), np.inf), np.zeros(len(x))
    for group in groups:
        rows = Affine.of_matrix(group.matrix, rows=group.means.v)
        means = group.means.at(entries := group.at(x))[rows.rows]
        np.minimum.at(least, rows.columns, _FINEST * means / np.maximum(np.abs(rows.values), 1))
        single = np.flatnonzero((np.diff(group.matrix.indptr) == 1) & (group.offset == 0))
        rows = Affine.of_matrix(group.matrix, rows=single)
        np.maximum.at(needed, rows.columns, group.needs(entries)[single] / np.abs(rows.values))
    x = np.where(x == 0, needed, x)
    for chance in program.uncertain_rows:
        least[chance.rows.columns] = 0
    return np.where(np.isfinite(least) & (np.abs(x) < least), least, x)


def _known_sizes(program: Program, x: Floats, table: Affine, is_bound: Mask) -> Floats:
    """Of the decisions with a visible share of the cost or a row. Others are noise, or 1e-9."""
    host, x = program.host, np.abs(resolved(program, x))
    terms, largest = np.abs(table.values * x[table.columns]), np.zeros(len(table))
    np.maximum.at(largest, table.rows, terms * ~host.integer[table.columns])
    in_row = ~is_bound[table.rows]
    visible = (terms > _VISIBLE * largest[table.rows]) & in_row
    spent = np.abs(host.cost * x)
    if host.quadratic is not None:
        spent += host.quadratic.diagonal() * x**2
    matters = (spent > _VISIBLE * spent.max()) | np.isin(np.arange(len(x)), table.columns[visible])
    if not (groups := curved_cones(host.cones)):
        return x * matters
    # Of thousands of scenarios some are always near 0, and would not be at the next decision.
    in_cone = np.isin(np.arange(len(x)), np.concatenate([group.matrix.indices for group in groups]))
    shares = np.where(spent > 0, spent / max(spent.max(), 1e-300), 0.0)
    np.maximum.at(shares, table.columns[visible], terms[visible] / largest[table.rows[visible]])
    is_alone = (spent == 0) & ~np.isin(np.arange(len(x)), table.columns[in_row])
    raised = x * np.where(
        matters & in_cone, np.maximum(_FINEST / np.maximum(shares, _VISIBLE), 1), 1
    )
    return np.asarray(raised * (matters | (in_cone & is_alone)))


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
    # Computed factors have whole rows of rounding, which only their columns show up.
    sizes, largest = np.abs(rows.values), np.zeros(chance.rows.width)
    np.maximum.at(largest, rows.columns, sizes)
    values = np.where(sizes < _NEGLIGIBLE * largest[rows.columns], 0.0, rows.values)
    return replace(rows, values=values), chance.rows.rhs_offset


def _cone_rows(cones: SecondOrder) -> Iterator[tuple[Affine, Floats]]:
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


def _thinned(table: Affine) -> Affine:
    """A large table with only the leading entries of its long rows, and some of every column.

    Those decide a row's size. Distribution factors trail off over ten orders of magnitude.
    """
    counts = np.bincount(table.rows)
    if counts[counts > _LONG_ROW].sum() <= _MANY_ENTRIES:
        return table
    kept = np.flatnonzero(table.values)
    logs = np.log2(np.abs(table.values[kept]))
    for _ in range(_HALVINGS):
        rows = table.rows[kept]
        counts = np.bincount(rows)
        means = np.where(counts > _LONG_ROW, totals(rows, logs, 0) / np.maximum(counts, 1), -np.inf)
        leading = logs >= means[rows] - 1e-6
        kept, logs = kept[leading], logs[leading]
    is_lost = np.bincount(table.columns[kept], minlength=table.columns.max() + 1) == 0
    kept = np.r_[kept, np.flatnonzero(is_lost[table.columns])]
    return Affine(table.rows[kept], table.columns[kept], table.values[kept], table.offset)


def _linear_terms(table: Affine, limits: Floats, is_bound: Mask, host: Host) -> list[Terms]:
    """The rows' entries, their demands, which are the table's constants, and their limits."""
    real = np.flatnonzero(table.values)
    rows, columns, sizes = table.rows[real], table.columns[real], np.abs(table.values[real])
    integer, largest = host.integer[columns], np.zeros(len(table))
    np.maximum.at(largest, rows, sizes * ~integer)
    weights = np.where(sizes > _NEGLIGIBLE * largest[rows], 1.0, FAINT_WEIGHT)
    # An integer's size is known, so its entries are limits.
    weights[integer] = _LIMIT_WEIGHT
    loose = integer & (sizes > _LOOSE_LIMIT * largest[rows])
    sides = LIMIT * (integer & (largest[rows] > 0))
    entries = Terms.of(
        rows, np.where(integer, ONE, columns), sizes, weights, side=sides, loose=loose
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
    sides = np.where(demanding, DEMAND, LIMIT) * (largest > 0)
    weights = np.where(demanding, 1.0, _LIMIT_WEIGHT)
    return [entries, Terms.of(rows, ONE, sizes, weights, side=sides, loose=loose)]


def _curved_terms(group: Curved, host: Host, first_row: int, first_column: int) -> list[Terms]:
    """A row and a column for each row of the cones, and rows that liken those to their means."""
    matrix, means, own = group.matrix, group.means, np.arange(len(group.offset))
    is_number, is_mean = np.diff(matrix.indptr) == 0, np.isin(own, means.v)
    demands = np.where(is_number | is_mean, np.abs(group.offset), np.maximum(-group.offset, 0))
    rows = Affine.of_matrix(matrix, demands)
    # A thousand scenarios over the same decisions say no more of their size than one does.
    crowds = np.ones(len(own))
    np.maximum.at(crowds, rows.rows, np.bincount(rows.columns, minlength=host.size)[rows.columns])
    parts = _linear_terms(rows, group.offset, np.zeros(len(own), dtype=bool), host)
    parts.append(Terms.of(own, first_column + own, 1.0, _CONE_WEIGHT))
    parts = [replace(p, row=first_row + p.row, weight=p.weight / crowds[p.row]) for p in parts]
    is_zero = is_number & (group.offset == 0)
    weights = np.where(is_zero[means.v] | is_zero[means.u] | is_zero[means.w], 0.0, 1.0)
    first_row += len(own)
    parts += _products(means, first_row, first_column, weights)
    if not group.is_even:
        near = replace(means, v=np.setdiff1d(own, [means.v, means.u]))
        parts += _products(
            near, first_row + len(weights), first_column, _LOGARITHM_WEIGHT / crowds[near.v]
        )
    return parts


def _products(means: Means, first_row: int, first_column: int, weight: Any) -> list[Terms]:
    """A row for each mean, that likens v**(1 + k) to u * w**k, with k at most 1."""
    v, share = first_column + means.v, np.maximum(means.share, 1 - means.share)
    u, w = first_column + np.where(means.share >= 0.5, [means.u, means.w], [means.w, means.u])
    rows, power = first_row + np.arange(len(v)), 1 / share - 1
    return [
        Terms.of(rows, v, 1.0, weight, partner=v, power=power),
        Terms.of(rows, u, 1.0, weight, partner=w, power=power),
    ]


def _cost_terms(host: Host, row: int) -> Iterator[Terms]:
    used = np.flatnonzero(host.cost)
    columns = np.where(host.integer[used], ONE, used)
    yield Terms.of(np.full(len(used), row), columns, np.abs(host.cost[used]), _COST_WEIGHT)
    if host.quadratic is not None:
        curvature = host.quadratic.diagonal()
        used = np.flatnonzero(curvature > 0)
        columns = np.where(host.integer[used], ONE, used)
        rows = np.full(len(used), row)
        yield Terms.of(rows, columns, curvature[used], _COST_WEIGHT, partner=columns)


def _is_tied(terms: Terms, width: int) -> Mask:
    """Which terms are in a row that a chain of shared columns links to a trusted constant."""
    tying = terms.weight > _COST_WEIGHT
    rows, columns = width + terms.row[tying], terms.column[tying]
    partners, varies = terms.partner[tying], columns != ONE
    ends = np.concatenate([columns[varies], partners[partners != ONE]])
    starts = np.concatenate([rows[varies], rows[partners != ONE]])
    nodes = width + terms.row.max() + 1
    links = csr_array((np.ones(len(ends)), (starts, ends)), (nodes, nodes))
    _, labels = connected_components(links, directed=False)
    trusted = (terms.side != 0) & ~terms.loose
    return np.isin(labels[width + terms.row], labels[width + terms.row[trusted]])
