"""The density of the losses at their quantile (Yang and Gao's 𝔤), from the samples alone.

At a fitted boundary it would be far too low, since the fit clears the samples away from there.
"""

import math
from statistics import NormalDist

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.geometry.tail import nearest_tail
from ccopt.postsolve.expansion import LeadingTerm
from ccopt.program.chance import Chance

MOST_ROWS = 64  # Enough for a median, at a cost that does not grow with the model.
LEAST_Z = 0.5  # Keeps the margin positive at a confidence of 50% or less.
MOST_PEAKED = 10  # Times a normal's density. At an atom it is infinite, and no radius would follow.


def typical_losses(chance: Chance) -> Floats:
    """Some rows' losses in units of distance, one series each, where every decision is 1."""
    A = chance.rows.at(np.ones(chance.rows.width))[0]
    A = np.where(chance.idle(A)[:, None], chance.rows.reference, A)
    norms = chance.ball.norms(A)
    rows = evenly_chosen(np.flatnonzero(norms > 0), MOST_ROWS)
    return np.asarray((A[rows] / norms[rows, None]) @ chance.samples.values.T)


def evenly_chosen(items: np.ndarray, most: int) -> np.ndarray:
    return items[:: max(math.ceil(len(items) / most), 1)]


def leading_term(chance: Chance) -> LeadingTerm:
    """The regularizer of each radius, by the losses' density around their 1 - risk quantile."""
    risk, weights, normal = chance.risk, chance.samples.weights, NormalDist()
    half = min(risk, 1 - risk) / 2
    widths = [
        nearest_tail(-losses, weights, risk + half).beyond
        - nearest_tail(-losses, weights, risk - half).beyond
        for losses in typical_losses(chance)
    ]
    if_normal = chance.unit / normal.inv_cdf(0.75) * 2 * half / normal.pdf(normal.inv_cdf(risk))
    width = max(float(np.median(widths or [0.0])), if_normal / MOST_PEAKED)
    return LeadingTerm(chance.ball.p, 2 * half / width)


def sampling_margin(chance: Chance, n: float, confidence: float | None = None) -> float:
    """The regularizer that a fixed event needs on n independent samples."""
    z = max(NormalDist().inv_cdf(confidence or chance.asked.confidence), LEAST_Z)
    return z * math.sqrt(chance.risk * (1 - chance.risk) / n)
