"""Observations of what is uncertain, checked once and flattened to a matrix."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ccopt.data.arrays import Floats, Ints, as_floats, chunks, row_keys
from ccopt.data.borrowed import Checksum, is_large
from ccopt.data.errors import SampleError
from ccopt.data.frames import as_labelled, library_of
from ccopt.data.labels import Labels, aligned, are_equal, filled, index_of, match
from ccopt.data.support import Support


@dataclass(frozen=True)
class Source:
    """One uncertain quantity: its name, the shape of one observation, and any column names."""

    name: str
    shape: tuple[int, ...]
    columns: tuple[Any, ...] | None = None
    series_name: Any = None  # What the samples of a scalar were called.
    dims: tuple[Any, ...] | None = None  # A DataArray's names for the axes of one observation.
    cap: tuple[float, ...] | None = None  # By coordinate. Every observation is cut off there.
    tuned: bool = False  # Whether they, or the model, were fitted to all the observations.
    derived: str = ""  # If they were computed from other data: how to test a decision on that.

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
    support: Support | None = None  # Holds every observation.

    def __deepcopy__(self, memo: dict[int, Any]) -> "Samples":
        """They never change, so clones of a model share them."""
        return self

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
    def checksum(self) -> Checksum:
        return Checksum(self.values)

    @cached_property
    def labels(self) -> tuple[Any, ...]:
        return tuple(label for source in self.sources for label in source.labels)

    @property
    def places(self) -> list[tuple[Source, slice]]:
        """Each source, and its columns."""
        ends = itertools.accumulate(source.size for source in self.sources)
        return [(s, slice(end - s.size, end)) for s, end in zip(self.sources, ends, strict=True)]

    @cached_property
    def box(self) -> tuple[Floats, Floats]:
        """The centre and half-width of the smallest box around the samples."""
        low, high = self.values.min(axis=0), self.values.max(axis=0)
        return (low + high) / 2, (high - low) / 2

    @cached_property
    def typical(self) -> tuple[Floats, Floats]:
        """A typical value and deviation per coordinate, which no outlier can move."""
        # Some 500 samples are enough, since only the size matters.
        thinned = np.sort(self.values[:: max(self.count // 500, 1)], axis=0)
        middle = thinned[len(thinned) // 2]
        deviations = np.sort(np.abs(thinned - middle), axis=0)
        # The median of the deviations that are not 0; or else any that there is; or else the size.
        halfway = ((deviations == 0).sum(axis=0) + len(thinned) - 1) // 2
        spread = deviations[halfway, np.arange(self.dimension)]
        if not spread.all():
            spread = np.where(spread > 0, spread, self.box[1])
        return middle, np.where(spread > 0, spread, np.abs(middle))

    def probes(self, count: int, spread: Floats | None = None) -> Floats:
        """Outcomes at which to compare expressions: random, in opposite pairs, and always alike."""
        middle, own = self.typical
        steps = _probe_steps(count, self.dimension)
        is_free = True if self.support is None else self.support.lower < self.support.upper
        return middle + steps * is_free * (own if spread is None else spread)

    def places_in(self, other: "Samples") -> Ints:
        """Where each sample is among others, or -1. Told by a projection, so only a good guess."""
        ours, theirs = row_keys(self.values), row_keys(other.values)
        order = np.argsort(theirs)
        places = order[np.minimum(theirs.searchsorted(ours, sorter=order), other.count - 1)]
        return np.where(theirs[places] == ours, places, -1)

    def take(self, rows: Any) -> "Samples":
        """The observations at `rows` (indices, a mask or a slice), with their weights rescaled."""
        values = self.values[rows]
        weights = None if self.weights is None else as_weights(self.weights[rows], len(values))
        index = None if self.index is None else self.index[rows]
        return replace(self, values=values, weights=weights, index=index)

    def find(self, columns: Labels | None) -> Ints | None:
        """Where each coordinate is among a table's columns, or None to go by position."""
        if columns is None:
            return None
        names: list[Any] = []
        for source, title in zip(self.sources, self._titles(columns), strict=True):
            names += source.columns or ([None] * source.size if source.shape else [title])
        required = all(source.columns for source in self.sources)
        if not required and set(names).isdisjoint(columns):
            return None
        sides = ("The coordinates", "the new samples' columns")
        return match(filled(names, columns), columns, sides, extra=True, required=required)

    def like(self, data: Any, weights: Any = None) -> "Samples":
        """New observations of the same quantities, with their coordinates in the same order.

        For several sources, `data` is a tuple in their order, a dict by name, or one joined table.
        """
        parts = self.split(data)
        if parts is None:
            return self._observe(data, weights)
        pairs = zip(self.sources, parts, strict=True)
        return join([replace(self, sources=(s,))._observe(part, weights) for s, part in pairs])

    def split(self, data: Any) -> list[Any] | None:
        """A dict's or a tuple's entry for each source. None if `data` is one table."""
        if isinstance(data, Mapping):
            keys = [
                title if title in data else source.name
                for source, title in zip(self.sources, self._titles(tuple(data)), strict=True)
            ]
            if missing := [key for key in keys if key not in data]:
                raise SampleError(f"The new samples lack {missing}. Give an entry for each.")
            return [as_labelled(data[key], samples=True) for key in keys]
        if not (
            isinstance(data, tuple | list)
            and len(data) == len(self.sources) > 1
            and all(hasattr(part, "shape") for part in data)
        ):
            return None
        parts = [as_labelled(part, samples=True) for part in data]
        theirs = tuple(_series_name(part) for part in parts)
        ours = filled(self._titles(theirs), theirs)
        if not set(ours) & set(theirs) - {None}:
            return parts
        order = match(ours, filled(theirs, ours), ("The quantities", "the new Series' names"))
        return parts if order is None else [parts[k] for k in order]

    def _titles(self, offered: Labels) -> list[Any]:
        """What to call each source: its own name if that is on offer, or else its Series' name."""
        series_names = [source.series_name for source in self.sources]
        titles = []
        for source in self.sources:
            other = source.series_name if series_names.count(source.series_name) == 1 else None
            if other not in (None, source.name) and other in offered and source.name in offered:
                raise SampleError(
                    f"{source.name} was made from a Series named {other!r}, and the new samples "
                    "have both names. Leave out the one that is not meant."
                )
            titles.append(source.name if source.name in offered else other)
        return titles

    def _observe(self, data: Any, weights: Any) -> "Samples":
        """New observations from one array or table. Only the sources of `self` are read."""
        first, name = self.sources[0], ", ".join(source.name for source in self.sources)
        size = sum(source.size for source in self.sources)
        shape = first.shape if len(self.sources) == 1 else (size,)
        data = as_labelled(data, samples=True)
        if hasattr(data, "columns"):  # Before conversion, since other columns may hold text.
            order = self.find(tuple(data.columns))
            data = data if order is None else data.take(order, axis=1)
        elif library_of(data) == "xarray" and set(data.dims[1:]) == set(first.dims or ()):
            data = data.transpose(data.dims[0], *first.dims or ())
        samples = as_samples(data, weights, name)
        values, new = samples.values, samples.sources[0]
        if new.dims and (order := self.find(new.columns)) is not None:
            values = values[:, order]
        elif samples.dimension != size or (len(new.shape) > 1 and new.shape != shape):
            raise SampleError(
                f"Each sample of {name} has shape {shape}, but the new ones have shape "
                f"{new.shape}. Rows are samples: transpose the array if they are in its columns, "
                "and give a single sample as `samples[:1]`."
            )
        return replace(samples, values=values, sources=self.sources).capped()

    def marked(self, **marks: Any) -> "Samples":
        """With these fields set in every source."""
        return replace(self, sources=tuple(replace(source, **marks) for source in self.sources))

    def capped(self) -> "Samples":
        if not any(source.cap for source in self.sources):
            return self
        caps = [source.cap or np.full(source.size, np.inf) for source in self.sources]
        return replace(self, values=np.minimum(self.values, np.concatenate(caps)))


