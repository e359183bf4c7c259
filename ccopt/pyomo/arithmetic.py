"""Arithmetic on a whole `Uncertain`, and on what comes of it, with operands matched by label."""

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from pyomo.core import quicksum
from pyomo.core.base.indexed_component import IndexedComponent
from pyomo.core.expr.ndarray import NumericNDArray

from ccopt.data.errors import ModelError
from ccopt.data.labels import Axes, Labels, axes_of, match, only_count
from ccopt.data.operands import BY_POSITION, Meeting, Operand, broadcast_axes, product_axes

_COMPARISONS = (np.less_equal, np.greater_equal, np.equal)


def _operator(ufunc: Any, is_reflected: bool = False) -> Callable[["Arithmetic", Any], Any]:
    return lambda self, other: self._apply(ufunc, other, is_reflected)


class Arithmetic:
    """The operators of a labelled array of Pyomo expressions."""

    __pandas_priority__ = 5000  # Above a DataFrame's, so that pandas leaves `series * xi` to us.

    _is_keyed = False  # Whether results are looked up by label, as a labelled operand's would be.

    __add__, __radd__ = _operator(np.add), _operator(np.add, True)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, True)
    __mul__, __rmul__ = _operator(np.multiply), _operator(np.multiply, True)
    __truediv__ = _operator(np.true_divide)
    __matmul__, __rmatmul__ = _operator(np.matmul), _operator(np.matmul, True)
    __le__, __ge__ = _operator(np.less_equal), _operator(np.greater_equal)

    def __neg__(self) -> Any:
        return self._apply(np.multiply, -1, False)

    def __abs__(self) -> Any:
        ours = self._operand()
        return Entries(Operand(np.abs(ours.values), ours.axes), self._labels(), self._is_keyed)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        self._check_caller(sys._getframe(1))
        if method == "__call__" and len(inputs) == 2 and not options:
            is_reflected = inputs[0] is not self
            return self._apply(ufunc, inputs[not is_reflected], is_reflected)
        plain = [_read(part)[0].values if part is self else part for part in inputs]
        return _plain(getattr(ufunc, method)(*plain, **options))

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        """NumPy's functions go by position. Its products are made to match labels as `@` does."""
        self._check_caller(sys._getframe(1))
        given = (*args, *options.values())
        others = [a for a in given if a is not self and (isinstance(a, Arithmetic) or axes_of(a))]
        for other in others if function not in (np.outer, np.kron) else ():
            ours, theirs = self._operand(), _read(other)[0]
            ranks = {ours.values.ndim, theirs.values.ndim}
            is_inner = function in (np.inner, np.vdot) and ranks == {1}
            if len(given) == 2 and (is_inner or (function is np.dot and ranks <= {1, 2})):
                return self._apply(np.matmul, other, given[0] is not self)
            for mine, yours in itertools.product(ours.axes, theirs.axes):
                if mine and yours and mine != yours and _share_names(mine, yours):
                    raise ModelError(
                        f"np.{function.__name__} would take {self._title()} by position, whatever "
                        f"its labels. Use `*` or `@`, which match them, or {BY_POSITION}."
                    )
        return function._implementation(*args, **options)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return self._for_caller(sys._getframe(1))

    def _operand(self) -> Operand:
        raise NotImplementedError

    def _labels(self) -> Labels | None:
        """One label per entry, in C order."""
        raise NotImplementedError

    def _title(self) -> str:
        return "an array of expressions"

    def _misfit(self) -> str:
        """The remedy for an operand of the wrong shape."""
        return "Give operands whose shapes fit."

    def _check_caller(self, frame: Any) -> None:
        """A labelled library that unwraps this array would drop its own labels on the way."""
        library = frame.f_globals.get("__name__", "").partition(".")[0]
        if library in ("xarray", "polars"):
            raise ModelError(
                f"{library} cannot match its labels to those of {self._title()}. Put its operand "
                "on the right, or convert it with `.to_pandas()`."
            )

    def _apply(self, ufunc: Any, other: Any, is_reflected: bool) -> Any:
        how: Meeting = "entrywise"
        if ufunc is np.matmul:
            how = "theirs @ ours" if is_reflected else "ours @ theirs"
        ours, (theirs, is_keyed) = self._operand(), _read(other)
        theirs = self._folded(theirs, how).meeting(ours.axes, how, self._title())
        left, right = (theirs, ours) if is_reflected else (ours, theirs)
        shapes = left.values.shape, right.values.shape
        if not _fit(*shapes, how):
            verb = "compare" if ufunc in _COMPARISONS else "combine"
            raise ModelError(
                f"Cannot {'multiply' if ufunc is np.matmul else verb} shapes {shapes[0]} and "
                f"{shapes[1]}. {self._misfit()}"
            )
        if ufunc is np.matmul and left.values.ndim == right.values.ndim == 1:
            pairs = zip(left.values.tolist(), right.values.tolist(), strict=True)
            return quicksum(a * b for a, b in pairs)
        values = ufunc(left.values, right.values, dtype=object)
        if ufunc is np.matmul:
            axes = product_axes(left.axes, right.axes, values.ndim)
        else:
            axes = broadcast_axes(ours.axes, theirs.axes, values.shape)
        is_whole = values.shape == ours.values.shape and ufunc is not np.matmul
        is_keyed = is_keyed or self._is_keyed
        is_direct = isinstance(self, ComponentArithmetic) and not is_reflected
        is_ours = is_whole and (axes == ours.axes or (is_direct and ufunc in _COMPARISONS))
        labels = self._labels() if is_ours else _flat_labels(axes)
        if ufunc in _COMPARISONS:
            if (is_keyed or is_direct) and labels and len(set(labels)) == len(labels):
                return dict(zip(labels, values.flat, strict=True))
            return values
        if values.size == 1 and not (is_whole or is_keyed):  # As Pyomo's own arrays do.
            return values.flat[0]
        return Entries(Operand(values, axes), labels, is_keyed)

    def _folded(self, theirs: Operand, how: Meeting) -> Operand:
        """A flat operand with an entry for each of ours, in our shape."""
        ours, labels = self._operand(), self._labels()
        shape = ours.values.shape
        if len(shape) < 2 or theirs.values.shape != (ours.values.size,):
            return theirs
        is_shared = bool(set(labels or ()) & set(theirs.axes[0] or ()))
        if not is_shared and (how != "entrywise" or ours.values.size == shape[-1]):
            return theirs
        sides = (f"The labels of {self._title()}", "those of its operand")
        order = match(labels, theirs.axes[0], sides, remedy=BY_POSITION)
        values = theirs.values if order is None else theirs.values[order]
        return Operand(values.reshape(shape), ours.axes)

    def _for_caller(self, frame: Any) -> Any:
        """The entries for `np.asarray`. In `table @ xi`, that call is all that we see of pandas."""
        self._check_caller(frame)
        ours = self._operand()
        if not frame.f_globals.get("__name__", "").startswith("pandas."):
            return ours.values
        if frame.f_code.co_name != "dot":
            if all(axis is None or only_count(axis) for axis in ours.axes):
                return ours.values
            raise ModelError(
                f"pandas would take {self._title()} by position, whatever its labels. Use an "
                "operator such as `*` or `@`, which matches them, or pass `np.asarray(...)` of it."
            )
        table = _read(frame.f_locals["self"])[0]
        return ours.meeting(table.axes, "ours @ theirs", "the table").values


