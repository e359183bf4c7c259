"""Quadratic forms as differences of sums of squares, which shows whether they are convex."""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from ccopt.pyomo.forms import MASK, SHIFT, Form, combine, merge, multiply, triplets
from ccopt.pyomo.reader import Reader

# Negative curvature this small is rounding. Relative to a matrix whose rows have size 1.
CURVATURE_TOL = 1e-10


@dataclass
class Squares:
    """The sum of the squares of `added`, less that of `subtracted`, plus `rest`."""

    added: list[Form] = field(default_factory=list)
    subtracted: list[Form] = field(default_factory=list)
    rest: Form = field(default_factory=dict)

    def include(self, weight: float, form: Form) -> None:
        side = self.added if weight > 0 else self.subtracted
        side.append(combine((math.sqrt(abs(weight)), form)))


def separate(form: Form, reader: Reader) -> tuple[Form, list[tuple[float, Form]], Form]:
    """A form's products of two columns, its squares with their weights, and all the rest."""
    pairs, squares, rest = {}, [], {}
    for key, coefficient in form.items():
        if coefficient == 0:
            continue
        if key < -MASK:
            pairs[-key] = coefficient
        elif key < 0 and reader.atom(key).kind == "square":
            squares.append((coefficient, reader.atom(key).arguments[0]))
        else:
            rest[key] = coefficient
    return pairs, squares, rest


def as_squares(form: Form, reader: Reader) -> Squares:
    """The quadratic part as squares. The user's own are kept, unless only expanding is convex."""
    pairs, squares, rest = separate(form, reader)
    result = _diagonalise(pairs, rest)
    for weight, argument in squares:
        result.include(weight, argument)
    if result.subtracted and result.added and squares:
        pairs, _, rest = separate(expand(form, reader), reader)
        if not (expanded := _diagonalise(pairs, rest)).subtracted:
            return expanded
    return result


def completed_squares(form: Form, reader: Reader) -> Squares:
    """As `as_squares`, with the linear and constant terms taken into the squares too."""
    result = as_squares(form, reader)
    if result.rest.keys() == {0}:
        result.include(result.rest.pop(0), {0: 1.0})
    if not result.rest and len(result.subtracted) <= 1:
        return result
    # A linear term is the pair of its column with column 0, the number 1, and has that very key.
    pairs, _, rest = separate(expand(form, reader), reader)
    pairs.update({key: coefficient for key, coefficient in rest.items() if key >= 0})
    return _diagonalise(pairs, {key: weight for key, weight in rest.items() if key < 0})


def symmetric_matrix(pairs: Form, size: int) -> csr_array:
    """M over columns 0 to `size - 1`, such that `x @ M @ x` is the sum of the pairs."""
    _, keys, values = triplets([pairs])
    half = csr_array((values / 2, (keys >> SHIFT, keys & MASK)), shape=(size, size))
    return half + half.T


def is_semidefinite(matrix: csr_array) -> bool:
    """Whether a symmetric matrix is positive semidefinite, by the pivots of a sparse LDLᵀ."""
    diagonal = matrix.diagonal()
    if (diagonal < 0).any() or matrix[diagonal == 0].count_nonzero():
        return False
    if matrix.count_nonzero() == np.count_nonzero(diagonal):
        return True
    scaling = diags_array(1 / np.sqrt(np.where(diagonal > 0, diagonal, 1)))
    shifted = (scaling @ matrix @ scaling + CURVATURE_TOL * eye_array(len(diagonal))).tocsc()
    factors = splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return bool((factors.U.diagonal() > 0).all() and (factors.perm_r == factors.perm_c).all())


def expand(form: Form, reader: Reader) -> Form:
    pairs, squares, rest = separate(form, reader)
    rest.update({-key: coefficient for key, coefficient in pairs.items()})
    for weight, argument in squares:
        merge(multiply(argument, argument), weight, rest)
    return rest


def _diagonalise(pairs: Form, rest: Form) -> Squares:
    """Squares from eigenvectors, block by block so that sparse forms stay sparse."""
    result = Squares(rest=rest)
    if all(key >> SHIFT == key & MASK for key in pairs):
        for key, weight in pairs.items():
            result.include(weight, {key & MASK: 1.0})
        return result
    matrix = symmetric_matrix(pairs, max(key & MASK for key in pairs) + 1)
    columns = np.flatnonzero(np.diff(matrix.indptr))
    matrix = matrix[columns][:, columns]
    count, blocks = connected_components(matrix, directed=False)
    for block in range(count):
        members = np.flatnonzero(blocks == block)
        dense = matrix[members][:, members].toarray()
        sizes = np.abs(dense.diagonal())
        sizes = np.sqrt(np.where(sizes > 0, sizes, np.abs(dense).max(axis=1)))
        weights, vectors = np.linalg.eigh(dense / np.outer(sizes, sizes))
        noise = len(weights) * np.finfo(float).eps * np.abs(weights).max()
        keys = columns[members].tolist()
        for weight, vector in zip(weights.tolist(), (vectors.T * sizes).tolist(), strict=True):
            if weight > noise or weight < -max(noise, CURVATURE_TOL):
                result.include(weight, dict(zip(keys, vector, strict=True)))
    return result
