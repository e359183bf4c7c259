"""Dispatch on large grids: time, peak memory and cost, modelling included.

Set CCOPT_BASELINE to a checkout of another release to time that too.
"""

import math
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import product

import ccopt.cvxpy
import ccopt.pyomo
from benchmarks.instances import WindInstance, wind_instance
from benchmarks.measure import Timing, in_baseline, measure, run_parts, speed_up
from benchmarks.table import Table
from benchmarks.workloads.dispatch import DispatchWorkload

READY, BOUNDED, CVXPY, PYOMO = "ccopt.models", "bounded wind", "PTDF in CVXPY", "PTDF in Pyomo"
# At 5% the CVaR approximation has no decision from 1,354 buses up.
RISKS = {"refine": 0.05, "cvar": 0.2}


def refine(args: Namespace) -> None:
    _tabulate(args, "refine", [(READY, 1354), (READY, 2869), (READY, 9241)])


def forms(args: Namespace) -> None:
    _tabulate(args, "refine", [(BOUNDED, 1354), (CVXPY, 1354), (PYOMO, 300)])


def cvar(args: Namespace) -> None:
    _tabulate(args, "cvar", [(READY, 1354)])


def outages(args: Namespace) -> None:
    table = Table(
        "Every outage at 1.6 times the rating: 2,000 samples, 10 farms, joint limits",
        ["buses", "curtailment", "seed", "time", "peak MB", "cost", "outages held", "left out"],
    )
    sizes = [14] if args.quick else [118, 1354]
    for buses, curtailment, seed in product(sizes, ["none", "pro-rata"], args.seeds):
        instance = wind_instance(buses, 2000, seed=seed)
        ours = measure(partial(_secured, instance, curtailment), 4 * args.limit)
        found = ["-"] * 3 if ours.stopped else [f"{number:,.0f}" for number in ours.value]
        table.add(buses, curtailment, seed, ours, f"{ours.peak_mb:.0f}", *found)


def _secured(instance: WindInstance, curtailment: str) -> tuple[float, int, int]:
    model = instance.dispatch(curtailment=curtailment, contingencies="n-1", emergency_rating=1.6)
    schedule = model.solve()
    is_held = schedule.outages["left_out"] == ""
    return schedule.expected_cost, is_held.sum(), (~is_held).sum()


def _tabulate(args: Namespace, method: str, cases: Iterable[tuple[str, int]]) -> None:
    title = f'"{method}" at {RISKS[method]:.0%} risk: 1,000 samples, 10 farms, joint limits'
    columns = ["model", "buses", "seed", "time", "peak MB", "cost"]
    table = Table(title, [*columns, "baseline", "its cost", "speed-up"])
    for form, buses in dict.fromkeys((f, 39 if args.quick else b) for f, b in cases):
        for seed in args.seeds:
            case = form, buses, seed, method, args.limit
            ours, old = _timed(*case), None if form == BOUNDED else in_baseline(_timed, *case)
            others = ["-"] * 3 if old is None else [old, _cost(old), speed_up(old, ours)]
            table.add(form, buses, seed, ours, f"{ours.peak_mb:.0f}", _cost(ours), *others)


def _timed(form: str, buses: int, seed: int, method: str, limit: float) -> Timing:
    instance, risk = wind_instance(buses, seed=seed), RISKS[method]
    if form == BOUNDED:
        reach = instance.farms["forecast"]
        instance = replace(instance, errors=instance.errors.clip(-reach, reach, axis=1))

    def job() -> float:
        if form in (READY, BOUNDED):
            options = {"bounded": True} if form == BOUNDED else {}
            model = instance.dispatch(risk=risk, **options).problem
        else:
            workload = replace(DispatchWorkload.of(instance), risk=risk)
            model = workload.in_pyomo() if form == PYOMO else workload.in_cvxpy()
        front = ccopt.pyomo if form == PYOMO else ccopt.cvxpy
        objective = front.solve(model, method=method).objective
        return math.nan if objective is None else float(objective)

    return measure(job, limit)


def _cost(timing: Timing) -> str:
    return "none" if timing.stopped or math.isnan(timing.value) else f"{timing.value:,.0f}"


if __name__ == "__main__":
    parts = {"refine": refine, "forms": forms, "cvar": cvar, "outages": outages}
    run_parts(__doc__, parts, seeds=[0], limit=25)
