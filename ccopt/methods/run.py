"""Run one method on a program whose radii are numbers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ccopt.data.arrays import Floats
from ccopt.methods.diagnosis import explain
from ccopt.methods.incumbent import Incumbent, Start
from ccopt.methods.individual import solve_by_parts
from ccopt.methods.method import Method
from ccopt.methods.outcome import Outcome, Status
from ccopt.methods.presolve import Presolved, presolve
from ccopt.methods.progress import Progress
from ccopt.methods.settings import Settings
from ccopt.methods.switches import solve_with_switches
from ccopt.methods.units import solve_in_units
from ccopt.methods.workspace import Workspace
from ccopt.program.program import Program
from ccopt.program.scaling import Like
from ccopt.solvers.clock import Clock
from ccopt.solvers.highs import own_threads

Accepts = Callable[[Floats, Floats], bool]  # Takes a decision, and the sizes expected of it.


def run(
    program: Program,
    settings: Settings,
    workspace: Workspace | None = None,
    *,
    diagnose: bool = False,
    like: Floats | None = None,
    accepts: Accepts | None = None,
) -> Outcome:
    """Solve.

    Args:
        workspace: What to resume from. It keeps the solvers for the next solve.
        diagnose: Whether to look for the cause, if there is no decision.
        like: A point to take the units from.
        accepts: A test that a decision must pass besides the certificate.
    """
    if settings.external is not None:
        return settings.external(program, settings)
    clock, workspace = Clock(settings.time_limit), workspace or Workspace()
    outcome = Outcome(
        Status.UNKNOWN, message="Stopped by Ctrl-C.", interrupted=True, cancelled=True
    )
    is_resumed, is_whole = workspace.start(program) is not None, False
    try:
        with clock.catching_ctrl_c(), own_threads():
            outcome = _solve(program, settings, clock, workspace, like, accepts)
            if is_resumed and like is None and not (outcome.decision or outcome.interrupted):
                outcome = _solve(program, settings, clock)  # Old units must not decide a status.
            is_whole = not outcome.interrupted
            if diagnose and settings.explain and outcome.decision is None and is_whole:
                outcome = explain(program, outcome, settings, partial(_solve, clock=clock))
    finally:
        if not is_whole:
            workspace.forget_solvers()
    return outcome


def _solve(
    program: Program,
    settings: Settings,
    clock: Clock,
    workspace: Workspace | None = None,
    like: Floats | None = None,
    accepts: Accepts | None = None,
) -> Outcome:
    space = workspace or Workspace()
    last = space.start(program)

    def search(joint: Program, method: Method, like: Like) -> tuple[Presolved, Incumbent]:
        presolved = presolve(joint, method, like)
        start = (
            None
            if last is None
            else Start(presolved.scaled(last.x), partial(space.novelty, program))
        )
        test = None if accepts is None else lambda x: accepts(*presolved.original(x))
        own = settings if method is settings.method else replace(settings, method=method)
        incumbent = Incumbent(presolved.program, own, clock, space, start, test)
        progress = Progress(incumbent, presolved.scaling.objective)
        clock.on_poll = progress.tick
        try:
            method.search(incumbent)
        except KeyboardInterrupt:  # A second Ctrl-C, or one that a named solver raised itself.
            clock.cancel()
        progress.close()
        clock.on_poll = lambda: None  # Or a kept generator would keep this whole search alive.
        return presolved, incumbent

    units = last if like is None and space.keeps_units(program) else like

    def solve(joint: Program, method: Method) -> Outcome:
        def in_units(own: Program) -> Outcome:
            return solve_in_units(partial(search, own, method), units)

        return solve_with_switches(joint, in_units)

    return solve_by_parts(program, settings, solve, last, plain=accepts is not None)
