import numpy as np
import pandas as pd
import pytest
from pytest import approx

from ccopt import CcoptError, Wasserstein
from ccopt.cvxpy import solve
from ccopt.models.portfolio import build_portfolio

# Apart from one crash, the stock earns 4%. The bond always earns 1%.
RETURNS = pd.DataFrame({"bond": [0.01] * 10, "stock": [0.04] * 9 + [-0.5]})
SAMPLES_ONLY = Wasserstein(radius=0)


@pytest.mark.parametrize(
    ("risk", "max_share", "stock", "level"),
    [(0.05, 1, 0, 0.01), (0.1, 1, 1, 0.04), (0.1, 0.6, 0.6, 0.028)],
)
def test_the_stock_is_held_only_if_its_crash_may_be_ignored(risk, max_share, stock, level):
    portfolio = build_portfolio(RETURNS, risk=risk, ball=SAMPLES_ONLY, max_share=max_share)
    assert solve(portfolio.problem, method="exact").objective == approx(level)
    assert portfolio.holdings().to_dict() == approx({"bond": 1 - stock, "stock": stock}, abs=1e-7)


def test_the_ball_spreads_wealth_over_equal_assets():
    ball = Wasserstein(radius=0.02, p=np.inf)
    portfolio = build_portfolio(np.full((5, 4), 0.03), risk=0.1, ball=ball)
    assert solve(portfolio.problem).objective == approx(0.03 - 0.02 / 2, rel=1e-4)
    assert portfolio.holdings().to_numpy() == approx(0.25, abs=0.01)


def test_portfolio_mistakes_are_named():
    with pytest.raises(CcoptError, match=r"at least 0\.5"):
        build_portfolio(RETURNS, risk=0.1, max_share=0.4)
    with pytest.raises(CcoptError, match="column per asset"):
        build_portfolio(RETURNS["bond"], risk=0.1)
    with pytest.raises(CcoptError, match="solve"):
        build_portfolio(RETURNS, risk=0.1).holdings()
