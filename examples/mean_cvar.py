"""A mean-CVaR portfolio, robust to a Wasserstein ball around 100 synthetic returns.

A larger radius spreads the holdings. No asset can lose more than everything, which `bounds` says.
"""

import cvxpy as cp
import numpy as np

import ccopt
from ccopt.cvxpy import CVaR, Expectation, Uncertain, solve

rng = np.random.default_rng(0)
rank = np.arange(1, 11)
draws = rng.normal(0, 0.02, (20_100, 1)) + rng.normal(0.03 * rank, 0.025 * rank, (20_100, 10))
past, future = np.split(np.maximum(draws, -1), [100])

returns = Uncertain(past, bounds=(-1, None))
weights = cp.Variable(10, nonneg=True)
radius = cp.Parameter(nonneg=True)
ball = ccopt.Wasserstein(radius, norm=1)
loss = -returns @ weights
cost = Expectation(loss, ball=ball) + 10 * CVaR(loss, risk=0.2, ball=ball)
problem = cp.Problem(cp.Minimize(cost), [cp.sum(weights) == 1])

print("radius  promised  on new returns  largest holding")
result = None
for radius.value in (0, 0.001, 0.01, 0.1):
    result = solve(problem, start=result)
    losses = np.sort(-future @ weights.value)
    realised = losses.mean() + 10 * losses[-len(losses) // 5 :].mean()
    print(
        f"{radius.value:6g}  {result.objective:8.3f}  {realised:14.3f}  {max(weights.value):15.0%}"
    )
