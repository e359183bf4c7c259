"""Solving one model again and again: the mean time of a step, after two that warm up.

Each step of ours includes `update` and the certificate. All sides take their steps in turn, on one
thread, and must reach the same values. CCOPT_BASELINE may name a checkout of release 0.1.0.
"""

import gc
import math
import os
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
from threadpoolctl import threadpool_limits

import ccopt.cvxpy
import ccopt.pyomo
from benchmarks.instances import wind_instance
from benchmarks.measure import in_baseline, run_parts
from benchmarks.table import Table
from benchmarks.workloads.common import convex_solvers, optimum
from benchmarks.workloads.control import ControlWorkload
from benchmarks.workloads.dispatch import DispatchWorkload
from benchmarks.workloads.portfolio import PortfolioWorkload
from benchmarks.workloads.production import ProductionWorkload
from benchmarks.workloads.transportation import TransportationWorkload

Step = Callable[[int], float]  # From a step's number to its objective.
_WARM_UP, _SHIFT = 2, 24
_LP_SOLVERS = ("Clarabel", "HiGHS")


class Repeated:
    """A model that is built once, and at each step gets new samples."""

    def __init__(
        self,
        model: Any,
        samples: Callable[[int], Sequence[Any]],
        resume: bool = True,
        **options: Any,
    ) -> None:
        self._model, self._samples, self._options, self._last = model, samples, options, None
        self._resume = resume
        if isinstance(model, cp.Problem):
            self._front: Any = ccopt.cvxpy
            leaves = [
                leaf for row in model.constraints for arg in row.args for leaf in arg.parameters()
            ]
            self._quantities = list({id(leaf): leaf for leaf in leaves}.values())
        else:
            self._front, self._quantities = ccopt.pyomo, [model.xi]

    def __call__(self, step: int) -> float:
        for quantity, samples in zip(self._quantities, self._samples(step), strict=True):
            quantity.update(samples)
        start = self._last if self._resume else None
        self._last = self._front.solve(self._model, start=start, **self._options)
        return float(self._last.objective)


@dataclass(frozen=True)
class Run:
    seconds: float
    values: np.ndarray

    def __str__(self) -> str:
        return f"{1e3 * self.seconds:.3g} ms"


def in_turn(sides: Mapping[str, Step], steps: int) -> dict[str, Run]:
    seconds, values = np.zeros((2, len(sides), steps))
    for step in range(steps):
        for k, side in enumerate(sides.values()):
            began = time.perf_counter()
            values[k, step] = side(step)
            seconds[k, step] = time.perf_counter() - began
    means = seconds[:, _WARM_UP:].mean(axis=1)
    return {name: Run(means[k], values[k]) for k, name in enumerate(sides)}


def window(args: Namespace) -> None:
    columns = ["method", "front end", "seed", "resumed", "fresh", "speed-up", "objective"]
    table = Table("Dispatch, a window moved by 24", [*columns, "0.1.0", "speed-up"])
    buses, n, steps = (39, 200, 4) if args.quick else (118, 1000, 22)
    for seed in args.seeds:
        base = DispatchWorkload.of(wind_instance(buses, n, seed=seed))
        errors = wind_instance(buses, n + _SHIFT * steps, seed=seed).errors.to_numpy()
        windows = [[errors[_SHIFT * k :][:n]] for k in range(steps)]
        for method in "cvar", "refine":
            released = in_baseline(_rebuilt_seconds, method, buses, n, seed, steps)
            for name, build in ("CVXPY", base.in_cvxpy), ("Pyomo", base.in_pyomo):
                side = partial(Repeated, samples=windows.__getitem__, method=method)
                sides = {"warm": side(build()), "cold": side(build(), resume=False)}
                warm, cold = in_turn(sides, steps).values()
                assert method != "cvar" or np.allclose(warm.values, cold.values, 1e-6, 0)
                change = f"{np.mean(warm.values / cold.values - 1):+.4%}"
                old = ["-", "-"]
                if released is not None and name == "CVXPY":
                    old = [f"{1e3 * released:.3g} ms", f"{released / warm.seconds:.3g}×"]
                ratio = f"{cold.seconds / warm.seconds:.3g}×"
                table.add(method, name, seed, warm, cold, ratio, change, *old)


def control(args: Namespace) -> None:
    table = Table("A step of control", ["samples", "seed", "ccopt", "by hand", "speed-up"])
    for n in [100] if args.quick else [100, 1000]:
        for seed in args.seeds:
            workload = ControlWorkload.of(20, n, seed)
            sides = {"ccopt": _controller(workload), "Clarabel": _controller(workload, "Clarabel")}
            _compare(table, [n, seed], sides, 5 if args.quick else 22)


def small(args: Namespace) -> None:
    table = Table("New samples at each step", ["feature", "seed", "ccopt", "rebuilt", "speed-up"])
    steps = 3 if args.quick else 12
    for seed in args.seeds:
        for name, sides in _small_cases(seed, steps, 20 if args.quick else 1000):
            _compare(table, [name, seed], sides, steps)


