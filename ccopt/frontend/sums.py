"""A long sum of maxima, regrouped so that no two maxima share a coordinate where that can be.

Its worst mean is then exact in more cases: see `RiskMeasure.is_exact`.
"""

import itertools
import math
from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from ccopt.data.arrays import Ints
from ccopt.program import csr
from ccopt.program.affine import Affine
from ccopt.program.bilinear import factor
from ccopt.program.rows import UncertainRows

MERGED_PIECES = 64  # A sum of maxima becomes one maximum if that has at most this many pieces.


def regrouped(rows: UncertainRows, maxima: Ints) -> tuple[UncertainRows, Ints]:
    """The pieces, and the maximum of each. Maximum 0 is the affine part, which is row 0."""
    starts = np.flatnonzero(np.diff(maxima, prepend=-1))
    maximum, coordinate = np.nonzero(np.logical_or.reduceat(rows.reference > 0, starts)[1:])
    nodes = len(starts) - 1 + rows.fixed.shape[1]
    ends = maximum, len(starts) - 1 + coordinate
    links = csr.of_entries(np.ones(len(maximum)), *ends, (nodes, nodes))
    group_of, owners = np.split(connected_components(links, directed=False)[1], [len(starts) - 1])
    members: list[list[range]] = [[] for _ in range(group_of.max() + 1)]
    for group, span in zip(group_of, itertools.pairwise([*starts[1:], len(maxima)]), strict=True):
        members[group].append(range(*span))
    if max(math.prod(map(len, spans)) for spans in members) > MERGED_PIECES:
        return rows, maxima
    # Each group takes the affine part on its own coordinates, and the first takes the rest too.
    whole = _with_shares(rows, np.where(owners < len(members), owners, 0), len(members))
    lists = [
        list(itertools.product([len(maxima) + group if group else 0], *spans))
        for group, spans in enumerate(members)
    ]
    pieces = list(itertools.chain(*lists))
    columns, firsts = np.concatenate(pieces), np.cumsum([0, *map(len, pieces)])
    mixing = csr.compressed(np.ones(len(columns)), columns, firsts, len(whole.fixed))
    maxima = np.arange(len(lists)).repeat(list(map(len, lists)))
    return whole.combined(mixing, [rows.names[0]] * len(pieces)), maxima


def _with_shares(rows: UncertainRows, owners: Ints, count: int) -> UncertainRows:
    """`count` more rows. Coordinate j of row 0 moves to the one numbered `owners[j]`, unless 0."""
    (size, dimension), (matrix, _) = rows.fixed.shape, rows.coefficients()
    targets = np.where(owners > 0, size + owners, 0)
    fixed = np.pad(rows.fixed, ((0, count), (0, 0)))
    fixed[0], fixed[targets, np.arange(dimension)] = 0.0, rows.fixed[0]
    entries = Affine.of_matrix(matrix)
    row, coordinate = np.divmod(entries.rows, dimension)
    row, units = np.where(row, row, targets[coordinate]), csr.identity(dimension)
    terms = factor(row, coordinate, entries.columns, entries.values, units, rows.width)
    return replace(
        rows,
        fixed=fixed,
        directions=terms.directions,
        term_row=terms.row,
        term_direction=terms.direction,
        term_matrix=terms.matrix,
        rhs_matrix=csr.stack([rows.rhs_matrix, csr.empty(count, rows.width)]),
        rhs_offset=np.pad(rows.rhs_offset, (0, count)),
    )
