"""The steps on compressed rows, against dense arithmetic and SciPy's own checks."""

import pickle

import numpy as np
import pytest
from scipy.sparse import csr_array

from ccopt.program import csr
from ccopt.program.affine import Affine


@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (7, 5), (300, 4)])
def test_each_step_gives_a_valid_matrix_with_the_dense_value(shape):
    random, (height, width) = np.random.default_rng(0), shape
    dense = random.normal(size=shape) * (random.random(shape) < 0.5)
    matrix, rows = csr_array(dense), random.integers(max(height, 1), size=2 * height)
    columns, values = random.integers(width, size=len(rows)), random.normal(size=len(rows))
    summed, weights, cut = np.zeros(shape), random.uniform(1, 2, height), width // 2
    np.add.at(summed, (rows, columns), values)
    wider, (left, right) = np.pad(dense, ((0, 0), (0, 2))), csr.split_columns(matrix, cut)
    pairs = [
        (csr.of_entries(values, rows, columns, shape), summed),
        (csr.of_affine(Affine(rows, columns, values, np.zeros(height)), width), summed),
        (csr.take(matrix, rows), dense[rows]),
        (csr.rows_between(matrix, height // 2, height), dense[height // 2 :]),
        (left, dense[:, :cut]),
        (right, dense[:, cut:]),
        (csr.stack([matrix, csr.empty(1, 0), matrix]), np.vstack([dense, np.zeros(width), dense])),
        (csr.widened(matrix, width + 2), wider),
        (csr.with_identity(matrix, 2), np.vstack([wider, np.eye(2, width + 2, width)])),
        (csr.scaled(matrix, np.full(width, 2.0), weights), 2 * dense / weights[:, None]),
        (csr.absolute(matrix), np.abs(dense)),
    ]
    for found, expected in pairs:
        found = pickle.loads(pickle.dumps(found))
        found.check_format(full_check=True)
        np.testing.assert_allclose((found @ csr.identity(found.shape[1])).toarray(), expected)
    np.testing.assert_allclose(csr.row_sum(matrix, weights), weights @ dense)
