"""Evaluates the user's own model at a decision, with the arithmetic of Pyomo's expressions."""

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from pyomo.common.numeric_types import native_types
from pyomo.core import Objective
from pyomo.core import expr as nodes
from pyomo.core.expr.numeric_expr import MaxExpression, MinExpression

from ccopt.data.arrays import Floats, Ints
from ccopt.data.samples import Samples
from ccopt.pyomo.components import active_constraints
from ccopt.pyomo.lowering import Lowered
from ccopt.pyomo.recursion import deep_expressions
from ccopt.pyomo.uncertain import UncertainData
from ccopt.results.audit import Evaluation

_PRODUCTS = (nodes.MonomialTermExpression, nodes.ProductExpression)
_UNCERTAIN = (complex, np.ndarray)
_SUMS = (nodes.LinearExpression, nodes.SumExpression)


class PyomoModel:
    """A `UserModel`. It takes only the order of the columns from the lowering, and no number."""

    def __init__(self, model: Any, lowered: Lowered) -> None:
        self.objective = next(model.component_data_objects(Objective, active=True), None)
        self.chances, self.constraints = active_constraints(model)
        self.variables, self._lowered = lowered.variables, lowered
        self._samples = [chance.samples for chance in lowered.program.chances]
        self._points: Sequence[Floats] = ()
        self._owners: list[Any] = []

    def evaluate(self, x: Floats, points: Sequence[Floats]) -> Evaluation:
        self._points, values = points, self._values(x)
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
        values, lowered = self._values(x), self._lowered
        with deep_expressions():
            return [
                loss.sign * values.at_each(loss.term.loss, measure.loss.samples, where)
                for loss, measure, where in zip(
                    lowered.losses, lowered.program.measures, points, strict=True
                )
            ]

    def excesses(self, x: Floats, which: Ints) -> Floats:
        if which.max() >= len(self.constraints):
            return self.evaluate(x, self._points).excesses[which]
        values = self._values(x)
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

    def _values(self, x: Floats) -> "Values":
        """For the ordinary constraints and the objective."""
        terms = {id(loss.term): loss.value(x) for loss in self._lowered.losses}
        values = Values(self.variables, x, terms)
        if (probes := self._lowered.equalities.probes) is not None:
            values.set_outcomes(probes, probes.values)
        return values


class Values:
    """The values of expressions at one decision. A shared sum is computed once.

    An uncertain coordinate is an array of outcomes. Where there are only two, the rows are affine
    in it, and a complex number is far quicker: one outcome is its real part, the other the sum of
    both parts.
    """

    def __init__(
        self, variables: Sequence[Any], x: Floats, terms: dict[int, float] | None = None
    ) -> None:
        self._known: dict[int, Any] = dict(zip(map(id, variables), x.tolist(), strict=False))
        self._known.update(terms or {})
        self._outcomes: dict[str, list[Any]] = {}  # By the name of an Uncertain.
        self._uncertain: dict[int, Any] = {}  # Like `_known`, for the present outcomes.
        self._held: list[Any] = []  # Expressions made on demand, so that no id is reused.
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
        sides = [self.of(side) for side in relation.args if side is not None]
        if complex in map(type, sides):  # An equality that is to hold for every outcome.
            both = _both_outcomes(sides)
            return float(np.ptp(both, axis=1).max()), float(np.abs(both).max())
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
        self.set_outcomes(samples, points)
        sides = (itertools.pairwise(map(self.of, row.args)) for _, row in chance.rows)
        excesses = [low - high for low, high in itertools.chain.from_iterable(sides)]
        if len(points) == 2:
            return _both_outcomes(excesses)
        return np.array([excess + np.zeros(len(points)) for excess in excesses]).T

    def at_each(self, node: Any, samples: Samples, points: Floats) -> Floats:
        """At more than two outcomes."""
        self.set_outcomes(samples, points)
        return np.zeros(len(points)) + self.of(node)

    def set_outcomes(self, samples: Samples, points: Floats) -> None:
        is_pair, self._uncertain = len(points) == 2, {}
        outcomes = (points[0] + 1j * (points[1] - points[0])).tolist() if is_pair else [*points.T]
        self._outcomes = {source.name: outcomes[columns] for source, columns in samples.places}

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
        elif not node.is_expression_type():  # A term that has no column has a certain loss.
            value = self.of(node.loss).real if hasattr(node, "is_term") else node()
        else:
            value = self._function(node)
        (self._uncertain if value.__class__ in _UNCERTAIN else self._known)[key] = value
        return value

    def _coordinate(self, node: UncertainData) -> Any:
        component = node.parent_component()  # Its key is negated: a scalar is its own component.
        if (outcomes := self._uncertain.get(-id(component))) is None:
            outcomes = self._uncertain[-id(component)] = self._outcomes.get(component.name, ())
        return outcomes[node.position] if outcomes else 0.0  # As in a term with the factor 0.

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
        if isinstance(node, MaxExpression | MinExpression) and np.ndarray in map(type, args):
            return reduce(np.maximum if isinstance(node, MaxExpression) else np.minimum, args)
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


def _both_outcomes(values: Sequence[Any]) -> Floats:
    numbers = np.array(values, dtype=complex)
    return np.array([numbers.real, numbers.real + numbers.imag])
