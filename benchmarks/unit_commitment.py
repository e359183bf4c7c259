"""Unit commitment, against the values that Zhou, Xia, Yang and Morstyn published.

Their times are from Gurobi 11 on 4 threads, at the same gap of 0.1%. Every decision is checked on
the raw data, so one that is marked as below their bound disproves that bound. No bound of ours may
exceed their objective. CCOPT_UC_DATA names the folder with the instances.
"""

import statistics
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks.measure import Timing, measure, run_parts
from benchmarks.problems import is_unit_commitment_feasible, published_values, unit_commitment
from benchmarks.table import Table
from benchmarks.workloads.common import Bracket, bracket
from ccopt.cvxpy import solve

GAP = 1e-3
PUBLISHED_AS = {"exact": "exact", "cvar": "sfla"}
_ROUNDING = 1e-5  # Their solver's tolerances, and the instances' reconstruction.
_RESIDUALS = {None: 1e-6, "SCIP": 1e-4}  # In MW. SCIP's tolerance is relative to rows of 1,000 MW.


def brackets(args: Namespace, family: str, method: str, risk: float | None = None) -> None:
    columns = ["instance", "risk", "radius", "objective", "gap", "time", "published", "their time"]
    table = Table(f"{family}: {method}", columns)
    for row in _published(args, family, PUBLISHED_AS[method], risk):
        ours = _solve(row, method, args.limit)
        found, gap = f"{ours.value.objective:.0f}", f"{ours.value.gap:.3%}"
        found += " (below their bound)" * (ours.value.objective < row.bound * (1 - _ROUNDING))
        theirs = f"{row.bound:.0f} to {row.objective:.0f}", f"{row.seconds:.3g} s"
        table.add(row.instance, row.epsilon, row.theta, found, gap, ours, *theirs)
        assert not ours.value.bound > row.objective * (1 + _ROUNDING), "the bound is too high"


def refine(args: Namespace) -> None:
    columns = ["instance", "refine", "time", "ALSO-X#", "their time"]
    table = Table("T2 at risk 0.2: cost above the published exact value", columns)
    peers = {row.instance: row for row in _published(args, "T2", "alsox_sharp", 0.2)}
    excesses = []
    for row in _published(args, "T2", "exact", 0.2):
        ours, peer = _solve(row, "refine", args.limit), peers[row.instance]
        excesses.append([side.objective / row.objective - 1 for side in (ours.value, peer)])
        our_excess, their_excess = (f"{excess:.3%}" for excess in excesses[-1])
        table.add(row.instance, our_excess, ours, their_excess, f"{peer.seconds:.3g} s")
    our_mean, their_mean = (f"{statistics.mean(side):.3%}" for side in zip(*excesses, strict=True))
    table.add("mean", our_mean, "", their_mean, "")


def scip(args: Namespace) -> None:
    """Quadratic costs with integers: tangents on HiGHS, or SCIP, which needs PySCIPOpt."""
    table = Table(
        "T2 at risk 0.2, by solver", ["instance", "method", "HiGHS", "gap", "SCIP", "gap"]
    )
    for row in _published(args, "T2", "exact", 0.2):
        for method in PUBLISHED_AS:
            runs = [_solve(row, method, args.limit, solver) for solver in (None, "SCIP")]
            cells = [cell for run in runs for cell in (run, f"{run.value.gap:.3%}")]
            table.add(row.instance, method, *cells)


def _published(args: Namespace, family: str, method: str, risk: float | None) -> Iterator[Any]:
    """The rows for the chosen seeds. Seeds count a family's published instances from 0."""
    values = published_values()
    values = values[values["instance"].str.startswith(f"uc_{family}_")]
    if risk is not None:
        values = values[values["epsilon"] == risk]
    chosen = [name for i, name in enumerate(sorted(set(values["instance"]))) if i in args.seeds]
    rows = values[values["instance"].isin(chosen) & (values["method"] == method)]
    return rows.head(1 if args.quick else len(rows)).itertuples()


def _solve(row: Any, method: str, limit: float, solver: str | None = None) -> Timing:
    def job() -> Bracket:
        problem = unit_commitment(row.instance, risk=row.epsilon, radius=row.theta)
        result = solve(problem, method=method, gap=GAP, time_limit=limit, solver=solver)
        x = problem.variables()[0].value
        assert x is None or is_unit_commitment_feasible(
            row.instance, x, risk=row.epsilon, radius=row.theta, residual=_RESIDUALS[solver]
        )
        return bracket(result)

    return measure(job)


if __name__ == "__main__":
    parts = {
        "cvar": partial(brackets, family="T2", method="cvar"),
        "refine": refine,
        "exact": partial(brackets, family="T2", method="exact", risk=0.2),
        "exact-risk-0.4": partial(brackets, family="T2", method="exact", risk=0.4),
        **{
            f"{method}-{family}": partial(brackets, family=family, method=method)
            for family in ("T8", "T24")
            for method in PUBLISHED_AS
        },
        "scip": scip,
    }
    run_parts(__doc__, parts, seeds=range(20), limit=60)
