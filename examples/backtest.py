"""Replay four weeks of RTS-GMLC's wind (data: DOE/NREL/ALLIANCE) under eight reserve rules."""

from ccopt.models.backtest import backtest
from ccopt.models.rts_gmlc import rts_wind

replay = backtest(rts_wind(), risk=0.05, start="2020-09-01", periods=4)

print(replay.summary().round(3).to_string())
print(replay.summary("level")["failure_rate"].unstack().round(3).to_string())
