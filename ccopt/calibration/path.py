"""Cross-fitting along radii: every fold solves, and the held-out samples are pooled."""

import time
from dataclasses import dataclass, replace

import numpy as np
from joblib import Parallel, delayed

from ccopt.calibration.budget import Budget, Stopped
from ccopt.calibration.evidence import Evidence, shared_confidence, weigh
from ccopt.calibration.folds import FOLDS, Fit, exponent, make_folds, targets_of
from ccopt.calibration.options import Options
from ccopt.calibration.predict import first_radius, forcing_radii, predicted_radius
from ccopt.calibration.records import FrontierPoint
from ccopt.data.arrays import Floats, Mask
from ccopt.methods.outcome import Settings
from ccopt.program.program import Program

NEGLIGIBLE = 0.01  # Of the first radius's margin: what is tried where none seems needed.


@dataclass(frozen=True, eq=False)
class Trial:
    """The folds at one radius per calibrated constraint. No evidence means too large."""

    radii: Floats
    fits: tuple[Fit, ...]
    evidence: tuple[Evidence, ...] = ()

    @property
    def safe(self) -> Mask:
        return np.array([evidence.is_safe for evidence in self.evidence])

    @property
    def is_whole(self) -> bool:
        """Whether every fold found a decision at these radii."""
        return all(fit.sights and np.array_equal(fit.radii, self.radii) for fit in self.fits)


class RadiusPath:
    """The folds of a model, each of which continues from its own last decision and no other."""

    def __init__(self, program: Program, settings: Settings, options: Options) -> None:
        self.program = relaxed(program) if options.calibrate_on == "relaxation" else program
        self.settings, self.n_jobs = settings, options.n_jobs
        self.chances = [program.chances[j] for j in targets_of(program)]
        self.confidences = [shared_confidence(c, len(self.chances)) for c in self.chances]
        # The margin that a radius buys grows as radius ** (1 / power).
        self.powers = np.array([2 * exponent(chance) for chance in self.chances])
        self.first = np.array(list(map(first_radius, self.chances, self.confidences)))
        self.floor = self.first * NEGLIGIBLE**self.powers
        open_ended = settings.method == "exact" or bool(self.program.host.integer.any())
        self.budget = Budget(settings, open_ended)
        self.folds = make_folds(self.program)
        self._history: list[list[Fit]] = [[] for _ in self.folds]

    def trial(self, radii: Floats) -> Trial:
        """Solve every fold. One that cannot reach the radii keeps its best from smaller ones."""
        fits = self._fit_folds(radii)
        for history, fit in zip(self._history, fits, strict=True):
            if fit.sights:
                history.append(fit)
        standing = [self._at_most(history, radii) for history in self._history]
        usable = tuple(fit for fit in standing if fit is not None)
        if len(usable) < FOLDS or 2 * sum(bool(fit.sights) for fit in fits) < FOLDS:
            return Trial(radii, fits)
        evidence = tuple(self._pool(usable, c) for c in range(len(self.chances)))
        return Trial(radii, usable, evidence)

    def predict(self, trial: Trial) -> Floats:
        """For each constraint, the least radius that looks safe from this trial."""
        predictions = []
        for c, (chance, evidence) in enumerate(zip(self.chances, trial.evidence, strict=True)):
            needs = []
            for fold, fit in zip(self.folds, trial.fits, strict=True):
                sight, growth = fit.sights[c], fold.growth[c]
                method, radius = self.settings.method, fit.radii[c] * growth
                needs.append(
                    forcing_radii(chance, method, radius, sight.tail, -sight.held_out) / growth
                )
            predictions.append(predicted_radius(evidence, needs))
        return np.array(predictions)

    def points(self, trial: Trial) -> tuple[FrontierPoint, ...]:
        """The trial as a point on each calibrated constraint's frontier."""
        radii = trial.radii.tolist()
        if not trial.evidence:
            return tuple(FrontierPoint(radius, None, None, False) for radius in radii)
        costs = [fit.outcome.decision.objective for fit in trial.fits if fit.outcome.decision]
        objective = self.program.reported(float(np.mean(costs))) if trial.is_whole else None
        return tuple(
            FrontierPoint(radius, objective, evidence.overall, evidence.is_safe)
            for radius, evidence in zip(radii, trial.evidence, strict=True)
        )

    def _fit_folds(self, radii: Floats) -> tuple[Fit, ...]:
        budget = self.budget
        fits: dict[int, Fit] = {}
        while pending := [f for f in range(FOLDS) if f not in fits]:
            if time.time() >= budget.folds_deadline:
                raise Stopped
            settings = replace(self.settings, time_limit=budget.slice)
            tasks = (
                delayed(self.folds[f].fit)(radii, settings, self._start(f), budget.folds_deadline)
                for f in pending
            )
            solved = Parallel(self.n_jobs, return_as="generator")(tasks)
            for f, fit in zip(pending, solved, strict=True):
                if fit.outcome.cancelled:
                    raise KeyboardInterrupt
                budget.count_solve()
                if not fit.outcome.interrupted or (budget.slice and fit.sights):
                    fits[f] = fit
            if len(fits) < FOLDS:
                if not budget.slice:
                    raise Stopped
                budget.slice *= 2
        return tuple(fits[f] for f in range(FOLDS))

    def _start(self, fold: int) -> Floats | None:
        history = self._history[fold]
        decision = history[-1].outcome.decision if history else None
        return None if decision is None else decision.x

    @staticmethod
    def _at_most(history: list[Fit], radii: Floats) -> Fit | None:
        """The latest of the fits with the largest radii that do not exceed these."""
        within = [fit for fit in reversed(history) if (fit.radii <= radii).all()]
        return max(within, key=lambda fit: fit.radii.sum(), default=None)

    def _pool(self, fits: tuple[Fit, ...], c: int) -> Evidence:
        # Not from the pooled distances, where the step from one fold's decision to the next would
        # pass for autocorrelation.
        n = float(np.median([fit.sights[c].n for fit in fits]))
        distances = np.concatenate([fit.sights[c].held_out for fit in fits])
        return weigh(self.chances[c], self.confidences[c], distances, n)


def relaxed(program: Program) -> Program:
    host = program.host
    return replace(program, host=replace(host, integer=np.zeros_like(host.integer)))
