"""The Wasserstein ball around the samples, and each sample's distance to failure in its metric.

A sample ξ *fails* the rows `A @ z <= b` if it violates one. Its signed distance to failure is
`min_k (b_k - a_k @ ξ) / ‖a_k‖`, where a row's norm is always the dual of the ground norm. On a
support, a safe sample's distance is that to the nearest failing point of the support, which is at
least as large. Both are exact (docs/theory.md).

A row's *rise* is the increase of `a @ z` as z moves from a sample. A move is *obstructed* if it is
longer than the sample's distance to the boundary of the support. Only then is a `Paths` needed.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ccopt.data.arrays import Floats, Ints, Mask, chunks
from ccopt.data.ball import Wasserstein
from ccopt.data.bounds import box_of, within
from ccopt.data.samples import Samples
from ccopt.data.support import Support
from ccopt.data.tolerances import DISTANCE_TOL, RADIUS_TOL, ROUNDING_TOL
from ccopt.geometry.paths import BoxPaths
from ccopt.geometry.polyhedra import PolyhedronPaths
from ccopt.geometry.slacks import dense, least_distances, nearest_rows
from ccopt.geometry.sparse_rows import SparseRows, entry_sums, of_entries
from ccopt.geometry.tail import Tail, even_tails, nearest_tail

PATH_WIDTH = 32  # For `chunks`: paths are quickest to trace for some thousand pairs at a time.


@dataclass(frozen=True, eq=False)
class AmbiguitySet:
    """The distributions within `radius` of the samples. Distance is the `norm` of `move / scales`.

    None leaves the samples' support. Rows are given as `A @ z <= b`, with A dense or sparse.
    """

    samples: Samples
    radius: float
    p: float
    norm: float
    scales: Floats

    @staticmethod
    def of(samples: Samples, ball: Wasserstein) -> "AmbiguitySet":
        """Until it is calibrated, a radius is 0."""
        scales = ball.scales(samples.dimension, None if ball.scale is None else samples.labels)
        radius = 0.0 if ball.is_auto else ball.numeric_radius
        return AmbiguitySet(supported(samples, ball), radius, ball.p, ball.norm, scales)

    @property
    def support(self) -> Support | None:
        return self.samples.support

    @property
    def is_separable(self) -> bool:
        """Whether a box bounds the moves, and each coordinate's move has a cost of its own."""
        return self.support is not None and self.support.is_box and (self.p, self.norm) == (1, 1)

    @cached_property
    def support_margins(self) -> Floats:
        """Each sample's distance to the boundary of the support."""
        if self.support is None:
            return np.full(self.samples.count, np.inf)
        support, values, moving = self.support, self.samples.values, self.scales > 0
        margins = np.minimum(support.upper - values, values - support.lower)[:, moving]
        margins = (margins / self.scales[moving]).min(axis=1, initial=np.inf)
        if not support.is_box:
            norms = self.norms(support.matrix)
            margins = np.minimum(
                margins, least_distances(support.matrix, support.limits, norms, values)
            )
        return np.maximum(margins, 0)

    @property
    def dual_norm(self) -> float:
        return {1.0: math.inf, 2.0: 2.0, math.inf: 1.0}[self.norm]

    @property
    def is_counting(self) -> bool:
        """Whether p = inf or the radius is 0.

        The worst-case risk is then just the mass of the samples nearer to failure than the radius.
        """
        return self.radius == 0 or self.p == math.inf

    @cached_property
    def spread(self) -> Floats:
        """Each coordinate's typical deviation: the samples', or the radius if that is larger."""
        return np.maximum(self.samples.typical[1], self.radius * self.scales)

    @property
    def diameter(self) -> float:
        """A bound on the distance between two samples, over the coordinates that can move."""
        moving = self.scales > 0
        return float(
            np.linalg.norm(2 * self.samples.box[1][moving] / self.scales[moving], self.norm)
        )

    def tail_shift(self, risk: float) -> float:
        """`radius * risk**(-1/p)`: how far the ball can move all of a mass `risk`."""
        if self.is_counting:
            return self.radius
        return float(self.radius * risk ** (-1 / self.p)) if risk else math.inf

    def norms(self, A: Any) -> Floats:
        """Each row's dual norm: how fast `A @ z` can change per unit of distance."""
        if isinstance(A, np.ndarray):
            return np.linalg.norm(A * self.scales, self.dual_norm, axis=1)
        sizes = abs(SparseRows(A.tocsr()) * self.scales)
        if self.norm == 1:
            return np.asarray(sizes.max(axis=1))
        return np.asarray((sizes**self.dual_norm).sum(axis=1) ** (1 / self.dual_norm))

    def paths(self, A: Floats, rows: Ints, samples: Ints) -> BoxPaths | PolyhedronPaths:
        """How each of these rows rises as its sample moves within the support."""
        support = self.support or Support.everything(self.samples.dimension)
        used, rows = np.unique(rows, return_inverse=True)
        values, metric = self.samples.values, (support, self.norm, self.scales)
        if support.is_box:
            return BoxPaths(*metric, A[used], rows, values, samples)
        return PolyhedronPaths(*metric, dense(A[used]), rows, values[samples])

    def rises(self, A: Floats, rows: Ints, samples: Ints, lengths: Any) -> Floats:
        """For each pair of a row and a sample, the largest rise over moves of that length."""
        lengths = np.broadcast_to(lengths, len(rows))
        with np.errstate(invalid="ignore"):
            rises = np.nan_to_num(lengths * self.norms(A)[rows], posinf=np.inf)
        obstructed = np.flatnonzero(lengths > self.support_margins[samples])
        for part in (obstructed[span] for span in chunks(len(obstructed), PATH_WIDTH)):
            rises[part] = self.paths(A, rows[part], samples[part]).rises(lengths[part])
        return rises

    def escape_rates(self, A: Floats) -> Floats:
        """Each row's largest rise per unit of distance in the support's recession cone."""
        if (support := self.support) is None:
            return self.norms(A)
        lower, upper = (np.where(np.isinf(e), e, 0.0) for e in (support.lower, support.upper))
        cone = Support(lower, upper, support.matrix, 0 * support.limits)
        origin = Samples(np.zeros((1, len(lower))), None, self.samples.sources, None, cone)
        rows = np.arange(len(A))
        return replace(self, samples=origin).paths(A, rows, 0 * rows).rises(1.0)

    def highest(self, A: Floats) -> Floats:
        """An upper bound on `A @ z` over the support. Exact if every coordinate can move."""
        support = self.support or Support.everything(self.samples.dimension)
        (centre, half_width), moving = self.samples.box, self.scales > 0
        lower = np.where(moving, support.lower, centre - half_width)
        upper = np.where(moving, support.upper, centre + half_width)
        tops = entry_sums(
            A, lambda a, j: a * np.where(a > 0, upper[j], np.where(a < 0, lower[j], 0))
        )
        if support.is_box or not len(A):
            return tops
        free, rows = replace(self, scales=np.where(moving, self.scales, 1)), np.arange(len(A))
        rises = free.paths(A, rows, 0 * rows).rises(np.inf)
        return np.minimum(tops, A @ self.samples.values[0] + rises)

    def are_unobstructed(self, A: Floats) -> Mask:
        """The rows whose distances are as without a support, unless the row holds on all of it.

        In a box, those are the rows on one coordinate, and those that rise towards no finite bound.
        """
        support = self.support or Support.everything(self.samples.dimension)
        meets_bound = ((A > 0) & np.isfinite(support.upper)) | (
            (A < 0) & np.isfinite(support.lower)
        )
        is_free = ~(meets_bound & (self.scales > 0)).any(axis=1)
        is_free &= self.highest(A) == np.inf
        is_single = (np.count_nonzero(A, axis=1) == 1) & (self.norms(A) > 0)
        return np.asarray((is_free | is_single) & support.is_box)

    def distances(self, A: Any, b: Floats, risk: float | None = None) -> Floats:
        """Each sample's signed distance to failure. It is inf if no point of the support fails.

        Given a `risk`, those beyond its tail may be only lower bounds.
        """
        if self.support is None:
            return least_distances(A, b, self.norms(A), self.samples.values)
        return self.nearest(A, b, risk=risk)[0]

    def nearest(
        self, A: Any, b: Floats, which: Any = slice(None), risk: float | None = None
    ) -> tuple[Floats, Ints]:
        """The distances of the samples `which`, and their nearest rows."""
        if self.support is None:
            b = b if b.ndim == 1 else b[which]
            return nearest_rows(A, b, self.norms(A), self.samples.values[which])
        A = A if isinstance(A, SparseRows) else dense(A)
        samples = np.arange(self.samples.count)[which]
        middle, spread = self.samples.typical
        tolerance = np.abs(A) @ (ROUNDING_TOL * np.abs(middle)) + DISTANCE_TOL * (
            np.abs(A) * spread
        ).max(axis=1)
        live = np.flatnonzero(self.highest(A) > np.atleast_2d(b).min(axis=0) + tolerance)
        if not len(live):
            return np.full(len(samples), np.inf), np.zeros(len(samples), dtype=np.intp)
        A, b, tolerance = A[live], b[..., live], tolerance[live]
        distances, rows = nearest_rows(
            A, b if b.ndim == 1 else b[which], self.norms(A), self.samples.values[which]
        )
        # So far these ignore the support: where a move is obstructed, they are lower bounds.
        is_bound = (distances >= self.support_margins[samples]) & (distances < np.inf)
        while is_bound.any():
            level = np.inf if risk is None else self.tail(distances, risk).beyond
            if not len(chosen := np.flatnonzero(is_bound & (distances <= level))):
                break
            # Correct more than the tail's, since others enter it as those grow.
            batch = np.flatnonzero(is_bound)
            if len(batch) > (count := 2 * len(chosen) + 16):
                batch = batch[np.argpartition(distances[batch], count)[:count]]
            for part in (batch[span] for span in chunks(len(batch), len(A))):
                found = self._nearest_within(A, b, tolerance, samples[part], rows[part])
                distances[part], rows[part], is_bound[part] = *found, False
        return distances, live[rows]

    def _nearest_within(
        self, A: Floats, b: Floats, tolerance: Floats, samples: Ints, guesses: Ints
    ) -> tuple[Floats, Ints]:
        """True distances of safe samples: to the rows guessed, then to any that may be nearer."""
        slacks = (b if b.ndim == 1 else b[samples]) - self.samples.values[samples] @ A.T
        with np.errstate(divide="ignore", invalid="ignore"):
            bounds = np.nan_to_num(np.maximum(slacks, 0) / self.norms(A), nan=np.inf, posinf=np.inf)
        found, places, rows = np.full(bounds.shape, np.inf), np.arange(len(samples)), guesses
        for _ in range(2):
            for part in chunks(len(rows), PATH_WIDTH):
                pair = places[part], rows[part]
                paths, rises = self.paths(A, rows[part], samples[pair[0]]), slacks[pair].clip(0)
                is_beyond = paths.rises(np.inf) <= rises + tolerance[rows[part]]
                found[pair] = np.where(
                    is_beyond, np.inf, paths.lengths(np.where(is_beyond, 0, rises))
                )
                bounds[pair] = np.inf
            places, rows = np.nonzero(bounds < found.min(axis=1, keepdims=True) * (1 - 1e-12))
        return found.min(axis=1), found.argmin(axis=1)

    def holds(self, A: Any, b: Floats, risk: float) -> bool:
        """Whether the rows hold together at this risk."""
        return self.keeps(self.distances(A, b, risk), risk)

    def worst_points(self, A: Floats, points: Floats, lengths: Any) -> Floats:
        """For each row a, the maximiser of `a @ z` within that length of the row's own point.

        This ignores the support: see `paths`.
        """
        scaled = A * self.scales
        if self.norm == 1:
            largest = np.arange(len(A)), np.abs(scaled).argmax(axis=1)
            steps = of_entries(*largest, np.sign(scaled[largest]), A.shape, like=A)
        elif self.norm == 2:
            steps = scaled / np.maximum(self.norms(A), 1e-300)[:, None]
        else:
            steps = np.sign(scaled)
        return points + np.reshape(lengths, (-1, 1)) * steps * self.scales

    def tail(self, distances: Floats, risk: float) -> Tail:
        return nearest_tail(distances, self.samples.weights, risk)

    def row_tails(self, A: Floats, risk: float, length: float = 0.0) -> list[Tail]:
        """For each row a, the `risk` of mass where `a @ z` is largest. Distances are `-a @ z`.

        Each z is a sample, moved by at most `length` to raise that row.
        """
        tails = []
        for part in chunks(len(A), self.samples.count):
            block = -A[part] @ self.samples.values.T
            if length:
                quantiles = np.array([tail.beyond for tail in self.tails(block, risk)])
                reach = quantiles + length * self.norms(A[part])
                rows, samples = np.nonzero(block <= reach[:, None])
                block[rows, samples] -= self.rises(A[part], rows, samples, length)
            tails += self.tails(block, risk)
        return tails

    def row_cvars(self, A: Floats, risk: float) -> Floats:
        """The worst-case CVaR of each `a @ ξ` without the support: an upper bound with it."""
        means = np.array([tail.masses @ tail.distances for tail in self.row_tails(A, risk)]) / risk
        return self.tail_shift(risk) * self.norms(A) - means

    def tails(self, distances: Floats, risk: float) -> list[Tail]:
        if self.samples.weights is None:
            return even_tails(distances, risk)
        return [self.tail(row, risk) for row in distances]

    def tolerated_radius(self, distances: Floats, risk: float) -> float:
        """The largest radius at which these distances keep the risk; -inf if there is none."""
        return self.tail(distances, risk).tolerated_radius(self.p)

    def keeps(self, distances: Floats, risk: float) -> bool:
        """Whether the worst-case risk is at most `risk`, given the samples' signed distances."""
        # At p = inf the risk jumps at the tolerated radius, so nothing may be forgiven there.
        forgiven = 0.0 if self.p == math.inf else RADIUS_TOL
        return self.tolerated_radius(distances, risk) >= self.radius * (1 - forgiven)


def supported(samples: Samples, ball: Wasserstein) -> Samples:
    """The samples, with the ball's support besides their own bounds."""
    if (given := ball.support) is None:
        return samples
    if isinstance(given, tuple):
        return within(samples, box_of(given, samples, "support"))
    return within(samples, Support.polyhedron(dense(given.aligned(samples)), given.b))
