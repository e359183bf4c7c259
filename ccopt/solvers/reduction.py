"""Presolve, for a solver that has none: a smaller and sparser model with the same optimum.

An interior point factors the whole model at each step, so it pays for whatever is there: gains that
an equality fixes at 0, the column that stands for each term of a sum of squares, norms that nothing
uses any more, and running sums written out in full. Each step here gives the smaller model, and its
postsolve: a function that takes a solution back, duals included.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.data.tolerances import ROUNDING_TOL
from ccopt.program.affine import Affine, totals
from ccopt.program.host import Host
from ccopt.program.program import Duals

Answer = tuple[Floats | None, Duals]  # Without a point, the duals prove infeasibility.
Restore = Callable[[Floats | None, Duals], Answer]

_MOST_PASSES = 6  # Over rows that fix a column, each of which may leave other such rows.
_LONGEST_DEFINITION = 64  # Its square goes into the quadratic cost.
_SMALLEST_PIVOT = 1e-3  # Relative to its row.


def reduced(host: Host) -> tuple[Host, Restore]:
    restores: list[Restore] = []
    for step in (_without_unused_cones, _without_determined_columns, _sparsified):
        if (found := step(host)) is not None:
            host, restores = found[0], [found[1], *restores]

    def restore(x: Floats | None, duals: Duals) -> Answer:
        for back in restores:
            x, duals = back(x, duals)
        return x, duals

    return host, restore


def _without_unused_cones(host: Host) -> tuple[Host, Restore] | None:
    """Drops each `column >= ‖v‖` whose column is free to rise, and is used nowhere else."""
    if (cones := host.cones) is None or cones.kinds is not None:
        return None
    matrix, starts = cones.matrix, cones.starts
    own = np.flatnonzero(np.diff(matrix.indptr)[starts] == 1)
    heads, factors = (part[matrix.indptr[starts[own]]] for part in (matrix.indices, matrix.data))
    uses = sum(_column_counts(m, host.size) for m in (matrix, host.matrix, host.quadratic))
    is_unused = (factors > 0) & ((uses == 1) & (host.cost == 0) & (host.upper == np.inf))[heads]
    if not is_unused.any():
        return None
    own, heads, factors = own[is_unused], heads[is_unused], factors[is_unused]
    kept = ~np.isin(np.arange(len(starts)), own)
    lower, upper = host.lower.copy(), host.upper.copy()
    lower[heads] = upper[heads] = np.maximum(lower[heads], 0.0)

    def restore(x: Floats | None, duals: Duals) -> Answer:
        multipliers = np.zeros(len(cones.offset))
        multipliers[np.repeat(kept, cones.sizes)] = duals.cones
        if x is not None:
            has, needs = cones.sides(x)
            x[heads] += np.maximum(needs - has, 0)[own] / factors
        return x, replace(duals, cones=multipliers)

    return replace(host, lower=lower, upper=upper, cones=cones.take(kept)), restore


def _without_determined_columns(host: Host) -> tuple[Host, Restore] | None:
    """Substitutes the columns that are fixed, and the free ones that only one equality holds."""
    entries, cones = Affine.of_matrix(host.matrix), host.cones
    shift, is_live, pivots = _fixed_columns(host, entries)
    activities = entries.at(shift)
    live = is_live[entries.columns]
    counts = np.bincount(entries.rows[live], minlength=len(entries))
    noise = ROUNDING_TOL * (host.absolute_matrix @ np.abs(shift))
    is_kept = (
        (counts > 0) | (activities < host.row_lower - noise) | (activities > host.row_upper + noise)
    )
    pivots.append(last := _definitions(host, entries, live, counts))
    rows, columns, factors = entries.rows[last], entries.columns[last], entries.values[last]
    is_live[columns], is_kept[rows] = False, False
    if is_live.all() or not is_live.any():
        return None

    # The old columns are `basis @ new + shift`.
    shift[columns] = (host.row_lower - activities)[rows] / factors
    kept, places = np.flatnonzero(is_live), np.cumsum(is_live) - 1
    defined = Affine.of_matrix(host.matrix, 0.0, rows) * (-1 / factors)
    used = is_live[defined.columns]
    at = np.r_[kept, columns[defined.rows[used]]], places[np.r_[kept, defined.columns[used]]]
    basis = csr_array((np.r_[np.ones(len(kept)), defined.values[used]], at), (host.size, len(kept)))
    quadratic = None if host.quadratic is None else csr_array(basis.T @ (host.quadratic @ basis))
    smaller = Host(
        host.gradient(shift) @ basis,
        host.lower[kept],
        host.upper[kept],
        host.integer[kept],
        host.matrix[is_kept] @ basis,
        (host.row_lower - activities)[is_kept],
        (host.row_upper - activities)[is_kept],
        host.objective(shift),
        quadratic,
        cones
        and replace(cones, matrix=cones.matrix @ basis, offset=cones.offset + cones.matrix @ shift),
    )

    def restore(x: Floats | None, duals: Duals) -> Answer:
        x = None if x is None else basis @ x + shift
        multipliers, bounds = np.zeros(len(entries)), np.zeros(host.size)
        multipliers[is_kept], bounds[kept] = duals.rows, duals.bounds
        slope = np.zeros(host.size) if x is None else host.gradient(x)
        if cones is not None:
            slope = slope - duals.cones @ cones.matrix
        for own in reversed(pivots):  # Each such row takes up the reduced cost of its column.
            left = slope - multipliers @ host.matrix
            multipliers[entries.rows[own]] = left[entries.columns[own]] / entries.values[own]
        is_fixed = host.lower == host.upper
        bounds[is_fixed] = (slope - multipliers @ host.matrix)[is_fixed]
        return x, Duals(multipliers, bounds, duals.cones)

    return smaller, restore


def _fixed_columns(host: Host, entries: Affine) -> tuple[Floats, Mask, list[Ints]]:
    """The fixed columns' values, a mask of the other columns, and the entries that fixed them."""
    is_live, is_equality = host.lower != host.upper, host.row_lower == host.row_upper
    x, pivots = np.where(is_live, 0.0, host.lower), []
    for _ in range(_MOST_PASSES):
        live = np.flatnonzero(is_live[entries.columns] & is_equality[entries.rows])
        own = live[np.bincount(entries.rows[live])[entries.rows[live]] == 1]
        columns, firsts = np.unique(entries.columns[own], return_index=True)
        own = own[firsts]
        values = (host.row_lower - entries.at(x))[entries.rows[own]] / entries.values[own]
        fits = (host.lower[columns] <= values) & (values <= host.upper[columns])
        if not fits.any():
            break
        x[columns[fits]], is_live[columns[fits]] = values[fits], False
        pivots.append(own[fits])
    return x, is_live, pivots


