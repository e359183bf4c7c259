"""The one rule by which labelled things meet. docs/post-solve.md states it under "Labels"."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ccopt.data.arrays import Ints
from ccopt.data.errors import SampleError
from ccopt.data.frames import as_labelled, library_of
from ccopt.data.spellings import other_spelling

Labels = tuple[Any, ...]
Axes = tuple[Labels | None, ...]

_BY_POSITION = "pass a plain array, as from `.to_numpy()`"


class LabelledNumbers(tuple[float, ...]):
    """One number per coordinate. Unlike a dict it reads as an array, and its labels may repeat."""

    labels: tuple[Any, ...]

    @staticmethod
    def of(numbers: list[float], labels: tuple[Any, ...]) -> "LabelledNumbers":
        labelled = LabelledNumbers(numbers)
        labelled.labels = labels
        return labelled


def match(
    ours: Any,
    theirs: Any,
    sides: tuple[str, str],
    *,
    extra: bool = False,
    repeats: bool = False,
    required: bool = False,
    remedy: str = _BY_POSITION,
) -> Ints | None:
    """Where each of our labels is among theirs, or None to go by position.

    Args:
        ours, theirs: Tuples or pandas indexes. None stands for no labels.
        sides: What the two are, for messages.
        extra: They may have labels that we do not need.
        repeats: With `extra`, several of ours may share one of theirs.
        required: Ours are asked for by name, so labels that are all different are refused too.
        remedy: How to go by position.
    """
    if ours is None or theirs is None or are_equal(ours, theirs):
        return None
    theirs = in_level_order(theirs, ours)
    places = _places(ours, theirs)
    is_same_size, is_found = len(ours) == len(theirs), bool((places >= 0).all())
    is_one_to_one = is_found and np.bincount(places).max(initial=0) <= 1
    if is_one_to_one and (is_same_size or extra):
        return places
    is_default = only_count(ours) or only_count(theirs)
    if is_found and extra and repeats and not (is_default and is_same_size):
        return places
    if is_default:
        return None
    is_disjoint = bool((places == _ABSENT).all())
    cause = other_spelling(ours, theirs) if is_disjoint else None
    if is_disjoint and not (cause or required):
        return None
    cause = cause or _difference(ours, theirs, sides)
    raise SampleError(
        f"{sides[0]} and {sides[1]} cannot be matched by label: {cause}."
        f" Give both the same labels or, to go by position, {remedy}."
    )


def aligned(data: Any, labels: Any, sides: tuple[str, str], axis: int = 0, **rule: Any) -> Any:
    """`data` with one axis in the order of `labels`, if both have labels that `match`."""
    data = as_labelled(data)
    if not hasattr(data, "iloc") or axis >= data.ndim:
        return data
    order = match(labels, data.axes[axis], sides, **rule)
    return data if order is None else data.take(order, axis=axis)


def index_of(data: Any) -> Any:
    """The labels of the first axis of a pandas object."""
    return data.index if hasattr(data, "iloc") else None


def indexes_of(data: Any) -> tuple[Any, ...]:
    """The index of each axis of a pandas object or a DataArray. Anything else has none."""
    if hasattr(data, "iloc"):
        return tuple(data.axes)
    if library_of(data) == "xarray":
        return tuple(data.get_index(dim) for dim in data.dims)
    return ()


def axes_of(data: Any) -> Axes:
    return tuple(map(tuple, indexes_of(data)))


def grid_axes(labels: Sequence[Any]) -> tuple[Labels, ...] | None:
    """The labels along each axis, where these are tuples that fill a grid."""
    if len({len(label) if isinstance(label, tuple) else 0 for label in labels}) != 1:
        return None
    if not isinstance(labels[0], tuple):
        return None
    axes = tuple(tuple(dict.fromkeys(level)) for level in zip(*labels, strict=True))
    return axes if np.prod([len(axis) for axis in axes]) == len(set(labels)) else None


def split_axes(labels: Labels | None, shape: tuple[int, ...]) -> Axes:
    """The labels along each axis of an array whose entries have these labels, in C order."""
    if len(shape) == 1:
        return (labels,)
    axes = grid_axes(labels) if labels else None
    if axes and tuple(map(len, axes)) == shape and tuple(itertools.product(*axes)) == labels:
        return axes
    return (None,) * len(shape)


def filled(labels: Sequence[Any], others: Sequence[Any]) -> Labels:
    """The labels, where each None takes the label that stands opposite it."""
    if len(labels) != len(others):
        return tuple(labels)
    return tuple(
        other if label is None else label for label, other in zip(labels, others, strict=True)
    )


def are_equal(ours: Any, theirs: Any) -> bool:
    if ours is theirs:
        return True
    theirs = in_level_order(theirs, ours)
    if hasattr(ours, "equals") and hasattr(theirs, "equals") and ours.equals(theirs):
        return True
    # pandas tells the same instants apart by their time zone.
    return len(ours) == len(theirs) and all(
        a is b or (a == b) is True or (a == b) is np.True_
        for a, b in zip(ours, theirs, strict=True)
    )


def in_level_order(theirs: Any, ours: Any) -> Any:
    """A MultiIndex with its levels in the order of ours, if both name the same ones."""
    mine, yours = (list(getattr(index, "names", ())) for index in (ours, theirs))
    is_same = None not in mine and len(set(mine)) == len(yours) and set(mine) == set(yours)
    return theirs.reorder_levels(mine) if is_same and mine != yours else theirs


_ABSENT, _REPEATED = -1, -2


def _places(ours: Any, theirs: Any) -> Ints:
    if getattr(theirs, "is_unique", False) and type(ours) is type(theirs):
        return np.asarray(theirs.get_indexer(ours), dtype=np.intp)
    known: dict[Any, int] = {}
    for place, label in enumerate(theirs):
        known[label] = _REPEATED if label in known else place
    return np.array([known.get(label, _ABSENT) for label in ours], dtype=np.intp)


def only_count(labels: Any) -> bool:
    """Whether these are 0, 1, 2 and so on, or a stretch of the default index of some samples."""
    if getattr(labels, "step", None) == 1 and labels.name is None:
        return True
    return are_equal(labels, range(len(labels)))


def _difference(ours: Any, theirs: Any, sides: tuple[str, str]) -> str:
    mine, yours = Counter(ours), Counter(theirs)
    alone = ([k for k in mine if k not in yours], [k for k in yours if k not in mine])
    causes = [
        f"{_some(labels)} only in {side[0].lower()}{side[1:]}"
        for labels, side in zip(alone, sides, strict=True)
        if labels
    ]
    repeated = [label for label in mine if max(mine[label], yours[label]) > 1]
    return ", and ".join(causes) or f"{_some(repeated)} repeated, and the order differs"


def _some(labels: list[Any]) -> str:
    shown = ", ".join(repr(label) if isinstance(label, str) else str(label) for label in labels[:4])
    more = f" and {len(labels) - 4} more" if len(labels) > 4 else ""
    return f"{shown}{more} {'is' if len(labels) == 1 else 'are'}"
