"""The uncertain quantity, as a leaf of CVXPY expressions."""

import itertools
import sys
from collections.abc import Callable
from numbers import Integral
from typing import Any

import cvxpy as cp
import numpy as np

from ccopt.data.errors import InputError, SampleError
from ccopt.program.assembly import own_samples

_serials = itertools.count()


def _explaining_shapes(name: str) -> Callable[["Uncertain", Any], Any]:
    """CVXPY's operator of this name, with a better message where the shapes do not fit."""

    def method(self: "Uncertain", other: Any) -> Any:
        operand = cp.Expression.cast(other)
        try:
            return getattr(cp.Parameter, name)(self, operand)
        except ValueError as cause:
            raise SampleError(
                f"{self._describe()}, which does not fit an operand of shape {operand.shape} "
                f"({cause}). Rows are samples: if yours are in the columns, transpose the array."
            ) from None

    return method


class Uncertain(cp.Parameter):
    """A random quantity known through samples. In expressions it has the shape of one sample.

    Args:
        samples: An array, DataFrame or Series whose first axis is the samples. It is copied.
        weights: One weight per sample. By default they are equal.
        name: For messages and reports.
    """

    __pandas_priority__ = 5000  # Above a DataFrame's, so that pandas leaves `series - xi` to us.

    __add__ = _explaining_shapes("__add__")
    __radd__ = _explaining_shapes("__radd__")
    __sub__ = _explaining_shapes("__sub__")
    __rsub__ = _explaining_shapes("__rsub__")
    __matmul__ = _explaining_shapes("__matmul__")
    __rmatmul__ = _explaining_shapes("__rmatmul__")
    __le__ = _explaining_shapes("__le__")
    __ge__ = _explaining_shapes("__ge__")

    def __init__(self, samples: Any, *, weights: Any = None, name: str = "xi") -> None:
        self.samples = own_samples(samples, weights, name)
        self.serial = next(_serials)  # Orders coordinates. CVXPY's own id changes in a deep copy.
        self._columns = self.samples.sources[0].columns or ()
        self._numeric_names = {
            int(label): k for k, label in enumerate(self._columns) if isinstance(label, Integral)
        }
        super().__init__(self.samples.sources[0].shape, name=name)

    def __getitem__(self, key: Any) -> Any:
        """Entries by position, as in NumPy, or by the names of a DataFrame's columns."""
        positions = self._positions(key)
        try:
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

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        """One opaque object, as for any expression. `sparse @ xi` relies on that.

        `frame @ xi` would end in an IndexError, and this call is all that we see of it.
        """
        if sys._getframe(1).f_globals.get("__name__", "").startswith("pandas."):
            raise InputError(
                f"{self.name()} is a CVXPY expression, which pandas cannot take. Convert the "
                f"table first, as in `table.to_numpy() @ {self.name()}`."
            )
        boxed = np.empty((), dtype=object)
        boxed[()] = self
        return boxed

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
