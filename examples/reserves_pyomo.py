"""Size reserves for RTS-GMLC's wind forecast errors (data: DOE/NREL/ALLIANCE), in Pyomo."""

import pyomo.environ as pyo

from ccopt.models.rts_gmlc import rts_wind
from ccopt.pyomo import ChanceConstraint, Uncertain, solve

errors = rts_wind().errors  # Actual minus forecast in MW: a row per hour, a column per farm.
past, future = errors[:"2020-09"], errors["2020-10":]

m = pyo.ConcreteModel()
m.error = Uncertain(past)
m.up = pyo.Var(within=pyo.NonNegativeReals)
m.down = pyo.Var(within=pyo.NonNegativeReals)
error = sum(m.error[farm] for farm in past.columns)
m.covered = ChanceConstraint({"up": -error <= m.up, "down": error <= m.down}, risk=0.05)
m.cost = pyo.Objective(expr=8 * m.up + 5 * m.down)
result = solve(m)

print(result)
print(f"Hold {m.up.value:.0f} MW of upward and {m.down.value:.0f} MW of downward reserve.")
print(result[m.covered].validate(future))
