"""Rows with one parameter, whose radius follows from an order statistic (Wilks, 1941).

The row `u @ ξ <= b(x)` is safe wherever b is at least the quantile of `u @ ξ`, and an order
statistic is above that quantile with the Clopper-Pearson confidence, for any distribution. That
one event covers every decision. So it does not matter how the decision was fitted, nor what else
in the model saw the samples. A row `z(x) * (u @ ξ) <= b(x)` has such an event for each sign of z.
"""

import math
import time
from bisect import bisect_left
from dataclasses import replace
from functools import cache

import numpy as np

from ccopt.calibration.copies import weighted_count, without_copies
from ccopt.calibration.evidence import shared_confidence
from ccopt.calibration.folds import FOLDS
from ccopt.calibration.radii import auto_positions, with_radii
from ccopt.calibration.tested import TestedDecision, evidence_of
from ccopt.data.arrays import Floats, Mask
from ccopt.data.tolerances import DISTANCE_TOL, NOISE_TOL, ROUNDING_TOL
from ccopt.methods.method import Method
from ccopt.methods.run import run
from ccopt.methods.settings import Settings
from ccopt.methods.workspace import Workspace
from ccopt.postsolve.intervals import samples_needed, upper_bound
from ccopt.program.affine import Affine, totals
from ccopt.program.bounds import implied_bounds, least_terms
from ccopt.program.chance import Chance
from ccopt.program.lattice import Lattice
from ccopt.program.parts import narrowed
from ccopt.program.program import Program

# On the radius, for each solve. The first outweighs rounding, but moves no integer to its next.
OVERSHOOTS = (1e-10, 1e-6, 1e-3, 0.3)
EVEN_WEIGHTS = 0.99  # The least Kish size per observation at which the weights count as equal.
PRINTED = 2e-3  # Of a shift: a reserve, so that the radius still works when typed as printed.
LEAST_SHIFT = 1e-4  # Of a typical distance: what stands for "any positive radius".


class OrderStatistics:
    """The calibrated constraints of a program, all of whose parts are rows with one parameter."""

    def __init__(self, program: Program, rays: list[tuple[Floats, Mask]]) -> None:
        """For each constraint: a direction per row, and whether the row may also reverse it."""
        self._program, self._rays = program, rays
        distinct = without_copies(program)
        self._chances = [distinct.chances[j] for j in auto_positions(program)]
        self._confidences = [
            1 - (1 - shared_confidence(chance, len(rays))) / (2 if reverses.any() else 1)
            for chance, (_, reverses) in zip(self._chances, rays, strict=True)
        ]

    @staticmethod
    def of(program: Program) -> "OrderStatistics | None":
        """None unless the theorem covers every calibrated constraint, with samples enough."""
        chances = [program.chances[j] for j in auto_positions(program)]
        if any(len(c.spans) < c.size or c.rows.term_counts.max() > 1 for c in chances):
            return None
        is_constant = all(chance.rows.are_constant for chance in chances)
        bounds = None if is_constant else implied_bounds(program.host)
        rays = [found for chance in chances if (found := _rays(chance, bounds)) is not None]
        if len(rays) < len(chances):
            return None
        own = OrderStatistics(program, rays)
        if any(weighted_count(c.samples) < EVEN_WEIGHTS * c.samples.count for c in own._chances):
            return None
        pairs = zip(own._chances, own._confidences, strict=True)
        has_enough = all(c.samples.count >= max(samples_needed(c.risk, q), FOLDS) for c, q in pairs)
        return own if has_enough else None

    def solve(self, settings: Settings, *, integral: bool) -> TestedDecision:
        """The solve at the least radii that put every row past its order statistic.

        Where a row may point either way, the way that needs less is tried first. Unless `integral`,
        the radii are those of the model without integrality.
        """
        began, method, radii = time.perf_counter(), settings.method, np.zeros(len(self._rays))
        for c, (A, reverses) in enumerate(self._rays):
            needs = self._needs(c, A, method, integral)
            if reverses.any():
                needs = np.where(reverses, np.minimum(needs, self._needs(c, -A, method)), needs)
            radii[c] = needs.max() * (1 + OVERSHOOTS[0])
        tested = self.at(radii, settings)
        for overshoot in OVERSHOOTS[1:]:
            if tested.passed or tested.outcome.decision is None or tested.outcome.interrupted:
                break
            radii = radii.copy()
            for c in (c for c, own in enumerate(tested.evidence) if not own.is_safe):
                A = self._chances[c].rows.at(tested.outcome.decision.x)[0]
                need = self._needs(c, A, method).max() * (1 + OVERSHOOTS[0])
                least = (radii[c] or least_radius(self._chances[c])) * (1 + overshoot)
                radii[c] = max(need, least)
            tested = self.at(radii, settings.left_since(began))
        return tested

    def at(
        self, radii: Floats, settings: Settings, workspace: Workspace | None = None
    ) -> TestedDecision:
        program = with_radii(self._program, radii)
        outcome = run(program, settings, workspace)
        if (decision := outcome.decision) is None:
            return TestedDecision(radii, outcome)
        solved = (program.chances[j] for j in auto_positions(self._program))
        evidence = tuple(
            evidence_of(chance, *decision.safe_set(own), confidence)
            for chance, own, confidence in zip(
                self._chances, solved, self._confidences, strict=True
            )
        )
        return TestedDecision(radii, outcome, evidence)

    def _needs(self, c: int, A: Floats, method: Method, integral: bool = False) -> Floats:
        """For each row of A, the least radius at which the method holds it past the statistic."""
        chance, confidence = self._chances[c], self._confidences[c]
        ball, risk, n = chance.ball, chance.risk, weighted_count(chance.samples)
        is_too_many = cache(lambda rate: upper_bound(rate, n, confidence) > risk)
        by_cvar = method.cvar_risk is not None and method.cvar_risk(chance.first_part) is not None
        needs, is_stepped = np.zeros(len(A)), integral and chance.rows.are_constant
        lattices = (
            Lattice.of_limits(chance.rows, self._program.host.integer) if is_stepped else None
        )
        for k, (tail, norm) in enumerate(zip(ball.row_tails(A, risk), ball.norms(A), strict=True)):
            allowed = bisect_left(np.cumsum(tail.masses), True, key=is_too_many)
            if norm == 0 or allowed >= tail.whole:
                continue
            level = -float(tail.distances[allowed])
            if lattices is not None:
                least = LEAST_SHIFT * chance.unit * norm
                level = _just_above_the_last_step(lattices[k], level, -tail.beyond, least)
            distances, beyond = (tail.distances + level) / norm, (tail.beyond + level) / norm
            if by_cvar:
                needs[k] = max(tail.masses @ distances / risk, 0) * risk ** (1 / ball.p)
            elif beyond > 0:  # Or the statistic is the samples' own quantile, and radius 0 will do.
                if ball.support is None:
                    need = replace(tail, distances=distances, beyond=beyond).tolerated_radius(
                        ball.p
                    )
                else:
                    need = _tolerated_within(chance, A[[k]], level, norm)
                needs[k] = least_radius(chance) if is_rounding(need, chance) else need
        return needs


