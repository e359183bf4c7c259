"""Run one method on a program whose radii are numbers."""

from collections.abc import Callable
from functools import partial

from ccopt.data.arrays import Floats
from ccopt.methods.diagnosis import explain
from ccopt.methods.incumbent import Incumbent
from ccopt.methods.outcome import Outcome, Status
from ccopt.methods.presolve import Presolved
from ccopt.methods.progress import Progress
from ccopt.methods.settings import Settings
from ccopt.methods.switches import solve_with_switches
from ccopt.methods.units import solve_in_units
from ccopt.program.program import Program
from ccopt.solvers.clock import Clock
from ccopt.solvers.highs import own_threads

Accepts = Callable[[Floats, Floats], bool]  # Takes a decision, and the sizes expected of it.


def run(
    program: Program,
    settings: Settings,
    *,
    start: Floats | None = None,
    diagnose: bool = False,
    like: Floats | None = None,
    accepts: Accepts | None = None,
) -> Outcome:
    """Solve.

    Args:
        start: Where "refine" and "exact" search from. It need not be feasible.
        diagnose: Whether to look for the cause, if there is no decision.
        like: A decision to take the units from.
        accepts: A test that a decision must pass besides the certificate.
    """
    clock = Clock(settings.time_limit)
    with clock.catching_ctrl_c(), own_threads():
        outcome = _solve(program, settings, clock, start=start, like=like, accepts=accepts)
        if diagnose and outcome.decision is None and not outcome.interrupted:
            outcome = explain(program, outcome, settings, partial(_solve, clock=clock))
        return outcome
    return Outcome(Status.UNKNOWN, message="Stopped by Ctrl-C.", interrupted=True, cancelled=True)


def _solve(
    program: Program,
    settings: Settings,
    clock: Clock,
    *,
    start: Floats | None = None,
    like: Floats | None = None,
    accepts: Accepts | None = None,
) -> Outcome:
    def solve(presolved: Presolved) -> Incumbent:
        sizes = presolved.scaling.columns
        test = None if accepts is None else lambda x: accepts(x * sizes, sizes)
        incumbent = Incumbent(
            presolved.program, settings, clock, None if start is None else start / sizes, test
        )
        progress = Progress(incumbent, presolved.scaling.objective)
        clock.on_poll = progress.tick
        try:
            settings.method.search(incumbent)
        except KeyboardInterrupt:  # A second Ctrl-C, or one that a named solver raised itself.
            clock.cancel()
        progress.close()
        return incumbent

    return solve_with_switches(program, partial(solve_in_units, solve=solve, like=like))
