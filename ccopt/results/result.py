"""What `solve` returns."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any

from ccopt.calibration.lookup import look_up
from ccopt.methods.outcome import Status
from ccopt.reports.records import Study, caveat
from ccopt.results.constraint import ConstraintResult

if TYPE_CHECKING:
    import pandas as pd

    from ccopt.calibration.calibrate import Calibration
    from ccopt.reports.document import Document
    from ccopt.results.adviser import Adviser

CONSTRAINTS_SHOWN = 10


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A frozen, picklable snapshot of a solve. `result[constraint]` also takes a name.

    Under "cvar" and "bonferroni", `status`, `bound` and `gap` concern that approximation. Its
    decision meets the chance constraints, but these may allow a better one than the bound, or one
    where it is "infeasible".

    Attributes:
        objective: In the model's own sense. None without a decision.
        bound: No decision of the model that was solved is better. None where none is known.
        seconds: How long the solve took, calibration included.
    """

    status: Status
    objective: float | None
    bound: float | None
    message: str
    method: str
    seconds: float
    constraints: tuple[ConstraintResult, ...]
    _adviser: Adviser = field(repr=False)
    _identity: Any = field(repr=False)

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
        """The `ConstraintResult`; for an indexed Pyomo constraint, a dict of them by index."""
        return look_up(self._adviser.program.chances, constraint, self.constraints.__getitem__)

    def __iter__(self) -> Iterator[ConstraintResult]:
        return iter(self.constraints)

    def calibrate(
        self,
        *,
        calibrate_on: str | None = None,
        n_jobs: int | None = None,
        time_limit: float | None = None,
    ) -> Calibration:
        """Re-solve to find the radii that "auto" would take. The user's model is not touched.

        Options default to those of the solve. The answer is kept, and `advice` then refers to it.
        """
        return self._adviser.calibrate(calibrate_on, n_jobs, time_limit)

    def frontier(self, radii: Sequence[float] | None = None) -> pd.DataFrame:
        """Cost against held-out risk: one row per constraint and radius.

        By default the radii spread around the recommended one. Each costs a solve per fold.
        """
        from ccopt.calibration.frontier import frontier_table

        return frontier_table(self._adviser.program, self._adviser.frontier(radii))

    def study(self, *, calibrate: bool = True) -> Study:
        """The plain records behind the report. With `calibrate=False`, nothing is re-solved."""
        from ccopt.results.study import study_of

        return study_of(self, self._adviser, calibrate)

    def report(self, path: str | PathLike[str] | None = None) -> Document:
        """The radius report, which renders in a notebook. It calibrates, unless that is done.

        Given a path, it is also saved: as text or JSON for .txt or .json, otherwise as HTML.
        """
        document = _render(self.study())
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
        text = self.message
        if self._adviser.settings.method.is_approximation and self.constraints:
            text += f" {caveat(self.method)}"
        lines = textwrap.wrap(text, 98, break_long_words=False, break_on_hyphens=False)
        lines += [str(constraint) for constraint in self.constraints[:CONSTRAINTS_SHOWN]]
        if (hidden := len(self.constraints) - CONSTRAINTS_SHOWN) > 0:
            lines.append(f"... and {hidden} more, in `result.constraints`")
        return "\n  ".join(["Result: " + ", ".join(figures), *lines])

    def _repr_html_(self) -> str:
        return _render(self.study(calibrate=False))._repr_html_()


def _render(study: Study) -> Document:
    from ccopt.reports.study import study_report

    return study_report(study)
