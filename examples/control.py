"""Closed-loop control of a cart in gusts, with disturbance feedback.

At each step the controller plans six steps ahead, and each planned force answers the gusts before
it. The cart should stand near a wall, and touch it in at most 10% of the plans.
"""

import cvxpy as cp
import numpy as np

import ccopt
from ccopt.cvxpy import ChanceConstraint, DecisionRule, Expectation, Uncertain, solve

rng = np.random.default_rng(0)
horizon, wall, goal = 6, 1.0, 0.95
A, B = np.array([[1, 0.5], [0, 1]]), np.array([0.125, 0.5])  # Position and speed.

gusts = Uncertain(rng.uniform(-0.2, 0.2, (100, horizon)), bounds=(-0.2, 0.2))
force = DecisionRule(gusts, horizon, lags=range(1, horizon))
now = cp.Parameter(2, value=[-2.0, 0.0])
states = [now]
for t in range(horizon):
    states.append(A @ states[-1] + B * (force[t] + gusts[t]))
position = cp.vstack(states[1:])[:, 0]
cost = Expectation(cp.sum_squares(position - goal) + 0.1 * cp.sum_squares(force))
clear = ChanceConstraint(position <= wall, risk=0.1, ball=ccopt.Wasserstein(radius=0.001))
motor = ChanceConstraint(cp.abs(force) <= 1, risk=0, ball=ccopt.Wasserstein(radius=0.001))
problem = cp.Problem(cp.Minimize(cost), [clear, motor])

result, path = None, []
for gust in rng.uniform(-0.2, 0.2, 15):
    result = solve(problem, method="cvar", start=result)
    now.value = A @ now.value + B * (force.constant.value[0] + gust)  # The first force sees none.
    path.append(now.value[0])

print("Positions:", np.round(path, 2))
print(f"Nearest to the wall: {wall - max(path):.3f}")
