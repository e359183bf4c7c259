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
from ccopt.cvxpy.host import CompiledHost
from ccopt.cvxpy.reader import describe
from ccopt.cvxpy.uncertain import Uncertain, uncertains_in
from ccopt.data.arrays import Floats, Ints
from ccopt.results.audit import Evaluation

_KEEP_SPARSE = (MulExpression, NegExpression, cp.transpose, QuadForm, Wrap)
_EDGE = 1e-300  # Stands for 0 in a root or a divisor, so that 0 / 0 is its limit 0.


@dataclass(eq=False)
class CvxpyModel:
    """A `UserModel`. The compiled host serves only to give each variable its value."""

    problem: Any
    chances: Sequence[ChanceConstraint]
    compiled: CompiledHost
    _points: Sequence[Floats] = ()
    _owners: Sequence[Any] = ()

    def evaluate(self, x: Floats, points: Sequence[Floats]) -> Evaluation:
        self._points = points
        values = _Values(self.compiled.solution(x).primal_vars)
        objective = float(np.real(np.sum(values.of(self.problem.objective.expr))))
        for constraint in self.problem.constraints:
            if not isinstance(constraint, ChanceConstraint):
                values.check(constraint)
        chances = [
            np.array([values.rows(chance, point) for point in pair])
            for chance, pair in zip(self.chances, points, strict=True)
        ]
        self._owners = values.owners
        excesses, sizes = np.concatenate(values.excesses), np.concatenate(values.sizes)
        return Evaluation(objective, excesses, sizes, chances)

    def losses(self, x: Floats, points: Sequence[Floats]) -> list[Floats]:
        return []

    def excesses(self, x: Floats, which: Ints) -> Floats:
        return self.evaluate(x, self._points).excesses[which]

    def is_linear(self, which: int) -> bool:
        return all(arg.is_affine() for arg in self._owners[which].args)

    def describe(self, which: int) -> str:
        owner = self._owners[which]
        return f"{'' if isinstance(owner, cp.Constraint) else 'the domain of '}{describe(owner)}"


class _Values:
    """The values of expressions at one decision. A shared subexpression is computed once."""

    def __init__(self, variables: dict[int, Any]) -> None:
        self._variables = variables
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

    def rows(self, chance: ChanceConstraint, point: Floats) -> Floats:
        """Each row's left side less its right, with the uncertainty at the point."""
        for key in self._varying:
            del self._known[key]
        self._varying, start = set(), 0
        mentioned = {id(leaf): leaf for row in chance.args for leaf in uncertains_in(row)}
        for leaf in sorted(mentioned.values(), key=lambda leaf: leaf.serial):
            self._known[id(leaf)] = point[start : start + leaf.size].reshape(leaf.shape), leaf
            self._varying.add(id(leaf))
            start += leaf.size
        return np.concatenate([_dense(self.of(row)).ravel() for row in chance.args])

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


def _dense(value: Any) -> Any:
    return value.toarray() if issparse(value) else np.asarray(value)
