"""Whether the norms of a chance constraint's rows are proportional at every decision, by algebra.

Row k's coefficients are `a_k(x) = M_k @ (x, 1)`. Its 2-norm is fixed by `M_kᵀ M_k`. Every norm
is fixed by the rows of M_k, up to their order and signs, with proportional ones merged.
"""

import numpy as np
from scipy import sparse

from ccopt.data.arrays import Floats
from ccopt.geometry.ambiguity import AmbiguitySet
from ccopt.program.affine import totals
from ccopt.program.bilinear import distinct_rows
from ccopt.program.rows import UncertainRows

_TOL = 1e-11  # Relative.


def norm_ratios(rows: UncertainRows, ball: AmbiguitySet) -> Floats | None:
    """Each row's norm over the first row's, if that is positive and the same at every decision."""
    # Two decisions that disagree prove that there is none. Two that agree prove nothing.
    points = np.sin(np.outer([1.0, 2.0], np.arange(1, rows.width + 1)))
    norms = np.array([ball.norms(rows.at(x)[0]) for x in points])
    if not norms.all():
        return None
    ratios = norms / norms[:, :1]
    if not np.allclose(ratios[0], ratios[1], rtol=1e-6, atol=0):
        return None
    compare = _gram_ratios if ball.dual_norm == 2 else _form_ratios
    return compare(_stacked(rows, ball), len(rows.fixed), ball.dual_norm)


def _stacked(rows: UncertainRows, ball: AmbiguitySet) -> sparse.csr_array:
    """Every M_k, one below the other, on the coordinates as the ball scales them."""
    matrix, offset = rows.coefficients()
    stacked = sparse.hstack([matrix, sparse.csr_array(offset[:, None])], format="csr")
    stacked = sparse.diags_array(np.tile(ball.scales, len(rows.fixed))) @ stacked
    stacked.eliminate_zeros()
    return stacked


def _gram_ratios(stacked: sparse.csr_array, count: int, _: float) -> Floats | None:
    height = stacked.shape[0] // count
    first = stacked[:height]
    sizes = np.sqrt(first.multiply(first).sum(axis=0))
    if (sizes == 0)[stacked.indices].any():
        return None
    stacked = stacked @ sparse.diags_array(1 / np.where(sizes > 0, sizes, 1.0))
    blocks = (stacked[start : start + height] for start in range(0, stacked.shape[0], height))
    grams = (block.T @ block for block in blocks)
    reference, squares = next(grams), [1.0]
    for gram in grams:
        squares.append(gram.trace() / reference.trace())
        if abs(gram - squares[-1] * reference).max() > _TOL * squares[-1]:
            return None
    return np.sqrt(squares)


def _form_ratios(stacked: sparse.csr_array, count: int, order: float) -> Floats | None:
    used = np.flatnonzero(np.diff(stacked.indptr))
    forms, kinds, factors = distinct_rows(stacked[used])
    places = used // (stacked.shape[0] // count) * forms.shape[0] + kinds
    if len(np.unique(places)) < count * forms.shape[0]:
        return None
    weights = totals(places, np.abs(factors), count * forms.shape[0])
    if order != 1:
        weights = np.zeros(len(weights))
        np.maximum.at(weights, places, np.abs(factors))
    ratios = weights.reshape(count, -1) / weights[: forms.shape[0]]
    return ratios[:, 0] if np.allclose(ratios, ratios[:, :1], rtol=_TOL, atol=0) else None
