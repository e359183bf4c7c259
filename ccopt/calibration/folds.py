"""Cutting the samples into consecutive periods, and solving without one of them."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ccopt.calibration.radius_range import is_met, largest_radii
from ccopt.data.arrays import Floats, Ints, Mask
from ccopt.data.samples import Samples, as_weights
from ccopt.geometry.tail import Tail
from ccopt.methods.method import Method
from ccopt.methods.outcome import Outcome, Status
from ccopt.methods.run import run
from ccopt.methods.settings import Settings
from ccopt.methods.workspace import Workspace
from ccopt.postsolve.boundary import Regime
from ccopt.postsolve.intervals import effective_sample_size, kish_size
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
    sets = {id(chance.samples): chance.samples for chance in program.chances}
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
    return program.map_chances(lambda chance: chance.with_samples(sets[id(chance.samples)]))


def weighted_count(samples: Samples) -> float:
    return kish_size(samples.count, samples.weights)


def effective_count(chance: Chance, distances: Floats) -> float:
    return effective_sample_size(distances, chance.samples.weights, risk=chance.risk)


@dataclass(frozen=True, eq=False)
class Sight:
    """One constraint under one fold's decision."""

    held_out: Floats  # Signed distances of the samples that the decision has not seen.
    tail: Tail  # Of those that it has.
    n: float  # The effective size of all the samples, for failures of this decision.


@dataclass(frozen=True, eq=False)
class Fit:
    """A fold's solve at the given full-sample radii.

    Where the model's limits keep it from them, `decision` is from smaller radii, and the sights
    are those of its boundary moved out as far as these radii ask. Without any it has no sights.
    """

    radii: Floats
    outcome: Outcome
    decision: Decision | None = None
    sights: tuple[Sight, ...] = ()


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
            quiet = replace(settings, time_limit=limit, verbose=False)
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
        sights = []
        for j, whole, period in zip(
            targets_of(self.training), self.wholes, self.periods, strict=True
        ):
            chance = program.chances[j]
            distances = whole.ball.distances(*decision.safe_set(chance))
            seen = (
                distances
                if chance.samples.count == len(distances)
                else np.delete(distances, period)
            )
            tail = chance.tail(seen)
            shift = _shortfall(chance, settings.method, tail) if blocked else 0.0
            if not np.isfinite(shift):
                return Fit(radii, outcome)
            n = effective_count(whole, distances)
            sights.append(Sight(distances[period] + shift, shifted(tail, shift), n))
        return Fit(radii, outcome, decision, tuple(sights))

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


def shifted(tail: Tail, shift: float) -> Tail:
    return replace(tail, distances=tail.distances + shift, beyond=tail.beyond + shift)


def _shortfall(chance: Chance, method: Method, tail: Tail) -> float:
    """How far the boundary must move out for the method to accept it at the constraint's radius."""
    radius, p = chance.ball.radius, chance.ball.p
    if tail.beyond == -np.inf or tail.distances[0] == np.inf:
        return max(-tail.beyond, 0.0)
    shortfall = tail.shortfall(radius, p)
    if method.cvar_risk is not None and method.cvar_risk(chance) == chance.risk:
        mean = float(tail.masses @ tail.distances) / chance.risk
        shortfall = chance.ball.tail_shift(chance.risk) - mean
    # A sample on the boundary is safe, and rounding must not put it outside.
    return max(shortfall + 1e-12 * abs(shortfall), 0.0)


def make_folds(program: Program) -> list[Fold]:
    """Contiguous folds, so that a time series does not leak from a sample to its neighbours.

    Samples of equal count may be the same observations. So they are all cut at the same places,
    even those of a constraint whose radius is fixed.
    """
    edges: dict[int, Ints] = {}
    for j in targets_of(program):
        samples = program.chances[j].samples
        if samples.count not in edges:
            edges[samples.count] = _edges(samples)
    return [
        _fold(program, {n: slice(*cuts[f : f + 2].tolist()) for n, cuts in edges.items()})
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


def _fold(program: Program, periods: dict[int, slice]) -> Fold:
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

    training = program.map_chances(without_period)
    pairs = [(program.chances[j], training.chances[j]) for j in targets_of(program)]
    own = tuple(periods[whole.samples.count] for whole, _ in pairs)
    growth = [
        (weighted_count(whole.samples) / weighted_count(part.samples)) ** exponent(whole)
        for whole, part in pairs
    ]
    return Fold(training, own, tuple(whole for whole, _ in pairs), np.array(growth))
