"""How the samples lie near the boundary: the density there, the margin, and the regime."""

import math
from dataclasses import dataclass
from enum import StrEnum
from statistics import NormalDist
from typing import Any

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.data.ball import Wasserstein, check_ball
from ccopt.data.tolerances import DISTANCE_TOL
from ccopt.geometry.events import Event
from ccopt.postsolve.curve import Curve, build_curve, measure
from ccopt.postsolve.intervals import effective_sample_size, upper_bound
from ccopt.postsolve.observations import once_each

FEWEST_SAMPLES = 20  # Fewer safe samples than this cannot decide the regime.
GAP_LEVEL = 1e-3  # A gap at the boundary that is less likely than this is not chance.
ON_BOUNDARY = 20 * DISTANCE_TOL  # Relative to a typical distance. Covers a solved event's slack.


class Regime(StrEnum):
    """Whether safe outcomes come arbitrarily close to failure."""

    ZERO_MARGIN = "zero margin"
    POSITIVE_MARGIN = "positive margin"

    def exponent(self, p: float) -> float:
        """The b for which radius n^-b gives a regularizer of order n^-1/2 (Corollaries 1, 2).

        At p = inf and a positive margin it is 0: no radius below the margin has any effect.
        """
        return 1 / (2 * p) + (0.5 if self is Regime.ZERO_MARGIN else 0.0)


@dataclass(frozen=True, repr=False)
class Boundary:
    """What the samples show at the boundary.

    Attributes:
        density: 𝔤(0), the probability per unit of distance just inside the boundary.
        interval: For the density, at `confidence`.
        bandwidth: The estimate uses the samples nearer than this.
        regime: Positive margin, whose radius shrinks more slowly, where the data cannot tell.
        conclusive: Whether the data could tell.
        margin: 0 at zero margin; otherwise `nearest`.
        nearest: The least distance of a sample inside the boundary. The margin is at most this.
        atom: The mass on the boundary itself, which any positive radius loses.
    """

    density: float
    interval: tuple[float, float]
    confidence: float
    bandwidth: float
    regime: Regime
    conclusive: bool
    margin: float
    nearest: float
    atom: float

    def __repr__(self) -> str:
        low, high = self.interval
        if self.conclusive and self.nearest == math.inf:
            return f"{self.regime}: no safe sample can be moved to failure"
        text = f"{self.regime}" + (f" {self.margin:.4g}" if self.margin else "")
        if not self.conclusive:
            text += " (the cautious choice: the data cannot tell it from zero margin)"
        text += f"; boundary density {self.density:.4g}, "
        text += f"{100 * self.confidence:g}% interval [{low:.4g}, {high:.4g}]"
        return text + (f"; mass {self.atom:.4g} on the boundary" if self.atom else "")


def estimate_boundary(
    event: Event,
    samples: Any,
    ball: Wasserstein | None = None,
    *,
    weights: Any = None,
    independent: bool = False,
) -> Boundary:
    """The boundary density, margin and regime of an event that was not fitted to the samples.

    The ball gives the norm, the scale, the support and the confidence; not the radius.
    """
    ball = check_ball(ball)
    samples, distances = measure(event, samples, ball, weights)
    distances, weights = once_each(event, samples, distances, independent)
    n = effective_sample_size(distances, weights, independent=independent)
    return boundary_of(build_curve(distances, weights, math.inf), n, ball.confidence)


def boundary_of(curve: Curve, n: float, confidence: float) -> Boundary:
    """The boundary estimate from a whole curve, at any p, and its effective sample size."""
    distances = curve.distances
    if curve.nominal_probability > 0 and not len(distances):
        far = math.inf
        return Boundary(
            0.0, (0.0, 0.0), confidence, far, Regime.POSITIVE_MARGIN, True, far, far, 0.0
        )
    typical = distances[int(0.9 * len(distances))] if len(distances) else 0.0
    on = int(np.searchsorted(distances, ON_BOUNDARY * typical, "right"))
    inside, atom = distances[on:], float(curve.regularizers[on])
    nearest = float(inside[0]) if len(inside) else math.inf
    found = _regime(inside)
    if found is Regime.POSITIVE_MARGIN or len(inside) < 2:
        # No sample lies in the gap, and that bounds the density across it.
        density, bandwidth = 0.0, nearest
        interval = (0.0, upper_bound(0, n, confidence) / nearest if len(inside) else math.inf)
    else:
        size = _window(inside)
        masses = np.diff(curve.regularizers[on : on + size + 1])
        density, error = _local_linear(inside[:size], masses, n)
        spread, bandwidth = NormalDist().inv_cdf((1 + confidence) / 2) * error, inside[size - 1]
        interval = (max(density - spread, 0.0), density + spread)
    return Boundary(
        density=density,
        interval=interval,
        confidence=confidence,
        bandwidth=float(bandwidth),
        regime=found or Regime.POSITIVE_MARGIN,
        conclusive=found is not None,
        margin=0.0 if found is Regime.ZERO_MARGIN else nearest,
        nearest=nearest,
        atom=atom,
    )


def _regime(distances: Floats) -> Regime | None:
    """The regime that the gap before the nearest of the sorted distances shows, if any.

    Where G(s) grows as s^τ from 0, the nearest of k distances is beyond a fraction r of the
    farthest with probability (1 - r^τ)^(k-1).
    """
    if len(distances) < FEWEST_SAMPLES:
        return None
    k = max(math.isqrt(len(distances)), FEWEST_SAMPLES)
    first, quarter, last = distances[[0, k // 4, k - 1]].tolist()
    ratio = first / last
    if (1 - ratio) ** (k - 1) >= GAP_LEVEL:
        return Regime.ZERO_MARGIN
    # A vanishing density (τ = 2) or a thin tail also leaves a gap, but not one with a sharp edge.
    sharp = quarter - first <= 0.4 * (last - first) or ratio > 0.8
    return Regime.POSITIVE_MARGIN if sharp and (1 - ratio**2) ** (k - 1) < GAP_LEVEL else None


def _window(distances: Floats) -> int:
    """How many sorted distances to use: n^(4/5), and fewer where the density is steep."""
    size = max(int(len(distances) ** 0.8), 2)
    for _ in range(3):
        inner = np.searchsorted(distances, distances[size - 1] / 2) / size
        if abs(inner - 0.5) <= 0.1 or size < 4 * FEWEST_SAMPLES:
            break
        size //= 2
    return size


def _local_linear(distances: Floats, masses: Floats, n: float) -> tuple[float, float]:
    """The density at 0 and its standard error.

    The kernel 6(1 - u)(1 - 2u) on [0, 1] has mass 1 and mean 0, so it loses nothing over the
    boundary, and a slope does not bias it.
    """
    bandwidth = distances[-1]
    u = distances / bandwidth
    kernel = 6 * (1 - u) * (1 - 2 * u)
    mean = masses @ kernel
    # One imagined sample on the boundary keeps the error honest where few are near it.
    variance = (masses @ kernel**2 - mean**2 + 36 / n) / n
    return float(max(mean, 0) / bandwidth), float(math.sqrt(variance) / bandwidth)
