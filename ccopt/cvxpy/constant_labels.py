"""Keeps the labels of the pandas or xarray object that a CVXPY constant is made from.

In `cp.pos(xi) @ w`, CVXPY turns `w` into a plain array before any code of ccopt runs. So importing
this module wraps `cp.Constant.__init__`, to note the labels on the constant. Nothing else changes.
"""

from functools import wraps
from typing import Any

import cvxpy as cp

from ccopt.data.labels import Axes, indexes_of

_make_constant = cp.Constant.__init__


def constant_axes(constant: cp.Constant) -> Axes:
    """The labels along each axis. Empty if it was made from an object without any."""
    return tuple(map(tuple, getattr(constant, "_ccopt_indexes", ())))


@wraps(_make_constant)
def _noting_labels(self: Any, value: Any, *args: Any, **kwargs: Any) -> None:
    _make_constant(self, value, *args, **kwargs)
    if indexes := indexes_of(value):
        self._ccopt_indexes = indexes


cp.Constant.__init__ = _noting_labels  # type: ignore[method-assign]
