"""Searching, rewriting and printing CVXPY's expression trees."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any


def nodes_in(items: Iterable[Any]) -> Iterator[Any]:
    """Every node of these expressions, constraints or objectives, once, from left to right."""
    seen, waiting = set(), list(items)[::-1]
    while waiting:
        if id(node := waiting.pop()) not in seen:
            seen.add(id(node))
            yield node
            waiting += getattr(node, "args", ())[::-1]


def rewritten(item: Any, change: Callable[[Any], Any]) -> Any:
    """The item with `change(node)` for each node where that is not None. The rest is shared.

    A constraint keeps its id and its dual variables, so that the original gets the duals.
    """
    known: dict[int, Any] = {}

    def visit(node: Any) -> Any:
        if id(node) not in known:
            if (new := change(node)) is None:
                old = getattr(node, "args", [])
                args = list(map(visit, old))
                is_same = all(one is other for one, other in zip(args, old, strict=True))
                new = node if is_same else node.copy(args)
            known[id(node)] = new
        return known[id(node)]

    return in_place_of(item, visit(item))


def in_place_of(old: Any, new: Any) -> Any:
    """`new`, whose duals will be those of `old` if they are constraints."""
    if new is not old and hasattr(old, "dual_variables"):
        new.id, new.dual_variables = old.id, old.dual_variables
    return new


def describe(item: Any) -> str:
    """An expression or a constraint as text, short enough for a message."""
    text = " ".join(str(item).split())
    return text if len(text) <= 90 else f"{text[:55]} ... {text[-30:]}"
