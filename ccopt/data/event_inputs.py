"""Checks and conversions of the arguments from which events are built."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from ccopt.data.arrays import Floats, as_floats
from ccopt.data.errors import InputError, SampleError
from ccopt.data.samples import Samples

SNAPSHOT_ENTRIES = 2**22  # 32 MB.


def snapshot(array: Floats) -> Floats:
    """A copy that the caller's later edits cannot reach, unless it is too large to double."""
    return array.copy() if array.size <= SNAPSHOT_ENTRIES else array


def check_coefficients(A: Any, name: str = "A") -> Any:
    if hasattr(A, "tocsr"):
        matrix = A.reshape(-1, A.shape[-1]).tocsr(copy=True)
        entries = matrix.data = as_floats(matrix.data, name)
    else:
        entries = matrix = snapshot(np.atleast_2d(as_floats(A, name)))
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise InputError(
            f"{name} has shape {matrix.shape}, but must be a matrix with one row per inequality "
            "and one column per coordinate."
        )
    if not np.isfinite(entries).all():
        raise InputError(f"{name} holds NaN or inf. Give finite coefficients.")
    return matrix


def check_limits(b: Any, shape: tuple[int, int]) -> Floats:
    limits, rows = as_floats(b, "b"), shape[0]
    if limits.ndim == 0:
        limits = np.full(rows, limits)
    elif rows == 1 and limits.ndim == 1 and len(limits) > 1:
        limits = limits[:, None]
    if limits.ndim > 2 or limits.shape[-1] != rows:
        raise InputError(
            f"A has shape {shape}, but b has shape {limits.shape}. Give b the shape ({rows},), "
            f"or (samples, {rows}) where limits differ by sample."
        )
    if math.isnan(limits.min(initial=0)):
        raise InputError("b holds NaN. Give every limit; inf stands for none.")
    return snapshot(limits[0] if limits.shape == (1, rows) else limits)


def axis_labels(table: Any, axis: int) -> tuple[Any, ...] | None:
    """A pandas object's labels along an axis, unless they only count."""
    labels = tuple(table.axes[axis]) if hasattr(table, "iloc") else ()
    return None if labels == tuple(range(len(labels))) else labels


def column_names(samples: Samples) -> tuple[Any, ...] | None:
    if any(source.columns is None for source in samples.sources):
        return None
    return None if samples.labels == tuple(range(samples.dimension)) else samples.labels


def match_columns(A: Floats, ours: tuple[Any, ...], theirs: tuple[Any, ...]) -> Floats:
    counts = Counter(theirs)
    if unclear := [name for name in ours if counts[name] != 1 or ours.count(name) > 1]:
        raise SampleError(
            f"The event's columns {unclear} must each appear once among those of the samples, "
            f"{list(theirs)}. Rename them, or pass an array to match columns by position."
        )
    matched = np.zeros((len(A), len(theirs)))
    matched[:, [theirs.index(name) for name in ours]] = A
    return matched


def positive_class(labels: Any, positive: Any) -> Any:
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    classes = set(labels.tolist()) if labels.ndim == 1 else set()
    missing = any(name is None or str(name) in ("nan", "<NA>") for name in classes)
    if missing or not 1 <= len(classes) <= 2:
        raise InputError(
            "labels must hold one label per sample, of two classes, with none missing."
        )
    if positive is None and (classes <= {-1, 1} or classes <= {0, 1}):
        positive = 1
    elif positive is None and len(classes) == 2:
        positive = max(classes)
    elif positive is None or (len(classes) == 2 and positive not in classes):
        raise InputError(f"The labels are {classes}. Say which is the positive class: positive=...")
    return labels == positive


def per_sample(
    given: Floats | Callable[..., Any], samples: Samples, name: str, width: int
) -> Floats:
    """`width` numbers per sample, from an array or from a function of the samples."""
    if callable(given):
        shape = samples.sources[0].shape if len(samples.sources) == 1 else (-1,)
        given = as_floats(given(samples.values.reshape(samples.count, *shape)), name)
    if given.shape[:1] != (samples.count,) or given.size != samples.count * width:
        raise SampleError(
            f"{name} has shape {given.shape}, but must give {width} number(s) for each of the "
            f"{samples.count} samples."
        )
    if np.isnan(given).any():
        raise InputError(f"{name} holds NaN. Give a value for every sample.")
    return given.reshape(samples.count, width)
