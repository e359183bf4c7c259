"""Commit RTS-GMLC's units for one day (data: DOE/NREL/ALLIANCE), on its network."""

from ccopt import Wasserstein
from ccopt.models.commitment import build_commitment, hourly_summary, replay
from ccopt.models.rts_gmlc import rts_system
from ccopt.pyomo import solve

system, day = rts_system(), "2020-08-26"
m = build_commitment(system, day, risk=0.05, ball=Wasserstein(radius=1.0))
result = solve(m, gap=0.02)

print(result)
print(hourly_summary(m).round())
print("Under the errors of the next 30 days:")
print(replay(m, system.wind.since(day, 30))[["failure", "lines", "unserved", "spilled"]].round(3))
