"""Reads a small linear program with the reader of the chance rows, without CVXPY's compiler.

That compiler takes over a millisecond on any problem, which is as long as a small solve. The rows
and columns come in its order, so that no answer depends on which of the two read the problem.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.imag import imag
from cvxpy.atoms.affine.trace import Trace
from cvxpy.constraints import Equality, Inequality, NonNeg, Zero
from cvxpy.reductions.solution import Solution
from scipy.sparse import csr_array, issparse

from ccopt.cvxpy import forms
from ccopt.cvxpy.atoms import is_known_linear
from ccopt.cvxpy.forms import Forms
from ccopt.cvxpy.readings import places_of
from ccopt.cvxpy.trees import nodes_in
from ccopt.cvxpy.walk import NotAffineError, Walk
from ccopt.data.arrays import Floats, Ints
from ccopt.program import csr
from ccopt.program.affine import totals
from ccopt.program.host import Host
from ccopt.program.program import Duals

# Beyond these, the compiler's fixed cost is a small part of its time.
_MOST_NODES = 300
_MOST_ENTRIES = 30_000  # In all the nodes together.

_FREE = (-np.inf, np.inf)
_EQUALITIES = (Equality, Zero)
_ROWS = (*_EQUALITIES, Inequality, NonNeg)
# The compiler gives `cumsum` columns of its own, and the reader is slow on the other two.
_LEFT_TO_CVXPY = (cp.cumsum, Trace, imag)


@dataclass(frozen=True, eq=False)
class LinearHost:
    host: Host
    entries: csr_array  # The marked variables, each in Fortran order, are `entries @ x`.
    _columns: dict[Any, Ints]  # Of each variable.
    _rows: dict[Any, Ints]  # Of each constraint.

    def solution(self, x: Floats, duals: Duals | None = None) -> Any:
        """A decision as a CVXPY solution: values and duals by the ids of the user's objects."""
        values = {v.id: v.project(_part(x, own, v)) for v, own in self._columns.items()}
        prices: dict[int, Any] = {}
        if duals is not None:
            for row, own in self._rows.items():
                price = 0.0 - _part(duals.rows, own, row)
                prices[row.id] = price if row.shape else float(price)
        return Solution(cp.OPTIMAL, 0.0, values, prices, {})


def read_linear_host(
    objective: Any, constraints: Sequence[Any], marked: Sequence[Any]
) -> LinearHost | None:
    """None unless the problem is small, continuous, linear, finite and without parameters."""
    if not marked or not all(type(row) in _ROWS for row in constraints):
        return None
    expressions = [objective.expr, *(row.expr for row in constraints), *marked]
    if not _is_readable(expressions) or len({row.id for row in constraints}) < len(constraints):
        return None
    walk = Walk()
    try:
        with np.errstate(all="ignore"):
            cost, *parts = (walk.form(expression)[0] for expression in expressions)
    except NotAffineError:
        return None
    excesses = {
        row: _in_fortran_order(-form if type(row) is NonNeg else form, row.shape)
        for row, form in zip(constraints, parts, strict=False)
    }
    ordered = sorted(constraints, key=lambda row: type(row) not in _EQUALITIES)
    cost = -cost if isinstance(objective, cp.Maximize) else cost
    matrix, offsets = _affine(forms.stack([cost, *map(excesses.__getitem__, ordered)]), walk)
    if not (np.isfinite(matrix.data).all() and np.isfinite(offsets).all()):
        return None
    variables, width, limits = walk.decisions.leaves, matrix.shape[1], 0.0 - offsets[1:]
    equalities = sum(row.size for row in ordered if type(row) in _EQUALITIES)
    priced = slice(matrix.indptr[1])
    host = Host(
        totals(matrix.indices[priced], matrix.data[priced], width),
        *_bounds(variables),
        np.zeros(width, dtype=bool),
        matrix=csr.rows_between(matrix, 1, len(offsets)),
        row_lower=np.where(np.arange(len(limits)) < equalities, limits, -np.inf),
        row_upper=limits,
        offset=float(offsets[0]),
    )
    columns = places_of(variables)
    entries = csr.selection(np.concatenate([columns[variable] for variable in marked]), width)
    return LinearHost(host, entries, columns, places_of(ordered))


def _is_readable(expressions: Sequence[Any]) -> bool:
    nodes = list(islice(nodes_in(expressions), _MOST_NODES + 1))
    if len(nodes) > _MOST_NODES or not all(map(_is_plain, nodes)):
        return False
    sizes = [node.size for node in nodes]
    return min(sizes) > 0 and sum(sizes) <= _MOST_ENTRIES


def _is_plain(node: Any) -> bool:
    """Whether it is a linear atom, a real constant, or a variable with at most numeric bounds."""
    if type(node) is cp.Constant:
        return not np.iscomplexobj(node.value)
    if type(node) is not cp.Variable:
        return is_known_linear(node) and type(node) not in _LEFT_TO_CVXPY
    if node.bounds is not node.attributes["bounds"]:  # Assigned later, which CVXPY half honours.
        return False
    given = {key for key, on in node.attributes.items() if on is not None and on is not False}
    return given <= {"nonneg", "nonpos", "bounds"} and not any(
        isinstance(side, cp.Expression) or issparse(side) for side in node.bounds or ()
    )


def _in_fortran_order(form: Forms, shape: tuple[int, ...]) -> Forms:
    if len(shape) < 2:
        return form
    return forms.apply(Forms.of_symbols(np.arange(form.size).reshape(shape).ravel("F")), form)


def _affine(form: Forms, walk: Walk) -> tuple[csr_array, Floats]:
    """The rows as `matrix @ x + offsets`, where x is the variables' entries."""
    rows, varying = form.rows, form.symbols != 0
    matrix = walk.decisions.coefficients(form.only(varying))
    matrix.eliminate_zeros()
    return matrix, totals(rows[~varying], form.values[~varying], form.size)


def _bounds(variables: Sequence[Any]) -> tuple[Floats, Floats]:
    lowers, uppers = [], []
    for variable in variables:
        lower, upper = (np.full(variable.shape, side, float) for side in variable.bounds or _FREE)
        lowers.append((np.maximum(lower, 0) if variable.attributes["nonneg"] else lower).ravel("F"))
        uppers.append((np.minimum(upper, 0) if variable.attributes["nonpos"] else upper).ravel("F"))
    return np.concatenate(lowers), np.concatenate(uppers)


def _part(values: Floats, places: Ints, owner: Any) -> Floats:
    return values[places].reshape(owner.shape, order="F")
