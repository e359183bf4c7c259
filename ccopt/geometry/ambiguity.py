"""The ambiguity set: the one place that knows how far a sample is from a row."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ccopt.data.arrays import Floats, Ints, chunks
from ccopt.data.ball import Wasserstein
from ccopt.data.samples import Samples
from ccopt.data.tolerances import RADIUS_TOL
from ccopt.geometry.slacks import least_distances, nearest_rows
from ccopt.geometry.tail import Tail, even_tails, nearest_tail


@dataclass(frozen=True, eq=False)
class AmbiguitySet:
    """The distributions within `radius` of the samples. Distance is the `norm` of `move / scales`.

    Rows are given as `A @ z <= b`, with A dense or sparse.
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
        return AmbiguitySet(
            samples, 0.0 if ball.is_auto else ball.numeric_radius, ball.p, ball.norm, scales
        )

    @property
    def dual_norm(self) -> float:
        return {1.0: math.inf, 2.0: 2.0, math.inf: 1.0}[self.norm]

    @property
    def is_counting(self) -> bool:
        """Whether the worst case only counts the samples nearer to failure than the radius."""
        return self.radius == 0 or self.p == math.inf

    @cached_property
    def spread(self) -> Floats:
        """A typical deviation per coordinate, by chance or within the ball."""
        return np.maximum(self.samples.typical[1], self.radius * self.scales)

    @property
    def diameter(self) -> float:
        """No two samples are farther apart in the coordinates that can move."""
        moving = self.scales > 0
        return float(
            np.linalg.norm(2 * self.samples.box[1][moving] / self.scales[moving], self.norm)
        )

    def tail_shift(self, risk: float) -> float:
        """How far the ball can move a tail of this mass, all of it alike."""
        return float(self.radius * risk ** (-1 / self.p))

    def norms(self, A: Any) -> Floats:
        """How fast each row of `A @ z` can change per unit of distance."""
        if isinstance(A, np.ndarray):
            return np.linalg.norm(A * self.scales, self.dual_norm, axis=1)
        from scipy.sparse.linalg import norm

        return norm(A.multiply(self.scales), self.dual_norm, axis=1)

    def distances(self, A: Any, b: Floats) -> Floats:
        """Each sample's signed distance to failure."""
        return least_distances(A, b, self.norms(A), self.samples.values)

    def nearest(self, A: Any, b: Floats, which: Any = slice(None)) -> tuple[Floats, Ints]:
        """The distances of the samples `which`, and their nearest rows."""
        b = b if b.ndim == 1 else b[which]
        return nearest_rows(A, b, self.norms(A), self.samples.values[which])

    def worst_points(self, A: Floats, points: Floats, lengths: Any) -> Floats:
        """For each row, the point within that length of its own point at which it is highest."""
        scaled = A * self.scales
        if self.norm == 2:
            steps = scaled / np.maximum(np.linalg.norm(scaled, axis=1, keepdims=True), 1e-300)
        else:
            steps = np.sign(scaled)
        if self.norm == 1:
            steps *= np.arange(A.shape[1]) == np.abs(scaled).argmax(axis=1, keepdims=True)
        return points + np.reshape(lengths, (-1, 1)) * steps * self.scales

    def tail(self, distances: Floats, risk: float) -> Tail:
        return nearest_tail(distances, self.samples.weights, risk)

    def row_tails(self, A: Floats, risk: float) -> list[Tail]:
        """For each row a, the `risk` of mass where `a @ z` is largest. Distances are `-a @ z`."""
        blocks = (-A[part] @ self.samples.values.T for part in chunks(len(A), self.samples.count))
        if self.samples.weights is None:
            return [tail for block in blocks for tail in even_tails(block, risk)]
        return [self.tail(row, risk) for block in blocks for row in block]

    def tolerated_radius(self, distances: Floats, risk: float) -> float:
        """The largest radius at which these distances keep the risk; -inf if there is none."""
        return self.tail(distances, risk).tolerated_radius(self.p)

    def keeps(self, distances: Floats, risk: float) -> bool:
        # At p = inf the risk jumps at the tolerated radius, so nothing may be forgiven there.
        forgiven = 0.0 if self.p == math.inf else RADIUS_TOL
        return self.tolerated_radius(distances, risk) >= self.radius * (1 - forgiven)
