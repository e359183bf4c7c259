"""Takes a CVXPY problem apart, and lowers it to the neutral program."""

from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Zero

from ccopt.cvxpy.constraint import ChanceConstraint
from ccopt.cvxpy.equalities import Matching
from ccopt.cvxpy.host import CompiledHost, host_compiler
from ccopt.cvxpy.parameters import Snapshot
from ccopt.cvxpy.rows import RowReader, entry_names
from ccopt.cvxpy.terms import Term, terms_in
from ccopt.cvxpy.trees import describe, rewritten
from ccopt.cvxpy.uncertain import uncertains_in
from ccopt.data.errors import ModelError
from ccopt.frontend.errors import misplaced_error
from ccopt.frontend.measures import unshared_error, wrong_side_error
from ccopt.program import csr
from ccopt.program.program import Program


class Parts:
    """A problem taken apart and read: what is left for CVXPY, and what is not.

    Attributes:
        matchings: The equalities that hold uncertainty.
    """

    def __init__(self, problem: Any) -> None:
        self._objective = check_problem(problem).objective
        _refuse_uncertainty(self._objective, "the objective")
        self._ordinary, equalities, chances = [], {}, {}
        for number, constraint in enumerate(problem.constraints):
            if isinstance(constraint, ChanceConstraint):
                chances[id(constraint)] = constraint
                continue
            _check_kind(constraint, number)
            if isinstance(constraint, Equality | Zero) and uncertains_in(constraint):
                equalities[id(constraint)] = constraint
            else:
                _refuse_uncertainty(constraint, f"the ordinary constraint at position {number}")
                self._ordinary.append(constraint)
        self.chances = list(chances.values())
        self.terms = terms_in([self._objective, *problem.constraints])
        self.reader = RowReader(self.chances, self.terms)
        self.matchings = list(map(Matching, equalities.values()))
        if self.terms:
            self._check_terms()

    def refresh(self) -> bool:
        """Read again what has changed. Returns whether the `host` is then another."""
        before = [*self.matchings, *map(len, self.reader.columns)]
        if self.reader.built_in.changed() is not None:
            self.reader = RowReader(self.chances, self.terms, self.reader)
        self.matchings = [matching.now() for matching in self.matchings]
        return before != [*self.matchings, *map(len, self.reader.columns)]

    def host(self) -> tuple[Any, list[Any]]:
        """The objective and the constraints, free of uncertainty."""
        rows = [*self._ordinary, *(row for each in self.matchings for row in each.constraints)]
        items = [self._objective, *rows, *(each.constraint for each in self.reader.epigraphs)]
        objective, *rows = (self._plain(item) for item in items) if self.terms else items
        return objective, rows

    def _plain(self, item: Any, kept: Term | None = None) -> Any:
        def stand_in(node: Any) -> Any:
            if not isinstance(node, Term) or node is kept:
                return None
            first, *others = self.reader.columns[self._places[id(node)]]
            return node.factor * sum(others, first)

        return rewritten(item, stand_in)

    @cached_property
    def _places(self) -> dict[int, int]:
        return {id(term): place for place, term in enumerate(self.terms)}

    def _check_terms(self) -> None:
        """A free variable can stand in for a term only where the problem is convex with it."""
        names, keys = [loss.name for loss in self.reader.losses], {c.key for c in self.chances}
        for term, name in zip(self.terms, names, strict=True):
            if term.shares is not None and term.shares.key not in keys:
                raise unshared_error(name, term.shares.name())
        for item in (self._objective, *self._ordinary):
            if item.is_dcp() or not self._plain(item).is_dcp():
                continue
            curved = [term for term in terms_in([item]) if not term.is_affine()]
            term = next((t for t in curved if not self._plain(item, t).is_dcp()), curved[0])
            name = names[self._places[id(term)]]
            raise wrong_side_error(name, describe(item), is_concave=term.is_concave())


class Lowering(Parts):
    """A problem's program. Each `program()` reads again only what has changed since the last."""

    def __init__(self, problem: Any) -> None:
        super().__init__(problem)
        self.bounds = Snapshot(problem.variables())  # Once these change, nothing here holds.
        self._is_maximum = isinstance(problem.objective, cp.Maximize)
        self._compile = host_compiler(*self.host(), self.reader.variables)
        self.compiled = self._compile()
        self._names = column_names(self.compiled, self.reader.variables)

    def program(self) -> Program:
        if self.refresh():
            self._compile = host_compiler(*self.host(), self.reader.variables)
        last, self.compiled = self.compiled, self._compile()
        if self.compiled.entries is not last.entries:
            self._names = column_names(self.compiled, self.reader.variables)
        chances, measures = self.reader.assemble(self.compiled.entries)
        return Program(self.compiled.host, chances, self._is_maximum, self._names, measures)


def check_problem(problem: Any) -> Any:
    if not isinstance(problem, cp.Problem):
        raise ModelError(
            f"Expected a cvxpy.Problem, not a {type(problem).__name__}. "
            "For a Pyomo model, import from ccopt.pyomo."
        )
    return problem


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
    entries = compiled.entries
    names[entries.indices] = np.concatenate([names[:0], *by_entry]).repeat(csr.lengths(entries))
    return names.tolist()
