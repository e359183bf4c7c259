"""The Pyomo component that stands for sampled quantities."""

import itertools
import math
import time
import uuid
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from pyomo.core import Reals, Set
from pyomo.core.base.component import ModelComponentFactory
from pyomo.core.base.indexed_component import IndexedComponent, IndexedComponent_NDArrayMixin
from pyomo.core.base.var import VarData

from ccopt.data.bounds import with_bounds, with_cap
from ccopt.data.errors import ModelError, SampleError
from ccopt.data.labels import match
from ccopt.data.samples import Samples, Source, as_samples
from ccopt.frontend.errors import misplaced_error, new_samples_error
from ccopt.frontend.samples import Sampled, own_copy
from ccopt.pyomo.arithmetic import ComponentArithmetic
from ccopt.pyomo.components import removed_on_error
from ccopt.pyomo.support import has_parameters, present_bounds

_declarations = itertools.count()


class CoordinateError(ModelError, KeyError):
    """An index that an `Uncertain` does not have. Pyomo's slices rely on it being a KeyError."""

    __str__ = ModelError.__str__


class UncertainData(VarData):
    """One coordinate.

    To Pyomo it is a fixed variable whose value cannot be read. Sums of coordinates are then flat
    and quick to build, and no solver can take one for a decision or for a number.
    """

    __slots__ = ("position",)

    def __init__(self, component: Any, index: Any = None, position: int = 0) -> None:
        VarData.__init__(self, component)
        self._index, self._domain, self._fixed = index, Reals, True  # type: ignore[misc]
        self.position = position  # Its column in the samples.

    def __call__(self, exception: Any = True) -> None:
        return None if exception is False else self.value

    @property
    def value(self) -> None:
        raise misplaced_error(self.name, "an expression that is being evaluated or solved")

    @value.setter
    def value(self, value: Any) -> None:
        raise new_samples_error(self.name)

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise ModelError(
            f"{self.name} is uncertain, so it cannot be set, bounded, fixed or freed. For other "
            "samples, call `.update(samples)` on the Uncertain."
        )

    set_value = fix = unfix = setlb = setub = _refuse
    fixed = property(lambda self: True, _refuse)


@ModelComponentFactory.register("Uncertain quantities, known through samples.")
class Uncertain(Sampled, IndexedComponent, IndexedComponent_NDArrayMixin):
    """Quantities known through samples, for use in the rows of a `ChanceConstraint`.

    Args:
        samples: An array, DataFrame or Series whose first axis is the samples. It is copied.
        weights: One per sample. They need not sum to 1.
        bounds: `(lower, upper)`: what the quantities can physically be. Each side is None, a
            number, an array, or a dict, Series or Param by index. Mutable Params stay live.
        cap: Given like a bound, and read once. The quantity is the lesser of each sample and this,
            and so are the samples that a result is validated on.
        tuned: Whether the samples were used to scale themselves, or to set other numbers in the
            model. A calibration then calls its confidence measured, and never proved.
        derived: For samples that were computed from other data, a sentence on how to test a
            decision. A result's `validate` then refuses, with that sentence.
        index: A set that labels the coordinates, or one set per axis of a sample. Without it, the
            labels are a DataFrame's columns or count from 0, and 1-D samples give a scalar.
    """

    _constructed: bool

    def __new__(cls, samples: Any = None, *, index: Any = None, **options: Any) -> "Uncertain":
        if cls is not Uncertain:
            return object.__new__(cls)
        first = next(iter(samples), 0) if isinstance(samples, list | tuple) else 0
        is_flat = len(getattr(samples, "shape", [0])) == 1 and not isinstance(first, Iterable)
        return object.__new__(ScalarUncertain if is_flat and index is None else IndexedUncertain)

    def __init__(
        self,
        samples: Any,
        *,
        weights: Any = None,
        bounds: Any = None,
        cap: Any = None,
        tuned: bool = False,
        derived: str = "",
        index: Any = None,
        **options: Any,
    ) -> None:
        given = as_samples(samples, weights, options.get("name", "Uncertain"))
        self._samples = own_copy(given.marked(tuned=tuned, derived=derived))
        self._is_labelled = index is not None
        self._bounds = bounds  # Once constructed, it is kept only if it holds parameters.
        self._bounds_read: Any = None  # Their numbers when last read.
        self._cap = cap
        # The clock keeps the order of declaration across pickling, and the count breaks its ties.
        self.declared = (time.time_ns(), next(_declarations))
        sets = _own_sets(self._samples.sources[0]) if index is None else _as_sets(index)
        IndexedComponent.__init__(self, *sets, ctype=Uncertain, **options)

    @Sampled.samples.getter  # type: ignore[attr-defined]
    def samples(self) -> Samples:
        """The samples, under this component's present name and within its present bounds."""
        if (source := self._samples.sources[0]).name != self.name:
            self._samples = replace(self._samples, sources=(replace(source, name=self.name),))
        if self._bounds_read is not None:
            now = self._present(self._bounds)
            if not all(map(np.array_equal, now, self._bounds_read)):
                self._samples, self._bounds_read = with_bounds(self._samples, now), now
        return self._samples

    def update(self, samples: Any, *, weights: Any = None, bounds: Any = None) -> None:
        bounds = self._bounds if bounds is None else bounds
        now = None if bounds is None else self._present(bounds)
        read, self._bounds_read = self._bounds_read, None  # The old samples need not fit them.
        try:
            super().update(samples, weights=weights, bounds=now)
        finally:
            self._bounds_read = read
        self._keep(bounds, now)

    def _present(self, bounds: Any) -> tuple[Any, Any]:
        return present_bounds(bounds, {index: data.position for index, data in self._data.items()})

    def _keep(self, bounds: Any, now: Any) -> None:
        self._bounds, self._bounds_read = (bounds, now) if has_parameters(bounds) else (None, None)

    def construct(self, data: Any = None) -> None:
        if self._constructed:
            return
        self._constructed = True
        self.mark = uuid.uuid4().hex  # Tells its model from others: see `FrontEnd.marks`.
        with removed_on_error(self):
            for index_set in self._anonymous_sets or ():
                index_set.construct()
            self._add_coordinates()
            if self._cap is not None:
                self._samples = with_cap(self.samples, self._present((None, self._cap))[1])
            if self._bounds is not None:
                self._samples = with_bounds(self.samples, now := self._present(self._bounds))
                self._keep(self._bounds, now)

    def _add_coordinates(self) -> None:
        self._data[None] = self

    def _pprint(self) -> tuple[Any, ...]:
        samples = self.samples
        means = samples.masses @ samples.values
        centre, half_width = samples.box
        summary = np.column_stack((centre - half_width, means, centre + half_width))
        return (
            [("Size", len(self)), ("Samples", samples.count)],
            self._data.items(),
            ("Least", "Mean", "Greatest"),
            lambda _, data: [f"{number:.6g}" for number in summary[data.position]],
        )


