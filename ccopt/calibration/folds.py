"""Cutting the samples into consecutive periods, and solving without one of them."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ccopt.calibration.radius_range import is_met, largest_radii
from ccopt.calibration.sights import Sight, sights
from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.data.samples import Samples, as_weights
from ccopt.methods.outcome import Outcome, Status
from ccopt.methods.run import run
from ccopt.methods.settings import Settings
from ccopt.methods.workspace import Workspace
from ccopt.postsolve.boundary import Regime
from ccopt.postsolve.intervals import kish_size
from ccopt.postsolve.repeats import origins
from ccopt.program.chance import Chance
from ccopt.program.program import Decision, Program

FOLDS = 5
RETREAT = 0.25  # Of the margin, for a fold that cannot meet its first radii.


def targets_of(program: Program) -> list[int]:
    """The positions of the constraints whose radius is to be calibrated."""
    return [j for j, chance in enumerate(program.chances) if chance.asked.is_auto]


def exponent(chance: Chance) -> float:
    """The radius shrinks as n to minus this power (Yang and Gao, with a zero margin)."""
    return Regime.ZERO_MARGIN.exponent(chance.ball.p)


def powers_of(chances: Iterable[Chance]) -> Floats:
    """The margin that a radius buys grows as radius ** (1 / power)."""
    return np.array([2 * exponent(chance) for chance in chances])


def with_radii(program: Program, radii: Floats) -> Program:
    """The program with these radii, in order, in place of "auto"."""
    remaining = iter(radii.tolist())
    return program.map_chances(lambda c: c.with_radius(next(remaining)) if c.asked.is_auto else c)


def without_copies(program: Program) -> Program:
    """The same distributions, in which each observation stands once, with its copies' weight.

    Samples of equal count may be the same observations. So copies that are plain in one set hold
    for any other whose values agree with them.
    """
    sets = {
        id(chance.samples): chance.samples
        for chance in (*program.chances, *(m.loss for m in program.measures))
    }
    counts = {program.chances[j].samples.count for j in targets_of(program)}
    found = [origins(samples.values) for samples in sets.values() if samples.count in counts]
    found = [origin for origin in found if (origin < np.arange(len(origin))).any()]
    if not found:
        return program
    found.sort(key=lambda origin: len(np.unique(origin)))

    def merged(samples: Samples) -> Samples:
        for origin in found:
            if len(origin) == samples.count and (samples.values[origin] == samples.values).all():
                rows = np.unique(origin)
                weights = as_weights(np.bincount(origin, samples.weights)[rows], len(rows))
                index = rows if samples.index is None else samples.index[rows]
                return replace(samples, values=samples.values[rows], weights=weights, index=index)
        return samples

    sets = {key: merged(samples) for key, samples in sets.items()}

    def distinct(chance: Chance) -> Chance:
        return chance.with_samples(sets[id(chance.samples)])

    return program.map_chances(distinct).map_losses(distinct)


def weighted_count(samples: Samples) -> float:
    return kish_size(samples.count, samples.weights)


@dataclass(frozen=True, eq=False)
class Fit:
    """A fold's solve at the given full-sample radii.

    Where the model's limits keep it from them, `decision` is from smaller radii, and the sights
    are those of its boundary moved out as far as these radii ask. Without any it has no sights.
    """

    radii: Floats
    outcome: Outcome
    decision: Decision | None = None
    sights: tuple[tuple[Sight, ...], ...] = ()  # By constraint, and then by part.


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
    ) -> Fit:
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
        blocked = not (is_met(outcome) or outcome.interrupted)
        if blocked and (decision := start) is None:
            for easier in self._retreats(radii):
                if (lower := solve(*easier)).interrupted:
                    return Fit(radii, lower)
                if is_met(lower):
                    decision = lower.decision
                    break
        if decision is None:
            return Fit(radii, outcome)
        program = with_radii(self.training, radii * self.growth)
        found, moved_for = [], settings.method if blocked else None
        for j, whole, period in zip(
            targets_of(self.training), self.wholes, self.periods, strict=True
        ):
            # With many parts, one fold's estimate of each effective size has to do.
            sized, seen = whole.parts is None or period.start == 0, program.chances[j]
            each = list(sights(whole, seen, decision, period, sized=sized, moved_for=moved_for))
            if None in each:
                return Fit(radii, outcome)
            found.append(tuple(filter(None, each)))
        return Fit(radii, outcome, decision, tuple(found))

    def _retreats(self, radii: Floats) -> Iterator[tuple[Floats, Program]]:
        """Easier and easier models. The last has a decision if all the samples have one at 0."""
        if radii.any():
            yield radii * RETREAT ** powers_of(self.wholes), self.training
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
    for j in targets_of(program):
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
    pairs = [(program.chances[j], training.chances[j]) for j in targets_of(program)]
    own = tuple(periods[whole.samples.count] for whole, _ in pairs)
    growth = [
        (weighted_count(whole.samples) / weighted_count(part.samples)) ** exponent(whole)
        for whole, part in pairs
    ]
    return Fold(training, own, tuple(whole for whole, _ in pairs), np.array(growth))
