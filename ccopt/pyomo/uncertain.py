"""The Pyomo component that stands for sampled quantities."""

import itertools
import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
from pyomo.core import Reals, Set, quicksum
from pyomo.core.base.component import ModelComponentFactory
from pyomo.core.base.indexed_component import IndexedComponent, IndexedComponent_NDArrayMixin
from pyomo.core.base.var import VarData

from ccopt.data.errors import ModelError, SampleError
from ccopt.data.samples import Samples, Source
from ccopt.program.assembly import misplaced_error, own_samples
from ccopt.pyomo.components import removed_on_error

_declarations = itertools.count()


class CoordinateError(ModelError, KeyError):
    """An index that an `Uncertain` does not have. Pyomo's slices rely on it being a KeyError."""

    __str__ = ModelError.__str__


@dataclass(frozen=True)
class _Shared:
    """Keeps clones of a model from copying the samples."""

    samples: Samples

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Shared":
        return self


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
        self._refuse()

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise ModelError(
            f"{self.name} is uncertain, so it cannot be set, bounded, fixed or freed. To check a "
            "decision on other values, use result[constraint].validate(samples)."
        )

    set_value = fix = unfix = setlb = setub = _refuse
    fixed = property(lambda self: True, _refuse)


@ModelComponentFactory.register("Uncertain quantities, known through samples.")
class Uncertain(IndexedComponent, IndexedComponent_NDArrayMixin):
    """Quantities known through samples, for use in the rows of a `ChanceConstraint`.

    Args:
        samples: An array, DataFrame or Series whose first axis is the samples. It is copied.
        weights: One per sample. They need not sum to 1.
        index: A set that labels the coordinates, or one set per axis of a sample. Without it, the
            labels are a DataFrame's columns or count from 0, and 1-D samples give a scalar.
    """

    _constructed: bool

    def __new__(cls, samples: Any = None, *, index: Any = None, **options: Any) -> "Uncertain":
        if cls is not Uncertain:
            return object.__new__(cls)
        first = next(iter(samples), 0) if isinstance(samples, list | tuple) else 0
        is_flat = getattr(samples, "ndim", 1) == 1 and not isinstance(first, Iterable)
        return object.__new__(ScalarUncertain if is_flat and index is None else IndexedUncertain)

    def __init__(
        self, samples: Any, *, weights: Any = None, index: Any = None, **options: Any
    ) -> None:
        self._shared = _Shared(own_samples(samples, weights, options.get("name", "Uncertain")))
        self._is_labelled = index is not None
        # The clock keeps the order of declaration across pickling, and the count breaks its ties.
        self.declared = (time.time_ns(), next(_declarations))
        sets = _own_sets(self._shared.samples.sources[0]) if index is None else _as_sets(index)
        IndexedComponent.__init__(self, *sets, ctype=Uncertain, **options)

    @property
    def samples(self) -> Samples:
        """The samples, under this component's present name."""
        samples = self._shared.samples
        if samples.sources[0].name != self.name:
            source = replace(samples.sources[0], name=self.name)
            self._shared = _Shared(replace(samples, sources=(source,)))
        return self._shared.samples

    def construct(self, data: Any = None) -> None:
        if self._constructed:
            return
        self._constructed = True
        with removed_on_error(self):
            for index_set in self._anonymous_sets or ():
                index_set.construct()
            self._add_coordinates()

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


class IndexedUncertain(Uncertain):
    def _add_coordinates(self) -> None:
        labels = list(self.index_set())
        positions: Iterable[int] = range(len(labels))
        if self._is_labelled:
            sizes = tuple(len(subset) for subset in self.index_set().subsets())
            samples, positions = _label(self.samples, labels, sizes)
            self._shared = _Shared(samples)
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

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return _object_array(list(self._data.values())).reshape(self.samples.sources[0].shape or 1)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc is np.matmul:
            return self._multiply(*inputs)
        return super().__array_ufunc__(ufunc, method, *inputs, **options)

    def __le__(self, other: Any) -> dict[Any, Any]:
        return {label: self._data[label] <= limit for label, limit in self._paired(other)}

    def __ge__(self, other: Any) -> dict[Any, Any]:
        return {label: self._data[label] >= limit for label, limit in self._paired(other)}

    def _paired(self, other: Any) -> Iterable[tuple[Any, Any]]:
        """Each label with its entry of the other side of a comparison."""
        entries, shape = self._entries(other), self.__array__().shape
        if entries.shape not in ((), shape, (len(self),)):
            raise ModelError(
                f"Cannot compare shapes {shape} and {entries.shape}: {self.name} does not fit, "
                f"because {_describe(self.samples)}"
            )
        return zip(self._data, np.resize(entries, len(self)).tolist(), strict=True)

    def __matmul__(self, other: Any) -> Any:
        return self._multiply(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return self._multiply(other, self)

    def _multiply(self, left: Any, right: Any) -> Any:
        first, second = self._entries(left), self._entries(right)
        if not (first.ndim and second.ndim) or first.shape[-1] != second.shape[-2:][0]:
            raise ModelError(
                f"Cannot multiply shapes {first.shape} and {second.shape}: {self.name} does not "
                f"fit, because {_describe(self.samples)}"
            )
        if first.ndim == second.ndim == 1:
            return quicksum(a * b for a, b in zip(first.tolist(), second.tolist(), strict=True))
        return IndexedComponent_NDArrayMixin.__array_ufunc__(
            self, np.matmul, "__call__", first, second
        )

    def _entries(self, operand: Any) -> Any:
        """An operand as an array. One that has this component's labels is put in their order."""
        if not _has_labels(operand):
            return np.asarray(operand)
        labels = list(operand.keys())
        shape: Any = len(labels)
        if set(labels) == set(self._data):
            labels, shape = list(self._data), self.__array__().shape
        elif isinstance(operand, IndexedComponent) and operand.dim() != 1:
            return np.asarray(operand)
        return _object_array([operand[label] for label in labels]).reshape(shape)


def _has_labels(operand: Any) -> bool:
    if isinstance(operand, IndexedComponent):
        return bool(operand.is_indexed())
    return isinstance(operand, Mapping) or (hasattr(operand, "iloc") and operand.ndim == 1)


def _object_array(entries: list[Any]) -> Any:
    return np.fromiter(entries, dtype=object, count=len(entries))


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
    named = {column: k for k, column in enumerate(source.columns or ())}
    if labels and all(label in named for label in labels) and len(named) == source.size:
        kept = sorted(named[label] for label in labels)
        if len(kept) < source.size:
            source = Source(source.name, (len(kept),), tuple(source.labels[k] for k in kept))
            samples = replace(samples, values=samples.values.take(kept, axis=1), sources=(source,))
        return samples, np.searchsorted(kept, [named[label] for label in labels]).tolist()
    if list(named) != list(range(source.size)) and any(label in named for label in labels):
        raise SampleError(
            f"The index of {source.name} is {labels}, but its columns are {list(source.labels)}. "
            "Rename the columns, or pass a plain array to match them in order."
        )
    is_regrouped = len(sizes) > 1 and len(source.shape) > 1 and sizes != source.shape
    if math.prod(sizes) != source.size or is_regrouped:
        raise SampleError(f"The index of {source.name} has shape {sizes}, but {_describe(samples)}")
    if source.columns is None:
        samples = replace(samples, sources=(replace(source, columns=tuple(labels)),))
    return samples, range(source.size)
