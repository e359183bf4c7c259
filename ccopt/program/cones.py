"""A host's cones, of all kinds together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.program import csr
from ccopt.program.affine import spans
from ccopt.program.cone_kinds import Curved, Exponential, Kind, Power, SecondOrder, Semidefinite

KINDS: tuple[type[Kind], ...] = (SecondOrder, Semidefinite, Exponential, Power)


@dataclass(frozen=True, eq=False)
class Cones:
    """`matrix @ x + offset`, cut into pieces of these sizes, each of which lies in a cone."""

    matrix: csr_array
    offset: Floats
    sizes: Ints
    # Each cone's place in `KINDS`, and its exponent. None where all are second-order cones.
    kinds: Ints | None = None
    exponents: Floats | None = None

    @property
    def starts(self) -> Ints:
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def groups(self) -> list[Kind]:
        """The cones by kind, and matrices by their order too."""
        if self.kinds is None or self.exponents is None:
            places = np.arange(len(self.sizes)), np.arange(len(self.offset))
            return [SecondOrder(self.matrix, self.offset, self.sizes, np.zeros(0), *places)]
        keys = self.kinds + len(KINDS) * self.sizes * (self.kinds != KINDS.index(SecondOrder))
        groups, ends = [], np.r_[0, np.cumsum(self.sizes)]
        for key in np.unique(keys):
            own = np.flatnonzero(keys == key)
            rows = spans(ends, own)[1]
            parts = self.matrix[rows], self.offset[rows], self.sizes[own], self.exponents[own]
            groups.append(KINDS[key % len(KINDS)](*parts, own, rows))
        return groups

    def sides(self, x: Floats) -> tuple[Floats, Floats]:
        """Two sizes for each cone, of which the first is the larger where x meets it."""
        sides = np.zeros((2, len(self.sizes)))
        for group in self.groups:
            sides[:, group.members] = group.sides(group.at(x))
        return sides[0], sides[1]

    def into_dual(self, duals: Floats) -> Floats:
        moved = np.zeros(len(duals))
        for group in self.groups:
            moved[group.rows] = group.into_dual(duals[group.rows])
        return moved

    def balanced(self, columns: Floats) -> tuple["Cones", csr_array]:
        """The cones in these units, with rows of size 1, and the map from the old rows to those."""
        matrices, offset, maps = [], np.zeros(len(self.offset)), []
        for group in self.groups:
            matrix, shift, whole = group.matrix, group.offset, None
            for step in group.balancing(columns):
                matrix, shift = step @ matrix, step @ shift
                whole = step if whole is None else step @ whole
            offset[group.rows] = shift
            matrices.append(matrix)
            maps.append(whole)
        if len(self.groups) > 1:
            order = np.concatenate([group.rows for group in self.groups]).argsort()
            matrix = sparse.vstack(matrices, format="csr")[order]
            whole = sparse.block_diag(maps, format="csr")[order][:, order]
        return replace(self, matrix=csr.scaled(matrix, columns), offset=offset), whole

    def take(self, kept: Mask) -> "Cones | None":
        if not kept.any():
            return None
        rows = np.repeat(kept, self.sizes)
        fewer = Cones(self.matrix[rows], self.offset[rows], self.sizes[kept])
        if self.kinds is None or self.exponents is None or not self.kinds[kept].any():
            return fewer
        return replace(fewer, kinds=self.kinds[kept], exponents=self.exponents[kept])


def extended(own: Cones | None, matrix: csr_array, offset: Floats, sizes: Sequence[int]) -> Cones:
    """`own` and then second-order cones of these sizes. `matrix` and `offset` are those of all."""
    if own is None:
        return Cones(matrix, offset, np.array(sizes))
    whole, added = np.array([*own.sizes.tolist(), *sizes]), (0, len(sizes))
    if own.kinds is None or own.exponents is None:
        return Cones(matrix, offset, whole)
    return Cones(matrix, offset, whole, np.pad(own.kinds, added), np.pad(own.exponents, added))


def second_order(cones: Cones | None) -> SecondOrder | None:
    first = None if cones is None else cones.groups[0]
    return first if isinstance(first, SecondOrder) else None


def curved_cones(cones: Cones | None) -> list[Curved]:
    """The exponential, power and semidefinite cones."""
    if cones is None or cones.kinds is None:
        return []
    return [group for group in cones.groups if isinstance(group, Curved)]
