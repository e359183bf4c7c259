"""Each kind of cone once: what lies in it, its tangents, its dual, and the scalings that keep it.

An object holds all of a host's cones of one kind. A tangent is a row `normal @ v >= 0` that the
whole cone meets, which is to say that its normal lies in the dual cone.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.program.affine import Affine

_STEEPEST = 20.0  # The log of the largest ratio within a tangent. Solvers drop what is beyond it.
_ANY_SLOPE = 600.0  # Likewise where no solver is involved.
_TINY = 1e-300
_RANK_TOL = 1e-7  # A dual's eigenvalue below this share of its largest gives no tangent.


@dataclass(frozen=True, eq=False)
class Kind(ABC):
    """`matrix @ x + offset`, cut into pieces v of these sizes."""

    matrix: csr_array
    offset: Floats
    sizes: Ints
    exponents: Floats
    members: Ints  # Where its cones are among the host's,
    rows: Ints  # and where its rows are.

    @property
    def starts(self) -> Ints:
        return np.cumsum(self.sizes) - self.sizes

    def at(self, x: Floats) -> Floats:
        return np.asarray(self.matrix @ x[: self.matrix.shape[1]] + self.offset)

    @abstractmethod
    def sides(self, v: Floats) -> tuple[Floats, Floats]:
        """Two sizes for each cone, of which the first is the larger where v lies inside."""

    @abstractmethod
    def into_dual(self, duals: Floats) -> Floats:
        """A point of the dual cones near these multipliers."""

    @abstractmethod
    def dual_tangents(self, duals: Floats) -> csr_array:
        """Normals of tangents that say what these multipliers say of the cones."""

    @abstractmethod
    def balancing(self, columns: Floats) -> list[csr_array]:
        """Maps of the cones onto themselves which, applied in turn, give their rows size 1."""

    def _normals(self, owners: Ints, normals: Floats) -> csr_array:
        """Dense normals to cones of one size, as a matrix over all the rows."""
        count, size = normals.shape
        places = (owners[:, None] * size + np.arange(size)).ravel()
        entries = normals.ravel(), places, np.arange(count + 1) * size
        return csr_array(entries, (count, len(self.offset)))


class SecondOrder(Kind):
    """`v[0] >= ‖v[1:]‖₂`."""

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

    def sides(self, v: Floats) -> tuple[Floats, Floats]:
        starts, squares = self.starts, v**2
        squares[starts] = 0
        return v[starts], np.sqrt(np.add.reduceat(squares, starts))

    def into_dual(self, duals: Floats) -> Floats:
        raised = duals.copy()
        raised[self.starts] = np.maximum(*self.sides(duals))
        return raised

    def dual_tangents(self, duals: Floats) -> csr_array:
        duals = self.into_dual(duals)
        normals = duals / np.maximum(duals[self.starts], _TINY)[self.owners]
        return csr_array((normals, (self.owners, np.arange(len(duals)))))

    def balancing(self, columns: Floats) -> list[csr_array]:
        """In `‖v‖² <= u * w` each factor gets a size of its own.

        As written, a square of 1e8 is compared with 1 in `‖(w - 1, 2 v)‖ <= w + 1`, where a
        tolerance on the norm hides all of v.
        """
        sizes = _rounded(np.maximum.reduceat(_largest(self.matrix, 0.0, columns), self.starts))
        u, w = (_rounded(_largest(*factor, columns)) for factor in self.factors)
        sizes[self.rotated] = np.sqrt(u * w)
        first = self.starts[self.rotated]
        plain = np.setdiff1d(np.arange(len(self.offset)), [first, first + 1])
        rows = np.r_[plain, first, first, first + 1, first + 1]
        places = rows, np.r_[plain, *(first, first + 1) * 2]

        def mixing(singles: Any, *pairs: Any) -> csr_array:
            parts = [np.broadcast_to(pair, len(first)) for pair in pairs]
            return csr_array((np.r_[np.broadcast_to(singles, len(plain)), *parts], places))

        # In two steps, so that what cancels in u and w does so before it is scaled.
        merge = mixing(1 / sizes[self.owners[plain]], 0.5 / u, 0.5 / w, 0.5 / u, -0.5 / w)
        return [mixing(1.0, 1.0, 1.0, 1.0, -1.0), merge]


@dataclass(frozen=True, eq=False)
class Means:
    """Rows v that are at most about `u**share * w**(1 - share)`, for other rows u and w."""

    v: Ints
    u: Ints
    w: Ints
    share: Floats

    def at(self, entries: Floats) -> Floats:
        u, w = np.maximum(entries[self.u], 0), np.maximum(entries[self.w], 0)
        return np.asarray(u**self.share * w ** (1 - self.share))


class Curved(Kind):
    """Cones of one size, other than second-order ones. They are known by their tangents."""

    is_even: ClassVar[bool] = True  # Whether `means` bound -v as well as v.

    @property
    @abstractmethod
    def means(self) -> Means: ...

    @abstractmethod
    def first_tangents(self) -> csr_array:
        """Normals of a rough outer approximation."""

    @abstractmethod
    def _nearest(self, v: Floats, steepest: float) -> Floats:
        """By cone, normals of length about 1 to tangents near v. The first is the tightest."""

    def needs(self, v: Floats) -> Floats:
        """What each row that bounds the others must be, given those. 0 if that is not known."""
        return np.zeros(len(v))

    def tangents(self, v: Floats) -> tuple[Ints, csr_array]:
        """The cones and normals of tangents that v breaks."""
        v = self._by_cone(v)
        normals = self._nearest(v, _STEEPEST)
        owners, which = np.nonzero(np.einsum("ckj,cj->ck", normals, v) < 0)
        return owners, self._normals(owners, normals[owners, which])

    def sides(self, v: Floats) -> tuple[Floats, Floats]:
        """The positive and the negative terms of the tightest tangent."""
        v = self._by_cone(v)
        terms = self._nearest(v, _ANY_SLOPE)[:, 0] * v
        return np.maximum(terms, 0).sum(axis=1), np.maximum(-terms, 0).sum(axis=1)

    def _by_cone(self, v: Floats) -> Floats:
        return v.reshape(len(self.sizes), -1)

    def _to_every_cone(self, normals: Floats) -> csr_array:
        """`normals` has a first axis for the tangents of each cone, and a second for the cones."""
        count, size = len(self.sizes), normals.shape[-1]
        normals = np.broadcast_to(normals, (len(normals), count, size))
        return self._normals(np.tile(np.arange(count), len(normals)), normals.reshape(-1, size))

    def _row_sizes(self, columns: Floats) -> Floats:
        return self._by_cone(_rounded(_largest(self.matrix, self.offset, columns)))


class Exponential(Curved):
    """`y * exp(x / y) <= z` with y >= 0, for v = (x, y, z)."""

    is_even = False
    _SIGNS = np.eye(3)[1:, None]

    @property
    def means(self) -> Means:
        return Means(self.starts, self.starts + 1, self.starts + 1, np.ones(len(self.sizes)))

    def first_tangents(self) -> csr_array:
        """One each, and the signs of single columns: dense rows slow a search for integers."""
        is_single = np.diff(self.matrix.indptr) == 1
        is_single[self.starts] = False
        signs = sparse.eye_array(len(self.offset), format="csr")[np.flatnonzero(is_single)]
        tangents = self._to_every_cone(self._touching(np.zeros((1, 1))))
        return csr_array(sparse.vstack([signs, tangents]))

    def needs(self, v: Floats) -> Floats:
        x, y, _ = self._by_cone(v).T
        return np.c_[0 * x, 0 * y, _exp(_log(y) + x / np.maximum(y, 1e-100)) * (y > 0)].ravel()

    def into_dual(self, duals: Floats) -> Floats:
        u, v, w = self._by_cone(duals).T
        a, w = np.maximum(-u, _TINY), np.maximum(w, _TINY)
        with np.errstate(over="ignore"):
            moves = [
                (-a, np.maximum(v, a * (np.log(a) - np.log(w) - 1)), w),
                (-a, v, np.maximum(w, a * np.exp(-v / a - 1))),
                (0 * a, np.maximum(v, 0), w),
            ]
        return _closest(moves, duals)

    def dual_tangents(self, duals: Floats) -> csr_array:
        u, _, w = self._by_cone(duals).T
        return self._to_every_cone(self._touching(_log(-u) - _log(w))[None])

    def balancing(self, columns: Floats) -> list[csr_array]:
        """Dividing z by more than y takes that ratio's logarithm, times y, off x."""
        _, y, z = self._row_sizes(columns).T
        places, shape = (self.starts, self.starts + 1), (len(self.offset),) * 2
        shift = csr_array((np.log(y / z) / y, places), shape)
        return [csr_array(sparse.diags_array(1 / np.c_[y, y, z].ravel()) + shift)]

    def _nearest(self, v: Floats, steepest: float) -> Floats:
        x, y, z = v.T
        slopes = np.array([x / np.maximum(y, 1e-100), _log(z) - _log(y)])
        return _tightest([*self._touching(slopes, steepest), *self._SIGNS], v)

    @staticmethod
    def _touching(slopes: Floats, steepest: float = _STEEPEST) -> Floats:
        """The normals where x / y has these values."""
        r = np.clip(slopes, -steepest, steepest)
        normals = np.stack([-np.ones_like(r), r - 1, np.exp(-r)], axis=-1)
        return np.asarray(normals / np.maximum(normals[..., 2:], 1))


