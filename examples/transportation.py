"""Ship from two factories so that four centres are all served on nine days out of ten."""

import numpy as np
import pandas as pd

from ccopt import Wasserstein
from ccopt.cvxpy import solve
from ccopt.models.transportation import build_transportation

centres = ["north", "east", "south", "west"]
cost = pd.DataFrame([[2, 4, 7, 3], [6, 3, 2, 5]], index=["mill", "port"], columns=centres)
capacity = pd.Series({"mill": 150, "port": 200})  # Tonnes a day.
days = np.random.default_rng(0).lognormal(np.log([40, 60, 80, 50]), 0.15, (5300, 4))
demand = pd.DataFrame(days, columns=centres)
past, future = demand[:300], demand[300:]

model = build_transportation(cost, capacity, past, risk=0.1, ball=Wasserstein(radius=0.05))
for method in ("bonferroni", "cvar", "refine", "exact"):
    result = solve(model.problem, method=method, gap=1e-3)
    short = result[model.served].validate(future).rate
    print(
        f"{method:>10}: {result.status}, cost {result.objective:.1f}, short on {short:.1%} of days"
    )

print("\n", model.plan().round(1))
