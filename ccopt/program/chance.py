"""The rows of one chance constraint, kept in factored form."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.data.ball import Wasserstein
from ccopt.data.samples import Samples
from ccopt.data.tolerances import DISTANCE_TOL, NOISE_TOL, RADIUS_SHARE_TOL, ROUNDING_TOL
from ccopt.geometry.events import LinearEvent
from ccopt.geometry.slacks import dual_norms
from ccopt.program.affine import Affine, totals
from ccopt.program.proportional import norm_ratios


@dataclass(frozen=True, eq=False)
class ChanceRows:
    """K rows `a_k(x) @ ξ <= b_k(x)` over N decisions and d coordinates, which hold jointly.

        a_k(x) = fixed[k] + sum of (term_matrix[τ] @ x) * directions[term_direction[τ]]
                            over the terms τ with term_row[τ] == k
        b_k(x) = rhs_matrix[k] @ x + rhs_offset[k]

    So `(F @ alpha)[k] * sum(ξ)` is one term, however many coordinates ξ has. Terms are sorted by
    row, and each has a nonzero coefficient and a nonzero direction.
    """

    name: str
    key: str  # Finds this constraint in a result, without holding the user's object.
    risk: float
    ball: Wasserstein
    samples: Samples
    row_names: Sequence[str]
    fixed: Floats  # K × d
    directions: csr_array  # m × d
    term_row: Ints
    term_direction: Ints
    term_matrix: csr_array  # terms × N
    rhs_matrix: csr_array  # K × N
    rhs_offset: Floats

    @property
    def size(self) -> int:
        return len(self.rhs_offset)

    @property
    def width(self) -> int:
        return int(self.rhs_matrix.shape[1])

    @property
    def has_constant_rows(self) -> bool:
        """Whether no a_k depends on the decision."""
        return len(self.term_row) == 0

    @property
    def is_counting(self) -> bool:
        """Whether the constraint only counts the samples nearer than the radius."""
        return self.ball.size == 0 or self.ball.p == math.inf

    @property
    def has_exact_form(self) -> bool:
        """Whether the constraint is one mixed-integer convex model."""
        return self.is_counting or (self.ball.p == 1 and self.shared_norms is not None)

    @cached_property
    def shared_norms(self) -> Floats | None:
        """Numbers N_k with ‖a_k(x)‖ = N_k ν(x) for one function ν, if there are any.

        So it is for constant rows, for one row, and for rows that share their multipliers, as the
        two sides of a band do.
        """
        if self.has_constant_rows:
            return self.norms(self.fixed)
        usual = self.magnitudes[0] / self.unit
        if self.size == 1:
            return np.array([usual])
        ratios = norm_ratios(self)
        return None if ratios is None else ratios * usual

    @cached_property
    def term_starts(self) -> Ints:
        """Row k owns the terms from `term_starts[k]` up to `term_starts[k + 1]`."""
        return np.searchsorted(self.term_row, np.arange(self.size + 1))

    @cached_property
    def scales(self) -> Floats:
        return self.ball.scales(self.samples.dimension, self.samples.labels)

    @cached_property
    def spread(self) -> Floats:
        """A typical deviation per coordinate, by chance or within the ball."""
        radius = 0.0 if self.ball.is_auto else self.ball.size
        return np.maximum(self.samples.typical[1], radius * self.scales)

    @cached_property
    def reference(self) -> Floats:
        """The size of each entry of a(x) where every decision is of size 1."""
        if self.has_constant_rows:
            return np.abs(self.fixed)
        matrix = self.term_matrix
        sizes = np.maximum.reduceat(np.abs(matrix.data), matrix.indptr[:-1])
        return np.abs(self.fixed) + self._summed(
            np.abs(self._entries.values) * sizes[self._entries.rows]
        )

    @cached_property
    def magnitudes(self) -> Floats:
        """How much each row varies over the samples where every decision is of size 1."""
        magnitudes = (self.reference * self.spread).max(axis=1, initial=0)
        # A row whose uncertainty is only rounding must not be magnified without limit.
        magnitudes = np.maximum(magnitudes, 1e-6 * self.rhs_sizes(np.ones(self.width)))
        return np.where(magnitudes > 0, magnitudes, 1.0)

    @cached_property
    def fixed_at_centre(self) -> Floats:
        return self.fixed @ self.samples.typical[0]

    @cached_property
    def unit(self) -> float:
        """A typical distance between samples, in the directions that the rows can see."""
        norms = self.norms(self.reference)
        spreads = (self.reference * self.spread).max(axis=1, initial=0)
        moving = (norms > 0) & (spreads > 0)
        return float(np.median(spreads[moving] / norms[moving])) if moving.any() else 1.0

    def norms(self, A: Floats) -> Floats:
        return dual_norms(A, self.ball, self.samples)

    def at(self, x: Floats) -> tuple[Floats, Floats]:
        """a(x) and b(x). Entries of x beyond the program's own decisions are ignored."""
        x = x[: self.width]
        A = self.fixed
        if not self.has_constant_rows:
            A = A + self._summed(self._entries.values * (self.term_matrix @ x)[self._entries.rows])
        return A, self.rhs_matrix @ x + self.rhs_offset

    def event(self, x: Floats) -> LinearEvent:
        """The safe set at x, with the tolerances built into its right-hand side."""
        A, b = self.at(x)
        sizes, rhs_sizes = np.abs(A), self.rhs_sizes(x)
        tolerance = DISTANCE_TOL * (sizes * self.spread).max(axis=1)
        if not self.ball.is_auto and self.ball.size:  # Or it could pay for a tiny radius by itself.
            norms = self.norms(A)
            cap = np.where(norms > 0, RADIUS_SHARE_TOL * self.ball.size * norms, np.inf)
            tolerance = np.minimum(tolerance, cap)
        tolerance += ROUNDING_TOL * (rhs_sizes + sizes @ np.abs(self.samples.typical[0]))
        if (idle := self.idle(A)).any():
            A = np.where(idle[:, None], 0.0, A)
            tolerance[idle] = NOISE_TOL * (self.magnitudes + rhs_sizes)[idle]
        return LinearEvent(A, b + tolerance, names=self.row_names, fitted_to=self.samples)

    def idle(self, A: Floats) -> Mask:
        """The rows of a(x) that hold no uncertainty, up to solver noise."""
        return np.asarray((np.abs(A) <= NOISE_TOL * self.reference).all(axis=1))

    def take_rows(self, rows: Ints) -> "ChanceRows":
        """The constraint on the given rows alone, which must be in increasing order."""
        terms = np.flatnonzero(np.isin(self.term_row, rows))
        return replace(
            self,
            row_names=[self.row_names[k] for k in rows],
            fixed=self.fixed[rows],
            term_row=np.searchsorted(rows, self.term_row[terms]),
            term_direction=self.term_direction[terms],
            term_matrix=self.term_matrix[terms],
            rhs_matrix=self.rhs_matrix[rows],
            rhs_offset=self.rhs_offset[rows],
        )

    def centred(self) -> "ChanceRows":
        """The same constraint on samples moved to the origin, if far from it for their spread."""
        middle, spread = self.samples.typical
        shift = np.where((np.abs(middle) > 20 * spread) | (self.samples.box[1] == 0), middle, 0.0)
        if not shift.any():
            return self
        features = (self.directions @ shift)[self.term_direction]
        terms = np.arange(len(features))
        by_row = csr_array((features, terms, self.term_starts), (self.size, len(terms)))
        return replace(
            self,
            samples=replace(self.samples, values=self.samples.values - shift),
            rhs_matrix=self.rhs_matrix - by_row @ self.term_matrix,
            rhs_offset=self.rhs_offset - self.fixed @ shift,
        )

    def with_radius(self, radius: float) -> "ChanceRows":
        return replace(self, ball=self.ball.with_radius(radius))

    def with_samples(self, samples: Samples) -> "ChanceRows":
        return replace(self, samples=samples)

    def rhs_sizes(self, x: Floats) -> Floats:
        rhs = self._rhs
        return totals(rhs.rows, np.abs(rhs.values * x[rhs.columns]), self.size)

    @cached_property
    def _rhs(self) -> Affine:
        return Affine.of_matrix(self.rhs_matrix)

    def _summed(self, entries: Floats) -> Floats:
        """One number per entry of the terms' directions, added up in the shape of a(x)."""
        return totals(self._entry_places, entries, self.fixed.size).reshape(self.fixed.shape)

    @cached_property
    def _entries(self) -> Affine:
        return Affine.of_matrix(self.directions, 0.0, self.term_direction)

    @cached_property
    def _entry_places(self) -> Ints:
        return self.term_row[self._entries.rows] * self.samples.dimension + self._entries.columns