class Power(Curved):
    """`x**a * y**(1 - a) >= abs(z)` with x, y >= 0, for v = (x, y, z) and each exponent a."""

    _SIGNS = np.eye(3)[:2, None]

    @property
    def means(self) -> Means:
        return Means(self.starts + 2, self.starts, self.starts + 1, self.exponents)

    def first_tangents(self) -> csr_array:
        ones = np.ones(len(self.sizes))
        normals = [self._touching(r * ones, sign * ones) for r in (-2, 0, 2) for sign in (1, -1)]
        return self._to_every_cone(np.array(np.broadcast_arrays(*self._SIGNS, *normals)))

    def needs(self, v: Floats) -> Floats:
        (x, y, z), a = self._by_cone(v).T, self.exponents
        least_x = _exp((_log(np.abs(z)) - (1 - a) * _log(y)) / a) * (y > 0)
        least_y = _exp((_log(np.abs(z)) - a * _log(x)) / (1 - a)) * (x > 0)
        return np.asarray((np.c_[least_x, least_y, 0 * z] * (z != 0)[:, None]).ravel())

    def into_dual(self, duals: Floats) -> Floats:
        (u, v, w), a = self._by_cone(duals).T, self.exponents
        u, v = np.maximum(u, _TINY), np.maximum(v, _TINY)
        most = (u / a) ** a * (v / (1 - a)) ** (1 - a)
        with np.errstate(over="ignore"):
            short = np.maximum(np.abs(w) / most, 1)
            moves = [(u, v, w / short), (u * short ** (1 / a), v, w)]
            moves.append((u, v * short ** (1 / (1 - a)), w))
        return _closest(moves, duals)

    def dual_tangents(self, duals: Floats) -> csr_array:
        (u, v, w), a = self._by_cone(duals).T, self.exponents
        return self._to_every_cone(self._touching(_log(a * v) - _log((1 - a) * u), -w)[None])

    def balancing(self, columns: Floats) -> list[csr_array]:
        (x, y, _), a = self._row_sizes(columns).T, self.exponents
        return [sparse.diags_array(1 / np.c_[x, y, x**a * y ** (1 - a)].ravel(), format="csr")]

    def _nearest(self, v: Floats, steepest: float) -> Floats:
        x, y, z, a = _log(v[:, 0]), _log(v[:, 1]), _log(np.abs(v[:, 2])), self.exponents
        ratios = x - y, (z - y) / a, (x - z) / (1 - a)  # Reached by moving z, x or y alone.
        return _tightest([*(self._touching(r, v[:, 2], steepest) for r in ratios), *self._SIGNS], v)

    def _touching(self, ratios: Floats, z: Floats, steepest: float = _STEEPEST) -> Floats:
        """The normals where log(x / y) has these values, on z's side."""
        r, a = np.clip(ratios, -steepest, steepest), self.exponents
        normals = np.c_[a * np.exp((a - 1) * r), (1 - a) * np.exp(a * r), np.where(z < 0, 1, -1)]
        return np.asarray(normals / np.abs(normals).max(axis=1, keepdims=True))


