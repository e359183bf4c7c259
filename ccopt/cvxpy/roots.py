"""Gives the argument of each root, inverse and geometric mean a variable of its own.

CVXPY writes `t <= sqrt(e)` as the cone `‖(e - 1, 2 t)‖ <= e + 1`. Where e has a constant of 1e16
that loses the 1, and where it has one of 1e-16 that loses the constant.
"""

from typing import Any

import cvxpy as cp
from cvxpy.atoms.atom import Atom

# Each is concave and rising, or convex and falling, where its exponent is below 1.
_NAMES = {"power", "Power", "PowerApprox", "Pnorm", "PnormApprox"}
_MEANS = {"geo_mean", "GeoMean", "GeoMeanApprox"}


def with_plain_roots(objective: Any, constraints: list[Any]) -> tuple[Any, list[Any]]:
    """The same problem, with its constraints' ids. Parts without such atoms are not copied."""
    known: dict[int, Any] = {}
    added = []

    def rewritten(node: Any) -> Any:
        if id(node) not in known:
            args = [rewritten(arg) if isinstance(arg, Atom) else arg for arg in node.args]
            if _is_root(node) and isinstance(args[0], Atom) and not args[0].is_constant():
                added.append((below := cp.Variable(args[0].shape)) <= args[0])
                args[0] = below
            is_same = all(new is old for new, old in zip(args, node.args, strict=True))
            known[id(node)] = node if is_same else node.copy(args)
        return known[id(node)]

    objective, constraints = rewritten(objective), list(map(rewritten, constraints))
    return objective, constraints + added


def _is_root(node: Any) -> bool:
    name = type(node).__name__
    if name not in _NAMES:
        return name in _MEANS
    exponent = getattr(node.p, "value", node.p)
    return bool(exponent < 1 and exponent != 0)
