"""Supports and cost terms: against their duals written by hand, RSOME, and no support at all.

Times include modelling. All that finish must reach the same optimum.
"""

import importlib.util
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import ccopt.cvxpy
import ccopt.pyomo
from benchmarks.instances import wind_instance
from benchmarks.measure import Timing, assert_same_optimum, fastest, measure, run_parts, speed_up
from benchmarks.table import Table
from benchmarks.workloads.common import convex_solvers, on_each_solver
from benchmarks.workloads.dispatch import DispatchWorkload
from benchmarks.workloads.losses import Newsvendor, PortfolioLoss
from benchmarks.workloads.portfolio import PortfolioWorkload
from benchmarks.workloads.transportation import TransportationWorkload

CLIPPED = 0.05  # The share of each coordinate's samples that sits on each bound.


def duals(args: Namespace) -> None:
    columns = ["model", "norm", "samples", "seed", "CVXPY", "Pyomo", "by hand", "speed-up"]
    table = Table("Against the duals", columns)
    for n in [100] if args.quick else [200, 2000, 20_000]:
        for seed in args.seeds:
            for name, work in _losses(n, seed):
                ours, pyomo = _solve(ccopt.cvxpy, work.in_cvxpy), _solve(ccopt.pyomo, work.in_pyomo)
                jobs = on_each_solver(work.by_hand, *convex_solvers(work.ball))
                solver, hand = fastest(jobs, args.limit)
                assert_same_optimum(ours, pyomo, hand)
                times = ours, pyomo, f"{hand} ({solver})", speed_up(hand, ours)
                table.add(name, f"{work.ball.norm:g}", n, seed, *times)


def rsome(args: Namespace) -> None:
    if importlib.util.find_spec("rsome") is None:
        print("\nRSOME is not installed. To compare with it: pip install rsome")
        return
    importlib.import_module("rsome.dro")  # Here, so that loading it is not timed.
    table = Table("RSOME, at norm 1", ["model", "samples", "seed", "ccopt", "RSOME", "speed-up"])
    for n in [20] if args.quick else [50, 2000]:
        for seed in args.seeds:
            for name, work in _losses(n, seed):
                if work.ball.norm == 1:
                    ours, peer = (
                        _solve(ccopt.cvxpy, work.in_cvxpy),
                        measure(work.in_rsome, args.limit),
                    )
                    assert_same_optimum(ours, peer)
                    table.add(name, n, seed, ours, peer, speed_up(peer, ours))


def refine(args: Namespace) -> None:
    columns = ["model", "seed", "no support", "box", "ratio", "objective"]
    table, n = Table('"refine", with samples on the bounds', columns), 200 if args.quick else 2000
    for seed in args.seeds:
        for name, free, box in _clipped(n, seed):
            boxed = replace(free, ball=replace(free.ball, support=box))
            before, after = (_solve(ccopt.cvxpy, w.in_cvxpy, "refine") for w in (free, boxed))
            change = (after.value - before.value) / abs(before.value)
            table.add(
                name, seed, before, after, f"{after.seconds / before.seconds:.2f}", f"{change:+.3%}"
            )


def _clipped(n: int, seed: int) -> Iterator[tuple[str, Any, tuple[np.ndarray, ...]]]:
    """Workloads whose samples are clipped to a box, and the box."""

    def clip(owner: Any, field: str) -> tuple[Any, tuple[np.ndarray, ...]]:
        box = tuple(np.quantile(getattr(owner, field), [CLIPPED, 1 - CLIPPED], axis=0))
        return replace(owner, **{field: np.clip(getattr(owner, field), *box)}), box

    for buses in (57, 118):
        dispatch = DispatchWorkload.of(wind_instance(buses, n, seed=seed))
        yield f"dispatch, {buses} buses", *clip(dispatch, "errors")
    yield "portfolio", *clip(PortfolioWorkload.of(30, n, seed), "returns")
    transportation = TransportationWorkload.of(20, n, seed)
    data, box = clip(transportation.data, "demand")
    yield "transportation", replace(transportation, data=data), box


def _losses(n: int, seed: int) -> Iterator[tuple[str, PortfolioLoss | Newsvendor]]:
    for norm in (1, 2):
        portfolio = partial(PortfolioLoss.of, n, seed, norm)
        yield "CVaR in a box", portfolio(box=True, is_mean=False)
        yield "mean-CVaR", portfolio(box=False, is_mean=True)
        yield "mean-CVaR in a box", portfolio(box=True, is_mean=True)
    yield "newsvendor, 20 products", Newsvendor.of(20, n, seed)


def _solve(front: Any, build: Callable[[], Any], method: str = "cvar") -> Timing:
    return measure(lambda: float(front.solve(build(), method=method).objective))


if __name__ == "__main__":
    run_parts(__doc__, {"duals": duals, "rsome": rsome, "refine": refine}, seeds=[0], limit=30)
