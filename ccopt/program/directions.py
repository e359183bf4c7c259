"""The rows whose coefficients stay on a line or in a plane at every decision, found by algebra."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array, vstack

from ccopt.data.arrays import Floats, Ints
from ccopt.geometry.sparse_rows import as_csr
from ccopt.program.bilinear import distinct_rows
from ccopt.program.rows import UncertainRows


@dataclass(frozen=True, eq=False)
class Directions:
    """A constraint's rows, by how many directions their coefficients span.

    Attributes:
        vectors: The distinct directions of the rows' terms and fixed parts.
        rays: The rows `z(x) * (u @ ξ) <= b(x)`, constant ones included.
        of_ray: Each ray's u among the vectors.
        planar: The rows whose coefficients mix two vectors, as a line's flow does in a dispatch.
        of_planar: Those two.
    """

    vectors: csr_array
    rays: Ints
    of_ray: Ints
    planar: Ints
    of_planar: Ints

    @staticmethod
    def of(rows: UncertainRows) -> "Directions":
        count, fixed = rows.directions.shape[0], np.flatnonzero(rows.fixed.any(axis=1))
        vectors, kinds, _ = distinct_rows(
            vstack([rows.directions, as_csr(rows.fixed[fixed])], "csr")
        )
        size = vectors.shape[0]
        used = np.r_[
            rows.term_row * size + kinds[rows.term_direction], fixed * size + kinds[count:]
        ]
        owners, kinds = np.divmod(np.unique(used), size)
        counts = np.bincount(owners, minlength=len(rows.fixed))
        firsts = counts.cumsum() - counts
        rays, planar = np.flatnonzero(counts == 1), np.flatnonzero(counts == 2)
        return Directions(
            vectors, rays, kinds[firsts[rays]], planar, kinds[firsts[planar, None] + [0, 1]]
        )

    def most_shared(self, count: int) -> "Directions":
        """With only the rays of the `count` directions that have the most."""
        kept = np.isin(self.of_ray, np.argsort(-np.bincount(self.of_ray), kind="stable")[:count])
        return replace(self, rays=self.rays[kept], of_ray=self.of_ray[kept])

    def plane(self, place: int) -> Floats:
        """Two orthonormal rows that span planar row number `place`."""
        return np.linalg.qr(self.vectors[self.of_planar[place]].toarray().T)[0].T
