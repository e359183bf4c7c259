"""`BoxPaths` for a support with oblique faces.

Most moves within the box break no such face. The others are found together, as one conic program.
"""

from typing import Any

import numpy as np
from scipy import sparse

from ccopt.data.arrays import Floats, Ints, chunks
from ccopt.data.errors import SolverError
from ccopt.data.support import Support
from ccopt.geometry.paths import BoxPaths

_FARTHEST = 1e5  # Of a priced move, in units of the distances to the faces.
_INSIDE = 1e-12


class PolyhedronPaths:
    def __init__(
        self, support: Support, norm: float, scales: Floats, A: Floats, rows: Ints, points: Floats
    ) -> None:
        self._box = BoxPaths(support, norm, scales, A, rows, points)
        self._norm, self._scales, self._A, self._moving = norm, scales, A[rows], scales > 0
        faces, limits = support.faces()
        sizes = np.linalg.norm(faces * scales, axis=1)
        faces, limits, sizes = faces[sizes > 0], limits[sizes > 0], sizes[sizes > 0]
        self._faces = faces / sizes[:, None]
        self._rooms = np.maximum(limits - points @ faces.T, 0) / sizes
        self._fixed = points[:, ~self._moving]
        self._unit = float(np.median(self._rooms[self._rooms > 0])) if self._rooms.any() else 1.0
        self._points, self._support = points, support

    def rises(self, lengths: Any) -> Floats:
        lengths = np.broadcast_to(lengths, len(self._A))
        rises = np.einsum("ij,ij->i", self._A, self.moves(np.where(lengths < np.inf, lengths, 0)))
        if len(endless := np.flatnonzero(lengths == np.inf)):
            rises[endless] = self._most(endless)
        return rises

    def lengths(self, rises: Floats) -> Floats:
        lengths = self._box.lengths(rises)
        out = self._outside(self._box.moves(np.where(lengths < np.inf, lengths, 0)))
        is_beyond = self._most(out) <= rises[out]
        lengths[out[is_beyond]], out = np.inf, out[~is_beyond]
        found = self._length(self._solve(out, least_rises=rises[out]))
        lengths[out] = np.maximum(found, lengths[out])
        return lengths

    def best(self, prices: Any, p: float) -> Floats:
        lengths = np.minimum(self._box.best(prices, p), _FARTHEST * self._unit)
        out = self._outside(self._box.moves(lengths))
        prices = np.broadcast_to(prices, len(lengths))[out]
        lengths[out] = self._length(self._solve(out, prices=prices, p=p))
        return lengths

    def moves(self, lengths: Any) -> Floats:
        moves = self._box.moves(lengths)
        out = self._outside(moves)
        moves[out] = self._solve(out, longest=np.broadcast_to(lengths, len(moves))[out])
        return moves

    def _outside(self, moves: Floats) -> Ints:
        excess = moves @ self._faces.T - self._rooms
        return np.flatnonzero((excess > _INSIDE * self._unit).any(axis=1))

    def _length(self, moves: Floats) -> Floats:
        moving = self._moving
        return np.linalg.norm(moves[:, moving] / self._scales[moving], self._norm, axis=1)

    def _most(self, pairs: Ints) -> Floats:
        """The rise on the whole support, by the simplex method, whose vertices are exact."""
        from scipy.optimize import linprog

        kinds = np.column_stack([self._A[pairs], self._fixed[pairs]])
        _, firsts, kind = np.unique(kinds, axis=0, return_index=True, return_inverse=True)
        tops, steps = np.full(len(firsts), np.inf), self._scales * self._unit
        for place, pair in enumerate(pairs[firsts]):
            slopes, faces = self._A[pair] * steps, self._faces * self._scales
            size = np.abs(slopes).max() or 1.0
            found = linprog(
                -slopes / size, faces, self._rooms[pair] / self._unit, bounds=(None, None)
            )
            if found.status == 0:
                tops[place] = self._A[pair] @ self._points[pair] + slopes @ found.x
        return tops[kind] - np.einsum("ij,ij->i", self._A[pairs], self._points[pairs])

    def _solve(self, pairs: Ints, **goal: Any) -> Floats:
        moves = np.zeros((len(pairs), len(self._scales)))
        for part in chunks(len(pairs), 20 * self._faces.size):
            own = {name: value[part] if np.ndim(value) else value for name, value in goal.items()}
            moves[part, self._moving] = self._solve_together(pairs[part], **own)
        return moves * self._scales * self._unit

    def _solve_together(
        self,
        pairs: Ints,
        least_rises: Floats | None = None,
        longest: Floats | None = None,
        prices: Floats | None = None,
        p: float = 1,
    ) -> Floats:
        """A pair's columns are its move, its length, that to the power p, and absolute values."""
        import clarabel

        slopes = (self._A[pairs] * self._scales)[:, self._moving]
        sizes = np.maximum(np.abs(slopes).max(axis=1), 1e-300)
        slopes, (count, width), unit = slopes / sizes[:, None], slopes.shape, self._unit
        eye = np.eye(width + 2 + width * (self._norm == 1))
        move, length, power, absolute = eye[:width], eye[width], eye[width + 1], eye[width + 2 :]
        cap = np.full(count, _FARTHEST) if longest is None else longest / unit
        rows = [(self._faces * self._scales)[:, self._moving] @ move, [length]]
        if self._norm != 2:
            above = absolute if self._norm == 1 else length
            rows += [move - above, -move - above, [absolute.sum(axis=0) - length]]
        curved = [-length, *-move] if self._norm == 2 else []
        rows.append([length - power, power - length] if p == 1 else np.zeros((0, len(eye))))
        linear = np.vstack(rows)
        block = np.vstack([linear, *curved, *([] if p == 1 else [-power, 0 * power, -length])])
        limits, cost = np.zeros((count, len(block))), -slopes @ move
        limits[:, : len(self._faces) + 1] = np.column_stack([self._rooms[pairs] / unit, cap])
        cones = [clarabel.NonnegativeConeT(len(linear))]
        cones += [clarabel.SecondOrderConeT(len(curved))] if curved else []
        if p != 1:
            limits[:, -2], cones = 1.0, [*cones, clarabel.PowerConeT(1 / p)]
        blocks = np.repeat(block[None], count, axis=0)
        if least_rises is not None:  # The cap's row asks for the rise instead.
            blocks[:, len(self._faces)], cost = cost, np.tile(length, (count, 1))
            limits[:, len(self._faces)] = -least_rises / sizes / unit
        elif prices is not None:
            cost += np.outer(prices * unit ** (p - 1) / sizes, power)
        pair, row, column = np.nonzero(blocks)
        places = pair * len(block) + row, pair * len(eye) + column
        matrix = sparse.csc_array((blocks[pair, row, column], places), (limits.size, cost.size))
        settings = clarabel.DefaultSettings()
        settings.verbose, settings.max_threads = False, 1
        settings.tol_feas = settings.tol_gap_abs = settings.tol_gap_rel = 1e-12
        flat = sparse.csc_array((cost.size, cost.size))
        solver = clarabel.DefaultSolver(
            flat, cost.ravel(), matrix, limits.ravel(), cones * count, settings
        )
        found = solver.solve()
        if not max(found.r_prim, found.r_dual) < 1e-6:
            raise SolverError(
                f"The samples' moves within the support could not be computed ({found.status}). "
                "Write its rows in units near 1, or give bounds alone."
            )
        return np.reshape(found.x, (count, -1))[:, :width]
