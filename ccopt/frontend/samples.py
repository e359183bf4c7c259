"""The samples of a model's uncertain quantities, alone and joined."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ccopt.data.arrays import Ints
from ccopt.data.bounds import with_bounds, within
from ccopt.data.errors import CcoptWarning, SampleError
from ccopt.data.labels import in_level_order
from ccopt.data.samples import Samples, Source, paired_rows, side_by_side
from ccopt.frontend.errors import new_samples_error
from ccopt.program.chance import Chance

# Columns per sample from which a table may be refused as transposed. A short history of two-day
# forecasts, of which a model uses one day, stays below it.
_FAR_WIDER = 10


class Sampled:
    """What an `Uncertain` is in either library: samples that only `update` can replace."""

    _samples: Samples

    def update(self, samples: Any, *, weights: Any = None, bounds: Any = None) -> None:
        """Replace the samples by any number of others, of the same coordinates. They are copied.

        Labels are matched to those of the first samples, and a plain array goes by their order.
        The weights are equal unless given. The bounds stay unless given: `(None, None)` clears
        them. Earlier results keep their own samples.
        """
        new = own_copy(self.samples.like(samples, weights))
        kept = self.samples.support
        self._samples = within(new, kept) if bounds is None else with_bounds(new, bounds)

    @property
    def samples(self) -> Samples:
        return self._samples

    @samples.setter
    def samples(self, samples: Any) -> None:
        raise new_samples_error(self.samples.sources[0].name)


def own_copy(samples: Samples) -> Samples:
    """Samples that later edits to the user's array cannot reach."""
    return replace(samples, values=np.array(samples.values, order="C"))


class JointSamples:
    """Joins samples, so that constraints on the same quantities share one `Samples`.

    Calibration cuts folds by position. So an observation gets the same position in every
    constraint, and observations that are labelled by time are put in its order.
    """

    def __init__(self) -> None:
        self._joined: dict[tuple[Samples, ...], Samples] = {}
        self._placed: dict[Samples, Ints] = {}  # The order in which each part's rows are used.
        self._indexes: list[Any] = []

    def of(self, parts: Iterable[Samples]) -> Samples:
        key = tuple(parts)
        if len(key) == 1 and key[0].index is None and key[0] not in self._placed:
            self._placed[key[0]], self._joined[key] = np.arange(key[0].count), key[0]
        if key not in self._joined:
            as_given = np.arange(key[0].count)
            orders = paired_rows(key) or [as_given] * len(key)
            if (common := self._common_order(key, orders)) is not None:
                orders = [order[common] for order in orders]
            self._placed = dict(zip(key, orders, strict=True)) | self._placed
            ordered = [
                part if np.array_equal(order, as_given) else part.take(order)
                for part, order in zip(key, orders, strict=True)
            ]
            self._joined[key] = joined = _with_distinct_names(side_by_side(ordered))
            index = joined.index
            if index is not None and not any(map(index.identical, self._indexes)):
                self._indexes.append(index)
        return self._joined[key]

    def _common_order(self, parts: Sequence[Samples], orders: list[Ints]) -> Any:
        """How to reorder the paired rows as a whole, if at all."""
        pairs = list(zip(parts, orders, strict=True))
        for part, order in pairs:
            if part in self._placed:
                return np.argsort(order, kind="stable")[self._placed[part]]
        index = next((part.index[order] for part, order in pairs if part.index is not None), None)
        if index is None or not index.is_unique:
            return None
        for earlier in self._indexes:
            earlier = in_level_order(earlier, index)
            if len(earlier) == len(index) and earlier.is_unique and earlier.isin(index).all():
                return index.get_indexer(earlier)
        return index.argsort() if hasattr(index, "strftime") else None


def _with_distinct_names(samples: Samples) -> Samples:
    """Number the sources that share a name, in order."""
    names = [source.name for source in samples.sources]
    if len(set(names)) == len(names):
        return samples
    sources = tuple(
        replace(source, name=f"{name}{names[: k + 1].count(name)}")
        if names.count(name) > 1
        else source
        for k, (name, source) in enumerate(zip(names, samples.sources, strict=True))
    )
    return replace(samples, sources=sources)


def check_unused_columns(chances: Iterable[Chance]) -> None:
    """Samples may be transposed if they are wider than long, with columns that no row mentions."""
    used: dict[tuple[Source, int], Any] = {}
    for chance in chances:
        samples = chance.samples
        for source, columns in samples.places:
            if source.size > samples.count:
                seen = chance.rows.reference[:, columns].any(axis=0)
                used[source, samples.count] = seen | used.get((source, samples.count), seen)
    for (source, count), seen in used.items():
        if seen.all():
            continue
        shape = f"{source.name} has {count} samples of {source.size} columns"
        remedy = "Rows are samples: if yours are in the columns, transpose the array."
        if _is_transposed(source, count, seen):
            raise SampleError(
                f"{shape}, and the model uses just the first {count}. {remedy} If they are not, "
                "leave the unused columns out."
            )
        message = f"{shape}, and {(~seen).sum()} of the columns are unused. {remedy}"
        warnings.warn(message, CcoptWarning, stacklevel=3)


def _is_transposed(source: Source, count: int, seen: Any) -> bool:
    """Whether a table is far wider than long, and the model would fit its transpose exactly."""
    is_named = any(isinstance(label, str) for label in source.columns or ())
    is_wide = len(source.shape) == 1 and source.size >= _FAR_WIDER * count
    return bool(is_wide and not is_named and seen[:count].all() and not seen[count:].any())
