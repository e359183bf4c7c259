"""A week of RTS-GMLC's hourly dispatch against its real wind (data: DOE/NREL/ALLIANCE).

"spill" replays each schedule from its tables alone; set CCOPT_BASELINE to compare with a checkout
of another release. "rules" is the backtest of the whole dispatch.
"""

import argparse
import time
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.measure import in_baseline
from benchmarks.table import Table
from ccopt import Wasserstein
from ccopt.models.dispatch import Dispatch
from ccopt.models.rts_gmlc import rts_system
from ccopt.models.study import wind_study

START, WINDOW_DAYS = "2020-08-24", 60
NEGLIGIBLE_MW = 1e-4


def spill(args: argparse.Namespace) -> None:
    radius = "auto" if args.radius is None else args.radius
    case = (2, 1.0) if args.quick else (args.days * 24, radius)
    runs = {
        "baseline": in_baseline(_week, *case, {}),
        "caps=None": _week(*case, {"caps": None}) if args.uncapped else None,
        "default": _week(*case, {}),
    }
    columns = ["cost ($/h)", "not served (MWh/h)", "failure rate"]
    table = Table(
        f"{case[0]} hours from {START}, radius {case[1]}",
        ["dispatch", *columns, "wind used", "hours without wind", "seconds an hour"],
    )
    for name, rows in runs.items():
        if rows is not None:
            hours = pd.DataFrame(rows)
            mean = hours.mean()
            table.add(
                name,
                f"{mean['cost']:,.0f}",
                f"{mean['unserved']:.1f}",
                f"{mean['failed']:.1%}",
                f"{mean['used'] / mean['blown']:.0%}",
                int(hours["discards"].sum()),
                f"{mean['seconds']:.2f}",
            )


def _week(hours: int, radius: Any, options: dict[str, Any]) -> list[dict[str, float]]:
    system, rows = rts_system(), []
    for hour in pd.date_range(START, periods=hours, freq="h"):
        study = wind_study(system.farms, system.wind, hour, window_days=WINDOW_DAYS)
        grid, began = system.grid_at(hour), time.process_time()
        model = Dispatch(grid, study.farms, study.errors, ball=Wasserstein(radius), **options)
        schedule = model.solve()
        seconds = {"seconds": time.process_time() - began}
        rows.append(_met(grid, schedule, system.wind.errors.loc[hour]) | seconds)
    return rows


def _met(grid: Any, schedule: Any, error: pd.Series) -> dict[str, float]:
    """Units follow the delivered wind, and stop at the end of their reserves."""
    farms, units = schedule.farms, schedule.units
    blown = farms["forecast"] + error
    share = farms.get("share", farms["scheduled"].sum() / max(farms["forecast"].sum(), 1e-9))
    used = np.minimum(share * blown, farms.get("cap", np.inf))
    asked = -(used.sum() - farms["scheduled"].sum()) * units["participation"]
    moves = asked.clip(-units["down"], units["up"])
    injection = grid.placement(units["bus"], "") @ asked.to_numpy()
    injection += grid.placement(farms["bus"], "") @ (used - farms["scheduled"]).to_numpy()
    flows = schedule.lines["flow"] + grid.flows(injection) - grid.flows(0 * injection)
    overload = np.maximum(flows - grid.lines["high"], grid.lines["low"] - flows).max()
    curves = grid.segments
    output = (units["output"] + moves)[curves["unit"]].to_numpy()
    energy = (curves["intercept"] + curves["slope"] * output).groupby(curves["unit"]).max().sum()
    return {
        "cost": energy + schedule.reserve_cost,
        "unserved": (asked - moves).clip(lower=0).sum(),
        "failed": max((asked - moves).abs().max(), overload) > NEGLIGIBLE_MW,
        "used": used.sum(),
        "blown": blown.sum(),
        "discards": np.minimum(share, farms.get("cap", 1) + 0 * blown).max() < NEGLIGIBLE_MW,
    }


def rules(args: argparse.Namespace) -> None:
    from ccopt.models.backtest_dispatch import DISPATCH_RULES, backtest_dispatch

    system = rts_system()
    chosen = {"Radius 1 MW": {"ball": Wasserstein(1.0)}} | ({} if args.quick else DISPATCH_RULES)
    replay = backtest_dispatch(
        system.grid_at, system.farms, system.wind, window_days=10 if args.quick else WINDOW_DAYS,
        start=START, periods=1 if args.quick else args.days, rules=chosen, n_jobs=args.jobs,
    )  # fmt: skip
    table = Table(
        f"The dispatch's backtest, from {START}",
        ["Rule", "Hours", "Cost ($/h)", "Failure rate", "Overloads", "Not served (MWh/h)"],
    )
    for rule, row in replay.summary().iterrows():
        rates = f"{row['failure_rate']:.1%}", f"{row['overload_rate']:.1%}"
        table.add(rule, int(row["hours"]), f"{row['cost']:,.0f}", *rates, f"{row['unserved']:.2f}")


if __name__ == "__main__":
    parts = {"spill": spill, "rules": rules}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--days", type=int, default=7)
    parser.add_argument("--radius", type=float, help='in MW, for "spill"; default: calibrated')
    parser.add_argument("--uncapped", action="store_true", help="also replay caps=None")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--quick", action="store_true", help="a few hours only")
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments)
