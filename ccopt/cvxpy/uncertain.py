"""The uncertain quantity, as a leaf of CVXPY expressions."""

import itertools
import sys
from collections.abc import Callable, Iterable
from functools import cached_property
from numbers import Integral
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.index import special_index
from cvxpy.atoms.affine.wraps import Wrap

from ccopt.data.arrays import as_floats
from ccopt.data.bounds import with_bounds, with_cap
from ccopt.data.errors import InputError, ModelError, SampleError
from ccopt.data.labels import Axes, only_count, split_axes
from ccopt.data.operands import Meeting, Operand, broadcast_axes, indexed_axes, product_axes
from ccopt.data.samples import as_samples
from ccopt.frontend.errors import new_samples_error
from ccopt.frontend.samples import Sampled, own_copy

_serials = itertools.count()


def _operator(name: str, how: Meeting = "entrywise") -> Callable[[Any, Any], Any]:
    """CVXPY's operator of this name, which also matches labels and explains shapes that differ."""

    def method(self: Any, other: Any) -> Any:
        theirs = self._aligned(other, how)
        operand = cp.Expression.cast(theirs.values)
        try:
            if name.startswith("__r"):  # CVXPY's would turn it round, and Python turn it back.
                result = getattr(cp.Expression, f"__{name[3:]}")(operand, self)
            else:
                result = getattr(cp.Expression, name)(self, operand)
        except ValueError as cause:
            raise SampleError(
                f"{self._describe()}, which does not fit an operand of shape {operand.shape} "
                f"({cause}). Rows are samples: if yours are in the columns, transpose the array."
            ) from None
        if not isinstance(result, cp.Expression):
            return result
        if how == "entrywise" or not (self.ndim and operand.ndim):
            return _with_labels(result, broadcast_axes(self.axis_labels, theirs.axes, result.shape))
        sides = [self.axis_labels, theirs.axes or (None,) * operand.ndim]
        left, right = sides if how == "ours @ theirs" else sides[::-1]
        return _with_labels(result, product_axes(left, right, result.ndim))

    return method


def _with_labels(expression: Any, axes: Axes) -> Any:
    """The expression, with operators that match these labels if there are any."""
    pairs = zip(axes, expression.shape, strict=True)
    axes = tuple(axis if axis and len(axis) == length else None for axis, length in pairs)
    if not any(axis and not only_count(axis) for axis in axes):
        return expression
    return _Entries(unlabelled(expression), axes)


def unlabelled(expression: Any) -> Any:
    """What CVXPY built, without the wrapper that holds its labels."""
    return expression.args[0] if type(expression) is _Entries else expression


class _Labelled(cp.Expression):
    """The operators of an expression whose entries have labels."""

    axis_labels: Axes

    __pandas_priority__ = 5000  # Above a DataFrame's, so that pandas leaves `series - xi` to us.

    __add__ = _operator("__add__")
    __radd__ = _operator("__radd__")
    __sub__ = _operator("__sub__")
    __rsub__ = _operator("__rsub__")
    __truediv__ = _operator("__truediv__")
    __eq__ = _operator("__eq__")
    __hash__ = cp.Expression.__hash__
    __le__ = _operator("__le__")
    __ge__ = _operator("__ge__")
    __matmul__ = _operator("__matmul__", "ours @ theirs")
    __rmatmul__ = _operator("__rmatmul__", "theirs @ ours")
    __mul__ = _operator("__mul__", "ours @ theirs")  # Between arrays, CVXPY reads * as @.
    __rmul__ = _operator("__rmul__", "theirs @ ours")

    def __neg__(self) -> Any:
        return _with_labels(cp.Expression.__neg__(self), self.axis_labels)

    def __getitem__(self, key: Any) -> Any:
        part = cp.Expression.__getitem__(self, key)
        if not (part.ndim and any(self.axis_labels)):
            return part
        return _with_labels(part, indexed_axes(self.axis_labels, key, part.ndim))

    @property
    def T(self) -> Any:
        return self if self.ndim < 2 else _with_labels(cp.transpose(self), self.axis_labels[::-1])

    def _describe(self) -> str:
        return f"{self.name()} has shape {self.shape}"

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        """One opaque object, as for any expression. `sparse @ xi` relies on that.

        `frame @ xi` would end in an IndexError, and this call is all that we see of it.
        """
        if sys._getframe(1).f_globals.get("__name__", "").startswith("pandas."):
            raise InputError(
                f"{self.name()} is a CVXPY expression, which pandas cannot take. Write "
                f"`{self.name()} @ table.T`, which matches labels, or, to go by position, "
                f"`table.to_numpy() @ {self.name()}`."
            )
        boxed = np.empty((), dtype=object)
        boxed[()] = self
        return boxed

    def _aligned(self, other: Any, how: Meeting) -> Operand:
        """The other operand, in the order of this one's labels if it has labels too."""
        if isinstance(other, _Labelled) and any(other.axis_labels):
            # A slice of the whole is a plain expression, whose integer keys are always positions.
            theirs = Operand(plain := other[:], other.axis_labels)
            theirs = theirs.meeting(
                self.axis_labels, how, self.name(), f"write `{other.name()}[:]`"
            )
            return Operand(other, theirs.axes) if theirs.values is plain else theirs
        if (table := Operand.read(other)) is None:
            return Operand(other, ())
        theirs = table.meeting(self.axis_labels, how, self.name())
        return Operand(as_floats(theirs.values, f"The operand of {self.name()}"), theirs.axes)


