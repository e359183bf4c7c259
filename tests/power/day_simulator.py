"""Operates a day from its published tables, one step after another, with none of its code."""

import numpy as np
import pandas as pd

TOLERANCE = 2e-3


def flows(grid, injection, without=None):
    """Of a connected grid, by runs and lines. The first bus takes any imbalance."""
    lines = grid.lines if without is None else grid.lines.drop(without)
    buses = grid.load.index.to_numpy()
    ends = [lines[end].to_numpy()[:, None] == buses for end in ("from_bus", "to_bus")]
    incidence = (1.0 * ends[0] - ends[1])[:, 1:]
    weighted = lines["susceptance"].to_numpy()[:, None] * incidence
    angles = np.linalg.solve(incidence.T @ weighted, injection[:, 1:].T)
    return (weighted @ angles).T, lines["high"].to_numpy()


def simulate(schedule, grid, load, storage, errors, hours=1.0, outages=(), rating=1.0):
    """By name, arrays of runs by steps, and then by units or batteries."""
    buses, runs = grid.load.index.to_numpy(), len(errors)
    found = {name: [] for name in ("output", "power", "stored", "failed", "cost")}
    stored, before = np.tile(storage["initial"].to_numpy(float), (runs, 1)), np.zeros((runs, 1))
    for t, time in enumerate(load.index):
        farms, band = schedule.farms.loc[time], schedule.bands.loc[time].iloc[0]
        wind = farms["forecast"].to_numpy() + errors[:, t]
        delivered = np.minimum(farms["share"].to_numpy() * wind, farms["cap"].to_numpy())
        error = (delivered - farms["scheduled"].to_numpy()).sum(axis=1, keepdims=True)
        signal = error.clip(band["low"], band["high"])
        tables = [schedule.units, *[schedule.storage] * bool(len(storage))]
        plan = pd.concat([table.loc[time] for table in tables])
        now, later = plan[["participation", "recovery"]].to_numpy().T
        moved = plan["output"].to_numpy() - now * signal - later * before
        output, power = np.split(moved, [len(grid.units)], axis=1)
        charged = power.clip(max=0) * storage["charge_efficiency"].to_numpy()
        drawn = power.clip(0) / storage["discharge_efficiency"].to_numpy()
        stored, before = stored - hours * (charged + drawn), signal
        injection = moved @ (plan["bus"].to_numpy()[:, None] == buses)
        injection += delivered @ (farms["bus"].to_numpy()[:, None] == buses)
        injection -= load[time] * (grid.load / grid.load.sum()).to_numpy()
        failed = abs(injection.sum(axis=1)) > TOLERANCE
        for lost in [None, *outages]:
            flow, limit = flows(grid, injection, lost)
            failed |= (abs(flow) > limit * (1 if lost is None else rating) + TOLERANCE).any(axis=1)
        linear, quadratic = grid.units[["linear", "quadratic"]].to_numpy().T
        cost = hours * (output @ linear + output**2 @ quadratic)
        for name, values in zip(found, (output, power, stored, failed, cost), strict=True):
            found[name].append(values)
    return {name: np.stack(values, axis=1) for name, values in found.items()}
