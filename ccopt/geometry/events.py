"""Safe sets, and the distance from samples to failure."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ccopt.data.arrays import Floats, Ints, as_floats
from ccopt.data.ball import Wasserstein
from ccopt.data.bounds import refuse_support
from ccopt.data.errors import InputError, SampleError
from ccopt.data.frames import as_labelled
from ccopt.data.labels import aligned, index_of, match, only_count
from ccopt.data.samples import Samples
from ccopt.geometry.ambiguity import AmbiguitySet
from ccopt.geometry.event_inputs import (
    PerSample,
    check_coefficients,
    check_limits,
    column_names,
    in_sample_order,
    last_labels,
    positive_class,
)
from ccopt.geometry.slacks import dense, row_slacks

_EUCLIDEAN = Wasserstein()


def distinct(names: Sequence[Any]) -> tuple[str, ...]:
    """Rows' names, with any that repeats numbered, so that results can be keyed by name."""
    texts = [str(name) for name in names]
    counts = Counter(texts)
    return tuple(f"{name} (row {k})" if counts[name] > 1 else name for k, name in enumerate(texts))


class LinearEvent:
    """The safe set `{z : A @ z <= b}`.

    Args:
        A: Rows by coordinates, dense or sparse; a vector is one row. The columns of a DataFrame
            are matched to those of the samples by name, and its index names the rows.
        b: One limit per row, or of shape (samples, rows) where limits differ by sample. Its
            labels are matched to those of the rows and of the samples.
        names: One per row.
        fitted_to: The samples on which the decision behind this event was optimised, if any.
    """

    def __init__(
        self,
        A: Any,
        b: Any,
        *,
        names: Sequence[Any] | None = None,
        fitted_to: Samples | None = None,
    ) -> None:
        A, b = as_labelled(A), as_labelled(b, samples=True)
        self.A, self.fitted_to = check_coefficients(A), fitted_to
        self._own_columns = last_labels(A)
        rows = tuple(A.index) if hasattr(A, "columns") else None
        if names is not None:
            names = [names] if isinstance(names, str) else names
        is_counted = rows is None or only_count(rows)
        self._names = names if names is not None or is_counted else rows
        if self._names is not None and len(self._names) != self.A.shape[0]:
            raise InputError(
                f"A has {self.A.shape[0]} rows, but there are {len(self._names)} names. "
                "Give one name per row."
            )
        if hasattr(b, "iloc") and (b.ndim == 2 or self.A.shape[0] > 1):
            labels = tuple(names) if is_counted and names is not None else rows
            b = aligned(b, labels, ("The rows of A", "the limits b"), axis=b.ndim - 1)
        self.b = check_limits(b, self.A.shape)
        self._index = index_of(b)  # Of the samples, where limits differ by sample.

    @property
    def columns(self) -> tuple[Any, ...] | None:
        """The names of the coordinates, if they have any."""
        if self._own_columns or self.fitted_to is None:
            return self._own_columns
        return column_names(self.fitted_to)

    def __repr__(self) -> str:
        rows, coordinates = self.A.shape
        limits = "" if self.b.ndim == 1 else f", limits for {len(self.b)} samples"
        return f"{type(self).__name__}(rows={rows}, coordinates={coordinates}{limits})"

    @cached_property
    def names(self) -> tuple[str, ...]:
        if self._names is None:
            return tuple(f"row {k}" for k in range(self.A.shape[0]))
        return distinct(self._names)

    def signed_distances(self, samples: Samples, ball: Wasserstein) -> Floats:
        """Each sample's signed distance to failure."""
        return AmbiguitySet.of(samples, ball).distances(self.aligned(samples), self.limits(samples))

    def holds_on_support(self, samples: Samples) -> bool:
        """Whether the samples have a support, no point of which fails."""
        if samples.support is None or self.b.ndim > 1:
            return False
        within = AmbiguitySet.of(samples, _EUCLIDEAN)
        return bool(within.nearest(self.aligned(samples), self.b, slice(1))[0][0] == np.inf)

    def row_slacks(self, samples: Samples) -> Iterator[tuple[Floats, float]]:
        """Row by row: every sample's slack in the row's own units, and the row's length."""
        A, b = self.aligned(samples), self.limits(samples)
        lengths = AmbiguitySet.of(samples, _EUCLIDEAN).norms(A).tolist()
        return zip(row_slacks(A, b, samples.values), lengths, strict=True)

    def nearest(self, samples: Samples, ball: Wasserstein, which: Ints) -> Ints:
        """The nearest row of each of the samples `which`."""
        A, b = self.aligned(samples), self.limits(samples)
        return AmbiguitySet.of(samples, ball).nearest(A, b, which)[1]

    def project(self, samples: Samples, ball: Wasserstein, which: Ints, lengths: Floats) -> Floats:
        """The boundary points nearest to the safe samples `which`, at distances `lengths`."""
        rows = dense(self.aligned(samples)[self.nearest(samples, ball, which)])
        paths = AmbiguitySet.of(samples, ball).paths(rows, np.arange(len(rows)), which)
        return samples.values[which] + paths.moves(lengths)

    def evaluated(self, samples: Samples) -> "LinearEvent":
        """This event as plain data, for a result to keep."""
        return self

    @property
    def arrays(self) -> list[Floats]:
        """Those that may be the caller's own."""
        return [part for part in (self.A, self.b) if isinstance(part, np.ndarray)]

    def limits(self, samples: Samples) -> Floats:
        """b, in the order of the samples where it differs by sample."""
        if self.b.ndim == 1:
            return self.b
        if len(self.b) != samples.count:
            raise SampleError(
                f"The event has {self.A.shape[0]} row(s) with limits or labels for {len(self.b)} "
                f"samples, but there are {samples.count}. Build the event for these samples."
            )
        return in_sample_order(self.b, self._index, samples, "the event's limits or labels")

    def aligned(self, samples: Samples) -> Any:
        """A, with its columns in the order of the samples'."""
        order = None
        if self._own_columns:
            sides = ("The event's columns", "those of the samples")
            order = match(self.columns, column_names(samples), sides, extra=True, required=True)
        elif self.fitted_to is not None and self.fitted_to.sources != samples.sources:
            order = self.fitted_to.find(column_names(samples))
        if order is not None:
            matched = np.zeros((self.A.shape[0], samples.dimension))
            matched[:, order] = dense(self.A)
            return matched
        if samples.dimension != self.A.shape[1]:
            raise SampleError(
                f"The event has {self.A.shape[1]} coordinates, but the samples have shape "
                f"{samples.values.shape}. Rows are samples: give one column per column of A."
            )
        return self.A


