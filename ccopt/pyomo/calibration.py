"""Calibrates the radii of a model that only the user's own solver can solve."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pyomo import core as pyo
from pyomo.common.log import LoggingIntercept
from pyomo.core.base.block import SubclassOf
from pyomo.opt import TerminationCondition, check_optimal_termination

from ccopt.calibration import calibrate as core
from ccopt.calibration.options import Options
from ccopt.data.errors import InputError, SolverError
from ccopt.methods.outcome import Outcome, Status
from ccopt.methods.settings import Settings
from ccopt.program.program import Decision, Program
from ccopt.program.robust import with_whole_supports
from ccopt.pyomo.emit import column_values
from ccopt.pyomo.named import solver_named
from ccopt.pyomo.reformulation import Reformulator


def calibrate(
    model: Any,
    *,
    method: str,
    solver: Any,
    solver_options: Mapping[str, Any] | None = None,
    cones: str | None = None,
    verbose: bool = False,
) -> core.Calibration:
    """The radii that "auto" takes, for `reformulate(model, method=..., calibration=...)`.

    The folds are those of `solve`, but each is reformulated and given to the solver, so the model
    may be nonlinear. Every solve starts from the variables' present values, which are kept.
    If no radius is "auto", all are calibrated.

    Args:
        method, cones: As for `reformulate`.
        solver: A `SolverFactory` name, or a solver made by it.
        solver_options: Passed on to the solver.
    """
    if not isinstance(solver_options, Mapping | None):
        raise InputError(f"solver_options is {solver_options!r}, but must be a dict.")
    reformulator = Reformulator(model, method, cones, keep_limits=False)
    program = with_whole_supports(reformulator.program)
    if not any(chance.risk for chance in program.chances):
        raise InputError("The model has no chance constraint at a risk above 0 to calibrate.")
    if not any(chance.asked.is_auto for chance in program.chances):
        program = program.map_chances(lambda c: c.with_radius("auto") if c.risk else c)
    fits = _Fits(reformulator, solver, dict(solver_options or {}))
    settings = Settings(reformulator.method, verbose=verbose, external=fits.solve)
    try:
        return core.calibrate(program, settings, Options(n_jobs=1))[0]
    finally:
        fits.reset()


class _Fits:
    """Solves the model on other samples and at other radii."""

    def __init__(self, reformulator: Reformulator, solver: Any, options: dict[str, Any]) -> None:
        self._reformulator, self._options = reformulator, options
        self._solver = solver_named(solver) if isinstance(solver, str) else solver
        if not callable(getattr(self._solver, "solve", None)):
            raise InputError(f"solver is {solver!r:.80}, but must be a name such as 'ipopt'.")
        blocks = SubclassOf(pyo.Block)
        variables = reformulator.model.component_data_objects(pyo.Var, descend_into=blocks)
        self._values = [(variable, variable.value) for variable in variables]

    def reset(self) -> None:
        """No fit starts from a decision that has seen its test samples."""
        for variable, value in self._values:
            variable.set_value(value, skip_validation=True)

    def solve(self, program: Program, settings: Settings) -> Outcome:
        if program.host is not self._reformulator.program.host:
            return Outcome(Status.UNKNOWN)  # Only samples and radii can be changed.
        self.reset()
        new = self._reformulator.replacement(program)
        plain = new.in_copy()
        if hasattr(self._solver, "set_instance"):
            self._solver.set_instance(plain)
        with LoggingIntercept(module="pyomo"):  # An infeasible fold is no news to the user.
            results = self._solver.solve(plain, load_solutions=False, options=self._options)
            ending = results.solver.termination_condition
            if ending == TerminationCondition.infeasible:
                return Outcome(Status.INFEASIBLE, message="The solver finds no feasible decision.")
            if not check_optimal_termination(results):
                raise SolverError(
                    f"The solver ended a fold as {ending}, so no radius can be calibrated. Bound "
                    "the variables, give them starting values, or raise its limits in "
                    "solver_options."
                )
            plain.solutions.load_from(results)
        x = column_values(new.columns, program.host)
        x = np.where(program.host.integer, x.round(), x)
        objectives = plain.component_data_objects(pyo.Objective, active=True)
        cost = float(sum(objective.sense * pyo.value(objective) for objective in objectives))
        decision = Decision(x, cost, None, np.where(x == 0, 1.0, np.abs(x)))
        return Outcome(Status.FEASIBLE, decision, message="Solved by the given solver.")
