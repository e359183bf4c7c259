"""Labelled operands of arithmetic with an uncertain quantity, for both front ends."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal

import numpy as np

from ccopt.data.frames import as_labelled
from ccopt.data.labels import Axes, Labels, axes_of, grid_axes, match, only_count, split_axes

Meeting = Literal["entrywise", "ours @ theirs", "theirs @ ours"]

BY_POSITION = "pass the operand as a plain array or list: `.to_numpy()`, or `list(x.values())`"


@dataclass(frozen=True, eq=False)
class Operand:
    """An array, or an expression that is indexed like one, with the labels along each axis."""

    values: Any
    axes: Axes

    @classmethod
    def labelled(cls, values: Any, labels: Labels | None) -> "Operand":
        """From one label per entry, in C order."""
        return cls(values, split_axes(labels, values.shape))

    @classmethod
    def keyed(cls, entries: Any) -> "Operand":
        """From anything with keys and an entry for each."""
        labels = tuple(entries.keys())
        values = np.fromiter((entries[label] for label in labels), object, len(labels))
        return cls(values, (labels,))

    @classmethod
    def read(cls, data: Any) -> "Operand | None":
        """From a dict, or a pandas, polars or xarray object. None for anything else."""
        data = as_labelled(data)
        if isinstance(data, Mapping):
            return cls.keyed(data)
        return cls(np.asarray(data), axes) if (axes := axes_of(data)) else None

    def meeting(self, ours: Axes, how: Meeting, name: str, remedy: str = BY_POSITION) -> "Operand":
        """This operand, in the order of our labels along the axes that meet."""
        operand = self._unstacked(ours)
        values, axes = operand.values, list(operand.axes)
        if not (ours and axes):
            return operand
        if how == "entrywise":
            if len(axes) == 2 and _is_transposed(ours, operand.axes):
                values, axes = values.T, axes[::-1]
            pairs = [(-k, -k) for k in range(1, min(len(ours), len(axes)) + 1)]
        elif how == "ours @ theirs":
            pairs = [(-1, -min(len(axes), 2))]
        else:
            pairs = [(-min(len(ours), 2), -1)]
        sides = (f"The labels of {name}", "those of its operand")
        for mine, axis in pairs:
            if (order := match(ours[mine], axes[axis], sides, remedy=remedy)) is not None:
                values = values[(slice(None),) * (len(axes) + axis) + (order,)]
                axes[axis] = ours[mine]
        return Operand(values, tuple(axes))

    def _unstacked(self, ours: Axes) -> "Operand":
        """Entries keyed by tuples as a grid, unless ours are keyed by such tuples too."""
        labels = self.axes[0] if len(self.axes) == 1 else None
        if not labels or not isinstance(self.values, np.ndarray):
            return self
        if any(axis and isinstance(axis[0], tuple) for axis in ours):
            return self
        if (grid := grid_axes(labels)) is None or len(set(labels)) < len(labels):
            return self
        places = {label: k for k, label in enumerate(labels)}
        order = [places[label] for label in itertools.product(*grid)]
        return Operand(self.values[order].reshape([len(axis) for axis in grid]), grid)


def product_axes(left: Axes, right: Axes, ndim: int) -> Axes:
    axes = left[:-1] + (right[-1:] if len(right) > 1 else ())
    return axes if len(axes) == ndim else (None,) * ndim


def broadcast_axes(ours: Axes, theirs: Axes, shape: tuple[int, ...]) -> Axes:
    """Along each axis our labels, or theirs where we have none or ours only count."""
    padded = [(None,) * (len(shape) - len(axes)) + axes for axes in (ours, theirs)]
    chosen = []
    for length, *pair in zip(shape, *padded, strict=True):
        whole = [axis for axis in pair if axis is not None and len(axis) == length]
        chosen.append(min(whole, key=only_count, default=None))
    return tuple(chosen)


def indexed_axes(axes: Axes, key: Any, ndim: int) -> Axes:
    """The labels of the axes that an index such as `[3]` or `[:, 0]` leaves whole.

    A part of an axis has none, as `xi[1:] - xi[:-1]` is meant by position. Nor has `xi[:]`.
    """
    parts = key if isinstance(key, tuple) else (key,)
    if all(isinstance(part, Integral | slice) for part in parts) and 0 < ndim < len(axes):
        pairs = zip(parts + (slice(None),) * len(axes), axes, strict=False)
        kept = [(part, axis) for part, axis in pairs if isinstance(part, slice)]
        return tuple(axis if part == slice(None) else None for part, axis in kept)
    return (None,) * ndim


def _is_transposed(ours: Axes, theirs: Axes) -> bool:
    """Whether two tables share labels only crosswise. Numbers that count from 0 say nothing."""
    if len(ours) != 2:
        return False
    mine, yours = (
        [set() if axis is None or only_count(axis) else set(axis) for axis in axes]
        for axes in (ours, theirs)
    )
    is_straight = mine[0] & yours[0] or mine[1] & yours[1]
    return not is_straight and bool(mine[0] & yours[1] or mine[1] & yours[0])
