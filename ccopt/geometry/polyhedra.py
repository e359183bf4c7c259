"""`Paths` within a support that is a general polyhedron, from the pivots of `homotopy`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ccopt.data.arrays import Floats, Ints, chunks
from ccopt.data.errors import SolverError
from ccopt.data.support import Support
from ccopt.geometry.homotopy import Piece, linear_path, projected_path
from ccopt.geometry.paths import Paths


class PolyhedronPaths(Paths):
    """Traced once, in the coordinates of the metric, so that no query needs a solver."""

    def __init__(
        self, support: Support, norm: float, scales: Floats, A: Floats, rows: Ints, points: Floats
    ) -> None:
        self._norm, self._scales = norm, scales
        (slopes, sizes), (self._faces, widths) = (_unit(M * scales) for M in (A, support.matrix))
        below, above = (
            np.divide(gap, scales, out=np.zeros_like(gap), where=scales > 0).clip(0)
            for gap in (points - support.lower, support.upper - points)
        )
        slacks = (support.limits - points @ support.matrix.T).clip(0) / widths
        self._starts = slopes[rows], below, above, slacks
        found = [(pairs, ordinals, piece[1:5]) for pairs, ordinals, piece in self._trace()]
        counts = np.zeros(len(rows), dtype=np.intp)
        for pairs, ordinals, _ in found:
            counts[pairs] = ordinals + 1
        table = np.zeros((4, counts.max(initial=1), len(rows)))
        for pairs, ordinals, numbers in found:
            table[:, ordinals, pairs] = numbers
        # A path with fewer pieces than the others repeats its last.
        ordinals = np.minimum(np.arange(table.shape[1])[:, None], counts.clip(1) - 1)
        super().__init__(norm, sizes[rows], *np.take_along_axis(table, ordinals[None], axis=1))

    def moves(self, lengths: Any) -> Floats:
        """The moves themselves, a row for each pair. To keep them all would take much memory."""
        at, u = self._locate(lengths)
        moves = np.zeros((len(u), len(self._scales)))
        for pairs, ordinals, piece in self._trace():
            is_due = ordinals <= at[pairs] // len(at)
            due = pairs[is_due]
            moves[due] = piece.origins[is_due] + u[due, None] * piece.directions[is_due]
        return moves.clip(-self._starts[1], self._starts[2]) * self._scales

    def _trace(self) -> Iterator[tuple[Ints, Ints, Piece]]:
        """The pieces of positive length, with their paths and their places in those."""
        (count, width), faces = self._starts[0].shape, self._faces
        counts = np.zeros(count, dtype=np.intp)
        for part in chunks(count, (width + 2) * (len(faces) + 4) // 2):
            start = [array[part] for array in self._starts]
            if self._norm == 2:
                path = projected_path(faces, *start)
            else:
                path = linear_path(self._norm, faces, *start)
            for step, piece in enumerate(path):
                if step > 100 * (width + len(faces) + 10):
                    raise SolverError(
                        "The samples' moves within the support could not be traced. Leave out "
                        "rows of the support that nearly repeat others, or give bounds alone."
                    )
                pairs = piece.pairs + part.start
                yield pairs, counts[pairs], piece
                counts[pairs] += 1


def _unit(matrix: Floats) -> tuple[Floats, Floats]:
    """The rows divided by their largest entries, and those."""
    sizes = np.abs(matrix).max(axis=1)
    sizes[sizes == 0] = 1
    return matrix / sizes[:, None], sizes
