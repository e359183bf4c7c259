"""Rewrites the atoms whose conic form in CVXPY would lose small numbers beside large ones.

It writes `t <= sqrt(e)` as the cone `‖(e - 1, 2 t)‖ <= e + 1`. Where e has a constant of 1e16 that
loses the 1, and where it has one of 1e-16 that loses the constant: so e gets a variable of its own.
It factors a quadratic form without the eigenvalues below 1e-10 of the largest: so that is balanced.
"""

from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.atom import Atom
from cvxpy.atoms.quad_form import QuadForm
from scipy.sparse import diags_array

# Each is concave and rising, or convex and falling, where its exponent is below 1.
_POWERS = {"power", "Power", "PowerApprox", "Pnorm", "PnormApprox"}
_MEANS = {"geo_mean", "GeoMean", "GeoMeanApprox"}
_UNEVEN = 1e3  # Sizes this far apart give eigenvalues 1e6 apart, still well short of that cut.


def well_conditioned(objective: Any, constraints: list[Any]) -> tuple[Any, list[Any]]:
    """The same problem, with its constraints' ids. Parts without such atoms are not copied."""
    known: dict[int, Any] = {}
    added = []

    def rewritten(node: Any) -> Any:
        if id(node) not in known:
            args = [rewritten(arg) if isinstance(arg, Atom) else arg for arg in node.args]
            if _is_root(node) and isinstance(args[0], Atom) and not args[0].is_constant():
                added.append((below := cp.Variable(args[0].shape)) <= args[0])
                args[0] = below
            if isinstance(node, QuadForm) and (sizes := _uneven_sizes(args[1])) is not None:
                sign, shrink = 1 if node.is_atom_convex() else -1, diags_array(1 / sizes)
                even = cp.psd_wrap(cp.Constant(sign * shrink @ args[1].value @ shrink))
                known[id(node)] = sign * node.copy([diags_array(sizes) @ args[0], even])
            else:
                is_same = all(new is old for new, old in zip(args, node.args, strict=True))
                known[id(node)] = node if is_same else node.copy(args)
        return known[id(node)]

    objective, constraints = rewritten(objective), list(map(rewritten, constraints))
    return objective, constraints + added


def _is_root(node: Any) -> bool:
    name = type(node).__name__
    if name not in _POWERS:
        return name in _MEANS
    exponent = getattr(node.p, "value", node.p)
    return bool(exponent < 1 and exponent != 0)


def _uneven_sizes(matrix: Any) -> Any:
    """The roots of a definite matrix's diagonal, if they differ widely."""
    if not matrix.is_constant() or matrix.is_complex() or matrix.ndim != 2 or matrix.parameters():
        return None
    sizes = np.sqrt(np.abs(matrix.value.diagonal()))
    used = sizes[sizes > 0]
    if (
        not len(used)
        or used.max() < _UNEVEN * used.min()
        or not (matrix.is_psd() or matrix.is_nsd())
    ):
        return None
    return np.where(sizes > 0, sizes, 1.0)
