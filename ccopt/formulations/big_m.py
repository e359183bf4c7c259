"""The exact mixed-integer forms, with a binary z_i for each sample that may fail.

For p = 1 and rows whose norms are N_k ν (Chen, Kuhn and Wiesemann; Xie), with a *level* t <= T
that is the ε-quantile of the distances at the optimum, and excesses r_i >= 0:

    slack_ik + M_ik z_i >= N_k (t - r_i),     t - r_i <= T (1 - z_i),
    ε t - sum(w_i r_i) >= ρ ν,                sum(w_i z_i) <= ε

Constant rows keep only the samples beyond their quantile q_k, and add `b_k - q_k >= N_k t`
(Ho-Nguyen, Kılınç-Karzan, Küçükyavuz and Lee). Where a box leaves a row's distances alone
until the row holds on all of it, one more binary says that it does.

For p = inf or ρ = 0, and any rows:

    slack_ik + M_ik z_i >= ρ ‖a_k‖,           sum(w_i z_i) <= ε
"""

from dataclasses import dataclass

import numpy as np

from ccopt.data.arrays import Floats, Ints
from ccopt.data.tolerances import MASS_TOL
from ccopt.formulations.adversary import moved_slacks
from ccopt.formulations.multipliers import robust_slacks
from ccopt.formulations.quantiles import require_quantiles, tail_pairs
from ccopt.formulations.sample_rows import SampleRows
from ccopt.formulations.thresholds import thresholds
from ccopt.geometry.tail import Tail
from ccopt.program.affine import Affine, Slots
from ccopt.program.chance import Chance


@dataclass(frozen=True, eq=False)
class BigMs:
    """The (sample, row) pairs that can bind, and by how much each can fail in any good decision."""

    samples: Ints
    rows: Ints
    big_m: Floats
    levels: tuple[float, float]  # The range of t.


def has_exact_form(chance: Chance) -> bool:
    """Whether the constraint is one mixed-integer convex model."""
    ball = chance.ball
    if ball.is_counting or ball.p > 1 or chance.shared_norms is None:
        return ball.is_counting
    if ball.support is None:
        return True
    return chance.rows.are_constant and bool(ball.are_unobstructed(chance.rows.fixed).all())


def level_range(chance: Chance, deepest: float, largest_norm: float = 1.0) -> tuple[float, float]:
    """Where the ε-quantile of the distances lies, or may be cut off without loss.

    `deepest` bounds how far any sample lies beyond that quantile.
    """
    radius, p, samples = chance.ball.radius * largest_norm, chance.ball.p, chance.samples
    least = radius * chance.risk ** (-1 / p)
    most = min(least + deepest, least * MASS_TOL ** (-1 / p))
    # Samples that fail by a fixed coordinate may fill the tail, while no other can reach a row.
    may_all_fail = chance.ball.support is not None and not chance.ball.scales.all()
    if samples.weights is None and not may_all_fail:
        # The tail holds this share of its last sample, whose move alone can cost all the radius.
        count = chance.risk * samples.count
        part = count - np.ceil(count * (1 - MASS_TOL)) + 1
        most = min(most, radius * (samples.count / part) ** (1 / p))
    return least, max(least, most)


def constant_big_ms(chance: Chance) -> BigMs:
    """For constant rows, big-Ms follow from the data: b_k is at least the row's own threshold."""
    ball, A = chance.ball, chance.rows.fixed
    tails, norms = ball.row_tails(A, chance.risk), ball.norms(A)
    least_limits = thresholds(chance, A, tails, chance.risk)
    depths = [(t.beyond - t.distances[0]) / n for t, n in zip(tails, norms, strict=True) if n > 0]
    is_unobstructed = ball.support is None or ball.are_unobstructed(A).all()
    levels = level_range(chance, max(depths, default=0.0) if is_unobstructed else np.inf)
    if ball.is_counting:
        tails = ball.row_tails(A, chance.risk, ball.radius)
    samples, rows, lhs = tail_pairs(tails)
    return BigMs(samples, rows, np.maximum(lhs - least_limits[rows], 0), levels)


