"""Many rows over many coordinates, of which each row sees few, as in `ξ <= x`.

SciPy's sparse arrays differ from NumPy's in ways that fail silently. This type answers exactly as
the dense matrix would. It stays sparse under the operations that keep zeros, and any other gets the
dense matrix, which costs only time and memory.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy import sparse
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats, Ints

_FEWEST_ENTRIES, _SHORTEST_SIDE, _DENSITY = 2**16, 64, 1 / 16  # Else dense arrays are quicker.


class SparseRows(NDArrayOperatorsMixin):
    """A sparse matrix that answers NumPy's functions and operators as a dense one would."""

    ndim = 2

    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix if isinstance(matrix, csr_array) else csr_array(matrix)
        self._matrix.sum_duplicates()
        self.shape: tuple[int, int] = self._matrix.shape
        self.size = self.shape[0] * self.shape[1]

    def __len__(self) -> int:
        return self.shape[0]

    def tocsr(self, copy: bool = False) -> csr_array:
        return self._matrix.copy() if copy else self._matrix

    def toarray(self) -> Floats:
        return np.asarray(self._matrix.toarray())

    def __array__(self, dtype: Any = None, copy: Any = None) -> Floats:
        return np.asarray(self.toarray(), dtype=dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self.toarray(), name)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int | np.integer):
            return self._matrix[[index]].toarray()[0]
        if isinstance(index, slice) or (not isinstance(index, tuple) and np.ndim(index) == 1):
            return SparseRows(self._matrix[index])
        if isinstance(index, tuple) and len(index) == 2:
            rows, columns = index
            if isinstance(rows, slice) and (isinstance(columns, slice) or np.ndim(columns) == 1):
                return SparseRows(self._matrix[rows, columns])
            if np.ndim(rows) == 1 and isinstance(columns, int):
                return self._matrix[rows][:, [columns]].toarray()[:, 0]
            if np.ndim(rows) == 1 and np.shape(rows) == np.shape(columns):
                return self._matrix[rows, columns] if len(rows) else self._matrix.data[:0]
        return self.toarray()[index]

    @property
    def T(self) -> "SparseRows":
        return SparseRows(self._matrix.T)

    def any(self, axis: int | None = None) -> Any:
        return self._count_nonzero(axis) > 0

    def sum(self, axis: int | None = None) -> Any:
        return self._matrix.sum(axis=axis)

    def max(self, axis: int | None = None, initial: float = -np.inf) -> Any:
        if 0 in self.shape:
            return np.zeros(self.shape).max(axis=axis, initial=initial)
        most = self._matrix.max(axis=axis)
        return np.maximum(most if axis is None else most.toarray(), initial)

    def argmax(self, axis: int) -> Ints:
        return np.asarray(self._matrix.argmax(axis=axis)) if self.size else np.zeros(0, np.intp)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(out, SparseRows) for out in options.get("out", ())):
            del options["out"]  # It never changes: `A *= 2` makes another.
        if method == "__call__" and not options:
            found = _product(*inputs) if ufunc is np.matmul else self._entrywise(ufunc, inputs)
            if found is not None:
                return found
        return getattr(ufunc, method)(*map(_dense, inputs), **options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.count_nonzero and len(args) == 1 and set(options) <= {"axis"}:
            return self._count_nonzero(options.get("axis"))
        if function is np.vstack and not options and all(a.ndim == 2 for a in args[0]):
            return SparseRows(sparse.vstack(list(map(as_csr, args[0])), format="csr"))
        if function is np.column_stack:
            parts = [a if a.ndim == 2 else a[:, None] for a in args[0]]
            return SparseRows(sparse.hstack(list(map(as_csr, parts)), format="csr"))
        return function(*map(_dense, args), **{k: _dense(v) for k, v in options.items()})

    def _count_nonzero(self, axis: int | None) -> Any:
        return self._with((self._matrix.data != 0).astype(np.intp)).sum(axis)

    def _with(self, data: Any) -> "SparseRows":
        return SparseRows(csr_array((data, self._matrix.indices, self._matrix.indptr), self.shape))

    def _entrywise(self, ufunc: np.ufunc, inputs: tuple[Any, ...]) -> "SparseRows | None":
        """None unless the result is 0 wherever the sparse inputs are."""
        shapes = [getattr(a, "shape", ()) for a in inputs]
        if ufunc.signature or np.broadcast_shapes(*shapes) != self.shape:
            return None
        own = [a for a in inputs if isinstance(a, SparseRows)]
        zeros = (a._matrix.dtype.type(0) if isinstance(a, SparseRows) else a for a in inputs)
        with np.errstate(all="ignore"):
            if ufunc.nout > 1 or any(a.shape != self.shape for a in own) or np.any(ufunc(*zeros)):
                return None
        both = self if len(own) == 1 else SparseRows(sum(a._matrix.astype(bool) for a in own))
        rows = np.repeat(np.arange(len(self)), np.diff(both._matrix.indptr))
        places = rows, both._matrix.indices

        def entries(a: Any) -> Any:
            if a is both:
                return a._matrix.data
            if isinstance(a, SparseRows):
                return a[places]
            return a if np.ndim(a) == 0 else np.broadcast_to(a, self.shape)[places]

        return both._with(ufunc(*map(entries, inputs)))


def is_sparse_enough(shape: tuple[int, int], count: int) -> bool:
    """Whether a matrix with this many nonzeros should be `SparseRows`."""
    size = shape[0] * shape[1]
    return size >= _FEWEST_ENTRIES and min(shape) >= _SHORTEST_SIDE and count <= _DENSITY * size


def of_entries(rows: Ints, columns: Ints, values: Floats, shape: tuple[int, int], like: Any) -> Any:
    """The matrix in which these entries add up, in the form of `like`."""
    if isinstance(like, SparseRows):
        return SparseRows(csr_array((values, (rows, columns)), shape))
    sums = np.bincount(rows * shape[1] + columns, values, shape[0] * shape[1])
    return np.asarray(sums, dtype=float).reshape(shape)


def in_form(matrix: csr_array, like: Any) -> Any:
    """The matrix as `SparseRows` if `like` is, and else dense."""
    return SparseRows(matrix) if isinstance(like, SparseRows) else matrix.toarray()


def as_csr(A: Any) -> csr_array:
    return A.tocsr() if isinstance(A, SparseRows) else csr_array(A)


def row_products(A: Any, points: Any, which: Ints | None = None) -> Floats:
    """Each row of A times its own point: that in its place, or else `points[which]`."""
    if isinstance(A, np.ndarray) and isinstance(points, np.ndarray):
        return np.asarray(np.einsum("ij,ij->i", A, points if which is None else points[which]))
    entries = as_csr(A).tocoo()
    factors = points[entries.row if which is None else which[entries.row], entries.col]
    return np.asarray(np.bincount(entries.row, entries.data * factors, A.shape[0]), dtype=float)


def entry_sums(A: Any, function: Callable[[Floats, Any], Floats]) -> Floats:
    """For each row, the sum of `function(entry, column)`, which must be 0 where the entry is."""
    if not isinstance(A, SparseRows):
        return np.asarray(function(A, slice(None)).sum(axis=1))
    entries = A.tocsr().tocoo()
    return np.asarray(np.bincount(entries.row, function(entries.data, entries.col), len(A)), float)


def packed(A: Any) -> tuple[Ints, Floats]:
    """The columns and values of each row's nonzeros, largest first, padded with zeros."""
    width = max(int(np.count_nonzero(A, axis=1).max(initial=0)), 1)
    if not isinstance(A, SparseRows):
        columns = np.argsort(-np.abs(A), axis=1)[:, :width]
        return columns, np.take_along_axis(A, columns, axis=1)
    entries = A.tocsr().tocoo()
    order = np.lexsort((-np.abs(entries.data), entries.row))
    ranks = np.arange(len(order)) - A.tocsr().indptr[entries.row]
    order, places = order[ranks < width], (entries.row[ranks < width], ranks[ranks < width])
    columns, values = np.zeros((len(A), width), dtype=np.intp), np.zeros((len(A), width))
    columns[places], values[places] = entries.col[order], entries.data[order]
    return columns, values


def masked_points(A: Any, rows: Ints, points: Floats, which: Ints) -> Any:
    """`points[which]`, each with only the coordinates that its row of the sparse A holds."""
    entries = A.tocsr()[rows].tocoo()
    values = points[which[entries.row], entries.col]
    return of_entries(entries.row, entries.col, values, entries.shape, like=A)


def group_sums(groups: Ints, weights: Floats, points: Any) -> Any:
    """The weighted sum of each group's sparse points. `groups` is sorted, and skips no number."""
    shape = groups.max(initial=-1) + 1, len(groups)
    return SparseRows(csr_array((weights, (groups, np.arange(len(groups)))), shape)) @ points


def _product(left: Any, right: Any) -> Any:
    if all(isinstance(a, SparseRows) for a in (left, right)):
        return SparseRows(left.tocsr() @ right.tocsr())
    if np.ndim(right if isinstance(left, SparseRows) else left) not in (1, 2):
        return None
    return left.tocsr() @ right if isinstance(left, SparseRows) else left @ right.tocsr()


def _dense(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_dense, value))
    return value.toarray() if isinstance(value, SparseRows) else value
