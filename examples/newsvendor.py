"""A newsvendor with three products, a budget and a service level, on 200 synthetic days."""

import cvxpy as cp
import numpy as np
import pandas as pd

import ccopt
from ccopt.cvxpy import ChanceConstraint, Expectation, Uncertain, solve

rng = np.random.default_rng(0)
days = pd.DataFrame(rng.gamma(9, [6, 4, 3], (1200, 3)), columns=["bread", "cake", "pie"])
past, future = days[:200], days[200:]
price, cost = np.array([3.0, 6.0, 5.0]), np.array([1.0, 3.5, 3.0])

demand = Uncertain(past, bounds=(0, None))
order = cp.Variable(3, nonneg=True)
ball = ccopt.Wasserstein(radius=0.2, norm=1)
profit = price @ cp.minimum(order, demand) - cost @ order
worst_profit = -Expectation(-profit, ball=ball)
# Each product by itself may sell out on three days in ten.
in_stock = ChanceConstraint(demand <= order, risk=0.3, ball=ball, joint=False)
result = solve(cp.Problem(cp.Maximize(worst_profit), [cost @ order <= 400, in_stock]))

print(result)
print(pd.DataFrame({"order": order.value, "sold out": (future > order.value).mean()}).round(2))
earned = np.minimum(future, order.value) @ price - cost @ order.value
print(f"Mean profit: at least {worst_profit.value:.1f} promised, {earned.mean():.1f} on new days")
