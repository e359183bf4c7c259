"""The slacks `b - A @ z` of many samples, a block at a time. A may be dense or sparse."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ccopt.data.arrays import Floats, Ints, chunks

FEW_ROWS = 48  # Up to here, NumPy's loops are quicker along the samples than along the rows.
SPARSE_WORK = 2**22  # Multiplications from which it pays to look for zeros in a dense A.
ROW_BLOCK_ENTRIES = 2**22  # Slacks that `row_slacks` holds at once: 32 MB.


def dense(A: Any) -> Floats:
    return A if isinstance(A, np.ndarray) else A.toarray()


def nearest_rows(A: Any, b: Floats, norms: Floats, values: Floats) -> tuple[Floats, Ints]:
    """For each sample z, the least `(b - A @ z) / norms` over the rows, and the row that has it.

    A row of norm 0 cannot be reached: it is infinitely far if it holds, and -inf if it fails.
    """
    distances = np.empty(len(values))
    rows = np.zeros(len(values), dtype=np.intp)
    for part, block in _distance_blocks(A, b, norms, values):
        if len(norms) == 1:
            distances[part] = block[:, 0]
        elif block.flags.c_contiguous:
            rows[part] = block.argmin(axis=1)
            distances[part] = block[np.arange(len(block)), rows[part]]
        else:
            block.min(axis=1, out=distances[part])
            rows[part] = (block == distances[part, None]).argmax(axis=1)
    return distances, rows


def least_distances(A: Any, b: Floats, norms: Floats, values: Floats) -> Floats:
    """The distances of `nearest_rows`, without the rows."""
    distances = np.empty(len(values))
    for part, block in _distance_blocks(A, b, norms, values):
        block.min(axis=1, out=distances[part])
    return distances


def row_slacks(A: Any, b: Floats, values: Floats) -> Iterator[Floats]:
    """Each row's slacks over all the samples."""
    A = cheapest_form(A, len(values))
    step = max(ROW_BLOCK_ENTRIES // len(values), 1)
    for start in range(0, A.shape[0], step):
        for row, loads in enumerate(A[start : start + step] @ values.T, start):
            yield np.subtract(b[..., row], loads, out=loads)


def _distance_blocks(
    A: Any, b: Floats, norms: Floats, values: Floats
) -> Iterator[tuple[slice, Floats]]:
    """Signed distances, samples by rows, in blocks that stay in the processor's cache."""
    A = cheapest_form(A, len(values))
    is_sparse = not isinstance(A, np.ndarray)
    along_samples = len(norms) <= FEW_ROWS or is_sparse
    certain = (norms == 0).nonzero()[0]
    divisor = np.where(norms == 0, 1.0, norms) if len(certain) else norms
    # A sparse product copies its block of samples.
    for part in chunks(len(values), max(A.shape) if is_sparse else len(norms)):
        block = (A @ values[part].T).T if along_samples else values[part] @ A.T
        # Dividing last keeps a sample that lies on a boundary at exactly 0.
        np.subtract(b if b.ndim == 1 else b[part], block, out=block)
        block /= divisor
        if len(certain):
            block[:, certain] = np.where(block[:, certain] >= 0, np.inf, -np.inf)
        yield part, block


def cheapest_form(A: Any, count: int) -> Any:
    """A in sparse form, where so few entries are nonzero that it beats a dense product."""
    if not isinstance(A, np.ndarray):
        return A.tocsr()
    if A.size * count < SPARSE_WORK or min(A.shape) < 64:
        return A
    if count < 256 or np.count_nonzero(A) > A.size // 32:
        return A
    from scipy.sparse import csr_array

    return csr_array(A)
