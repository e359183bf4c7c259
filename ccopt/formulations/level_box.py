"""A linear relaxation of a joint constraint, for the decisions whose levels lie in a box.

The rays `z_k(x) * (u @ ξ) <= b_k(x)` that share a direction u hold together on an interval of
`u @ ξ`. Each of its two *sides*, u and -u, has a *level*: its largest value at which they hold. A
*planar* row is one whose a(x) stays in a plane.

- The levels' lower ends give two points in that interval, at which every such ray holds.
- Their upper ends bound the samples' distances to failure, and so use up some of the risk. That
  raises the lower ends, and the `Envelope` of every planar row.

See "Shared levels" in docs/theory.md.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.formulations.envelope import Envelope
from ccopt.formulations.formulation import VIOLATION_TOL
from ccopt.formulations.sample_rows import SampleRows
from ccopt.geometry.limit_bounds import DistanceBounds, Segments
from ccopt.geometry.slacks import row_slacks
from ccopt.geometry.tail import Tails
from ccopt.program.directions import Directions
from ccopt.solvers.working_model import RowBlock

# In units of a row's magnitude. An envelope is not so exact that a smaller violation matters.
_CUT_TOL, _NEARLY_BINDING = 1e-4, 0.05
_CORNERS_AT_ONCE = 3  # For each row in a round: more rows against more rounds.


@dataclass(frozen=True, eq=False)
class Box:
    """A range for each side's level, with what has been proved within it."""

    lower: Floats
    upper: Floats
    bounds: dict[int, Floats] = field(default_factory=dict)  # Of the planar rows' envelopes.
    cuts: tuple[Ints, Floats, Mask] | None = None  # Planar rows, their points, and which bind.

    def halves(self, side: int, level: float) -> tuple["Box", "Box"]:
        lower, upper = self.lower.copy(), self.upper.copy()
        lower[side] = upper[side] = level
        return replace(self, upper=upper), replace(self, lower=lower)


class Sides:
    """What all the boxes of one constraint have in common. Sides 2j and 2j + 1 are opposite.

    Attributes:
        of_rays: 2 × rays: the two sides of each. Other arrays by ray have this shape too.
        units: For each side, a point at level 1.
    """

    def __init__(self, sample_rows: SampleRows, directions: Directions) -> None:
        chance = self.chance = sample_rows.chance
        self.sample_rows, self.directions = sample_rows, directions
        used, which = np.unique(directions.of_ray, return_inverse=True)
        vectors = directions.vectors[used].toarray()
        self.vectors = np.stack([vectors, -vectors], axis=1).reshape(-1, vectors.shape[1])
        self.units = self.vectors / (self.vectors**2).sum(axis=1, keepdims=True)
        self.segments = Segments(chance.ball, chance.risk, np.array([self.vectors] * 2))
        self.of_rays = 2 * which + np.arange(2)[:, None]
        self.root = Box(np.full(2 * len(used), -np.inf), np.full(2 * len(used), np.inf))
        # The rays that the next model starts with, and those of them that are guessed to bind.
        self.is_wanted = np.array([sample_rows.are_short[directions.rays]] * 2)
        self.was_tight = np.zeros(self.of_rays.shape, dtype=bool)
        self._envelopes: dict[int, Envelope] = {}

    @cached_property
    def highest(self) -> Floats:
        """The level from which each side holds on the whole support."""
        return self.chance.ball.highest(self.vectors)

    @cached_property
    def margins(self) -> Floats:
        """What the radius adds to each side's least level, if there is no support."""
        ball = self.chance.ball
        tails = ball.row_tails(self.vectors, self.chance.risk)
        shifts = Tails.of(tails).shortfalls(ball.radius * ball.norms(self.vectors), ball.p)
        return np.asarray(shifts + [tail.beyond for tail in tails])

    @property
    def work(self) -> int:
        return self.segments.work + sum(one.segments.work for one in self._envelopes.values())

    def envelope(self, place: int) -> Envelope:
        """That of planar row number `place`."""
        if place not in self._envelopes:
            row, plane = self.directions.planar[place], self.directions.plane(place)
            self._envelopes[place] = Envelope(self.chance, row, plane)
        return self._envelopes[place]

    def distances(self, levels: Floats) -> Floats:
        """The samples' distances to these levels. Beyond the tail they may be too small."""
        chance, is_finite = self.chance, np.isfinite(levels)
        if not is_finite.any():
            return np.full(chance.samples.count, np.inf)
        return chance.ball.distances(self.vectors[is_finite], levels[is_finite], chance.risk)

    def factors(self, A: Floats) -> Floats:
        """Each ray's z, towards either side."""
        z = np.einsum("ij,ij->i", A[self.directions.rays], self.units[self.of_rays[0]])
        return np.array([z, -z])

    def levels(self, x: Floats) -> Floats:
        (A, b), rays = self.chance.rows.at(x), self.directions.rays
        factors, levels = self.factors(A), np.full(len(self.vectors), np.inf)
        faces = (factors > 0) & ~self.chance.idle(A)[rays]
        np.minimum.at(levels, self.of_rays[faces], np.array([b[rays]] * 2)[faces] / factors[faces])
        return levels


