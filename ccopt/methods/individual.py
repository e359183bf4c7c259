"""`joint=False`: split such constraints before the methods see them.

Parts with a closed form become rows of the host. Each other part is a constraint of its own, which
is left out until a decision breaks it. So every solve is a relaxation, and its bound is valid.
A local search takes many two-sided parts that bind in one step, through their convex hulls.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ccopt.data.tolerances import PADDINGS
from ccopt.formulations.bands import Bands
from ccopt.formulations.threshold_rows import ThresholdRows
from ccopt.methods.method import Method
from ccopt.methods.outcome import Outcome, Status, claim
from ccopt.methods.refine.search import Refinement
from ccopt.methods.registry import METHODS, REFINE
from ccopt.methods.settings import Settings
from ccopt.methods.splitting import Split
from ccopt.program.program import Decision, Program

Solve = Callable[[Program, Method], Outcome]

_FEW_PARTS = 4  # It costs less to include these than to solve again.
# With more parts than this, of one term per row at most, kicks add time for no gain.
_MANY_PARTS = 24
_DESCENT = replace(REFINE, search=lambda incumbent: Refinement(incumbent).run(explore=False))


def solve_by_parts(
    program: Program, settings: Settings, solve: Solve, start: Decision | None, *, plain: bool
) -> Outcome:
    """If `plain`, every part is a constraint of its own from the first."""
    method = settings.method
    if not any(chance.parts for chance in program.chances):
        return solve(program, method)
    model, is_exact = Split(program, method, closed=not plain), not method.is_approximation
    for own in model.each:
        own.takes_bands = is_exact and not (plain or method.is_open_ended)
    # A search that may use all its time must not spend it on a relaxation.
    may_run_out = method.is_open_ended or program.host.integer.any()
    if plain or model.left_out <= _FEW_PARTS or (may_run_out and settings.time_limit is not None):
        model.include_all()
    elif start is not None:
        model.include(start, cautious=True)
    safe, is_scouted = None, not is_exact
    while True:
        outcome = _solve_with_bands(model, solve, settings) or _solve(model, solve, method)
        if outcome.status is Status.UNBOUNDED and model.left_out:
            model.include_all()
        elif outcome.decision is None or not model.include(outcome.decision, cautious=not is_exact):
            return _best_of(outcome, safe, settings.gap)
        elif outcome.interrupted:
            return _best_of(_without_decision(outcome), safe, settings.gap)
        elif not is_scouted:
            safe, is_scouted = _scout(model, solve), True


def _solve(model: Split, solve: Solve, method: Method) -> Outcome:
    """Any decision is certified for all but the parts that are left out."""
    program = model.program()
    is_simple = all(chance.rows.term_counts.max() <= 1 for chance in program.chances)
    if (
        method == REFINE
        and is_simple
        and sum(len(own.included) for own in model.each) > _MANY_PARTS
    ):
        method = _DESCENT
    outcome = solve(program, method)
    if method.is_approximation and not program.chances:
        scope = f'That concerns the "{method.name}" approximation.'
        outcome = replace(outcome, message=f"{outcome.message} {scope}")
    found = outcome.decision
    for share in (*PADDINGS, None):
        if found is None or all(own.rows_suffice(found) for own in model.each):
            break
        for own in model.each:
            own.pad(found, share or 0.0)
        found = solve(model.program(), method).decision if share else None
    for own in model.each:
        own.padding = 0.0
    if found is None:
        return outcome if outcome.decision is None else _without_decision(outcome)
    return replace(outcome, decision=model.restored(found))


def _solve_with_bands(model: Split, solve: Solve, settings: Settings) -> Outcome | None:
    """Solve over the bands' hulls, and pin each near there. None if that is not the way."""
    banded, method = [(own, own.bands) for own in model.each if own.bands], settings.method
    if not banded:
        return None

    def using(rows: Callable[[Bands], ThresholdRows]) -> Program:
        for own, bands in banded:
            own.stand_in(rows(bands))
        return model.program()

    relaxed = solve(using(Bands.relaxed), method)
    if relaxed.status is Status.INFEASIBLE:
        return relaxed
    tried = [solve(using(Bands.hulls), method)]
    found: list[Decision] = []
    if (guide := tried[0].decision) is not None:
        for widen in (True, False):
            using(partial(Bands.pinned, x=guide.x, widen=widen))
            tried.append(_solve(model, solve, method))
            found += filter(None, [tried[-1].decision])
            if found and found[-1].is_within(guide.objective, settings.gap):
                break
    stopped = next((outcome for outcome in (relaxed, *tried) if outcome.interrupted), None)
    outcome = replace(stopped or Outcome(Status.UNKNOWN), decision=None, bound=relaxed.bound)
    if found:
        best = min(found, key=lambda decision: decision.objective)
        if relaxed.bound is not None and best.is_within(relaxed.bound, settings.gap):
            return Outcome(
                Status.OPTIMAL, best, min(relaxed.bound, best.objective), claim(Status.OPTIMAL)
            )
        return _best_of(outcome, best, settings.gap)
    if stopped:
        return _without_decision(outcome)
    for own, _ in banded:
        own.give_up_bands()
    return None


def _scout(model: Split, solve: Solve) -> Decision | None:
    """Find the parts that matter by CVaR, whose solves are quick and whose decision is safe."""
    while model.left_out and not any(own.bands for own in model.each):
        found = _solve(model, solve, METHODS["cvar"]).decision
        if found is None or not model.include(found, cautious=False):
            return found
    return None


def _best_of(outcome: Outcome, safe: Decision | None, gap: float) -> Outcome:
    if safe is None or outcome.status is Status.UNBOUNDED:
        return outcome
    if outcome.decision is not None and outcome.decision.is_within(safe.objective, gap):
        return outcome
    message = f"{claim(Status.FEASIBLE)} {outcome.stop_reason}".strip()
    return replace(outcome, status=Status.FEASIBLE, decision=safe, message=message)


def _without_decision(outcome: Outcome) -> Outcome:
    message = f"{claim(Status.UNKNOWN)} {outcome.stop_reason}".strip()
    return replace(outcome, status=Status.UNKNOWN, decision=None, message=message)
