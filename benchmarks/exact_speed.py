"""method="exact" on the transportation problem, against the strengthened MIP on HiGHS.

Both run until they prove a gap of 0.1%, at risk 0.1. Times include modelling. Neither side's bound
may exceed the other's objective. No MIP is known at p = 2.
"""

from argparse import Namespace
from dataclasses import replace

from benchmarks.measure import Timing, measure, run_parts, speed_up
from benchmarks.table import Table
from benchmarks.workloads.common import bracket, search_mip
from benchmarks.workloads.transportation import TransportationWorkload
from ccopt.cvxpy import solve

GAP = 1e-3
SIZES = [(50, 100), (20, 500), (10, 1000)]


def hard(args: Namespace) -> None:
    _compare("Where the MIP stalls", args, [(*size, 0.001) for size in SIZES])


def easy(args: Namespace) -> None:
    cases = [(50, 100, 0.02), (50, 100, 0.1), (20, 500, 0.1), (10, 100, 0.01)]
    _compare("Where the MIP is quick", args, cases)


def large(args: Namespace) -> None:
    _alone("Large instances", args, [(50, 1000), (50, 3000)], p=1, radius=0.001)


def p2(args: Namespace) -> None:
    _alone("p = 2, radius 0.01", args, SIZES, p=2, radius=0.01)


def _compare(title: str, args: Namespace, cases: list[tuple[int, int, float]]) -> None:
    columns = ["centres", "samples", "radius", "seed", "ccopt", "gap", "MIP", "gap", "speed-up"]
    table = Table(title, columns)
    for centres, n, radius in [(5, 40, cases[0][2])] if args.quick else cases:
        for seed in args.seeds:
            workload = TransportationWorkload.of(centres, n, seed, radius=radius)
            ours, mip = _ours(workload, args.limit), _mip(workload, args.limit)
            for one, other in (ours.value, mip.value), (mip.value, ours.value):
                assert one.bound <= other.objective * (1 + 1e-6), (ours, mip)
            ratio = speed_up(_to_proof(mip), _to_proof(ours))
            table.add(centres, n, radius, seed, *_cells(ours), *_cells(mip), ratio)


def _alone(title: str, args: Namespace, sizes: list[tuple[int, int]], **ball: float) -> None:
    table = Table(title, ["centres", "samples", "seed", "ccopt", "gap"])
    for centres, n in [(5, 40)] if args.quick else sizes:
        for seed in args.seeds:
            ours = _ours(TransportationWorkload.of(centres, n, seed, **ball), args.limit)
            table.add(centres, n, seed, *_cells(ours))


def _ours(workload: TransportationWorkload, limit: float) -> Timing:
    return measure(
        lambda: bracket(solve(workload.in_cvxpy(), method="exact", gap=GAP, time_limit=limit))
    )


def _mip(workload: TransportationWorkload, limit: float) -> Timing:
    return measure(lambda: search_mip(workload.mip_by_hand(), gap=GAP, limit=limit))


def _to_proof(timing: Timing) -> Timing:
    """A run that ended with a wider gap counts as stopped."""
    return timing if timing.value.gap <= GAP * (1 + 1e-6) else replace(timing, value=None)


def _cells(timing: Timing) -> tuple[Timing, str]:
    return _to_proof(timing), f"{timing.value.gap:.3%}"


if __name__ == "__main__":
    parts = {"hard": hard, "easy": easy, "large": large, "p2": p2}
    run_parts(__doc__, parts, seeds=range(3), limit=60)
