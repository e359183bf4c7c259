"""Solve in units in which the answer is of size 1. Only there do a solver's claims count.

The first units are a guess. If the point found is far from size 1, the model is solved again in
that point's units. A claim that may rest on numbers too small for the solver gets a second opinion,
in units that make them visible.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.formulations.thresholds import ClosedForm, Thresholds
from ccopt.methods.incumbent import Incumbent
from ccopt.methods.outcome import Outcome, Status
from ccopt.methods.presolve import Presolved
from ccopt.methods.row_generator import RowGenerator
from ccopt.program.affine import Affine, totals
from ccopt.program.bounds import implied_bounds
from ccopt.program.program import Program
from ccopt.program.scaling import Like
from ccopt.program.sizes import resolved
from ccopt.solvers.choice import Solvers

Solve = Callable[[Like], tuple[Presolved, Incumbent]]  # Presolves in these units, and searches.

_MOST_SOLVES = 5
_TINY = 2.0**-9  # A scaled size at which absolute tolerances begin to matter.
_LARGE_CURVED, _LARGE_LINEAR = 2.0**10, 2.0**24  # Likewise above 1, in each kind of host.
_FAINT = 1e-6  # A solver may overlook a scaled coefficient, or a dual, below this.
_UNPROVED = "Certified, but not proved best: the model mixes very large and very small numbers."
_UNSETTLED = "No decision was found: the model mixes very large and very small numbers."


@dataclass(frozen=True, eq=False)
class _Attempt:
    presolved: Presolved
    incumbent: Incumbent
    outcome: Outcome  # In the user's units.

    def unscaled(self, x: Floats) -> Floats:
        return x * self.presolved.scaling.columns


def solve_in_units(solve: Solve, like: Like = None) -> Outcome:
    first = _settle(solve, like)
    if first.outcome.interrupted or (like := _magnified(first)) is None:
        return first.outcome
    second = _settle(solve, like)
    if not _refutes(second.outcome, first.outcome):
        return first.outcome
    if (found := second.outcome.decision) is None:
        return second.outcome
    # Those units were made up, so in them the tolerances may have hidden anything.
    third = _settle(solve, found.x).outcome
    if _refutes(third, first.outcome):
        return third
    return _unproved(first.outcome) if third.status is Status.UNKNOWN else first.outcome


def _settle(solve: Solve, like: Like) -> _Attempt:
    """Solve, and again in the answer's own units for as long as those are far off."""
    earlier: Floats | None = None  # The last certified decision.
    for _ in range(_MOST_SOLVES):
        presolved, incumbent = solve(like)
        if earlier is not None:
            incumbent.offer(presolved.scaled(earlier))
        attempt = _Attempt(presolved, incumbent, presolved.restore(incumbent.outcome()))
        x = incumbent.point
        if x is None or incumbent.unbounded or incumbent.bound == math.inf:
            return attempt
        is_far = _is_large(presolved.program, x)
        if attempt.outcome.interrupted or not (is_far or _is_doubtful(attempt, x)):
            break
        like, decision = attempt.unscaled(x), attempt.outcome.decision
        earlier = earlier if decision is None else decision.x
    return replace(attempt, outcome=_unproved(attempt.outcome)) if is_far else attempt


def _is_large(scaled: Program, x: Floats) -> bool:
    host = scaled.host
    limit = _LARGE_LINEAR if host.is_linear else _LARGE_CURVED
    return bool(np.abs(x[~host.integer]).max(initial=0) > limit)


def _is_doubtful(attempt: _Attempt, x: Floats) -> bool:
    """Whether a scaled point is too small to be resolved, or failed where other units may help."""
    scaled, sizes, best = (
        attempt.presolved.program,
        attempt.presolved.scaling.columns,
        attempt.incumbent.best,
    )
    if scaled.host.cones is not None and (best is None or x is not best.x):
        return bool((np.abs(np.log2(np.abs(x[x != 0]))) > 2).any())
    for chance in scaled.chances:
        used = chance.rows.columns
        used = used[~scaled.host.integer[used]]
        largest = np.abs(x[used]).max(initial=0)
        if largest < _TINY and (largest > 0 or sizes[used].max(initial=0) > 1 / _TINY):
            return True
    x = resolved(scaled, x)
    # A cone holds to fewer digits than a row, so a column that is used must not magnify its error.
    dearest = (
        1.0 if scaled.host.cones is None else np.abs(scaled.host.cost[x != 0]).max(initial=1.0)
    )
    return 0 < scaled.host.spending(x) < _TINY * dearest


