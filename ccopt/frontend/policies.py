"""Decision rules, and the equalities that they keep for every outcome."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.data.errors import ModelError
from ccopt.data.samples import Samples
from ccopt.program.rows import UncertainRows


def rule_mask(shape: tuple[int, ...], seen: tuple[int, ...], lags: Any, depends: Any) -> Mask:
    """Which gains are free, in the shape of the rule followed by that of the uncertainty."""
    mask = np.ones(shape + seen, dtype=bool)
    if depends is not None:
        given = np.asarray(depends)
        if given.shape != mask.shape or not np.isin(given, (0, 1)).all():
            raise ModelError(
                f"depends has shape {given.shape} and type {given.dtype}, but must be a Boolean "
                f"mask of shape {mask.shape}: the rule's {shape}, then the uncertainty's {seen}. "
                "An entry is True where that decision may answer that coordinate."
            )
        mask &= given.astype(bool)
    if lags is None:
        return mask
    steps = list(lags) if isinstance(lags, Iterable) else None
    if steps is None or not all(isinstance(lag, Integral) and int(lag) >= 0 for lag in steps):
        raise ModelError(
            f"lags is {lags!r:.80}, but must list whole numbers of at least 0. Write range(3) for "
            "this step and the two before, or [1] for the last one alone."
        )
    if not (shape and seen):
        raise ModelError(
            f"With lags, the first axes of the rule and of the uncertainty are time, but their "
            f"shapes are {shape} and {seen}. Give both that axis, or use `depends`."
        )
    visible = np.isin(np.arange(shape[0])[:, None] - np.arange(seen[0]), steps)
    return mask & visible.reshape(
        shape[0], *[1] * (len(shape) - 1), seen[0], *[1] * (len(seen) - 1)
    )


def matched_coefficients(
    rows: UncertainRows, samples: Samples
) -> tuple[sparse.csr_array, Floats, Ints]:
    """`matrix @ x + offset == 0` iff `a_k(x) @ ξ == b_k(x)` for every outcome; and each one's k.

    The first equalities, one per row, are those of the constants. A coordinate whose bounds are
    equal is a constant too.
    """
    count, free = len(rows.fixed), np.ones(samples.dimension, dtype=bool)
    if (support := samples.support) is not None:
        free = support.lower < support.upper
        rows = rows.about(np.where(free, 0.0, support.lower))
    matrix, offset = rows.coefficients()
    is_used = (np.diff(matrix.indptr) > 0) | (offset != 0)
    kept = np.flatnonzero(is_used & np.tile(free, count))
    return (
        sparse.vstack([-rows.rhs_matrix, matrix[kept]], format="csr"),
        np.concatenate([-rows.rhs_offset, offset[kept]]),
        np.concatenate([np.arange(count), kept // samples.dimension]),
    )