def as_samples(data: Any, weights: Any = None, name: str = "samples") -> Samples:
    """Check an array, table or Series with one row per sample. Floats are not copied."""
    if isinstance(data, Samples):
        if weights is None:
            return data
        return replace(data, weights=_weights_of(weights, data.index, data.count))
    data = as_labelled(data, samples=True)
    array = as_floats(data, name, SampleError)
    if array.ndim == 0 or array.size == 0:
        raise SampleError(
            f"{name} holds no samples (its shape is {array.shape}). "
            "Give an array with one row per sample."
        )
    columns = tuple(data.columns) if hasattr(data, "columns") else None
    source, index = Source(name, array.shape[1:], columns, _series_name(data)), index_of(data)
    if library_of(data) == "xarray":
        index, dims = data.get_index(data.dims[0]), data.dims[1:]
        if any(dim in data.indexes for dim in dims):
            columns = tuple(itertools.product(*map(data.get_index, dims)))
        source = replace(source, columns=columns, dims=dims)
    values = array.reshape(len(array), -1)
    samples = Samples(values, _weights_of(weights, index, len(values)), (source,), index)
    if not (is_large(values) and samples.checksum.is_finite):  # One pass serves both ends.
        _check_finite(values, source)
    return samples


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


def paired_rows(parts: Sequence[Samples]) -> list[Ints] | None:
    """For each part, its rows in an order that pairs them by label. None to pair by position.

    The order is that of the first part whose labels are sorted, since it may be that of time.
    """
    if len({part.count for part in parts}) > 1:
        counts = ", ".join(f"{part.sources[0].name} has {part.count}" for part in parts)
        raise SampleError(
            f"Uncertain quantities in one chance constraint are observed together, but {counts} "
            "samples. Give them the same rows."
        )
    distinct: list[Samples] = []
    for part in parts:
        if part.index is not None and not any(are_equal(part.index, p.index) for p in distinct):
            distinct.append(part)
    if all(_rows(*pair) is None for pair in itertools.combinations(distinct, 2)):
        return None
    lead = next((part for part in distinct if part.index.is_monotonic_increasing), distinct[0])
    orders = [_rows(lead, part) for part in parts]
    for part, order in zip(parts, orders, strict=True):
        if order is None and (part.index is None or not are_equal(lead.index, part.index)):
            raise SampleError(
                f"{part.sources[0].name} can only be paired by position, but the quantities "
                "observed with it list their samples in different orders. Give it their index, or "
                "put them all in one order."
            )
    return [np.arange(lead.count) if order is None else order for order in orders]


