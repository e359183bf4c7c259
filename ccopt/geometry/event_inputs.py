"""Checks and conversions of the arguments from which events are built."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ccopt.data.arrays import Floats, as_floats
from ccopt.data.borrowed import snapshot
from ccopt.data.errors import InputError, SampleError
from ccopt.data.frames import as_labelled
from ccopt.data.labels import Labels, index_of, match
from ccopt.data.samples import Samples
from ccopt.geometry.sparse_rows import SparseRows


def check_coefficients(A: Any, name: str = "A") -> Any:
    matrix: Any
    if isinstance(A, SparseRows):
        matrix, entries = A, A.tocsr().data
    elif hasattr(A, "tocsr"):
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


def last_labels(table: Any) -> Labels | None:
    """The labels of a DataFrame's columns, or of a Series."""
    return tuple(table.axes[-1]) if hasattr(table, "iloc") else None


def column_names(samples: Samples) -> Labels | None:
    """The samples' own names for their coordinates, if they have any."""
    if any(source.columns is None for source in samples.sources):
        return None
    return samples.labels


def in_sample_order(values: Floats, index: Any, samples: Samples, name: str) -> Floats:
    """Values that are labelled by `index`, in the order of the samples."""
    order = match(samples.index, index, ("The samples", name))
    return values if order is None else values[order]


def positive_class(labels: Any, positive: Any) -> Any:
    """Which of the labels are of the positive class."""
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


@dataclass(frozen=True, eq=False)
class PerSample:
    """Numbers for each sample, with their labels; or a function of the samples that gives them."""

    name: str
    given: Floats | Callable[..., Any]
    index: Any = None
    columns: Labels | None = None

    @classmethod
    def read(cls, data: Any, name: str) -> "PerSample":
        if callable(data):
            return cls(name, data)
        data = as_labelled(data, samples=True)
        columns = tuple(data.columns) if hasattr(data, "columns") else None
        return cls(name, snapshot(as_floats(data, name)), index_of(data), columns)

    def numbers(self, samples: Samples, width: int) -> Floats:
        """`width` numbers for each of these samples, in their order."""
        given = self.given
        if callable(given):
            shape = samples.sources[0].shape if len(samples.sources) == 1 else (-1,)
            given = as_floats(given(samples.values.reshape(samples.count, *shape)), self.name)
        if given.shape[:1] != (samples.count,) or given.size != samples.count * width:
            raise SampleError(
                f"{self.name} has shape {given.shape}, but must give {width} number(s) for each of "
                f"the {samples.count} samples."
            )
        if np.isnan(given).any():
            raise InputError(f"{self.name} holds NaN. Give a value for every sample.")
        return in_sample_order(given.reshape(samples.count, width), self.index, samples, self.name)

    def points(self, samples: Samples) -> Floats:
        """A point for each of these samples, with its coordinates in their order."""
        points = self.numbers(samples, samples.dimension)
        sides = ("The samples' columns", f"those of {self.name}")
        order = match(column_names(samples), self.columns, sides)
        return points if order is None else points[:, order]
