"""One chance constraint: its rows, its ambiguity set, and the sizes that its tolerances use."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from ccopt.data.arrays import Floats, Ints, Mask, median
from ccopt.data.ball import Wasserstein
from ccopt.data.samples import Samples
from ccopt.data.tolerances import DISTANCE_TOL, NOISE_TOL, RADIUS_SHARE_TOL, ROUNDING_TOL
from ccopt.geometry.ambiguity import AmbiguitySet
from ccopt.geometry.events import LinearEvent
from ccopt.geometry.tail import Tail
from ccopt.program.affine import spans
from ccopt.program.proportional import norm_ratios
from ccopt.program.rows import UncertainRows

_FAINTEST = 1e-10  # Of a row's constant: a smaller variation is taken for rounding.


@dataclass(frozen=True, eq=False)
class Grouping:
    """Named groups of consecutive rows."""

    of_row: Ints
    names: Sequence[str]

    @cached_property
    def starts(self) -> Ints:
        """Each group's first row."""
        return np.flatnonzero(np.diff(self.of_row, prepend=-1))

    def take(self, rows: Ints) -> "Grouping":
        groups, of_row = np.unique(self.of_row[rows], return_inverse=True)
        return Grouping(of_row, [self.names[group] for group in groups])


@dataclass(frozen=True, eq=False)
class Chance:
    """The rows hold together with probability `1 - risk`, throughout the `ball`.

    Attributes:
        key: Finds this constraint in a result, without holding the user's object.
        asked: The ball as the user gave it, or as calibration completed it. Its support has gone
            to the samples.
        units: `magnitudes` and `unit`, to keep from other samples.
        written: The user's rows, where a maximum has turned some of them into several.
        parts: For `joint=False`: the groups of rows, each of which holds by itself.
    """

    name: str
    key: str
    risk: float
    asked: Wasserstein
    samples: Samples
    rows: UncertainRows
    units: tuple[Floats, float] | None = None
    written: Grouping | None = None
    parts: Grouping | None = None

    @cached_property
    def ball(self) -> AmbiguitySet:
        return AmbiguitySet.of(self.samples, self.asked)

    @property
    def size(self) -> int:
        return len(self.rows.fixed)

    @cached_property
    def spans(self) -> list[slice]:
        """The rows of each part. A joint constraint is one part."""
        starts = [0] if self.parts is None else self.parts.starts.tolist()
        return list(map(slice, starts, [*starts[1:], self.size]))

    @cached_property
    def user_rows(self) -> Grouping:
        """The rows as results name them."""
        return self.parts or self.written or Grouping(np.arange(self.size), self.rows.names)

    def rows_of(self, parts: Ints) -> Ints:
        assert self.parts is not None
        return spans(np.append(self.parts.starts, self.size), parts)[1]

    @cached_property
    def first_part(self) -> "Chance":
        return self if self.parts is None else self.part(0)

    def part(self, k: int) -> "Chance":
        """One of the parts, as a joint constraint."""
        assert self.parts is not None
        rows = self.rows.take(np.arange(self.spans[k].start, self.spans[k].stop))
        name = f"{self.name} ({self.parts.names[k]})"
        part = Chance(name, f"{self.key} {k}", self.risk, self.asked, self.samples, rows)
        vars(part)["ball"] = self.ball  # With all that it has computed.
        return part

    @cached_property
    def shared_norms(self) -> Floats | None:
        """Numbers N_k with ‖a_k(x)‖ = N_k ν(x) for one function ν, if there are any.

        So it is for constant rows, for one row, and for the two sides of a band.
        """
        if self.rows.are_constant:
            return self.ball.norms(self.rows.fixed)
        ratios = np.ones(1) if self.size == 1 else norm_ratios(self.rows, self.ball)
        return None if ratios is None else ratios * self.magnitudes[0] / self.unit

    @cached_property
    def magnitudes(self) -> Floats:
        """How much each row varies over the samples where every decision is of size 1."""
        if self.units is not None:
            return self.units[0]
        # A row whose uncertainty is only rounding must not be magnified without limit.
        rhs_sizes = self.rows.rhs_sizes(np.ones(self.rows.width))
        magnitudes = np.maximum(self._spreads, np.where(self._spreads > 0, 1e-6, 1.0) * rhs_sizes)
        magnitudes = np.maximum(magnitudes, _FAINTEST * np.abs(self.rows.rhs_offset))
        return np.where(magnitudes > 0, magnitudes, 1.0)

    @cached_property
    def unit(self) -> float:
        """A typical distance between samples, in the directions that the rows can see."""
        if self.units is not None:
            return self.units[1]
        norms = self.ball.norms(self.rows.reference)
        moving = (norms > 0) & (self._spreads > 0)
        return median(self._spreads[moving] / norms[moving]) if moving.any() else 1.0

    @cached_property
    def _spreads(self) -> Floats:
        return (self.rows.reference * self.ball.spread).max(axis=1, initial=0)

    def safe_set(self, x: Floats) -> tuple[Floats, Floats]:
        """a(x) and b(x), with the tolerances built into b. Decisions should be of size 1."""
        (A, b), ball = self.rows.at(x), self.ball
        sizes, rhs_sizes = np.abs(A), self.rows.rhs_sizes(x)
        tolerance = DISTANCE_TOL * (sizes * ball.spread).max(axis=1)
        if ball.radius:  # Or it could pay for a tiny radius by itself.
            norms = ball.norms(A)
            cap = np.where(norms > 0, RADIUS_SHARE_TOL * ball.radius * norms, np.inf)
            tolerance = np.minimum(tolerance, cap)
        tolerance += ROUNDING_TOL * (rhs_sizes + sizes @ np.abs(self.samples.typical[0]))
        if (idle := self.idle(A)).any():
            A = A * ~idle[:, None]
            tolerance[idle] = NOISE_TOL * (self.magnitudes + rhs_sizes)[idle]
        if ball.support is not None:  # Noise must not open an unbounded side.
            A = A * (sizes > NOISE_TOL * self.rows.reference)
        return A, b + tolerance

    def event(self, x: Floats) -> LinearEvent:
        return LinearEvent(*self.safe_set(x), names=self.rows.names, fitted_to=self.samples)

    def distances(self, x: Floats) -> Floats:
        return self.ball.distances(*self.safe_set(x))

    def holds(self, x: Floats) -> bool:
        return self.ball.holds(*self.safe_set(x), self.risk)

    def tail(self, distances: Floats) -> Tail:
        return self.ball.tail(distances, self.risk)

    def idle(self, A: Floats) -> Mask:
        """The rows of a(x) that hold no uncertainty, up to solver noise."""
        return np.asarray(~(np.abs(A) > NOISE_TOL * self.rows.reference).any(axis=1))

    def centred(self) -> "Chance":
        """The same constraint on samples moved to the origin, if far from it for their spread."""
        (middle, spread), samples = self.samples.typical, self.samples
        is_far = np.abs(middle) > 20 * spread
        if (np.abs(middle) == spread).any():  # So it is for a constant.
            is_far |= samples.box[1] == 0
        shift = np.where(is_far, middle, 0.0)
        if not shift.any():
            return self
        support = samples.support and samples.support.about(shift)
        moved = replace(samples, values=samples.values - shift, support=support)
        return replace(self, samples=moved, rows=self.rows.about(shift))

    def take_rows(self, rows: Ints) -> "Chance":
        written, parts = (None if g is None else g.take(rows) for g in (self.written, self.parts))
        return replace(self, rows=self.rows.take(rows), units=None, written=written, parts=parts)

    def by_written_row(self, values: Floats) -> Floats:
        """One number per row, such as its dual, added up by the user's rows."""
        return values if self.written is None else np.add.reduceat(values, self.written.starts)

    def with_radius(self, radius: float | Literal["auto"]) -> "Chance":
        return replace(self, asked=self.asked.with_radius(radius))

    def with_samples(self, samples: Samples) -> "Chance":
        return replace(self, samples=samples)
