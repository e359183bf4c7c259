"""Portfolios whose hosts need each kind of cone, and their optima from plain CVXPY."""

import itertools
import warnings

import cvxpy as cp
import numpy as np

import ccopt
from ccopt.cvxpy import ChanceConstraint, Uncertain

ASSETS, RISK, LOSS = 4, 0.2, 0.02
_random = np.random.default_rng(5)
GAINS = np.array([0.2, 0.5, 0.9, 1.6])
FEATURES, LABELS = _random.normal(size=(30, ASSETS)), _random.choice([-1, 1], 30)
POINTS = _random.normal(size=(ASSETS, 3))
SQUARES = [np.outer(point, point) for point in POINTS]


def returns(count, seed=0, assets=ASSETS, size=0.1):
    noise = np.random.default_rng(seed).normal(size=(count, assets))
    return size * (noise * np.linspace(0.1, 1.5, assets) + np.linspace(0.05, 0.5, assets))


def _information(w):
    return sum(w[k] * square for k, square in enumerate(SQUARES))


def _psd_variable(w):
    S = cp.Variable((3, 3), PSD=True)
    return cp.trace(S) / 10 - GAINS @ w, [S >> _information(w) - np.eye(3) / 2]


def _hermitian(w):
    H = cp.Variable((2, 2), hermitian=True)
    return cp.real(cp.trace(H)) / 4 - GAINS @ w, [H >> 0, H[0, 1] == w[3] + 1j * w[2]]


def _power_cones(w):
    s, t = cp.Variable(), cp.Variable(1)
    long = cp.PowConeND(cp.reshape(w, (4, 1), order="F"), t, np.c_[[0.1, 0.2, 0.3, 0.4]])
    return s - t[0], [long, cp.PowCone3D(w[3], w[0], s, 0.7)]


# Each takes the weights, and gives a cost and constraints.
HOSTS = {
    "kelly": lambda w: (-cp.mean(cp.log(1 + returns(40, 1) @ w)), []),
    "entropy": lambda w: (-cp.sum(cp.entr(w)) / 5 - GAINS @ w, []),
    "divergence": lambda w: (-GAINS @ w, [cp.sum(cp.kl_div(w, np.full(4, 0.25))) <= 0.3]),
    "logistic": lambda w: (
        cp.sum(cp.logistic(cp.multiply(LABELS, FEATURES @ w))) / 30 + cp.sum_squares(w - 0.4),
        [],
    ),
    "log_sum_exp": lambda w: (cp.log_sum_exp(FEATURES @ w) - GAINS @ w, [cp.norm(w) <= 0.7]),
    "geo_mean": lambda w: (-cp.geo_mean(w, [1, 2, 3, 7], approx=False), []),
    "power": lambda w: (cp.sum(cp.power(w, 1.7, approx=False)) - GAINS @ w, []),
    "pnorm": lambda w: (-GAINS @ w, [cp.pnorm(w, 2.6, approx=False) <= 0.6]),
    "power cones": _power_cones,
    "log_det": lambda w: (-cp.log_det(_information(w)), []),
    "lambda_max": lambda w: (cp.lambda_max(_information(w)) - 3 * GAINS @ w, []),
    "nuclear": lambda w: (cp.normNuc(cp.reshape(w, (2, 2), order="F")) - GAINS @ w, []),
    "psd variable": _psd_variable,
    "hermitian": _hermitian,
}


def portfolio(name, samples, radius, *, size=1.0, held=None):
    """The problem, in money of this size, and its weights."""
    x = cp.Variable(ASSETS, nonneg=True)
    cost, rows = _host(name, x / size, held)
    loss = -Uncertain(samples) @ x <= LOSS * size
    chance = ChanceConstraint([loss], risk=RISK, ball=ccopt.Wasserstein(radius=radius, norm=2))
    return cp.Problem(cp.Minimize(cost), [*rows, chance]), x / size


def by_cvar(name, samples, radius, held=None):
    """The problem with its worst-case CVaR written by hand, solved."""
    w, level = cp.Variable(ASSETS, nonneg=True), cp.Variable()
    cost, rows = _host(name, w, held)
    tail = cp.mean(cp.pos(-samples @ w - level)) + radius * cp.norm(w)
    return solved(cost, [*rows, level + tail / RISK <= LOSS])


def by_enumeration(name, samples):
    """The least cost at radius 0, over each choice of the samples that may fail."""
    w, count = cp.Variable(ASSETS, nonneg=True), len(samples)
    cost, rows = _host(name, w, None)
    losing = np.flatnonzero(samples.min(axis=1) < -LOSS)
    return min(
        solved(cost, [*rows, -np.delete(samples, dropped, axis=0) @ w <= LOSS]).value
        for dropped in itertools.combinations(losing, round(RISK * count))
    )


def solved(cost, rows):
    problem = cp.Problem(cp.Minimize(cost), rows)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        problem.solve(solver="CLARABEL", max_step_fraction=0.9)
    return problem


def _host(name, w, held):
    """`held` caps each weight: numbers, or an expression of integers."""
    cost, rows = HOSTS[name](w)
    return cost, [*rows, cp.sum(w) == 1, *([] if held is None else [w <= held])]
