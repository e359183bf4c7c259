"""Outer approximation of cones and quadratic costs, by tangents added where they are violated.

Both are split into *pieces* `v² <= s * t` of an entry v, a head t and a new epigraph column s. A
cone `t >= ‖v‖` has one per entry, with `sum(s) <= t` (Vielma, Dunning, Huchette and Lubin), and a
cost one per square, with t = 1. The tangent of slope m is `s >= 2 m v - m² t`. Tangents to the
pieces converge in a few rounds, where tangents to a whole cone need hundreds.

The linear model is always a relaxation. Cones other than second-order ones are left to `Tangents`.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from ccopt.data.arrays import Floats, Ints
from ccopt.program.affine import Affine, Slots
from ccopt.program.cones import curved_cones, second_order
from ccopt.solvers.tangents import Tangents, tightest
from ccopt.solvers.working_model import RowBlock, WorkingModel

_CONE_TOL = 5e-8  # Relative.
_COST_TOL = 1e-10  # Relative to the objective's terms.
_SOLVER_TOL = 4e-9  # A solver cannot see a smaller violation.
_FIRST_TANGENTS = 5  # For each square of a cost, over a range of 4 within its column's bounds.
_UNBALANCED, _STEEPEST = 4.0, 1e6  # The range of λ in `_cut_unbalanced`.
_SHRINK = 30  # How many times smaller one such tangent may make v.
_MOST_TANGENTS, _KEPT_TANGENTS = 5, 2  # Per piece of a cone.


class OuterApproximation:
    """The tangents that stand for a working model's cones and quadratic cost."""

    def __init__(self, model: WorkingModel) -> None:
        self._model = model
        self._entries = self._heads = Slots.constant(np.zeros(0))
        self._epigraphs = self._owners = np.zeros(0, dtype=np.intp)  # Owner 0 is the cost.
        self._cone_count = self._model_cones_seen = 0
        # Each block of tangents to cones, with its pieces, slopes and row scales.
        self._cuts: list[tuple[RowBlock, Ints, Floats, Floats]] = []
        self._last = np.zeros(0)
        self._squares: set[Slots] = set()  # The model's cones that only repeat the cost's pieces.
        host = model.host
        self._others = [Tangents(model, group) for group in curved_cones(host.cones)]
        if host.quadratic is not None:
            self._add_cost(host.quadratic)
        if (cones := second_order(host.cones)) is not None:
            entries = model.shorten(Affine.of_matrix(cones.matrix, cones.offset))
            self._add_cones(entries, cones.sizes)

    def update(self) -> None:
        """Take in the cones that the working model has gained."""
        new = self._model.cones[self._model_cones_seen :]
        self._model_cones_seen = len(self._model.cones)
        if cones := [cone for cone in new if cone not in self._squares]:
            self._add_cones(Slots.stack(cones), np.array([len(cone) for cone in cones]))

    def separate(self, x: Floats, looseness: float = 0.0) -> bool:
        """Add tangents that cut x off. `looseness` is a relative error that may stay."""
        if x is self._model.conic_point:
            return False
        self._last = x
        added = [tangents.separate(x, looseness) for tangents in self._others]
        return self._separate_pieces(x, looseness) or any(added)

    def _separate_pieces(self, x: Floats, looseness: float) -> bool:
        if not len(self._epigraphs):
            return False
        entries, heads, epigraphs = self._entries.at(x), self._heads.at(x), x[self._epigraphs]
        owners, is_cost = self._owners, self._owners == 0
        norms = np.sqrt(np.bincount(owners, entries**2))[owners]
        # The tangent at the nearest point of the cone; a cost's piece has no such limit on slope.
        slopes = entries / np.where(is_cost, 1.0, np.maximum(np.maximum(norms, heads), 1e-300))
        excess = 2 * slopes * entries - slopes**2 * heads - epigraphs
        needed = norms - heads > np.maximum(max(_CONE_TOL, looseness) * norms, _SOLVER_TOL / 100)
        if is_cost.any():
            size = np.abs(self._model.cost) @ np.abs(x) + entries[is_cost] @ entries[is_cost]
            size *= self._model.cost[self._epigraphs[0]]  # Nothing is needed while costs are off.
            needed[is_cost] = size > 0 and excess[is_cost].sum() > max(_COST_TOL, looseness) * size
        largest = np.zeros(self._cone_count + 1)
        np.maximum.at(largest, owners, excess)
        # Small violations are magnified, for the solver to see them.
        scales = np.where(is_cost, 1.0, np.clip(10 / np.maximum(norms, 1e-9), 1, 1e3))
        cut = np.flatnonzero(
            needed & (excess > largest[owners] / 100) & (excess * scales > _SOLVER_TOL)
        )
        unbalanced = self._cut_unbalanced(x, looseness)
        if len(costs := cut[is_cost[cut]]):
            self._add_tangents(costs, slopes[costs])
        if len(cones := cut[~is_cost[cut]]):
            tangents = cones, slopes[cones], scales[cones]
            self._cuts.append((self._add_tangents(*tangents), *tangents))
        return bool(len(cut)) or unbalanced

    def prune(self) -> None:
        """If cones have gathered many tangents, keep those that were tightest at the last point."""
        for tangents in self._others:
            tangents.prune(self._last)
        count = sum(len(block) for block, *_ in self._cuts)
        if count <= 100 + _MOST_TANGENTS * np.count_nonzero(self._owners):
            return
        blocks, *columns = zip(*self._cuts, strict=True)
        pieces, slopes, scales = map(np.concatenate, columns)
        entries, heads = self._entries[pieces].at(self._last), self._heads[pieces].at(self._last)
        kept = tightest(pieces, slopes**2 * heads - 2 * slopes * entries, _KEPT_TANGENTS)
        self._model.remove(blocks)
        cuts = pieces[kept], slopes[kept], scales[kept]
        self._cuts = [(self._add_tangents(*cuts), *cuts)]

    def _cut_unbalanced(self, x: Floats, looseness: float) -> bool:
        """Tangents `2 ‖v‖ <= λ u + w / λ` to the host's cones `‖v‖² <= u * w` with u far below w.

        There a tolerance on the whole cone allows its square root in v: 1e-4 where u is 0.
        """
        cones = second_order(self._model.host.cones)
        if cones is None or not cones.rotated.any():
            return False
        x = x[: self._model.host.size]
        u, w = (np.maximum(matrix @ x + offset, 1e-300) for matrix, offset in cones.factors)
        entries = (cones.matrix @ x + cones.offset) * cones.in_norm
        norms = np.sqrt(np.add.reduceat(entries**2, cones.starts))[cones.rotated]
        steepest = np.minimum(_SHRINK * np.maximum(u, w) / np.maximum(norms, 1e-150), _STEEPEST)
        slopes = np.clip(
            np.sqrt(w) / np.sqrt(u), 1 / np.maximum(steepest, 1), np.maximum(steepest, 1)
        )
        excess = norms - (slopes * u + w / slopes) / 2
        cut = (excess > np.maximum(max(_CONE_TOL, looseness) * norms, 10 * _SOLVER_TOL)) & (
            np.maximum(slopes, 1 / slopes) > _UNBALANCED
        )
        if not cut.any():
            return False
        chosen, owners = np.flatnonzero(cut), np.flatnonzero(cones.rotated)[cut]
        rows = np.flatnonzero(np.isin(cones.owners, owners) & cones.in_norm)
        places = owners.searchsorted(cones.owners[rows])
        along = Affine.of_matrix(cones.matrix, cones.offset[rows], rows)
        tangents = (along * (-2 * entries[rows] / norms[chosen][places])).summed(
            places, len(chosen)
        )
        for (matrix, offset), weights in zip(cones.factors, (slopes, 1 / slopes), strict=True):
            tangents += Affine.of_matrix(matrix, offset[chosen], chosen) * weights[chosen]
        self._model.add_tangents(tangents)
        return True

    def _add_tangents(self, pieces: Ints, slopes: Floats, scales: Floats | float = 1.0) -> RowBlock:
        tangents = (
            Affine.of(self._epigraphs[pieces])
            + self._entries[pieces].affine(-2 * slopes)
            + self._heads[pieces].affine(slopes**2)
        )
        return self._model.add_tangents(tangents * scales)

    def _add_pieces(self, entries: Slots, heads: Slots, owners: Ints) -> Ints:
        first = len(self._epigraphs)
        self._entries = Slots.stack([self._entries, entries])
        self._heads = Slots.stack([self._heads, heads])
        self._owners = np.concatenate([self._owners, owners])
        epigraphs = self._model.add_columns(len(entries), persistent=True)
        self._epigraphs = np.concatenate([self._epigraphs, epigraphs])
        return np.arange(first, len(self._epigraphs))

    def _add_cones(self, slots: Slots, sizes: Ints) -> None:
        starts = np.cumsum(sizes) - sizes
        owners = np.repeat(np.arange(len(sizes)), sizes - 1)
        entries = slots[np.delete(np.arange(len(slots)), starts)]
        pieces = self._add_pieces(entries, slots[starts[owners]], self._cone_count + 1 + owners)
        self._cone_count += len(sizes)
        total = Affine.of(self._epigraphs[pieces]).summed(owners, len(sizes))
        self._model.require(slots[starts].affine() - total, persistent=True)
        even = 1 / np.sqrt(sizes[owners] - 1)
        self._add_tangents(np.tile(pieces, 2), np.concatenate([even, -even]))

    def _add_cost(self, quadratic: csr_array) -> None:
        model = self._model
        entries = model.shorten(square_roots(quadratic / 2))
        count = len(entries)
        pieces = self._add_pieces(entries, Slots.constant(np.ones(count)), np.zeros(count, np.intp))
        model.cost[self._epigraphs[pieces]] = 1.0
        if self._others:  # A conic solver may then see this model, and not its tangents.
            for piece, column in enumerate(self._epigraphs[pieces]):
                sides = Slots(np.full(2, column), np.full(2, 0.5), np.array([0.5, -0.5]))
                model.cones.append(Slots.stack([sides, entries[piece : piece + 1]]))
            self._squares = set(model.cones[len(model.cones) - count :])
        low = np.maximum(
            model.lower[entries.column], np.minimum(model.upper[entries.column], 2) - 4
        )
        high = np.minimum(model.upper[entries.column], low + 4)
        for share in np.linspace(0, 1, _FIRST_TANGENTS):
            self._add_tangents(pieces, entries.factor * (low + share * (high - low)))


def square_roots(matrix: csr_array) -> Affine:
    """Linear functions whose squares add up to `x @ matrix @ x`."""
    _, labels = connected_components(matrix, directed=False)
    alone = np.bincount(labels)[labels] == 1
    diagonal = matrix.diagonal()
    single = np.flatnonzero(alone & (diagonal > 0))
    parts = [Affine.of(single, np.sqrt(diagonal[single]))]
    for label in np.unique(labels[~alone]):
        columns = np.flatnonzero(labels == label)
        values, vectors = np.linalg.eigh(matrix[columns][:, columns].toarray())
        kept = values > 1e-13 * values.max()
        roots = Affine.of_matrix(csr_array((vectors[:, kept] * np.sqrt(values[kept])).T))
        parts.append(Affine(roots.rows, columns[roots.columns], roots.values, roots.offset))
    return Affine.stack(parts)