class Semidefinite(Curved):
    """Positive semidefinite matrices, each stored as `packing` says."""

    @property
    def order(self) -> int:
        return int(np.sqrt(2 * self.sizes[0]))

    @staticmethod
    def packing(order: int) -> csr_array:
        """Takes a flat matrix to the triangle of its symmetric part, row by row from the left.

        Entries off the diagonal are times √2, which keeps inner products. The transpose unpacks.
        """
        i, j = np.tril_indices(order)
        halves, own = np.where(i == j, 0.5, np.sqrt(0.5)), np.arange(len(i))
        places = np.r_[own, own], np.r_[i * order + j, j * order + i]
        return csr_array((np.r_[halves, halves], places), (len(i), order**2))

    @cached_property
    def _triangle(self) -> tuple[Ints, Ints, Floats]:
        """Each entry's row, column and factor."""
        i, j = np.tril_indices(self.order)
        return i, j, np.where(i == j, 1.0, np.sqrt(2))

    @property
    def means(self) -> Means:
        i, j, _ = self._triangle
        diagonal, off = np.flatnonzero(i == j), np.flatnonzero(i != j)
        places = off, diagonal[i[off]], diagonal[j[off]]
        v, u, w = ((self.starts[:, None] + place).ravel() for place in places)
        return Means(v, u, w, np.full(len(v), 0.5))

    def first_tangents(self) -> csr_array:
        """Each diagonal entry is not negative, and the mean of two bounds the entry between."""
        means, (i, j, _) = self.means, self._triangle
        rows = sparse.eye_array(len(self.offset), format="csr")
        middles, between = (rows[means.u] + rows[means.w]) / 2, rows[means.v] / np.sqrt(2)
        diagonal = rows[np.flatnonzero(np.tile(i == j, len(self.sizes)))]
        return csr_array(sparse.vstack([diagonal, middles + between, middles - between]))

    def into_dual(self, duals: Floats) -> Floats:
        values, squares = self._spectrum(duals)
        return np.asarray(duals - np.einsum("ck,ckj->cj", np.minimum(values, 0), squares).ravel())

    def dual_tangents(self, duals: Floats) -> csr_array:
        values, squares = self._spectrum(duals)
        owners, which = np.nonzero(values > _RANK_TOL * np.abs(values[:, -1:]))
        return self._normals(owners, squares[owners, which])

    def balancing(self, columns: Floats) -> list[csr_array]:
        i, j, _ = self._triangle
        roots = np.sqrt(self._row_sizes(columns)[:, i == j])
        return [sparse.diags_array(1 / (roots[:, i] * roots[:, j]).ravel(), format="csr")]

    def _nearest(self, v: Floats, steepest: float) -> Floats:
        return self._spectrum(v)[1]

    def _spectrum(self, v: Floats) -> tuple[Floats, Floats]:
        """Each matrix's eigenvalues, rising, and `q @ q.T` packed for each eigenvector q."""
        i, j, factors = self._triangle
        matrices = np.zeros((len(self.sizes), self.order, self.order))
        matrices[:, i, j] = self._by_cone(v) / factors
        values, vectors = np.linalg.eigh(matrices)
        return values, (vectors[:, i] * vectors[:, j]).transpose(0, 2, 1) * factors


