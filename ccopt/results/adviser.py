"""The re-solves that a result makes only when asked, and their answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ccopt.calibration.calibrate import Calibration, calibrate, check_calibrable, for_new_solves
from ccopt.calibration.frontier import Frontier, frontier_at, frontier_of
from ccopt.calibration.options import Options
from ccopt.calibration.verdict import judge
from ccopt.data.errors import InputError
from ccopt.methods.settings import Settings
from ccopt.program.program import Decision, Program
from ccopt.reports.records import Baseline, ModelAdvice
from ccopt.results.deterministic import baseline_of


@dataclass(eq=False)
class Adviser:
    """Shared by a result and its constraints, so that one calibration serves them all."""

    program: Program  # As the user gave it, except that "auto" at risk 0 has become a number.
    settings: Settings
    options: Options
    solved: Program  # With the radii that were used.
    decision: Decision | None
    own: Calibration | None  # The solve's, if it had an "auto" radius.
    asked: Program | None = None  # The same with every "auto" kept. None after `least_risk`.
    # By position, for a radius from a tracker: its identity, and the regularizer that it asked for.
    tracked: dict[int, tuple[str, float]] = field(default_factory=dict)
    is_priced: bool = True  # Whether the objective was optimised.
    baseline: Baseline | None = field(default=None, init=False)
    _complete: Calibration | None = field(default=None, init=False)  # Of every constraint.
    _frontier: Frontier | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if all(chance.asked.is_auto or chance.risk == 0 for chance in self.program.chances):
            self._complete = self.own

    @property
    def can_calibrate(self) -> bool:
        return any(chance.risk > 0 for chance in self.program.chances)

    def calibrate(
        self,
        calibration: str | None = None,
        calibrate_on: str | None = None,
        n_jobs: int | None = None,
        time_limit: float | None = None,
    ) -> Calibration:
        """The calibration of every constraint, as if each had radius="auto"."""
        if not self.can_calibrate:
            raise InputError(
                "The model has no chance constraint with a risk above 0, so no radius to calibrate."
            )
        options = Options(
            self.options.n_jobs if n_jobs is None else n_jobs,
            self.options.calibrate_on if calibrate_on is None else calibrate_on,
            self.options.calibration if calibration is None else calibration,
        )
        known = self._complete
        is_same = replace(options, n_jobs=self.options.n_jobs) == self.options
        if known is None or known.interrupted or not is_same:
            settings = self.settings
            if time_limit is not None:
                settings = replace(settings, time_limit=time_limit)
            known = calibrate(self._all_auto(), settings, options)[0]
            known = judge(for_new_solves(known), self.solved, self.decision, settings)
            self._complete, self._frontier, self.options = known, None, options
        return known

    def advice(self, position: int) -> ModelAdvice:
        check_calibrable(chance := self.program.chances[position])
        if self.own is not None and self.own.advice and chance.asked.is_auto:
            return self.own.at(position)
        return self.calibrate().at(position)

    def reported(self, solve: bool) -> Calibration | None:
        """The calibration that reports are about: the solve's own, if that found its radii."""
        if self.own is not None:
            later = self._complete
            return later if later is not None and not self.own.advice else self.own
        return self.calibrate() if solve else self._complete

    def frontier(self, radii: Sequence[float] | None = None) -> Frontier:
        if radii is not None:
            program = self._all_auto() if self.own is None else self.program
            return frontier_at(program, self.settings, self.options, radii)
        if self._frontier is None:
            calibration = self.reported(solve=True)
            assert calibration is not None
            self._frontier = frontier_of(calibration, self.settings, self.options)
        return self._frontier

    def deterministic(self, seconds: float | None) -> Baseline:
        """A solve that is not finished never replaces one that got further."""
        known = self.baseline
        if known is None or not known.is_optimal:
            found = baseline_of(self.solved, self.settings, seconds)
            known = known if known is not None and found.objective is None else found
        self.baseline = known
        return known

    def _all_auto(self) -> Program:
        return self.program.map_chances(lambda c: c.with_radius("auto") if c.risk > 0 else c)
