"""The staircase relaxation of a joint constraint with constant rows.

Let the *level*, the farthest distance in the tail, lie in [t₁, t₂]. A sample nearer than t₁ is then
in the tail, and the rest of the tail is no farther than t₂, so the constraint implies

    sum(w_i u_i) <= ε - (ρ / t₂)^p,     u_i >= 1 - (d_ik / t₂)^p wherever d_ik < t₁.

This is exact at t₁ = t₂, and its error is of second order in t₂ - t₁. For p = inf or ρ = 0 the
*losses* u_i are steps at the radius, and there is no t.

Within one row all these losses are functions of the scalar b_k. As b_k falls, each loss jumps once
and is then concave, so it lies above its chords. The *staircase* is the incremental model of those
piecewise linear functions over a grid of b_k. Its ordered fractions of the steps describe the
convex hull of the whole row, and binaries between the steps make it exact. With a support a
distance is convex in b_k, so all of that still holds.

Where b_k is a sum of integers, the grid is its possible values, and the steps themselves are
binary.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.data.tolerances import MASS_TOL
from ccopt.formulations.sample_rows import SampleRows
from ccopt.formulations.thresholds import thresholds
from ccopt.geometry.tail import Tail
from ccopt.program.affine import Affine
from ccopt.program.chance import Chance
from ccopt.program.lattice import Lattice

_MOST_POINTS = 100  # Of a row's lattice. Each takes a binary.
_NOISE = 1e-7  # A limit this near to an `a @ ξ`, in units of its row, may be meant to equal it.


class Staircase:
    """The samples beyond each row's quantile, from which a relaxation is made for any [t₁, t₂]."""

    def __init__(self, chance: Chance, lattices: Sequence[Lattice] | None = None) -> None:
        """`lattices` hold the possible values of each b_k."""
        self.chance, self._lattices = chance, lattices
        self._norms = chance.ball.norms(chance.rows.fixed)
        self._moved: dict[float, list[Tail]] = {}
        self._tails = chance.ball.row_tails(chance.rows.fixed, chance.risk)
        self._thresholds = thresholds(chance, chance.rows.fixed, self._tails, chance.risk)
        self._extra_limits: list[Floats] = []

    def add_levels(self, b: Floats) -> None:
        """Make later relaxations exact at this right-hand side."""
        self._extra_limits.append(b)

    def lower_bounds(self, near: float) -> Floats:
        """The least b_k of any decision whose level is at least `near`."""
        return np.maximum(self._thresholds, [-tail.beyond for tail in self._moved_tails(near)])

    def tops(self, near: float) -> Floats:
        """The least b_k at which a row has no loss."""
        return np.array([-tail.distances[0] for tail in self._moved_tails(near)])

    def require(
        self,
        sample_rows: SampleRows,
        levels: Sequence[float],
        rows: Ints,
        *,
        integer: bool,
        most_steps: int,
    ) -> None:
        """Add the relaxation for t in `levels`: the staircases of `rows`, and the budget."""
        chance, model, (near, far) = self.chance, sample_rows.model, levels
        samples, on_lattice = chance.samples, integer and self._lattices is not None
        has_binaries = integer and not (chance.ball.is_counting or on_lattice)
        used = np.unique(np.concatenate([self._moved_tails(near)[k].samples for k in rows]))
        shares = np.zeros(samples.count, dtype=np.intp)
        shares[used] = model.add_columns(
            len(used), 0, 1, integer=integer and not (has_binaries or on_lattice)
        )
        least_limits, tops, descents, parts = self.lower_bounds(near), [], [], []
        for row in rows:
            members, grid, losses = self._losses(
                row, least_limits[row], near, far, has_binaries, most_steps
            )
            heights = -np.diff(grid)
            steps = model.add_columns(len(heights), 0, 1)
            model.integer[steps] = on_lattice | (has_binaries & (heights == 0))
            rises = np.diff(losses, axis=1)
            owners, places = np.nonzero(rises)
            taken = Affine(owners, steps[places], rises[owners, places], losses[:, 0])
            parts += [
                Affine.of(steps[:-1]) - Affine.of(steps[1:]),
                Affine.of(shares[members]) - taken,
            ]
            tops.append(grid[0])
            descents.append(Affine.of(steps, heights / chance.magnitudes[row]).summed())
        parts.append(sample_rows.surplus(rows, np.array(tops)) + Affine.stack(descents))
        allowed = chance.risk * (1 + MASS_TOL) * samples.count
        if not chance.ball.is_counting:
            allowed -= (chance.ball.radius / far) ** chance.ball.p * samples.count
        elif samples.weights is None:
            allowed = np.floor(allowed)
        parts.append(
            Affine.of(shares[used], -samples.masses[used] * samples.count).summed() + allowed
        )
        model.require(Affine.stack(parts))

    def _moved_tails(self, near: float) -> list[Tail]:
        """Each row's tail once the samples have moved that far towards failure."""
        chance = self.chance
        if near not in self._moved and chance.ball.support is not None:
            self._moved[near] = chance.ball.row_tails(chance.rows.fixed, chance.risk, near)
        elif near not in self._moved:
            self._moved[near] = [
                replace(tail, distances=tail.distances - rise, beyond=tail.beyond - rise)
                for tail, rise in zip(self._tails, near * self._norms, strict=True)
            ]
        return self._moved[near]

    def _losses(
        self, row: int, bottom: float, near: float, far: float, has_binaries: bool, most_steps: int
    ) -> tuple[Ints, Floats, Floats]:
        """The samples that can lose in this row, its falling grid, and their losses there."""
        tail, norm, ball = self._moved_tails(near)[row], self._norms[row], self.chance.ball
        count = int((-tail.distances > bottom).sum())
        members, entries = tail.samples[:count], -tail.distances[:count]
        lhs = ball.samples.values[members] @ self.chance.rows.fixed[row]
        if self._lattices is None:
            breaks = entries if ball.is_counting else np.concatenate([entries, lhs])
            grid = self._grid(row, breaks, bottom, entries.max(initial=bottom), most_steps)
            grid = np.repeat(grid, 2)[:-1] if has_binaries else grid
            # A sample counts from the step after the one on which it enters.
            entered = entries[:, None] >= np.concatenate([[np.inf], grid[:-1]])
        else:
            noise = _NOISE * self.chance.magnitudes[row]
            grid = self._lattices[row].between(bottom - noise, entries.max(initial=bottom) - noise)
            grid = grid[::-1]
            entered = entries[:, None] - noise > grid
        losses = entered.astype(float)
        if norm > 0 and not ball.is_counting:
            slacks = np.maximum(grid - lhs[:, None], 0)
            distances = slacks / norm
            if ball.support is not None:  # Just short of its entry, where a distance may jump.
                slacks = np.minimum(slacks, (entries - lhs)[:, None] * (1 - 1e-9)).clip(0)
                places, steps = np.nonzero(
                    entered & (distances > ball.support_margins[members, None])
                )
                paths = ball.paths(self.chance.rows.fixed, 0 * places + row, members[places])
                distances[places, steps] = np.minimum(paths.lengths(slacks[places, steps]), near)
            losses *= 1 - np.minimum(distances / far, 1) ** ball.p
        return members, grid, losses

    def _grid(self, row: int, breaks: Floats, bottom: float, top: float, most: int) -> Floats:
        """At most that many of the breaks, falling from the top to the bottom."""
        grid = np.unique(np.concatenate([breaks, [bottom], [b[row] for b in self._extra_limits]]))
        grid = grid[(grid >= bottom) & (grid <= top)][::-1]
        if len(grid) <= most:
            return grid
        # Good decisions stay near the top, so the steps grow with depth.
        kept = np.geomspace(most / 4, len(grid) - 1 + most / 4, most)
        return grid[np.unique(np.round(kept - most / 4).astype(np.intp))]


def coarse_lattices(chance: Chance, integer: Mask, far: float) -> list[Lattice] | None:
    """The lattice of each b_k, if all have few points at which a sample is nearer than `far`."""
    lattices, ball, A = Lattice.of_limits(chance.rows, integer), chance.ball, chance.rows.fixed
    if lattices is None or ball.support is not None:
        return None
    depths = [tail.beyond - tail.distances[0] for tail in ball.row_tails(A, chance.risk)]
    counts = (depths + far * ball.norms(A)) / [lattice.step for lattice in lattices]
    return lattices if counts.max() <= _MOST_POINTS else None


def least_level(chance: Chance, lattices: Sequence[Lattice], near: float) -> float:
    """The least distance from `near` up that any sample can have to any row."""
    A, least = chance.rows.fixed, np.inf
    norms, noises = chance.ball.norms(A), _NOISE * chance.magnitudes
    for row in np.flatnonzero(norms).tolist():
        lhs = chance.samples.values @ A[row]
        limits = lattices[row].ceil(lhs + near * norms[row] - noises[row])
        least = min(least, (limits - lhs).min() / norms[row])
    return max(float(least), near)
