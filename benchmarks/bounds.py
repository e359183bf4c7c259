"""How much of the cost of uncertainty the bounds leave unproved on joint dispatch rows.

That cost is the objective less the deterministic optimum. "Bounded" errors are clipped at two
standard deviations, which is then their support. "By hand" is the model of `workloads/dispatch.py`.
Set CCOPT_BASELINE to a checkout of another release to get its gaps on that model too.
"""

from argparse import Namespace
from dataclasses import replace

from benchmarks.instances import wind_instance
from benchmarks.measure import Timing, in_baseline, measure, run_parts
from benchmarks.table import Table
from benchmarks.workloads.dispatch import DispatchWorkload
from ccopt import Wasserstein
from ccopt.cvxpy import solve
from ccopt.models.dispatch import Dispatch

BY_HAND, READY, BOUNDED = "by hand", "Dispatch", "Dispatch, bounded"
CASES = [
    *((buses, BY_HAND) for buses in (39, 57, 118, 300)),
    *((buses, kind) for kind in (READY, BOUNDED) for buses in (118, 300)),
]


def exact(args: Namespace) -> None:
    _compare(f'"exact" within {args.limit:g} s', "exact", args.limit, args)


def refine(args: Namespace) -> None:
    _compare("The default method", "refine", None, args)


def _compare(title: str, method: str, limit: float | None, args: Namespace) -> None:
    table = Table(title, ["buses", "model", "seed", "unproved", "time", "baseline", "time"])
    n, cases = (100, [(39, BY_HAND), (39, BOUNDED)]) if args.quick else (1000, CASES)
    for buses, kind in cases:
        instance = wind_instance(buses, n)
        certain = Dispatch(instance.grid, instance.farms, curtailment="none").solve().result
        for seed in args.seeds:
            case = method, limit, buses, n, kind, seed, certain.objective
            ours, old = _solved(*case), in_baseline(_solved, *case) if kind == BY_HAND else None
            table.add(buses, kind, seed, *_cells(ours), *_cells(old))


def _solved(
    method: str, limit: float | None, buses: int, n: int, kind: str, seed: int, certain: float
) -> Timing:
    """The value is the share that is unproved."""
    instance = wind_instance(buses, n, seed=seed)
    if kind == BOUNDED:
        box = -2 * instance.sigma, 2 * instance.sigma
        instance = replace(instance, errors=instance.errors.clip(*box))
        options = {"ball": Wasserstein(instance.radius, support=box)}
    else:
        options = {}
    workload = DispatchWorkload.of(instance)

    def job() -> float:
        problem = workload.in_cvxpy() if kind == BY_HAND else instance.dispatch(**options).problem
        result = solve(problem, method=method, time_limit=limit)
        return (result.objective - result.bound) / (result.objective - certain)

    return measure(job)


def _cells(timing: Timing | None) -> tuple[object, object]:
    return ("-", "-") if timing is None else (f"{timing.value:.1%}", timing)


if __name__ == "__main__":
    run_parts(__doc__, {"exact": exact, "refine": refine}, seeds=[0], limit=10)