def _unproved(outcome: Outcome) -> Outcome:
    if outcome.interrupted:
        return replace(outcome, bound=None)
    if outcome.decision is None:
        return Outcome(Status.UNKNOWN, message=_UNSETTLED)
    return Outcome(Status.FEASIBLE, outcome.decision, message=_UNPROVED)


def _refutes(second: Outcome, first: Outcome) -> bool:
    if second.decision is None:
        return second.status is Status.UNBOUNDED and first.status is not Status.UNBOUNDED
    if first.decision is None:
        return first.status is not Status.UNBOUNDED or second.bound is not None
    return second.decision.objective < first.decision.objective - first.decision.resolution


def _magnified(attempt: _Attempt) -> Floats | None:
    """A decision in whose units the solver would see what it may have missed, if anything."""
    incumbent, host = attempt.incumbent, attempt.presolved.program.host
    if incumbent.best is None and host.cones is not None and not incumbent.unbounded:
        x = _far_point(incumbent)
        if x is not None:
            return attempt.unscaled(x)
    sizes = _visible_sizes(incumbent)
    if not sizes.any():
        return None
    kept = (
        np.zeros(host.size) if incumbent.best is None or incumbent.unbounded else incumbent.best.x
    )
    return attempt.unscaled(np.where(sizes > 0, sizes, kept))


def _far_point(incumbent: Incumbent) -> Floats | None:
    """Where tangents to the cones lead, if that is far. An interior point gives up much sooner."""
    program = replace(incumbent.program, host=incumbent.program.host.without_cost())
    generator = RowGenerator(program, Solvers(), incumbent.clock, integer=True)
    closed = (Thresholds(chance, chance.risk) for chance in program.chances)
    x = generator.relax(list(map(ClosedForm, generator.sample_rows, closed)), None, 1e-3).x
    return (
        x[: program.host.size]
        if x is not None and _is_large(program, x[: program.host.size])
        else None
    )


def _visible_sizes(incumbent: Incumbent) -> Floats:
    """For each column that only faint numbers act on, the size at which they matter; else 0."""
    program, best = incumbent.program, None if incumbent.unbounded else incumbent.best
    host, chances = program.host, program.chances
    matrices = [host.matrix, *(chance.rows.rhs_matrix for chance in chances)]
    units = [np.ones(len(host.row_lower)), *(chance.magnitudes for chance in chances)]
    costs = np.abs(host.cost)
    if (
        incumbent.best is None and not incumbent.is_settled
    ):  # The solver failed, perhaps on their range.
        costs = costs / costs.max(initial=1.0)
    if (
        all(
            np.abs(matrix.data).min(initial=np.inf) > _FAINT * unit.max(initial=0)
            for matrix, unit in zip(matrices, units, strict=True)
        )
        and not ((costs > 0) & (costs < _FAINT)).any()
    ):
        return np.zeros(host.size)
    rows = Affine.stack([*map(Affine.of_matrix, matrices)]) * (1 / np.concatenate(units))
    entries = np.abs(rows.values)
    faint, forces = entries < _FAINT, entries * (entries < _FAINT)
    if best is not None and best.duals is not None:
        prices = np.abs(np.concatenate([best.duals.rows, *best.duals.chances])) * np.concatenate(
            units
        )
        forces = entries * np.where(prices > _FAINT, prices, 0.0)[rows.rows]
    weak = totals(rows.columns, forces * faint, host.size) + costs * (costs < _FAINT)
    if best is not None:  # Then only what could lower the cost matters.
        strong = totals(rows.columns, forces * ~faint, host.size) + costs * (costs >= _FAINT)
        if host.quadratic is not None:
            strong += host.quadratic.diagonal()
        weak[strong > _FAINT] = 0
    weak[host.integer] = 0
    if not weak.any():
        return weak
    extent = np.abs(implied_bounds(host)).max(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        sizes = np.where(weak * extent > _FAINT, np.minimum(extent, 1 / weak), 0.0)
    return np.where(sizes > _LARGE_CURVED, sizes, 0.0)