def _log(values: Floats) -> Floats:
    return np.log(np.maximum(values, _TINY))


def _exp(logs: Floats) -> Floats:
    """Within the range of sizes that a model can be scaled by."""
    return np.exp(np.clip(logs, -230, 230))


def _tightest(normals: list[Floats], v: Floats) -> Floats:
    """For each cone, the one of these normals that v leaves the least room in."""
    stacked = np.array(np.broadcast_arrays(*normals))
    return stacked[(stacked * v).sum(axis=2).argmin(axis=0), np.arange(len(v))][:, None]


def _closest(moves: list[tuple[Floats, Floats, Floats]], duals: Floats) -> Floats:
    """For each cone, the one of these points that is nearest to its multipliers."""
    points = np.array(moves).transpose(0, 2, 1)
    best = np.abs(points - duals.reshape(-1, 3)).max(axis=2).argmin(axis=0)
    return np.asarray(points[best, np.arange(len(best))].ravel())


def _largest(matrix: csr_array, offset: Any, columns: Floats) -> Floats:
    """Each row's largest term, where the columns have these sizes."""
    entries, sizes = Affine.of_matrix(matrix), np.zeros(matrix.shape[0]) + np.abs(offset)
    np.maximum.at(sizes, entries.rows, np.abs(entries.values) * columns[entries.columns])
    return sizes


def _rounded(sizes: Floats) -> Floats:
    """To powers of four, whose roots are exact."""
    return np.asarray(4.0 ** np.round(np.log2(np.where(sizes > 0, sizes, 1.0)) / 2))
