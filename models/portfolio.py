"""A long-only portfolio that maximises the return it can promise: its value at risk."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import pandas as pd

from ccopt import InputError, Wasserstein
from ccopt.cvxpy import ChanceConstraint, Uncertain


@dataclass(frozen=True)
class Portfolio:
    """The model. Pass `problem` to `ccopt.cvxpy.solve`, then read `holdings()`."""

    problem: cp.Problem
    shares: cp.Variable
    level: cp.Variable  # The promised return. Its negative is the value at risk.
    promise: ChanceConstraint
    assets: pd.Index

    def holdings(self) -> pd.Series:
        """The share of wealth in each asset."""
        if self.shares.value is None:
            raise InputError("The portfolio has no decision yet. Call solve(portfolio.problem).")
        return pd.Series(self.shares.value, index=self.assets, name="share")


def build_portfolio(
    returns: Any, *, risk: float, ball: Wasserstein | None = None, max_share: float = 1.0
) -> Portfolio:
    """Maximise the level that the portfolio's return reaches with probability `1 - risk`.

    Args:
        returns: One row per period and one column per asset; an array or a DataFrame.
        risk: The probability of a return below the level.
        ball: By default `Wasserstein()`, whose radius is calibrated.
        max_share: The largest share of wealth in one asset.
    """
    xi = Uncertain(returns)
    if xi.ndim != 1:
        raise InputError("returns must be a table, with a row per period and a column per asset.")
    if not max_share * xi.size >= 1:
        raise InputError(
            f"{xi.size} assets of at most max_share={max_share:g} cannot hold all the wealth. "
            f"Raise max_share to at least {1 / xi.size:.3g}."
        )
    shares = cp.Variable(xi.size, bounds=[0, max_share], name="shares")
    level = cp.Variable(name="level")
    promise = ChanceConstraint(
        [xi @ shares >= level], risk=risk, ball=ball or Wasserstein(), name="promise"
    )
    problem = cp.Problem(cp.Maximize(level), [cp.sum(shares) == 1, promise])
    assets = pd.Index(getattr(returns, "columns", range(xi.size)))
    return Portfolio(problem, shares, level, promise, assets)
