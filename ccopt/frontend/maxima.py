"""Maxima of uncertain terms, spelled out as affine rows.

A front end reads `abs`, `max` and the like as stand-in decisions, which come after the program's
columns. It reads the pieces of each as further rows, which may hold other stand-ins.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.data.errors import ModelError
from ccopt.frontend.names import piece_names
from ccopt.frontend.sums import MERGED_PIECES, regrouped
from ccopt.program import csr
from ccopt.program.affine import Affine, spans, totals
from ccopt.program.chance import Grouping
from ccopt.program.rows import UncertainRows

MOST_PIECES = 4096  # Of one row.

# Each piece as a weighted sum of the rows that were read, and the first piece of each maximum.
Pieces = tuple[csr_array, Ints]


class Maxima:
    """Rows that hold stand-ins, with the pieces that each stand-in is the maximum of.

    Args:
        rows: First the written rows, and then the pieces.
        owners: The stand-in that each piece belongs to, counted from 0.
        titles: Each stand-in's expression, for messages.
        name: Of the constraint or term.
        squared: The stand-ins that are the sum of their pieces' squares, and not their maximum.
    """

    def __init__(
        self,
        rows: UncertainRows,
        owners: Ints,
        titles: Sequence[str],
        name: str,
        squared: Mask | None = None,
    ) -> None:
        self._titles, self._name, self._names = titles, name, rows.names
        self._squared = np.zeros(len(titles), dtype=bool) if squared is None else squared
        self._count, width = len(rows.fixed) - len(owners), rows.width - len(titles)
        rhs, self._weights = csr.split_columns(rows.rhs_matrix, width)
        self._weights.data *= -1
        self._weights.sum_duplicates()
        self._weights.eliminate_zeros()
        order = np.argsort(owners, kind="stable")
        self._members = self._count + order
        self._firsts = owners[order].searchsorted(np.arange(len(titles) + 1))
        terms, multiplied = csr.split_columns(rows.term_matrix, width)
        if multiplied.nnz:
            raise self._not_convex(multiplied.indices[0], "is multiplied by an uncertain term")
        self._rows = replace(rows, term_matrix=terms, rhs_matrix=rhs)

    def as_rows(self) -> tuple[UncertainRows, Grouping]:
        """Affine rows that all hold iff the written ones do, and the written row of each."""
        rows = np.arange(self._count)
        mixing, starts = self._spelled(rows, csr.take(self._weights, rows))
        written = Grouping(rows.repeat(np.diff(starts)), self._names[: self._count])
        return self._rows.combined(mixing, piece_names(written)), written

    def as_sum(self) -> tuple[UncertainRows, Ints]:
        """The one written row, but for its `squares`, as pieces and the maximum of each."""
        owners, weights = self._summands(squared=False)
        mixing, starts = self._maxima(owners)
        counts = np.diff(starts)
        merged = (
            len(owners)
            if len(owners) == 1 or np.log(counts).sum() <= math.log(MERGED_PIECES + 0.5)
            else 0
        )
        ends = np.array([0, merged])
        joined = csr.compressed(weights[:merged], owners[:merged], ends, self._size)
        first, _ = self._spelled(np.zeros(1, np.intp), joined)
        others = csr.scaled(mixing, None, 1 / weights.repeat(counts))
        mixing = csr.stack([first, csr.rows_between(others, starts[merged], starts[-1])])
        maxima = np.arange(len(owners) - merged + 1).repeat([first.shape[0], *counts[merged:]])
        rows = self._rows.combined(mixing, [self._name] * len(maxima))
        return regrouped(rows, maxima) if maxima[-1] else (rows, maxima)

    def squares(self) -> UncertainRows | None:
        """The rows whose squares add to the one written row, if there are any."""
        owners, weights = self._summands(squared=True)
        places, members = spans(self._firsts, owners)
        rows, count = self._members[members], len(members)
        if not count:
            return None
        if (inner := csr.take(self._weights, rows)).nnz:
            raise ModelError(
                f"{self._name} squares {self._titles[inner.indices[0]]}, but only what is affine "
                "in the uncertainty can be squared. Leave out the square, or the maximum."
            )
        scaling = np.sqrt(weights)[places], rows, np.arange(count + 1)
        mixing = csr.compressed(*scaling, len(self._rows.fixed))
        return self._rows.combined(mixing, [self._name] * count)

    @property
    def _size(self) -> int:
        return len(self._titles)

    def _summands(self, *, squared: bool) -> tuple[Ints, Floats]:
        weights = csr.rows_between(self._weights, 0, 1)
        self._check_signs(weights)
        chosen = self._squared[weights.indices] == squared
        return weights.indices[chosen], weights.data[chosen]

    def _maxima(self, owners: Ints) -> Pieces:
        if (squares := owners[self._squared[owners]]).size:
            row = self._weights[:, squares[:1]].nonzero()[0][0]
            is_named = row < self._count and self._names[row] != self._name
            raise ModelError(
                f"{self._names[row] if is_named else 'A maximum'} of {self._name} holds "
                f"{self._titles[squares[0]]}, but a "
                "square of the uncertainty can only be a summand of an Expectation. Use `abs`, the "
                "1-norm or the inf-norm in its place."
            )
        places, members = spans(self._firsts, owners)
        rows = self._members[members]
        mixing, starts = self._spelled(rows, csr.take(self._weights, rows))
        return mixing, starts[places.searchsorted(np.arange(len(owners) + 1))]

    def _spelled(self, rows: Ints, weights: csr_array) -> Pieces:
        """A sum of maxima is the maximum over every choice of one piece from each."""
        count = len(self._rows.fixed)
        if not weights.nnz:
            return csr.selection(rows, count), np.arange(len(rows) + 1)
        self._check_signs(weights)
        owners, which = np.unique(weights.indices, return_inverse=True)
        inner, firsts = self._maxima(owners)
        counts, summands = np.diff(firsts)[which], np.diff(weights.indptr)
        of_entry, logs = np.arange(len(rows)).repeat(summands), np.log(counts)
        total = totals(of_entry, logs, len(rows))
        if (excess := (summands > 1) & (total > math.log(MOST_PIECES + 0.5))).any():
            row = rows[excess][0]
            place = self._names[row] if row < self._count else "A maximum"
            raise ModelError(
                f"{place} of {self._name} sums {summands[excess][0]} maxima of the uncertainty, "
                f"which make more than {MOST_PIECES} affine rows. Bound each by a DecisionRule in "
                "a ChanceConstraint, and sum those."
            )
        # A piece's number within its row spells its choices, as digits of mixed radix.
        before = np.cumsum(logs) - logs
        strides = np.rint(np.exp(before - before[weights.indptr[of_entry]])).astype(np.intp)
        sizes = np.rint(np.exp(total)).astype(np.intp)
        starts, of_piece = np.append(0, sizes.cumsum()), np.arange(len(rows)).repeat(sizes)
        pieces, entries = spans(weights.indptr, of_piece)
        digits = (pieces - starts[of_piece[pieces]]) // strides[entries] % counts[entries]
        chosen = Affine.of_matrix(inner, 0, firsts[which[entries]] + digits) * weights.data[entries]
        sums = Affine.of(rows[of_piece]) + chosen.summed(pieces, len(of_piece))
        return csr.of_affine(sums, count), starts

    def _check_signs(self, weights: csr_array) -> None:
        if (wrong := weights.indices[weights.data < 0]).size:
            raise self._not_convex(wrong[0], "has the wrong sign")

    def _not_convex(self, owner: int, fault: str) -> ModelError:
        return ModelError(
            f"{self._name} is not convex in the uncertainty: {self._titles[owner]} {fault}. A "
            "maximum, an absolute value or a square may only be added to a loss or to a row's "
            "smaller side, and a minimum only subtracted. For a gain, minimise its negative. "
            "Where one of several rows must hold, choose it with binaries."
        )