class ComponentArithmetic(Arithmetic):
    """For an indexed component, whose labels are its indices."""

    _data: dict[Any, Any]
    name: Any

    def _shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    def _operand(self) -> Operand:
        entries = np.fromiter(self._data.values(), dtype=object, count=len(self._data))
        return Operand.labelled(entries.reshape(self._shape()), self._labels())

    def _labels(self) -> Labels:
        return tuple(self._data)

    def _title(self) -> str:
        return str(self.name)


class Entries(Arithmetic):
    """An array of expressions that remembers its labels. Its slices and methods drop them.

    It is no subclass of NumPy's array, since pandas would read one by position, unseen.
    """

    __pow__, __eq__ = _operator(np.power), _operator(np.equal)  # type: ignore[assignment]

    def __init__(self, operand: Operand, labels: Labels | None, is_keyed: bool) -> None:
        self._array, self._flat_labels, self._is_keyed = operand, labels, is_keyed
        self._places = {label: k for k, label in enumerate(labels or ())} if is_keyed else {}

    def __getitem__(self, key: Any) -> Any:
        values = self._array.values
        if self._places and not isinstance(key, slice | list | np.ndarray):
            with contextlib.suppress(TypeError):  # A tuple of slices has no hash.
                if key in self._places or values.ndim == 1:
                    return values.flat[self._places[key]]
        return _plain(values[key])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name == "sum":
            return lambda *args, **options: _plain(self._array.values.sum(*args, **options))
        return getattr(_plain(self._array.values), name)

    def __len__(self) -> int:
        return len(self._array.values)

    def __iter__(self) -> Iterator[Any]:
        return map(_plain, self._array.values)

    def __repr__(self) -> str:
        return repr(self._array.values)

    def _operand(self) -> Operand:
        return self._array

    def _labels(self) -> Labels | None:
        return self._flat_labels


def _plain(result: Any) -> Any:
    """An array as Pyomo's kind, whose comparisons give inequalities."""
    return result.view(NumericNDArray) if isinstance(result, np.ndarray) else result


def _share_names(ours: Labels, theirs: Labels) -> bool:
    return not (set(ours).isdisjoint(theirs) or (only_count(ours) and only_count(theirs)))


def _flat_labels(axes: Axes) -> Labels | None:
    known = [axis for axis in axes if axis is not None]
    if len(known) < len(axes):
        return None
    return known[0] if len(known) == 1 else tuple(itertools.product(*known))


def _read(other: Any) -> tuple[Operand, bool]:
    """Any operand, and whether its entries are looked up by label."""
    if isinstance(other, Arithmetic):
        return other._operand(), other._is_keyed
    if isinstance(other, IndexedComponent) and other.is_indexed():
        return Operand.keyed(other), True
    if (operand := Operand.read(other)) is not None:
        return operand, True
    values = np.asarray(other)
    return Operand(values, (None,) * values.ndim), False


def _fit(left: tuple[int, ...], right: tuple[int, ...], how: Meeting) -> bool:
    if how != "entrywise":
        return bool(left and right) and left[-1] == right[-2:][0]
    return all(a == b or 1 in (a, b) for a, b in zip(left[::-1], right[::-1], strict=False))
