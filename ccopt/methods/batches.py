"""A small linear program with integers as dense arrays, to judge many decisions at once."""

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.geometry.tail import Tails
from ccopt.program.bounds import implied_bounds, one_sided_rows
from ccopt.program.chance import Chance
from ccopt.program.host import Host
from ccopt.program.program import Program

_MOST_ENTRIES = 5e6
_NOISE, _HOST_NOISE = 1e-9, 1e-8


def is_batchable(program: Program) -> bool:
    host, chances = program.host, program.chances
    if not (host.is_linear and not program.measures and all(chance.risk for chance in chances)):
        return False
    entries = host.size * len(host.row_lower) + sum(
        len(np.unique(c.rows.columns)) * c.size * (c.samples.count + c.samples.dimension)
        for c in chances
    )
    return entries <= _MOST_ENTRIES


def whole_bounds(host: Host, cutoff: float = np.inf) -> tuple[Floats, Floats]:
    """The bounds that the rows and the cutoff imply, were every column an integer."""
    lower, upper = implied_bounds(host, cutoff)
    return np.ceil(lower - 1e-6), np.floor(upper + 1e-6)


def dense_rows(host: Host) -> tuple[Floats, Floats]:
    """The rows as `x @ slopes + offsets <= 0`, with rounding forgiven and no slope above 1."""
    rows = one_sided_rows(host)
    rows = rows.take(np.flatnonzero(np.isfinite(rows.offset)))
    slopes = np.zeros((host.size, len(rows)))
    np.add.at(slopes, (rows.columns, rows.rows), rows.values)
    sizes = np.abs(slopes).max(axis=0, initial=0)
    sizes[sizes == 0] = 1
    offsets = rows.offset / sizes
    return slopes / sizes, offsets - _HOST_NOISE * (1 + np.abs(offsets))


class DenseChance:
    """A constraint's slacks and coefficients, as affine functions of `x[columns]`.

    Any support is left out, which only makes the constraint harder to meet.
    """

    def __init__(self, chance: Chance) -> None:
        rows, values, scales = chance.rows, chance.samples.values, chance.ball.scales
        self.chance, self.columns = chance, np.unique(rows.columns)
        matrix = rows.coefficients()[0][:, self.columns].toarray()
        slopes = matrix.T.reshape(len(self.columns), *rows.fixed.shape)
        limits = rows.rhs_offset + _NOISE * chance.magnitudes
        # By row and sample. The slopes have the decisions first.
        self.slacks = limits[:, None] - rows.fixed @ values.T
        self.slack_slopes = (
            rows.rhs_matrix[:, self.columns].toarray().T[..., None] - slopes @ values.T
        )
        # By row and coordinate.
        self.coefficients, self.coefficient_slopes = rows.fixed * scales, slopes * scales

    def at(self, x: Floats) -> tuple[Floats, Floats]:
        """The slacks and the coefficients."""
        own = x[self.columns]
        slacks = self.slacks + own @ self.slack_slopes.swapaxes(0, 1)
        return slacks, self.coefficients + own @ self.coefficient_slopes.swapaxes(0, 1)

    def distances(self, slacks: Floats, coefficients: Floats) -> Floats:
        """For each decision of a batch, each sample's signed distance to failure."""
        chance, ball = self.chance, self.chance.ball
        norms = np.linalg.norm(coefficients, ball.dual_norm, axis=2)
        distances = slacks / np.where(norms > 0, norms, chance.magnitudes / chance.unit)[..., None]
        if not norms.all():
            distances[(norms == 0)[..., None] & (slacks >= 0)] = np.inf
        return np.asarray(distances.min(axis=1))

    def shortfalls(self, distances: Floats) -> Floats:
        """For each decision: 0 if it meets the constraint, or else about the distance it lacks."""
        chance, ball = self.chance, self.chance.ball
        tails = Tails.nearest(distances, chance.samples.weights, chance.risk)
        if ball.is_counting:
            return np.maximum(ball.radius - tails.beyond, 0)
        ratios = np.clip(tails.distances / ball.radius, 0, 1e30 ** (1 / ball.p))
        paid = (tails.masses * ratios**ball.p).sum(axis=1) ** (1 / ball.p)
        unpaid = np.maximum(1 - _NOISE - paid, 0)
        return np.asarray(np.maximum(-tails.beyond, 0) + unpaid * ball.tail_shift(chance.risk))