class LevelBox:
    """The relaxation as a `Formulation`, unless the box `is_empty` of feasible decisions."""

    def __init__(self, sides: Sides, box: Box, is_spent: Callable[[], bool]) -> None:
        """Once the effort `is_spent`, it tightens no more envelopes."""
        chance = sides.chance
        self._sides, self._sample_rows, self._is_spent = sides, sides.sample_rows, is_spent
        self._distances = sides.distances(box.upper)
        self._distance_bounds = DistanceBounds.nearest(chance.ball, self._distances, chance.risk)
        self.is_empty = not chance.ball.keeps(self._distances, chance.risk)
        if self.is_empty:
            return
        lower = sides.segments.lower_bounds(self._distance_bounds, np.array([box.lower] * 2)).min(
            axis=0
        )
        self._box = replace(box, lower=lower, bounds=dict(box.bounds))
        self.is_empty = bool((lower > box.upper).any())
        self._corners: dict[int, Floats] = {}
        self._cuts: list[tuple[RowBlock, Ints, Floats]] = []
        self._rays: list[tuple[RowBlock, Mask]] = []
        # Two ends that have passed each other are not known to lie in the interval.
        self._is_missing = (lower[::2] + lower[1::2] >= 0)[sides.of_rays // 2]
        tight = {}
        if (chosen := sides.is_wanted & self._is_missing).any():
            tight[self._require_rays(chosen)] = sides.was_tight[chosen]
        if box.cuts is not None:
            tight[self._cut(*box.cuts[:2])] = box.cuts[2]
        self._sample_rows.model.hint(np.zeros(0, dtype=np.intp), tight)

    def separate(self, x: Floats) -> bool:
        sides, (A, b) = self._sides, self._sample_rows.at(x)
        limits = (b + VIOLATION_TOL * sides.chance.magnitudes)[sides.directions.rays]
        lower = np.where(self._is_missing, self._box.lower[sides.of_rays], 0.0)
        if is_broken := (broken := self._is_missing & (sides.factors(A) * lower > limits)).any():
            self._require_rays(broken)
        return self._cut_corners(A, b) or bool(is_broken) or self._tighten_envelopes(A, b)

    def proved(self, x: Floats, tight: dict[RowBlock, Mask]) -> Box:
        """The box for its halves to start from, given its optimum and the rows that bind there."""
        for block, chosen in self._rays:
            self._sides.was_tight[chosen] = tight[block]
        if not self._cuts:
            return self._box
        parts = [(rows, points, tight[block]) for block, rows, points in self._cuts]
        rows, points, binds = map(np.concatenate, zip(*parts, strict=True))
        A, b = self._sample_rows.at(x)
        slacks = b[rows] - np.einsum("ij,ij->i", A[rows], points)
        kept = slacks < _NEARLY_BINDING * self._sides.chance.magnitudes[rows]
        return replace(
            self._box, cuts=(rows[kept], points[kept], binds[kept]) if kept.any() else None
        )

    def _require_at(self, rows: Ints, points: Floats) -> RowBlock:
        return self._sample_rows.model.require(self._sample_rows.slacks(rows, points))

    def _require_rays(self, chosen: Mask) -> RowBlock:
        sides, own = self._sides, self._sides.of_rays[chosen]
        rows = sides.directions.rays[np.nonzero(chosen)[1]]
        block = self._require_at(rows, sides.units[own] * self._box.lower[own, None])
        self._rays.append((block, chosen))
        sides.is_wanted |= chosen
        self._is_missing &= ~chosen
        return block

    def _cut(self, rows: Ints, points: Floats) -> RowBlock:
        self._cuts.append((block := self._require_at(rows, points), rows, points))
        return block

    def _cut_corners(self, A: Floats, b: Floats) -> bool:
        """Require each planar row at the few corners of its envelope that it violates most."""
        rows, points = [], []
        for row, corners in self._corners.items():
            excess = (corners @ A[row] - b[row]) / self._sides.chance.magnitudes[row]
            if excess.max(initial=0) > _CUT_TOL:
                points.append(corners[np.argsort(-excess)[:_CORNERS_AT_ONCE]])
                rows += [row] * len(points[-1])
        if rows:
            self._cut(np.array(rows), np.vstack(points))
        return bool(rows)

    def _tighten_envelopes(self, A: Floats, b: Floats) -> bool:
        """Compute the envelope in this box of each planar row that may break the risk."""
        for place in self._violated_rows(A, b):
            if self._is_spent():
                break
            row, envelope = self._sides.directions.planar[place], self._sides.envelope(place)
            bounds = envelope.segments.lower_bounds(
                self._distance_bounds, self._box.bounds.get(row)
            )
            self._box.bounds[row], self._corners[row] = bounds, envelope.corners(bounds)
        return self._cut_corners(A, b)

    def _violated_rows(self, A: Floats, b: Floats) -> Iterator[int]:
        """The planar rows, with no envelope yet, that break the risk if the support is ignored."""
        chance, planar = self._sides.chance, self._sides.directions.planar
        ball, A, b = chance.ball, A[planar], b[planar]
        # A row that is farther than this from every sample leaves the constraint as it is.
        reach = chance.tail(self._distances).beyond
        reach, norms = reach if reach < np.inf else ball.tail_shift(chance.risk), ball.norms(A)
        least = self._sample_rows.least_slacks(A, b)
        near = np.flatnonzero((least < reach * norms) & ~np.isin(planar, list(self._corners)))
        near = near[np.argsort(least[near] / chance.magnitudes[planar[near]])]
        for place, slacks in zip(
            near, row_slacks(A[near], b[near], chance.samples.values), strict=True
        ):
            distances = slacks / max(norms[place], 1e-100)
            if distances.min() < reach and not ball.keeps(
                np.minimum(distances, self._distances), chance.risk
            ):
                yield int(place)
