"""Worst cases on a support, written by hand from the duals and from projections."""

import contextlib
import functools
import math
import pickle
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np

DUAL = {1: np.inf, 2: 2, math.inf: 1}


class UndecidedError(Exception):
    """The oracle has no trustworthy value for this model."""


@dataclass(frozen=True)
class Support:
    """A box, and `C @ z <= d` if given."""

    lower: np.ndarray
    upper: np.ndarray
    C: np.ndarray | None = None
    d: np.ndarray | None = None
    given: str = "bounds"  # How the box is stated: or as the "support", or a side in "each".

    @staticmethod
    def everything(dimension):
        return Support(np.full(dimension, -np.inf), np.full(dimension, np.inf))

    @property
    def faces(self):
        return faces(self.lower, self.upper, self.C, self.d)

    def converted(self, origin, factor, own):
        lower, upper = ((side + origin) * factor * own for side in (self.lower, self.upper))
        box = replace(self, lower=lower, upper=upper)
        if self.C is None:
            return box
        return replace(box, C=self.C / own, d=(self.d + origin * self.C.sum(axis=1)) * factor)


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

    Mohajerin Esfahani and Kuhn's dual, with multipliers for every sample and piece. Each of
    `pieces` is one (a, b), or a matrix and a vector of them. An infinite radius reaches the whole
    support.
    """
    (count, dimension), p, radius = ball.samples.shape, ball.p, ball.radius
    level, price, excess = cp.Variable(), cp.Variable(nonneg=True), cp.Variable(count)
    rows = [excess >= 0] if risk < 1 else [level == 0]
    # A faint face would need multipliers too large for the solver to find.
    lengths = np.linalg.norm(ball.C, axis=1)
    ball = replace(ball, C=ball.C / lengths[:, None], d=ball.d / lengths)
    for a, b in pieces:
        A, b = cp.reshape(a, (-1, dimension), order="C"), cp.vec(b, order="C")
        piece, sample = np.divmod(np.arange(b.size * count), count)
        value, slopes = cp.vec(A @ ball.samples.T, order="C") - b[piece], A
        if len(ball.d) and radius:
            gamma = cp.Variable((len(piece), len(ball.d)), nonneg=True)
            rooms = ball.d - ball.samples @ ball.C.T
            value += cp.sum(cp.multiply(gamma, rooms[sample]), axis=1)
            slopes, piece = A[piece] - gamma @ ball.C, np.arange(len(piece))
        slopes = slopes @ np.diag(ball.scale)
        norms = cp.norm(slopes, DUAL[ball.norm], axis=1)
        if radius == math.inf:
            rows.append(slopes == 0)
        elif p == math.inf and radius:
            value += radius * norms[piece]
        elif p == 1 and radius:
            rows.append(norms <= price)
        elif radius:  # In units of the radius, for the solver's sake.
            gain, top = cp.Variable(norms.size), cp.Variable(norms.size)
            prices = price * np.ones(norms.size)
            rows += [norms <= top, cp.PowCone3D(prices, gain / (p - 1), top / p, 1 / p)]
            value += radius * gain[piece]
        rows.append(value - level <= excess[sample])
    budget = 0 if math.inf in (p, radius) else price * radius
    return level + (budget + ball.masses @ excess) / risk, rows


def worst_value(ball, A, b, risk):
    """The worst CVaR of max(A @ z - b), for numbers."""
    return _worst_value(pickle.dumps((ball, A, b, risk)))


@functools.lru_cache(16)
def _worst_value(arguments):
    ball, A, b, risk = pickle.loads(arguments)
    if ball.radius == 0:
        losses = (ball.samples @ A.T - b).max(axis=1)
        return float((losses + np.maximum(losses - losses[:, None], 0) @ ball.masses / risk).min())
    value, rows = worst_cvar(ball, [(A, b)], risk)
    problem = cp.Problem(cp.Minimize(value), rows)
    with contextlib.suppress(cp.SolverError):
        problem.solve(solver=cp.CLARABEL)
    if problem.status != cp.OPTIMAL:
        raise UndecidedError(problem.status)
    return problem.value


def supported_distances(support, samples, scale, norm, a, slack):
    """How far each sample must move, within the support, to use up a positive slack.

    `a` is points × rows × coordinates, and `slack` is points × rows × samples.
    """
    with np.errstate(all="ignore"):
        if support.C is None:
            return _in_box(support, samples, scale, norm, a, slack)
        return _in_polygon(support, samples, scale, norm, a, slack)


def _in_box(support, samples, scale, norm, a, slack):
    """The coordinates are on the first axis. Each that reaches its bound stays there."""
    a, scale = np.moveaxis(a, 2, 0)[..., None], scale[:, None, None, None]
    up, down = ((side - samples).T[:, None, None] for side in (support.upper, support.lower))
    slopes = np.abs(a) * scale
    rooms = np.where(slopes > 0, np.where(a > 0, up, -down) / scale, 0)
    gains = slopes * rooms
    if norm == 1:  # The steepest first.
        rank = np.argsort(np.argsort(-slopes, axis=0), axis=0)
        before = np.array([np.where(rank < own, gains, 0).sum(axis=0) for own in rank])
        moves = np.fmin(np.maximum(slack - before, 0) / slopes, rooms)
    else:
        speeds, time = slopes if norm == 2 else 1.0 * (slopes > 0), np.zeros(slack.shape)
        for _ in range(len(a)):
            stopped = time * speeds >= rooms
            left = slack - np.where(stopped, gains, 0).sum(axis=0)
            time = np.fmax(time, left / (~stopped * speeds * slopes).sum(axis=0))
        moves = np.fmin(time * speeds, rooms)
    return np.where(gains.sum(axis=0) > slack, np.linalg.norm(moves, norm, axis=0), np.inf)


def _in_polygon(support, samples, scale, norm, a, slack):
    """In the plane, a row's boundary is a line: slide its nearest point into the support."""
    C, d = support.faces
    rooms, C, a = d - samples @ C.T, C * scale, a * scale
    heading = {1: a * np.eye(2)[np.abs(a).argmax(axis=2)], 2: a, math.inf: np.sign(a)}[norm]
    nearest = slack[..., None] * (heading / (heading * a).sum(axis=2, keepdims=True))[:, :, None]
    along = (a[..., ::-1] * [1, -1])[:, :, None]
    rates, rooms = along @ C.T, rooms - nearest @ C.T
    low = np.where(rates < 0, rooms / rates, -np.inf).max(axis=3)
    high = np.where(rates > 0, rooms / rates, np.inf).min(axis=3)
    meets = (low <= high) & ((rates != 0) | (rooms >= 0)).all(axis=3)
    moves = nearest + np.clip(0, low, high)[..., None] * along
    return np.where(meets, np.linalg.norm(moves, norm, axis=3), np.inf)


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
