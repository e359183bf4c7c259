"""Exponential, power and semidefinite cones for a linear solver, by tangents to each whole cone."""

import numpy as np
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats, Ints
from ccopt.program.affine import Affine
from ccopt.program.cone_kinds import Curved, Kind
from ccopt.program.cones import Cones
from ccopt.solvers.working_model import RowBlock, WorkingModel

# A logarithm near 0 is the small difference of its tangent's terms, so these need many digits.
_TOLERANCE = 1e-9
_ROW_SCALE = 32.0  # Lets a solver see a violation of that size.
_NEGLIGIBLE = 1e-9  # A cone whose multipliers are below this share of the largest gets no cut.


class Tangents:
    """The tangents to one group of cones in a working model."""

    def __init__(self, model: WorkingModel, group: Curved) -> None:
        self._model, self._group = model, group
        self._cuts: list[tuple[RowBlock, Ints, Affine]] = []  # With each row's cone.
        model.add_tangents(_rows(group, group.first_tangents()))

    def separate(self, x: Floats, looseness: float) -> bool:
        v = self._group.at(x)
        owners, normals = self._group.tangents(v)
        allowed = max(_TOLERANCE, looseness**2) * (abs(normals) @ np.abs(v) / 2 + 0.1)
        if not len(cut := np.flatnonzero(normals @ v < -allowed)):
            return False
        rows = _rows(self._group, normals[cut])
        self._cuts.append((self._model.add_tangents(rows), owners[cut], rows))
        return True

    def prune(self, x: Floats) -> None:
        """If there are many, keep for each cone as many as it has rows: the tightest at x."""
        if sum(len(block) for block, *_ in self._cuts) <= 100 + 2 * len(self._group.offset):
            return
        blocks, cones, parts = zip(*self._cuts, strict=True)
        owners, rows = np.concatenate(cones), Affine.stack(parts)
        kept = tightest(owners, rows.at(x), self._group.sizes[0])
        self._model.remove(blocks)
        rows = rows.take(kept)
        self._cuts = [(self._model.add_tangents(rows), owners[kept], rows)]


def tightest(owners: Ints, slacks: Floats, count: int) -> Ints:
    """The places of each owner's `count` least slacks."""
    order = np.lexsort((slacks, owners))
    ranks = np.arange(len(order)) - owners[order].searchsorted(owners[order])
    return order[ranks < count]


def dual_tangents(cones: Cones, duals: Floats) -> Affine:
    """Tangents with which a linear model proves the bound, or the infeasibility, that duals do.

    These are the K* cuts of Coey, Lubin and Vielma.
    """
    sizes = np.maximum.reduceat(np.abs(duals), cones.starts)
    used, parts = np.repeat(sizes > _NEGLIGIBLE * sizes.max(), cones.sizes), []
    for group in cones.groups:
        normals = group.dual_tangents(duals[group.rows])
        parts.append(_rows(group, normals[np.flatnonzero(abs(normals) @ used[group.rows])]))
    return Affine.stack(parts)


def _rows(group: Kind, normals: csr_array) -> Affine:
    """The tangents as functions of the columns."""
    return Affine.of_matrix(csr_array(normals @ group.matrix), normals @ group.offset) * _ROW_SCALE
