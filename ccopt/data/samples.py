"""Observations of what is uncertain, checked once and flattened to a matrix."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ccopt.data.arrays import Floats, as_floats, chunks
from ccopt.data.errors import SampleError


@dataclass(frozen=True)
class Source:
    """One uncertain quantity: its name, the shape of one observation, and any column names."""

    name: str
    shape: tuple[int, ...]
    columns: tuple[Any, ...] | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def labels(self) -> tuple[Any, ...]:
        if self.columns is not None:
            return self.columns
        if not self.shape:
            return (self.name,)
        return tuple(f"{self.name}{list(index)}" for index in np.ndindex(self.shape))


@dataclass(frozen=True, eq=False)
class Samples:
    """n observations of d coordinates: each source flattened in C order, side by side."""

    values: Floats
    weights: Floats | None  # Sums to 1. None where all are equal.
    sources: tuple[Source, ...]
    index: Any = None  # The pandas index of the observations, if they had one.

    @property
    def count(self) -> int:
        return self.values.shape[0]

    @property
    def dimension(self) -> int:
        return self.values.shape[1]

    @cached_property
    def masses(self) -> Floats:
        """The weights, spelled out even where they are equal."""
        return np.full(self.count, 1 / self.count) if self.weights is None else self.weights

    @cached_property
    def labels(self) -> tuple[Any, ...]:
        return tuple(label for source in self.sources for label in source.labels)

    @cached_property
    def box(self) -> tuple[Floats, Floats]:
        """The centre and half-width of the smallest box around the samples."""
        low, high = self.values.min(axis=0), self.values.max(axis=0)
        return (low + high) / 2, (high - low) / 2

    @cached_property
    def typical(self) -> tuple[Floats, Floats]:
        """A typical value and deviation per coordinate, which no outlier can move."""
        thinned = np.sort(self.values[:: max(self.count // 500, 1)], axis=0)
        middle = thinned[len(thinned) // 2]
        deviations = np.sort(np.abs(thinned - middle), axis=0)
        # The median of the deviations that are not 0; or else any that there is; or else the size.
        halfway = ((deviations == 0).sum(axis=0) + len(thinned) - 1) // 2
        spread = deviations[halfway, np.arange(self.dimension)]
        spread = np.where(spread > 0, spread, self.box[1])
        return middle, np.where(spread > 0, spread, np.abs(middle))

    def take(self, rows: Any) -> "Samples":
        """The observations at `rows` (indices, a mask or a slice), with their weights rescaled."""
        values = self.values[rows]
        weights = None if self.weights is None else as_weights(self.weights[rows], len(values))
        index = None if self.index is None else self.index[rows]
        return replace(self, values=values, weights=weights, index=index)

    def like(self, data: Any, weights: Any = None) -> "Samples":
        """New observations of the same quantities, with named columns put in the same order.

        For several sources, `data` is a tuple in their order, a dict by name, or one joined table.
        """
        names = [source.name for source in self.sources]
        if isinstance(data, Mapping):
            if missing := [name for name in names if name not in data]:
                raise SampleError(f"The new samples lack {missing}. Give an entry for each.")
            data = tuple(data[name] for name in names)
        elif not (
            isinstance(data, tuple | list)
            and len(data) == len(names) > 1
            and all(hasattr(part, "shape") for part in data)
        ):
            if len(names) > 1:
                named = all(source.columns is not None for source in self.sources)
                whole = Source(", ".join(names), (self.dimension,), self.labels if named else None)
                return replace(_observe(whole, data, weights), sources=self.sources)
            data = (data,)
        pairs = zip(self.sources, data, strict=True)
        return join([_observe(source, part, weights) for source, part in pairs])


def as_samples(data: Any, weights: Any = None, name: str = "samples") -> Samples:
    """Check an array, DataFrame or Series with one row per sample. Floats are not copied."""
    if isinstance(data, Samples):
        return data if weights is None else replace(data, weights=as_weights(weights, data.count))
    array = as_floats(data, name, SampleError)
    if array.ndim == 0 or array.size == 0:
        raise SampleError(
            f"{name} holds no samples (its shape is {array.shape}). "
            "Give an array with one row per sample."
        )
    columns = tuple(data.columns) if hasattr(data, "columns") else None
    source = Source(name, array.shape[1:], columns)
    values = array.reshape(len(array), -1)
    index = data.index if hasattr(data, "iloc") else None
    _check_finite(values, source)
    if index is not None and hasattr(weights, "iloc") and not weights.index.equals(index):
        weights = _align_weights(weights, index)
    return Samples(values, as_weights(weights, len(values)), (source,), index)


def as_weights(weights: Any, count: int) -> Floats | None:
    """Weights that sum to 1, or None where they are absent or all equal."""
    if weights is None:
        return None
    array = as_floats(weights, "weights", SampleError)
    if array.shape != (count,):
        raise SampleError(
            f"weights has shape {array.shape}, but there are {count} samples. Give one per sample."
        )
    if not (np.all(np.isfinite(array) & (array >= 0)) and array.any()):
        raise SampleError("weights must be finite and at least 0, and one must be positive.")
    return None if array.min() == array.max() else array / array.sum()


def join(parts: Sequence[Samples]) -> Samples:
    """Joint observations of several quantities. Weights given for one hold for all."""
    if len(parts) == 1:
        return parts[0]
    sources = tuple(source for part in parts for source in part.sources)
    if len({part.count for part in parts}) > 1:
        counts = ", ".join(f"{part.sources[0].name} has {part.count}" for part in parts)
        raise SampleError(
            f"Uncertain quantities in one chance constraint are observed together, but {counts} "
            "samples. Give them the same rows."
        )
    weights = [part.weights for part in parts if part.weights is not None]
    if any(not np.allclose(other, weights[0], rtol=1e-9, atol=0) for other in weights[1:]):
        raise SampleError(
            f"{' and '.join(source.name for source in sources)} are observed together, but their "
            "weights differ. Give the same weights, or give them once."
        )
    index = next((part.index for part in parts if part.index is not None), None)
    values = np.hstack([part.values for part in parts])
    return Samples(values, weights[0] if weights else None, sources, index)


def _observe(source: Source, data: Any, weights: Any) -> Samples:
    if source.columns is not None and hasattr(data, "columns"):
        if missing := [column for column in source.columns if column not in data.columns]:
            raise SampleError(f"The new samples lack the columns {missing}. Add or rename them.")
        if tuple(data.columns) != source.columns:
            data = data[list(source.columns)]
    samples = as_samples(data, weights, source.name)
    shape = samples.sources[0].shape
    if samples.dimension != source.size or (len(shape) > 1 and shape != source.shape):
        raise SampleError(
            f"Each sample of {source.name} has shape {source.shape}, but the new ones have shape "
            f"{shape}. Rows are samples: transpose the array if they are in its columns."
        )
    return replace(samples, sources=(source,))


def _align_weights(weights: Any, index: Any) -> Any:
    """A Series of weights in the samples' order, where its labels are theirs."""
    same_labels = weights.index.is_unique and len(weights) == len(index)
    return weights.loc[index] if same_labels and index.isin(weights.index).all() else weights


def _check_finite(values: Floats, source: Source) -> None:
    for part in chunks(*values.shape):
        if not np.isfinite(values[part]).all():
            row, column = np.argwhere(~np.isfinite(values[part]))[0]
            raise SampleError(
                f"{source.name} holds {'NaN' if np.isnan(values[part][row, column]) else 'inf'} in "
                f"sample {part.start + row} (counting from 0), at {source.labels[column]!r}. "
                "Drop that sample or fill in its value."
            )
