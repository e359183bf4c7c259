"""Solves a Pyomo model, and writes the decision back into it."""

from typing import Any, Literal

from pyomo.core import Suffix
from pyomo.core.staleflag import StaleFlagManager

from ccopt.data.arrays import Floats
from ccopt.frontend.assembly import warn_of_unused_columns
from ccopt.methods.outcome import Status
from ccopt.methods.registry import method_named
from ccopt.methods.settings import Settings
from ccopt.program.program import Decision, Duals
from ccopt.pyomo.evaluation import PyomoModel
from ccopt.pyomo.lowering import Link, Lowered, lower
from ccopt.pyomo.named import NamedSolver
from ccopt.results.result import Result
from ccopt.results.solve import solve_program
from ccopt.solvers.choice import Solvers


def solve(
    model: Any,
    *,
    method: str = "refine",
    time_limit: float | None = None,
    gap: float = 1e-4,
    solver: str | None = None,
    solver_options: dict[str, Any] | None = None,
    verbose: bool = False,
    n_jobs: int | None = None,
    calibrate_on: Literal["model", "relaxation"] = "model",
) -> Result:
    """Solve a model with chance constraints, and load a certified decision into its variables.

    Duals go into the model's `dual` and `rc` suffixes, if it has them. After "unknown", values
    and duals are cleared. After "infeasible" and "unbounded", the model is left as it was.

    Args:
        method: "cvar", "bonferroni", "refine" or "exact".
        time_limit: Seconds, calibration included.
        gap: The relative gap within which a decision counts as optimal.
        solver: A `SolverFactory` name, or None for the built-in solvers.
        solver_options: Passed on to the solver.
        verbose: Print progress.
        n_jobs: Processes for calibrating a radius.
        calibrate_on: "model", or "relaxation" to calibrate without integrality.
    """
    named = None if solver is None else NamedSolver(solver, solver_options or {})
    own_options = {} if named else solver_options or {}
    settings = Settings(method_named(method), time_limit, gap, Solvers(named, own_options), verbose)
    lowered = lower(model)
    warn_of_unused_columns(lowered.program.chances)
    written = PyomoModel(model, lowered.variables, [c.samples for c in lowered.program.chances])
    result, decision = solve_program(
        lowered.program, written, settings, n_jobs=n_jobs, calibrate_on=calibrate_on
    )
    if decision is not None:
        _write_back(model, lowered, decision)
    elif result.status is Status.UNKNOWN:
        _clear(model, lowered)
    return result


def _write_back(model: Any, lowered: Lowered, decision: Decision) -> None:
    StaleFlagManager.mark_all_as_stale()
    for variable, number in zip(lowered.variables, decision.x.tolist(), strict=False):
        if variable is not None:
            variable.set_value(number + 0.0, skip_validation=True)
    StaleFlagManager.mark_all_as_stale(delayed=True)
    for name, fill in (("dual", _fill_duals), ("rc", _fill_reduced_costs)):
        if (suffix := _emptied_suffix(model, name)) is not None and decision.duals is not None:
            fill(suffix, lowered, decision.duals, decision.x)


def _clear(model: Any, lowered: Lowered) -> None:
    """An earlier answer must not pass for this one's."""
    for variable in lowered.variables:
        if variable is not None:
            variable.set_value(None)
    for name in ("dual", "rc"):
        _emptied_suffix(model, name)


def _emptied_suffix(model: Any, name: str) -> Suffix | None:
    suffix = model.component(name)
    if not (isinstance(suffix, Suffix) and suffix.active and suffix.import_enabled()):
        return None
    suffix.clear_all_values()
    return suffix


def _fill_duals(suffix: Suffix, lowered: Lowered, duals: Duals, x: Floats) -> None:
    reported = lowered.program.reported
    for link in lowered.links:
        suffix[link.constraint] = suffix.get(link.constraint, 0.0) + reported(_dual(link, duals, x))
    for (chance, signs), rows in zip(lowered.chances, duals.chances, strict=False):
        suffix[chance] = reported(float(rows @ signs))


def _fill_reduced_costs(suffix: Suffix, lowered: Lowered, duals: Duals, x: Floats) -> None:
    for variable, cost in zip(lowered.variables, duals.bounds.tolist(), strict=False):
        if variable is not None:
            suffix[variable] = lowered.program.reported(cost)


def _dual(link: Link, duals: Duals, x: Floats) -> float:
    dual = 0.0 if link.row is None else link.sign * float(duals.rows[link.row])
    if link.head is None or dual == 0:
        return dual
    # Raising the limit of ‖v‖² - h² by δ raises that of ‖v‖ by δ / 2h. At h = 0 it has no rate.
    head = sum(weight * (x[key - 1] if key else 1.0) for key, weight in link.head.items())
    return dual / (2 * float(head)) if head > 0 else float("nan")
