"""The regularizer at every radius, from one sort.

The worst distribution moves safe samples to the boundary, nearest first, at a cost of
`mass * distance**p` each, until the budget `radius**p` is spent (Yang and Gao, Lemma 1).
"""

import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from ccopt.data.arrays import Floats, Ints, as_floats
from ccopt.data.ball import Wasserstein, check_ball, check_risk
from ccopt.data.errors import InputError
from ccopt.data.samples import Samples, as_samples
from ccopt.data.tolerances import MASS_TOL
from ccopt.geometry.ambiguity import supported
from ccopt.geometry.events import Event, check_event
from ccopt.geometry.tail import nearest_tail
from ccopt.postsolve.intervals import share

LOG_RANGE = 500  # Powers that span less than e to this neither overflow nor vanish.
JUST_ABOVE = 1 + 1e-12  # At p = inf a sample is lost only beyond its distance.


@dataclass(frozen=True, eq=False, repr=False)
class Curve:
    """The worst case as a function of the radius. Its methods take a radius or an array of them.

    Attributes:
        distances: Of the safe samples that the ball can reach, nearest first.
        radii: `radii[j]` moves exactly the nearest j of them, so it starts at 0.
        regularizers: `regularizers[j]` is the mass of those j.
    """

    p: float
    nominal_probability: float
    distances: Floats
    radii: Floats
    regularizers: Floats

    def __repr__(self) -> str:
        if not len(self.distances):
            return f"Curve(p={self.p:g}, probability {self.nominal_probability:.4g} at any radius)"
        return (
            f"Curve(p={self.p:g}, probability {self.nominal_probability:.4g} at radius 0, falling "
            f"to {max(self.nominal_probability - self.regularizers[-1], 0):.4g} "
            f"at radius {self.radii[-1]:.4g})"
        )

    def regularizer(self, radius: Any) -> Any:
        """The probability that the safe set loses."""
        whole, part = self.spend(as_radii(radius))
        return (self.regularizers[whole] + part)[()]

    def probability(self, radius: Any) -> Any:
        """The worst-case probability of the safe set."""
        return np.maximum(self.nominal_probability - self.regularizer(radius), 0)

    def radius_for(self, regularizer: float) -> float:
        """The least radius that loses this much probability; inf if none does.

        It is 0 where samples on the boundary suffice, since any positive radius loses them.
        """
        needed = int(np.searchsorted(self.regularizers, regularizer * (1 - MASS_TOL)))
        if needed > len(self.distances):
            return math.inf
        if needed == 0 or (last := float(self.distances[needed - 1])) == 0:
            return 0.0
        if self.p == math.inf:
            return last * JUST_ABOVE
        spent = (self.radii[needed - 1] / last) ** self.p
        return last * float(spent + regularizer - self.regularizers[needed - 1]) ** (1 / self.p)

    def reach(self, radius: float) -> float:
        """The distance within which every safe sample is moved."""
        if self.p == math.inf:
            return radius
        whole = self.radii.searchsorted(radius, "right") - 1 if radius > 0 else 0
        return float(self.distances[whole]) if whole < len(self.distances) else math.inf

    def spend(self, radius: Floats) -> tuple[Ints, Floats]:
        """How many samples each radius moves wholly, and the mass that it takes of the next."""
        if self.p == math.inf or not len(self.distances):
            return np.searchsorted(self.distances, radius), np.zeros_like(radius)
        whole = np.where(radius > 0, self.radii.searchsorted(radius, "right") - 1, 0)
        following = self.distances[np.minimum(whole, len(self.distances) - 1)]
        following = np.where((whole < len(self.distances)) & (radius > 0), following, np.inf)
        with np.errstate(under="ignore"):
            part = (radius / following) ** self.p - (self.radii[whole] / following) ** self.p
        return whole, part


def worst_case_curve(
    event: Event, samples: Any, ball: Wasserstein | None = None, *, weights: Any = None
) -> Curve:
    """The worst case at all radii. The ball gives all but the radius."""
    ball = check_ball(ball)
    samples, distances = measure(event, samples, ball, weights)
    return build_curve(distances, samples.weights, ball.p)


def tolerated_radius(
    event: Event, samples: Any, ball: Wasserstein | None = None, *, risk: float, weights: Any = None
) -> float:
    """The largest radius at which the worst-case risk is at most `risk`.

    It is -inf if the samples themselves fail more often, and inf if no radius breaks the risk, as
    where the event holds on the whole support. The ball's own radius is not used.
    """
    ball, risk = check_ball(ball), check_risk(risk)
    samples, distances = measure(event, samples, ball, weights)
    return nearest_tail(distances, samples.weights, risk).tolerated_radius(ball.p)


def measure(event: Any, data: Any, ball: Wasserstein, weights: Any) -> tuple[Samples, Floats]:
    """The checked samples, and their signed distances to failure."""
    event, samples = check_event(event), supported(as_samples(data, weights), ball)
    return samples, event.signed_distances(samples, ball.with_radius(0))  # No radius matters.


def build_curve(
    distances: Floats, weights: Floats | None, p: float, within: float = math.inf
) -> Curve:
    """The curve of signed distances, as far as it goes on the samples no farther than `within`."""
    safe = distances >= 0
    near = safe & (distances <= min(within, sys.float_info.max))
    masses: Floats | float
    if weights is None:
        nearest, masses = distances[near], 1 / len(distances)
        nearest.sort()
        lost = np.arange(len(nearest) + 1.0) / len(distances)
    else:
        near &= weights > 0
        order = np.argsort(distances[near], kind="stable")
        nearest, masses = distances[near][order], weights[near][order]
        lost = np.append(0.0, np.cumsum(masses))
    radii = np.concatenate([[0.0], _running_radii(nearest, masses, p)])
    return Curve(p, share(safe, weights), nearest, radii, lost)


def as_radii(radius: Any) -> Floats:
    radii = as_floats(radius, "radius")
    if not ((radii >= 0) & np.isfinite(radii)).all():
        raise InputError("Every radius must be a finite number of at least 0.")
    return radii


def _running_radii(distances: Floats, masses: Floats | float, p: float) -> Floats:
    """`cumsum(masses * distances**p) ** (1/p)` for sorted distances, at any p."""
    if p == math.inf or not len(distances) or distances[-1] == 0:
        return distances
    if p == 1:
        return (masses * distances).cumsum()
    least, most = distances[np.searchsorted(distances, 0, "right")], distances[-1]
    if p * (math.log(most) - math.log(least)) < LOG_RANGE:
        return most * np.cumsum(masses * (distances / most) ** p) ** (1 / p)
    with np.errstate(divide="ignore", under="ignore"):
        return np.exp(np.logaddexp.accumulate(np.log(masses) + p * np.log(distances)) / p)
