"""Run one method on a program whose radii are numbers."""

from functools import partial

from ccopt.data.arrays import Floats
from ccopt.methods.convex import solve_convex
from ccopt.methods.diagnosis import explain
from ccopt.methods.exact import solve_exact, solve_refine
from ccopt.methods.outcome import Outcome, Settings, Status
from ccopt.methods.presolve import Presolved
from ccopt.methods.progress import Progress
from ccopt.methods.search import Search
from ccopt.methods.units import solve_in_units
from ccopt.program.program import Program
from ccopt.solvers.clock import Clock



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
    solve = partial(_solve_scaled, settings=settings, clock=clock, start=start, thorough=thorough)
    return solve_in_units(program, solve)


def _solve_scaled(
    presolved: Presolved, settings: Settings, clock: Clock, start: Floats | None, thorough: bool
) -> Search:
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
    return search
