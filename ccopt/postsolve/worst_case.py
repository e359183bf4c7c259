"""The worst distribution in a ball around the samples, for a fixed event."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.data.ball import Wasserstein, check_ball
from ccopt.data.borrowed import Checksum, is_large, snapshot
from ccopt.data.errors import InputError
from ccopt.data.samples import Samples, as_samples
from ccopt.data.tolerances import MASS_TOL
from ccopt.geometry.ambiguity import supported
from ccopt.geometry.events import Event, check_event
from ccopt.geometry.tail import power_mean
from ccopt.postsolve.curve import Curve, build_curve

PILOT_SIZE = 2**13  # About this many samples suggest how far the worst case reaches.


@dataclass(frozen=True, eq=False, repr=False)
class Distribution:
    """A worst-case distribution: one atom per sample, and one more if a sample is split.

    Moved atoms lie on the boundary. They count as failed, being limits of points just beyond it.

    Attributes:
        origins: The sample that each atom comes from.
        failed: Whether each atom had failed already or was moved.
    """

    atoms: Floats
    weights: Floats
    origins: Ints
    failed: Mask

    def __repr__(self) -> str:
        mass = self.weights[self.failed].sum()
        return f"Distribution({len(self.weights)} atoms, of which mass {mass:.4g} fails)"


@dataclass(frozen=True, eq=False, repr=False)
class WorstCase:
    """What a ball does to an event. What takes more than the distances is computed on request.

    Attributes:
        probability: The least probability of the safe set in the ball.
        nominal_probability: Its probability under the samples.
        regularizer: Their difference.
        reach: Safe samples nearer than this are moved. It is `multiplier ** (-1/p)`.
        distances: Each sample's signed distance to failure; inf where the ball cannot reach any.
    """

    probability: float
    nominal_probability: float
    regularizer: float
    reach: float
    ball: Wasserstein
    distances: Floats
    event: Event
    samples: Samples
    _whole: int  # How many samples are moved wholly.
    _part: float  # The mass moved of the next.
    _borrowed: list[Checksum]  # Of the inputs that were too large to copy.

    def __repr__(self) -> str:
        return (
            f"WorstCase(probability {self.probability:.6g} = nominal "
            f"{self.nominal_probability:.6g} - regularizer {self.regularizer:.6g}, "
            f"at radius {self.ball.numeric_radius:.6g} and p={self.ball.p:g})"
        )

    @property
    def risk(self) -> float:
        """The greatest probability of failure in the ball."""
        return 1 - self.probability

    @property
    def multiplier(self) -> float | None:
        """The dual optimizer: the probability lost per unit of `radius**p`. None at p = inf."""
        return multiplier_at(self.reach, self.ball.p)

    @cached_property
    def max_radius(self) -> float:
        """The radius at which everything is lost (at p = inf, beyond which); inf if none is."""
        safe = (self.distances > 0) & (self.samples.masses > 0)
        if self.ball.p == math.inf:
            return float(self.distances[safe].max(initial=0))
        with np.errstate(under="ignore"):
            return power_mean(self.distances[safe], self.samples.masses[safe], self.ball.p)

    @cached_property
    def moved(self) -> Ints:
        """The positions of the samples that are moved, nearest first. The last may be split."""
        near = (self.distances >= 0) & (self.distances <= self.reach) & (self.samples.masses > 0)
        order = np.argsort(self.distances[near], kind="stable")
        return np.flatnonzero(near)[order[: self._whole + (self._part > 0)]]

    @cached_property
    def moved_masses(self) -> Floats:
        """How much of each is moved. These sum to the regularizer."""
        masses = self.samples.masses[self.moved]
        masses[self._whole :] = np.minimum(masses[self._whole :], self._part)
        return masses

    @cached_property
    def moved_rows(self) -> Ints:
        """The row to which each is moved."""
        self._check_inputs()
        return self.event.nearest(self.samples, self.ball, self.moved)

    @property
    def split(self) -> int | None:
        """The position of the sample that is moved only in part, if there is one."""
        if not self._part > 0:
            return None
        last = int(self.moved[-1])
        return last if self._part < self.samples.masses[last] * (1 - MASS_TOL) else None

    @cached_property
    def by_row(self) -> dict[str, float]:
        """Each row's part of the regularizer, largest first. Rows with none are left out."""
        masses = np.bincount(self.moved_rows, self.moved_masses)
        order = np.argsort(-masses, kind="stable")[: np.count_nonzero(masses)]
        return {self.event.names[row]: float(masses[row]) for row in order}

    @cached_property
    def distribution(self) -> Distribution:
        self._check_inputs()
        samples, places = self.samples, self.moved.copy()
        origins = np.arange(samples.count)
        weights = samples.masses.copy()
        if self.split is not None:
            origins, weights = np.append(origins, self.split), np.append(weights, self._part)
            weights[self.split] -= self._part
            places[-1] = samples.count
        atoms, failed = samples.values[origins], self.distances[origins] < 0
        atoms[places] = self.event.project(
            samples, self.ball, self.moved, self.distances[self.moved]
        )
        failed[places] = True
        if len(samples.sources) == 1:
            atoms = atoms.reshape(len(atoms), *samples.sources[0].shape)
        return Distribution(atoms, weights, origins, failed)

    def _check_inputs(self) -> None:
        if any(checksum.has_changed() for checksum in self._borrowed):
            raise InputError(
                "An array that `worst_case` was given has been overwritten since. It was over "
                "32 MB, so the result kept no copy. Read `by_row`, `moved_rows` and `distribution` "
                "before you reuse the array, or pass a copy of it."
            )