class ClassifierEvent(LinearEvent):
    """The points that a linear classifier gets right: `y * (coef @ x + intercept) >= 0`.

    The ball moves features and never labels (Yang and Gao, Section 5.1). There is one row per
    class, which binds only that class's samples.

    Args:
        coef, intercept: As in scikit-learn's `coef_` and `intercept_`.
        labels: One per sample, of two classes.
        positive: The class predicted where the score is positive. By default the later one in
            sorted order, as in scikit-learn.
    """

    def __init__(self, coef: Any, intercept: Any, labels: Any, *, positive: Any = None) -> None:
        coef, labels = as_labelled(coef), as_labelled(labels, samples=True)
        w, r = dense(check_coefficients(coef, "coef")), as_floats(intercept, "intercept").ravel()
        if len(w) != 1 or len(r) != 1 or not math.isfinite(r[0]):
            raise InputError(
                "A binary classifier has one vector coef and one finite intercept, but their "
                f"shapes are {w.shape} and {r.shape}. Take one class against the rest."
            )
        if not (w.any() or r.any()):
            raise InputError("coef and intercept are all 0, so nothing is classified. Fit them.")
        is_positive = positive_class(np.asarray(labels), positive)
        limits = np.where(is_positive[:, None], [math.inf, r[0]], [-r[0], math.inf])
        super().__init__(np.vstack([w, -w]), limits, names=("negative class", "positive class"))
        self._own_columns, self._index = last_labels(coef), index_of(labels)

    @property
    def arrays(self) -> list[Floats]:
        return []


class DistanceEvent:
    """Any safe set, given by how far each sample is from failure.

    Args:
        distance: One number per sample, or a function from the array of samples to them, in the
            ball's norm and scale, and within any support. A sample at 0 or below has failed.
        project: The nearest failing point of each sample, or a function that gives them. Only the
            worst-case distribution needs it.
    """

    names = ("event",)
    fitted_to = None

    def __init__(self, distance: Any, *, project: Any = None) -> None:
        self._distance = PerSample.read(distance, "distance")
        self._points = None if project is None else PerSample.read(project, "project")

    def __repr__(self) -> str:
        return f"DistanceEvent({'a function' if callable(self._distance.given) else 'an array'})"

    def signed_distances(self, samples: Samples, ball: Wasserstein | None = None) -> Floats:
        refuse_support(
            ball,
            "a DistanceEvent's distances are given, and cannot follow it",
            "Give each sample's distance to the failing points within the support, with inf where "
            "there is none, and a ball without `support`. Or use a LinearEvent.",
        )
        distances = self._distance.numbers(samples, 1)[:, 0]
        return np.where(distances == 0, -np.finfo(float).tiny, distances)

    def holds_on_support(self, samples: Samples) -> bool:
        return False

    def row_slacks(self, samples: Samples) -> Iterator[tuple[Floats, float]]:
        yield self.signed_distances(samples), 1.0

    def nearest(self, samples: Samples, ball: Wasserstein, which: Ints) -> Ints:
        return np.zeros(len(which), dtype=np.intp)

    def project(self, samples: Samples, ball: Wasserstein, which: Ints, lengths: Floats) -> Floats:
        if self._points is None:
            raise InputError(
                "Distances do not say where the samples move to. Give DistanceEvent(..., "
                "project=...), or read `.moved` and `.moved_masses`."
            )
        return self._points.points(samples)[which]

    def evaluated(self, samples: Samples) -> "DistanceEvent":
        points = None if self._points is None else self._points.points(samples)
        return DistanceEvent(self.signed_distances(samples), project=points)

    @property
    def arrays(self) -> list[Floats]:
        points = self._points and self._points.given
        return [points] if isinstance(points, np.ndarray) else []


Event = LinearEvent | DistanceEvent


def check_event(event: Any) -> Event:
    if not isinstance(event, Event):
        raise InputError(
            f"event must be a LinearEvent, ClassifierEvent or DistanceEvent, not "
            f"{type(event).__name__}. For a chance constraint, pass `constraint.event()`."
        )
    return event
