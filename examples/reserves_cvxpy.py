"""Size reserves for RTS-GMLC's wind forecast errors (data: DOE/NREL/ALLIANCE), in CVXPY."""

import cvxpy as cp

from ccopt.cvxpy import ChanceConstraint, Uncertain, solve
from ccopt.models.rts_gmlc import rts_wind

errors = rts_wind().errors  # Actual minus forecast in MW: a row per hour, a column per farm.
past, future = errors[:"2020-09"], errors["2020-10":]

error = cp.sum(Uncertain(past))
up, down = cp.Variable(nonneg=True), cp.Variable(nonneg=True)
covered = ChanceConstraint({"up": -error <= up, "down": error <= down}, risk=0.05, name="covered")
result = solve(cp.Problem(cp.Minimize(8 * up + 5 * down), [covered]))

print(result)
print(f"Hold {up.value:.0f} MW of upward and {down.value:.0f} MW of downward reserve.")
print(result[covered].validate(future))
