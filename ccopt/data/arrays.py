"""Array types, and the conversion of users' numbers to them."""

import math
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccopt.data.errors import InputError
from ccopt.data.frames import as_labelled

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Mask = NDArray[np.bool_]

CHUNK_ENTRIES = 2**17  # A samples-by-rows block of this size stays in the processor's cache.


def as_floats(data: Any, name: str, error: type[InputError] = InputError) -> Floats:
    """`data` as a float array, without a copy where it already is one."""
    if type(data) is np.ndarray and data.dtype == float:
        return data
    data = as_labelled(data)
    try:
        array = np.ma.filled(data.astype(float), np.nan) if np.ma.isMA(data) else np.asarray(data)
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        return array.astype(float, copy=False)
    except (TypeError, ValueError) as cause:
        kinds = data.dtypes.items() if hasattr(data, "iloc") and data.ndim == 2 else ()
        others = [column for column, dtype in kinds if dtype.kind not in "biuf"]
        if isinstance(data, dict):
            raise error(
                f"{name} is a dict. Give an array, or `pandas.DataFrame(...)` of it."
            ) from None
        raise error(
            f"{name} must be a rectangular array of real numbers ({cause}). Drop text and time "
            f"columns{f' (here {others})' if others else ''}, or move them to a pandas index."
        ) from None


def as_number(value: Any, name: str) -> float:
    """`value` as a float, which may be infinite but not NaN."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, float | int | Real) or math.isnan(value):
        raise InputError(f"{name} must be a number, not {value!r}.")
    return float(value)


def median(values: Floats) -> float:
    """Of a few numbers. NumPy's own takes ten times as long."""
    ordered, count = np.sort(values), len(values)
    return float(ordered[(count - 1) // 2] + ordered[count // 2]) / 2


def chunks(count: int, width: int) -> Iterator[slice]:
    """Slices of `range(count)`, each small enough to hold at `width` numbers per item."""
    step = max(CHUNK_ENTRIES // max(width, 1), 16)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def row_keys(values: Floats) -> Floats:
    """A number for each row. Equal rows get equal ones wherever they lie, unlike from BLAS."""
    weights = np.sin(np.arange(1, values.shape[1] + 1))
    parts = (np.ascontiguousarray(values[part]) for part in chunks(*values.shape))
    return np.concatenate([np.einsum("ij,j->i", part, weights) for part in parts])