class ScalarUncertain(UncertainData, Uncertain):
    def __init__(self, samples: Any, **options: Any) -> None:
        UncertainData.__init__(self, self)
        Uncertain.__init__(self, samples, **options)


class IndexedUncertain(ComponentArithmetic, Uncertain):  # type: ignore[misc]
    def set_value(self, value: Any) -> NoReturn:
        raise new_samples_error(self.name)

    value = property(None, set_value)

    def _add_coordinates(self) -> None:
        labels = list(self.index_set())
        positions: Iterable[int] = range(len(labels))
        if self._is_labelled:
            sizes = tuple(len(subset) for subset in self.index_set().subsets())
            self._samples, positions = _label(self.samples, labels, sizes)
        for label, position in zip(labels, positions, strict=True):
            self._data[label] = UncertainData(self, label, position)

    def _validate_index(self, index: Any) -> Any:
        try:
            return super()._validate_index(index)
        except KeyError:
            labels = list(self._data)
            raise CoordinateError(
                f"{self.name} has no index {index!r}: its labels run from {labels[0]!r} to "
                f"{labels[-1]!r}, and {_describe(self.samples)} For other labels, give index=."
            ) from None

    def _shape(self) -> tuple[int, ...]:
        return self.samples.sources[0].shape or (1,)

    def _misfit(self) -> str:
        return f"{self.name} does not fit, because {_describe(self.samples)}"


def _describe(samples: Samples) -> str:
    shape = (samples.count, *samples.sources[0].shape)
    return (
        f"its data has shape {shape}. Rows are samples: transpose the array if they are in its "
        "columns."
    )


def _own_sets(source: Source) -> list[Any]:
    if source.columns is None:
        return [range(length) for length in source.shape]
    if len(set(source.columns)) < len(source.columns):
        raise SampleError(
            f"The columns {list(source.columns)} repeat a name, so they cannot be an index. "
            "Rename them."
        )
    return [Set(initialize=list(source.columns))]


def _as_sets(index: Any) -> list[Any]:
    """`index` as a list of sets. Strings and tuples inside a list are labels, not sets."""
    is_several = isinstance(index, list | tuple) and all(
        isinstance(part, Iterable) and not isinstance(part, str | tuple) for part in index
    )
    parts = index if is_several and index else [index]
    if any(isinstance(part, str | set) or not isinstance(part, Iterable) for part in parts):
        raise SampleError(f"index is {index!r}, but must be a Pyomo set or a list of labels.")
    return [part if hasattr(part, "ctype") else Set(initialize=list(part)) for part in parts]


def _label(
    samples: Samples, labels: list[Any], sizes: tuple[int, ...]
) -> tuple[Samples, Iterable[int]]:
    """The samples under the given labels, and each label's column: by name, or else in order."""
    source = samples.sources[0]
    order = match(
        tuple(labels),
        source.columns,
        (f"The index of {source.name}", "its columns"),
        extra=True,
        required=source.dims is not None,
        remedy="pass a plain array, as from `.to_numpy()`. Rename the columns if they are misspelt",
    )
    if order is not None and len(order):
        kept = np.sort(order)
        if len(kept) < source.size:
            columns = tuple(source.labels[k] for k in kept)
            source = replace(source, shape=(len(kept),), columns=columns, dims=None)
            samples = replace(samples, values=samples.values.take(kept, axis=1), sources=(source,))
        return samples, np.searchsorted(kept, order).tolist()
    is_regrouped = len(sizes) > 1 and len(source.shape) > 1 and sizes != source.shape
    if math.prod(sizes) != source.size or is_regrouped:
        raise SampleError(f"The index of {source.name} has shape {sizes}, but {_describe(samples)}")
    if source.columns is None:
        samples = replace(samples, sources=(replace(source, columns=tuple(labels)),))
    return samples, range(source.size)
