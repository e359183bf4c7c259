"""The parts of risk measures that need only the samples' mean and covariance, put in the host."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from ccopt.data.arrays import Floats
from ccopt.data.samples import Samples
from ccopt.program.host import Host, with_second_order_cone
from ccopt.program.measures import RiskMeasure
from ccopt.program.rows import UncertainRows


def with_moments(host: Host, measures: tuple[RiskMeasure, ...]) -> Host:
    """The host with the plain means of affine losses and of squares, after its own rows."""
    means = []
    for measure in measures:
        samples = measure.loss.samples
        if measure.is_affine:
            means.append(_at_mean(measure.as_limit().rows.widened(host.size), samples))
        if measure.squares is not None:
            matrix, offset = _roots(measure.squares.widened(host.size), samples)
            host = _with_squares(host, measure.squares_column, matrix, offset)
    if not means:
        return host
    matrices, offsets = zip(*means, strict=True)
    return replace(
        host,
        matrix=sparse.vstack([host.matrix, *matrices], format="csr"),
        row_lower=np.concatenate([host.row_lower, -np.ravel(offsets)]),
        row_upper=np.concatenate([host.row_upper, -np.ravel(offsets)]),
    )


def without_moments(measures: tuple[RiskMeasure, ...]) -> tuple[RiskMeasure, ...]:
    return tuple(replace(measure, squares=None) for measure in measures if not measure.is_affine)


def _at_mean(rows: UncertainRows, samples: Samples) -> tuple[sparse.csr_array, Floats]:
    """The matrix and offset of the rows' slacks at the mean."""
    centred = rows.about(samples.masses @ samples.values)
    matrix = sparse.csr_array(centred.rhs_matrix)
    matrix.eliminate_zeros()
    return matrix, centred.rhs_offset


def _roots(rows: UncertainRows, samples: Samples) -> tuple[sparse.csr_array, Floats]:
    """The matrix and offset of functions whose squares add up to the mean of the rows' squares."""
    deviations = samples.values - samples.masses @ samples.values
    factor = np.linalg.qr(deviations * np.sqrt(samples.masses)[:, None], mode="r")
    each = sparse.kron(sparse.eye_array(len(rows.fixed)), sparse.csr_array(factor), format="csr")
    (matrix, offset), (at_mean, mean_offset) = rows.coefficients(), _at_mean(rows, samples)
    matrix = sparse.vstack([at_mean, each @ matrix], format="csr")
    offset, is_varying = np.concatenate([mean_offset, each @ offset]), np.diff(matrix.indptr) > 0
    constant = sparse.csr_array((1, rows.width))
    return (
        sparse.vstack([matrix[is_varying], constant], format="csr"),
        np.append(offset[is_varying], np.linalg.norm(offset[~is_varying])),
    )


def _with_squares(host: Host, column: int, matrix: sparse.csr_array, offset: Floats) -> Host:
    """`x[column] >= ‖matrix @ x + offset‖²`: as a quadratic cost, if the column only costs."""
    others = [host.matrix, host.quadratic, None if host.cones is None else host.cones.matrix]
    price, own = host.cost[column], np.arange(host.size) == column
    if price <= 0 or any(part is not None and column in part.indices for part in others):
        top = sparse.csr_array(np.array([own, own], dtype=float))
        rows = sparse.vstack([top, 2 * matrix], format="csr")
        return with_second_order_cone(host, rows, np.r_[1.0, -1.0, 2 * offset])
    quadratic = sparse.csr_array(2 * price * (matrix.T @ matrix))
    quadratic = quadratic if host.quadratic is None else quadratic + host.quadratic
    return replace(
        host,
        cost=np.where(own, 0.0, host.cost) + 2 * price * (offset @ matrix),
        offset=host.offset + price * float(offset @ offset),
        quadratic=quadratic if quadratic.nnz else None,
        lower=np.where(own, 0.0, host.lower),
        upper=np.where(own, 0.0, host.upper),
    )