def require_exact(sample_rows: SampleRows, big_ms: BigMs, radius: float | None = None) -> None:
    """Add the exact form; or, given a `radius`, the relaxation that counts samples within it."""
    chance, model, rows = sample_rows.chance, sample_rows.model, big_ms.rows
    masses, count = chance.samples.masses, chance.samples.count
    failing = np.unique(big_ms.samples[big_ms.big_m > 0])
    binaries = np.zeros(count, dtype=np.intp)
    binaries[failing] = model.add_columns(len(failing), 0, 1, integer=True)
    if radius is None:
        radius = chance.ball.radius * chance.ball.is_counting
        slacks = robust_slacks(sample_rows, rows, big_ms.samples, radius)
    else:  # Only a relaxation, so moves may stop short of the support's boundary.
        lengths = np.minimum(chance.ball.support_margins, radius)[big_ms.samples]
        slacks = moved_slacks(sample_rows, chance.rows.fixed, rows, big_ms.samples, lengths)
    slacks += Affine.of(binaries[big_ms.samples], big_ms.big_m / chance.magnitudes[rows])
    allowed = chance.risk * (1 + MASS_TOL)
    if radius == 0 < chance.ball.radius:
        slacks -= _require_budget(sample_rows, big_ms, failing, binaries[failing])
        if chance.ball.scales.all():  # Then some of the tail is safe, or it would cost nothing.
            allowed = chance.risk * (1 - MASS_TOL)
    model.require(slacks)
    allowed = np.floor(allowed * count) if chance.samples.weights is None else allowed * count
    weights = np.ones(len(failing)) if chance.samples.weights is None else masses[failing] * count
    if len(failing):
        model.require(Affine.of(binaries[failing], -weights).summed() + allowed)


def _require_budget(
    sample_rows: SampleRows, big_ms: BigMs, failing: Ints, binaries: Ints
) -> Affine:
    """Add the rows on t and r, and return `N_k (t - r_i)` for each pair."""
    chance, model = sample_rows.chance, sample_rows.model
    assert chance.shared_norms is not None
    row_norms = sample_rows.row_norms(chance.shared_norms)
    least, most = (level / chance.unit for level in big_ms.levels)
    level = model.add_columns(1, least, most)
    used = np.unique(big_ms.samples)
    excesses = np.zeros(chance.samples.count, dtype=np.intp)
    excesses[used] = model.add_columns(len(used))
    premium = chance.ball.radius / chance.risk / chance.unit
    budget = (
        Affine.of(level)
        - Affine.of(excesses[used], chance.samples.masses[used] / chance.risk).summed()
    )
    bonus = Slots.constant(np.zeros(chance.size))
    if chance.rows.are_constant:
        model.require(budget - premium)
        tails = chance.ball.row_tails(chance.rows.fixed, chance.risk)
        if chance.ball.support is not None:
            bonus = _whole_support_binaries(sample_rows, tails, row_norms * most)
        require_quantiles(sample_rows, tails, level[0], row_norms, bonus.affine())
    else:
        model.require(budget - sample_rows.norms(np.arange(1)).affine(premium / row_norms[0]))

    def clearances(samples: Ints) -> Affine:
        return Affine.of(np.repeat(level, len(samples))) - Affine.of(excesses[samples])

    model.require(Affine.of(binaries, -most) + most - clearances(failing))
    if least > 0:
        model.require(Affine.of(excesses[failing]) - Affine.of(binaries, least))
    return clearances(big_ms.samples) * row_norms[big_ms.rows] - bonus[big_ms.rows].affine()


def _whole_support_binaries(sample_rows: SampleRows, tails: list[Tail], sizes: Floats) -> Slots:
    """For each row, more slack of that size if a binary holds the row on the whole support."""
    chance, model = sample_rows.chance, sample_rows.model
    highest = chance.ball.highest(chance.rows.fixed)
    rows = np.flatnonzero(highest < np.inf)
    least_limits = thresholds(chance, chance.rows.fixed, tails, chance.risk)[rows]
    binaries = model.add_columns(len(rows), 0, 1, integer=True)
    steps = Affine.of(binaries, (highest[rows] - least_limits) / chance.magnitudes[rows])
    model.require(sample_rows.surplus(rows, least_limits) - steps)
    bonus = Slots.constant(np.zeros(chance.size))
    bonus[rows] = Slots(binaries, sizes[rows], np.zeros(len(rows)))
    return bonus