def worst_case(event: Event, samples: Any, ball: Wasserstein, *, weights: Any = None) -> WorstCase:
    """The least probability of the safe set over the ball, exactly (Yang and Gao, Lemma 1).

    Args:
        event: The safe set.
        samples: The centre of the ball. Rows are samples.
        ball: With a numeric radius.
        weights: One per sample; equal by default.
    """
    event, ball = check_event(event), check_ball(ball).now()
    radius, given = ball.numeric_radius, as_samples(samples, weights)
    samples = supported(given, ball)
    event = event.evaluated(samples)
    distances = event.signed_distances(samples, ball)
    curve = _curve_up_to(radius, distances, samples.weights, ball.p)
    count, mass = curve.spend(np.asarray(radius))
    whole, part, nominal = int(count), float(mass), curve.nominal_probability
    regularizer = min(float(curve.regularizers[whole]) + part, nominal)
    reach = curve.reach(radius)
    kept = replace(samples, values=snapshot(samples.values))
    borrowed = [Checksum(array) for array in event.arrays if is_large(array)]
    if kept.values is given.values:
        borrowed.append(given.checksum)
    return WorstCase(
        nominal - regularizer,
        nominal,
        regularizer,
        reach,
        ball,
        distances,
        event,
        kept,
        whole,
        part,
        borrowed,
    )


def multiplier_at(reach: float, p: float) -> float | None:
    """`reach ** -p`, rounded to 0 or inf where it leaves the range of floats."""
    if p == math.inf:
        return None
    with np.errstate(all="ignore"):
        return float(np.abs(reach) ** -p)


def _curve_up_to(radius: float, distances: Floats, weights: Floats | None, p: float) -> Curve:
    """A curve that is right up to `radius`, for which few samples are sorted."""
    if p == math.inf:
        return build_curve(distances, weights, p, within=radius)
    if len(distances) > 8 * PILOT_SIZE:
        pilot = build_curve(distances[:: len(distances) // PILOT_SIZE | 1], None, p)
        # A margin for the pilot's sampling error. If it falls short, all are sorted after all.
        generous = int(1.2 * pilot.spend(np.asarray(radius))[0]) + 32
        if generous < len(pilot.distances):
            curve = build_curve(distances, weights, p, within=pilot.distances[generous])
            if curve.radii[-1] > radius:
                return curve
    return build_curve(distances, weights, p)
