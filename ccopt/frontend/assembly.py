"""What both front ends do alike: check a constraint's arguments, and assemble its rows."""

import uuid
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence, ValuesView
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats, Ints
from ccopt.data.ball import Wasserstein
from ccopt.data.errors import CcoptWarning, InputError, ModelError
from ccopt.data.samples import Samples, Source, as_samples, paired_rows, side_by_side
from ccopt.program.chance import Chance
from ccopt.program.rows import UncertainRows
from ccopt.program.terms import BilinearTerms

# The way out for a model that `solve` refuses, with what that way needs in its turn.
OTHER_SOLVER = (
    "give each chance constraint a numeric radius, as in `ball=ccopt.Wasserstein(radius=...)`, and "
    'solve `reformulate(model, method="cvar")` with a solver that takes it'
)


def new_key() -> str:
    return uuid.uuid4().hex


def own_samples(data: Any, weights: Any, name: str) -> Samples:
    """Checked samples that later edits to the user's array cannot reach."""
    samples = as_samples(data, weights, name)
    return replace(samples, values=np.array(samples.values, order="C"))


def new_samples_error(name: str) -> ModelError:
    return ModelError(
        f"{name} is uncertain, and its samples cannot be changed. For other samples, make a new "
        "Uncertain and new chance constraints from it. To check a decision on them, use "
        "result[constraint].validate(samples)."
    )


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
            if joined.index is not None and not any(map(joined.index.equals, self._indexes)):
                self._indexes.append(joined.index)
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


def check_ball(ball: Any) -> Wasserstein:
    """The ball of a chance constraint. `None` is the default ball."""
    if not isinstance(ball, Wasserstein | None):
        raise InputError(f"ball is {ball!r}, but must be a ball: ccopt.Wasserstein(radius=...).")
    return ball or Wasserstein()


def label_rows(rows: Any) -> list[tuple[str, Any]]:
    """Each row with its name, from one row, or from lists and dicts that may be nested."""
    labelled = list(_flatten(rows, None))
    if not labelled:
        raise ModelError("A chance constraint needs at least one row. Give a list of inequalities.")
    return [(f"row {k}" if name is None else name, row) for k, (name, row) in enumerate(labelled)]


def _flatten(rows: Any, name: str | None) -> Iterator[tuple[str | None, Any]]:
    if isinstance(rows, Mapping):
        for label, row in rows.items():
            yield from _flatten(row, str(label) if name is None else f"{name}[{label}]")
    elif isinstance(rows, list | tuple | Iterator | ValuesView) or (
        isinstance(rows, np.ndarray) and rows.ndim
    ):
        for k, row in enumerate(rows):
            yield from _flatten(row, None if name is None else f"{name}[{k}]")
    else:
        yield name, rows


def equality_error(place: str) -> ModelError:
    return ModelError(
        f"{place} is an equality, which no ball of distributions can keep. Match coefficients in "
        "ordinary constraints instead: for `p + alpha * xi == demand + xi`, write `p == demand` "
        "and `alpha == 1`."
    )


def not_affine_error(place: str, cause: str) -> ModelError:
    return ModelError(
        f"{place} is not affine in the uncertainty and in the decisions: {cause}. Compute "
        "nonlinear functions of the samples beforehand, as columns of their own, and write an "
        "absolute value or a maximum as several rows."
    )


def misplaced_error(uncertain: str, place: str) -> ModelError:
    return ModelError(
        f"The Uncertain {uncertain} appears in {place}, but has a meaning only inside a "
        "ChanceConstraint. Move the row into one, or use the samples' mean. For an uncertain cost, "
        "minimise a variable that a chance constraint keeps above that cost."
    )


def no_uncertainty_error(name: str) -> ModelError:
    return ModelError(
        f"The chance constraint {name} mentions no Uncertain. Wrap the samples in Uncertain(...), "
        "or write its rows as ordinary constraints."
    )


@dataclass(frozen=True)
class Heading:
    """What a chance constraint is, apart from its rows."""

    name: str
    key: str
    risk: float
    ball: Wasserstein


def chance_rows(
    heading: Heading,
    samples: Samples,
    row_names: Sequence[str],
    *,
    fixed: Floats,
    terms: BilinearTerms,
    rhs_matrix: csr_array,
    rhs_offset: Floats,
) -> Chance:
    """The rows `(fixed + terms(x)) @ ξ <= rhs_matrix @ x + rhs_offset`, checked."""
    heading.ball.scales(samples.dimension, samples.labels)  # A bad scale fails here, not mid-solve.
    terms = terms.without_zeros()
    rhs_matrix.eliminate_zeros()
    numbers = (fixed, terms.matrix.data, terms.directions.data, rhs_matrix.data, rhs_offset)
    if not all(np.isfinite(part).all() for part in numbers):
        raise ModelError(
            f"The chance constraint {heading.name} has a coefficient or a limit that is NaN or "
            "infinite. Correct the data, and leave out rows that have no limit."
        )
    bilinear = terms.directions, terms.row, terms.direction, terms.matrix
    rows = UncertainRows(row_names, fixed, *bilinear, rhs_matrix, rhs_offset)
    return Chance(heading.name, heading.key, heading.risk, heading.ball, samples, rows)


def warn_of_unused_columns(chances: Iterable[Chance]) -> None:
    """Warn where samples look transposed: wider than long, with columns that no row mentions."""
    used: dict[tuple[Source, int], Any] = {}
    for chance in chances:
        samples, start = chance.samples, 0
        for source in samples.sources:
            if source.size > samples.count:
                seen = chance.rows.reference[:, start : start + source.size].any(axis=0)
                used[source, samples.count] = seen | used.get((source, samples.count), seen)
            start += source.size
    for (source, count), seen in used.items():
        if not seen.all():
            warnings.warn(
                f"{source.name} has {count} samples of {source.size} columns, and {(~seen).sum()} "
                "of the columns are unused. Rows are samples: if yours are in the columns, "
                "transpose the array.",
                CcoptWarning,
                stacklevel=3,
            )
