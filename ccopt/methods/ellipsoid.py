"""A first decision for a model with policies, in one solve.

No round of row generation gives one before the last. But rows that hold on an ellipsoid of the
samples' covariance need no samples, are safe if it is large enough, and turn much as they will at
the optimum. So their decision also tells the rounds where to begin.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from ccopt.data.arrays import Floats
from ccopt.data.ball import Wasserstein
from ccopt.methods.incumbent import Incumbent
from ccopt.methods.row_generator import RowGenerator
from ccopt.program.chance import Chance
from ccopt.solvers.interface import Ending

_MOST_SIZES, _GROWTH = 4, 1.4


def ellipsoid_point(incumbent: Incumbent) -> Floats | None:
    """The optimum at the first size that gives a certified one, or else the last optimum."""
    program, size, growth, was_large = incumbent.program, 1.0, _GROWTH, None
    x: Floats | None = None
    for _ in range(_MOST_SIZES):
        robust = replace(program, chances=tuple(_on_ellipsoid(c, size) for c in program.chances))
        generator = RowGenerator(robust, incumbent.settings.solvers, incumbent.clock, interior=True)
        for sample_rows in generator.sample_rows:
            rows, unit = np.arange(sample_rows.chance.size), sample_rows.chance.unit
            slacks = sample_rows.surplus(rows, np.zeros(len(rows)))
            generator.model.require(slacks - sample_rows.norms(rows).affine(1 / unit))
        with incumbent.clock.grace():
            solution = generator.relax([])
        is_large = solution.ending is Ending.INFEASIBLE
        x = x if solution.x is None else solution.x[: program.host.size]
        if not is_large and (solution.x is None or incumbent.certified(solution.x) is not None):
            break
        growth **= 1.0 if was_large in (None, is_large) else 0.5
        size, was_large = size / growth if is_large else size * growth, is_large
    return x


def _on_ellipsoid(chance: Chance, size: float) -> Chance:
    """The rows over coordinates in which the ellipsoid is the unit ball about 0.

    At size 1 it would do for normal samples, even if no two rows failed together.
    """
    samples, ball = chance.samples, chance.ball
    mean, risk = samples.masses @ samples.values, max(chance.risk, 1 / samples.count)
    deviations = (samples.values - mean) * np.sqrt(samples.masses)[:, None]
    spread = max(-ndtri(risk / chance.size), 1.0) * deviations
    moves = np.diag(ball.tail_shift(risk) * ball.scales)
    axes = size * np.asarray(np.linalg.qr(np.vstack([spread, moves]), mode="r")).T
    rows = chance.rows.about(mean).along(axes)
    centre = replace(
        samples, values=np.zeros((1, len(mean))), weights=None, index=None, support=None
    )
    return Chance(chance.name, chance.key, 0.0, Wasserstein(1.0), centre, rows)
