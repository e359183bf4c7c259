"""A day of RTS-GMLC with storage: its time, and its policy against fixed participation factors.

Each day is planned from the 90 days before it, and then operated under its real wind, and under
the errors of the 30 days from it on, scaled to its forecast. Times are CPU seconds of one process.
"""

import time
from argparse import Namespace
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.measure import run_parts
from benchmarks.table import Table
from ccopt import Wasserstein
from ccopt.models.day import DayDispatch
from ccopt.models.day_schedule import DaySchedule
from ccopt.models.day_study import DayStudy, day_study
from ccopt.models.rts_gmlc import STUDY_DAY, rts_system
from ccopt.models.system import PowerSystem

RADIUS = 1.0
DAYS = pd.to_datetime(["2020-04-01", "2020-07-01", "2020-10-01", "2020-12-01"])


def with_batteries(system: PowerSystem) -> PowerSystem:
    """One more of 100 MW and 400 MWh at each wind farm."""
    added = pd.DataFrame({"bus": system.farms, "power": 100, "energy": 400, "efficiency": 0.85})
    return replace(system, storage=pd.concat([system.storage, added.rename("{} battery".format)]))


def plan(system: PowerSystem, study: DayStudy, radius: object = RADIUS, **options) -> DaySchedule:
    wind = study.farms, study.forecast, study.errors
    model = DayDispatch(system.day(study.times), *wind, ball=Wasserstein(radius), **options)
    schedule = model.solve(n_jobs=1)
    assert schedule.result.objective is not None, schedule.message
    return schedule


def times(args: Namespace) -> None:
    system = rts_system()
    study = day_study(system.farms, system.wind, STUDY_DAY, hours=2 if args.quick else 24)
    table = Table(f"Time for {STUDY_DAY}", ["Day", "CPU seconds", "Expected cost ($)"])
    for name, own, options in [
        (f"Radius {RADIUS:g} MW", system, {}),
        ("With four more batteries", with_batteries(system), {}),
        ('Radius "auto"', system, {"radius": "auto"}),
    ]:
        began = time.process_time()
        cost = plan(own, study, **options).expected_cost
        table.add(name, f"{time.process_time() - began:.0f}", f"{cost:,.0f}")


def policies(args: Namespace) -> None:
    system, rows = rts_system(), []
    idle = replace(system, storage=system.storage.assign(max_reserve=0))
    for start in DAYS[: 1 if args.quick else None]:
        study = day_study(system.farms, system.wind, start, hours=2 if args.quick else 24)
        real = (system.wind.errors.reindex(study.times).to_numpy())[None]
        best, by_units = plan(system, study), plan(idle, study)
        mean = by_units.units["participation"].groupby("unit").mean().clip(lower=0)
        for name, schedule in {
            "Best factors in each step": best,
            "The same, with no reserve from the battery": by_units,
            "Fixed at the day's mean of those": plan(system, study, participation=mean),
            "Fixed by capacity": plan(system, study, participation="capacity"),
        }.items():
            for wind, errors in {"real": real, "held out": study.held_out}.items():
                found = schedule.replay(errors)
                figures = {
                    "cost": found.cost.sum(axis=1).mean(),
                    "steps": found.failed.to_numpy().mean(),
                    "days": found.failed.any(axis=1).mean(),
                    "short": found.shortfall.sum(axis=1).mean(),
                    "spilled": found.spilled.sum(axis=1).mean(),
                    "stored": found.stored[:, -1].mean(),
                }
                rows.append({"wind": wind, "policy": name, "day": start} | figures)
    for wind, own in pd.DataFrame(rows).groupby("wind", sort=False):
        columns = ["Policy", "Cost ($/day)", "Above the first", "Dearer on", "Steps that fail"]
        columns += ["Days with a failure", "Shortfall (MWh)", "Spilled (MWh)", "Final charge (MWh)"]
        table = Table(f"Means over {own['day'].nunique()} days, under {wind} wind", columns)
        first = own.groupby("day")["cost"].first().to_numpy()
        for name, days in own.groupby("policy", sort=False):
            mean = days.mean(numeric_only=True)
            table.add(
                name,
                f"{mean['cost']:,.0f}",
                f"{mean['cost'] / first.mean() - 1:.2%}",
                f"{np.sum(days['cost'] > first)} days",
                *(f"{mean[column]:.1%}" for column in ("steps", "days")),
                *(f"{mean[column]:,.0f}" for column in ("short", "spilled", "stored")),
            )


if __name__ == "__main__":
    run_parts(__doc__, {"times": times, "policies": policies}, seeds=[0], limit=600)
