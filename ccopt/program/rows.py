"""Rows that are affine in the decisions and in the uncertainty, kept in factored form."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack

from ccopt.data.arrays import Floats, Ints
from ccopt.geometry.sparse_rows import SparseRows, as_csr
from ccopt.program import csr
from ccopt.program.affine import Affine, are_equal, spans, totals
from ccopt.program.bilinear import distinct_rows, factor


@dataclass(frozen=True, eq=False)
class UncertainRows:
    """K rows `a_k(x) @ ξ <= b_k(x)` over N decisions and d coordinates.

        a_k(x) = fixed[k] + sum of (term_matrix[τ] @ x) * directions[term_direction[τ]]
                            over the terms τ with term_row[τ] == k
        b_k(x) = rhs_matrix[k] @ x + rhs_offset[k]

    So `(F @ alpha)[k] * sum(ξ)` is one term, however many coordinates ξ has. Terms are sorted by
    row, and each has a nonzero coefficient and a nonzero direction.
    """

    names: Sequence[str]
    fixed: Floats  # K × d. Where nearly all of a(x) is 0, this and a(x) are `SparseRows`.
    directions: csr_array  # m × d
    term_row: Ints
    term_direction: Ints
    term_matrix: csr_array  # terms × N
    rhs_matrix: csr_array  # K × N
    rhs_offset: Floats

    @property
    def width(self) -> int:
        return int(self.rhs_matrix.shape[1])

    @property
    def are_constant(self) -> bool:
        """Whether no a_k depends on the decision."""
        return len(self.term_row) == 0

    @cached_property
    def term_starts(self) -> Ints:
        """Row k owns the terms from `term_starts[k]` up to `term_starts[k + 1]`."""
        return np.searchsorted(self.term_row, np.arange(len(self.fixed) + 1))

    @cached_property
    def term_counts(self) -> Ints:
        return self.term_starts[1:] - self.term_starts[:-1]

    @cached_property
    def rays(self) -> tuple[Ints, Ints]:
        """The rows `z(x) * (u @ ξ) <= b(x)` without a fixed part, and each u among `directions`."""
        rays = np.flatnonzero((self.term_counts == 1) & ~self.fixed.any(axis=1))
        return rays, self.term_direction[self.term_starts[rays]]

    @cached_property
    def columns(self) -> Ints:
        """The decisions that the rows mention, some of them more than once."""
        return np.concatenate([self.term_matrix.indices, self.rhs_matrix.indices])

    @cached_property
    def entries(self) -> Affine:
        """Each term's direction."""
        return Affine.of_matrix(self.directions, 0.0, self.term_direction)

    @cached_property
    def forms(self) -> tuple[csr_array, Ints, Floats]:
        """Distinct functions of x; and which of them each term has, and times what."""
        return distinct_rows(self.term_matrix.copy())

    @cached_property
    def twins(self) -> tuple[Ints, Floats]:
        """For each row, the first whose a(x) is proportional to its own, and their ratio."""
        if len(self.fixed) == 1:
            return np.zeros(1, dtype=np.intp), np.ones(1)
        forms, kinds, sizes = self.forms
        keys, columns = np.unique(self.term_direction * forms.shape[0] + kinds, return_inverse=True)
        whole = csr.compressed(sizes.copy(), columns, self.term_starts.copy(), len(keys))
        if self.fixed.any(axis=1).any():
            whole = hstack([whole, as_csr(self.fixed)], format="csr")
        _, kinds, sizes = distinct_rows(whole)
        firsts = np.unique(kinds, return_index=True)[1][kinds]
        return firsts, sizes / sizes[firsts]

    @cached_property
    def reference(self) -> Floats:
        """The size of each entry of a(x) where every decision is of size 1."""
        if self.are_constant:
            return np.abs(self.fixed)
        matrix = self.term_matrix
        return self.largest(np.maximum.reduceat(np.abs(matrix.data), matrix.indptr[:-1]))

    def largest(self, factors: Floats) -> Floats:
        """A bound on each entry of a(x), given one on each term's coefficient."""
        sizes = np.abs(self.entries.values) * factors[self.entries.rows]
        return np.abs(self.fixed) + self._summed(sizes)

    def at(self, x: Floats) -> tuple[Floats, Floats]:
        """a(x) and b(x). Entries of x beyond the program's own decisions are ignored."""
        x, A = x[: self.width], self.fixed
        if not self.are_constant:
            A = A + self._summed(self.entries.values * (self.term_matrix @ x)[self.entries.rows])
        return A, self.rhs_matrix @ x + self.rhs_offset

    def rhs_sizes(self, x: Floats) -> Floats:
        rhs = self._rhs
        return totals(rhs.rows, np.abs(rhs.values * x[rhs.columns]), len(rhs))

    def has_same_coefficients(self, other: "UncertainRows") -> bool:
        """Whether the two differ at most in `rhs_offset`."""
        parts = ("fixed", "directions", "term_row", "term_direction", "term_matrix", "rhs_matrix")
        return all(are_equal(getattr(self, part), getattr(other, part)) for part in parts)

    def take(self, rows: Ints) -> "UncertainRows":
        """The given rows alone, which must be in increasing order."""
        terms = np.flatnonzero(np.isin(self.term_row, rows))
        return UncertainRows(
            [self.names[k] for k in rows],
            self.fixed[rows],
            self.directions,
            np.searchsorted(rows, self.term_row[terms]),
            self.term_direction[terms],
            csr.take(self.term_matrix, terms),
            csr.take(self.rhs_matrix, rows),
            self.rhs_offset[rows],
        )

    def in_units(self, sizes: Floats) -> "UncertainRows":
        """The rows over x / sizes."""
        terms, rhs = csr.scaled(self.term_matrix, sizes), csr.scaled(self.rhs_matrix, sizes)
        return replace(self, term_matrix=terms, rhs_matrix=rhs)

    def times(self, weight: float) -> "UncertainRows":
        rows = self.in_units(np.full(self.width, weight))
        return replace(rows, fixed=weight * self.fixed, rhs_offset=weight * self.rhs_offset)

    def widened(self, width: int) -> "UncertainRows":
        """The same rows over more columns."""
        terms, rhs = (
            csr.widened(m, max(width, self.width)) for m in (self.term_matrix, self.rhs_matrix)
        )
        return replace(self, term_matrix=terms, rhs_matrix=rhs)

    def plus_columns(self, columns: Ints, factors: Any = 1.0) -> "UncertainRows":
        """The rows with `factors[k] * x[columns[k]]` added to each b_k."""
        rows = self.widened(columns.max() + 1)
        sums = self._rhs + Affine.of(columns, factors)
        return replace(rows, rhs_matrix=csr.of_affine(sums, rows.width))

    def combined(self, weights: csr_array, names: Sequence[str]) -> "UncertainRows":
        """One row for each row of `weights`: that weighted sum of these."""
        mixing = Affine.of_matrix(weights)
        owners, terms = spans(self.term_starts, mixing.columns)
        products = Affine.of_matrix(self.term_matrix, 0, terms) * mixing.values[owners]
        row, direction = mixing.rows[owners], self.term_direction[terms]
        entries = row[products.rows], direction[products.rows], products.columns, products.values
        new, rhs = factor(*entries, self.directions, self.width), weights @ self.rhs_matrix
        rhs.sort_indices()
        bilinear = new.directions, new.row, new.direction, new.matrix
        return UncertainRows(names, weights @ self.fixed, *bilinear, rhs, weights @ self.rhs_offset)

    def coefficients(self) -> tuple[csr_array, Floats]:
        """The matrix and offset that give every entry of a(x), in C order."""
        entries, shape = self.entries, (self.fixed.size, len(self.term_row))
        matrix = (
            csr.of_entries(entries.values, self._places, entries.rows, shape) @ self.term_matrix
        )
        matrix.eliminate_zeros()
        return matrix, self.fixed.ravel()

    def along(self, axes: Floats) -> "UncertainRows":
        """The rows over ζ, where ξ = axes @ ζ."""
        return replace(self, fixed=self.fixed @ axes, directions=csr_array(self.directions @ axes))

    def about(self, origin: Floats) -> "UncertainRows":
        """The rows over ξ - origin."""
        features = (self.directions @ origin)[self.term_direction]
        shape = len(self.fixed), len(features)
        by_row = csr_array((features, np.arange(len(features)), self.term_starts), shape)
        matrix = self.rhs_matrix - by_row @ self.term_matrix
        return replace(self, rhs_matrix=matrix, rhs_offset=self.rhs_offset - self.fixed @ origin)

    @cached_property
    def _rhs(self) -> Affine:
        return Affine.of_matrix(self.rhs_matrix)

    @cached_property
    def _places(self) -> Ints:
        return self.term_row[self.entries.rows] * self.fixed.shape[1] + self.entries.columns

    def _summed(self, entries: Floats) -> Floats:
        """One number per entry of the terms' directions, added up in the shape of a(x)."""
        if isinstance(self.fixed, SparseRows):
            places = np.divmod(self._places, self.fixed.shape[1])
            return SparseRows(csr_array((entries, places), self.fixed.shape))
        return totals(self._places, entries, self.fixed.size).reshape(self.fixed.shape)
