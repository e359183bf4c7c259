"""A chance constraint's rows, from the user's lists to their factored form."""

from collections.abc import Iterator, Mapping, Sequence, ValuesView
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ccopt.data.arrays import CHUNK_ENTRIES, Floats, Ints
from ccopt.data.ball import Wasserstein
from ccopt.data.errors import InputError, ModelError
from ccopt.data.samples import Samples
from ccopt.frontend.names import Listed
from ccopt.geometry.ambiguity import supported
from ccopt.geometry.sparse_rows import SparseRows, is_sparse_enough
from ccopt.program import csr
from ccopt.program.affine import spans, totals
from ccopt.program.bilinear import factor
from ccopt.program.chance import Chance, Grouping
from ccopt.program.rows import UncertainRows


@dataclass(frozen=True)
class Heading:
    """What a chance constraint is, apart from its rows and samples. It holds no parameter."""

    name: str
    key: str
    risk: float
    ball: Wasserstein
    joint: bool = True

    def chance(
        self,
        samples: Samples,
        rows: UncertainRows,
        written: Grouping | None = None,
        parts: Grouping | None = None,
    ) -> Chance:
        """Unless it is `joint`, each of the `parts` holds alone: by default, each written row."""
        if self.ball.scale is not None:  # A bad one fails here, not mid-solve.
            self.ball.scales(samples.dimension, samples.labels)
        remedy = "Correct the data, and leave out rows that have no limit."
        check_finite(rows, f"The chance constraint {self.name}", remedy)
        parts = parts or written or Grouping(np.arange(len(rows.fixed)), rows.names)
        is_joint, ball = self.joint or len(parts.names) == 1, self.ball
        if ball.support is not None:
            samples, ball = supported(samples, ball), replace(ball, support=None)
        fields = self.name, self.key, self.risk, ball, samples, rows
        return Chance(*fields, written=written, parts=None if is_joint else parts)


def check_finite(rows: UncertainRows, owner: str, remedy: str) -> None:
    numbers = (rows.term_matrix.data, rows.directions.data, rows.rhs_matrix.data)
    fixed = rows.fixed.tocsr().data if isinstance(rows.fixed, SparseRows) else rows.fixed
    if not all(np.isfinite(part).all() for part in (*numbers, fixed, rows.rhs_offset)):
        bad = np.flatnonzero(~np.isfinite(rows.rhs_offset))
        place = f", in {rows.names[bad[0]]}" if len(bad) and rows.names[bad[0]] != owner else ""
        raise ModelError(
            f"{owner} has a coefficient or a limit that is NaN or infinite{place}. {remedy}"
        )


def check_joint(joint: Any) -> bool:
    if not isinstance(joint, bool | np.bool_):
        raise InputError(
            f"joint is {joint!r:.80}, but must be True, for rows that hold together, or False, "
            "for rows that each hold by themselves."
        )
    return bool(joint)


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
            yield from _flatten(row, None if name is None else Listed(f"{name}[{k}]"))
    else:
        yield name, rows


def assemble(
    names: Sequence[str],
    products: tuple[Ints, Ints, Ints, Floats],
    directions: csr_array,
    width: int,
    meanings: csr_array | None = None,
) -> UncertainRows:
    """The rows in which the sum of `value * x[column] * (directions[direction] @ ξ)` is at most 0.

    Args:
        products: Their sorted rows, columns, directions and values. -1 stands for the number 1.
        width: The length of x.
        meanings: x in terms of the program's columns, unless it is those itself.
    """
    (row, column, direction, value), count = products, len(names)
    decided, uncertain = column >= 0, direction >= 0
    both, neither = decided & uncertain, ~decided & ~uncertain

    def sums(chosen: Any, places: Ints, weights: Floats, size: int) -> csr_array:
        starts = row[chosen].searchsorted(np.arange(count + 1))
        return csr.compressed(weights[chosen], places[chosen], starts, size)

    left, dimension = uncertain & ~decided, directions.shape[1]
    lengths = csr.lengths(directions)
    is_sparse = is_sparse_enough((count, dimension), lengths[direction[uncertain]].sum())
    if is_sparse or lengths[direction[left]].sum() > CHUNK_ENTRIES:
        fixed = sums(left, direction, value, directions.shape[0]) @ directions
        fixed = SparseRows(fixed) if is_sparse else fixed.toarray()
    else:  # SciPy's overhead would dominate.
        owners, entries = spans(directions.indptr, direction[left])
        places = row[left][owners] * dimension + directions.indices[entries]
        weights = value[left][owners] * directions.data[entries]
        fixed = totals(places, weights, count * dimension).reshape(count, dimension)
    rhs = sums(decided & ~uncertain, column, -value, width)
    used, which = np.unique(direction[both], return_inverse=True)
    if 0 < len(used) < directions.shape[0]:
        directions = csr.take(directions, used)
    terms = factor(row[both], which, column[both], value[both], directions, width)
    if meanings is not None:
        rhs = rhs @ meanings
        matrix = terms.matrix @ meanings if len(terms.row) else csr.empty(0, meanings.shape[1])
        terms = replace(terms, matrix=matrix).without_zeros()
    rhs.sort_indices()
    rhs.eliminate_zeros()
    offset = 0.0 - totals(row[neither], value[neither], count)
    bilinear = terms.directions, terms.row, terms.direction, terms.matrix
    return UncertainRows(names, fixed, *bilinear, rhs, offset)
