"""Takes a CVXPY problem apart, and lowers it to the neutral program."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from ccopt.cvxpy.constraint import ChanceConstraint
from ccopt.cvxpy.host import CompiledHost, compile_host
from ccopt.cvxpy.reader import describe
from ccopt.cvxpy.rows import RowReader, entry_names
from ccopt.cvxpy.uncertain import uncertains_in
from ccopt.data.errors import ModelError
from ccopt.frontend.errors import misplaced_error
from ccopt.program.program import Program


@dataclass(frozen=True, eq=False)
class Parts:
    """A problem's constraints by kind, with the chance rows read."""

    ordinary: list[Any]  # The epigraphs of the chance rows' convex terms too.
    chances: list[ChanceConstraint]
    reader: RowReader


def take_apart(problem: Any) -> Parts:
    if not isinstance(problem, cp.Problem):
        raise ModelError(
            f"Expected a cvxpy.Problem, not a {type(problem).__name__}. "
            "For a Pyomo model, import from ccopt.pyomo."
        )
    _refuse_uncertainty(problem.objective, "the objective")
    ordinary, chances = [], {}
    for number, constraint in enumerate(problem.constraints):
        if isinstance(constraint, ChanceConstraint):
            chances[id(constraint)] = constraint
        else:
            _refuse_uncertainty(constraint, f"the ordinary constraint at position {number}")
            _check_kind(constraint, number)
            ordinary.append(constraint)
    reader = RowReader()
    for number, chance in enumerate(chances.values()):
        chance.read_into(reader, "chance" if len(chances) == 1 else f"chance[{number}]")
    ordinary += [epigraph.constraint for epigraph in reader.epigraphs]
    return Parts(ordinary, list(chances.values()), reader)


def lower(
    objective: Any, constraints: list[Any], reader: RowReader, stand_ins: list[Any] | None = None
) -> tuple[Program, CompiledHost]:
    """The program with this host, and the chance rows that `reader` has read.

    `stand_ins` are variables that take the places of the reader's in the host.
    """
    compiled = compile_host(objective, constraints, stand_ins or reader.variables)
    chances = reader.assemble(compiled.entries)
    names = _column_names(compiled, reader.variables)
    return Program(compiled.host, chances, isinstance(objective, cp.Maximize), names), compiled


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


def _column_names(compiled: CompiledHost, variables: list[Any]) -> list[str]:
    by_entry = [
        np.array(entry_names(v.name(), v.shape), dtype=object).reshape(v.shape).ravel("F")
        for v in variables
    ]
    names = np.full(compiled.host.size, "a variable outside the chance constraints", dtype=object)
    entries = compiled.entries.tocoo()
    names[entries.col] = np.concatenate([names[:0], *by_entry])[entries.row]
    return names.tolist()
