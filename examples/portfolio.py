"""A value-at-risk portfolio of 20 assets: fitted on 1,000 daily returns, then tested on 500 more.

The returns are synthetic, with heavy tails and a common market factor. For real ones, pass
`prices.pct_change().dropna()` from a table of your own.
"""

import numpy as np
import pandas as pd

from ccopt.cvxpy import solve
from ccopt.models.portfolio import build_portfolio

rng = np.random.default_rng(0)
days, assets = 1500, 20
beta, own_scale = rng.uniform(0.5, 1.5, assets), rng.uniform(0.005, 0.015, assets)
market = 0.0004 + 0.006 * rng.standard_t(4, (days, 1))
returns = pd.DataFrame(
    beta * market + own_scale * rng.standard_t(4, (days, assets)),
    columns=[f"asset {number}" for number in range(1, assets + 1)],
)
past, future = returns[:1000], returns[1000:]

portfolio = build_portfolio(past, risk=0.05, max_share=0.25)
result = solve(portfolio.problem)

print(result)
print(f"\nDaily value at risk at 5%, on synthetic returns: {-result.objective:.2%} of wealth\n")
print(portfolio.holdings().nlargest(5).round(3).to_string())
print("\nOn the next 500 days:", result[portfolio.promise].validate(future))
