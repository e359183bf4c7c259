"""The exact mixed-integer forms, with a binary z_i for each sample that may fail.

For p = 1 and rows whose norms are N_k ν (Chen, Kuhn and Wiesemann; Xie):

    slack_ik + M_ik z_i >= N_k (t - r_i),     t - r_i <= T (1 - z_i),
    ε t - sum(w_i r_i) >= ρ ν,                sum(w_i z_i) <= ε

Constant rows keep only the samples beyond their quantile q_k, and add `b_k - q_k >= N_k t`
(Ho-Nguyen, Kılınç-Karzan, Küçükyavuz and Lee). For p = inf or ρ = 0, and any rows:

    slack_ik + M_ik z_i >= ρ ‖a_k‖,           sum(w_i z_i) <= ε
"""

from dataclasses import dataclass

import numpy as np

from ccopt.data.arrays import Floats, Ints
from ccopt.data.tolerances import MASS_TOL
from ccopt.formulations.pooled_cvar import require_quantiles
from ccopt.formulations.sample_rows import SampleRows
from ccopt.formulations.thresholds import tail_pairs, thresholds
from ccopt.program.affine import Affine
from ccopt.program.chance import Chance


@dataclass(frozen=True, eq=False)
class BigMs:
    """The (sample, row) pairs that can bind, and by how much each can fail in any good decision."""

    samples: Ints
    rows: Ints
    big_m: Floats
    levels: tuple[float, float]  # The range of t.


def level_range(chance: Chance, deepest: float, largest_norm: float = 1.0) -> tuple[float, float]:
    """Where the ε-quantile of the distances lies, or may be cut off without loss.

    `deepest` bounds how far any sample lies beyond that quantile.
    """
    radius, p, samples = chance.ball.radius * largest_norm, chance.ball.p, chance.samples
    least = radius * chance.risk ** (-1 / p)
    most = least + deepest
    if samples.weights is None:
        # The tail's last sample has this much of its mass in the tail, and can pay alone.
        count = chance.risk * samples.count
        part = count - np.ceil(count * (1 - MASS_TOL)) + 1
        most = min(most, radius * (samples.count / part) ** (1 / p))
    return least, max(least, most)


def constant_big_ms(chance: Chance) -> BigMs:
    """For constant rows, big-Ms follow from the data: b_k is at least the row's own threshold."""
    tails, norms = (
        chance.ball.row_tails(chance.rows.fixed, chance.risk),
        chance.ball.norms(chance.rows.fixed),
    )
    samples, rows, demands = tail_pairs(tails)
    if chance.ball.is_counting:
        demands = demands + chance.ball.radius * norms[rows]
    big_m = np.maximum(demands - thresholds(chance, chance.rows.fixed, tails)[rows], 0)
    depths = [(t.beyond - t.distances[0]) / n for t, n in zip(tails, norms, strict=True) if n > 0]
    return BigMs(samples, rows, big_m, level_range(chance, max(depths, default=0.0)))


def require_exact(sample_rows: SampleRows, big_ms: BigMs, radius: float | None = None) -> None:
    """Add the exact form; or, given a `radius`, the form that counts the samples within it."""
    chance, model, rows = sample_rows.chance, sample_rows.model, big_ms.rows
    masses, count = chance.samples.masses, chance.samples.count
    failing = np.unique(big_ms.samples[big_ms.big_m > 0])
    switches = np.zeros(count, dtype=np.intp)
    switches[failing] = model.add_columns(len(failing), 0, 1, integer=True)
    slacks = sample_rows.slacks(rows, chance.samples.values[big_ms.samples])
    slacks += Affine.of(switches[big_ms.samples], big_ms.big_m / chance.magnitudes[rows])
    allowed = chance.risk * (1 + MASS_TOL)
    if radius is None and not chance.ball.is_counting:
        slacks -= _require_budget(sample_rows, big_ms, failing, switches[failing])
        if chance.ball.scales.all():  # Then some of the tail must be left to pay for the radius.
            allowed = chance.risk * (1 - MASS_TOL)
    elif radius := chance.ball.radius if radius is None else radius:
        slacks -= sample_rows.norms(rows).affine(radius / chance.unit)
    model.require(slacks)
    allowed = np.floor(allowed * count) if chance.samples.weights is None else allowed * count
    weights = np.ones(len(failing)) if chance.samples.weights is None else masses[failing] * count
    if len(failing):
        model.require(Affine.of(switches[failing], -weights).summed() + allowed)


def _require_budget(
    sample_rows: SampleRows, big_ms: BigMs, failing: Ints, switches: Ints
) -> Affine:
    """Add the rows on t and r, and return `N_k (t - r_i)` for each pair."""
    chance, model = sample_rows.chance, sample_rows.model
    assert chance.shared_norms is not None
    row_norms = sample_rows.row_norms(chance.shared_norms)
    least, most = (level / chance.unit for level in big_ms.levels)
    level = model.add_columns(1, least, most)
    used = np.unique(big_ms.samples)
    reliefs = np.zeros(chance.samples.count, dtype=np.intp)
    reliefs[used] = model.add_columns(len(used))
    premium = chance.ball.radius / chance.risk / chance.unit
    budget = (
        Affine.of(level)
        - Affine.of(reliefs[used], chance.samples.masses[used] / chance.risk).summed()
    )
    if chance.rows.are_constant:
        model.require(budget - premium)
        require_quantiles(
            sample_rows, chance.ball.row_tails(chance.rows.fixed, chance.risk), level[0], row_norms
        )
    else:
        model.require(budget - sample_rows.norms(np.arange(1)).affine(premium / row_norms[0]))

    def clearances(samples: Ints) -> Affine:
        return Affine.of(np.repeat(level, len(samples))) - Affine.of(reliefs[samples])

    model.require(Affine.of(switches, -most) + most - clearances(failing))
    if least > 0:
        model.require(Affine.of(reliefs[failing]) - Affine.of(switches, least))
    return clearances(big_ms.samples) * row_norms[big_ms.rows]
