"""Commit RTS-GMLC's units for one day (data: DOE/NREL/ALLIANCE), with reserves for the wind."""

from ccopt import Wasserstein
from ccopt.models.commitment import build_commitment, hourly_summary
from ccopt.models.rts_gmlc import rts_system
from ccopt.pyomo import solve

# Reserves cover each hour's shortfall of wind. With downward=True they also absorb its surplus.
ball = Wasserstein(radius=1.0)
m = build_commitment(rts_system(), "2020-08-26", risk=0.05, ball=ball, downward=False)
result = solve(m, gap=0.01)

print(result)
print(hourly_summary(m).round())
