"""Evaluates the user's own model at a decision, with the arithmetic of Pyomo's expressions."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from pyomo.common.numeric_types import native_types
from pyomo.core import Objective
from pyomo.core import expr as nodes

from ccopt.data.arrays import Floats, Ints
from ccopt.data.samples import Samples
from ccopt.pyomo.components import active_constraints
from ccopt.pyomo.recursion import deep_expressions
from ccopt.pyomo.uncertain import UncertainData
from ccopt.results.audit import Evaluation

_PRODUCTS = (nodes.MonomialTermExpression, nodes.ProductExpression)
_SUMS = (nodes.LinearExpression, nodes.SumExpression)


class PyomoModel:
    """A `UserModel`. It is told only whose the columns are: of x, and of each chance constraint."""

    def __init__(self, model: Any, variables: Sequence[Any], samples: Sequence[Samples]) -> None:
        self.objective = next(model.component_data_objects(Objective, active=True), None)
        self.chances, self.constraints = active_constraints(model)
        self.variables, self._samples = variables, samples
        self._points: Sequence[Floats] = ()
        self._owners: list[Any] = []

    def evaluate(self, x: Floats, points: Sequence[Floats]) -> Evaluation:
        self._points, values = points, Values(self.variables, x)
        with deep_expressions():
            rows = [values.sides(constraint) for constraint in self.constraints]
            objective = 0.0 if self.objective is None else values.of(self.objective.expr)
            chances = list(map(values.rows, self.chances, self._samples, points))
        declared = [variable for variable in self.variables if variable is not None]
        rows += map(values.bounds, declared)
        rows += ((excess, 0.0) for _, excess in values.roots)
        self._owners = [*self.constraints, *declared, *(node for node, _ in values.roots)]
        excesses, sizes = np.array(rows, dtype=float).reshape(-1, 2).T
        return Evaluation(objective.real, excesses, sizes, chances)

    def losses(self, x: Floats, points: Sequence[Floats]) -> list[Floats]:
        return []

    def excesses(self, x: Floats, which: Ints) -> Floats:
        if which.max() >= len(self.constraints):
            return self.evaluate(x, self._points).excesses[which]
        values = Values(self.variables, x)
        with deep_expressions():
            return np.array([values.sides(self.constraints[k])[0] for k in which.tolist()])

    def is_linear(self, which: int) -> bool:
        is_row = which < len(self.constraints)
        return not is_row or self.constraints[which].body.polynomial_degree() in (0, 1)

    def describe(self, which: int) -> str:
        owner = self._owners[which]
        if which < len(self.constraints):
            return f"the constraint {owner.name}"
        return f"the domain of {owner!s:.80}"


class Values:
    """The values of expressions at one decision. A shared sum is computed once.

    An uncertain coordinate is a complex number that holds two outcomes. Rows are affine in it, so
    one pass gives both: in the real part, and in the real part plus the imaginary one.
    """

    def __init__(self, variables: Sequence[Any], x: Floats) -> None:
        self._known: dict[int, Any] = dict(zip(map(id, variables), x.tolist(), strict=False))
        self._outcomes: dict[str, list[complex]] = {}  # By the name of an Uncertain.
        self._uncertain: dict[int, Any] = {}  # Like `_known`, for the present outcomes.
        self._held: list[Any] = []  # Keeps the ids of expressions that are made on demand taken.
        self.roots: list[tuple[Any, float]] = []  # With how far each one's argument is below 0.

    def sides(self, constraint: Any) -> tuple[float, float]:
        """By how much a constraint is broken, and its largest side."""
        try:
            relation = constraint.expr
        except AttributeError:  # A row of a compiled matrix has only its parts.
            relation = nodes.RangedExpression(constraint.to_bounded_expression(), False)
        if not hasattr(relation, "args"):
            return 0.0 if relation is None or relation else math.inf, 0.0
        self._held.append(relation)
        sides = [self.of(side).real for side in relation.args if side is not None]
        if len(sides) == 2:
            left, right = sides
            excess = 0.0 if left == right else left - right
            is_equality = relation.__class__ is nodes.EqualityExpression
            return abs(excess) if is_equality else excess, max(abs(left), abs(right))
        excesses = [
            (low - high, max(abs(low), abs(high))) for low, high in itertools.pairwise(sides)
        ]
        return max(excesses, default=(0.0, 0.0))

    def bounds(self, variable: Any) -> tuple[float, float]:
        value, (lower, upper) = self._known[id(variable)], variable.bounds
        below = 0.0 if lower is None else lower - value
        above = 0.0 if upper is None else value - upper
        fraction = 0.0 if variable.is_continuous() else abs(value - round(value))
        return max(below, above, fraction), abs(value)

    def rows(self, chance: Any, samples: Samples, points: Floats) -> Floats:
        """Points by rows: each row's smaller side less its larger."""
        outcomes, self._uncertain = (points[0] + 1j * (points[1] - points[0])).tolist(), {}
        self._outcomes = {source.name: outcomes[columns] for source, columns in samples.places}
        excesses = np.array(list(self.excesses(chance)), dtype=complex)
        return np.array([excesses.real, excesses.real + excesses.imag])

    def of(self, node: Any) -> Any:
        kind = node.__class__
        if kind in native_types:
            return node
        key = id(node)
        if (value := self._known.get(key)) is not None:
            return value
        if kind in _PRODUCTS:
            left, right = node.args
            return self.of(left) * self.of(right)
        if (value := self._uncertain.get(key)) is not None:
            return value
        if kind in _SUMS:
            value = self._sum(node.args)
        elif isinstance(node, UncertainData):
            value = self._coordinate(node)
        elif not node.is_expression_type():
            value = node()
        else:
            value = self._function(node)
        (self._uncertain if value.__class__ is complex else self._known)[key] = value
        return value

    def _coordinate(self, node: UncertainData) -> complex:
        component = node.parent_component()
        if (outcomes := self._uncertain.get(-id(component))) is None:
            outcomes = self._uncertain[-id(component)] = self._outcomes.get(component.name, ())
        return outcomes[node.position] if outcomes else 0j  # As in a term with the factor 0.

    def excesses(self, chance: Any) -> Iterator[Any]:
        """Of its rows, at the present outcomes. At first those are 0."""
        for _, row in chance.rows:
            yield from (low - high for low, high in itertools.pairwise(map(self.of, row.args)))

    def _sum(self, terms: Sequence[Any]) -> Any:
        total, known, monomial = 0.0, self._known, nodes.MonomialTermExpression
        for term in terms:  # Most terms of most models are a number times a decision.
            if term.__class__ is monomial:
                weight, variable = term.args
                if (
                    weight.__class__ in native_types
                    and (value := known.get(id(variable))) is not None
                ):
                    total += weight * value
                    continue
            total += self.of(term)
        return total

    def _function(self, node: Any) -> Any:
        if isinstance(node, nodes.Expr_ifExpression):
            return self.of(node.args[1 if self.of(node.args[0]) else 2])
        args = [self.of(arg) for arg in node.args]
        is_power = isinstance(node, nodes.PowExpression)
        if (is_power and args[1] % 1) or (
            isinstance(node, nodes.UnaryFunctionExpression) and node.getname() == "sqrt"
        ):
            self.roots.append((node, -args[0]))
            args[0] = max(args[0], 0.0)
        try:
            value = node._apply_operation(args)
        except ZeroDivisionError:
            return math.inf if is_power or args[0] else 0.0  # x² / y tends to 0 with both.
        return value.item() if isinstance(value, np.generic) else value
