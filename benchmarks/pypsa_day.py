"""A day on PyPSA networks: `ccopt.models.pypsa.optimize`, and its CVaR model by hand in linopy.

Times include building the model and writing the answer into the network.
"""

import itertools
import logging
import math
import warnings
from argparse import Namespace

import numpy as np
import pandas as pd
import pypsa
import xarray as xr

from benchmarks.instances import wind_instance
from benchmarks.measure import assert_same_optimum, measure, run_parts, speed_up
from benchmarks.table import Table
from ccopt import Wasserstein
from ccopt.models.pypsa import optimize

pypsa.options.general.allow_network_requests = False
RISK, HELD_OUT, RESERVE_COST = 0.05, 5000, 5.0
CASES = [(39, 24, 500), (118, 24, 500)]  # Buses, snapshots and samples.
MANY_SAMPLES = [(39, 24, 2000)]
SIZES = ["buses", "snapshots", "samples", "seed"]


def day(
    buses: int, hours: int, samples: int, seed: int
) -> tuple[pypsa.Network, pd.DataFrame, pd.DataFrame]:
    """A PGLib grid with ten wind farms and two batteries; errors to fit, and errors held out."""
    instance = wind_instance(buses, samples + HELD_OUT, seed=seed)
    grid, farms = instance.grid, instance.farms
    units, lines = grid.units[grid.units["pmax"] > 0], grid.lines
    n = pypsa.Network(snapshots=pd.date_range("2030-01-01", periods=hours, freq="h"))
    angle = 2 * np.pi * np.arange(hours)[:, None] / 24
    phases = np.random.default_rng(seed).uniform(0, 2, len(farms))

    def add(kind: str, names: pd.Index, **fields: object) -> None:
        for key, value in fields.items():
            if isinstance(value, pd.Series):
                fields[key] = (value.astype(str) if "bus" in key else value).to_numpy()
        n.add(kind, names.astype(str), **fields)

    add("Bus", grid.load.index)
    shape = 0.8 - 0.15 * np.cos(angle)
    add(
        "Load",
        "load " + grid.load.index.astype(str),
        bus=grid.load.index.to_series(),
        p_set=shape * grid.load.to_numpy(),
    )
    ends = {"bus0": lines["from_bus"], "bus1": lines["to_bus"]}
    add("Line", lines.index, x=0.01 / lines["susceptance"], s_nom=lines["high"], **ends)
    add(
        "Generator",
        units.index,
        bus=units["bus"],
        p_nom=units["pmax"],
        marginal_cost=units["linear"],
    )
    wind = 0.5 + 0.1 * np.sin(angle + phases)
    add("Generator", farms.index, bus=farms["bus"], p_nom=farms["capacity"], p_max_pu=wind)
    battery = {"max_hours": 4, "efficiency_store": 0.9, "cyclic_state_of_charge": True}
    add(
        "StorageUnit",
        "battery " + farms.index[:2],
        bus=farms["bus"][:2],
        p_nom=farms["capacity"][:2],
        **battery,
    )
    reach = 0.4 * farms["capacity"]
    errors = instance.errors.clip(-reach, reach, axis=1)
    return n, errors[:samples], errors[samples:]


