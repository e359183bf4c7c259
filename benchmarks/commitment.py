"""Commit RTS-GMLC at 5% risk, and replay each schedule under the errors of the next 30 days.

The radius is calibrated, but for the copper plate's 1 MW. The seconds are of CPU, with modelling.
"Unrated lines" is the default model without its line rows, which shows the most that they can cost.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.table import Table
from ccopt import Wasserstein
from ccopt.models.commitment import (
    build_commitment,
    deterministic_commitment,
    hourly_summary,
    replay,
)
from ccopt.models.rts_gmlc import rts_system
from ccopt.models.system import PowerSystem
from ccopt.pyomo import solve

DAYS = ("2020-04-15", "2020-08-26", "2020-11-18")
HELD_OUT_DAYS = 30


def unrated(system: PowerSystem) -> PowerSystem:
    lines = system.grid.lines.assign(low=-np.inf, high=np.inf)
    return replace(system, grid=replace(system.grid, lines=lines))


MODELS: dict[str, Callable[[PowerSystem, str], Any]] = {
    "default": build_commitment,
    "no-downward": lambda system, day: build_commitment(system, day, downward=False),
    "copper-plate": lambda system, day: build_commitment(
        system, day, ball=Wasserstein(1.0), window_days=120, line_limits=False
    ),
    "unrated-lines": lambda system, day: build_commitment(unrated(system), day),
    "deterministic": lambda system, day: deterministic_commitment(build_commitment(system, day)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", nargs="+", default=DAYS)
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    parser.add_argument("--gap", type=float, default=0.02)
    parser.add_argument("--limit", type=float, default=300, help="seconds per solve")
    parser.add_argument("--quick", action="store_true", help="one day, and the default model")
    args = parser.parse_args()
    days, models = (DAYS[1:2], ["default"]) if args.quick else (args.days, args.models)
    columns = ["Day", "Model", "Seconds", "Objective", "Gap", "Replayed cost", "Shed (MWh)"]
    columns += ["Spilled (MWh)", "Fails: mean", "worst hour", "Lines fail: mean", "worst hour"]
    table, system = Table("Commitment of RTS-GMLC", [*columns, "Overload (MW)"]), rts_system()
    for day in days:
        for name in models:
            began = time.process_time()
            m = MODELS[name](system, day)
            result = solve(m, gap=args.gap, time_limit=args.limit)
            cells = [day, name, f"{time.process_time() - began:.0f}"]
            if result.objective is None:
                table.add(*cells, result.status)
                continue
            cells += [
                f"{result.objective:,.0f}",
                "none" if result.gap is None else f"{result.gap:.2%}",
            ]
            if name not in ("unrated-lines", "deterministic"):
                cells += _replayed(m, system, day)
            table.add(*cells)


def _replayed(m: Any, system: PowerSystem, day: str) -> list[str]:
    """The cost is under the window's errors, as the objective is."""
    cost = m.cost() - m.balancing_cost() + replay(m)["balancing_cost"].sum()
    hours = replay(m, system.wind.since(day, HELD_OUT_DAYS))
    totals = cost, hourly_summary(m)["shed"].sum(), hours["spilled"].sum()
    rates = hours[["failure", "lines"]].agg(["mean", "max"]).T.to_numpy().ravel()
    return [
        *(f"{total:z,.0f}" for total in totals),
        *(f"{rate:.1%}" for rate in rates),
        f"{hours['overload'].max():.0f}",
    ]


if __name__ == "__main__":
    main()
