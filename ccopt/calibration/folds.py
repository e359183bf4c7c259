"""Cutting the samples into consecutive periods, and solving without one of them."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ccopt.calibration.copies import weighted_count
from ccopt.calibration.distances import PartDistances, part_distances
from ccopt.calibration.radii import (
    auto_positions,
    exponent,
    is_feasible,
    largest_radii,
    powers_of,
    with_radii,
)
from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.data.samples import Samples
from ccopt.methods.outcome import Outcome, Status
from ccopt.methods.run import run
from ccopt.methods.settings import Settings
from ccopt.methods.workspace import Workspace
from ccopt.program.chance import Chance
from ccopt.program.program import Decision, Program

FOLDS = 5
BACKOFF = 0.25  # The factor on the margin for a fold that is infeasible at its first radii.


@dataclass(frozen=True, eq=False)
class FoldFit:
    """A fold's solve at the given full-sample radii.

    If the fold is infeasible at them, `decision` is from smaller radii, and the distances are to
    its boundary moved out as far as these radii require. Without a decision there are none.
    """

    radii: Floats
    outcome: Outcome
    decision: Decision | None = None
    by_part: tuple[tuple[PartDistances, ...], ...] = ()  # By constraint, and then by part.


@dataclass(frozen=True, eq=False)
class Fold:
    """The model without one period. The other fields have an entry per calibrated constraint."""

    training: Program
    periods: tuple[slice, ...]
    wholes: tuple[Chance, ...]  # With all the samples.
    growth: Floats  # Turns a radius for all the samples into one for the training part.

    def fit(
        self,
        radii: Floats,
        capped: Mask,
        settings: Settings,
        start: Decision | None,
        deadline: float,
    ) -> FoldFit:
        """Solve and measure. The `capped` radii fall to the largest that the fold can meet.

        `deadline` is by `time.time`, which worker processes share. The workspace starts without
        solvers, which cannot be sent to those, so that every backend gives the same answer.
        """

        def solve(radii: Floats, training: Program = self.training) -> Outcome:
            seconds = min(deadline - time.time(), settings.time_limit or np.inf)
            if seconds <= 0:
                return Outcome(Status.UNKNOWN, interrupted=True)
            limit = None if seconds == np.inf else seconds
            quiet = replace(
                settings, time_limit=limit, verbose=False, thorough=False, is_trial=True
            )
            return run(with_radii(training, radii * self.growth), quiet, Workspace(start))

        if capped.any():
            radii, outcome = largest_radii(solve, radii, capped, powers_of(self.wholes))
        else:
            outcome = solve(radii)
        decision = outcome.decision
        blocked = not (is_feasible(outcome) or outcome.interrupted)
        if blocked and (decision := start) is None:
            for easier in self._easier_models(radii):
                if (lower := solve(*easier)).interrupted:
                    return FoldFit(radii, lower)
                if is_feasible(lower):
                    decision = lower.decision
                    break
        if decision is None:
            return FoldFit(radii, outcome)
        program = with_radii(self.training, radii * self.growth)
        found, moved_for = [], settings.method if blocked else None
        for j, whole, period in zip(
            auto_positions(self.training), self.wholes, self.periods, strict=True
        ):
            # With many parts, one fold's estimate of each effective size has to do.
            sized, seen = whole.parts is None or period.start == 0, program.chances[j]
            each = list(
                part_distances(whole, seen, decision, period, sized=sized, moved_for=moved_for)
            )
            if None in each:
                return FoldFit(radii, outcome)
            found.append(tuple(filter(None, each)))
        return FoldFit(radii, outcome, decision, tuple(found))

    def _easier_models(self, radii: Floats) -> Iterator[tuple[Floats, Program]]:
        """Easier and easier models. The last has a decision if all the samples have one at 0."""
        if radii.any():
            yield radii * BACKOFF ** powers_of(self.wholes), self.training
            yield 0 * radii, self.training
        # Leaving out a calm period raises the share of the samples that fail.
        riskier = self.training.map_chances(
            lambda c: replace(c, risk=min(2 * c.risk, (1 + c.risk) / 2))
        )
        yield 0 * radii, riskier


def make_folds(program: Program) -> list[Fold]:
    """Contiguous folds, so that a time series does not leak from a sample to its neighbours.

    Samples of equal count may be the same observations. So they are all cut at the same places,
    even those of a constraint whose radius is fixed, and of an `Expectation` or `CVaR`.
    """
    edges: dict[int, Ints] = {}
    for j in auto_positions(program):
        samples = program.chances[j].samples
        if samples.count not in edges:
            edges[samples.count] = _edges(samples)
    return [
        hold_out(program, {n: slice(*cuts[f : f + 2].tolist()) for n, cuts in edges.items()})
        for f in range(FOLDS)
    ]


def _edges(samples: Samples) -> Ints:
    """Cuts into periods of about equal weight, each with a sample of positive weight."""
    weighted = np.flatnonzero(samples.masses)
    masses = samples.masses[weighted]
    steps = np.arange(1, FOLDS)
    cuts = np.searchsorted(np.cumsum(masses) - masses / 2, steps / FOLDS)
    cuts = np.maximum.accumulate(np.clip(cuts - steps, 0, len(weighted) - FOLDS)) + steps
    return np.concatenate([[0], weighted[cuts], [samples.count]])


def hold_out(program: Program, periods: dict[int, slice]) -> Fold:
    kept: dict[int, Samples] = {}  # By identity, so that constraints go on sharing their samples.

    def without_period(chance: Chance) -> Chance:
        samples = chance.samples
        if samples.count not in periods:
            return chance
        rows = np.delete(np.arange(samples.count), periods[samples.count])
        if not samples.masses[rows].any():
            return chance
        if id(samples) not in kept:
            kept[id(samples)] = replace(samples, index=None).take(rows)
        return chance.with_samples(kept[id(samples)])

    training = program.map_chances(without_period).map_losses(without_period)
    pairs = [(program.chances[j], training.chances[j]) for j in auto_positions(program)]
    own = tuple(periods[whole.samples.count] for whole, _ in pairs)
    growth = [
        (weighted_count(whole.samples) / weighted_count(part.samples)) ** exponent(whole)
        for whole, part in pairs
    ]
    return Fold(training, own, tuple(whole for whole, _ in pairs), np.array(growth))