def by_hand(n: pypsa.Network, errors: pd.DataFrame) -> float:
    """The CVaR of the worst limit, on the samples. A line gets its rows once it has been broken."""
    m = n.optimize.create_model(include_objective_constant=False)
    units = n.generators.drop(errors.columns)
    n.determine_network_topology()
    (sub,) = n.sub_networks["obj"]
    sub.calculate_PTDF()
    ptdf = pd.DataFrame(sub.PTDF, sub.branches_i().get_level_values(1), sub.buses_o)
    from_units = ptdf[units["bus"]].to_numpy()
    from_farms = errors.to_numpy() @ ptdf[n.generators["bus"][errors.columns]].to_numpy().T
    samples = pd.RangeIndex(len(errors), name="sample")
    total = xr.DataArray(errors.sum(axis=1).to_numpy(), [samples])

    p = m["Generator-p"].sel(name=units.index)
    up, down, share = (m.add_variables(0, coords=p.coords, name=x) for x in ("up", "down", "share"))
    level = m.add_variables(coords=[n.snapshots], name="level")
    excess = m.add_variables(0, coords=[n.snapshots, samples], name="excess")
    m.add_constraints(p + up <= xr.DataArray(units["p_nom"]))
    m.add_constraints(p - down >= 0)
    m.add_constraints(share.sum("name") == 1)
    m.add_constraints(level + excess.sum("sample") / (RISK * len(errors)) <= 0)
    m.add_constraints(-share * total - up - level - excess <= 0)
    m.add_constraints(share * total - down - level - excess <= 0)
    following = share * xr.DataArray(-units["marginal_cost"] * float(total.mean()))
    m.objective = m.objective.expression + (following + RESERVE_COST * (up + down)).sum()
    rating = n.lines["s_nom"][ptdf.index].to_numpy()
    held: set[tuple[int, int]] = set()
    while True:
        n.optimize.solve_model(log_to_console=False, io_api="direct")
        if m.status != "ok":
            return math.nan
        response = share.solution.to_numpy() @ from_units.T
        flows = n.lines_t.p0[ptdf.index].to_numpy()[:, None] + from_farms
        flows -= response[:, None] * total.to_numpy()[:, None]
        allowed = rating + (level.solution + excess.solution).to_numpy()[:, :, None] + 1e-6
        broken = {
            (side, int(line))
            for side in (1, -1)
            for line in np.flatnonzero((side * flows > allowed).any(axis=(0, 1)))
        }
        if broken <= held:
            return n.objective
        for side, line in sorted(broken - held):
            moved = m.add_variables(coords=[n.snapshots])
            m.add_constraints(
                moved == (share * xr.DataArray(from_units[line], [units.index])).sum("name")
            )
            flow = m["Line-s"].sel(name=ptdf.index[line], drop=True) - moved * total
            room = xr.DataArray(rating[line] - side * from_farms[:, line], [samples])
            m.add_constraints(side * flow - level - excess <= room)
        held |= broken


def cvar(args: Namespace) -> None:
    title = f'"cvar" at {RISK:.0%} risk and radius 0, without bounds or caps'
    table = Table(title, [*SIZES, "ccopt", "linopy", "speed-up", "cost"])
    for case in _cases(args, CASES + MANY_SAMPLES):
        n, errors, _ = day(*case)
        options = {"ball": Wasserstein(0), "method": "cvar", "bounded": False, "caps": None}
        ours = measure(lambda: _cost(n, errors, **options), args.limit)  # noqa: B023
        theirs = measure(lambda: by_hand(n, errors), args.limit)  # noqa: B023
        assert_same_optimum(ours, theirs)
        table.add(*case, ours, theirs, speed_up(theirs, ours), f"{ours.value or 0:,.0f}")


def default(args: Namespace) -> None:
    title = f"The default call at {RISK:.0%} risk, with {HELD_OUT} samples held out"
    table = Table(title, [*SIZES, "caps", "time", "cost", "worst snapshot"])
    for case, caps in itertools.product(_cases(args, CASES), ["auto", None]):
        n, errors, new = day(*case)
        ours = measure(lambda: _held_out(n, errors, new, caps), args.limit)  # noqa: B023
        cost, rate = ours.value or (math.nan, math.nan)
        table.add(*case, str(caps), ours, f"{cost:,.0f}", f"{rate:.1%}")


def _cases(args: Namespace, cases: list[tuple[int, int, int]]) -> list[tuple[int, ...]]:
    return [
        (*case, seed) for case in ([(39, 2, 200)] if args.quick else cases) for seed in args.seeds
    ]


def _cost(n: pypsa.Network, errors: pd.DataFrame, **options: object) -> float:
    return (
        optimize(n, errors, risk=RISK, reserve_cost=RESERVE_COST, **options).objective or math.nan
    )


def _held_out(
    n: pypsa.Network, errors: pd.DataFrame, new: pd.DataFrame, caps: str | None
) -> tuple[float, float]:
    result = optimize(n, errors, risk=RISK, reserve_cost=RESERVE_COST, caps=caps)
    if result.objective is None:
        return math.nan, math.nan
    return result.objective, max(rate.rate for rate in result.validate(new).values())


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore", FutureWarning)
    run_parts(__doc__, {"cvar": cvar, "default": default}, seeds=[0], limit=300)
