"""Cross-fitting along radii: every fold solves, and the held-out samples are pooled."""

import math
import time
from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import median

import numpy as np

from ccopt.calibration.budget import Budget, OutOfTime, is_open_ended
from ccopt.calibration.copies import without_copies
from ccopt.calibration.evidence import Evidence, gather_evidence, shared_confidence
from ccopt.calibration.folds import FOLDS, Fold, FoldFit, make_folds
from ccopt.calibration.options import Options
from ccopt.calibration.order_statistic import OrderStatistics
from ccopt.calibration.predict import first_radius, radii_for_shifts
from ccopt.calibration.radii import auto_positions, powers_of
from ccopt.calibration.workers import run_tasks
from ccopt.data.arrays import Floats, Mask
from ccopt.methods.outcome import Status
from ccopt.methods.settings import Settings
from ccopt.program.program import Decision, Program
from ccopt.reports.records import FrontierPoint

NEGLIGIBLE = 0.01  # Of the first radius's margin: the least that is tried, apart from 0.
CLOSELY_PREDICTED = 3  # Predictions on a support are slow, so only the worst parts get one.
MANY_INTEGERS = 150  # With fewer, the folds' mixed-integer solves are quick enough.


@dataclass(frozen=True, eq=False)
class Trial:
    """The folds at one radius per calibrated constraint. No evidence if one had no decision."""

    radii: Floats
    fits: tuple[FoldFit, ...]
    evidence: tuple[Evidence, ...] = ()
    is_pooled: bool = False  # Then the radii were not solved, and the fits are a nearby trial's.

    @property
    def safe(self) -> Mask:
        return np.array([evidence.is_safe for evidence in self.evidence])

    @property
    def is_safe(self) -> bool:
        return bool(self.evidence) and bool(self.safe.all())

    @property
    def is_complete(self) -> bool:
        """Whether every fold found a decision at these radii."""
        return self.is_pooled or all(
            f.outcome.decision and np.array_equal(f.radii, self.radii) for f in self.fits
        )

    @property
    def is_idle(self) -> Mask:
        """By constraint: whether every fold's decision has no exposure to the uncertainty."""
        return np.array([np.isposinf(evidence.distances).all() for evidence in self.evidence])

    @property
    def is_unbounded(self) -> bool:
        return any(fit.outcome.status is Status.UNBOUNDED for fit in self.fits)


