"""The bounds of an `Uncertain`, which may be keyed by its index and hold parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pyomo.core.base.indexed_component import IndexedComponent

from ccopt.data.bounds import check_pair
from ccopt.data.errors import InputError
from ccopt.data.parameters import is_parameter, present_value


def has_parameters(bounds: Any) -> bool:
    """Whether they can change, and so are to be read at each use."""
    if isinstance(bounds, IndexedComponent):
        return bool(getattr(bounds, "mutable", True))
    if isinstance(bounds, Mapping):
        return any(map(has_parameters, bounds.values()))
    if isinstance(bounds, list | tuple):
        return any(map(has_parameters, bounds))
    return is_parameter(bounds)


def present_bounds(bounds: Any, positions: Mapping[Any, int]) -> tuple[Any, Any]:
    """Both sides without Pyomo's objects. `positions` has the column of each index."""
    lower, upper = check_pair(bounds, "bounds")
    if list(positions.values()) != sorted(positions.values()) and any(map(_is_plain, bounds)):
        raise InputError(
            "bounds has a plain array, but the index and the samples' columns are in different "
            "orders. Give a dict, a Series or a Param, by index."
        )
    return _side(lower, positions), _side(upper, positions)


def _is_plain(side: Any) -> bool:
    return isinstance(side, list | tuple) or (isinstance(side, np.ndarray) and side.size > 1)


def _side(side: Any, positions: Mapping[Any, int]) -> Any:
    if isinstance(side, IndexedComponent) and side.is_indexed():
        side = {index: side[index] for index in side}
    if isinstance(side, list | tuple):
        return [_side(entry, {}) for entry in side]
    if not hasattr(side, "items"):
        return present_value(side, "A bound")
    if isinstance(side, Mapping):
        side = dict(zip(side, _side(list(side.values()), {}), strict=True))
    is_flat = getattr(side, "ndim", 1) == 1
    if is_flat and all(index in side for index in positions):
        return [side[index] for index in sorted(positions, key=positions.__getitem__)]
    if isinstance(side, Mapping) and any(index in side for index in positions):
        missing = next(index for index in positions if index not in side)
        raise InputError(
            f"bounds has no entry for the index {missing!r}. Give one per index, with None or "
            "±inf where there is no bound."
        )
    return side
