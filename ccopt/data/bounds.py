"""Bounds as users give them, and samples held within a support."""

from dataclasses import replace
from typing import Any

import numpy as np

from ccopt.data.arrays import Floats, as_floats
from ccopt.data.errors import InputError, SampleError
from ccopt.data.labels import LabelledNumbers, match, only_count, split_axes
from ccopt.data.operands import Operand
from ccopt.data.samples import Samples
from ccopt.data.support import Support
from ccopt.data.tolerances import ROUNDING_TOL, SUPPORT_TOL

_BY_POSITION = "give a plain array in the order of the coordinates"


def check_pair(bounds: Any, name: str) -> tuple[Any, Any]:
    if not (isinstance(bounds, tuple | list) and len(bounds) == 2):
        raise InputError(
            f"{name} is {bounds!r:.80}, but must be a pair (lower, upper). Write None for a side "
            "that has no bound."
        )
    return bounds[0], bounds[1]


def box_of(bounds: Any, samples: Samples, name: str) -> Support:
    """From a pair, each side of which is None, a number, an array or labelled."""
    lower, upper = check_pair(bounds, name)
    return Support.box(
        _side(lower, -np.inf, samples, f"the lower side of {name}"),
        _side(upper, np.inf, samples, f"the upper side of {name}"),
    )


def refuse_support(ball: Any, cause: str, remedy: str) -> None:
    """For what cannot honour a ball's support."""
    if ball is not None and ball.support not in (None, (None, None)):
        raise InputError(f"The ball has a support, but {cause}. {remedy}")


def with_bounds(samples: Samples, bounds: Any) -> Samples:
    """The samples with these bounds in place of any others. None stands for no bounds."""
    free = replace(samples, support=None)
    return free if bounds is None else within(free, box_of(bounds, samples, "bounds"))


def with_cap(samples: Samples, cap: Any) -> Samples:
    """The samples of one quantity, which are cut off at `cap` now and whenever new ones come."""
    if cap is None:
        return samples
    if (levels := _side(cap, np.inf, samples, "cap")).min() == -np.inf:
        raise InputError("cap holds -inf. Give numbers, and None or inf where there is no cap.")
    source = replace(samples.sources[0], cap=tuple(levels.tolist()))
    return replace(samples, sources=(source,)).capped()


def within(samples: Samples, support: Support | None) -> Samples:
    """The samples, with this support besides their own. Rounding past a bound is taken back."""
    if support is None or support.is_everything:
        return samples
    support = support if samples.support is None else support & samples.support
    # The two bounds of a pinned coordinate may cross by rounding.
    is_pinned = np.isclose(support.lower, support.upper, rtol=ROUNDING_TOL, atol=0)
    support = replace(support, lower=np.where(is_pinned, support.upper, support.lower))
    _check_not_empty(support, samples)
    values, (centre, half_width) = samples.values, samples.box
    sizes = np.abs(centre) + half_width
    if (values.min(axis=0) < support.lower).any() or (values.max(axis=0) > support.upper).any():
        values = np.clip(values, support.lower, support.upper)
        if len(outside := np.argwhere(np.abs(values - samples.values) > SUPPORT_TOL * sizes)):
            row, column = outside[0]
            raise SampleError(
                f"{_sample(samples, row)} has {samples.labels[column]} = "
                f"{samples.values[row, column]:.10g}, outside its bounds {support.lower[column]:g} "
                f"and {support.upper[column]:g}{_others(outside)}. Bounds are what is physically "
                "possible: widen them, or clip the samples to them."
            )
    if not support.is_box:
        excess = values @ support.matrix.T - support.limits
        if len(outside := np.argwhere(excess > SUPPORT_TOL * (np.abs(support.matrix) @ sizes))):
            _check_not_empty(support, samples, thorough=True)
            raise SampleError(
                f"{_sample(samples, outside[0, 0])} breaks a row of the support by "
                f"{excess[tuple(outside[0])]:.3g}{_others(outside)}. The support is what is "
                "physically possible: widen it, or drop those samples."
            )
    return replace(samples, values=values, support=support)


def _sample(samples: Samples, row: int) -> str:
    if samples.index is None or only_count(samples.index):
        return f"Sample {row} (counting from 0)"
    return f"The sample at {samples.index.name or 'index'} {samples.index[row]}"


def _others(outside: Any) -> str:
    count = len(np.unique(outside[:, 0])) - 1
    return f"; so {'is 1 other' if count == 1 else f'are {count} others'}" if count else ""


def _check_not_empty(support: Support, samples: Samples, *, thorough: bool = False) -> None:
    lower, upper = support.lower, support.upper
    if len(empty := np.flatnonzero((lower > upper) | (lower == np.inf) | (upper == -np.inf))):
        raise InputError(
            f"The support is empty: {samples.labels[empty[0]]} must be at least "
            f"{lower[empty[0]]:g} and at most {upper[empty[0]]:g}. Give bounds as (lower, upper), "
            "and make any `support` overlap them."
        )
    if thorough:
        from scipy.optimize import linprog

        bounds, limits = np.column_stack([lower, upper]), np.maximum(support.limits, -1e30)
        if linprog(np.zeros(len(lower)), support.matrix, limits, bounds=bounds).status == 2:
            raise InputError(
                "The support is empty: no point meets all of its rows and bounds. Its rows are "
                "`A @ z <= b`: check their signs."
            )


def side_numbers(side: Any, none: float, name: str) -> Floats:
    """One side of a pair of bounds, with `none` wherever it has None."""
    try:
        if (entries := np.asarray(side)).dtype == object:
            side = np.vectorize(lambda entry: none if entry is None else entry, "O")(entries)
        numbers = as_floats(side, name)
    except (InputError, ValueError):
        raise InputError(
            f"{name.capitalize()} must hold real numbers. To change bounds between solves, give "
            "their present values and call `update(bounds=...)`."
        ) from None
    if np.isnan(numbers).any():
        raise InputError(f"{name.capitalize()} holds NaN. Write None where there is no bound.")
    return numbers


def _side(side: Any, none: float, samples: Samples, name: str) -> Floats:
    """One number per coordinate."""
    source, *others = samples.sources
    shape = (samples.dimension,) if others else source.shape
    if isinstance(side, LabelledNumbers) and len(shape) == 1 and source.columns and not others:
        side = dict(zip(side.labels, side, strict=True))
    if (operand := Operand.read(side)) is not None and len(shape) > 1:
        axes = split_axes(source.columns, shape)
        side = operand.meeting(axes, "entrywise", source.name, _BY_POSITION).values
    elif operand is not None and len(operand.axes) == 1:
        is_named = any(each.columns is not None for each in samples.sources)
        ours = samples.labels if is_named or others else None
        sides = ("The samples' coordinates", f"the labels of {name}")
        rule = {"extra": True, "repeats": True, "required": is_named}
        order = match(ours, operand.axes[0], sides, remedy=_BY_POSITION, **rule)
        side = operand.values if order is None else operand.values[order]
    numbers = side_numbers(side, none, name)
    if numbers.shape == (samples.dimension,):
        return numbers.copy()
    try:
        return np.broadcast_to(numbers, shape).flatten()
    except ValueError:
        raise InputError(
            f"{name.capitalize()} has shape {numbers.shape}, but one sample has shape {shape}. "
            "Give a number, or one bound per coordinate."
        ) from None
