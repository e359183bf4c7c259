"""On which side a term stands in an expression that need not be one that ccopt can read."""

from collections.abc import Iterator
from typing import Any

from pyomo import core as pyo
from pyomo.core import expr as nodes
from pyomo.core.expr.numeric_expr import MaxExpression, MinExpression

from ccopt.data.errors import ModelError

_SUMS = (nodes.SumExpression, MaxExpression, MinExpression)
_RISING = ("exp", "log", "log10", "sqrt")


Factors = tuple[tuple[Any, float], ...]  # Expressions of parameters, each with its present sign.


def terms_in(node: Any) -> Iterator[tuple[Any, float, Factors]]:
    """Each term, its side, and the factors that this rests on.

    The side is 1 if the node rises with the term, -1 if it falls, and 0 if neither is known.
    """
    pending: list[tuple[Any, float, Factors]] = [(node, 1.0, ())]
    seen: dict[tuple[int, float], Factors] = {}
    while pending:
        node, sign, factors = pending.pop()
        if hasattr(node, "is_term"):
            yield node, sign, factors
        elif hasattr(node, "args") and seen.get((id(node), sign)) is not factors:
            seen[id(node), sign] = factors
            pending += reversed(_arguments(node, sign, factors))


def _arguments(node: Any, sign: float, factors: Factors) -> list[Any]:
    is_function = isinstance(node, nodes.UnaryFunctionExpression) and node.getname() in _RISING
    if is_function or isinstance(node, _SUMS) or node.is_named_expression_type():
        return [(argument, sign, factors) for argument in node.args]
    if isinstance(node, nodes.NegationExpression):
        return [(node.args[0], -sign, factors)]
    is_division = isinstance(node, nodes.DivisionExpression)
    if is_division or isinstance(node, nodes.ProductExpression):
        for inner, factor in (node.args, node.args[::-1])[: 1 if is_division else 2]:
            if not pyo.is_potentially_variable(factor):
                own = -1.0 if (pyo.value(factor, exception=False) or 0) < 0 else 1.0
                kept = factors if pyo.is_constant(factor) else (*factors, (factor, own))
                return [(inner, sign * own, kept)]
    return [(argument, 0.0, ()) for argument in node.args]


def check_no_extremes(data: Any, place: str) -> None:
    """No solver's interface in Pyomo takes a maximum of decisions."""
    pending, seen = [data.expr], set()
    while pending:
        node = pending.pop()
        if isinstance(node, MaxExpression | MinExpression) and not node.is_fixed():
            raise ModelError(
                f"A maximum or minimum in {place} is outside any loss, and Pyomo cannot pass it to "
                "a solver. Use a variable in its place, with a Constraint for each argument."
            )
        if hasattr(node, "args") and not hasattr(node, "is_term") and id(node) not in seen:
            seen.add(id(node))
            pending += node.args
