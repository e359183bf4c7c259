"""method="cvar" in both front ends, against the same model written by hand in CVXPY.

Times include modelling. The model by hand gets the faster of Clarabel and HiGHS; only Clarabel
takes norm 2. All that finish must reach the same optimum.
"""

import importlib.util
from argparse import Namespace

import ccopt.cvxpy
import ccopt.pyomo
from benchmarks.instances import wind_instance
from benchmarks.measure import Timing, assert_same_optimum, fastest, measure, run_parts, speed_up
from benchmarks.table import Table
from benchmarks.workloads.common import convex_solvers, on_each_solver
from benchmarks.workloads.dispatch import DispatchWorkload
from benchmarks.workloads.portfolio import PortfolioWorkload

Workload = DispatchWorkload | PortfolioWorkload
_COLUMNS = ["samples", "norm", "seed", "CVXPY", "Pyomo", "by hand", "speed-up", "Pyomo / CVXPY"]


def dispatch(args: Namespace) -> None:
    table = Table("Dispatch", ["buses", *_COLUMNS])
    full = [(118, 1000, 1), (118, 1000, 2), (57, 5000, 1), (57, 5000, 2)]
    for buses, n, norm in [(57, 200, 1), (57, 200, 2)] if args.quick else full:
        for seed in args.seeds:
            workload = DispatchWorkload.of(wind_instance(buses, n, seed=seed), norm)
            table.add(buses, n, norm, seed, *_compare(workload, args.limit))


def portfolio(args: Namespace) -> None:
    table = Table("Portfolio of 50 assets", _COLUMNS)
    for n in [200] if args.quick else [200, 20_000, 100_000]:
        for norm in (1, 2):
            for seed in args.seeds:
                workload = PortfolioWorkload.of(50, n, seed, norm=norm)
                table.add(n, norm, seed, *_compare(workload, args.limit))


def memory(args: Namespace) -> None:
    table = Table("Memory on 118 buses", ["samples", "seed", "front end", "time", "peak memory"])
    n = 1000 if args.quick else 100_000
    for seed in args.seeds:
        timings = _ours(DispatchWorkload.of(wind_instance(118, n, seed=seed)))
        for name, timing in zip(("CVXPY", "Pyomo"), timings, strict=True):
            table.add(n, seed, name, timing, f"{timing.peak_mb:.0f} MB")


def rsome(args: Namespace) -> None:
    if importlib.util.find_spec("rsome") is None:
        print("\nRSOME is not installed. To compare with it: pip install rsome")
        return
    importlib.import_module("rsome.dro")  # Here, so that loading it is not timed.
    table = Table("RSOME: 50 assets, norm 1", ["samples", "seed", "ccopt", "RSOME", "speed-up"])
    for n in [30] if args.quick else [200, 1000]:
        for seed in args.seeds:
            workload = PortfolioWorkload.of(50, n, seed, norm=1)
            ours, peer = _ours(workload)[0], measure(workload.cvar_in_rsome, args.limit)
            assert_same_optimum(ours, peer)
            table.add(n, seed, ours, peer, speed_up(peer, ours))


def _ours(workload: Workload) -> tuple[Timing, Timing]:
    cvxpy = measure(lambda: float(ccopt.cvxpy.solve(workload.in_cvxpy(), method="cvar").objective))
    pyomo = measure(lambda: float(ccopt.pyomo.solve(workload.in_pyomo(), method="cvar").objective))
    assert_same_optimum(cvxpy, pyomo)
    return cvxpy, pyomo


def _compare(workload: Workload, limit: float) -> list[object]:
    cvxpy, pyomo = _ours(workload)
    solver, hand = fastest(
        on_each_solver(workload.cvar_by_hand, *convex_solvers(workload.ball)), limit
    )
    assert_same_optimum(cvxpy, pyomo, hand)
    ratio = f"{pyomo.seconds / cvxpy.seconds:.2f}"
    return [cvxpy, pyomo, f"{hand} ({solver})", speed_up(hand, cvxpy), ratio]


if __name__ == "__main__":
    parts = {"dispatch": dispatch, "portfolio": portfolio, "memory": memory, "rsome": rsome}
    run_parts(__doc__, parts, seeds=[0], limit=120)
