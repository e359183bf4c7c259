"""Decision rules, and the equalities that they keep for every outcome."""

import math
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.data.errors import ModelError
from ccopt.data.samples import Samples
from ccopt.data.support import Support
from ccopt.data.tolerances import ROUNDING_TOL
from ccopt.program.rows import UncertainRows


def check_shape(shape: Any) -> tuple[int, ...]:
    lengths = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if not all(isinstance(length, Integral) and int(length) > 0 for length in lengths):
        raise ModelError(
            f"The shape of a DecisionRule is {shape!r:.80}, but must be a positive whole number, "
            "or a tuple of them. Give `lags` and `depends` by name."
        )
    return tuple(map(int, lengths))


def free_gains(
    shape: tuple[int, ...], seen: tuple[int, ...], lags: Any, depends: Any
) -> tuple[Ints, Ints]:
    """The rule's entry and the uncertainty's coordinate for each free gain, sorted in C order."""
    size, dimension = math.prod(shape), math.prod(seen)
    mask = None if depends is None else _checked_mask(depends, shape, seen).reshape(size, dimension)
    if lags is None:
        entries, coordinates = (
            np.ones((size, dimension), bool) if mask is None else mask
        ).nonzero()
        return entries, coordinates
    steps = _checked_lags(lags, shape, seen)
    per_step, width = size // shape[0], dimension // seen[0]
    sources = (np.arange(size) // per_step)[:, None] - steps[::-1]
    entries, which = ((sources >= 0) & (sources < seen[0])).nonzero()
    coordinates = (sources[entries, which, None] * width + np.arange(width)).ravel()
    entries = entries.repeat(width)
    kept = slice(None) if mask is None else mask[entries, coordinates]
    return entries[kept], coordinates[kept]


def _checked_mask(depends: Any, shape: tuple[int, ...], seen: tuple[int, ...]) -> Mask:
    given = np.asarray(depends.toarray() if sparse.issparse(depends) else depends)
    if given.shape != shape + seen or not (given.dtype == bool or np.isin(given, (0, 1)).all()):
        raise ModelError(
            f"depends has shape {given.shape} and type {given.dtype}, but must be a Boolean "
            f"mask of shape {shape + seen}: the rule's {shape}, then the uncertainty's {seen}. "
            "An entry is True where that decision may answer that coordinate."
        )
    return given.astype(bool, copy=False)


def _checked_lags(lags: Any, shape: tuple[int, ...], seen: tuple[int, ...]) -> Ints:
    steps = list(lags) if isinstance(lags, Iterable) else None
    if steps is None or not all(isinstance(lag, Integral) and int(lag) >= 0 for lag in steps):
        raise ModelError(
            f"lags is {lags!r:.80}, but must list whole numbers of at least 0. Write range(3) for "
            "this step and the two before, or [1] for the last one alone."
        )
    if not (shape and seen):
        raise ModelError(
            f"With lags, the first axes of the rule and of the uncertainty are time, but their "
            f"shapes are {shape} and {seen}. Give both that axis, or use `depends`."
        )
    return np.unique(np.array(steps, dtype=np.intp))


def fixed_coordinates(*parts: Samples) -> Floats:
    """The value of each coordinate whose bounds are equal, and NaN for the others."""
    boxes = [part.support or Support.everything(part.dimension) for part in parts]
    return np.concatenate([np.where(box.lower < box.upper, np.nan, box.lower) for box in boxes])


def matched_coefficients(
    rows: UncertainRows, *parts: Samples
) -> tuple[sparse.csr_array, Floats, Ints]:
    """`matrix @ x + offset == 0` iff `a_k(x) @ ξ == b_k(x)` for every outcome; and each one's k.

    The first equalities, one per row, are those of the constants. A coordinate whose bounds are
    equal is a constant too. The `parts` need not be observed together.
    """
    count, fixed = len(rows.fixed), fixed_coordinates(*parts)
    if not (free := np.isnan(fixed)).all():
        rows = rows.about(np.where(free, 0.0, fixed))
    matrix, offset = rows.coefficients()
    noise = ROUNDING_TOL * rows.reference.max(axis=1)  # What no decision matches may be rounding.
    is_used = (np.diff(matrix.indptr) > 0) | (np.abs(offset) > noise.repeat(len(free)))
    kept = np.flatnonzero(is_used & np.tile(free, count))
    if len(unmatched := kept[np.diff(matrix.indptr)[kept] == 0]):
        row, coordinate = divmod(int(unmatched[0]), len(free))
        label = [label for part in parts for label in part.labels][coordinate]
        raise ModelError(
            f"{rows.names[row]} cannot hold for every outcome: no decision in it answers {label}. "
            "Write a state, such as a stock, as an expression of what moves it. For a response, "
            "add a DecisionRule, or let one see it through its `lags` and `depends`. If it need "
            "only hold mostly, write inequalities in a ChanceConstraint."
        )
    return (
        sparse.vstack([-rows.rhs_matrix, matrix[kept]], format="csr"),
        np.concatenate([-rows.rhs_offset, offset[kept]]),
        np.concatenate([np.arange(count), kept // len(free)]),
    )
