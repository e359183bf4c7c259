"""Evaluates the user's own problem at a decision, with the arithmetic of CVXPY's atoms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.binary_operators import MulExpression
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.wraps import Wrap
from cvxpy.atoms.atom import Atom
from cvxpy.atoms.quad_form import QuadForm
from cvxpy.constraints import Equality, Inequality, NonNeg, NonPos, Zero
from cvxpy.transforms.indicator import indicator
from scipy.sparse import issparse

from ccopt.cvxpy.constraint import ChanceConstraint
from ccopt.cvxpy.lowering import Lowering
from ccopt.cvxpy.terms import Term
from ccopt.cvxpy.trees import describe
from ccopt.cvxpy.uncertain import Uncertain
from ccopt.data.arrays import Floats, Ints
from ccopt.program.measures import RiskMeasure
from ccopt.results.audit import Evaluation

_KEEP_SPARSE = (MulExpression, NegExpression, cp.transpose, QuadForm, Wrap)
_EDGE = 1e-300  # Stands for 0 in a root or a divisor, so that 0 / 0 is its limit 0.


@dataclass(eq=False)
class CvxpyModel:
    """A `UserModel`. The compiled host serves only to give each variable its value."""

    problem: Any
    lowering: Lowering
    measures: Sequence[RiskMeasure]
    _points: Sequence[Floats] = ()
    _owners: Sequence[Any] = ()

    def evaluate(self, x: Floats, points: Sequence[Floats]) -> Evaluation:
        self._points, values = points, self._values(x)
        objective = float(np.real(np.sum(values.of(self.problem.objective.expr))))
        matched = {id(each.equality): each.uncertains for each in self.lowering.matchings}
        for constraint in self.problem.constraints:
            if id(constraint) in matched:
                for point in _probes(matched[id(constraint)]):
                    values.move_to(matched[id(constraint)], point)
                    values.check(constraint)
            elif not isinstance(constraint, ChanceConstraint):
                values.check(constraint)
        chances = [
            values.rows(chance.args, chance.uncertains(), outcomes)
            for chance, outcomes in zip(self.lowering.chances, points, strict=True)
        ]
        self._owners = values.owners
        excesses, sizes = np.concatenate(values.excesses), np.concatenate(values.sizes)
        return Evaluation(objective, excesses, sizes, chances)

    def losses(self, x: Floats, points: Sequence[Floats]) -> list[Floats]:
        values = self._values(x)
        return [
            values.rows([term.loss], term.uncertains(), outcomes)[:, 0]
            for term, outcomes in zip(self.lowering.terms, points, strict=True)
        ]

    def means(self, x: Floats) -> list[tuple[Term, float]]:
        """Each term, with what x has for the measure of its loss."""
        return [
            (
                term,
                x[measure.column] + (0 if measure.squares is None else x[measure.squares_column]),
            )
            for term, measure in zip(self.lowering.terms, self.measures, strict=True)
        ]

    def _values(self, x: Floats) -> "_Values":
        terms = {id(term): term.factor * mean for term, mean in self.means(x)}
        return _Values(self.lowering.compiled.solution(x).primal_vars, terms)

    def excesses(self, x: Floats, which: Ints) -> Floats:
        return self.evaluate(x, self._points).excesses[which]

    def is_linear(self, which: int) -> bool:
        return all(arg.is_affine() for arg in self._owners[which].args)

    def describe(self, which: int) -> str:
        owner = self._owners[which]
        return f"{'' if isinstance(owner, cp.Constraint) else 'the domain of '}{describe(owner)}"


class _Values:
    """The values of expressions at one decision. A shared subexpression is computed once."""

    def __init__(self, variables: dict[int, Any], terms: dict[int, float]) -> None:
        self._variables, self._terms = variables, terms
        self._known: dict[int, tuple[Any, Any]] = {}  # By id, with the node that keeps it taken.
        self._varying: set[int] = set()  # The known nodes that depend on the uncertainty.
        self.owners: list[Any] = []  # Of each entry of the excesses.
        self.excesses, self.sizes = [np.zeros(0)], [np.zeros(0)]

    def of(self, node: Any) -> Any:
        if (known := self._known.get(id(node))) is None:
            known = self._known[id(node)] = self._compute(node), node
        return known[0]

    def check(self, constraint: Any, owner: Any = None) -> None:
        sides = [_dense(self.of(arg)) for arg in constraint.args]
        if isinstance(constraint, Inequality | Equality):
            excess = np.where(sides[0] == sides[1], 0.0, sides[0] - sides[1])  # Both may be inf.
            size = np.maximum(*map(np.abs, sides))
        elif isinstance(constraint, NonNeg | NonPos | Zero):
            excess, size = -sides[0] if isinstance(constraint, NonNeg) else sides[0], 0.0
        else:
            excess = np.asarray(constraint.copy(list(map(cp.Constant, sides))).violation())
            size = max(np.abs(side).max(initial=0) for side in sides)
        if isinstance(constraint, Equality | Zero):
            excess = np.abs(excess)
        self._record(constraint if owner is None else owner, np.real(excess), size)

    def rows(self, rows: Sequence[Any], uncertains: list[Uncertain], points: Floats) -> Floats:
        """The entries of these expressions, at each outcome of these quantities."""
        found = []
        for point in points:
            self.move_to(uncertains, point)
            found.append(np.concatenate([_dense(self.of(row)).ravel() for row in rows]))
        return np.array(found)

    def move_to(self, uncertains: list[Uncertain], point: Floats) -> None:
        for key in self._varying:
            del self._known[key]
        self._varying, start = set(), 0
        for leaf in uncertains:
            self._known[id(leaf)] = point[start : start + leaf.size].reshape(leaf.shape), leaf
            self._varying.add(id(leaf))
            start += leaf.size

    def _record(self, owner: Any, excess: Any, size: Any) -> None:
        self.owners += [owner] * np.size(excess)
        self.excesses.append(np.ravel(excess))
        self.sizes.append(np.full(np.shape(excess), size).ravel())

    def _compute(self, node: Any) -> Any:
        if isinstance(node, Atom) and hasattr(node, "numeric"):
            if 0 in node.shape:
                return np.zeros(node.shape)
            args = [self.of(arg) for arg in node.args]
            if not isinstance(node, _KEEP_SPARSE):
                args = [arg.toarray() if issparse(arg) else arg for arg in args]
            if any(id(arg) in self._varying for arg in node.args):
                self._varying.add(id(node))
            elif not isinstance(node, AffAtom):
                args = list(self._within_domain(node, args))
            return node.numeric(args)
        if isinstance(node, cp.Variable):
            return self._variable(node)
        if isinstance(node, Term):
            return np.asarray(self._terms[id(node)])
        if isinstance(node, indicator):
            for constraint in node.args:
                self.check(constraint)
            return 0.0
        assert not isinstance(node, Uncertain)
        for variable in node.variables():  # A support function or a partial optimum reads these.
            variable.save_value(self._variables.get(variable.id))
        return node.value

    def _variable(self, variable: Any) -> Any:
        value = _dense(self._variables[variable.id])
        # CVXPY has put the value within its other attributes itself.
        if variable.attributes["integer"] is True or variable.attributes["boolean"] is True:
            self._record(variable, np.abs(value - np.round(value)), 0.0)
        return value

    def _within_domain(self, atom: Any, args: list[Any]) -> Iterator[Any]:
        """The arguments, moved into the atom's domain. How far they were outside is an excess."""
        signed = set()
        for constraint in atom._domain() if atom.variables() else ():
            self.check(constraint, atom)
            if isinstance(constraint, Inequality):
                signed.add(id(constraint.args[1]))
        for arg, value in zip(atom.args, args, strict=True):
            yield np.maximum(value, _EDGE) if id(arg) in signed else value


def _probes(uncertains: list[Uncertain]) -> Floats:
    """Two outcomes. Each quantity takes other probes, lest they move in step."""
    return np.hstack([xi.samples.probes(2 * k + 2)[-2:] for k, xi in enumerate(uncertains)])


def _dense(value: Any) -> Any:
    return value.toarray() if issparse(value) else np.asarray(value)
