"""Maxima of uncertain terms, spelled out as affine rows.

A front end reads `abs`, `max` and the like as stand-in decisions, which come after the program's
columns. It reads the pieces of each as further rows, which may hold other stand-ins.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from scipy import sparse

from ccopt.data.arrays import Ints
from ccopt.data.errors import ModelError
from ccopt.program.chance import Grouping
from ccopt.program.rows import UncertainRows

MOST_PIECES = 4096  # Of one row.
_MERGED_PIECES = 64  # A sum with no more is written as one maximum, which is always exact.

Piece = dict[int, float]  # The weight of each read row in a sum of them.


class Maxima:
    """
    Args:
        rows: First the written rows, and then the pieces.
        owners: The stand-in that each piece belongs to, counted from 0.
        titles: Each stand-in's expression, for messages.
        name: Of the constraint or term.
    """

    def __init__(self, rows: UncertainRows, owners: Ints, titles: Sequence[str], name: str) -> None:
        self._titles, self._name, self._names = titles, name, rows.names
        self._count, width = len(rows.fixed) - len(owners), rows.width - len(titles)
        self._weights = -rows.rhs_matrix[:, width:]
        self._members: list[list[int]] = [[] for _ in titles]
        for row, owner in enumerate(owners.tolist(), self._count):
            self._members[owner].append(row)
        self._pieces = cache(self._find_pieces)
        multiplied = rows.term_matrix[:, width:].tocoo()
        if multiplied.nnz:
            raise self._not_convex(multiplied.col[0], "is multiplied by an uncertain term")
        terms, rhs = rows.term_matrix[:, :width], rows.rhs_matrix[:, :width]
        self._rows = replace(rows, term_matrix=terms, rhs_matrix=rhs)

    def as_rows(self) -> tuple[UncertainRows, Grouping]:
        """Affine rows that all hold iff the written ones do, and the written row of each."""
        lists = [self._spelled(row) for row in range(self._count)]
        names = [
            name if len(pieces) == 1 else f"{name} (piece {number})"
            for name, pieces in zip(self._names, lists, strict=False)
            for number in range(1, len(pieces) + 1)
        ]
        rows, of_row = self._combined(lists, names)
        return rows, Grouping(of_row, self._names[: self._count])

    def as_sum(self) -> tuple[UncertainRows, Ints]:
        """The one written row as a sum of maxima: their pieces, and the maximum of each."""
        lists = self._summands(0)
        if math.prod(map(len, lists)) <= _MERGED_PIECES or len(lists) <= 2:
            lists = [self._summed(lists, 0)]
        else:  # The affine part joins the first maximum.
            lists = [self._summed(lists[:2], 0), *lists[2:]]
        return self._combined(lists, [self._name] * sum(map(len, lists)))

    def _summands(self, row: int) -> list[list[Piece]]:
        span = slice(*self._weights.indptr[row : row + 2])
        summands = [[{row: 1.0}]]
        for owner, weight in zip(
            self._weights.indices[span], self._weights.data[span], strict=True
        ):
            if weight < 0:
                raise self._not_convex(owner, "has the wrong sign")
            summands.append(
                [{k: weight * w for k, w in piece.items()} for piece in self._pieces(int(owner))]
            )
        return summands

    def _find_pieces(self, owner: int) -> list[Piece]:
        return [piece for row in self._members[owner] for piece in self._spelled(row)]

    def _spelled(self, row: int) -> list[Piece]:
        return self._summed(self._summands(row), row)

    def _summed(self, summands: list[list[Piece]], row: int) -> list[Piece]:
        """A sum of maxima is the maximum over every choice of one piece from each."""
        if math.prod(map(len, summands)) > max(MOST_PIECES, *map(len, summands)):
            place = self._names[row] if row < self._count else "A maximum"
            raise ModelError(
                f"{place} of {self._name} sums {len(summands) - 1} maxima of the uncertainty, "
                f"which make more than {MOST_PIECES} affine rows. Bound each by a DecisionRule, "
                "and sum those."
            )
        pieces: list[Piece] = [{}]
        for summand in summands:
            pieces = [
                one | {k: one.get(k, 0.0) + w for k, w in other.items()}
                for one in pieces
                for other in summand
            ]
        return pieces

    def _combined(self, lists: list[list[Piece]], names: list[str]) -> tuple[UncertainRows, Ints]:
        pieces = [piece for pieces in lists for piece in pieces]
        starts = np.cumsum([0, *map(len, pieces)])
        columns = [row for piece in pieces for row in piece]
        weights = [weight for piece in pieces for weight in piece.values()]
        mixing = sparse.csr_array((weights, columns, starts), (len(pieces), len(self._rows.fixed)))
        owners = np.repeat(np.arange(len(lists)), list(map(len, lists)))
        return self._rows.combined(mixing, names), owners

    def _not_convex(self, owner: int, fault: str) -> ModelError:
        return ModelError(
            f"{self._name} is not convex in the uncertainty: {self._titles[owner]} {fault}. A "
            "maximum or an absolute value may only be added to a loss or to a row's smaller side, "
            "and a minimum only subtracted. To maximise a gain, minimise its negative."
        )
