"""Chance rows written with affine atoms, and the coefficients that NumPy finds in them.

Each table gives an atom's NumPy and CVXPY spellings. Pyomo takes NumPy's, on arrays of expressions.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

SHAPE = (2, 3)  # Of the uncertainty, and of the two arrays of decisions.
NUMPY, CVXPY = 0, 1
Spellings = tuple[Callable[..., Any], Callable[..., Any]]
_KERNEL = np.array([1.0, -0.5])


def _alike(spelling: Callable[..., Any]) -> Spellings:
    """For atoms that both libraries spell the same way, given the library."""
    return lambda *args: spelling(np, *args), lambda *args: spelling(cp, *args)


def _numbers(*shape: int) -> np.ndarray:
    return np.cos(np.arange(1.0, np.prod(shape) + 1)).reshape(shape)


def _flat(m: Any) -> Any:
    return m.flatten(order="C")


def _cube(lib: Any, m: Any) -> Any:
    return lib.stack([m, -0.5 * m[::-1]], axis=1)


def _square(m: Any) -> Any:
    return _numbers(*m.shape[::-1]) @ m


def _four_by_four(m: Any) -> Any:
    return _numbers(4, m.shape[0]) @ m @ _numbers(m.shape[1], 4)


# From the uncertainty and an array of decisions.
PRODUCTS: dict[str, Spellings] = {
    "none": _alike(lambda lib, xi, y: xi),
    "multiply": _alike(lambda lib, xi, y: lib.multiply(y, xi)),
    "broadcast": _alike(lambda lib, xi, y: lib.multiply(xi, y[:1])),
    "matmul": _alike(lambda lib, xi, y: xi @ y.T),
    "matmul on the left": _alike(lambda lib, xi, y: y.T @ xi),
    "outer": _alike(lambda lib, xi, y: lib.outer(xi[0], y[:, 1])),
    "times a total": _alike(lambda lib, xi, y: y * lib.sum(xi)),
}
# From a matrix with at least two rows and columns.
MAPS: dict[str, Spellings] = {
    "negation": _alike(lambda lib, m: -m),
    "division": _alike(lambda lib, m: m / (2 + _numbers(*m.shape))),
    "transpose": _alike(lambda lib, m: m.T),
    "slice": _alike(lambda lib, m: m[::-1, 1:]),
    "index": _alike(lambda lib, m: m[[1, 0, 1], [0, 1, 1]]),
    "mask": _alike(lambda lib, m: m[_numbers(*m.shape) < 0]),
    "reshape C": _alike(lambda lib, m: lib.reshape(m, m.shape[::-1], order="C")),
    "reshape F": _alike(lambda lib, m: lib.reshape(m, m.shape[::-1], order="F")),
    "vec": (lambda m: m.ravel("F"), lambda m: cp.vec(m, order="F")),
    "cumsum 0": _alike(lambda lib, m: lib.cumsum(m, axis=0)),
    "cumsum 1": _alike(lambda lib, m: lib.cumsum(m, axis=1)),
    "diff 0": _alike(lambda lib, m: lib.diff(m, axis=0)),
    "diff 1": _alike(lambda lib, m: lib.diff(m, axis=1)),
    "second diff": _alike(lambda lib, m: lib.diff(_flat(m), 2)),
    "sum": _alike(lambda lib, m: lib.sum(m)),
    "sum 0": _alike(lambda lib, m: lib.sum(m, axis=0)),
    "sum 1": _alike(lambda lib, m: lib.sum(m, axis=1, keepdims=True)),
    "mean": _alike(lambda lib, m: lib.mean(m, axis=1)),
    "N-d sum": _alike(lambda lib, m: lib.sum(_cube(lib, m), axis=(0, 2))),
    "N-d sum 1": _alike(lambda lib, m: lib.sum(_cube(lib, m), axis=1)),
    "N-d cumsum": _alike(lambda lib, m: lib.cumsum(_cube(lib, m), axis=1)),
    "N-d matmul": _alike(lambda lib, m: _cube(lib, m) @ _numbers(m.shape[1], 2)),
    "N-d transpose": _alike(lambda lib, m: lib.transpose(_cube(lib, m), (2, 0, 1))),
    "swapaxes": _alike(lambda lib, m: lib.swapaxes(_cube(lib, m), 0, 2)),
    "moveaxis": _alike(lambda lib, m: lib.moveaxis(_cube(lib, m), [0], [2])),
    "squeeze": _alike(lambda lib, m: lib.squeeze(m[:1])),
    "broadcast_to": _alike(lambda lib, m: lib.broadcast_to(m[0], (2, m.shape[1]))),
    "hstack": _alike(lambda lib, m: lib.hstack([m, 2 * m[:, :1]])),
    "vstack": _alike(lambda lib, m: lib.vstack([m[1], 2 * m])),
    "concatenate": _alike(lambda lib, m: lib.concatenate([m[:, 1:], -m], axis=1)),
    "bmat": (lambda m: np.block([[m, -m], [2 * m, m]]), lambda m: cp.bmat([[m, -m], [2 * m, m]])),
    "matmul left": _alike(lambda lib, m: _square(m)),
    "matmul right": _alike(lambda lib, m: m @ _numbers(m.shape[1], 2)),
    "vdot": (lambda m: (_numbers(*m.shape) * m).sum(), lambda m: cp.vdot(_numbers(*m.shape), m)),
    "einsum": _alike(lambda lib, m: lib.einsum("ij,kj->ki", m, _numbers(2, m.shape[1]))),
    "kron left": _alike(lambda lib, m: lib.kron(_numbers(2, 2), m)),
    "kron right": _alike(lambda lib, m: lib.kron(m, _numbers(1, 2))),
    "convolve": _alike(lambda lib, m: lib.convolve(_KERNEL, _flat(m))),
    "trace": _alike(lambda lib, m: lib.trace(_square(m))),
    "trace of a block": _alike(lambda lib, m: lib.trace(m[:2, :2])),
    "diagonal": _alike(lambda lib, m: lib.diag(_square(m))),
    "upper diagonal": _alike(lambda lib, m: lib.diag(_square(m), 1)),
    "diag": _alike(lambda lib, m: lib.diag(m[0], -1)),
    "upper_tri": (
        lambda m: _four_by_four(m)[np.triu_indices(4, 1)],
        lambda m: cp.upper_tri(_four_by_four(m)),
    ),
    "vec_to_upper_tri": (
        lambda m: np.array([[m[0, 0], m[0, 1]], [0, _flat(m)[2]]]),
        lambda m: cp.vec_to_upper_tri(_flat(m)[:3]),
    ),
    "partial_trace": (
        lambda m: _four_by_four(m)[:2, :2] + _four_by_four(m)[2:, 2:],
        lambda m: cp.partial_trace(_four_by_four(m), (2, 2), 0),
    ),
    "partial_transpose": (
        lambda m: _four_by_four(m).reshape(2, 2, 2, 2).swapaxes(0, 2).reshape(4, 4),
        lambda m: cp.partial_transpose(_four_by_four(m), (2, 2), 0),
    ),
    "real": (lambda m: m, cp.real),
    "conj": (lambda m: m, cp.conj),
}
_MOST_ROWS = 3


@dataclass(frozen=True)
class Formula:
    """maps(product(ξ, y) − z) ≤ margin, where y, z and the margin are affine in the decisions.

    Each affine function is a matrix, with the constant in its last column.
    """

    product: str
    maps: tuple[str, ...]
    y: np.ndarray
    z: np.ndarray
    margin: np.ndarray

    def sides(self, library: int, xi: Any, affine: Callable[[np.ndarray], Any]) -> tuple[Any, Any]:
        """The rows' smaller and larger sides, given the value of any affine function."""
        # Pyomo's own kind of array cannot be summed.
        plain = np.asarray if library == NUMPY else lambda expression: expression
        left = plain(PRODUCTS[self.product][library](xi, affine(self.y).reshape(SHAPE, order="C")))
        left = left - affine(self.z[: left.size]).reshape(left.shape, order="C")
        for name in self.maps:
            if left.ndim != 2 or min(left.shape) < 2:
                break
            left = plain(MAPS[name][library](left))
        if left.size > _MOST_ROWS:  # Blends are cheap to judge, and still show any wrong entry.
            left = _numbers(2, left.size) @ _flat(left)
        return left, affine(self.margin)[0]

    def excess(self, xi: np.ndarray, x: np.ndarray) -> np.ndarray:
        left, right = self.sides(NUMPY, xi.reshape(SHAPE), lambda f: f @ np.append(x, 1))
        return np.ravel(left - right)

    def coefficients(self) -> dict[str, np.ndarray]:
        """The fields of a `Chance`, from NumPy's values at the origin and at unit vectors."""
        xis, xs = (np.eye(n + 1, n, -1) for n in (np.prod(SHAPE), self.y.shape[1] - 1))
        values = np.array([[self.excess(xi, x) for x in xs] for xi in xis]).transpose(2, 0, 1)
        values[:, 1:] -= values[:, :1]
        values[:, :, 1:] -= values[:, :, :1]
        values[np.abs(values) < 1e-12] = 0
        a, b = values[:, 1:], -values[:, 0]
        return {"a0": a[:, :, 0], "a1": a[:, :, 1:], "b0": b[:, 0], "b1": b[:, 1:]}

    def converted(self, decisions: np.ndarray | float, data: float) -> "Formula":
        per_x = 1 / np.append(np.broadcast_to(decisions, self.y.shape[1] - 1), 1)
        return replace(
            self, y=self.y * per_x, z=self.z * per_x * data, margin=self.margin * per_x * data
        )
