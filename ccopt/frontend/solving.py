"""The one `solve`, and what it needs from a modelling library."""

import time
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal

from ccopt.calibration.options import Options
from ccopt.data.errors import InputError
from ccopt.frontend.records import Record, borrowed_record, check_start, identity_of
from ccopt.frontend.samples import check_unused_columns
from ccopt.methods.outcome import Status
from ccopt.methods.registry import method_named
from ccopt.methods.settings import Settings
from ccopt.program.program import Decision, Program
from ccopt.results.audit import UserModel
from ccopt.results.least_risk import solve_least_risk
from ccopt.results.result import Result
from ccopt.results.solve import solve_program
from ccopt.solvers.choice import Solvers


class FrontEnd(ABC):
    """A model as it was read for one solve."""

    named_solver: Any  # The library's subclass of `Named`.
    program: Program
    written: UserModel

    @abstractmethod
    def __init__(self, model: Any, record: Record) -> None: ...

    @staticmethod
    @abstractmethod
    def marks(model: Any) -> Iterable[Hashable]:
        """What only this model and its copies have. Anything but a model is refused."""

    @abstractmethod
    def write_back(self, status: Status, decision: Decision | None) -> None: ...

    @abstractmethod
    def values(self, decision: Decision) -> list[tuple[str, Any]]:
        """The user's variables by name, once written back. Arrays are copies."""

    def finish(self, result: Result, decision: Decision | None) -> Result:
        self.write_back(result.status, decision)
        return result if decision is None else replace(result, _variables=self.values(decision))

    @classmethod
    def solve(
        cls,
        model: Any,
        *,
        method: str = "refine",
        time_limit: float | None = None,
        gap: float = 1e-4,
        solver: Any = None,
        solver_options: dict[str, Any] | None = None,
        verbose: bool = False,
        explain: bool = True,
        n_jobs: int | None = None,
        calibrate_on: Literal["model", "relaxation"] = "model",
        calibration: Literal["folds", "holdout"] = "folds",
        start: Result | None = None,
    ) -> Result:
        """Solve a model with chance constraints, and write a certified decision into it.

        A CVXPY problem gets its values, duals and status as from `problem.solve()`. A Pyomo model
        gets its duals in the suffixes `dual` and `rc`, if it has them, and is left as it was after
        "infeasible" and "unbounded". After "unknown", values and duals are cleared.

        Args:
            model: Linear, quadratic or second-order conic, with or without integers.
            method: "refine", "smooth", "exact", "cvar" or "bonferroni".
            time_limit: Seconds, with reading the model and calibration included.
            gap: The relative gap within which a decision counts as optimal.
            solver: As CVXPY or `SolverFactory` names it. By default, the built-in hot-started ones.
            solver_options: Passed on to the solver.
            verbose: Whether to print progress.
            explain: Whether to search for the cause if there is no decision, in many solves.
            n_jobs: How many folds to solve at once when calibrating a radius.
            calibrate_on: "relaxation" calibrates a radius without the model's integrality.
            calibration: "holdout" fits on half of the samples and tests on the rest. Its confidence
                is proved for independent samples, and its decision costs more.
            start: An earlier result of this model, to resume from after changes to its samples or
                parameters. Without it, the same model always gives the same decision.
        """
        began = time.perf_counter()
        solvers = cls._solvers(solver, solver_options)
        settings = Settings(method_named(method), time_limit, gap, solvers, verbose, explain)
        options = Options(n_jobs, calibrate_on, calibration)
        identity = identity_of(model, cls.marks(model))
        check_start(start, identity)
        with borrowed_record(model, resume=start is not None) as record:
            front = cls(model, record)
            check_unused_columns(front.program.chances)
            result, decision = solve_program(
                front.program,
                front.written,
                settings,
                options,
                began=began,
                workspace=record.workspace,
                start=start,
                identity=identity,
            )
            return front.finish(result, decision)

    @classmethod
    def least_risk(
        cls,
        model: Any,
        constraint: Any,
        *,
        method: str = "refine",
        time_limit: float | None = None,
        gap: float = 1e-4,
        solver: Any = None,
        solver_options: dict[str, Any] | None = None,
        verbose: bool = False,
        explain: bool = True,
        n_jobs: int | None = None,
        calibrate_on: Literal["model", "relaxation"] = "model",
        calibration: Literal["folds", "holdout"] = "folds",
        start: Result | None = None,
    ) -> Result:
        """Find the least risk that a constraint can reach, and write that decision into the model.

        `result[constraint].risk` is that risk, and the status is "optimal" if it is proved the
        least within the relative `gap`. The objective is ignored, so there is no bound and no dual.
        Radii must be numbers. The options are those of `solve`; a `start` suggests the first risk.
        """
        began = time.perf_counter()
        solvers = cls._solvers(solver, solver_options)
        settings = Settings(method_named(method), time_limit, gap, solvers, verbose, explain)
        options = Options(n_jobs, calibrate_on, calibration)
        identity = identity_of(model, cls.marks(model))
        check_start(start, identity)
        with borrowed_record(model, resume=False) as record:
            front = cls(model, record)
            check_unused_columns(front.program.chances)
            result, decision = solve_least_risk(
                front.program,
                front.written,
                constraint,
                settings,
                options,
                began=began,
                start=start,
                identity=identity,
            )
            return front.finish(result, decision)

    @classmethod
    def _solvers(cls, solver: Any, given: Any) -> Solvers:
        if not isinstance(given, Mapping | None):
            raise InputError(f"solver_options is {given!r}, but must be a dict.")
        options = dict(given or {})
        named = None if solver is None else cls.named_solver(solver, options)
        return Solvers(named, {} if named else options)
