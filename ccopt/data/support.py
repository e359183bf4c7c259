"""The support: what an uncertain quantity can physically be."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ccopt.data.arrays import Floats


@dataclass(frozen=True, eq=False)
class Support:
    """The points z with `lower <= z <= upper` and `matrix @ z <= limits`. Bounds may be ±inf."""

    lower: Floats
    upper: Floats
    matrix: Floats  # The oblique faces, each on two coordinates or more.
    limits: Floats

    @staticmethod
    def box(lower: Floats, upper: Floats) -> "Support":
        return Support(lower, upper, np.zeros((0, len(lower))), np.zeros(0))

    @staticmethod
    def everything(dimension: int) -> "Support":
        return Support.box(np.full(dimension, -np.inf), np.full(dimension, np.inf))

    @staticmethod
    def polyhedron(A: Floats, b: Floats) -> "Support":
        """`A @ z <= b`, where rows on one coordinate become bounds."""
        counts, box = np.count_nonzero(A, axis=1), Support.everything(A.shape[1])
        single = np.flatnonzero(counts == 1)
        columns = np.abs(A[single]).argmax(axis=1)
        factors = A[single, columns]
        ends, rising = b[single] / factors, factors > 0
        np.minimum.at(box.upper, columns[rising], ends[rising])
        np.maximum.at(box.lower, columns[~rising], ends[~rising])
        oblique = ((counts > 1) & (b < np.inf)) | ((counts == 0) & (b < 0))
        return Support(box.lower, box.upper, A[oblique], b[oblique])

    @staticmethod
    def product(parts: Sequence["Support"]) -> "Support":
        """Of quantities that stand side by side."""
        from scipy.linalg import block_diag

        lower, upper, limits = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("lower", "upper", "limits")
        )
        return Support(lower, upper, block_diag(*(part.matrix for part in parts)), limits)

    @property
    def is_box(self) -> bool:
        return not len(self.limits)

    @property
    def is_everything(self) -> bool:
        return self.is_box and bool(np.isposinf([-self.lower, self.upper]).all())

    def __and__(self, other: "Support") -> "Support":
        faces = np.vstack([np.column_stack([each.matrix, each.limits]) for each in (self, other)])
        faces = np.unique(faces, axis=0)
        lower, upper = np.maximum(self.lower, other.lower), np.minimum(self.upper, other.upper)
        return Support(lower, upper, faces[:, :-1], faces[:, -1])

    def about(self, origin: Floats) -> "Support":
        """The support of z - origin."""
        limits = self.limits - self.matrix @ origin
        return Support(self.lower - origin, self.upper - origin, self.matrix, limits)

    def faces(self) -> tuple[Floats, Floats]:
        """A and b of `A @ z <= b`, with the finite bounds as rows."""
        ends = np.concatenate([self.upper, -self.lower])
        finite, dimension = np.flatnonzero(np.isfinite(ends)), len(self.lower)
        bounds = np.zeros((len(finite), dimension))
        bounds[np.arange(len(finite)), finite % dimension] = np.where(finite < dimension, 1, -1)
        return np.vstack([bounds, self.matrix]), np.concatenate([ends[finite], self.limits])