def memory(args: Namespace) -> None:
    table = Table("Resident memory", ["model", "steps", "after a tenth", "at the end"])
    steps, seed = 20 if args.quick else 2000, args.seeds[0]
    errors = wind_instance(39, 200 + _SHIFT * steps, seed=seed).errors.to_numpy()
    grid = DispatchWorkload.of(wind_instance(39, 200, seed=seed))
    moving = partial(Repeated, samples=lambda k: [errors[_SHIFT * k :][:200]], method="cvar")
    sides = {"control": _controller(ControlWorkload.of(20, 100, seed))}
    sides |= {"dispatch": moving(grid.in_cvxpy()), "dispatch, Pyomo": moving(grid.in_pyomo())}
    for name, side in sides.items():
        sizes = []
        for step in range(steps):
            side(step)
            if step + 1 in (steps // 10, steps):
                gc.collect()
                pages = int(Path("/proc/self/statm").read_text().split()[1])
                sizes.append(f"{pages * os.sysconf('SC_PAGE_SIZE') / 2**20:.1f} MB")
        table.add(name, steps, *sizes)


def _compare(table: Table, labels: list[Any], sides: Mapping[str, Step], steps: int) -> None:
    """The first side is ours, and the fastest of the others is the baseline."""
    (_, ours), *others = in_turn(sides, steps).items()
    solver, hand = min(others, key=lambda pair: pair[1].seconds)
    assert np.allclose(ours.values, hand.values, 2e-4, 1e-6), (ours.values, hand.values)
    table.add(*labels, ours, f"{hand} ({solver})", f"{hand.seconds / ours.seconds:.3g}×")


def _controller(workload: ControlWorkload, solver: str | None = None) -> Step:
    """Ours, or else the model by hand on this solver. The cart is put back every 25 steps."""
    state, force, last = cp.Parameter(2), cp.Variable(workload.gusts.shape[1] // 2), None
    problem = (workload.in_cvxpy if solver is None else workload.cvar_by_hand)(state, force)

    def step(number: int) -> float:
        nonlocal last
        moved = workload.advanced(state.value, force.value[0]) if number % 25 else None
        state.value = [-20.0, 0.0] if moved is None else moved
        if solver is not None:
            return optimum(problem, solver)
        last = ccopt.cvxpy.solve(problem, method="cvar", start=last)
        return float(last.objective)

    return step


def _small_cases(seed: int, steps: int, size: int) -> Iterator[tuple[str, dict[str, Step]]]:
    """Those of `features`, each with a long history that is cut into one part for each step."""

    def case(
        whole: Any, solvers: Sequence[str] = (), by_hand: str = "cvar_by_hand", **options: Any
    ) -> Any:
        parts = [_part(whole, k, steps) for k in range(steps)]
        build = getattr(parts[0][0], options.pop("build", "in_cvxpy"))
        ours = Repeated(build(), lambda k: parts[k][1], **{"method": "cvar"} | options)

        def rebuilt(solver: str, step: int) -> float:
            model = getattr(parts[step][0], by_hand)()
            if isinstance(model, cp.Problem):
                return optimum(model, solver)
            pyo.SolverFactory("highs").solve(model)
            return float(pyo.value(model.cost))

        names = solvers or convex_solvers(whole.ball)
        return {"ccopt": ours} | {name: partial(rebuilt, name) for name in names}

    def portfolio(assets: int = 30, n: int = 150, **options: Any) -> PortfolioWorkload:
        long = PortfolioWorkload.of(assets, n * steps, seed, **options)
        return replace(long, ball=long.ball.with_radius(long.ball.radius * steps))

    for p, norm in (1, 1), (1, 2), (1, math.inf), (2, 2), (3, 1), (math.inf, 2):
        yield f"p {p}, norm {norm}", case(portfolio(p=p, norm=norm))
    yield "quadratic cost", case(portfolio(host="quadratic"))
    yield "integers", case(portfolio(15, norm=1, host="integer"), ["HiGHS"])
    rows = TransportationWorkload.of(size, 100 * steps, seed)
    yield (
        f"{size} scalar rows",
        case(rows, ["HiGHS"], "cvar_row_by_row", build="in_cvxpy_row_by_row"),
    )
    yield (
        f"{size // 5} chance constraints",
        case(ProductionWorkload.of(size // 5, 100 * steps, seed)),
    )
    yield f"{size} dimensions", case(portfolio(size, 100))
    joint = TransportationWorkload.of(20, 150 * steps, seed)
    yield "joint rows", case(joint, _LP_SOLVERS)
    yield "bonferroni", case(joint, _LP_SOLVERS, "bonferroni_by_hand", method="bonferroni")
    linear, in_pyomo = portfolio(norm=1), {"by_hand": "pyomo_cvar_by_hand", "build": "in_pyomo"}
    yield "Pyomo", case(linear, ["HiGHS"], **in_pyomo)
    yield "Pyomo, named solver", case(linear, ["HiGHS"], solver="highs", **in_pyomo)
    yield "CVXPY, named solver", case(linear, ["HiGHS"], solver="HIGHS")


def _part(whole: Any, k: int, count: int) -> tuple[Any, Sequence[np.ndarray]]:
    """The workload on one of `count` parts of its samples, and those samples."""
    if isinstance(whole, PortfolioWorkload):
        return replace(whole, returns=whole.returns[k::count]), [whole.returns[k::count]]
    if isinstance(whole, ProductionWorkload):
        return replace(whole, usage=whole.usage[:, k::count]), list(whole.usage[:, k::count])
    demand = whole.data.demand[k::count]
    return replace(whole, data=replace(whole.data, demand=demand)), [demand]


def _rebuilt_seconds(method: str, buses: int, n: int, seed: int, steps: int) -> float:
    """A step of `window` without `update` and `start`, which 0.1.0 lacks."""
    base = DispatchWorkload.of(wind_instance(buses, n, seed=seed))
    errors = wind_instance(buses, n + _SHIFT * steps, seed=seed).errors.to_numpy()

    def step(k: int) -> float:
        problem = replace(base, errors=errors[_SHIFT * k :][:n]).in_cvxpy()
        return float(ccopt.cvxpy.solve(problem, method=method).objective)

    return in_turn({"rebuilt": step}, steps)["rebuilt"].seconds


if __name__ == "__main__":
    threadpool_limits(1)
    parts = {"window": window, "control": control, "small": small, "memory": memory}
    run_parts(__doc__, parts, seeds=[0], limit=60)
