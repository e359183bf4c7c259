"""Vectors of bi-affine functions, as sparse rows over products of symbols.

A symbol packs two indices into one integer: a decision's in the high half, and an uncertain
coordinate's in the low half. Index 0 stands for the number 1. So symbol 0 is the constant, and
the product of a decision and a coordinate is the sum of their symbols.

The rows are bare arrays, because building a SciPy matrix costs more than most steps on them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.program.affine import spans

DECISION_SHIFT = 32
COORDINATE_MASK = 2**DECISION_SHIFT - 1

# Up to this many entries, leaving duplicates unsummed is cheaper than a call to SciPy.
FEW_ENTRIES = 2000


@dataclass(slots=True, eq=False)
class Forms:
    """Row i is the sum of `values[e] * symbols[e]` for e from `starts[i]` up to `starts[i + 1]`.

    A form whose symbols are the row numbers of another form is a linear map that acts on it.
    """

    starts: Ints
    symbols: Ints
    values: Floats

    @classmethod
    def of_symbols(cls, symbols: Ints) -> "Forms":
        return cls(np.arange(len(symbols) + 1), symbols, np.ones(len(symbols)))

    @classmethod
    def of_numbers(cls, numbers: Floats) -> "Forms":
        return cls(np.arange(len(numbers) + 1), np.zeros(len(numbers), dtype=np.intp), numbers)

    @classmethod
    def of_entries(cls, rows: Ints, symbols: Ints, values: Floats, size: int) -> "Forms":
        if (rows[1:] < rows[:-1]).any():
            order = rows.argsort(kind="stable")
            rows, symbols, values = rows[order], symbols[order], values[order]
        return cls(rows.searchsorted(np.arange(size + 1)), symbols, values)

    @property
    def size(self) -> int:
        return len(self.starts) - 1

    @property
    def rows(self) -> Ints:
        return np.arange(self.size).repeat(self.starts[1:] - self.starts[:-1])

    @property
    def has_decisions(self) -> bool:
        return bool((self.symbols >> DECISION_SHIFT).any())

    @property
    def has_coordinates(self) -> bool:
        return bool((self.symbols & COORDINATE_MASK).any())

    def lengths(self, rows: Ints) -> Ints:
        return self.starts[rows + 1] - self.starts[rows]

    def only(self, kept: Mask) -> "Forms":
        """With just these of its entries."""
        return Forms.of_entries(self.rows[kept], self.symbols[kept], self.values[kept], self.size)

    def __neg__(self) -> "Forms":
        return Forms(self.starts, self.symbols, -self.values)


def stack(forms: Sequence[Forms]) -> Forms:
    if len(forms) == 1:
        return forms[0]
    starts, offset = [forms[0].starts[:1]], 0
    for form in forms:
        starts.append(form.starts[1:] + offset)
        offset += len(form.values)
    return Forms(np.concatenate(starts), *_entries(forms))


def add(forms: Sequence[Forms]) -> Forms:
    symbols, values = _entries(forms)
    if forms[0].size == 1:
        return Forms(np.array([0, len(values)]), symbols, values)
    rows = np.concatenate([form.rows for form in forms])
    return Forms.of_entries(rows, symbols, values, forms[0].size)


def apply(linear_map: Forms, form: Forms) -> Forms:
    """The linear combinations of the rows of `form` that `linear_map` lists."""
    is_long = form.lengths(linear_map.symbols).sum() > FEW_ENTRIES
    if is_long and len(linear_map.values) > linear_map.size:
        return _apply_and_sum(linear_map, form)
    owners, entries = spans(form.starts, linear_map.symbols)
    values = form.values[entries] * linear_map.values[owners]
    return Forms(owners.searchsorted(linear_map.starts), form.symbols[entries], values)


def multiply(left: Forms, right: Forms) -> Forms:
    """Row by row, the product of a form in the decisions and a form in the coordinates."""
    owners, entries = spans(right.starts, left.rows)
    values = left.values[owners] * right.values[entries]
    return Forms(
        owners.searchsorted(left.starts), left.symbols[owners] + right.symbols[entries], values
    )


def _apply_and_sum(linear_map: Forms, form: Forms) -> Forms:
    symbols, columns = np.unique(form.symbols, return_inverse=True)
    outer = (linear_map.values, linear_map.symbols, linear_map.starts)
    inner = csr_array((form.values, columns, form.starts), shape=(form.size, len(symbols)))
    product = csr_array(outer, shape=(linear_map.size, form.size)) @ inner
    return Forms(product.indptr.astype(np.intp, copy=False), symbols[product.indices], product.data)


def _entries(forms: Sequence[Forms]) -> tuple[Ints, Floats]:
    symbols = np.concatenate([form.symbols for form in forms])
    return symbols, np.concatenate([form.values for form in forms])
