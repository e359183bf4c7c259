"""A small system to commit, and a power flow that shares no code with the model."""

import numpy as np
import pandas as pd
from power_cases import wind_tables

from ccopt.models.commitment import (
    farm_schedule,
    unit_schedule,
)
from ccopt.models.conditioning import ErrorModel
from ccopt.models.grid import Grid, line_labels
from ccopt.models.system import PowerSystem
from ccopt.models.wind import align_wind

DAY, RISK = "2024-01-31", 0.1
ENDS = [(0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (1, 3)]


def ring(seed=0, rating=45.0, **changes):
    """Five buses, with the farms and the cheap unit across weak lines from the load."""
    rng = np.random.default_rng(seed)
    lines = pd.DataFrame(ENDS, columns=["from_bus", "to_bus"])
    lines = lines.assign(susceptance=rng.uniform(5, 15, 6), shift_flow=[0, 0, 0, 0, 0, 4.0])
    lines = lines.assign(low=-rating * rng.uniform(0.6, 1, 6), high=rating * rng.uniform(0.6, 1, 6))
    units = pd.DataFrame({"bus": [1, 3, 4], "linear": [10.0, 30, 20]}, ["coal", "peaker", "gas"])
    usual = {"pmin": 5.0, "pmax": 120.0, "max_reserve": 25.0, "constant": 10.0}
    usual |= {"ramp": 120.0, "min_up": 1, "min_down": 1, "start_cost": 20.0}
    wind = align_wind(*wind_tables(61 * 24, seed), {"north": 60, "south": 60})
    load = pd.DataFrame(0.0, wind.forecast.index, range(5))
    load[3], load[4] = rng.uniform(90, 130, len(load)), 30.0
    lines, units = lines.set_axis(line_labels(lines)), units.assign(**usual | changes)
    grid = Grid("ring", load.iloc[0], units, lines)
    return PowerSystem(grid, load, load[[]], pd.Series({"north": 0, "south": 2}), wind)


def operate(system, m, hour, delivered):
    """For each row of wind: the excess over a reserve or the balance, and over a line's limit."""
    units, lines = unit_schedule(m).xs(hour, level="hour"), system.grid.lines
    shortfall = sum(m.wind[:, hour].value) - delivered.sum(axis=1, keepdims=True)
    shares = np.where(shortfall > 0, units["participation_up"], units["participation_down"])
    moves = shares * shortfall
    injection = -np.tile(system.load.loc[DAY].iloc[hour], (len(delivered), 1))
    injection += (units["output"].to_numpy() + moves) @ np.eye(5)[system.grid.units["bus"]]
    injection[:, system.farms] += delivered
    for bus in m.loads:
        injection[:, bus] += m.shed[bus, hour].value
    incidence = np.array([np.eye(5)[start] - np.eye(5)[end] for start, end in ENDS])
    b, shift, low, high = lines[["susceptance", "shift_flow", "low", "high"]].to_numpy().T
    angles = (injection - shift @ incidence) @ np.linalg.pinv(incidence.T * b @ incidence)
    flows = angles @ incidence.T * b + shift
    beyond = np.c_[moves - units["up"].to_numpy(), -moves - units["down"].to_numpy()]
    unbalanced = abs(injection.sum(axis=1))
    return np.maximum(beyond.max(axis=1), unbalanced), np.maximum(flows - high, low - flows).max(1)


def held_out_wind(system, hour):
    forecast = system.wind.forecast.loc[DAY].iloc[hour]
    errors = ErrorModel(system.wind.before(DAY)).samples(forecast, system.wind.since(DAY))
    return (errors + forecast).to_numpy()


def held_out_failures(system, m):
    """Hours by samples: whether the reserves fail, and whether the lines do."""
    caps = farm_schedule(m)["cap"]
    excesses = [
        operate(system, m, t, np.minimum(held_out_wind(system, t), caps[:, t].to_numpy()))
        for t in range(24)
    ]
    return np.swapaxes(excesses, 0, 1) > 1e-4
