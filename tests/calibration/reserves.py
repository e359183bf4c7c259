"""Small models for the tests of calibration and of results."""

import cvxpy as cp
import numpy as np
from scipy import stats

from ccopt import Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain


def normal(n, seed=0, columns=()):
    return np.random.default_rng(seed).standard_normal((n, *columns))


def tolerance_limit(samples, risk, confidence=0.95):
    """The least order statistic that is a distribution-free upper tolerance limit (Wilks)."""
    may_exceed = int(stats.binom.ppf(1 - confidence, len(samples), risk)) - 1
    return np.sort(samples)[-1 - may_exceed]


def reserve(samples, *, risk=0.1, cap=None, weights=None, integer=False, **ball):
    """The least x that covers the samples: the problem, its chance constraint, and x."""
    x = cp.Variable(integer=integer, name="x")
    rows = {"cover": Uncertain(samples, weights=weights) <= x}
    safe = ChanceConstraint(rows, risk=risk, ball=Wasserstein(**ball), name="safe")
    return cp.Problem(cp.Minimize(x), [safe] + ([] if cap is None else [x <= cap])), safe, x


def portfolio(returns, *, risk=0.1, **ball):
    x, level = cp.Variable(returns.shape[1], nonneg=True), cp.Variable()
    safe = ChanceConstraint([Uncertain(returns) @ x >= level], risk=risk, ball=Wasserstein(**ball))
    return cp.Problem(cp.Maximize(level), [cp.sum(x) == 1, safe]), safe, x
