"""The exact regularizer of a ball around a known distribution (Yang and Gao, Section 3).

With F the distribution function of the signed distance, moving the nearest mass m costs the
integral of `F⁻¹(q)**p` from F(0) to F(0) + m. The regularizer is the m that costs `radius**p`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ccopt.data.arrays import as_floats
from ccopt.data.ball import Wasserstein, check_ball
from ccopt.data.bounds import refuse_support
from ccopt.data.errors import InputError
from ccopt.data.frames import as_labelled
from ccopt.data.labels import aligned, match, only_count
from ccopt.data.samples import as_samples
from ccopt.geometry.ambiguity import AmbiguitySet
from ccopt.geometry.event_inputs import last_labels
from ccopt.geometry.events import LinearEvent
from ccopt.geometry.slacks import dense
from ccopt.postsolve.curve import build_curve
from ccopt.postsolve.expansion import Expansion, LeadingTerm
from ccopt.postsolve.worst_case import multiplier_at

NEGLIGIBLE_MASS = 1e-14  # Of a tail that has no end.
TINY = 1e-300
MOST_ATOMS = 10**7


@dataclass(frozen=True, repr=False)
class NominalWorstCase:
    """As `WorstCase`, with the expansion at the true boundary density or margin."""

    probability: float
    nominal_probability: float
    regularizer: float
    reach: float
    ball: Wasserstein
    expansion: Expansion

    @property
    def multiplier(self) -> float | None:
        return multiplier_at(self.reach, self.ball.p)

    def __repr__(self) -> str:
        return (
            f"Worst-case probability {self.probability:.6g}, "
            f"nominal {self.nominal_probability:.6g}\n{self.expansion}"
        )


def nominal_worst_case(distance: Any, ball: Wasserstein) -> NominalWorstCase:
    """The worst case where the signed distance to failure has a known distribution.

    Args:
        distance: A `scipy.stats` distribution, continuous or discrete, such as `norm(1.6, 1)`. It
            is in the ball's norm and scale, and negative where the event fails.
        ball: With a numeric radius.
    """
    ball = check_ball(ball).now()
    refuse_support(
        ball,
        "a distribution of distances does not say where it lies",
        "Give the distribution of the distances within the support, and a ball without one.",
    )
    radius, quantile = ball.numeric_radius, _quantile_function(distance)
    # SciPy's newer distribution classes have both methods, whatever their kind.
    has_mass = hasattr(distance, "pmf") and distance.pmf(quantile(0.5)) > 0
    is_discrete = has_mass or not hasattr(distance, "pdf")
    solve = _discrete if is_discrete else _continuous
    nominal, regularizer, reach, term = solve(distance, quantile, radius, ball.p)
    regularizer = min(regularizer, nominal)
    expansion = Expansion(radius, regularizer, term)
    return NominalWorstCase(nominal - regularizer, nominal, regularizer, reach, ball, expansion)


def gaussian_worst_case(
    event: LinearEvent, mean: Any, covariance: Any, ball: Wasserstein
) -> NominalWorstCase:
    """The worst case for a half-space, over a ball around a Gaussian."""
    from scipy.stats import norm

    if not isinstance(event, LinearEvent) or event.b.shape != (1,):
        raise InputError(
            "The Gaussian formula is for a LinearEvent with one row and one limit. For any other "
            "event, draw samples and call worst_case."
        )
    refuse_support(
        check_ball(ball),
        "the Gaussian formula holds only without one",
        "Leave `support` out, or call worst_case on samples that lie within it.",
    )
    row, covariance = _in_one_order(as_labelled(mean), as_labelled(covariance))
    centre = as_samples(row, name="mean")
    a = dense(event.aligned(centre))
    variance = (a @ _check_covariance(covariance, centre.dimension) @ a.T).item()
    location = event.signed_distances(centre, check_ball(ball)).item()
    if variance <= 0 or not math.isfinite(location):
        raise InputError(
            "The row is constant under this Gaussian, or the ball cannot move it. Give a finite "
            "limit on coordinates whose variance and scale are not 0."
        )
    deviation = math.sqrt(variance) / AmbiguitySet.of(centre, ball).norms(a).item()
    return nominal_worst_case(norm(location, deviation), ball)


Quantile = Callable[[float], float]
Solution = tuple[float, float, float, LeadingTerm]  # Nominal, regularizer, reach, leading term.


def _continuous(distance: Any, quantile: Quantile, radius: float, p: float) -> Solution:
    failed = float(distance.cdf(0))
    safe = 1 - failed
    term = _leading_term(distance, quantile, failed, p)
    if p == math.inf:
        return safe, float(distance.cdf(radius)) - failed, radius, term
    if radius == 0:
        return safe, 0.0, term.margin, term

    def overspent(log_mass: float) -> float:
        cost = _radius_to_move(math.exp(log_mass), failed, quantile, p)
        return math.log(max(cost, TINY)) - math.log(radius)

    least = math.log(TINY)
    if safe <= NEGLIGIBLE_MASS or overspent(most := math.log(safe - NEGLIGIBLE_MASS)) <= 0:
        return safe, safe, math.inf, term
    if overspent(least) >= 0:
        return safe, 0.0, term.margin or radius, term
    from scipy.optimize import brentq

    mass = math.exp(brentq(overspent, least, most, xtol=1e-13, maxiter=500))
    return safe, mass, max(quantile(failed + mass), term.margin), term


def _radius_to_move(mass: float, failed: float, quantile: Quantile, p: float) -> float:
    from scipy.integrate import quad

    def distance_at(fraction: float) -> float:
        # The next float keeps the quantile on the safe side of a gap where the mass is tiny.
        return max(quantile(max(failed + fraction * mass, math.nextafter(failed, 1))), 0.0)

    reach = distance_at(1)
    if reach == 0:
        return 0.0
    # A tiny mass loses digits when added to F(0), and asking for more only costs time.
    accuracy = {"epsabs": 0, "epsrel": 1e-11 + 1e-15 * p * failed / mass}
    mean = quad(lambda u: (distance_at(u) / reach) ** p, 0, 1, full_output=True, **accuracy)[0]
    return float(reach * (mass * mean) ** (1 / p))


def _leading_term(distance: Any, quantile: Quantile, failed: float, p: float) -> LeadingTerm:
    if (start := float(distance.support()[0])) > 0:
        return LeadingTerm(p, margin=start)
    first = quantile(min(failed + NEGLIGIBLE_MASS, 1))
    if first > 0 and distance.pdf(first / 2) == 0:
        return LeadingTerm(p, margin=first)
    return LeadingTerm(p, density=float(distance.pdf(0)))


def _discrete(distance: Any, quantile: Quantile, radius: float, p: float) -> Solution:
    low, high = quantile(NEGLIGIBLE_MASS), quantile(1 - NEGLIGIBLE_MASS)
    listed = getattr(getattr(distance, "dist", distance), "xk", None)
    if listed is not None:
        atoms = listed + (distance.support()[0] - listed[0])
    elif high - low < MOST_ATOMS:
        atoms = low + np.arange(round(high - low) + 1)
    else:
        raise InputError("The distribution has too many atoms. Give a continuous approximation.")
    # Where rounding has moved a shifted atom off its place, the next midpoint stands in for it.
    steps = np.where(distance.pmf(atoms[:-1]) > 0, atoms[:-1], (atoms[:-1] + atoms[1:]) / 2)
    masses = np.diff(distance.cdf(steps), prepend=0, append=1)
    curve = build_curve(atoms.astype(float), masses, p)
    distances = np.append(curve.distances, math.inf)
    on = np.searchsorted(distances, 0, "right")
    term = LeadingTerm(p, margin=float(distances[on]), atom=float(curve.regularizers[on]))
    return curve.nominal_probability, float(curve.regularizer(radius)), curve.reach(radius), term


def _quantile_function(distance: Any) -> Quantile:
    inverse: Any = getattr(distance, "ppf", None) or getattr(distance, "icdf", None)
    try:
        median = inverse(0.5)
    except TypeError:
        median = math.nan
    if np.ndim(median) or not math.isfinite(median):
        raise InputError(
            "distance must be one scipy.stats distribution with valid parameters, such as "
            "scipy.stats.norm(1.6, 1). For samples of the distance, use DistanceEvent."
        )
    return lambda level: float(inverse(level))


def _in_one_order(mean: Any, covariance: Any) -> tuple[Any, Any]:
    """The mean as one sample, and the covariance in the order of its labels."""
    row = as_floats(mean, "mean").reshape(1, -1)
    labels = last_labels(mean)
    if hasattr(covariance, "columns"):
        covariance = aligned(covariance, covariance.columns, ("The covariance's columns", "rows"))
        theirs, sides = tuple(covariance.columns), ("The mean", "the covariance")
        if (order := match(labels, theirs, sides, extra=True)) is not None:
            covariance = covariance.iloc[order, order]
        elif (labels is None or only_count(labels)) and len(theirs) == row.size:
            labels = theirs
    if labels is None or len(labels) != row.size:
        return row, covariance
    import pandas as pd

    return pd.DataFrame(row, columns=list(labels)), covariance


def _check_covariance(covariance: Any, dimension: int) -> Any:
    matrix = np.atleast_2d(as_floats(covariance, "covariance"))
    if matrix.shape != (dimension, dimension) or not np.isfinite(matrix).all():
        raise InputError(
            f"covariance has shape {matrix.shape}, but must be a finite matrix of shape "
            f"{(dimension, dimension)}."
        )
    slack = 1e-9 * np.abs(matrix).max()
    if np.abs(matrix - matrix.T).max() > slack or np.linalg.eigvalsh(matrix)[0] < -slack:
        raise InputError(
            "covariance must be symmetric and positive semidefinite. For a factor L, give L @ L.T."
        )
    return matrix
