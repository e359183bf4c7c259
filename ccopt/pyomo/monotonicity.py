"""Whether any Pyomo expression rises or falls with each `Expectation` and `CVaR` in it."""

from collections.abc import Iterator
from typing import Any

from pyomo import core as pyo
from pyomo.core import expr as nodes
from pyomo.core.expr.numeric_expr import MaxExpression, MinExpression

_RISING_NODES = (nodes.SumExpression, MaxExpression, MinExpression)
_RISING_FUNCTIONS = ("exp", "log", "log10", "sqrt")


Factors = tuple[tuple[Any, float], ...]  # Expressions of parameters, each with its present sign.


def terms_in(node: Any) -> Iterator[tuple[Any, float, Factors]]:
    """Each term, the sign of its slope, and the factors which that sign rests on.

    The sign is 1 if the node rises with the term, -1 if it falls, and 0 if neither is known.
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
    is_function = (
        isinstance(node, nodes.UnaryFunctionExpression) and node.getname() in _RISING_FUNCTIONS
    )
    if is_function or isinstance(node, _RISING_NODES) or node.is_named_expression_type():
        return [(argument, sign, factors) for argument in node.args]
    if isinstance(node, nodes.NegationExpression):
        return [(node.args[0], -sign, factors)]
    if (split := split_factor(node)) is None:
        return [(argument, 0.0, ()) for argument in node.args]
    rest, factor = split
    own = -1.0 if (pyo.value(factor, exception=False) or 0) < 0 else 1.0
    return [(rest, sign * own, factors if pyo.is_constant(factor) else (*factors, (factor, own)))]


def split_factor(node: Any) -> tuple[Any, Any] | None:
    """For a product with, or a division by, an expression of parameters: the rest, and that."""
    is_division = isinstance(node, nodes.DivisionExpression)
    if is_division or isinstance(node, nodes.ProductExpression):
        for rest, factor in (node.args, node.args[::-1])[: 1 if is_division else 2]:
            if not pyo.is_potentially_variable(factor):
                return rest, factor
    return None
