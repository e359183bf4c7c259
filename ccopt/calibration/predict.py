"""Guessing the radius that will just be safe, so that few radii need solving.

A larger radius mostly moves the boundary outwards, which adds the same amount to every distance.
The samples that a decision has seen tell which radius forces a given shift, and those that it has
not seen tell which shift is needed. Where the rows' coefficients are constant and there is one row,
the guess is exact.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from ccopt.calibration.evidence import Evidence
from ccopt.calibration.folds import exponent, shifted, weighted_count
from ccopt.data.arrays import Floats
from ccopt.geometry.tail import Tail
from ccopt.methods.method import Method
from ccopt.program.chance import Chance

KNOTS = 32  # Shifts at which the radius is computed exactly. Between them it is interpolated.


def first_radius(chance: Chance, confidence: float) -> float:
    """The paper's radius for a fixed event, were the samples normal with their observed spread."""
    normal, risk, p = NormalDist(), chance.risk, chance.ball.p
    deviation = chance.unit * math.sqrt(math.pi / 2)
    density = normal.pdf(normal.inv_cdf(risk)) / deviation
    z = max(normal.inv_cdf(confidence), 0.5)
    margin = z * math.sqrt(risk * (1 - risk) / weighted_count(chance.samples))
    return margin ** (2 * exponent(chance)) / ((p + 1) ** (1 / p) * density)


def forcing_radii(
    chance: Chance, method: Method, radius: float, tail: Tail, shifts: Floats
) -> Floats:
    """The radii that would add these shifts to the distances of a decision made at `radius`."""
    p = chance.ball.p
    if method.cvar_risk is not None and (risk := method.cvar_risk(chance)):
        return radius + shifts * risk ** (1 / p)
    if p == math.inf and math.isfinite(tail.beyond):
        return tail.beyond + shifts
    radii = np.where(shifts > 0, np.inf, 0.0)
    matter = np.isfinite(shifts) & (shifts > -tail.beyond)
    if matter.any() and math.isfinite(tail.beyond):
        wanted = np.unique(shifts[matter])
        knots = wanted[np.unique(np.linspace(0, len(wanted) - 1, KNOTS).astype(int))]
        at_knots = [shifted(tail, shift).tolerated_radius(p) for shift in knots]
        radii[matter] = np.interp(shifts[matter], knots, at_knots)
    return radii


def predicted_radius(evidence: Evidence, needs: Sequence[Floats]) -> float:
    """The least radius that looks safe, given the radius that each sample needs, fold by fold."""
    return max(evidence.least_safe(np.concatenate(needs)), 0.0)
