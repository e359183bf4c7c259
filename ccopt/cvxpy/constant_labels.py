"""Finds the labels of the pandas object that a CVXPY constant was made from.

CVXPY drops them before ccopt is called, but keeps a read-only view of the object's floats. So the
object with the same memory has the labels, if the user still holds it. It is looked for among the
callers' variables: a search of the heap is too slow, and a hook in `cp.Constant` would change
CVXPY for all its users, and miss the constants that were made before ccopt was imported.
"""

import inspect
import sys
from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from ccopt.data.labels import Axes, axes_of


class ConstantLabels:
    """Reads the callers' variables at most once, so it serves one check."""

    def axes(self, value: Any) -> Axes:
        """The labels along each axis of a constant's value. Empty unless its owner is certain."""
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
        """The Series and DataFrames in the callers' variables."""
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
