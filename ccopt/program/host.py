"""The deterministic part of a model, in one sparse standard form."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.program.affine import are_equal


@dataclass(frozen=True, eq=False)
class Cones:
    """Second-order cones: `matrix @ x + offset` is cut into pieces v with `v[0] >= ‖v[1:]‖₂`."""

    matrix: csr_array
    offset: Floats
    sizes: Ints

    @property
    def starts(self) -> Ints:
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def owners(self) -> Ints:
        """The cone of each row."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def rotated(self) -> Mask:
        """Which cones are written `‖v[2:]‖² <= u * w`, with u = v[0] + v[1] and w = v[0] - v[1].

        Any cone can be read so. It is meant so where the two rows share a column.
        """
        long = np.flatnonzero(self.sizes > 2)
        heads, seconds = (self.matrix[self.starts[long] + k] != 0 for k in (0, 1))
        rotated = np.zeros(len(self.sizes), dtype=bool)
        rotated[long] = np.diff(heads.multiply(seconds).tocsr().indptr) > 0
        return rotated

    @cached_property
    def in_norm(self) -> Mask:
        """The rows that are entries of a norm, and neither its bound nor a factor."""
        return np.arange(len(self.offset)) - self.starts[self.owners] > self.rotated[self.owners]

    @cached_property
    def factors(self) -> list[tuple[csr_array, Floats]]:
        """The matrices and offsets of u and of w, with a row for each rotated cone."""
        first = self.starts[self.rotated]
        heads, seconds = self.matrix[first], self.matrix[first + 1]
        return [
            (heads + sign * seconds, self.offset[first] + sign * self.offset[first + 1])
            for sign in (1, -1)
        ]

    def sides(self, x: Floats) -> tuple[Floats, Floats]:
        """Each cone's `v[0]` and `‖v[1:]‖₂` at x."""
        entries = self.matrix @ x + self.offset
        heads = entries[self.starts]
        entries[self.starts] = 0
        return heads, np.sqrt(np.add.reduceat(entries**2, self.starts))


@dataclass(frozen=True, eq=False)
class Host:
    """Minimise `cost @ x + x @ quadratic @ x / 2 + offset`.

    Subject to `row_lower <= matrix @ x <= row_upper`, `lower <= x <= upper`, the cones and
    integrality. Missing bounds are ±inf.
    """

    cost: Floats
    lower: Floats
    upper: Floats
    integer: Mask
    matrix: csr_array
    row_lower: Floats
    row_upper: Floats
    offset: float = 0.0
    quadratic: csr_array | None = None  # Symmetric and positive semidefinite.
    cones: Cones | None = None

    @property
    def size(self) -> int:
        return len(self.cost)

    @property
    def is_linear(self) -> bool:
        return self.quadratic is None and self.cones is None

    @cached_property
    def absolute_matrix(self) -> csr_array:
        return abs(self.matrix)

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        """The columns' bounds, with those that are written as rows of one entry."""
        lower, upper, matrix = self.lower.copy(), self.upper.copy(), self.matrix
        rows = np.flatnonzero(np.diff(matrix.indptr) == 1)
        columns, factors = matrix.indices[matrix.indptr[rows]], matrix.data[matrix.indptr[rows]]
        ends = np.sort([self.row_lower[rows] / factors, self.row_upper[rows] / factors], axis=0)
        free = ~self.integer[columns]
        np.maximum.at(lower, columns[free], ends[0, free])
        np.minimum.at(upper, columns[free], ends[1, free])
        return np.minimum(lower, self.upper), np.maximum(upper, self.lower)

    def has_same_coefficients(self, other: "Host") -> bool:
        """Whether the two differ at most in their linear costs, bounds and rows' limits."""
        pairs: list[tuple[Any, Any]] = [(self.matrix, other.matrix), (self.integer, other.integer)]
        pairs.append((self.quadratic, other.quadratic))
        pairs += [
            (getattr(self.cones, part, None), getattr(other.cones, part, None))
            for part in ("matrix", "offset", "sizes")
        ]
        return all(are_equal(*pair) for pair in pairs)

    def has_same_limits(self, other: "Host") -> bool:
        """Whether the two allow the same decisions, and rank them nearly alike."""
        parts = ("lower", "upper", "row_lower", "row_upper")
        return (
            self.has_same_coefficients(other)
            and all(are_equal(getattr(self, part), getattr(other, part)) for part in parts)
            and bool(np.abs(self.cost - other.cost).max() <= 0.01 * np.abs(self.cost).max())
        )

    def without_cost(self) -> "Host":
        return replace(self, cost=np.zeros(self.size), offset=0.0, quadratic=None)

    def objective(self, x: Floats) -> float:
        curvature = 0.0 if self.quadratic is None else x @ (self.quadratic @ x) / 2
        return float(self.cost @ x + curvature + self.offset)

    def spending(self, x: Floats) -> float:
        """The size of the objective's terms at x."""
        curvature = 0.0 if self.quadratic is None else x @ (self.quadratic @ x)
        return float(np.abs(self.cost) @ np.abs(x) + curvature)


def with_second_order_cone(host: Host, matrix: csr_array, offset: Floats) -> Host:
    """The host with `v[0] >= ‖v[1:]‖₂` for `v = matrix @ x + offset`, after all its own cones."""
    sizes = np.array([len(offset)])
    if (own := host.cones) is not None:
        matrix, offset = vstack([own.matrix, matrix], format="csr"), np.r_[own.offset, offset]
        sizes = np.r_[own.sizes, sizes]
    return replace(host, cones=Cones(matrix, offset, sizes))