def _definitions(host: Host, entries: Affine, live: Mask, counts: Ints) -> Ints:
    """Free column singletons: at most one entry of each equality, in no other row or cone."""
    uses = _column_counts(host.matrix, host.size)
    uses += 2 * _column_counts(host.cones and host.cones.matrix, host.size)
    is_free = (uses == 1) & (host.lower == -np.inf) & (host.upper == np.inf)
    own = np.flatnonzero(live & is_free[entries.columns])
    rows, sizes = entries.rows[own], np.zeros(len(entries))
    np.maximum.at(sizes, entries.rows, np.abs(entries.values))
    is_good = (host.row_lower == host.row_upper)[rows]
    is_good &= np.abs(entries.values[own]) >= _SMALLEST_PIVOT * sizes[rows]
    # A column of a sum of squares is in the cost alone. Any other would spread its products.
    products = _column_counts(host.quadratic, host.size)[entries.columns[own]]
    is_good &= (products == 0) | ((products == 1) & (counts[rows] <= _LONGEST_DEFINITION))
    return own[is_good][np.unique(rows[is_good], return_index=True)[1]]


def _sparsified(host: Host) -> tuple[Host, Restore] | None:
    """Subtracts from each equality the next shorter one that begins alike, if most of it cancels.

    That turns running sums into recursions.
    """
    matrix, count = host.matrix, len(host.row_lower)
    matrix.sort_indices()
    lengths = np.diff(matrix.indptr)
    rows = np.flatnonzero((host.row_lower == host.row_upper) & (lengths > 3))
    firsts = matrix.indices[matrix.indptr[rows]]
    order = np.lexsort((lengths[rows], firsts))
    is_alike = firsts[order][1:] == firsts[order][:-1]
    rows, before = rows[order][1:][is_alike], rows[order][:-1][is_alike]
    if not len(rows):
        return None
    ratios = matrix.data[matrix.indptr[rows]] / matrix.data[matrix.indptr[before]]
    whole = matrix[rows]
    change = whole - sparse.diags_array(ratios) @ matrix[before]
    change = change.multiply(abs(change) > ROUNDING_TOL * abs(whole)).tocsr()
    good = (2 * np.diff(change.indptr) <= lengths[rows]) & (np.abs(np.log2(np.abs(ratios))) < 4)
    if not good.any():
        return None
    rows, before, ratios = rows[good], before[good], ratios[good]
    places = np.arange(count)
    places[rows] = count + np.flatnonzero(good)
    lower, upper = host.row_lower.copy(), host.row_upper.copy()
    lower[rows] = upper[rows] = lower[rows] - ratios * lower[before]
    sparser = sparse.vstack([matrix, change], format="csr")[places]

    def restore(x: Floats | None, duals: Duals) -> Answer:
        return x, replace(duals, rows=duals.rows - totals(before, ratios * duals.rows[rows], count))

    return replace(host, matrix=sparser, row_lower=lower, row_upper=upper), restore


def _column_counts(matrix: csr_array | None, size: int) -> Ints:
    return np.bincount(np.zeros(0, np.intp) if matrix is None else matrix.indices, minlength=size)
