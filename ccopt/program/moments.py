"""The parts of risk measures that need only the samples' mean and covariance, put in the host."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from ccopt.data.arrays import Floats, Mask
from ccopt.data.samples import Samples
from ccopt.program.host import Host, with_columns, with_rows, with_second_order_cone
from ccopt.program.measures import RiskMeasure
from ccopt.program.rows import UncertainRows


@dataclass(frozen=True, eq=False)
class Moments:
    """A host with the plain means of affine losses and of squares, after its own rows.

    Its last columns are new, and equal to `residuals @ x + offset` in the old ones.
    """

    host: Host
    residuals: sparse.csr_array
    offset: Floats

    def extended(self, x: Floats) -> Floats:
        """x with the new columns, unless it has them."""
        return x if len(x) == self.host.size else np.r_[x, self.residuals @ x + self.offset]


def with_moments(host: Host, measures: tuple[RiskMeasure, ...]) -> Moments:
    width, residuals, offsets = host.size, [sparse.csr_array((0, host.size))], [np.zeros(0)]
    for measure in measures:
        samples, column = measure.loss.samples, measure.squares_column
        if measure.is_affine:
            matrix, offset = _at_mean(measure.as_limit().rows.widened(host.size), samples)
            is_free = np.isinf([host.lower[measure.column], host.upper[measure.column]]).all()
            if is_free and host.cost[measure.column] and _only_costs(host, measure.column):
                host = _with_linear_cost(host, measure.column, matrix.toarray()[0], offset[0])
            else:
                host = with_rows(host, matrix, -offset, -offset)
        if measure.squares is None:
            continue
        matrix, offset, may_cancel = _roots(measure.squares.widened(host.size), samples)
        if host.cost[column] > 0 and _only_costs(host, column):
            residuals.append(matrix[may_cancel][:, :width])
            offsets.append(offset[may_cancel])
            host = _with_squared_cost(host, column, matrix, offset, may_cancel)
        else:
            top = sparse.csr_array(np.tile(np.arange(host.size) == column, (2, 1)).astype(float))
            rows = sparse.vstack([top, 2 * matrix], format="csr")
            host = with_second_order_cone(host, rows, np.r_[1.0, -1.0, 2 * offset])
    whole = residuals[0] if len(residuals) == 1 else sparse.vstack(residuals, format="csr")
    return Moments(host, whole, np.concatenate(offsets))


def without_moments(measures: tuple[RiskMeasure, ...]) -> tuple[RiskMeasure, ...]:
    return tuple(replace(measure, squares=None) for measure in measures if not measure.is_affine)


def _only_costs(host: Host, column: int | None) -> bool:
    others = [host.matrix, host.quadratic, None if host.cones is None else host.cones.matrix]
    return not any(m is not None and column in m.indices for m in others)


def _with_linear_cost(host: Host, column: int, row: Floats, offset: float) -> Host:
    """The column's cost moves to the others in `row @ x + offset == 0`.

    As a column, a total over many decisions would be far from size 1.
    """
    price, own = host.cost[column] / row[column], np.arange(host.size) == column
    return replace(
        host,
        cost=np.where(own, 0.0, host.cost - price * row),
        offset=host.offset - price * offset,
        lower=np.where(own, 0.0, host.lower),
        upper=np.where(own, 0.0, host.upper),
    )


def _at_mean(rows: UncertainRows, samples: Samples) -> tuple[sparse.csr_array, Floats]:
    """The matrix and offset of the rows' slacks at the mean."""
    centred = rows.about(samples.masses @ samples.values)
    matrix = sparse.csr_array(centred.rhs_matrix)
    matrix.eliminate_zeros()
    return matrix, centred.rhs_offset


def _roots(rows: UncertainRows, samples: Samples) -> tuple[sparse.csr_array, Floats, Mask]:
    """Functions whose squares add up to the mean of the rows' squares.

    Returns their matrix and offset, and which may be small differences of large terms.
    """
    deviations = samples.values - samples.masses @ samples.values
    factor = np.linalg.qr(deviations * np.sqrt(samples.masses)[:, None], mode="r")
    each = sparse.kron(sparse.eye_array(len(rows.fixed)), sparse.csr_array(factor), format="csr")
    (matrix, offset), (at_mean, mean_offset) = rows.coefficients(), _at_mean(rows, samples)
    matrix = sparse.vstack([at_mean, each @ matrix], format="csr")
    offset, is_varying = np.concatenate([mean_offset, each @ offset]), np.diff(matrix.indptr) > 0
    may_cancel = (offset != 0) | (np.arange(len(offset)) < len(mean_offset))
    return (
        sparse.vstack([matrix[is_varying], sparse.csr_array((1, rows.width))], format="csr"),
        np.append(offset[is_varying], np.linalg.norm(offset[~is_varying])),
        np.append(may_cancel[is_varying], False),
    )


def _with_squared_cost(
    host: Host, column: int, matrix: sparse.csr_array, offset: Floats, may_cancel: Mask
) -> Host:
    """The column's cost moves to `‖matrix @ x + offset‖²`.

    Expanded, `(x - 1e8)**2` would lose all that is small beside 1e16, so such terms get columns.
    """
    price, count = host.cost[column], int(may_cancel.sum())
    links = sparse.hstack([-matrix[may_cancel], sparse.eye_array(count)], format="csr")
    host = with_rows(with_columns(host, count), links, offset[may_cancel], offset[may_cancel])
    rest, own = matrix[~may_cancel], np.arange(host.size) == column
    quadratic = 2 * price * sparse.block_diag([rest.T @ rest, sparse.eye_array(count)], "csr")
    quadratic = quadratic if host.quadratic is None else quadratic + host.quadratic
    return replace(
        host,
        cost=np.where(own, 0.0, host.cost),
        offset=host.offset + price * float(offset[-1] ** 2),
        quadratic=sparse.csr_array(quadratic) if quadratic.nnz else None,
        lower=np.where(own, 0.0, host.lower),
        upper=np.where(own, 0.0, host.upper),
    )
