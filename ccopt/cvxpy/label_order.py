"""Refuses labels that CVXPY's own operators and functions have paired in the wrong order."""

import inspect
import sys
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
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

from ccopt.cvxpy.reader import describe
from ccopt.cvxpy.uncertain import uncertains_in
from ccopt.data.errors import SampleError
from ccopt.data.labels import Axes, Labels, axes_of, only_count
from ccopt.data.operands import indexed_axes, product_axes
from ccopt.data.spellings import misplaced

_ENTRYWISE = (
    *(Elementwise, AddExpression, NegExpression, cp.multiply, DivExpression),
    *(broadcast_to, Wrap, cp.conj),
)


def check_order(expressions: Sequence[Any]) -> None:
    """Follow the samples' labels through these expressions, and refuse a crossing."""
    walk = _Walk()
    for expression in expressions:
        if any(_is_named(axis) for xi in uncertains_in(expression) for axis in xi.axis_labels):
            walk.axes(expression)


class _Walk:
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
            return self._of_constant(node.value)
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

    def _of_constant(self, value: Any) -> Axes:
        """CVXPY drops a pandas object's labels, but keeps a read-only view of its floats.

        So the object that has the same memory has the labels, if the user still holds it.
        """
        is_view = isinstance(value, np.ndarray) and value.ndim and not value.flags.writeable
        if not (is_view and _copies_arrays()):
            return ()
        owners = {
            axes_of(part)
            for table in self._tables
            for part in _parts(table, value.shape)
            if np.asarray(part).__array_interface__ == value.__array_interface__
        }
        return owners.pop() if len(owners) == 1 else ()

    @cached_property
    def _tables(self) -> list[Any]:
        """The Series and DataFrames in the callers' variables. A search of the heap is too slow."""
        if (pandas := sys.modules.get("pandas")) is None:
            return []
        scopes: dict[int, Any] = {}
        frame = inspect.currentframe()
        while frame and (frame := frame.f_back):
            if frame.f_globals is not globals():
                scopes |= {id(scope): scope for scope in (frame.f_locals, frame.f_globals)}
        kinds = (pandas.Series, pandas.DataFrame)
        values = (value for scope in scopes.values() for value in list(scope.values()))
        return list({id(value): value for value in values if type(value) in kinds}.values())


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


def _parts(table: Any, shape: tuple[int, ...]) -> Iterator[Any]:
    """What has this shape among a table itself, its transpose and its columns."""
    if table.shape == shape:
        yield table
    if table.ndim == 2 and table.shape[::-1] == shape:
        yield table.T
    if table.ndim == 2 and table.shape[:1] == shape:
        yield from (column for _, column in table.items())


@cache
def _copies_arrays() -> bool:
    """Whether `w.to_numpy()`, which asks for position, can be told from `w`."""
    array = np.zeros(1)
    return not np.shares_memory(cp.Constant(array).value, array)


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
