"""What the symbols of a form stand for."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ccopt.cvxpy.forms import Forms, add
from ccopt.data.arrays import Ints
from ccopt.program import csr


class Symbols:
    """The indices of one side, decisions or coordinates: leaves' entries, and abbreviations.

    An abbreviation stands for a long sum, so that `cp.sum(xi)` can be repeated down a vector or
    multiplied by a decision at the cost of one entry. It is spelled out once, at the end.
    """

    def __init__(self, shift: int) -> None:
        self.leaves: list[Any] = []
        self._shift = shift
        self._count = 1  # Index 0 is the number 1.
        self._leaf_indices: list[Ints] = []
        self._definitions: list[tuple[Ints, Ints, Any]] = []

    def add_leaf(self, leaf: Any) -> Ints:
        """The symbols of a new leaf's entries."""
        self.leaves.append(leaf)
        self._leaf_indices.append(self._allocate(leaf.size))
        return self._leaf_indices[-1] << self._shift

    def abbreviate(self, form: Forms) -> Forms:
        """The same functions, each as a constant plus one new symbol."""
        rows, varying = form.rows, form.symbols != 0
        indices = self._allocate(form.size)
        self._definitions.append(
            (indices[rows[varying]], form.symbols[varying] >> self._shift, form.values[varying])
        )
        constants = Forms.of_entries(
            rows[~varying], form.symbols[~varying], form.values[~varying], form.size
        )
        return add([Forms.of_symbols(indices << self._shift), constants])

    def meanings(self, entries: csr_array | None = None) -> csr_array:
        """Row i is what index i + 1 stands for, in terms of the leaves' entries laid end to end.

        `entries` gives those in terms of other columns.
        """
        indices = np.concatenate([np.zeros(0, dtype=np.intp), *self._leaf_indices])
        if entries is None:
            entries = csr.identity(len(indices))
        if not self._definitions:
            return entries
        starts = entries.indptr[indices.searchsorted(np.arange(self._count + 1))]
        total = step = csr.compressed(entries.data, entries.indices, starts, entries.shape[1])
        rows, columns, values = map(np.concatenate, zip(*self._definitions, strict=True))
        definitions = csr.of_entries(values, rows, columns, (self._count, self._count))
        while (step := definitions @ step).nnz:  # Abbreviations may hold earlier ones.
            total = total + step
        return csr.rows_between(total, 1, self._count)

    def coefficients(self, form: Forms) -> csr_array:
        """A form of this side's symbols alone, without constants, over the leaves' entries."""
        columns, shape = (form.symbols >> self._shift) - 1, (form.size, self._count - 1)
        matrix = csr.of_entries(form.values, form.rows, columns, shape)
        return (matrix @ self.meanings()).sorted_indices() if self._definitions else matrix

    def _allocate(self, count: int) -> Ints:
        self._count += count
        return np.arange(self._count - count, self._count)