class _Columns(_Labelled, special_index):  # type: ignore[misc]
    """Columns of an `Uncertain` that were chosen by name, and so keep their names."""

    @cached_property
    def axis_labels(self) -> Axes:  # type: ignore[override]
        whole: Any = self.args[0]
        return (tuple(whole.axis_labels[0][k] for k in self.key),)

    def name(self) -> str:
        return f"{self.args[0].name()}[{list(self.axis_labels[0] or ())}]"


class _Entries(_Labelled, Wrap):  # type: ignore[misc]
    """An expression whose entries have the labels of the `Uncertain` that it was made from."""

    def __init__(self, expression: Any, axes: Axes) -> None:
        self.axis_labels = axes
        super().__init__(expression)

    def get_data(self) -> Any:
        return [self.axis_labels]

    def name(self) -> str:
        return f"({self.args[0].name()})"


class Uncertain(Sampled, _Labelled, cp.Parameter):  # type: ignore[misc]
    """A random quantity known through samples. In expressions it has the shape of one sample.

    Args:
        samples: An array, DataFrame or Series whose first axis is the samples. It is copied.
        weights: One weight per sample. By default they are equal.
        bounds: `(lower, upper)`: what the quantity can physically be. Each is None, a number, an
            array or labelled. No distribution in a ball leaves them.
        cap: Given like a bound. The quantity is the lesser of each sample and this, and so are
            the samples that a result is validated on.
        tuned: Whether the samples were used to scale themselves, or to set other numbers in the
            model. A calibration then calls its confidence measured, and never proved.
        name: For messages and reports.
    """

    def __init__(
        self,
        samples: Any,
        *,
        weights: Any = None,
        bounds: Any = None,
        cap: Any = None,
        tuned: bool = False,
        name: str = "xi",
    ) -> None:
        self._samples = with_bounds(
            with_cap(own_copy(as_samples(samples, weights, name).marked(tuned=tuned)), cap), bounds
        )
        self.serial = next(_serials)  # Orders coordinates. CVXPY's own id changes in a deep copy.
        source = self.samples.sources[0]
        self.axis_labels = split_axes(source.columns, source.shape)
        self._columns = (source.columns or ()) if len(source.shape) == 1 else ()
        self._numeric_names = {
            int(label): k for k, label in enumerate(self._columns) if isinstance(label, Integral)
        }
        super().__init__(source.shape, name=name)

    @property
    def value(self) -> Any:
        """None. To `problem.solve()`, which would ask the user to set it, an error."""
        if sys._getframe(1).f_code is cp.Problem._solve.__code__:
            raise ModelError(
                f"CVXPY cannot solve a problem that holds the Uncertain {self.name()}. Call "
                '`ccopt.cvxpy.solve(problem)`, or solve `reformulate(problem, method="cvar")`.'
            )
        return self._value

    @value.setter
    def value(self, value: Any) -> None:
        if value is not None:
            raise new_samples_error(self.name())
        self.save_value(None)

    def __getitem__(self, key: Any) -> Any:
        """Entries by position, as in NumPy, or by the names of a DataFrame's columns."""
        positions = self._positions(key)
        try:
            if isinstance(positions, list) and any(isinstance(k, str | tuple) for k in key):
                return _Columns(self, positions)
            return super().__getitem__(positions)
        except IndexError as cause:
            raise _SampleIndexError(
                f"{self._describe()}, which has no entry {key!r} ({cause}). Rows are samples."
            ) from None

    def column(self, label: Any) -> Any:
        """The DataFrame's column of this name, even where the name is a number."""
        return super().__getitem__(self._position(label))

    def __repr__(self) -> str:
        return f"Uncertain({self.name()}, {self.samples.count} samples of shape {self.shape})"

    def _positions(self, key: Any) -> Any:
        if isinstance(key, tuple) and any(isinstance(part, str) for part in key):
            return self._position(key)
        if getattr(key, "ndim", isinstance(key, list)) == 1:
            return [self._positions(part) for part in key] if self._columns else key
        if isinstance(key, str):
            return self._position(key)
        if isinstance(key, Integral) and not isinstance(key, bool):
            self._check_unambiguous(int(key))
        return key

    def _position(self, label: Any) -> int:
        if (count := self._columns.count(label)) != 1:
            raise InputError(
                f"{self.name()} has {count or 'no'} columns named {label!r}. Its column names are "
                f"{list(self._columns)}: use one that occurs once, or a position."
            )
        return self._columns.index(label)

    def _check_unambiguous(self, key: int) -> None:
        if key in self._numeric_names and self._numeric_names[key] != key:
            error = InputError if key < self.size else _SampleIndexError
            raise error(
                f"{self.name()}[{key}] is a position, but another column is named {key}. Write "
                f"{self.name()}.column({key}) for that column, or give Uncertain `.to_numpy()`."
            )

    def _describe(self) -> str:
        whole = (self.samples.count, *self.shape)
        return f"The samples of {self.name()} have shape {whole}, so each has shape {self.shape}"


class _SampleIndexError(SampleError, IndexError):
    """Also an IndexError, because that is what ends a loop over an expression."""


def uncertains_in(item: Any) -> list[Uncertain]:
    """The uncertain quantities in an expression, a constraint or an objective."""
    return [leaf for leaf in item.parameters() if isinstance(leaf, Uncertain)]


def in_order(uncertains: Iterable[Uncertain]) -> list[Uncertain]:
    """Each once, in the order of their coordinates."""
    return sorted({id(leaf): leaf for leaf in uncertains}.values(), key=lambda leaf: leaf.serial)