def _just_above_the_last_step(
    lattice: Lattice, level: float, quantile: float, least: float
) -> float:
    """A limit that moves in steps reaches the level as soon as it must leave the step below."""
    below = float(lattice.ceil(level)) - lattice.step
    return min(level, below + max(least, PRINTED * (below - quantile)))


def least_radius(chance: Chance) -> float:
    return float(LEAST_SHIFT * chance.unit * chance.risk ** (1 / chance.ball.p))


def is_rounding(radius: float, chance: Chance) -> bool:
    """Whether a radius is within the tolerance of 0. With many samples a true one is tiny too."""
    return radius < 10 * DISTANCE_TOL / LEAST_SHIFT * least_radius(chance)


def _tolerated_within(chance: Chance, A: Floats, level: float, norm: float) -> float:
    """The radius that a row tolerates on a support. On its edge: a little more than just inside."""
    ball, A = narrowed(chance.ball, A)
    for short, factor in ((0.0, 1.0), (LEAST_SHIFT * chance.unit * norm, 1.05)):
        distances = ball.distances(A, np.array([level - short]), chance.risk)
        if (radius := ball.tolerated_radius(distances, chance.risk)) < math.inf:
            return factor * radius
    return 0.0


def _rays(chance: Chance, bounds: tuple[Floats, Floats] | None) -> tuple[Floats, Mask] | None:
    """Each row's direction u, and whether z can be negative in `a(x) = z(x) * u`.

    None if some row's coefficients have no such form.
    """
    rows = chance.rows
    A, reverses = rows.fixed.copy(), np.zeros(chance.size, dtype=bool)
    if bounds is None or rows.are_constant:
        return A, reverses
    u, fixed = rows.directions[rows.term_direction].toarray(), A[rows.term_row]
    offsets = (u * fixed).sum(axis=1) / (u * u).sum(axis=1)
    if (np.abs(fixed - offsets[:, None] * u) > 100 * ROUNDING_TOL * np.abs(fixed)).any():
        return None
    falls, rises = (
        _can_be_negative(Affine.of_matrix(rows.term_matrix, offsets) * sign, *bounds)
        for sign in (1.0, -1.0)
    )
    A[rows.term_row], reverses[rows.term_row] = np.where(rises[:, None], u, -u), falls & rises
    return A, reverses


def _can_be_negative(z: Affine, lower: Floats, upper: Floats) -> Mask:
    """Within the bounds, and by more than the rounding in those."""
    least = totals(z.rows, least_terms(z, lower, upper), len(z)) + z.offset
    return np.asarray(least < -NOISE_TOL * np.abs(z.offset))
