"""Products of decisions and uncertainty, gathered into few terms."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats, Ints
from ccopt.data.tolerances import ROUNDING_TOL
from ccopt.program import csr


@dataclass(frozen=True, eq=False)
class BilinearTerms:
    """Term τ adds `(matrix[τ] @ x) * (directions[direction[τ]] @ ξ)` to row `row[τ]`."""

    row: Ints  # Sorted.
    direction: Ints
    matrix: csr_array
    directions: csr_array

    def without_zeros(self) -> "BilinearTerms":
        self.matrix.eliminate_zeros()
        live = (csr.lengths(self.matrix) > 0) & (csr.lengths(self.directions)[self.direction] > 0)
        if live.all():
            return self
        kept = np.flatnonzero(live)
        return BilinearTerms(
            self.row[kept], self.direction[kept], csr.take(self.matrix, kept), self.directions
        )


def factor(
    row: Ints, direction: Ints, column: Ints, value: Floats, directions: csr_array, width: int
) -> BilinearTerms:
    """Gather the products `value * x[column] * (directions[direction] @ ξ)` of each row.

    Terms of a row merge where their directions or their coefficients are proportional, so
    `y * ξ[0] + y * ξ[1] + ...` comes out as one term. `width` is the length of x.
    """
    if len(row) == 0:
        none = np.zeros(0, dtype=np.intp)
        return BilinearTerms(none, none, csr.empty(0, width), csr.empty(0, directions.shape[1]))
    directions, classes, sizes = distinct_rows(directions)
    count = directions.shape[0]
    pairs, term = np.unique(row * count + classes[direction], return_inverse=True)
    matrix = csr.of_entries(value * sizes[direction], term, column, (len(pairs), width))
    terms = BilinearTerms(pairs // count, pairs % count, matrix, directions).without_zeros()
    return _merge_directions(terms) if (terms.row[1:] == terms.row[:-1]).any() else terms


def _merge_directions(terms: BilinearTerms) -> BilinearTerms:
    """Add up the directions of terms that share a row and have proportional coefficients."""
    leaders, classes, sizes = _proportional(terms.matrix, terms.row)
    if len(leaders) == len(classes):
        return terms
    shape = (len(leaders), terms.directions.shape[0])
    sums = csr.of_entries(sizes, classes, terms.direction, shape) @ terms.directions
    directions, direction, lengths = distinct_rows(sums)
    matrix = csr.scaled(csr.take(terms.matrix, leaders), None, sizes[leaders] / lengths)
    return BilinearTerms(terms.row[leaders], direction, matrix, directions).without_zeros()


def distinct_rows(matrix: csr_array) -> tuple[csr_array, Ints, Floats]:
    """Rows of largest entry 1, such that `matrix[i] == sizes[i] * rows[classes[i]]`."""
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    leaders, classes, sizes = _proportional(matrix, np.zeros(matrix.shape[0], dtype=np.intp))
    return csr.scaled(csr.take(matrix, leaders), None, sizes[leaders]), classes, sizes


def _proportional(matrix: csr_array, group: Ints) -> tuple[Ints, Ints, Floats]:
    """Classes of proportional rows within each group: their first rows, each row's class and size.

    A hash proposes the classes, and a comparison entry by entry confirms them.
    """
    count, lengths, starts = matrix.shape[0], csr.lengths(matrix), matrix.indptr[:-1]
    owner = np.arange(count).repeat(lengths)
    sizes, heads = np.ones(count), starts[lengths > 0]
    largest = np.maximum.reduceat(np.abs(matrix.data), heads)
    sizes[lengths > 0] = np.copysign(largest, matrix.data[heads])
    entries = matrix.data / sizes[owner]
    hashes = np.bincount(owner, entries * np.sin(matrix.indices + 1.0), count).round(11)

    order = np.lexsort((hashes, lengths, group))
    keys = np.array((hashes, lengths, group))[:, order]
    opens = np.concatenate([[True], (keys[:, 1:] != keys[:, :-1]).any(axis=0)])
    leader = np.empty(count, dtype=np.intp)
    leader[order] = order[opens][opens.cumsum() - 1]

    twin = np.arange(matrix.nnz) + (starts[leader] - starts)[owner]
    differs = np.abs(entries - entries[twin]) > ROUNDING_TOL * np.abs(entries)
    strays = owner[differs | (matrix.indices != matrix.indices[twin])]
    leader[strays] = strays
    leads = leader == np.arange(count)
    return leads.nonzero()[0], (leads.cumsum() - 1)[leader], sizes
