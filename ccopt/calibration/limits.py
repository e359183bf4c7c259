"""Calibrating a model that has no decision at some radii: too large ones, or too small."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from ccopt.calibration import active_limits
from ccopt.calibration.budget import OutOfTime
from ccopt.calibration.final import FinalSolve, solve_at, solve_final, with_evidence
from ccopt.calibration.options import Options
from ccopt.calibration.path import RadiusPath, Trial
from ccopt.calibration.radii import huge_radius, is_feasible, largest_radii, rounded_down
from ccopt.calibration.search import RadiusSearch
from ccopt.data.arrays import Floats, Mask
from ccopt.methods.outcome import Outcome
from ccopt.methods.workspace import Workspace
from ccopt.program.program import Program

HEADROOM = 3.0  # On the margin: how much further than all the samples a fold may be able to go.


def bounding_radii(program: Program, path: RadiusPath) -> tuple[Mask, Outcome]:
    """Which radii to raise where the first leave a fold unbounded, and the solve at huge ones."""
    huge = np.array(list(map(huge_radius, path.chances)))
    outcome = _solve(program, path, huge)
    alone = np.zeros(len(huge), bool)
    if len(huge) > 1 and (outcome.decision or not is_feasible(outcome)):
        for c, chosen in enumerate(np.eye(len(huge), dtype=bool)):
            alone[c] = bool(_solve(program, path, np.where(chosen, huge, path.first)).decision)
    return alone if alone.any() else ~alone, outcome


def safest_radii(program: Program, path: RadiusPath, wanted: Floats) -> tuple[Floats, Outcome]:
    """The largest radii up to those wanted that all the samples can meet, and the solve at them."""
    wanted, every = rounded_down(wanted), np.ones(len(wanted), bool)
    radii, outcome = largest_radii(lambda r: _solve(program, path, r), wanted, every, path.powers)
    if len(radii) > 1 and is_feasible(outcome):
        for c in np.flatnonzero(radii < wanted):  # Those that the limits do not touch go back.
            restored = np.where(np.arange(len(radii)) == c, wanted, radii)
            if is_feasible(tried := _solve(program, path, restored)):
                radii, outcome = restored, tried
    return radii, outcome


def at_limit(path: RadiusPath, radii: Floats, capped: Mask) -> Trial:
    """The evidence on a decision whose `capped` radii are the largest that the model can meet.

    If the folds fall short at these radii, each takes the largest that it can meet itself, as the
    solve on all the samples did.
    """
    trial = path.trial(radii)
    if trial.is_safe:
        return trial
    top = np.where(capped, np.maximum(radii, path.first) * HEADROOM**path.powers, radii)
    return replace(path.trial(top, capped), radii=radii)


def without_limits(
    program: Program, path: RadiusPath, options: Options, safest: Floats
) -> tuple[RadiusPath, Trial, FinalSolve] | None:
    """The calibration that the model would get without the limits that stop the `safest` decision.

    Limits change the folds' decisions even where they leave that on all the samples alone.
    """
    host, plain = program.host, _solve(program, path, 0 * path.first).decision
    if plain is None or not (limits := active_limits.nearly_active(host, plain.x, safest)).any():
        return None
    free = replace(program, host=active_limits.without(host, limits))
    settings = replace(path.settings, time_limit=path.budget.remaining)
    search = RadiusSearch(path := RadiusPath(free, settings, options))
    with closing(path.budget):
        search.run()
    if (trial := search.best) is None:
        return None
    unlimited = solve_final(free, path, trial, trial.radii)
    if (decision := unlimited.outcome.decision) is None:
        OutOfTime.if_interrupted(unlimited.outcome)
        return None
    # Under a tight limit, a local search may not find this decision by itself.
    outcome = solve_at(program, path, unlimited.radii, workspace=Workspace(decision))
    final = with_evidence(program, path, trial, unlimited.radii, outcome)
    if not final.passed and (active_limits.slacks(host, decision.x)[limits] >= 0).all():
        outcome = replace(unlimited.outcome, decision=replace(decision, duals=None))
        final = replace(unlimited, outcome=outcome)
    return (path, trial, final) if final.passed else None


def _solve(program: Program, path: RadiusPath, radii: Floats) -> Outcome:
    outcome = solve_at(program, path, radii)
    OutOfTime.if_interrupted(outcome)
    return outcome
