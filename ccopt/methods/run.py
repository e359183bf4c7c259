"""Run one method on a program whose radii are numbers."""

from dataclasses import replace
from functools import partial

from ccopt.data.arrays import Floats
from ccopt.methods.convex import solve_convex
from ccopt.methods.diagnosis import explain
from ccopt.methods.exact import solve_exact, solve_refine
from ccopt.methods.outcome import Outcome, Settings, Status
from ccopt.methods.presolve import Presolved, presolve
from ccopt.methods.progress import Progress
from ccopt.methods.search import Search
from ccopt.program.program import Decision, Program
from ccopt.program.scaling import is_misjudged
from ccopt.solvers.clock import Clock

_MOST_SCALINGS = 3
_UNPROVED = "Certified, but not proved best: the model mixes very large and very small numbers."


def run(
    program: Program, settings: Settings, *, start: Floats | None = None, diagnose: bool = False
) -> Outcome:
    """Solve. "refine" and "exact" search from `start`, which need not be feasible."""
    clock = Clock(settings.time_limit)
    with clock.catching_ctrl_c():
        outcome = _solve(program, settings, clock, start)
        if diagnose and outcome.decision is None and not outcome.interrupted:
            outcome = explain(program, outcome, settings, partial(_solve, clock=clock))
        return outcome
    return Outcome(Status.UNKNOWN, message="Stopped by Ctrl-C.", interrupted=True, cancelled=True)


def _solve(
    program: Program,
    settings: Settings,
    clock: Clock,
    start: Floats | None = None,
    *,
    thorough: bool = True,
) -> Outcome:
    """Solve, and again in other units if the answer shows that the first were far off."""
    earlier: Decision | None = None
    for _ in range(_MOST_SCALINGS):
        presolved = presolve(program, None if earlier is None else earlier.x)
        outcome = _solve_scaled(presolved, settings, clock, start, thorough)
        scaled = outcome.decision
        outcome = presolved.restore(outcome)
        if earlier is not None and scaled is None and outcome.status is Status.UNKNOWN:
            return replace(outcome, status=Status.FEASIBLE, decision=earlier, message=_UNPROVED)
        if scaled is None or outcome.interrupted:
            break
        if not is_misjudged(presolved.program, presolved.scaling, scaled.x):
            break
        earlier = outcome.decision
    return outcome


def _solve_scaled(
    presolved: Presolved, settings: Settings, clock: Clock, start: Floats | None, thorough: bool
) -> Outcome:
    scaling = presolved.scaling
    search = Search(presolved.program, settings, clock)
    progress = Progress(search, scaling.objective)
    clock.on_poll = progress.tick
    start = None if start is None else start / scaling.columns
    try:
        if settings.method == "exact":
            solve_exact(search, start)
        elif settings.method == "refine":
            solve_refine(search, start, thorough=thorough)
        else:
            solve_convex(search)
    except KeyboardInterrupt:  # A second Ctrl-C, or one that a named solver raised itself.
        clock.cancel()
    progress.close()
    return search.outcome()
