"""Worst cases on a support, written by hand from the duals and from projections."""

import math
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

DUAL = {1: np.inf, 2: 2, math.inf: 1}


@dataclass(frozen=True)
class Ball:
    """Around the samples, within `C @ z <= d`."""

    samples: np.ndarray
    masses: np.ndarray
    radius: float
    p: float
    norm: float
    scale: np.ndarray
    C: np.ndarray
    d: np.ndarray


def faces(lower, upper, C=None, d=None):
    eye = np.eye(len(lower))
    rows, limits = np.vstack([eye, -eye]), np.r_[upper, -np.asarray(lower)]
    if C is not None:
        rows, limits = np.vstack([rows, C]), np.r_[limits, d]
    return rows[np.isfinite(limits)], limits[np.isfinite(limits)]


def worst_cvar(ball, pieces, risk):
    """An expression and constraints whose least value is the worst CVaR of max(a @ z - b).

    Mohajerin Esfahani and Kuhn's dual, with multipliers for every sample and piece.
    """
    count, p = len(ball.samples), ball.p
    level, price, excess = cp.Variable(), cp.Variable(nonneg=True), cp.Variable(count)
    rows = [excess >= 0] if risk < 1 else [level == 0]
    for a, b in pieces:
        value, slopes = ball.samples @ a - b, np.ones((count, 1)) @ _row(a)
        if len(ball.d):
            gamma = cp.Variable((count, len(ball.d)), nonneg=True)
            value += cp.sum(cp.multiply(gamma, ball.d - ball.samples @ ball.C.T), axis=1)
            slopes -= gamma @ ball.C
        norms = cp.norm(slopes @ np.diag(ball.scale), DUAL[ball.norm], axis=1)
        if p == math.inf:
            value += ball.radius * norms
        elif p == 1 and ball.radius:
            rows.append(norms <= price)
        elif ball.radius:  # In units of the radius, for the solver's sake.
            gain, top = cp.Variable(count), cp.Variable(count)
            prices = price * np.ones(count)
            rows += [norms <= top, cp.PowCone3D(prices, gain / (p - 1), top / p, 1 / p)]
            value += ball.radius * gain
        rows.append(value - level <= excess)
    budget = 0 if p == math.inf else price * ball.radius
    return level + (budget + ball.masses @ excess) / risk, rows


def _row(a):
    return cp.reshape(a, (1, a.size), order="C")


def box_distances(ball, lower, upper, A, b):
    """Each sample's distance to the failing part of a box, by bisection on the move."""
    best = np.full(len(ball.samples), np.inf)
    for a, limit in zip(A, b, strict=True):
        slack, slopes = limit - ball.samples @ a, np.abs(a) * ball.scale
        live = slopes > 0
        rooms = np.abs(np.where(a > 0, upper, lower) - ball.samples)[:, live] / ball.scale[live]
        slopes = slopes[live]
        if ball.norm == 1:
            moves, left = np.zeros(rooms.shape), np.maximum(slack, 0)
            for j in np.argsort(-slopes):
                moves[:, j] = np.minimum(rooms[:, j], left / slopes[j])
                left = np.maximum(left - moves[:, j] * slopes[j], 0)
        else:
            speeds, low, high = (
                slopes if ball.norm == 2 else slopes**0,
                0 * slack - 80,
                0 * slack + 80,
            )
            for _ in range(55):
                middle = (low + high) / 2
                moves = np.minimum(np.exp(middle)[:, None] * speeds, rooms)
                is_short = moves @ slopes < slack
                low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
        lengths = np.linalg.norm(moves, ball.norm, axis=1) if live.any() else slack
        best = np.minimum(best, np.where(rooms @ slopes <= slack, np.inf, lengths))
        best[slack < 0] = -1
    return best


def worst_risk(ball, distances):
    """The mass that the budget moves to failure, nearest first."""
    if ball.p == math.inf or ball.radius == 0:
        return ball.masses[distances < ball.radius].sum()
    risk, budget = ball.masses[distances < 0].sum(), ball.radius**ball.p
    for i in np.argsort(distances):
        if 0 <= distances[i] < np.inf:
            moved = min(ball.masses[i], budget / max(distances[i] ** ball.p, 1e-300))
            risk, budget = risk + moved, max(budget - moved * distances[i] ** ball.p, 0)
    return risk