def join(parts: Sequence[Samples]) -> Samples:
    """Joint observations of several quantities, paired by label."""
    if orders := paired_rows(parts):
        parts = [part.take(order) for part, order in zip(parts, orders, strict=True)]
    return side_by_side(parts)


def side_by_side(parts: Sequence[Samples]) -> Samples:
    """Quantities whose rows are paired already. Weights given for one hold for all."""
    if len(parts) == 1:
        return parts[0]
    sources = tuple(source for part in parts for source in part.sources)
    weights = [part.weights for part in parts if part.weights is not None]
    if any(not np.allclose(other, weights[0], rtol=1e-9, atol=0) for other in weights[1:]):
        raise SampleError(
            f"{' and '.join(source.name for source in sources)} are observed together, but their "
            "weights differ. Give the same weights, or give them once."
        )
    index = next((part.index for part in parts if part.index is not None), None)
    values = np.hstack([part.values for part in parts])
    support = None
    if any(part.support for part in parts):
        support = Support.product([p.support or Support.everything(p.dimension) for p in parts])
    return Samples(values, weights[0] if weights else None, sources, index, support)


@lru_cache(maxsize=8)
def _probe_steps(count: int, dimension: int) -> Floats:
    # A pair's steps differ in length, so that an even function such as `abs` tells them apart.
    steps = np.random.default_rng(0).standard_normal(((count + 1) // 2, 1, dimension))
    return np.asarray((steps * [[1.0], [-0.7]]).reshape(-1, dimension)[:count])


def _rows(ours: Samples, theirs: Samples) -> Ints | None:
    sides = (f"The samples of {ours.sources[0].name}", f"those of {theirs.sources[0].name}")
    return match(ours.index, theirs.index, sides)


def _weights_of(weights: Any, index: Any, count: int) -> Floats | None:
    return as_weights(aligned(weights, index, ("The samples", "the weights")), count)


def _series_name(data: Any) -> Any:
    return data.name if hasattr(data, "iloc") and data.ndim == 1 else None


def _check_finite(values: Floats, source: Source) -> None:
    for part in chunks(*values.shape):
        if not np.isfinite(values[part]).all():
            row, column = np.argwhere(~np.isfinite(values[part]))[0]
            raise SampleError(
                f"{source.name} holds {'NaN' if np.isnan(values[part][row, column]) else 'inf'} in "
                f"sample {part.start + row} (counting from 0), at {source.labels[column]!r}. "
                "Drop that sample or fill in its value."
            )
