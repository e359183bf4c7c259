"""Takes a CVXPY problem apart, and lowers it to the neutral program."""

from typing import Any

import cvxpy as cp
import numpy as np

from ccopt.cvxpy.constraint import ChanceConstraint
from ccopt.cvxpy.host import CompiledHost, HostCompiler
from ccopt.cvxpy.parameters import Snapshot
from ccopt.cvxpy.reader import describe
from ccopt.cvxpy.rows import RowReader, entry_names
from ccopt.cvxpy.uncertain import uncertains_in
from ccopt.data.errors import ModelError
from ccopt.frontend.errors import misplaced_error
from ccopt.program.program import Program


class Lowering:
    """A problem's program. Each `program()` reads again only what has changed since the last."""

    def __init__(self, problem: Any) -> None:
        self.ordinary, self.chances = take_apart(problem)
        self.reader = reader = RowReader(self.chances)
        self.bounds = Snapshot(problem.variables())  # Once these change, nothing here holds.
        self._is_maximum = isinstance(problem.objective, cp.Maximize)
        rows = [*self.ordinary, *(epigraph.constraint for epigraph in reader.epigraphs)]
        self._compiler = HostCompiler(problem.objective, rows, reader.variables)
        self.compiled = self._compiler.compiled()
        self._names = column_names(self.compiled, reader.variables)

    def program(self) -> Program:
        if self.reader.built_in.changed() is not None:
            self.reader = RowReader(self.chances, self.reader.epigraphs)
        last, self.compiled = self.compiled, self._compiler.compiled()
        if self.compiled.entries is not last.entries:
            self._names = column_names(self.compiled, self.reader.variables)
        chances = self.reader.assemble(self.compiled.entries)
        return Program(self.compiled.host, chances, self._is_maximum, self._names)


def check_problem(problem: Any) -> Any:
    if not isinstance(problem, cp.Problem):
        raise ModelError(
            f"Expected a cvxpy.Problem, not a {type(problem).__name__}. "
            "For a Pyomo model, import from ccopt.pyomo."
        )
    return problem


def take_apart(problem: Any) -> tuple[list[Any], list[ChanceConstraint]]:
    """The ordinary constraints, and the chance constraints."""
    _refuse_uncertainty(check_problem(problem).objective, "the objective")
    ordinary, chances = [], {}
    for number, constraint in enumerate(problem.constraints):
        if isinstance(constraint, ChanceConstraint):
            chances[id(constraint)] = constraint
        else:
            _refuse_uncertainty(constraint, f"the ordinary constraint at position {number}")
            _check_kind(constraint, number)
            ordinary.append(constraint)
    return ordinary, list(chances.values())


def _check_kind(constraint: Any, number: int) -> None:
    """CVXPY accepts a constraint of a class that it does not know, and then leaves it out."""
    if not type(constraint).__module__.startswith("cvxpy."):
        raise ModelError(
            f"The constraint at position {number} is a {type(constraint).__name__}, which is not "
            "one of CVXPY's own. Write it with `<=`, `==` and CVXPY's cones."
        )


def _refuse_uncertainty(item: Any, place: str) -> None:
    if found := uncertains_in(item):
        raise misplaced_error(found[0].name(), f"{place}, {describe(item)}")


def column_names(compiled: CompiledHost, variables: list[Any]) -> list[str]:
    by_entry = [
        np.array(entry_names(v.name(), v.shape), dtype=object).reshape(v.shape).ravel("F")
        for v in variables
    ]
    names = np.full(compiled.host.size, "a variable outside the chance constraints", dtype=object)
    entries = compiled.entries.tocoo()
    names[entries.col] = np.concatenate([names[:0], *by_entry])[entries.row]
    return names.tolist()
