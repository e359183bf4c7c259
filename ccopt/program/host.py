"""The deterministic part of a model, in one sparse standard form."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from ccopt.data.arrays import Floats, Mask
from ccopt.program import csr
from ccopt.program.affine import are_equal
from ccopt.program.cones import Cones, extended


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
        return csr.absolute(self.matrix)

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        """The columns' bounds, with those that are written as rows of one entry."""
        lower, upper, matrix = self.lower.copy(), self.upper.copy(), self.matrix
        rows = np.flatnonzero(csr.lengths(matrix) == 1)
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
            for part in ("matrix", "offset", "sizes", "kinds", "exponents")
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

    def without_integers(self) -> "Host":
        return replace(self, integer=np.zeros_like(self.integer))

    def without_cost(self) -> "Host":
        return replace(self, cost=np.zeros(self.size), offset=0.0, quadratic=None)

    def objective(self, x: Floats) -> float:
        curvature = 0.0 if self.quadratic is None else x @ (self.quadratic @ x) / 2
        return float(self.cost @ x + curvature + self.offset)

    def gradient(self, x: Floats) -> Floats:
        return self.cost if self.quadratic is None else self.cost + self.quadratic @ x

    def spending(self, x: Floats) -> float:
        """The size of the objective's terms at x."""
        curvature = 0.0 if self.quadratic is None else x @ (self.quadratic @ x)
        return float(np.abs(self.cost) @ np.abs(x) + curvature)


def with_second_order_cone(host: Host, matrix: csr_array, offset: Floats) -> Host:
    """The host with `v[0] >= ‖v[1:]‖₂` for `v = matrix @ x + offset`, after all its own cones."""
    sizes = [len(offset)]
    if (own := host.cones) is not None:
        matrix, offset = vstack([own.matrix, matrix], format="csr"), np.r_[own.offset, offset]
    return replace(host, cones=extended(own, matrix, offset, sizes))


def with_rows(host: Host, matrix: csr_array, lower: Floats, upper: Floats | None = None) -> Host:
    """The host with these rows after its own."""
    upper = np.full(len(lower), np.inf) if upper is None else upper
    return replace(
        host,
        matrix=vstack([host.matrix, matrix], format="csr"),
        row_lower=np.concatenate([host.row_lower, lower]),
        row_upper=np.concatenate([host.row_upper, upper]),
    )


def with_columns(host: Host, count: int, cost: float = 0.0, upper: float = np.inf) -> Host:
    """The host with more continuous columns, which nothing holds yet."""
    width, quadratic = host.size + count, host.quadratic
    return replace(
        host,
        cost=np.r_[host.cost, np.full(count, cost)],
        lower=np.r_[host.lower, np.full(count, -np.inf)],
        upper=np.r_[host.upper, np.full(count, upper)],
        integer=np.r_[host.integer, np.zeros(count, dtype=bool)],
        matrix=csr.widened(host.matrix, width),
        quadratic=None if quadratic is None else widened_square(quadratic, width),
        cones=host.cones and replace(host.cones, matrix=csr.widened(host.cones.matrix, width)),
    )


def widened_square(square: csr_array, size: int) -> csr_array:
    starts = np.pad(square.indptr, (0, size - square.shape[0]), mode="edge")
    return csr_array((square.data, square.indices, starts), (size, size))
