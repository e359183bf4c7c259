"""Guessing the radius that will just be safe, so that few radii need solving.

A larger radius mostly moves the boundary outwards, which adds the same amount to every distance.
The samples that a decision has seen tell which radius forces a given shift, and those that it has
not seen tell which shift is needed. Where the rows' coefficients are constant and there is one row,
the guess is exact.
"""

import math
from functools import partial
from statistics import NormalDist

import numpy as np

from ccopt.calibration.copies import weighted_count
from ccopt.calibration.density import sampling_margin
from ccopt.calibration.distances import PartDistances
from ccopt.calibration.radii import exponent
from ccopt.data.arrays import Floats
from ccopt.geometry.tail import Tail
from ccopt.methods.method import Method
from ccopt.program.chance import Chance
from ccopt.program.parts import narrowed

KNOTS = 32  # Shifts at which the radius is computed exactly. Between them it is interpolated.
KNOTS_IN_SUPPORT = 6  # Each of those takes new distances.
SHORT = 1e-6  # Of a typical distance: how far a shift stops before its sample.


def first_radius(chance: Chance, confidence: float) -> float:
    """Yang and Gao's radius for a fixed event, for normal samples of the observed spread."""
    normal, risk, p = NormalDist(), chance.risk, chance.ball.p
    deviation = chance.unit * math.sqrt(math.pi / 2)
    density = normal.pdf(normal.inv_cdf(risk)) / deviation
    margin = sampling_margin(chance, weighted_count(chance.samples), confidence)
    return margin ** (2 * exponent(chance)) / ((p + 1) ** (1 / p) * density)


def radii_for_shifts(
    seen: Chance,
    method: Method,
    radius: float,
    part: PartDistances,
    shifts: Floats,
    *,
    rough: bool = False,
) -> Floats:
    """The radii that would add these shifts to the distances of a decision made at `radius`.

    `seen` has the decision's own samples. A `rough` answer ignores the support, so it may be low.
    """
    p, tail = seen.ball.p, part.tail
    if method.cvar_risk is not None and (risk := method.cvar_risk(seen.first_part)):
        return radius + shifts * risk ** (1 / p)
    rows = None if rough else part.rows
    if p == math.inf and math.isfinite(tail.beyond) and rows is None:
        return tail.beyond + shifts
    radii = np.where(shifts > 0, np.inf, 0.0)
    matter = np.isfinite(shifts) & (shifts > -tail.beyond)
    if matter.any() and math.isfinite(tail.beyond):
        knots = np.sort(shifts[matter])
        if len(knots) > (count := KNOTS if rows is None else KNOTS_IN_SUPPORT):
            knots = knots[np.linspace(0, len(knots) - 1, count).astype(int)]
        at_knots = _tolerated(tail, knots, p)
        if rows is not None:
            at_knots = np.array(list(map(partial(_within, seen, *rows), knots, at_knots)))
        radii[matter] = np.interp(shifts[matter], knots, at_knots)
    return radii


def _tolerated(tail: Tail, shifts: Floats, p: float) -> Floats:
    if p == math.inf:
        return tail.beyond + shifts
    distances = np.maximum(tail.distances + shifts[:, None], 0)
    largest = np.maximum(distances[:, -1], np.finfo(float).tiny)
    return np.asarray(largest * ((distances / largest[:, None]) ** p @ tail.masses) ** (1 / p))


def _within(seen: Chance, A: Floats, b: Floats, shift: float, least: float) -> float:
    """The radius that moves the rows out so far, within the support.

    For a sample on the support's edge, it is the last before the distances jump to infinity.
    """
    ball, A = narrowed(seen.ball, A)
    limits = b + (shift - SHORT * seen.unit) * ball.norms(A)
    radius = ball.tolerated_radius(ball.distances(A, limits, seen.risk), seen.risk)
    return max(radius, least) if radius < math.inf else least