class RadiusPath:
    """The folds of a model, each of which continues from its own last decision and no other."""

    def __init__(
        self,
        program: Program,
        settings: Settings,
        options: Options,
        starts: tuple[Decision | None, ...] = (),
    ) -> None:
        """`starts` are the folds' own decisions, from an earlier path of the same program."""
        is_relaxed = options.calibrate_on == "relaxation" or _needs_no_integers(program)
        self.program = (
            replace(program, host=program.host.without_integers()) if is_relaxed else program
        )
        self.settings, self.n_jobs = settings, options.n_jobs
        self._distinct = without_copies(self.program)
        # With each observation once, so that copies share a fold and add no evidence.
        self.chances = [self._distinct.chances[j] for j in auto_positions(program)]
        self.counts = [program.chances[j].samples.count for j in auto_positions(program)]
        self.confidences = [shared_confidence(c, len(self.chances)) for c in self.chances]
        self.powers = powers_of(self.chances)
        self.first = np.array(list(map(first_radius, self.chances, self.confidences)))
        self.floor = self.first * NEGLIGIBLE**self.powers
        self.budget = Budget(settings, is_open_ended(self.program, settings))
        self._starts: list[Decision | None] = [*starts] or [None] * FOLDS

    @cached_property
    def folds(self) -> list[Fold]:
        return make_folds(self._distinct)

    def trial(self, radii: Floats, capped: Mask | None = None) -> Trial:
        """Solve every fold. Each lowers the `capped` radii to the largest that it can meet."""
        fits = self._fit_folds(radii, np.zeros(len(radii), bool) if capped is None else capped)
        for f, fit in enumerate(fits):
            if fit.decision is not None:
                self._starts[f] = fit.decision
        if not all(fit.by_part for fit in fits):
            return Trial(radii, fits)
        return Trial(radii, fits, tuple(self._pool(fits, c) for c in range(len(self.chances))))

    def required_radii(self, trial: Trial) -> list[Floats]:
        """By constraint, part and sample: the least radius at which it holds when held out."""
        return [self._required_radii(trial, c) for c in range(len(self.chances))]

    def _required_radii(self, trial: Trial, c: int) -> Floats:
        each, j = trial.evidence[c].each, auto_positions(self.program)[c]

        def of_part(k: int, rough: bool) -> Floats:
            needs = []
            for fold, fit in zip(self.folds, trial.fits, strict=True):
                part, growth = fit.by_part[c][k], fold.growth[c]
                how = fold.training.chances[j], self.settings.method, fit.radii[c] * growth
                needs.append(radii_for_shifts(*how, part, -part.held_out, rough=rough) / growth)
            return np.concatenate(needs)

        rough = self.chances[c].ball.support is not None and len(each) > 2 * CLOSELY_PREDICTED
        needs = np.array([of_part(k, rough) for k in range(len(each))])
        if rough:
            guesses = [own.smallest_safe(row) for own, row in zip(each, needs, strict=True)]
            ranks = np.argsort(-np.array([guesses, [own.excess for own in each]]), kind="stable")
            for k in np.unique(ranks[:, :CLOSELY_PREDICTED]):
                needs[k] = of_part(k, False)
        return needs

    def points(self, trial: Trial) -> tuple[FrontierPoint, ...]:
        """The trial as a point on each calibrated constraint's frontier."""
        radii = trial.radii.tolist()
        if not (trial.evidence and any(fit.outcome.decision for fit in trial.fits)):
            return tuple(FrontierPoint(radius, None, None, False) for radius in radii)
        costs = [fit.outcome.decision.objective for fit in trial.fits if fit.outcome.decision]
        is_solved = trial.is_complete and not trial.is_pooled
        objective = self.program.reported(float(np.mean(costs))) if is_solved else None
        return tuple(
            FrontierPoint(radius, objective, evidence.overall, evidence.is_safe)
            for radius, evidence in zip(radii, trial.evidence, strict=True)
        )

    def _fit_folds(self, radii: Floats, capped: Mask) -> tuple[FoldFit, ...]:
        budget = self.budget
        fits: dict[int, FoldFit] = {}
        while pending := [f for f in range(FOLDS) if f not in fits]:
            if time.time() >= budget.folds_deadline:
                raise OutOfTime
            settings = replace(self.settings, time_limit=budget.slice)
            deadline = budget.folds_deadline
            tasks = [
                partial(self.folds[f].fit, radii, capped, settings, self._starts[f], deadline)
                for f in pending
            ]
            # Pyomo's solvers take over the process's output, and deadlock if two do so at once.
            solved = run_tasks(tasks, self.n_jobs, thread_safe=settings.solvers.named is None)
            for f, fit in zip(pending, solved, strict=True):
                if fit.outcome.cancelled:
                    raise KeyboardInterrupt
                budget.count_solve()
                if not fit.outcome.interrupted or (budget.slice and fit.by_part):
                    fits[f] = fit
            if len(fits) < FOLDS:
                if not budget.slice:
                    raise OutOfTime
                budget.slice *= 2
        return tuple(fits[f] for f in range(FOLDS))

    def _pool(self, fits: tuple[FoldFit, ...], c: int) -> Evidence:
        # Not from the pooled distances, where the step from one fold's decision to the next would
        # pass for autocorrelation.
        pooled = (
            (
                np.concatenate([own.held_out for own in part]),
                median(own.n for own in part if not math.isnan(own.n)),
            )
            for part in zip(*(fit.by_part[c] for fit in fits), strict=True)
        )
        return gather_evidence(self.chances[c], self.confidences[c], pooled)


def _needs_no_integers(program: Program) -> bool:
    """Whether the folds may solve the relaxation of a model with many integers.

    A radius fixes the level of a row with one parameter, and so its risk, whatever else is decided.
    """
    integer = program.host.integer
    if integer.sum() <= MANY_INTEGERS:
        return False
    is_apart = not any(
        integer[program.chances[j].rows.columns].any() for j in auto_positions(program)
    )
    return is_apart and OrderStatistics.of(program) is not None
