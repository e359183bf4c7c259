"""Vectors of affine functions of a working model's columns.

A step on SciPy's sparse arrays can cost more than a hot-started solve of a small model. These keep
bare triplets until a block of rows is complete.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats, Ints


@dataclass(frozen=True, eq=False, slots=True)
class Affine:
    """`offset[i] + sum(values[j] * x[columns[j]] for j with rows[j] == i)`."""

    rows: Ints
    columns: Ints
    values: Floats
    offset: Floats

    @staticmethod
    def of(columns: Ints, factors: Any = 1.0) -> "Affine":
        """One function per column: that column times its factor."""
        count = len(columns)
        return Affine(np.arange(count), columns, np.zeros(count) + factors, np.zeros(count))

    @staticmethod
    def of_matrix(matrix: csr_array, offset: Any = 0.0, rows: Ints | None = None) -> "Affine":
        """`(matrix @ x)[rows] + offset`."""
        starts, columns, values = matrix.indptr, matrix.indices, matrix.data
        if rows is None:
            rows = np.arange(len(starts) - 1)
            owners, values = rows.repeat(starts[1:] - starts[:-1]), values.copy()
        else:
            owners, entries = spans(starts, rows)
            columns, values = columns[entries], values[entries]
        return Affine(owners, columns.astype(np.intp), values, np.zeros(len(rows)) + offset)

    @staticmethod
    def stack(parts: Sequence["Affine"]) -> "Affine":
        starts = accumulate(map(len, parts), initial=0)
        return Affine(
            np.concatenate([part.rows + start for part, start in zip(parts, starts, strict=False)]),
            np.concatenate([part.columns for part in parts]),
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.offset for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.offset)

    def __add__(self, other: Any) -> "Affine":
        if not isinstance(other, Affine):
            return Affine(self.rows, self.columns, self.values, self.offset + other)
        return Affine(
            np.concatenate([self.rows, other.rows]),
            np.concatenate([self.columns, other.columns]),
            np.concatenate([self.values, other.values]),
            self.offset + other.offset,
        )

    def __sub__(self, other: Any) -> "Affine":
        return self + other * -1.0

    def __mul__(self, factors: Any) -> "Affine":
        each = factors[self.rows] if isinstance(factors, np.ndarray) else factors
        return Affine(self.rows, self.columns, self.values * each, self.offset * factors)

    def summed(self, into: Ints | None = None, count: int = 1) -> "Affine":
        """`count` sums, with function i added to sum `into[i]`. By default, the one total."""
        into = np.zeros(len(self), dtype=np.intp) if into is None else into
        offset = totals(into, self.offset, count)
        return Affine(into[self.rows], self.columns, self.values, offset)

    def take(self, rows: Ints) -> "Affine":
        """The given functions, none of them twice."""
        places = np.full(len(self), -1)
        places[rows] = np.arange(len(rows))
        kept = places[self.rows] >= 0
        return Affine(
            places[self.rows[kept]], self.columns[kept], self.values[kept], self.offset[rows]
        )

    def at(self, x: Floats) -> Floats:
        return self.offset + totals(self.rows, self.values * x[self.columns], len(self))

    def compressed(self, width: int) -> tuple[Ints, Ints, Floats]:
        """Row starts, columns and values, with repeats added up and zeros left out."""
        places = self.rows * width + self.columns
        order = places.argsort(kind="stable")
        places, values = places[order], self.values[order]
        repeated = places[1:] == places[:-1]
        if repeated.any():
            firsts = np.concatenate([[0], np.flatnonzero(~repeated) + 1])
            places, values = places[firsts], np.add.reduceat(values, firsts)
        kept = values != 0
        places = places[kept]
        return places.searchsorted(np.arange(len(self) + 1) * width), places % width, values[kept]


@dataclass(frozen=True, eq=False, slots=True)
class Slots:
    """Functions of one column each, `factor * x[column] + offset`: cheap to index and repeat."""

    column: Ints
    factor: Floats
    offset: Floats

    @staticmethod
    def of(columns: Ints) -> "Slots":
        return Slots(columns, np.ones(len(columns)), np.zeros(len(columns)))

    @staticmethod
    def constant(values: Floats) -> "Slots":
        return Slots(np.zeros(len(values), dtype=np.intp), np.zeros(len(values)), values.copy())

    @staticmethod
    def stack(parts: Sequence["Slots"]) -> "Slots":
        return Slots(
            np.concatenate([part.column for part in parts]),
            np.concatenate([part.factor for part in parts]),
            np.concatenate([part.offset for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.column)

    def __getitem__(self, index: Any) -> "Slots":
        return Slots(self.column[index], self.factor[index], self.offset[index])

    def __setitem__(self, index: Any, slots: "Slots") -> None:
        self.column[index], self.factor[index] = slots.column, slots.factor
        self.offset[index] = slots.offset

    def __mul__(self, factors: Floats) -> "Slots":
        return Slots(self.column, self.factor * factors, self.offset * factors)

    def affine(self, factors: Any = 1.0) -> Affine:
        rows = np.arange(len(self))
        return Affine(rows, self.column, self.factor * factors, self.offset * factors)

    def at(self, x: Floats) -> Floats:
        return self.factor * x[self.column] + self.offset


def are_equal(first: Any, second: Any) -> bool:
    """Whether two arrays or sparse matrices, either of which may be None, are stored alike."""
    if first is second or first is None or second is None:
        return first is second
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return type(first) is type(second) and np.array_equal(first, second)
    first, second = first.tocsr(), second.tocsr()
    parts = ("data", "indices", "indptr")
    return first.shape == second.shape and all(
        np.array_equal(getattr(first, part), getattr(second, part)) for part in parts
    )


def totals(places: Ints, values: Floats, count: int) -> Floats:
    """The sum of the values at each of `count` places."""
    return np.asarray(np.bincount(places, values, count), dtype=float)


def spans(starts: Ints, chosen: Ints) -> tuple[Ints, Ints]:
    """Per index from `starts[c]` up to `starts[c + 1]`: c's place in `chosen`, and itself."""
    firsts = starts[chosen]
    counts = starts[chosen + 1] - firsts
    owners = np.arange(len(chosen)).repeat(counts)
    return owners, np.arange(len(owners)) + (firsts - counts.cumsum() + counts)[owners]
