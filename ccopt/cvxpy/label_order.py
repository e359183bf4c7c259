"""Refuses labels that CVXPY's own operators and functions have paired in the wrong order."""

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.broadcast_to import broadcast_to
from cvxpy.atoms.affine.index import index
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.wraps import Wrap
from cvxpy.atoms.axis_atom import AxisAtom
from cvxpy.atoms.elementwise.elementwise import Elementwise
from cvxpy.atoms.quad_form import QuadForm

from ccopt.cvxpy.constant_labels import constant_axes
from ccopt.cvxpy.trees import describe
from ccopt.cvxpy.uncertain import uncertains_in
from ccopt.data.errors import SampleError
from ccopt.data.labels import Axes, Labels, only_count
from ccopt.data.operands import indexed_axes, product_axes
from ccopt.data.spellings import misplaced

_ENTRYWISE = (
    *(Elementwise, AddExpression, NegExpression, cp.multiply, DivExpression),
    *(broadcast_to, Wrap, cp.conj),
)


def check_order(expressions: Sequence[Any]) -> None:
    """Follow the samples' labels through these expressions, and refuse a crossing."""
    tracer = _LabelTracer()
    for expression in expressions:
        if any(_is_named(axis) for xi in uncertains_in(expression) for axis in xi.axis_labels):
            tracer.axes(expression)


class _LabelTracer:
    def __init__(self) -> None:
        self._known: dict[int, Axes] = {}

    def axes(self, node: Any) -> Axes:
        """The labels along each axis of a node."""
        if id(node) not in self._known:
            inner = list(map(self.axes, node.args))
            found = getattr(node, "axis_labels", None) or self._derived(node, inner)
            self._known[id(node)] = found or (None,) * node.ndim
        return self._known[id(node)]

    def _derived(self, node: Any, inner: list[Axes]) -> Axes:
        if type(node) is cp.Constant:
            return constant_axes(node)
        if not any(map(any, inner)):
            return ()
        args, first = node.args, inner[0]
        if isinstance(node, _ENTRYWISE):
            return _entrywise(node, inner)
        if isinstance(node, MulExpression | QuadForm) and all(inner):
            _check(node, args, first[-1], inner[1][-min(len(inner[1]), 2)])
            return product_axes(first, inner[1], node.ndim)
        if isinstance(node, cp.transpose):
            return tuple(first[k] for k in node.axes) if node.axes else first[::-1]
        if isinstance(node, index):
            return indexed_axes(first, node.get_data()[1], node.ndim)
        if isinstance(node, AxisAtom | cp.reshape) and node.shape == args[0].shape:
            return first
        if isinstance(node, AxisAtom) and node.axis is not None:
            gone = np.atleast_1d(node.axis) % len(first)
            if node.keepdims:
                return tuple(None if k in gone else axis for k, axis in enumerate(first))
            return tuple(axis for k, axis in enumerate(first) if k not in gone)
        return ()


def _entrywise(node: Any, inner: list[Axes]) -> Axes:
    """Along each axis, the first labels of an uncertain argument, or else of another."""
    labelled = [(arg, axes) for arg, axes in zip(node.args, inner, strict=True) if any(axes)]
    leaders: dict[int, tuple[Any, Labels]] = {}
    for arg, axes in sorted(labelled, key=lambda pair: not uncertains_in(pair[0])):
        for k, axis in enumerate(axes, node.ndim - len(axes)):
            if axis and len(axis) == node.shape[k] and _is_named(axis):
                leader, labels = leaders.setdefault(k, (arg, axis))
                _check(node, (leader, arg), labels, axis)
    return tuple(leaders[k][1] if k in leaders else None for k in range(node.ndim))


def _is_named(axis: Labels | None) -> bool:
    return bool(axis) and not only_count(axis)


def _check(node: Any, sides: Sequence[Any], ours: Labels | None, theirs: Labels | None) -> None:
    if ours == theirs or not (_is_named(ours) and _is_named(theirs)):
        return
    # Columns that were picked from one quantity are in the order that was asked for.
    one, other = ({id(xi) for xi in uncertains_in(side)} for side in sides)
    if one != other and (cause := misplaced(ours, theirs)):
        raise SampleError(
            f"CVXPY pairs the operands of {describe(node)} by position, but their labels are in "
            f"different orders: {cause}. Put them in one order first, as in `w[samples.columns]`. "
            "To go by position, write `w.to_numpy()`, or `xi[:]` for an Uncertain."
        )
