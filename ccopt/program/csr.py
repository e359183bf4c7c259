"""Steps on compressed rows, each of which builds one SciPy array.

SciPy's own indexing and stacking build several, and cost up to 200 µs whatever the size. Reading a
model takes dozens of such steps, which together would take longer than solving a small one.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats, Ints
from ccopt.program.affine import Affine, spans, totals


def compressed(values: Floats, columns: Ints, starts: Ints, width: int) -> csr_array:
    """Row i has the entries from `starts[i]` up to `starts[i + 1]`. The arrays are not copied."""
    return csr_array((values, columns, starts), (len(starts) - 1, width))


def of_entries(values: Floats, rows: Ints, columns: Ints, shape: tuple[int, int]) -> csr_array:
    """Entries at the same place add up."""
    order = rows.astype(np.min_scalar_type(shape[0])).argsort(kind="stable")  # Often by radix.
    starts = rows[order].searchsorted(np.arange(shape[0] + 1))
    matrix = compressed(values[order], columns[order], starts, shape[1])
    matrix.sum_duplicates()
    return matrix


def of_affine(rows: Affine, width: int) -> csr_array:
    """The functions' coefficients, without zeros."""
    starts, columns, values = rows.compressed(width)
    return compressed(values, columns, starts, width)


def empty(height: int, width: int) -> csr_array:
    return compressed(np.zeros(0), np.zeros(0, np.intp), np.zeros(height + 1, np.intp), width)


def selection(columns: Ints, width: int) -> csr_array:
    """The matrix that takes x to `x[columns]`."""
    return compressed(np.ones(len(columns)), columns.copy(), np.arange(len(columns) + 1), width)


def identity(size: int) -> csr_array:
    return selection(np.arange(size), size)


def lengths(matrix: csr_array) -> Ints:
    """How many entries each row has."""
    return matrix.indptr[1:] - matrix.indptr[:-1]


def take(matrix: csr_array, rows: Ints) -> csr_array:
    """`matrix[rows]`."""
    owners, entries = spans(matrix.indptr, rows)
    starts = owners.searchsorted(np.arange(len(rows) + 1))
    return compressed(matrix.data[entries], matrix.indices[entries], starts, matrix.shape[1])


def rows_between(matrix: csr_array, start: int, stop: int) -> csr_array:
    """`matrix[start:stop]`."""
    starts = matrix.indptr[start : stop + 1]
    values, columns = (part[starts[0] : starts[-1]] for part in (matrix.data, matrix.indices))
    return compressed(values.copy(), columns.copy(), starts - starts[0], matrix.shape[1])


def split_columns(matrix: csr_array, place: int) -> tuple[csr_array, csr_array]:
    """`matrix[:, :place]` and `matrix[:, place:]`."""

    def part(kept: Ints, first: int, width: int) -> csr_array:
        columns, starts = matrix.indices[kept] - first, kept.searchsorted(matrix.indptr)
        return compressed(matrix.data[kept], columns, starts, width)

    is_left = matrix.indices < place
    left, right = is_left.nonzero()[0], (~is_left).nonzero()[0]
    return part(left, 0, place), part(right, place, matrix.shape[1] - place)


def stack(matrices: Sequence[csr_array]) -> csr_array:
    """One below the other, as wide as the widest."""
    firsts = accumulate((len(matrix.data) for matrix in matrices), initial=0)
    ends = (m.indptr[1:] + np.intp(first) for m, first in zip(matrices, firsts, strict=False))
    return compressed(
        np.concatenate([matrix.data for matrix in matrices]),
        np.concatenate([matrix.indices for matrix in matrices]),
        np.concatenate([[0], *ends]),
        max(matrix.shape[1] for matrix in matrices),
    )


def with_identity(matrix: csr_array, count: int) -> csr_array:
    """With `count` more rows, each of which is one more column."""
    width = matrix.shape[1]
    return stack([matrix, selection(width + np.arange(count), width + count)]) if count else matrix


def widened(matrix: csr_array, width: int) -> csr_array:
    """With columns of zeros added."""
    return compressed(matrix.data, matrix.indices, matrix.indptr, width)


def scaled(matrix: csr_array, columns: Floats | None, rows: Floats | None = None) -> csr_array:
    """The matrix with its columns multiplied, and its rows divided, by these."""
    matrix.sort_indices()  # The two share their indices, which SciPy may sort in place later.
    values = matrix.data * (1.0 if columns is None else columns[matrix.indices])
    if rows is not None:
        values /= rows.repeat(lengths(matrix))
    return compressed(values, matrix.indices, matrix.indptr, matrix.shape[1])


def row_sum(matrix: csr_array, weights: Floats) -> Floats:
    """`weights @ matrix`."""
    return totals(matrix.indices, matrix.data * weights.repeat(lengths(matrix)), matrix.shape[1])


def absolute(matrix: csr_array) -> csr_array:
    """It shares the indices, so it is only for reading."""
    matrix.sum_duplicates()
    return compressed(np.abs(matrix.data), matrix.indices, matrix.indptr, matrix.shape[1])
