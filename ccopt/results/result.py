"""What `solve` returns."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any

from ccopt.calibration.lookup import look_up
from ccopt.data.errors import InputError
from ccopt.methods.outcome import Status
from ccopt.reports.records import Baseline, Study, caveat
from ccopt.results.constraint import ConstraintResult
from ccopt.results.term import TermResult

if TYPE_CHECKING:
    import pandas as pd

    from ccopt.calibration.calibrate import Calibration
    from ccopt.reports.document import Document
    from ccopt.results.adviser import Adviser

_LOOSE_GAP = 0.05  # Above it, a printed result suggests a method that can narrow it.
CONSTRAINTS_SHOWN = 10
BASELINE_SECONDS = 3.0  # A report waits no longer for the deterministic model.


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A frozen, picklable snapshot of a solve. `result[constraint]` also takes a name.

    Under "cvar" and "bonferroni", `status`, `bound` and `gap` concern that approximation. Its
    decision meets the chance constraints, but these may allow a better one than the bound, or one
    where it is "infeasible".

    Attributes:
        objective: In the model's own sense. None without a decision.
        bound: No decision of the model that was solved is better. None where none is known.
        terms: Each `Expectation` and `CVaR`.
        seconds: How long the solve took, calibration included.
        interrupted: Whether the time limit or Ctrl-C ended it.
    """

    status: Status
    objective: float | None
    bound: float | None
    message: str
    method: str
    seconds: float
    constraints: tuple[ConstraintResult, ...]
    terms: tuple[TermResult, ...]
    interrupted: bool
    _adviser: Adviser = field(repr=False)
    _identity: Any = field(repr=False)
    _variables: Sequence[tuple[str, Any]] = field(default=(), repr=False)

    @property
    def gap(self) -> float | None:
        """abs(objective - bound) / abs(objective), or None without both. See `bound`."""
        if self.objective is None or self.bound is None:
            return None
        difference = abs(self.objective - self.bound)
        if self.objective == 0:
            return 0.0 if difference == 0 or self.status is Status.OPTIMAL else float("inf")
        return difference / abs(self.objective)

    def __getitem__(self, constraint: Any) -> Any:
        """The `ConstraintResult` or `TermResult`; for an indexed one in Pyomo, a dict by index."""
        program, entries = self._adviser.program, (*self.constraints, *self.terms)
        known = (*program.chances, *(measure.loss for measure in program.measures))
        kind = "chance constraint" + " or term" * bool(self.terms)
        return look_up(known, constraint, entries.__getitem__, kind)

    def __iter__(self) -> Iterator[ConstraintResult]:
        return iter(self.constraints)

    def calibrate(
        self,
        *,
        calibration: str | None = None,
        calibrate_on: str | None = None,
        n_jobs: int | None = None,
        time_limit: float | None = None,
    ) -> Calibration:
        """Re-solve to find the radii that "auto" would take. The user's model is not touched.

        Options default to those of the solve. The answer is kept, and `advice` then refers to it.
        """
        return self._adviser.calibrate(calibration, calibrate_on, n_jobs, time_limit)

    def frontier(
        self,
        radii: Sequence[float] | None = None,
        *,
        risks: Sequence[float] | None = None,
        constraint: Any = None,
    ) -> pd.DataFrame:
        """Cost against held-out risk: one row per constraint and radius.

        By default the radii spread around the recommended one. Each costs a solve per fold.

        Given `risks`, it is cost against allowed risk. The model is solved with each in turn, for
        the `constraint` or else for all whose risk is not 0. An "auto" radius is calibrated anew.
        """
        from ccopt.calibration.frontier import frontier_table
        from ccopt.results.risk_frontier import risk_frontier

        if risks is not None and radii is None:
            return risk_frontier(self._adviser, risks, constraint)
        if risks is not None or constraint is not None:
            raise InputError(
                "A frontier runs over either radii or risks. Give `radii` alone, or `risks` with "
                "or without a `constraint`."
            )
        return frontier_table(self._adviser.program, self._adviser.frontier(radii))

    def deterministic(self, *, time_limit: float | None = BASELINE_SECONDS) -> Baseline:
        """Solve with each uncertain quantity fixed at its mean. The user's model is not touched.

        The answer is kept for the report, so a call with more time serves a hard model.
        """
        return self._adviser.deterministic(time_limit)

    def study(self, *, calibrate: bool = True, held_out: Any = None) -> Study:
        """The plain records behind the report. With `calibrate=False`, nothing is re-solved."""
        from ccopt.results.study import study_of

        return study_of(self, self._adviser, calibrate, held_out)

    def report(
        self,
        path: str | PathLike[str] | None = None,
        *,
        held_out: Any = None,
        inputs: Any = (),
        leaves_out: Sequence[str] = (),
        command: str | None = None,
        calibrate: bool = True,
    ) -> Document:
        """A first page for whoever signs, and the evidence on the radii.

        Args:
            path: Where to save it too: as text or JSON for .txt or .json, otherwise as HTML.
            held_out: Samples that the decision has not seen, or a dict of them by constraint.
            inputs: The paths of the model's files, to be listed with their hashes.
            leaves_out: Sentences on what the model leaves out.
            command: What was run. By default the script's name, without its arguments.
            calibrate: False refits nothing, and gives only the evidence that is at hand.
        """
        from ccopt.reports.provenance import input_files

        files, adviser = input_files(inputs), self._adviser
        has_cost = self.objective is not None and adviser.is_priced
        if has_cost and (self.constraints or self.terms) and adviser.baseline is None:
            self.deterministic()
        study = self.study(calibrate=calibrate, held_out=held_out)
        document = _render(study, inputs=files, leaves_out=leaves_out, command=command)
        if path is not None:
            document.save(path)
        return document

    def __repr__(self) -> str:
        figures = [f"{self.status} ({self.method})"]
        if self.objective is not None:
            figures.append(f"objective {self.objective:.8g}")
        if self.bound is not None:
            figures.append(f"bound {self.bound:.8g}")
        if self.gap is not None:
            figures.append(f"gap {self.gap:.2%}")
        text, method = self.message, self._adviser.settings.method
        if method.is_approximation and self.constraints:
            text += f" {caveat(self.method)}"
        elif not method.is_open_ended and self.constraints and (self.gap or 0) > _LOOSE_GAP:
            text += ' The bound is a quick one: method="exact" may narrow the gap.'
        lines = textwrap.wrap(text, 98, break_long_words=False, break_on_hyphens=False)
        for field_name, entries in (("constraints", self.constraints), ("terms", self.terms)):
            lines += map(str, entries[:CONSTRAINTS_SHOWN])
            if (hidden := len(entries) - CONSTRAINTS_SHOWN) > 0:
                lines.append(f"... and {hidden} more, in `result.{field_name}`")
        return "\n  ".join(["Result: " + ", ".join(figures), *lines])

    def _repr_html_(self) -> str:
        return _render(self.study(calibrate=False))._repr_html_()


def _render(study: Study, **parts: Any) -> Document:
    from ccopt.reports.study import first_page, study_report

    return study_report(study, first_page(study, **parts))
