"""Unit commitment, against the values that Zhou, Xia, Yang and Morstyn published.

Their times are from Gurobi 11 on 4 threads, at the same gap of 0.1%. Each result must overlap
their bracket of bound and objective. CCOPT_UC_DATA names the folder with the instances.
"""

import statistics
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks.measure import Timing, measure, run_parts
from benchmarks.problems import published_values, unit_commitment
from benchmarks.table import Table
from benchmarks.workloads.common import bracket
from ccopt.cvxpy import solve

GAP = 1e-3
PUBLISHED_AS = {"exact": "exact", "cvar": "sfla"}
_ROUNDING = 1e-5  # Their solver's tolerances, and the instances' reconstruction.


def brackets(args: Namespace, family: str, method: str, risk: float | None = None) -> None:
    columns = ["instance", "risk", "radius", "objective", "gap", "time", "published", "their time"]
    table = Table(f"{family}: {method}", columns)
    for row in _published(args, family, PUBLISHED_AS[method], risk):
        ours = _solve(row, method, args.limit)
        found, gap = f"{ours.value.objective:.0f}", f"{ours.value.gap:.3%}"
        theirs = f"{row.bound:.0f} to {row.objective:.0f}", f"{row.seconds:.3g} s"
        table.add(row.instance, row.epsilon, row.theta, found, gap, ours, *theirs)
        assert not ours.value.objective < row.bound * (1 - _ROUNDING), "below the published bound"
        assert not ours.value.bound > row.objective * (1 + _ROUNDING), "the bound is too high"


def refine(args: Namespace) -> None:
    columns = ["instance", "refine", "time", "ALSO-X#", "their time"]
    table = Table("T2 at risk 0.2: cost above the published exact value", columns)
    peers = {row.instance: row for row in _published(args, "T2", "alsox_sharp", 0.2)}
    excesses = []
    for row in _published(args, "T2", "exact", 0.2):
        ours, peer = _solve(row, "refine", args.limit), peers[row.instance]
        assert ours.value.objective >= row.bound * (1 - _ROUNDING), "below the published bound"
        excesses.append([side.objective / row.objective - 1 for side in (ours.value, peer)])
        our_excess, their_excess = (f"{excess:.3%}" for excess in excesses[-1])
        table.add(row.instance, our_excess, ours, their_excess, f"{peer.seconds:.3g} s")
    our_mean, their_mean = (f"{statistics.mean(side):.3%}" for side in zip(*excesses, strict=True))
    table.add("mean", our_mean, "", their_mean, "")


def _published(args: Namespace, family: str, method: str, risk: float | None) -> Iterator[Any]:
    """The rows for the chosen seeds. Seeds count a family's published instances from 0."""
    values = published_values()
    values = values[values["instance"].str.startswith(f"uc_{family}_")]
    if risk is not None:
        values = values[values["epsilon"] == risk]
    chosen = [name for i, name in enumerate(sorted(set(values["instance"]))) if i in args.seeds]
    rows = values[values["instance"].isin(chosen) & (values["method"] == method)]
    return rows.head(1 if args.quick else len(rows)).itertuples()


def _solve(row: Any, method: str, limit: float) -> Timing:
    model = partial(unit_commitment, row.instance, risk=row.epsilon, radius=row.theta)
    return measure(lambda: bracket(solve(model(), method=method, gap=GAP, time_limit=limit)))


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
    }
    run_parts(__doc__, parts, seeds=range(20), limit=60)
