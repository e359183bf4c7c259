"""Cutting the samples into consecutive periods, and solving without one of them."""

import time
from dataclasses import dataclass, replace

import numpy as np

from ccopt.data.arrays import Floats, Ints
from ccopt.data.samples import Samples
from ccopt.methods.outcome import Outcome, Settings, Status
from ccopt.methods.run import run
from ccopt.postsolve.boundary import Regime
from ccopt.postsolve.intervals import effective_sample_size, kish_size
from ccopt.postsolve.tail import Tail, nearest_tail
from ccopt.program.chance import ChanceRows
from ccopt.program.program import Program

FOLDS = 5


def targets_of(program: Program) -> list[int]:
    """The positions of the constraints whose radius is to be calibrated."""
    return [j for j, chance in enumerate(program.chances) if chance.ball.is_auto]


def exponent(chance: ChanceRows) -> float:
    """The radius shrinks as n to minus this power (Yang and Gao, with a zero margin)."""
    return Regime.ZERO_MARGIN.exponent(chance.ball.p)


def with_radii(program: Program, radii: Floats) -> Program:
    """The program with these radii, in order, in place of "auto"."""
    remaining = iter(radii.tolist())
    return program.map_chances(lambda c: c.with_radius(next(remaining)) if c.ball.is_auto else c)


def weighted_count(samples: Samples) -> float:
    return kish_size(samples.count, samples.weights)


def effective_count(chance: ChanceRows, distances: Floats) -> float:
    return effective_sample_size(distances, chance.samples.weights, risk=chance.risk)


@dataclass(frozen=True, eq=False)
class Sight:
    """One constraint under one fold's decision."""

    held_out: Floats  # Signed distances of the samples that the decision has not seen.
    tail: Tail  # Of those that it has.
    n: float  # The effective size of all the samples, for failures of this decision.


@dataclass(frozen=True, eq=False)
class Fit:
    """A fold's solve at the given full-sample radii. Without a decision it has no sights."""

    radii: Floats
    outcome: Outcome
    sights: tuple[Sight, ...] = ()


@dataclass(frozen=True, eq=False)
class Fold:
    """The model without one period. The other fields have an entry per calibrated constraint."""

    training: Program
    periods: tuple[slice, ...]
    wholes: tuple[ChanceRows, ...]  # With all the samples.
    growth: Floats  # Turns a radius for all the samples into one for the training part.

    def fit(self, radii: Floats, settings: Settings, start: Floats | None, deadline: float) -> Fit:
        """Solve and measure. `deadline` is by `time.time`, which worker processes share."""
        seconds = min(deadline - time.time(), settings.time_limit or np.inf)
        if seconds <= 0:
            return Fit(radii, Outcome(Status.UNKNOWN, interrupted=True))
        program = with_radii(self.training, radii * self.growth)
        limit = None if seconds == np.inf else seconds
        outcome = run(program, replace(settings, time_limit=limit, verbose=False), start=start)
        if outcome.decision is None:
            return Fit(radii, outcome)
        sights = []
        for j, whole, period in zip(
            targets_of(self.training), self.wholes, self.periods, strict=True
        ):
            chance = program.chances[j]
            distances = chance.event(outcome.decision.x).signed_distances(
                whole.samples, chance.ball
            )
            seen = (
                distances
                if chance.samples.count == len(distances)
                else np.delete(distances, period)
            )
            tail = nearest_tail(seen, chance.samples.weights, chance.risk)
            sights.append(Sight(distances[period], tail, effective_count(whole, distances)))
        return Fit(radii, outcome, tuple(sights))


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

    def without_period(chance: ChanceRows) -> ChanceRows:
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
